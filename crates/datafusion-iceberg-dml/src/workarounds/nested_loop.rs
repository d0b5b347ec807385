//! Keeps DataFusion's nested loop join from spilling.
//!
//! When it spills it runs its left input again, and can repeat or lose the unmatched rows of an
//! outer or anti join. Running out of memory is the lesser harm. So the join gets a context without
//! a disk, and its inputs get the disk back.
//!
//! Upstream:
//! - <https://github.com/apache/datafusion/issues/22641>
//! - <https://github.com/apache/datafusion/issues/24676>
//! - <https://github.com/apache/datafusion/issues/24745>

use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, internal_err};
use datafusion::execution::disk_manager::{DiskManager, DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

#[derive(Debug)]
pub(super) struct NoNestedLoopSpill;

impl PhysicalOptimizerRule for NoNestedLoopSpill {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let wrap = |plan: Arc<dyn ExecutionPlan>| {
            if plan.is::<NestedLoopJoinExec>() {
                let input = |input| Ok(Transformed::yes(DiskExec::plan(input, true)));
                Ok(Transformed::yes(DiskExec::plan(plan.map_children(input)?.data, false)))
            } else {
                Ok(Transformed::no(plan))
            }
        };
        Ok(plan.transform_up(wrap)?.data)
    }

    fn name(&self) -> &str {
        "iceberg_no_nested_loop_spill"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Debug)]
struct DiskExec {
    input: Arc<dyn ExecutionPlan>,
    may_spill: bool,
}

/// The statement's own disk manager, as an extension of the configuration.
struct HiddenDisk(Arc<DiskManager>);

impl DiskExec {
    fn plan(input: Arc<dyn ExecutionPlan>, may_spill: bool) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self { input, may_spill })
    }
}

impl DisplayAs for DiskExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format == DisplayFormatType::TreeRender { Ok(()) } else { f.write_str(self.name()) }
    }
}

impl ExecutionPlan for DiskExec {
    fn name(&self) -> &str {
        if self.may_spill { "MaySpillExec" } else { "NoSpillExec" }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Ok([input]) = <[_; 1]>::try_from(children) else {
            return internal_err!("{} has one child", self.name());
        };
        Ok(Self::plan(input, self.may_spill))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let mut config = context.session_config().clone();
        let own = || Arc::new(HiddenDisk(Arc::clone(&context.runtime_env().disk_manager)));
        let hidden = config.get_extension().unwrap_or_else(own);
        let disk_manager = if self.may_spill {
            Arc::clone(&hidden.0)
        } else {
            Arc::new(DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled).build()?)
        };
        config.set_extension(hidden);
        let runtime = RuntimeEnv { disk_manager, ..context.runtime_env().as_ref().clone() };
        let context = TaskContext::new(
            context.task_id(),
            context.session_id(),
            config,
            context.scalar_functions().clone(),
            context.higher_order_functions().clone(),
            context.aggregate_functions().clone(),
            context.window_functions().clone(),
            Arc::new(runtime),
        );
        self.input.execute(partition, Arc::new(context))
    }
}
