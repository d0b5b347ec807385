//! Joins a source that outgrows memory, a part at a time.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::interleave_record_batch;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, SpillMetrics};
use iceberg_txn::{Partition, Partitioner};
use parking_lot::Mutex;

use super::Join;
use super::hash_table::HashTable;
use super::keys::hashes;
use super::probe::Prober;
use crate::error::External;
use crate::physical::memory::{SOURCE, Share, batch_size_of};
use crate::physical::positions::Positions;
use crate::physical::rows::{files, positions};
use crate::physical::store::{Store, Stored};

const PARTS: usize = 64;
/// Fewer partitions than this would leave the parts too large.
const MIN_PARTITIONS: usize = 4;
/// Not the hash table's, or all rows of a part would crowd into a few of its slots.
const SEED: u64 = 2;

/// Splits source rows into parts on disk.
pub(super) struct Splitter {
    by_partition: Option<ByPartition>,
    source: Store<usize>,
    batch_size: usize,
}

struct ByPartition {
    /// Indexes of the keys that are columns, which the partitioner takes in this order.
    keys: Vec<usize>,
    partitioner: Partitioner,
    parts: HashMap<Partition, usize>,
}

impl ByPartition {
    fn new(join: &Join) -> Result<Option<Self>> {
        let (table, metadata) = (join.target.table(), join.target.table().metadata());
        // As keys -0.0 and 0.0 are equal, but they are two partitions.
        let columns = join
            .keys
            .0
            .iter()
            .enumerate()
            .filter_map(|(index, key)| Some((index, key.column.clone()?)));
        let (keys, fields): (Vec<_>, Vec<_>) =
            columns.filter(|(_, field)| !field.field_type.is_floating_type()).unzip();
        let partitioner =
            Partitioner::new(table, metadata.default_partition_spec_id(), &fields).external()?;
        let usable = partitioner.is_partitioned() && metadata.partition_specs_iter().len() == 1;
        Ok(usable.then(|| Self { keys, partitioner, parts: HashMap::new() }))
    }

    fn parts_of(&mut self, join: &Join, batch: &RecordBatch) -> Result<Vec<usize>> {
        let keys = self.keys.iter().map(|index| &join.keys.0[*index]);
        let columns = keys.filter_map(|key| Some(key.as_column(batch, key.column.as_ref()?)));
        let mut parts = vec![0; batch.num_rows()];
        for (partition, rows) in self
            .partitioner
            .split(&columns.collect::<Result<Vec<_>>>()?, batch.num_rows())
            .external()?
        {
            let next = self.parts.len() % PARTS;
            let part = *self.parts.entry(self.partitioner.project(&partition)).or_insert(next);
            rows.values().iter().for_each(|row| parts[*row as usize] = part);
        }
        Ok(parts)
    }
}

