"""`upsert` has PyIceberg's arguments, meaning and result."""

import inspect
import random
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import pyarrow as pa
import pyiceberg.table
import pytest
from pyiceberg.schema import Schema
from pyiceberg.transforms import BucketTransform, IdentityTransform
from pyiceberg.types import LongType, NestedField, StringType

import icesql

MIDNIGHT = datetime(2024, 1, 1, tzinfo=timezone.utc)
COLUMNS = {
    "id": (pa.int64(), range(12)),
    "region": (pa.string(), ["", "eu", "EU", "it's", "日本"]),
    "day": (pa.date32(), [date(1969, 12, 31), date(2024, 2, 29), date(9999, 12, 31)]),
    "at": (pa.timestamp("us", "UTC"), [MIDNIGHT, MIDNIGHT + timedelta(microseconds=1)]),
    "price": (pa.decimal128(9, 2), [Decimal("0.10"), Decimal("-7.00")]),
    "score": (pa.float64(), [0.5, 1e300]),
    "blob": (pa.binary(), [b"", b"\0\xff"]),
    "flag": (pa.bool_(), [True, False]),
}
SCHEMA = pa.schema({name: of for name, (of, _) in COLUMNS.items()})
BEFORE = [(1, "ada", 10), (2, "bob", 20)]


def random_rows(dice, keys, known):
    """Rows with distinct keys. Some repeat a `known` row, or differ from one in a single column."""
    rows = {}
    for _ in range(dice.randrange(1, 15)):
        row = {
            name: dice.choice([*values, *([] if name in keys else [None])])
            for name, (_, values) in COLUMNS.items()
        }
        if known and dice.random() < 0.6:
            changed = dice.sample(sorted(COLUMNS), dice.randrange(2))
            row = dice.choice(known) | {name: row[name] for name in changed}
        rows[tuple(row[key] for key in keys)] = row
    return pa.Table.from_pylist(list(rows.values()), SCHEMA)


@pytest.mark.parametrize("seed", range(16))
def test_random_upserts_leave_what_pyicebergs_do(catalog, stored, seed):
    dice = random.Random(seed)
    keys = dice.choice([["id"], ["region"], ["id", "region"], ["day", "id"]])
    partition = dice.choice([None, ("id", BucketTransform(3)), ("flag", IdentityTransform())])
    mode = {"write.merge.mode": dice.choice(["copy-on-write", "merge-on-read"])}
    theirs, ours = (catalog.create_table(f"default.{it}", SCHEMA, properties=mode) for it in "ab")
    for table in (theirs, ours) if partition else ():
        table.update_spec().add_field(*partition).commit()
    for turn in range(5):
        rows = random_rows(dice, keys, theirs.scan().to_arrow().to_pylist())
        flags = dice.choice([(True, True)] * 3 + [(True, False), (False, True)]) if turn else ()
        before = ours.current_snapshot()
        expected, found = (
            theirs.upsert(rows, keys, *flags),
            icesql.table(ours).upsert(rows, keys, *flags),
        )
        counts = (found.rows_updated, found.rows_inserted)
        assert counts == (expected.rows_updated, expected.rows_inserted)
        assert stored("b") == stored("a")
        # The object that we were given shows the commit.
        assert (ours.current_snapshot() != before) == any(counts)
        assert found.snapshot_id == (ours.current_snapshot().snapshot_id if any(counts) else None)


def test_the_arguments_are_pyicebergs():
    def arguments(function):
        return list(inspect.signature(function).parameters.values())

    ours, theirs = arguments(icesql.Table.upsert), arguments(pyiceberg.table.Table.upsert)
    assert [it.name for it in ours[: len(theirs)]] == [it.name for it in theirs]
    assert [it.default for it in ours[:7]] == [it.default for it in theirs[:7]]


def test_the_key_defaults_to_the_identifier_fields(catalog, stored):
    fields = NestedField(1, "id", LongType(), required=True), NestedField(2, "v", StringType())
    table = icesql.table(
        catalog.create_table("default.t", Schema(*fields, identifier_field_ids=[1]))
    )
    table.upsert(pa.table({"id": [1, 2], "v": ["a", "b"]}))
    table.upsert(pa.table({"id": [2], "v": ["c"]}))
    assert stored("t") == [(1, "a"), (2, "c")]
    with pytest.raises(icesql.InvalidError, match="id"):
        table.upsert(pa.table({"id": pa.array([None], "int64"), "v": ["c"]}))


