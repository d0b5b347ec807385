"""The rows of the `orders` table and of the upsert sources, as DuckDB queries."""

COLUMNS = {
    "id": "BIGINT",
    "user_id": "BIGINT",
    "ts": "TIMESTAMP_LTZ",
    "amount": "DOUBLE",
    "score": "DOUBLE",
    "qty": "INT",
    "status": "STRING",
    "country": "STRING",
    "email": "STRING",
    "note": "STRING",
}


def input_queries(rows: int) -> dict[str, str]:
    """Returns the query behind each input file, for a table of `rows` rows."""
    return {
        "orders": _orders(f"SELECT range AS id, 0 AS version FROM range({rows})") + " ORDER BY id",
        "sparse": _upsert(rows, existing=10, new=0),
        "incremental": _upsert(rows, existing=rows // 1000, new=rows * 9 // 1000),
        "bulk": _upsert(rows, existing=rows * 45 // 100, new=rows * 5 // 100),
        "snapshot": _shuffled(
            f"SELECT range AS id, (hash(range) % 100 = 0)::INT AS version FROM range({rows})"
        ),
    }


def _upsert(rows: int, *, existing: int, new: int) -> str:
    return _shuffled(f"""
        SELECT range AS id, 1 AS version FROM (
            (FROM range({rows}) ORDER BY hash(range) LIMIT {existing})
            UNION ALL FROM range({rows}, {rows + new})
        )""")


def _shuffled(keys: str) -> str:
    return f"{_orders(keys)} ORDER BY hash(-id)"


def _orders(keys: str) -> str:
    """Derives a row from each (id, version) of `keys`, so every build gives the same data."""

    def below(limit: int, stream: int) -> str:
        return f"(hash(id * 64 + version * 32 + {stream}) % {limit})::BIGINT"

    return f"""
        SELECT
            id,
            {below(2_000_000, 1)} AS user_id,
            make_timestamptz((1704067200 + id) * 1000000 + {below(1_000_000, 2)}) AS ts,
            {below(100_000, 3)} / 100 AS amount,
            {below(2**53, 4)} / {2**53} AS score,
            {below(100, 5)}::INT AS qty,
            ['new', 'paid', 'shipped', 'delivered', 'returned'][1 + {below(5, 6)}] AS status,
            printf('C%03d', {below(200, 7)}) AS country,
            printf('user%09d@example.com', {below(10**9, 8)}) AS email,
            printf('%012d order note %012d', {below(10**12, 9)}, {below(10**12, 10)}) AS note
        FROM ({keys})"""
