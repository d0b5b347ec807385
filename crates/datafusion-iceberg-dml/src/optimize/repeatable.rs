//! Tells whether a plan gives the same rows each time that it runs.

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::functions_table::generate_series::GenerateSeriesTable;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Distinct, Expr, ExprSchemable, LogicalPlan, TableScan, WindowFrameBound, WindowFrameUnits,
};

use super::shared::is_marked;
use crate::catalog::{ChangelogTable, IcebergTable, MetadataProvider};
use crate::expr::plans::{columns, is_volatile};
use crate::source::text::TextTable;
use crate::source::{BatchTable, TypedTable};

/// Whether the table can be read twice. A stream, a pipe or an unknown provider may not be.
pub(crate) fn is_stored(scan: &TableScan) -> bool {
    let is_known = |table: &dyn TableProvider| {
        table.is::<IcebergTable>()
            || table.is::<MetadataProvider>()
            || table.is::<ChangelogTable>()
            || table.is::<ListingTable>()
            || table.is::<TypedTable>()
            || table.is::<TextTable>()
            || table.is::<MemTable>()
            || table.downcast_ref::<BatchTable>().is_some_and(|it| it.source.is_fixed())
            || table.is::<GenerateSeriesTable>()
            || table.is::<CteWorkTable>()
    };
    source_as_provider(&scan.source).is_ok_and(|table| is_known(table.as_ref()))
}

/// Whether two copies of `plan` within one statement are sure to give the same rows.
///
/// They may not if the plan is volatile, or depends on the order in which rows arrive: a LIMIT or a
/// `row_number` among ties, `first_value`, a sum of floats.
pub(super) fn is_repeatable(plan: &LogicalPlan) -> Result<bool> {
    let mut is_sure = true;
    plan.apply_with_subqueries(|node| {
        if is_marked(node) {
            return Ok(TreeNodeRecursion::Jump);
        }
        is_sure = !is_volatile(node)
            && match node {
                LogicalPlan::TableScan(scan) => is_stored(scan),
                LogicalPlan::Limit(limit) => {
                    limit.input.schema().fields().is_empty() || has_no_ties(&limit.input)
                }
                LogicalPlan::Sort(sort) => sort.fetch.is_none(),
                LogicalPlan::Aggregate(it) => it.aggr_expr.iter().all(|call| is_exact(call, node)),
                LogicalPlan::Window(it) => it.window_expr.iter().all(|call| is_exact(call, node)),
                LogicalPlan::Distinct(Distinct::On(_)) | LogicalPlan::Extension(_) => false,
                _ => true,
            };
        Ok(if is_sure { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    })?;
    Ok(is_sure)
}

/// Whether `plan` is sorted by all its columns, so that rows which tie are equal.
fn has_no_ties(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Sort(sort) => {
            columns(plan).iter().all(|column| sort.expr.iter().any(|key| key.expr == *column))
        }
        LogicalPlan::Projection(select) => has_no_ties(&select.input),
        _ => false,
    }
}

/// Whether an aggregate or a window function of `node` is independent of the order of rows.
fn is_exact(call: &Expr, node: &LogicalPlan) -> bool {
    let is_order_free = |name: &str, arguments: &[Expr]| match name {
        "count" | "min" | "max" | "bool_and" | "bool_or" | "grouping" => true,
        "sum" | "avg" => {
            let schema = merge_schema(&node.inputs());
            let is_whole = |of: DataType| of.is_decimal() || (of.is_integer() && name == "sum");
            arguments.iter().all(|it| it.get_type(&schema).is_ok_and(is_whole))
        }
        _ => false,
    };
    match call {
        Expr::Alias(alias) => is_exact(&alias.expr, node),
        Expr::AggregateFunction(call) => is_order_free(call.func.name(), &call.params.args),
        Expr::WindowFunction(call) => {
            let frame = &call.params.window_frame;
            let is_whole_partition = frame.start_bound.is_unbounded()
                && matches!(&frame.end_bound, end @ WindowFrameBound::Following(_) if end.is_unbounded());
            let has_all_peers = frame.units != WindowFrameUnits::Rows || is_whole_partition;
            matches!(call.fun.name(), "rank" | "dense_rank")
                || (has_all_peers && is_order_free(call.fun.name(), &call.params.args))
        }
        _ => false,
    }
}
