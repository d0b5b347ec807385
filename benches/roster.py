"""The peers (the engines that icesql is compared with), and the cases that each can run."""

from collections.abc import Callable
from dataclasses import dataclass

from benches.cases import UNLIMITED, Case, Mode
from benches.workloads import Kind

ICESQL = "icesql"
# The Python package, timed as a peer is: on the shell's statement, and on PyIceberg's call.
PYTHON_SQL, PYTHON_UPSERT = "icesql-sql", "icesql-upsert"
OURS = (ICESQL, PYTHON_SQL, PYTHON_UPSERT)


@dataclass(frozen=True)
class Peer:
    """An engine that we are compared with."""

    name: str
    can_run: Callable[[Case], bool]

    @property
    def module(self) -> str:
        """The module whose `run` takes a job."""
        return f"benches.engines.{self.name.replace('-', '_')}"

    def runs(self, case: Case) -> bool:
        """Whether the peer is measured on `case`."""
        takes_source = self.name in ("duckdb", PYTHON_SQL) or not case.workload.reads_text
        return case.limit == UNLIMITED and takes_source and self.can_run(case)


def _spark(case: Case) -> bool:
    return case.workload.kind is not Kind.READ


def _sail(case: Case) -> bool:
    if case.workload.kind in (Kind.UPDATE, Kind.DELETE):
        return case.mode is not Mode.MERGE_ON_READ
    return case.workload.kind not in (Kind.READ, Kind.COMPACT)


def _pyiceberg(case: Case) -> bool:
    if case.workload.kind is Kind.INSERT:
        return case.mode.format_version == 2 and not case.workload.layout.sorted_by
    return case.mode is Mode.COPY_ON_WRITE and case.workload.kind is not Kind.UPDATE


def _delta_rs(case: Case) -> bool:
    # Delta has no bucket transform, and a load without partitions is less work.
    if case.workload.kind is Kind.INSERT:
        return case.mode.format_version == 2 and not case.workload.layout.partitioning
    return case.mode is Mode.COPY_ON_WRITE


def _duckdb(case: Case) -> bool:
    if case.workload.kind is Kind.COMPACT:
        return False
    return case.mode is not Mode.COPY_ON_WRITE and not case.workload.layout.sorted_by


PEERS = {
    peer.name: peer
    for peer in [
        Peer(PYTHON_SQL, lambda _: True),
        Peer(PYTHON_UPSERT, lambda case: case.workload.kind is Kind.UPSERT),
        Peer("spark", _spark),
        Peer("sail", _sail),
        Peer("pyiceberg", _pyiceberg),
        Peer("delta-rs", _delta_rs),
        Peer("duckdb", _duckdb),
    ]
}
