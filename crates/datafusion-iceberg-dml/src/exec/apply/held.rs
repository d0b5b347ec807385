//! A shortcut for the usual batch: SCD type 1, the sequence in the table, and all of it in memory.
//!
//! Of most keys only the latest event matters, and it goes to the target as it is. So the events
//! stay in the batches that they came in, and only their keys and sequences are [compared](super::choice).
//! A key with anything more to it takes the general path.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::common::{Result, internal_err};
use futures::future::try_join_all;

use super::choice::{Choice, Indexed};
use super::events::Events;
use crate::exec::memory::{Share, batch_size_of};
use crate::exec::sieve::Sieve;
use crate::threads::spawn_thread;

/// Keeps the numbers of the rows, and the text of all keys, within 32 bits.
const MAX_BYTES: usize = 1 << 30;

#[derive(Debug)]
pub(super) struct Held {
    /// Empty once they are thinned.
    all: Vec<Indexed>,
    /// What [`thin`](Self::thin) has kept, once it has run.
    direct: Option<Vec<RecordBatch>>,
    bytes: usize,
    memory: Share,
}

impl Held {
    pub(super) fn new(memory: Share) -> Self {
        Self { all: Vec::new(), direct: None, bytes: 0, memory: memory.at_most(MAX_BYTES) }
    }

    /// Returns whether all events so far fit in memory.
    pub(super) fn add(&mut self, batch: Indexed) -> bool {
        self.bytes += batch_size_of(&batch.events) + batch.events.num_rows() * Indexed::ROW_BYTES;
        self.all.push(batch);
        self.memory.try_resize(self.bytes)
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn direct(&self) -> Option<&[RecordBatch]> {
        self.direct.as_deref()
    }

    pub(super) fn add_keys_to(&self, sieve: &Sieve) {
        self.all.iter().for_each(|it| sieve.add(it.hashes.iter().copied()));
    }

    pub(super) fn into_batches(self) -> impl Iterator<Item = RecordBatch> {
        self.all.into_iter().map(|it| it.events).chain(self.direct.into_iter().flatten())
    }

    /// Keeps only the events that go to the target as they are. Those that need more move to the
    /// spool of `events`, and those that a later one replaces are dropped. The keys that the
    /// tombstones have are `known`.
    pub(super) async fn thin(
        mut self,
        events: &Arc<Events>,
        known: &Arc<Sieve>,
        workers: usize,
    ) -> Result<Self> {
        let (rules, all) = (Arc::clone(&events.rules), std::mem::take(&mut self.all));
        let choice = Arc::new(spawn_thread(async move { Choice::new(&rules, all) }).await?);
        let threads = (0..workers).map(|worker| {
            let (choice, known) = (Arc::clone(&choice), Arc::clone(known));
            spawn_thread(async move { Ok(choice.choose(worker, workers, &known)) })
        });
        let chosen = try_join_all(Vec::from_iter(threads)).await?.into_iter();
        let masks = chosen.reduce(|[a, b], [c, d]| [&a | &c, &b | &d]);
        let (Some(Choice { batches, .. }), Some(masks)) = (Arc::into_inner(choice), masks) else {
            return internal_err!("the events are still being sorted");
        };
        // Each batch is freed as soon as it is filtered, so that its memory serves the next.
        let (mut shares, mut first) = (vec![Vec::new(); workers], 0);
        for (nth, Indexed { events, .. }) in batches.into_iter().enumerate() {
            let own =
                masks.each_ref().map(|it| BooleanArray::from(it.slice(first, events.num_rows())));
            first += events.num_rows();
            shares[nth % workers].push((events, own));
        }
        let threads = shares.into_iter().map(|share| {
            let events = Arc::clone(events);
            spawn_thread(async move {
                let mut kept = Vec::new();
                for (rows, [direct, general]) in share {
                    events.add_to_spool(&filter_record_batch(&rows, &general)?)?;
                    kept.push(filter_record_batch(&rows, &direct)?);
                    tokio::task::consume_budget().await;
                }
                Ok(kept)
            })
        });
        let mut direct = try_join_all(Vec::from_iter(threads)).await?.concat();
        direct.retain(|it| it.num_rows() > 0);
        self.bytes = direct.iter().map(batch_size_of).sum::<usize>().min(self.bytes);
        self.memory.try_resize(self.bytes);
        Ok(Self { direct: Some(direct), ..self })
    }
}
