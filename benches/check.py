"""Verifies a run: DuckDB compares the resulting table with a plain query over the input files."""

from functools import cache
from typing import Any

from duckdb import DuckDBPyConnection

from benches.cache import cache_directory, input_file, starting_table
from benches.cases import Case, Mode
from benches.job import Job, Receipt
from benches.results import Manifests
from benches.shapes import Shape
from benches.workloads import Kind
from tests.harness.engines.duckdb import iceberg_scan, open_duckdb


class WrongResultError(Exception):
    """A run did not do what its case asks."""


def check(job: Job, receipt: Receipt) -> None:
    """Raises unless the rows, the answer and the kinds and order of the files are right."""
    case, workload = job.case, job.case.workload
    inputs = {name: f"'{input_file(case.shape, name)}'" for name in workload.inputs}
    expected = f"({workload.expected.format_map(inputs)})"
    check_rows(case.shape, _scan(job, receipt), expected)
    if workload.kind is Kind.READ:
        answer = _expected_row(f"WITH orders AS {expected} {workload.statement}")
        if receipt.answer != answer:
            raise WrongResultError(f"the answer is {receipt.answer}, not {answer}")
    if receipt.files is None:
        _check_mode(case, _scan(job, receipt))
    if workload.layout.sorted_by:
        files = [str(file) for file in receipt.written if file.suffix == ".parquet"]
        _check_order(files, workload.layout.sorted_by)


def check_untouched(receipt: Receipt) -> None:
    """Raises if a statement that failed left anything in the table's directory."""
    if receipt.written:
        raise WrongResultError(f"a failed statement left {sorted(map(str, receipt.written))}")


def count_manifests(job: Job, receipt: Receipt) -> Manifests | None:
    """Compares the manifests before and after a statement that changed an Iceberg table's rows."""
    if receipt.files is not None or job.case.workload.kind in (Kind.INSERT, Kind.READ):
        return None
    before = _live_files(f"iceberg_scan('{starting_table(job.case).metadata}')")
    after = _live_files(_scan(job, receipt))
    return Manifests(
        *_row(f"""
            SELECT count(*), count(*) FILTER (gone), count(*) FILTER (gone AND intact) FROM (
                SELECT
                    manifest NOT IN (SELECT manifest FROM {after}) AS gone,
                    bool_and(file IN (SELECT file FROM {after})) AS intact
                FROM {before} GROUP BY manifest
            )""")
    )


def check_rows(shape: Shape, found: str, expected: str) -> None:
    """Raises unless two DuckDB relations have the same rows."""
    digest = f"SELECT count(*), sum(hash({', '.join(shape.names)})) FROM "
    theirs, ours = _row(digest + found), _expected_row(digest + expected)
    if theirs != ours:
        raise WrongResultError(f"(rows, sum of row hashes) is {theirs}, not {ours}")


def _check_mode(case: Case, scan: str) -> None:
    """Checks the delete files' format: an engine that ignored the write mode is not comparable."""
    formats = f"SELECT list(DISTINCT format) FILTER (deletes) FROM {_live_files(scan)}"
    found = _row(formats)[0] or []
    only_adds = case.workload.kind in (Kind.INSERT, Kind.READ) and not case.workload.history
    expected = {Mode.MERGE_ON_READ: ["parquet"], Mode.DELETION_VECTORS: ["puffin"]}
    if found != (
        [] if only_adds or case.workload.kind is Kind.COMPACT else expected.get(case.mode, [])
    ):
        raise WrongResultError(f"under {case.mode_label}, the delete files' formats are {found}")


def _check_order(files: list[str], column: str) -> None:
    (descents,) = _row(f"""
        SELECT count(*) FILTER ({column} < previous) FROM (
            SELECT
                {column},
                lag({column}) OVER (PARTITION BY filename ORDER BY file_row_number) AS previous
            FROM read_parquet({files}, filename = true, file_row_number = true)
        )""")
    if descents:
        raise WrongResultError(f"{descents} rows are out of the order of {column}")


def _scan(job: Job, receipt: Receipt) -> str:
    if receipt.files is not None:
        return f"read_parquet({receipt.files})"
    if receipt.metadata:
        return f"iceberg_scan('{receipt.metadata}')"
    return iceberg_scan(job.warehouse, "orders")


def _live_files(scan: str) -> str:
    # Identify files by base name, since engines spell `file:` locations differently.
    return f"""(
        SELECT
            parse_filename(manifest_path) AS manifest,
            parse_filename(file_path) AS file,
            manifest_content = 'DELETE' AS deletes,
            lower(file_format) AS format
        FROM {scan.replace("iceberg_scan", "iceberg_metadata", 1)} WHERE status <> 'DELETED'
    )"""


def _row(query: str) -> tuple[Any, ...]:
    (row,) = _duckdb().execute(query).fetchall()
    return row


_expected_row = cache(_row)


@cache
def _duckdb() -> DuckDBPyConnection:
    duckdb = open_duckdb()
    duckdb.execute(f"SET temp_directory = '{cache_directory() / 'spill'}'")
    # Limit the checker's memory, which would be taken from the engines and the page cache.
    duckdb.execute("SET memory_limit = '4GB'; SET enable_external_file_cache = false")
    return duckdb
