//! The two ways in which a value is not computed.
//!
//! Where Spark fails too, the error is an `Execution` error, which a `try_` function turns into
//! NULL. Where Spark has a value that we cannot match, it is a refusal, which nothing catches.

use std::fmt::Display;

use datafusion::common::{DataFusionError, Result};

#[cold]
pub(crate) fn refused<T>(what: impl Display) -> Result<T> {
    Err(DataFusionError::NotImplemented(format!("{what} is not supported")))
}

#[cold]
pub(crate) fn failure(message: impl Display) -> DataFusionError {
    DataFusionError::Execution(message.to_string())
}

#[cold]
pub(crate) fn overflow(of: impl Display) -> DataFusionError {
    failure(format_args!("arithmetic overflow: the result does not fit in {of}"))
}

#[cold]
pub(crate) fn division_by_zero() -> DataFusionError {
    failure("division by zero: try_divide and try_mod give NULL instead")
}
