"""When a cluster fails, a statement commits once or not at all, and no secret is shown."""

import base64
import re
import signal
import subprocess
import time
from contextlib import contextmanager
from threading import Event, Lock

import pytest

from tests.catalogs.test_cluster import Accounts
from tests.harness.engines.icesql import ERROR_STATUSES, Icesql, IcesqlError, parse_rows, refusal
from tests.harness.mocks.documents import xml_error
from tests.harness.mocks.faults import Fault, afterwards
from tests.harness.mocks.listener import listener
from tests.harness.mocks.proxy import proxy
from tests.harness.servers.cluster import cluster
from tests.harness.servers.process import HOST, closed_port

pytestmark = pytest.mark.slow

PATIENCE_SECONDS = 45
# These flags make the scheduler detect a lost executor within seconds.
IMPATIENT = ["--executor-timeout-seconds=4", "--expire-dead-executor-interval-seconds=1"]


def lists(request):
    """Matches the first request of each task that needs the target's files."""
    return request.method == "GET" and request.path.endswith("/listing")


def ends(request):
    """Matches the last request of each task that has written files."""
    return request.method in ("GET", "HEAD") and request.path.endswith("/open")


def stores_data(request):
    return request.method == "PUT" and "/data/part" in request.path


# For each stage, the request that its two tasks make, and how many earlier tasks have made it.
STAGES = {"spool": (ends, 0), "scan": (lists, 0), "join": (lists, 2), "write": (ends, 2)}


class Gate:
    """A proxy layer that blocks the tasks of one stage until `opened` is set.

    An executor has one task slot, so once `full` is set, each of the two executors has a task
    there.
    """

    def __init__(self, stage, free):
        self._matches, self._earlier, self._free = *STAGES[stage], free
        self._seen, self._lock = 0, Lock()
        self.full, self.opened = Event(), Event()

    def __call__(self, request, behind):
        reply = behind(request)
        if self._matches(request):
            with self._lock:
                self._seen += 1
                nth = self._seen - self._earlier
            if nth == 2:
                self.full.set()
            if nth > self._free:
                self.opened.wait()
        return reply


@contextmanager
def merging(table, servers, stage, free=0):
    """Yields the client of a MERGE that is held in `stage`, and a function that lets it end.

    The first `free` tasks of the stage are not held.
    """
    gate, pipe = Gate(stage, free), subprocess.PIPE
    arguments = table.arguments(servers, table.merge(table.source()))
    with proxy(table.properties["s3.endpoint"], gate) as store:
        command = table.shell({"s3.endpoint": store.url}).command(*arguments)
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, encoding="utf-8"
        ) as client:

            def finish():
                gate.opened.set()
                return client.communicate(timeout=PATIENCE_SECONDS)

            try:
                assert gate.full.wait(PATIENCE_SECONDS), f"no two tasks came to the {stage}"
                yield client, finish
            finally:
                gate.opened.set()
                client.kill()


def eventually(holds):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture(scope="module")
def servers():
    with cluster(2, "--log-level-setting=debug") as started:
        yield started


@pytest.mark.parametrize(
    ("stage", "mode"),
    [
        ("spool", "copy-on-write"),
        ("scan", "merge-on-read"),
        ("join", "copy-on-write"),
        ("write", "copy-on-write"),
        ("write", "merge-on-read"),
    ],
)
def test_the_other_executor_takes_over_from_a_killed_one(s3, tmp_path, stage, mode):
    table = Accounts(tmp_path, s3, 2, mode)
    with (
        cluster(scheduler_flags=IMPATIENT) as servers,
        merging(table, servers, stage) as (client, finish),
    ):
        # In the write stage files must exist already, so that cleanup is tested.
        assert stage != "write" or any("/data/part" in each for each in table.strays())
        servers.executors[0].kill()
        printed, errors = finish()
    assert client.returncode == 0, errors
    assert parse_rows(printed) == [table.merge_model()]
    table.check()
    assert len(table.load().snapshots()) == 3


def test_a_join_that_had_finished_and_runs_again_counts_once(s3, tmp_path):
    table = Accounts(tmp_path, s3)
    with (
        cluster(scheduler_flags=IMPATIENT) as servers,
        merging(table, servers, "join", free=1) as (client, finish),
    ):

        def has_joined(nth):
            log = (servers.directory / f"executor{nth}.log").read_text()
            return re.search(r"Finished task : \[TID \d+ \w+/3\.", log) is not None

        eventually(lambda: has_joined(0) or has_joined(1))
        servers.executors[1 if has_joined(0) else 0].kill()
        printed, errors = finish()
    assert client.returncode == 0, errors
    assert parse_rows(printed) == [table.merge_model()]
    table.check()


