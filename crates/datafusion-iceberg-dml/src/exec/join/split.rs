//! Splits a large source into parts, and divides the target to match.
//!
//! Rows that can match always land in the same part. If the join keys determine the target's
//! partition, the parts follow the partitions, and the target's files are simply assigned to them.
//! Otherwise both sides are split by key hash, which means spilling the target's rows too.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, SpillMetrics};
use futures::TryStreamExt;
use futures::future::try_join_all;
use iceberg::spec::NestedFieldRef;
use iceberg_txn::{Partition, Partitioner};
use parking_lot::Mutex;

use super::Join;
use super::keys::Key;
use super::parts::{Parts, TargetParts};
use super::ranges::Ranges;
use crate::error::External;
use crate::exec::memory::{SOURCE, Share};
use crate::exec::row_hashes::hashes;
use crate::exec::spill::Store;
use crate::threads::spawn_thread;

pub(super) const PARTS: usize = 64;
/// Splitting by partition needs at least this many in a sample of the source, or the parts would be
/// too large.
const MIN_PARTITIONS: usize = 4;
/// Differs from the hash table's seed, or all rows of a part would crowd into a few of its slots.
const SEED: u64 = 2;

/// For each part, the indexes of a batch's rows that belong to it.
type Routes = Vec<Vec<u32>>;

pub(super) struct Splitter {
    join: Arc<Join>,
    context: Arc<TaskContext>,
    metrics: ExecutionPlanMetricsSet,
    by_partition: Option<ByPartition>,
    source: Mutex<Store<usize>>,
    /// Receives the parts that are evicted from memory. Used only when splitting by partition.
    ranges: Option<Ranges>,
}

struct ByPartition {
    /// Computes partitions from the [exact columns](exact_columns).
    partitioner: Partitioner,
    parts: Mutex<HashMap<Partition, usize>>,
}

/// The key columns whose equal values are always in the same partition. That excludes floats: -0.0
/// and 0.0 are equal as keys, but are different partition values.
fn exact_columns(join: &Join) -> impl Iterator<Item = (&Key, &NestedFieldRef)> {
    join.keys.columns().filter(|(_, column)| !column.field_type.is_floating_type())
}

impl ByPartition {
    fn new(join: &Join) -> Result<Option<Self>> {
        let (table, metadata) = (join.target.table(), join.target.table().metadata());
        let fields: Vec<_> = exact_columns(join).map(|(_, column)| Arc::clone(column)).collect();
        let partitioner =
            Partitioner::new(table, metadata.default_partition_spec_id(), &fields).external()?;
        let usable = partitioner.is_partitioned()
            && metadata.partition_specs_iter().len() == 1
            && join.shuffled.is_none();
        Ok(usable.then(|| Self { partitioner, parts: Mutex::default() }))
    }

    fn routes(&self, join: &Join, batch: &RecordBatch) -> Result<Routes> {
        let columns = exact_columns(join).map(|(key, column)| key.as_column(batch, column));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let groups = self.partitioner.split(&columns, batch.num_rows()).external()?;
        let (mut parts, mut routes) = (self.parts.lock(), vec![Vec::new(); PARTS]);
        for (partition, rows) in groups {
            let next = parts.len() % PARTS;
            let part = *parts.entry(self.partitioner.project(&partition)).or_insert(next);
            routes[part].extend_from_slice(rows.values());
        }
        Ok(routes)
    }
}

