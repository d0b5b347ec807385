//! When DataFusion merges equal aggregates over grouping sets, it loses the column that numbers the
//! sets. When it merges equal window functions, it leaves one in a projection, which cannot run it.
//!
//! We know of no upstream report.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::LogicalRule;
use crate::expr::plans::any_node;

/// Skips the rule for a plan that has such calls.
pub(crate) fn keep_apart(plan: LogicalPlan, rule: LogicalRule) -> Result<Transformed<LogicalPlan>> {
    let has_them = |node: &LogicalPlan| {
        let mut calls = Vec::new();
        if let LogicalPlan::Aggregate(node) = node
            && matches!(node.group_expr[..], [Expr::GroupingSet(_)])
        {
            calls.extend(&node.aggr_expr);
        }
        let mut below = node;
        while let LogicalPlan::Window(window) = below {
            calls.extend(&window.window_expr);
            below = &window.input;
        }
        let calls = Vec::from_iter(calls.into_iter().map(|call| call.clone().unalias()));
        Ok((1..calls.len()).any(|at| calls[..at].contains(&calls[at])))
    };
    if any_node(&plan, has_them)? { Ok(Transformed::no(plan)) } else { rule(plan) }
}
