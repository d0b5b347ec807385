"""Runs a SQLite catalog's statements in Python's own SQLite, whose file locks PyIceberg shares."""

import sqlite3
from pathlib import Path

from icesql.errors import AlreadyExistsError

_LOCK_TIMEOUT_SECONDS = 30


class Database:
    """One connection, as the engine's `SqliteConnection` needs it."""

    def __init__(self, path: Path) -> None:
        self._connection = sqlite3.connect(path, _LOCK_TIMEOUT_SECONDS, isolation_level=None)

    def run(self, sql: str, arguments: list[str]) -> tuple[list[tuple[str, ...]], int]:
        """Returns the statement's rows, and how many rows it changed."""
        # To sqlite3, `$1` is a parameter with the name `1`.
        named = {str(number): value for number, value in enumerate(arguments, 1)}
        try:
            cursor = self._connection.execute(sql, named)
        except sqlite3.IntegrityError as error:
            raise AlreadyExistsError(str(error)) from error
        return cursor.fetchall(), max(cursor.rowcount, 0)

    def close(self) -> None:
        """Rolls back an open transaction."""
        self._connection.close()
