//! Puts a partition's new rows in the table's sort order, through disk if they outgrow memory.
//!
//! DataFusion's sort takes what it can of the pool, and fails if the writers hold what it needs.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::interleave_record_batch;
use datafusion::arrow::row::Rows;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::SpillMetrics;
use iceberg_txn::SortKeys;

use crate::error::External;
use crate::physical::memory::{SOURCE, Share, batch_size_of};
use crate::physical::store::{Store, Stored};

/// The most runs that are merged at once.
const FAN_IN: usize = 16;
const MIN_RUN_BATCH_ROWS: usize = 16;

type Emit<'a> = dyn FnMut(RecordBatch) -> Result<()> + 'a;
/// The start of a row's key, its part, and its index there.
type Entry = ([u64; 2], u32, u32);

#[derive(Debug)]
pub(super) struct Sorter {
    order: SortKeys,
    context: Arc<TaskContext>,
    workers: usize,
    metrics: SpillMetrics,
}

/// Rows that are yet to be emitted.
struct Keyed {
    batch: RecordBatch,
    keys: Rows,
    rows: Range<usize>,
}

impl Sorter {
    pub(super) fn new(
        order: SortKeys,
        context: &Arc<TaskContext>,
        workers: usize,
        metrics: SpillMetrics,
    ) -> Self {
        Self { order, context: Arc::clone(context), workers, metrics }
    }

    pub(super) fn sort(&self, rows: &Stored, emit: &mut Emit) -> Result<()> {
        // The join is over by now, so its share is free.
        let mut memory = Share::new("Iceberg sort", &self.context, SOURCE, self.workers);
        let mut batch_rows = self.context.session_config().batch_size();
        let (mut resident, mut runs) = (Vec::new(), Vec::new());
        let on_disk = Share::new("Iceberg sorted runs", &self.context, 0, 1);
        let mut store = Store::new(on_disk, &self.context, self.metrics.clone());
        let mut spill = |write: &dyn Fn(&mut Emit) -> Result<()>| -> Result<Stored> {
            write(&mut |batch| store.push((), batch).map(drop))?;
            Ok(store.take(&()))
        };
        let mut batches = rows.read().peekable();
        while let Some(batch) = batches.next() {
            let keyed = self.keyed(batch?)?;
            let entries = keyed.rows.len() * 2 * size_of::<Entry>();
            let fits = memory.try_grow(batch_size_of(&keyed.batch) + keyed.keys.size() + entries);
            resident.push(keyed);
            if !fits || (batches.peek().is_none() && !runs.is_empty()) {
                if !fits {
                    // So that a batch of each run fits in memory at once.
                    let rows: usize = resident.iter().map(|keyed| keyed.rows.len()).sum();
                    batch_rows = batch_rows.min((rows / FAN_IN).max(MIN_RUN_BATCH_ROWS));
                }
                runs.push(spill(&|emit| in_order(&resident, batch_rows, emit))?);
                resident.clear();
                memory.free();
            }
        }
        if runs.is_empty() {
            return in_order(&resident, batch_rows, emit);
        }
        memory.resize_up_to(usize::MAX);
        while runs.len() > FAN_IN {
            let oldest: Vec<Stored> = runs.drain(..FAN_IN).collect();
            runs.push(spill(&|emit| self.merge(&oldest, batch_rows, emit))?);
        }
        self.merge(&runs, self.context.session_config().batch_size(), emit)
    }

    fn keyed(&self, batch: RecordBatch) -> Result<Keyed> {
        Ok(Keyed {
            keys: self.order.of(batch.columns()).external()?,
            rows: 0..batch.num_rows(),
            batch,
        })
    }

    /// Holds a batch of each run. No later row comes before the least of their last keys, so each
    /// round emits all rows up to that one.
    fn merge(&self, runs: &[Stored], batch_rows: usize, emit: &mut Emit) -> Result<()> {
        let (mut readers, mut heads) = (Vec::new(), Vec::new());
        for mut reader in runs.iter().map(Stored::read) {
            if let Some(batch) = reader.next() {
                heads.push(self.keyed(batch?)?);
                readers.push(reader);
            }
        }
        while let Some(bound) = heads.iter().map(|head| head.keys.row(head.rows.end - 1)).min() {
            let bound = bound.owned();
            for head in &mut heads {
                let is_later = |row: &usize| head.keys.row(*row) > bound.row();
                head.rows.end = head.rows.clone().find(is_later).unwrap_or(head.rows.end);
            }
            in_order(&heads, batch_rows, emit)?;
            for run in (0..heads.len()).rev() {
                heads[run].rows = heads[run].rows.end..heads[run].batch.num_rows();
                if heads[run].rows.is_empty() {
                    match readers[run].next() {
                        Some(batch) => heads[run] = self.keyed(batch?)?,
                        None => drop((heads.remove(run), readers.remove(run))),
                    }
                }
            }
        }
        Ok(())
    }
}

fn in_order(parts: &[Keyed], batch_rows: usize, emit: &mut Emit) -> Result<()> {
    let mut entries: Vec<Entry> = Vec::new();
    for (index, part) in (0..).zip(parts) {
        entries.extend(part.rows.clone().map(|row| {
            let (key, mut start) = (part.keys.row(row).data(), [[0; 8]; 2]);
            let length = key.len().min(size_of_val(&start));
            start.as_flattened_mut()[..length].copy_from_slice(&key[..length]);
            (start.map(u64::from_be_bytes), index, row as u32)
        }));
    }
    let key = |(_, part, row): &Entry| parts[*part as usize].keys.row(*row as usize);
    // The stable sort is the one that profits from sorted stretches.
    entries.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| key(a).cmp(&key(b))));
    let batches: Vec<&RecordBatch> = parts.iter().map(|part| &part.batch).collect();
    entries.chunks(batch_rows).try_for_each(|entries| {
        let rows: Vec<_> =
            entries.iter().map(|(_, part, row)| (*part as usize, *row as usize)).collect();
        emit(interleave_record_batch(&batches, &rows)?)
    })
}
