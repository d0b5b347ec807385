"""Spells a tree as SQL. The oracles get other spellings wherever they would depart from ours.

We follow the standard, and Spark where the two differ: grouping sets give no row for no input.
"""

from collections.abc import Iterable
from dataclasses import replace

from tests.queries import scopes
from tests.queries.operators import Engine, spell_call, spell_literal
from tests.queries.scopes import outputs
from tests.queries.tree import (
    TRUE,
    Aggregate,
    Call,
    Column,
    Derived,
    DerivedStyle,
    Expression,
    Grouping,
    Item,
    Join,
    Literal,
    Ordered,
    Query,
    Scan,
    Select,
    SetOperation,
    SortKey,
    Source,
    Storage,
    Subquery,
    Table,
    Type,
    Values,
    Window,
    WindowStyle,
    walk,
)


def render(query: Query, engine: Engine, *, in_spark_dialect: bool = False) -> str:
    renderer = Renderer(engine, in_spark_dialect=in_spark_dialect)
    return renderer.finish(renderer.query(query))


def table_reference(table: Table, engine: Engine) -> str:
    if engine is Engine.ICESQL and table.storage is Storage.PARQUET_FILE:
        return f"'{table.name}.parquet'"
    if engine is Engine.ICESQL and table.storage is Storage.PARQUET_FOLDER:
        return f"'{table.name}/*.parquet'"
    return table.name


