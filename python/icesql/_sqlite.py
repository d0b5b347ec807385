"""Runs a SQLite catalog's statements in Python's own SQLite, whose file locks PyIceberg shares."""

import os
import sqlite3
import threading
from pathlib import Path

from icesql.errors import AlreadyExistsError

_LOCK_TIMEOUT_SECONDS = 30

# Held while a connection is open, which is for one request. A child that was forked meanwhile would
# inherit SQLite's mutexes and its record of file locks, with no thread to release them.
_in_use = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_in_use.acquire, after_in_parent=_in_use.release, after_in_child=_in_use.release
    )


class Database:
    """One connection, as the engine's `SqliteConnection` needs it."""

    def __init__(self, path: Path) -> None:
        _in_use.acquire()
        try:
            self._connection = sqlite3.connect(path, _LOCK_TIMEOUT_SECONDS, isolation_level=None)
        except BaseException:
            _in_use.release()
            raise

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
        try:
            self._connection.close()
        finally:
            _in_use.release()
