"""What goes to S3: which bytes are read, what overlaps, and what happens when a request fails."""

import random
import re
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.harness.engines.icesql import IcesqlError
from tests.harness.mocks.documents import xml_error
from tests.harness.mocks.faults import Fault, afterwards, cut_short, delay, instead
from tests.harness.mocks.messages import DROPPED, RESET
from tests.harness.mocks.proxy import proxy
from tests.harness.mocks.server import most_in_flight
from tests.harness.mocks.table import AFTER, BEFORE, Counters, Namespace, sqlite
from tests.harness.mocks.wide_merge import DELAY_SECONDS, FILES, MODES, WideMerge
from tests.harness.servers.stores import BUCKET, aws_client

TAIL = 64 << 10
ROWS_PER_FILE = 40_000
IN_PARTS = {"s3.multipart.part-size-bytes": str(5 << 20)}


@pytest.fixture
def store(s3):
    with proxy(s3["s3.endpoint"]) as mock:
        yield mock


@pytest.fixture
def table(tmp_path, s3):
    return Namespace(tmp_path, s3 | sqlite(tmp_path))


def write_rows(path, ids):
    """About 130 bytes a row, which no codec shrinks."""
    noise = random.Random(path.name)
    left, right = ([noise.randbytes(64) for _ in ids] for _ in range(2))
    pq.write_table(pa.table({"before": left, "id": ids, "after": right}), path)
    return path


