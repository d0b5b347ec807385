//! Turns operations into snapshots, and snapshots into a commit.

mod attempt;
mod batch;
mod manifests;
mod operation;
mod publish;
mod reads;
mod removals;
mod replay;
mod retry;
mod snapshot;
mod summary;
mod transaction;
mod validate;

pub use batch::BATCH_PROPERTY_PREFIX;
pub use operation::{Append, Isolation, Operation, Overwrite, Rewrite, RowDelta};
pub(crate) use removals::dangling;
pub use transaction::Transaction;
pub(crate) use transaction::{check_schemas, check_writable};
