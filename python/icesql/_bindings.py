"""Everything that a statement gets besides its text, so that nothing is spliced into SQL."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from icesql import _native
from icesql._frames import FrameLike, frame_of
from icesql._values import Encoded, encode
from icesql.errors import InvalidError

Params = Mapping[str, Any] | Sequence[Any]
# An application's name, and the number of one of its batches.
Batch = tuple[str, int]


class Name:
    """A parameter that stands for the name of a table, a column or an alias.

    Each part is taken as if it were quoted: `Name("sales", "order lines")`.
    """

    def __init__(self, *parts: str) -> None:
        self.parts = parts

    def __repr__(self) -> str:
        return f"Name({', '.join(map(repr, self.parts))})"


class Bindings:
    """Each method binds something, and returns the parameter to write in its place."""

    def __init__(self, params: Params | None = None) -> None:
        self.positional: list[Encoded] | None = None
        self.values: dict[str, Encoded] = {}
        self.names: dict[str, Sequence[str]] = {}
        self.expressions: dict[str, str] = {}
        self.frames: dict[str, _native.Frame] = {}
        if isinstance(params, Mapping):
            for key, value in params.items():
                if isinstance(value, Name):
                    self.names[key] = value.parts
                else:
                    self.values[key] = encode(value)
        elif isinstance(params, Sequence) and not isinstance(params, str | bytes):
            self.positional = [encode(value) for value in params]
        elif params is not None:
            raise TypeError("params must be a mapping for :name, or a sequence for ?")

    def _new_key(self) -> str:
        # In a piece, each `?` would be numbered from 1 again.
        if self.positional:
            raise InvalidError("give params as a mapping, and write :name for each")
        self.positional = None
        return f"_icesql_{len(self.values) + len(self.names) + len(self.expressions)}"

    def value(self, value: object) -> str:
        """Binds a value."""
        self.values[key := self._new_key()] = encode(value)
        return f":{key}"

    def name(self, *parts: str) -> str:
        """Binds a name."""
        self.names[key := self._new_key()] = parts
        return f":{key}"

    def expression(self, sql: str) -> str:
        """Binds an expression, which cannot reach beyond its place."""
        if not isinstance(sql, str):
            raise TypeError(f"expected SQL in a string, not a {type(sql).__name__}")
        self.expressions[key := self._new_key()] = sql
        return f":{key}"

    def frame(self, frame: _native.Frame) -> str:
        """Binds a frame as a table."""
        self.frames[name := f"icesql frame {len(self.frames)}"] = frame
        return self.name(name)

    def where(self, condition: str | None) -> str:
        """Binds an optional condition, and returns its whole clause."""
        return "" if condition is None else f" WHERE {self.expression(condition)}"

    def add_tables(self, tables: Mapping[str, FrameLike] | None) -> None:
        """Binds frames under the names that the user gave them."""
        self.frames |= {name: frame_of(rows) for name, rows in (tables or {}).items()}


@dataclass(frozen=True)
class UpsertOptions:
    """The arguments of the engine's upsert."""

    keys: Sequence[str]
    updates: bool
    inserts: bool
    latest_by: str | None
    branch: str | None
    batch: Batch | None
