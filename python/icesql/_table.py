"""A table, and the ways to change it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from math import ceil
from operator import index
from typing import Any

from icesql import _changes, _columns, _native
from icesql._bindings import Batch, Bindings, Params, UpsertOptions
from icesql._frames import FrameLike, frame_of
from icesql._merge import MergeBuilder
from icesql._reading import MAIN, ReadableTable
from icesql._result import Result, WriteReport
from icesql._sessions import Settings, write_settings
from icesql._waiting import Waiter
from icesql.errors import InternalError, InvalidError, UnsupportedError


class Table(ReadableTable):
    """An Iceberg table, from `Connection.table` or `icesql.table`. Each write is one commit."""

    def upsert(
        self,
        df: FrameLike,
        join_cols: Sequence[str] | None = None,
        when_matched_update_all: bool = True,
        when_not_matched_insert_all: bool = True,
        case_sensitive: bool = True,
        branch: str | None = MAIN,
        snapshot_properties: Mapping[str, str] | None = None,
        *,
        latest_by: str | None = None,
        batch: Batch | None = None,
        commit_time: date | str | None = None,
    ) -> WriteReport:
        """Updates the rows whose keys the table has, and inserts the others, as PyIceberg does.

        A row whose values would not change is left alone, and is not counted. A column that the
        frame lacks keeps its value, or takes its default in a new row.

        Args:
            df: The rows. They are streamed, so they need not fit in memory.
            join_cols: The key. The default is the table's identifier fields.
            when_matched_update_all: Whether to update.
            when_not_matched_insert_all: Whether to insert.
            case_sensitive: Whether names must have the letter case of the table's columns.
            branch: An existing branch to write to.
            snapshot_properties: Entries for the new snapshot's summary.
            latest_by: A column. Of the rows with one key, the stored one included, the one with
                the greatest value in it wins. Without it, two rows with one key are an error.
            batch: An application's name and a number. The write is skipped if the table has that
                batch already, whatever wrote it, so it is safe to repeat after a crash. Put several
                writes of one batch to one table in a transaction.
            commit_time: A past time to give the commit, for a dated backfill.
        """
        table = self._on(branch)
        settings = table._settings(batch, commit_time, snapshot_properties)
        keys = [join_cols] if isinstance(join_cols, str) else join_cols
        if keys is not None and not keys:
            raise InvalidError("join_cols is empty")
        frame, columns = table._fitting(df, case_sensitive, also=latest_by)
        roots = (_columns.path_of(key, columns)[0] for key in keys or [])
        _columns.require(roots, columns, case_sensitive, self.name)
        options = UpsertOptions(
            keys or [],
            bool(when_matched_update_all),
            bool(when_not_matched_insert_all),
            latest_by,
            None if table._branch == MAIN else table._branch,
            tuple(batch) if batch else self._connection._holder.batch,  # type: ignore[arg-type]
        )

        def start(session: _native.Session, tick: Waiter) -> _native.Statement:
            return session.upsert(self._name, frame, options, tick)

        with self._changing():
            return _report(self._connection._start(start, settings, True))

    def merge(
        self,
        source: FrameLike,
        predicate: str,
        source_alias: str | None = None,
        target_alias: str | None = None,
        merge_schema: bool = False,
        *,
        params: Params | None = None,
        snapshot_properties: Mapping[str, str] | None = None,
        batch: Batch | None = None,
        commit_time: date | str | None = None,
    ) -> MergeBuilder:
        """Starts a MERGE, as delta-rs does. Add clauses to the result, and call its `execute`.

        Args:
            source: The rows.
            predicate: The SQL condition under which a source row matches a row of the table.
            source_alias: What expressions call the source. The default is `source`.
            target_alias: What expressions call the table. The default is `target`.
            merge_schema: Whether to add and widen the columns that are copied from the source.
            params: Values for each `:name` in any of the expressions.
            snapshot_properties: As for `upsert`.
            batch: As for `upsert`.
            commit_time: As for `upsert`.
        """
        write_settings(batch, commit_time, snapshot_properties)
        bind, frame, alias = Bindings(params), frame_of(source), source_alias or "source"
        head = (
            f"MERGE {'WITH SCHEMA EVOLUTION ' if merge_schema else ''}"
            f"INTO {self._target(bind)} AS {bind.name(target_alias or 'target')}"
            f" USING {bind.frame(frame)} AS {bind.name(alias)} ON {bind.expression(predicate)}"
        )

        def run(text: str) -> WriteReport:
            return self._write(text, bind, self._settings(batch, commit_time, snapshot_properties))

        return MergeBuilder(head, bind, run, (alias, frame.names()), self.columns, merge_schema)

    def apply_changes(
        self,
        df: FrameLike,
        keys: Sequence[str],
        sequence_by: Sequence[str],
        *,
        apply_as_deletes: str | None = None,
        apply_as_truncates: str | None = None,
        ignore_null_updates: bool = False,
        column_list: Sequence[str] | None = None,
        except_column_list: Sequence[str] | None = None,
        stored_as_scd_type: int = 1,
        track_history_column_list: Sequence[str] | None = None,
        track_history_except_column_list: Sequence[str] | None = None,
        merge_schema: bool = False,
        params: Params | None = None,
        snapshot_properties: Mapping[str, str] | None = None,
        batch: Batch | None = None,
    ) -> WriteReport:
        """Applies change events, as SQL's `APPLY CHANGES` does, with Databricks' argument names.

        The table depends only on the set of events, so they may come late, or twice.

        Args:
            df: The events.
            keys: The columns that identify a row.
            sequence_by: One or several SQL expressions, which order the events of a key.
            apply_as_deletes: The SQL condition under which an event deletes its row.
            apply_as_truncates: The one under which it deletes all rows of earlier events.
            ignore_null_updates: Whether NULL stands for the value that the row had.
            column_list: The only columns to write.
            except_column_list: Columns not to write.
            stored_as_scd_type: 1 keeps each key's latest row, and 2 all its versions.
            track_history_column_list: The only columns whose change starts a version.
            track_history_except_column_list: Columns whose change does not.
            merge_schema: Whether to add and widen the columns that are written.
            params: Values for each `:name` in the expressions.
            snapshot_properties: As for `upsert`.
            batch: As for `upsert`.
        """
        bind, frame = Bindings(params), frame_of(df)
        frame.must_fit(self._describe())
        text = (
            f"APPLY CHANGES {'WITH SCHEMA EVOLUTION ' if merge_schema else ''}"
            f"INTO {self._target(bind)} FROM {bind.frame(frame)} AS source"
        ) + _changes.clauses(
            bind,
            keys,
            sequence_by,
            ignore_null_updates,
            {"DELETE": apply_as_deletes, "TRUNCATE": apply_as_truncates},
            (column_list, except_column_list),
            stored_as_scd_type,
            (track_history_column_list, track_history_except_column_list),
        )
        return self._write(text, bind, self._settings(batch, None, snapshot_properties))

    def append(
        self,
        df: FrameLike,
        snapshot_properties: Mapping[str, str] | None = None,
        branch: str | None = MAIN,
        *,
        batch: Batch | None = None,
        commit_time: date | str | None = None,
    ) -> WriteReport:
        """Adds rows, matching columns by name. The other arguments are as for `upsert`."""
        table = self._on(branch)
        settings = table._settings(batch, commit_time, snapshot_properties)
        return table._insert("INTO", table._fitting(df)[0], settings)

    def overwrite(
        self,
        df: FrameLike,
        overwrite_filter: str | None = None,
        snapshot_properties: Mapping[str, str] | None = None,
        *,
        branch: str | None = MAIN,
        params: Params | None = None,
        batch: Batch | None = None,
        commit_time: date | str | None = None,
    ) -> WriteReport:
        """Replaces all rows, or those for which the SQL condition `overwrite_filter` holds.

        Only with a condition does the report count the deleted rows.

        `params` has the values for the condition. The other arguments are as for `upsert`.
        """
        table = self._on(branch)
        settings = table._settings(batch, commit_time, snapshot_properties)
        frame = table._fitting(df)[0]
        if overwrite_filter is None:
            whole = [("iceberg.partition_overwrite_mode", "static")]
            return table._insert("OVERWRITE", frame, settings + whole)
        # SQL's overwrite replaces whole files only, and the condition may divide one.
        bind = Bindings(params)
        delete = f"DELETE FROM {table._target(bind)}{bind.where(overwrite_filter)}"
        summary = write_settings(None, None, snapshot_properties)
        with self._connection.transaction(batch=batch, commit_time=commit_time):
            deleted = table._write(delete, bind, summary)
            report = table._insert("INTO", frame, summary)
        return replace(
            report,
            rows_deleted=deleted.rows_deleted,
            rows_copied=deleted.rows_copied,
            snapshot_id=report.snapshot_id or deleted.snapshot_id,
        )

    def update(
        self,
        updates: Mapping[str, str] | None = None,
        new_values: Mapping[str, Any] | None = None,
        predicate: str | None = None,
        *,
        params: Params | None = None,
        snapshot_properties: Mapping[str, str] | None = None,
        batch: Batch | None = None,
        commit_time: date | str | None = None,
    ) -> WriteReport:
        """Changes the rows for which the SQL condition `predicate` holds, or all rows.

        `updates` gives columns SQL expressions, and `new_values` gives them Python values. `params`
        has the values for each `:name`. The other arguments are as for `upsert`.
        """
        if not all(isinstance(it or {}, Mapping) for it in (updates, new_values)):
            raise InvalidError("updates and new_values are mappings: give a condition as predicate")
        bind, columns = Bindings(params), self.columns
        pairs = [(name, bind.expression(it)) for name, it in (updates or {}).items()]
        pairs += [(name, bind.value(it)) for name, it in (new_values or {}).items()]
        if not pairs:
            raise InvalidError("give updates or new_values")
        sets = (f"{bind.name(*_columns.path_of(name, columns))} = {it}" for name, it in pairs)
        text = f"UPDATE {self._target(bind)} SET {', '.join(sets)}{bind.where(predicate)}"
        return self._write(text, bind, self._settings(batch, commit_time, snapshot_properties))

    def delete(
        self,
        predicate: str | None = None,
        snapshot_properties: Mapping[str, str] | None = None,
        *,
        branch: str | None = MAIN,
        params: Params | None = None,
        batch: Batch | None = None,
        commit_time: date | str | None = None,
    ) -> WriteReport:
        """Deletes the rows for which the SQL condition `predicate` holds, or all rows.

        `params` has the values for each `:name`. The other arguments are as for `upsert`.
        """
        table, bind = self._on(branch), Bindings(params)
        text = f"DELETE FROM {table._target(bind)}{bind.where(predicate)}"
        return table._write(text, bind, table._settings(batch, commit_time, snapshot_properties))

    def optimize(self, where: str | None = None, *, params: Params | None = None) -> Result:
        """Compacts the table, or the files that may have rows for which `where` holds."""
        bind = Bindings(params)
        return self._command(f"OPTIMIZE {self._whole(bind, 'optimize')}{bind.where(where)}", bind)

    def vacuum(self, retention_hours: float | None = None, dry_run: bool = False) -> list[str]:
        """Expires old snapshots, deletes the files that are no longer needed, and returns those.

        Args:
            retention_hours: How long snapshots are kept. The default is the table's, or 5 days.
            dry_run: Whether only to list the files.
        """
        bind, hours = Bindings(), retention_hours
        if hours is not None and not 0 <= hours < float("inf"):
            raise InvalidError("retention_hours must be a number from 0")
        retain = "" if hours is None else f" RETAIN {ceil(hours * 60)} MINUTES"
        text = f"VACUUM {self._whole(bind, 'vacuum')}{retain}{' DRY RUN' if dry_run else ''}"
        return [path for path, *_ in self._command(text, bind)]

    def erase(self, where: str, *, params: Params | None = None, dry_run: bool = False) -> Result:
        """Removes the rows for which `where` holds from all refs, snapshots and files, for good.

        Returns what was done. Rows with the action `keep` are files that it could not reach.
        """
        bind, name = Bindings(params), ".".join(f"`{it.replace('`', '``')}`" for it in self._name)
        arguments = ", ".join(bind.value(it) for it in (name, where, dry_run))
        return self._command(f"CALL system.erase({arguments})", bind)

    def create_branch(self, name: str, snapshot_id: int | None = None) -> Table:
        """Starts a branch at a snapshot, or else at the current one of `main`, and returns it."""
        self._alter_ref("CREATE BRANCH", name, snapshot_id)
        return self.branch(name)

    def create_tag(self, name: str, snapshot_id: int | None = None) -> None:
        """Tags a snapshot, or else the current one of `main`."""
        self._alter_ref("CREATE TAG", name, snapshot_id)

    def drop_branch(self, name: str) -> None:
        """Removes a branch. Its snapshots stay until they expire."""
        self._alter_ref("DROP BRANCH", name, None)

    def drop_tag(self, name: str) -> None:
        """Removes a tag."""
        self._alter_ref("DROP TAG", name, None)

    def _alter_ref(self, action: str, name: str, snapshot_id: int | None) -> None:
        if self._version or self._branch != MAIN:
            raise InvalidError("branches and tags belong to the table, not to one of its versions")
        bind = Bindings()
        version = "" if snapshot_id is None else f" AS OF VERSION {index(snapshot_id)}"
        self._command(f"ALTER TABLE {self._target(bind)} {action} {bind.name(name)}{version}", bind)

    def _on(self, branch: str | None) -> Table:
        """Returns what to write to, given the `branch` argument of a write."""
        if branch is None:
            raise UnsupportedError("a snapshot on no branch (branch=None) is not supported")
        if self._version:
            raise InvalidError("a past version of a table cannot be changed")
        return self if branch == MAIN else self.branch(branch)

    def _target(self, bind: Bindings) -> str:
        return self._on(MAIN)._source(bind)

    def _whole(self, bind: Bindings, job: str) -> str:
        if self._branch != MAIN:
            raise UnsupportedError(f"{job} on a branch is not supported: call it on the table")
        return self._target(bind)

    def _settings(
        self,
        batch: Batch | None,
        commit_time: date | str | None,
        snapshot_properties: Mapping[str, str] | None,
    ) -> Settings:
        if (batch or commit_time) and self._connection._holder.get().in_transaction():
            raise InvalidError("in a transaction, give batch and commit_time to the transaction")
        return write_settings(batch, commit_time, snapshot_properties)

    def _fitting(
        self, rows: FrameLike, case_sensitive: bool = False, also: str | None = None
    ) -> tuple[_native.Frame, list[str]]:
        """Returns `rows` as a frame that the table holds without loss, and the table's columns.

        The frame may `also` have one column that the table lacks.
        """
        table = self._describe()
        frame, columns = frame_of(rows), [name for name, *_ in table.columns()]
        _columns.require(
            (it for it in frame.names() if it != also), columns, case_sensitive, self.name
        )
        _columns.meant(frame.names(), columns)
        frame.must_fit(table)
        return frame, columns

    def _insert(self, how: str, frame: _native.Frame, settings: Settings) -> WriteReport:
        bind = Bindings()
        text = f"INSERT {how} {self._target(bind)} BY NAME SELECT * FROM {bind.frame(frame)}"
        return self._write(text, bind, settings)

    def _write(self, text: str, bind: Bindings, settings: Settings) -> WriteReport:
        with self._changing():
            return _report(self._connection._run(text, bind, settings))

    def _command(self, text: str, bind: Bindings) -> Result:
        with self._changing():
            return self._connection._run(text, bind)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Refreshes the PyIceberg table after the block, and again after its transaction."""
        yield
        if self._after_commit:
            self._connection._holder.after_commit.add(self._after_commit)
            self._after_commit()


def _report(result: Result) -> WriteReport:
    if report := result.report:
        return report
    raise InternalError("a write has left no report")
