//! Holds removed and added rows, on disk if need be, and reconciles them a part at a time.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::SpillMetrics;

use super::tally::{Changes, Pairing, Tallies};
use crate::exec::memory::{CHANGES, Share};
use crate::exec::spill::{HashParts, PartKey, Store};

/// Keeps in one part the rows that can cancel or pair.
struct Related(Option<Pairing>);

impl PartKey for Related {
    fn of(&self, rows: &RecordBatch) -> Vec<ArrayRef> {
        Tallies(rows.clone()).key(self.0.as_ref())
    }

    fn combined(&self, rows: RecordBatch) -> Result<RecordBatch> {
        Ok(Tallies(rows).summed()?.0)
    }
}

pub(super) struct Reconciler {
    related: Related,
    collected: Store<()>,
    parts: HashParts,
}

impl Reconciler {
    pub(super) fn new(
        pairing: Option<Pairing>,
        context: &Arc<TaskContext>,
        metrics: SpillMetrics,
    ) -> Self {
        let share = |name| Share::new(name, context, CHANGES, 2);
        Self {
            related: Related(pairing),
            collected: Store::new(share("ChangelogExec rows"), context, metrics.clone()),
            parts: HashParts::new(share("ChangelogExec part"), context, metrics),
        }
    }

    pub(super) fn push(&mut self, rows: Tallies) -> Result<()> {
        self.collected.push((), rows.0).map(drop)
    }

    /// Reconciles the next part of the rows. Call it only once all of them have been pushed.
    pub(super) async fn next_part(&mut self) -> Result<Option<Changes>> {
        let collected = self.collected.take(&());
        let bytes = collected.bytes;
        self.parts.add(collected.into_batches(), bytes);
        let Some(rows) = self.parts.next(&self.related).await? else { return Ok(None) };
        Tallies(rows).netted()?.into_changes(self.related.0.as_ref()).map(Some)
    }
}
