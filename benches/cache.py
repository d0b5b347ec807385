"""Builds input files and starting tables once, and caches each under a hash of its SQL."""

import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benches.cases import Case
from benches.inputs import BASE, input_query
from benches.shapes import Shape
from benches.worker import Worker
from tests.harness.engines.duckdb import open_duckdb

_COPY_OPTIONS = {
    ".parquet": "FORMAT parquet, COMPRESSION zstd",
    ".csv": "FORMAT csv",
    ".jsonl": "FORMAT json",
}


@dataclass(frozen=True)
class StartingTable:
    """The table that Spark leaves in `home` after `statements`."""

    home: Path
    statements: tuple[str, ...]

    @property
    def metadata(self) -> Path:
        """The table's last metadata file, which exists only once the table is whole."""
        return self.home / "start.metadata.json"

    @contextmanager
    def lent_to_peer(self) -> Iterator[None]:
        """Locks the table, and keeps it free of the delete files that DuckDB writes into it."""
        with self.metadata.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # An earlier run may have been killed.
            self._remove_delete_files()
            try:
                yield
            finally:
                self._remove_delete_files()

    def _remove_delete_files(self) -> None:
        for file in self.home.rglob("*-deletes.*"):
            file.unlink()


def cache_directory() -> Path:
    """Returns where the data is kept and the runs write."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    default = caches / "datafusion-iceberg-dml" / "benches"
    return Path(os.environ.get("ICEBERG_DML_BENCHES") or default).resolve()


def input_file(shape: Shape, name: str, extension: str = "parquet") -> Path:
    """Returns the file of one input. Shapes with the same rows share it."""
    recipe = _fingerprint(input_query(shape, name))
    return cache_directory() / "inputs" / f"{name}-{shape.rows}-{recipe}.{extension}"


def starting_table(case: Case) -> StartingTable:
    """Returns the table that every run of `case` starts from."""
    shape, layout = case.shape, case.workload.layout
    columns = ", ".join(f"{column.name} {column.kind}" for column in shape.columns)
    partitioning = f"PARTITIONED BY ({layout.partitioning})" if layout.partitioning else ""
    properties = [("format-version", str(case.mode.format_version)), *layout.properties]
    statements = [
        f"CREATE TABLE orders ({columns}) USING iceberg {partitioning}"
        f" TBLPROPERTIES ({', '.join(f'{key!r} = {value!r}' for key, value in properties)})"
    ]
    if layout.sorted_by:
        statements.append(f"ALTER TABLE orders WRITE ORDERED BY {layout.sorted_by}")
    # Manifests hold absolute paths. This path is part of the hash, so a moved cache is rebuilt.
    insert = f"INSERT INTO orders SELECT * FROM parquet.`{input_file(shape, BASE)}`"
    for turn in range(layout.appends):
        start, end = (shape.rows * edge // layout.appends for edge in (turn, turn + 1))
        part = f" WHERE id >= {start} AND id < {end}" if layout.appends > 1 else ""
        statements.append(insert + part)
    label = f"{shape.name}-{shape.rows}" if layout.appends else "empty"
    home = cache_directory() / "tables" / f"{label}-{_fingerprint(';'.join(statements))}"
    return StartingTable(home, tuple(statements))


def build(cases: Iterable[Case]) -> None:
    """Builds what `cases` need and the cache lacks. Spark starts only if a table is missing."""
    cases = list(cases)
    inputs = {
        input_file(case.shape, name, extension): input_query(case.shape, name)
        for case in cases
        for name in case.workload.inputs
        for extension in ("parquet", case.workload.source_format)
        if extension == "parquet" or name == case.workload.source
    }
    (cache_directory() / "inputs").mkdir(parents=True, exist_ok=True)
    with (cache_directory() / "build.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        write_inputs({file: query for file, query in inputs.items() if not file.exists()})
        tables = dict.fromkeys(map(starting_table, cases))
        if missing := [table for table in tables if not table.metadata.exists()]:
            _write_tables(missing, max(case.shape.rows for case in cases))


def _fingerprint(recipe: str) -> str:
    return hashlib.sha256(recipe.encode()).hexdigest()[:12]


def write_inputs(queries: Mapping[Path, str]) -> None:
    """Writes the rows of each query to its file, in the format of the file's extension."""
    with open_duckdb() as duckdb:
        duckdb.execute(f"SET temp_directory = '{cache_directory() / 'spill'}'")
        for file, query in queries.items():
            print(f"building {file}", file=sys.stderr)
            partial = file.with_suffix(".partial")
            duckdb.execute(f"COPY ({query}) TO '{partial}' ({_COPY_OPTIONS[file.suffix]})")
            partial.rename(file)


def _write_tables(tables: list[StartingTable], rows: int) -> None:
    # In a worker, so that the JVM is gone before anything is measured.
    with Worker("benches.engines.spark", cache_directory()) as spark:
        for table in tables:
            print(f"building {table.home}", file=sys.stderr)
            if table.home.exists():
                shutil.rmtree(table.home)
            spark.call("execute", table.home, table.statements, rows)
            *earlier, last = sorted(table.home.glob("default/orders/metadata/*.metadata.json"))
            for file in earlier:
                file.unlink()
            last.rename(table.metadata)
