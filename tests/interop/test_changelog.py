"""A changelog is the difference between the tables that Spark reads, whoever wrote them."""

import json
import random
from collections import Counter

import pytest

from tests.harness.engines.icesql import Icesql, IcesqlError
from tests.harness.engines.shell import Shell
from tests.harness.tables import java
from tests.harness.tables.modes import V2_MODES, V3_MODES

# Small pages, so that a patched file keeps some and loses others.
SMALL_PAGES = {"write.parquet.page-row-limit": "20"}
COLUMNS = "id BIGINT, part INT, note STRING, tags ARRAY<INT>"
SIGNS = {"INSERT": 1, "UPDATE_AFTER": 1, "DELETE": -1, "UPDATE_BEFORE": -1}


def new_rows(start, end, note):
    return (
        f"SELECT id, CAST(id % 2 AS INT) AS part, concat('{note}', id) AS note,"
        f" array(CAST(id % 5 AS INT)) AS tags FROM range({start}, {end})"
    )


def random_statement(dice, step):
    some = dice.choice([f"id = {dice.randrange(300)}", f"id % 70 = {dice.randrange(70)}"])
    start = dice.randrange(330)
    rows = new_rows(start, start + dice.randint(1, 30), dice.choice(["first", f"step{step}"]))
    return dice.choice(
        [
            f"INSERT INTO t (id, part, note, tags) {rows}",
            f"UPDATE t SET note = 'step{step}' WHERE {some}",
            f"UPDATE t SET tags = array({step}), part = 1 - part WHERE {some}",
            f"UPDATE t SET note = note WHERE {some}",
            f"DELETE FROM t WHERE {some}",
            f"DELETE FROM t WHERE id >= {start + 200}",
            f"""MERGE INTO t USING ({rows}) s ON t.id = s.id
                WHEN MATCHED AND s.id % 7 = 0 THEN DELETE
                WHEN MATCHED THEN UPDATE SET note = s.note
                WHEN NOT MATCHED THEN INSERT (id, part, note) VALUES (s.id, s.part, s.note)""",
            "CALL system.rewrite_data_files('default.t', options => map('rewrite-all', 'true'))",
        ]
    )


def write_history(lake, shell, mode, dice):
    partitioning = dice.choice(["", "PARTITIONED BY (part)"])
    lake.spark.sql(
        f"CREATE TABLE t ({COLUMNS}) USING iceberg {partitioning} {mode.clause(SMALL_PAGES)}"
    )
    writers = [lake.spark.sql, lambda it: shell.run([it]), lambda it: shell.run([it])]
    dice.choice(writers)(f"INSERT INTO t {new_rows(0, 300, 'first')}")
    for step in range(14):
        lake.spark.sql("REFRESH TABLE t")
        if step == 6:
            lake.spark.sql("ALTER TABLE t ADD COLUMN extra INT")
            dice.choice(writers)("UPDATE t SET extra = 1 WHERE id % 90 = 1")
        elif step % 4 == 3 and mode.name == "merge-on-read":
            keys = [{"id": key, "part": key % 2} for key in dice.sample(range(300), 4)]
            again = [keys[0] | {"note": f"first{keys[0]['id']}", "tags": [keys[0]["id"] % 5]}]
            java.write_equality_deletes(lake.spark, "t", ["id"], keys, inserts=again)
        else:
            dice.choice(writers)(random_statement(dice, step))
    lake.spark.sql("REFRESH TABLE t")


def values(row):
    return json.dumps([row.get(name) for name in ("id", "part", "note", "tags", "extra")])


def signed(rows):
    """Counts removed and added rows apart, so that a row which is both would show."""
    return Counter((SIGNS[row["_change_type"]], values(row)) for row in rows)


def difference(before, after):
    parts = ((-1, before - after), (1, after - before))
    return Counter({(sign, row): n for sign, rows in parts for row, n in rows.items()})


def view(start, end, arguments=""):
    return (
        "CALL system.create_changelog_view(table => 'default.t', options => map("
        f"'start-snapshot-id', '{start}', 'end-snapshot-id', '{end}'){arguments})"
    )