def upsert(table, source):
    return (
        f"MERGE INTO {table.name} t USING '{source}' s ON t.id = s.id"
        " WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    )


def ranges_read(store):
    """Maps each key to the half-open byte ranges that were sent of it."""
    ranges = defaultdict(list)
    for each in store.exchanges:
        if each.request.method == "GET":
            assert each.reply.status in (200, 206), each
            part = re.match(r"bytes (\d+)", each.reply.headers.get("content-range", "bytes 0"))
            key = unquote(each.request.path).removeprefix(f"/{BUCKET}/")
            ranges[key].append((int(part[1]), int(part[1]) + len(each.reply.body)))
    return ranges


def other_columns(content):
    """Yields the byte ranges of a data file that are in neither its key column nor its tail."""
    footer = pq.read_metadata(pa.BufferReader(content))
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            end = min(start + chunk.total_compressed_size, len(content) - TAIL)
            if chunk.path_in_schema != "id" and start < end:
                yield start, end


@pytest.mark.parametrize("version", [2, 3])
def test_an_upsert_reads_only_keys_and_nothing_twice(tmp_path, s3, store, table, version):
    shell = table.shell()
    shell.sql(
        f"CREATE TABLE {table.name} (before BINARY, id BIGINT, after BINARY) TBLPROPERTIES ("
        f"'format-version' = {version}, 'write.parquet.row-group-size-bytes' = {2 << 20},"
        " 'write.merge.mode' = 'merge-on-read', 'write.distribution-mode' = 'hash')"
    )
    starts = [nth * ROWS_PER_FILE for nth in range(3)]
    for start in starts:
        rows = write_rows(tmp_path / f"{start}.parquet", range(start, start + ROWS_PER_FILE))
        shell.sql(f"INSERT INTO {table.name} SELECT * FROM '{rows}'")
    large = {key for key in table.objects() if key.endswith(".parquet")}
    # This leaves deletes for each file, and a small data file.
    shell.sql(upsert(table, write_rows(tmp_path / "old.parquet", [at + 7 for at in starts])))
    ids = [at + offset for at in starts for offset in (7, 20_000, 39_999)] + [-1]
    changes = write_rows(tmp_path / "new.parquet", ids)

    table.shell({"s3.endpoint": store.url}).sql(upsert(table, changes))

    ranges = ranges_read(store)
    assert large <= set(ranges)
    for key, read in ranges.items():
        assert key.endswith((".metadata.json", ".avro", ".puffin", ".parquet"))
        assert all(a[1] <= b[0] for a, b in pairwise(sorted(read))), f"{key} twice: {read}"
    for key in large:
        content = aws_client(s3).get_object(Bucket=BUCKET, Key=key)["Body"].read()
        assert len(content) > 2 << 20
        for start, end in other_columns(content):
            assert not [(a, b) for a, b in ranges[key] if a < end and start < b], (start, end)

    result = table.load().scan().to_arrow()
    assert sorted(result["id"].to_pylist()) == list(range(-1, 3 * ROWS_PER_FILE))
    changed = result.filter(pa.compute.field("id").isin(ids)).sort_by("id")
    assert changed.to_pylist() == pq.read_table(changes).sort_by("id").to_pylist()


@pytest.mark.parametrize("mode", MODES)
def test_a_merge_of_many_files_overlaps_its_requests(tmp_path, s3, store, mode):
    merge = WideMerge(tmp_path, s3, mode)
    store.layers.append(delay(DELAY_SECONDS))
    merge.shell({"s3.endpoint": store.url}).sql(merge.statement)
    merge.check()
    for method in ("GET", "PUT"):
        data = [
            each
            for each in store.exchanges
            if each.request.method == method and each.request.path.endswith(".parquet")
        ]
        assert len({each.request.path for each in data}) >= FILES
        assert most_in_flight(data) >= 8, method


def first_attempts(methods):
    """Matches the first request with each of `methods` for each kind of file."""
    seen = set()

    def matches(request):
        kind = request.method, request.path.rpartition(".")[2], *sorted(request.query)
        first = request.method in methods and kind not in seen
        seen.add(kind)
        return first

    return matches


@pytest.mark.parametrize(
    ("methods", "layer"),
    [
        pytest.param(["GET", "PUT"], instead(xml_error(500, "InternalError")), id="500"),
        pytest.param(["GET", "PUT"], instead(xml_error(503, "SlowDown")), id="503"),
        pytest.param(["GET", "PUT"], instead(DROPPED), id="dropped"),
        pytest.param(["GET", "PUT"], afterwards(DROPPED), id="reply-lost"),
        pytest.param(["GET", "PUT"], instead(RESET), id="reset"),
        pytest.param(["GET"], cut_short, id="cut-short"),
    ],
)
def test_a_failed_request_is_sent_again(tmp_path, s3, store, methods, layer):
    table = Counters(tmp_path, s3 | sqlite(tmp_path))
    store.layers.append(fault := Fault(first_attempts(methods), layer))
    table.shell({"s3.endpoint": store.url}).sql(table.merge)
    # Table metadata, Avro and Parquet.
    assert fault.hits == 3 * len(methods)
    assert table.rows() == AFTER


@pytest.mark.parametrize("layer", [instead(RESET), afterwards(RESET)], ids=["unheard", "done"])
def test_a_deletion_is_sent_again_after_a_reset(tmp_path, s3, store, layer):
    table = Counters(tmp_path, s3 | sqlite(tmp_path))
    table.shell().sql(table.merge)
    objects = table.objects()
    store.layers.append(fault := Fault(first_attempts(["POST", "DELETE"]), layer))
    table.shell({"s3.endpoint": store.url}).sql(f"VACUUM {table.name} RETAIN 0 HOURS")
    assert fault.hits
    assert any(key.endswith(".parquet") for key in objects - table.objects())
    assert table.rows() == AFTER


def test_each_step_of_a_multipart_upload_is_sent_again(tmp_path, store, table):
    rows = write_rows(tmp_path / "rows.parquet", range(90_000))
    store.layers.append(Fault(first_attempts(["POST", "PUT"]), instead(xml_error(503, "SlowDown"))))
    shell = table.shell({"s3.endpoint": store.url} | IN_PARTS)
    shell.sql(f"CREATE TABLE {table.name} AS SELECT * FROM '{rows}'")
    failed = {
        tuple(sorted(each.request.query)) for each in store.exchanges if each.reply.status == 503
    }
    assert failed >= {("uploads",), ("partNumber", "uploadId"), ("uploadId",)}
    written = table.load().scan().to_arrow().sort_by("id")
    assert written.to_pydict() == pq.read_table(rows).to_pydict()


@pytest.mark.parametrize(
    "step",
    [
        pytest.param(lambda request: request.query.get("partNumber") == "2", id="part"),
        pytest.param(
            lambda request: request.method == "POST" and "uploadId" in request.query,
            id="completion",
        ),
    ],
)
def test_a_failed_multipart_upload_is_aborted(tmp_path, s3, store, table, step):
    rows = write_rows(tmp_path / "rows.parquet", range(90_000))
    table.shell().sql(f"CREATE TABLE {table.name} AS SELECT * FROM '{rows}' WHERE id < 10")
    metadata, objects = table.load().metadata_location, table.objects()
    store.layers.append(Fault(step, instead(xml_error(403, "AccessDenied"))))
    with pytest.raises(IcesqlError, match="AccessDenied"):
        table.shell({"s3.endpoint": store.url} | IN_PARTS).sql(upsert(table, rows))

    started = {request.path for request in store.requests if "uploads" in request.query}
    aborted = {
        each.request.path
        for each in store.exchanges
        if "uploadId" in each.request.query and each.reply.status == 204
    }
    assert aborted == started
    assert (table.load().metadata_location, table.objects()) == (metadata, objects)


@pytest.mark.parametrize("suffix", [".parquet", ".avro", ".metadata.json"])
def test_a_refused_write_leaves_no_new_object(tmp_path, s3, store, suffix):
    table = Counters(tmp_path, s3 | sqlite(tmp_path))
    objects = table.objects()

    def is_write(request):
        return request.method == "PUT" and request.path.endswith(suffix)

    store.layers.append(Fault(is_write, instead(xml_error(403, "AccessDenied"))))
    with pytest.raises(IcesqlError, match="AccessDenied"):
        table.shell({"s3.endpoint": store.url}).sql(table.merge)
    assert (table.rows(), table.objects()) == (BEFORE, objects)


def test_profiling_counts_the_requests_that_the_store_gets(table, store):
    create = f"CREATE TABLE {table.name} AS SELECT 1 AS id"
    shell = table.shell({"s3.endpoint": store.url})
    printed = replace(shell, output_format="table").run(
        "--object-store-profiling=trace", "-c", create
    )
    puts = [each.request for each in store.exchanges if each.request.method == "PUT"]
    sent = sum(len(request.body) for request in puts)
    assert re.search(
        rf"^{len(puts)} PUT request\(s\): [\d.]+ seconds, {sent} bytes$", printed, re.M
    )
    assert len(re.findall(r"^PUT 127\.0\.0\.1/", printed, re.M)) == len(puts) > 0
