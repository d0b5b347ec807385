"""Spark's ways to name a file give Spark's columns and rows."""

import pyarrow as pa
import pytest

from tests.harness.engines.icesql import Icesql
from tests.harness.engines.spark import use_default_types
from tests.harness.tables.rows import assert_same_rows

NOTES = ['a "b", c', "back\\slash", 'both \\ and "', "two\nlines", "ends, in \\", "007", None]


@pytest.fixture
def lake(lake):
    lake.icesql = Icesql(lake.warehouse, dialect="spark")
    return lake


def assert_as_in_spark(lake, query, view=None):
    spark = use_default_types(lake.spark)
    before = [f"CREATE OR REPLACE TEMPORARY VIEW v {view}"] if view else []
    for statement in before:
        spark.sql(statement)
    expected = spark.sql(query).toArrow()
    assert expected.num_rows
    described = lake.icesql.sql(";".join([*before, f"CREATE VIEW q AS {query}", "DESCRIBE q"]))
    assert [(it["col_name"], it["data_type"]) for it in described] == spark.sql(query).dtypes
    found = lake.icesql_rows(";".join([*before, query]), expected.schema)
    assert_same_rows(found, expected.to_pylist(), "icesql")


@pytest.mark.parametrize("kind", ["parquet", "json", "csv"])
def test_a_format_before_a_path(lake, tmp_path, kind):
    # Without `multiLine`, Spark cannot read a line ending that it has written itself.
    notes = [note for note in NOTES if "\n" not in (note or "")]
    days = ["2024-01-31"] * len(notes)
    rows = pa.table({"note": notes, "id": range(len(notes)), "day": days, "x": [1.5] * len(notes)})
    folder = tmp_path / "in 50%"
    lake.spark.createDataFrame(rows).write.format(kind).save(str(folder))
    assert_as_in_spark(lake, f"SELECT *, input_file_name() FROM {kind}.`{folder}`")


def test_sparks_csv_with_its_own_options(lake, tmp_path):
    rows = pa.table({"id": range(len(NOTES) + 1), "note": [*NOTES, ""]})
    options = {"header": "true", "sep": "|", "nullValue": "NULL", "multiLine": "true"}
    lake.spark.createDataFrame(rows).write.options(**options).csv(str(tmp_path / "in"))
    written = ", ".join(f"{key} '{value}'" for key, value in options.items())
    view = f"USING csv OPTIONS (path '{tmp_path / 'in'}', {written})"
    assert_as_in_spark(lake, "SELECT * FROM v", view)


@pytest.mark.parametrize(
    ("kind", "text", "columns", "options"),
    [
        ("csv", "a,b\n9,1.10\n10,\n", "", "header true"),
        ("csv", "a,b,c\n5000000000,1.5,2024-01-31\n", "", "header true, inferSchema true"),
        ("csv", 'NA,,"",x\n', "", "nullValue 'NA'"),
        ("csv", "'a;b';\"c\n", "", "sep ';', quote \"'\""),
        ("csv", '"a""b",c\\\n', "", "escape '\"'"),
        ("csv", "x,y\ncafé,1\n", "(a STRING, b INT)", "header true, encoding 'ISO-8859-1'"),
        (
            "csv",
            "31/01/2024,31.01.24 23:59 +0200\n",
            "(d DATE, t TIMESTAMP)",
            "dateFormat 'dd/MM/yyyy', timestampFormat 'dd.MM.yy HH:mm Z'",
        ),
        (
            "json",
            '{"a":1,"s":{"x":[1],"other":2},"more":3}\n{"m":{"k":NaN}}\n',
            "(a INT, s STRUCT<x: ARRAY<INT>, y: STRING>, m MAP<STRING, DOUBLE>, absent DATE)",
            "mode 'FAILFAST'",
        ),
        ("json", '[{"z":{"b":1,"a":"2"},"y":null},\n{"x":[1.5]}]', "", "multiLine true"),
    ],
)
def test_a_view_with_options(lake, tmp_path, kind, text, columns, options):
    file = tmp_path / "data"
    file.write_text(text, encoding="latin-1")
    view = f"{columns} USING {kind} OPTIONS (path '{file}', {options})"
    query = "SELECT a, s, CAST(m AS STRING) AS m, absent FROM v" if "MAP" in columns else None
    assert_as_in_spark(lake, query or "SELECT * FROM v", view)


def test_braces_choose_between_names(lake, tmp_path):
    for day in ["01", "02", "03"]:
        (tmp_path / day).mkdir()
        (tmp_path / day / "a.json").write_text(f'{{"day":"{day}"}}')
    assert_as_in_spark(lake, f"SELECT * FROM json.`{tmp_path}/{{01,03}}/*.json`")
