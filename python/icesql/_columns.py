"""Matches the names of a frame's columns, and of a user's arguments, to a table's columns."""

from collections.abc import Iterable, Sequence

from icesql.errors import InvalidError


def find(name: str, columns: Sequence[str], case_sensitive: bool = False) -> str | None:
    """Returns the one of `columns` that `name` means. An exact match comes first."""
    if name in columns:
        return name
    alike = (it for it in columns if not case_sensitive and it.lower() == name.lower())
    return next(alike, None)


def unmatched(
    names: Iterable[str], columns: Sequence[str], case_sensitive: bool = False
) -> list[str]:
    """Returns those of `names` that mean none of `columns`."""
    return [name for name in names if find(name, columns, case_sensitive) is None]


def require(names: Iterable[str], columns: Sequence[str], case_sensitive: bool, table: str) -> None:
    """Fails unless the table has each of `names`."""
    if unknown := unmatched(names, columns, case_sensitive):
        raise InvalidError(
            f"{table} has no column {', '.join(unknown)}: it has {', '.join(columns)}"
        )


def meant(names: Iterable[str], columns: Sequence[str]) -> list[str]:
    """Returns those of `columns` that `names` mean. Fails if two names mean the same one."""
    found: dict[str, str] = {}
    for name in names:
        if (column := find(name, columns)) and found.setdefault(column, name) != name:
            raise InvalidError(f"both {found[column]} and {name} mean the column {column}")
    return list(found)


def path_of(name: str, columns: Sequence[str]) -> list[str]:
    """Splits `address.city`, unless a column has that whole name. Backticks quote a whole name."""
    if find(name, columns):
        return [name]
    if len(name) > 2 and name[0] == name[-1] == "`" and "`" not in name[1:-1]:
        return [name[1:-1]]
    return [part.strip("`") for part in name.split(".")]
