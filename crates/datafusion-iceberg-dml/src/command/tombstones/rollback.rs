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

/// The sequence number of the target's snapshot that the statement read. It places the statement in
/// the target's history even after its snapshots have expired.
const READ: &str = "apply-changes.read-sequence-number";

/// The summary for a snapshot of the tombstones, by a statement that read `target` and may have
/// `written` a snapshot to it.
pub(crate) fn accompanying(target: &Table, written: Option<i64>) -> Vec<(String, String)> {
    let read = target.snapshot().map_or(0, |it| it.sequence_number());
    let notes = [(ACCOMPANIED, written.or(target.snapshot_id())), (READ, Some(read))];
    notes.into_iter().filter_map(|(key, it)| Some((key.to_owned(), it?.to_string()))).collect()
}

/// How many of its latest snapshots `kept` needs, to follow a rollback along the line of `target`.
pub(crate) fn snapshots_needed(kept: &Table, target: &Table) -> usize {
    let start = ancestors(target).last().map_or(0, |it| it.sequence_number());
    1 + ancestors(kept).take_while(|it| noted(it, READ).is_none_or(|read| read >= start)).count()
}

fn ancestors(table: &Table) -> impl Iterator<Item = &SnapshotRef> {
    table.ancestors(table.snapshot_id())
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
    let numbers = HashSet::<i64>::from_iter(ancestors(target).map(|it| it.sequence_number()));
    // If the statement read a snapshot since the start of the line, whether that is on the line.
    let read_the_line = |snapshot| {
        let read = noted(snapshot, READ)?;
        (read >= oldest?.sequence_number()).then(|| numbers.contains(&read))
    };
    // Whether the tombstones are known to have had no undone event before `undone`.
    let mut is_complete = true;
    for snapshot in ancestors(kept) {
        let Some(id) = noted(snapshot, ACCOMPANIED) else { continue };
        let is_undone = match (target.metadata().snapshot_by_id(id), oldest) {
            _ if line.contains(&id) => false,
            // One from before the target's line was replaced, unless expiry has cut that line short.
            (Some(own), Some(oldest)) if own.sequence_number() < oldest.sequence_number() => {
                is_replaced = target.is_first(oldest).await.external()?;
                is_replaced
            }
            (Some(_), _) => true,
            // It has expired, or was never committed, which takes a catalog without transactions.
            (None, _) => read_the_line(snapshot)
                .is_some_and(|did| !did || undone.is_some() || catalog.is_atomic()),
        };
        is_complete = !is_undone || read_the_line(snapshot) != Some(false);
        if !is_undone {
            break;
        }
        undone = Some(snapshot);
    }
    let Some(undone) = undone else { return Ok(false) };
    let keeps_none = is_replaced || oldest.is_none() || kept.is_first(undone).await.external()?;
    let transaction = match undone.parent_snapshot_id() {
        _ if keeps_none => {
            let mut transaction = statement.begin(catalog, kept, Vec::new()).await?;
            let emptied = Operation::from(Overwrite::matching(Filter::ALL, Vec::new()));
            let first = noted(undone, ACCOMPANIED).unwrap_or_default().to_string();
            let notes = accompanying(target, Some(target.snapshot_id().unwrap_or_default()))
                .into_iter()
                .chain([(UNDONE.into(), first)]);
            let emptied = notes.fold(emptied, |it, (key, value)| it.with_summary(key, value));
            transaction.push(emptied).await.external()?;
            transaction
        }
        Some(id) if is_complete && kept.metadata().snapshot_by_id(id).is_some() => {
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
