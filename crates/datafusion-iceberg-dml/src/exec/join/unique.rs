//! Fails an upsert if two of its source rows have one key.
//!
//! The rows pass through at once, and only their keys are kept, on disk if need be. The keys are
//! checked when the source ends, which is before the join emits anything.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, make_array};
use datafusion::common::scalar::copy_array_data;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet, SpillMetrics};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PhysicalExpr,
    PlanProperties,
};
use futures::{StreamExt, TryStreamExt, future, stream};
use parking_lot::Mutex;

use super::split::split_again;
use crate::exec::memory::{KEY_HASHES, SOURCE_KEYS, Share};
use crate::exec::row_hashes::hashes;
use crate::exec::spill::{Store, Stored};
use crate::expr::upsert_checks::repeated_key;

const SEED: u64 = 3;
/// Keys are never split into parts smaller than this, however little memory there is.
const MIN_HASH_BYTES: usize = 1 << 16;

#[derive(Debug)]
pub(crate) struct UniqueKeysExec {
    source: Arc<dyn ExecutionPlan>,
    check: Arc<Check>,
    properties: Arc<PlanProperties>,
}

#[derive(Debug)]
struct Check {
    /// Each key's name, and its value in a source row.
    keys: Vec<(String, Arc<dyn PhysicalExpr>)>,
    state: Mutex<State>,
    metrics: ExecutionPlanMetricsSet,
}

#[derive(Debug)]
struct State {
    keys: Store<usize>,
    rows: usize,
    /// How many of the source's partitions have not ended.
    running: usize,
}

impl UniqueKeysExec {
    pub(crate) fn new(
        source: Arc<dyn ExecutionPlan>,
        keys: Vec<(String, Arc<dyn PhysicalExpr>)>,
        context: &TaskContext,
    ) -> Self {
        let (metrics, running) =
            (ExecutionPlanMetricsSet::new(), source.output_partitioning().partition_count());
        let state = Mutex::new(State { keys: store(context, &metrics), rows: 0, running });
        let properties =
            crate::exec::properties(source.schema(), running, EmissionType::Incremental);
        Self { source, check: Arc::new(Check { keys, state, metrics }), properties }
    }
}

fn store(context: &TaskContext, metrics: &ExecutionPlanMetricsSet) -> Store<usize> {
    let share = Share::new("UniqueKeysExec keys", context, SOURCE_KEYS, 1);
    Store::new(share, context, SpillMetrics::new(metrics, 0))
}

impl Check {
    fn add(&self, batch: &RecordBatch) -> Result<()> {
        let keys = self.keys.iter().map(|(name, key)| {
            // A copy, since a reader's column may keep all others of its batch alive.
            let values = key.evaluate(batch)?.into_array(batch.num_rows())?;
            Ok((name, make_array(copy_array_data(&values.to_data())), true))
        });
        let keys = RecordBatch::try_from_iter_with_nullable(keys.collect::<Result<Vec<_>>>()?)?;
        let mut state = self.state.lock();
        state.rows += keys.num_rows();
        state.keys.push(0, keys).map(drop)
    }

    /// Ends one partition of the source. After the last, checks all keys.
    async fn end(&self, context: &TaskContext) -> Result<()> {
        let (keys, bytes) = {
            let mut state = self.state.lock();
            state.running = state.running.saturating_sub(1);
            if state.running > 0 {
                return Ok(());
            }
            (state.keys.take(&0), state.rows * size_of::<u64>())
        };
        let mut memory = Share::new("UniqueKeysExec hashes", context, KEY_HASHES, 1);
        let parts = bytes.div_ceil(memory.resize_up_to(bytes).max(MIN_HASH_BYTES));
        if parts <= 1 {
            return check(&keys);
        }
        let (columns, store) =
            (|rows: &RecordBatch| Ok(rows.columns().to_vec()), store(context, &self.metrics));
        let mut split = split_again(keys.into_batches(), columns, parts, Mutex::new(store)).await?;
        for part in 0..parts {
            check(&split.take(&part))?;
            tokio::task::consume_budget().await;
        }
        Ok(())
    }
}

/// Sorts the hashes of `keys`, and compares the keys themselves only where two hashes are equal.
fn check(keys: &Stored) -> Result<()> {
    let hashed = |batch: &RecordBatch| hashes(batch.columns(), batch.num_rows(), SEED);
    let mut all = Vec::new();
    for batch in keys.read() {
        all.extend(hashed(&batch?)?);
    }
    all.sort_unstable();
    for shared in all.chunk_by(u64::eq).filter(|run| run.len() > 1).map(|run| run[0]) {
        let mut seen = HashSet::new();
        for batch in keys.read() {
            let batch = batch?;
            for (row, _) in hashed(&batch)?.iter().enumerate().filter(|it| *it.1 == shared) {
                let key = batch.columns().iter().map(|it| ScalarValue::try_from_array(it, row));
                if !seen.insert(key.collect::<Result<Vec<_>>>()?) {
                    let names = batch.schema_ref().fields().iter().map(|it| it.name());
                    return repeated_key(names, batch.columns(), row);
                }
            }
        }
    }
    Ok(())
}

impl DisplayAs for UniqueKeysExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if format == DisplayFormatType::TreeRender { "" } else { self.name() })
    }
}

impl ExecutionPlan for UniqueKeysExec {
    fn name(&self) -> &str {
        "UniqueKeysExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.source]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Ok([source]) = <[_; 1]>::try_from(children) else {
            return internal_err!("UniqueKeysExec has one child");
        };
        let (check, properties) = (Arc::clone(&self.check), Arc::clone(&self.properties));
        Ok(Arc::new(Self { source, check, properties }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (check, ending) = (Arc::clone(&self.check), Arc::clone(&self.check));
        let rows = self.source.execute(partition, Arc::clone(&context))?;
        let rows = rows.and_then(move |batch| future::ready(check.add(&batch).map(|()| batch)));
        let end = stream::once(async move { ending.end(&context).await });
        let failure = end.filter_map(|result| future::ready(result.err().map(Err)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows.chain(failure))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.check.metrics.clone_inner())
    }
}
