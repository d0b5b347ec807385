//! Refuses the forms of pipe operators (`|>`) that DataFusion's planner gets wrong.

use datafusion::common::Result;
use datafusion::sql::sqlparser::ast::{
    Distinct, Expr, Function, Join, JoinConstraint, JoinOperator, PipeOperator, Query, SelectItem,
    SetExpr, TableFactor, Value, WindowType,
};

use super::visit::has_expr;
use crate::error::refuse;

pub(super) fn check(query: &Query) -> Result<()> {
    // It would replace the order that picks the rows.
    if let Some(PipeOperator::OrderBy { .. }) = query.pipe_operators.first() {
        refuse("|> ORDER BY", &[(is_distinct_on(&query.body), "DISTINCT ON directly before it")])?;
    }
    query.pipe_operators.iter().try_for_each(check_operator)
}

fn check_operator(operator: &PipeOperator) -> Result<()> {
    refuse("a pipe operator", &[(names_a_window(operator), "a named window")])?;
    match operator {
        PipeOperator::Aggregate { full_table_exprs, group_by_expr } => {
            let mut orders = full_table_exprs.iter().chain(group_by_expr).map(|it| it.order_by);
            let clauses = [
                (group_by_expr.iter().any(|key| has_position(&key.expr.expr)), "a position"),
                (orders.any(|it| it.asc.or(it.nulls_first).is_some()), "ASC, DESC or NULLS"),
            ];
            refuse("|> AGGREGATE", &clauses)
        }
        PipeOperator::OrderBy { exprs } => {
            let mut keys = exprs.iter().map(|key| &key.expr);
            let is_wrapped = keys.any(|key| matches!(key, Expr::Nested(_)) && has_position(key));
            refuse("|> ORDER BY", &[(is_wrapped, "a position in parentheses")])
        }
        PipeOperator::Select { exprs } | PipeOperator::Extend { exprs } => {
            let is_altered = exprs.iter().any(|item| match item {
                SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
                    options.opt_replace.is_some() || options.opt_ilike.is_some()
                }
                _ => false,
            });
            refuse("a pipe operator", &[(is_altered, "* REPLACE or * ILIKE")])
        }
        PipeOperator::Join(join) => {
            refuse("a |> JOIN that is not inner", &[(shares_keys(join), "USING or NATURAL")])
        }
        _ => Ok(()),
    }
}

fn is_distinct_on(body: &SetExpr) -> bool {
    match body {
        SetExpr::Select(select) => matches!(select.distinct, Some(Distinct::On(_))),
        SetExpr::Query(query) => is_distinct_on(&query.body),
        _ => false,
    }
}

fn names_a_window(operator: &PipeOperator) -> bool {
    has_expr(operator, &|expr| match expr {
        Expr::Function(Function { over: Some(WindowType::WindowSpec(window)), .. }) => {
            window.window_name.is_some()
        }
        Expr::Function(call) => call.over.is_some(),
        _ => false,
    })
}

fn has_position(key: &Expr) -> bool {
    match key {
        Expr::Value(literal) => matches!(literal.value, Value::Number(..)),
        Expr::Nested(inner) => has_position(inner),
        Expr::Tuple(keys) => keys.iter().any(has_position),
        Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => {
            sets.iter().flatten().any(has_position)
        }
        _ => false,
    }
}

/// Whether `join`, or one within it, has USING or NATURAL and is not an inner join.
fn shares_keys(join: &Join) -> bool {
    use JoinOperator::*;
    let shares = match &join.join_operator {
        Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on) | Semi(on)
        | LeftSemi(on) | RightSemi(on) | Anti(on) | LeftAnti(on) | RightAnti(on) => {
            matches!(on, JoinConstraint::Using(_) | JoinConstraint::Natural)
        }
        _ => false,
    };
    shares || nests_shared_keys(&join.relation)
}

fn nests_shared_keys(factor: &TableFactor) -> bool {
    let TableFactor::NestedJoin { table_with_joins: nested, .. } = factor else { return false };
    nests_shared_keys(&nested.relation) || nested.joins.iter().any(shares_keys)
}
