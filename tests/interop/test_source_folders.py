"""Folders and Parquet files as other tools leave them give the rows that Spark reads."""

from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from tests.harness.engines.icesql import Icesql, IcesqlError
from tests.harness.engines.spark import use_default_types
from tests.harness.tables.rows import assert_same_rows

ZONES = ["Europe/Oslo", "us east", "a=b", "50%", "a%2Fb", "Tromsø", "x:y#z?", "a+b", "[*]", None]
PARTITIONED = pa.table(
    {
        "id": range(len(ZONES)),
        "zone": ZONES,
        "n": [at - 3 for at in range(len(ZONES))],
        "day": [date(2024, 2, 20 + at) for at in range(len(ZONES))],
    }
)
KEYS = ["zone", "n", "day"]


@pytest.fixture
def lake(lake):
    lake.icesql = Icesql(lake.warehouse, dialect="spark")
    return lake


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "in"


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def ids(lake, path):
    return [row["id"] for row in lake.icesql.sql(f"SELECT id FROM '{path}' ORDER BY id")]


def assert_reads_as_spark(lake, columns, path, kind="parquet"):
    spark = use_default_types(lake.spark)
    spark.read.format(kind).option("header", "true").load(str(path)).createOrReplaceTempView("v")
    expected = spark.sql(f"SELECT {columns} FROM v").toArrow()
    assert expected.num_rows
    found = lake.icesql_rows(f"SELECT {columns} FROM '{path}'", expected.schema)
    assert_same_rows(found, expected.to_pylist(), "icesql")


@pytest.mark.parametrize("kind", ["parquet", "json", "csv"])
def test_sparks_partitioned_output(lake, folder, kind):
    # A JVM in the C locale cannot name a file outside ASCII.
    rows = [row for row in PARTITIONED.to_pylist() if (row["zone"] or "").isascii()]
    frame = lake.spark.createDataFrame(pa.Table.from_pylist(rows))
    frame.write.format(kind).option("header", "true").partitionBy(KEYS).save(str(folder))
    assert_reads_as_spark(lake, "CAST(id AS INT) AS id, zone, n + 1 AS n, day", folder, kind)


@pytest.mark.parametrize("writer", ["pyarrow", "duckdb"])
def test_other_writers_partitioned_output(lake, folder, writer):
    rows = PARTITIONED
    if writer == "pyarrow":
        # pandas writes through this.
        pq.write_to_dataset(rows, folder, partition_cols=KEYS)
    else:
        duckdb.from_arrow(rows).write_parquet(str(folder), partition_by=KEYS)
    assert_same_rows(
        lake.icesql_rows(f"SELECT * FROM '{folder}'", rows.schema), rows.to_pylist(), "icesql"
    )
    # Spark takes each escaped byte of Tromsø for a letter.
    columns = "id, if(id = 5, '', zone) AS zone, typeof(n) AS of_n, typeof(day) AS of_day"
    assert_reads_as_spark(lake, columns, folder)


