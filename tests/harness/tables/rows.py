"""Compares rows that different engines returned, and models a table keyed by `id`."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from datetime import date, datetime, time
from decimal import Decimal
from itertools import islice
from typing import Any
from uuid import UUID

import pyarrow as pa

from tests.harness.engines.icesql import Row


class Model:
    """What a table must hold, worked out without any engine."""

    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self._rows = {row["id"]: row for row in rows}

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows.values())

    def upsert(self, rows: Iterable[Row]) -> None:
        self._rows.update((row["id"], row) for row in rows)

    def update(self, *ids: int, **values: object) -> None:
        self.upsert([self._rows[key] | values for key in ids])

    def delete(self, *ids: int) -> None:
        for key in ids:
            del self._rows[key]


def assert_same_rows(found: Iterable[Row], expected: Iterable[Row], reader: str) -> None:
    """Ignores the order of rows, but not of columns. NaN equals NaN; -0.0 does not equal 0.0."""
    have, want = Counter(map(_comparable, found)), Counter(map(_comparable, expected))
    if have != want:
        raise AssertionError(
            f"{reader} read {have.total()} rows, of {want.total()} expected\n"
            f"missing: {list(islice(want - have, 5))}\n"
            f"unexpected: {list(islice(have - want, 5))}"
        )


def _comparable(value: object) -> Hashable:
    match value:
        case dict():
            return tuple((key, _comparable(item)) for key, item in value.items())
        case list() | tuple():
            return tuple(map(_comparable, value))
        case float() | UUID():
            return str(value)
        case _:
            return value


def from_json(value: Any, kind: pa.DataType) -> Any:
    """Undoes the shell's JSON format, given numbers parsed as decimals."""
    if value is None:
        return None
    if pa.types.is_struct(kind):
        return {field.name: from_json(value.get(field.name), field.type) for field in kind}
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return [from_json(item, kind.value_type) for item in value]
    if pa.types.is_map(kind):
        return [(key, from_json(item, kind.item_type)) for key, item in value.items()]
    if pa.types.is_floating(kind):
        return pa.scalar(float(value), kind).as_py()
    if pa.types.is_decimal(kind):
        return Decimal(value)
    if pa.types.is_date(kind):
        return date.fromisoformat(value)
    if pa.types.is_timestamp(kind):
        return datetime.fromisoformat(value)
    if pa.types.is_time(kind):
        return time.fromisoformat(value)
    if kind == pa.uuid():
        return UUID(value)
    if kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind):
        return bytes.fromhex(value)
    return value
