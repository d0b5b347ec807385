//! The maintenance procedures that rewrite data files, delete files or manifests. None changes a
//! row.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::DataType::{Int32, Int64};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, ScalarValue, plan_err};
use iceberg_txn::maintenance::{Compaction, DeleteCompaction, rewrite_manifests};
use iceberg_txn::{ErrorKind, FileTask, Filter, Rewrite, SortKeys, Transaction, Version};

use super::{Call, Columns, LoadedTable, Procedure};
use crate::command::TableName;
use crate::command::output::{one_row, schema};
use crate::error::{External, IcebergError};
use crate::exec::compact::{Compactor, Strategy};
use crate::plan::{Command, CommandRun};

/// The counts in the summaries of the snapshots that a procedure commits, summed by key.
#[derive(Default)]
struct Totals(HashMap<String, i64>);

impl Totals {
    async fn commit(
        &mut self,
        subject: &LoadedTable<'_>,
        mut transaction: Transaction,
        rewrite: Rewrite,
    ) -> Result<()> {
        let options = subject.run.statement.settings();
        transaction.push(options.with_summary(rewrite.into())).await.external()?;
        // With partial progress, this call's earlier commits have moved the table on.
        transaction.rebase().await.external()?;
        let table = subject.run.statement.commit(transaction).await?;
        for (key, value) in
            table.snapshot().iter().flat_map(|it| &it.summary().additional_properties)
        {
            let total = self.0.entry(key.clone()).or_default();
            *total = total.saturating_add(value.parse().unwrap_or(0));
        }
        Ok(())
    }

    fn long(&self, key: &str) -> ScalarValue {
        self.0.get(key).copied().unwrap_or(0).into()
    }

    fn int(&self, key: &str) -> ScalarValue {
        (self.0.get(key).copied().unwrap_or(0) as i32).into()
    }
}

/// OPTIMIZE: `rewrite_data_files` with lower thresholds, so that it rewrites any two small files
/// and any file with deletes.
pub(crate) struct Optimize {
    pub(crate) table: TableName,
    pub(crate) filter: Filter,
}

#[async_trait]
impl Command for Optimize {
    fn name(&self) -> &str {
        "OPTIMIZE"
    }

    fn schema(&self) -> SchemaRef {
        schema(REWRITE_DATA_FILES.result)
    }

    fn reruns_after_conflict(&self) -> bool {
        true
    }

    async fn run(&self, run: &CommandRun) -> Result<Columns> {
        let options = [("delete-file-threshold", "1"), ("min-input-files", "2")];
        let options = options.map(|(key, value)| (key.to_owned(), value.to_owned()));
        let subject = LoadedTable::load(&self.table, run).await?;
        compact(&subject, options.into(), &self.filter, Strategy::BinPack).await
    }
}

pub(super) const REWRITE_DATA_FILES: Procedure = Procedure {
    name: "rewrite_data_files",
    parameters: &["strategy", "sort_order", "options", "where", "branch"],
    unsupported: &[],
    result: &[
        ("rewritten_data_files_count", Int32),
        ("added_data_files_count", Int32),
        ("rewritten_bytes_count", Int64),
        ("failed_data_files_count", Int32),
        ("removed_delete_files_count", Int32),
    ],
    run: |call, run| Box::pin(data_files(call, run)),
};

async fn data_files(call: &Call, run: &CommandRun) -> Result<Columns> {
    let mut subject = LoadedTable::load(&call.table, run).await?;
    if let Some(branch) = call.arguments.get("branch")? {
        subject.table = subject.table.at(&Version::Branch(branch)).external()?;
    }
    let is_sorted = !subject.table.metadata().default_sort_order().is_unsorted();
    let name = call.arguments.get::<String>("strategy")?.map(|name| name.to_lowercase());
    let strategy = match (name.as_deref(), call.sort_order.clone()) {
        (None | Some("binpack"), None) => Strategy::BinPack,
        (None | Some("sort"), Some(order)) => {
            SortKeys::by(&subject.table, &order).external()?;
            Strategy::Sort(Some(order))
        }
        (Some("sort"), None) if is_sorted => Strategy::Sort(None),
        (Some("sort"), None) => return plan_err!("the table has no sort order: give sort_order"),
        (Some("binpack"), Some(_)) => return plan_err!("the strategy binpack takes no sort_order"),
        (Some(other), _) => return plan_err!("the strategy is binpack or sort, not {other}"),
    };
    compact(&subject, call.arguments.map("options")?, &call.filter, strategy).await
}