class Renderer:
    """Renders the parts of one statement, and collects their CTEs for `finish`."""

    def __init__(self, engine: Engine, *, in_spark_dialect: bool = False) -> None:
        self._engine = engine
        self._has_sparks_syntax = in_spark_dialect or engine is Engine.SPARK
        self._ctes: dict[str, str] = {}
        # The named windows of each SELECT that is being rendered, by their definitions.
        self._windows: list[dict[str, str]] = []
        self._window_count = 0

    def finish(self, sql: str) -> str:
        ctes = ", ".join(f"{name} AS ({text})" for text, name in self._ctes.items())
        return f"WITH {ctes} {sql}" if ctes else sql

    def query(self, query: Query, *, needs_names: bool = False) -> str:
        match query:
            case Select():
                return self._select(query, needs_names)
            case SetOperation(operator, left, right):
                return f"{self._operand(left, needs_names)} {operator} {self._operand(right)}"
        names = [item.name for item in outputs(query)]
        by_name = self._engine is Engine.ICESQL and not query.by_position
        by_name = by_name and len(set(names)) == len(names)
        sql = self.query(query.body, needs_names=needs_names or by_name)
        if query.keys:
            labels = names if by_name else [str(index + 1) for index in range(len(names))]
            sql += " " + self._order(query.keys, labels)
        if query.limit is not None:
            sql += f" LIMIT {query.limit}"
        return sql if query.offset is None else f"{sql} OFFSET {query.offset}"

    def _operand(self, query: Query, needs_names: bool = False) -> str:
        sql = self.query(query, needs_names=needs_names)
        return f"({sql})" if isinstance(query, Ordered | SetOperation) else sql

    def _order(self, keys: Iterable[SortKey], labels: list[str]) -> str:
        return "ORDER BY " + ", ".join(
            (labels[key.value] if isinstance(key.value, int) else self.expression(key.value))
            + (" DESC" if key.descending else "")
            + (" NULLS FIRST" if key.nulls_first else " NULLS LAST")
            for key in keys
        )

    def _select(self, select: Select, needs_names: bool) -> str:
        self._windows.append({})
        is_ours = self._engine is Engine.ICESQL
        is_named = needs_names or not (select.unnamed and is_ours)
        # DuckDB's `*` does not put the keys of USING first.
        items = outputs(select) if self._engine is Engine.DUCKDB else select.items
        parts = ["SELECT DISTINCT" if select.distinct else "SELECT"]
        parts.append(", ".join(self._item(item, is_named) for item in items) or "*")
        if select.source:
            parts += ["FROM", self.source(select.source)]
        if select.where:
            parts += ["WHERE", self.expression(select.where)]
        having = [self.expression(select.having)] if select.having else []
        if select.grouping:
            parts += ["GROUP BY", self._grouping(select.grouping, select.items)]
            if select.grouping.kind and self._engine is Engine.DUCKDB:
                having.append("count(*) > 0")
        if having:
            parts += ["HAVING", " AND ".join(having)]
        if windows := self._windows.pop():
            parts += ["WINDOW", ", ".join(f"{name} AS ({it})" for it, name in windows.items())]
        return " ".join(parts)

    def _item(self, item: Item, is_named: bool) -> str:
        sql = self.expression(item.value)
        has_name = isinstance(item.value, Column) and item.value.name == item.name
        return f"{sql} AS {item.name}" if is_named and not has_name else sql

    def _grouping(self, grouping: Grouping, items: tuple[Item, ...]) -> str:
        values, keys = [item.value for item in items], []
        for key in grouping.keys:
            is_literal = isinstance(key, Literal)
            if key in values and not grouping.kind and (grouping.by_position or is_literal):
                keys.append(str(values.index(key) + 1))
            elif is_literal:
                # A bare integer would be a position.
                keys.append(self.expression(Call("CAST", (key,), key.type)))
            else:
                keys.append(self.expression(key))
        if grouping.sets:
            sets = ([k for bit, k in enumerate(keys) if mask >> bit & 1] for mask in grouping.sets)
            keys = [f"({', '.join(each)})" for each in sets]
        return f"{grouping.kind} ({', '.join(keys)})" if grouping.kind else ", ".join(keys)

    def source(self, source: Source) -> str:
        match source:
            case Scan(table, alias):
                name = table_reference(table, self._engine)
                return name if name == alias else f"{name} AS {alias}"
            case Values(fields, rows, alias):
                types = [field.type for field in fields]
                listed = ", ".join(f"({self._list(map(Literal, row, types))})" for row in rows)
                return f"(VALUES {listed}) AS {alias}({', '.join(it.name for it in fields)})"
            case Derived():
                return self._derived(source)
        return self._join(source)

    def _derived(self, derived: Derived) -> str:
        alias, style = derived.alias, derived.style
        sql = self.query(derived.query, needs_names=style != DerivedStyle.COLUMN_LIST)
        match style:
            case DerivedStyle.COLUMN_LIST:
                return f"({sql}) AS {alias}({', '.join(it.name for it in outputs(derived.query))})"
            case DerivedStyle.LATERAL:
                return f"LATERAL ({sql}) AS {alias}"
            case DerivedStyle.CTE:
                return f"{self._ctes.setdefault(sql, f'cte{len(self._ctes) + 1}')} AS {alias}"
            case DerivedStyle.INNER_CTE if self._engine is Engine.ICESQL:
                return f"(WITH cte_{alias} AS ({sql}) SELECT * FROM cte_{alias}) AS {alias}"
        return f"({sql}) AS {alias}"

    def _join(self, join: Join) -> str:
        if self._engine is Engine.DUCKDB:
            join = _with_condition_inside(join)
        left, right, kind = self.source(join.left), self.source(join.right), join.kind
        if isinstance(join.right, Join):
            right = f"({right})"
        if self._engine is Engine.DUCKDB and kind in scopes.FILTERING_JOINS:
            kind = kind.removeprefix("LEFT ")
        if join.natural:
            return f"{left} NATURAL {kind} JOIN {right}"
        if join.using:
            return f"{left} {kind} JOIN {right} USING ({', '.join(join.using)})"
        on = f" ON {self.expression(join.on)}" if join.on else ""
        return f"{left} {kind} JOIN {right}{on}"

    def _list(self, expressions: Iterable[Expression]) -> str:
        return ", ".join(map(self.expression, expressions))

    def expression(self, node: Expression) -> str:
        match node:
            case Column(alias, name):
                return f"{alias}.{name}" if alias else name
            case Literal(value, kind):
                return spell_literal(value, kind, self._engine)
            case Call(operator, arguments, kind):
                spelled = [self.expression(argument) for argument in arguments]
                return spell_call(operator, spelled, kind, self._engine)
            case Aggregate(function, (argument,), order=(key,)):
                return self._ordered_aggregate(function, self.expression(argument), key)
            case Aggregate(function, arguments, _, distinct, condition):
                sql = f"{function}({'DISTINCT ' * distinct}{self._list(arguments) or '*'})"
                if condition:
                    sql += f" FILTER (WHERE {self.expression(condition)})"
                return self._narrowed(sql, node)
            case Window():
                return self._narrowed(self._window(node), node)
        return self._subquery(node)

    def _ordered_aggregate(self, function: str, argument: str, key: SortKey) -> str:
        if self._has_sparks_syntax and not isinstance(key.value, int):
            function = "max_by" if (function == "first_value") == key.descending else "min_by"
            return f"{function}({argument}, {self.expression(key.value)})"
        if self._engine is Engine.DUCKDB:
            function = function.removesuffix("_value")
        return f"{function}({argument} {self._order([key], [])})"

    def _narrowed(self, sql: str, node: Aggregate | Window) -> str:
        """DuckDB sums in 128 bits. The cast makes it refuse a query whose sum would overflow."""
        if self._engine is Engine.DUCKDB and node.function == "sum" and node.type is Type.BIGINT:
            return f"CAST({sql} AS BIGINT)"
        return sql

    def _window(self, window: Window) -> str:
        arguments = self._list([*window.arguments, *window.constants])
        arguments = arguments or "*" * (window.function == "count")
        nulls = " IGNORE NULLS" * window.ignore_nulls
        if self._engine is Engine.DUCKDB:
            call = f"{window.function}({arguments}{nulls})"
        else:
            call = f"{window.function}({arguments}){nulls}"
        partition = f"PARTITION BY {self._list(window.partition)}" if window.partition else ""
        order = f"{self._order(window.order, [])} {window.frame}".strip() if window.order else ""
        whole = f"{partition} {order}".strip()
        if window.style == WindowStyle.INLINE or self._engine is not Engine.ICESQL:
            return f"{call} OVER ({whole})"
        if window.style == WindowStyle.NAMED:
            return f"{call} OVER {self._window_name(whole)}"
        # The standard lets brackets copy only a window that has no frame.
        if window.style == WindowStyle.BRACKETED and not window.frame:
            return f"{call} OVER ({self._window_name(whole)})"
        return f"{call} OVER ({f'{self._window_name(partition)} {order}'.strip()})"

    def _window_name(self, definition: str) -> str:
        self._window_count += definition not in self._windows[-1]
        return self._windows[-1].setdefault(definition, f"w{self._window_count}")

    def _subquery(self, subquery: Subquery) -> str:
        kind, sql = subquery.kind, self.query(subquery.query)
        if kind == "SCALAR":
            return f"({sql})"
        if kind.endswith("EXISTS"):
            return f"({kind} ({sql}))"
        operands = [self.expression(operand) for operand in subquery.operands]
        left = operands[0] if len(operands) == 1 else f"({', '.join(operands)})"
        if self._engine is Engine.SPARK and kind.endswith("IN"):
            # Spark's IN and NOT IN give false for NULL when their value is used.
            found, absent = f"{left} IN ({sql})", f"{left} NOT IN ({sql})"
            return f"CASE WHEN {found} THEN {kind == 'IN'} WHEN {absent} THEN {kind != 'IN'} END"
        # Spark has no ANY or ALL, and DuckDB does not compare rows column by column.
        is_unknown = self._has_sparks_syntax and not kind.endswith("IN")
        if is_unknown or (self._engine is Engine.DUCKDB and len(operands) > 1):
            return _through_exists(kind, operands, sql)
        return f"({left} {kind} ({sql}))"


