//! Makes errors, in DataFusion's type.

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

/// The end of a message that suggests what is spelled nearly as `name`, or nothing.
pub(crate) fn near(name: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let distance = |known: &str| strsim::osa_distance(&name.to_lowercase(), &known.to_lowercase());
    let scored = known.into_iter().map(|it| (distance(it.as_ref()), it.as_ref().to_owned()));
    match scored.min().filter(|(distance, _)| *distance <= name.chars().count() / 3) {
        // It differs in case, which only quotes keep.
        Some((0, known)) => format!(". Did you mean \"{known}\"?"),
        Some((_, known)) => format!(". Did you mean {known}?"),
        None => String::new(),
    }
}
