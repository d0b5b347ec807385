"""The expression tester's command line. Exits with 1 if an answer differs from Spark's."""

import argparse
import re
import shelve
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from random import Random

from tests.spark_sql.departures import is_departure
from tests.spark_sql.engines import Engines
from tests.spark_sql.examples import built_functions, read_examples
from tests.spark_sql.judge import Verdict, describe, judge
from tests.spark_sql.random_queries import Queries
from tests.spark_sql.values import ZONES

# Refusing everything would never differ.
_REFUSED_SHARE_LIMIT = 0.05


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m tests.spark_sql",
        description="Runs random expressions on Spark and on the icesql that ICESQL names.",
    )
    add = parser.add_argument
    add("--seed", type=int, default=1, help="the first seed; each is one expression (default: 1)")
    add("--expressions", type=int, default=1000, help="how many to run (default: 1000)")
    add("--matching", type=re.compile, metavar="REGEX", help="run only the queries that match")
    add("--show", type=Verdict, nargs="+", default=[], help="also print these verdicts' queries")
    add("--answers", metavar="FILE", help="keep Spark's answers here, to spare it the next run")
    return parser.parse_args()


def _run(engines: Engines, given: argparse.Namespace) -> Counter[Verdict]:
    built = built_functions(engines.warehouse)
    queries = Queries(it for it in read_examples(engines.spark) if it.function in built)
    verdicts = Counter[Verdict]()
    for seed in range(given.seed, given.seed + given.expressions):
        random = Random(seed)
        query, zone = queries.draw(random), random.choice(ZONES)
        if given.matching and not given.matching.search(query):
            continue
        try:
            answers = engines.ask(query, zone)
            verdict, report = judge(query, answers), describe(query, answers)
            if verdict is Verdict.DIFFERED and is_departure(engines, query, zone, answers):
                verdict = Verdict.DEPARTED
        except RuntimeError as crash:
            verdict, report = Verdict.DIFFERED, f"{query}\n  {crash}"
        verdicts[verdict] += 1
        if verdict is Verdict.DIFFERED or verdict in given.show:
            print(f"-- {verdict}: seed {seed}, in {zone}\n{report}", flush=True)
    return verdicts


def main() -> int:
    given, started = _parse(), time.monotonic()
    with ExitStack() as stack:
        warehouse = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        recorded = stack.enter_context(shelve.open(given.answers)) if given.answers else None
        verdicts = _run(stack.enter_context(closing(Engines(warehouse, recorded))), given)
    print(f"{verdicts.total()} expressions in {time.monotonic() - started:.0f} s")
    for verdict in Verdict:
        print(f"{verdicts[verdict]:8} {verdict}")
    refuses_few = verdicts[Verdict.REFUSED] < _REFUSED_SHARE_LIMIT * verdicts[Verdict.AGREED]
    has_passed = refuses_few and not verdicts[Verdict.DIFFERED]
    print("passed" if has_passed else "FAILED")
    return 0 if has_passed else 1


if __name__ == "__main__":
    sys.exit(main())
