//! Reads a batch's events once, checks them, and keeps them for each attempt to apply them.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use datafusion::common::{Result, exec_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use iceberg_txn::{Filter, KeySummary, Table};
use parking_lot::Mutex;

use super::choice::Indexed;
use super::held::Held;
use super::layout::{Kept, Rules, Tag, time_type};
use super::part::shown;
use super::spool::{Spool, Truncation, drain};
use crate::error::External;
use crate::exec::memory::{EVENTS, Share};
use crate::exec::scan::files::FileScan;
use crate::exec::sieve::Sieve;
use crate::exec::spill::PartKey;

/// The events of a batch.
#[derive(Debug)]
pub(crate) struct Events {
    pub(crate) rules: Arc<Rules>,
    pub(super) spool: Spool,
    truncation: Truncation,
    summaries: Mutex<Vec<KeySummary>>,
    /// The events, for as long as they need not be divided into the `spool`.
    held: Mutex<Option<Held>>,
    /// Set while some events are neither held nor in the spool.
    is_moving: AtomicBool,
    /// The NULLs that all batches share for the time at which a tombstone was kept.
    no_times: OnceLock<ArrayRef>,
    /// The keys of the spool, and after [`index_keys`](Self::index_keys) those that are held too.
    pub(super) keys: Arc<Sieve>,
    pub(super) count: AtomicUsize,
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
        let is_plain = matches!(rules.kept, Kept::InColumns(_)) && !rules.ignores_nulls;
        let held = || Held::new(Share::new("APPLY CHANGES events", context, EVENTS, 1));
        let this = Arc::new(Self {
            rules: Arc::clone(rules),
            spool: Spool::new(rules.spooled()?, EVENTS, context),
            truncation: Truncation::default(),
            summaries: Mutex::new(rules.keys.iter().map(summary).collect::<Result<_>>()?),
            held: Mutex::new(is_plain.then(held)),
            keys: Arc::new(Sieve::for_keys(Sieve::FEW_KEYS)),
            count: AtomicUsize::new(0),
            is_moving: AtomicBool::new(false),
            no_times: OnceLock::new(),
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
        let no_times = self.no_times.get_or_init(|| new_null_array(&time_type(), count));
        let no_times = (count <= no_times.len()).then(|| no_times.slice(0, count));
        columns.push(Arc::clone(&tags[0]));
        columns.push(no_times.unwrap_or_else(|| new_null_array(&time_type(), count)));
        let rows = RecordBatch::try_new(Arc::clone(&self.spool.schema), columns)?;

        let (tags, keys) = (rules.tags_in(&rows), rules.of(&rows));
        self.check(&rows, &keys, tags)?;
        self.truncation.add(rules, &rows, tags)?;
        for (summary, values) in self.summaries.lock().iter_mut().zip(&keys) {
            summary.add(values).external()?;
        }
        self.count.fetch_add(count, Relaxed);
        if self.held.lock().is_some() {
            let batch = Indexed::new(rules, rows.clone())?;
            let fits = self.held.lock().as_mut().map(|it| it.add(batch));
            if let Some(fits) = fits {
                return if fits { Ok(()) } else { self.divide_held() };
            }
        }
        self.add_to_spool(&rows)
    }

    /// Adds all `events` but the truncations, which have no key.
    pub(super) fn add_to_spool(&self, events: &RecordBatch) -> Result<()> {
        let hashes = Sieve::hashes(&self.rules.of(events), events.num_rows())?;
        self.keys.add(hashes.iter().copied());
        let hashes = hashes.into_iter().zip(self.rules.tags_in(events));
        self.spool.add(events, hashes.map(|(it, tag)| (*tag != Tag::Truncate as u8).then_some(it)))
    }

    /// Completes the sieve of the keys, before stored rows are passed through it.
    pub(crate) fn index_keys(&self) -> Result<()> {
        if self.held.lock().as_ref().is_some_and(|it| it.direct().is_some()) {
            self.start_moving()?;
            self.divide_held()?;
            self.is_moving.store(false, Relaxed);
        }
        self.held.lock().iter().for_each(|it| it.add_keys_to(&self.keys));
        Ok(())
    }

    fn start_moving(&self) -> Result<()> {
        if self.is_moving.swap(true, Relaxed) {
            return exec_err!("an earlier attempt has failed, and has lost some of the events");
        }
        Ok(())
    }

    /// Returns the events that go to the target as they are, and leaves in the spool all others
    /// that matter. Unless it `may_thin`, that is all of them. The tombstones have the `known` keys.
    pub(super) async fn take_shortcut(
        self: &Arc<Self>,
        may_thin: bool,
        known: &Arc<Sieve>,
        workers: usize,
    ) -> Result<Vec<RecordBatch>> {
        self.start_moving()?;
        // The tombstones that a later attempt finds may have any of the keys that were kept.
        let held = self.held.lock().take_if(|it| may_thin && it.direct().is_none());
        match held {
            Some(held) => {
                let held = held.thin(self, known, workers).await?;
                *self.held.lock() = Some(held);
            }
            None => self.divide_held()?,
        }
        self.is_moving.store(false, Relaxed);
        Ok(self.held.lock().as_ref().and_then(Held::direct).unwrap_or_default().to_vec())
    }

    fn divide_held(&self) -> Result<()> {
        // The lock keeps other threads from adding rows while these are not in the pool.
        let mut held = self.held.lock();
        let mut batches = held.take().into_iter().flat_map(Held::into_batches);
        batches.try_for_each(|events| self.add_to_spool(&events))
    }

    /// The memory that the events keep while the MERGEs run, beyond what `shrink_to` leaves.
    pub(crate) fn held_bytes(&self) -> usize {
        self.held.lock().as_ref().map_or(0, Held::bytes)
    }

    /// Lets a scan of the tombstones leave out the rows of other keys.
    pub(crate) fn narrow(&self, scan: &FileScan, context: &TaskContext) -> Result<()> {
        if self.count.load(Relaxed) > Sieve::FEW_KEYS {
            return Ok(());
        }
        // A truncation's key is NULL.
        let null = |at: &usize| new_null_array(self.spool.schema.field(*at).data_type(), 1);
        self.keys.add(Sieve::hashes(&Vec::from_iter(self.rules.keys.iter().map(null)), 1)?);
        scan.look_up(self.rules.keys.clone(), || Ok(Arc::clone(&self.keys)), context)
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
        let is_number = |text: &&str| {
            !text.starts_with('0') && !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit())
        };
        let unsure =
            rules.unsure_parts.iter().filter_map(|at| sequence[*at].as_string_opt::<i32>());
        if let Some(text) = unsure.flatten().flatten().find(is_number) {
            return exec_err!(
                "the sequence {text} is text in its file, and as text 9 comes after 10: CAST it to \
                 say whether it is a number"
            );
        }
        Ok(())
    }

    pub(crate) fn truncation(&self) -> Option<Vec<ArrayRef>> {
        self.truncation.get()
    }

    /// Frees memory for the MERGEs, whose shares leave none for this.
    pub(crate) fn shrink_to(&self, bytes: usize) -> Result<()> {
        self.spool.shrink_to(bytes)
    }
}
