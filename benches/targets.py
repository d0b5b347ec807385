"""The figures that icesql aims for, and how a set of results compares with them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from benches.cases import MODEST_LIMIT, UNLIMITED, Case, Mode
from benches.results import Cost, Results, cost_of
from benches.roster import ICESQL, OURS, PYTHON_SQL, PYTHON_UPSERT
from benches.workloads import Kind

# Times faster than the fastest peer on `orders`: under copy-on-write, and under merge-on-read.
_ORDERS_SPEEDUPS = {
    "sparse": (10, 1.5),
    "incremental": (3, 1.5),
    "bulk": (3, 3),
    "snapshot": (4, 1.5),
    "column": (10, 1.5),
    "delete": (2, 1.2),
    "load": (2, 2),
}
_OTHER_COPY_ON_WRITE_SPEEDUPS = {"sparse": 5, "incremental": 2}
_SPEEDUPS_OVER_PYICEBERG = {"sparse": 15, "incremental": 30}


@dataclass(frozen=True)
class Figure:
    """A measured value, and the bound on it if there is one."""

    name: str
    value: float
    unit: str = "x"
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool | None:
        """Whether the value is within its bound."""
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most


def speedup(results: Results, case: Case) -> Figure | None:
    """Returns how many times faster icesql is than the fastest peer that finished."""
    ours = cost_of(results, case, ICESQL)
    peers = {
        name: outcome.seconds
        for name, outcome in results[case].items()
        if name not in OURS and isinstance(outcome, Cost)
    }
    if not ours or not peers:
        return None
    fastest = min(peers, key=peers.__getitem__)
    return Figure(fastest, peers[fastest] / ours.seconds, at_least=_speedup_target(case))


def size_ratio(results: Results, case: Case) -> Figure | None:
    """Returns the bytes of our data and delete files relative to Spark's."""
    ours, spark = cost_of(results, case, ICESQL), cost_of(results, case, "spark")
    if not ours or not spark:
        return None
    return Figure("bytes / Spark's", ours.file_bytes / spark.file_bytes, at_most=1.15)


def further_figures(results: Results, case: Case) -> Iterator[Figure]:
    """Yields the figures that compare icesql with itself or with a fixed bound."""
    ours = cost_of(results, case, ICESQL)
    if not ours:
        return
    if ours.floor_seconds:
        yield Figure("floor", ours.floor_seconds, " s")
        if faster := speedup(results, case):
            yield Figure("fastest peer / floor", faster.value * ours.seconds / ours.floor_seconds)
    modest = case.limit == MODEST_LIMIT
    if modest:
        yield Figure("peak", ours.peak_bytes / 1e9, " GB", at_most=1)
    unlimited = cost_of(results, replace(case, limit=UNLIMITED), ICESQL)
    if unlimited and case.limit != UNLIMITED:
        slowdown = ours.seconds / unlimited.seconds
        yield Figure("time / unlimited", slowdown, at_most=2 if modest else None)

    spark = cost_of(results, replace(case, limit=UNLIMITED), "spark")
    if spark and modest and case.workload.kind is Kind.COMPACT:
        yield Figure("Spark's time / time", spark.seconds / ours.seconds, at_least=4)

    if case.workload.history and case.workload.kind is Kind.READ:
        for other in results:
            same_table = replace(other, workload=case.workload) == case
            clean = other.workload.kind is Kind.READ and not other.workload.history
            if same_table and clean and (cost := cost_of(results, other, ICESQL)):
                yield Figure("time / clean table", ours.seconds / cost.seconds, at_most=1.3)

    if case.shape.name == "many-files" and (manifests := ours.manifests):
        name = f"untouched manifests among the {manifests.rewritten} rewritten"
        yield Figure(f"{name}, of {manifests.before}", manifests.needlessly, "", at_most=0)

    if tenth := cost_of(results, case.resized(case.shape.rows // 10), ICESQL):
        sparse = case.workload.name == "sparse" and case.mode is not Mode.COPY_ON_WRITE
        bound = (3 if sparse else 12) if modest else None
        yield Figure("time / a tenth of the rows", ours.seconds / tenth.seconds, at_most=bound)
        yield Figure("peak / a tenth of the rows", ours.peak_bytes / tenth.peak_bytes)


def python_figures(results: Results, case: Case) -> Iterator[Figure]:
    """Yields the figures that compare the Python package with the shell and with PyIceberg."""
    shell, sql, upsert, pyiceberg = (
        cost_of(results, case, name) for name in (ICESQL, PYTHON_SQL, PYTHON_UPSERT, "pyiceberg")
    )
    if shell and sql:
        yield Figure(f"{PYTHON_SQL} / the shell", sql.seconds / shell.seconds, at_most=1.1)
    if shell and upsert:
        yield Figure(f"{PYTHON_UPSERT} / the shell", upsert.seconds / shell.seconds)
    if pyiceberg and upsert:
        is_orders = case.shape.name == "orders"
        bound = _SPEEDUPS_OVER_PYICEBERG.get(case.workload.name) if is_orders else None
        name = f"pyiceberg / {PYTHON_UPSERT}"
        yield Figure(name, pyiceberg.seconds / upsert.seconds, at_least=bound)


def _speedup_target(case: Case) -> float | None:
    name, copies = case.workload.name, case.mode is Mode.COPY_ON_WRITE
    if case.shape.name == "80-columns" or name == "read-clean":
        return None
    if case.shape.name == "many-files":
        return None if copies else 1
    if case.shape.name != "orders":
        return _OTHER_COPY_ON_WRITE_SPEEDUPS.get(name, 1) if copies else 1
    if case.workload.reads_text:
        return 1.5
    if name in _ORDERS_SPEEDUPS and case.mode.format_version == 2:
        return _ORDERS_SPEEDUPS[name][0 if copies else 1]
    return 1
