"""The methods of a table, and SQL with bound values, names and frames."""

from datetime import date, datetime, timezone

import deltalake
import pyarrow as pa
import pytest

import icesql

BEFORE = [(1, "ada", 10), (2, "bob", 20)]
CHANGES = pa.table(
    {"id": [2, 3], "name": ["bo", "cy"], "n": pa.array([21, 30], "int32"), "gone": [False, True]}
)
MERGES = {
    "upsert": lambda it: it.when_matched_update_all().when_not_matched_insert_all(),
    "conditions": lambda it: (
        it.when_matched_delete("s.gone")
        .when_matched_update({"n": "t.n + s.n"}, "s.n > t.n")
        .when_not_matched_insert_all("NOT s.gone")
    ),
    "some columns": lambda it: it.when_not_matched_insert({"id": "s.id", "name": "upper(s.name)"}),
    "except": lambda it: it.when_matched_update_all(
        except_cols=["name"]
    ).when_not_matched_insert_all(except_cols=["n"]),
    "by source": lambda it: (
        it.when_matched_delete()
        .when_not_matched_by_source_delete("t.n > 99")
        .when_not_matched_by_source_update({"name": "'stale'"})
    ),
}


@pytest.mark.parametrize("name", MERGES)
def test_a_merge_leaves_what_delta_rs_does(users, stored, tmp_path, name):
    deltalake.write_deltalake(tmp_path / "delta", users.to_arrow())
    delta = deltalake.DeltaTable(tmp_path / "delta")
    theirs, ours = (
        MERGES[name](it.merge(CHANGES, "t.id = s.id", source_alias="s", target_alias="t")).execute()
        for it in (delta, users)
    )
    assert stored() == sorted(tuple(it.values()) for it in delta.to_pyarrow_table().to_pylist())
    for key in ("num_target_rows_inserted", "num_target_rows_updated", "num_target_rows_deleted"):
        assert ours[key] == theirs[key]


def test_a_merge_takes_parameters_and_evolves_the_schema(users, stored):
    merge = users.merge(CHANGES, "target.id = source.id", merge_schema=True, params={"least": 25})
    report = merge.when_matched_update_all().when_not_matched_insert_all("n > :least").execute()
    assert (report.rows_matched_updated, report.rows_inserted) == (1, 1)
    assert stored() == [(1, "ada", 10, None), (2, "bo", 21, False), (3, "cy", 30, True)]


def test_a_misspelt_column_in_a_merge_is_refused(users):
    merge = users.merge(CHANGES.rename_columns({"name": "nmae"}), "target.id = source.id")
    with pytest.raises(icesql.InvalidError, match="lacks name"):
        merge.when_matched_update_all()


@pytest.mark.parametrize("dialect", ["spark", "datafusion"])
def test_append_overwrite_update_and_delete(warehouse, users, stored, dialect):
    users = icesql.connect(warehouse, dialect=dialect).table("default.users")
    assert users.append(pa.table({"n": [30], "id": [3]})).rows_inserted == 1
    assert (
        users.update({"n": "n + :more"}, {"name": "o'x"}, "id = 3", params={"more": 1}).rows_updated
        == 1
    )
    assert stored() == [*BEFORE, (3, "o'x", 31)]
    assert users.delete("name = :name", params={"name": "ada"}).rows_deleted == 1
    report = users.overwrite(pa.table({"id": [4, 5]}), "id > 2")
    assert (report.rows_deleted, report.rows_inserted) == (1, 2)
    assert stored() == [(2, "bob", 20), (4, None, None), (5, None, None)]
    users.overwrite(pa.table({"id": [6]}))
    assert stored() == [(6, None, None)]


def test_an_overwrite_that_fails_deletes_nothing(users, stored):
    with pytest.raises(icesql.InvalidError):
        users.overwrite(pa.table({"n": [2**40]}), "id = 1")
    assert stored() == BEFORE


@pytest.mark.parametrize("dialect", ["spark", "datafusion"])
@pytest.mark.parametrize("name", ["a b", "x`; DROP TABLE users; --", "q\"'\\", "Select", ":id?"])
def test_names_stay_names(warehouse, users, stored, dialect, name):
    lake, it = icesql.connect(warehouse, dialect=dialect), icesql.Name(name)
    lake.sql("CREATE TABLE :it (:it INT, v STRING)", {"it": it})
    table = lake.table([name])
    table.upsert(pa.table({name: [1], "v": [name]}), [name])
    table.append(pa.table({name: [2]}))
    table.merge(pa.table({"v": [name]}), "target.v = source.v").when_matched_update(
        {name: "7"}
    ).execute()
    table.update(new_values={name: 8}, predicate="v IS NULL")
    assert sorted(table.scan(selected_fields=[name])) == [(7,), (8,)]
    assert (stored(name), stored()) == ([(7, name), (8, None)], BEFORE)


@pytest.mark.parametrize(
    "condition", ["id = 1) OR (true", "id = 1; DELETE FROM users", "id = '", ""]
)
def test_a_condition_cannot_reach_beyond_its_place(users, stored, condition):
    with pytest.raises(icesql.InvalidError):
        users.delete(condition)
    merge = users.merge(CHANGES, "target.id = source.id -- a comment")
    merge.when_matched_delete("false --").when_matched_update({"n": "target.n"}).execute()
    assert stored() == BEFORE


