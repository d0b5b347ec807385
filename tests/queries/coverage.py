"""Counts the plans that each optimizer rule changes, and those that show each pushdown."""

import re
from collections import Counter
from pathlib import Path

from tests.harness.engines.icesql import IcesqlError
from tests.queries.cases import Case
from tests.queries.subject import Subject

# Rules that need not change the text of any plan.
_SILENT_RULES = (
    # It only checks the plan.
    "SanityCheckPlan",
    # It marks the scans that never yield to the runtime, and ours all do.
    "EnsureCooperative",
    # Our own. It mostly swaps functions for corrected ones of the same names.
    "iceberg_aggregates_and_windows",
)

_UNCHANGED = "SAME TEXT AS ABOVE"
_PUSHDOWNS = {
    "predicate in a Parquet scan": r"DataSourceExec.* predicate=",
    "Parquet pruning predicate": r"DataSourceExec.* pruning_predicate=",
    "limit in a Parquet scan": r"DataSourceExec.* limit=",
    "partitioned hash join": r"HashJoinExec: mode=Partitioned",
    "broadcast hash join": r"HashJoinExec: mode=CollectLeft",
    "nested loop join": r"NestedLoopJoinExec",
}
_PUSHDOWN_RULES = {"aggregate answered from statistics": "aggregate_statistics"}


class Coverage:
    def __init__(self, directory: Path) -> None:
        self._subject = Subject(directory / "explain", "nd-json")
        self._plans = 0
        # In the order in which the rules run. A rule that has changed nothing has a count of 0.
        self._rules: Counter[str] = Counter()
        self._pushdowns = Counter(dict.fromkeys([*_PUSHDOWNS, *_PUSHDOWN_RULES], 0))

    def close(self) -> None:
        self._subject.close()

    def add(self, case: Case) -> None:
        try:
            rows = self._subject.explain(case)
        except (IcesqlError, RuntimeError):
            return
        self._plans += 1
        changed: dict[str, int] = {}
        previous = ""
        for row in rows:
            stage, _, rule = row["plan_type"].partition(" after ")
            # These variants come between a physical plan and the next, which is then never "same".
            if stage.endswith(("_with_stats", "_with_schema")):
                continue
            plan = previous if row["plan"] == _UNCHANGED else row["plan"]
            if rule:
                name = f"{stage.removesuffix('_plan')} {rule}"
                changed[name] = changed.get(name, 0) | (plan != previous)
            previous = plan
        self._rules.update(changed)
        for name, pattern in _PUSHDOWNS.items():
            self._pushdowns[name] += bool(re.search(pattern, previous))
        for name, rule in _PUSHDOWN_RULES.items():
            self._pushdowns[name] += changed.get(f"physical {rule}", 0)

    def idle_rules(self) -> list[str]:
        idle = (name for name, count in self._rules.items() if count == 0)
        return [name for name in idle if name.partition(" ")[2] not in _SILENT_RULES]

    def is_complete(self) -> bool:
        return bool(self._rules) and not self.idle_rules()

    def summary(self) -> str:
        lines = [f"Of {self._plans} plans, each rule changed:"]
        lines += [f"{count:8} {name}" for name, count in self._rules.items()]
        lines.append("The final plans showed:")
        lines += [f"{count:8} {name}" for name, count in self._pushdowns.items()]
        lines.append(f"Rules that changed no plan: {', '.join(self.idle_rules()) or 'none'}")
        return "\n".join(lines)
