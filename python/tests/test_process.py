"""Signals, threads, asyncio, exit, logging and progress."""

import asyncio
import itertools
import logging
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pexpect
import pyarrow as pa
import pytest
from pyiceberg.catalog.memory import InMemoryCatalog

import icesql

ENDLESS = "SELECT sum(id % 7) FROM range(1000000000000)"


def endless_rows(after_some):
    """Calls `after_some` once a write of these rows must be under way."""

    def batches():
        for count in itertools.count():
            if count == 40:
                after_some()
            yield pa.record_batch({"id": pa.array(range(count * 8192, (count + 1) * 8192))})

    return pa.RecordBatchReader.from_batches(pa.schema({"id": "int64"}), batches())


@pytest.fixture
def interrupt():
    """A shell starts its background jobs with SIGINT ignored, and Python then leaves it so."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: os.kill(os.getpid(), signal.SIGINT)
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.parametrize("write", [icesql.Table.append, lambda it, rows: it.upsert(rows, ["id"])])
def test_ctrl_c_cancels_a_write_and_removes_its_files(lake, users, listing, interrupt, write):
    lake.sql("ALTER TABLE users SET TBLPROPERTIES ('write.target-file-size-bytes' = '1000')")
    before = listing()
    with pytest.raises(KeyboardInterrupt) as caught:
        write(users, endless_rows(interrupt))
    assert caught.value.committed is False
    assert listing() == before
    assert users.delete("id = 1").rows_deleted == 1


@pytest.mark.parametrize(
    "read", [icesql.Result.to_arrow, list, lambda it: it.to_reader().read_all()]
)
def test_ctrl_c_from_a_thread_that_runs_meanwhile_cancels_a_query(lake, interrupt, read):
    result = lake.sql(ENDLESS)
    threading.Timer(0.3, interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        read(result)
    assert lake.sql("SELECT 1").fetchall() == [(1,)]


def test_threads_and_pyiceberg_write_at_once_and_lose_nothing(lake, users, catalog, stored):
    lake.sql(
        "ALTER TABLE users SET TBLPROPERTIES"
        " ('commit.retry.min-wait-ms' = '1', 'commit.retry.num-retries' = '50')"
    )
    theirs = catalog.create_table("default.theirs", pa.schema({"id": "int64"}))

    def write(first):
        for key in range(first, first + 5):
            if first == 0:
                theirs.append(pa.table({"id": [key]}))
            else:
                assert users.append(pa.table({"id": [key] * first})).rows_inserted == first

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, [0, 10, 20, 30]))
    assert (len(stored()), len(stored("theirs"))) == (2 + 5 * 60, 5)


def test_a_cancelled_task_cancels_its_write(users, listing):
    async def main():
        started, loop = asyncio.Event(), asyncio.get_running_loop()
        rows = endless_rows(lambda: loop.call_soon_threadsafe(started.set))
        task = asyncio.create_task(icesql.to_thread(users.append, rows))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert listing() == before
        # A plain call works within a running loop too.
        return users.delete("id = 1"), await icesql.to_thread(users.delete)

    before = listing()
    assert [it.rows_deleted for it in asyncio.run(main())] == [1, 1]


def test_exit_rolls_back_and_waits_for_no_statement(users, script, listing):
    before = listing()
    script(f"""
        import threading, time, icesql, pyarrow as pa
        lake, other = icesql.connect("warehouse"), icesql.connect("warehouse")
        lake.sql("BEGIN")
        lake.sql("INSERT INTO users VALUES (3, 'cy', 30)")
        rows = pa.table({{"id": range(100_000)}}).to_reader(10)
        unread = other.sql("SELECT * FROM f", tables={{"f": rows}}).to_reader()
        threading.Thread(target=other.sql({ENDLESS!r}).fetchall, daemon=True).start()
        time.sleep(0.3)
    """)
    assert listing() == before


def test_writes_and_the_engines_warnings_are_logged(lake, users, tmp_path, caplog):
    with InMemoryCatalog("other", warehouse=f"file://{tmp_path}/other") as other:
        other.create_namespace("default")
        file = other.create_table("default.t", pa.schema({"id": "int64"})).metadata_location
    with caplog.at_level(logging.DEBUG, "icesql"):
        users.update(new_values={"name": "hunter2"})
        lake.sql("CALL system.register_table('default.copy', ?)", [file])
    assert "rows_updated=2" in caplog.text
    assert "hunter2" not in caplog.text
    assert any(it.name.startswith("icesql.") and "gc." in it.message for it in caplog.records)


@pytest.mark.parametrize("progress", [True, False])
def test_long_work_shows_a_bar_at_a_terminal(tmp_path, progress):
    code = f"""
import icesql, signal
signal.signal(signal.SIGALRM, lambda *_: exit())
result = icesql.connect(progress={progress}).sql({ENDLESS!r})
signal.alarm(2)
result.fetchall()"""
    shown = pexpect.run(f'{sys.executable} -c "{code}"', cwd=tmp_path, timeout=60).decode()
    assert ("####" in shown and shown.endswith("\r\x1b[K")) if progress else shown == ""


def test_long_work_shows_a_bar_in_a_notebook(users, monkeypatch):
    from IPython.core.interactiveshell import InteractiveShell

    def slow():
        time.sleep(1.5)
        yield pa.record_batch({"id": [3]})

    shell, shown = InteractiveShell.instance(), []
    monkeypatch.setattr(shell, "kernel", object(), raising=False)
    monkeypatch.setattr(
        shell.display_pub, "publish", lambda data, **_: shown.append(data["text/plain"])
    )
    try:
        users.append(pa.RecordBatchReader.from_batches(pa.schema({"id": "int64"}), slow()))
    finally:
        InteractiveShell.clear_instance()
    assert any("#" in it for it in shown)
    assert shown[-1] == ""
