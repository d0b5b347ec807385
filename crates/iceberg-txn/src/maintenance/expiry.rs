//! Removes old snapshots, and then the files that only they needed.
//!
//! The commit comes first, so a failure midway leaves orphan files and never a broken snapshot.

use std::collections::HashSet;
use std::sync::Arc;

use super::authorship::written_for;
use super::claims::{Claims, as_stored, load_again};
use super::garbage::{FileKind, Garbage};
use super::reach::ReachableFiles;
use crate::catalog::{Catalog, MetadataFile};
use crate::error::{Context, Error, Result};
use crate::scan::read::check_expiry_hides_no_ambiguity;
use crate::table::Table;
use crate::transaction::alter::{Alteration, Retention, WriteTimes};
use crate::transaction::{Transaction, rolled_back_unnamed_batches};

/// Expires snapshots and deletes the files that only they needed, like Spark's `expire_snapshots`.
///
/// Start from `Expiry::default()`, which follows the table's `history.expire.*` properties. The
/// snapshots that branches and tags point at stay, as do those that their retention keeps.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Expiry {
    /// Expire snapshots from before this time, in milliseconds since 1970. It is compared with the
    /// snapshots' timestamps, even if those are backdated.
    pub older_than: Option<i64>,
    /// Overrides `history.expire.max-snapshot-age-ms`. Ignored if `older_than` is set.
    pub max_age_ms: Option<i64>,
    /// Overrides `history.expire.min-snapshots-to-keep`.
    pub retain_last: Option<u32>,
    /// Keep at most this many snapshots of the main branch, unless its own retention or the count
    /// to retain says more.
    pub max_on_main: Option<usize>,
    /// Further snapshots to expire, whatever their age.
    pub snapshot_ids: Vec<i64>,
    /// Whether to also delete metadata files that are past the same cutoff and are no longer in the
    /// metadata log.
    pub deletes_old_metadata: bool,
    /// Whether to delete imported files too, and those outside the table's directories.
    pub deletes_imported_files: bool,
    /// Whether to only list the files, without committing or deleting.
    pub dry_run: bool,
}

impl Expiry {
    /// Commits the expiry, and then deletes the table's own files that nothing needs. If metadata
    /// cannot be read, or the catalog is stale, it does neither.
    ///
    /// `time` backdates the commit, as in [`Transaction::altering`].
    pub async fn run(
        &self,
        catalog: Arc<dyn Catalog>,
        table: &Table,
        time: Option<i64>,
    ) -> Result<Garbage> {
        self.commit(catalog, table, time).await?.await
    }

    /// Like [`run`](Self::run), but returns after the commit, with a future that deletes the files.
    pub async fn commit(
        &self,
        catalog: Arc<dyn Catalog>,
        table: &Table,
        time: Option<i64>,
    ) -> Result<impl Future<Output = Result<Garbage>> + Send + use<>> {
        table.check_may_delete().within(table.ident())?;
        let claims = Claims::gather(catalog.as_ref(), table, Vec::new(), &[]).await;
        let claims = claims.within(table.ident())?;
        let table = &claims.latest;
        let retention = Retention {
            older_than: self.older_than,
            max_age_ms: self.max_age_ms,
            retain_last: self.retain_last,
            max_on_main: self.max_on_main,
            snapshot_ids: self.snapshot_ids.clone(),
            write_times: Arc::new(WriteTimes::of(claims.files.values())),
            unnamed_batches: rolled_back_unnamed_batches(table).await.within(table.ident())?,
            ..Retention::default()
        };
        let expire = vec![Alteration::Expire(retention.clone())];
        let transaction =
            Transaction::altering(Arc::clone(&catalog), table.clone(), expire, time).await?;

        let (mut kept, mut after) = (ReachableFiles::default(), transaction.table().clone());
        check_expiry_hides_no_ambiguity(table, &after).await.within(table.ident())?;
        kept.add_snapshots(&after, after.metadata().snapshots().cloned().collect()).await?;
        let mut garbage =
            self.find(&retention, &claims, &after, &kept).await.within(table.ident())?;
        // Spare what the final table needs: other writers may have committed in the meantime.
        if self.dry_run {
            kept.add_version(&after).await?;
            kept.add_logs(&as_stored(table).await?)?;
        } else {
            garbage.has_committed = transaction.has_changes();
            let before = as_stored(table).await?;
            after = transaction.commit().await?;
            check_no_ref_is_lost(&before, &as_stored(&after).await?).await?;
            if !garbage.files.is_empty() {
                kept.add_table(&load_again(catalog.as_ref(), table).await?).await?;
            }
        }
        garbage.files.retain(|place, _| !kept.has(place));
        let (dry_run, table) = (self.dry_run, table.clone());
        Ok(async move { garbage.delete_unless(dry_run, &table).await })
    }

