//! Turns the writers' reports into an Iceberg operation, and commits it.
//!
//! Inside an explicit transaction, the operation is added to that transaction instead. Either way
//! it carries a filter of the rows that the statement read, so that the commit can detect
//! conflicts.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use iceberg::spec::DataContentType;
use iceberg_txn::BatchId;
use iceberg_txn::{
    Append, ErrorKind, FileTask, Filter, Isolation, Operation, Overwrite, RowDelta, Transaction,
};
use parking_lot::Mutex;

use crate::error::{External, IcebergError};
use crate::exec::Replaces;
use crate::exec::counters::Counters;
use crate::exec::scan::target::Target;
use crate::exec::write::Written;
use crate::exec::write::settings::{self, RowCommand};
use crate::session::{Batch, Level, StatementContext, WriteReport};

/// The result of a successful write.
#[derive(Clone, Copy, Default)]
pub(super) struct Outcome {
    pub(super) counters: Counters,
    snapshot_id: Option<i64>,
    /// Whether the write did nothing because its batch id was already committed.
    pub(super) is_skipped: bool,
}

impl Outcome {
    fn skipped() -> Self {
        Self { is_skipped: true, ..Self::default() }
    }

    pub(super) fn to_report(self, is_merge: bool) -> WriteReport {
        let mut report = self.counters.to_report(is_merge);
        (report.snapshot_id, report.skipped) = (self.snapshot_id, self.is_skipped);
        report
    }
}

#[derive(Debug)]
pub(crate) struct Commit {
    pub(super) transaction: Mutex<Option<Transaction>>,
    pub(super) target: Arc<Target>,
    /// The isolation level at which the statement's reads are validated. `None` for an INSERT that
    /// reads nothing from the table.
    pub(super) isolation: Option<Isolation>,
    /// The isolation level at which the rows that an overwrite replaces are validated, if any.
    guard: Option<Isolation>,
    /// The filters with which the statement's source scanned the target table.
    source_reads: Vec<Filter>,
    replaces: Replaces,
    pub(super) batch: Option<Batch>,
    pub(super) statement: StatementContext,
    pub(super) is_merge: bool,
}

impl Commit {
    /// Derives the isolation levels from the table's properties and the open transaction. `command`
    /// is `None` for an INSERT.
    pub(crate) fn new(
        statement: &StatementContext,
        transaction: Transaction,
        target: Arc<Target>,
        command: Option<RowCommand>,
        replaces: Replaces,
        source_reads: Vec<Filter>,
    ) -> Result<Self> {
        let name = command.map_or(replaces.statement_name(), RowCommand::name);
        let asked = settings::isolation(target.table(), name)?;
        let (isolation, guard) = match statement.transaction().map(|open| open.modes.level) {
            Some(Level::Serializable) => {
                (Some(Isolation::Serializable), Some(Isolation::Serializable))
            }
            Some(Level::RepeatableRead) => (asked, asked.or(Some(Isolation::Snapshot))),
            Some(Level::ReadCommitted) | None => (asked, asked),
        };
        let reads = command.is_some() || !source_reads.is_empty();
        Ok(Self {
            transaction: Mutex::new(Some(transaction)),
            target,
            isolation: reads.then_some(isolation.unwrap_or(Isolation::Serializable)),
            guard,
            source_reads,
            replaces,
            batch: Batch::of(statement)?,
            statement: statement.clone(),
            is_merge: command == Some(RowCommand::Merge),
        })
    }

