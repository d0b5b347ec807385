//! Lets other processes read a table, and write files for a transaction.
//!
//! This is for this project's own crates, and no part of the API. What it serialises holds the
//! credentials of storage, and only the same version can read it.

mod attempt;
mod scratch;
mod table;

pub use attempt::{Attempt, ScratchFile};
pub use scratch::{Scratch, Ticket};
pub use table::PortableTable;

pub use crate::storage::Access;
use crate::storage::Storage;

/// What another process needs to make the same [`Storage`].
pub async fn access(storage: &Storage) -> Access {
    storage.access().await
}
