"""Fixtures: an empty warehouse for each test, open in icesql and in PyIceberg."""

import os
import subprocess
import sys
import textwrap

import pytest

from tests.harness.engines.package import use_package
from tests.harness.engines.pyiceberg import open_pyiceberg

use_package()
os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"


@pytest.fixture
def warehouse(tmp_path):
    return tmp_path / "warehouse"


@pytest.fixture
def lake(warehouse):
    import icesql

    with icesql.connect(warehouse) as lake:
        yield lake


@pytest.fixture
def catalog(lake, warehouse):
    with open_pyiceberg(warehouse) as catalog:
        yield catalog


@pytest.fixture
def users(lake):
    lake.sql("CREATE TABLE users (id BIGINT, name STRING, n INT)")
    lake.sql("INSERT INTO users VALUES (1, 'ada', 10), (2, 'bob', 20)")
    return lake.table("users")


@pytest.fixture
def stored(catalog):
    """Returns the sorted rows of a table as PyIceberg reads them."""

    def read(name="users", ref="main"):
        table = catalog.load_table(name if isinstance(name, tuple) else ("default", name))
        snapshot = table.snapshot_by_name(ref)
        rows = table.scan(snapshot_id=snapshot and snapshot.snapshot_id).to_arrow().to_pylist()
        return sorted((tuple(row.values()) for row in rows), key=repr)

    return read


@pytest.fixture
def listing(warehouse):
    """Returns the files of all tables."""
    return lambda: {it for it in warehouse.glob("*/**/*") if it.is_file()}


@pytest.fixture
def script(tmp_path):
    """Runs Python code in a new process, beside the warehouse, and returns what it prints."""

    def run(code, *flags, status=0):
        command = [sys.executable, *flags, "-c", textwrap.dedent(code)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stderr
        assert status or not done.stderr
        return done.stdout

    return run