async fn compact(
    subject: &LoadedTable<'_>,
    options: HashMap<String, String>,
    filter: &Filter,
    strategy: Strategy,
) -> Result<Columns> {
    let compaction = Compaction::new(&subject.table, options).external()?;
    let groups = compaction.plan(&subject.table, filter).await.external()?;
    rewrite(subject, &compaction, groups, strategy).await
}

pub(super) async fn rewrite(
    subject: &LoadedTable<'_>,
    compaction: &Compaction,
    groups: Vec<Vec<FileTask>>,
    strategy: Strategy,
) -> Result<Columns> {
    let LoadedTable { run: CommandRun { state, statement, .. }, table, .. } = subject;
    let compactor =
        Compactor { state, statement, table: Arc::new(table.clone()), compaction, strategy };
    let per_commit = groups.len().div_ceil(compaction.max_commits().unwrap_or(1)).max(1);
    let mut commits = Vec::from_iter(groups.chunks(per_commit));
    if commits.is_empty() && compaction.finds_dangling_deletes(table).await.external()? {
        commits.push(&[]);
    }
    let (mut totals, mut bytes, mut failed) = (Totals::default(), 0_i64, 0_i32);
    for groups in commits {
        let (transaction, removed) = (subject.begin(Vec::new()).await?, groups.concat());
        let added = compactor.write(transaction.staging(), groups).await?;
        let size: u64 = removed.iter().map(|task| task.data().file_size_in_bytes()).sum();
        let count = removed.len() as i32;
        match totals.commit(subject, transaction, compaction.rewrite(removed, added)).await {
            Err(error)
                if error.kind() == ErrorKind::Conflict && compaction.max_commits().is_some() =>
            {
                failed += count;
            }
            result => bytes += result.map(|()| size as i64)?,
        }
    }
    one_row([
        totals.int("deleted-data-files"),
        totals.int("added-data-files"),
        bytes.into(),
        failed.into(),
        totals.int("removed-delete-files"),
    ])
}

pub(super) const REWRITE_POSITION_DELETE_FILES: Procedure = Procedure {
    name: "rewrite_position_delete_files",
    parameters: &["options", "where"],
    unsupported: &[],
    result: &[
        ("rewritten_delete_files_count", Int32),
        ("added_delete_files_count", Int32),
        ("rewritten_bytes_count", Int64),
        ("added_bytes_count", Int64),
    ],
    run: |call, run| Box::pin(position_delete_files(call, run)),
};

async fn position_delete_files(call: &Call, run: &CommandRun) -> Result<Columns> {
    let (subject, mut totals) = (LoadedTable::load(&call.table, run).await?, Totals::default());
    let compaction = DeleteCompaction::new(call.arguments.map("options")?).external()?;
    let transaction = subject.begin(Vec::new()).await?;
    if let Some(rewrite) = compaction.write(transaction.staging(), &call.filter).await.external()? {
        totals.commit(&subject, transaction, rewrite).await?;
    }
    one_row([
        totals.int("removed-delete-files"),
        totals.int("added-delete-files"),
        totals.long("removed-files-size"),
        totals.long("added-files-size"),
    ])
}

pub(super) const REWRITE_MANIFESTS: Procedure = Procedure {
    name: "rewrite_manifests",
    parameters: &["use_caching", "spec_id", "sort_by"],
    unsupported: &["sort_by"],
    result: &[("rewritten_manifests_count", Int32), ("added_manifests_count", Int32)],
    run: |call, run| Box::pin(manifests(call, run)),
};

async fn manifests(call: &Call, run: &CommandRun) -> Result<Columns> {
    let (subject, mut totals) = (LoadedTable::load(&call.table, run).await?, Totals::default());
    let current_spec = subject.table.metadata().default_partition_spec_id();
    let spec_id = call.arguments.get("spec_id")?.unwrap_or(current_spec);
    if let Some(rewrite) = rewrite_manifests(&subject.table, spec_id).await.external()? {
        totals.commit(&subject, subject.begin(Vec::new()).await?, rewrite).await?;
    }
    one_row([totals.int("manifests-replaced"), totals.int("manifests-created")])
}
