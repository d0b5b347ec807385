//! Batch ids, which make writes safe to replay.
//!
//! A batch may make several commits to one table, each a statement or a transaction. These steps
//! are numbered in order, so a script that is rerun after a crash skips exactly those that
//! committed. A statement that the session repeats verbatim is the same step, and is skipped too.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Weak};

use datafusion::common::{Result, exec_err, plan_err};
use iceberg_txn::BatchId;
use iceberg_txn::Table;
use tokio::sync::Mutex;
use uuid::Uuid;

use super::StatementContext;
use crate::error::External;

/// The most (table, batch) pairs whose steps a session remembers. The oldest is dropped first.
const MAX_REMEMBERED: usize = 1024;

/// The steps that the session has taken in its latest batches.
#[derive(Debug, Default)]
pub(crate) struct BatchSteps(Mutex<VecDeque<TableBatch>>);

#[derive(Debug)]
struct TableBatch {
    /// The table's UUID, the application id and the batch id.
    key: (Uuid, String, u64),
    steps: Vec<Fingerprint>,
    /// Can be upgraded while a step of this batch is running.
    running: Weak<()>,
}

/// Tells a repeated statement from a new one: a hash of its tokens and of its parameters' values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    pub(crate) fn of(parts: impl IntoIterator<Item = impl Hash>) -> Self {
        let mut hasher = DefaultHasher::new();
        parts.into_iter().for_each(|part| part.hash(&mut hasher));
        Self(hasher.finish())
    }
}

/// The batch id of one statement.
#[derive(Debug)]
pub(crate) struct Batch {
    application: String,
    number: u64,
    statement: Fingerprint,
    taken: Arc<BatchSteps>,
}

/// A statement's step in its batch. Hold it until the statement ends: no new step of the batch can
/// start on the table meanwhile.
pub(crate) struct Step {
    pub(crate) id: BatchId,
    _running: Arc<()>,
}

impl Batch {
    pub(crate) fn of(context: &StatementContext) -> Result<Option<Self>> {
        let options = context.settings();
        let Some(number) = options.batch_id else { return Ok(None) };
        let Some(application) = options.application_id.clone() else {
            return plan_err!("iceberg.batch_id needs iceberg.application_id");
        };
        let Some(statement) = context.fingerprint else {
            return plan_err!(
                "iceberg.batch_id applies only to SQL statements: reset it, and give an upsert a \
                 batch of its own (Upsert::with_batch, or batch= in Python)"
            );
        };
        // With no memory of earlier steps, each statement is the first.
        let taken = options.has_batch_steps.then(|| Arc::clone(&context.session.batch_steps));
        let taken = taken.unwrap_or_default();
        let statement = match context.transaction() {
            Some(open) => *open.first_write.get_or_init(|| statement),
            None => statement,
        };
        Ok(Some(Self { application, number, statement, taken }))
    }

    /// Assigns the statement its step of the batch in `table`, which must be a committed version,
    /// without pending writes.
    pub(crate) async fn step(&self, table: &Table) -> Result<Step> {
        let Self { application, number, statement, taken } = self;
        let (mut taken, key) =
            (taken.0.lock().await, (table.metadata().uuid(), application.clone(), *number));
        let at = match taken.iter().rposition(|batch| batch.key == key) {
            Some(at) => at,
            None => {
                if taken.len() == MAX_REMEMBERED {
                    taken.pop_front();
                }
                taken.push_back(TableBatch { key, steps: Vec::new(), running: Weak::new() });
                taken.len() - 1
            }
        };
        let TableBatch { steps, running, .. } = &mut taken[at];
        let id = |step| BatchId { application: application.clone(), number: *number, step };
        if !steps.contains(statement) {
            if running.strong_count() > 0 {
                return exec_err!(
                    "another statement of batch {number} of {application} is running on {}: the statements of a batch run in order",
                    table.ident()
                );
            }
            // Reuse the numbers of trailing steps that failed or were rolled back.
            while !steps.is_empty() && !id(steps.len() - 1).is_committed(table).await.external()? {
                steps.pop();
            }
            steps.push(*statement);
        }
        let token = running.upgrade().unwrap_or_default();
        *running = Arc::downgrade(&token);
        let step = steps.iter().take_while(|earlier| *earlier != statement).count();
        Ok(Step { id: id(step), _running: token })
    }
}
