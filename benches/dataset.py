"""Builds the benchmark's files once, and gives each run a warehouse that starts from them."""

import fcntl
import json
import os
import shutil
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

from benches.orders import COLUMNS, input_queries
from peers.duckdb import open_duckdb
from peers.pyiceberg import open_pyiceberg
from peers.spark import LARGE_TABLES, open_spark


@dataclass(frozen=True)
class Dataset:
    """A directory with the input Parquet files and the `orders` table that Spark loaded."""

    home: Path

    def parquet(self, name: str) -> Path:
        """Returns the file of one of `input_queries`."""
        return self.home / f"{name}.parquet"

    def check_out(self, warehouse: Path, mode: str, *, empty: bool) -> None:
        """Creates `default.orders` in `warehouse`, in the write mode `mode`.

        The table refers to the cached files, but its location, where a run writes, is its own.
        """
        versions = sorted(self.home.glob("warehouse/default/orders/metadata/*.metadata.json"))
        metadata = json.loads(versions[0 if empty else -1].read_text())
        location = warehouse / "default" / "orders"
        metadata["location"] = f"file://{location}"
        metadata["metadata-log"] = []
        for statement in ("merge", "update", "delete"):
            metadata["properties"][f"write.{statement}.mode"] = mode

        file = location / "metadata" / f"00000-{uuid.uuid4()}.metadata.json"
        file.parent.mkdir(parents=True)
        file.write_text(json.dumps(metadata))
        with open_pyiceberg(warehouse) as catalog:
            catalog.create_namespace("default")
            catalog.register_table("default.orders", f"file://{file}")


def cached_dataset(rows: int) -> Dataset:
    """Returns the dataset for a table of `rows` rows, building it if its recipe is new."""
    dataset = Dataset(_cache_directory() / f"orders-{rows}")
    queries = input_queries(rows)
    create = (
        f"CREATE TABLE orders ({', '.join(f'{name} {kind}' for name, kind in COLUMNS.items())})"
        " USING iceberg PARTITIONED BY (bucket(16, id))"
    )
    # Manifests hold absolute paths, so a dataset that was moved is built again.
    recipe = json.dumps([str(dataset.home), create, queries])
    stamp = dataset.home / "recipe.json"

    dataset.home.parent.mkdir(parents=True, exist_ok=True)
    with dataset.home.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != recipe:
            print(f"building {dataset.home}", file=sys.stderr)
            _build(dataset, queries, create)
            stamp.write_text(recipe)
    return dataset


def _cache_directory() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    default = caches / "datafusion-iceberg-dml" / "benches"
    return Path(os.environ.get("ICEBERG_DML_BENCHES") or default).resolve()


def _build(dataset: Dataset, queries: dict[str, str], create: str) -> None:
    if dataset.home.exists():
        shutil.rmtree(dataset.home)
    dataset.home.mkdir()
    with open_duckdb() as duckdb:
        duckdb.execute(f"SET temp_directory = '{dataset.home / 'spill'}'")
        for name, query in queries.items():
            duckdb.execute(f"COPY ({query}) TO '{dataset.parquet(name)}' (COMPRESSION zstd)")
    spark = open_spark(dataset.home / "warehouse", tuning=LARGE_TABLES)
    spark.sql(create)
    spark.sql(f"INSERT INTO orders SELECT * FROM parquet.`{dataset.parquet('orders')}`")
