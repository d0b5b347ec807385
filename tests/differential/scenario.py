"""Turns a seed into a sequence of steps on one table, with the expected rows after each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from random import Random

from tests.differential import evolution
from tests.differential.dialect import Engine
from tests.differential.evolution import Change
from tests.differential.expressions import Expression
from tests.differential.faults import Fault, possible_faults, pruning_faults
from tests.differential.random_expressions import Scope
from tests.differential.random_statements import Author
from tests.differential.schema import UID
from tests.differential.statements import Effect, Overwrite, Statement
from tests.differential.table import Table, define
from tests.differential.values import Values
from tests.harness.engines.icesql import Dialect, Row
from tests.harness.tables.modes import Mode


class Arrangement(StrEnum):
    # Each engine runs every statement, on a table of its own.
    TWINS = "twins"
    # One engine or the other runs each statement, on one table.
    TURNS = "turns"


@dataclass(frozen=True)
class Write:
    statement: Statement
    source: Sequence[Row]
    effect: Effect
    faults: Sequence[Fault]


@dataclass(frozen=True)
class Create:
    sql: str


@dataclass(frozen=True)
class Step:
    action: Create | Write | Change
    # The engine that runs the action when the engines take turns on one table.
    turn: Engine
    # The model's table after the action.
    table: Table
    # Filters for reading the table back, to test pruning. Without one, Spark reads every row.
    icesql_probe: Expression
    spark_probe: Expression | None


class Scenario:
    """The steps of one seed.

    `arrangement` and `format_version` override what the seed would choose, without changing its
    other random choices.
    """

    def __init__(
        self, seed: int, arrangement: Arrangement | None = None, format_version: int | None = None
    ) -> None:
        self.seed = seed
        # Any 12 consecutive seeds cover every combination, and twins twice.
        self.arrangement = arrangement or (Arrangement.TWINS if seed % 3 else Arrangement.TURNS)
        # The dialect in which icesql is asked. Any 60 seeds combine each with all of the above.
        self.dialect: Dialect = "spark" if seed % 5 in (1, 2, 4) else "datafusion"
        version = format_version or 2 + seed // 2 % 2
        self._may_upgrade = format_version is None
        self._random = Random(seed)
        self._values = Values(self._random)
        self._table = Table(Mode(version, "merge-on-read" if seed % 2 else "copy-on-write"))

    def steps(self) -> Iterator[Step]:
        random, table = self._random, self._table
        yield self._step(Create(define(random, table)))
        if random.random() < 0.25:
            yield self._step(evolution.add_java_column(random, table))
        takes_equality_deletes = not table.spec and random.random() < 0.6
        length = random.randint(25, 40)
        upgrade_at = random.randrange(1, 3 * length)
        for index in range(length):
            change = None
            if index == upgrade_at and self._may_upgrade and table.mode.format_version == 2:
                change = evolution.upgrade(table)
            elif takes_equality_deletes and random.random() < 0.1:
                change = evolution.equality_delete(random, table)
            elif index and random.random() < 0.2:
                change = evolution.random_change(random, table)
            if change:
                yield self._step(change)
            yield self._step(self._write())

    def _write(self) -> Write:
        """Picks a goal (fail, change rows, or anything), and draws statements to meet it."""
        random, table = self._random, self._table
        size = len(table.rows)
        if random.random() < 0.04:
            overwrite = Overwrite(random.randint(4, 9))
            effect = overwrite.apply(table.schema, table.rows)
            if effect.rows and table.admits(effect.rows, table.spec):
                table.rows = effect.rows
                return Write(overwrite, [], effect, [])
        verbs: list[Callable[[Author], Statement]]
        verbs = [Author.insert, Author.update, Author.delete, Author.merge]
        weights = (
            [1, 0, 0, 0.2] if size < 4 else [1 if size < 12 else 0, 3, 1 + min(size / 8, 3), 5]
        )
        (verb,) = random.choices(verbs, weights)
        aim = random.random()
        attempts = 0
        while True:
            attempts += 1
            author = Author(random, self._values, table)
            statement = verb(author)
            effect = statement.apply(table.schema, table.rows)
            if effect.failures:
                if aim < 0.1:
                    break
                continue
            is_unique = len({row[UID] for row in effect.rows}) == len(effect.rows)
            if not is_unique or not table.admits(effect.rows, table.spec):
                continue
            is_lively = effect.count > 0 and 2 * len(effect.rows) >= size
            if aim > 0.94 or (aim >= 0.1 and is_lively) or attempts > (15 if is_lively else 50):
                break
        faults = list(possible_faults(statement, table, effect))
        if not effect.failures:
            table.rows = effect.rows
        return Write(statement, author.source, effect, faults)

    def _step(self, action: Create | Write | Change) -> Step:
        random, table = self._random, self._table
        # Filter on rows that were just written, since their files' bounds have not been tested yet.
        rows = table.rows
        if isinstance(action, Write):
            written = {*action.effect.inserted, *action.effect.updated}
            rows = [row for row in rows if row[UID] in written] or rows
        scope = Scope(random, self._values, table.schema, {"t": rows})
        icesql_probe, spark_probe = scope.condition(), scope.condition(1)
        while any(pruning_faults(spark_probe.terms, table)):
            spark_probe = scope.condition(1)
        turn = Engine.ICESQL if random.random() < 0.6 else Engine.SPARK
        is_filtered = random.random() < 0.5
        return Step(
            action, turn, replace(table), icesql_probe, spark_probe if is_filtered else None
        )
