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

/// What a snapshot that empties the tombstones goes with, if the target has none.
const NO_SNAPSHOT: i64 = 0;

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

/// What the tombstones must do about the target's history.
enum Step<'a> {
    Nothing,
    /// Forget the events of this snapshot of theirs, and of the later ones.
    Undo(&'a SnapshotRef),
    /// Forget all events, of which this snapshot has the earliest that is still known.
    Empty(&'a SnapshotRef),
    /// The snapshots that would show which events were undone have expired.
    Refuse,
}

/// If the target was rolled back or replaced, makes the tombstones forget the same events, so that
/// those can be applied again. Returns whether it did.
pub(crate) async fn follow_rollback(
    statement: &StatementContext,
    catalog: &Arc<dyn Catalog>,
    kept: &Table,
    target: &Table,
) -> Result<bool> {
    if let Step::Nothing = next_step(kept, target, catalog.is_atomic()).await? {
        return Ok(false);
    }
    // A writer who committed between the loads of the two tables looks the same as a rollback.
    let target = &catalog.load_table(target.ident()).await.external()?;
    let transaction = match next_step(kept, target, catalog.is_atomic()).await? {
        Step::Nothing => return Ok(false),
        Step::Empty(undone) => {
            let mut transaction = statement.begin(catalog, kept, Vec::new()).await?;
            let emptied = Operation::from(Overwrite::matching(Filter::ALL, Vec::new()));
            let first = noted(undone, ACCOMPANIED).unwrap_or_default().to_string();
            let notes = accompanying(target, Some(target.snapshot_id().unwrap_or(NO_SNAPSHOT)));
            let notes = notes.into_iter().chain([(UNDONE.into(), first)]);
            let emptied = notes.fold(emptied, |it, (key, value)| it.with_summary(key, value));
            transaction.push(emptied).await.external()?;
            transaction
        }
        Step::Undo(undone)
            if let Some(id) = undone.parent_snapshot_id()
                && kept.metadata().snapshot_by_id(id).is_some() =>
        {
            let back = Alteration::Ref(RefChange::RollBack(Version::Snapshot(id)));
            statement.begin(catalog, kept, vec![back]).await?
        }
        Step::Undo(_) | Step::Refuse => {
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

async fn next_step<'a>(kept: &'a Table, target: &Table, is_atomic: bool) -> Result<Step<'a>> {
    let line: HashSet<i64> = ancestors(target).map(|it| it.snapshot_id()).collect();
    check_not_restored(kept, target, &line)?;
    let numbers = HashSet::<i64>::from_iter(ancestors(target).map(|it| it.sequence_number()));
    let oldest = ancestors(target).last();
    let is_before_line = |number: i64| oldest.is_none_or(|it| number < it.sequence_number());
    // Whether what came before the line was replaced, rather than cut off by expiry.
    let is_replaced = async || match oldest {
        Some(oldest) => target.is_first(oldest).await.external(),
        None => Ok(true),
    };
    let (mut undone, mut empties, mut is_on_line) = (None, false, false);
    // Whether the tombstones are known to have had no undone event before `undone`.
    let mut is_complete = true;
    for snapshot in ancestors(kept) {
        let Some(id) = noted(snapshot, ACCOMPANIED) else { continue };
        let read = noted(snapshot, READ).unwrap_or(0);
        let read_the_undone = !is_before_line(read) && !numbers.contains(&read);
        is_on_line = line.contains(&id);
        // One that is missing has expired. Or, without transactions, it may never have committed.
        let (number, may_be_undone) = match target.metadata().snapshot_by_id(id) {
            Some(own) => (own.sequence_number(), true),
            None if is_before_line(read) => (read, id != NO_SNAPSHOT && (is_atomic || read > 0)),
            None if is_atomic || (read_the_undone && !has_number(target, read)) => {
                return Ok(Step::Refuse);
            }
            // Its events may have reached the target in any later snapshot.
            None => (read, read_the_undone || was_moved_back(target, read, snapshot)),
        };
        if is_on_line || !may_be_undone || (is_before_line(number) && !is_replaced().await?) {
            is_complete = true;
            break;
        }
        empties |= is_before_line(number);
        (undone, is_complete) = (Some(snapshot), !read_the_undone);
    }
    Ok(match undone {
        None if !is_on_line && has_left_its_line(kept, target, &line) => Step::Refuse,
        None => Step::Nothing,
        Some(undone) if empties || kept.is_first(undone).await.external()? => Step::Empty(undone),
        Some(undone) if is_complete => Step::Undo(undone),
        Some(_) => Step::Refuse,
    })
}

fn has_number(target: &Table, sequence_number: i64) -> bool {
    target.metadata().snapshots().any(|it| it.sequence_number() == sequence_number)
}

/// Whether, after the tombstones got `snapshot`, the target's main branch was set back to the
/// sequence number `read` or an earlier one.
fn was_moved_back(target: &Table, read: i64, snapshot: &SnapshotRef) -> bool {
    let metadata = target.metadata();
    let mut later =
        metadata.history().iter().filter(|it| it.timestamp_ms > snapshot.timestamp_ms());
    later.any(|entry| {
        let to = metadata.snapshot_by_id(entry.snapshot_id);
        to.is_some_and(|it| it.sequence_number() <= read && it.timestamp_ms() < entry.timestamp_ms)
    })
}

/// Whether, since `kept` last followed it, the target's main branch was moved to its `line` from
/// another with which that has no snapshot in common.
fn has_left_its_line(kept: &Table, target: &Table, line: &HashSet<i64>) -> bool {
    // An OPTIMIZE or an erasure of the tombstones has not looked at the target.
    let followed = ancestors(kept).find(|it| noted(it, READ).is_some()).or(ancestors(kept).last());
    let (metadata, since) = (target.metadata(), followed.map(|it| it.timestamp_ms()));
    metadata.history().windows(2).any(|pair| {
        let (from, to) = (&pair[0], &pair[1]);
        let is_moved = since.is_some_and(|it| it < to.timestamp_ms)
            && metadata
                .snapshot_by_id(to.snapshot_id)
                .is_some_and(|it| it.timestamp_ms() < to.timestamp_ms);
        let mut left = target.ancestors(Some(from.snapshot_id)).peekable();
        is_moved && left.peek().is_some() && left.all(|it| !line.contains(&it.snapshot_id()))
    })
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
