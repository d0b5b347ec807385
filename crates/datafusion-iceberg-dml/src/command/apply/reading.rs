//! Reads what the target and its tombstones know of a batch's keys, and resolves the batch with it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::physical_plan::execute_stream_partitioned;
use iceberg::spec::NestedFieldRef;
use iceberg_txn::{Filter, Table};

use super::{Batch, tombstones};
use crate::exec::apply::{Attempt, Kept, Known, Outputs, resolve};
use crate::exec::scan::IcebergScanExec;
use crate::exec::spill::RowOrder;
use crate::session::StatementContext;

impl Batch<'_> {
    /// Returns what to write, and whether the target's rows were read for that. `None` if they were
    /// not, but must be.
    pub(super) async fn resolve(
        &self,
        state: &SessionState,
        target: &Arc<Table>,
        kept: Option<&Arc<Table>>,
    ) -> Result<Option<(Outputs, bool)>> {
        let (rules, context) = (&self.changes.rules, state.task_ctx());
        let new = self.events.truncation();
        let known = Known::new(&self.events, new.is_some(), &context);
        let keys = if new.is_some() { Filter::ALL } else { self.keys.clone() };
        let streams = |scan| execute_stream_partitioned(Arc::new(scan), Arc::clone(&context));
        if kept.is_some() || self.needs_rows {
            self.events.index_keys()?;
        }
        if let Some(kept) = kept {
            let columns = [rules.columns.clone(), tombstones::own_columns(rules)].concat();
            let rows = Filter::any([keys.clone(), tombstones::truncations()]);
            let scan = self.scan(state, kept, columns, rows).await?;
            if new.is_none() {
                self.events.narrow(&scan.scan, &context)?;
            }
            known.read_tombstones(streams(scan)?).await?;
        }
        let old = known.truncation();
        let order = new.as_ref().zip(old.as_ref()).map(|(new, old)| RowOrder::between(new, old));
        let order = order.transpose()?.map(|it| it.compare(0, 0));
        // A truncation that the tombstones have already may not have reached the target.
        let truncates = new.is_some() && order.is_none_or(|it| it.is_ge());
        let has_rows = self.needs_rows || truncates;
        if has_rows {
            let bounds = self.changes.bounds.iter().flatten().cloned();
            let columns = rules.columns.iter().cloned().chain(bounds).collect();
            known.read_target(streams(self.scan(state, target, columns, keys).await?)?).await?;
        }
        let now = chrono::Utc::now().timestamp_micros();
        let attempt = Attempt {
            has_rows,
            trusts_rows: !matches!(rules.kept, Kept::Beside) || self.catalog().is_atomic(),
            is_in_step: self.catalog().is_atomic(),
            truncation: if truncates { new.clone() } else { old },
            truncates,
            now,
        };
        let Some(outputs) = resolve(&self.events, known, attempt, &context).await? else {
            return Ok(None);
        };
        if let Some(new) = new.filter(|_| order.is_none_or(|it| it.is_gt())) {
            outputs.add_truncation(rules, new, now)?;
        }
        Ok(Some((outputs, has_rows)))
    }

    async fn scan(
        &self,
        state: &SessionState,
        table: &Arc<Table>,
        columns: Vec<NestedFieldRef>,
        rows: Filter,
    ) -> Result<IcebergScanExec> {
        let statement = StatementContext::of(state);
        statement.record_read(self.catalog(), table, rows.clone()).await?;
        IcebergScanExec::plan(state, statement, Arc::clone(table), columns, Some(rows)).await
    }
}
