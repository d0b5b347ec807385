//! Mends the syntax tree where the parser or DataFusion would change a statement's meaning.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::arrow::compute::kernels::cast_utils::string_to_timestamp_nanos;
use datafusion::common::{DataFusionError, Result};
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CastKind, DataType, ExactNumberInfo, Expr, Ident, Select, SetExpr,
    TableFactor, UnaryOperator, Value, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use crate::semantics::needs_nanos;

pub(super) type Flow = ControlFlow<DataFusionError>;

pub(super) fn flow(result: Result<()>) -> Flow {
    result.map_or_else(Flow::Break, Flow::Continue)
}

pub(super) fn visit(
    statement: &mut Statement,
    visitor: &mut impl VisitorMut<Break = DataFusionError>,
) -> Result<()> {
    let flow = match statement {
        Statement::Statement(statement) => statement.visit(visitor),
        Statement::Explain(explain) => return visit(&mut explain.statement, visitor),
        Statement::CopyTo(copy) => match &mut copy.source {
            CopyToSource::Query(query) => query.visit(visitor),
            CopyToSource::Relation(_) => Flow::Continue(()),
        },
        Statement::CreateExternalTable(_) | Statement::Reset(_) => Flow::Continue(()),
    };
    flow.break_value().map_or(Ok(()), Err)
}

pub(super) struct Mend;

impl VisitorMut for Mend {
    type Break = DataFusionError;

    fn pre_visit_statement(&mut self, statement: &mut ast::Statement) -> Flow {
        match statement {
            ast::Statement::Update(update) => {
                update.selection.iter_mut().for_each(tuple_in_as_exists)
            }
            ast::Statement::Delete(delete) => {
                delete.selection.iter_mut().for_each(tuple_in_as_exists)
            }
            // Every view is.
            ast::Statement::CreateView(view) => view.temporary = false,
            _ => {}
        }
        Flow::Continue(())
    }

    /// Where a column of VALUES mixes precisions, DataFusion takes the coarser.
    fn pre_visit_query(&mut self, query: &mut ast::Query) -> Flow {
        if let SetExpr::Values(values) = query.body.as_mut() {
            let mut fine = HashSet::new();
            for row in &mut values.rows {
                let cells = row.content.iter_mut().enumerate();
                fine.extend(
                    cells
                        .filter_map(|(column, cell)| in_nanos(cell, needs_nanos).then_some(column)),
                );
            }
            let cells = values.rows.iter_mut().flat_map(|row| row.content.iter_mut().enumerate());
            for (_, cell) in cells.filter(|(column, _)| fine.contains(column)) {
                in_nanos(cell, |text| string_to_timestamp_nanos(text).is_ok());
            }
        }
        Flow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        select.selection.iter_mut().for_each(tuple_in_as_exists);
        Flow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        in_nanos(expr, needs_nanos);
        if let Some(mended) = exact_number(expr).or_else(|| tuple_equality(expr)) {
            *expr = mended;
        }
        *expr = reassociate(std::mem::replace(expr, Expr::value(Value::Null)));
        Flow::Continue(())
    }
}

/// Gives nine digits to a timestamp literal whose text is `wanted`. Returns whether it has them.
fn in_nanos(expr: &mut Expr, wanted: fn(&str) -> bool) -> bool {
    let Expr::TypedString(literal) = expr else { return false };
    let (DataType::Timestamp(digits, _) | DataType::TimestampNtz(digits)) = &mut literal.data_type
    else {
        return false;
    };
    if matches!(&literal.value.value, Value::SingleQuotedString(text) if wanted(text)) {
        digits.get_or_insert(9);
    }
    *digits == Some(9)
}

/// `(a, b) IN (query)`, which DataFusion lacks, where NULL is as good as false.
fn tuple_in_as_exists(condition: &mut Expr) {
    match condition {
        Expr::Nested(inner) => tuple_in_as_exists(inner),
        Expr::BinaryOp { left, op: BinaryOperator::And | BinaryOperator::Or, right } => {
            [left, right].into_iter().for_each(|side| tuple_in_as_exists(side))
        }
        Expr::InSubquery { expr, subquery, negated: false }
            if let Expr::Tuple(values) = expr.as_ref() =>
        {
            let names: Vec<String> = (0..values.len()).map(|index| format!("__c{index}")).collect();
            let template = format!("SELECT 1 FROM (SELECT 1) AS __in ({})", names.join(", "));
            let Ok(mut query) = Parser::new(&GenericDialect)
                .try_with_sql(&template)
                .and_then(|mut parser| parser.parse_query())
            else {
                return;
            };
            let SetExpr::Select(select) = query.body.as_mut() else { return };
            let Some(TableFactor::Derived { subquery: rows, .. }) =
                select.from.first_mut().map(|from| &mut from.relation)
            else {
                return;
            };
            rows.clone_from(subquery);
            let columns = names.into_iter().map(|name| Expr::Identifier(Ident::new(name)));
            select.selection = pairwise(columns, BinaryOperator::Eq, values);
            *condition = Expr::Exists { subquery: query, negated: false };
        }
        _ => {}
    }
}

/// `(a, b) = (c, d)` as equalities that a join can hash. As in Spark, NULL equals NULL in it.
fn tuple_equality(expr: &Expr) -> Option<Expr> {
    let Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = expr else { return None };
    match (left.as_ref(), right.as_ref()) {
        (Expr::Tuple(left), Expr::Tuple(right)) if left.len() == right.len() => {
            pairwise(left.iter().cloned(), BinaryOperator::Spaceship, right)
        }
        _ => None,
    }
}

fn pairwise(left: impl Iterator<Item = Expr>, op: BinaryOperator, right: &[Expr]) -> Option<Expr> {
    let binary =
        |left, op, right| Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) };
    let pairs = left.zip(right).map(|(left, right)| binary(left, op.clone(), right.clone()));
    pairs
        .reduce(|all, next| binary(all, BinaryOperator::And, next))
        .map(|all| Expr::Nested(Box::new(all)))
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