@pytest.mark.parametrize(("lost", "cause"), [("executors", "no executor"), ("scheduler", "sched")])
def test_losing_the_cluster_leaves_the_table_untouched(s3, tmp_path, lost, cause):
    table = Accounts(tmp_path, s3)
    before = table.stored()
    with (
        cluster(scheduler_flags=IMPATIENT) as servers,
        merging(table, servers, "write") as (client, finish),
    ):
        for process in servers.executors if lost == "executors" else [servers.scheduler]:
            process.kill()
        _, errors = finish()
    assert client.returncode in ERROR_STATUSES
    assert cause in errors
    assert table.stored() == before


@pytest.mark.parametrize("stage", ["spool", "write"])
def test_ctrl_c_cancels_the_job_and_removes_its_files(servers, s3, tmp_path, stage):
    table = Accounts(tmp_path, s3)
    before = table.stored()
    with merging(table, servers, stage) as (client, finish):
        client.send_signal(signal.SIGINT)
        client.wait(PATIENCE_SECONDS)
        assert "interrupted" in finish()[1]
        assert table.stored() == before
        eventually(lambda: all(job["status"] != "Running" for job in servers.json("jobs")))

    # Both slots are free again.
    with merging(table, servers, stage) as (_, finish):
        assert parse_rows(finish()[0]) == [table.merge_model()]
    table.check()


def test_a_task_that_the_store_fails_counts_once(servers, s3, tmp_path):
    table = Accounts(tmp_path, s3)
    # The store's client does not try this again, so it is the task that runs twice.
    fault = Fault(stores_data, afterwards(xml_error(400, "BadDigest")), times=1)
    arguments = table.arguments(servers, table.merge(table.source()))
    with proxy(s3["s3.endpoint"], fault) as store:
        printed = table.shell({"s3.endpoint": store.url}).run(*arguments)
    assert fault.hits == 1
    assert parse_rows(printed) == [table.merge_model()]
    table.check()


def test_no_secret_is_shown(servers, s3, tmp_path):
    table, secret = Accounts(tmp_path, s3), s3["s3.secret-access-key"].encode()
    merge, query = table.merge(table.source()), f"SELECT sum(n) FROM {table.name}"
    explained = (f"EXPLAIN {how}VERBOSE {it}" for how in ("", "ANALYZE ") for it in (merge, query))
    shown = [str(table.run(servers, *explained, f"OPTIMIZE {table.name}"))]

    refusal = Fault(stores_data, afterwards(xml_error(403, "AccessDenied")))
    with proxy(s3["s3.endpoint"], refusal) as store:
        shell = table.shell({"s3.endpoint": store.url})
        with pytest.raises(IcesqlError, match="AccessDenied") as refused:
            shell.run(*table.arguments(servers, merge))
    shown += [str(refused.value), servers.logs(), *map(servers.api, ("jobs", "executors", "state"))]
    views = ["", "/config", "/dot", "/stages", "/stages?plan_format=metrics"]
    shown += [servers.api(f"job/{job}{view}") for job in servers.jobs() for view in views]

    text = "\n".join(shown)
    assert "DEBUG" in text
    assert f"WriteChanges: table={table.name}" in text
    # An encoded plan would show as a list of bytes, in hex or in Base64.
    forms = [secret.decode(), ", ".join(map(str, secret)), secret.hex()]
    forms += [base64.b64encode(secret[skip:])[:8].decode() for skip in range(3)]
    assert [form for form in forms if form in text] == []


def refusal_of(url, directory):
    create = "CREATE TABLE t AS SELECT 1 AS id"
    return refusal(Icesql(directory).command("--ballista", url, "-c", create), PATIENCE_SECONDS)


def test_a_scheduler_without_executors(files, tmp_path):
    table = Accounts(tmp_path, files)
    before = table.stored()
    with cluster(0) as servers:
        arguments = table.arguments(servers, table.merge(table.source()))
        assert "no executor" in refusal(table.shell().command(*arguments), PATIENCE_SECONDS)
    assert table.stored() == before


def test_a_closed_port(tmp_path):
    with closed_port() as port:
        message = refusal_of(f"df://{HOST}:{port}", tmp_path)
    assert f"scheduler at {HOST}:{port}" in message
    assert "refused" in message


def test_a_server_of_another_protocol(tmp_path):
    with listener(b"SSH-2.0-other\r\n") as port:
        assert f"scheduler at {HOST}:{port}" in refusal_of(f"df://{HOST}:{port}", tmp_path)


@pytest.mark.parametrize("url", ["{}", "http://{}", "df://{}x", "df://{}/path"])
def test_a_malformed_url(tmp_path, url):
    with closed_port() as port:
        assert "df://HOST:PORT" in refusal_of(url.format(f"{HOST}:{port}"), tmp_path)
