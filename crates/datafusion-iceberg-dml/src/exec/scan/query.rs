//! The scan operator for queries.
//!
//! The files are pruned when the query is planned, and divided among the output partitions by size.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use iceberg::spec::NestedFieldRef;
use iceberg_txn::{FileTask, Filter, Table};

use super::files::{Extent, FILES_AHEAD, FileScan, WHOLE_FILE, prefetch_range};
use crate::error::External;
use crate::session::StatementContext;
use crate::threads::stream_blocking;

#[derive(Debug)]
pub(crate) struct IcebergScanExec {
    pub(crate) scan: Arc<FileScan>,
    pub(crate) filter: Filter,
    pub(crate) partitions: Vec<Vec<FileTask>>,
    /// Whether the manifests' row counts are exact for this scan: it has no filter and no delete
    /// files.
    is_complete: bool,
    /// Keeps alive the statement's record of what it read. A plain INSERT needs that record, and
    /// DataFusion plans it only after its source.
    _statement: Option<StatementContext>,
    properties: Arc<PlanProperties>,
}

impl IcebergScanExec {
    pub(crate) async fn plan(
        session: &dyn Session,
        statement: StatementContext,
        table: Arc<Table>,
        columns: Vec<NestedFieldRef>,
        filter: Option<Filter>,
    ) -> Result<Self> {
        let tasks = table.plan(filter.as_ref().unwrap_or(&Filter::ALL)).await.external()?;
        let scan = Self::of_files(session, table, columns, filter, tasks)?;
        Ok(Self { _statement: Some(statement), ..scan })
    }

    pub(crate) fn of_files(
        session: &dyn Session,
        table: Arc<Table>,
        columns: Vec<NestedFieldRef>,
        filter: Option<Filter>,
        tasks: Vec<FileTask>,
    ) -> Result<Self> {
        let (max_partitions, count) = (session.config().target_partitions(), tasks.len());
        let is_complete = filter.is_none() && tasks.iter().all(|task| task.deletes().len() == 0);
        let mut partitions = vec![(0, Vec::new()); max_partitions.min(tasks.len()).max(1)];
        for task in tasks {
            if let Some((bytes, lightest)) = partitions.iter_mut().min_by_key(|(bytes, _)| *bytes) {
                *bytes += task.data().file_size_in_bytes();
                lightest.push(task);
            }
        }
        let scan = Arc::new(FileScan::new(session, table, columns)?);
        scan.count_planned(count);
        Ok(Self {
            properties: crate::exec::properties(
                Arc::clone(&scan.schema),
                partitions.len(),
                EmissionType::Incremental,
            ),
            partitions: partitions.into_iter().map(|(_, tasks)| tasks).collect(),
            scan,
            filter: filter.unwrap_or(Filter::ALL),
            is_complete,
            _statement: None,
        })
    }
}

impl DisplayAs for IcebergScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.scan.fmt_as(format, f)?;
        let separator = crate::exec::separator(format);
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
        let tasks = self.partitions.get(partition).cloned().unwrap_or_default();
        let ahead = FILES_AHEAD.div_ceil(self.partitions.len().max(1));
        let rows = (0..tasks.len()).flat_map(move |nth| -> Box<dyn Iterator<Item = _> + Send> {
            let coming = prefetch_range(nth, ahead).map_while(|nth| tasks.get(nth));
            coming.for_each(|task| scan.prefetch(task, &filter, false));
            let all = Extent { positions: WHOLE_FILE, columns: &scan.columns, is_counted: true };
            match scan.read(&tasks[nth], all, &filter, batch_size) {
                Ok(rows) => Box::new(rows),
                Err(error) => Box::new(std::iter::once(Err(error))),
            }
        });
        let batches = rows.map(move |rows| {
            let (columns, positions) = rows?;
            let options = RecordBatchOptions::new().with_row_count(Some(positions.len()));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?)
        });
        let batches = RecordBatchStreamAdapter::new(self.schema(), stream_blocking(batches));
        Ok(Box::pin(cooperative(batches)))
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
