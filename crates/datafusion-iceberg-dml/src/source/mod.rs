//! Rows that come from outside a catalog: files and folders, and an application's streams.

mod batches;
pub(crate) mod files;
mod folders;
mod input;
mod listing;
mod patterns;
mod rows;
mod stores;
pub(crate) mod text;
mod typed;

pub use batches::BatchSource;
pub(crate) use batches::BatchTable;
pub use input::StandardInput;
pub use rows::UpsertSource;
pub(crate) use stores::CatalogStores;
pub(crate) use typed::{TypedTable, file_with_gap};
