//! Chooses the snapshots, branches and tags to expire, by the rules of Java's `RemoveSnapshots`.
//!
//! Unlike in Java, a snapshot's age counts from when it was really written. A dated backfill gives
//! its snapshots past timestamps, by which they would expire at once.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use iceberg::TableUpdate;
use iceberg::spec::{FormatVersion, MAIN_BRANCH, Snapshot, SnapshotRetention};

use crate::error::{Error, Result};
use crate::io::storage::Listed;
use crate::spec::file_names::name_in;
use crate::table::Table;
use crate::transaction::forget_abandoned_batches;

const DEFAULT_MAX_AGE_MS: i64 = 5 * 24 * 3_600_000;
/// A file counts as backdated if it was written this much later than its metadata says. A smaller
/// gap may be clock skew.
const BACKDATING_MS: i64 = 10 * 60_000;

/// The modification times of the files in a table's metadata directory, by file name.
#[derive(Clone, Debug, Default)]
pub(crate) struct WriteTimes(HashMap<String, i64>);

impl WriteTimes {
    pub(crate) fn of<'a>(files: impl Iterator<Item = &'a Listed>) -> Self {
        let now = chrono::Utc::now().timestamp_millis();
        let time = |file: &Listed| chrono::DateTime::<chrono::Utc>::from(file.modified);
        let times =
            files.map(|it| (it.place.name().to_owned(), time(it).timestamp_millis().min(now)));
        Self(times.collect())
    }

    /// When the file at `location` was written: `claimed`, the time in its metadata, unless that is
    /// backdated.
    pub(crate) fn of_file(&self, location: &str, claimed: i64) -> i64 {
        match self.0.get(name_in(location)) {
            Some(written) if written.saturating_sub(claimed) > BACKDATING_MS => *written,
            _ => claimed,
        }
    }
}

/// The time before which a snapshot or a metadata file is old enough to expire.
#[derive(Clone, Copy)]
pub(crate) enum Cutoff {
    /// A time that the user gave. It is compared with the timestamps in the metadata.
    Dated(i64),
    /// A time derived from a maximum age. It is compared with when files were really written.
    Written(i64),
}

impl Cutoff {
    /// The extra millisecond makes an age of 0 include what was written just now.
    fn of_age(age_ms: i64) -> Self {
        Self::Written((chrono::Utc::now().timestamp_millis() + 1).saturating_sub(age_ms))
    }
}

/// Which snapshots an expiry keeps. Only [`maintenance`](crate::maintenance) builds
/// one, since it depends on the modification times of files in storage.
#[derive(Clone, Debug, Default)]
pub struct Retention {
    pub(crate) older_than: Option<i64>,
    pub(crate) max_age_ms: Option<i64>,
    pub(crate) retain_last: Option<u32>,
    pub(crate) max_on_main: Option<usize>,
    pub(crate) snapshot_ids: Vec<i64>,
    /// Whether nothing expires by its age.
    pub(crate) keeps_all_others: bool,
    /// Snapshots that lose their statistics even if they stay.
    pub(crate) drops_statistics_of: Vec<i64>,
    pub(crate) write_times: Arc<WriteTimes>,
    /// The batch of each rolled-back snapshot whose summary names none.
    pub(crate) unnamed_batches: HashMap<i64, String>,
}

impl Retention {
    pub(crate) fn cutoff(&self, table: &Table) -> Result<Cutoff> {
        let usual =
            table.properties().or("history.expire.max-snapshot-age-ms", DEFAULT_MAX_AGE_MS)?;
        Ok(self.older_than.map_or(Cutoff::of_age(self.max_age_ms.unwrap_or(usual)), Cutoff::Dated))
    }

    pub(crate) fn is_old(&self, location: &str, claimed: i64, cutoff: Cutoff) -> bool {
        match cutoff {
            Cutoff::Dated(time) => claimed < time,
            Cutoff::Written(time) => self.write_times.of_file(location, claimed) < time,
        }
    }

