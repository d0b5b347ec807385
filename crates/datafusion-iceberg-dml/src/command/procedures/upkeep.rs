//! The upkeep that follows `APPLY CHANGES` now and then, so that a feed needs no second job.

use std::sync::Arc;

use datafusion::common::Result;
use iceberg_txn::maintenance::{AUTO_UPKEEP, Expiry};
use iceberg_txn::{Filter, Table};

use super::LoadedTable;
use super::cleanup::expire;
use super::rewrites::compact;
use crate::catalog::IcebergTable;
use crate::command::tombstones;
use crate::error::External;
use crate::exec::compact::Strategy;
use crate::plan::CommandRun;
use crate::session::RegisteredCatalog;

/// A table is compacted after this many commits, and its snapshots expire after this many.
const COMPACT_EVERY: i64 = 16;
const EXPIRE_EVERY: i64 = 128;
/// Files below this size are combined. Each time rewrites up to this much in every partition.
const SMALL_FILE_BYTES: u64 = 4 << 20;
/// A file is rewritten once this share of its rows is deleted, which bounds the cost of reads.
const DELETED_SHARE: f64 = 0.15;

/// Looks after the table that was `before` a statement's commit, and after its tombstones.
///
/// The tombstones are always compacted, since every batch reads them.
pub(crate) async fn keep_up(
    run: &CommandRun,
    catalog: &Arc<RegisteredCatalog>,
    before: &Table,
) -> Result<()> {
    let is_on = before.metadata().properties().get(AUTO_UPKEEP);
    let is_on = is_on.is_some_and(|it| it.trim().eq_ignore_ascii_case("true"));
    let is_due = |table: &Table, added: i64, every: i64| {
        (table.metadata().last_sequence_number() + added) % every == 0
    };
    let subject = |table| LoadedTable { run, catalog: &catalog.inner, table };
    let load = async |table: &Table| catalog.inner.load_table(table.ident()).await.external();
    let trim = async |table: &Table| {
        let mut expiry = Expiry::default();
        expiry.deletes_old_metadata = true;
        expire(&subject(load(table).await?), &expiry).await.map(drop)
    };

    let kept = tombstones::load(catalog.inner.as_ref(), before).await?;
    if let Some(kept) = kept.clone().filter(|it| is_due(it, 0, COMPACT_EVERY)) {
        compact_lightly(&subject(kept)).await?;
    }
    if is_on && is_due(before, 1, COMPACT_EVERY) {
        compact_lightly(&subject(load(before).await?)).await?;
    }
    if is_on && is_due(before, 1, EXPIRE_EVERY) {
        trim(before).await?;
        if let Some(kept) = kept {
            let table = IcebergTable::new(Arc::clone(catalog), kept.clone())?;
            tombstones::expire(run, table, before).await?;
            trim(&kept).await?;
        }
    }
    Ok(())
}

async fn compact_lightly(subject: &LoadedTable<'_>) -> Result<()> {
    let target = subject.table.metadata().properties().get("write.target-file-size-bytes");
    let target = target.and_then(|it| it.trim().parse::<u64>().ok()).unwrap_or(u64::MAX);
    let options = [
        ("min-file-size-bytes", SMALL_FILE_BYTES.min(target / 2).to_string()),
        ("delete-ratio-threshold", DELETED_SHARE.to_string()),
    ];
    let options = options.map(|(key, value)| (key.to_owned(), value));
    compact(subject, options.into(), &Filter::ALL, Strategy::BinPack).await.map(drop)
}
