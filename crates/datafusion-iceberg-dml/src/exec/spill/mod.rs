//! Holds batches in memory while they fit in their share of the pool, and on disk after that.

mod parts;
mod recording;
mod shared;
mod store;

pub(crate) use parts::{HashParts, PartKey, RowOrder, divided, each_group};
pub(crate) use recording::Recording;
pub(crate) use shared::{SharedRows, SharedRowsExec};
pub(crate) use store::{Batches, Store, Stored};
