//! Turns operations into snapshots, and snapshots into a commit.

mod manifests;
mod operation;
mod snapshot;
mod summary;
mod transaction;
mod validate;

pub use operation::{Append, Isolation, Operation, Overwrite, Rewrite, RowDelta};
pub use transaction::Transaction;
