//! Finds the rows that a snapshot removed and added, whichever engine wrote it.
//!
//! The snapshot's files and deletes are compared with its parent's. A copy-on-write commit removes
//! and adds whole files, most of whose rows are *carried over* unchanged. `pairing` guesses which
//! new file is the copy of which old one, and `carried` finds the rows that are equal in the two,
//! without decoding the pages that `same_bytes` shows to be identical.
//!
//! A wrong guess only leaves carried-over rows in the result, once as removed and once as added.

mod carried;
mod pairing;
mod same_bytes;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use iceberg::spec::{ManifestContentType, ManifestFile, NestedFieldRef, Operation, SnapshotRef};
use roaring::RoaringBitmap;

use super::plan::{DeleteIndex, FileTask};
use super::read::{DeletedKeys, FileReader, Rows};
use crate::error::{Error, Result};
use crate::format::manifest::Entry;
use crate::table::Table;

/// What a snapshot did to a row. An update removes the old row and adds the new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The parent snapshot has the row at this place, and the snapshot does not.
    Removed,
    /// The snapshot has the row at this place, and its parent does not.
    Added,
}

/// A part of what a snapshot changed, which can be read apart from the rest.
///
/// [`Table::plan_changes`] makes it. One part may remove a row that another adds with the same
/// values, so a reader who wants only real changes must cancel such pairs.
#[derive(Debug)]
pub struct FileChange(Files);

#[derive(Debug)]
enum Files {
    Added(FileTask),
    Removed(FileTask),
    /// A removed file, and an added one that looks like a changed copy of it.
    Rewritten(FileTask, FileTask),
    /// A file with its earlier delete files, and with only those that it has gained.
    MoreDeletes(FileTask, FileTask),
    /// A file with its earlier delete files, and with those that replace them.
    OtherDeletes(FileTask, FileTask),
}

impl Table {
    /// The snapshots after `start`, up to and including `end`, oldest first. Compactions are left
    /// out, since they change no row. Without `start`, they begin with the table's first.
    ///
    /// Fails unless `start` is an ancestor of `end`, and neither it nor any later one has expired.
    pub async fn snapshots_between(
        &self,
        start: Option<i64>,
        end: i64,
    ) -> Result<Vec<SnapshotRef>> {
        let table = self.ident();
        for id in start.into_iter().chain([end]) {
            if self.metadata().snapshot_by_id(id).is_none() {
                return Err(Error::invalid(format!(
                    "table {table} has no snapshot {id}: if it has expired, its changes are lost"
                )));
            }
        }
        let mut found = Vec::new();
        found.extend(self.ancestors(Some(end)).take_while(|it| Some(it.snapshot_id()) != start));
        if let Some(oldest) =
            found.last().filter(|it| start.is_none() || it.parent_snapshot_id() != start)
        {
            let (id, is_first) = (oldest.snapshot_id(), self.is_first(oldest).await?);
            let age = |it: &SnapshotRef| (it.sequence_number(), it.timestamp_ms());
            match start.and_then(|start| self.metadata().snapshot_by_id(start)) {
                None if is_first => {}
                Some(start) if is_first || age(start) > age(oldest) => {
                    let start = start.snapshot_id();
                    let message = format!("snapshot {start} of {table} is no ancestor of {end}");
                    return Err(Error::invalid(message));
                }
                _ => {
                    return Err(Error::invalid(format!(
                        "the snapshots of {table} before {id} have expired, so its changes are known only after that one"
                    )));
                }
            }
        }
        let changes_rows = |it: &&SnapshotRef| it.summary().operation != Operation::Replace;
        Ok(found.into_iter().rev().filter(changes_rows).cloned().collect())
    }

    /// What one of [these snapshots](Self::snapshots_between) changed. Reads only metadata.
    pub async fn plan_changes(&self, snapshot: &SnapshotRef) -> Result<Vec<FileChange>> {
        self.check_supported()?;
        let parent = snapshot.parent_snapshot_id().map(|id| {
            let expired = || Error::invalid(format!("snapshot {id} has expired"));
            self.metadata().snapshot_by_id(id).ok_or_else(expired)
        });
        let before = match parent.transpose()? {
            Some(parent) => self.manifest_list(parent).await?,
            None => Vec::new(),
        };
        let after = self.manifest_list(snapshot).await?;
        let paths = |list: &[ManifestFile]| -> HashSet<String> {
            list.iter().map(|it| it.manifest_path.clone()).collect()
        };
        // The files of a manifest that both snapshots have can change only through other deletes.
        let mut unread = &paths(&before) & &paths(&after);
        let is_deletes = |it: &&ManifestFile| it.content == ManifestContentType::Deletes;
        let mut deletes = before.iter().chain(&after).filter(is_deletes);
        if deletes.any(|it| !unread.contains(&it.manifest_path)) {
            unread.clear();
        }
        let (before, after) =
            futures::try_join!(self.state(before, &unread), self.state(after, &unread))?;
        Ok(self.compare(before, after))
    }

