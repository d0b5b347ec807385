"""Times a workload in one engine, and has DuckDB check the table after every run."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from benches import measure
from benches.dataset import Dataset
from benches.orders import COLUMNS
from benches.workloads import Workload
from peers.duckdb import iceberg_scan, open_duckdb
from peers.icesql import Icesql
from peers.spark import LARGE_TABLES, open_spark


class RunError(Exception):
    """The statement failed, or left the wrong table."""


@dataclass(frozen=True)
class Cost:
    """Spark's runs share a JVM, so they have no peak of their own."""

    seconds: float
    peak_bytes: int | None = None


Engine = Callable[[Workload, Path, Path], Cost]


def run_icesql(workload: Workload, source: Path, warehouse: Path) -> Cost:
    """Times a whole icesql process."""
    limit = ["-m", workload.memory_limit] if workload.memory_limit else []
    statement = workload.statement.format(source=f"'{source}'")
    command = Icesql(warehouse).command(*limit, "-c", statement)
    done = subprocess.run(
        [sys.executable, "-I", "-S", measure.__file__, *command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        check=False,
    )
    if done.returncode != 0:
        raise RunError(done.stderr.strip())
    return Cost(**json.loads(done.stdout))


def run_spark(workload: Workload, source: Path, warehouse: Path) -> Cost:
    """Times the statement alone, in a JVM that is already up."""
    spark = open_spark(warehouse, tuning=LARGE_TABLES)
    start = time.perf_counter()
    spark.sql(workload.statement.format(source=f"parquet.`{source}`"))
    return Cost(time.perf_counter() - start)


def best_of(runs: int, engine: Engine, dataset: Dataset, workload: Workload, mode: str) -> Cost:
    """Returns the shortest time and the highest peak of `runs` runs."""
    costs = [_checked_run(engine, dataset, workload, mode) for _ in range(runs)]
    peaks = [cost.peak_bytes for cost in costs if cost.peak_bytes is not None]
    return Cost(min(cost.seconds for cost in costs), max(peaks, default=None))


def _checked_run(engine: Engine, dataset: Dataset, workload: Workload, mode: str) -> Cost:
    expected = _expected_digest(dataset, workload)
    # Beside the dataset, since the system's temporary directory may be memory.
    with TemporaryDirectory(prefix="run-", dir=dataset.home.parent) as directory:
        warehouse = Path(directory)
        dataset.check_out(warehouse, mode, empty=workload.starts_empty)
        # An engine that syncs its files must not pay for the writes of the one before it.
        os.sync()
        cost = engine(workload, dataset.parquet(workload.source), warehouse)
        found = _digest(iceberg_scan(warehouse, "orders"))
    if found != expected:
        raise RunError(f"wrong table: (rows, sum of row hashes) is {found}, not {expected}")
    return cost


@cache
def _expected_digest(dataset: Dataset, workload: Workload) -> tuple[int, ...]:
    query = workload.expected.format(
        orders=f"'{dataset.parquet('orders')}' AS orders",
        source=f"'{dataset.parquet(workload.source)}' AS source",
    )
    return _digest(f"({query})")


def _digest(relation: str) -> tuple[int, ...]:
    with open_duckdb() as duckdb:
        query = f"SELECT count(*), sum(hash({', '.join(COLUMNS)})) FROM {relation}"
        (digest,) = duckdb.execute(query).fetchall()
    return digest
