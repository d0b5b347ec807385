//! Reads the target of a write. Its files are chosen while the write runs.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg_txn::{FileTask, Filter, Table};
use tokio::sync::OnceCell;

use super::file_scan::FileScan;
use super::rows::{Kind, Layout};
use crate::error::External;

/// The files that a write reads. Its operators name them by ordinal.
#[derive(Debug)]
pub(super) struct Target {
    pub(super) scan: Arc<FileScan>,
    pub(super) layout: Arc<Layout>,
    planned: OnceCell<(Filter, Vec<FileTask>)>,
    next: AtomicU32,
}

impl Target {
    pub(super) fn new(scan: FileScan) -> Arc<Self> {
        Arc::new(Self {
            layout: Layout::new(scan.schema.fields()),
            scan: Arc::new(scan),
            planned: OnceCell::new(),
            next: AtomicU32::new(0),
        })
    }

    pub(super) fn table(&self) -> &Table {
        &self.scan.table
    }

    /// Chooses the files, unless they are chosen.
    pub(super) async fn plan(&self, filter: &Filter) -> Result<()> {
        let plan = || async {
            let mut tasks = self.table().plan(filter).await.external()?;
            // So that no worker starts a large file when the others are nearly done.
            tasks.sort_by_key(|task| std::cmp::Reverse(task.data().file_size_in_bytes()));
            Ok((filter.clone(), tasks))
        };
        self.planned.get_or_try_init(plan).await.map(drop)
    }

    /// The rows that were read.
    pub(super) fn filter(&self) -> Filter {
        self.planned.get().map_or(Filter::NONE, |(filter, _)| filter.clone())
    }

    pub(super) fn tasks(&self) -> &[FileTask] {
        self.planned.get().map_or(&[], |(_, tasks)| tasks)
    }

    pub(super) fn task(&self, file: u32) -> Result<&FileTask> {
        self.tasks()
            .get(file as usize)
            .ok_or_else(|| internal_datafusion_err!("the target has no file {file}"))
    }

    /// A file that no other worker has taken.
    pub(super) fn next_file(&self) -> Option<u32> {
        Some(self.next.fetch_add(1, Ordering::Relaxed))
            .filter(|file| (*file as usize) < self.tasks().len())
    }

    pub(super) fn read(
        &self,
        file: u32,
        batch_size: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let layout = Arc::clone(&self.layout);
        Ok(self.scan.read(self.task(file)?, &self.filter(), batch_size)?.map(move |rows| {
            let (columns, positions) = rows?;
            let rows = positions.len();
            let header: [ArrayRef; 2] =
                [Arc::new(UInt32Array::from_value(file, rows)), Arc::new(positions)];
            layout.batch(Kind::TargetOnly, rows, header.into_iter().chain(columns).map(Some))
        }))
    }
}

/// Under a join it only stands for the scan, which the join drives file by file.
#[derive(Clone, Debug)]
pub(super) struct TargetScanExec {
    target: Arc<Target>,
    filter: Filter,
    /// Whether the statement deletes every row that `filter` matches.
    deletes_matches: bool,
    properties: Arc<PlanProperties>,
}

impl TargetScanExec {
    pub(super) fn new(
        target: Arc<Target>,
        filter: Filter,
        deletes_matches: bool,
        partitions: usize,
    ) -> Self {
        let properties = super::properties(
            Arc::clone(&target.layout.schema),
            partitions,
            EmissionType::Incremental,
        );
        Self { target, filter, deletes_matches, properties }
    }

    fn file(
        &self,
        file: u32,
        batch_size: usize,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (target, task) = (&self.target, self.target.task(file)?);
        if self.deletes_matches
            && task.matches_fully()
            && let Ok(rows) = u32::try_from(task.data().record_count())
        {
            let deleted = target.scan.deleted(task)?;
            return Ok(stream::iter([target.layout.marker(
                Kind::FileDeleted,
                file,
                rows - deleted.len() as u32,
            )])
            .boxed());
        }
        Ok(stream::iter(target.read(file, batch_size)?.chain([target.layout.marker(
            Kind::FileDone,
            file,
            0,
        )]))
        .boxed())
    }
}

impl DisplayAs for TargetScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.target.scan.fmt_as(format, f)
    }
}

impl ExecutionPlan for TargetScanExec {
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

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (this, batch_size) = (self.clone(), context.session_config().batch_size());
        let start = async move {
            this.target.plan(&this.filter).await?;
            let files = std::iter::from_fn(move || {
                this.target.next_file().map(|file| this.file(file, batch_size))
            });
            Result::<_>::Ok(stream::iter(files).try_flatten())
        };
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(
            self.schema(),
            stream::once(start).try_flatten().boxed(),
        ))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.target.scan.metrics.clone_inner())
    }
}
