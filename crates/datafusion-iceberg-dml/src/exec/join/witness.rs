//! Spares reading the target columns that only serve to skip unchanged rows.
//!
//! `WHEN MATCHED AND (t.a <> s.a OR t.b <> s.b OR ...)` names every column, but one true comparison
//! settles it. In most sources some column, such as a time of change, differs in every matched row.
//! Its comparison is a *witness*: while it holds, the other columns are not read, and are NULL in
//! the join's output.
//!
//! A batch in which the witness fails is read again with all columns, and rules out every
//! comparison that fails in it. When none is left, all columns are read from then on.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::metrics::MetricBuilder;
use parking_lot::Mutex;

use super::hash_table::HashTable;
use super::probe::Prober;
use crate::exec::rows::positions;
use crate::exec::scan::target::Stripe;

/// The witnesses are given up after this many failures, since each costs reading a batch twice.
const MAX_FAILURES: usize = 8;

#[derive(Clone, Debug)]
pub(crate) struct Witness {
    /// The index of the compared column among those of the target's scan.
    pub(crate) column: usize,
    /// The comparison, over the joined layout.
    pub(crate) comparison: Arc<dyn PhysicalExpr>,
}

impl Witness {
    fn holds_in(&self, pairs: &RecordBatch) -> Result<bool> {
        let holds = self.comparison.evaluate(pairs)?.into_array(pairs.num_rows())?;
        Ok(as_boolean_array(&holds)?.true_count() == pairs.num_rows())
    }
}

/// The witnesses of one join, which its workers share.
#[derive(Debug, Default)]
pub(crate) struct Witnesses {
    /// For each column of the target's scan, whether nothing but the comparisons uses it.
    is_spared: Vec<bool>,
    /// The comparisons that have not failed, best first, and the number of failures.
    state: Mutex<(Vec<Witness>, usize)>,
}

impl Witnesses {
    pub(crate) fn new(candidates: Vec<Witness>, is_spared: Vec<bool>) -> Self {
        Self { is_spared, state: Mutex::new((candidates, 0)) }
    }

    fn best(&self) -> Option<Witness> {
        let (candidates, failures) = &*self.state.lock();
        candidates.first().filter(|_| *failures < MAX_FAILURES).cloned()
    }

    fn reject(&self, witness: &Witness) {
        let (candidates, failures) = &mut *self.state.lock();
        let before = candidates.len();
        candidates.retain(|it| !Arc::ptr_eq(&it.comparison, &witness.comparison));
        // Another worker may have seen it fail too.
        *failures += before - candidates.len();
    }

    /// Rules out the comparisons that fail in `pairs`, which have all columns.
    fn learn(&self, pairs: &RecordBatch) -> Result<()> {
        let (candidates, _) = &mut *self.state.lock();
        for witness in std::mem::take(candidates) {
            if witness.holds_in(pairs)? {
                candidates.push(witness);
            }
        }
        Ok(())
    }
}

impl Prober<'_> {
    /// Joins as much of `stripe` as witnesses allow. Returns the rest, if there is any.
    pub(super) async fn probe_with_witnesses(
        &self,
        table: &HashTable,
        stripe: &Stripe,
    ) -> Result<Option<Stripe>> {
        let (witnesses, mut rest) = (&self.join.witnesses, stripe.clone());
        while let Some(witness) = witnesses.best() {
            let Some(failed) = self.probe_until_failure(table, &rest, &witness).await? else {
                return Ok(None);
            };
            witnesses.reject(&witness);
            let (again, after) = rest.split_to_reread(failed);
            for batch in self.join.target.read(&again)? {
                let batch = batch?;
                if let Some((targets, sources)) = self.all_matches(table, &batch)? {
                    witnesses.learn(&self.pairs(table, &batch, &targets, &sources, |_| true)?)?;
                }
                self.emit_target_only(&batch, self.probe(table, &batch).await?).await?;
            }
            rest = after;
        }
        Ok(Some(rest))
    }

    /// Joins `stripe` up to the first batch in which `witness` fails, and returns that batch's
    /// positions. Nothing of that batch is sent.
    async fn probe_until_failure(
        &self,
        table: &HashTable,
        stripe: &Stripe,
        witness: &Witness,
    ) -> Result<Option<Range<u32>>> {
        let is_read =
            |column: usize| column == witness.column || !self.join.witnesses.is_spared[column];
        let settled = MetricBuilder::new(&self.join.target.scan.metrics);
        let settled = settled.global_counter("matches_by_witness");
        for batch in self.join.target.read_some(stripe, is_read)? {
            tokio::task::consume_budget().await;
            let (batch, timer) = (batch?, self.metrics.elapsed_compute().timer());
            let rows = batch.num_rows();
            let span = positions(&batch)[0]..positions(&batch)[rows - 1] + 1;
            let Some((targets, sources)) = self.all_matches(table, &batch)? else {
                return Ok(Some(span));
            };
            let mut matched = vec![false; rows];
            if !targets.is_empty() {
                let pairs = self.pairs(table, &batch, &targets, &sources, |_| true)?;
                if !witness.holds_in(&pairs)? {
                    return Ok(Some(span));
                }
                targets.iter().for_each(|row| matched[*row as usize] = true);
                table.mark_matched(&sources);
                settled.add(targets.len());
                drop(timer);
                self.send(pairs).await?;
            }
            self.emit_target_only(&batch, matched).await?;
        }
        Ok(None)
    }

    /// The matching target rows and source rows, unless they are too many for one batch.
    fn all_matches(
        &self,
        table: &HashTable,
        target: &RecordBatch,
    ) -> Result<Option<(Vec<u32>, Vec<u32>)>> {
        let mut matches = table.matches(&self.join.keys.of_target(target)?, target.num_rows())?;
        let pairs = matches.next(self.batch_size).unwrap_or_default();
        match matches.next(self.batch_size) {
            Some(_) => Ok(None),
            None => self.apply_residual(table, target, pairs).map(Some),
        }
    }
}
