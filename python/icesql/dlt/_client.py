"""Keeps a dataset's tables in step with dlt's schema, and stores dlt's state in the dataset."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

import pyarrow
from dlt.common import json
from dlt.common.destination.client import (
    FollowupJobRequest,
    JobClientBase,
    LoadJob,
    StateInfo,
    StorageSchemaInfo,
    WithStateSync,
)
from dlt.common.destination.exceptions import DestinationUndefinedEntity
from dlt.common.destination.typing import PreparedTableSchema
from dlt.common.libs.pyarrow import columns_to_arrow
from dlt.common.schema.typing import TSchemaTables
from dlt.common.schema.utils import is_complete_column
from dlt.common.storages.load_package import LoadJobInfo
from dlt.destinations.job_impl import FinalizedLoadJobWithFollowupJobs, ReferenceFollowupJobRequest
from dlt.destinations.utils import verify_schema_merge_disposition

import icesql
from icesql._bindings import Bindings
from icesql.dlt._load import ChainJob, batch_of


class Client(JobClientBase, WithStateSync):  # type: ignore[misc, unused-ignore]
    """One schema of a pipeline, in its dataset."""

    config: Any
    lake: icesql.Connection

    def __enter__(self) -> "Client":
        self.lake = self.config.connect()
        return self

    def __exit__(self, *_: object) -> None:
        self.lake.close()

    @property
    def dataset(self) -> str:
        """The namespace."""
        return str(self.config.normalize_dataset_name(self.schema))

    def table(self, name: str) -> icesql.Table:
        """Returns one of the dataset's tables."""
        return self.lake.table((self.dataset, name))

    def arrow_schema(self, table: PreparedTableSchema) -> pyarrow.Schema:
        """Returns the columns that dlt knows the types of, as it writes them to Parquet."""
        columns = {name: it for name, it in table["columns"].items() if is_complete_column(it)}
        return columns_to_arrow(columns, self.capabilities, "UTC")

    def _sql(self, text: str, table: str | None = None, **values: object) -> icesql.Result:
        """Runs `text`, in which `:it` is the dataset, or its `table`."""
        name = icesql.Name(self.dataset, table) if table else icesql.Name(self.dataset)
        return self.lake.sql(text, {"it": name, **values})

    def is_storage_initialized(self) -> bool:
        """Whether the namespace exists."""
        return (self.dataset,) in self.lake.sql("SHOW SCHEMAS").fetchall()

    def initialize_storage(self, truncate_tables: Iterable[str] | None = None) -> None:
        """Makes the namespace, and empties the tables that a refresh names."""
        self._sql("CREATE SCHEMA IF NOT EXISTS :it")
        for name in truncate_tables or []:
            with suppress(icesql.NotFoundError):
                self.table(name).delete()

    def drop_storage(self) -> None:
        """Drops the tables and the namespace. The tables' files stay."""
        self.drop_tables(*(row[1] for row in self._sql("SHOW TABLES IN :it")), delete_schema=False)
        self._sql("DROP SCHEMA :it")

    def drop_tables(self, *tables: str, delete_schema: bool = True) -> None:
        """Drops tables for a refresh, and with them the stored versions of the schema."""
        for name in tables:
            self._sql("DROP TABLE IF EXISTS :it", name)
        if delete_schema:
            with suppress(icesql.NotFoundError):
                self._sql(
                    "DELETE FROM :it WHERE :column = :name",
                    self.schema.version_table_name,
                    column=self._column("schema_name"),
                    name=self.schema.name,
                )

    def verify_schema(self, *args: Any, **kwargs: Any) -> list[PreparedTableSchema]:
        """Refuses a merge strategy or hints that the load would not honour."""
        tables = super().verify_schema(*args, **kwargs)
        for error in verify_schema_merge_disposition(self.schema, tables, self.capabilities):
            raise error
        return tables

    def update_stored_schema(
        self,
        only_tables: Iterable[str] | None = None,
        expected_update: TSchemaTables | None = None,
        force: bool = False,
    ) -> TSchemaTables | None:
        """Creates tables and adds columns, and then records the schema."""
        applied = super().update_stored_schema(only_tables, expected_update, force)  # type: ignore[arg-type]
        for name in only_tables or self.schema.tables:
            self._migrate(self.prepare_load_table(name))
        if self.get_stored_schema_by_hash(self.schema.stored_version_hash) is None:
            self._record(
                self.schema.version_table_name,
                version=self.schema.version,
                engine_version=self.schema.ENGINE_VERSION,
                schema_name=self.schema.name,
                version_hash=self.schema.stored_version_hash,
                schema=json.dumps(self.schema.to_dict()),
            )
        return applied

    def _migrate(self, table: PreparedTableSchema) -> None:
        bind, fields = Bindings(), self.arrow_schema(table)
        name = bind.name(self.dataset, str(table["name"]))
        try:
            known = [it.lower() for it in self.table(str(table["name"])).columns]
        except icesql.NotFoundError:
            columns = [
                f"{bind.name(it.name)} {_sql_type(it.type)}{'' if it.nullable else ' NOT NULL'}"
                for it in fields
            ]
            keys = [bind.name(it) for it in fields.names if table["columns"][it].get("partition")]
            partitioning = f" PARTITIONED BY ({', '.join(keys)})" if keys else ""
            text = f"CREATE TABLE IF NOT EXISTS {name} ({', '.join(columns)}){partitioning}"
        else:
            new = [it for it in fields if it.name.lower() not in known]
            columns = [f"{bind.name(it.name)} {_sql_type(it.type)}" for it in new]
            text = f"ALTER TABLE {name} ADD COLUMNS {', '.join(columns)}"
        if columns:
            self.lake._run(text, bind)

    def should_truncate_table_before_load(self, table_name: str) -> bool:
        """Never: `replace` overwrites in one commit, so that no reader sees an empty table."""
        return False

    def create_load_job(
        self, table: PreparedTableSchema, file_path: str, load_id: str, restore: bool = False
    ) -> LoadJob:
        """Leaves each data file to the one job that loads all files of its table."""
        if ReferenceFollowupJobRequest.is_reference_job(file_path):
            return ChainJob(file_path)
        return FinalizedLoadJobWithFollowupJobs(file_path)

    def create_table_chain_completed_followup_jobs(
        self,
        table_chain: Sequence[PreparedTableSchema],
        completed_table_chain_jobs: Sequence[LoadJobInfo] | None = None,
    ) -> list[FollowupJobRequest]:
        """Asks for the job that loads a table and its nested tables."""
        jobs = completed_table_chain_jobs or []
        files = [it.file_path for it in jobs]
        name = jobs[0].job_file_info.file_name()
        return [ReferenceFollowupJobRequest(name, files)]

    def complete_load(self, load_id: str) -> None:
        """Records that the whole load has arrived."""
        self._record(
            self.schema.loads_table_name,
            batch_of(self.schema.name, load_id),
            load_id=load_id,
            schema_name=self.schema.name,
            status=0,
            schema_version_hash=self.schema.version_hash,
        )

    def _record(self, table: str, batch: tuple[str, int] | None = None, /, **row: object) -> None:
        row["inserted_at"] = datetime.now(timezone.utc)
        named = {self.schema.naming.normalize_path(key): [it] for key, it in row.items()}
        self.table(table).append(pyarrow.table(named), batch=batch)

    def _column(self, name: str) -> icesql.Name:
        return icesql.Name(self.schema.naming.normalize_path(name))

    def _first(self, text: str, table: str, **values: object) -> dict[str, Any] | None:
        try:
            rows = self._sql(f"{text} LIMIT 1", table, **values).to_arrow().to_pylist()
        except icesql.NotFoundError as error:
            raise DestinationUndefinedEntity(str(error)) from error
        return rows[0] if rows else None

    def _stored_schema(self, column: str, value: str | None) -> Any:
        where = "" if value is None else " WHERE :column = :value"
        row = self._first(
            f"SELECT * FROM :it{where} ORDER BY :time DESC",
            self.schema.version_table_name,
            column=self._column(column),
            value=value,
            time=self._column("inserted_at"),
        )
        return row and StorageSchemaInfo.from_normalized_mapping(row, self.schema.naming)

    def get_stored_schema(self, schema_name: str | None = None) -> StorageSchemaInfo | None:
        """Returns the latest schema of that name, or of any."""
        return self._stored_schema("schema_name", schema_name)  # type: ignore[no-any-return]

    def get_stored_schema_by_hash(self, version_hash: str) -> Any:
        """Returns one version of a schema, or None."""
        return self._stored_schema("version_hash", version_hash)

    def get_stored_state(self, pipeline_name: str) -> StateInfo | None:
        """Returns the state from the latest load that was completed."""
        row = self._first(
            "SELECT * FROM :it WHERE :pipeline = :name"
            " AND :state_load IN (SELECT :load FROM :loads WHERE :status = 0)"
            " ORDER BY :state_load DESC",
            self.schema.state_table_name,
            pipeline=self._column("pipeline_name"),
            name=pipeline_name,
            state_load=self._column("_dlt_load_id"),
            load=self._column("load_id"),
            loads=icesql.Name(self.dataset, self.schema.loads_table_name),
            status=self._column("status"),
        )
        return None if row is None else StateInfo.from_normalized_mapping(row, self.schema.naming)


def _sql_type(of: pyarrow.DataType) -> str:
    kinds = pyarrow.types
    if kinds.is_integer(of):
        return "BIGINT" if of.bit_width > 32 else "INT"
    if kinds.is_decimal(of):
        return f"DECIMAL({of.precision}, {of.scale})"
    if kinds.is_timestamp(of):
        return "TIMESTAMP_LTZ" if of.tz else "TIMESTAMP_NTZ"
    if kinds.is_time(of):
        return "TIME"
    if kinds.is_fixed_size_binary(of):
        return "BINARY"
    names = {"bool": "BOOLEAN", "date32[day]": "DATE"}
    return names.get(str(of), str(of).upper())
