"""Holds the engine's sessions across transactions, `fork` and the interpreter's exit."""

import atexit
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date
from operator import index
from typing import SupportsIndex
from weakref import WeakSet

from icesql import _native
from icesql._bindings import Batch, Bindings
from icesql.errors import Error, InvalidError

Settings = list[tuple[str, str]]


class Holder:
    """A session of the engine. `reopen` makes another for a forked child, if that is possible."""

    def __init__(
        self,
        session: _native.Session,
        reopen: Callable[[], _native.Session] | None = None,
        batch: Batch | None = None,
    ) -> None:
        self._session, self._reopen, self._process = session, reopen, os.getpid()
        self._is_closed = False
        # The batch of a `with transaction`, and what to call after its commit.
        self.batch = batch
        self.after_commit: set[Callable[[], None]] = set()
        _open.add(self)

    def get(self) -> _native.Session:
        """Returns the session for this process."""
        if self._is_closed:
            raise InvalidError(f"the {'connection' if self._reopen else 'transaction'} has ended")
        if self._process != os.getpid() and self._reopen:
            session = self._reopen()
            session.take_settings_of(self._session)
            self._session, self._process = session, os.getpid()
        return self._session

    def end(self) -> None:
        """Rolls back an open transaction, removes its files, and refuses further use."""
        was_open, self._is_closed = not self._is_closed, True
        if was_open and self._process == os.getpid() and self._session.in_transaction():
            self._session.sql("ROLLBACK", Bindings(), lambda *_: None)
            self.settle()

    def settle(self) -> None:
        """Waits for commits that have begun, and for the removal of uncommitted files."""
        if self._process == os.getpid():
            self._session.wait()

    def remove_spill_files(self) -> None:
        """For exit, after which no session is dropped."""
        if self._process == os.getpid():
            for directory in self._session.spill_directories():
                shutil.rmtree(directory, ignore_errors=True)


_open: WeakSet[Holder] = WeakSet()


@atexit.register
def _exit() -> None:
    holders = list(_open)
    for holder in holders:
        with suppress(Error):
            holder.end()
    # A daemon thread's statement may never end, so this cancels it.
    _native.leave_python()
    for holder in holders:
        holder.remove_spill_files()


def write_settings(
    batch: Batch | None,
    commit_time: date | str | None,
    snapshot_properties: Mapping[str, str] | None,
) -> Settings:
    """Returns the engine's settings for the options that every write takes."""
    properties = (snapshot_properties or {}).items()
    settings = [(f"iceberg.snapshot-property.{key}", str(value)) for key, value in properties]
    if commit_time is not None:
        text = commit_time if isinstance(commit_time, str) else commit_time.isoformat()
        settings.append(("iceberg.commit_time", text))
    match batch:
        case None:
            return settings
        case (str(name), SupportsIndex() as number) if name and 0 <= index(number) < 2**64:
            ids = [("iceberg.application_id", name), ("iceberg.batch_id", f"{index(number):d}")]
            return [*settings, *ids, ("iceberg.batch_steps", "false")]
    raise InvalidError('batch must be a name and a number from 0, such as ("loader", 42)')