def _with_condition_inside(join: Join) -> Join:
    """DuckDB takes a subquery or LATERAL only in an inner join, unless the condition is TRUE."""
    kind, left, right, on = join.kind, join.left, join.right, join.on
    is_lateral = scopes.is_lateral(right)
    if on is None or on == TRUE:
        return join
    if not is_lateral and not any(isinstance(node, Subquery) for node in walk(on)):
        return join
    if kind == "RIGHT":
        kind, left, right = "LEFT", right, left
    if isinstance(right, Join) or not kind.startswith("LEFT"):
        return join
    if isinstance(right, Derived) and is_lateral:
        right = replace(right, style=DerivedStyle.INLINE)
    items = tuple(Item(column, column.name) for column in scopes.star(right))
    matches = Select(items or (Item(TRUE, "found"),), right, on)
    if kind == "LEFT":
        return Join(kind, left, Derived(matches, right.alias, DerivedStyle.LATERAL), TRUE)
    test = Subquery("EXISTS" if kind == "LEFT SEMI" else "NOT EXISTS", (), matches)
    passed = Select((Item(TRUE, "passed"),), where=test)
    return Join("CROSS", left, Derived(passed, right.alias, DerivedStyle.LATERAL))


def _through_exists(kind: str, operands: list[str], sql: str) -> str:
    """Spells IN, ANY or ALL by its definition in three-valued logic."""
    operator, quantifier = ("=", "ANY") if kind.endswith("IN") else kind.split()
    names = [f"member{index}" for index in range(len(operands))]
    test = " AND ".join(f"{it} {operator} {name}" for it, name in zip(operands, names, strict=True))
    exists = f"EXISTS (SELECT 1 FROM ({sql}) AS members({', '.join(names)}) WHERE ({test}) IS"
    decisive = quantifier == "ANY"
    result = decisive != (kind == "NOT IN")
    return (
        f"CASE WHEN {exists} {decisive}) THEN {result}"
        f" WHEN {exists} NULL) THEN NULL ELSE {not result} END"
    )
