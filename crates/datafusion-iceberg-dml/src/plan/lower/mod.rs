//! Lowers writes and commands to operators, and leaves all else to the session's own planner.
//!
//! A write's operators bypass the physical optimizer, which could reorder or repartition the rows
//! between them.

mod command;
mod merge;
mod source;
mod witnesses;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use command::CommandExec;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::display::{PlanType, ToStringifiedPlan};
use datafusion::common::format::{ExplainAnalyzeCategories, ExplainFormat};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_err};
use datafusion::datasource::provider_as_source;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{
    Analyze, Explain, LogicalPlan, LogicalPlanBuilder, StringifiedPlan, UNNAMED_TABLE,
};
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::explain::ExplainExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use futures::{TryStreamExt, stream};

use crate::error::unsupported;
use crate::plan::{CommandNode, WriteNode};
use crate::session::StatementContext;

/// Wraps the host's planner, for one statement.
#[derive(Clone, Debug)]
pub(super) struct IcebergPlanner {
    pub(super) inner: Arc<dyn QueryPlanner + Send + Sync>,
}

#[async_trait]
impl QueryPlanner for IcebergPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        state: &SessionState,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let statement = StatementContext::of(state);
        if statement.is_running() {
            return self.lower(plan, state, &statement).await;
        }
        let (state, statement) = statement.new_run(state);
        self.lower(plan, &state, &statement).await
    }
}

impl IcebergPlanner {
    async fn lower(
        &self,
        plan: &LogicalPlan,
        state: &SessionState,
        statement: &StatementContext,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (ours, distributor) = (find_ours(plan)?, &statement.session.distributor);
        match (plan, ours) {
            (LogicalPlan::Explain(explain), _) if !explain.logical_optimization_succeeded => {
                self.inner.create_physical_plan(plan, state).await
            }
            (LogicalPlan::Explain(explain), ours) if ours.is_some() || distributor.is_some() => {
                self.explain(explain, state).await
            }
            (LogicalPlan::Analyze(analyze), Some(_)) => self.analyze(analyze, state).await,
            (_, Some(node)) => {
                let operator = self.lower_node(node, state, statement).await?;
                if is_ours(plan) {
                    return Ok(operator);
                }
                self.inner.create_physical_plan(&replace_with_scan(plan, &operator)?, state).await
            }
            (_, None) => {
                let query = self.query(plan, state, statement).await?;
                match distributor {
                    Some(distributor) => distributor.distribute(query, &state.task_ctx()).await,
                    None => Ok(query),
                }
            }
        }
    }

    async fn lower_node(
        &self,
        node: &LogicalPlan,
        state: &SessionState,
        statement: &StatementContext,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match (WriteNode::of(node), CommandNode::of(node)) {
            (Some(write), _) => self.lower_write(write, state, statement).await,
            (_, Some(command)) => {
                Ok(Arc::new(CommandExec::new(command.clone(), state.clone(), statement.clone())))
            }
            _ => internal_err!("the node is neither a write nor a command"),
        }
    }

    /// Plans a query with the host's planner, without distributing it.
    async fn query(
        &self,
        plan: &LogicalPlan,
        state: &SessionState,
        statement: &StatementContext,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let physical = self.inner.create_physical_plan(plan, state).await?;
        if let Some(distributor) = &statement.session.distributor
            && let Some(state) = distributor.better_state(&physical, state)?
        {
            return self.inner.create_physical_plan(plan, &state).await;
        }
        Ok(physical)
    }

    async fn explain(
        &self,
        explain: &Explain,
        state: &SessionState,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let options = &state.config_options().explain;
        let physical = self.create_physical_plan(&explain.plan, state).await?;
        let physical = displayable(physical.as_ref()).set_show_schema(options.show_schema);
        let logical = |text: String| vec![StringifiedPlan::new(PlanType::FinalLogicalPlan, text)];
        let plans = match explain.explain_format {
            ExplainFormat::PostgresJSON => logical(explain.plan.display_pg_json().to_string()),
            ExplainFormat::Graphviz => logical(explain.plan.display_graphviz().to_string()),
            ExplainFormat::Tree => {
                let tree =
                    physical.set_tree_maximum_render_width(options.tree_maximum_render_width);
                vec![StringifiedPlan::new(
                    PlanType::FinalPhysicalPlan,
                    tree.tree_render().to_string(),
                )]
            }
            ExplainFormat::Indent => {
                let mut plans = Vec::new();
                if !options.physical_plan_only {
                    plans.clone_from(&explain.stringified_plans);
                    plans.push(explain.plan.to_stringified(PlanType::FinalLogicalPlan));
                }
                if !options.logical_plan_only {
                    plans.push(StringifiedPlan::new(
                        PlanType::FinalPhysicalPlan,
                        physical.indent(explain.verbose).to_string(),
                    ));
                }
                plans
            }
        };
        Ok(Arc::new(ExplainExec::new(Arc::clone(explain.schema.inner()), plans, explain.verbose)))
    }

    async fn analyze(
        &self,
        analyze: &Analyze,
        state: &SessionState,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let options = &state.config_options().explain;
        let categories = match &options.analyze_categories {
            ExplainAnalyzeCategories::All => None,
            ExplainAnalyzeCategories::Only(categories) => Some(categories.clone()),
        };
        Ok(Arc::new(AnalyzeExec::new(
            analyze.verbose,
            options.show_statistics,
            options.analyze_level.included_types(),
            categories,
            self.create_physical_plan(&analyze.input, state).await?,
            Arc::clone(analyze.schema.inner()),
        )))
    }
}

fn is_ours(plan: &LogicalPlan) -> bool {
    WriteNode::of(plan).is_some() || CommandNode::of(plan).is_some()
}

/// The write or the command in `plan`, if it has one.
fn find_ours(plan: &LogicalPlan) -> Result<Option<&LogicalPlan>> {
    let mut found = Vec::new();
    plan.apply(|plan| {
        if !is_ours(plan) {
            return Ok(TreeNodeRecursion::Continue);
        }
        found.push(plan);
        Ok(TreeNodeRecursion::Jump)
    })?;
    if found.len() > 1 {
        return unsupported("a plan with several writes or commands");
    }
    Ok(found.pop())
}

/// Replaces the write or command in `plan` by a scan of its result, so that the host's planner can
/// plan the DataFrame operations on top of it.
fn replace_with_scan(plan: &LogicalPlan, write: &Arc<dyn ExecutionPlan>) -> Result<LogicalPlan> {
    let sealed = plan.clone().transform_down(|plan| {
        if !is_ours(&plan) {
            return Ok(Transformed::no(plan));
        }
        let result = WriteResult { schema: write.schema(), write: Arc::clone(write) };
        let table = StreamingTable::try_new(write.schema(), vec![Arc::new(result)])?;
        let scan =
            LogicalPlanBuilder::scan(UNNAMED_TABLE, provider_as_source(Arc::new(table)), None)?;
        let unqualified = scan.schema().columns().into_iter().map(|column| {
            datafusion::logical_expr::Expr::Column(column.clone()).alias(column.name)
        });
        scan.project(unqualified)?.build().map(Transformed::yes)
    })?;
    Ok(sealed.data)
}

#[derive(Debug)]
struct WriteResult {
    schema: SchemaRef,
    write: Arc<dyn ExecutionPlan>,
}

impl PartitionStream for WriteResult {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = stream::iter([self.write.execute(0, context)]).try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), rows))
    }
}
