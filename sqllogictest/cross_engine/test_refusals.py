"""What icesql cannot write correctly it refuses by name, and changes nothing."""

import re

import pytest

from modes import V2_MODES
from peers.icesql import IcesqlError

INSERT = "INSERT INTO t VALUES (9, 9)"
ROW_CHANGES = [
    "UPDATE t SET qty = 9 WHERE id = 1",
    "DELETE FROM t WHERE id = 1",
    "MERGE INTO t USING (SELECT 1 AS id, 9 AS qty) AS s ON t.id = s.id"
    " WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
]
VERSION_3 = r"version 3|v3"


def create(lake, properties):
    lake.spark.sql(
        f"CREATE TABLE t USING iceberg {properties} AS SELECT id, id AS qty FROM range(0, 3, 1, 1)"
    )


def state(lake):
    files = (lake.warehouse / "default").rglob("*")
    contents = {path: path.is_file() and path.read_bytes() for path in files}
    return lake.table("t").metadata_location, lake.pyiceberg.list_tables("default"), contents


def assert_refused(lake, statements, feature):
    before = state(lake)
    for statement in statements:
        with pytest.raises(IcesqlError, match="not supported") as refusal:
            lake.icesql.sql(statement)
        # The warehouse's path holds the name of the test.
        message = str(refusal.value).replace(str(lake.warehouse), "")
        assert re.search(rf"\b({feature})\b", message, re.IGNORECASE), message
        assert state(lake) == before, statement


def test_format_version_3_is_refused(lake):
    properties = "TBLPROPERTIES ('format-version' = '3')"
    create(lake, properties)

    assert_refused(lake, [INSERT, *ROW_CHANGES, f"CREATE TABLE u (id INT) {properties}"], VERSION_3)


@pytest.mark.parametrize("mode", V2_MODES, ids=str)
def test_orc_data_files_are_refused(lake, mode):
    create(lake, mode.clause({"write.format.default": "orc"}))
    lake.spark.sql("ALTER TABLE t UNSET TBLPROPERTIES ('write.format.default')")

    assert_refused(lake, ["SELECT * FROM t", *ROW_CHANGES], "orc")


def test_a_table_that_asks_for_orc_gets_no_parquet(lake):
    create(lake, "")
    lake.spark.sql("ALTER TABLE t SET TBLPROPERTIES ('write.format.default' = 'orc')")

    assert_refused(lake, [INSERT], "orc")
