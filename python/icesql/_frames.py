"""Turns the frames of other libraries into Arrow streams. It imports none that is not loaded."""

import operator
import sys
from contextlib import suppress
from functools import reduce
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from icesql import _native
from icesql.errors import InvalidError, UnsupportedError

# Anything with `__arrow_c_stream__`, a pandas or Polars frame, or a PyArrow dataset or scanner.
FrameLike = Any

_COMPARISONS = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# A reader that has ended looks like an empty one, so a retried overwrite would wipe the table.
_used_readers: WeakSet[object] = WeakSet()
# Other streams, such as a DuckDB relation, can be read again unless they have such a reader inside.
_rows_seen: WeakKeyDictionary[object, _native.RowsSeen] = WeakKeyDictionary()


def _is(rows: object, module: str, *classes: str) -> bool:
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(rows, tuple(getattr(loaded, it) for it in classes))


def frame_of(rows: FrameLike) -> _native.Frame:
    """Reads only the schema of `rows`."""
    if _is(rows, "pandas", "DataFrame"):
        rows = _from_pandas(rows)
    elif _is(rows, "duckdb", "DuckDBPyConnection"):
        rows = rows.to_arrow_reader()
    elif _is(rows, "pyarrow.dataset", "Scanner"):
        rows = rows.to_reader()

    if _is(rows, "pyarrow", "Table", "RecordBatch"):
        return _native.Frame(rows, lambda *_: rows, True)
    if _is(rows, "pyarrow.dataset", "Dataset"):
        return _native.Frame(rows.schema.empty_table(), lambda *it: _scan(rows, *it), False)
    if _is(rows, "polars", "DataFrame", "LazyFrame"):
        return _from_polars(rows)
    if not hasattr(rows, "__arrow_c_stream__") or _is_column(rows):
        raise TypeError(
            f"a {type(rows).__name__} is not a frame: give a PyArrow table, dataset or reader,"
            " a pandas or Polars frame, or anything else with __arrow_c_stream__"
        )
    if hasattr(rows, "read_next_batch") or hasattr(rows, "__next__"):
        if rows in _used_readers:
            raise InvalidError("this reader was given to an earlier statement: make a new one")
        # Some native classes allow no weak reference.
        with suppress(TypeError):
            _used_readers.add(rows)
    seen = None
    with suppress(TypeError):
        seen = _rows_seen.setdefault(rows, _native.RowsSeen())
    return _native.Frame(rows, None, False, seen)


def _is_column(rows: object) -> bool:
    return _is(rows, "pandas", "Series") or _is(rows, "polars", "Series")


def _from_pandas(frame: Any) -> Any:
    import pyarrow

    # A named index holds data, such as a key. An unnamed one only numbers the rows.
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return pyarrow.Table.from_pandas(
        frame.reset_index(named) if named else frame, preserve_index=False
    )


def _from_polars(frame: Any) -> _native.Frame:
    import polars

    schema = frame.collect_schema()
    for name, of in schema.items():
        # Arrow would get the objects' addresses.
        if of == polars.Object:
            raise UnsupportedError(f"the Python objects in the column {name} are not supported")
        if "Int128" in str(of):
            raise UnsupportedError(f"the 128-bit integers in the column {name} are not supported")
    is_lazy = isinstance(frame, polars.LazyFrame)

    def sendable(of: Any) -> Any:
        """Replaces the type Null, which Polars exports with a buffer that Arrow forbids."""
        match of:
            case polars.List():
                return polars.List(sendable(of.inner))
            case polars.Array():
                return polars.Array(sendable(of.inner), of.size)
            case polars.Struct():
                return polars.Struct({it.name: sendable(it.dtype) for it in of.fields})
        return polars.Boolean if of == polars.Null else of

    if casts := {name: to for name, of in schema.items() if (to := sendable(of)) != of}:
        frame = frame.cast(casts)

    def reopen(columns: list[int], _: object) -> object:
        chosen = frame.select(polars.nth(columns) if columns else polars.all())
        return chosen.collect_batches() if is_lazy else chosen

    return _native.Frame(polars.DataFrame(schema=schema), reopen, not is_lazy)


def _scan(dataset: Any, columns: list[int], comparisons: list[tuple[str, str, Any]]) -> object:
    import pyarrow
    import pyarrow.dataset

    # Only for these types is PyArrow sure to compare as the engine does.
    safe = (pyarrow.int32(), pyarrow.int64(), pyarrow.string(), pyarrow.date32())
    filters = [
        _COMPARISONS[sign](pyarrow.dataset.field(name), value)
        for name, sign, value in comparisons
        if sign in _COMPARISONS and dataset.schema.field(name).type in safe
    ]
    return dataset.scanner(
        columns=[dataset.schema.names[at] for at in columns],
        filter=reduce(operator.and_, filters) if filters else None,
        # What PyArrow reads ahead is outside the memory limit.
        batch_size=32768,
        batch_readahead=2,
        fragment_readahead=1,
    ).to_reader()
