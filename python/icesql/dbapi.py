"""A PEP 249 (DB-API 2.0) interface.

A transaction begins at the first INSERT, MERGE, UPDATE or DELETE, and lasts until `commit` or
`rollback`. Parameters are `?` with a sequence, or `:name` with a mapping.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time
from itertools import islice
from typing import Any

import icesql
from icesql._bindings import Bindings, Params
from icesql._sessions import Holder
from icesql._values import Encoded, encode

apilevel = "2.0"
threadsafety = 1
paramstyle = "qmark"

Row = tuple[Any, ...]
Column = tuple[str, str, None, None, None, None, bool]


class Warning(Exception):
    """Never raised."""


class Error(Exception):
    """The base of the errors. One from the engine has an `icesql.Error` as its `__cause__`."""


class InterfaceError(Error):
    """The connection or the cursor is closed."""


class DatabaseError(Error):
    """The base of the engine's errors."""


class DataError(DatabaseError):
    """A value could not be computed or fetched."""


class OperationalError(DatabaseError):
    """A conflict, a commit with an unknown outcome, or a failure of storage or memory."""


class IntegrityError(DatabaseError):
    """The transaction's batch is committed already."""


class InternalError(DatabaseError):
    """A fault in icesql or in one of its dependencies."""


class ProgrammingError(DatabaseError):
    """The statement is wrong, or names what does not exist."""


class NotSupportedError(DatabaseError):
    """The statement needs a feature that icesql lacks."""


_ERRORS: dict[type[Exception], type[Error]] = {
    icesql.AlreadyCommittedError: IntegrityError,
    icesql.AlreadyExistsError: ProgrammingError,
    icesql.InternalError: InternalError,
    icesql.NotFoundError: ProgrammingError,
    icesql.UnsupportedError: NotSupportedError,
}

# The type codes in `Cursor.description`.
STRING, BINARY, NUMBER, DATETIME, ROWID = "STRING", "BINARY", "NUMBER", "DATETIME", "ROWID"
Date, Time, Timestamp, Binary = date, time, datetime, bytes
DateFromTicks, TimestampFromTicks = date.fromtimestamp, datetime.fromtimestamp

# An INSERT of one row of `?`, and nothing else that could be a parameter, a string or a comment.
_INSERT = re.compile(
    r"(\s*INSERT\s+INTO\s[^?'\-/]*\bVALUES\s*)(\(\s*\?(?:\s*,\s*\?)*\s*\))[\s;]*", re.I
)
_VALUES_PER_INSERT = 20_000


def TimeFromTicks(ticks: float) -> time:
    """Returns the local time of day, at a number of seconds since 1970."""
    return datetime.fromtimestamp(ticks).time()


@contextmanager
def _translated(invalid: type[Error] = ProgrammingError) -> Iterator[None]:
    try:
        yield
    except icesql.InvalidError as error:
        raise invalid(str(error)) from error
    except icesql.Error as error:
        raise _ERRORS.get(type(error), OperationalError)(str(error)) from error


def connect(*args: Any, autocommit: bool = False, **kwargs: Any) -> Connection:
    """Takes the arguments of `icesql.connect`. With `autocommit`, each write commits at once."""
    with _translated():
        return Connection(icesql.connect(*args, **kwargs), autocommit)


class Connection:
    """A connection. As a context manager it commits or rolls back, as `sqlite3`'s does."""

    Warning, Error, InterfaceError, DatabaseError = Warning, Error, InterfaceError, DatabaseError
    DataError, OperationalError, IntegrityError = DataError, OperationalError, IntegrityError
    InternalError, ProgrammingError = InternalError, ProgrammingError
    NotSupportedError = NotSupportedError

    def __init__(self, lake: icesql.Connection, autocommit: bool) -> None:
        self._open_lake: icesql.Connection | None = lake
        self.autocommit = autocommit
        # A session that stays outside the transactions of this one.
        self._outside = Holder(lake._holder.get().derive([]))

    @property
    def _lake(self) -> icesql.Connection:
        if self._open_lake is None:
            raise InterfaceError("the connection is closed")
        return self._open_lake

    def cursor(self) -> Cursor:
        """Returns a new cursor."""
        return Cursor(self)

    def commit(self) -> None:
        """Commits the open transaction, if there is one."""
        self._end("COMMIT")

    def rollback(self) -> None:
        """Undoes the open transaction, if there is one."""
        self._end("ROLLBACK")

    def close(self) -> None:
        """Undoes the open transaction, and ends the connection."""
        lake, self._open_lake = self._lake, None
        with _translated():
            lake.close()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._end("ROLLBACK" if failure else "COMMIT")

    def _end(self, statement: str) -> None:
        with _translated():
            if self._lake._holder.get().in_transaction():
                self._lake.sql(statement)

    def _execute(self, operation: str, parameters: Params | None) -> icesql.Result:
        lake, session = self._lake, self._lake._holder.get()
        with _translated():
            bindings = Bindings(parameters)
            if self.autocommit:
                return lake._run(operation, bindings)
            planned, is_open = lake._describe(operation, bindings), session.in_transaction()
            if planned.is_write and not is_open:
                lake.sql("BEGIN")
            elif planned.command == "CREATE TABLE" and is_open:
                # An empty table depends on no pending write, so it need not wait for the commit.
                self._outside.get().take_settings_of(session)
                lake = icesql.Connection(self._outside, lake._progress)
            return lake._run(operation, bindings)


