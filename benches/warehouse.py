"""Gives a run a warehouse that starts from the cached files."""

import json
import uuid
from pathlib import Path

from benches.cache import input_file, starting_table
from benches.cases import Case
from benches.job import Job
from benches.workloads import merge_statement
from tests.harness.engines.icesql import Icesql
from tests.harness.engines.pyiceberg import open_pyiceberg


def check_out(case: Case, warehouse: Path) -> Job:
    """Creates `default.orders` in `warehouse`, ready for the timed statement.

    The table refers to the cached files, but its location, where a run writes, is its own.
    """
    table, workload = starting_table(case), case.workload
    source = workload.source and input_file(case.shape, workload.source, workload.source_format)
    job = Job(case, warehouse, source or None, table.home)

    metadata = json.loads(table.metadata.read_text())
    metadata["location"] = f"file://{job.location}"
    metadata["metadata-log"] = []
    for statement in ("merge", "update", "delete"):
        metadata["properties"][f"write.{statement}.mode"] = case.mode.setting
    file = job.location / "metadata" / f"00000-{uuid.uuid4()}.metadata.json"
    file.parent.mkdir(parents=True)
    file.write_text(json.dumps(metadata))
    # DuckDB does not create it.
    (job.location / "data").mkdir()
    with open_pyiceberg(warehouse) as catalog:
        catalog.create_namespace("default")
        catalog.register_table("default.orders", f"file://{file}")

    # Not cached, since the files depend on the build of icesql.
    for name in workload.history:
        upsert = merge_statement(case.shape).format(source=f"'{input_file(case.shape, name)}'")
        Icesql(warehouse).run("-c", upsert)
    return job