    /// The updates that remove expired refs and snapshots, with their statistics, and unlist their
    /// rolled-back batches.
    pub(crate) fn updates(&self, table: &Table) -> Result<Vec<TableUpdate>> {
        table.check_may_delete()?;
        let (metadata, properties, cutoff) =
            (table.metadata(), table.properties(), self.cutoff(table)?);
        let is_old = |it: &Snapshot, cutoff| {
            !self.keeps_all_others && self.is_old(it.manifest_list(), it.timestamp_ms(), cutoff)
        };
        let min_count = match self.retain_last {
            Some(0) => return Err(Error::invalid("retain_last must be at least 1")),
            Some(count) => count as usize,
            None => properties.positive("history.expire.min-snapshots-to-keep", 1)?,
        };
        let max_ref_age = properties.or("history.expire.max-ref-age-ms", i64::MAX)?;

        let (mut updates, mut kept, mut in_refs) = (Vec::new(), HashSet::new(), HashSet::new());
        for (name, reference) in &table.refs.0 {
            let (SnapshotRetention::Branch { max_ref_age_ms, .. }
            | SnapshotRetention::Tag { max_ref_age_ms }) = reference.retention;
            let id = reference.snapshot_id;
            let ref_cutoff = Cutoff::of_age(max_ref_age_ms.unwrap_or(max_ref_age));
            let can_go = name != MAIN_BRANCH && metadata.format_version() > FormatVersion::V1;
            if can_go && metadata.snapshot_by_id(id).is_some_and(|it| is_old(it, ref_cutoff)) {
                updates.push(TableUpdate::RemoveSnapshotRef { ref_name: name.clone() });
                continue;
            }
            if self.snapshot_ids.contains(&id) {
                return Err(Error::invalid(format!("cannot expire {id}: {name} points at it")));
            }
            kept.insert(id);
            if let SnapshotRetention::Branch {
                min_snapshots_to_keep, max_snapshot_age_ms, ..
            } = reference.retention
            {
                let count = min_snapshots_to_keep.map_or(min_count, |count| count as usize);
                let cutoff = max_snapshot_age_ms.map_or(cutoff, Cutoff::of_age);
                let recent = table.ancestors(Some(id)).enumerate();
                let is_capped = name == MAIN_BRANCH && max_snapshot_age_ms.is_none();
                let max = self.max_on_main.filter(|_| is_capped).unwrap_or(usize::MAX);
                let recent = recent
                    .take_while(|(nth, it)| *nth < count || (*nth < max && !is_old(it, cutoff)));
                kept.extend(recent.map(|(_, it)| it.snapshot_id()));
                in_refs.extend(table.ancestors(Some(id)).map(|it| it.snapshot_id()));
            }
        }
        let gone = Vec::from_iter(metadata.snapshots().filter(|it| {
            let id = it.snapshot_id();
            let is_young_stray = !in_refs.contains(&id) && !is_old(it, cutoff);
            self.snapshot_ids.contains(&id) || !(kept.contains(&id) || is_young_stray)
        }));
        updates.extend(forget_abandoned_batches(table, &gone, &self.unnamed_batches)?);
        let snapshot_ids = Vec::from_iter(gone.iter().map(|it| it.snapshot_id()));
        let without_statistics = snapshot_ids.iter().chain(&self.drops_statistics_of).copied();
        for snapshot_id in BTreeSet::from_iter(without_statistics) {
            if metadata.statistics_for_snapshot(snapshot_id).is_some() {
                updates.push(TableUpdate::RemoveStatistics { snapshot_id });
            }
            if metadata.partition_statistics_for_snapshot(snapshot_id).is_some() {
                updates.push(TableUpdate::RemovePartitionStatistics { snapshot_id });
            }
        }
        if !snapshot_ids.is_empty() {
            updates.push(TableUpdate::RemoveSnapshots { snapshot_ids });
        }
        Ok(updates)
    }
}
