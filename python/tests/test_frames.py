"""Frames go in as streams, and results come out as streams."""

import itertools
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import icesql

ROWS = pa.table({"id": [2, 3], "name": ["bo", None], "n": pa.array([21, 30], "int32")})
KINDS = {
    "table": lambda: ROWS,
    "batch": lambda: ROWS.to_batches()[0],
    "reader": lambda: ROWS.to_reader(1),
    "dataset": lambda: ds.dataset(ROWS),
    "scanner": lambda: ds.dataset(ROWS).scanner(),
    "pandas": lambda: ROWS.to_pandas(),
    "pandas with an index": lambda: ROWS.to_pandas().set_index("id"),
    "pandas, filtered": lambda: pd.concat([ROWS.to_pandas()] * 2).iloc[[0, 3]],
    "pandas categories": lambda: ROWS.to_pandas().astype({"name": "category"}),
    "polars": lambda: pl.DataFrame(ROWS),
    "polars categories": lambda: pl.DataFrame(ROWS).cast({"name": pl.Categorical}),
    "lazy polars": lambda: pl.DataFrame(ROWS).lazy(),
    "duckdb relation": lambda: duckdb.connect().from_arrow(ROWS),
    "duckdb cursor": lambda: duckdb.connect().execute("SELECT * FROM ROWS"),
}
TYPES = {
    "BOOLEAN": True,
    "INT": -(2**31),
    "BIGINT": 2**63 - 1,
    "DOUBLE": 0.1,
    "DECIMAL(38, 2)": Decimal("-123456789012345678901234567890123456.70"),
    "STRING": "it's \\ :x ? \0 日本",
    "BINARY": b"\0\xff",
    "DATE": date(1, 1, 1),
    "TIME": time(23, 59, 59, 999999),
    "TIMESTAMP_NTZ": datetime(1969, 12, 31, 23, 59, 59, 999999),
    "TIMESTAMP_LTZ": datetime(9999, 12, 30, tzinfo=timezone(timedelta(hours=5))),
    "ARRAY<INT>": [1, None],
}


def endless(pulled):
    def batches():
        for start in itertools.count(0, 1000):
            pulled.append(start)
            yield pa.record_batch({"id": range(start, start + 1000)})

    return pa.RecordBatchReader.from_batches(pa.schema({"id": "int64"}), batches())


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_frame(lake, users, stored, kind):
    users.upsert(KINDS[kind](), ["id"])
    users.append(KINDS[kind]())
    assert stored() == sorted([(1, "ada", 10), *[(2, "bo", 21), (3, None, 30)] * 2], key=repr)
    assert lake.sql("SELECT count(*) FROM f", tables={"f": KINDS[kind]()}).fetchall() == [(2,)]


@pytest.mark.parametrize("convert", [pa.table, pl.DataFrame, duckdb.from_arrow])
def test_slices_of_nested_columns(lake, catalog, convert):
    def row(n):
        point = (
            None if n % 5 == 0 else {"x": n, "tags": None if n % 3 == 0 else [f"t{n}"] * (n % 4)}
        )
        return {"id": n, "point": point, "points": [point] * (n % 3), "flag": n % 2 == 0}

    rows = [row(n) for n in range(20_000)]
    lake.sql(
        "CREATE TABLE t AS SELECT * FROM f", tables={"f": convert(pa.Table.from_pylist(rows)[:7])}
    )
    report = lake.table("t").upsert(convert(pa.Table.from_pylist(rows)[3:]), ["id"])
    assert (report.rows_updated, report.rows_inserted) == (0, len(rows) - 7)
    assert catalog.load_table("default.t").scan().to_arrow().sort_by("id").to_pylist() == rows


@pytest.mark.parametrize("convert", [pa.table, pl.DataFrame, pd.DataFrame])
def test_a_column_of_nothing_but_nulls(users, stored, convert):
    users.upsert(convert({"id": [1], "name": [None], "n": [None]}), ["id"])
    assert stored()[0] == (1, None, None)


