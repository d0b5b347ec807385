"""Times the changelog of a 10-row copy-on-write upsert into `orders`, in icesql and in Spark.

Run it with `python -m benches.changelog`. Both engines must give the upsert's old and new rows.
"""

import argparse
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benches.cache import cache_directory
from benches.cases import Case, Mode
from benches.job import Job
from benches.shapes import shapes
from benches.warehouse import check_out
from benches.workloads import workloads
from tests.harness.engines.duckdb import open_duckdb
from tests.harness.engines.icesql import Icesql, parse_rows
from tests.harness.engines.pyiceberg import open_pyiceberg
from tests.harness.engines.spark import LARGE_TABLES, open_spark

_QUERY = "SELECT * FROM orders_changes"

Changes = list[tuple[int, str]]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.changelog", description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="(default: 10M)")
    parser.add_argument("--runs", type=int, default=2, help="(default: 2)")
    given = parser.parse_args()
    shape = shapes(given.rows)["orders"]
    cache_directory().mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=cache_directory()) as directory:
        case = Case(shape, workloads(shape)["sparse"], Mode.COPY_ON_WRITE)
        job = check_out(case, Path(directory) / "warehouse")
        call, expected = _upsert(job), _expected(job)
        seconds = []
        for engine in (_icesql, _spark):
            runs = [engine(job, call) for _ in range(given.runs)]
            if any(sorted(changes) != expected for _, changes in runs):
                sys.exit(f"{engine.__name__[1:]} gave other changes than the upsert made")
            seconds.append(min(taken for taken, _ in runs))
    print("|Rows|icesql|Spark|Ratio|\n|-:|-:|-:|-:|")
    print(f"|{shape.rows:,}|{seconds[0]:.3f}|{seconds[1]:.1f}|{seconds[1] / seconds[0]:.0f}|")


def _upsert(job: Job) -> str:
    """Runs the upsert, and returns the call that makes a view of its changes."""
    with open_pyiceberg(job.warehouse) as catalog:
        start = catalog.load_table("default.orders").metadata.current_snapshot_id
    Icesql(job.warehouse, dialect="spark").run("-c", job.statement())
    options = f"map('start-snapshot-id', '{start}')"
    return f"CALL system.create_changelog_view(table => 'default.orders', options => {options})"


def _expected(job: Job) -> Changes:
    with open_duckdb() as duckdb:
        keys = duckdb.execute("SELECT id FROM read_parquet(?)", [str(job.source)]).fetchall()
    return sorted((key, change) for (key,) in keys for change in ("DELETE", "INSERT"))


def _icesql(job: Job, call: str) -> tuple[float, Changes]:
    start = time.perf_counter()
    output = Icesql(job.warehouse, dialect="spark").run("-c", f"{call}; {_QUERY}")
    seconds = time.perf_counter() - start
    return seconds, [(row["id"], row["_change_type"]) for row in parse_rows(output)[1:]]


def _spark(job: Job, call: str) -> tuple[float, Changes]:
    spark = open_spark(job.warehouse, tuning=LARGE_TABLES)
    start = time.perf_counter()
    spark.sql(call)
    rows = spark.sql(_QUERY).collect()
    return time.perf_counter() - start, [(row["id"], row["_change_type"]) for row in rows]


if __name__ == "__main__":
    main()
