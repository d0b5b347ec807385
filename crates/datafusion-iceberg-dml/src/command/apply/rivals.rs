//! Keeps statements that apply changes to one table at once from missing each other's commits.
//!
//! Each looks at both tables again after its own commit, and if another writer has come between,
//! applies its events once more. Of any two, the one that commits last sees the other.
//!
//! That is not enough where the tables commit one at a time and only the tombstones have a row's
//! sequence. Between a writer's two commits its old row passes for its new event, and a rival may
//! keep that pair in the tombstones, which only the first writer's events can mend. So there each
//! writer ends with an empty snapshot of the tombstones, its *confirmation*, and a commit that
//! relies on such pairs requires the tombstones to be as they were read. If the rival commits before
//! the confirmation, the first writer sees it. Otherwise it fails, and reads the new row.

use datafusion::common::Result;
use iceberg_txn::Table;

use super::{Batch, concurrent_change, tombstones};
use crate::error::External;
use crate::exec::apply::Kept;
use crate::session::OpenTransaction;

/// The snapshots of the target and of its tombstones.
#[derive(Clone, Copy, Debug)]
pub(super) struct Heads(pub(super) [Option<i64>; 2]);

impl Batch<'_> {
    /// Whether nothing but its key ties a row of the target to its sequence.
    pub(super) fn pairs_by_key(&self) -> bool {
        !self.catalog().is_atomic() && matches!(self.changes.rules.kept, Kept::Beside)
    }

    /// Called before the writes in `open` commit, which were worked out from what was `read`.
    pub(super) async fn guard_pairing(
        &self,
        open: &OpenTransaction,
        kept: &Table,
        read: Heads,
    ) -> Result<()> {
        if !(self.pairs_by_key() && (self.needs_rows || self.events.truncation().is_some())) {
            return Ok(());
        }
        // A rival may have committed and confirmed between the loads of the two tables.
        if self.has_rival(read, &[]).await? {
            return Err(concurrent_change());
        }
        open.depend_on_snapshot(self.catalog(), kept).await
    }

    /// Called once the `own` snapshots are committed. Returns whether another writer has come
    /// between.
    pub(super) async fn confirm(&self, read: Heads, mut own: Vec<i64>) -> Result<bool> {
        if self.pairs_by_key()
            && let [Some(target), Some(kept)] = self.load().await?
        {
            own.extend(
                tombstones::confirm(&self.run.statement, self.catalog(), &kept, &target).await?,
            );
        }
        self.has_rival(read, &own).await
    }

    /// Whether either table has a snapshot after those that were `read`, other than the `own`.
    pub(super) async fn has_rival(&self, read: Heads, own: &[i64]) -> Result<bool> {
        let before_own = |table: Option<Table>| {
            let table = table?;
            let line = table.ancestors(table.snapshot_id());
            let first = line.take_while(|it| own.contains(&it.snapshot_id())).last();
            first.map_or(table.snapshot_id(), |it| it.parent_snapshot_id())
        };
        Ok(self.load().await?.map(before_own) != read.0)
    }

    async fn load(&self) -> Result<[Option<Table>; 2]> {
        let ident = self.changes.target.table.ident();
        let target = self.catalog().load_table(ident).await.external()?;
        let kept = tombstones::load(self.catalog().as_ref(), &target).await?;
        Ok([Some(target), kept])
    }
}