@pytest.mark.parametrize("convert", [pa.table, pl.DataFrame, pl.LazyFrame])
def test_nothing_but_nulls_within_a_column(lake, stored, convert):
    lake.sql("CREATE TABLE t (id INT, tags ARRAY<STRING>, at STRUCT<x: INT, y: DATE>)")
    rows = {"id": [1, 2], "tags": [[], [None]], "at": [{"x": 1, "y": None}, None]}
    lake.table("t").append(convert(rows))
    assert stored("t") == list(zip(*rows.values(), strict=True))


def test_a_pandas_integer_column_that_nulls_have_made_float(users, stored):
    users.upsert(pd.DataFrame({"id": [1, 2], "n": [5, None]}), ["id"])
    assert stored() == [(1, "ada", 5), (2, "bob", None)]


def test_nanoseconds_are_never_cut(lake, stored):
    lake.sql("CREATE TABLE t (at TIMESTAMP_NTZ)")
    lake.table("t").append(pa.table({"at": pa.array([1000], pa.timestamp("ns"))}))
    with pytest.raises(icesql.InvalidError, match="cannot hold"):
        lake.table("t").append(pa.table({"at": pa.array([1001], pa.timestamp("ns"))}))
    assert stored("t") == [(datetime(1970, 1, 1, 0, 0, 0, 1),)]


def test_a_stream_is_read_no_further_than_needed(lake):
    pulled = []
    rows = lake.sql("SELECT id + 1 AS id FROM f", tables={"f": endless(pulled)}).to_reader()
    assert not pulled or len(pulled) < 200
    assert rows.read_next_batch()["id"][0].as_py() >= 1
    assert lake.sql("SELECT * FROM f LIMIT 2", tables={"f": endless([])}).fetchall() == [(0,), (1,)]
    assert len(pulled) < 200


def test_a_stream_that_fails_commits_nothing(users, listing):
    def batches():
        yield from ROWS.to_batches()
        raise OSError("the queue went away")

    before = listing()
    with pytest.raises(icesql.Error, match="the queue went away"):
        users.overwrite(pa.RecordBatchReader.from_batches(ROWS.schema, batches()))
    assert listing() == before


def test_a_relation_over_a_used_stream_is_not_taken_for_an_empty_one(users, stored):
    users.overwrite(relation := duckdb.from_arrow(ROWS.to_reader()))
    with pytest.raises(icesql.InvalidError, match="earlier statement"):
        users.overwrite(relation)
    assert len(stored()) == 2


@pytest.mark.parametrize("rows", [0, 2])
def test_a_relation_that_can_be_read_again_serves_two_statements(users, stored, rows):
    relation = duckdb.from_arrow(ROWS[:rows])
    users.overwrite(relation)
    users.append(relation)
    assert len(stored()) == 2 * rows


def test_a_used_stream_is_not_taken_for_an_empty_one(users, stored):
    users.overwrite(reader := ROWS.to_reader())
    with pytest.raises(icesql.InvalidError, match="earlier statement"):
        users.overwrite(reader)
    assert len(stored()) == 2


def test_a_dataset_gets_the_filter_and_the_projection(lake, tmp_path):
    rows = pa.table({"day": [1, 2], "id": [10, 20]})
    ds.write_dataset(
        rows, tmp_path / "d", format="parquet", partitioning=["day"], partitioning_flavor="hive"
    )
    tables = {"f": ds.dataset(tmp_path / "d", partitioning="hive")}
    next(tmp_path.glob("d/day=2/*")).write_text("damaged")
    assert lake.sql("SELECT id FROM f WHERE day = 1", tables=tables).fetchall() == [(10,)]
    with pytest.raises(icesql.Error, match="day=2"):
        lake.sql("SELECT id FROM f", tables=tables).fetchall()


def test_a_scan_skips_files(lake, users, listing):
    before = listing()
    lake.sql("INSERT INTO users VALUES (9, 'zed', 0)")
    (added,) = (it for it in listing() - before if it.suffix == ".parquet")
    added.unlink()
    assert users.scan("id = :id", ["name"], params={"id": 2}).fetchall() == [("bob",)]
    with pytest.raises(icesql.StorageError):
        users.to_arrow()


