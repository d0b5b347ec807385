//! Scans the target table of a write.
//!
//! The files are chosen during execution, so that the source's keys can prune them. They are chosen
//! once, and from then on every operator identifies a file by its ordinal in that list. Workers
//! take [`Stripe`]s from a shared queue.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::catalog::Session;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::FormatVersion;
use iceberg_txn::{FileTask, Filter, Table};
use tokio::sync::OnceCell;

use super::files::{Extent, FILES_AHEAD, FileScan, WHOLE_FILE, prefetch_range};
use crate::error::External;
use crate::exec::rows::{Kind, Layout};

/// The minimum stripe length, in batches. A shorter stripe is not worth opening the file again.
const MIN_STRIPE_BATCHES: u64 = 16;

/// A range of row positions in one file: the unit of work that a worker takes.
#[derive(Clone, Debug)]
pub(crate) struct Stripe {
    pub(crate) file: u32,
    positions: Range<u32>,
    /// Whether this is the first read of the file's start, at which the metrics count the file.
    is_first: bool,
}

impl Stripe {
    pub(crate) fn whole(file: u32) -> Self {
        Self::new(file, WHOLE_FILE)
    }

    fn new(file: u32, positions: Range<u32>) -> Self {
        Self { file, is_first: positions.start == 0, positions }
    }

    /// The stripes of `part`, which has been read before, and of the rows after it.
    pub(crate) fn split_to_reread(&self, part: Range<u32>) -> (Self, Self) {
        let of = |positions| Self { file: self.file, positions, is_first: false };
        (of(part.clone()), of(part.end..self.positions.end))
    }

    /// The [`Kind::FileDone`] marker to send after the stripe's rows. `None` for a part of a file,
    /// since no worker knows when the others have finished theirs.
    pub(crate) fn ending(&self, layout: &Layout) -> Option<Result<RecordBatch>> {
        (self.positions == WHOLE_FILE).then(|| layout.marker(Kind::FileDone, self.file, 0))
    }
}

/// What a write does with the files that it reads.
#[derive(Clone, Copy, Debug, Default, serde::Deserialize, serde::Serialize)]
pub(crate) struct TargetScanOptions {
    /// Whether the write deletes every row that matches its filter. A file that matches in full is
    /// then removed without being read.
    pub(crate) deletes_matches: bool,
    /// Whether changed files are rewritten, so that prefetching should allow for all columns.
    pub(crate) is_rewritten: bool,
}

/// The target files of a write, and the queue of stripes that its workers share.
#[derive(Debug)]
pub(crate) struct Target {
    pub(crate) scan: Arc<FileScan>,
    pub(crate) layout: Arc<Layout>,
    pub(crate) options: TargetScanOptions,
    /// Set by a join that gives each partition to a single worker.
    pub(crate) is_joined_by_partition: AtomicBool,
    workers: u64,
    batch_size: usize,
    planned: OnceCell<Planned>,
    next: AtomicUsize,
}

#[derive(Debug)]
struct Planned {
    filter: Filter,
    tasks: Vec<FileTask>,
    stripes: Vec<Stripe>,
}

impl Target {
    pub(crate) fn new(session: &dyn Session, scan: FileScan) -> Arc<Self> {
        Self::with_options(session, scan, TargetScanOptions::default())
    }

    pub(crate) fn with_options(
        session: &dyn Session,
        scan: FileScan,
        options: TargetScanOptions,
    ) -> Arc<Self> {
        Arc::new(Self {
            options,
            layout: Layout::new(scan.schema.fields()),
            scan: Arc::new(scan),
            workers: session.config().target_partitions() as u64,
            batch_size: session.config().batch_size(),
            is_joined_by_partition: AtomicBool::new(false),
            planned: OnceCell::new(),
            next: AtomicUsize::new(0),
        })
    }

    pub(crate) fn table(&self) -> &Table {
        &self.scan.table
    }

    /// Chooses the files that may have rows matching `filter`. Only the first successful call has
    /// an effect.
    pub(crate) async fn plan(&self, filter: &Filter) -> Result<()> {
        self.plan_share(filter, |_, _| {}).await
    }

