//! Collects what the writers made, commits it once, and reports.
//!
//! If anything fails or the stream is dropped, the transaction goes and takes its files along.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, exec_err, internal_datafusion_err, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{
    ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricsSet,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, PlanProperties,
};
use futures::{TryStreamExt, stream};
use iceberg::spec::DataContentType;
use iceberg_txn::{
    Append, ErrorKind, FileTask, Filter, Isolation, Operation, Overwrite, RowDelta, Transaction,
};
use parking_lot::Mutex;

use super::counters::{Counters, result_schema};
use super::target::Target;
use super::write::Written;
use crate::batch::Batch;
use crate::config::IcebergOptions;
use crate::error::External;
use crate::logical::Replaces;

#[derive(Debug)]
pub(super) struct Commit {
    pub(super) transaction: Mutex<Option<Transaction>>,
    pub(super) target: Arc<Target>,
    /// `None` for an INSERT that depends on no row.
    pub(super) isolation: Option<Isolation>,
    /// What the statement's source read of the same table.
    pub(super) source_reads: Vec<Filter>,
    pub(super) replaces: Replaces,
    pub(super) options: IcebergOptions,
    pub(super) batch: Option<Batch>,
    pub(super) is_merge: bool,
}

impl Commit {
    async fn run(
        &self,
        mut transaction: Transaction,
        mut reports: SendableRecordBatchStream,
    ) -> Result<Counters> {
        let table = self.target.table();
        let skip = |batch: &Batch| batch.skipped(table).map(|()| Counters::default());
        if let Some(batch) = &self.batch
            && table.has_batch(&batch.application, batch.number).external()?
        {
            return skip(batch);
        }
        let mut written = Written::default();
        while let Some(report) = reports.try_next().await? {
            written.merge(Written::decode(table, &report)?);
        }
        let (counters, mut operation) = (written.counters, None);
        let overwrites = matches!(self.replaces, Replaces::Matching(_));
        if counters.changed() > 0 || self.batch.is_some() || overwrites {
            operation = Some(self.describe(self.operation(written).await?, counters));
        }
        let commit = async {
            if let Some(operation) = operation {
                transaction.push(operation).await?;
            }
            transaction.commit().await
        };
        match (commit.await, &self.batch) {
            (Err(error), Some(batch)) if error.kind() == ErrorKind::AlreadyCommitted => skip(batch),
            (result, batch) => {
                let table = result.external()?;
                batch.iter().for_each(|batch| batch.committed(&table));
                Ok(counters)
            }
        }
    }

    /// Adds what the statement read, and what its snapshot is to record.
    fn describe(&self, operation: Operation, counters: Counters) -> Operation {
        let reads = Filter::any(self.source_reads.iter().cloned().chain([self.target.filter()]));
        let operation = operation.reading(reads, self.isolation.unwrap_or(Isolation::Snapshot));
        let mut operation = self.options.with_summary(operation);
        for (name, rows) in counters.named().into_iter().filter(|_| self.is_merge) {
            let key = format!("spark.merge-into.{}", name.replace('_', "-"));
            operation = operation.with_summary(key, rows.to_string());
        }
        match &self.batch {
            Some(batch) => operation.with_batch(&batch.application, batch.number),
            None => operation,
        }
    }

    async fn operation(&self, written: Written) -> Result<Operation> {
        match &self.replaces {
            Replaces::Matching(filter) => {
                return Ok(Overwrite::matching(filter.clone(), written.files).into());
            }
            Replaces::Partitions => return Ok(Overwrite::partitions(written.files).into()),
            Replaces::Nothing | Replaces::Keys(_) | Replaces::Table => {}
        }
        // A small file that took in inserts may be one that the statement never read.
        let mut tasks: HashMap<&str, &FileTask> =
            self.target.tasks().iter().map(|task| (task.data().file_path(), task)).collect();
        let all = match written.removed.iter().all(|path| tasks.contains_key(path.as_str())) {
            true => Vec::new(),
            false => self.target.table().plan(&Filter::ALL).await.external()?,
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
                Some(path) => delta.delete_rows(task(&path)?, new),
                None => delta.delete_keys(new),
            };
        }
        Ok(delta.into())
    }
}

#[derive(Debug)]
pub(super) struct IcebergCommitExec {
    input: Arc<dyn ExecutionPlan>,
    commit: Arc<Commit>,
    metrics: ExecutionPlanMetricsSet,
    properties: Arc<PlanProperties>,
}

impl IcebergCommitExec {
    pub(super) fn new(input: Arc<dyn ExecutionPlan>, commit: Arc<Commit>) -> Self {
        let properties = super::properties(result_schema(commit.is_merge), 1, EmissionType::Final);
        Self { input, commit, metrics: ExecutionPlanMetricsSet::new(), properties }
    }
}

impl DisplayAs for IcebergCommitExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (name, separator) = if format == DisplayFormatType::TreeRender {
            ("", "\n")
        } else {
            ("IcebergCommitExec: ", ", ")
        };
        write!(f, "{name}table={}", self.commit.target.table().ident())?;
        match self.commit.isolation {
            Some(isolation) => {
                write!(f, "{separator}isolation={}", format!("{isolation:?}").to_lowercase())
            }
            None => Ok(()),
        }
    }
}

impl ExecutionPlan for IcebergCommitExec {
    fn name(&self) -> &str {
        "IcebergCommitExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn required_input_distribution(&self) -> Vec<Distribution> {
        vec![Distribution::SinglePartition]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Ok([input]) = <[_; 1]>::try_from(children) else {
            return internal_err!("IcebergCommitExec has one child");
        };
        Ok(Arc::new(Self::new(input, Arc::clone(&self.commit))))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Some(transaction) = self.commit.transaction.lock().take() else {
            return exec_err!("the physical plan of a write runs only once: plan it again");
        };
        let (commit, schema, metrics) =
            (Arc::clone(&self.commit), self.schema(), self.metrics.clone());
        let reports = self.input.execute(0, context)?;
        let result = async move {
            let counters = commit.run(transaction, reports).await?;
            for (name, rows) in counters.named().into_iter().filter(|_| commit.is_merge) {
                MetricBuilder::new(&metrics)
                    .with_type(MetricType::Summary)
                    .global_counter(name)
                    .add(rows as usize);
            }
            MetricBuilder::new(&metrics)
                .with_type(MetricType::Summary)
                .global_counter("count")
                .add(counters.changed() as usize);
            counters.to_batch(schema)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(result))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
