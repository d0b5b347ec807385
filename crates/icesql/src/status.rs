//! The exit status, which tells a scheduler what went wrong and whether to run the job again.

use std::error::Error;
use std::fmt;

use datafusion::common::DataFusionError;
use datafusion_iceberg_dml::{ErrorKind, IcebergError, iceberg_txn};

use crate::BoxError;
use crate::report::Failure;
use crate::signals::Stopped;

/// The status 2 is for a wrong command line.
pub(crate) fn exit_status(error: &(dyn Error + 'static)) -> u8 {
    if let Some(failure) = error.downcast_ref::<Failure>() {
        return exit_status(failure.cause.as_ref());
    }
    match (error.downcast_ref::<Stopped>(), error.downcast_ref::<Late>()) {
        // As if the signal had ended the process.
        (Some(Stopped::Interrupted), _) => return 130,
        (Some(Stopped::Terminated), _) => return 143,
        (_, Some(Late::Committed(_))) => return 12,
        (_, Some(Late::Unknown(_))) => return status_of(ErrorKind::CommitUnknown),
        (_, Some(Late::Stopped(_, signal))) => return exit_status(signal.as_ref()),
        _ => {}
    }
    let kind = error.downcast_ref::<DataFusionError>().map(IcebergError::kind);
    kind.or_else(|| error.downcast_ref().map(iceberg_txn::Error::kind)).map_or(1, status_of)
}

fn status_of(kind: ErrorKind) -> u8 {
    match kind {
        ErrorKind::Unsupported => 3,
        ErrorKind::NotFound => 4,
        ErrorKind::AlreadyExists => 5,
        ErrorKind::Conflict => 6,
        ErrorKind::CommitUnknown => 7,
        ErrorKind::AlreadyCommitted => 8,
        ErrorKind::Storage => 9,
        ErrorKind::ResourcesExhausted => 10,
        ErrorKind::Internal => 11,
        _ => 1,
    }
}

/// A failure of the shell that came too late to undo a statement, with its message.
#[derive(Debug)]
pub(crate) enum Late {
    Committed(String),
    Unknown(String),
    /// A signal came after a statement that committed nothing.
    Stopped(String, BoxError),
}

impl fmt::Display for Late {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Self::Committed(message) | Self::Unknown(message) | Self::Stopped(message, _)) = self;
        f.write_str(message)
    }
}

impl Error for Late {}
