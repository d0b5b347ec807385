"""Reaches the catalog of a PyIceberg object: with the engine's client if it can, or through it."""

import logging
import os
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from uuid import uuid4

from icesql import errors

_log = logging.getLogger("icesql")

_STORAGE_FAMILIES = ("adls.", "client.", "gcs.", "hdfs.", "s3.")
# These only tune PyIceberg's own clients.
_TUNING = ("gcs.cache-timeout", "gcs.consistency", "s3.retry-strategy-impl")
_ENCRYPTIONS = {"AES256": "s3", "aws:kms": "kms", "aws:kms:dsse": "dsse-kms"}
# PyIceberg's exceptions by name, since not every release has them all. After any of these, a
# commit has certainly not happened.
_REFUSALS: dict[str, type[errors.Error]] = {
    "AuthorizationExpiredError": errors.StorageError,
    "BadRequestError": errors.InvalidError,
    "CommitFailedException": errors.ConflictError,
    "ForbiddenError": errors.StorageError,
    "NamespaceAlreadyExistsError": errors.AlreadyExistsError,
    "NamespaceNotEmptyError": errors.InvalidError,
    "NoSuchNamespaceError": errors.NotFoundError,
    "NoSuchTableError": errors.NotFoundError,
    "NotImplementedError": errors.UnsupportedError,
    "OAuthError": errors.StorageError,
    "TableAlreadyExistsError": errors.AlreadyExistsError,
    "UnauthorizedError": errors.StorageError,
}
# The functions in which PyIceberg prepares a commit, before it asks the catalog.
_PREPARATIONS = ("_update_and_stage_table", "_write_metadata", "_write_metadata_no_exist_check")


def refresher(table: Any) -> Callable[[], None]:
    """Returns what refreshes `table` after a commit, and never makes that commit look failed."""

    def refresh() -> None:
        try:
            table.refresh()
        except Exception as error:
            _log.warning("committed, but cannot refresh the PyIceberg table: %s", type(error))

    return refresh


def _storage_settings(catalog: Any, properties: Mapping[str, Any]) -> dict[str, str]:
    """Picks the storage settings from PyIceberg's properties, under the engine's names."""
    settings = {
        key: str(value)
        for key, value in properties.items()
        if key.startswith(_STORAGE_FAMILIES) and key not in _TUNING and value is not None
    }
    if encryption := settings.pop("s3.server-side-encryption", None):
        settings["s3.sse.type"] = _ENCRYPTIONS.get(encryption, encryption)
    if key := settings.pop("s3.sse-kms-key-id", None):
        settings["s3.sse.key"] = key
    # PyIceberg asks S3 for a bucket's region. A Glue table's bucket is usually in Glue's.
    if hasattr(catalog, "glue") and not settings.keys() & {"s3.region", "client.region"}:
        settings["s3.region"] = catalog.glue.meta.region_name
    return settings


def _has_engine_client(catalog: Any) -> bool:
    """Whether the engine's own client can do all that this object does. A subclass may do more."""
    properties = catalog.properties
    match f"{type(catalog).__module__}.{type(catalog).__name__}":
        case "pyiceberg.catalog.sql.SqlCatalog":
            url = catalog.engine.url
            if url.get_backend_name() == "sqlite":
                return not url.query and Path(url.database or "").is_absolute()
            return url.get_backend_name() == "postgresql" and set(url.query) <= {"sslmode"}
        case "pyiceberg.catalog.rest.RestCatalog":
            return not any(key.startswith(("auth", "rest.sigv4", "ssl")) for key in properties)
        case "pyiceberg.catalog.hive.HiveCatalog":
            return not any("kerberos" in key for key in properties)
    return False


def _share_among_threads(catalog: Any) -> None:
    """Moves a catalog that is in SQLite's memory to memory that the engine's threads can see.

    SQLAlchemy would give each thread an empty database of its own.
    """
    pool = getattr(getattr(catalog, "engine", None), "pool", None)
    if type(pool).__name__ != "SingletonThreadPool":
        return
    import sqlite3

    import sqlalchemy

    name, own = f"file:/{uuid4()}?vfs=memdb", catalog.engine
    # The database lives as long as this pool keeps a connection.
    catalog.engine = sqlalchemy.create_engine(
        "sqlite://",
        creator=lambda: sqlite3.connect(name, uri=True, check_same_thread=False),
        poolclass=sqlalchemy.QueuePool,
    )
    with closing(own.raw_connection()) as old, closing(catalog.engine.raw_connection()) as new:
        old.driver_connection.backup(new.driver_connection)
    own.dispose()


