"""What one engine writes to a remote catalog and store, another reads and changes."""

from collections import Counter

import pyarrow as pa
import pytest

from tests.harness.servers.catalogs import new_database
from tests.harness.servers.lake import Lake, values, written_as

# Partition values that are special in a path, a URL or an object key.
AWKWARD = ["a b", "a+b", "a/b", "a%2Fb", "100%", "a#b", "a?b", "a=b", "a:b", "..", "é漢", "", None]
COLUMNS = "id, p, n"
# Four rows per partition, so that some rows of each data file survive the changes.
ROWS = [(4 * nth + i, p, 0) for nth, p in enumerate(AWKWARD) for i in range(4)]
MODES = [(v, mode) for v in (2, 3) for mode in ("copy-on-write", "merge-on-read")]
WITH_SPARK = ["rest+s3", "postgres+s3", "hive+hdfs", "hive4+hdfs"]


def create(table, version, mode):
    return [
        f"CREATE TABLE {table} (id INT, p STRING, n INT) USING iceberg PARTITIONED BY (p)"
        f" {written_as(version, mode)}",
        f"INSERT INTO {table} {values(ROWS)}",
    ]


def changes(table):
    """In each partition, these update two rows, delete one, and insert one."""
    source = [(key + new, p, 1) for key, p, _ in ROWS if key % 4 == 0 for new in (0, 1000)]
    return [
        f"MERGE INTO {table} t USING (SELECT * FROM ({values(source)}) AS v (id, p, n)) s"
        " ON t.id = s.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
        f"UPDATE {table} SET n = n + 2 WHERE id % 4 = 1",
        f"DELETE FROM {table} WHERE id % 4 = 2",
    ]


CHANGED = [
    row
    for key, p, _ in ROWS[::4]
    for row in ((key, p, 1), (key + 1, p, 2), (key + 3, p, 0), (key + 1000, p, 1))
]


@pytest.mark.parametrize(("version", "mode"), MODES)
@pytest.mark.parametrize("lake", WITH_SPARK[:3], indirect=True)
def test_spark_reads_what_we_write(lake: Lake, version, mode):
    lake.run(lake.create_schema, *create(lake.table, version, mode), *changes(lake.table))

    lake.assert_holds(COLUMNS, CHANGED, "spark", "icesql")
    files = lake.run_on_spark(f"SELECT partition.p, file_path, content FROM {lake.table}.files")
    assert {p for p, _, _ in files} == set(AWKWARD)
    assert all(path.startswith(lake.properties["warehouse"]) for _, path, _ in files)
    assert any(content for _, _, content in files) == (mode == "merge-on-read")


@pytest.mark.parametrize(
    ("lake", "version"), list(zip(WITH_SPARK, (3, 2, 2, 3), strict=True)), indirect=["lake"]
)
def test_we_take_turns_with_spark(lake: Lake, version):
    merge, update, delete = changes(lake.table)
    lake.run_on_spark(lake.create_schema, *create(lake.table, version, "merge-on-read"), delete)
    lake.run(merge)
    lake.run_on_spark(update)
    lake.assert_holds(COLUMNS, CHANGED, "icesql")

    lake.run(f"OPTIMIZE {lake.table}")
    lake.assert_holds(COLUMNS, CHANGED, "spark")
    assert lake.run_on_spark(f"SELECT * FROM {lake.table}.delete_files") == []


# PyIceberg needs a native library for HDFS, and Spark's Azure client a service that Azurite lacks.
@pytest.mark.parametrize(
    "lake", ["rest+s3", "postgres+s3", "postgres+azurite", "hive+files"], indirect=True
)
def test_we_take_turns_with_pyiceberg(lake: Lake):
    schema = pa.schema({"id": pa.int32(), "p": pa.string(), "n": pa.int32()})

    def append(rows):
        named = [dict(zip(schema.names, row, strict=True)) for row in rows]
        lake.pyiceberg.load_table(lake.table).append(pa.Table.from_pylist(named, schema))

    location = f"{lake.properties['warehouse']}/{lake.namespace}"
    lake.pyiceberg.create_namespace(lake.namespace, {"location": location})
    properties = {"write.merge.mode": "merge-on-read"}
    with lake.pyiceberg.create_table(lake.table, schema, properties=properties).update_spec() as by:
        by.add_identity("p")
    append(ROWS)

    lake.run(*changes(lake.table))
    append([(-1, "a b", 5)])
    lake.assert_holds(COLUMNS, [*CHANGED, (-1, "a b", 5)], "pyiceberg", "icesql")


@pytest.mark.parametrize(("version", "mode"), MODES)
@pytest.mark.parametrize("lake", ["postgres+azurite"], indirect=True)
def test_pyiceberg_reads_what_we_write_to_azure(lake: Lake, version, mode):
    lake.run(lake.create_schema, *create(lake.table, version, mode), *changes(lake.table))
    lake.assert_holds(COLUMNS, CHANGED, "pyiceberg", "icesql")


@pytest.mark.parametrize("lake", WITH_SPARK, indirect=True)
def test_spark_sees_our_tables_come_and_go(lake: Lake):
    namespace = lake.namespace
    lake.run(
        lake.create_schema,
        f"CREATE TABLE {namespace}.dropped (id INT)",
        f"CREATE TABLE {namespace}.old AS SELECT 1 AS id",
        f"ALTER TABLE {namespace}.old RENAME TO {lake.table}",
        f"DROP TABLE {namespace}.dropped",
        f"ALTER TABLE {lake.table} ADD COLUMN s STRING",
        f"INSERT INTO {lake.table} VALUES (2, 'two')",
    )
    assert [row[1] for row in lake.run_on_spark(f"SHOW TABLES IN {namespace}")] == ["t"]
    lake.assert_holds("id, s", [(1, None), (2, "two")], "spark")

    lake.run(f"CREATE OR REPLACE TABLE {lake.table} AS SELECT 'new' AS other")
    lake.assert_holds("other", [("new",)], "spark")

    before = Counter(lake.run_on_spark("SHOW NAMESPACES"))
    lake.run(f"DROP TABLE {lake.table}", f"DROP SCHEMA {namespace}")
    assert before - Counter(lake.run_on_spark("SHOW NAMESPACES")) == {(namespace,): 1}


@pytest.mark.parametrize("lake", WITH_SPARK[:3], indirect=True)
def test_changes_are_applied_and_rows_erased(lake: Lake, tmp_path):
    if lake.properties.get("type") == "sql":
        # An erasure reads the catalog's other tables, which other tests keep in other stores.
        lake = Lake(new_database(lake.properties), tmp_path)

    def apply(events):
        return (
            f"APPLY CHANGES INTO {lake.table} FROM (VALUES {events}) e (id, p, n) KEYS (id)"
            " APPLY AS DELETE WHEN p IS NULL SEQUENCE BY n"
        )

    lake.run(
        lake.create_schema,
        create(lake.table, 2, "merge-on-read")[0],
        apply("(1, 'a', 1), (2, NULL, 5), (3, 'gone', 1)"),
        apply("(1, 'b', 2), (2, 'late', 4)"),
    )
    lake.assert_holds(COLUMNS, [(1, "b", 2), (3, "gone", 1)], "icesql")

    done = lake.run(f"CALL system.erase('{lake.table}', 'id = 3')")
    files = [row for row in done if row["kind"] == "data_file" and "p=gone" in row["name"]]
    assert [row["action"] for row in files] == ["delete"]
    assert [row for row in done if row["action"] == "keep"] == []
    lake.assert_holds(COLUMNS, [(1, "b", 2)], "spark", "icesql")
