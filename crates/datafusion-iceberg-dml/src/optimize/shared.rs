//! Runs a part of a plan once, though the plan has several copies of it.
//!
//! A logical plan is a tree, so a CTE that is named twice is copied, and so are the rows that a
//! subquery is joined back to. Where the copies could disagree, [`once`] marks the original with an
//! alias of a unique name, which is harmless to any other rule. The analyzer's last rule replaces
//! the copies by scans of one [`SharedTable`], whose rows are kept for all of them.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{Result, TableReference, internal_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, SubqueryAlias, TableType};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_plan::ExecutionPlan;

use super::repeatable::is_repeatable;
use crate::exec::spill::{SharedRows, SharedRowsExec};
use crate::expr::names::Names;
use crate::expr::plans::{any_node, nullable, renamed};
use crate::expr::references::outer_references;
use crate::session::{RunId, StatementContext};

const MARK: &str = "once";

/// A mark outlives its statement in a view, so these are unique within the process.
static MARKS: LazyLock<Names> = LazyLock::new(Names::default);

/// A form of `plan` that is safe to copy: itself if two runs of it agree, and else a marked one.
///
/// `None` if there is no such form, because its rows also differ for each outer row or for each
/// step of a recursion, and so cannot be kept.
pub(crate) fn once(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    if is_repeatable(plan)? {
        return Ok(Some(plan.clone()));
    } else if !outer_references(plan)?.is_empty() || reads_outer_recursion(plan)? {
        return Ok(None);
    }
    // Nothing may use the mark as a qualifier, so that it can be renewed.
    let marked = aliased(aliased(plan.clone(), MARKS.next(MARK))?, "__shared".into())?;
    renamed(marked, &plan.schema().columns()).map(Some)
}

/// Gives new marks to the plan of a view, so that each use of the view runs on its own.
pub(crate) fn renewed(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !any_node(&plan, |node| Ok(is_marked(node)))? {
        return Ok(plan);
    }
    let mut renewals = HashMap::new();
    let renewed = plan.transform_up_with_subqueries(|node| {
        let Some(SubqueryAlias { input, alias, .. }) = as_mark(&node) else {
            return Ok(Transformed::no(node));
        };
        let name = renewals.entry(alias.clone()).or_insert_with(|| MARKS.next(MARK));
        aliased(input.as_ref().clone(), name.clone()).map(Transformed::yes)
    })?;
    Ok(renewed.data)
}

pub(super) fn is_marked(node: &LogicalPlan) -> bool {
    as_mark(node).is_some()
}

fn as_mark(node: &LogicalPlan) -> Option<&SubqueryAlias> {
    match node {
        LogicalPlan::SubqueryAlias(it) if Names::is_of(it.alias.table(), MARK) => Some(it),
        _ => None,
    }
}

fn aliased(plan: LogicalPlan, name: String) -> Result<LogicalPlan> {
    LogicalPlanBuilder::from(plan).alias(TableReference::bare(name))?.build()
}

/// Whether `plan` reads the previous step of a recursive query that encloses it.
pub(super) fn reads_outer_recursion(plan: &LogicalPlan) -> Result<bool> {
    let mut own = Vec::new();
    any_node(plan, |node| {
        Ok(match node {
            LogicalPlan::RecursiveQuery(query) => {
                own.push(query.name.clone());
                false
            }
            LogicalPlan::TableScan(scan) => source_as_provider(&scan.source).is_ok_and(|table| {
                table
                    .downcast_ref::<CteWorkTable>()
                    .is_some_and(|it| own.iter().all(|name| name != it.name()))
            }),
            _ => false,
        })
    })
}

/// The provider of each scan in `plan`.
pub(crate) fn scanned_tables(plan: &LogicalPlan) -> Result<Vec<Arc<dyn TableProvider>>> {
    let mut tables = Vec::new();
    each_node(plan, &mut |node| {
        if let LogicalPlan::TableScan(scan) = node {
            tables.extend(source_as_provider(&scan.source));
        }
    })?;
    Ok(tables)
}

/// Calls `visit` for each node of `plan`, of its subqueries and of the plans that it shares.
pub(crate) fn each_node(plan: &LogicalPlan, visit: &mut dyn FnMut(&LogicalPlan)) -> Result<()> {
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Ok(table) = source_as_provider(&scan.source)
            && let Some(shared) = table.downcast_ref::<SharedTable>()
        {
            each_node(&shared.plan, visit)?;
        } else {
            visit(node);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

/// Replaces each marked plan that would run more than once by a scan of a [`SharedTable`].
#[derive(Debug)]
pub(super) struct ShareMarked;

impl AnalyzerRule for ShareMarked {
    fn name(&self) -> &str {
        "iceberg_shared_rows"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let (mut copies, mut is_recursive) = (HashMap::<_, usize>::new(), false);
        plan.apply_with_subqueries(|node| {
            is_recursive |= matches!(node, LogicalPlan::RecursiveQuery(_));
            let Some(mark) = as_mark(node) else { return Ok(TreeNodeRecursion::Continue) };
            let count = copies.entry(mark.alias.clone()).or_default();
            *count += 1;
            // What lies within a further copy never runs.
            Ok(if *count > 1 { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
        })?;
        copies.retain(|_, count| *count > 1 || is_recursive);
        if copies.is_empty() {
            return Ok(plan);
        }
        let mut tables = HashMap::new();
        let shared = plan.transform_up_with_subqueries(|node| {
            let Some(mark) = as_mark(&node).filter(|it| copies.contains_key(&it.alias)) else {
                return Ok(Transformed::no(node));
            };
            let table = tables.entry(mark.alias.clone()).or_insert_with(|| {
                let (plan, runs) = (mark.input.as_ref().clone(), Default::default());
                provider_as_source(Arc::new(SharedTable { plan, runs }))
            });
            let scan = LogicalPlanBuilder::scan(mark.alias.clone(), Arc::clone(table), None)?;
            scan.build().map(Transformed::yes)
        })?;
        Ok(shared.data)
    }
}

/// The rows of an analyzed plan, computed once in each run of a statement.
#[derive(Debug)]
struct SharedTable {
    plan: LogicalPlan,
    /// The rows of each run that is still going on.
    runs: tokio::sync::Mutex<Vec<(RunId, Weak<SharedRows>)>>,
}

#[async_trait]
impl TableProvider for SharedTable {
    fn schema(&self) -> SchemaRef {
        nullable(self.plan.schema().as_arrow())
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(state) = session.as_any().downcast_ref::<SessionState>() else {
            return internal_err!("shared rows are planned without a SessionState");
        };
        let (run, mut runs) = (StatementContext::of(state).run_id(), self.runs.lock().await);
        runs.retain(|(_, rows)| rows.strong_count() > 0);
        let rows = match runs.iter().find(|it| it.0 == run).and_then(|it| it.1.upgrade()) {
            Some(rows) => rows,
            None => {
                let plan = state.optimizer().optimize(self.plan.clone(), state, |_, _| {})?;
                let plan = state.query_planner().create_physical_plan(&plan, state).await?;
                let rows = Arc::new(SharedRows::new(plan));
                runs.push((run, Arc::downgrade(&rows)));
                rows
            }
        };
        Ok(Arc::new(SharedRowsExec::new(rows, projection.cloned())?))
    }
}
