"""Measures the floor: a lower bound on a write's time, from zstd and disk I/O alone.

Only another codec or fewer fsyncs could make icesql faster than this.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import pyarrow.parquet as pq
import zstandard

from benches.cases import Case, Mode
from benches.job import Job, Receipt
from benches.workloads import Kind

_ZSTD_MAGIC = bytes.fromhex("28b52ffd")
# Approximates icesql's zstd settings for numbers and identifiers, whose longer search steps save up
# to a fifth more.
_FASTEST = zstandard.ZstdCompressionParameters.from_level(1, hash_log=7)
_PAGES_PER_TASK = 64
_T = TypeVar("_T")


@dataclass(frozen=True)
class _Page:
    column: str
    frame: bytes
    plain_size: int


def measure_floor(job: Job, receipt: Receipt) -> float | None:
    """Returns the floor of the run behind `receipt` in seconds, or None if it has none.

    That is the longer of two times, on all cores: to decompress the Parquet pages that had to be
    read and compress those that were not copied, in memory; and to write and sync the new files.
    Nothing is decoded, joined or encoded.
    """
    # How much a sparse upsert must read depends on pruning.
    if job.case.workload.kind in (Kind.READ, Kind.COMPACT) or job.case.workload.name == "sparse":
        return None
    files = [file for file in receipt.written if file.suffix == ".parquet"]
    old, new = _pages(job.start.rglob("*.parquet")), _pages(files)
    copied = {page.frame for page in old} & {page.frame for page in new}
    scanned, patches = _scanned(job.case), job.case.mode is Mode.COPY_ON_WRITE
    read = [
        page for page in old if page.column in scanned or (patches and page.frame not in copied)
    ]
    read += _pages([job.source] if job.source and not job.case.workload.reads_text else [])
    plain = [content for page in new if page.frame not in copied for content in _decompress([page])]

    tasks: list[Callable[[], object]] = [partial(_compress, pages) for pages in _in_tasks(plain)]
    tasks += [partial(deque, _decompress(pages), 0) for pages in _in_tasks(read)]
    stores = [
        partial(_store, job.warehouse / f"floor-{nth}", file.read_bytes())
        for nth, file in enumerate(files)
    ]
    os.sync()
    # Assume that compression and disk writes overlap perfectly.
    return max(_seconds(tasks), _seconds(stores))


def _seconds(tasks: Iterable[Callable[[], object]]) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda task: task(), tasks))
    return time.perf_counter() - start


def _scanned(case: Case) -> list[str]:
    """Returns the target columns that the statement has to read."""
    kind, copies = case.workload.kind, case.mode is Mode.COPY_ON_WRITE
    if case.workload.condition or (kind is Kind.UPDATE and not copies):
        return case.shape.names
    return list(case.shape.key) if kind is Kind.UPSERT else ["qty"]


def _pages(files: Iterable[Path]) -> list[_Page]:
    pages = []
    for file in files:
        content, footer = file.read_bytes(), pq.read_metadata(file)
        for group in map(footer.row_group, range(footer.num_row_groups)):
            for chunk in map(group.column, range(group.num_columns)):
                at = chunk.dictionary_page_offset or chunk.data_page_offset
                end = at + chunk.total_compressed_size
                while at < end:
                    _, plain_size, size = _header_fields(content, at)
                    at = content.index(_ZSTD_MAGIC, at) + size
                    pages.append(_Page(chunk.path_in_schema, content[at - size : at], plain_size))
    return pages


def _header_fields(content: bytes, at: int) -> Iterator[int]:
    """Yields a page header's type, uncompressed size and compressed size.

    In Thrift's compact protocol, each is a field tag and then a zigzag varint.
    """
    for _ in range(3):
        at, value, shift = at + 1, 0, 0
        while shift == 0 or content[at - 1] >= 0x80:
            at, value, shift = at + 1, value | (content[at] & 0x7F) << shift, shift + 7
        yield value >> 1


def _in_tasks(pages: list[_T]) -> Iterator[list[_T]]:
    return (pages[at : at + _PAGES_PER_TASK] for at in range(0, len(pages), _PAGES_PER_TASK))


def _decompress(pages: list[_Page]) -> Iterator[bytes]:
    zstd = zstandard.ZstdDecompressor()
    return (zstd.decompress(page.frame, max_output_size=page.plain_size) for page in pages)


def _compress(pages: list[bytes]) -> None:
    zstd = zstandard.ZstdCompressor(compression_params=_FASTEST)
    for page in pages:
        zstd.compress(page)


def _store(file: Path, content: bytes) -> None:
    with file.open("wb") as output:
        output.write(content)
        output.flush()
        os.fsync(output.fileno())
