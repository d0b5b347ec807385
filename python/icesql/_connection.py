"""A connection: SQL, tables and transactions."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import date
from typing import Literal
from uuid import uuid4

from icesql import _native
from icesql._bindings import Batch, Bindings, Params
from icesql._frames import FrameLike
from icesql._result import Result
from icesql._sessions import Holder, Settings, write_settings
from icesql._table import Table
from icesql._waiting import Waiter
from icesql.errors import InvalidError

Isolation = Literal["read committed", "repeatable read", "serializable"]

_log = logging.getLogger("icesql")
# For each connection, the `with transaction` that this thread or task is within.
_transactions: ContextVar[Mapping[Holder, Holder] | None] = ContextVar("transactions", default=None)


class Connection:
    """A session on one or more catalogs, from `icesql.connect`.

    Threads and tasks may share it, and a forked child may go on using it.
    """

    def __init__(self, holder: Holder, progress: bool) -> None:
        self._own, self._progress = holder, progress

    @property
    def _holder(self) -> Holder:
        return (_transactions.get() or {}).get(self._own, self._own)

    def sql(
        self,
        query: str,
        params: Params | None = None,
        tables: Mapping[str, FrameLike] | None = None,
    ) -> Result:
        """Runs one statement. A write has committed when this returns, unless in a transaction.

        Args:
            query: The statement.
            params: A mapping of values for `:name`, or a sequence for `?`. A value is bound, and
                never read as SQL. An `icesql.Name` stands for a table or a column.
            tables: Frames that the statement reads under these names.
        """
        bindings = Bindings(params)
        bindings.add_tables(tables)
        return self._run(query, bindings)

    def table(self, name: str | Sequence[str]) -> Table:
        """Returns the table `[[catalog.]namespace.]name`. Give a tuple if a part has a dot."""
        *path, last = name.split(".") if isinstance(name, str) else name
        catalog, namespace, catalogs = self._holder.get().places()
        if len(path) > 1 and path[0] in catalogs:
            catalog = path.pop(0)
        table = Table(self, (catalog, ".".join(path) or namespace, last))
        table._describe()
        return table

    @contextmanager
    def transaction(
        self,
        isolation: Isolation = "read committed",
        *,
        batch: Batch | None = None,
        commit_time: date | str | None = None,
        snapshot_properties: Mapping[str, str] | None = None,
    ) -> Iterator[Connection]:
        """Commits the block's writes together, or none of them if it raises.

        The transaction covers what this thread or task does with the connection and its tables. To
        work in it from another thread, use the connection that the block is given. A nested block
        is a savepoint. The keyword arguments are as for `Table.upsert`.
        """
        if isolation not in ("read committed", "repeatable read", "serializable"):
            raise InvalidError("isolation must be read committed, repeatable read or serializable")
        settings, outer = write_settings(batch, commit_time, snapshot_properties), self._holder
        if outer.get().in_transaction():
            if settings or isolation != "read committed":
                raise InvalidError("a nested transaction takes no arguments")
            with self._savepoint():
                yield Connection(outer, self._progress)
            return

        holder = Holder(outer.get().derive(settings), batch=batch)
        inner = Connection(holder, self._progress)
        token = _transactions.set({**(_transactions.get() or {}), self._own: holder})
        try:
            inner.sql(f"BEGIN ISOLATION LEVEL {isolation}")
            yield inner
            inner.sql("COMMIT")
        finally:
            holder.end()
            _transactions.reset(token)
        for callback in holder.after_commit:
            callback()

    @contextmanager
    def _savepoint(self) -> Iterator[None]:
        name = f"savepoint_{uuid4().hex}"
        self.sql(f"SAVEPOINT {name}")
        try:
            yield
        except BaseException:
            # Not through `sql`, which a cancelled task could no longer use.
            self._holder.get().sql(f"ROLLBACK TO {name}", Bindings(), lambda *_: None)
            raise
        self.sql(f"RELEASE {name}")

    def close(self) -> None:
        """Rolls back an open transaction, and waits for cleanup. A `with` block calls this."""
        self._own.end()
        self._own.settle()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return "<icesql.Connection>"

    def _describe(self, query: str, bindings: Bindings) -> _native.Statement:
        """Plans a statement without running it."""
        return self._holder.get().sql(query, bindings, None)

    def _run(self, query: str, bindings: Bindings, settings: Settings | None = None) -> Result:
        def start(session: _native.Session, tick: Waiter) -> _native.Statement:
            return session.sql(query, bindings, tick)

        return self._start(start, settings, bool(bindings.frames))

    def _start(
        self,
        start: Callable[[_native.Session, Waiter], _native.Statement],
        settings: Settings | None,
        reads_frames: bool,
    ) -> Result:
        session, began = self._holder.get(), time.monotonic()
        with Waiter(self._progress) as tick:
            statement = start(session.derive(settings) if settings else session, tick)
        result = Result(statement, self._progress, reads_frames)
        # No record has the statement's text or values, which may be secret.
        seconds = time.monotonic() - began
        if report := result.report:
            _log.info("wrote in %.3f s: %s", seconds, report)
        elif statement.command:
            _log.debug("ran %s in %.3f s", statement.command, seconds)
        return result
