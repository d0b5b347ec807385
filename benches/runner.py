"""Runs a case in one engine, from the same files each time, and checks every run."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import duckdb

from benches.cache import cache_directory, starting_table
from benches.cases import TIGHT_LIMIT, UNLIMITED, Case
from benches.check import WrongResultError, check, check_untouched, count_manifests
from benches.engines import icesql
from benches.floor import measure_floor
from benches.job import Job, Receipt
from benches.results import Cost, Outcome, Unfinished, best
from benches.roster import Peer
from benches.warehouse import check_out
from benches.watch import Caps, StoppedError
from benches.worker import Worker, WorkerError
from tests.harness.engines.icesql import OUT_OF_MEMORY, IcesqlError

_WARM_UP_ROWS = 20_000
# icesql gets this multiple of the peers' time cap, since its cap only has to catch a hang.
_ICESQL_PATIENCE = 10
_NAMES_THE_LIMIT = re.compile(r"memory[-_]limit|(?<![\w-])-m\b")
_FAILURES = (WrongResultError, WorkerError, IcesqlError, duckdb.Error)


@dataclass(frozen=True)
class Method:
    """How cases are run. With `check_only`, one process per peer runs all cases, unwarmed."""

    runs: int
    caps: Caps
    check_only: bool
    floor: bool

    def warm_up(self, case: Case) -> Case | None:
        """Returns what a peer runs untimed before `case`."""
        return None if self.check_only else case.resized(min(case.shape.rows, _WARM_UP_ROWS))


class _RefusedError(Exception):
    """icesql failed cleanly under the tight memory limit, which is allowed."""


class Runner:
    """Runs cases, and owns the peers' worker processes."""

    def __init__(self, method: Method) -> None:
        self._method = method
        self._workers: dict[Peer, Worker] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers.values():
            worker.close()

    def run_icesql(self, case: Case) -> Outcome:
        """Measures icesql."""
        caps = replace(self._method.caps, seconds=self._method.caps.seconds * _ICESQL_PATIENCE)
        try:
            floor = self._method.floor and case.limit == UNLIMITED
            return self._best_of_runs(case, lambda job: _run_icesql(job, caps), floor=floor)
        except _RefusedError:
            return Unfinished("refused, naming the limit", failed=False)
        except StoppedError as error:
            return Unfinished(str(error), failed=True)
        except _FAILURES as error:
            return _failure(error)

    def run_peer(self, case: Case, peer: Peer) -> Outcome:
        """Measures a peer, in a new process so that its peak is this case's."""
        worker = self._workers.pop(peer, None) or Worker(peer.module, cache_directory())

        def run(job: Job) -> tuple[Receipt, int]:
            return worker.call("run", job, caps=self._method.caps), worker.peak_bytes()

        try:
            if small := self._method.warm_up(case):
                with starting_table(small).lent_to_peer(), _job(small) as job:
                    run(job)
            with starting_table(case).lent_to_peer():
                cost = self._best_of_runs(case, run)
            if self._method.check_only:
                self._workers[peer] = worker
            return cost
        except StoppedError as error:
            return Unfinished(str(error), failed=self._method.check_only)
        except _FAILURES as error:
            return _failure(error)
        finally:
            if peer not in self._workers:
                worker.close()

    def _best_of_runs(
        self, case: Case, run: Callable[[Job], tuple[Receipt, int]], *, floor: bool = False
    ) -> Cost:
        costs = []
        for _ in range(self._method.runs):
            with _job(case) as job:
                if not self._method.check_only:
                    # An engine that syncs its files must not pay for earlier writes.
                    os.sync()
                receipt, peak_bytes = run(job)
                check(job, receipt)
                floor_seconds = measure_floor(job, receipt) if floor else None
                costs.append(replace(_cost(job, receipt, peak_bytes), floor_seconds=floor_seconds))
        return best(costs)


@contextmanager
def _job(case: Case) -> Iterator[Job]:
    # Use the cache's disk, since the system's temporary directory may be a tmpfs.
    with TemporaryDirectory(prefix="run-", dir=cache_directory()) as directory:
        yield check_out(case, Path(directory))


def _run_icesql(job: Job, caps: Caps) -> tuple[Receipt, int]:
    receipt, ended = icesql.run(job, caps)
    if ended.code == OUT_OF_MEMORY and job.case.limit == TIGHT_LIMIT:
        if not _NAMES_THE_LIMIT.search(ended.stderr):
            raise WrongResultError(f"the message does not name the limit: {ended.stderr}")
    elif ended.code != 0:
        raise WrongResultError(f"icesql ended with {ended.code}: {ended.stderr}")
    if ended.spill_files:
        raise WrongResultError(f"spill files are left: {ended.spill_files}")
    if ended.code != 0:
        check_untouched(receipt)
        raise _RefusedError
    return receipt, ended.peak_bytes


def _cost(job: Job, receipt: Receipt, peak_bytes: int) -> Cost:
    sizes = [
        size for file, size in receipt.written.items() if file.suffix in (".parquet", ".puffin")
    ]
    return Cost(
        seconds=receipt.seconds,
        peak_bytes=peak_bytes,
        file_bytes=sum(sizes),
        files=len(sizes),
        metadata_bytes=sum(receipt.written.values()) - sum(sizes),
        manifests=count_manifests(job, receipt),
    )


def _failure(error: Exception) -> Unfinished:
    print(error, file=sys.stderr)
    return Unfinished("failed", failed=True)
