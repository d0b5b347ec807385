"""The dlt destination, held to dlt's own DuckDB destination on the same loads."""

import random
from datetime import date, datetime, time, timezone
from decimal import Decimal

import dlt
import duckdb
import pyarrow as pa
import pytest
from dlt.pipeline.exceptions import PipelineStepFailed

import icesql.dlt

NESTED = (
    "SELECT r.id, n.value, n._dlt_list_idx FROM shop.items__tags n"
    " LEFT JOIN shop.items r ON n._dlt_parent_id = r._dlt_id"
)


@pytest.fixture
def new_pipeline(warehouse, tmp_path, monkeypatch):
    monkeypatch.setenv("DLT_DATA_DIR", str(tmp_path / "dlt"))

    def new(folder="ours", destination=None):
        destination = destination or icesql.dlt.destination(warehouse)
        home = str(tmp_path / folder)
        return dlt.pipeline("p", home, destination=destination, dataset_name="shop")

    return new


HINTS = {
    "append": {"write_disposition": "append"},
    "replace": {"write_disposition": "replace"},
    "merge": {"write_disposition": "merge", "primary_key": "id"},
    "merge by day": {"write_disposition": "merge", "merge_key": "day"},
    "hard deletes": {
        "write_disposition": "merge",
        "primary_key": "id",
        "columns": {"gone": {"hard_delete": True}, "version": {"dedup_sort": "desc"}},
    },
    "upsert": {
        "write_disposition": {"disposition": "merge", "strategy": "upsert"},
        "primary_key": "id",
        "columns": {"gone": {"hard_delete": True}},
    },
}


@pytest.mark.parametrize("name", HINTS)
def test_loads_leave_what_they_do_in_duckdb(new_pipeline, lake, tmp_path, monkeypatch, name):
    monkeypatch.setenv("DATA_WRITER__FILE_MAX_ITEMS", "3")
    dice, database = random.Random(name), duckdb.connect(tmp_path / "theirs.db")
    pipelines = new_pipeline(), new_pipeline("theirs", dlt.destinations.duckdb(database))
    draw = dice.choices if name == "hard deletes" else dice.sample
    for load in range(3):
        rows = [
            {"id": key, "day": dice.randrange(4), "version": version, "gone": dice.random() < 0.3}
            | {"tags": [f"{load}-{version}"] * dice.randrange(3), f"new{load}": version}
            for key, version in zip(draw(range(10), k=7), dice.sample(range(99), 7), strict=True)
        ]
        # dlt's own `upsert` inserts a deleted row whose key is new. Its `delete-insert` does not.
        theirs = HINTS[name] | ({"write_disposition": "merge"} if name == "upsert" else {})
        for pipeline, hints in zip(pipelines, (HINTS[name], theirs), strict=True):
            pipeline.run(dlt.resource(rows, name="items", **hints))
        for query in (f"SELECT id, day, version, gone, new0, new{load} FROM shop.items", NESTED):
            expected = database.sql(query).fetchall()
            assert sorted(lake.sql(query), key=repr) == sorted(expected, key=repr)


def test_types_and_arrow_tables(new_pipeline, catalog):
    row = {
        "text": "x",
        "flag": True,
        "ratio": 0.5,
        "price": Decimal("1.25"),
        "day": date(2024, 2, 29),
        "hour": time(1, 2, 3),
        "at": datetime(2024, 1, 1, 0, 0, 0, 1, timezone.utc),
        "blob": b"\0",
    }
    pipeline = new_pipeline(destination=icesql.dlt.destination(catalog))
    pipeline.run([row], table_name="plain")
    pipeline.run(pa.Table.from_pylist([row]), table_name="arrow")
    for name in ("plain", "arrow"):
        assert catalog.load_table(f"shop.{name}").scan(
            selected_fields=tuple(row)
        ).to_arrow().to_pylist() == [row]


def test_state_is_restored_on_a_new_machine(new_pipeline, lake):
    @dlt.resource
    def events(last, cursor=dlt.sources.incremental("id")):  # noqa: B008
        yield [{"id": key} for key in range(last)]

    new_pipeline("first").run(events(3))
    new_pipeline("second").run(events(5))
    assert sorted(lake.sql("SELECT id FROM shop.events")) == [(key,) for key in range(5)]


def test_a_load_that_is_retried_after_its_commit_adds_nothing(new_pipeline, lake, monkeypatch):
    append, failures = icesql.Table.append, [icesql.CommitUnknownError("the reply was lost")]

    def unsure(table, *arguments, **options):
        report = append(table, *arguments, **options)
        if table.name.endswith("items") and failures:
            raise failures.pop()
        return report

    monkeypatch.setattr(icesql.Table, "append", unsure)
    new_pipeline().run([{"id": 1}], table_name="items")
    assert not failures
    assert lake.sql("SELECT id FROM shop.items").fetchall() == [(1,)]


def test_an_empty_replace_and_a_refresh(new_pipeline, lake):
    pipeline = new_pipeline()
    pipeline.run([{"id": 1, "tags": ["a"]}], table_name="items", write_disposition="replace")
    pipeline.run([], table_name="items", write_disposition="replace")
    assert lake.sql(f"{NESTED} UNION ALL SELECT id, '', 0 FROM shop.items").fetchall() == []
    pipeline.run([{"key": 2}], table_name="items", refresh="drop_sources")
    assert lake.table("shop.items").columns == ["key", "_dlt_load_id", "_dlt_id"]


def test_a_strategy_that_we_lack_is_refused(new_pipeline):
    history = {"disposition": "merge", "strategy": "scd2"}
    with pytest.raises(PipelineStepFailed, match="scd2"):
        new_pipeline().run([{"id": 1}], table_name="items", write_disposition=history)


def test_nested_columns_of_an_arrow_table_become_json(new_pipeline, lake):
    new_pipeline().run(pa.table({"s": [{"a": 1}, None], "l": [[1, 2], []]}), table_name="t")
    assert set(lake.sql("SELECT s, l FROM shop.t")) == {('{"a":1}', "[1,2]"), (None, "[]")}
