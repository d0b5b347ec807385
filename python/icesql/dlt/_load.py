"""Loads all files of one table, and of the tables that dlt has nested in it.

Each table changes in one commit, which carries the load's id as its batch, so a retry skips it. A
merge changes the root table last, because the root's old rows tell which nested rows to delete.
"""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Decimal
from os.path import getmtime
from typing import TYPE_CHECKING, Any

import pyarrow
import pyarrow.parquet
from dlt.common import json
from dlt.common.destination.client import RunnableLoadJob
from dlt.common.destination.exceptions import DestinationTerminalException
from dlt.common.destination.utils import resolve_merge_strategy
from dlt.common.schema import utils
from dlt.common.storages.load_package import ParsedLoadJobFileName
from dlt.destinations.job_impl import ReferenceFollowupJobRequest
from dlt.destinations.sql_jobs import SqlMergeFollowupJob

import icesql
from icesql._bindings import Bindings
from icesql._frames import frame_of

if TYPE_CHECKING:
    from icesql.dlt._client import Client

# One of dlt's table schemas.
TableSchema = Any

_POSITION = "_icesql_position"
_REFUSED_HINTS = (
    "x-merge-destination-scope",
    "x-merge-skip-unchanged-rows",
    "x-merge-source-filter",
)


def batch_of(schema: str, load_id: str) -> tuple[str, int]:
    """Returns the batch of a load, whose id is a time in seconds."""
    return f"dlt-{schema}", int(Decimal(load_id).scaleb(9))


def _converted(values: pyarrow.Array, to: pyarrow.DataType) -> pyarrow.Array:
    """dlt gives a nested column of an Arrow table the type `json`, and leaves its values alone."""
    if pyarrow.types.is_nested(values.type):
        return pyarrow.array(
            [it if it is None else json.dumps(it) for it in values.to_pylist()], to
        )
    return values.cast(to)


class ChainJob(RunnableLoadJob):  # type: ignore[misc, unused-ignore]
    """Its file lists the Parquet files to load."""

    _job_client: Client

    def run(self) -> None:
        """Loads the tables. dlt retries after any error but a terminal one."""
        # Of two rows with one key, the later one wins.
        files = sorted(
            ReferenceFollowupJobRequest.resolve_references(self._file_path), key=getmtime
        )
        try:
            _Chain(self._job_client, self.load_table_name, files, self._load_id).load()
        except (icesql.InvalidError, icesql.UnsupportedError) as error:
            raise DestinationTerminalException(str(error)) from error


