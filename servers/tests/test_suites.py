"""The sqllogictest suites, on remote catalogs and stores, and on a cluster.

The runner drops all that is in its catalog, so none of these is shared with another test.
"""

import os
import subprocess
from pathlib import Path

import pytest

from servers import catalogs
from servers.cluster import cluster
from servers.mocks.table import sqlite

ROOT = Path(__file__).parents[2]
# The tests run with an empty home, and cargo needs the real one.
HOME = str(Path.home())


def run_suites(properties, *arguments, **variables):
    catalog = "".join(f"{key}={value}\n" for key, value in properties.items())
    done = subprocess.run(
        ["cargo", "test", "--workspace", "--all-features", "--test", "suites", "--", *arguments],
        cwd=ROOT,
        env=os.environ | {"HOME": HOME, "SLT_CATALOG": catalog} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        check=False,
    )
    if done.returncode != 0:
        pytest.fail(done.stdout[-20_000:], pytrace=False)


def apart(store):
    return store | {"warehouse": f"{store['warehouse']}-of-suites"}


def test_rest_on_s3(s3):
    with catalogs.rest(apart(s3)) as rest:
        # The server dates its commits.
        run_suites(apart(s3) | rest, "--skip", "commit_time")


def test_postgres_on_azure(postgres, azurite):
    run_suites(apart(azurite) | catalogs.new_database(postgres))


def test_hive_on_hdfs(hdfs):
    with catalogs.hive() as hive:
        # That suite changes two tables at once.
        run_suites(apart(hdfs) | hive, "--skip", "transactions")


def test_a_cluster_on_s3(s3, tmp_path):
    with cluster() as servers:
        store = s3 | {"warehouse": f"{s3['warehouse']}-of-a-cluster"}
        for suite in ("merge", "update", "delete", "insert", "overwrite", "select", "v3"):
            # A write of one task is the local plan, so MERGE stands for all of those.
            skipped = () if suite == "merge" else ("--skip", "::cluster")
            run_suites(store | sqlite(tmp_path), f"{suite}::", *skipped, SLT_BALLISTA=servers.url)
        assert servers.jobs()
