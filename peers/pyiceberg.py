"""PyIceberg, on the catalog that icesql uses by default."""

from pathlib import Path

from pyiceberg.catalog.sql import SqlCatalog


def open_pyiceberg(warehouse: Path) -> SqlCatalog:
    """Returns the catalog `local` in `warehouse`, creating its database if there is none."""
    warehouse = warehouse.resolve()
    warehouse.mkdir(parents=True, exist_ok=True)
    return SqlCatalog(
        "local", uri=f"sqlite:///{warehouse}/catalog.db", warehouse=f"file://{warehouse}"
    )
