"""Locations, large files, maintenance and sources on remote stores."""

import hashlib
import io
import subprocess
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.harness.engines.icesql import IcesqlError
from tests.harness.mocks.proxy import proxy
from tests.harness.mocks.s3 import a_week_older
from tests.harness.servers.lake import Lake, azure_connection_string, values, written_as
from tests.harness.servers.stores import BUCKET, aws_client, container_client

PART_SIZE = {"s3.multipart.part-size-bytes": "5242880"}
# A table for rows of 1 KiB, which are uploaded as they arrive: unclustered and uncompressed.
WIDE = """(id BIGINT, s STRING) TBLPROPERTIES (
    'write.distribution-mode' = 'none', 'write.parquet.compression-codec' = 'uncompressed',
    'write.parquet.row-group-size-bytes' = '1048576', 'write.delete.mode' = 'copy-on-write'
)"""
WIDE_ROWS = 40_000
ONE_FILE = "SET datafusion.execution.target_partitions = 1"
PARTITIONED = [(2 * nth + i, p) for nth, p in enumerate(["a b", "a+b", "%/", "é"]) for i in (0, 1)]


def insert_wide(table, key="value"):
    text = "repeat(md5(CAST(value AS VARCHAR)), 32)"
    return f"INSERT INTO {table} SELECT {key}, {text} FROM range({WIDE_ROWS})"


def objects(s3, lake):
    """Returns the locations of the objects in the table's directory."""
    prefix = f"warehouse/{lake.namespace}/t/"
    listed = aws_client(s3).list_objects_v2(Bucket=BUCKET, Prefix=prefix).get("Contents", [])
    return {f"s3://{BUCKET}/{each['Key']}" for each in listed}


def needed(lake):
    """Returns the files that the table's metadata names, as Spark reads it."""
    columns = {
        "all_files": "file_path",
        "all_manifests": "path",
        "snapshots": "manifest_list",
        "metadata_log_entries": "file",
    }
    queries = (f"SELECT {column} FROM {lake.table}.{view}" for view, column in columns.items())
    return {path for (path,) in lake.run_on_spark(" UNION ALL ".join(queries))}


def create_partitioned(lake):
    lake.run(
        lake.create_schema,
        f"CREATE TABLE {lake.table} (id INT, p STRING) PARTITIONED BY (p)"
        f" {written_as(2, 'merge-on-read')}",
        f"INSERT INTO {lake.table} {values(PARTITIONED)}",
        f"DELETE FROM {lake.table} WHERE id % 2 = 1",
    )


@pytest.mark.parametrize("scheme", ["s3a", "s3n"])
def test_hadoops_schemes_are_kept(s3, postgres, tmp_path, scheme):
    lake = Lake(s3 | postgres | {"warehouse": f"{scheme}://{BUCKET}/warehouse"}, tmp_path)
    create_partitioned(lake)
    lake.assert_holds("id, p", PARTITIONED[::2], "spark", "icesql")
    assert needed(lake) == {each.replace("s3", scheme, 1) for each in objects(s3, lake)}


def test_an_azure_connection_string(azurite, postgres, tmp_path):
    lake = Lake(azurite | postgres, tmp_path)
    create_partitioned(lake)
    string = {"adls.connection-string": azure_connection_string(azurite)}
    Lake(postgres | string | {"warehouse": azurite["warehouse"]}, tmp_path).run(
        f"DELETE FROM {lake.table} WHERE id > 0"
    )
    lake.assert_holds("id, p", PARTITIONED[:1], "pyiceberg")


@pytest.mark.parametrize(
    ("lake", "reader"),
    [("rest+s3", "pyiceberg"), ("postgres+azurite", "pyiceberg"), ("hive+hdfs", "spark")],
    indirect=["lake"],
)
def test_a_large_file_is_written_and_rewritten(lake: Lake, reader):
    lake.run(
        ONE_FILE,
        lake.create_schema,
        f"CREATE TABLE {lake.table} {WIDE}",
        insert_wide(lake.table),
        f"DELETE FROM {lake.table} WHERE id = 20000",
    )
    (file,) = lake.run(f"SELECT file_size_in_bytes FROM {lake.table}.files")
    assert file["file_size_in_bytes"] > 1000 * WIDE_ROWS
    keys = (key for key in range(WIDE_ROWS) if key != 20_000)
    expected = [(key, hashlib.md5(str(key).encode()).hexdigest() * 32) for key in keys]
    lake.assert_holds("id, s", expected, reader)