def test_an_upsert_matches_on_unescaped_folder_values(lake, folder):
    pq.write_to_dataset(PARTITIONED, folder, partition_cols=KEYS)
    lake.icesql.sql("CREATE TABLE t (id BIGINT, zone STRING, n BIGINT, day DATE)")
    lake.icesql.sql("INSERT INTO t VALUES (0, 'Europe/Oslo', 99, NULL)")
    lake.icesql.sql(
        f"MERGE INTO t USING '{folder}' s ON t.id = s.id AND t.zone = s.zone"
        " WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    )
    lake.assert_holds("t", PARTITIONED.to_pylist(), ["pyiceberg"])


def test_int96_holds_far_dates_at_any_depth(lake, folder):
    spark = use_default_types(lake.spark)
    spark.sql(
        "SELECT at, array(at) AS list, named_struct('at', at) AS member, map('k', at) AS entries"
        " FROM VALUES TIMESTAMP '9999-12-31 23:59:59.999999', TIMESTAMP '1600-01-01' AS v (at)"
    ).write.parquet(str(folder))
    columns = pq.ParquetFile(next(folder.glob("*.parquet"))).schema
    assert [it.physical_type for it in columns].count("INT96") == 4
    values = ["at", "list[0]", "member.at", "entries['k']", "typeof(at)"]
    texts = (f"CAST({it} AS STRING) AS c{nth}" for nth, it in enumerate(values))
    assert_reads_as_spark(lake, ", ".join(texts), folder)


def test_columns_as_pandas_and_polars_type_them(lake, folder):
    moment = datetime(2024, 3, 2, 3, 30, tzinfo=UTC)
    write(
        folder / "1.parquet",
        id=[1],
        big=pa.array([2**64 - 1], pa.uint64()),
        kind=pa.array(["a"]).dictionary_encode(),
        note=pa.nulls(1),
        at=pa.array([moment], pa.timestamp("us", "America/New_York")),
    )
    write(
        folder / "2.parquet",
        ID=[2],
        big=pa.array([1], pa.uint64()),
        Kind=pa.array(["b"], pa.large_string()),
        note=["n"],
        at=pa.array([moment], pa.timestamp("us", "UTC")),
    )
    lake.icesql.sql("CREATE TABLE t (id INT, big DECIMAL(20), kind STRING, note STRING, day DATE)")
    lake.icesql.sql(f"INSERT INTO t SELECT id, big, kind, note, date(at) FROM '{folder}'")
    day = date(2024, 3, 2)
    expected = [
        {"id": 1, "big": Decimal(2**64 - 1), "kind": "a", "note": None, "day": day},
        {"id": 2, "big": Decimal(1), "kind": "b", "note": "n", "day": day},
    ]
    lake.assert_holds("t", expected, ["pyiceberg"])


def test_every_data_file_is_read_and_no_hidden_one(lake, folder):
    for key, name in enumerate(["1.parquet", "2.PARQUET", "20240502_101500_00001_abcde_0"]):
        write(folder / name, id=[key])
    for name in ["_hidden.parquet", ".hidden.parquet", "_temporary/0/a.parquet"]:
        write(folder / name, id=[9])
    (folder / "_SUCCESS").touch()
    (folder / "DONE").touch()
    assert ids(lake, folder) == [0, 1, 2]


def test_patterns_match_at_any_level(lake, folder):
    for key, day in enumerate(["2024/05/01", "2024/05/02", "2024/06/01", "2025/05/01"]):
        write(folder / day / "a.parquet", id=[key])
    assert ids(lake, folder / "2024/*/*/*.parquet") == [0, 1, 2]
    assert ids(lake, folder / "*/05/0[1]") == [0, 3]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("late/b.parquet", {"id": [2]}, "late/b.parquet is in a subfolder"),
        ("day=1/b.parquet", {"id": [2]}, "day=1/b.parquet .* not in folders with the same keys"),
        ("b.parquet", {"id": ["2"]}, "the column id is .* in b.parquet"),
        ("b.parquet", {"id": [1]}, r"b.parquet .* lacks the column note, .* SET \*"),
        ("b.csv", b"id,note\n2,x\n", "b.csv .* differ in format"),
        ("README", b"These are the changes.", "README .* as parquet"),
        ("000001_0", b"", "000001_0 is empty"),
        ("day=2.parquet", b"", "day=2.parquet is empty"),
    ],
)
def test_a_file_that_does_not_fit_is_an_error_that_names_it(lake, folder, name, content, cause):
    write(folder / "a.parquet", id=[0], note=["new"])
    if isinstance(content, bytes):
        (folder / name).write_bytes(content)
    else:
        write(folder / name, **content)
    lake.icesql.sql("CREATE TABLE t AS SELECT 1L AS id, 'kept' AS note")
    with pytest.raises(IcesqlError, match=cause):
        lake.icesql.sql(
            f"MERGE INTO t USING '{folder}' s ON t.id = s.id"
            " WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        )
    assert lake.icesql.sql("SELECT * FROM t") == [{"id": 1, "note": "kept"}]


def test_folder_values_that_may_be_codes_keep_their_spelling(lake, folder):
    write(folder / "zip=01234/v=1.10/a.parquet", id=[1])
    write(folder / "zip=1234/v=1.1/a.parquet", id=[2])
    assert lake.icesql.sql(f"SELECT * FROM '{folder}' ORDER BY id") == [
        {"id": 1, "zip": "01234", "v": "1.10"},
        {"id": 2, "zip": "1234", "v": "1.1"},
    ]


def test_a_key_that_is_also_a_column(lake, folder):
    write(folder / "r=eu/a.parquet", id=[1], r=["EU"])
    (folder / "r=eu/a.json").write_text('{"id": 1}\n{"id": 2, "R": "EU"}\n{"id": 3}')
    for kind, expected in [("parquet", ["EU"]), ("json", ["eu", "EU", "eu"])]:
        rows = lake.icesql.sql(f"SELECT r FROM '{folder}/*.{kind}' ORDER BY id")
        assert [row["r"] for row in rows] == expected
    write(folder / "r=us/a.parquet", id=[2])
    with pytest.raises(IcesqlError, match=r"a column of some files, but not of r=us/a\.parquet"):
        ids(lake, folder / "*.parquet")


def test_set_star_follows_a_missing_column_through_the_source(lake, folder):
    write(folder / "a.parquet", id=[0], v=["new"], s=[{"a": 1, "b": 2}])
    write(folder / "b.parquet", id=[1], s=[{"a": 1}])

    def merge(column, name):
        lake.icesql.sql(
            f"CREATE OR REPLACE TABLE t AS SELECT id, {column} AS {name} FROM '{folder}'"
        )
        lake.icesql.sql(
            f"MERGE INTO t USING (SELECT id, {column} AS {name} FROM"
            f" (SELECT *, row_number() OVER (PARTITION BY id ORDER BY id) n FROM '{folder}')"
            " WHERE n = 1) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET *"
        )

    for column in ["v", "s"]:
        with pytest.raises(IcesqlError, match=r"b\.parquet .* lacks the column w"):
            merge(column, "w")
    merge("coalesce(v, 'none')", "v")
    assert [row["v"] for row in lake.icesql.sql("SELECT v FROM t ORDER BY id")] == ["new", "none"]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [("2L AS id", "does not have the column v"), ("2.7D AS id, 'b' AS v", "the column id is")],
)
def test_a_view_refuses_a_later_file_that_does_not_fit(lake, folder, columns, cause):
    write(folder / "a.parquet", id=[1], v=["a"])

    def read_after(columns):
        return lake.icesql.sql(
            f"CREATE TEMPORARY VIEW v AS SELECT * FROM '{folder}';"
            f" COPY (SELECT {columns}) TO '{folder}/b.parquet'; SELECT sum(id) AS n FROM v"
        )

    assert read_after("2L AS id, 'b' AS v")[-1] == {"n": 3}
    with pytest.raises(IcesqlError, match=cause):
        read_after(columns)


