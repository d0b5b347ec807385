//! Expressions of our own, such as assignment to a column, partition transforms and pruning
//! filters, and helpers that build and search expressions and plans.

pub(crate) mod assign;
pub(crate) mod built_in;
pub(crate) mod mended;
pub(crate) mod names;
pub(crate) mod nanoseconds;
pub(crate) mod operation;
pub(crate) mod plans;
pub(crate) mod pruning;
pub(crate) mod references;
pub(crate) mod sequences;
pub(crate) mod transforms;
pub(crate) mod types;
pub(crate) mod upsert_checks;
pub(crate) mod uuid_text;
pub(crate) mod uuids;
pub(crate) mod wrapper;

use datafusion::common::tree_node::TreeNode;
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::logical_expr::{Expr, Operator, Subquery};

/// A longer chain is built as a balanced tree, because expressions are processed recursively.
pub(crate) const LONGEST_UNBALANCED: usize = 40;

/// The functions whose arguments must agree in type.
const CHOOSING_FUNCTIONS: [&str; 7] =
    ["coalesce", "nvl", "nvl2", "nullif", "greatest", "least", "make_array"];

/// The operands of `expr` that type coercion converts to a common type.
pub(crate) fn operands(expr: &mut Expr) -> Vec<&mut Expr> {
    match expr {
        Expr::BinaryExpr(binary) if binary.op != Operator::StringConcat => {
            vec![&mut binary.left, &mut binary.right]
        }
        Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
        Expr::InList(list) => [list.expr.as_mut()].into_iter().chain(&mut list.list).collect(),
        Expr::Case(case) => case
            .when_then_expr
            .iter_mut()
            .map(|(_, then)| then.as_mut())
            .chain(case.else_expr.as_deref_mut())
            .collect(),
        Expr::ScalarFunction(call) if CHOOSING_FUNCTIONS.contains(&call.name()) => {
            // `nvl2` only tests its first argument.
            let first = usize::from(call.name() == "nvl2");
            call.args.iter_mut().skip(first).collect()
        }
        _ => Vec::new(),
    }
}

/// If `expr` is a `get_field` call: the struct or map, and the path of field names.
pub(crate) fn as_member(expr: &Expr) -> Option<(&Expr, &[Expr])> {
    match expr {
        Expr::ScalarFunction(call) if call.func.inner().is::<GetFieldFunc>() => {
            call.args.split_first()
        }
        _ => None,
    }
}

pub(crate) fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&test.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        Expr::SetComparison(test) => Some(&test.subquery),
        _ => None,
    }
}

pub(crate) fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|part| Ok(subquery_of(part).is_some())).unwrap_or(true)
}

/// Joins `terms` with AND. Unlike DataFusion's function, this keeps a long chain shallow.
pub(crate) fn conjunction(terms: impl IntoIterator<Item = Expr>) -> Option<Expr> {
    chain(terms.into_iter().collect(), &Expr::and)
}

/// Combines `terms` in order: left-deep for a short chain, and split in halves for a long one.
pub(crate) fn chain<T>(mut terms: Vec<T>, join: &impl Fn(T, T) -> T) -> Option<T> {
    if terms.len() <= LONGEST_UNBALANCED {
        return terms.into_iter().reduce(join);
    }
    let right = terms.split_off(terms.len() / 2);
    Some(join(chain(terms, join)?, chain(right, join)?))
}
