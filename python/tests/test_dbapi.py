"""PEP 249: the compliance suite, and what it leaves open."""

from decimal import Decimal

import dbapi20
import pytest

from icesql import dbapi


class TestCompliance(dbapi20.DatabaseAPI20Test):
    driver = dbapi
    # There are no stored procedures that return values.
    lower_func = None

    @pytest.fixture(autouse=True)
    def _in_a_new_warehouse(self, warehouse):
        self.connect_args = (warehouse,)

    # The suite leaves these two for each driver to write.
    def test_nextset(self):
        assert not hasattr(self._connect().cursor(), "nextset")

    def test_setoutputsize(self):
        cursor = self._connect().cursor()
        cursor.setoutputsize(1)
        assert cursor.execute("SELECT 'whole'").fetchall() == [("whole",)]


@pytest.fixture
def connection(warehouse, users):
    return dbapi.connect(warehouse)


def test_nothing_commits_before_commit(connection, stored):
    cursor = connection.cursor()
    assert cursor.execute("DELETE FROM users").rowcount == 2
    connection.rollback()
    with connection:
        cursor.execute("UPDATE users SET n = :n WHERE id = :id", {"n": 0, "id": 1})
        assert cursor.execute("SELECT sum(n) FROM users").fetchone() == (20,)
        assert stored()[0] == (1, "ada", 10)
    cursor.execute("DELETE FROM users")
    connection.close()
    assert stored() == [(1, "ada", 0), (2, "bob", 20)]


def test_autocommit(warehouse, users, stored):
    dbapi.connect(warehouse, autocommit=True).cursor().execute("DELETE FROM users")
    assert stored() == []


def test_many_rows_make_one_file(connection, stored, listing):
    rows, before = [(key, None if key % 2 else "?", key) for key in range(3, 500)], listing()
    with connection:
        assert (
            connection.cursor().executemany("INSERT INTO users VALUES (?, ?, ?)", rows).rowcount
            == 497
        )
    assert sorted(stored())[2:] == rows
    assert sum(it.suffix == ".parquet" for it in listing() - before) == 1


def test_a_value_is_not_converted_to_another_rows_type(connection, stored):
    values = [2**53 + 1, 1.0, Decimal("2")]
    with connection:
        connection.cursor().executemany("INSERT INTO users (id) VALUES (?)", zip(values))
    assert sorted(row[0] for row in stored()) == [1, 1, 2, 2, 2**53 + 1]


def test_errors_have_the_peps_classes(connection):
    cursor = connection.cursor()
    with pytest.raises(dbapi.ProgrammingError, match="nobody"):
        cursor.execute("SELECT * FROM nobody")
    with pytest.raises(dbapi.DataError):
        cursor.execute("SELECT n / (id - 1) FROM users").fetchall()
    with pytest.raises(dbapi.ProgrammingError):
        cursor.fetchall()


@pytest.mark.parametrize(
    ("of", "values", "expected"),
    [
        ("DOUBLE", [Decimal("1E-20"), Decimal("1E+30")], [1e-20, 1e30]),
        ("STRING", [Decimal("1.5"), Decimal("2.125"), None], ["1.5", "2.125", None]),
        ("ARRAY<BIGINT>", [[2**53 + 1], [2.0]], [[2**53 + 1], [2]]),
    ],
)
def test_no_row_of_many_changes_another(warehouse, stored, of, values, expected):
    with dbapi.connect(warehouse) as connection:
        cursor = connection.cursor().execute(f"CREATE TABLE t (id INT, v {of})")
        cursor.executemany("INSERT INTO t VALUES (?, ?)", enumerate(values))
    assert stored("t") == list(enumerate(expected))