def test_parts_have_the_size_that_is_set(s3, rest, tmp_path):
    with proxy(s3["s3.endpoint"]) as store:
        lake = Lake(s3 | rest | PART_SIZE | {"s3.endpoint": store.url}, tmp_path)
        create = f"CREATE TABLE {lake.table} {WIDE}"
        lake.run(ONE_FILE, lake.create_schema, create, insert_wide(lake.table))
        parts = {
            int(each.query["partNumber"]): len(each.body)
            for each in store.requests
            if "partNumber" in each.query
        }
        *whole, last = (parts[number] for number in sorted(parts))
        assert set(whole) == {5 << 20}
        size = lake.run_on_spark(f"SELECT file_size_in_bytes FROM {lake.table}.files")
        assert size == [(sum(whole) + last,)]


def test_a_statement_that_fails_leaves_no_upload_and_no_object(s3, rest, tmp_path):
    with proxy(s3["s3.endpoint"]) as store:
        lake = Lake(s3 | rest | PART_SIZE | {"s3.endpoint": store.url}, tmp_path)
        lake.run(lake.create_schema, f"CREATE TABLE {lake.table} {WIDE}")
        before = objects(s3, lake)
        with pytest.raises(IcesqlError, match=r"(?i)divi\w+ by zero"):
            lake.run(ONE_FILE, insert_wide(lake.table, f"1 / ({WIDE_ROWS - 1} - value)"))

    assert any("uploads" in each.query for each in store.requests), "no upload had begun"
    uploads = aws_client(s3).list_multipart_uploads(Bucket=BUCKET).get("Uploads", [])
    assert [each for each in uploads if lake.namespace in each["Key"]] == []
    assert objects(s3, lake) == before


def test_expiry_deletes_just_what_no_snapshot_needs(lake: Lake, s3):
    create_partitioned(lake)
    lake.run(f"OPTIMIZE {lake.table}")
    before = objects(s3, lake)
    lake.run(f"CALL system.expire_snapshots('{lake.table}', TIMESTAMP '2200-01-01 00:00:00')")

    after = objects(s3, lake)
    # Each of four partitions had a data file and a delete file.
    assert sum("/data/" in each for each in before - after) == 8
    assert after == needed(lake)
    lake.assert_holds("id, p", PARTITIONED[::2], "spark")


def test_orphans_on_s3_go_once_they_are_old(s3, rest, tmp_path):
    with proxy(s3["s3.endpoint"]) as store:
        lake = Lake(s3 | rest | {"s3.endpoint": store.url}, tmp_path)
        create_partitioned(lake)
        live = objects(s3, lake)
        directory = f"warehouse/{lake.namespace}"
        orphan = f"{directory}/t/data/p=a+b/%2F é/{uuid4()}.parquet"
        neighbour = f"{directory}/t2/data/{uuid4()}.parquet"
        for key in (orphan, neighbour):
            aws_client(s3).put_object(Bucket=BUCKET, Key=key, Body=b"stray")
        sweep = f"CALL system.remove_orphan_files('{lake.table}')"

        assert lake.run(sweep) == []
        store.layers.append(a_week_older)
        assert lake.run(sweep) == [{"orphan_file_location": f"s3://{BUCKET}/{orphan}"}]
    assert objects(s3, lake) == live
    assert aws_client(s3).get_object(Bucket=BUCKET, Key=neighbour)["Body"].read() == b"stray"


@pytest.mark.parametrize("lake", ["hive+hdfs"], indirect=True)
def test_orphans_on_hdfs_go_once_they_are_old(lake: Lake):
    create_partitioned(lake)
    live = needed(lake)
    path = lake.spark._jvm.org.apache.hadoop.fs.Path
    hdfs = path(lake.properties["warehouse"]).getFileSystem(lake.spark._jsc.hadoopConfiguration())
    directory = next(each for each in live if "/data/" in each).rpartition("/")[0]
    old, young = (f"{directory}/{uuid4()}.parquet" for _ in range(2))
    for each in (old, young):
        hdfs.create(path(each)).close()
    a_week_ago = int((datetime.now(UTC) - timedelta(days=7)).timestamp() * 1000)
    for each in (*live, old):
        hdfs.setTimes(path(each), a_week_ago, -1)

    swept = lake.run(f"CALL system.remove_orphan_files('{lake.table}')")
    assert swept == [{"orphan_file_location": old}]
    assert [each for each in (*live, old, young) if not hdfs.exists(path(each))] == [old]


