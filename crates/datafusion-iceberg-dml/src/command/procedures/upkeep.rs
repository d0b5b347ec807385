//! The upkeep that follows `APPLY CHANGES` now and then, so that a feed needs no second job.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use iceberg_txn::Table;
use iceberg_txn::maintenance::{Compaction, Expiry};

use super::LoadedTable;
use super::cleanup::{expire, expire_beside};
use super::rewrites::rewrite;
use crate::catalog::IcebergTable;
use crate::command::tombstones;
use crate::error::External;
use crate::exec::compact::Strategy;
use crate::plan::CommandRun;
use crate::session::RegisteredCatalog;

/// A table is compacted after this many commits. A prime, so that another writer who commits at a
/// steady pace cannot take every turn.
const COMPACT_EVERY: i64 = 17;
/// Snapshots expire in one of this many turns.
const EXPIRY_TURNS: i64 = 6;
/// Unless the table gives them an age, this many snapshots stay: five days of a busy feed would
/// make every commit slow.
const SNAPSHOTS: usize = 100;
const MAX_SNAPSHOT_AGE: &str = "history.expire.max-snapshot-age-ms";

/// Looks after the table that was `before` a statement's commit, and after its tombstones.
///
/// The tombstones are always compacted, since every batch reads them.
pub(crate) async fn keep_up(
    run: &CommandRun,
    catalog: &Arc<RegisteredCatalog>,
    before: &Table,
) -> Result<()> {
    let subject = |table| LoadedTable { run, catalog: &catalog.inner, table };
    let load = async |table: &Table| catalog.inner.load_table(table.ident()).await.external();
    let kept = tombstones::load(catalog.inner.as_ref(), before).await?;
    if let Some(kept) = &kept
        && kept.metadata().last_sequence_number() % COMPACT_EVERY == 0
    {
        let target = load(before).await?;
        if tombstones::follow_rollback(&run.statement, &catalog.inner, kept, &target).await? {
            return Ok(());
        }
        let statement = run.statement.noting(tombstones::accompanying(&target, None));
        let run = &CommandRun { state: run.state.clone(), statement, parameters: Vec::new() };
        compact(&LoadedTable { run, catalog: &catalog.inner, table: kept.clone() }).await?;
    }
    let commit = before.metadata().last_sequence_number() + 1;
    if !before.has_auto_upkeep().external()? || commit % COMPACT_EVERY != 0 {
        return Ok(());
    }
    let target = subject(load(before).await?);

    // Should another writer take all turns for expiry, the random ids of snapshots choose others.
    let is_overdue = before.metadata().snapshots().len() > 3 * SNAPSHOTS
        && before.snapshot_id().is_some_and(|id| id % EXPIRY_TURNS == 0);
    if commit % (EXPIRY_TURNS * COMPACT_EVERY) != 0 && !is_overdue {
        return compact(&target).await;
    }
    let mut expiry = Expiry::default();
    expiry.deletes_old_metadata = true;
    let has_age = before.metadata().properties().contains_key(MAX_SNAPSHOT_AGE);
    expiry.max_on_main = (!has_age).then_some(SNAPSHOTS);
    tombstones::before_expiry(&run.statement, &catalog.inner, &target.table).await?;
    // Deleting files only waits for the store, so the rest of the upkeep need not wait for that.
    let rest = async {
        let target = subject(load(before).await?);
        compact(&target).await?;
        let Some(kept) = &kept else { return Ok(()) };
        let (table, target) =
            (IcebergTable::new(Arc::clone(catalog), kept.clone())?, &target.table);
        tombstones::expire(run, table, target).await?;
        let (kept, mut expiry) = (load(kept).await?, expiry.clone());
        let needed = tombstones::snapshots_needed(&kept, target);
        (expiry.max_on_main, expiry.retain_last) = (Some(needed), u32::try_from(needed).ok());
        expire(&subject(kept), &expiry).await.map(drop)
    };
    expire_beside(&target, &expiry, rest).await.map(drop)
}

async fn compact(subject: &LoadedTable<'_>) -> Result<()> {
    let compaction = Compaction::new(&subject.table, HashMap::new()).external()?;
    let groups = compaction.plan_upkeep(&subject.table).await.external()?;
    rewrite(subject, &compaction, groups, Strategy::BinPack).await.map(drop)
}