@pytest.mark.parametrize(("seed", "mode"), list(enumerate([*V2_MODES, *V3_MODES])), ids=str)
def test_a_random_history(lake, mode, seed):
    dice, shell = random.Random(seed), Shell(Icesql(lake.warehouse, dialect="spark"))
    write_history(lake, shell, mode, dice)
    history = lake.spark_rows("SELECT snapshot_id FROM default.t.history ORDER BY made_current_at")
    ids = [row["snapshot_id"] for row in history]
    tables = [Counter()] + [
        Counter(map(values, lake.spark_rows(f"SELECT * FROM t VERSION AS OF {it}"))) for it in ids
    ]

    for source in ("t.changes", "table_changes('t', NULL)"):
        changes = shell.run([f"SELECT * FROM {source}"])
        for nth, snapshot in enumerate(ids):
            found = signed(it for it in changes if it["_commit_snapshot_id"] == snapshot)
            expected = difference(tables[nth], tables[nth + 1])
            if source != "t.changes" and mode.format_version == 3:
                # By its lineage, a row that is deleted and inserted again is another row.
                assert difference(*(rows_of(found, sign) for sign in (-1, 1))) == expected
            else:
                assert found == expected, (source, nth)

    for _ in range(3):
        start, end = sorted(dice.sample(range(len(ids)), 2))
        net = view(ids[start], ids[end], ", net_changes => true")
        found = shell.run([net, "SELECT * FROM t_changes"])[1:]
        assert signed(found) == difference(tables[start + 1], tables[end + 1]), (start, end)
        if mode.name == "copy-on-write":
            plain = view(ids[start], ids[end])
            lake.spark.sql(plain)
            theirs = lake.spark_rows("SELECT * FROM t_changes")
            ours = shell.run([plain, "SELECT * FROM t_changes"])[1:]
            assert Counter(map(whole, ours)) == Counter(map(whole, theirs)), (start, end)
    shell.close()


def rows_of(changes, wanted):
    return Counter({row: n for (sign, row), n in changes.items() if sign == wanted})


def whole(row):
    return values(row), row["_change_type"], row["_change_ordinal"], row["_commit_snapshot_id"]


@pytest.mark.parametrize("mode", V3_MODES, ids=str)
def test_row_lineage_pairs_the_updates_of_spark_and_of_icesql(lake, mode):
    lake.spark.sql(f"CREATE TABLE t (v STRING, n INT) USING iceberg {mode.clause()}")
    lake.spark.sql("INSERT INTO t SELECT /*+ COALESCE(1) */ * FROM VALUES ('a', 1), ('b', 2)")
    lake.spark.sql("UPDATE t SET v = 'c', n = 3 WHERE v = 'a'")
    lake.icesql.sql("""
        MERGE INTO t USING (VALUES ('b'), ('c'), ('d')) s (v) ON t.v = s.v
        WHEN MATCHED AND t.v = 'b' THEN DELETE WHEN MATCHED THEN UPDATE SET v = 'e', n = 4
        WHEN NOT MATCHED THEN INSERT VALUES (s.v, 5)""")
    rows = lake.icesql.sql("SELECT * FROM table_changes('t', NULL) ORDER BY _change_ordinal, v")
    assert [(it["_change_ordinal"], it["v"], it["_change_type"]) for it in rows] == [
        (0, "a", "INSERT"),
        (0, "b", "INSERT"),
        (1, "a", "UPDATE_BEFORE"),
        (1, "c", "UPDATE_AFTER"),
        (2, "b", "DELETE"),
        (2, "c", "UPDATE_BEFORE"),
        (2, "d", "INSERT"),
        (2, "e", "UPDATE_AFTER"),
    ]


def test_a_range_that_pyiceberg_has_expired_is_an_error(lake):
    """PyIceberg also erases the parent's id, so the oldest snapshot looks like the first."""
    lake.icesql.sql(
        "CREATE TABLE t (id INT); INSERT INTO t VALUES (1); INSERT INTO t VALUES (2);"
        " OPTIMIZE t; INSERT INTO t VALUES (3)"
    )
    table = lake.table("t")
    oldest = [it.snapshot_id for it in table.history()[:2]]
    table.maintenance.expire_snapshots().by_ids(oldest).commit()
    for source in ("t.changes", "table_changes('t', NULL)"):
        with pytest.raises(IcesqlError, match="expired"):
            lake.icesql.sql(f"SELECT * FROM {source}")
