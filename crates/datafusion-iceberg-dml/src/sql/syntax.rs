//! Mends the syntax tree where the parser or DataFusion would change a statement's meaning.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, ExactNumberInfo, Expr, Query, Select, TableFactor,
    UnaryOperator, Value, VisitMut, VisitorMut,
};

use crate::error::refuse;

pub(super) fn visit(
    statement: &mut Statement,
    visitor: &mut impl VisitorMut<Break = DataFusionError>,
) -> Result<()> {
    let flow = match statement {
        Statement::Statement(statement) => statement.visit(visitor),
        Statement::Explain(explain) => return visit(&mut explain.statement, visitor),
        Statement::CopyTo(copy) => match &mut copy.source {
            CopyToSource::Query(query) => query.visit(visitor),
            CopyToSource::Relation(_) => ControlFlow::Continue(()),
        },
        Statement::CreateExternalTable(_) | Statement::Reset(_) => ControlFlow::Continue(()),
    };
    flow.break_value().map_or(Ok(()), Err)
}

pub(super) struct Mend;

impl VisitorMut for Mend {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        let clauses = [
            (!query.locks.is_empty(), "a lock clause"),
            (query.fetch.is_some(), "FETCH"),
            (query.settings.is_some(), "SETTINGS"),
            (query.for_clause.is_some() || query.format_clause.is_some(), "an output format"),
        ];
        flow(refuse("a query", &clauses))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        let clauses = [
            (select.prewhere.is_some(), "PREWHERE"),
            (!select.connect_by.is_empty(), "CONNECT BY"),
            (select.exclude.is_some(), "EXCLUDE"),
        ];
        flow(refuse("SELECT", &clauses))
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Self::Break> {
        flow(match factor {
            TableFactor::Table {
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                sample,
                index_hints,
                ..
            } => refuse(
                "a table",
                &[
                    (version.is_some(), "time travel"),
                    (sample.is_some(), "TABLESAMPLE"),
                    (!partitions.is_empty(), "PARTITION"),
                    (*with_ordinality, "ORDINALITY"),
                    (json_path.is_some(), "a JSON path"),
                    (!with_hints.is_empty() || !index_hints.is_empty(), "hints"),
                ],
            ),
            TableFactor::Derived { sample, .. } => {
                refuse("a subquery", &[(sample.is_some(), "TABLESAMPLE")])
            }
            _ => Ok(()),
        })
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        if let Some(decimal) = exact_number(expr) {
            *expr = decimal;
        }
        *expr = reassociate(std::mem::replace(expr, Expr::value(Value::Null)));
        ControlFlow::Continue(())
    }
}

fn flow(result: Result<()>) -> ControlFlow<DataFusionError> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

/// A number with more digits than a bigint or a double holds, as a decimal.
fn exact_number(expr: &Expr) -> Option<Expr> {
    let Expr::Value(value) = expr else { return None };
    let Value::Number(text, _) = &value.value else { return None };
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let (whole, significant) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    let as_double = text.parse::<f64>().ok()?.to_string();
    let fits = text.parse::<u64>().is_ok()
        || as_double.trim_start_matches('0')
            == format!("{whole}.{significant}").trim_end_matches('.');
    let precision = whole.len() + fraction.len();
    (!fits && precision <= 38 && !text.contains(['e', 'E'])).then(|| Expr::Cast {
        kind: CastKind::Cast,
        expr: Box::new(Expr::value(Value::SingleQuotedString(text.clone()))),
        data_type: DataType::Decimal(ExactNumberInfo::PrecisionAndScale(
            precision as u64,
            fraction.len() as i64,
        )),
        array: false,
        format: None,
    })
}

/// The parser reads `a IS DISTINCT FROM b AND c` as `a IS DISTINCT FROM (b AND c)`.
///
/// Parentheses are nodes of their own, so no other text gives the shapes that this undoes.
fn reassociate(expr: Expr) -> Expr {
    use BinaryOperator::{And, Or};
    let below_logic = |op: &BinaryOperator| matches!(op, And | Or);
    match expr {
        Expr::IsDistinctFrom(left, right) => {
            leftmost(*right, &below_logic, &|first| Expr::IsDistinctFrom(left.clone(), first))
        }
        Expr::IsNotDistinctFrom(left, right) => {
            leftmost(*right, &below_logic, &|first| Expr::IsNotDistinctFrom(left.clone(), first))
        }
        Expr::UnaryOp { op: op @ UnaryOperator::Not, expr } => {
            leftmost(*expr, &below_logic, &|expr| Expr::UnaryOp { op, expr })
        }
        Expr::BinaryOp { left, op: And, right }
            if matches!(*right, Expr::BinaryOp { op: Or, .. }) =>
        {
            leftmost(*right, &|op| *op == Or, &|right| Expr::BinaryOp {
                left: left.clone(),
                op: And,
                right,
            })
        }
        other => other,
    }
}

/// Wraps the first operand of a chain of `descend` operators.
fn leftmost(
    expr: Expr,
    descend: &dyn Fn(&BinaryOperator) -> bool,
    wrap: &dyn Fn(Box<Expr>) -> Expr,
) -> Expr {
    match expr {
        Expr::BinaryOp { left, op, right } if descend(&op) => {
            Expr::BinaryOp { left: Box::new(leftmost(*left, descend, wrap)), op, right }
        }
        first => wrap(Box::new(first)),
    }
}
