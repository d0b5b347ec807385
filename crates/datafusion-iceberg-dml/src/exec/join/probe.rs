//! Probes a hash table with target rows.
//!
//! Of the matched, target-only and source-only rows, only the kinds that some WHEN clause needs are
//! sent to the output.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{filter_record_batch, take};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::metrics::BaselineMetrics;
use tokio::sync::mpsc::Sender;

use super::Join;
use super::hash_table::HashTable;
use crate::exec::rows::Kind;
use crate::exec::scan::target::Stripe;

pub(super) struct Prober<'a> {
    pub(super) join: &'a Join,
    pub(super) batch_size: usize,
    pub(super) metrics: BaselineMetrics,
    pub(super) output: Sender<Result<RecordBatch>>,
}

impl Prober<'_> {
    /// Joins one stripe, and sends its end marker if it has one. `table` must hold every source row
    /// that can match a row of the stripe.
    pub(super) async fn probe_stripe(&self, table: &HashTable, stripe: &Stripe) -> Result<()> {
        if table.is_empty() && !self.join.emit_target_only {
            return Ok(());
        }
        if let Some(rest) = self.probe_with_witnesses(table, stripe).await? {
            for batch in self.join.target.read(&rest)? {
                let batch = batch?;
                self.emit_target_only(&batch, self.probe(table, &batch).await?).await?;
            }
        }
        self.end(stripe).await
    }

    pub(super) async fn end(&self, stripe: &Stripe) -> Result<()> {
        match stripe.ending(&self.join.layout) {
            Some(marker) => self.send(marker?).await,
            None => Ok(()),
        }
    }

    /// Sends the matched pairs, and returns for each row of `target` whether it matched.
    pub(super) async fn probe(&self, table: &HashTable, target: &RecordBatch) -> Result<Vec<bool>> {
        let mut matched = vec![false; target.num_rows()];
        // Yield regularly, so that a long stretch without output can still be cancelled.
        tokio::task::consume_budget().await;
        if table.is_empty() {
            return Ok(matched);
        }
        let timer = self.metrics.elapsed_compute().timer();
        let mut matches = table.matches(&self.join.keys.of_target(target)?, target.num_rows())?;
        drop(timer);
        while let Some(pairs) = matches.next(self.batch_size) {
            tokio::task::consume_budget().await;
            let timer = self.metrics.elapsed_compute().timer();
            let (targets, sources) = self.apply_residual(table, target, pairs)?;
            targets.iter().for_each(|row| matched[*row as usize] = true);
            if self.join.emit_source_only {
                table.mark_matched(&sources);
            } else if self.join.first_match_settles {
                // With many duplicates on both sides, all pairs would be their product.
                matches.stop_at(&matched);
            }
            if self.join.emit_matched && !targets.is_empty() {
                let batch = self.pairs(table, target, &targets, &sources, |_| true)?;
                drop(timer);
                self.send(batch).await?;
            }
        }
        Ok(matched)
    }

    pub(super) async fn emit_target_only(
        &self,
        target: &RecordBatch,
        matched: Vec<bool>,
    ) -> Result<()> {
        if !self.join.emit_target_only || !matched.contains(&false) {
            return Ok(());
        }
        let unmatched =
            BooleanArray::from(matched.into_iter().map(|matched| !matched).collect::<Vec<_>>());
        let rows = filter_record_batch(target, &unmatched)?;
        self.send(self.join.layout.batch(
            Kind::TargetOnly,
            rows.num_rows(),
            rows.columns()[1..].iter().cloned().map(Some),
        )?)
        .await
    }

    pub(super) async fn emit_source_only(&self, table: &HashTable) -> Result<()> {
        let target_width = self.join.target.layout.schema.fields().len();
        let mut unmatched = table.unmatched().take_while(|_| self.join.emit_source_only).fuse();
        loop {
            let rows: Vec<u32> = unmatched.by_ref().take(self.batch_size).collect();
            if rows.is_empty() {
                return Ok(());
            }
            let columns = (1..target_width).map(|_| None).chain(table.take(&rows, |_| true)?);
            let batch = self.join.layout.batch(Kind::SourceOnly, rows.len(), columns)?;
            self.send(batch).await?;
        }
    }

    pub(super) fn apply_residual(
        &self,
        table: &HashTable,
        target: &RecordBatch,
        (targets, sources): (Vec<u32>, Vec<u32>),
    ) -> Result<(Vec<u32>, Vec<u32>)> {
        let Some(residual) = self.join.residual.as_ref().filter(|_| !targets.is_empty()) else {
            return Ok((targets, sources));
        };
        let used = collect_columns(residual);
        let batch = self.pairs(table, target, &targets, &sources, |index| {
            used.iter().any(|column| column.index() == index)
        })?;
        let holds = residual.evaluate(&batch)?.into_array(batch.num_rows())?;
        let pairs = targets.into_iter().zip(sources).zip(as_boolean_array(&holds)?);
        Ok(pairs.filter(|(_, holds)| *holds == Some(true)).map(|(pair, _)| pair).unzip())
    }

    /// Builds a batch of matched pairs in the joined layout. Columns that are not `wanted` are
    /// null.
    pub(super) fn pairs(
        &self,
        table: &HashTable,
        target: &RecordBatch,
        targets: &[u32],
        sources: &[u32],
        wanted: impl Fn(usize) -> bool,
    ) -> Result<RecordBatch> {
        let indexes = UInt32Array::from(targets.to_vec());
        let is_identity = targets.len() == target.num_rows()
            && targets.iter().enumerate().all(|(at, row)| at == *row as usize);
        let pick = |column: &ArrayRef| {
            if is_identity { Ok(Arc::clone(column)) } else { take(column, &indexes, None) }
        };
        let columns = target
            .columns()
            .iter()
            .enumerate()
            .skip(1)
            .map(|(index, column)| wanted(index).then(|| pick(column)).transpose());
        let mut columns: Vec<Option<ArrayRef>> = columns.collect::<Result<_, _>>()?;
        columns.extend(table.take(sources, |index| wanted(target.num_columns() + index))?);
        self.join.layout.batch(Kind::Matched, targets.len(), columns)
    }

    pub(super) async fn send(&self, batch: RecordBatch) -> Result<()> {
        if Kind::of(&batch)? != Kind::FileDone {
            self.metrics.record_output(batch.num_rows());
        }
        self.output
            .send(Ok(batch))
            .await
            .map_err(|_| exec_datafusion_err!("the write was cancelled"))
    }
}
