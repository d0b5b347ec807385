"""Opens connections: to a directory, a configured catalog, or PyIceberg's objects."""

from __future__ import annotations

import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from icesql import _native, _pyiceberg
from icesql._connection import Connection
from icesql._sessions import Holder, Settings
from icesql._table import Table
from icesql.errors import InvalidError, UnsupportedError

if TYPE_CHECKING:
    import pyiceberg.catalog
    import pyiceberg.table

Dialect = Literal["spark", "datafusion"]


def connect(
    warehouse: str | os.PathLike[str] | pyiceberg.catalog.Catalog | None = None,
    *,
    catalog: str | pyiceberg.catalog.Catalog | None = None,
    properties: Mapping[str, Any] | None = None,
    memory_limit: int | str | None = None,
    dialect: Dialect = "spark",
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Connection:
    """Opens a connection.

    Args:
        warehouse: A directory for the catalog `local` and its tables, which is made if need be.
            The default is `warehouse`, unless there is a `catalog`.
        catalog: A PyIceberg catalog, or the name of one in PyIceberg's configuration.
        properties: Iceberg's properties for the named catalog, such as `uri` or `s3.endpoint`.
        memory_limit: The memory pool that the connection's statements share, in bytes or as
            `"512m"` or `"4g"`. The default is half of the machine's or container's memory.
        dialect: Whose SQL the statements and conditions are.
        settings: Settings of the engine, such as `iceberg.max_reruns`.
        progress: Whether long work shows a bar in a terminal or a notebook.
    """
    if not isinstance(warehouse, str | os.PathLike | None):
        if catalog is not None:
            raise InvalidError("give one catalog")
        warehouse, catalog = None, warehouse
    chosen = [("iceberg.dialect", dialect), *_texts(settings)]
    if catalog is not None and not isinstance(catalog, str):
        if warehouse is not None or properties:
            raise InvalidError("a PyIceberg catalog has its own warehouse and properties")
        return _of_pyiceberg(catalog, None, chosen, memory_limit, progress)

    if warehouse is not None and "://" in os.fspath(warehouse):
        raise InvalidError("warehouse must be a local directory: otherwise give a catalog")
    name = catalog or "local"
    if warehouse is None and catalog is None and not properties:
        warehouse = "warehouse"
    # A forked child opens it again, perhaps from another working directory.
    directory = None if warehouse is None else str(Path(warehouse).absolute())
    given = [(f"catalog.{name}.{key}", value) for key, value in _texts(properties)]
    try:
        return _open(name, None, directory, chosen + given, memory_limit, progress)
    except UnsupportedError as error:
        if "the catalog type" not in str(error) or not find_spec("pyiceberg"):
            raise
    from pyiceberg.catalog import load_catalog

    loaded = load_catalog(name, **dict(_texts(properties)))
    return _of_pyiceberg(loaded, None, chosen, memory_limit, progress)


def table(
    pyiceberg_table: pyiceberg.table.Table,
    *,
    memory_limit: int | str | None = None,
    dialect: Dialect = "spark",
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Table:
    """Returns a PyIceberg table as a `Table`, with its catalog and its storage settings.

    The PyIceberg table is refreshed after each write. The other arguments are as for `connect`.
    """
    if not hasattr(pyiceberg_table, "catalog"):
        raise TypeError("expected a PyIceberg table: for a name, use icesql.connect(...).table")
    catalog, chosen = pyiceberg_table.catalog, [("iceberg.dialect", dialect), *_texts(settings)]
    lake = _of_pyiceberg(catalog, pyiceberg_table, chosen, memory_limit, progress)
    *namespace, name = pyiceberg_table.name()
    return Table(
        lake, (catalog.name, ".".join(namespace), name), _pyiceberg.refresher(pyiceberg_table)
    )


def _texts(settings: Mapping[str, Any] | None) -> Settings:
    return [
        (key, str(value).lower() if isinstance(value, bool) else str(value))
        for key, value in (settings or {}).items()
    ]


def _of_pyiceberg(
    catalog: Any, table: Any, settings: Settings, memory_limit: int | str | None, progress: bool
) -> Connection:
    if not hasattr(catalog, "commit_table"):
        raise TypeError(f"expected a path, a name or a PyIceberg catalog, not {type(catalog)}")
    client = _pyiceberg.Client(catalog, table)
    return _open(catalog.name, client, None, settings, memory_limit, progress)


def _open(
    name: str,
    client: _pyiceberg.Client | None,
    directory: str | None,
    settings: Settings,
    memory_limit: int | str | None,
    progress: bool,
) -> Connection:
    limit = None if memory_limit is None else str(memory_limit)

    def open_session() -> _native.Session:
        return _native.Session(name, client, directory, settings, limit)

    _native.join_python()
    return Connection(Holder(open_session(), open_session), progress)
