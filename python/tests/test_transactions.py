"""Transactions, and an exception for each kind of error."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

import icesql

BEFORE = [(1, "ada", 10), (2, "bob", 20)]


def test_writes_to_two_tables_commit_together(lake, users, catalog, stored):
    lake.sql("CREATE TABLE log (id BIGINT)")
    with lake.transaction(snapshot_properties={"job": "7"}):
        users.upsert(pa.table({"id": [3]}), ["id"])
        lake.sql("INSERT INTO log SELECT id FROM users")
        assert (stored(), stored("log")) == (BEFORE, [])
    assert (len(stored()), stored("log")) == (3, [(1,), (2,), (3,)])
    assert catalog.load_table("default.log").current_snapshot().summary["job"] == "7"


def test_an_exception_rolls_back_and_removes_the_files(lake, users, listing):
    before = listing()
    with pytest.raises(ZeroDivisionError), lake.transaction():
        users.append(pa.table({"id": [3]})).rows_inserted / 0
    assert listing() == before
    assert len(users.to_arrow()) == 2


def test_a_nested_block_is_a_savepoint(lake, users, stored):
    with lake.transaction():
        users.delete("id = 1")
        with pytest.raises(ZeroDivisionError), lake.transaction():
            users.delete().rows_deleted / 0
    assert stored() == BEFORE[1:]


def test_another_thread_is_outside_unless_it_is_given_the_transaction(lake, users, stored):
    with ThreadPoolExecutor(1) as pool, lake.transaction() as transaction:
        pool.submit(transaction.sql, "DELETE FROM users").result()
        assert pool.submit(lambda: len(users.to_arrow())).result() == 2
        assert len(users.to_arrow()) == 0
    assert stored() == []
    with pytest.raises(icesql.InvalidError, match="transaction has ended"):
        transaction.sql("SELECT 1")


def test_a_transaction_with_a_batch_runs_once(lake, users, stored):
    for _ in range(2):
        with lake.transaction(batch=("feed", 1)):
            users.update({"n": "n + 1"})
            users.upsert(pa.table({"id": [3], "n": [0]}), ["id"])
            users.update({"n": "n + 1"})
    assert stored() == [(1, "ada", 12), (2, "bob", 22), (3, None, 1)]


def test_a_batch_runs_once_though_its_values_differ(lake, users, stored):
    for step in (1, 2):
        report = users.update({"n": "n + :step"}, params={"step": step}, batch=("feed", 1))
        assert report.skipped == (step == 2)
        with lake.transaction(batch=("feed", 2)):
            lake.sql("INSERT INTO users VALUES (3, 'cy', :step)", params={"step": step})
    assert stored() == [(1, "ada", 11), (2, "bob", 21), (3, "cy", 1)]


def test_the_pyiceberg_table_is_refreshed_after_the_commit(users, catalog):
    theirs = catalog.load_table("default.users")
    table = icesql.table(theirs)
    with table.connection.transaction():
        table.delete()
    assert len(theirs.scan().to_arrow()) == 0


@pytest.mark.parametrize(
    ("kind", "batch"), [(icesql.ConflictError, None), (icesql.AlreadyCommittedError, ("feed", 1))]
)
def test_a_rival_that_commits_first(lake, users, warehouse, stored, kind, batch):
    def race():
        with lake.transaction("repeatable read", batch=batch):
            users.update({"n": "n + 1"})
            icesql.connect(warehouse).table("users").update({"n": "n + 1"}, batch=batch)

    with pytest.raises(kind):
        race()
    assert stored() == [(1, "ada", 11), (2, "bob", 21)]


@pytest.mark.parametrize(
    ("kind", "builtin", "statement"),
    [
        (icesql.InvalidError, ValueError, "SELEC 1"),
        (icesql.InvalidError, ValueError, "DELETE FROM users WHERE id = :missing"),
        (icesql.NotFoundError, LookupError, "DELETE FROM nobody"),
        (icesql.AlreadyExistsError, Exception, "CREATE TABLE users (id INT)"),
        (icesql.UnsupportedError, NotImplementedError, "CREATE TABLE t (id INT) USING delta"),
    ],
)
def test_each_kind_of_error_has_its_class(lake, users, kind, builtin, statement):
    with pytest.raises(builtin) as caught:
        lake.sql(statement)
    assert type(caught.value) is kind


def test_the_memory_limit_is_named_when_it_is_too_small(warehouse):
    with pytest.raises(icesql.ResourcesExhaustedError, match="memory_limit"):
        icesql.connect(warehouse, memory_limit="1m").sql(
            "SELECT size(collect_list(id)) FROM range(5000000)"
        ).fetchall()
    with pytest.raises(icesql.InvalidError, match="memory_limit"):
        icesql.connect(warehouse, memory_limit="plenty")


def test_a_closed_connection_refuses_work(lake, users, stored):
    lake.sql("BEGIN")
    users.delete()
    lake.close()
    with pytest.raises(icesql.InvalidError, match="connection has ended"):
        users.to_arrow()
    assert stored() == BEFORE
