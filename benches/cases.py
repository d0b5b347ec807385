"""Which combinations of table, workload, write mode and memory limit are measured."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from itertools import product

from benches.shapes import DEFAULT_ROWS, Shape, shapes
from benches.workloads import Kind, Workload, workloads

UNLIMITED = "none"
# Memory limits: icesql must finish under the first, and may refuse cleanly under the second.
MODEST_LIMIT, TIGHT_LIMIT = "512m", "64m"


class Mode(Enum):
    """How a table records changed rows."""

    COPY_ON_WRITE = "copy-on-write"
    MERGE_ON_READ = "merge-on-read"
    DELETION_VECTORS = "deletion-vectors"

    @property
    def format_version(self) -> int:
        """The table's `format-version`."""
        return 3 if self is Mode.DELETION_VECTORS else 2

    @property
    def setting(self) -> str:
        """The value of `write.merge.mode`, `write.update.mode` and `write.delete.mode`."""
        return "copy-on-write" if self is Mode.COPY_ON_WRITE else "merge-on-read"


@dataclass(frozen=True)
class Case:
    """One line of the report. Only icesql runs a case that has a limit."""

    shape: Shape
    workload: Workload
    mode: Mode
    limit: str = UNLIMITED

    @property
    def mode_label(self) -> str:
        """The mode's name, or for an INSERT only the format version, since no more matters."""
        if self.workload.kind is Kind.INSERT:
            return f"v{self.mode.format_version}"
        return self.mode.value

    @property
    def label(self) -> str:
        """A name that is unique among the cases on the same table."""
        limit = "" if self.limit == UNLIMITED else f", -m {self.limit}"
        return f"{self.workload.name}, {self.mode_label}{limit}"

    @property
    def table_label(self) -> str:
        """A name for the table: its shape and size."""
        return f"{self.shape.name}, {self.shape.rows:,} rows"

    def resized(self, rows: int) -> "Case":
        """Returns the same case on a table of `rows` rows."""
        shape = shapes(rows)[self.shape.name]
        return replace(self, shape=shape, workload=workloads(shape)[self.workload.name])


@dataclass(frozen=True)
class Plan:
    """The workloads of a shape, and its size and limits unless the options give others."""

    workloads: tuple[str, ...]
    limits: tuple[str, ...] = (UNLIMITED,)
    rows: int = DEFAULT_ROWS
    by_default: bool = True


WORKLOADS = tuple(workloads(shapes(DEFAULT_ROWS)["orders"]))
_SEVEN = ("sparse", "incremental", "bulk", "snapshot", "column", "delete", "load")
PLANS = {
    "orders": Plan(WORKLOADS, limits=(UNLIMITED, MODEST_LIMIT, TIGHT_LIMIT)),
    "text-keys": Plan(_SEVEN),
    "composite-keys": Plan(_SEVEN),
    "daily": Plan(_SEVEN),
    "wide": Plan(_SEVEN),
    "many-files": Plan(("sparse",)),
    "80-columns": Plan(("snapshot",), limits=("4g",), rows=34_000_000, by_default=False),
}


def select(
    shape_names: Sequence[str],
    workload_names: Sequence[str],
    modes: Sequence[Mode],
    limits: Sequence[str] | None,
    sizes: Sequence[int] | None,
) -> list[Case]:
    """Returns the selected cases, ordered so that those to be compared run close in time."""

    def cases(name: str, plan: Plan) -> Iterator[Case]:
        chosen = [workload for workload in plan.workloads if workload in workload_names]
        for rows, workload_name, mode in product(sorted(sizes or [plan.rows]), chosen, modes):
            shape = shapes(rows)[name]
            workload = workloads(shape)[workload_name]
            if mode is Mode.COPY_ON_WRITE and workload.kind in (Kind.READ, Kind.COMPACT):
                continue
            if mode is not Mode.MERGE_ON_READ and workload.reads_text:
                continue
            if mode is Mode.COPY_ON_WRITE and workload.kind is Kind.INSERT:
                mode = Mode.MERGE_ON_READ
            usual = (UNLIMITED,) if workload.kind is Kind.READ else plan.limits
            for limit in limits or usual:
                yield Case(shape, workload, mode, limit)

    return list(dict.fromkeys(case for name in shape_names for case in cases(name, PLANS[name])))
