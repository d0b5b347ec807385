"""Times `APPLY CHANGES` on `orders`: one large batch beside DuckDB, and a feed of small ones.

Run it with `python -m benches.change_data`. DuckDB checks each table against a plain query.
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benches.cache import cache_directory, input_file
from benches.cases import Case, Mode
from benches.check import check_rows
from benches.inputs import BASE
from benches.job import Job
from benches.shapes import DEFAULT_ROWS, Shape, shapes
from benches.warehouse import check_out
from benches.workloads import workloads
from tests.harness.engines.duckdb import iceberg_scan, open_duckdb
from tests.harness.engines.package import use_package
from tests.harness.engines.rest import attached_duckdb

_APPLY = (
    "APPLY CHANGES INTO orders FROM '{}' KEYS (id) APPLY AS DELETE WHEN op = 'd' SEQUENCE BY ts"
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.change_data", description=__doc__)
    parser.add_argument("--rows", type=int, default=DEFAULT_ROWS, help="(default: 10M)")
    parser.add_argument("--runs", type=int, default=2, help="of the large batch (default: 2)")
    parser.add_argument("--batches", type=int, default=1000, help="of the feed (default: 1000)")
    given = parser.parse_args()
    shape = shapes(given.rows)["orders"]
    use_package()
    cache_directory().mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=cache_directory()) as directory:
        if given.runs:
            _large_batch(shape, Path(directory), given.runs)
        if given.batches:
            _feed(shape, Path(directory), given.batches)


def _large_batch(shape: Shape, directory: Path, runs: int) -> None:
    """Three events for each of a tenth as many keys as the table has. A tenth of those are new.

    None is a delete, since DuckDB's MERGE cannot both update and delete.
    """
    rows, events = shape.rows, directory / "events.parquet"
    keys = f"""(FROM range({rows}) ORDER BY hash(range) LIMIT {rows * 9 // 100})
        UNION ALL FROM range({rows}, {rows + rows // 100})"""
    _write_events(shape, {events: f"FROM ({keys}) k(n), range(1, 4) v(version)"}, "false")
    assigned = ", ".join(f"{name} = s.{name}" for name in shape.values)
    merge = f"""
        MERGE INTO orders t USING ({_latest(f"'{events}'")}) s ON t.id = s.id
        WHEN MATCHED AND s.ts > t.ts THEN UPDATE SET {assigned}
        WHEN NOT MATCHED THEN INSERT VALUES ({", ".join(f"s.{name}" for name in shape.names)})"""
    ours: list[float] = []
    theirs: list[float] = []
    for _ in range(runs):
        with _orders(shape, directory, events) as job:
            ours += _timed(job, [_APPLY.format(events)])
        with _orders(shape, directory, events) as job, attached_duckdb(job.warehouse) as duckdb:
            start = time.perf_counter()
            duckdb.execute(merge)
            theirs.append(time.perf_counter() - start)
    print("|Events|icesql|DuckDB|Ratio|\n|-:|-:|-:|-:|")
    print(f"|{rows * 3 // 10:,}|{min(ours):.2f}|{min(theirs):.2f}|{min(theirs) / min(ours):.2f}|")


def _feed(shape: Shape, directory: Path, batches: int) -> None:
    """Half of each batch has new keys, and half has keys from all over the starting table.

    One event in twenty is a delete.
    """
    rows, half = shape.rows, max(1, shape.rows // 2000)
    files = [directory / f"batch{nth}.parquet" for nth in range(batches)]
    versions = {}
    for nth, file in enumerate(files):
        new = f"range({rows + nth * half}, {rows + (nth + 1) * half})"
        keys = f"SELECT (hash(range) % {rows})::BIGINT FROM {new} UNION FROM {new}"
        versions[file] = f"SELECT n, {nth + 1} AS version FROM ({keys}) k(n)"
    _write_events(shape, versions, "hash(n * 1009 + version) % 20 = 0")
    reads = [workloads(shape)["read-clean"].statement] * 3
    with _orders(shape, directory, directory / "batch*.parquet") as job:
        _timed(job, ["ALTER TABLE orders SET TBLPROPERTIES ('apply-changes.auto-upkeep' = 'true')"])
        seconds = _timed(job, [_APPLY.format(file) for file in files])
        read = min(_timed(job, reads))
        _check(job, directory / "batch*.parquet")
        clean = min(_timed(job, ["OPTIMIZE orders", *reads])[1:])
    tenth = max(1, batches // 10)
    first, last = sum(seconds[:tenth]), sum(seconds[-tenth:])
    print("|Batches|Events a second|First tenth|Last tenth|Ratio|Read|Clean read|Ratio|")
    print("|-:" * 8 + "|")
    print(
        f"|{batches:,}|{batches * half * 2 / sum(seconds):,.0f}|{first:.1f}|{last:.1f}"
        f"|{last / first:.2f}|{read:.2f}|{clean:.2f}|{read / clean:.2f}|"
    )


def _write_events(shape: Shape, versions: dict[Path, str], is_delete: str) -> None:
    """Each file has the rows `n` and `version` of its query. A later version has a later `ts`."""
    values = {column.name: column.value for column in shape.columns}
    values["ts"] = f"{values['ts']} + to_seconds(version * 10)"
    values["op"] = f"if({is_delete}, 'd', 'u')"
    listed = ", ".join(f"{value} AS {name}" for name, value in values.items())
    with open_duckdb() as duckdb:
        for file, rows in versions.items():
            query = f"SELECT {listed} FROM (FROM ({rows}) ORDER BY hash(n * 7 - version))"
            duckdb.execute(f"COPY ({query}) TO '{file}' (COMPRESSION zstd)")


def _latest(events: str) -> str:
    return f"FROM {events} QUALIFY row_number() OVER (PARTITION BY id ORDER BY ts DESC) = 1"


@contextmanager
def _orders(shape: Shape, directory: Path, events: Path) -> Iterator[Job]:
    """A new copy of the table, which must have had the `events` when the block ends."""
    case = Case(shape, workloads(shape)["sparse"], Mode.MERGE_ON_READ)
    with TemporaryDirectory(dir=directory) as home:
        job = check_out(case, Path(home) / "warehouse")
        yield job
        _check(job, events)


def _check(job: Job, events: Path) -> None:
    shape = job.case.shape
    expected = f"""(
        FROM '{input_file(shape, BASE)}' ANTI JOIN '{events}' USING (id) UNION ALL
        SELECT * EXCLUDE (op) FROM ({_latest(f"'{events}'")}) WHERE op <> 'd')"""
    check_rows(shape, iceberg_scan(job.warehouse, "orders"), expected)


def _timed(job: Job, statements: list[str]) -> list[float]:
    """Runs the statements on one connection, and returns the seconds that each took."""
    import icesql

    seconds = []
    with icesql.connect(job.warehouse, progress=False) as lake:
        for statement in statements:
            start = time.perf_counter()
            lake.sql(statement).fetchall()
            seconds.append(time.perf_counter() - start)
    return seconds


if __name__ == "__main__":
    main()
