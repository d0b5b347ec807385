"""Times a merge that touches 100 files on S3, with and without a delay on every request.

Run it with `python -m benches.latency`. It needs `servers/serve install s3`.
"""

import os
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from servers import stores
from servers.mocks.faults import delay
from servers.mocks.proxy import proxy
from servers.mocks.server import Exchange, most_in_flight
from servers.mocks.table import Namespace, sqlite

FILES = 100
DELAY_SECONDS = 0.03
MODES = ["copy-on-write", "merge-on-read"]

_ROWS_PER_FILE = 1000
_ROWS = FILES * _ROWS_PER_FILE
_RUNS = 3


class WideMerge(Namespace):
    """A table with one file in each partition, and a `statement` that changes a row of each."""

    def __init__(self, directory: Path, s3: Mapping[str, str], mode: str) -> None:
        super().__init__(directory, {**s3, **sqlite(directory)})
        rows = f"SELECT value AS id, value / {_ROWS_PER_FILE} AS part"
        self.shell().sql(
            f"CREATE TABLE {self.name} PARTITIONED BY (part)"
            f" TBLPROPERTIES ('write.merge.mode' = '{mode}')"
            f" AS {rows}, 0 AS n FROM range({_ROWS})"
        )
        self.statement = (
            f"MERGE INTO {self.name} t"
            f" USING ({rows}, 1 AS n FROM range(0, {_ROWS}, {_ROWS_PER_FILE})) s ON t.id = s.id"
            " WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        )

    def check(self) -> None:
        """Raises unless PyIceberg reads what `statement` should leave."""
        rows = self.load().scan().to_arrow().sort_by("id").to_pydict()
        expected = {
            "id": list(range(_ROWS)),
            "part": [nth // _ROWS_PER_FILE for nth in range(_ROWS)],
            "n": [int(nth % _ROWS_PER_FILE == 0) for nth in range(_ROWS)],
        }
        if rows != expected:
            raise RuntimeError(f"{self.name} has the wrong rows after the merge")


def main() -> None:
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    print(f"The median of {_RUNS} runs, each a new process on a new table.\n")
    print("|Mode|Delay|Seconds|Requests|Most at once|\n|-|-|-|-|-|")
    with stores.s3() as s3:
        for mode in MODES:
            for added in (0, DELAY_SECONDS):
                runs = sorted((_run(s3, mode, added) for _ in range(_RUNS)), key=lambda run: run[0])
                seconds, exchanges = runs[_RUNS // 2]
                methods = Counter(each.request.method for each in exchanges)
                counts = ", ".join(f"{count} {method}" for method, count in sorted(methods.items()))
                most = most_in_flight(exchanges)
                print(f"|{mode}|{added * 1000:.0f} ms|{seconds:.2f}|{counts}|{most}|", flush=True)


def _run(s3: Mapping[str, str], mode: str, added: float) -> tuple[float, list[Exchange]]:
    with TemporaryDirectory() as directory, proxy(s3["s3.endpoint"], delay(added)) as store:
        merge = WideMerge(Path(directory), s3, mode)
        start = time.perf_counter()
        merge.shell({"s3.endpoint": store.url}).sql(merge.statement)
        seconds = time.perf_counter() - start
        merge.check()
    return seconds, store.exchanges


if __name__ == "__main__":
    main()
