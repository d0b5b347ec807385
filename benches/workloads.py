"""The timed statements, each with a plain query that gives the table it must leave."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from benches.inputs import BASE, INCREMENTS
from benches.shapes import Column, Layout, Shape

DELETED = "qty = 7"
UPDATED = "qty < 50"
ASSIGNED, NEW_VALUE = "user_id", "user_id + 1"


class Kind(Enum):
    """What a statement does, for the engines that take no SQL."""

    UPSERT = auto()
    UPDATE = auto()
    DELETE = auto()
    INSERT = auto()
    READ = auto()
    COMPACT = auto()


@dataclass(frozen=True)
class Workload:
    """A statement on the table `orders`.

    In `statement`, `{source}` stands for the input file `source`. In `expected`, any input's name
    in braces stands for its file.
    """

    name: str
    kind: Kind
    layout: Layout
    statement: str
    expected: str
    source: str | None = None
    # An upsert leaves alone the rows for which this is false.
    condition: str | None = None
    # Inputs that icesql upserts before the clock starts.
    history: tuple[str, ...] = ()
    # The format, and the extension, of the file that the statement reads.
    source_format: str = "parquet"

    @property
    def reads_text(self) -> bool:
        """Whether the source is CSV or JSON."""
        return self.source_format != "parquet"

    @property
    def inputs(self) -> list[str]:
        """The input files that the workload and its check read."""
        return [BASE, *self.history, *([self.source] if self.source else [])]


def workloads(shape: Shape) -> dict[str, Workload]:
    """Returns every workload, as it reads on `shape`."""
    layout = shape.layout
    changed = " OR ".join(f"(t.{name} IS DISTINCT FROM s.{name})" for name in shape.values)
    hashed = Layout("bucket(32, user_id)", properties=(("write.distribution-mode", "hash"),))
    fanned_out = Layout(
        f"bucket({min(1000, shape.rows // 100)}, id)",
        properties=(("write.distribution-mode", "none"), ("write.spark.fanout.enabled", "true")),
    )
    totals = ", ".join(f"sum({_as_integer(c)}) AS {c.name}_sum" for c in shape.columns)
    read = f"SELECT count(*) AS row_count, {totals} FROM orders"
    every = [
        _upsert("sparse", shape, "sparse"),
        _upsert("incremental", shape, INCREMENTS[0]),
        _upsert("bulk", shape, "bulk"),
        _upsert("snapshot", shape, "snapshot", changed),
        replace(_upsert("from-csv", shape, "tenth"), source_format="csv"),
        replace(_upsert("from-jsonl", shape, "tenth"), source_format="jsonl"),
        Workload(
            "column",
            Kind.UPDATE,
            layout,
            f"UPDATE orders SET {ASSIGNED} = {NEW_VALUE} WHERE {UPDATED}",
            f"SELECT * REPLACE (if({UPDATED}, {NEW_VALUE}, {ASSIGNED}) AS {ASSIGNED})"
            " FROM {base}",
        ),
        Workload(
            "delete",
            Kind.DELETE,
            layout,
            f"DELETE FROM orders WHERE {DELETED}",
            f"FROM {{base}} WHERE NOT ({DELETED})",
        ),
        _insert("load", layout),
        _insert("insert-unpartitioned", Layout(None)),
        _insert("insert-hash", hashed),
        _insert("insert-sorted", replace(layout, sorted_by="user_id")),
        _insert("insert-fanout", fanned_out),
        Workload("read-clean", Kind.READ, layout, read, "FROM {base}"),
        Workload(
            "read-upserted",
            Kind.READ,
            layout,
            read,
            _after_upserts(shape, INCREMENTS),
            history=INCREMENTS,
        ),
        Workload(
            "compact",
            Kind.COMPACT,
            layout,
            "CALL system.rewrite_data_files(table => 'default.orders',"
            " options => map('remove-dangling-deletes', 'true', 'delete-file-threshold', '1'))",
            _after_upserts(shape, INCREMENTS),
            history=INCREMENTS,
        ),
    ]
    return {workload.name: workload for workload in every}


def join_condition(shape: Shape) -> str:
    """Matches the target `t` with the source `s`."""
    return " AND ".join(f"t.{name} = s.{name}" for name in shape.key)


def merge_statement(shape: Shape, condition: str | None = None) -> str:
    """Returns an upsert from `{source}`."""
    matched = f"MATCHED AND ({condition})" if condition else "MATCHED"
    return (
        f"MERGE INTO orders AS t USING {{source}} AS s ON {join_condition(shape)}"
        f" WHEN {matched} THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    )


def _upsert(name: str, shape: Shape, source: str, condition: str | None = None) -> Workload:
    statement = merge_statement(shape, condition)
    expected = _after_upserts(shape, (source,))
    return Workload(name, Kind.UPSERT, shape.layout, statement, expected, source, condition)


def _after_upserts(shape: Shape, sources: tuple[str, ...]) -> str:
    query = "FROM {base}"
    for source in sources:
        kept = f"FROM ({query}) ANTI JOIN {{{source}}} USING ({', '.join(shape.key)})"
        query = f"{kept} UNION ALL FROM {{{source}}}"
    return query


def _insert(name: str, layout: Layout) -> Workload:
    statement = "INSERT INTO orders SELECT * FROM {source}"
    return Workload(name, Kind.INSERT, replace(layout, appends=0), statement, "FROM {base}", BASE)


def _as_integer(column: Column) -> str:
    """Returns integer SQL on `column` whose sum is exact and cannot come from file statistics."""
    return {
        "BIGINT": "{}",
        "INT": "{}",
        "DOUBLE": "CAST(floor({} * 100) AS BIGINT)",
        "STRING": "length({})",
        "TIMESTAMP_LTZ": "CAST({} > TIMESTAMP '2024-01-01 00:10:00' AS INT)",
    }[column.kind].format(column.name)
