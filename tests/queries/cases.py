"""Turns a seed into cases. It needs no engine."""

from dataclasses import dataclass
from random import Random

from tests.queries import data
from tests.queries.data import Contents
from tests.queries.dice import Dice, Feature, Focus
from tests.queries.operators import Engine
from tests.queries.random_queries import RandomQueries
from tests.queries.random_writes import RandomWrites
from tests.queries.render import render
from tests.queries.settings import SPARK_DIALECT, Settings, random_settings, set_statements
from tests.queries.tree import (
    Action,
    Call,
    Insert,
    Join,
    Merge,
    Node,
    Query,
    Scan,
    Select,
    Statement,
    children,
    walk,
)
from tests.queries.writes import is_valid_statement, write_statements

CASES_PER_SEED = 500
_CASES_PER_SETTINGS = 10
# More could take so long in batches of one row that it would pass for a hang.
_MAX_DEGREE = 4


@dataclass(frozen=True)
class Case:
    statement: Statement
    tables: tuple[Contents, ...]
    settings: Settings

    def statements(self) -> list[str]:
        """Returns the SQL for icesql. The last statement prints the rows to compare."""
        is_sparks = SPARK_DIALECT in self.settings
        if isinstance(self.statement, Query):
            return [render(self.statement, Engine.ICESQL, in_spark_dialect=is_sparks)]
        return write_statements(self.statement, in_spark_dialect=is_sparks)

    def used_tables(self) -> tuple[Contents, ...]:
        used = {node.table for node in walk(self.statement) if isinstance(node, Scan)}
        if isinstance(self.statement, Insert | Action | Merge):
            used.add(data.TARGET)
        return tuple(contents for contents in self.tables if contents.table in used)

    def script(self) -> str:
        """Returns a script that runs the case in an empty directory."""
        statements = []
        for contents in self.used_tables():
            statements += data.load_statements(contents) + data.session_statements(contents)
        statements += set_statements((), self.settings) + self.statements()
        return "".join(f"{statement};\n" for statement in statements)


def _degree(node: Node) -> float:
    """Estimates the work in `node`, as a power of the number of rows in a table."""
    match node:
        case Scan():
            return 1
        case Join(_, left, right, on, using):
            is_selective = using or (isinstance(on, Call) and on.operator == "=")
            return (
                _degree(left)
                + _degree(right)
                - 0.5 * bool(is_selective)
                + (_degree(on) if on else 0)
            )
        case Select(_, source) if source:
            rest = (_degree(child) for child in children(node) if child is not source)
            return _degree(source) + max(rest, default=0)
    return max(map(_degree, children(node)), default=0)


class Cases:
    """The cases of one seed, which share its tables. Each can be made without the others."""

    def __init__(self, seed: int, focus: Focus) -> None:
        self._seed = seed
        self._focus = focus
        self._tables = data.random_tables(Random(f"tables {seed}"))

    def case(self, index: int) -> Case:
        settings = random_settings(Random(f"settings {self._seed} {index // _CASES_PER_SETTINGS}"))
        random = Random(f"case {self._seed} {index}")
        while True:
            dice = Dice(random, self._focus)
            is_write = Feature.WRITE in dice.features
            statement = RandomWrites(dice).write() if is_write else RandomQueries(dice).top()
            if is_valid_statement(statement) and _degree(statement) <= _MAX_DEGREE:
                return Case(statement, self._tables, settings)
