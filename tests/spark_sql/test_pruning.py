"""Conditions in the `spark` dialect skip files, also through a function of the column."""

import re

import pytest

from tests.harness.engines.icesql import Icesql


@pytest.fixture(scope="module")
def icesql(tmp_path_factory):
    """Has a file for each of the five days from 2023-12-30, with one row at 02:00 UTC."""
    icesql = Icesql(tmp_path_factory.mktemp("warehouse"), dialect="spark")
    icesql.sql("CREATE TABLE t (id BIGINT, ts TIMESTAMP) PARTITIONED BY (days(ts))")
    first = "TIMESTAMP '2023-12-30 02:00:00'"
    icesql.sql(f"INSERT INTO t SELECT id, {first} + id * INTERVAL 1 DAY FROM range(5)")
    return icesql


@pytest.mark.parametrize(
    ("zone", "condition", "ids"),
    [
        ("UTC", "year(ts) = 2024", [2, 3, 4]),
        ("America/New_York", "year(ts) = 2024", [3, 4]),
        ("UTC", "CAST(ts AS DATE) = '2024-01-01'", [2]),
        ("America/New_York", "CAST(ts AS DATE) = '2024-01-01'", [3]),
        ("UTC", "to_date(ts) BETWEEN '2023-12-31' AND '2024-01-01'", [1, 2]),
        ("UTC", "ts >= '2024-01-02'", [3, 4]),
        ("UTC", "ts < current_timestamp() - INTERVAL 100 YEARS", []),
        ("UTC", "id IN (1, '2')", [1, 2]),
    ],
)
def test_only_the_files_with_a_matching_row_are_read(icesql, zone, condition, ids):
    def run(statement):
        return icesql.sql(f"SET TIME ZONE '{zone}'; {statement}")

    query = f"SELECT id FROM t WHERE {condition} ORDER BY id"
    assert [row["id"] for row in run(query)] == ids
    assert re.findall(r"\bfiles=(\d+)", str(run(f"EXPLAIN {query}"))) == [str(len(ids))]


@pytest.mark.parametrize("partition", ["id", "bucket(64, id)"])
def test_a_uuid_skips_partitions_though_it_is_read_as_text(tmp_path, partition):
    """Only partitions can: a UUID has no bounds, since engines disagree on their order."""
    icesql = Icesql(tmp_path, dialect="spark")
    first, second = (f"{digit * 8}-0000-0000-0000-000000000000" for digit in "1f")
    icesql.sql(f"CREATE TABLE u (id UUID, n INT) PARTITIONED BY ({partition}, n)")
    icesql.sql(f"INSERT INTO u VALUES ('{first}', 1), ('{second}', 2)")
    for condition in [f"id = '{second}'", f"id IN ('{second}')"]:
        query = f"SELECT n FROM u WHERE {condition}"
        assert icesql.sql(query) == [{"n": 2}]
        assert re.findall(r"\bfiles=(\d+)", str(icesql.sql(f"EXPLAIN {query}"))) == ["1"]

    # A statement that opened the other file would fail.
    (other,) = tmp_path.rglob("n=1/*.parquet")
    other.unlink()
    merge = f"MERGE INTO u USING (SELECT '{second}' AS key) ON id = key WHEN MATCHED THEN DELETE"
    assert icesql.sql(merge)[0]["count"] == 1
