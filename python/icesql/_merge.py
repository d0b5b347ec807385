"""Builds a MERGE clause by clause, with the methods of delta-rs's `TableMerger`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from icesql import _columns
from icesql._bindings import Bindings
from icesql._result import WriteReport
from icesql.errors import InvalidError


class MergeBuilder:
    """A MERGE that has not run, from `Table.merge`.

    Predicates and new values are SQL expressions. A row takes the first clause whose predicate
    holds, so only the last clause of each kind may lack one.
    """

    def __init__(
        self,
        head: str,
        bindings: Bindings,
        run: Callable[[str], WriteReport],
        source: tuple[str, Sequence[str]],
        target_columns: Sequence[str],
        evolves_schema: bool,
    ) -> None:
        self._text, self._bind, self._run = head, bindings, run
        self._source_alias, self._source_columns = source
        self._target_columns, self._evolves_schema = target_columns, evolves_schema

    def when_matched_update(
        self, updates: Mapping[str, str], predicate: str | None = None
    ) -> MergeBuilder:
        """Sets each column in `updates` to its expression. `a.b` names a member of a struct."""
        return self._when("MATCHED", predicate, _update(self._bound(updates)))

    def when_matched_update_all(
        self, predicate: str | None = None, except_cols: Sequence[str] | None = None
    ) -> MergeBuilder:
        """Sets each column that the source has, but for `except_cols`."""
        pairs = self._copied(except_cols)
        return self._when("MATCHED", predicate, "UPDATE SET *" if pairs is None else _update(pairs))

    def when_matched_delete(self, predicate: str | None = None) -> MergeBuilder:
        """Deletes a matched row."""
        return self._when("MATCHED", predicate, "DELETE")

    def when_not_matched_insert(
        self, updates: Mapping[str, str], predicate: str | None = None
    ) -> MergeBuilder:
        """Inserts a row with the columns in `updates`. The others take their defaults."""
        return self._when("NOT MATCHED", predicate, _insert(self._bound(updates)))

    def when_not_matched_insert_all(
        self, predicate: str | None = None, except_cols: Sequence[str] | None = None
    ) -> MergeBuilder:
        """Inserts the source's row. What it lacks, and `except_cols`, take their defaults."""
        pairs = self._copied(except_cols)
        return self._when("NOT MATCHED", predicate, "INSERT *" if pairs is None else _insert(pairs))

    def when_not_matched_by_source_update(
        self, updates: Mapping[str, str], predicate: str | None = None
    ) -> MergeBuilder:
        """Sets the columns in `updates`, in a row that no source row matches."""
        return self._when("NOT MATCHED BY SOURCE", predicate, _update(self._bound(updates)))

    def when_not_matched_by_source_delete(self, predicate: str | None = None) -> MergeBuilder:
        """Deletes a row that no source row matches."""
        return self._when("NOT MATCHED BY SOURCE", predicate, "DELETE")

    def execute(self) -> WriteReport:
        """Runs the MERGE, in one commit."""
        return self._run(self._text)

    def _when(self, side: str, predicate: str | None, action: str) -> MergeBuilder:
        condition = "" if predicate is None else f" AND {self._bind.expression(predicate)}"
        self._text += f" WHEN {side}{condition} THEN {action}"
        return self

    def _bound(self, updates: Mapping[str, str]) -> list[tuple[str, str]]:
        return [
            (
                self._bind.name(*_columns.path_of(name, self._target_columns)),
                self._bind.expression(value),
            )
            for name, value in updates.items()
        ]

    def _copied(self, except_cols: Sequence[str] | None) -> list[tuple[str, str]] | None:
        """Returns the assignments that copy the source's columns, or None if `*` does that."""
        excepted = [except_cols] if isinstance(except_cols, str) else list(except_cols or [])
        both = list(dict.fromkeys([*self._source_columns, *self._target_columns]))
        _columns.require(excepted, both, False, "the merge")
        given = _columns.unmatched(self._source_columns, excepted)
        covered = _columns.meant(given, self._target_columns)
        missing = [
            it for it in _columns.unmatched(self._target_columns, excepted) if it not in covered
        ]
        extra = [] if self._evolves_schema else _columns.unmatched(given, self._target_columns)
        if not excepted and (self._evolves_schema or not missing):
            return None
        # One of them may be the other, misspelt, and the table would keep a stale value.
        if missing and extra:
            raise InvalidError(
                f"the source lacks {', '.join(missing)}, and the table lacks {', '.join(extra)}:"
                " rename them, or list either in except_cols"
            )
        return [
            (self._bind.name(name), self._bind.name(self._source_alias, name))
            for name in given
            if name not in extra
        ]


def _checked(pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
    if not pairs:
        raise InvalidError("a clause that updates or inserts needs at least one column")
    return pairs


def _update(pairs: list[tuple[str, str]]) -> str:
    return "UPDATE SET " + ", ".join(f"{column} = {value}" for column, value in _checked(pairs))


def _insert(pairs: list[tuple[str, str]]) -> str:
    columns, values = zip(*_checked(pairs), strict=True)
    return f"INSERT ({', '.join(columns)}) VALUES ({', '.join(values)})"
