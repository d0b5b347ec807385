//! Removes old snapshots, by Java's rules, and then the files that only they needed.

use std::collections::HashSet;
use std::sync::Arc;

use iceberg::TableUpdate;
use iceberg::spec::{FormatVersion, MAIN_BRANCH, SnapshotRetention, TableMetadata};

use super::garbage::{FileKind, Garbage, check_enabled};
use super::neighbours::{add_neighbours, homes};
use super::reach::Reach;
use crate::alter::Alteration;
use crate::catalog::{Catalog, MetadataFile};
use crate::commit::Transaction;
use crate::error::{Context, Error, Result};
use crate::storage::Place;
use crate::table::Table;

const DEFAULT_MAX_AGE_MS: i64 = 5 * 24 * 3_600_000;

/// Which snapshots to remove. Those of branches and tags stay, as does what their limits keep.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Expiry {
    /// In milliseconds since 1970, in place of `history.expire.max-snapshot-age-ms`.
    pub older_than: Option<i64>,
    /// In place of `history.expire.min-snapshots-to-keep`.
    pub retain_last: Option<u32>,
    /// Snapshots to remove besides, however young.
    pub snapshot_ids: Vec<i64>,
    /// Whether to delete the metadata files too that are as old and have left the metadata log.
    pub deletes_old_metadata: bool,
    /// Whether only to list the files.
    pub dry_run: bool,
}

impl Expiry {
    /// Commits, and then deletes what no table of the catalog needs. If any metadata cannot be read, it does neither.
    ///
    /// `time` dates the commit, as in [`Transaction::altering`].
    pub async fn run(
        &self,
        catalog: Arc<dyn Catalog>,
        table: &Table,
        time: Option<i64>,
    ) -> Result<Garbage> {
        let expire = vec![Alteration::Expire(self.clone())];
        let transaction =
            Transaction::altering(Arc::clone(&catalog), table.clone(), expire, time).await?;
        let (mut expired, mut kept) = (Reach::default(), Reach::default());
        let mut after = transaction.table().clone();
        let gone = table.metadata().snapshots().cloned();
        let gone = gone.filter(|it| after.metadata().snapshot_by_id(it.snapshot_id()).is_none());
        expired.add_snapshots(table, gone.collect()).await?;
        kept.add_snapshots(&after, after.metadata().snapshots().cloned().collect()).await?;
        if self.deletes_old_metadata {
            add_old_metadata(&mut expired, table, self.cutoff(table)?).await?;
        }
        if !expired.files.is_empty() {
            add_neighbours(&mut kept, catalog.as_ref(), table, &homes(table)?, false).await?;
        }
        if !self.dry_run {
            after = transaction.commit().await?;
            check_no_ref_is_lost(table, &after).await?;
            // The commit itself may have pushed a file out of the log.
            let log = table.metadata().metadata_log().iter();
            let cutoff = self.cutoff(table)?;
            for entry in log.filter(|it| self.deletes_old_metadata && it.timestamp_ms < cutoff) {
                expired.add(&entry.metadata_file, FileKind::Metadata)?;
            }
        }
        // Others may have committed in between.
        kept.add_table(&after).await?;
        let unneeded = expired.files.into_iter().filter(|(path, _)| !kept.has(path));
        Garbage(unneeded.collect()).delete_unless(self.dry_run, table).await
    }

    fn cutoff(&self, table: &Table) -> Result<i64> {
        let age =
            table.properties().or("history.expire.max-snapshot-age-ms", DEFAULT_MAX_AGE_MS)?;
        Ok(self.older_than.unwrap_or(chrono::Utc::now().timestamp_millis().saturating_sub(age)))
    }

