"""Runs PyIceberg's job with its one line changed, so that the Python package does the upsert."""

import pyarrow.parquet as pq

from benches.job import Job, Receipt, metered
from tests.harness.engines.package import use_package
from tests.harness.engines.pyiceberg import open_pyiceberg


def run(job: Job) -> Receipt:
    """Times what is timed for PyIceberg: loading the table, reading the source, and the upsert."""
    use_package()
    import icesql

    with open_pyiceberg(job.warehouse) as catalog, metered(job.location) as receipt:
        table = icesql.table(catalog.load_table("default.orders"), progress=False)
        table.upsert(pq.read_table(job.source), join_cols=list(job.case.shape.key))
    return receipt
