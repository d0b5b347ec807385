"""What each reply of a REST catalog, or the lack of one, does to a commit."""

import json
import subprocess
from contextlib import closing
from dataclasses import replace
from threading import Event

import pytest

from tests.harness.engines.icesql import IcesqlError
from tests.harness.engines.shell import Shell
from tests.harness.mocks.faults import Fault, afterwards, cut_short, instead
from tests.harness.mocks.messages import DROPPED, Reply
from tests.harness.mocks.proxy import proxy
from tests.harness.mocks.rest import edit_config, error, is_commit, is_load
from tests.harness.mocks.table import AFTER, BEFORE, Counters

UNKNOWN = "may or may not have happened"
UNCLEAR = {
    "500": error(500, "oops", "CommitStateUnknownException"),
    "502": Reply(502, {"content-type": "text/html"}, b"<h1>Bad Gateway</h1>"),
    "503": error(503, "no Retry-After, so perhaps carried out"),
    "504": Reply(504),
    "lost": DROPPED,
}


@pytest.fixture
def table(tmp_path, s3, rest):
    return Counters(tmp_path, s3 | rest)


@pytest.fixture
def front(rest):
    # With idempotency keys, a client would be right to send a commit again.
    no_keys = edit_config(lambda config: config.pop("idempotency-key-lifetime", None))
    with proxy(rest["uri"], no_keys) as mock:
        yield mock


@pytest.fixture
def shell(table, front):
    return table.shell({"uri": front.url})


def commits(mock):
    return [each for each in mock.exchanges if is_commit(each.request)]


def test_a_commit_that_came_second_is_tried_again(table, front, shell):
    def rival_first(request, behind):
        table.shell().sql(f"INSERT INTO {table.name} VALUES (9, 90)")
        return behind(request)

    front.layers.append(Fault(is_commit, rival_first, times=1))
    shell.sql(table.merge)
    assert [each.reply.status for each in commits(front)] == [409, 200]
    assert table.rows() == AFTER | {9: 90}


def test_a_409_is_tried_again_though_the_table_has_not_changed(table, front, shell):
    conflict = error(409, "busy", "CommitFailedException")
    front.layers.append(Fault(is_commit, instead(conflict), times=2))
    shell.sql(table.merge)
    assert [each.reply.status for each in commits(front)] == [409, 409, 200]
    assert table.rows() == AFTER


@pytest.mark.parametrize("status", [429, 503])
def test_a_commit_is_sent_again_when_retry_after_says(table, front, shell, status):
    busy = replace(error(status, "slow down"), headers={"retry-after": "1"})
    front.layers.append(Fault(is_commit, instead(busy), times=1))
    shell.sql(table.merge)
    first, second = commits(front)
    assert second.request.body == first.request.body
    assert second.start - first.end >= 1
    assert table.rows() == AFTER


@pytest.mark.parametrize(
    "reply", [error(429, "slow down"), UNCLEAR["503"], DROPPED], ids=["429", "503", "lost"]
)
def test_a_load_is_sent_again(table, front, shell, reply):
    front.layers.append(fault := Fault(is_load, instead(reply), times=2))
    shell.sql(table.merge)
    assert fault.hits == 2
    assert table.rows() == AFTER


@pytest.mark.parametrize("status", [400, 403])
def test_a_refused_commit_leaves_no_file(table, front, shell, status):
    objects = table.objects()
    front.layers.append(Fault(is_commit, instead(error(status, "not on a Friday"))))
    with pytest.raises(IcesqlError, match="not on a Friday") as raised:
        shell.sql(table.merge)
    assert UNKNOWN not in str(raised.value)
    assert len(commits(front)) == 1
    assert (table.rows(), table.objects()) == (BEFORE, objects)


@pytest.mark.parametrize(
    ("reply", "status"), [(error(409, "busy", "CommitFailedException"), 6), (UNCLEAR["504"], 7)]
)
def test_the_exit_status_tells_whether_to_run_again(table, front, shell, reply, status):
    front.layers.append(Fault(is_commit, instead(reply)))
    command = shell.command("--conf", "iceberg.max_reruns=0", "-c", table.merge)
    assert subprocess.run(command, capture_output=True).returncode == status
    assert table.rows() == BEFORE


@pytest.mark.parametrize(
    "layer", [*map(afterwards, UNCLEAR.values()), cut_short], ids=[*UNCLEAR, "cut-short"]
)
def test_a_commit_that_landed_succeeds_once(table, front, shell, layer):
    front.layers.append(Fault(is_commit, layer))
    shell.sql(table.merge)
    assert len(commits(front)) == 1
    assert table.rows() == AFTER


def test_a_commit_that_landed_is_found_under_a_later_one(table, front, shell):
    def buried(request, behind):
        behind(request)
        table.shell().sql(f"INSERT INTO {table.name} VALUES (9, 90)")
        return DROPPED

    front.layers.append(Fault(is_commit, buried))
    shell.sql(table.merge)
    assert len(commits(front)) == 1
    assert table.rows() == AFTER | {9: 90}


def test_a_commit_that_landed_is_found_when_its_reply_times_out(table, front):
    finished = Event()

    def stall(request, behind):
        behind(request)
        finished.wait()
        return DROPPED

    front.layers.append(fault := Fault(is_commit, stall))
    try:
        table.shell({"uri": front.url, "rest.client.socket-timeout-ms": "2000"}).sql(table.merge)
    finally:
        finished.set()
    assert fault.hits == 1
    assert table.rows() == AFTER


@pytest.mark.parametrize("reply", UNCLEAR.values(), ids=UNCLEAR)
def test_a_commit_that_is_not_found_is_unknown_and_can_still_land(table, front, shell, reply):
    front.layers.append(Fault(is_commit, instead(reply), times=1))
    with pytest.raises(IcesqlError, match=UNKNOWN) as raised:
        shell.sql(table.merge)
    (commit,) = commits(front)
    updates = json.loads(commit.request.body)["updates"]
    (snapshot,) = [each["snapshot"] for each in updates if each["action"] == "add-snapshot"]
    assert str(snapshot["snapshot-id"]) in str(raised.value)
    assert table.rows() == BEFORE

    assert front.answer(commit.request).status == 200
    assert table.rows() == AFTER


def test_a_commit_that_landed_is_unknown_if_the_catalog_then_refuses_to_say(table, front, shell):
    def last_words(request, behind):
        behind(request)
        front.layers.insert(0, instead(error(403, "closed")))
        return DROPPED

    front.layers.append(Fault(is_commit, last_words))
    with pytest.raises(IcesqlError, match=UNKNOWN):
        shell.sql(table.merge)
    assert table.rows() == AFTER


def test_a_create_that_landed_succeeds(table, front, shell):
    front.layers.append(Fault(is_commit, afterwards(DROPPED)))
    shell.sql(table.create("new"))
    assert len(commits(front)) == 1
    assert table.rows("new") == BEFORE


def test_a_transaction_of_two_tables_that_landed_succeeds(table, front, shell):
    table.shell().sql(table.create("other"))
    front.layers.append(Fault(is_commit, afterwards(DROPPED)))
    with closing(Shell(shell)) as running:
        running.run(
            ["BEGIN", table.merge, f"UPDATE {table.namespace}.other SET n = n + 1", "COMMIT"]
        )
    assert [each.request.path for each in commits(front)] == ["/v1/transactions/commit"]
    assert (table.rows(), table.rows("other")) == (AFTER, {1: 11, 2: 21})
