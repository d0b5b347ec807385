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
    Append, FileTask, Filter, Isolation, Operation, Overwrite, RowDelta, Transaction,
};
use parking_lot::Mutex;

use super::counters::{Counters, result_schema};
use super::target::Target;
use super::write::Written;
use crate::error::External;

#[derive(Debug)]
pub(super) struct Commit {
    pub(super) transaction: Mutex<Option<Transaction>>,
    pub(super) target: Arc<Target>,
    /// `None` for an INSERT, which depends on no row.
    pub(super) isolation: Option<Isolation>,
    /// What the statement's source read of the same table.
    pub(super) source_reads: Vec<Filter>,
    pub(super) is_merge: bool,
}

impl Commit {
    async fn run(
        &self,
        mut transaction: Transaction,
        mut reports: SendableRecordBatchStream,
    ) -> Result<Counters> {
        let mut written = Written::default();
        while let Some(report) = reports.try_next().await? {
            written.merge(Written::decode(self.target.table(), &report)?);
        }
        let counters = written.counters;
        if counters.changed() > 0 {
            let reads =
                Filter::any(self.source_reads.iter().cloned().chain([self.target.filter()]));
            let isolation = self.isolation.unwrap_or(Isolation::Snapshot);
            let mut operation = self.operation(written).await?.reading(reads, isolation);
            for (name, rows) in counters.named().into_iter().filter(|_| self.is_merge) {
                operation = operation.with_summary(
                    format!("spark.merge-into.{}", name.replace('_', "-")),
                    rows.to_string(),
                );
            }
            transaction.push(operation).await.external()?;
        }
        transaction.commit().await.external()?;
        Ok(counters)
    }

    async fn operation(&self, written: Written) -> Result<Operation> {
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
