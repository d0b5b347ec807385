"""What statements return: rows, and the report of a write."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from itertools import islice
from typing import TYPE_CHECKING, Any

from icesql import _native
from icesql._waiting import Waiter

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

SHOWN_ROWS = 10
_SHOWN_CHARACTERS = 60


@dataclass(frozen=True)
class WriteReport:
    """What one write did.

    `report["num_target_rows_updated"]` and the like work too, as with delta-rs.
    """

    rows_inserted: int
    rows_updated: int
    rows_deleted: int
    rows_copied: int
    """Unchanged rows that copy-on-write carried over to new files."""
    rows_matched_updated: int
    rows_matched_deleted: int
    rows_not_matched_by_source_updated: int
    rows_not_matched_by_source_deleted: int
    snapshot_id: int | None
    """The new snapshot, or None if nothing changed. In a transaction, the one that will commit."""
    skipped: bool
    """Whether the table already had the write's batch."""

    def __getitem__(self, key: str) -> Any:
        return self._by_key()[key]

    def __contains__(self, key: object) -> bool:
        return key in self._by_key()

    def _by_key(self) -> dict[str, Any]:
        merge = {f"num_target_{key}": it for key, it in vars(self).items() if "rows" in key}
        others = {"num_updated_rows": self.rows_updated, "num_deleted_rows": self.rows_deleted}
        return vars(self) | merge | others


class Result:
    """The rows of a statement.

    A query reads its tables as they were when it was made, and runs when its rows are asked for.
    `to_arrow`, `to_pandas`, `to_polars` and `fetchall` keep the rows. `to_reader`, iteration and
    `__arrow_c_stream__` stream them, and run the query each time.
    """

    def __init__(self, statement: _native.Statement, progress: bool, reads_frames: bool) -> None:
        self._statement, self._progress, self._reads_frames = statement, progress, reads_frames

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return [name for name, *_ in self._statement.columns()]

    @property
    def schema(self) -> pyarrow.Schema:
        """The columns and their types. It needs PyArrow."""
        return self._statement.arrow_schema()

    @property
    def report(self) -> WriteReport | None:
        """What the statement did, if it wrote rows to a table."""
        report = self._statement.report()
        return None if report is None else WriteReport(**report)

    def _collected(self) -> Result:
        with Waiter(self._progress) as tick:
            self._statement.collect(tick)
        return self

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Streams the rows to any library that takes Arrow. `requested_schema` is ignored."""
        return self._statement.stream().export()

    def to_reader(self) -> pyarrow.RecordBatchReader:
        """Streams the rows as PyArrow's batches."""
        import pyarrow

        stream = self._statement.stream()
        return pyarrow.RecordBatchReader.from_batches(
            stream.schema(), iter(stream.next_batch, None)
        )

    def to_arrow(self) -> pyarrow.Table:
        """Returns all rows as a PyArrow table."""
        import pyarrow

        return pyarrow.table(self._collected())

    def to_pandas(self, **options: Any) -> pandas.DataFrame:
        """Returns all rows as a pandas frame. `options` go to PyArrow's `to_pandas`.

        Integers with NULLs among them do not become floats, which would round large keys.
        """
        import pandas
        import pyarrow

        table = self.to_arrow()
        is_nested = any(map(pyarrow.types.is_nested, table.schema.types))
        frame = table.to_pandas(**{"integer_object_nulls": is_nested} | options)
        for at, column in enumerate(table.columns):
            if pyarrow.types.is_integer(column.type) and frame.dtypes.iloc[at].kind in "fO":
                of = pandas.api.types.pandas_dtype(str(column.type).title().replace("Ui", "UI"))
                frame.isetitem(at, of.__from_arrow__(column))
        return frame

    def to_polars(self) -> polars.DataFrame:
        """Returns all rows as a Polars frame."""
        import polars

        return polars.DataFrame(self._collected())

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        """Streams the rows as tuples."""
        stream = self._statement.stream()
        return (row for rows in iter(stream.next_rows, None) for row in rows)

    def fetchall(self) -> list[tuple[Any, ...]]:
        """Returns all rows as tuples."""
        return list(self._collected())

    def _preview(self) -> tuple[list[list[str]], str]:
        """Returns the text of the first rows, and a remark."""
        # A frame may be a stream, whose rows a preview would use up.
        if self._reads_frames and not self._statement.is_collected:
            return [], "not run yet"
        rows = list(islice(self, SHOWN_ROWS + 1))
        remark = f"first {SHOWN_ROWS} rows" if len(rows) > SHOWN_ROWS else f"{len(rows)} row(s)"
        return [[_cell(value) for value in row] for row in rows[:SHOWN_ROWS]], remark

    def __repr__(self) -> str:
        """Runs nothing, since debuggers and logs call this."""
        return f"<icesql.Result ({', '.join(self.columns)})>"

    def __str__(self) -> str:
        """The first rows, as a table."""
        rows, remark = self._preview()
        widths = [max(map(len, column)) for column in zip(self.columns, *rows, strict=True)]
        lines = [self.columns, ["-" * width for width in widths], *rows]
        padded = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n".join([*padded, f"({remark})"])

    def _repr_html_(self) -> str:
        def line(tag: str, cells: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(it)}</{tag}>" for it in cells) + "</tr>"

        rows, remark = self._preview()
        head, body = line("th", self.columns), "".join(line("td", row) for row in rows)
        return f"<table><thead>{head}</thead><tbody>{body}</tbody></table><small>{remark}</small>"


def _cell(value: object) -> str:
    text = "NULL" if value is None else str(value).replace("\n", r"\n")
    return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 3] + "..."
