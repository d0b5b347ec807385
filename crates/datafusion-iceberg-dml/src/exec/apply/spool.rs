//! Holds rows divided by the hash of their key, in memory or on disk.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use futures::TryStreamExt;
use futures::future::try_join_all;
use parking_lot::Mutex;

use super::layout::{Rules, Tag};
use crate::exec::memory::Share;
use crate::exec::spill::{Batches, RowOrder, Store, divided};
use crate::threads::spawn_thread;

/// Enough for every core to have some, and for a part to stay near the processor's caches.
pub(super) const PARTS: usize = 32;

/// The command has no operator that could show them.
pub(super) fn no_metrics() -> SpillMetrics {
    SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0)
}

#[derive(Debug)]
pub(super) struct Spool {
    pub(super) schema: SchemaRef,
    store: Mutex<Store<usize>>,
}

impl Spool {
    pub(super) fn new(schema: SchemaRef, percent: usize, context: &TaskContext) -> Self {
        let share = Share::new("APPLY CHANGES rows", context, percent, 1);
        Self { schema, store: Mutex::new(Store::new(share, context, no_metrics())) }
    }

    pub(super) fn push(&self, part: usize, rows: RecordBatch) -> Result<()> {
        self.store.lock().push(part, rows).map(drop)
    }

    /// Divides `rows` among the parts by the `hashes` of their keys, and drops those that have none.
    pub(super) fn add(
        &self,
        rows: &RecordBatch,
        hashes: impl Iterator<Item = Option<u32>>,
    ) -> Result<()> {
        let parts = divided(rows, hashes.map(|it| Some(u64::from(it?) << 32)), PARTS)?;
        parts.into_iter().try_for_each(|(nth, rows)| self.push(nth, rows))
    }

    /// The rows of a part, which stay in the spool, and their size.
    pub(super) fn copy(&self, part: usize) -> (Batches<'static>, usize) {
        let store = self.store.lock();
        (store.copy(&part), store.size_of_key(&part))
    }

    pub(super) fn parts(&self) -> Vec<usize> {
        self.store.lock().keys()
    }

    /// Moves the rows to disk if they take more than `bytes`.
    pub(super) fn shrink_to(&self, bytes: usize) -> Result<()> {
        let mut store = self.store.lock();
        if store.resident_bytes() > bytes { store.spill() } else { Ok(()) }
    }
}

/// The greatest sequence of the truncations seen so far.
#[derive(Debug, Default)]
pub(super) struct Truncation(Mutex<Option<Vec<ArrayRef>>>);

impl Truncation {
    pub(super) fn get(&self) -> Option<Vec<ArrayRef>> {
        self.0.lock().clone()
    }

    pub(super) fn add(&self, rules: &Rules, rows: &RecordBatch, tags: &[u8]) -> Result<()> {
        let truncations = (0..).zip(tags).filter(|(_, tag)| **tag == Tag::Truncate as u8);
        for (row, _) in truncations {
            let (sequence, mut latest) = (rules.sequence_in(rows), self.0.lock());
            let order = latest.as_ref().map(|it| RowOrder::between(sequence, it)).transpose()?;
            if order.is_none_or(|it| it.compare(row, 0).is_gt()) {
                let parts = sequence.iter().map(|it| take(it, &UInt32Array::from(vec![row]), None));
                *latest = Some(parts.collect::<Result<_, _>>()?);
            }
        }
        Ok(())
    }
}

/// Gives each batch of `streams` to `add`, on a thread for each stream.
pub(super) async fn drain<T: Send + Sync + 'static>(
    streams: Vec<SendableRecordBatchStream>,
    into: &Arc<T>,
    add: fn(&T, RecordBatch) -> Result<()>,
) -> Result<()> {
    let threads = streams.into_iter().map(|mut stream| {
        let into = Arc::clone(into);
        spawn_thread(async move {
            while let Some(rows) = stream.try_next().await? {
                add(&into, rows)?;
            }
            Ok(())
        })
    });
    try_join_all(Vec::from_iter(threads)).await.map(drop)
}
