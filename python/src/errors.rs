//! Converts between the engine's errors and the exceptions of `icesql.errors`.

use std::fmt::Display;

use datafusion::common::DataFusionError;
use datafusion_iceberg_dml::IcebergError;
use iceberg_txn::{Error, ErrorKind};
use pyo3::prelude::*;

const CLASSES: [(ErrorKind, &str); 10] = [
    (ErrorKind::Invalid, "InvalidError"),
    (ErrorKind::Unsupported, "UnsupportedError"),
    (ErrorKind::NotFound, "NotFoundError"),
    (ErrorKind::AlreadyExists, "AlreadyExistsError"),
    (ErrorKind::Conflict, "ConflictError"),
    (ErrorKind::CommitUnknown, "CommitUnknownError"),
    (ErrorKind::AlreadyCommitted, "AlreadyCommittedError"),
    (ErrorKind::Storage, "StorageError"),
    (ErrorKind::ResourcesExhausted, "ResourcesExhaustedError"),
    (ErrorKind::Internal, "InternalError"),
];

fn class<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("icesql.errors")?.getattr(name)
}

pub(crate) fn raise(kind: ErrorKind, message: impl Display) -> PyErr {
    let name = CLASSES.iter().find(|(of, _)| *of == kind).map_or("Error", |(_, name)| name);
    Python::attach(|py| match class(py, name).and_then(|it| it.call1((message.to_string(),))) {
        Ok(exception) => PyErr::from_value(exception),
        Err(error) => error,
    })
}

/// The exception for an error of the engine.
pub(crate) fn exception(error: &(dyn std::error::Error + 'static)) -> PyErr {
    let kind = error.downcast_ref::<DataFusionError>().map(IcebergError::kind);
    let kind = kind.or_else(|| error.downcast_ref().map(Error::kind));
    raise(kind.unwrap_or(ErrorKind::Invalid), icesql::describe(error, "memory_limit"))
}

pub(crate) trait Raise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T, E: std::error::Error + 'static> Raise<T> for Result<T, E> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| exception(&error))
    }
}

/// The engine's error for an exception from a callback. One that is not ours gets the kind `other`.
pub(crate) fn from_python(py: Python, exception: &PyErr, other: ErrorKind) -> Error {
    let is_of = |name| class(py, name).is_ok_and(|class| exception.is_instance(py, &class));
    match CLASSES.iter().find(|(_, name)| is_of(name)) {
        Some((kind, _)) => Error::new(*kind, exception.value(py).to_string()),
        None => Error::new(other, exception.to_string()),
    }
}
