"""Plays consecutive seeds, a few at a time, and reports on each."""

import shutil
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from threading import Event, Lock

from tests.differential.engines import EngineError, Engines
from tests.differential.runner import DisagreementError, Runner
from tests.differential.scenario import Arrangement, Scenario, Step, Write


@dataclass(frozen=True)
class Options:
    seed: int
    # No new seed starts once either limit is reached. A seed that has started runs to its end.
    statements: float
    minutes: float
    arrangement: Arrangement | None = None
    format_version: int | None = None
    keep_going: bool = False
    jobs: int = 1


@dataclass
class Tally:
    statements: Counter[str] = field(default_factory=Counter)
    errors: Counter[str] = field(default_factory=Counter)
    changes: int = 0
    spark_faults: Counter[str] = field(default_factory=Counter)
    failed_seeds: list[int] = field(default_factory=list)


class Campaign:
    """Each seed has a folder in `directory`, which is kept only if the seed fails."""

    def __init__(self, options: Options, directory: Path) -> None:
        self._options = options
        self._directory = directory
        self._tally = Tally()
        self._lock = Lock()
        self._stop = Event()

    def run(self) -> Tally:
        plans = self._plans()
        with ThreadPoolExecutor(self._options.jobs) as pool:
            try:
                for job in [pool.submit(self._work, plans) for _ in range(self._options.jobs)]:
                    job.result()
            finally:
                self._stop.set()
        return self._tally

    def _plans(self) -> Iterator[tuple[Scenario, list[Step]]]:
        options, planned = self._options, 0
        deadline = time.monotonic() + 60 * options.minutes
        for seed in count(options.seed):
            if planned >= options.statements or time.monotonic() > deadline or self._stop.is_set():
                return
            scenario = Scenario(seed, options.arrangement, options.format_version)
            steps = list(scenario.steps())
            planned += sum(isinstance(step.action, Write) for step in steps)
            yield scenario, steps

    def _work(self, plans: Iterator[tuple[Scenario, list[Step]]]) -> None:
        while True:
            with self._lock:
                plan = next(plans, None)
            if not plan:
                return
            self._play(*plan)

    def _play(self, scenario: Scenario, steps: list[Step]) -> None:
        engines = Engines(self._directory / f"seed-{scenario.seed}", scenario.dialect)
        runner = Runner(engines, scenario.arrangement)
        mode = steps[0].table.mode
        title = f"seed {scenario.seed} ({scenario.arrangement}, {mode}, {scenario.dialect} dialect)"
        try:
            with closing(engines):
                for step in steps:
                    runner.play(step)
                    self._count(step)
        except (DisagreementError, EngineError) as error:
            self._report(title, scenario, engines, str(error)[:6000])
        except Exception:
            # icesql crashed or hung, or Java could not read what it wrote.
            self._report(title, scenario, engines, traceback.format_exc()[-6000:])
        else:
            shutil.rmtree(engines.directory)
            print(f"{title} passed; {self._tally.statements.total()} statements so far", flush=True)
        with self._lock:
            self._tally.spark_faults += runner.spark_faults

    def _count(self, step: Step) -> None:
        with self._lock:
            if isinstance(step.action, Write):
                self._tally.statements[type(step.action.statement).__name__.upper()] += 1
                self._tally.errors.update(sorted(step.action.effect.failures)[:1])
            else:
                self._tally.changes += 1

    def _report(self, title: str, scenario: Scenario, engines: Engines, problem: str) -> None:
        self._tally.failed_seeds.append(scenario.seed)
        if not self._options.keep_going:
            self._stop.set()
        path = engines.directory / "script.sql"
        path.write_text("\n".join(engines.script), encoding="utf-8")
        replay = f"--seed {scenario.seed} --statements 1 --mode {scenario.arrangement}"
        if version := self._options.format_version:
            replay += f" --format-version {version}"
        lines = [
            f"{title} FAILED. Its script began with",
            *(each[:3000] for each in [engines.script[0], "and ended with", *engines.script[-5:]]),
            problem,
            f"Whole script, beside its sources and warehouse: {path}",
            f"Replay: python -m tests.differential {replay}\n",
        ]
        print("\n".join(lines), flush=True)
