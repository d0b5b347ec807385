"""The half of `Table` that reads: scans, versions, branches and tags."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from datetime import date
from html import escape
from operator import index
from typing import TYPE_CHECKING, Any, TypeVar

from icesql import _columns, _native
from icesql._bindings import Bindings, Params
from icesql._result import SHOWN_ROWS, Result
from icesql.errors import InvalidError

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

    from icesql._connection import Connection

MAIN = "main"
_Self = TypeVar("_Self", bound="ReadableTable")


class ReadableTable:
    """A table's name in a connection, with a branch or a version. It keeps none of its state."""

    def __init__(
        self,
        connection: Connection,
        name: tuple[str, str, str],
        after_commit: Callable[[], None] | None = None,
    ) -> None:
        self._connection, self._name, self._after_commit = connection, name, after_commit
        self._branch = MAIN
        # The word before `AS OF`, and the value after it.
        self._version: tuple[str, object] | None = None

    @property
    def connection(self) -> Connection:
        """The table's connection, for SQL and transactions."""
        return self._connection

    @property
    def name(self) -> str:
        """`catalog.namespace.table`."""
        return ".".join(self._name)

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return [name for name, *_ in self._describe().columns()]

    @property
    def schema(self) -> pyarrow.Schema:
        """The columns and their types. It needs PyArrow."""
        return self._describe().arrow_schema()

    def at(
        self: _Self, version: int | str | None = None, *, timestamp: date | str | None = None
    ) -> _Self:
        """Returns a past version, to be read: by snapshot id, tag or branch, or by time.

        A time without a zone is in the connection's zone, which is UTC by default.
        """
        if (version is None) == (timestamp is None):
            raise InvalidError("give either a version or a timestamp")
        if self._branch != MAIN:
            raise InvalidError("a branch has no past versions: give the snapshot to the table")
        past = copy(self)
        past._version = ("VERSION", version) if timestamp is None else ("TIMESTAMP", timestamp)
        past._describe()
        return past

    def branch(self: _Self, name: str) -> _Self:
        """Returns an existing branch, to be read and written."""
        branch = copy(self)
        branch._branch, branch._version = name, None
        branch._describe()
        return branch

    def scan(
        self,
        row_filter: str | None = None,
        selected_fields: Sequence[str] = ("*",),
        *,
        params: Params | None = None,
        limit: int | None = None,
    ) -> Result:
        """Reads some rows and columns, and only the files and pages that may hold them.

        Args:
            row_filter: A SQL condition.
            selected_fields: The names of the columns. `a.b` names a member of a struct.
            params: Values for each `:name` in the condition.
            limit: The most rows to return.
        """
        bind = Bindings(params)
        names = [selected_fields] if isinstance(selected_fields, str) else selected_fields
        if not names:
            raise InvalidError("selected_fields is empty")
        known = self.columns if any("." in name for name in names) else []
        columns = ("*" if it == "*" else bind.name(*_columns.path_of(it, known)) for it in names)
        text = f"SELECT {', '.join(columns)} FROM {self._source(bind)}{bind.where(row_filter)}"
        return self._connection._run(
            text + ("" if limit is None else f" LIMIT {index(limit)}"), bind
        )

    def changes(
        self, start_snapshot_id: int | None = None, end_snapshot_id: int | None = None
    ) -> Result:
        """Returns the rows that were inserted, deleted and updated, as SQL's `table_changes` does.

        Args:
            start_snapshot_id: The snapshot after which to start. The default is before the first.
            end_snapshot_id: The last snapshot to include. The default is the latest.
        """
        if self._version:
            raise InvalidError("give the snapshot to changes, as end_snapshot_id, not to at")
        bind = Bindings()
        ends = (start_snapshot_id, end_snapshot_id)
        ids = ", ".join("NULL" if it is None else bind.value(index(it)) for it in ends)
        text = f"SELECT * FROM table_changes({self._source(bind)}, {ids})"
        return self._connection._run(text, bind)

    def snapshots(self) -> Result:
        """Returns the metadata table `snapshots`, oldest first."""
        bind = Bindings()
        text = f"SELECT * FROM {bind.name(*self._name, 'snapshots')} ORDER BY committed_at"
        return self._connection._run(text, bind)

    def to_arrow(self) -> pyarrow.Table:
        """Returns all rows as a PyArrow table."""
        return self.scan().to_arrow()

    def to_pandas(self, **options: Any) -> pandas.DataFrame:
        """Returns all rows as a pandas frame."""
        return self.scan().to_pandas(**options)

    def to_polars(self) -> polars.DataFrame:
        """Returns all rows as a Polars frame."""
        return self.scan().to_polars()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Streams all rows to any library that takes Arrow."""
        return self.scan().__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        branch = "" if self._branch == MAIN else f", branch {self._branch}"
        version = f", as of {self._version[1]}" if self._version else ""
        return f"<icesql.Table {self.name}{branch}{version}>"

    def _repr_html_(self) -> str:
        return f"<b>{escape(self.name)}</b>{self.scan(limit=SHOWN_ROWS + 1)._repr_html_()}"

    def _source(self, bind: Bindings) -> str:
        """Returns the table as it stands after FROM."""
        branch = [] if self._branch == MAIN else [f"branch_{self._branch}"]
        name = bind.name(*self._name, *branch)
        if self._version is None:
            return name
        return f"{name} {self._version[0]} AS OF {bind.value(self._version[1])}"

    def _describe(self) -> _native.Statement:
        bind = Bindings()
        return self._connection._describe(f"SELECT * FROM {self._source(bind)}", bind)