    /// Like [`plan`](Self::plan), but `share` may remove stripes from the queue. A task on a
    /// cluster uses this to read only its own files.
    pub(crate) async fn plan_share(
        &self,
        filter: &Filter,
        share: impl FnOnce(&[FileTask], &mut Vec<Stripe>),
    ) -> Result<()> {
        let plan = || async {
            let mut tasks = if self.options.deletes_matches {
                self.table().plan_deletion(filter).await.external()?
            } else {
                self.table().plan(filter).await.external()?
            };
            self.scan.count_planned(tasks.len());
            // Largest first, so that no worker starts a large file when the others are nearly done.
            tasks.sort_by_key(|task| std::cmp::Reverse(task.data().file_size_in_bytes()));
            let mut stripes = self.stripes(&tasks);
            share(&tasks, &mut stripes);
            Ok(Planned { filter: filter.clone(), stripes, tasks })
        };
        self.planned.get_or_try_init(plan).await.map(drop)
    }

    /// Makes one stripe of each file, or several if it has well over one worker's share of the
    /// rows.
    fn stripes(&self, tasks: &[FileTask]) -> Vec<Stripe> {
        let rows = |task: &FileTask| task.data().record_count().min(u32::MAX.into());
        let share = tasks.iter().map(rows).sum::<u64>().div_ceil(self.workers.max(1));
        let batch = self.batch_size.max(1) as u64;
        let step = share.max(batch * MIN_STRIPE_BATCHES).next_multiple_of(batch);
        let mut stripes = Vec::new();
        for (file, task) in (0..).zip(tasks) {
            let count = ((rows(task) + step / 2) / step).max(1);
            let edge = |nth: u64| if nth < count { (nth * step) as u32 } else { WHOLE_FILE.end };
            stripes.extend((0..count).map(|nth| Stripe::new(file, edge(nth)..edge(nth + 1))));
        }
        stripes
    }

    /// The filter that the files were planned with. It matches nothing until they are.
    pub(crate) fn filter(&self) -> Filter {
        self.planned.get().map_or(Filter::NONE, |planned| planned.filter.clone())
    }

    pub(crate) fn tasks(&self) -> &[FileTask] {
        self.planned.get().map_or(&[], |planned| &planned.tasks)
    }

    pub(crate) fn task(&self, file: u32) -> Result<&FileTask> {
        self.tasks()
            .get(file as usize)
            .ok_or_else(|| internal_datafusion_err!("the target has no file {file}"))
    }

    /// `task` with only the delete files that its new one replaces.
    ///
    /// That is all of them, except in a table whose upkeep will rewrite the data file anyway. There
    /// each batch of a feed would otherwise copy all that the earlier ones have deleted.
    pub(crate) fn with_replaced_deletes(&self, task: &FileTask) -> Result<FileTask> {
        let may_split = self.table().has_auto_upkeep().external()?
            && self.table().metadata().format_version() == FormatVersion::V2;
        let split = may_split.then(|| task.split_settled_deletes()).flatten();
        Ok(split.map_or_else(|| task.clone(), |(_, others)| others))
    }

    /// Whether the whole file is deleted without reading its rows.
    pub(crate) fn drops(&self, task: &FileTask) -> bool {
        self.options.deletes_matches && task.matches_fully()
    }

    /// Takes the next stripe from the shared queue, and prefetches the files that follow it.
    pub(crate) fn next_stripe(&self) -> Option<Stripe> {
        let Planned { filter, tasks, stripes } = self.planned.get()?;
        let nth = self.next.fetch_add(1, Ordering::Relaxed);
        let coming = prefetch_range(nth, FILES_AHEAD).map_while(|nth| stripes.get(nth));
        for stripe in coming.filter(|stripe| stripe.is_first) {
            let task = &tasks[stripe.file as usize];
            if !self.drops(task) {
                self.scan.prefetch(task, filter, self.options.is_rewritten);
            }
        }
        stripes.get(nth).cloned()
    }

    pub(crate) fn read(
        &self,
        stripe: &Stripe,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        self.read_pruned(stripe, &Filter::ALL)
    }

    /// Like [`read`](Self::read), but also skips the pages that cannot match `filter`.
    pub(crate) fn read_pruned(
        &self,
        stripe: &Stripe,
        filter: &Filter,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        self.read_columns(stripe, filter, vec![true; self.scan.columns.len()])
    }