def test_arrow_files_are_never_matched_by_position(lake, folder):
    folder.mkdir()
    text = pa.array(["a"], pa.large_string())
    feather.write_feather(pa.table({"id": [1], "x": [10], "s": text}), folder / "a.arrow")
    assert lake.icesql.sql(f"SELECT * FROM '{folder}'") == [{"id": 1, "x": 10, "s": "a"}]
    feather.write_feather(pa.table({"x": [20], "id": [2], "s": text}), folder / "b.arrow")
    with pytest.raises(IcesqlError, match=r"b\.arrow .* differs from the first file"):
        ids(lake, folder)


def test_int96_in_a_dictionary_is_refused(lake, tmp_path):
    table = pa.table({"id": pa.array([datetime(2024, 1, 1, tzinfo=UTC)]).dictionary_encode()})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    with pytest.raises(IcesqlError, match="INT96 in an Arrow dictionary"):
        ids(lake, tmp_path / "a.parquet")


def test_the_empty_part_that_spark_writes_first_is_no_error(lake, folder):
    lake.spark.range(0, 4, 1, 2).where("id > 1").write.json(str(folder))
    assert 0 in [part.stat().st_size for part in folder.glob("part-*")]
    assert ids(lake, folder) == [2, 3]
    (folder / "_SUCCESS").unlink()
    with pytest.raises(IcesqlError, match="is empty, so its rows may be missing"):
        ids(lake, folder)


def test_nan_is_found_though_the_bounds_leave_it_out(lake, folder):
    write(folder / "a.parquet", id=[1, 2, 3], x=[1.0, float("nan"), 1.0])
    for condition in ["x > 100", "x <> 1", "x = CAST('NaN' AS DOUBLE)", "NOT x <= 1"]:
        assert lake.icesql.sql(f"SELECT id FROM '{folder}' WHERE {condition}") == [{"id": 2}]


def test_old_dates_in_the_julian_calendar_are_refused(lake, folder):
    rows = """SELECT 1 AS id, DATE '1582-10-15' AS new, DATE '0001-01-01' AS old,
        array(TIMESTAMP '1500-01-01') AS nested"""
    keys = [f"spark.sql.parquet.{kind}RebaseModeInWrite" for kind in ("datetime", "int96")]
    try:
        for key in keys:
            lake.spark.conf.set(key, "LEGACY")
        lake.spark.sql(rows).write.parquet(str(folder))
    finally:
        for key in keys:
            lake.spark.conf.unset(key)
    assert_reads_as_spark(lake, "id, new", folder)
    for query in ["old FROM {}", "nested FROM {}", "id FROM {} WHERE old = DATE '0001-01-01'"]:
        with pytest.raises(IcesqlError, match="in Spark 2's calendar"):
            lake.icesql.sql("SELECT " + query.format(f"'{folder}'"))
