//! Makes expressions mean what they mean in SQL and in Spark, where DataFusion's operators differ.
//!
//! A query would only show such a difference; a write would make it permanent.

mod arithmetic;
mod file_caches;
mod file_statistics;
mod floats;
mod literals;
mod nested_loop;
mod shield;
mod structs;
mod subqueries;
mod sums;
mod timestamps;
mod uuids;
mod zones;

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
pub(crate) use file_caches::without_file_caches;
pub(crate) use structs::as_member;
pub(crate) use timestamps::{has_nanos, in_nanos, nanos_per_tick, needs_nanos};
#[cfg(feature = "cluster")]
pub(crate) use zones::Labelled;

/// Looks through the wrappers that these rules add, which keep a value's place in SQL's order.
pub(crate) fn unwrapped(expr: &Expr) -> &Expr {
    match expr {
        Expr::ScalarFunction(call)
            if call.func.inner().is::<floats::Normalize>()
                || call.func.inner().is::<shield::Opaque>()
                || call.func.inner().is::<structs::Masked>() =>
        {
            call.args.first().map_or(expr, unwrapped)
        }
        _ => expr,
    }
}

/// The functions that these rules add.
#[cfg(feature = "cluster")]
pub(crate) fn functions() -> Vec<datafusion::logical_expr::ScalarUDF> {
    let others = [
        floats::function(),
        shield::function(),
        structs::function(),
        subqueries::function(),
        sums::function(),
        timestamps::function(),
    ];
    arithmetic::functions().into_iter().chain(others).collect()
}

pub(crate) fn install(mut builder: SessionStateBuilder) -> Result<SessionStateBuilder> {
    let runtime = builder.runtime_env();
    *runtime = runtime.as_deref().map(without_file_caches).transpose()?;
    builder.expr_planners().get_or_insert_default().push(Arc::new(uuids::UuidPlanner));
    let rules = &mut builder.analyzer().get_or_insert_default().rules;
    rules.insert(0, Arc::new(Rule::BeforeCoercion));
    rules.push(Arc::new(Rule::AfterCoercion));
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    rules.insert(0, Arc::new(file_statistics::NoFloatBounds));
    Ok(builder.with_physical_optimizer_rule(Arc::new(nested_loop::NoNestedLoopSpill)))
}

#[derive(Debug)]
enum Rule {
    BeforeCoercion,
    AfterCoercion,
}

impl AnalyzerRule for Rule {
    fn name(&self) -> &str {
        match self {
            Self::BeforeCoercion => "iceberg_subqueries_and_literals",
            Self::AfterCoercion => "iceberg_arithmetic",
        }
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|plan| {
            let plan = match self {
                Self::BeforeCoercion => subqueries::rewrite(map_exprs(plan, |expr, schema| {
                    timestamps::align(uuids::parse(literals::align(expr, schema)?, schema), schema)
                })?)?,
                Self::AfterCoercion => {
                    let plan = map_exprs(plan, |expr, schema| {
                        timestamps::check_coercion(&expr, schema)?;
                        let expr = timestamps::in_session_zone(
                            zones::label(expr, schema),
                            schema,
                            options,
                        );
                        let expr = floats::in_expr(structs::mask(expr, schema)?, schema)?;
                        shield::shield(arithmetic::check(expr, schema)?, schema)
                    })?;
                    sums::check(floats::in_plan(plan)?)?
                }
            };
            Ok(Transformed::yes(plan))
        })?;
        Ok(rewritten.data)
    }
}

/// Rewrites each of a node's expressions from the leaves up.
fn map_exprs(
    plan: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> Result<Expr>,
) -> Result<LogicalPlan> {
    map_roots(plan, |root, schema| {
        Ok(root.transform_up(|expr| rewrite(expr, schema).map(Transformed::yes))?.data)
    })
}

/// Rewrites each of a node's expressions, keeping the names of its output.
fn map_roots(
    plan: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> Result<Expr>,
) -> Result<LogicalPlan> {
    if matches!(plan, LogicalPlan::TableScan(_)) {
        return Ok(plan);
    }
    let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
    let plan = plan.map_expressions(|root| {
        let name = names.save(&root);
        Ok(Transformed::yes(name.restore(rewrite(root, &schema)?)))
    })?;
    plan.data.recompute_schema()
}
