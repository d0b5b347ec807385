//! Holds removed and added rows, on disk if need be, and reconciles them a part at a time.
//!
//! Rows that can cancel or pair have the same hash, and so fall into the same part.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::common::{Result, resources_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::SpillMetrics;

use super::tally::{Changes, Pairing, Tallies};
use crate::exec::join::hashes;
use crate::exec::memory::{CHANGES, Share, batch_size_of};
use crate::exec::spill::{Store, Stored};

/// The bounds on the size of a part. The upper one keeps its texts within Arrow's 32-bit offsets.
const MIN_PART_BYTES: usize = 1 << 20;
const MAX_PART_BYTES: usize = 256 << 20;
const MAX_PARTS: usize = 64;
/// A part that is still too large after this many splits has too many rows with one key.
const MAX_SPLITS: u64 = 6;
/// The first seed of the hashes that split. The grouping within a part uses a lower one.
const SEED: u64 = 16;

pub(super) struct Reconciler {
    pairing: Option<Pairing>,
    context: Arc<TaskContext>,
    metrics: SpillMetrics,
    /// `None` once the first part has been taken.
    collected: Option<Store<usize>>,
    /// The parts that are left, each with how often it has been split.
    parts: Vec<(Stored, u64)>,
    /// For the part in memory.
    memory: Share,
}

impl Reconciler {
    pub(super) fn new(
        pairing: Option<Pairing>,
        context: &Arc<TaskContext>,
        metrics: SpillMetrics,
    ) -> Self {
        let share = |name| Share::new(name, context, CHANGES, 2).at_most(MAX_PART_BYTES);
        Self {
            pairing,
            collected: Some(Store::new(share("ChangelogExec rows"), context, metrics.clone())),
            parts: Vec::new(),
            memory: share("ChangelogExec part"),
            context: Arc::clone(context),
            metrics,
        }
    }

    pub(super) fn push(&mut self, rows: Tallies) -> Result<()> {
        self.collected.iter_mut().try_for_each(|store| store.push(0, rows.0.clone()).map(drop))
    }

    /// Ends the collection of rows, and reconciles the next part of them.
    pub(super) async fn next_part(&mut self) -> Result<Option<Changes>> {
        self.parts.extend(self.collected.take().map(|mut store| (store.take(&0), 0)));
        while let Some((part, splits)) = self.parts.pop() {
            let room = self.memory.resize_up_to(part.bytes).max(MIN_PART_BYTES);
            // Splitting again has helped as far as it can. A few huge rows must then be let through.
            if part.bytes > room && splits < MAX_SPLITS {
                self.split(part, splits, room).await?;
            } else if part.bytes > MAX_PART_BYTES {
                return resources_err!(
                    "a snapshot changes too many rows with the same identifier columns to pair them"
                );
            } else if let Some(rows) = joined(part.into_batches().collect::<Result<_>>()?)? {
                return rows.netted()?.into_changes(self.pairing.as_ref()).map(Some);
            }
        }
        Ok(None)
    }

    async fn split(&mut self, part: Stored, splits: u64, room: usize) -> Result<()> {
        let count = (2 * part.bytes.div_ceil(room)).min(MAX_PARTS);
        let share = Share::new("ChangelogExec rows", &self.context, CHANGES, 2);
        let mut store = Store::new(share, &self.context, self.metrics.clone());
        let mut batches = part.into_batches();
        while let Some(mut rows) = next_chunk(&mut batches, room / 2)? {
            // A hash cannot spread out equal rows, which may be why a part is split once more.
            if splits > 0 {
                rows = rows.summed()?;
            }
            let mut indexes = vec![Vec::new(); count];
            let key = rows.key(self.pairing.as_ref());
            for (row, hash) in (0..).zip(hashes(&key, rows.0.num_rows(), SEED + splits)?) {
                indexes[(hash >> 32) as usize % count].push(row);
            }
            for (nth, indexes) in indexes.into_iter().enumerate().filter(|it| !it.1.is_empty()) {
                store.push(nth, take_record_batch(&rows.0, &UInt32Array::from(indexes))?)?;
            }
            tokio::task::yield_now().await;
        }
        // Parts that wait would otherwise hold memory at every level of splitting.
        store.spill()?;
        self.parts.extend((0..count).map(|nth| (store.take(&nth), splits + 1)));
        Ok(())
    }
}

/// The next batches as one, of at least `bytes` unless they are the last.
fn next_chunk(
    batches: &mut impl Iterator<Item = Result<RecordBatch>>,
    bytes: usize,
) -> Result<Option<Tallies>> {
    let (mut chunk, mut size) = (Vec::new(), 0);
    while size < bytes
        && let Some(batch) = batches.next().transpose()?
    {
        size += batch_size_of(&batch);
        chunk.push(batch);
    }
    joined(chunk)
}

fn joined(batches: Vec<RecordBatch>) -> Result<Option<Tallies>> {
    let Some(first) = batches.first() else { return Ok(None) };
    Ok(Some(Tallies(concat_batches(first.schema_ref(), &batches)?)))
}
