//! Works out what `APPLY CHANGES` must write, so that the result depends only on the set of events.
//!
//! The target cannot show all that is known of a key: a deleted row has left no sequence, and a row
//! that was put together from several events does not say which gave what. Such events are kept in
//! a second table, the tombstones. For each key of a batch, the batch's events, the kept ones and
//! the target's rows are put in order of sequence, and both tables are brought in line with that.
//!
//! ```text
//! events    reads and checks the batch
//! known     reads the two tables
//! held      a shortcut for the keys of which only the latest event matters
//! choice    finds those events
//! spool     the rows of all three, divided by the hash of their key
//! part      some keys in memory; orders a key's events, and refuses those that contradict
//! latest    SCD type 1: a key's current row
//! history   SCD type 2: all its versions
//! output    the rows to put into each table and to remove from it, as the sources of two MERGEs
//! ```

mod choice;
mod events;
mod held;
mod history;
mod known;
mod latest;
mod layout;
mod output;
mod part;
mod placeholder;
mod spool;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
pub(crate) use events::Events;
use futures::future::try_join_all;
pub(crate) use known::Known;
pub(crate) use layout::{Kept, RULES, Rules, Tag, names};
pub(crate) use output::Outputs;
use part::Part;

use super::memory::{EVENT_PARTS, Share};
use super::spill::{HashParts, each_group};
use crate::threads::spawn_thread;

/// What holds for one attempt to apply a batch.
#[derive(Debug)]
pub(crate) struct Attempt {
    /// Whether the target's rows for the batch's keys were read. If not, the MERGE compares the
    /// sequences, which spares reading any other column.
    pub(crate) has_rows: bool,
    /// Whether a target row is sure to show the event that has its sequence. It is not if that is
    /// known only from the tombstones, and a crash may have come between the two commits.
    pub(crate) trusts_rows: bool,
    /// Whether the two tables commit together. Then the target has had all events that the
    /// tombstones keep, so if it differs from them, it was changed by other means, and that change
    /// holds.
    pub(crate) is_in_step: bool,
    /// The sequence of the latest truncation, if there has been one.
    pub(crate) truncation: Option<Vec<ArrayRef>>,
    /// Whether that is in this batch, so that all rows of both tables were read.
    pub(crate) truncates: bool,
    /// The time, in microseconds since 1970.
    pub(crate) now: i64,
}

/// Returns what to write, or `None` if that cannot be told without the target's rows.
pub(crate) async fn resolve(
    events: &Arc<Events>,
    known: Known,
    attempt: Attempt,
    context: &Arc<TaskContext>,
) -> Result<Option<Outputs>> {
    let workers = context.session_config().target_partitions().min(spool::PARTS);
    let mut outputs = Outputs::new(&events.rules, context)?;
    let may_thin = !attempt.has_rows && attempt.truncation.is_none();
    outputs.events = events.take_shortcut(may_thin, &known.keys, workers).await?;
    let (next, needs_rows) = Default::default();
    let work =
        Arc::new(Work { events: Arc::clone(events), known, attempt, outputs, next, needs_rows });
    let threads = (0..workers).map(|_| {
        let (work, context) = (Arc::clone(&work), Arc::clone(context));
        spawn_thread(async move { work.run(&context, workers).await })
    });
    try_join_all(Vec::from_iter(threads)).await?;
    Ok((!work.needs_rows.load(Relaxed)).then(|| work.outputs.clone()))
}

struct Work {
    events: Arc<Events>,
    known: Known,
    attempt: Attempt,
    outputs: Outputs,
    /// The next of the spools' parts that no worker has taken.
    next: AtomicUsize,
    needs_rows: AtomicBool,
}

impl Work {
    async fn run(&self, context: &Arc<TaskContext>, workers: usize) -> Result<()> {
        let rules = self.events.rules.as_ref();
        let memory = Share::new("APPLY CHANGES part", context, EVENT_PARTS, workers);
        let mut parts = HashParts::new(memory, context, spool::no_metrics());
        while let nth @ ..spool::PARTS = self.next.fetch_add(1, Relaxed) {
            let (events, known) = (self.events.spool.copy(nth), self.known.spool.copy(nth));
            parts.add(Box::new(events.0.chain(known.0)), events.1 + known.1);
            while !self.needs_rows.load(Relaxed)
                && let Some(rows) = parts.next(rules).await?
            {
                self.resolve_part(&Part::new(rules, &self.attempt, rows)?, nth)?;
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    fn resolve_part(&self, part: &Part, nth: usize) -> Result<()> {
        let (mut changes, mut needs_rows) = (output::Changes::default(), false);
        each_group(&part.keys(), part.len(), |rows| {
            if self.attempt.truncates || rows.iter().any(|row| part.tag(*row).is_new()) {
                match &part.rules.kept {
                    Kept::History { tracked } => {
                        history::resolve(part, rows, tracked, &mut changes)?
                    }
                    _ => needs_rows |= !latest::resolve(part, rows, &mut changes)?,
                }
            }
            Ok(())
        })?;
        self.needs_rows.fetch_or(needs_rows, Relaxed);
        if needs_rows { Ok(()) } else { self.outputs.add(part, &changes, nth) }
    }
}
