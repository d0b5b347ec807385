//! Lets DataFusion's hash join, which runs the joins of queries and sources, spill.
//!
//! The build side is read first. If it fits in memory, DataFusion joins it as usual. Otherwise both
//! sides are divided on disk (`parts`), and DataFusion joins one pair of parts at a time (`spilled`).

mod given;
mod parts;
mod spilled;

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DataFusionError, JoinSide, Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet, SpillMetrics};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
    execute_stream,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use given::{Rows, given, unaccounted};
use parts::{Divider, table_bytes};
use spilled::{Spilled, is_chunked_by};

use super::memory::{JOIN_TABLES, Share};
use super::spill::Store;

type Plan = Arc<dyn ExecutionPlan>;
type Building = Shared<BoxFuture<'static, Result<Arc<BuildSide>, Arc<DataFusionError>>>>;

/// Must be the last rule, since no other knows that the operator is a join.
#[derive(Debug)]
pub(crate) struct SpillJoins;

impl PhysicalOptimizerRule for SpillJoins {
    fn name(&self) -> &str {
        "iceberg_spilling_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let wrapped = plan.transform_up(|node| match node.downcast_ref::<HashJoinExec>() {
            // In a null-aware join, one row can decide for all keys.
            Some(join) if !join.null_aware => {
                Ok(Transformed::yes(SpillingJoinExec::plan(join.builder().build()?)))
            }
            _ => Ok(Transformed::no(node)),
        })?;
        Ok(wrapped.data)
    }
}

struct SpillingJoinExec {
    join: Arc<HashJoinExec>,
    /// The build side, if all partitions have the same.
    broadcast: OnceLock<Building>,
    spills: ExecutionPlanMetricsSet,
}

enum BuildSide {
    /// The join that has the rows, and the memory for its table.
    Held {
        join: Plan,
        _memory: Share,
    },
    Divided(Arc<Store<usize>>),
}

impl SpillingJoinExec {
    fn plan(join: HashJoinExec) -> Plan {
        let (broadcast, spills) = Default::default();
        Arc::new(Self { join: Arc::new(join), broadcast, spills })
    }

    fn is_broadcast(&self) -> bool {
        *self.join.partition_mode() == PartitionMode::CollectLeft
    }

    fn divider(&self, partition: usize, context: &Arc<TaskContext>) -> Divider {
        Divider {
            join: Arc::clone(&self.join),
            context: Arc::clone(context),
            ways: self.join.right().output_partitioning().partition_count(),
            metrics: SpillMetrics::new(&self.spills, partition),
        }
    }

    /// Reads a `partition` of the build side, for the `probed` partitions of the other.
    fn build(&self, partition: usize, probed: Vec<usize>, divider: Divider) -> Building {
        let read = async move {
            let Divider { join, context, ways, .. } = &divider;
            let mut memory = Share::new("Hash join", context, JOIN_TABLES, ways / probed.len());
            let mut rows = join.left().execute(partition, Arc::clone(context))?;
            let mut held = Vec::new();
            while let Some(batch) = rows.try_next().await? {
                let fits = memory.try_grow(table_bytes(&batch));
                held.push(Ok(batch));
                if !fits {
                    memory.free();
                    let all = stream::iter(held).chain(rows).boxed();
                    let parts = divider.divide(all, JoinSide::Left, 0).await?;
                    return Ok(Arc::new(BuildSide::Divided(Arc::new(parts))));
                }
            }
            let probe = |partition| -> Rows {
                let (plan, context) = (Arc::clone(join.right()), Arc::clone(context));
                async move { plan.execute(partition, context) }.try_flatten_stream().boxed()
            };
            let (probes, order) = (probed.into_iter().map(probe), probe_order(join));
            let sides = vec![
                given(join.left().schema(), [stream::iter(held).boxed()], None)?,
                given(join.right().schema(), probes, order)?,
            ];
            let join = join.builder().with_new_children(sides)?.build_exec()?;
            Ok(Arc::new(BuildSide::Held { join, _memory: memory }))
        };
        read.map(|side: Result<_>| side.map_err(Arc::new)).boxed().shared()
    }
}

/// Not `output_ordering`, which a series leaves empty although the optimizer knows its order.
fn probe_order(join: &HashJoinExec) -> Option<LexOrdering> {
    join.right().equivalence_properties().output_ordering()
}

impl fmt::Debug for SpillingJoinExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SpillingJoinExec").field(&self.join).finish()
    }
}

impl DisplayAs for SpillingJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.join.fmt_as(format, f)
    }
}

impl ExecutionPlan for SpillingJoinExec {
    fn name(&self) -> &str {
        self.join.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.join.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.join.children()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Self::plan(self.join.builder().reset_state().with_new_children(children)?.build()?))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (divider, is_broadcast) = (self.divider(partition, &context), self.is_broadcast());
        let building = if is_broadcast {
            let start = || self.build(0, (0..divider.ways).collect(), divider.clone());
            self.broadcast.get_or_init(start).clone()
        } else {
            self.build(partition, vec![partition], divider.clone())
        };
        let start = async move {
            let side = building.await.map_err(DataFusionError::Shared)?;
            let build = match side.as_ref() {
                BuildSide::Held { join, .. } => {
                    let nth = if is_broadcast { partition } else { 0 };
                    let rows = join.execute(nth, unaccounted(&context))?;
                    // The closure keeps the reservation for as long as the rows come.
                    return Ok(rows.inspect(move |_| _ = &side).boxed());
                }
                BuildSide::Divided(parts) => Arc::clone(parts),
            };
            let (probe, of) = (divider.join.right(), *divider.join.join_type());
            // Whether a build row has a match depends on all partitions, so one takes them all.
            let probe = match (is_broadcast && !is_chunked_by(of, JoinSide::Right), partition) {
                (true, 0) => execute_stream(Arc::clone(probe), context)?,
                (true, _) => return Ok(stream::empty().boxed()),
                (false, _) => probe.execute(partition, context)?,
            };
            Spilled::start(divider, build, probe)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), start.try_flatten_stream())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let mut all = self.spills.clone_inner();
        self.join.metrics()?.iter().for_each(|metric| all.push(Arc::clone(metric)));
        Some(all)
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        self.join.partition_statistics(partition)
    }
}
