//! One worker of a write, with the handling of changes that both write modes share.
//!
//! Inserts go to [`Inserts`]. Deletes and updates are buffered in [`Changes`] until their target
//! file is finished, by a rewrite (copy-on-write) or with a delete file (merge-on-read). An update
//! that cannot stay in its file becomes a delete and an insert, and is called a moved row.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::compute::{filter_record_batch, not};
use datafusion::common::{Result, internal_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::{
    ExecutionPlanMetricsSet, MetricBuilder, SpillMetrics, Time,
};
use iceberg::spec::NestedFieldRef;
use iceberg_txn::{FileTask, Partition, Partitioner};

use super::changes::{Changes, Placement};
use super::inserts::Inserts;
use super::replace::{Host, Hosts};
use super::unsplit::PendingRows;
use super::writers::Writers;
use super::{Mode, WriteJob, Written};
use crate::error::External;
use crate::exec::counters::Counter;
use crate::exec::memory::{PATCHES, SOURCE, Share, WRITERS};
use crate::exec::rows::{HEADER, Kind, file_runs, files, positions};

/// The state that all workers of one write share.
#[derive(Debug)]
pub(super) struct Shared {
    pub(super) job: Arc<WriteJob>,
    pub(super) changes: Changes,
    pub(super) inserts: Inserts,
    /// The equality deletes of a blind upsert, taken from the `key_columns` of its inserts.
    pub(super) keys: Option<Inserts>,
    key_columns: Vec<usize>,
    pub(super) hosts: Hosts,
    pub(super) batch_size: usize,
}

impl Shared {
    pub(super) fn new(
        job: Arc<WriteJob>,
        context: &Arc<TaskContext>,
        workers: usize,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Self> {
        let spills = || SpillMetrics::new(metrics, 0);
        let fields = job.target.table().schema().as_struct().fields();
        let ids = job.deleted_keys.as_ref().map_or(&[][..], |keys| &keys.field_ids);
        let (key_columns, key_fields): (Vec<_>, Vec<_>) =
            fields.iter().cloned().enumerate().filter(|(_, field)| ids.contains(&field.id)).unzip();
        let keys = job.deleted_keys.as_ref();
        let keys = keys.map(|keys| Inserts::of_keys(&job, keys, &key_fields, context, spills()));
        Ok(Self {
            changes: Changes::new(job.updated_columns.clone(), context, spills()),
            inserts: Inserts::of_rows(&job, context, workers, spills())?,
            keys: keys.transpose()?,
            key_columns,
            hosts: Hosts::new(&job),
            batch_size: context.session_config().batch_size(),
            job,
        })
    }

    pub(super) fn unfinished_files(&self) -> Vec<u32> {
        let held: HashSet<u32> = self.hosts.held_files();
        self.changes.files().into_iter().filter(|file| !held.contains(file)).collect()
    }

    /// The partitions that still have buffered inserts or a held file, each with its host, if any.
    pub(super) async fn last_files(&self) -> Result<Vec<(Partition, Option<Host>)>> {
        self.hosts.assign(&self.job, self.inserts.waiting_partitions()).await
    }

    fn fields(&self, columns: impl IntoIterator<Item = usize>) -> Vec<NestedFieldRef> {
        columns.into_iter().map(|column| Arc::clone(&self.all_fields()[column])).collect()
    }

    fn all_fields(&self) -> &[NestedFieldRef] {
        self.job.target.table().schema().as_struct().fields()
    }
}

#[derive(Debug)]
pub(super) struct Worker {
    pub(super) shared: Arc<Shared>,
    pub(super) written: Written,
    pub(super) patch_memory: Share,
    pub(super) time: Time,
    writers: Writers,
    key_writers: Writers,
    /// A partitioner over the updated columns for each spec id, to detect rows that change
    /// partition.
    partitioners: HashMap<i32, Partitioner>,
}

impl Worker {
    pub(super) fn new(
        shared: Arc<Shared>,
        context: &TaskContext,
        workers: usize,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Self {
        let (settings, is_unsorted) = (shared.job.settings, !shared.job.is_sorted());
        let percent = match settings.mode {
            Mode::Insert if is_unsorted => WRITERS + SOURCE,
            Mode::Append | Mode::MergeOnRead if is_unsorted => WRITERS + PATCHES,
            _ => WRITERS,
        };
        let writers = |percent| {
            let memory = Share::new("Iceberg open files", context, percent, workers);
            Writers::new(memory, PendingRows::new(context, workers), workers, settings.fanout)
        };
        Self {
            shared,
            written: Written::default(),
            patch_memory: Share::new("Iceberg patch", context, PATCHES, workers),
            time: MetricBuilder::new(metrics).elapsed_compute(0),
            writers: writers(percent),
            key_writers: writers(PATCHES),
            partitioners: HashMap::new(),
        }
    }

    /// Processes one input batch. If it marks the end of a file that has changes, returns that file
    /// for [`finish_file`](Self::finish_file).
    pub(super) fn consume(&mut self, batch: &RecordBatch) -> Result<Option<u32>> {
        if self.shared.job.settings.mode == Mode::Insert {
            self.written.counters.add(Counter::Inserted, batch.num_rows() as u64);
            return self.insert(batch.columns().to_vec()).map(|()| None);
        }
        match Kind::of(batch)? {
            Kind::FileDone => {
                Ok(Some(files(batch)[0]).filter(|at| self.shared.changes.has_file(*at)))
            }
            kind => self.change(kind, batch).map(|()| None),
        }
    }

    fn change(&mut self, kind: Kind, batch: &RecordBatch) -> Result<()> {
        let counter = match kind {
            Kind::FileDeleted => {
                self.written.counters.add(Counter::TargetOnlyDeleted, positions(batch)[0].into());
                self.written.removed.push(
                    self.shared.job.target.task(files(batch)[0])?.data().file_path().to_owned(),
                );
                return Ok(());
            }
            Kind::Insert => Counter::Inserted,
            Kind::MatchedUpdate => Counter::MatchedUpdated,
            Kind::MatchedDelete => Counter::MatchedDeleted,
            Kind::TargetOnlyUpdate => Counter::TargetOnlyUpdated,
            Kind::TargetOnlyDelete => Counter::TargetOnlyDeleted,
            Kind::Matched | Kind::SourceOnly | Kind::TargetOnly | Kind::FileDone => {
                return internal_err!("the writer was sent rows that are not changes");
            }
        };
        self.written.counters.add(counter, batch.num_rows() as u64);
        if kind == Kind::Insert {
            return self.insert(batch.columns()[HEADER..].to_vec());
        }
        for (file, run) in file_runs(batch) {
            match kind {
                Kind::MatchedDelete | Kind::TargetOnlyDelete => {
                    self.shared.changes.delete(file, &positions(batch)[run])?
                }
                _ => self.update(file, &batch.slice(run.start, run.len()))?,
            }
        }
        Ok(())
    }

    fn insert(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        if let Some(keys) = &self.shared.keys {
            let held = self.shared.key_columns.iter().map(|column| Arc::clone(&columns[*column]));
            keys.add(held.collect(), &mut self.key_writers)?;
        }
        self.shared.inserts.add(columns, &mut self.writers)
    }

    fn update(&mut self, file: u32, rows: &RecordBatch) -> Result<()> {
        if self.shared.job.settings.mode == Mode::MergeOnRead {
            return self.move_rows(file, rows);
        }
        let leaving = self.leaving_partition(file, rows)?;
        if leaving.true_count() > 0 {
            self.move_rows(file, &filter_record_batch(rows, &leaving)?)?;
        }
        let staying = if leaving.true_count() > 0 {
            filter_record_batch(rows, &not(&leaving)?)?
        } else {
            rows.clone()
        };
        self.shared.changes.update(file, Placement::InPlace, &self.carried(&staying)?)
    }

    fn leaving_partition(&mut self, file: u32, rows: &RecordBatch) -> Result<BooleanArray> {
        let values = self.carried(rows)?;
        let job = &self.shared.job;
        let partition = job.target.task(file)?.partition();
        let partitioner = match self.partitioners.entry(partition.spec_id()) {
            std::collections::hash_map::Entry::Occupied(slot) => slot.into_mut(),
            std::collections::hash_map::Entry::Vacant(slot) => {
                let fields = self.shared.fields(job.updated_columns.iter().copied());
                slot.insert(
                    Partitioner::new(job.target.table(), partition.spec_id(), &fields)
                        .external()?,
                )
            }
        };
        partitioner.outside(partition, &values.columns()[1..], rows.num_rows()).external()
    }

    fn move_rows(&mut self, file: u32, rows: &RecordBatch) -> Result<()> {
        self.shared.changes.delete(file, positions(rows))?;
        let job = &self.shared.job;
        if job.updated_columns.len() == self.shared.all_fields().len() && job.lineage.is_empty() {
            return self.insert(rows.columns()[HEADER..].to_vec());
        }
        self.shared.changes.update(file, Placement::Moved, &self.carried(rows)?)
    }

    /// Projects `rows` to the position and the columns that updates carry.
    fn carried(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let columns = self.shared.job.updated_columns.iter().map(|column| HEADER + column);
        Ok(rows.project(&[HEADER - 1].into_iter().chain(columns).collect::<Vec<_>>())?)
    }

    pub(super) fn finish_file(&mut self, file: u32) -> Result<()> {
        let shared = Arc::clone(&self.shared);
        let task = shared.job.target.task(file)?;
        self.reinsert_moved(file, task)?;
        match shared.job.settings.mode {
            Mode::MergeOnRead => self.write_deletes(file, task),
            _ => self.replace(file),
        }
    }

    /// Inserts the moved rows of `file`, reading from it the columns that their updates did not
    /// set.
    fn reinsert_moved(&mut self, file: u32, task: &FileTask) -> Result<()> {
        let shared = Arc::clone(&self.shared);
        let (moved, mut values) = shared.changes.take_updated(file, Placement::Moved);
        if moved.is_empty() {
            return Ok(());
        }
        let (carried, width) = (&shared.job.updated_columns, shared.all_fields().len());
        let mut kept = shared.fields((0..width).filter(|column| !carried.contains(column)));
        kept.extend_from_slice(&shared.job.lineage);
        let width = kept.len() + carried.len();
        let reader = shared.job.target.scan.open(task)?;
        reader.check_rewritable().external()?;
        for old in
            reader.take(&kept, &moved, reader.batch_rows(&kept, shared.batch_size)).external()?
        {
            let old = old.external()?;
            let mut new = values.within(old.span(), carried)?.into_iter();
            let mut old = old.batch.columns().iter().cloned();
            self.insert(
                (0..width)
                    .filter_map(
                        |column| if carried.contains(&column) { new.next() } else { old.next() },
                    )
                    .collect(),
            )?;
        }
        Ok(())
    }

    /// Flushes the worker's pending rows, so that each new row is either in an open file or in a
    /// buffer that all workers share.
    pub(super) fn release_rows(&mut self) -> Result<()> {
        self.shared.inserts.split(&mut self.writers)?;
        self.shared.keys.iter().try_for_each(|keys| keys.split(&mut self.key_writers))
    }

    /// Closes this worker's files, after adding to each the buffered rows of its partition.
    pub(super) fn close_open_files(&mut self) -> Result<()> {
        for partition in self.writers.partitions() {
            self.write_last_file((partition, None))?;
        }
        self.key_writers.partitions().into_iter().try_for_each(|open| self.write_last_keys(open))
    }

    pub(super) fn write_last_file(
        &mut self,
        (partition, host): (Partition, Option<Host>),
    ) -> Result<()> {
        if let Some(host) = host {
            let writer = self.patch(&host)?;
            self.writers.adopt(partition.clone(), writer);
        }
        self.written.files.extend(self.shared.inserts.finish(&partition, &mut self.writers)?);
        self.patch_memory.free();
        Ok(())
    }

    pub(super) fn write_last_keys(&mut self, partition: Partition) -> Result<()> {
        if let Some(keys) = &self.shared.keys {
            self.written.files.extend(keys.finish(&partition, &mut self.key_writers)?);
        }
        Ok(())
    }
}
