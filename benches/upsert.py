"""Times icesql on the `orders` table and prints a Markdown table."""

import argparse
import sys
from itertools import product

from benches.dataset import cached_dataset
from benches.runner import RunError, best_of, run_icesql, run_spark
from benches.workloads import WORKLOADS
from peers.icesql import binary

MODES = ["copy-on-write", "merge-on-read"]
UPSERTS = ["sparse", "incremental", "bulk", "bulk-512m"]
# Below this, the incremental source would hold no existing row.
MIN_ROWS = 1000


def main() -> int:
    """Runs every selected case, and returns 1 if any failed or left the wrong table."""
    options = _parse_arguments()
    dataset = cached_dataset(options.rows)
    if options.build_only:
        return 0

    header = ["Workload", "Mode", "Seconds", "Peak MiB"]
    if options.spark:
        header += ["Spark seconds", "Spark / icesql"]
    _print_row(header)
    _print_row(["-", "-"] + ["-:"] * (len(header) - 2))

    status = 0
    for name, mode in product(options.workload, options.mode):
        workload = WORKLOADS[name]
        cells = [name, mode]
        try:
            ours = best_of(options.runs, run_icesql, dataset, workload, mode)
            cells += [f"{ours.seconds:.2f}", f"{(ours.peak_bytes or 0) / 2**20:.0f}"]
            if options.spark and workload.memory_limit is None:
                spark = best_of(options.runs, run_spark, dataset, workload, mode)
                cells += [f"{spark.seconds:.2f}", f"{spark.seconds / ours.seconds:.1f}x"]
        except RunError as error:
            print(f"{name}, {mode}: {error}", file=sys.stderr)
            cells.append("failed")
            status = 1
        _print_row(cells + [""] * (len(header) - len(cells)))
    return status


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benches.upsert",
        description=__doc__,
        epilog="The environment variable ICESQL names the binary.",
    )
    add = parser.add_argument
    add("--rows", type=int, default=10_000_000, help="rows in the table (default: %(default)s)")
    add(
        "--workload",
        nargs="+",
        choices=[*WORKLOADS, "all"],
        default=UPSERTS,
        help=f"default: {' '.join(UPSERTS)}",
    )
    add("--mode", nargs="+", choices=MODES, default=MODES, help="default: both")
    add("--runs", type=int, default=2, help="runs of each case (default: %(default)s)")
    add("--spark", action="store_true", help="time Spark on the same statements")
    add("--build-only", action="store_true", help="fill the cache and stop")

    options = parser.parse_args()
    if options.rows < MIN_ROWS:
        parser.error(f"--rows must be at least {MIN_ROWS}")
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    if "all" in options.workload:
        options.workload = list(WORKLOADS)
    if not options.build_only:
        try:
            binary()
        except RuntimeError as error:
            parser.error(str(error))
    return options


def _print_row(cells: list[str]) -> None:
    print(f"|{'|'.join(cells)}|", flush=True)


if __name__ == "__main__":
    sys.exit(main())
