//! Table maintenance: compaction, and the removal of what a table no longer needs.
//!
//! |Task|Use|Spark procedure|
//! |-|-|-|
//! |Combine small data files and apply deletes|[`Compaction`]|`rewrite_data_files`|
//! |Combine position deletes|[`DeleteCompaction`]|`rewrite_position_delete_files`|
//! |Combine manifests|[`rewrite_manifests`]|`rewrite_manifests`|
//! |Remove old snapshots and their files|[`Expiry`]|`expire_snapshots`|
//! |Remove files that no metadata names|[`Sweep`]|`remove_orphan_files`|
//! |Erase rows from all snapshots and files|[`StoredFiles`]|None|
//! |Add an existing table to a catalog|[`register_table`]|`register_table`|
//!
//! The first three change no rows and delete no files. Each gives a [`Rewrite`], which the caller
//! pushes to a [`Transaction`](crate::Transaction) and commits.
//!
//! # What is deleted
//!
//! [`Expiry`] and [`Sweep`] delete files, and list them in a [`Garbage`]. Both have a dry run.
//! Deletion cannot be undone, so by default a file is deleted only if all of these hold:
//!
//! - No snapshot that the table keeps needs it.
//! - An Iceberg writer made it, in the table's own directories. Imported files stay.
//! - No other table or catalog is found to use it.
//!
//! Both fail without deleting anything if `gc.enabled` is false, if the table's metadata cannot be
//! read, or if the catalog looks like a stale copy.

mod authorship;
mod claims;
mod compaction;
mod deletes;
mod erasure;
mod expiry;
mod garbage;
mod options;
mod orphans;
mod reach;
mod register;
mod upkeep;
mod versions;

pub use compaction::Compaction;
pub use deletes::DeleteCompaction;
pub use erasure::{Purged, Ref, Spared, StoredFiles, Traces};
pub use expiry::Expiry;
pub use garbage::{FileKind, Garbage};
use iceberg::spec::ManifestContentType;
pub use orphans::Sweep;
pub use register::register_table;

use crate::error::Result;
use crate::table::Table;
use crate::transaction::Rewrite;

/// Returns the operation that merges the manifests of a spec and sorts their entries by partition,
/// or `None` if there is nothing to gain.
///
/// There is something to gain if the spec has several data manifests or several delete manifests,
/// if the manifest list lacks counts, or if a manifest lists a removed file, whose bounds may hold
/// values that were meant to be erased.
pub async fn rewrite_manifests(table: &Table, spec_id: i32) -> Result<Option<Rewrite>> {
    table.spec(spec_id)?;
    let mut manifests = table.current_manifests().await?;
    manifests.retain(|it| it.partition_spec_id == spec_id);
    let data = manifests.iter().filter(|it| it.content == ManifestContentType::Data).count();
    let is_untidy = data.max(manifests.len() - data) > 1
        || manifests.iter().any(|it| it.has_deleted_files())
        || table.lacks_manifest_counts().await?;
    Ok(is_untidy.then(|| Rewrite::manifests(spec_id)))
}
