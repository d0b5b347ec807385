"""Runs SQL on icesql and Spark over one warehouse, and records it for failure reports."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from tests.differential import schema, tuning
from tests.differential.dialect import SOURCE, TABLE, Engine, render
from tests.differential.evolution import EqualityDelete, JavaColumn
from tests.differential.expressions import Expression
from tests.differential.schema import Struct, nullable
from tests.harness.engines.icesql import Dialect, Icesql, IcesqlError, Row
from tests.harness.engines.shell import Shell
from tests.harness.engines.spark import use_default_types
from tests.harness.tables import java
from tests.harness.tables.lake import Lake


class EngineError(Exception):
    """An engine refused a statement, or failed in it."""


class Source(NamedTuple):
    path: Path
    struct: Struct

    def view(self, engine: Engine, dialect: Dialect) -> str:
        if engine is Engine.SPARK:
            return (
                f"CREATE OR REPLACE TEMP VIEW {SOURCE} ({nullable(self.struct).declarations()})"
                f" USING parquet OPTIONS (path '{self.path}')"
            )
        items = (
            f'CAST({f.sql_name} AS UUID) AS "{f.name}"'
            if f.type == schema.UUID and dialect == "datafusion"
            else f.sql_name
            for f in self.struct.fields
        )
        return f"CREATE OR REPLACE VIEW {SOURCE} AS SELECT {', '.join(items)} FROM '{self.path}'"


class Scan(NamedTuple):
    table: str
    where: Expression | None = None

    def sql(self, dialect: Dialect, items: Sequence[str]) -> str:
        where = f" WHERE {self.where.sql}" if self.where else ""
        return render(f"SELECT {', '.join(items)} FROM {TABLE} AS t{where}", dialect, self.table)


class Engines:
    """Both engines. Methods take SQL with the placeholders of `dialect`, and render it."""

    def __init__(self, directory: Path, dialect: Dialect) -> None:
        """`dialect` is icesql's."""
        self._dialect = dialect
        self.directory = directory
        self.lake = Lake(directory / "warehouse")
        self._shell = Shell(Icesql(self.lake.warehouse, dialect=dialect))
        self.script: list[str] = []
        use_default_types(self.lake.spark)
        for key, value in tuning.SESSION.items():
            self.lake.spark.conf.set(key, value)

    def close(self) -> None:
        self._shell.close()

    def write_source(self, rows: Sequence[Row], struct: Struct) -> Source:
        path = self.directory / f"source-{len(self.script)}.parquet"
        pq.write_table(pa.Table.from_pylist(rows, pa.schema(struct.arrow)), path)
        return Source(path, struct)

    def run(self, engine: Engine, sql: str, table: str, source: Source | None = None) -> list[Row]:
        """Returns what icesql prints. Spark's writes return nothing."""
        dialect = self._dialect if engine is Engine.ICESQL else "spark"
        texts = [source.view(engine, dialect), sql] if source else [sql]
        statements = [render(text, dialect, table) for text in texts]
        with self._asking(engine, statements):
            if engine is Engine.ICESQL:
                return self._shell.run(statements)
            for statement in statements:
                self.lake.spark.sql(statement)
            return []

    def read(self, engine: Engine, scans: Sequence[Scan], struct: Struct) -> list[list[Row]]:
        """Returns the columns `struct` of each scan's rows."""
        read = self._read_in_icesql if engine is Engine.ICESQL else self._read_in_spark
        return [_to_rows(result, struct) for result in read(scans, struct)]

    def _read_in_icesql(self, scans: Sequence[Scan], struct: Struct) -> list[pa.Table]:
        # Read through Parquet, which keeps the type of every value.
        paths = [self.directory / f"answer-{index}.parquet" for index in range(len(scans))]
        names = [field.sql_name for field in struct.fields]
        copies = []
        for scan, path in zip(scans, paths, strict=True):
            path.unlink(missing_ok=True)
            copies.append(f"COPY ({scan.sql(self._dialect, names)}) TO '{path}'")
        with self._asking(Engine.ICESQL, copies):
            self._shell.run(copies)
        return [pq.ParquetFile(path).read(use_threads=False) for path in paths]

    def _read_in_spark(self, scans: Sequence[Scan], struct: Struct) -> list[pa.Table]:
        # PyArrow refuses Spark's result when a NULL struct has a required field.
        items = [
            field.sql_name
            if field.type == loose.type
            else f"CAST({field.sql_name} AS {loose.type.sql})"
            for field, loose in zip(struct.fields, nullable(struct).fields, strict=True)
        ]
        queries = [scan.sql("spark", items) for scan in scans]
        with self._asking(Engine.SPARK, queries):
            return [self.lake.spark.sql(query).toArrow() for query in queries]

    def add_column(self, table: str, column: JavaColumn) -> None:
        self.script.append(f"-- Java: add the {column.type} column {column.name} to {table}\n")
        kind = java.parse_type(self.lake.spark, column.type)
        java.load_table(self.lake.spark, table).updateSchema().addColumn(column.name, kind).commit()

    def delete_by_equality(self, table: str, delete: EqualityDelete) -> None:
        keys = [{name: row[name] for name in delete.columns} for row in delete.rows]
        self.script.append(f"-- Java: commit equality deletes to {table}, under spec 0: {keys}\n")
        java.write_equality_deletes(self.lake.spark, table, delete.columns, keys, spec_id=0)

    def roll_back(self, table: str, snapshot_id: int) -> None:
        call = f"CALL system.rollback_to_snapshot('default.{table}', {snapshot_id})"
        self.run(Engine.SPARK, call, table)

    @contextmanager
    def _asking(self, engine: Engine, statements: Sequence[str]) -> Iterator[None]:
        self.script.append(f"-- {engine}\n" + "".join(f"{each};\n" for each in statements))
        try:
            yield
        except (IcesqlError, PySparkException, Py4JJavaError) as error:
            # Keep only the first frame of each Java stack trace, so that the causes stand out.
            raise EngineError(re.sub(r"(\n\tat .*)(\n\tat .*)*", r"\1", str(error))) from error


def _to_rows(result: pa.Table, struct: Struct) -> list[Row]:
    rows: list[Row] = result.rename_columns([field.name for field in struct.fields]).to_pylist()
    for field in struct.fields:
        if field.type == schema.UUID:
            rows = [row | {field.name: _as_text(row[field.name])} for row in rows]
    return rows


def _as_text(uuid: UUID | bytes | str | None) -> str | None:
    """The model holds a UUID as Spark shows it."""
    if isinstance(uuid, bytes):
        uuid = UUID(bytes=uuid)
    return None if uuid is None else str(uuid)