def test_sql_writes_at_once_and_reads_named_frames(lake, users, stored):
    result = lake.sql(
        "MERGE INTO users t USING changes s ON t.id = s.id"
        " WHEN MATCHED THEN UPDATE SET name = :name",
        params={"name": "'; --"},
        tables={"changes": CHANGES},
    )
    assert stored() == [(1, "ada", 10), (2, "'; --", 20)]
    assert result.report.rows_updated == result.to_arrow()["count"][0].as_py() == 1
    assert len(users.snapshots().fetchall()) == 2
    with pytest.raises(icesql.NotFoundError):
        lake.sql("SELECT * FROM changes")


def test_changes(users):
    def changes(table, *ends):
        rows = table.changes(*ends).to_arrow().to_pylist()
        return sorted((it["_change_sequence"], it["name"], it["_change_type"]) for it in rows)

    loaded = users.snapshots().to_arrow()["snapshot_id"][0].as_py()
    updated = users.update(new_values={"name": "Ada"}, predicate="id = 1").snapshot_id
    side = users.create_branch("it's")
    side.delete("id = 2")
    assert changes(users, None, loaded) == [(3, "ada", "INSERT"), (3, "bob", "INSERT")]
    assert changes(users, loaded) == [(4, "ada", "DELETE"), (5, "Ada", "INSERT")]
    assert changes(side, updated) == [(6, "bob", "DELETE")]
    assert changes(users, updated) == []


def test_apply_changes(users, stored):
    def apply(*events):
        names = ["id", "name", "n", "op"]
        rows = pa.Table.from_pylist([dict(zip(names, it, strict=True)) for it in events])
        options = {"apply_as_deletes": "op = :word", "params": {"word": "it's gone"}}
        return users.apply_changes(rows, ["id"], ["n"], **options)

    report = apply((1, "Ada", 12, "u"), (1, "old", 11, "u"), (2, "", 22, "it's gone"))
    assert (report.rows_updated, report.rows_deleted) == (1, 1)
    assert apply((2, "late", 21, "u")).snapshot_id is None
    assert stored() == [(1, "Ada", 12)]


def test_erase(users, stored):
    users.update(new_values={"name": "o'b"}, predicate="id = 2")
    planned = users.erase("name = :name", params={"name": "o'b"}, dry_run=True).fetchall()
    assert ("branch", "main", "rewrite") in [row[1:4] for row in planned]
    assert len(stored()) == 2
    users.erase("name = :name", params={"name": "o'b"})
    assert stored() == BEFORE[:1]
    assert users.erase("name = :name", params={"name": "o'b"}).fetchall() == []


def test_time_travel_branches_and_tags(users, stored):
    first = users.snapshots().to_arrow()["snapshot_id"][0].as_py()
    users.create_tag("v1")
    users.create_branch("audit").delete("id = 1")
    between = datetime.now(timezone.utc)
    users.delete("id = 2")
    assert (stored(), stored(ref="audit")) == (BEFORE[:1], BEFORE[1:])
    for past in (users.at(first), users.at("v1"), users.at(timestamp=between)):
        assert sorted(past.scan()) == BEFORE
        with pytest.raises(icesql.InvalidError, match="past version"):
            past.delete()
    users.drop_tag("v1")
    users.drop_branch("audit")
    with pytest.raises(icesql.Error, match="audit"):
        users.branch("audit")


def test_a_dated_backfill(lake):
    lake.sql("SET iceberg.commit_time = '2020-01-01'")
    lake.sql("CREATE TABLE t (id INT)")
    lake.sql("RESET iceberg.commit_time")
    table = lake.table("t")
    table.append(pa.table({"id": [1]}), commit_time=date(2020, 2, 1))
    table.upsert(
        pa.table({"id": [2]}), ["id"], commit_time=datetime(2020, 3, 1, tzinfo=timezone.utc)
    )
    table.append(pa.table({"id": [3]}))
    assert [len(table.at(timestamp=date(2020, it, 15)).to_arrow()) for it in (2, 3, 4)] == [1, 2, 2]


def test_upkeep(users, stored, listing):
    for key in range(3, 9):
        users.append(pa.table({"id": [key]}))
    rows = stored()
    users.optimize()
    before, doomed = listing(), users.vacuum(0, dry_run=True)
    assert listing() == before
    assert sorted(users.vacuum(0)) == sorted(doomed)
    assert sum(it.suffix == ".parquet" for it in listing()) == 1
    assert stored() == rows


def test_a_table_displays_in_a_notebook(lake, users):
    from IPython.core.formatters import DisplayFormatter

    users.append(pa.table({"id": range(3, 30), "name": ["<b>"] * 27}))
    for it in (users, lake.sql("SELECT * FROM users")):
        html = DisplayFormatter().format(it)[0]["text/html"]
        assert (html.count("<tr>"), "<th>name</th>" in html, "<td><b>" in html) == (11, True, False)
    assert str(lake.sql("SELECT 1 AS id, NULL AS x")) == "id  x\n--  ----\n1   NULL\n(1 row(s))"
