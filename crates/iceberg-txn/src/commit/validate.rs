//! Decides whether an operation is still right after other writers' commits.
//!
//! That the files which it changes are still there is checked as the snapshot is built.

use std::collections::HashSet;
use std::sync::Arc;

use iceberg::spec::{
    DataContentType, ManifestStatus, NestedFieldRef, Operation as Label, SnapshotRef,
};

use super::Operation;
use crate::error::{Error, Result};
use crate::filter::{FileEvidence, Filter};
use crate::manifest::{Entry, is_vector};
use crate::plan::DeleteIndex;
use crate::table::Table;

/// Checks `operation`, which was prepared on `base`, against the commits that led to `head`.
pub(super) async fn against_commits(
    operation: &Operation,
    base: &Table,
    head: &Table,
) -> Result<()> {
    let (before, now) = (base.metadata(), head.metadata());
    // Its files would be of the wrong kind, or lack their rows' lineage.
    if before.format_version() != now.format_version() && operation.changed().next().is_some() {
        return Err(Error::conflict("another commit changed the format version"));
    }
    // Files of another spec would be out of reach of its deletes.
    if !operation.key_deletes.is_empty()
        && before.default_partition_spec_id() != now.default_partition_spec_id()
    {
        return Err(Error::conflict("another commit changed the partitioning"));
    }
    if operation.serial_reads.is_none() && operation.changed().next().is_none() {
        return Ok(());
    }
    let snapshots = commits_since(base, head)?;
    match &operation.serial_reads {
        Some(filter) => check_reads(filter, base, head, &snapshots).await,
        None => Ok(()),
    }
}

/// Checks that files written in the schema of `base` are fit for `head`.
pub(super) fn against_schema(base: &Table, head: &Table) -> Result<()> {
    let (old, new) = (base.schema(), head.schema());
    if old.schema_id() == new.schema_id() {
        return Ok(());
    }
    let may_lack = |field: &NestedFieldRef| match old.field_by_id(field.id) {
        Some(old) => field.required && !old.required,
        None => {
            let is_column = new.as_struct().field_by_id(field.id).is_some();
            is_column && field.required && field.initial_default.is_none()
        }
    };
    // With another history, the table may have been replaced.
    match new.field_id_to_fields().values().any(may_lack) || commits_since(base, head).is_err() {
        true => Err(Error::conflict("another commit changed the schema")),
        false => Ok(()),
    }
}

/// Checks that alterations, when made `again`, gave out the ids that files were `written` with.
pub(super) fn same_layout(written: &Table, again: &Table) -> Result<()> {
    let (old, new) = (written.metadata(), again.metadata());
    let is_same = old.current_schema().as_struct() == new.current_schema().as_struct()
        && old.default_partition_spec() == new.default_partition_spec()
        && old.format_version() == new.format_version();
    match is_same {
        true => Ok(()),
        false => Err(Error::conflict("another commit changed the schema or the partitioning")),
    }
}

/// Prevents a deleted row from coming back, and an updated row from surviving its deletion.
///
/// Java's `validateNoNewDeletesForDataFiles`.
pub(super) fn against_deletes(operation: &Operation, live: &DeleteIndex) -> Result<()> {
    for task in operation.changed() {
        let known: HashSet<_> = task.deletes.iter().map(|delete| delete.identity()).collect();

        let mut new = live.of(&task.entry).filter(|delete| {
            // A vector made of old position deletes has their sequence number, and ours would be a second.
            (delete.sequence > task.read.sequence || is_vector(&delete.file))
                && !known.contains(&delete.identity())
        });
        // Rewritten files keep an old sequence number, so equality deletes still reach them,
        // unless they have left the partition.
        let still_applies = |delete: &Entry| {
            let mut added = operation.added.iter();
            (operation.is_rewrite && delete.is_equality())
                && (delete.is_unpartitioned
                    || operation.added.is_empty()
                    || added.any(|new| new.partition() == delete.partition))
        };
        if new.any(|delete| !still_applies(delete)) {
            return Err(Error::conflict(format!(
                "another commit deleted rows from {}",
                task.entry.path()
            )));
        }
    }
    Ok(())
}

fn commits_since(base: &Table, head: &Table) -> Result<Vec<SnapshotRef>> {
    let (read, metadata) = (base.snapshot_id(), head.metadata());
    let mut snapshots = Vec::new();
    let mut next = head.snapshot_id();
    while next != read {
        let snapshot = next
            .and_then(|id| metadata.snapshot_by_id(id))
            .filter(|_| snapshots.len() < metadata.snapshots().len());
        let snapshot = snapshot.ok_or_else(|| {
            Error::conflict(
                "the history since the snapshot that was read is rolled back or expired",
            )
        })?;
        next = snapshot.parent_snapshot_id();
        snapshots.push(Arc::clone(snapshot));
    }
    Ok(snapshots)
}

/// Prevents phantoms and write skew: no row that `filter` may match was added or deleted.
///
/// Java's `validateAddedDataFiles`, `validateNoNewDeleteFiles` and `validateDeletedDataFiles`.
async fn check_reads(
    filter: &Filter,
    base: &Table,
    head: &Table,
    snapshots: &[SnapshotRef],
) -> Result<()> {
    let mut new_deletes = Vec::new();
    let mut compacted = Vec::new();
    for snapshot in snapshots {
        let id = snapshot.snapshot_id();
        let mut manifests = head.manifest_list(snapshot).await?;
        manifests.retain(|manifest| manifest.added_snapshot_id == id);
        let entries = head.entries(manifests).await?;
        let changes = entries
            .into_iter()
            .filter(|entry| entry.snapshot_id == id && entry.status != ManifestStatus::Existing);
        let keeps_rows = snapshot.summary().operation == Label::Replace;
        for entry in changes {
            // Only `head` has every spec.
            let spec = head.spec(entry.partition.spec_id)?;
            if entry.file.content_type() != DataContentType::Data {
                new_deletes.extend((entry.is_live() && !keeps_rows).then_some(entry));
            } else if !filter.may_match(&FileEvidence { file: &entry.file, spec: &spec }) {
                continue;
            } else if keeps_rows {
                compacted.push(entry);
            } else {
                let verb = if entry.is_live() { "added" } else { "removed" };
                return Err(Error::conflict(format!(
                    "snapshot {id} {verb} {}, which may hold rows that were read",
                    entry.path()
                )));
            }
        }
    }
    if new_deletes.is_empty() {
        return Ok(());
    }
    let deletes = DeleteIndex::new(head, new_deletes);
    let read = base.plan(filter).await?.into_iter().map(|task| task.entry);
    match read.chain(compacted).find(|data: &Arc<Entry>| deletes.of(data).next().is_some()) {
        Some(data) => Err(Error::conflict(format!(
            "another commit deleted rows from {}, which was read",
            data.path()
        ))),
        None => Ok(()),
    }
}
