"""Commits through a PyIceberg catalog for which we have no client keep their three outcomes."""

import pyarrow as pa
import pytest
from pyiceberg.catalog.memory import InMemoryCatalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import CommitFailedException, CommitStateUnknownException, ForbiddenError

import icesql

BEFORE = [(1, "ada", 10), (2, "bob", 20)]
AFTER = [(1, "ada", 11), (2, "bob", 21)]


class Custom(SqlCatalog):
    """Each of `mishaps` stands in for one commit, and is given that commit as a function."""

    mishaps = ()

    def commit_table(self, *arguments):
        def commit():
            return SqlCatalog.commit_table(self, *arguments)

        return self.mishaps.pop(0)(commit) if self.mishaps else commit()


@pytest.fixture
def custom(lake, users, catalog):
    waits = "'commit.retry.min-wait-ms' = 1, 'commit.status-check.min-wait-ms' = 1"
    lake.sql(f"ALTER TABLE users SET TBLPROPERTIES ({waits})")
    with Custom(catalog.name, **catalog.properties, token="hunter2-secret") as custom:
        yield custom


def increment(custom, *mishaps):
    custom.mishaps = list(mishaps)
    report = icesql.table(custom.load_table("default.users")).update({"n": "n + 1"})
    assert not custom.mishaps
    return report


def raising(error, *, after_commit=False):
    def mishap(commit):
        if after_commit:
            commit()
        raise error

    return mishap


def test_a_rival_that_comes_first_is_not_overwritten(custom, users, stored):
    def rival_first(commit):
        users.update({"n": "n * 2"})
        return commit()

    increment(custom, rival_first, raising(CommitFailedException("busy")))
    assert stored() == [(1, "ada", 21), (2, "bob", 41)]


def test_a_refusal_removes_the_files_and_shows_no_secret(custom, listing):
    before = listing()
    with pytest.raises(icesql.StorageError, match=r"bad token \*\*\*"):
        increment(custom, raising(ForbiddenError("bad token hunter2-secret")))
    assert listing() == before


@pytest.mark.parametrize(
    "error", [CommitStateUnknownException(), TimeoutError(), CommitFailedException()]
)
def test_a_commit_whose_reply_is_wrong_is_found(custom, stored, error):
    assert increment(custom, raising(error, after_commit=True)).snapshot_id
    assert stored() == AFTER


def test_an_unknown_outcome_keeps_the_files_for_a_commit_that_arrives_late(custom, stored):
    late = []

    def delayed(commit):
        late.append(commit)
        raise TimeoutError

    with pytest.raises(icesql.CommitUnknownError):
        increment(custom, delayed)
    assert stored() == BEFORE
    late[0]()
    assert stored() == AFTER


@pytest.mark.parametrize("version", [1, 2])
def test_a_tables_life(custom, catalog, stored, version):
    lake = icesql.connect(custom)
    lake.sql("CREATE SCHEMA shop")
    lake.sql(
        "CREATE TABLE shop.t PARTITIONED BY (bucket(2, id))"
        f" TBLPROPERTIES ('format-version' = '{version}') AS SELECT id, n FROM users"
    )
    lake.sql("ALTER TABLE shop.t ADD COLUMN tags ARRAY<STRING>")
    lake.sql("ALTER TABLE shop.t WRITE ORDERED BY n")
    lake.sql("ALTER TABLE shop.t RENAME TO shop.u")
    table = lake.table("shop.u")
    if version > 1:
        table.create_branch("audit").delete("id = 1")
        assert stored(("shop", "u"), "audit") == [(2, 20, None)]
    with lake.transaction(batch=("feed", 1)):
        table.upsert(pa.table({"id": [3], "tags": [["a"]]}), ["id"])
        table.delete("id = 2")
    table.optimize()
    assert table.vacuum(0)
    assert stored(("shop", "u")) == [(1, 10, None), (3, None, ["a"])]
    assert catalog.load_table("shop.u").format_version == version
    assert [row[1] for row in lake.sql("SHOW TABLES IN shop")] == ["u"]
    lake.sql("DROP TABLE shop.u")
    lake.sql("DROP SCHEMA shop")
    assert catalog.list_namespaces() == [("default",)]


@pytest.mark.parametrize("version", [1, 2])
def test_changes_of_layout_leave_the_metadata_that_our_own_client_does(custom, lake, version):
    def layout(name):
        metadata = custom.load_table(f"default.{name}").metadata.model_dump(mode="json")
        keys = [
            it for it in metadata if any(of in it for of in ("schema", "spec", "sort", "last-"))
        ]
        return {
            key: sorted(map(repr, value)) if isinstance(value := metadata[key], list) else value
            for key in keys
            # In version 1, PyIceberg does not keep up the two keys that newer ones have replaced.
            if key not in ("last-updated-ms", "schema", "partition-spec")
        }

    alter, bridged = "ALTER TABLE :t ", icesql.connect(custom)
    for statement in [
        f"CREATE TABLE :t (id INT, v STRING) TBLPROPERTIES ('format-version' = '{version}')",
        *(alter + it for it in ("ADD COLUMN x INT", "ADD COLUMN y INT", "DROP COLUMN y")),
        *(alter + f"WRITE {it}" for it in ("ORDERED BY id", "ORDERED BY v", "ORDERED BY id")),
        alter + "WRITE UNORDERED",
        *(alter + f"{it} PARTITION FIELD bucket(4, id)" for it in ("ADD", "DROP", "ADD")),
        alter + "UNSET TBLPROPERTIES IF EXISTS ('absent')",
        "INSERT INTO :t VALUES (1, 'a', 2)",
        *["CREATE OR REPLACE TABLE :t PARTITIONED BY (z) AS SELECT 1 AS z"] * (version > 1),
    ]:
        lake.sql(statement, {"t": icesql.Name("own")})
        bridged.sql(statement, {"t": icesql.Name("bridged")})
        assert layout("bridged") == layout("own"), statement


def test_what_pyiceberg_cannot_commit_is_refused(custom, stored):
    lake = icesql.connect(custom)
    lake.sql("CREATE TABLE other AS SELECT 1 AS id")

    def change_both():
        with lake.transaction():
            lake.sql("DELETE FROM users")
            lake.sql("DELETE FROM other")

    with pytest.raises(icesql.UnsupportedError, match="several tables"):
        change_both()
    assert (stored(), stored("other")) == (BEFORE, [(1,)])


def test_a_catalog_in_memory(tmp_path):
    with InMemoryCatalog("memory", warehouse=f"file://{tmp_path}") as catalog:
        catalog.create_namespace(("a", "b"))
        theirs = catalog.create_table("a.b.t", pa.schema({"id": "int64"}))
        icesql.table(theirs).upsert(pa.table({"id": [1]}), ["id"])
        assert theirs.scan().to_arrow().to_pylist() == [{"id": 1}]