class _Chain:
    def __init__(self, client: Client, member: str, files: list[str], load_id: str) -> None:
        self._client, self._batch = client, batch_of(client.schema.name, load_id)
        self._files: dict[str, list[str]] = {}
        for file in files:
            self._files.setdefault(ParsedLoadJobFileName.parse(file).table_name, []).append(file)
        known = client.schema.tables
        root: TableSchema = utils.get_root_table(known, member)
        chain: list[TableSchema] = utils.get_nested_tables(known, root["name"])
        self._tables: list[TableSchema] = [
            client.prepare_load_table(it["name"]) for it in chain if utils.has_table_seen_data(it)
        ]
        self._root = self._tables[0]

    def load(self) -> None:
        disposition = self._root["write_disposition"]
        for table in reversed(self._tables):
            try:
                target = self._client.table(table["name"])
            except icesql.NotFoundError:
                # A nested table is made when it first gets rows in this dataset.
                if table["name"] in self._files:
                    raise
                continue
            if disposition == "replace":
                target.overwrite(self._rows(table), batch=self._batch)
            elif disposition == "merge":
                self._merge(table)
            elif table["name"] in self._files:
                target.append(self._rows(table), batch=self._batch)

    def _rows(self, table: TableSchema, numbered: bool = False) -> pyarrow.RecordBatchReader:
        """Streams a table's files. An early file lacks the columns that later rows have brought."""
        columns = self._client.arrow_schema(table)
        schema = pyarrow.schema([it.with_nullable(True) for it in columns])
        if numbered:
            schema = schema.append(pyarrow.field(_POSITION, pyarrow.int64()))

        def batches() -> Iterator[pyarrow.RecordBatch]:
            start = 0
            for file in self._files.get(table["name"], []):
                with pyarrow.parquet.ParquetFile(file) as opened:
                    for batch in opened.iter_batches(8192):
                        rows, given = batch.num_rows, set(batch.schema.names)
                        arrays = [
                            _converted(batch[it.name], it.type)
                            if it.name in given
                            else pyarrow.nulls(rows, it.type)
                            for it in columns
                        ]
                        if numbered:
                            arrays.append(pyarrow.array(range(start, start + rows), "int64"))
                        start += rows
                        yield pyarrow.record_batch(arrays, schema=schema)

        return pyarrow.RecordBatchReader.from_batches(schema, batches())

    def _merge(self, table: TableSchema) -> None:
        """Does dlt's `delete-insert`, which on one primary key also gives `upsert`'s result."""
        for hint in filter(self._root.get, _REFUSED_HINTS):
            raise icesql.UnsupportedError(f"the hint {hint.removeprefix('x-')} is not supported")
        root, lake = self._root, self._client.lake
        keys = [utils.get_columns_names_with_prop(root, "primary_key")]
        if (
            resolve_merge_strategy({root["name"]: root}, root, self._client.capabilities)
            != "upsert"
        ):
            keys.append(utils.get_columns_names_with_prop(root, "merge_key"))
        with lake.transaction(batch=self._batch):
            for key in filter(None, keys):
                bind = Bindings()
                lake._run(self._delete(table, key, bind), bind)
            bind = Bindings()
            lake._run(self._insert(table, keys[0], bind), bind)

    def _delete(self, table: TableSchema, key: list[str], bind: Bindings) -> str:
        """Deletes the rows that belong to a root row whose `key` the load has."""
        source = bind.frame(frame_of(self._rows(self._root)))
        on = " AND ".join(f"{bind.name('d', it)} = {bind.name('s', it)}" for it in key)
        if table is not self._root:
            row_key, root_key = self._link(table)
            source = (
                f"(SELECT {bind.name('d', row_key)} AS id FROM {self._name(self._root, bind)} d"
                f" LEFT SEMI JOIN {source} s ON {on})"
            )
            on = f"{bind.name('d', root_key)} = s.id"
        target = self._name(table, bind)
        return f"MERGE INTO {target} d USING {source} s ON {on} WHEN MATCHED THEN DELETE"

    def _insert(self, table: TableSchema, primary_key: list[str], bind: Bindings) -> str:
        """Inserts the rows that belong to the latest root row of each key, if that is live."""
        root = self._root
        rows, conditions = bind.frame(frame_of(self._rows(root, numbered=True))), ["TRUE"]
        if primary_key:
            order = [f"{bind.name(_POSITION)} DESC"]
            if sort := utils.get_dedup_sort_tuple(root):
                direction = "ASC" if sort[1] == "asc" else "DESC"
                order.insert(0, f"{bind.name(sort[0])} {direction} NULLS LAST")
            key = ", ".join(map(bind.name, primary_key))
            rank = f"row_number() OVER (PARTITION BY {key} ORDER BY {', '.join(order)})"
            rows = f"(SELECT *, {rank} AS _icesql_rank FROM {rows})"
            conditions.append("_icesql_rank = 1")
        if marker := utils.get_first_column_name_with_prop(root, "hard_delete"):
            is_flag = root["columns"][marker]["data_type"] == "bool"
            conditions.append(f"{bind.name(marker)} IS {'NOT TRUE' if is_flag else 'NULL'}")
        source = f"{rows} r WHERE {' AND '.join(conditions)}"
        if table is not root:
            row_key, root_key = self._link(table)
            source = (
                f"{bind.frame(frame_of(self._rows(table)))} n"
                f" WHERE {bind.name(root_key)} IN (SELECT {bind.name(row_key)} FROM {source})"
            )
        columns = ", ".join(map(bind.name, self._client.arrow_schema(table).names))
        return f"INSERT INTO {self._name(table, bind)} BY NAME SELECT {columns} FROM {source}"

    def _link(self, nested: TableSchema) -> tuple[str, str]:
        """Returns the column that identifies a root row, and the column of `nested` that has it."""
        chain, dataset = self._tables, self._client.dataset
        return (
            SqlMergeFollowupJob.get_row_key_col(chain, self._root, dataset, dataset),
            SqlMergeFollowupJob.get_root_key_col(chain, nested, dataset, dataset),
        )

    def _name(self, table: TableSchema, bind: Bindings) -> str:
        return bind.name(self._client.dataset, table["name"])
