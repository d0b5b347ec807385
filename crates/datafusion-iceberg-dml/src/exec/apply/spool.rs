//! Holds a batch's events, and what the two tables know of their keys, divided by key.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, UInt8Array, UInt32Array, new_null_array,
};
use datafusion::arrow::compute::{is_null, nullif, take};
use datafusion::arrow::datatypes::{SchemaRef, UInt8Type};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use futures::TryStreamExt;
use futures::future::try_join_all;
use iceberg_txn::{Filter, KeySummary, Table};
use parking_lot::Mutex;

use super::layout::{Kept, Rules, Tag, time_type};
use super::part::shown;
use crate::error::External;
use crate::exec::memory::{EVENTS, KNOWN_ROWS, Share};
use crate::exec::row_hashes::hashes;
use crate::exec::spill::{Batches, PartKey, RowOrder, Store, divided};
use crate::threads::spawn_thread;

/// Enough for every core to have some, and for a part to stay near the processor's caches.
pub(super) const PARTS: usize = 32;
const SEED: u64 = 6;
/// The size of the filter of the batch's keys, in words of 64 bits.
const FILTER_WORDS: usize = 1 << 17;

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

    fn divide(&self, rows: &RecordBatch, hashes: impl Iterator<Item = Option<u64>>) -> Result<()> {
        divided(rows, hashes, PARTS)?.into_iter().try_for_each(|(nth, rows)| self.push(nth, rows))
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
struct Truncation(Mutex<Option<Vec<ArrayRef>>>);

impl Truncation {
    fn add(&self, rules: &Rules, rows: &RecordBatch, tags: &[u8]) -> Result<()> {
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
async fn drain<T: Send + Sync + 'static>(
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

/// The events of a batch.
#[derive(Debug)]
pub(crate) struct Events {
    pub(crate) rules: Arc<Rules>,
    pub(super) spool: Spool,
    truncation: Truncation,
    summaries: Mutex<Vec<KeySummary>>,
    /// A Bloom filter of the keys.
    keys: Vec<AtomicU64>,
}

impl Events {
    /// Reads `source`, which has the values, the sequence and the [`Tag`]. Also returns a filter of
    /// the `target`'s rows that may have one of its keys.
    pub(crate) async fn read(
        rules: &Arc<Rules>,
        target: &Table,
        source: Vec<SendableRecordBatchStream>,
        context: &TaskContext,
    ) -> Result<(Arc<Self>, Filter)> {
        let summary =
            |key: &usize| KeySummary::new(target, rules.columns[*key].id, true).external();
        let this = Arc::new(Self {
            rules: Arc::clone(rules),
            spool: Spool::new(rules.spooled()?, EVENTS, context),
            truncation: Truncation::default(),
            summaries: Mutex::new(rules.keys.iter().map(summary).collect::<Result<_>>()?),
            keys: std::iter::repeat_with(AtomicU64::default).take(FILTER_WORDS).collect(),
        });
        drain(source, &this, Self::add).await?;
        let summaries = std::mem::take(&mut *this.summaries.lock());
        Ok((this, Filter::all(summaries.into_iter().map(KeySummary::finish))))
    }

    fn add(&self, rows: RecordBatch) -> Result<()> {
        let (rules, count) = (self.rules.as_ref(), rows.num_rows());
        let sequence = rules.sequence_in(&rows);
        let mut columns = rows.columns().to_vec();
        let tags = columns.split_off(rules.columns.len() + sequence.len());
        let ends = sequence.iter().take(rules.end_parts());
        columns.extend(ends.map(|it| new_null_array(it.data_type(), count)));
        columns.extend([Arc::clone(&tags[0]), new_null_array(&time_type(), count)]);
        let rows = RecordBatch::try_new(Arc::clone(&self.spool.schema), columns)?;

        let (tags, keys) = (tags[0].as_primitive::<UInt8Type>().values(), rules.of(&rows));
        self.check(&rows, &keys, tags)?;
        self.truncation.add(rules, &rows, tags)?;
        for (summary, values) in self.summaries.lock().iter_mut().zip(&keys) {
            summary.add(values).external()?;
        }
        let hashes = hashes(&keys, count, SEED)?;
        for hash in &hashes {
            let (word, bit) = self.place(*hash);
            word.fetch_or(bit, Relaxed);
        }
        let hashes = hashes.into_iter().zip(tags.iter());
        self.spool
            .divide(&rows, hashes.map(|(it, tag)| (*tag != Tag::Truncate as u8).then_some(it)))
    }

    fn check(&self, rows: &RecordBatch, keys: &[ArrayRef], tags: &[u8]) -> Result<()> {
        let (rules, sequence) = (self.rules.as_ref(), self.rules.sequence_in(rows));
        let event = |row| shown(rules, rows, row as u32, 0..rules.columns.len());
        let has_nulls = |it: &ArrayRef| it.null_count() > 0;
        if sequence.iter().any(has_nulls)
            && let Some(row) =
                (0..tags.len()).find(|row| sequence.iter().any(|it| it.is_null(*row)))
        {
            return exec_err!("an event has a NULL sequence: {}", event(row)?);
        }
        let lacks_key = |row: &usize| {
            tags[*row] != Tag::Truncate as u8 && keys.iter().all(|it| it.is_null(*row))
        };
        if keys.iter().all(has_nulls)
            && let Some(row) = (0..tags.len()).find(lacks_key)
        {
            return exec_err!("an event has a NULL key: {}", event(row)?);
        }
        Ok(())
    }

    fn place(&self, hash: u64) -> (&AtomicU64, u64) {
        (&self.keys[(hash >> 16) as usize % FILTER_WORDS], 1 << (hash >> 10 & 63))
    }

    fn may_have(&self, hash: u64) -> bool {
        let (word, bit) = self.place(hash);
        word.load(Relaxed) & bit != 0
    }

    pub(crate) fn truncation(&self) -> Option<Vec<ArrayRef>> {
        self.truncation.0.lock().clone()
    }

    /// Frees memory for the MERGEs, whose shares leave none for this.
    pub(crate) fn shrink_to(&self, bytes: usize) -> Result<()> {
        self.spool.shrink_to(bytes)
    }
}

/// The rows of the tombstones and of the target that may have a key of the batch.
#[derive(Clone, Debug)]
pub(crate) struct Known {
    pub(super) spool: Arc<Spool>,
    truncation: Arc<Truncation>,
    events: Arc<Events>,
    /// Whether to keep the rows of other keys too.
    keeps_all: bool,
}

impl Known {
    pub(crate) fn new(events: &Arc<Events>, keeps_all: bool, context: &TaskContext) -> Self {
        let spool = Arc::new(Spool::new(Arc::clone(&events.spool.schema), KNOWN_ROWS, context));
        Self { spool, truncation: Arc::default(), events: Arc::clone(events), keeps_all }
    }

    /// The sequence of the latest truncation that the tombstones record.
    pub(crate) fn truncation(&self) -> Option<Vec<ArrayRef>> {
        self.truncation.0.lock().clone()
    }

    /// Reads `rows`, which have the values, the sequence, the [word](Tag::word) and the time.
    pub(crate) async fn read_tombstones(&self, rows: Vec<SendableRecordBatchStream>) -> Result<()> {
        drain(rows, &Arc::new(self.clone()), |this, rows| {
            let (rules, mut columns) = (this.events.rules.as_ref(), rows.columns().to_vec());
            let rest = columns.split_off(rules.columns.len() + rules.sequence.len());
            let tag = |word: Option<&str>| {
                let found = Tag::KEPT.into_iter().find(|(_, known)| Some(*known) == word);
                let unknown =
                    || exec_datafusion_err!("a tombstone is of the unknown kind {word:?}");
                found.map(|(tag, _)| tag as u8).ok_or_else(unknown)
            };
            let tags = rest[0].as_string::<i32>().iter().map(tag).collect::<Result<Vec<_>>>()?;
            this.truncation.add(rules, &rows, &tags)?;
            let ends = rules.sequence_in(&rows).iter().take(rules.end_parts());
            columns.extend(ends.map(|it| new_null_array(it.data_type(), tags.len())));
            this.add(columns, tags, Arc::clone(&rest[1]))
        })
        .await
    }

    /// Reads `rows`, which have the values, and for SCD type 2 the start and the end.
    pub(crate) async fn read_target(&self, rows: Vec<SendableRecordBatchStream>) -> Result<()> {
        drain(rows, &Arc::new(self.clone()), |this, rows| {
            let (rules, count) = (this.events.rules.as_ref(), rows.num_rows());
            let mut columns = rows.columns().to_vec();
            match &rules.kept {
                Kept::InColumns(at) => {
                    columns.extend(at.iter().map(|it| Arc::clone(rows.column(*it))))
                }
                Kept::Beside => {
                    let parts = this.spool.schema.fields()[columns.len()..].iter();
                    let parts = parts.take(rules.sequence.len());
                    columns.extend(parts.map(|it| new_null_array(it.data_type(), count)));
                }
                Kept::History { .. } => {
                    for bound in columns.split_off(rules.columns.len()) {
                        columns.extend(members(bound)?);
                    }
                }
            }
            this.add(columns, vec![Tag::Row as u8; count], new_null_array(&time_type(), count))
        })
        .await
    }

    fn add(&self, mut columns: Vec<ArrayRef>, tags: Vec<u8>, kept_at: ArrayRef) -> Result<()> {
        let tags = UInt8Array::from(tags);
        columns.extend([Arc::new(tags.clone()), kept_at]);
        let rows = RecordBatch::try_new(Arc::clone(&self.spool.schema), columns)?;
        let hashes = hashes(&self.events.rules.of(&rows), tags.len(), SEED)?;
        let wanted = hashes.into_iter().zip(tags.values().iter()).map(|(hash, tag)| {
            let is_wanted = self.keeps_all || self.events.may_have(hash);
            (is_wanted && *tag != Tag::Truncate as u8).then_some(hash)
        });
        self.spool.divide(&rows, wanted)
    }
}

/// The parts of a sequence that a column holds.
fn members(sequence: ArrayRef) -> Result<Vec<ArrayRef>> {
    let Some(parts) = sequence.as_struct_opt() else { return Ok(vec![sequence]) };
    let is_absent = is_null(&sequence)?;
    parts.columns().iter().map(|part| Ok(nullif(part, &is_absent)?)).collect()
}