def _refusal(error: Exception) -> type[errors.Error] | None:
    return next(filter(None, (_REFUSALS.get(of.__name__) for of in type(error).__mro__)), None)


@contextmanager
def _classified() -> Iterator[None]:
    """Turns every exception into one of `icesql.errors`."""
    try:
        yield
    except errors.Error:
        raise
    except Exception as error:
        raise (_refusal(error) or errors.StorageError)(
            f"{type(error).__name__}: {error}"
        ) from error


def _has_sent_nothing(error: Exception) -> bool:
    """Whether an error that PyIceberg does not classify still shows that nothing was committed."""
    frames = traceback.walk_tb(error.__traceback__)
    if any(frame.f_code.co_name in _PREPARATIONS for frame, _ in frames):
        return True
    # AWS refused the request, and it was sent only once.
    response = getattr(error, "response", None)
    about = response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}
    return about.get("HTTPStatusCode") in (400, 401, 403) and about.get("RetryAttempts") == 0


def _adapted(updates: tuple[Any, ...], metadata: Any | None) -> tuple[Any, ...]:
    """Rewrites the updates that PyIceberg would apply otherwise than Java does."""
    from pyiceberg.table.update import SetPropertiesUpdate

    # It adds a copy of a schema, a spec or a sort order that the table has.
    for action, attribute, listed, key in (
        ("add-schema", "schema_", "schemas", "schema_id"),
        ("add-spec", "spec", "partition_specs", "spec_id"),
        ("add-sort-order", "sort_order", "sort_orders", "order_id"),
    ):
        known, kept = {getattr(it, key) for it in getattr(metadata, listed, [])}, []
        for update in updates:
            if update.action == action:
                if (number := getattr(getattr(update, attribute), key)) in known:
                    continue
                known.add(number)
            kept.append(update)
        updates = tuple(kept)
    # It fails to remove a property that is not set.
    kept = []
    for update in updates:
        if update.action == "remove-properties":
            kept.append(SetPropertiesUpdate(updates=dict.fromkeys(update.removals, "")))
        kept.append(update)
    return tuple(kept)


