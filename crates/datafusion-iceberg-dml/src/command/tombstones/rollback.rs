//! Keeps the tombstones in line with a target that is rolled back or replaced.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::{Result, exec_err};
use iceberg::spec::SnapshotRef;
use iceberg_txn::alter::{Alteration, RefChange};
use iceberg_txn::{Catalog, Filter, Operation, Overwrite, Table, Version};

use super::{POINTER, load};
use crate::error::External;
use crate::session::StatementContext;

/// In the summary of a snapshot of the tombstones: the target's snapshot that goes with it.
const ACCOMPANIED: &str = "apply-changes.target-snapshot-id";
/// In that of a snapshot that empties them: the first of the target's snapshots that were undone.
const UNDONE: &str = "apply-changes.undone-snapshot-id";

/// The summary for a snapshot of the tombstones that goes with the target's `snapshot`.
pub(crate) fn accompanying(snapshot: Option<i64>) -> Option<(String, String)> {
    snapshot.map(|id| (ACCOMPANIED.to_owned(), id.to_string()))
}

fn ancestors(table: &Table) -> impl Iterator<Item = &SnapshotRef> {
    let parent = |it: &&SnapshotRef| table.metadata().snapshot_by_id(it.parent_snapshot_id()?);
    std::iter::successors(table.snapshot(), parent).take(table.metadata().snapshots().len())
}

/// If the target was rolled back or replaced, makes the tombstones forget the same events, so that
/// those can be applied again. Returns whether it did.
pub(crate) async fn follow_rollback(
    statement: &StatementContext,
    catalog: &Arc<dyn Catalog>,
    kept: &Table,
    target: &Table,
) -> Result<bool> {
    let line: HashSet<i64> = ancestors(target).map(|it| it.snapshot_id()).collect();
    check_not_restored(kept, target, &line)?;
    let (oldest, mut undone, mut is_replaced) = (ancestors(target).last(), None, false);
    for snapshot in ancestors(kept) {
        let Some(id) = noted(snapshot, ACCOMPANIED) else { continue };
        let own = target.metadata().snapshot_by_id(id);
        let Some(own) = own.filter(|it| !line.contains(&it.snapshot_id())) else { break };
        // One from before the target's line was replaced, unless expiry has cut that line short.
        if let Some(oldest) = oldest.filter(|it| own.sequence_number() < it.sequence_number()) {
            if !target.is_first(oldest).await.external()? {
                break;
            }
            is_replaced = true;
        }
        undone = Some(snapshot);
    }
    let Some(undone) = undone else { return Ok(false) };
    let keeps_none = is_replaced || oldest.is_none() || kept.is_first(undone).await.external()?;
    let transaction = match undone.parent_snapshot_id() {
        _ if keeps_none => {
            let mut transaction = statement.begin(catalog, kept, Vec::new()).await?;
            let emptied = Operation::from(Overwrite::matching(Filter::ALL, Vec::new()));
            let head = target.snapshot_id().unwrap_or_default().to_string();
            let first = noted(undone, ACCOMPANIED).unwrap_or_default().to_string();
            let emptied = emptied.with_summary(UNDONE, first);
            transaction.push(emptied.with_summary(ACCOMPANIED, head)).await.external()?;
            transaction
        }
        Some(id) if kept.metadata().snapshot_by_id(id).is_some() => {
            let back = Alteration::Ref(RefChange::RollBack(Version::Snapshot(id)));
            statement.begin(catalog, kept, vec![back]).await?
        }
        _ => {
            return exec_err!(
                "{} was rolled back further than its tombstones can be. To go on without them, drop \
                 {} and unset the property {POINTER}",
                target.ident(),
                kept.ident()
            );
        }
    };
    transaction.commit().await.external().map(|_| true)
}

/// Follows a rollback of `target` now, since only the snapshots that are about to expire show it.
pub(crate) async fn before_expiry(
    statement: &StatementContext,
    catalog: &Arc<dyn Catalog>,
    target: &Table,
) -> Result<()> {
    match load(catalog.as_ref(), target).await? {
        Some(kept) => follow_rollback(statement, catalog, &kept, target).await.map(drop),
        None => Ok(()),
    }
}

fn noted(snapshot: &SnapshotRef, key: &str) -> Option<i64> {
    snapshot.summary().additional_properties.get(key)?.parse().ok()
}

/// Fails if the `line` of the target's snapshots again has one whose events `kept` has forgotten.
fn check_not_restored(kept: &Table, target: &Table, line: &HashSet<i64>) -> Result<()> {
    let own: HashSet<i64> = ancestors(kept).map(|it| it.snapshot_id()).collect();
    // Older snapshots are off the line only because one between has expired.
    let start = ancestors(kept).last().map_or(0, |it| it.sequence_number());
    let forgotten = kept.metadata().snapshots().filter(|it| it.sequence_number() >= start);
    let mut forgotten = forgotten.filter_map(|it| {
        noted(it, if own.contains(&it.snapshot_id()) { UNDONE } else { ACCOMPANIED })
    });
    let Some(id) = forgotten.find(|id| line.contains(id)) else { return Ok(()) };
    exec_err!(
        "the snapshot {id} of {} was undone and is back, but its tombstones have forgotten its events. \
         Roll the table back again and replay them, or drop {} and unset the property {POINTER}",
        target.ident(),
        kept.ident()
    )
}
