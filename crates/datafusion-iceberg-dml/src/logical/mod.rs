//! A write, bound and typed.

mod counters;
mod merge;
mod node;

pub(crate) use counters::{Counter, Counters, SKIPPED, result_schema};
use datafusion::logical_expr::{Expr, Subquery};
pub(crate) use merge::{Action, Clause, Command, JoinKey, Merge, Side};
pub(crate) use node::{Replaces, Write, WriteNode};

pub(crate) fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&test.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        Expr::SetComparison(test) => Some(&test.subquery),
        _ => None,
    }
}
