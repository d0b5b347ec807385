"""Runs a job's statement through the Python package. The time includes opening the catalog."""

from benches.job import Job, Receipt, metered
from benches.workloads import Kind
from tests.harness.engines.package import use_package


def run(job: Job) -> Receipt:
    """Times the statement that the shell runs."""
    use_package()
    import icesql

    with metered(job.location) as receipt, icesql.connect(job.warehouse, progress=False) as lake:
        (row,) = lake.sql(job.statement()).fetchall()
    if job.case.workload.kind is Kind.READ:
        receipt.answer = row
    return receipt
