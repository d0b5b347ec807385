"""The destination's configuration, and what it tells dlt that it can do."""

import os
from collections.abc import Callable
from dataclasses import field
from typing import Annotated, Any, Optional

from dlt.common.configuration import NotResolved, configspec
from dlt.common.destination import Destination, DestinationCapabilitiesContext
from dlt.common.destination.client import DestinationClientDwhConfiguration
from dlt.common.typing import SecretSentinel

import icesql
from icesql.dlt._client import Client

# ruff: noqa: UP045 (dlt reads these annotations, and knows `Optional`)


@configspec
class Configuration(DestinationClientDwhConfiguration):
    """The section `[destination.icesql]`. The fields are the arguments of `icesql.connect`."""

    destination_type: Annotated[str, NotResolved()] = field(
        default="icesql", init=False, repr=False, compare=False
    )
    warehouse: Optional[str] = None
    catalog: Optional[str] = None
    properties: Annotated[Optional[dict[str, Any]], SecretSentinel] = field(
        default=None, repr=False
    )
    memory_limit: Optional[str] = None
    # A function, because dlt copies its configuration, and a catalog cannot be copied.
    catalog_object: Annotated[Optional[Callable[[], Any]], NotResolved()] = field(
        default=None, repr=False
    )

    def connect(self) -> icesql.Connection:
        """Opens a new connection."""
        return icesql.connect(
            self.warehouse,
            catalog=self.catalog_object() if self.catalog_object else self.catalog,
            properties=self.properties,
            memory_limit=self.memory_limit,
            progress=False,
        )

    def __str__(self) -> str:
        return self.catalog or self.warehouse or "icesql"


class destination(Destination[Configuration, Client]):
    """Takes the arguments of `icesql.connect`, which dlt's configuration can also give.

    A dataset is a namespace. Each table of a load changes in one commit, however often dlt retries.
    """

    spec = Configuration

    def __init__(
        self,
        warehouse: str | os.PathLike[str] | None = None,
        *,
        catalog: Any = None,
        properties: dict[str, Any] | None = None,
        memory_limit: int | str | None = None,
        destination_name: str = "icesql",
        **options: Any,
    ) -> None:
        if not isinstance(warehouse, str | os.PathLike | None):
            warehouse, catalog = None, warehouse
        is_object = not isinstance(catalog, str | None)
        super().__init__(
            warehouse=warehouse and os.fspath(warehouse),
            catalog=None if is_object else catalog,
            catalog_object=(lambda: catalog) if is_object else None,
            properties=properties,
            memory_limit=memory_limit and str(memory_limit),
            destination_name=destination_name,
            **options,
        )

    def _raw_capabilities(self) -> DestinationCapabilitiesContext:
        can = DestinationCapabilitiesContext()
        can.preferred_loader_file_format = "parquet"
        can.supported_loader_file_formats = ["parquet", "reference"]
        can.supported_merge_strategies = ["delete-insert", "upsert"]
        can.supported_replace_strategies = ["truncate-and-insert"]
        can.has_case_sensitive_identifiers = False
        can.max_identifier_length = can.max_column_identifier_length = 255
        can.decimal_precision, can.wei_precision = (38, 9), (38, 0)
        can.supports_ddl_transactions = False
        # A job uses every core, and has the memory limit to itself.
        can.loader_parallelism_strategy = "sequential"
        return can

    @property
    def client_class(self) -> type[Client]:
        """The class that does the loading."""
        return Client
