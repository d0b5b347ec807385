//! Rewrites the data files that a compaction selected.
//!
//! Bin-packing concatenates the files of one partition, which copies most of their bytes without
//! encoding them again. Files that must be sorted, or that have an older partition spec, are
//! instead scanned and fed to the write operator of an INSERT.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, collect,
};
use futures::{StreamExt, TryStreamExt, stream};
use iceberg_txn::alter::SortTerm;
use iceberg_txn::maintenance::Compaction;
use iceberg_txn::{DataWriter, FileTask, Filter, NewFile, Staging, Table};

use super::memory::{PATCHES, SOURCE, Share, WRITERS};
use super::scan::IcebergScanExec;
use super::scan::files::{FILES_AHEAD, FileScan, prefetch_range};
use super::scan::target::Target;
use super::write::settings::Settings;
use super::write::{Absorb, WriteExec, WriteJob, Written};
use crate::error::External;
use crate::session::StatementContext;
use crate::threads::spawn_blocking;

/// A file this many times smaller than the largest of its run is moved to the end of the run, so
/// that the small files can share a row group.
const SMALL_FILE_RATIO: u64 = 8;

#[derive(Debug)]
pub(crate) enum Strategy {
    BinPack,
    /// Sorts by the given terms, or else by the table's sort order.
    Sort(Option<Vec<SortTerm>>),
}

/// Files of one partition that one worker concatenates.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub(crate) files: Vec<FileTask>,
    /// The target size of each output file.
    pub(crate) file_bytes: usize,
}

impl Run {
    /// Concatenates the run's files, and returns the new ones. Blocks the thread.
    ///
    /// The memory is divided among `workers` runs that are written at the same time.
    pub(crate) fn write(
        self,
        scan: &FileScan,
        staging: &Staging,
        context: &TaskContext,
        workers: usize,
    ) -> Result<Vec<NewFile>> {
        let Self { mut files, file_bytes } = self;
        let size = |task: &FileTask| task.data().file_size_in_bytes();
        let largest = files.iter().map(size).max().unwrap_or(0);
        files.sort_by_key(|task| size(task) < largest / SMALL_FILE_RATIO);
        let Some(first) = files.first() else { return Ok(Vec::new()) };
        let staging = staging.with_target_file_size(file_bytes);
        let mut writer = DataWriter::with_lineage(&staging, first.partition());
        let mut memory =
            Share::new("Iceberg compaction", context, SOURCE + WRITERS + PATCHES, workers);
        let max_memory = memory.resize_up_to(file_bytes.saturating_mul(2).max(8 << 20));
        let batch_size = context.session_config().batch_size();
        for (nth, task) in files.iter().enumerate() {
            let coming =
                prefetch_range(nth, FILES_AHEAD.div_ceil(workers)).map_while(|nth| files.get(nth));
            coming.for_each(|task| scan.prefetch(task, &Filter::ALL, true));
            writer.append(&scan.open(task)?, batch_size, max_memory).external()?;
        }
        writer.close().external()
    }
}

pub(crate) struct Compactor<'a> {
    pub(crate) state: &'a SessionState,
    pub(crate) statement: &'a StatementContext,
    pub(crate) table: Arc<Table>,
    pub(crate) compaction: &'a Compaction,
    pub(crate) strategy: Strategy,
}