impl Splitter {
    pub(super) fn new(
        join: &Join,
        sample: &[RecordBatch],
        context: &TaskContext,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Self> {
        let mut by_partition = ByPartition::new(join)?;
        if let Some(router) = &mut by_partition {
            for batch in sample.iter().step_by(sample.len().div_ceil(16).max(1)) {
                router.parts_of(join, batch)?;
            }
        }
        Ok(Self {
            by_partition: by_partition.filter(|router| router.parts.len() >= MIN_PARTITIONS),
            source: on_disk(context, metrics),
            batch_size: context.session_config().batch_size(),
        })
    }

    pub(super) fn add(&mut self, join: &Join, batches: Vec<RecordBatch>) -> Result<()> {
        scatter(&batches, self.batch_size, &mut self.source, |batch| match &mut self.by_partition {
            Some(router) => router.parts_of(join, batch),
            None => parts_by_hash(&join.keys.of_source(batch)?, batch.num_rows()),
        })
    }

    /// Splits the target likewise. Its files must be planned.
    pub(super) async fn finish(
        self,
        join: &Join,
        context: &TaskContext,
        workers: usize,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Parts> {
        let name = if self.by_partition.is_some() { "parts_by_partition" } else { "parts_by_hash" };
        MetricBuilder::new(metrics).global_counter(name).add(self.source.keys().len());
        let target = match self.by_partition {
            Some(router) => {
                // Files that no source row can match get parts of their own, with no source.
                let mut parts = vec![Vec::new(); PARTS + workers];
                for (file, task) in join.target.tasks().iter().enumerate() {
                    let part = router.parts.get(&router.partitioner.project(task.partition()));
                    parts[part.copied().unwrap_or(PARTS + file % workers)].push(file as u32);
                }
                TargetParts::Files(parts)
            }
            None => TargetParts::Rows(Mutex::new(split_target(join, context, metrics).await?)),
        };
        Ok(Parts {
            source: Mutex::new(self.source),
            target,
            count: PARTS + workers,
            next: AtomicUsize::new(0),
        })
    }
}

fn on_disk(context: &TaskContext, metrics: &ExecutionPlanMetricsSet) -> Store<usize> {
    Store::new(
        Share::new("MergeJoinExec parts", context, 0, 1),
        context,
        SpillMetrics::new(metrics, 0),
    )
}

fn parts_by_hash(keys: &[ArrayRef], rows: usize) -> Result<Vec<usize>> {
    Ok(hashes(keys, rows, SEED)?.into_iter().map(|hash| (hash >> 32) as usize % PARTS).collect())
}

/// Regroups many batches at once, so that each part gets large ones.
fn scatter(
    batches: &[RecordBatch],
    batch_size: usize,
    store: &mut Store<usize>,
    mut parts_of: impl FnMut(&RecordBatch) -> Result<Vec<usize>>,
) -> Result<()> {
    let mut rows: Vec<Vec<(usize, usize)>> = vec![Vec::new(); PARTS];
    for (index, batch) in batches.iter().enumerate() {
        parts_of(batch)?
            .into_iter()
            .enumerate()
            .for_each(|(row, part)| rows[part].push((index, row)));
    }
    let batches: Vec<&RecordBatch> = batches.iter().collect();
    for (part, rows) in rows.into_iter().enumerate() {
        for rows in rows.chunks(batch_size) {
            store.push(part, interleave_record_batch(&batches, rows)?)?;
        }
    }
    Ok(())
}

async fn split_target(
    join: &Join,
    context: &TaskContext,
    metrics: &ExecutionPlanMetricsSet,
) -> Result<Store<usize>> {
    let batch_size = context.session_config().batch_size();
    let parts_of =
        |batch: &RecordBatch| parts_by_hash(&join.keys.of_target(batch)?, batch.num_rows());
    let mut memory = Share::new("MergeJoinExec target", context, SOURCE, 1);
    let (mut store, mut resident) = (on_disk(context, metrics), Vec::new());
    while let Some(file) = join.target.next_file() {
        for batch in join.target.read(file, batch_size)? {
            let batch = batch?;
            let fits = memory
                .try_grow(batch_size_of(&batch) + batch.num_rows() * size_of::<(usize, usize)>());
            resident.push(batch);
            if !fits {
                scatter(&std::mem::take(&mut resident), batch_size, &mut store, parts_of)?;
                memory.free();
            }
            tokio::task::yield_now().await;
        }
    }
    scatter(&resident, batch_size, &mut store, parts_of)?;
    Ok(store)
}

#[derive(Debug)]
pub(super) struct Parts {
    source: Mutex<Store<usize>>,
    target: TargetParts,
    count: usize,
    next: AtomicUsize,
}

#[derive(Debug)]
enum TargetParts {
    Files(Vec<Vec<u32>>),
    Rows(Mutex<Store<usize>>),
}

enum TargetPart<'a> {
    Files(&'a [u32]),
    Rows(Stored),
}

type Batches<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + Send + 'a>;

impl TargetPart<'_> {
    fn read<'a>(&'a self, prober: &'a Prober) -> Batches<'a> {
        match self {
            Self::Rows(rows) => rows.read(),
            Self::Files(files) => Box::new(files.iter().flat_map(|file| -> Batches {
                match prober.join.target.read(*file, prober.batch_size) {
                    Ok(batches) => Box::new(batches),
                    Err(error) => Box::new([Err(error)].into_iter()),
                }
            })),
        }
    }
}

impl Parts {
    /// Joins parts until other workers have taken the rest.
    pub(super) async fn join(
        &self,
        prober: &Prober<'_>,
        context: &Arc<TaskContext>,
        workers: usize,
    ) -> Result<()> {
        while let part = self.next.fetch_add(1, Ordering::Relaxed)
            && part < self.count
        {
            let source = self.source.lock().take(&part);
            let target = match &self.target {
                TargetParts::Files(parts) => TargetPart::Files(&parts[part]),
                TargetParts::Rows(store) => TargetPart::Rows(store.lock().take(&part)),
            };
            if !source.is_empty() || prober.join.emit_target_only {
                join_part(&source, &target, prober, context, workers).await?;
            }
        }
        Ok(())
    }
}

/// A part that is still too large, as skewed keys make it, meets the target once for each chunk.
async fn join_part(
    source: &Stored,
    target: &TargetPart<'_>,
    prober: &Prober<'_>,
    context: &TaskContext,
    workers: usize,
) -> Result<()> {
    let join = prober.join;
    let mut source = source.read().peekable();
    let mut matched_earlier = Positions::new("MergeJoinExec matches", context);
    let mut is_first = true;
    loop {
        let (mut memory, mut chunk) =
            (Share::new("MergeJoinExec part", context, SOURCE, workers), Vec::new());
        for batch in source.by_ref() {
            let batch = batch?;
            let fits = memory.try_grow(HashTable::cost(&batch, &join.keys)?);
            chunk.push(batch);
            if !fits {
                break;
            }
        }
        let (table, is_last) =
            (HashTable::new(chunk, &join.keys, memory)?, source.peek().is_none());
        if let (TargetPart::Files(files), true) = (target, is_first && is_last) {
            for file in *files {
                prober.probe_file(&table, *file).await?;
            }
        } else {
            for batch in target.read(prober) {
                let batch = batch?;
                let mut matched = prober.probe(&table, &batch).await?;
                let rows = files(&batch)
                    .iter()
                    .zip(positions(&batch))
                    .zip(&mut matched)
                    .filter(|_| join.emit_target_only);
                if is_last {
                    rows.for_each(|((file, position), matched)| {
                        *matched |= matched_earlier.contains(*file, *position)
                    });
                    prober.emit_target_only(&batch, matched).await?;
                } else {
                    for ((file, position), _) in rows.filter(|(_, matched)| **matched) {
                        matched_earlier.insert(*file, &[*position])?;
                    }
                }
            }
        }
        prober.emit_source_only(&table).await?;
        if is_last {
            return Ok(());
        }
        is_first = false;
    }
}
