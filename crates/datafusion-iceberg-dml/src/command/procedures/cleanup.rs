//! Snapshot expiry and orphan file removal, and VACUUM, which runs both.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::DataType::{Int64, Utf8};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use iceberg_txn::maintenance::{Expiry, FileKind, Garbage, Sweep};

use super::{Call, Columns, LoadedTable, Procedure};
use crate::catalog::IcebergTable;
use crate::command::TableName;
use crate::command::output::{FILE_KINDS, file_kind, one_row, schema, texts};
use crate::command::tombstones;
use crate::error::{External, refuse};
use crate::plan::{Command, CommandRun};
use crate::session::commit_time;

pub(super) const EXPIRE_SNAPSHOTS: Procedure = Procedure {
    name: "expire_snapshots",
    parameters: &[
        "older_than",
        "retain_last",
        "max_concurrent_deletes",
        "stream_results",
        "snapshot_ids",
        "clean_expired_metadata",
        "delete_imported_files",
    ],
    unsupported: &[],
    result: &[
        ("deleted_data_files_count", Int64),
        ("deleted_position_delete_files_count", Int64),
        ("deleted_equality_delete_files_count", Int64),
        ("deleted_manifest_files_count", Int64),
        ("deleted_manifest_lists_count", Int64),
        ("deleted_statistics_files_count", Int64),
    ],
    run: |call, run| Box::pin(expire_snapshots(call, run)),
};

async fn expire_snapshots(call: &Call, run: &CommandRun) -> Result<Columns> {
    let arguments = &call.arguments;
    let cleans = arguments.get("clean_expired_metadata")?.unwrap_or(false);
    refuse("expire_snapshots", &[(cleans, "clean_expired_metadata")])?;
    let mut expiry = Expiry::default();
    expiry.older_than = arguments.time("older_than", &run.statement.options)?;
    expiry.retain_last = arguments.get("retain_last")?;
    expiry.snapshot_ids = arguments.list("snapshot_ids")?;
    expiry.deletes_imported_files = arguments.get("delete_imported_files")?.unwrap_or(false);
    let subject = LoadedTable::load(&call.table, run).await?;
    tombstones::before_expiry(&run.statement, subject.catalog, &subject.table).await?;
    let deleted = expire(&subject, &expiry).await?;
    let count = |kind| deleted.files().filter(|(_, found)| *found == kind).count() as i64;
    one_row(FILE_KINDS[..6].iter().map(|(kind, _)| count(*kind).into()))
}

pub(super) const REMOVE_ORPHAN_FILES: Procedure = Procedure {
    name: "remove_orphan_files",
    parameters: &[
        "older_than",
        "location",
        "dry_run",
        "max_concurrent_deletes",
        "file_list_view",
        "equal_schemes",
        "equal_authorities",
        "prefix_mismatch_mode",
        "prefix_listing",
        "stream_results",
        "abandoned",
    ],
    unsupported: &["file_list_view", "equal_schemes", "equal_authorities"],
    result: &[("orphan_file_location", Utf8)],
    run: |call, run| Box::pin(remove_orphan_files(call, run)),
};

async fn remove_orphan_files(call: &Call, run: &CommandRun) -> Result<Columns> {
    let arguments = &call.arguments;
    let mode: Option<String> = arguments.get("prefix_mismatch_mode")?;
    let is_lenient = mode.is_some_and(|mode| !mode.eq_ignore_ascii_case("error"));
    refuse("remove_orphan_files", &[(is_lenient, "a prefix_mismatch_mode other than ERROR")])?;
    let mut sweep = Sweep::default();
    sweep.older_than = arguments.time("older_than", &run.statement.options)?;
    sweep.location = arguments.get("location")?;
    sweep.abandoned = arguments.list("abandoned")?;
    sweep.dry_run = arguments.get("dry_run")?.unwrap_or(false);
    let LoadedTable { catalog, table, .. } = LoadedTable::load(&call.table, run).await?;
    let orphans = sweep.run(catalog.as_ref(), &table).await.external()?;
    Ok(vec![texts(orphans.files().map(|(location, _)| location))])
}

pub(crate) struct Vacuum {
    pub(crate) table: TableName,
    /// The maximum age of a snapshot, from RETAIN. It overrides the table's setting.
    pub(crate) retained_ms: Option<i64>,
    pub(crate) dry_run: bool,
}

#[async_trait]
impl Command for Vacuum {
    fn name(&self) -> &str {
        "VACUUM"
    }

    fn schema(&self) -> SchemaRef {
        schema(&[("path", Utf8), ("kind", Utf8)])
    }

    fn reruns_after_conflict(&self) -> bool {
        true
    }

    async fn run(&self, run: &CommandRun) -> Result<Columns> {
        let subject = LoadedTable::load(&self.table, run).await?;
        let (catalog, target) = (subject.catalog, &subject.table);
        let kept = tombstones::load(catalog.as_ref(), target).await?;
        if let Some(kept) = kept.as_ref().filter(|_| !self.dry_run) {
            tombstones::follow_rollback(&run.statement, catalog, kept, target).await?;
        }
        let mut files = self.vacuum(&subject).await?;
        if let Some(kept) = kept {
            let ident = kept.ident().clone();
            if !self.dry_run {
                let kept = IcebergTable::new(Arc::clone(&self.table.catalog), kept)?;
                tombstones::expire(run, kept, target).await?;
            }
            let table = catalog.load_table(&ident).await.external()?;
            files.extend(self.vacuum(&LoadedTable { run, catalog, table }).await?);
        }
        files.sort();
        files.dedup_by(|next, last| next.0 == last.0);
        let kinds = texts(files.iter().map(|(_, kind)| file_kind(*kind).to_owned()));
        Ok(vec![texts(files.into_iter().map(|(path, _)| path)), kinds])
    }
}

impl Vacuum {
    async fn vacuum(&self, subject: &LoadedTable<'_>) -> Result<Vec<(String, FileKind)>> {
        let (mut expiry, mut sweep) = (Expiry::default(), Sweep::default());
        (expiry.max_age_ms, expiry.deletes_old_metadata) = (self.retained_ms, true);
        (expiry.dry_run, sweep.dry_run) = (self.dry_run, self.dry_run);
        // Orphan file removal runs first. It reads all the metadata that expiry will, and more, so
        // damaged metadata stops the statement before it has changed anything.
        let orphans = sweep.run(subject.catalog.as_ref(), &subject.table).await.external()?;
        let expired = expire(subject, &expiry).await?;
        Ok(expired.files().chain(orphans.files()).collect())
    }
}

pub(super) async fn expire(subject: &LoadedTable<'_>, expiry: &Expiry) -> Result<Garbage> {
    expire_beside(subject, expiry, async { Ok(()) }).await
}

/// Does `work` after the commit, while the files are being deleted.
pub(super) async fn expire_beside(
    subject: &LoadedTable<'_>,
    expiry: &Expiry,
    work: impl Future<Output = Result<()>>,
) -> Result<Garbage> {
    let statement = &subject.run.statement;
    let time = commit_time(&statement.options)?;
    let deleting = expiry.commit(Arc::clone(subject.catalog), &subject.table, time).await;
    let (deleted, worked) = futures::future::join(deleting.external()?, work).await;
    let deleted = deleted.external()?;
    if deleted.has_committed() {
        statement.session.activity.count_commit();
    }
    worked.map(|()| deleted)
}
