"""Asks Spark and icesql one query, and gets each cell's type and text."""

import json
from collections.abc import MutableMapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.logger import PySparkLogger

from tests.harness.engines.icesql import Icesql, IcesqlError
from tests.harness.engines.shell import Shell
from tests.harness.engines.spark import open_spark, use_default_types


@dataclass(frozen=True)
class Cell:
    """A value as `typeof` and a cast to STRING give it. Binary is in hexadecimal."""

    type: str
    text: str | None


Rows = list[tuple[Cell, ...]]


@dataclass(frozen=True)
class Refusal:
    """An engine's error. It `is_static` if Spark raised it before it evaluated anything."""

    message: str
    is_static: bool = False


@dataclass(frozen=True)
class Answers:
    spark: Rows | Refusal
    icesql: Rows | Refusal


class Recorded(NamedTuple):
    """Spark's answer to a query, and the text and the number of columns that gave it."""

    text: str
    width: int
    answer: Rows | Refusal


class Engines:
    """Spark with its default settings, and an icesql in the `spark` dialect, on one warehouse.

    Spark is asked only what is not in `recorded`, and its answers are added there.
    """

    def __init__(
        self, warehouse: Path, recorded: MutableMapping[str, Recorded] | None = None
    ) -> None:
        self.spark = use_default_types(open_spark(warehouse))
        self.spark.conf.set("spark.sql.adaptive.enabled", "false")
        self.spark.conf.set("spark.sql.shuffle.partitions", "1")
        # A task that fails logs its stack.
        self.spark.sparkContext.setLogLevel("OFF")
        self._shells: dict[str, Shell] = {}
        self.warehouse = warehouse
        self._recorded = {} if recorded is None else recorded
        self._zone = "UTC"
        # PySpark logs each error that it converts, with its stack.
        PySparkLogger.getLogger("SQLQueryContextLogger").disabled = True

    def close(self) -> None:
        for shell in self._shells.values():
            shell.close()

    def ask(self, query: str, zone: str = "UTC") -> Answers:
        """Runs `query` on both engines, in sessions whose time zone is `zone`."""
        key = f"{zone} {query}"
        if key not in self._recorded:
            self._recorded[key] = self._ask_spark(query, zone)
        text, width, answer = self._recorded[key]
        return Answers(answer, self._ask_icesql(text, width, zone))

    def _ask_spark(self, query: str, zone: str) -> Recorded:
        if zone != self._zone:
            self.spark.conf.set("spark.sql.session.timeZone", zone)
            self._zone = zone
        # Through the JVM, since PySpark would convert types that it lacks, such as intervals.
        session = self.spark._jsparkSession
        try:
            fields = json.loads(session.sql(query).schema().json())["fields"]
        except (PySparkException, Py4JJavaError) as error:
            return Recorded(query, 0, _refusal(error, is_static=True))
        described = _described(query, [field["type"] == "binary" for field in fields])
        try:
            found = session.sql(described).collectAsList()
            rows = [json.loads(found.get(at).json()) for at in range(found.size())]
            answer: Rows | Refusal = [_cells(row, len(fields)) for row in rows]
        except (PySparkException, Py4JJavaError) as error:
            answer = _refusal(error, is_static=False)
        return Recorded(described, len(fields), answer)

    def _ask_icesql(self, query: str, width: int, zone: str) -> Rows | Refusal:
        if zone not in self._shells:
            settings = {"datafusion.execution.time_zone": zone}
            self._shells[zone] = Shell(Icesql(self.warehouse, dialect="spark", settings=settings))
        try:
            return [_cells(row, width) for row in self._shells[zone].run([query])]
        except IcesqlError as error:
            return Refusal(str(error).strip())


def _described(query: str, binary_columns: list[bool]) -> str:
    """A query that gives the type and the text of each of `query`'s columns."""
    items = (
        f"typeof(c{at}) AS type{at}, "
        + (f"hex(c{at})" if is_binary else f"CAST(c{at} AS STRING)")
        + f" AS text{at}"
        for at, is_binary in enumerate(binary_columns)
    )
    names = ", ".join(f"c{at}" for at in range(len(binary_columns)))
    return f"SELECT {', '.join(items)} FROM ({query}) AS described({names})"


def _cells(row: dict[str, str], width: int) -> tuple[Cell, ...]:
    return tuple(Cell(row[f"type{at}"], row.get(f"text{at}")) for at in range(width))


def _refusal(error: Exception, *, is_static: bool) -> Refusal:
    cause = error.java_exception.toString() if isinstance(error, Py4JJavaError) else str(error)
    return Refusal(cause.strip().partition("\n")[0], is_static)
