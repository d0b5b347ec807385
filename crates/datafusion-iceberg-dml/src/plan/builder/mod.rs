//! Builds the logical node of a write from DataFusion expressions, independently of SQL.
//!
//! SQL's binder, the keyed upsert and the public [`MergeBuilder`] all end in [`BoundMerge`], so
//! they share one set of checks, one way to type expressions, and one plan.

pub(crate) mod assignments;
mod bound_merge;
mod by_position;
mod changes;
pub(crate) mod evolution;
pub(crate) mod insert;
mod merge_builder;
pub(crate) mod new_columns;
mod target;
mod upsert;
mod upsert_options;

use std::sync::Arc;

pub(crate) use bound_merge::{BoundMerge, refers_to};
pub(crate) use changes::{BoundChanges, ChangeClauses, Chosen};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DFSchemaRef, Result, internal_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::normalize_col_with_schemas_and_ambiguity_check;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, Projection};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
pub use merge_builder::MergeBuilder;
pub(crate) use target::Target;
pub(crate) use upsert::plan_upsert;
pub use upsert_options::{Upsert, UpsertReport};

/// Qualifies the columns of an expression that is evaluated for one row of `schema` at a time.
pub(crate) fn row_expr(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let expr = normalize_col_with_schemas_and_ambiguity_check(expr, &[&[schema]], &[])?;
    let needs_many_rows = |part: &Expr| {
        Ok(matches!(part, Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::Unnest(_)))
    };
    if expr.exists(needs_many_rows)? {
        return plan_err!(
            "an aggregate function, a window function or unnest needs a subquery here: {}",
            expr.human_display()
        );
    }
    Ok(expr)
}

/// Coerces and simplifies `exprs`, by running the session's analyzer over a projection of them.
pub(crate) fn typed(
    state: &SessionState,
    schema: Arc<DFSchema>,
    exprs: Vec<Expr>,
) -> Result<Vec<Expr>> {
    let selected =
        exprs.into_iter().enumerate().map(|(index, expr)| expr.alias(format!("e{index}")));
    let rows = LogicalPlan::EmptyRelation(EmptyRelation {
        produce_one_row: false,
        schema: Arc::clone(&schema),
    });
    let query = LogicalPlan::Projection(Projection::try_new(selected.collect(), Arc::new(rows))?);
    let LogicalPlan::Projection(typed) = analyze(state, query)? else {
        return internal_err!("the analyzer reshaped a projection");
    };
    let simplifier = simplifier(state, schema);
    typed.expr.into_iter().map(|expr| simplifier.simplify(expr.unalias_nested().data)).collect()
}

/// The types that a plan will have once its expressions are coerced.
pub(crate) fn analyzed_schema(state: &SessionState, plan: &LogicalPlan) -> Result<DFSchemaRef> {
    Ok(Arc::clone(analyze(state, plan.clone())?.schema()))
}

fn analyze(state: &SessionState, plan: LogicalPlan) -> Result<LogicalPlan> {
    state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})
}

pub(crate) fn simplifier(state: &SessionState, schema: Arc<DFSchema>) -> ExprSimplifier {
    let context = SimplifyContext::builder()
        .with_schema(schema)
        .with_config_options(Arc::clone(state.config_options()))
        .with_query_execution_start_time(state.execution_props().query_execution_start_time);
    ExprSimplifier::new(context.build())
}
