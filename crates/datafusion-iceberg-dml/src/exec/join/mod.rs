//! The hash join of a write's source with its target table.
//!
//! The source runs once, into a spool, and a summary of its keys prunes the target's files. What
//! follows depends on the size of the source:
//!
//! - A small source becomes one hash table, which all workers probe with the target's rows.
//! - A large source is split by target partition if the join keys determine the partition. Each
//!   part is joined with the files of its partitions, so the target is not split.
//! - Otherwise, if the source exceeds memory, both sides are split by key hash and spilled, as in a
//!   Grace hash join.
//!
//! The pieces of a split are called parts, to tell them from Iceberg's and DataFusion's partitions.
//! A file's `FileDone` marker always follows all its rows. Not every file gets one, so the write
//! operator finishes the rest when its input ends.

mod hash_table;
mod keys;
mod packed;
mod parts;
mod probe;
mod ranges;
mod split;
mod spool;
mod summary;
mod unique;
mod witness;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{DataFusionError, Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties,
};
use futures::{StreamExt, TryStreamExt, future, stream};
use iceberg_txn::Filter;
pub(crate) use keys::{Key, Keys};
pub(crate) use packed::Packer;
use probe::Prober;
use spool::Spooled;
use tokio::sync::{OnceCell, mpsc};
pub(crate) use unique::UniqueKeysExec;
pub(crate) use witness::{Witness, Witnesses};
pub(crate) use {
    spool::with_schema,
    summary::{SourceKeySummary, Summary},
};

use super::rows::Layout;
use super::scan::target::Target;

#[derive(Debug)]
pub(crate) struct Join {
    pub(crate) target: Arc<Target>,
    pub(crate) keys: Keys,
    pub(crate) packer: Arc<Packer>,
    /// The part of ON that is not a key equality, over the joined layout.
    pub(crate) residual: Option<Arc<dyn PhysicalExpr>>,
    /// The target rows that can satisfy `residual`, whatever the source's keys are.
    pub(crate) matchable: Filter,
    /// The target rows that a WHEN NOT MATCHED BY SOURCE clause may change, which must be read even
    /// if no source key matches them.
    pub(crate) needed_unmatched: Filter,
    /// Whether the join implements NOT IN, where a NULL on either side matches every row. The
    /// source then has one column, and its key has `null_equals_null` set.
    pub(crate) null_matches_all: bool,
    /// Whether a target row's further matches are ignored, as in a DELETE.
    pub(crate) first_match_settles: bool,
    pub(crate) emit_matched: bool,
    pub(crate) emit_source_only: bool,
    pub(crate) emit_target_only: bool,
    pub(crate) witnesses: Witnesses,
    pub(crate) layout: Arc<Layout>,
    /// The text of ON, for EXPLAIN.
    pub(crate) condition: String,
    /// On a cluster, the target rows that were shuffled to this task, to be joined instead of the
    /// target's files. The plan has one partition. With `null_matches_all`, it also implies that
    /// the source has rows, even if this task received none.
    pub(crate) shuffled: Option<Arc<dyn ExecutionPlan>>,
}

impl Join {
    pub(crate) fn source_schema(&self) -> SchemaRef {
        let fields = &self.layout.schema.fields()[self.target.layout.schema.fields().len()..];
        Arc::new(Schema::new(fields.to_vec()))
    }
}

#[derive(Debug)]
pub(crate) struct MergeJoinExec {
    source: Arc<dyn ExecutionPlan>,
    scan: Arc<dyn ExecutionPlan>,
    run: Arc<Run>,
    properties: Arc<PlanProperties>,
}

/// The state that all workers of one join share.
#[derive(Debug)]
struct Run {
    join: Arc<Join>,
    workers: usize,
    spooled: OnceCell<Result<Spooled, Arc<DataFusionError>>>,
    finished: AtomicUsize,
    metrics: ExecutionPlanMetricsSet,
}

impl MergeJoinExec {
    pub(crate) fn new(
        join: Join,
        source: Arc<dyn ExecutionPlan>,
        scan: Arc<dyn ExecutionPlan>,
        workers: usize,
    ) -> Self {
        let properties =
            crate::exec::properties(Arc::clone(&join.layout.schema), workers, EmissionType::Both);
        let run = Run {
            join: Arc::new(join),
            workers,
            spooled: OnceCell::new(),
            finished: AtomicUsize::new(0),
            metrics: ExecutionPlanMetricsSet::new(),
        };
        Self { source, scan, run: Arc::new(run), properties }
    }

    pub(crate) fn parts(&self) -> (&Join, &Arc<dyn ExecutionPlan>) {
        (&self.run.join, &self.source)
    }
}

impl Run {
    async fn work(
        &self,
        source: Arc<dyn ExecutionPlan>,
        context: Arc<TaskContext>,
        prober: Prober<'_>,
    ) -> Result<()> {
        let spool = || async {
            spool::spool(&self.join, source, &context, self.workers, &self.metrics)
                .await
                .map_err(Arc::new)
        };
        match self.spooled.get_or_init(spool).await.as_ref().map_err(DataFusionError::from)? {
            Spooled::Parts(parts) => parts.join(&prober, &context, self.workers).await,
            Spooled::Whole(shared) => {
                let Some(table) = shared.lock().clone() else {
                    return internal_err!("the join ran twice");
                };
                if let Some(shuffled) = &self.join.shuffled {
                    let mut batches = shuffled.execute(0, context)?;
                    while let Some(batch) = batches.try_next().await? {
                        prober
                            .emit_target_only(&batch, prober.probe(&table, &batch).await?)
                            .await?;
                    }
                }
                while let Some(stripe) = self.join.target.next_stripe() {
                    prober.probe_stripe(&table, &stripe).await?;
                }
                // Only when the last worker finishes is it known which source rows are unmatched.
                if self.finished.fetch_add(1, Ordering::AcqRel) + 1 == self.workers {
                    shared.lock().take();
                    prober.emit_source_only(&table).await?;
                }
                Ok(())
            }
        }
    }
}

impl DisplayAs for MergeJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let name = if format == DisplayFormatType::TreeRender { "" } else { "MergeJoinExec: " };
        write!(f, "{name}on={}", self.run.join.condition)
    }
}

impl ExecutionPlan for MergeJoinExec {
    fn name(&self) -> &str {
        "MergeJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.source, &self.scan]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Ok([source, scan]) = <[_; 2]>::try_from(children) else {
            return internal_err!("MergeJoinExec has two children");
        };
        Ok(Arc::new(Self {
            source,
            scan,
            run: Arc::clone(&self.run),
            properties: Arc::clone(&self.properties),
        }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (run, source) = (Arc::clone(&self.run), Arc::clone(&self.source));
        let (output, mut joined) = mpsc::channel(1);
        let work = async move {
            let prober = Prober {
                join: &run.join,
                batch_size: context.session_config().batch_size(),
                metrics: BaselineMetrics::new(&run.metrics, partition),
                output,
            };
            run.work(source, context, prober).await
        };
        // The join blocks, so it is not spawned as a task. It runs on the write worker's thread,
        // which polls this stream.
        let failure = stream::once(work).filter_map(|result| future::ready(result.err().map(Err)));
        let batches =
            stream::select(stream::poll_fn(move |context| joined.poll_recv(context)), failure);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.run.metrics.clone_inner())
    }
}
