//! Reads one version of a table: finds the files that a filter may match, and decodes their live
//! rows.
//!
//! ```text
//! plan     manifest list -> manifests -> a FileTask for each data file, with its deletes
//! read     FileTask -> row groups -> pages -> batches, without the deleted rows
//! stream   plan and read together, with the filter applied to each row
//! changes  two versions' files and deletes -> the rows that a snapshot removed and added
//! ```
//!
//! Pruning at each level is conservative: it may keep rows that do not match, but never skips one
//! that does. Statistics that are malformed, or that the file contradicts, are not used.

pub(crate) mod changes;
pub(crate) mod key_summary;
pub(crate) mod metadata_tables;
pub(crate) mod plan;
pub(crate) mod read;
mod stream;
