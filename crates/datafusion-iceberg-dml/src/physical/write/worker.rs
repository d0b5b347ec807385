//! One worker of a write: what both write modes do with a change.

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
use iceberg_txn::{FileReader, FileTask, Partition, Partitioner};

use super::changes::{Changes, Fate};
use super::inserts::{Inserts, Writers};
use super::replace::{Host, Hosts};
use super::{Mode, WriteJob, Written};
use crate::error::External;
use crate::physical::counters::Counter;
use crate::physical::memory::{PATCHES, SOURCE, Share, WRITERS};
use crate::physical::rows::{HEADER, Kind, files, positions, runs};

#[derive(Debug)]
pub(super) struct Shared {
    pub(super) job: Arc<WriteJob>,
    pub(super) changes: Changes,
    pub(super) inserts: Inserts,
    pub(super) hosts: Hosts,
    pub(super) batch_size: usize,
}

impl Shared {
    pub(super) fn new(
        job: Arc<WriteJob>,
        context: &TaskContext,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Self> {
        Ok(Self {
            changes: Changes::new(
                job.updated_columns.clone(),
                context,
                SpillMetrics::new(metrics, 0),
            ),
            inserts: Inserts::new(
                job.target.table(),
                &job.staging,
                context,
                SpillMetrics::new(metrics, 0),
            )?,
            hosts: Hosts::new(&job),
            batch_size: context.session_config().batch_size(),
            job,
        })
    }

    pub(super) fn unfinished_files(&self) -> Vec<u32> {
        let held: HashSet<u32> = self.hosts.held_files();
        self.changes.files().into_iter().filter(|file| !held.contains(file)).collect()
    }

    /// For each partition that has inserts waiting or a file held for them, the file to extend.
    pub(super) async fn last_files(&self) -> Result<Vec<(Partition, Option<Host>)>> {
        self.hosts.assign(&self.job, self.inserts.waiting_partitions()).await
    }

    fn fields(&self, columns: impl IntoIterator<Item = usize>) -> Vec<NestedFieldRef> {
        columns.into_iter().map(|column| Arc::clone(&self.all_fields()[column])).collect()
    }

    fn all_fields(&self) -> &[NestedFieldRef] {
        self.job.target.table().metadata().current_schema().as_struct().fields()
    }
}

#[derive(Debug)]
pub(super) struct Worker {
    pub(super) shared: Arc<Shared>,
    pub(super) written: Written,
    pub(super) patch_memory: Share,
    pub(super) time: Time,
    writers: Writers,
    /// By spec, over the columns that updates carry.
    partitioners: HashMap<i32, Partitioner>,
}

impl Worker {
    pub(super) fn new(
        shared: Arc<Shared>,
        context: &TaskContext,
        workers: usize,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Self {
        let percent = match shared.job.mode {
            Mode::Insert => WRITERS + SOURCE,
            Mode::Append | Mode::MergeOnRead => WRITERS + PATCHES,
            Mode::CopyOnWrite => WRITERS,
        };
        Self {
            shared,
            written: Written::default(),
            patch_memory: Share::new("Iceberg patch", context, PATCHES, workers),
            time: MetricBuilder::new(metrics).elapsed_compute(0),
            writers: Writers::new(
                Share::new("Iceberg open files", context, percent, workers),
                workers,
            ),
            partitioners: HashMap::new(),
        }
    }

    pub(super) fn consume(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.shared.job.mode == Mode::Insert {
            self.written.counters.add(Counter::Inserted, batch.num_rows() as u64);
            return self.insert(batch.columns().to_vec());
        }
        let kind = Kind::of(batch)?;
        let counter = match kind {
            Kind::FileDone => return self.finish_file(files(batch)[0]),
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
            Kind::Matched | Kind::SourceOnly | Kind::TargetOnly => {
                return internal_err!("{kind:?} is not a change");
            }
        };
        self.written.counters.add(counter, batch.num_rows() as u64);
        if kind == Kind::Insert {
            return self.insert(batch.columns()[HEADER..].to_vec());
        }
        let files = files(batch);
        for (file, run) in runs(files.len(), |row| files[row]) {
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
        self.shared.inserts.add(columns, &mut self.writers)
    }

    fn update(&mut self, file: u32, rows: &RecordBatch) -> Result<()> {
        if self.shared.job.mode == Mode::MergeOnRead {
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
        self.shared.changes.update(file, Fate::InPlace, &self.carried(&staying)?)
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
        if self.shared.job.updated_columns.len() == self.shared.all_fields().len() {
            return self.insert(rows.columns()[HEADER..].to_vec());
        }
        self.shared.changes.update(file, Fate::Moved, &self.carried(rows)?)
    }

    /// The position and the columns that updates carry.
    fn carried(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let columns = self.shared.job.updated_columns.iter().map(|column| HEADER + column);
        Ok(rows.project(&[HEADER - 1].into_iter().chain(columns).collect::<Vec<_>>())?)
    }

    pub(super) fn finish_file(&mut self, file: u32) -> Result<()> {
        let shared = Arc::clone(&self.shared);
        if !shared.changes.has_file(file) {
            return Ok(());
        }
        let task = shared.job.target.task(file)?;
        self.reinsert_moved(file, task)?;
        match shared.job.mode {
            Mode::MergeOnRead => self.write_deletes(file, task),
            _ => self.replace(file),
        }
    }

    /// Completes the moved rows with the columns that their updates left alone.
    fn reinsert_moved(&mut self, file: u32, task: &FileTask) -> Result<()> {
        let shared = Arc::clone(&self.shared);
        let (moved, mut values) = shared.changes.take_updated(file, Fate::Moved);
        if moved.is_empty() {
            return Ok(());
        }
        let (carried, width) = (&shared.job.updated_columns, shared.all_fields().len());
        let kept = shared.fields((0..width).filter(|column| !carried.contains(column)));
        let reader = FileReader::open(shared.job.target.table(), task).external()?;
        for old in reader.take(&kept, &moved, shared.batch_size).external()? {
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

    /// Each takes the rows of its partition that other workers left waiting.
    pub(super) fn close_open_files(&mut self) -> Result<()> {
        self.writers.partitions().into_iter().try_for_each(|partition| self.close(&partition))
    }

    pub(super) fn write_last_file(
        &mut self,
        (partition, host): (Partition, Option<Host>),
    ) -> Result<()> {
        let writer = match host {
            Some(host) => self.patch(&host)?,
            None => self.shared.inserts.new_writer(&partition)?,
        };
        self.writers.adopt(partition.clone(), writer);
        self.close(&partition)?;
        self.patch_memory.free();
        Ok(())
    }

    fn close(&mut self, partition: &Partition) -> Result<()> {
        self.writers.write_all(partition, &self.shared.inserts.take(partition))?;
        self.written.files.extend(self.writers.close(partition)?);
        Ok(())
    }
}