    /// The live files of a snapshot, except those in the `unread` data manifests.
    async fn state(
        &self,
        mut manifests: Vec<ManifestFile>,
        unread: &HashSet<String>,
    ) -> Result<State<'_>> {
        manifests.retain(|it| {
            it.content == ManifestContentType::Deletes || !unread.contains(&it.manifest_path)
        });
        let live = self.entries(manifests).await?.into_iter().filter(|entry| entry.is_live());
        let (data, deletes): (Vec<_>, Vec<_>) = live.partition(|entry| entry.is_data());
        Ok(State { data, deletes: DeleteIndex::new(self, deletes), keys: Arc::default() })
    }

    fn compare(&self, before: State, after: State) -> Vec<FileChange> {
        // A table may list a path twice, if it was imported twice.
        let mut unclaimed: HashMap<&str, Vec<&Arc<Entry>>> = HashMap::new();
        before.data.iter().for_each(|it| unclaimed.entry(it.path()).or_default().push(it));
        let (mut changes, mut added) = (Vec::new(), Vec::new());
        for entry in &after.data {
            let mut new = after.task(self, entry);
            let Some(old) = unclaimed.get_mut(entry.path()).and_then(Vec::pop) else {
                added.push(new);
                continue;
            };
            let old = before.task(self, old);
            let earlier = HashSet::<_>::from_iter(old.deletes.iter().map(|it| it.identity()));
            let is_earlier = |it: &Arc<Entry>| earlier.contains(&it.identity());
            if new.deletes.iter().filter(|it| is_earlier(it)).count() < old.deletes.len() {
                changes.push(Files::OtherDeletes(old, new));
            } else if new.deletes.len() > old.deletes.len() {
                new.deletes.retain(|it| !is_earlier(it));
                changes.push(Files::MoreDeletes(old, new));
            }
        }
        let is_removed =
            |it: &&Arc<Entry>| unclaimed.get_mut(it.path()).and_then(Vec::pop).is_some();
        let removed = before.data.iter().filter(is_removed).map(|it| before.task(self, it));
        changes.extend(pairing::paired(removed.collect(), added));
        changes.into_iter().map(FileChange).collect()
    }
}

struct State<'a> {
    data: Vec<Arc<Entry>>,
    deletes: DeleteIndex<'a>,
    /// Never shared between snapshots, since a later one's keys would delete an earlier one's rows.
    keys: Arc<DeletedKeys>,
}

impl State<'_> {
    fn task(&self, table: &Table, entry: &Arc<Entry>) -> FileTask {
        FileTask::new(table, entry, self.deletes.of(entry).cloned().collect(), &self.keys)
    }
}

impl FileChange {
    /// Whether [`read`](Self::read) may give rows with this `change`.
    pub fn may_have(&self, change: Change) -> bool {
        match self.0 {
            Files::Added(_) => change == Change::Added,
            Files::Removed(_) | Files::MoreDeletes(..) => change == Change::Removed,
            Files::Rewritten(..) | Files::OtherDeletes(..) => true,
        }
    }

    /// Whether all its rows have a `_row_id`.
    pub fn has_row_ids(&self) -> bool {
        match &self.0 {
            Files::Added(task) | Files::Removed(task) => task.first_row_id.is_some(),
            Files::Rewritten(old, new)
            | Files::MoreDeletes(old, new)
            | Files::OtherDeletes(old, new) => old.first_row_id.and(new.first_row_id).is_some(),
        }
    }

    /// Reads `fields` of the removed rows, and then of the added ones. This blocks.
    ///
    /// A row that a rewritten file carries over with the same `fields` is usually left out.
    /// `reserve` is as in [`FileReader::open_within`].
    pub fn read(
        &self,
        table: &Table,
        fields: &[NestedFieldRef],
        batch_size: usize,
        reserve: &dyn Fn(usize) -> Result<()>,
    ) -> Result<impl Iterator<Item = Result<(Change, Rows)>> + Send + use<>> {
        let open = |task| FileReader::open_within(table, task, reserve);
        let deleted = |task| FileReader::deleted_positions(table, task, reserve);
        let mut parts = Vec::new();
        let mut take = |change, reader: &FileReader, positions: RoaringBitmap| {
            let rows = reader.take(fields, &positions, reader.batch_rows(fields, batch_size))?;
            parts.push(rows.map(move |rows| Ok((change, rows?))));
            Result::<()>::Ok(())
        };
        match &self.0 {
            Files::Added(task) | Files::Removed(task) => {
                let change =
                    if self.may_have(Change::Added) { Change::Added } else { Change::Removed };
                let reader = open(task)?;
                take(change, &reader, live(&reader)?)?;
            }
            Files::Rewritten(old, new) => {
                let (old, new) = (open(old)?, open(new)?);
                let (removed, added) = carried::not_carried_over(&old, &new, fields, batch_size)?;
                take(Change::Removed, &old, removed)?;
                take(Change::Added, &new, added)?;
            }
            Files::MoreDeletes(old, new) | Files::OtherDeletes(old, new) => {
                let (now, may_revive) = (deleted(new)?, self.may_have(Change::Added));
                if may_revive || !now.is_empty() {
                    let reader = open(old)?;
                    let then = reader.deleted()?;
                    take(Change::Removed, &reader, &now - then)?;
                    if may_revive {
                        take(Change::Added, &reader, then - now)?;
                    }
                }
            }
        }
        Ok(parts.into_iter().flatten())
    }
}

/// The positions of the file's rows that are not deleted.
fn live(reader: &FileReader) -> Result<RoaringBitmap> {
    let mut all = RoaringBitmap::new();
    all.insert_range(0..reader.file.rows());
    Ok(all - reader.deleted()?)
}
