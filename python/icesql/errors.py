"""An exception for each kind of error. The kind says whether to run the work again."""


class Error(Exception):
    """The base of this package's exceptions. Unless a subclass says so, nothing was committed."""


class InvalidError(Error, ValueError):
    """The request is wrong, or a table's file is damaged."""


class UnsupportedError(Error, NotImplementedError):
    """The table or the request needs a feature that icesql lacks."""


class NotFoundError(Error, LookupError):
    """There is no such table or namespace."""


class AlreadyExistsError(Error):
    """A table, namespace, branch or tag of that name exists."""


class ConflictError(Error):
    """Another writer changed the same rows. Run the statement or the transaction again."""


class CommitUnknownError(Error):
    """The commit may have happened. Check the table before you retry, unless you gave a batch."""


class AlreadyCommittedError(Error):
    """Another writer has committed this transaction's batch, so the work is done."""


class StorageError(Error, OSError):
    """A file or the catalog could not be read or written."""


class ResourcesExhaustedError(Error, MemoryError):
    """The memory limit, or the space for spill files, is too small for the work."""


class InternalError(Error):
    """A fault in icesql or in one of its dependencies."""
