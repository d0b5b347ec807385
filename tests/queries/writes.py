"""Spells a write for icesql, and restates it for the oracles as a query for the table it leaves."""

from collections.abc import Sequence
from functools import reduce

from tests.queries.data import TARGET
from tests.queries.operators import Engine
from tests.queries.render import Renderer
from tests.queries.scopes import outputs, star
from tests.queries.tree import (
    COUNT_ROWS,
    TRUE,
    Action,
    Call,
    CreateAs,
    Derived,
    Expression,
    Field,
    Insert,
    Item,
    Join,
    Literal,
    Merge,
    Query,
    Scan,
    Select,
    SetOperation,
    Source,
    Statement,
    Subquery,
    Type,
    Write,
    predicate,
)
from tests.queries.validity import is_valid

CREATED = "created"
TARGET_SCAN = Scan(TARGET, "t")
TARGET_COLUMNS = star(TARGET_SCAN)


def write_statements(write: Write, *, in_spark_dialect: bool) -> list[str]:
    """Returns the write, and then a query for the table that it changed."""
    renderer, table = Renderer(Engine.ICESQL, in_spark_dialect=in_spark_dialect), TARGET.name
    match write:
        case CreateAs(query):
            sql = renderer.finish(renderer.query(query, needs_names=True))
            return [f"CREATE TABLE {CREATED} AS {sql}", f"SELECT * FROM {CREATED}"]
        case Insert(query):
            names = ", ".join(item.name for item in outputs(query))
            sql = f"INSERT INTO {table} ({names}) {renderer.query(query)}"
        case Action(condition, assignments):
            sql = f"DELETE FROM {table} AS t"
            if assignments:
                sql = f"UPDATE {table} AS t {_set(renderer, assignments)}"
            sql += f" WHERE {renderer.expression(condition)}" if condition else ""
        case Merge():
            sql = _merge(renderer, write)
    return [renderer.finish(sql), f"SELECT * FROM {table}"]


def _set(renderer: Renderer, assignments: Sequence[Item]) -> str:
    return "SET " + ", ".join(f"{it.name} = {renderer.expression(it.value)}" for it in assignments)


def _merge(renderer: Renderer, merge: Merge) -> str:
    source, on = renderer.source(merge.source), renderer.expression(merge.on)
    sql = f"MERGE INTO {TARGET.name} AS t USING {source} ON {on}"
    for kind, actions in [
        ("MATCHED", merge.matched),
        ("NOT MATCHED", merge.not_matched),
        ("NOT MATCHED BY SOURCE", merge.by_source),
    ]:
        for action in actions:
            condition = f" AND {renderer.expression(action.condition)}" if action.condition else ""
            if kind == "NOT MATCHED":
                names = ", ".join(item.name for item in action.assignments)
                values = ", ".join(renderer.expression(item.value) for item in action.assignments)
                effect = f"INSERT ({names}) VALUES ({values})"
            elif action.assignments:
                effect = f"UPDATE {_set(renderer, action.assignments)}"
            else:
                effect = "DELETE"
            sql += f" WHEN {kind}{condition} THEN {effect}"
    return sql


def is_valid_statement(statement: Statement) -> bool:
    """As `validity.is_valid`, for writes too."""
    match statement:
        case CreateAs(query):
            return is_valid(query) and is_valid(Select((), Derived(query, "q")))
        case Insert(query):
            if not is_valid(query) or not _fit_target(outputs(query)):
                return False
        case Action(_, assignments):
            if not _fit_target(assignments):
                return False
        case Merge(source, _, matched, not_matched, by_source):
            clauses = (matched, not_matched, by_source)
            if isinstance(source, Join) or not any(clauses):
                return False
            if not all(action.condition for actions in clauses for action in actions[:-1]):
                return False
            if not all(action.assignments for action in not_matched):
                return False
            if not all(_fit_target(it.assignments) for actions in clauses for it in actions):
                return False
            # The outcome's nested scopes would let the source see the target's row.
            if not is_valid(Select((), source)):
                return False
    return is_valid(outcome(statement))


def _fit_target(items: Sequence[Item]) -> bool:
    return all(Field(item.name, item.value.type) in TARGET.fields for item in items)


def outcome(statement: Statement) -> Query:
    """Returns a query for the rows that icesql must print at the end of `statement`."""
    match statement:
        case CreateAs(query):
            return query
        case Insert(query):
            inserted = Derived(query, "inserted")
            action = Action(None, tuple(Item(column, column.name) for column in star(inserted)))
            return _union([Select((), TARGET_SCAN), _inserted(inserted, TRUE, [action])])
        case Action():
            return _changed(TARGET_SCAN, TRUE, [statement])
        case Merge(source, on, matched, not_matched, by_source):
            has_match = _exists(source, on)
            parts = [_changed(TARGET_SCAN, predicate("NOT", has_match), by_source)]
            if matched:
                parts.append(_changed(Join("CROSS", TARGET_SCAN, source), on, matched))
            else:
                parts.append(_changed(TARGET_SCAN, has_match, []))
            if not_matched:
                is_new = predicate("NOT", _exists(TARGET_SCAN, on))
                parts.append(_inserted(source, is_new, not_matched))
            return _union(parts)
    return statement


def ambiguous_rows(statement: Statement) -> Query | None:
    """Returns a query for the target rows that a MERGE matches twice, which would make it fail."""
    if not isinstance(statement, Merge) or statement.matched in ((), (Action(None),)):
        return None
    count = Select((Item(COUNT_ROWS, "n"),), statement.source, statement.on)
    is_many = predicate(">", Subquery("SCALAR", (), count, Type.INT), Literal(1, Type.INT))
    return Select((), TARGET_SCAN, is_many)


def _exists(source: Source, condition: Expression) -> Subquery:
    return Subquery("EXISTS", (), Select((Item(TRUE, "found"),), source, condition))


def _union(parts: Sequence[Query]) -> Query:
    return reduce(lambda left, right: SetOperation("UNION ALL", left, right), parts)


def _first(
    actions: Sequence[Action], values: Sequence[Expression], otherwise: Expression
) -> Expression:
    """Returns the value that belongs to the first action whose condition is true."""
    result = otherwise
    for action, value in reversed(list(zip(actions, values, strict=True))):
        if action.condition is None:
            result = value
        else:
            # Also where both values are equal, so that the condition is still checked for validity.
            result = Call("CASE", (action.condition, value, result), value.type)
    return result


def _assigned(actions: Sequence[Action], defaults: Sequence[Expression]) -> tuple[Item, ...]:
    items = []
    for field, default in zip(TARGET.fields, defaults, strict=True):
        given = [{it.name: it.value for it in action.assignments} for action in actions]
        values = [each.get(field.name, default) for each in given]
        items.append(Item(_first(actions, values, default), field.name))
    return tuple(items)


def _changed(source: Source, where: Expression, actions: Sequence[Action]) -> Select:
    survives = [Literal(bool(action.assignments), Type.BOOLEAN) for action in actions]
    where = predicate("AND", where, _first(actions, survives, TRUE))
    return Select(_assigned(actions, TARGET_COLUMNS), source, where)


def _inserted(source: Source, where: Expression, actions: Sequence[Action]) -> Select:
    applies = _first(actions, [TRUE] * len(actions), Literal(False, Type.BOOLEAN))
    nulls = [Literal(None, field.type) for field in TARGET.fields]
    return Select(_assigned(actions, nulls), source, predicate("AND", where, applies))