def parquet(**columns):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer)
    return buffer.getvalue()


@pytest.mark.parametrize("lake", ["postgres+s3", "postgres+azurite"], indirect=True)
def test_sources(lake: Lake):
    sources = {
        "changes/a.parquet": parquet(id=[1], s=["a"]),
        "changes/b.parquet": parquet(id=[3], s=["b"]),
        "changes/c.csv": b"id,s\n2,c\n4,c\n",
        "changes-old/a.parquet": parquet(id=[9], s=["old"]),
    }
    for name, content in sources.items():
        key = f"warehouse/{lake.namespace}/{name}"
        if "s3.endpoint" in lake.properties:
            aws_client(lake.properties).put_object(Bucket=BUCKET, Key=key, Body=content)
        else:
            with container_client(lake.properties) as container:
                container.upload_blob(key, content)

    def merge(name):
        return (
            f"MERGE INTO {lake.table} t"
            f" USING '{lake.properties['warehouse']}/{lake.namespace}/{name}' s ON t.id = s.id"
            " WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        )

    lake.run(
        lake.create_schema,
        f"CREATE TABLE {lake.table} (id INT, s STRING)",
        f"INSERT INTO {lake.table} VALUES (0, ''), (1, ''), (2, '')",
        merge("changes/*.parquet"),
        merge("changes/c.csv"),
    )
    lake.assert_holds("id, s", [(0, ""), (1, "a"), (2, "c"), (3, "b"), (4, "c")], "pyiceberg")
    with pytest.raises(IcesqlError, match=r"absent\.parquet"):
        lake.run(merge("changes/absent.parquet"))


def test_sources_are_listed_anew_and_buckets_kept_apart(lake: Lake, s3):
    client, (one, two) = aws_client(s3), (f"{lake.namespace}-{nth}" for nth in (1, 2))
    for bucket, key in ((one, 1), (two, 100)):
        client.create_bucket(Bucket=bucket)
        client.put_object(Bucket=bucket, Key="in/a.parquet", Body=parquet(id=[key]))

    def extremes(bucket):
        return f"SELECT min(id) AS least, max(id) AS most FROM 's3://{bucket}/in/*.parquet'"

    add = f"COPY (SELECT CAST(2 AS BIGINT) AS id) TO 's3://{one}/in/b.parquet'"
    found = lake.run(extremes(one), extremes(two), add, extremes(one))
    assert [(it["least"], it["most"]) for it in found if "least" in it] == [
        (1, 1),
        (100, 100),
        (1, 2),
    ]
    with pytest.raises(IcesqlError, match=r"a pattern with \*\*"):
        lake.run(f"SELECT * FROM 's3://{one}/**/*.parquet'")


def test_a_refused_sas_is_not_shown(azurite, postgres, tmp_path):
    lake = Lake(azurite | postgres, tmp_path)
    lake.run(lake.create_schema)
    signed = {key: value for key, value in lake.properties.items() if key != "adls.account-key"}
    signed["adls.sas-token"] = (
        "?sv=2021-08-06&se=2200-01-01T00:00:00Z&sr=c&sp=rw&sig=hunter2%2Bhunter2"
    )
    done = subprocess.run(
        Lake(signed, tmp_path).icesql.command("-c", f"CREATE TABLE {lake.table} AS SELECT 1 AS id"),
        capture_output=True,
        encoding="utf-8",
        check=False,
    )
    assert "403" in done.stderr
    assert "hunter2" not in done.stderr


def test_a_catalogs_credentials_serve_only_its_own_statements(lake: Lake, s3):
    key = f"warehouse/{lake.namespace}/a.parquet"
    aws_client(s3).put_object(Bucket=BUCKET, Key=key, Body=parquet(id=[1]))
    source = f"'s3://{BUCKET}/{key}'"
    declare = f"CREATE EXTERNAL TABLE e STORED AS PARQUET LOCATION {source}"
    assert lake.run(declare, "SELECT id FROM e") == [{"id": 1}]

    other = lake.properties | {"s3.secret-access-key": "wrong"}
    settings = [f"--conf=catalog.other.{name}={value}" for name, value in other.items()]
    read = f"SELECT id FROM {source}"
    with pytest.raises(IcesqlError, match="catalog other"):
        lake.icesql.run(
            *settings, "-c", f"{read}; SET datafusion.catalog.default_catalog = other; {read}"
        )