    /// Finds the files that may be deleted once the table is `after`, whose snapshots need the
    /// files in `kept`.
    async fn find(
        &self,
        retention: &Retention,
        claims: &Claims<'_>,
        after: &Table,
        kept: &ReachableFiles,
    ) -> Result<Garbage> {
        let (table, mut expired) = (&claims.latest, ReachableFiles::default());
        let gone = table.metadata().snapshots().cloned();
        let gone = gone.filter(|it| after.metadata().snapshot_by_id(it.snapshot_id()).is_none());
        expired.add_snapshots(table, gone.collect()).await?;
        expired.files.retain(|place, _| !kept.has(place));
        let mut garbage = Garbage::default();
        if self.deletes_imported_files {
            garbage.files.extend(expired.files.into_iter().map(|(place, it)| (place, it.kind)));
        } else {
            let imported;
            (garbage, imported) = written_for(table, &claims.directories, expired.files).await?;
            if let Some(example) = imported.iter().min() {
                log::warn!(
                    "{} no longer needs {} files that it imported or that lie outside its directories, such as {example}. They were not deleted: delete them if nothing else uses them",
                    table.ident(),
                    imported.len(),
                );
            }
        }
        if self.deletes_old_metadata {
            // The caller spares those that are still in the metadata log after the commit.
            let cutoff = retention.cutoff(table)?;
            let is_old = |(file, time): &&(_, i64)| {
                claims.directories.is_for_metadata(file)
                    && retention.is_old(file.name(), *time, cutoff)
            };
            let old = claims.versions.earlier.iter().filter(is_old);
            garbage.files.extend(old.map(|(file, _)| (file.clone(), FileKind::Metadata)));
        }
        claims.spare(&mut garbage, &HashSet::new()).await.map(|()| garbage)
    }
}

/// Fails if the expiry removed a branch or tag that was created concurrently, so that its files are
/// not deleted. No REST requirement can reject the commit for a new ref, and the server drops the
/// ref with its snapshot.
pub(super) async fn check_no_ref_is_lost(read: &Table, after: &Table) -> Result<()> {
    let previous = after.metadata().metadata_log().last().map(|entry| &entry.metadata_file);
    let is_later = |location: &&String| {
        read.metadata_location() != Some(location)
            && read.metadata().metadata_log().iter().all(|it| it.metadata_file != **location)
    };
    let Some(location) = previous.filter(is_later) else { return Ok(()) };
    // A table may have its old metadata deleted at each commit.
    let before = match MetadataFile::load(&after.storage, after.ident(), location).await {
        Err(error) if !error.is_retryable() => return Ok(()),
        table => table?,
    };
    let lost = before.refs.0.iter().find(|(name, it)| {
        read.refs.snapshot_id(name) != Some(it.snapshot_id)
            && after.metadata().snapshot_by_id(it.snapshot_id).is_none()
    });
    lost.map_or(Ok(()), |(name, _)| {
        Err(Error::invalid(format!(
            "expiring the snapshots also removed the branch or tag {name}, which a concurrent commit had just set. No file was deleted, and the metadata file {location} still has it"
        )))
    })
}
