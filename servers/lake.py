"""One namespace of a remote catalog, open in every engine."""

import uuid
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pyiceberg.catalog import Catalog
from pyspark.sql import SparkSession

from peers.icesql import Icesql, Row, parse_rows
from peers.pyiceberg import open_pyiceberg_on
from peers.spark import open_spark_on

CATALOG = "lake"

Values = tuple[Any, ...]


class Lake:
    """`properties` are the shell's. The namespace is new, and a test creates it as it likes."""

    def __init__(self, properties: Mapping[str, str], scratch: Path) -> None:
        self.properties = dict(properties)
        self.icesql = Icesql(scratch, catalog=CATALOG, properties=self.properties)
        self.namespace = f"n{uuid.uuid4().hex[:12]}"
        self.table = f"{self.namespace}.t"
        self.create_schema = f"CREATE SCHEMA {self.namespace}"

    @cached_property
    def spark(self) -> SparkSession:
        return open_spark_on(CATALOG, _for_spark(self.properties))

    @cached_property
    def pyiceberg(self) -> Catalog:
        return open_pyiceberg_on(CATALOG, _for_pyiceberg(self.properties))

    def run(self, *statements: str) -> list[Row]:
        """Runs `statements` in one icesql, and returns all that they print."""
        return parse_rows(self.icesql.run(*(part for each in statements for part in ("-c", each))))

    def run_on_spark(self, *statements: str) -> list[Values]:
        """Returns the rows of the last of `statements`."""
        *_, last = (self.spark.sql(statement).collect() for statement in statements)
        return [tuple(row) for row in last]

    def assert_holds(self, columns: str, expected: Iterable[Values], *readers: str) -> None:
        """Checks that each reader finds just the rows `expected` in `columns` of the table."""
        assert readers
        wanted = Counter(expected)
        for reader in readers:
            found = Counter(self._read(columns, reader))
            assert found == wanted, f"{reader} lacks {wanted - found}, and adds {found - wanted}"

    def _read(self, columns: str, reader: str) -> list[Values]:
        query = f"SELECT {columns} FROM {self.table}"
        match reader:
            case "spark":
                return self.run_on_spark(query)
            case "icesql":
                rows = self.run(query)
            case "pyiceberg":
                rows = self.pyiceberg.load_table(self.table).scan().to_arrow().to_pylist()
            case _:
                raise ValueError(f"no reader {reader!r}")
        return [tuple(map(row.get, columns.split(", "))) for row in rows]


def values(rows: Iterable[Values]) -> str:
    """Returns `rows` as VALUES. No string may hold a quote or a backslash."""

    def literal(value: object) -> str:
        return "NULL" if value is None else f"'{value}'" if isinstance(value, str) else str(value)

    return "VALUES " + ", ".join(f"({', '.join(map(literal, row))})" for row in rows)


def written_as(version: int, mode: str) -> str:
    """Returns the TBLPROPERTIES clause for a format version and a write mode."""
    modes = (f"'write.{verb}.mode' = '{mode}'" for verb in ("merge", "update", "delete"))
    return f"TBLPROPERTIES ('format-version' = '{version}', {', '.join(modes)})"


def as_jdbc(postgres: Mapping[str, str]) -> dict[str, str]:
    """Returns the properties of a PostgreSQL catalog as Java spells them."""
    uri = urlsplit(postgres["uri"])
    return {
        **postgres,
        "type": "jdbc",
        "uri": f"jdbc:postgresql://{uri.hostname}:{uri.port}{uri.path}",
        "jdbc.user": str(uri.username),
    }


def azure_connection_string(azurite: Mapping[str, str]) -> str:
    return (
        f"DefaultEndpointsProtocol=http;AccountName={azurite['adls.account-name']};"
        f"AccountKey={azurite['adls.account-key']};BlobEndpoint={azurite['adls.endpoint']};"
    )


def _for_spark(properties: dict[str, str]) -> dict[str, str]:
    if properties["type"] == "sql":
        properties = as_jdbc(properties)
    return {**properties, "io-impl": "org.apache.iceberg.io.ResolvingFileIO"}


def _for_pyiceberg(properties: dict[str, str]) -> dict[str, str]:
    uri = properties["uri"].replace("postgresql:", "postgresql+psycopg2:")
    translated = {**properties, "uri": uri}
    if "adls.endpoint" in properties:
        translated["adls.connection-string"] = azure_connection_string(properties)
    if properties["type"] == "hive":
        translated["hive.hive2-compatible"] = "true"
    return translated