    /// Like [`read`](Self::read), but leaves NULL the columns of the scan that are not `wanted`.
    pub(crate) fn read_some<F: Fn(usize) -> bool>(
        &self,
        stripe: &Stripe,
        wanted: F,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<F>> {
        self.read_columns(stripe, &Filter::ALL, (0..self.scan.columns.len()).map(wanted).collect())
    }

    fn read_columns(
        &self,
        stripe: &Stripe,
        filter: &Filter,
        is_read: Vec<bool>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let filter = Filter::all([filter.clone(), self.filter()]);
        let (Stripe { file, positions, is_first }, layout) =
            (stripe.clone(), Arc::clone(&self.layout));
        let columns = self.scan.columns.iter().zip(&is_read).filter(|(_, is_read)| **is_read);
        let columns = Vec::from_iter(columns.map(|(column, _)| Arc::clone(column)));
        let extent = Extent { positions, columns: &columns, is_counted: is_first };
        let rows = self.scan.read(self.task(file)?, extent, &filter, self.batch_size)?;
        Ok(rows.map(move |rows| {
            let (columns, positions) = rows?;
            let (rows, mut columns) = (positions.len(), columns.into_iter());
            let header: [ArrayRef; 2] =
                [Arc::new(UInt32Array::from_value(file, rows)), Arc::new(positions)];
            let columns = is_read.iter().map(|is_read| is_read.then(|| columns.next()).flatten());
            layout.batch(Kind::TargetOnly, rows, header.into_iter().map(Some).chain(columns))
        }))
    }
}

/// The operator that scans a [`Target`], shown as `IcebergScanExec`.
///
/// Under a join it is only a placeholder for EXPLAIN and metrics: the join reads the stripes
/// itself.
#[derive(Clone, Debug)]
pub(crate) struct TargetScanExec {
    target: Arc<Target>,
    pub(crate) filter: Filter,
    /// The description of the pruning that EXPLAIN shows.
    pruning: String,
    properties: Arc<PlanProperties>,
}

impl TargetScanExec {
    pub(crate) fn new(target: Arc<Target>, filter: Filter, partitions: usize) -> Self {
        let properties = crate::exec::properties(
            Arc::clone(&target.layout.schema),
            partitions,
            EmissionType::Incremental,
        );
        Self { pruning: pruning(target.table(), &filter, &[]), target, filter, properties }
    }

    /// Describes the pruning under a join, for EXPLAIN. `reach` has the form of the filter that the
    /// join will plan with, and `keys` are the field ids that the source's keys will constrain.
    pub(crate) fn with_reach(self, reach: &Filter, keys: &[i32]) -> Self {
        Self { pruning: pruning(self.target.table(), reach, keys), ..self }
    }

    fn read(&self, stripe: &Stripe) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (target, task) = (&self.target, self.target.task(stripe.file)?);
        if target.drops(task)
            && let Ok(rows) = u32::try_from(task.data().record_count())
        {
            let marker = stripe.is_first.then(|| {
                let live = rows - target.scan.deleted(task)?.len() as u32;
                target.layout.marker(Kind::FileDeleted, stripe.file, live)
            });
            return Ok(stream::iter(marker).boxed());
        }
        Ok(stream::iter(target.read(stripe)?.chain(stripe.ending(&target.layout))).boxed())
    }
}

impl DisplayAs for TargetScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.target.scan.fmt_as(format, f)?;
        write!(f, "{}pruning={}", crate::exec::separator(format), self.pruning)
    }
}

fn pruning(table: &Table, filter: &Filter, keys: &[i32]) -> String {
    let describe = |id: i32| {
        let name = table.schema().name_by_field_id(id).unwrap_or_default();
        format!("{name} by {}", if keys.contains(&id) { "source keys" } else { "condition" })
    };
    match filter.pruning_fields() {
        Some(ids) => format!("[{}]", Vec::from_iter(ids.into_iter().map(describe)).join(", ")),
        None => "none".into(),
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

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let this = self.clone();
        let start = async move {
            this.target.plan(&this.filter).await?;
            let files = std::iter::from_fn(move || {
                this.target.next_stripe().map(|stripe| this.read(&stripe))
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
