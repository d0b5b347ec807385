//! Carries errors into DataFusion's type.

use std::fmt::Display;

use datafusion::common::{DataFusionError, Result};

pub(crate) trait External<T> {
    /// Keeps the error's type, so that callers can find its kind.
    fn external(self) -> Result<T>;
}

impl<T, E: Into<iceberg_txn::Error>> External<T> for Result<T, E> {
    fn external(self) -> Result<T> {
        self.map_err(|error| DataFusionError::External(Box::new(error.into())))
    }
}

/// `None` unless the error is from a table or a commit.
pub(crate) fn kind_of(error: &DataFusionError) -> Option<iceberg_txn::ErrorKind> {
    let DataFusionError::External(cause) = error else { return None };
    cause.downcast_ref().map(iceberg_txn::Error::kind)
}

/// Adds to the message, and keeps the type.
pub(crate) fn within(error: DataFusionError, context: impl Display) -> DataFusionError {
    match error {
        DataFusionError::External(cause) => {
            let cause = cause.downcast::<iceberg_txn::Error>();
            DataFusionError::External(
                cause.map_or_else(|other| other, |it| it.within(context).into()),
            )
        }
        other => other.context(context.to_string()),
    }
}

pub(crate) fn unsupported<T>(feature: impl Display) -> Result<T> {
    Err(DataFusionError::NotImplemented(format!("{feature} is not supported")))
}

/// Refuses the first of the parsed clauses that is present.
pub(crate) fn refuse(statement: &str, clauses: &[(bool, &str)]) -> Result<()> {
    match clauses.iter().find(|(present, _)| *present) {
        Some((_, clause)) => unsupported(format!("{statement} with {clause}")),
        None => Ok(()),
    }
}
