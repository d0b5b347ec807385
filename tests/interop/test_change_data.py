"""Other engines read a table after `APPLY CHANGES`, and after an erasure of what they wrote."""

import pyarrow.parquet as pq
import pytest
from pyiceberg.avro.file import AvroFile
from pyiceberg.io.pyarrow import PyArrowFileIO

from tests.harness.engines.icesql import Icesql
from tests.harness.engines.shell import Shell
from tests.harness.tables import java
from tests.harness.tables.modes import V2_MODES, V3_MODES

MODES = pytest.mark.parametrize("mode", [*V2_MODES, *V3_MODES], ids=str)


def shell_of(lake):
    return Shell(Icesql(lake.warehouse, dialect="spark"))


@MODES
def test_the_target_and_its_tombstones_are_plain_tables(lake, mode):
    def apply(events):
        return (
            f"APPLY CHANGES INTO t FROM (VALUES {events}) e (id, note, op, n) KEYS (id)"
            " APPLY AS DELETE WHEN op = 'd' SEQUENCE BY n"
        )

    lake.spark.sql(f"CREATE TABLE t (id INT, note STRING, n INT) USING iceberg {mode.clause()}")
    lake.spark.sql("INSERT INTO t VALUES (1, 'old', 1), (2, 'old', 1), (3, 'old', 1)")
    first, late = "(1, 'new', 'u', 5), (2, '', 'd', 5)", "(1, '', 'd', 4), (2, 'late', 'u', 4)"
    shell_of(lake).run([apply(first), apply(f"{late}, (4, 'new', 'c', 2)")])

    rows = [(1, "new", 5), (3, "old", 1), (4, "new", 2)]
    lake.assert_holds("t", [dict(zip(("id", "note", "n"), it, strict=True)) for it in rows])
    kept = lake.spark_rows("SELECT __kind, __sequence_1 FROM t__tombstones WHERE id = 2")
    assert kept == [{"__kind": "delete", "__sequence_1": 5}]


def text_of(path):
    """A file's path, its bytes, and what they decode to."""
    decoded = []
    if path.suffix == ".parquet":
        decoded = pq.ParquetFile(path).read().to_pylist()
    elif path.suffix == ".avro":
        with AvroFile(PyArrowFileIO().new_input(str(path))) as records:
            decoded = list(records)
    return f"{path} {path.read_bytes() if path.is_file() else ''} {decoded}"


def holding(lake):
    return [path for path in lake.warehouse.rglob("*") if "zz-" in text_of(path)]


@MODES
def test_erasing_what_spark_and_java_wrote(lake, mode):
    summaries = {"write.summary.partition-limit": "10"}
    lake.spark.sql(
        "CREATE TABLE t (id STRING, name STRING, part STRING) USING iceberg"
        f" PARTITIONED BY (part) {mode.clause(summaries)}"
    )
    lake.spark.sql(
        "INSERT INTO t VALUES ('zz-1', 'zz-ada', 'zz-home'), ('zz-2', 'zz-ada', 'p'),"
        " ('zz-3', 'zz-ada', 'p'), ('b', 'bob', 'p'), ('c', 'cy', 'p'), ('d', 'di', 'q')"
    )
    lake.spark.sql("ALTER TABLE t CREATE TAG first")
    lake.spark.sql("DELETE FROM t WHERE id IN ('zz-2', 'c')")
    keys = [{"id": "zz-3", "part": "p"}, {"id": "d", "part": "q"}, {"id": "b", "part": "p"}]
    java.write_equality_deletes(lake.spark, "t", ["id"], keys)
    lake.spark.sql("REFRESH TABLE t")
    lake.spark.sql("INSERT INTO t VALUES ('e', 'eve', 'p')")
    lake.spark.sql("CALL system.compute_partition_stats('default.t')")
    assert holding(lake)

    done = shell_of(lake).run(["CALL system.erase('t', 'name = ''zz-ada'' ')"])

    assert [row for row in done if row["action"] == "keep"] == []
    assert holding(lake) == []
    lake.spark.sql("REFRESH TABLE t")
    tagged = lake.spark_rows("SELECT id FROM t VERSION AS OF 'first' ORDER BY id")
    assert [row["id"] for row in tagged] == ["b", "c", "d"]
    lake.spark.sql("INSERT INTO t VALUES ('f', 'fay', 'q')")
    assert lake.spark_rows("SELECT id FROM t ORDER BY id") == [{"id": "e"}, {"id": "f"}]
