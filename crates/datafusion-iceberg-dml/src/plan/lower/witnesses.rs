//! Finds the test for a changed row in a MERGE, whose comparisons the join can use as
//! [witnesses](Witnesses).

use std::collections::HashSet;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{split_binary, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_expr::create_physical_expr;

use crate::exec::join::{Witness, Witnesses};
use crate::exec::rows::HEADER;
use crate::expr::upsert_checks::Differs;
use crate::expr::wrapper::unwrapped;
use crate::plan::{Action, Clause, Merge, Side};

/// `joined` is the join's output, in which the header is followed by `scanned` target columns.
pub(super) fn witnesses(
    state: &SessionState,
    merge: &Merge,
    clauses: &[Clause],
    joined: &DFSchema,
    scanned: usize,
) -> Result<Witnesses> {
    let scan_index = |column: &Column| {
        let index = joined.maybe_index_of_column(column)?.checked_sub(HEADER)?;
        (index < scanned).then_some(index)
    };
    // All terms must be plain comparisons, since anything else might fail if it were evaluated
    // where a spared column would have settled the test.
    let as_test = |condition| {
        let terms = split_binary(condition, Operator::Or).into_iter();
        let terms = terms.map(|term| match compared(term)?.map(scan_index) {
            [Some(column), None] | [None, Some(column)] => Some((column, term)),
            _ => None,
        });
        Some((condition, terms.collect::<Option<Vec<_>>>().filter(|terms| terms.len() > 1)?))
    };
    let matched = clauses.iter().filter(|clause| clause.side == Side::Matched);
    let Some((test, mut terms)) = matched.flat_map(conjuncts).find_map(as_test) else {
        return Ok(Witnesses::default());
    };

    let on = merge.keys.iter().map(|key| &key.target).chain(&merge.residual);
    let others = clauses.iter().flat_map(|clause| conjuncts(clause).chain(values(clause)));
    let others = on.chain(others).filter(|expr| !std::ptr::eq(*expr, test));
    let needed: HashSet<usize> =
        others.flat_map(Expr::column_refs).filter_map(scan_index).collect();
    let is_spared = Vec::from_iter((0..scanned).map(|column| !needed.contains(&column)));
    if is_spared.iter().filter(|is_spared| **is_spared).count() < 2 {
        return Ok(Witnesses::default());
    }
    // A timestamp is the likeliest to change in every row, and a fixed width the cheapest to read.
    terms.sort_by_key(|(column, _)| {
        let of = joined.field(HEADER + column).data_type();
        (!matches!(of, DataType::Timestamp(..)), of.is_nested(), !of.is_primitive())
    });
    let candidates = terms.into_iter().map(|(column, term)| {
        let comparison = create_physical_expr(term, joined, state.execution_props())?;
        Ok(Witness { column, comparison })
    });
    Ok(Witnesses::new(candidates.collect::<Result<_>>()?, is_spared))
}

fn conjuncts(clause: &Clause) -> impl Iterator<Item = &Expr> {
    clause.condition.iter().flat_map(split_conjunction)
}

fn values(clause: &Clause) -> Vec<&Expr> {
    match &clause.action {
        Action::Insert(values) => values.iter().collect(),
        Action::Update(values) => values.iter().flatten().collect(),
        Action::Delete => Vec::new(),
    }
}

/// The two columns of `term`, if it only asks whether they differ.
fn compared(term: &Expr) -> Option<[&Column; 2]> {
    let (left, right) = match term {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::NotEq | Operator::IsDistinctFrom,
            right,
        }) => (left.as_ref(), right.as_ref()),
        Expr::ScalarFunction(call) if call.func.inner().is::<Differs>() => {
            (call.args.first()?, call.args.get(1)?)
        }
        _ => return None,
    };
    Some([unwrapped(left).try_as_col()?, unwrapped(right).try_as_col()?])
}
