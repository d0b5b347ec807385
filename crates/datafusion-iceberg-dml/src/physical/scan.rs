//! Reads a table for a query.

use std::fmt;
use std::iter::repeat_n;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, RecordBatch, RecordBatchOptions, StringArray, UInt32Array,
};
use datafusion::arrow::datatypes::{Int64Type, Schema};
use datafusion::common::stats::Precision;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, Count, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use iceberg_txn::{FileReader, FileTask, Filter, Table};

use crate::error::External;
use crate::provider::ScanColumn;

#[derive(Debug)]
pub(crate) struct IcebergScanExec {
    pub(super) scan: Arc<FileScan>,
    pub(super) filter: Filter,
    partitions: Vec<Vec<FileTask>>,
    /// Whether the scan yields exactly the rows that the manifests count.
    is_complete: bool,
    properties: Arc<PlanProperties>,
}

impl IcebergScanExec {
    pub(crate) async fn plan(
        table: Arc<Table>,
        columns: Vec<ScanColumn>,
        filter: Option<Filter>,
        max_partitions: usize,
    ) -> Result<Self> {
        let schema =
            Schema::new(columns.iter().map(ScanColumn::arrow_field).collect::<Result<Vec<_>>>()?);
        let tasks = table.plan(filter.as_ref().unwrap_or(&Filter::ALL)).await.external()?;
        let is_complete = filter.is_none() && tasks.iter().all(|task| task.deletes().len() == 0);
        let mut partitions = vec![(0, Vec::new()); max_partitions.min(tasks.len()).max(1)];
        for task in tasks {
            if let Some((bytes, lightest)) = partitions.iter_mut().min_by_key(|(bytes, _)| *bytes) {
                *bytes += task.data().file_size_in_bytes();
                lightest.push(task);
            }
        }
        Ok(Self {
            properties: super::properties(
                Arc::new(schema),
                partitions.len(),
                EmissionType::Incremental,
            ),
            partitions: partitions.into_iter().map(|(_, tasks)| tasks).collect(),
            scan: Arc::new(FileScan::new(table, columns)),
            filter: filter.unwrap_or(Filter::ALL),
            is_complete,
        })
    }
}

impl DisplayAs for IcebergScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.scan.fmt_as(format, f)?;
        let separator = if format == DisplayFormatType::TreeRender { "\n" } else { ", " };
        write!(f, "{separator}files={}", self.partitions.iter().map(Vec::len).sum::<usize>())
    }
}

impl ExecutionPlan for IcebergScanExec {
    fn name(&self) -> &str {
        "IcebergScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (scan, filter, schema) = (Arc::clone(&self.scan), self.filter.clone(), self.schema());
        let batch_size = context.session_config().batch_size();
        let tasks = stream::iter(self.partitions.get(partition).cloned().unwrap_or_default());
        let rows = tasks
            .map(move |task| scan.read(&task, &filter, batch_size).map(stream::iter))
            .try_flatten();
        let batches = rows.map(move |rows| {
            let (columns, positions) = rows?;
            let options = RecordBatchOptions::new().with_row_count(Some(positions.len()));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?)
        });
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(self.schema(), batches.boxed()))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.scan.metrics.clone_inner())
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        let chosen = self
            .partitions
            .iter()
            .enumerate()
            .filter(|(index, _)| partition.is_none_or(|wanted| wanted == *index));
        let rows = chosen
            .flat_map(|(_, tasks)| tasks)
            .map(|task| task.data().record_count() as usize)
            .sum();
        let rows = if self.is_complete { Precision::Exact(rows) } else { Precision::Inexact(rows) };
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }
}

/// Some columns of a table's files, for queries and for the target of a write alike.
#[derive(Debug)]
pub(super) struct FileScan {
    pub(super) table: Arc<Table>,
    pub(super) columns: Vec<ScanColumn>,
    pub(super) metrics: ExecutionPlanMetricsSet,
    baseline: BaselineMetrics,
    files_read: Count,
}

impl FileScan {
    pub(super) fn new(table: Arc<Table>, columns: Vec<ScanColumn>) -> Self {
        let metrics = ExecutionPlanMetricsSet::new();
        let files_read = MetricBuilder::new(&metrics).global_counter("files_read");
        Self { table, columns, baseline: BaselineMetrics::new(&metrics, 0), files_read, metrics }
    }

    /// Yields the columns and the positions of live rows, and never an empty batch.
    pub(super) fn read(
        self: &Arc<Self>,
        task: &FileTask,
        filter: &Filter,
        batch_size: usize,
    ) -> Result<impl Iterator<Item = Result<(Vec<ArrayRef>, UInt32Array)>> + Send + use<>> {
        let fields: Vec<_> = self.columns.iter().filter_map(ScanColumn::field).cloned().collect();
        let mut rows = FileReader::open(&self.table, task)
            .and_then(|reader| reader.scan(&fields, filter, batch_size))
            .external()?;
        self.files_read.add(1);
        let path_rows = if self.columns.contains(&ScanColumn::File) {
            batch_size.min(task.data().record_count() as usize)
        } else {
            0
        };
        let paths = StringArray::from_iter_values(repeat_n(task.data().file_path(), path_rows));
        let this = Arc::clone(self);
        Ok(std::iter::from_fn(move || {
            let _timer = this.baseline.elapsed_compute().timer();
            let next =
                rows.find(|rows| !rows.as_ref().is_ok_and(|rows| rows.positions.is_empty()))?;
            Some(next.external().map(|rows| {
                this.baseline.record_output(rows.positions.len());
                let mut stored = rows.batch.columns().iter();
                let columns = this.columns.iter().filter_map(|column| match column {
                    ScanColumn::Field(_) => stored.next().cloned(),
                    ScanColumn::File => Some(Arc::new(paths.slice(0, rows.positions.len())) as _),
                    ScanColumn::Pos => {
                        Some(Arc::new(rows.positions.unary::<_, Int64Type>(i64::from)) as _)
                    }
                });
                (columns.collect(), rows.positions)
            }))
        }))
    }

    pub(super) fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let names = self
            .columns
            .iter()
            .filter_map(|column| Some(column.arrow_field().ok()?.name().clone()));
        let (table, columns) = (self.table.ident(), names.collect::<Vec<_>>().join(", "));
        match format {
            DisplayFormatType::TreeRender => write!(f, "table={table}\ncolumns={columns}"),
            _ => write!(f, "IcebergScanExec: table={table}, columns=[{columns}]"),
        }
    }
}
