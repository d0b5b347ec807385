//! Gives each branch and tag a snapshot without the erased rows.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use iceberg::spec::SnapshotRetention;
use iceberg_txn::alter::{Alteration, IfExists, RefChange};
use iceberg_txn::maintenance::{Compaction, Ref, Traces};
use iceberg_txn::{FileTask, Partition, Table, Version};

use super::Subject;
use crate::command::concurrent_change;
use crate::error::External;
use crate::exec::compact::{Compactor, Strategy};

/// A tag cannot be written, so its new snapshot is made on this branch.
fn scratch_branch(table: &Table) -> String {
    format!("__erase_{}", table.metadata().uuid().simple())
}

impl Subject<'_> {
    /// Drops the branch that a run which crashed may have left.
    pub(super) async fn drop_scratch_branch(&self) -> Result<()> {
        let table = self.load().await?;
        if table.at(&Version::Branch(scratch_branch(&table))).is_ok() {
            self.change_refs(&table, [RefChange::Drop(Version::Branch(scratch_branch(&table)))])
                .await?;
        }
        Ok(())
    }

    /// Tags that shared a snapshot share the new one too. A branch gets its own, since other
    /// writers may be committing to it.
    pub(super) async fn rewrite_refs(&self, traces: &Traces, refs: &[Ref]) -> Result<()> {
        let mut done = HashMap::new();
        for Ref { name, is_branch, snapshot_id, .. } in refs {
            let table = self.load().await?;
            let head = table.at(&Version::Ref(name.clone())).external()?.snapshot_id();
            let is_unmoved = head == Some(*snapshot_id);
            let set = |name: &str, id, is_branch, if_exists| {
                let tag = SnapshotRetention::Tag { max_ref_age_ms: None };
                let kind =
                    if is_branch { SnapshotRetention::branch(None, None, None) } else { tag };
                RefChange::Set(name.to_owned(), id, kind, if_exists)
            };
            match done.get(snapshot_id).filter(|_| is_unmoved && !is_branch) {
                Some(new) => {
                    self.change_refs(&table, [set(name, *new, false, IfExists::Require)]).await?;
                }
                None if *is_branch => drop(self.rewrite(traces, &table, name).await?),
                None if !is_unmoved => return Err(concurrent_change("moved a tag")),
                None => {
                    let start = set(&scratch_branch(&table), head, true, IfExists::Fail);
                    let table = self.change_refs(&table, [start]).await?;
                    let new =
                        self.rewrite(traces, &table, &scratch_branch(&table)).await?.snapshot_id();
                    let moved = set(name, new, false, IfExists::Require);
                    let end = RefChange::Drop(Version::Branch(scratch_branch(&table)));
                    self.change_refs(&self.load().await?, [moved, end]).await?;
                    done.insert(*snapshot_id, new);
                }
            }
        }
        Ok(())
    }

    async fn rewrite(&self, traces: &Traces, table: &Table, branch: &str) -> Result<Table> {
        let table = table.at(&Version::Branch(branch.to_owned())).external()?;
        let (state, statement) = self.run.statement.local(&self.run.state);
        let removed = traces.files_to_rewrite(&table).await.external()?;
        let mut groups = HashMap::<Partition, Vec<FileTask>>::new();
        for task in &removed {
            groups.entry(task.partition().clone()).or_default().push(task.clone());
        }
        let mut transaction = statement.begin(self.catalog, &table, Vec::new()).await?;
        let compactor = Compactor {
            state: &state,
            statement: &statement,
            compaction: &Compaction::new(&table, HashMap::new()).external()?,
            table: Arc::new(table),
            strategy: Strategy::BinPack,
        };
        let groups = Vec::from_iter(groups.into_values());
        let added = compactor.write(transaction.staging(), &groups).await?;
        traces.replace(&mut transaction, removed, added).await.external()?;
        statement.commit(transaction).await
    }

    async fn change_refs<const N: usize>(
        &self,
        table: &Table,
        changes: [RefChange; N],
    ) -> Result<Table> {
        let (statement, changes) = (&self.run.statement, changes.map(Alteration::Ref).into());
        statement.commit(statement.begin(self.catalog, table, changes).await?).await
    }
}
