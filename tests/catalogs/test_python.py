"""The Python package on PyIceberg's catalogs, with their storage settings."""

import pyarrow as pa
import pytest
from botocore.exceptions import ReadTimeoutError
from moto import mock_aws
from pyiceberg.catalog.glue import GlueCatalog
from pyiceberg.catalog.rest import RestCatalog

from tests.harness.engines.package import use_package
from tests.harness.servers.stores import BUCKET

ROWS = pa.table({"id": [1, 2], "n": [10, 20]})
CHANGES = pa.table({"id": [2, 3], "n": [21, 30]})
NO_WAITS = {"commit.status-check.min-wait-ms": "1"}


class OwnRestCatalog(RestCatalog):
    """A subclass, so that commits go through it."""


@pytest.fixture
def icesql():
    use_package()
    import icesql

    return icesql


@pytest.fixture
def glue(s3, tmp_path, monkeypatch):
    """Glue is mocked within the process, and its tables are in the S3 server."""
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    storage = {key: value for key, value in s3.items() if key.startswith("s3.")}
    keys = {"glue.access-key-id": "unused", "glue.secret-access-key": "unused"}
    home = f"s3://{BUCKET}/{tmp_path.name}"
    with mock_aws():
        yield GlueCatalog("glue", warehouse=home, **storage, **keys, **{"glue.region": "us-east-1"})


def new_table(catalog, namespace):
    catalog.create_namespace(namespace)
    table = catalog.create_table((namespace, "t"), ROWS.schema, properties=NO_WAITS)
    table.append(ROWS)
    return table


def counters(table):
    return sorted(tuple(row.values()) for row in table.scan().to_arrow().to_pylist())


def check_upsert(icesql, table):
    report = icesql.table(table).upsert(CHANGES, join_cols=["id"])
    assert (report.rows_updated, report.rows_inserted) == (1, 1)
    assert counters(table) == [(1, 10), (2, 21), (3, 30)]
    table.append(ROWS)
    assert len(icesql.table(table).to_arrow()) == 5


@pytest.mark.parametrize("lake", ["rest+s3", "postgres+azurite", "hive+files"], indirect=True)
def test_a_catalog_that_we_have_a_client_for(icesql, lake):
    check_upsert(icesql, new_table(lake.pyiceberg, lake.namespace))


def test_rest_through_pyiceberg(icesql, lake):
    catalog = OwnRestCatalog("lake", **lake.properties)
    check_upsert(icesql, new_table(catalog, lake.namespace))
    # PyIceberg cannot list the children of this one.
    catalog.create_namespace((lake.namespace, "a b"))
    icesql.connect(catalog).sql(f"CREATE TABLE {lake.namespace}.u AS SELECT 1 AS id, 2 AS n")
    assert counters(catalog.load_table((lake.namespace, "u"))) == [(1, 2)]


def test_glue(icesql, glue):
    check_upsert(icesql, new_table(glue, "shop"))
    with icesql.connect(catalog="other", properties=glue.properties | {"type": "glue"}) as lake:
        lake.sql("CREATE TABLE shop.u AS SELECT * FROM shop.t WHERE id = 3")
    assert counters(glue.load_table("shop.u")) == [(3, 30)]


@pytest.mark.parametrize("arrives", [True, False])
def test_a_request_to_glue_that_times_out(icesql, glue, monkeypatch, arrives):
    table, update, late = new_table(glue, "shop"), glue.glue.update_table, []

    def time_out(**request):
        if arrives:
            update(**request)
        late.append(request)
        raise ReadTimeoutError(endpoint_url="glue")

    monkeypatch.setattr(glue.glue, "update_table", time_out)
    if arrives:
        icesql.table(table).upsert(CHANGES, ["id"])
    else:
        with pytest.raises(icesql.CommitUnknownError):
            icesql.table(table).upsert(CHANGES, ["id"])
        update(**late[0])
    assert counters(table.refresh()) == [(1, 10), (2, 21), (3, 30)]
