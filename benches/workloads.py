"""The timed statements, each with a plain query that gives the table it must leave."""

from dataclasses import dataclass

from benches.orders import COLUMNS


@dataclass(frozen=True)
class Workload:
    """`{source}` stands for the input file `source`, and `{orders}` for the table's first rows."""

    statement: str
    expected: str
    source: str = "orders"
    starts_empty: bool = False
    memory_limit: str | None = None


def _upsert(source: str, *, condition: str = "", memory_limit: str | None = None) -> Workload:
    return Workload(
        "MERGE INTO orders AS t USING {source} AS s ON t.id = s.id"
        f" WHEN MATCHED {condition} THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
        "SELECT * FROM {orders} ANTI JOIN {source} USING (id) UNION ALL SELECT * FROM {source}",
        source,
        memory_limit=memory_limit,
    )


_CHANGED = " OR ".join(f"(t.{name} IS DISTINCT FROM s.{name})" for name in COLUMNS if name != "id")

WORKLOADS = {
    "sparse": _upsert("sparse"),
    "incremental": _upsert("incremental"),
    "bulk": _upsert("bulk"),
    "bulk-512m": _upsert("bulk", memory_limit="512m"),
    "snapshot": _upsert("snapshot", condition=f"AND ({_CHANGED})"),
    "column": Workload(
        "UPDATE orders SET user_id = user_id + 1 WHERE qty < 50",
        "SELECT * REPLACE (user_id + (qty < 50)::INT AS user_id) FROM {orders}",
    ),
    "delete": Workload("DELETE FROM orders WHERE qty = 7", "SELECT * FROM {orders} WHERE qty <> 7"),
    "load": Workload(
        "INSERT INTO orders SELECT * FROM {source}", "SELECT * FROM {orders}", starts_empty=True
    ),
}