impl Compactor<'_> {
    /// Rewrites the live rows of `groups`, and returns the new files.
    pub(crate) async fn write(
        &self,
        staging: &Staging,
        groups: &[Vec<FileTask>],
    ) -> Result<Vec<NewFile>> {
        let spec_id = self.table.metadata().default_partition_spec_id();
        let (joined, shuffled): (Vec<_>, Vec<_>) = groups.iter().cloned().partition(|group| {
            matches!(self.strategy, Strategy::BinPack)
                && group.iter().all(|task| task.partition().spec_id() == spec_id)
        });
        let runs = joined.into_iter().flat_map(|group| self.compaction.split(group));
        let mut files = self.join(staging, runs.collect()).await?;
        if !shuffled.is_empty() {
            files.extend(self.insert(staging, shuffled.concat()).await?);
        }
        Ok(files)
    }

    async fn join(&self, staging: &Staging, runs: Vec<Vec<FileTask>>) -> Result<Vec<NewFile>> {
        let run =
            |files: Vec<FileTask>| Run { file_bytes: self.compaction.file_size(&files), files };
        let mut runs = Vec::from_iter(runs.into_iter().map(run));
        // The largest start first, so that the workers finish together.
        let size = |task: &FileTask| task.data().file_size_in_bytes();
        runs.sort_by_cached_key(|run| Reverse(run.files.iter().map(size).sum::<u64>()));
        if runs.is_empty() {
            return Ok(Vec::new());
        }
        let scan = Arc::new(FileScan::new(self.state, Arc::clone(&self.table), Vec::new())?);
        let properties = super::properties(Written::schema(), 1, EmissionType::Final);
        self.run(Arc::new(BinPackExec { scan, staging: staging.clone(), runs, properties })).await
    }

    /// Runs an operator that writes files, on the session's cluster if it has one.
    async fn run(&self, mut write: Arc<dyn ExecutionPlan>) -> Result<Vec<NewFile>> {
        let context = self.state.task_ctx();
        if let Some(distributor) = &self.statement.session.distributor {
            write = distributor.distribute(write, &context).await?;
        }
        let mut files = Vec::new();
        for report in collect(write, context).await? {
            files.extend(Written::decode(&self.table, &report)?.files);
        }
        Ok(files)
    }

    /// Fails if a rewrite would lose a column that the name mapping misses, which a scan reads as
    /// NULL. Only imported files need a name mapping, so a table without one is not checked.
    async fn check_rewritable(&self, tasks: Vec<FileTask>) -> Result<()> {
        if !self.table.has_name_mapping() {
            return Ok(());
        }
        let scan = FileScan::new(self.state, Arc::clone(&self.table), Vec::new())?;
        spawn_blocking(move || {
            tasks.iter().try_for_each(|it| scan.open(it)?.check_rewritable().external())
        })
        .await
    }

    async fn insert(&self, staging: &Staging, tasks: Vec<FileTask>) -> Result<Vec<NewFile>> {
        let (state, table) = (self.state, &self.table);
        self.check_rewritable(tasks.clone()).await?;
        let lineage = table.lineage_columns();
        let columns = [table.schema().as_struct().fields(), &lineage].concat();
        let rows = IcebergScanExec::of_files(state, Arc::clone(table), columns, None, tasks)?;
        let job = WriteJob {
            settings: Settings { gathers_partitions: true, ..Settings::new(table, None)? },
            target: Target::new(state, FileScan::new(state, Arc::clone(table), Vec::new())?),
            staging: staging.with_target_file_size(self.compaction.file_size(&[])),
            updated_columns: Vec::new(),
            absorb_inserts: Absorb::Never,
            lineage,
            order: if let Strategy::Sort(order) = &self.strategy { order.clone() } else { None },
            deleted_keys: None,
        };
        self.run(Arc::new(WriteExec::new(Arc::new(rows), Arc::new(job)))).await
    }
}

/// Concatenates the files of each [`Run`], and emits one [`Written`] report of the new files.
#[derive(Debug)]
pub(crate) struct BinPackExec {
    pub(crate) scan: Arc<FileScan>,
    pub(crate) staging: Staging,
    pub(crate) runs: Vec<Run>,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for BinPackExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "BinPackExec: table={}, runs={}", self.scan.table.ident(), self.runs.len())
    }
}

impl ExecutionPlan for BinPackExec {
    fn name(&self) -> &str {
        "BinPackExec"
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
        let workers = context.session_config().target_partitions().min(self.runs.len()).max(1);
        let jobs = self.runs.iter().cloned().map(|run| {
            let (scan, staging, context) =
                (Arc::clone(&self.scan), self.staging.clone(), Arc::clone(&context));
            move || run.write(&scan, &staging, &context, workers)
        });
        let done = stream::iter(Vec::from_iter(jobs)).map(spawn_blocking);
        let (files, table) = (done.buffer_unordered(workers).boxed(), Arc::clone(&self.scan.table));
        let report = async move {
            Written { files: files.try_concat().await?, ..Written::default() }.encode(&table)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(report))))
    }
}
