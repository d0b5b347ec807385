"""Times the first row of a large CSV or JSON file, and its load under a memory limit.

Run it with `python -m benches.large_text`. The files are removed afterwards.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benches import measure
from benches.cache import cache_directory, write_inputs
from benches.cases import MODEST_LIMIT
from benches.inputs import BASE, input_query
from benches.shapes import Shape, shapes
from tests.harness.engines.duckdb import iceberg_scan, open_duckdb
from tests.harness.engines.icesql import Icesql

# Slightly less than a row of `orders` takes.
_ROW_BYTES = {"csv": 149, "jsonl": 238}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.large_text", description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=10, help="of each file (default: 10)")
    parser.add_argument("--format", nargs="+", choices=_ROW_BYTES, default=list(_ROW_BYTES))
    given = parser.parse_args()
    cache_directory().mkdir(parents=True, exist_ok=True)
    print(f"|Format|GB|`LIMIT 1`, seconds|Load under `-m {MODEST_LIMIT}`, seconds|Peak, GB|")
    print("|-|-:|-:|-:|-:|")
    for extension in given.format:
        shape = shapes(int(given.gigabytes * 1e9 / _ROW_BYTES[extension]))["orders"]
        with TemporaryDirectory(dir=cache_directory()) as directory:
            _measure(shape, Path(directory) / f"orders.{extension}")


def _measure(shape: Shape, file: Path) -> None:
    # The order makes no difference here, and sorting this many rows would take long.
    query = input_query(shape, BASE).replace(" ORDER BY n)", ")")
    write_inputs({file: query})
    shell = Icesql(file.parent / "warehouse", dialect="spark")
    columns = ", ".join(f"{column.name} {column.kind}" for column in shape.columns)
    shell.sql(f"CREATE TABLE orders ({columns}) PARTITIONED BY ({shape.layout.partitioning})")
    first, _ = _run(shell, f"SELECT * FROM '{file}' LIMIT 1", file.parent)
    load, peak = _run(shell, f"INSERT INTO orders SELECT * FROM '{file}'", file.parent)

    digest = f"SELECT count(*), sum(hash({', '.join(shape.names)})) FROM "
    with open_duckdb() as duckdb:
        found = duckdb.execute(digest + iceberg_scan(shell.warehouse, "orders")).fetchall()
        if found != duckdb.execute(f"{digest}({query})").fetchall():
            sys.exit(f"the table that was loaded from {file.name} has other rows")
    size = file.stat().st_size / 1e9
    print(f"|{file.suffix[1:]}|{size:.1f}|{first:.2f}|{load:.1f}|{peak / 1e9:.2f}|", flush=True)


def _run(shell: Icesql, statement: str, directory: Path) -> tuple[float, int]:
    """Returns the seconds and the peak resident bytes of the whole process."""
    command = shell.command("-m", MODEST_LIMIT, "-c", statement)
    wrapper = [sys.executable, "-I", "-S", measure.__file__, str(directory / "stdout")]
    usage = json.loads(subprocess.check_output([*wrapper, *command]))
    if usage["code"] != 0:
        sys.exit(f"{statement} has failed")
    return usage["seconds"], usage["peak_bytes"]


if __name__ == "__main__":
    main()
