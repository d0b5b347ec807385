"""Writes the clauses of `APPLY CHANGES`."""

from collections.abc import Callable, Mapping, Sequence
from operator import index

from icesql._bindings import Bindings
from icesql.errors import InvalidError

# The only columns, or the excepted ones, or neither.
Chosen = tuple[Sequence[str] | None, Sequence[str] | None]


def clauses(
    bind: Bindings,
    keys: Sequence[str],
    sequence: Sequence[str],
    ignores_nulls: bool,
    conditions: Mapping[str, str | None],
    columns: Chosen,
    scd_type: int,
    tracked: Chosen,
) -> str:
    """Returns all that follows the source. `conditions` are by the word after `APPLY AS`."""
    text = f" KEYS ({_listed(keys, bind.name)}){' IGNORE NULL UPDATES' if ignores_nulls else ''}"
    for word, condition in conditions.items():
        if condition is not None:
            text += f" APPLY AS {word} WHEN {bind.expression(condition)}"
    text += f" SEQUENCE BY {_listed(sequence, bind.expression)}{_chosen('COLUMNS', columns, bind)}"
    text += f" STORED AS SCD TYPE {index(scd_type)}"
    return text + _chosen("TRACK HISTORY ON", tracked, bind)


def _listed(items: Sequence[str], bind: Callable[[str], str]) -> str:
    if not items:
        raise InvalidError("keys, sequence_by and a list of the only columns must not be empty")
    return ", ".join(map(bind, [items] if isinstance(items, str) else items))


def _chosen(clause: str, chosen: Chosen, bind: Bindings) -> str:
    only, excepted = chosen
    if only is not None and excepted:
        raise InvalidError("give a list of columns or of the excepted ones, not both")
    if only is not None:
        return f" {clause} {_listed(only, bind.name)}"
    return f" {clause} * EXCEPT ({_listed(excepted, bind.name)})" if excepted else ""