impl Splitter {
    pub(super) fn new(
        join: &Arc<Join>,
        sample: &[RecordBatch],
        context: &Arc<TaskContext>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Self> {
        let by_partition = ByPartition::new(join)?;
        if let Some(router) = &by_partition {
            for batch in sample.iter().step_by(sample.len().div_ceil(16).max(1)) {
                router.routes(join, batch)?;
            }
        }
        let by_partition = by_partition.filter(|it| it.parts.lock().len() >= MIN_PARTITIONS);
        Ok(Self {
            join: Arc::clone(join),
            context: Arc::clone(context),
            metrics: metrics.clone(),
            ranges: by_partition.as_ref().and_then(|_| Ranges::new(join, context, metrics)),
            by_partition,
            source: store(context, 1, metrics),
        })
    }

    /// Whether the parts follow the target's partitions, so that the target's rows need no
    /// splitting.
    pub(super) fn follows_partitions(&self) -> bool {
        self.by_partition.is_some()
    }

    pub(super) fn add(&self, batch: &RecordBatch) -> Result<()> {
        let routes = match &self.by_partition {
            Some(router) => router.routes(&self.join, batch)?,
            None => routes_by_hash(&self.join.keys.of_source(batch)?, batch.num_rows(), PARTS)?,
        };
        let Some(ranges) = &self.ranges else { return scatter(batch, routes, &self.source) };
        for piece in pieces(batch, routes) {
            let (part, rows) = piece?;
            let mut source = self.source.lock();
            let evicted = source.largest_if_full(&rows).map(|(part, _)| (part, source.take(&part)));
            source.push(part, rows)?;
            drop(source);
            evicted.map_or(Ok(()), |(part, rows)| ranges.add(&self.join, part, rows))?;
        }
        Ok(())
    }

    /// Ends the source, and divides the target into matching parts. The target's files must already
    /// be planned.
    pub(super) async fn finish(self, workers: usize) -> Result<Parts> {
        let name = if self.follows_partitions() { "parts_by_partition" } else { "parts_by_hash" };
        let mut source = self.source.into_inner();
        let count = self.by_partition.as_ref().map(|it| it.parts.lock().len().min(PARTS));
        let count = count.unwrap_or_else(|| source.keys().len());
        MetricBuilder::new(&self.metrics).global_counter(name).add(count);
        // Spill what is still in memory if anything else was spilled, or the target is about to be
        // split. Both need this memory share.
        let ranges = self.ranges.filter(Ranges::has_spilled);
        if let Some(ranges) = &ranges {
            for part in source.keys() {
                ranges.add(&self.join, part, source.take(&part))?;
            }
        } else if source.has_spilled() || self.by_partition.is_none() {
            source.spill()?;
        }
        let target = match self.by_partition {
            Some(ByPartition { partitioner, parts }) => {
                self.join.target.is_joined_by_partition.store(true, Relaxed);
                // Files that no source row can match go to extra parts, which have no source rows.
                let (parts, mut files) = (parts.into_inner(), vec![Vec::new(); PARTS + workers]);
                for (file, task) in self.join.target.tasks().iter().enumerate() {
                    let part = parts.get(&partitioner.project(task.partition()));
                    files[part.copied().unwrap_or(PARTS + file % workers)].push(file as u32);
                }
                TargetParts::Files(files)
            }
            None => {
                let rows = Arc::new(store(&self.context, 1, &self.metrics));
                if let Some(shuffled) = &self.join.shuffled {
                    let mut batches = shuffled.execute(0, Arc::clone(&self.context))?;
                    while let Some(batch) = batches.try_next().await? {
                        let keys = self.join.keys.of_target(&batch)?;
                        scatter(&batch, routes_by_hash(&keys, batch.num_rows(), PARTS)?, &rows)?;
                    }
                }
                let work = || split_target(Arc::clone(&self.join), Arc::clone(&rows));
                try_join_all((0..workers).map(|_| spawn_thread(work()))).await?;
                rows.lock().spill()?;
                TargetParts::Rows(rows)
            }
        };
        Ok(Parts::new(source, ranges, target, PARTS + workers, self.metrics))
    }
}

/// Splits one side of a part again by hash, and spills the result. `keys` evaluates a batch's join
/// keys.
pub(super) async fn split_again(
    batches: impl Iterator<Item = Result<RecordBatch>>,
    keys: impl Fn(&RecordBatch) -> Result<Vec<ArrayRef>>,
    parts: usize,
    store: Mutex<Store<usize>>,
) -> Result<Store<usize>> {
    split_by_hash(batches, keys, parts, &store).await?;
    let mut store = store.into_inner();
    store.spill().map(|()| store)
}

async fn split_by_hash(
    batches: impl Iterator<Item = Result<RecordBatch>>,
    keys: impl Fn(&RecordBatch) -> Result<Vec<ArrayRef>>,
    parts: usize,
    store: &Mutex<Store<usize>>,
) -> Result<()> {
    for batch in batches {
        let batch = batch?;
        scatter(&batch, routes_by_hash(&keys(&batch)?, batch.num_rows(), parts)?, store)?;
        tokio::task::consume_budget().await;
    }
    Ok(())
}

/// Creates a store for parts, limited to the source's memory share divided by `ways`.
pub(super) fn store(
    context: &TaskContext,
    ways: usize,
    metrics: &ExecutionPlanMetricsSet,
) -> Mutex<Store<usize>> {
    let share = Share::new("MergeJoinExec parts", context, SOURCE, ways);
    Mutex::new(Store::new(share, context, SpillMetrics::new(metrics, 0)))
}

fn routes_by_hash(keys: &[ArrayRef], rows: usize, parts: usize) -> Result<Routes> {
    let mut routes = vec![Vec::new(); parts];
    for (row, hash) in hashes(keys, rows, SEED)?.into_iter().enumerate() {
        routes[(hash >> 32) as usize % parts].push(row as u32);
    }
    Ok(routes)
}

/// Splits `batch` by `routes`, and yields each non-empty part with its rows.
fn pieces(
    batch: &RecordBatch,
    routes: Routes,
) -> impl Iterator<Item = Result<(usize, RecordBatch)>> {
    let routes = routes.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty());
    routes.map(|(part, rows)| Ok((part, take_record_batch(batch, &UInt32Array::from(rows))?)))
}

fn scatter(batch: &RecordBatch, routes: Routes, store: &Mutex<Store<usize>>) -> Result<()> {
    for piece in pieces(batch, routes) {
        let (part, rows) = piece?;
        store.lock().push(part, rows)?;
    }
    Ok(())
}

async fn split_target(join: Arc<Join>, store: Arc<Mutex<Store<usize>>>) -> Result<()> {
    while let Some(stripe) = join.target.next_stripe() {
        let batches = join.target.read(&stripe)?;
        split_by_hash(batches, |rows| join.keys.of_target(rows), PARTS, &store).await?;
    }
    Ok(())
}
