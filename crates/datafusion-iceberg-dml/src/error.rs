//! Errors. All are DataFusion's type; one from a table or a commit holds an [`iceberg_txn::Error`].

use std::error::Error;
use std::fmt::Display;

use datafusion::common::{DataFusionError, Result};
use iceberg_txn::ErrorKind;

pub(crate) trait External<T> {
    /// Keeps the error's type, so that callers can find its kind.
    fn external(self) -> Result<T>;
}

impl<T, E: Into<iceberg_txn::Error>> External<T> for Result<T, E> {
    fn external(self) -> Result<T> {
        self.map_err(|error| DataFusionError::External(Box::new(error.into())))
    }
}

/// Tells what kind of failure a [`DataFusionError`] is, however DataFusion has wrapped it.
///
/// ```
/// # use datafusion::prelude::SessionContext;
/// use datafusion_iceberg_dml::{ErrorKind, IcebergError, IcebergSession};
///
/// # #[tokio::main]
/// # async fn main() {
/// let error = SessionContext::new().iceberg_sql("DELETE FROM absent").await.unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::NotFound);
/// # }
/// ```
pub trait IcebergError {
    /// What the caller can do about the error.
    fn kind(&self) -> ErrorKind;

    /// The error of a table or a commit that is behind it, if there is one.
    fn iceberg_cause(&self) -> Option<&iceberg_txn::Error>;
}

impl IcebergError for DataFusionError {
    fn kind(&self) -> ErrorKind {
        match (self.find_root(), self.iceberg_cause()) {
            (Self::ResourcesExhausted(_), _) => ErrorKind::ResourcesExhausted,
            (_, Some(cause)) => cause.kind(),
            (Self::NotImplemented(_), _) => ErrorKind::Unsupported,
            (Self::IoError(_) | Self::ObjectStore(_), _) => ErrorKind::Storage,
            // A COPY to CSV or JSON reports any failure of its store in these words.
            (Self::Internal(text), _) if text.contains("finalizing writes") => ErrorKind::Storage,
            (Self::Internal(_) | Self::ExecutionJoin(_), _) => ErrorKind::Internal,
            _ => ErrorKind::Invalid,
        }
    }

    fn iceberg_cause(&self) -> Option<&iceberg_txn::Error> {
        let first: &(dyn Error + 'static) = self;
        std::iter::successors(Some(first), |it| (*it).source()).find_map(|it| it.downcast_ref())
    }
}

/// `hint` ends the message: see [`near`].
pub(crate) fn table_not_found(name: impl Display, hint: &str) -> DataFusionError {
    let message = format!("table '{name}' not found{hint}");
    DataFusionError::External(Box::new(iceberg_txn::Error::new(ErrorKind::NotFound, message)))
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