@pytest.mark.parametrize(
    ("rows", "arguments", "cause"),
    [
        ({"id": [3, 3], "name": ["x", "y"]}, {}, "more than one source row has the key id = 3"),
        ({"id": [3]}, {"join_cols": None}, "no identifier fields"),
        ({"id": [3]}, {"join_cols": []}, "join_cols is empty"),
        ({"id": [3]}, {"join_cols": ["ID"]}, "no column ID"),
        ({"name": ["x"]}, {}, "id is missing"),
        ({"id": [3], "nmae": ["x"]}, {}, "no column nmae"),
        ({"id": [3], "n": [1.5]}, {}, "cannot hold 1.5"),
        ({"id": [3], "n": [2**31]}, {}, "column n: overflow"),
        ({"id": [3], "n": ["many"]}, {}, r"\bn\b"),
        ({"id": [3]}, {"branch": "nowhere"}, "nowhere"),
        ({"id": [3]}, {"batch": ("app", -1)}, "batch"),
        (
            {"id": [3]},
            {"when_matched_update_all": False, "when_not_matched_insert_all": False},
            "neither updates nor inserts",
        ),
    ],
)
def test_a_bad_upsert_names_its_cause_and_leaves_no_trace(users, listing, rows, arguments, cause):
    before = listing()
    with pytest.raises(icesql.Error, match=cause):
        users.upsert(pa.table(rows), **{"join_cols": ["id"]} | arguments)
    assert listing() == before


def test_letter_case_is_ignored_on_request(users, stored):
    users.upsert(pa.table({"ID": [2], "Name": ["bo"], "N": [0]}), ["Id"], case_sensitive=False)
    assert stored() == [(1, "ada", 10), (2, "bo", 0)]


def test_a_missing_column_keeps_its_value(users, stored):
    report = users.upsert(pa.table({"n": [10, 21, 30], "id": [1, 2, 3]}), "id")
    assert (report.rows_updated, report.rows_inserted) == (1, 1)
    assert stored() == [(1, "ada", 10), (2, "bob", 21), (3, None, 30)]


def test_the_latest_row_of_a_key_wins(users, stored):
    rows = pa.table({"id": [1, 2, 2], "name": ["late", "new", "old"], "n": [9, 22, 21]})
    users.upsert(rows, ["id"], latest_by="n")
    assert stored() == [(1, "ada", 10), (2, "new", 22)]


def test_a_branch_and_snapshot_properties(users, catalog, stored):
    users.create_branch("audit")
    report = users.upsert(pa.table({"id": [3]}), ["id"], True, True, True, "audit", {"Job": "a'b"})
    assert (stored(), stored(ref="audit")) == (BEFORE, [*BEFORE, (3, None, None)])
    assert (
        catalog.load_table("default.users").snapshot_by_id(report.snapshot_id).summary["Job"]
        == "a'b"
    )


def test_a_batch_is_applied_once(users, stored):
    def upsert(n, number):
        return users.upsert(pa.table({"id": [1], "n": [n]}), ["id"], batch=("feed", number))

    assert [upsert(*it).skipped for it in [(1, 7), (2, 7), (3, 8), (4, 7)]] == [
        False,
        True,
        False,
        True,
    ]
    assert stored()[0] == (1, "ada", 3)


def test_a_duplicate_is_found_among_keys_that_do_not_fit_in_memory(warehouse, users):
    with icesql.connect(warehouse, memory_limit="2m") as lake:
        keys = pa.array([*range(300_000), 123_456])
        with pytest.raises(icesql.InvalidError, match="id = 123456"):
            lake.table("users").upsert(pa.table({"id": keys}), ["id"])
        report = lake.table("users").upsert(pa.table({"id": keys[:-1]}), ["id"])
    assert (report.rows_inserted, report.rows_updated) == (299_998, 0)