def test_each_way_out(lake, users):
    expected = {"id": [1, 2], "name": ["ada", "bob"], "n": [10, 20]}
    result = lake.sql("SELECT * FROM users ORDER BY id")
    assert pa.table(result).to_pydict() == result.to_reader().read_all().to_pydict() == expected
    assert duckdb.sql("SELECT sum(n) FROM result").fetchall() == [(30,)]
    assert duckdb.sql("SELECT sum(n) FROM users").fetchall() == [(30,)]
    assert list(result) == result.fetchall() == [(1, "ada", 10), (2, "bob", 20)]
    for it in (result, users):
        assert it.columns == it.schema.names == list(expected)
        assert it.to_arrow().to_pydict() == it.to_pandas().to_dict("list") == expected
        assert it.to_polars().to_dict(as_series=False) == expected


def test_pandas_keeps_large_integers_beside_nulls(lake):
    frame = lake.sql("SELECT * FROM VALUES (9007199254740993), (NULL) AS v(id)").to_pandas()
    assert frame["id"].tolist() == [9007199254740993, pd.NA]


def test_a_result_can_feed_a_write_to_its_own_table(lake, users, stored):
    users.upsert(lake.sql("SELECT id + 1 AS id, name, n FROM users"), ["id"])
    assert stored() == [(1, "ada", 10), (2, "ada", 10), (3, "bob", 20)]


def test_a_query_reads_the_table_as_it_was(lake, users):
    result = lake.sql("SELECT count(*), sum(n) FROM users")
    users.delete()
    assert list(result) == list(result) == [(2, 30)]


def test_a_failing_query_never_looks_finished(lake):
    query = "SELECT 1 / (id - 50000) FROM range(60000)"
    with pytest.raises(icesql.InvalidError, match=r"(?i)zero"):
        lake.sql(query).to_reader().read_all()
    for consumer in (pa.table, pl.DataFrame):
        with pytest.raises(Exception, match=r"(?i)zero"):
            consumer(lake.sql(query))


@pytest.mark.parametrize("of", TYPES)
def test_a_value_goes_in_as_a_parameter_and_comes_back(lake, stored, of):
    lake.sql(f"CREATE TABLE t (v {of})")
    lake.sql("INSERT INTO t VALUES (?), (?)", [TYPES[of], None])
    assert stored("t") == sorted(lake.table("t").scan(), key=repr)
    assert lake.sql("SELECT * FROM t WHERE v = :v", {"v": TYPES[of]}).fetchall() == [(TYPES[of],)]


def test_what_is_no_frame_is_refused(users):
    with pytest.raises(TypeError, match="not a frame"):
        users.append([{"id": 1}])
    with pytest.raises(icesql.UnsupportedError, match="period"):
        users.append(pd.DataFrame({"id": pd.period_range("2024", periods=1, freq="D")}))
    with pytest.raises(icesql.InvalidError, match="twice"):
        users.append(pa.table([[1], [2]], ["id", "id"]))


@pytest.mark.parametrize(
    "use",
    [
        lambda users, rows: users.upsert(rows, ["id"]),
        lambda users, rows: users.connection.sql("SELECT id FROM f", tables={"f": rows}).to_arrow(),
    ],
    ids=["upsert", "query"],
)
def test_a_column_that_is_kept_does_not_keep_its_streams_batches(users, use):
    held, names = [], ["x" * 100] * 8192

    def batches():
        for start in range(0, 24 * 8192, 8192):
            batch = pa.record_batch({"id": range(start, start + 8192), "name": names})
            held.append(pa.total_allocated_bytes() / batch.nbytes)
            yield batch

    use(
        users,
        pa.RecordBatchReader.from_batches(pa.schema({"id": "int64", "name": "str"}), batches()),
    )
    assert held[-1] - held[0] < 10