    pub(crate) fn updates(&self, table: &Table) -> Result<Vec<TableUpdate>> {
        check_enabled(table)?;
        let (metadata, properties) = (table.metadata(), table.properties());
        let (now, cutoff) = (chrono::Utc::now().timestamp_millis(), self.cutoff(table)?);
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
            let age =
                metadata.snapshot_by_id(id).map_or(0, |it| now.saturating_sub(it.timestamp_ms()));
            let can_go = name != MAIN_BRANCH && metadata.format_version() > FormatVersion::V1;
            if can_go && age > max_ref_age_ms.unwrap_or(max_ref_age) {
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
                let cutoff = max_snapshot_age_ms.map_or(cutoff, |age| now.saturating_sub(age));
                let recent = table.ancestors(Some(id)).enumerate();
                let recent =
                    recent.take_while(|(nth, it)| *nth < count || it.timestamp_ms() >= cutoff);
                kept.extend(recent.map(|(_, it)| it.snapshot_id()));
                in_refs.extend(table.ancestors(Some(id)).map(|it| it.snapshot_id()));
            }
        }
        let gone = metadata.snapshots().filter(|it| {
            let id = it.snapshot_id();
            let is_young_stray = !in_refs.contains(&id) && it.timestamp_ms() >= cutoff;
            self.snapshot_ids.contains(&id) || !(kept.contains(&id) || is_young_stray)
        });
        let snapshot_ids = Vec::from_iter(gone.map(|it| it.snapshot_id()));
        for snapshot_id in snapshot_ids.iter().copied() {
            if metadata.statistics_for_snapshot(snapshot_id).is_some() {
                updates.push(TableUpdate::RemoveStatistics { snapshot_id });
            }
            if metadata.partition_statistics_for_snapshot(snapshot_id).is_some() {
                updates.push(TableUpdate::RemovePartitionStatistics { snapshot_id });
            }
        }
        updates.extend(
            (!snapshot_ids.is_empty()).then_some(TableUpdate::RemoveSnapshots { snapshot_ids }),
        );
        Ok(updates)
    }
}

/// Follows the metadata log back through the logs of its files, which proves whose each file is.
async fn add_old_metadata(found: &mut Reach, table: &Table, cutoff: i64) -> Result<()> {
    let (mut next, mut visited) = (oldest(table, table.metadata()).await, HashSet::new());
    while let Some(location) = next.filter(|location| visited.insert(location.clone())) {
        let earlier = MetadataFile::read(&table.storage, location).await.within(table.ident())?;
        for entry in earlier.metadata.metadata_log().iter().filter(|it| it.timestamp_ms < cutoff) {
            found.add(&entry.metadata_file, FileKind::Metadata)?;
        }
        next = oldest(table, &earlier.metadata).await;
    }
    Ok(())
}

/// The first file of the log that is still there.
async fn oldest(table: &Table, metadata: &TableMetadata) -> Option<String> {
    for entry in metadata.metadata_log() {
        if let Ok(place) = Place::of(&entry.metadata_file)
            && table.storage.exists(&place).await.is_ok_and(|exists| exists)
        {
            return Some(entry.metadata_file.clone());
        }
    }
    None
}

/// A REST catalog cannot refuse the commit for a new branch or tag, and drops that with its snapshot.
async fn check_no_ref_is_lost(read: &Table, after: &Table) -> Result<()> {
    let previous = after.metadata().metadata_log().last().map(|entry| &entry.metadata_file);
    let is_later = |location: &&String| {
        read.metadata_location() != Some(location)
            && read.metadata().metadata_log().iter().all(|it| it.metadata_file != **location)
    };
    let Some(location) = previous.filter(is_later) else { return Ok(()) };
    // A table may have its old metadata deleted at each commit.
    let before = match MetadataFile::read(&after.storage, location.clone()).await {
        Err(error) if !error.may_pass() => return Ok(()),
        file => file?.into_table(after.ident(), &after.storage)?,
    };
    let lost = before.refs.0.iter().find(|(name, it)| {
        read.refs.snapshot_id(name) != Some(it.snapshot_id)
            && after.metadata().snapshot_by_id(it.snapshot_id).is_none()
    });
    lost.map_or(Ok(()), |(name, _)| {
        Err(Error::invalid(format!(
            "the snapshots have expired, and with them {name}, which was made at the same time; no file was deleted, so {location} still has it"
        )))
    })
}
