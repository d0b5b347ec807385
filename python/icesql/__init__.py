"""Upserts, MERGE, UPDATE and DELETE for Apache Iceberg.

Start with `connect`, or with `table` if you have a PyIceberg table:

    lake = icesql.connect("warehouse")
    lake.table("default.users").upsert(frame, join_cols=["id"])
    lake.sql("SELECT * FROM users WHERE day = :day", params={"day": day}).to_arrow()
"""

from icesql import _native
from icesql._bindings import Name
from icesql._connect import connect, table
from icesql._connection import Connection
from icesql._merge import MergeBuilder
from icesql._result import Result, WriteReport
from icesql._table import Table
from icesql._waiting import to_thread
from icesql.errors import (
    AlreadyCommittedError,
    AlreadyExistsError,
    CommitUnknownError,
    ConflictError,
    Error,
    InternalError,
    InvalidError,
    NotFoundError,
    ResourcesExhaustedError,
    StorageError,
    UnsupportedError,
)

__version__: str = _native.VERSION

__all__ = [
    "AlreadyCommittedError",
    "AlreadyExistsError",
    "CommitUnknownError",
    "ConflictError",
    "Connection",
    "Error",
    "InternalError",
    "InvalidError",
    "MergeBuilder",
    "Name",
    "NotFoundError",
    "ResourcesExhaustedError",
    "Result",
    "StorageError",
    "Table",
    "UnsupportedError",
    "WriteReport",
    "connect",
    "table",
    "to_thread",
]
