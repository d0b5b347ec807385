"""A forked child goes on working, and leaves its parent's work alone.

These run on the wheel. The tests' usual build includes Ballista, which switches Tokio to locks
whose table of waiting threads is shared by the whole process, and does not survive a fork.
"""

import pytest

pytestmark = pytest.mark.wheel

PRELUDE = """
        import multiprocessing, os, threading, warnings, icesql, pyarrow as pa
        warnings.simplefilter("ignore", DeprecationWarning)
        lake = icesql.connect("warehouse")
        users = lake.table("users")
"""


def test_children_use_the_parents_connection_while_it_is_busy(users, script, stored):
    script(f"""{PRELUDE}
        lake.sql("ALTER TABLE users SET TBLPROPERTIES ('commit.retry.num-retries' = '50')")
        users.append(pa.table({{"id": range(1000, 51_000)}}))

        def read():
            while not done.is_set():
                users.scan("id > 7").to_arrow()

        def write(key):
            report = users.append(pa.table({{"id": [key]}}))
            return report.rows_inserted + len(users.scan("id = 1").fetchall())

        done = threading.Event()
        (reader := threading.Thread(target=read)).start()
        try:
            with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
                assert pool.map_async(write, range(3, 43), 1).get(60) == [2] * 40
        finally:
            done.set()
    """)
    assert len(stored()) == 50_042


def test_a_child_neither_joins_nor_undoes_the_parents_transaction(users, script, stored):
    script(f"""{PRELUDE}
        with lake.transaction():
            users.append(pa.table({{"id": [3]}}))
            if os.fork() == 0:
                try:
                    users.delete()
                except icesql.InvalidError as error:
                    raise SystemExit("parent process" not in str(error))
                raise SystemExit(1)
            assert os.wait()[1] == 0
    """)
    assert len(stored()) == 3