    /// Collects the writers' `reports`, and commits the files that they describe. If the batch id
    /// is already committed, returns without polling `reports`, so nothing is written.
    pub(super) async fn run(
        &self,
        mut transaction: Transaction,
        mut reports: SendableRecordBatchStream,
    ) -> Result<Outcome> {
        let (table, open, mut step) = (self.target.table(), self.statement.transaction(), None);
        if let Some(batch) = &self.batch {
            let committed = match open {
                Some(open) => open.base(transaction.catalog(), transaction.base()).await?,
                None => transaction.base().clone(),
            };
            let next = batch.step(&committed).await?;
            if next.id.is_committed(&committed).await.external()? {
                return Ok(Outcome::skipped());
            }
            // Record the batch id, unless an earlier statement of the open transaction already has.
            if open.is_none() || !next.id.is_committed(table).await.external()? {
                step = Some(next);
            }
        }
        let batch = step.as_ref().map(|step| &step.id);
        let mut written = Written::default();
        while let Some(report) = reports.try_next().await? {
            written.merge(Written::decode(table, &report)?);
        }
        let (counters, overwrites) =
            (written.counters, matches!(self.replaces, Replaces::Matching(_)));
        let mut snapshot_id = None;
        let commit = async {
            if counters.changed() > 0 || batch.is_some() || overwrites {
                let operation = self.describe(self.operation(written).await?, counters, batch);
                transaction.push(operation).await.external()?;
                snapshot_id = transaction.table().snapshot_id();
            } else if open.is_some() && self.isolation == Some(Isolation::Serializable) {
                transaction.depend_on(self.reads()).external()?;
            }
            let Some(open) = open else {
                return self.statement.commit(transaction).await.map(drop);
            };
            open.note_read(transaction.catalog(), table, self.reads()).await?;
            open.add(transaction).await
        };
        match commit.await {
            Err(error) if error.kind() == ErrorKind::AlreadyCommitted => Ok(Outcome::skipped()),
            result => result.map(|()| Outcome { counters, snapshot_id, is_skipped: false }),
        }
    }

    fn reads(&self) -> Filter {
        Filter::any(self.source_reads.iter().cloned().chain([self.target.filter()]))
    }

    /// Attaches the statement's read filter, snapshot summary and batch id to `operation`.
    fn describe(
        &self,
        operation: Operation,
        counters: Counters,
        batch: Option<&BatchId>,
    ) -> Operation {
        let operation =
            operation.reading(self.reads(), self.isolation.unwrap_or(Isolation::Snapshot));
        let mut operation = self.statement.settings().with_summary(operation);
        for (name, rows) in counters.named().into_iter().filter(|_| self.is_merge) {
            let key = format!("spark.merge-into.{}", name.replace('_', "-"));
            operation = operation.with_summary(key, rows.to_string());
        }
        match batch {
            Some(batch) => operation.with_batch_id(batch.clone()),
            None => operation,
        }
    }

    async fn operation(&self, written: Written) -> Result<Operation> {
        let guarded = |overwrite: Overwrite| {
            Ok(self.guard.into_iter().fold(overwrite, Overwrite::guarded).into())
        };
        match &self.replaces {
            Replaces::Matching(filter) => {
                return guarded(Overwrite::matching(filter.clone(), written.files));
            }
            Replaces::Partitions => return guarded(Overwrite::partitions(written.files)),
            Replaces::Nothing | Replaces::Keys(_) | Replaces::Table => {}
        }
        // A small file that was folded into another may not be among the scanned files. In that
        // case, plan the whole table to find its task.
        let mut tasks: HashMap<&str, &FileTask> =
            self.target.tasks().iter().map(|task| (task.data().file_path(), task)).collect();
        let all = if written.removed.iter().all(|path| tasks.contains_key(path.as_str())) {
            Vec::new()
        } else {
            self.target.table().plan(&Filter::ALL).await.external()?
        };
        tasks.extend(all.iter().map(|task| (task.data().file_path(), task)));
        let task = |path: &str| {
            tasks
                .get(path)
                .copied()
                .cloned()
                .ok_or_else(|| internal_datafusion_err!("{path} is not in the table"))
        };
        let removed: Vec<FileTask> =
            written.removed.iter().map(|path| task(path)).collect::<Result<_>>()?;
        let (data, deletes): (Vec<_>, Vec<_>) = written
            .files
            .into_iter()
            .partition(|new| new.file().content_type() == DataContentType::Data);
        if deletes.is_empty() {
            return Ok(if removed.is_empty() {
                Append::new(data).into()
            } else {
                Overwrite::files(removed, data).into()
            });
        }
        let mut delta = removed.into_iter().fold(RowDelta::new(data), RowDelta::delete_file);
        for new in deletes {
            delta = match new.file().referenced_data_file() {
                Some(path) => {
                    delta.delete_rows(self.target.with_replaced_deletes(&task(&path)?)?, new)
                }
                None => delta.delete_keys(new),
            };
        }
        Ok(delta.into())
    }
}