class Client:
    """The calls of the engine's `PythonCatalog`. They come from the engine's threads."""

    def __init__(self, catalog: Any, table: Any | None) -> None:
        _share_among_threads(catalog)
        self._own_catalog, self._process = catalog, os.getpid()
        self._name = None if table is None else table.name()
        # What the user has set on this table's FileIO, beyond the catalog's settings.
        self._own_settings: dict[str, str] = {}
        if table is not None:
            if type(catalog).__name__ == "NoopCatalog":
                raise errors.UnsupportedError("a table without a catalog is not supported")
            vended = getattr(table, "config", {})
            own = {key: it for key, it in table.io.properties.items() if key not in vended}
            self._own_settings = _storage_settings(catalog, own)
        plain = {
            key: str(value)
            for key, value in catalog.properties.items()
            if not key.startswith(_STORAGE_FAMILIES) and value is not None
        }
        self.properties = plain | self.storage() | self._own_settings
        self.is_needed = not _has_engine_client(catalog)

    @property
    def _catalog(self) -> Any:
        if self._process != os.getpid():
            # A forked child must not talk over its parent's sockets.
            catalog = self._own_catalog
            self._own_catalog = type(catalog)(catalog.name, **catalog.properties)
            self._process = os.getpid()
        return self._own_catalog

    def storage(self) -> dict[str, str]:
        """Returns the catalog's own storage settings."""
        return _storage_settings(self._catalog, self._catalog.properties)

    def _settings_of(self, table: Any) -> dict[str, str]:
        settings = _storage_settings(self._catalog, table.io.properties)
        return settings | self._own_settings if table.name() == self._name else settings

    @_classified()
    def namespaces(self) -> list[tuple[str, ...]]:
        """Returns all namespaces, nested ones too."""
        from pyiceberg.exceptions import NoSuchNamespaceError

        found = list(self._catalog.list_namespaces())
        for parent in found:
            # It was just dropped, or has a name that PyIceberg encodes twice for a REST server.
            with suppress(NoSuchNamespaceError):
                found += [it for it in self._catalog.list_namespaces(parent) if it[:-1] == parent]
        return found

    @_classified()
    def tables(self, namespace: list[str]) -> list[str]:
        """Returns the names of the tables in `namespace`."""
        return [name[-1] for name in self._catalog.list_tables(tuple(namespace))]

    @_classified()
    def locate(self, name: list[str]) -> tuple[str, dict[str, str]]:
        """Returns a table's metadata file and its storage settings."""
        table = self._catalog.load_table(tuple(name))
        return table.metadata_location, self._settings_of(table)

    @_classified()
    def stage(self, name: list[str], location: str | None) -> tuple[str, dict[str, str]]:
        """Returns the directory and the storage settings that a new table would have."""
        from pyiceberg.schema import Schema
        from pyiceberg.types import LongType, NestedField

        if self._catalog.table_exists(tuple(name)):
            raise errors.AlreadyExistsError(f"table {'.'.join(name)} already exists")
        self._catalog.load_namespace_properties(tuple(name[:-1]))
        # The transaction is never committed, so its columns do not matter.
        schema = Schema(NestedField(1, "id", LongType()))
        staged = self._catalog.create_table_transaction(tuple(name), schema, location)._table
        return staged.location(), self._settings_of(staged)

    def commit(self, name: list[str], request: str, based_on: str | None) -> None:
        """Sends the REST protocol's `CommitTableRequest`.

        Raises one of `icesql.errors` only if the commit certainly did not happen. Any other
        exception leaves the outcome unknown.
        """
        from pyiceberg.table import CommitTableRequest

        with _classified():
            parsed = CommitTableRequest.model_validate_json(request)
            table = self._unchanged(name, based_on)
            updates = _adapted(parsed.updates, table.metadata if based_on else None)
        try:
            reply = self._catalog.commit_table(table, parsed.requirements, updates)
        except Exception as error:
            if not (_refusal(error) or _has_sent_nothing(error)):
                raise
            # A client that sent the request twice reports the refusal of the second.
            if self._has_landed(name, parsed.updates):
                return
            with _classified():
                # A rival's commit on another branch shows only as a sequence number that is stale.
                self._unchanged(name, based_on)
                raise
        if based_on:
            try:
                self._catalog._delete_old_metadata(table.io, table.metadata, reply.metadata)
            except Exception as error:
                _log.warning("cannot delete an old metadata file: %s", type(error))

    def _unchanged(self, name: list[str], based_on: str | None) -> Any:
        """Loads the table. Any change conflicts, as no requirement covers properties or tags."""
        if based_on is None:
            return SimpleNamespace(name=lambda: tuple(name), config={})
        table = self._catalog.load_table(tuple(name))
        if table.metadata_location != based_on:
            raise errors.ConflictError("another writer committed first")
        return table

    def _has_landed(self, name: list[str], updates: tuple[Any, ...]) -> bool:
        added = [it.snapshot.snapshot_id for it in updates if it.action == "add-snapshot"]
        if not added or not self._catalog.table_exists(tuple(name)):
            return False
        return self._catalog.load_table(tuple(name)).snapshot_by_id(added[0]) is not None

    @_classified()
    def create_namespace(self, namespace: list[str]) -> None:
        """Adds a namespace."""
        self._catalog.create_namespace(tuple(namespace))

    @_classified()
    def drop_namespace(self, namespace: list[str]) -> None:
        """Removes an empty namespace."""
        self._catalog.drop_namespace(tuple(namespace))

    @_classified()
    def register_table(self, name: list[str], metadata_file: str) -> None:
        """Adds an existing table."""
        self._catalog.register_table(tuple(name), metadata_file)

    @_classified()
    def rename_table(self, old: list[str], new: list[str]) -> None:
        """Renames a table."""
        self._catalog.rename_table(tuple(old), tuple(new))

    @_classified()
    def drop_table(self, name: list[str]) -> None:
        """Removes a table from the catalog, and keeps its files."""
        self._catalog.drop_table(tuple(name))