class Cursor:
    """Runs statements, and streams their rows as tuples."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.arraysize = 1
        self.description: list[Column] | None = None
        self.rowcount = -1
        self.lastrowid = None
        self._rows: Iterator[Row] | None = None
        self._is_closed = False
        self._check()

    def execute(self, operation: str, parameters: Params | None = None) -> Cursor:
        """Runs one statement."""
        self._check()
        self.description, self.rowcount, self._rows = None, -1, None
        result = self.connection._execute(operation, parameters)
        if report := result.report:
            self.rowcount = report.rows_inserted + report.rows_updated + report.rows_deleted
        elif columns := result._statement.columns():
            self.description = [
                (name, family or of, None, None, None, None, is_nullable)
                for name, family, of, is_nullable in columns
            ]
            with _translated():
                self._rows = iter(result)
        return self

    def executemany(self, operation: str, seq_of_parameters: Iterable[Params]) -> Cursor:
        """Runs a statement for each set of parameters. A plain INSERT takes many rows at a time."""
        self._check()
        total = 0
        with _translated():
            for statement, parameters in _combined(operation, seq_of_parameters):
                total += max(self.execute(statement, parameters).rowcount, 0)
        self.description, self.rowcount, self._rows = None, total, None
        return self

    def fetchone(self) -> Row | None:
        """Returns the next row, or None after the last."""
        return next(iter(self.fetchmany(1)), None)

    def fetchmany(self, size: int | None = None) -> list[Row]:
        """Returns the next `size` rows, or `arraysize`."""
        return self._fetch(self.arraysize if size is None else size)

    def fetchall(self) -> list[Row]:
        """Returns the remaining rows."""
        return self._fetch(None)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.fetchone, None)

    def setinputsizes(self, sizes: Sequence[object]) -> None:
        """Has no effect, as PEP 249 allows."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """Has no effect, as PEP 249 allows."""

    def close(self) -> None:
        """Cancels the query, and ends the cursor."""
        self._is_closed, self._rows = True, None

    def __enter__(self) -> Cursor:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check(self) -> None:
        if self._is_closed or self.connection._open_lake is None:
            raise InterfaceError("the cursor or its connection is closed")

    def _fetch(self, count: int | None) -> list[Row]:
        self._check()
        # After a failure the rows are gone, and must not seem to have ended.
        rows, self._rows = self._rows, None
        if rows is None:
            raise ProgrammingError("there are no rows to fetch")
        with _translated(DataError):
            fetched, self._rows = list(islice(rows, count)), rows
        return fetched


def _combined(operation: str, rows: Iterable[Params]) -> Iterator[tuple[str, Params]]:
    """Joins the rows of a plain INSERT into few statements, since each statement writes a file."""
    if not (match := _INSERT.fullmatch(operation)):
        yield from ((operation, row) for row in rows)
        return
    head, marks = match.groups()
    width, rows = marks.count("?"), iter(rows)
    while some := list(islice(rows, max(_VALUES_PER_INSERT // width, 1))):
        # VALUES converts each column to one type, so only rows with the same types go together.
        groups: list[tuple[dict[int, object], list[Any]]] = []
        for row in some:
            if not isinstance(row, Sequence) or len(row) != width:
                raise ProgrammingError(f"each row needs a sequence of {width} values")
            types = {at: _type_of(encode(it)) for at, it in enumerate(row) if it is not None}
            fitting = (
                it for it in groups if all(it[0].get(at, of) == of for at, of in types.items())
            )
            if (group := next(fitting, None)) is None:
                groups.append(group := ({}, []))
            group[0].update(types)
            group[1].extend(row)
        for _, values in groups:
            yield head + ", ".join([marks] * (len(values) // width)), values


def _type_of(encoded: Encoded) -> object:
    """Is equal for two values only if neither would change in a column beside the other."""
    match encoded:
        case "int", _:
            return "long"
        case "decimal", (_, _, scale):
            return "decimal", scale
        case "list", items:
            return "list", frozenset(map(_type_of, items))
        case "map", parts:
            return "map", *(_type_of(("list", it)) for it in parts)
    return encoded[0]
