"""Upserts a stream of every row of a wide table, 1% of them changed, from Python under a limit.

Run it with `python -m benches.stream`. DuckDB computes the rows as they are read, so they are never
in a file or in memory together. The table is removed afterwards.
"""

import argparse
import math
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benches.cache import cache_directory
from benches.cases import PLANS
from benches.shapes import Shape, shapes
from benches.worker import Worker
from tests.harness.engines.duckdb import iceberg_scan, open_duckdb
from tests.harness.engines.package import use_package

_SHAPE = "80-columns"
_IS_CHANGED = "hash(n) % 100 = 0"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.stream", description=__doc__)
    parser.add_argument("--rows", type=int, default=PLANS[_SHAPE].rows, help="(default: 34M)")
    parser.add_argument("--memory", default="2g", help="the memory limit (default: 2g)")
    given = parser.parse_args()
    shape = shapes(given.rows)[_SHAPE]
    cache_directory().mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=cache_directory()) as directory:
        warehouse = Path(directory) / "warehouse"
        # A process for each step, so that the peak is the upsert's alone.
        with Worker("benches.stream", Path(directory)) as worker:
            worker.call("load", shape, warehouse, given.memory)
        with Worker("benches.stream", Path(directory)) as worker:
            seconds, updated = worker.call("upsert", shape, warehouse, given.memory)
            peak = worker.peak_bytes()
        _check(shape, warehouse, updated)
    print("|Rows|Updated|Limit|Seconds|Peak, GB|\n|-:|-:|-:|-:|-:|")
    print(f"|{shape.rows:,}|{updated:,}|{given.memory}|{seconds:.0f}|{peak / 1e9:.2f}|")


def load(shape: Shape, warehouse: Path, limit: str) -> None:
    """Creates the table, with the first version of every row."""
    use_package()
    import icesql

    lake = icesql.connect(warehouse, memory_limit=limit)
    columns = ", ".join(f"{column.name} {column.kind}" for column in shape.columns)
    lake.sql(f"CREATE TABLE orders ({columns}) PARTITIONED BY ({shape.layout.partitioning})")
    with open_duckdb() as duckdb:
        lake.table("orders").append(duckdb.sql(_rows(shape, "range", "0")).to_arrow_reader(8192))


def upsert(shape: Shape, warehouse: Path, limit: str) -> tuple[float, int]:
    """Returns the seconds, and how many rows were updated."""
    use_package()
    import icesql

    lake = icesql.connect(warehouse, memory_limit=limit)
    with open_duckdb() as duckdb:
        start = time.perf_counter()
        rows = duckdb.sql(_snapshot(shape)).to_arrow_reader(8192)
        report = lake.table("orders").upsert(rows, join_cols=list(shape.key))
        return time.perf_counter() - start, report.rows_updated


def _snapshot(shape: Shape) -> str:
    # A stride that shares no factor with the count visits every row, far from the table's order.
    stride = next(it for it in range(shape.rows // 3, shape.rows) if math.gcd(it, shape.rows) == 1)
    return _rows(shape, f"range * {stride} % {shape.rows}", f"({_IS_CHANGED})::INT")


def _rows(shape: Shape, number: str, version: str) -> str:
    values = ", ".join(f"{column.value} AS {column.name}" for column in shape.columns)
    numbers = f"SELECT {number} AS n FROM range({shape.rows})"
    return f"SELECT {values} FROM (SELECT n, {version} AS version FROM ({numbers}))"


def _check(shape: Shape, warehouse: Path, updated: int) -> None:
    digest = f"SELECT count(*), sum(hash({', '.join(shape.names)})) FROM "
    with open_duckdb() as duckdb:
        found = duckdb.execute(digest + iceberg_scan(warehouse, "orders")).fetchall()
        if found != duckdb.execute(f"{digest}({_snapshot(shape)})").fetchall():
            sys.exit("the table has other rows than the stream")
        changed = f"SELECT count(*) FROM range({shape.rows}) r(n) WHERE {_IS_CHANGED}"
        if [(updated,)] != duckdb.execute(changed).fetchall():
            sys.exit("the upsert has counted other rows than those that changed")


if __name__ == "__main__":
    main()
