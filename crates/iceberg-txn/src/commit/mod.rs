//! Turns operations into snapshots, and snapshots into a commit.

mod abandoned;
mod attempt;
mod batch;
mod batch_list;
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

pub use batch::{BATCH_PROPERTY_PREFIX, BatchId};
pub(crate) use batch::{forget_abandoned_batches, undone_unnamed};
pub use operation::{Append, Isolation, Operation, Overwrite, Rewrite, RowDelta};
pub(crate) use removals::dangling;
pub use transaction::Transaction;
pub(crate) use transaction::{check_schemas, check_writable};
