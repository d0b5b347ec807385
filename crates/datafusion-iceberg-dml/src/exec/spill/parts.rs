//! Divides rows by the hash of a key into parts that fit in memory, and groups a part's rows.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, DynComparator, RecordBatch, UInt32Array, make_comparator,
};
use datafusion::arrow::compute::{SortOptions, concat_batches, take_record_batch};
use datafusion::common::{Result, resources_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::SpillMetrics;

use super::{Batches, Store};
use crate::exec::memory::{Share, batch_size_of};
use crate::exec::row_hashes::hashes;

/// The bounds on the size of a part. The upper one keeps its texts within Arrow's 32-bit offsets.
const MIN_PART_BYTES: usize = 1 << 20;
const MAX_PART_BYTES: usize = 256 << 20;
const MAX_PARTS: usize = 64;
/// A part that is still too large after this many splits has too many rows with one key.
const MAX_SPLITS: u64 = 6;
const END: u32 = u32::MAX;
const GROUP_SEED: u64 = 5;
/// Each level of splitting has a seed of its own, from this one on.
const SPLIT_SEED: u64 = 16;

/// Which rows must stay in one part.
pub(crate) trait PartKey: Sync {
    fn of(&self, rows: &RecordBatch) -> Vec<ArrayRef>;

    /// Combines some of `rows`, if that is possible. No hash can spread out those of one key.
    fn combined(&self, rows: RecordBatch) -> Result<RecordBatch> {
        Ok(rows)
    }
}

pub(crate) struct HashParts {
    /// The parts that are left: their rows, their size, and how often they have been split.
    waiting: Vec<(Batches<'static>, usize, u64)>,
    /// For the part in memory, or for the rows of one that is being split.
    memory: Share,
    context: Arc<TaskContext>,
    metrics: SpillMetrics,
}

impl HashParts {
    pub(crate) fn new(memory: Share, context: &Arc<TaskContext>, metrics: SpillMetrics) -> Self {
        let (memory, context) = (memory.at_most(MAX_PART_BYTES), Arc::clone(context));
        Self { waiting: Vec::new(), memory, context, metrics }
    }

    /// Adds `rows`, which take `bytes` in memory. They must include all rows of their keys.
    pub(crate) fn add(&mut self, rows: Batches<'static>, bytes: usize) {
        self.waiting.push((rows, bytes, 0));
    }

    pub(crate) async fn next(&mut self, key: &dyn PartKey) -> Result<Option<RecordBatch>> {
        while let Some((mut rows, bytes, splits)) = self.waiting.pop() {
            let room = self.memory.resize_up_to(bytes).max(MIN_PART_BYTES);
            if bytes > room && splits < MAX_SPLITS {
                self.split(rows, (2 * bytes.div_ceil(room)).min(MAX_PARTS), splits, room, key)
                    .await?;
            } else if bytes > MAX_PART_BYTES {
                let megabytes = MAX_PART_BYTES >> 20;
                return resources_err!("the changes of a single key take over {megabytes} MiB");
            } else if let Some(part) = next_chunk(&mut rows, usize::MAX)? {
                return Ok(Some(part));
            }
        }
        self.memory.free();
        Ok(None)
    }

    async fn split(
        &mut self,
        mut rows: Batches<'static>,
        count: usize,
        splits: u64,
        room: usize,
        key: &dyn PartKey,
    ) -> Result<()> {
        // Parts that wait go straight to disk, or they would hold memory at every level.
        let no_memory = Share::new("Iceberg parts", &self.context, 0, 1);
        let mut store = Store::new(no_memory, &self.context, self.metrics.clone());
        while let Some(mut chunk) = next_chunk(&mut rows, room / 2)? {
            if splits > 0 {
                chunk = key.combined(chunk)?;
            }
            let hashes = hashes(&key.of(&chunk), chunk.num_rows(), SPLIT_SEED + splits)?;
            for (nth, part) in divided(&chunk, hashes.into_iter().map(Some), count)? {
                store.push(nth, part)?;
            }
            tokio::task::yield_now().await;
        }
        for part in (0..count).map(|nth| store.take(&nth)) {
            let bytes = part.bytes;
            self.waiting.push((part.into_batches(), bytes, splits + 1));
        }
        Ok(())
    }
}

/// Divides `rows` among `count` parts by their `hashes`, and drops those that have none.
pub(crate) fn divided(
    rows: &RecordBatch,
    hashes: impl Iterator<Item = Option<u64>>,
    count: usize,
) -> Result<Vec<(usize, RecordBatch)>> {
    let mut indexes = vec![Vec::new(); count];
    for (row, hash) in (0..).zip(hashes) {
        if let Some(hash) = hash {
            indexes[(((hash >> 32) * count as u64) >> 32) as usize].push(row);
        }
    }
    let parts = indexes.into_iter().enumerate().filter(|(_, indexes)| !indexes.is_empty());
    parts.map(|(nth, it)| Ok((nth, take_record_batch(rows, &UInt32Array::from(it))?))).collect()
}

/// The next batches as one, of at least `bytes` unless they are the last.
fn next_chunk(batches: &mut Batches, bytes: usize) -> Result<Option<RecordBatch>> {
    let (mut chunk, mut size) = (Vec::new(), 0);
    while size < bytes
        && let Some(batch) = batches.next().transpose()?
    {
        size += batch_size_of(&batch);
        chunk.push(batch);
    }
    let Some(first) = chunk.first() else { return Ok(None) };
    Ok(Some(concat_batches(first.schema_ref(), &chunk)?))
}

/// Orders the rows of some columns, with NULL first.
pub(crate) struct RowOrder(Vec<DynComparator>);

impl RowOrder {
    pub(crate) fn between(left: &[ArrayRef], right: &[ArrayRef]) -> Result<Self> {
        let pairs = left.iter().zip(right);
        let comparators = pairs.map(|(a, b)| make_comparator(a, b, SortOptions::default()));
        Ok(Self(comparators.collect::<Result<_, _>>()?))
    }

    pub(crate) fn within(columns: &[ArrayRef]) -> Result<Self> {
        Self::between(columns, columns)
    }

    pub(crate) fn compare(&self, left: u32, right: u32) -> Ordering {
        let mut orders = self.0.iter().map(|compare| compare(left as usize, right as usize));
        orders.find(|it| it.is_ne()).unwrap_or(Ordering::Equal)
    }

    pub(crate) fn is_equal_in(&self, column: usize, left: u32, right: u32) -> bool {
        self.0[column](left as usize, right as usize).is_eq()
    }
}

/// Calls `visit` with each set of rows that are equal in `columns`. A set's rows ascend.
pub(crate) fn each_group(
    columns: &[ArrayRef],
    rows: usize,
    mut visit: impl FnMut(&mut [u32]) -> Result<()>,
) -> Result<()> {
    let (order, mut alike) = (RowOrder::within(columns)?, Vec::new());
    let hashes = hashes(columns, rows, GROUP_SEED)?;
    // A hash table, in which the rows with one hash form a list.
    let (mut firsts, mut next) = (vec![END; rows * 2], vec![END; rows]);
    for (row, hash) in hashes.iter().enumerate().rev() {
        let mut at = (((hash >> 32) * firsts.len() as u64) >> 32) as usize;
        while firsts[at] != END && hashes[firsts[at] as usize] != *hash {
            at = if at + 1 == firsts.len() { 0 } else { at + 1 };
        }
        next[row] = std::mem::replace(&mut firsts[at], row as u32);
    }
    for first in firsts.into_iter().filter(|it| *it != END) {
        alike.clear();
        let after = |row: &u32| Some(next[*row as usize]).filter(|it| *it != END);
        alike.extend(std::iter::successors(Some(first), after));
        if alike[1..].iter().all(|row| order.compare(first, *row).is_eq()) {
            visit(&mut alike)?;
            continue;
        }
        alike.sort_by(|a, b| order.compare(*a, *b));
        alike.chunk_by_mut(|a, b| order.compare(*a, *b).is_eq()).try_for_each(&mut visit)?;
    }
    Ok(())
}
