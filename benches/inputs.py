"""The rows of a table and of its upsert sources, as DuckDB queries."""

from benches.shapes import Shape

# The input that holds the table's own rows, in the order of their numbers.
BASE = "base"
# Ten incremental sources, each with other keys.
INCREMENTS = tuple(f"increment{turn}" for turn in range(10))


def input_query(shape: Shape, name: str) -> str:
    """Returns the query behind the input file `name`."""
    values = ", ".join(f"{column.value} AS {column.name}" for column in shape.columns)
    keys = _versions(shape.rows)[name]
    # Shuffling before the values are derived keeps the sort small, however wide the rows.
    order = "n" if name == BASE else "hash(-n)"
    return f"SELECT {values} FROM (FROM ({keys}) ORDER BY {order})"


def _versions(rows: int) -> dict[str, str]:
    return {
        BASE: f"SELECT range AS n, 0 AS version FROM range({rows})",
        "sparse": _changes(rows, existing=10, new=0),
        "bulk": _changes(rows, existing=rows * 45 // 100, new=rows * 5 // 100),
        "tenth": _changes(rows, existing=rows * 9 // 100, new=rows // 100),
        "snapshot": f"SELECT range AS n, (hash(n) % 100 = 0)::INT AS version FROM range({rows})",
        **{
            name: _changes(rows, existing=rows // 1000, new=rows * 9 // 1000, turn=turn)
            for turn, name in enumerate(INCREMENTS)
        },
    }


def _changes(rows: int, *, existing: int, new: int, turn: int = 0) -> str:
    first_new = rows + turn * new
    return f"""
        SELECT range AS n, {turn + 1} AS version FROM (
            (FROM range({rows}) ORDER BY hash(range + {turn * rows}) LIMIT {existing})
            UNION ALL FROM range({first_new}, {first_new + new})
        )"""
