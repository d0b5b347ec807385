"""Parses the sqllogictest records that the suites use, and formats cells as their runner does."""

import math
import struct
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import groupby
from pathlib import Path

LABELS = frozenset(
    {"spark", "copy-on-write", "merge-on-read", "tiny-pool", "spilling-joins", "remote", "spread"}
)


@dataclass(frozen=True)
class Succeeds:
    """`statement ok`, or `statement count N`."""

    count: int | None = None


@dataclass(frozen=True)
class Fails:
    """`statement error` or `query error`, with a regular expression for the message."""

    pattern: str


@dataclass(frozen=True)
class Returns:
    """`query`, with one letter for each column and one line for each row."""

    types: str
    rowsort: bool
    lines: tuple[str, ...]

    def render(self, rows: Iterable[Sequence[str]]) -> tuple[str, ...]:
        """Returns rows of cells in the form that is compared with `lines`."""
        ordered = sorted(map(tuple, rows)) if self.rowsort else rows
        return tuple(_squeeze(" ".join(row)) for row in ordered)


@dataclass(frozen=True)
class Record:
    """A statement or a query, what is expected of it, and the runs that it is part of."""

    location: str
    only_if: frozenset[str]
    skip_if: frozenset[str]
    sql: str
    expected: Succeeds | Fails | Returns

    def applies(self, labels: Set[str]) -> bool:
        return self.only_if <= labels and self.skip_if.isdisjoint(labels)


def parse(path: Path) -> Iterator[Record]:
    """Yields the records of a suite. Raises `ValueError` on a directive that it does not know."""
    numbered = enumerate(path.read_text(encoding="utf-8").splitlines(), start=1)
    for has_text, group in groupby(numbered, key=lambda entry: bool(entry[1])):
        if has_text and (record := _parse_block(path, list(group))):
            yield record


def _parse_block(path: Path, block: Sequence[tuple[int, str]]) -> Record | None:
    conditions: dict[str, set[str]] = {"onlyif": set(), "skipif": set()}
    for index, (number, line) in enumerate(block):
        if line.startswith("#"):
            continue
        location = f"{path.name}:{number}"
        words = line.split()
        if len(words) == 2 and words[0] in conditions and words[1] in LABELS:
            conditions[words[0]].add(words[1])
            continue
        body = [text for _, text in block[index + 1 :]]
        divider = body.index("----") if "----" in body else len(body)
        expected = _parse_expectation(words, body[divider + 1 :])
        if expected is None or divider == 0:
            raise ValueError(f"{location}: cannot read the record that starts with {line!r}")
        return Record(
            location,
            frozenset(conditions["onlyif"]),
            frozenset(conditions["skipif"]),
            "\n".join(body[:divider]),
            expected,
        )
    if any(conditions.values()):
        raise ValueError(f"{path.name}:{block[-1][0]}: no record follows this condition")
    return None


def _parse_expectation(
    words: Sequence[str], results: Sequence[str]
) -> Succeeds | Fails | Returns | None:
    match words:
        case ["statement", "ok"] if not results:
            return Succeeds()
        case ["statement", "count", count] if count.isdecimal() and not results:
            return Succeeds(int(count))
        case ["statement" | "query", "error", *pattern] if not results:
            return Fails(" ".join(pattern))
        case ["query", types, *order] if set(types) <= set("TIR") and order in ([], ["rowsort"]):
            return Returns(types, bool(order), tuple(map(_squeeze, results)))
    return None


def _squeeze(line: str) -> str:
    return " ".join(line.split())


def format_cell(value: object) -> str:
    """Spells a value as the Rust runner does. A `datetime` with a zone is a timestamptz."""
    match value:
        case None:
            return "NULL"
        case bool():
            return "true" if value else "false"
        case int():
            return str(value)
        case float():
            return _format_float(value)
        case Decimal():
            return f"{value:f}"
        case str():
            return value or "(empty)"
        case bytes() | bytearray():
            return value.hex() or "(empty)"
        case datetime():
            return _format_timestamp(value)
        case date():
            return value.isoformat()
    raise TypeError(f"no cell format for {type(value).__name__}: select nested values by leaf")


def shortest_float32(value: float) -> float:
    """Drops the digits that widening a 32-bit float added: 0.10000000149011612 becomes 0.1."""
    for digits in range(1, 10):
        candidate = float(f"{value:.{digits}g}")
        try:
            if struct.pack("<f", candidate) == struct.pack("<f", value):
                return candidate
        except OverflowError:
            # Too few digits round the largest floats up, out of range.
            continue
    return value


def _format_float(value: float) -> str:
    if math.isnan(value):
        return "NaN"
    # Python and Rust switch to an exponent at the same sizes, but only Python pads it.
    mantissa, _, exponent = repr(value).partition("e")
    return f"{mantissa}e{int(exponent)}" if exponent else mantissa


def _format_timestamp(value: datetime) -> str:
    if value.tzinfo is not None:
        return _format_timestamp(value.astimezone(UTC).replace(tzinfo=None)) + "Z"
    whole_milliseconds = value.microsecond != 0 and value.microsecond % 1000 == 0
    return value.isoformat(timespec="milliseconds" if whole_milliseconds else "auto")
