"""A frame's names and values reach the right columns, alike in every kind of write."""

from datetime import date, datetime, timezone
from decimal import Decimal
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import icesql

ONE = UUID(bytes=b"A" * 16)


def merge(table, rows):
    builder = table.merge(rows, "source.id = target.id")
    return builder.when_matched_update_all().when_not_matched_insert_all().execute()


def upsert(table, rows, **options):
    return table.upsert(rows, ["id"], **options)


def latest(table, rows):
    return upsert(table, rows, latest_by="id")


@pytest.mark.parametrize("write", [upsert, latest, merge])
def test_columns_that_differ_only_in_letter_case(catalog, stored, write):
    schema = pa.schema({"id": "int64", "ab": "int64", "AB": "int64"})
    table = icesql.table(catalog.create_table("default.t", schema))
    table.append(pa.table({"id": [1], "ab": [1], "AB": [2]}))
    write(table, pa.table({"id": [1], "AB": [5]}))
    assert stored("t") == [(1, 1, 5)]
    with pytest.raises(icesql.InvalidError, match="Ab is ambiguous"):
        upsert(table, pa.table({"id": [1], "Ab": [6]}), case_sensitive=False)


def test_members_that_differ_only_in_letter_case(catalog, stored):
    schema = pa.schema({"id": "int64", "s": pa.struct({"a": "int64", "A": "int64"})})
    table = icesql.table(catalog.create_table("default.t", schema))
    table.append(pa.table({"id": [1], "s": [{"A": 2, "a": 1}]}))
    rows = pa.table({"id": [1], "s": [{"A": 5}]})
    with pytest.raises(icesql.InvalidError, match="no field a"):
        upsert(table, rows)
    evolving = table.merge(rows, "source.id = target.id", merge_schema=True)
    evolving.when_matched_update_all().execute()
    assert stored("t") == [(1, {"a": 1, "A": 5})]


def test_two_names_for_one_column(users):
    with pytest.raises(icesql.InvalidError, match="both n and N"):
        upsert(users, pa.table({"id": [1], "n": [1], "N": [2]}), case_sensitive=False)


@pytest.mark.parametrize("write", [icesql.Table.append, upsert, latest, merge])
@pytest.mark.parametrize(
    ("value", "of", "expected"),
    [
        # As Spark's casts give them, in New York.
        ("2020-01-01T03:00:00+02:00", "TIMESTAMP_NTZ", datetime(2020, 1, 1, 3)),
        (datetime(2020, 1, 1, 3, tzinfo=timezone.utc), "TIMESTAMP_NTZ", datetime(2019, 12, 31, 22)),
        (1e-5, "STRING", "1.0E-5"),
        (ONE, "STRING", str(ONE)),
        (ONE, "UUID", ONE),
        ("1.50", "DECIMAL(5, 1)", Decimal("1.5")),
        ("9999-12-31", "DATE", date(9999, 12, 31)),
        ([1.0, None], "ARRAY<INT>", [1, None]),
        (2**53, "DOUBLE", 2.0**53),
    ],
)
def test_every_write_converts_alike(lake, stored, write, value, of, expected):
    lake.sql("SET datafusion.execution.time_zone = 'America/New_York'")
    lake.sql(f"CREATE TABLE t (id INT, v {of})")
    write(lake.table("t"), pa.table({"id": [1], "v": [value]}))
    assert stored("t") == [(1, expected)]


def test_uuids_within_a_list_and_as_a_key(lake):
    lake.sql("CREATE TABLE t (id UUID, v ARRAY<STRING>)")
    ids = pa.array([bytes(16), ONE.bytes], pa.uuid())
    rows = pa.table({"id": ids, "v": pa.ListArray.from_arrays([0, 1, 2], ids)})[1:]
    for write in (merge, merge, upsert):
        write(lake.table("t"), rows)
    assert lake.table("t").scan().fetchall() == [(str(ONE), [str(ONE)])]


@pytest.mark.parametrize(
    ("values", "of"),
    [
        ([[1, 2.5]], "ARRAY<INT>"),
        (pa.array([[1.5]], pa.large_list(pa.float64())), "ARRAY<INT>"),
        (pa.array([[1.5]], pa.list_(pa.float64(), 1)), "ARRAY<INT>"),
        (pa.array([{"k": 1.5}], pa.map_(pa.string(), pa.float64())), "MAP<STRING, INT>"),
        ([{"A": [Decimal("1.26")]}], "STRUCT<a: ARRAY<DECIMAL(5, 1)>>"),
        (pa.array([{"a": 1}], pa.struct({"a": pa.timestamp("ns")})), "STRUCT<a: TIMESTAMP_NTZ>"),
        ([datetime(2020, 1, 1, tzinfo=timezone.utc)], "DATE"),
        ([2**53 + 1], "DOUBLE"),
        ([2**24 + 1], "FLOAT"),
        (["1.26"], "DECIMAL(5, 1)"),
        (pa.array(["2020-01-01 10:00:00"]).dictionary_encode(), "DATE"),
        (["2020-01-01 10:00:00.000000001"], "TIMESTAMP"),
    ],
)
def test_a_value_that_would_be_cut_is_refused(lake, values, of):
    lake.sql(f"CREATE TABLE t (id INT, v {of})")
    with pytest.raises(icesql.InvalidError, match="cannot hold"):
        upsert(lake.table("t"), pa.table({"id": [1], "v": values}))


def test_rows_outside_a_slice_are_not_checked(lake, stored):
    lake.sql("CREATE TABLE t (v ARRAY<INT>)")
    lake.table("t").append(pa.table({"v": [[0.5], [1.0], [1.5]]})[1:2])
    assert stored("t") == [([1],)]


def test_an_iterator_that_has_ended_does_not_empty_the_table(users, stored):
    batches = pl.LazyFrame({"id": [7]}).collect_batches()
    users.overwrite(batches)
    with pytest.raises(icesql.InvalidError, match="earlier statement"):
        users.overwrite(batches)
    assert stored() == [(7, None, None)]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (pd.Series([1]), "Series is not a frame"),
        (pl.Series([1]), "Series is not a frame"),
        (pl.DataFrame({"id": [1]}, {"id": pl.Int128}), "integers in the column id"),
    ],
)
def test_what_is_no_frame_is_named(users, rows, cause):
    with pytest.raises((TypeError, icesql.UnsupportedError), match=cause):
        users.append(rows)


def test_a_parameter_of_mixed_types(lake):
    with pytest.raises(icesql.InvalidError, match="one type"):
        lake.sql("SELECT :it", {"it": {"a": 1, "b": "x"}})


def test_pandas_gets_large_integers_whole(lake):
    large = 2**53 + 1
    frame = lake.sql(
        f"SELECT array({large}, NULL) AS a, explode(array({large}, NULL)) AS b"
    ).to_pandas()
    assert (list(frame.a[0]), frame.b[0], frame.b.dtype) == ([large, None], large, "Int64")
