"""The differential tester detects each kind of bug that is injected into icesql's results."""

import json
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from itertools import count, islice

import pytest

from tests.differential import expressions, schema
from tests.differential.dialect import TABLE
from tests.differential.engines import Engines
from tests.differential.runner import DisagreementError, Runner
from tests.differential.scenario import Arrangement, Scenario, Write
from tests.differential.statements import Insert, Merge
from tests.harness.engines.icesql import IcesqlError
from tests.harness.engines.shell import Shell
from tests.harness.tables import java, metadata_json


def steps(seed):
    return Scenario(seed, format_version=3).steps()


@cache
def short_life():
    """Returns steps that soon include an INSERT from a file, a MERGE that inserts, and an error."""
    for seed in count():
        start = list(islice(steps(seed), 6))
        writes = [step.action for step in start if isinstance(step.action, Write)]
        first, *others = writes
        if (
            isinstance(first.statement, Insert)
            and first.source
            and len(first.effect.rows) > 1
            and any(write.effect.failures for write in writes)
            # A reused row id is detectable only while the row that first had it still exists.
            and all(
                len(w.effect.rows) >= len(first.effect.rows)
                for w in others
                if not w.effect.failures
            )
            and any(
                isinstance(w.statement, Merge) and w.effect.inserted and not w.effect.failures
                for w in others
            )
        ):
            return start


@pytest.fixture
def engines(tmp_path):
    with closing(Engines(tmp_path, "spark")) as engines:
        yield engines


def plant(monkeypatch, fault):
    """Makes `fault(run, statements)` stand in for icesql in every write."""
    honest = Shell.run

    def run(self, statements):
        if statements[0].startswith(("COPY", "CREATE TABLE")):
            return honest(self, statements)
        return fault(partial(honest, self), statements)

    monkeypatch.setattr(Shell, "run", run)


def assert_caught(engines, complaint):
    runner = Runner(engines, Arrangement.TWINS)
    with pytest.raises(DisagreementError, match=f"(?s)after icesql on ours.*{complaint}"):
        list(map(runner.play, short_life()))


def test_a_seed_always_gives_the_same_statements():
    def statements(seed):
        return [s.action.statement.sql for s in steps(seed) if isinstance(s.action, Write)]

    assert statements(1) == statements(1) != statements(2)


def test_with_nothing_planted_the_engines_agree(engines):
    runner = Runner(engines, Arrangement.TWINS)
    for step in short_life():
        runner.play(step)


def test_a_lost_row_is_caught(engines, monkeypatch):
    def lose_rows(run, statements):
        return run([each.replace(".parquet'", ".parquet' LIMIT 1") for each in statements])

    plant(monkeypatch, lose_rows)
    assert_caught(engines, r"icesql read \d+ rows, of \d+ expected")


def test_a_swallowed_error_is_caught(engines, monkeypatch):
    def swallow(run, statements):
        try:
            return run(statements)
        except IcesqlError:
            return []

    plant(monkeypatch, swallow)
    assert_caught(engines, "but the statement succeeded")


def test_a_wrong_counter_is_caught(engines, monkeypatch):
    def miscount(run, statements):
        printed = run(statements)
        with metadata_json.edit(engines.lake, "ours") as metadata:
            for snapshot in metadata["snapshots"]:
                snapshot["summary"]["spark.merge-into.num-target-rows-inserted"] = "99"
        return printed

    plant(monkeypatch, miscount)
    assert_caught(engines, "the summary has .*'inserted': 99")


def test_a_reused_row_id_is_caught(engines, monkeypatch):
    def reuse_ids(run, statements):
        with metadata_json.edit(engines.lake, "ours") as metadata:
            metadata["next-row-id"] = min(metadata["next-row-id"], 1)
        return run(statements)

    plant(monkeypatch, reuse_ids)
    assert_caught(engines, r"Lineage\(row_id=")


def test_wrong_metrics_are_caught_by_a_filter_in_spark(engines):
    runner = Runner(engines, Arrangement.TWINS)
    for step in Scenario(1, format_version=2).steps():
        runner.play(step)
        if step.table.rows:
            break
    (uid,) = (column for column in schema.leaves(step.table.schema) if column.sql == schema.UID)
    zero = expressions.constant(0, schema.LONG)
    idle = replace(
        step,
        action=f"ALTER TABLE {TABLE} SET TBLPROPERTIES ('idle' = 'true')",
        icesql_probe=expressions.constant(True, schema.BOOLEAN),
        spark_probe=expressions.compare(expressions.reference("t", uid), ">", zero),
    )
    runner.play(idle)

    claim_all_null(engines.lake.spark, "ours", schema.UID)

    with pytest.raises(DisagreementError, match="spark read 0 rows"):
        runner.play(idle)


def claim_all_null(spark, name, column):
    api, table = java.iceberg(spark), java.load_table(spark, name)
    key = table.schema().findField(column).fieldId()
    files = [task.file() for task in java.to_list(spark, table.newScan().planFiles())]
    table.newDelete().deleteFromRowFilter(api.expressions.Expressions.alwaysTrue()).commit()
    append = table.newAppend()
    for file in files:
        # Only Java's own parser makes a map of `Long`s from Python.
        text = json.loads(api.ContentFileParser.toJson(file, table.spec()))
        counts = {"keys": [key], "values": [file.recordCount()]}
        text |= {"value-counts": counts, "null-value-counts": counts}
        node = api.util.JsonUtil.mapper().readTree(json.dumps(text))
        append.appendFile(api.ContentFileParser.fromJson(node, table.spec()))
    append.commit()
