"""Fixtures: one of each server for the whole run, started at its first use."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.harness.mocks.proxy import proxy
from tests.harness.mocks.server import Mock
from tests.harness.servers import catalogs, stores
from tests.harness.servers.lake import Lake
from tests.harness.servers.process import HOST, closed_port

Properties = dict[str, str]


@pytest.fixture(scope="session", autouse=True)
def no_cloud(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Hides the user's accounts, and sends a client that loses its settings to a closed port."""
    with pytest.MonkeyPatch.context() as patch, closed_port() as port:
        for name in list(os.environ):
            if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "HADOOP_", "PYICEBERG_")):
                patch.delenv(name)
        home = tmp_path_factory.mktemp("home")
        environment = {
            "HOME": str(home),
            # No server accepts these keys, so a request that succeeds used the test's own.
            "AWS_ACCESS_KEY_ID": "unused",
            "AWS_SECRET_ACCESS_KEY": "unused",
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
            "AWS_EC2_METADATA_DISABLED": "true",
            # Without credentials, Azure's and Google's clients would ask the cloud's own address.
            "IDENTITY_ENDPOINT": f"http://{HOST}:{port}",
            "GCE_METADATA_HOST": f"{HOST}:{port}",
            "GCE_METADATA_IP": f"{HOST}:{port}",
        }
        for name, value in environment.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def s3() -> Iterator[Properties]:
    with stores.s3() as properties:
        yield properties


@pytest.fixture(scope="session")
def azurite() -> Iterator[Properties]:
    with stores.azurite() as properties:
        yield properties


@pytest.fixture(scope="session")
def hdfs() -> Iterator[Properties]:
    with stores.hdfs() as properties:
        yield properties


@pytest.fixture(scope="session")
def rest(s3: Properties) -> Iterator[Properties]:
    """Keeps its tables in `s3`, and vends nothing: a client needs `s3 | rest`."""
    with catalogs.rest(s3) as properties:
        yield properties


@pytest.fixture(scope="session")
def postgres() -> Iterator[Properties]:
    with catalogs.postgres() as properties:
        yield properties


@pytest.fixture(scope="session")
def hive() -> Iterator[Properties]:
    with catalogs.hive() as properties:
        yield properties


@pytest.fixture(scope="session")
def hive4() -> Iterator[Properties]:
    with catalogs.hive4() as properties:
        yield properties


@pytest.fixture
def front(rest: Properties) -> Iterator[Mock]:
    """A recording proxy in front of the REST catalog, to which a test can add layers."""
    with proxy(rest["uri"]) as mock:
        yield mock


@pytest.fixture
def files(tmp_path: Path) -> Properties:
    """The local disk as a store."""
    return {"warehouse": f"file://{tmp_path}/files"}


@pytest.fixture
def lake(request: pytest.FixtureRequest, tmp_path: Path) -> Lake:
    """Takes the names of a catalog's fixture and a store's as its parameter, like `hive+hdfs`."""
    catalog, store = getattr(request, "param", "rest+s3").split("+")
    properties = request.getfixturevalue(store) | request.getfixturevalue(catalog)
    return Lake(properties, tmp_path, hive4=catalog == "hive4")
