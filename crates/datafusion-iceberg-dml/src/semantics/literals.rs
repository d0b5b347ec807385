//! Keeps the digits of a literal that meets a decimal.
//!
//! `0.1` is a double to DataFusion, which would turn the decimal into a double too.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, binary_expr, lit};

/// Their arguments must agree in type.
const CHOOSING_FUNCTIONS: [&str; 6] =
    ["coalesce", "nvl", "nullif", "greatest", "least", "make_array"];

/// The parts of `expr` that coercion gives one type.
pub(super) fn operands(expr: &mut Expr) -> Vec<&mut Expr> {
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
            call.args.iter_mut().collect()
        }
        _ => Vec::new(),
    }
}

pub(super) fn align(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    if let Expr::Cast(conversion) = &mut expr
        && conversion.field.data_type().is_decimal()
        && let Some(decimal) = as_decimal(&conversion.expr)
    {
        *conversion.expr = decimal;
    }
    let operands = operands(&mut expr);
    let types: Vec<Option<DataType>> =
        operands.iter().map(|operand| operand.get_type(schema).ok()).collect();
    let has_decimal = types.iter().flatten().any(DataType::is_decimal);
    for (operand, of) in operands.into_iter().zip(types) {
        if has_decimal
            && of == Some(DataType::Float64)
            && let Some(decimal) = as_decimal(operand)
        {
            *operand = decimal;
        }
    }
    Ok(expr)
}

/// A double literal, or a sum or product of literals, with the decimals that were written.
fn as_decimal(expr: &Expr) -> Option<Expr> {
    let value = match expr {
        Expr::Literal(ScalarValue::Float64(Some(value)), _) => value,
        Expr::Literal(ScalarValue::Int64(_), _) => return Some(expr.clone()),
        Expr::BinaryExpr(binary)
            if matches!(binary.op, Operator::Plus | Operator::Minus | Operator::Multiply) =>
        {
            return Some(binary_expr(
                as_decimal(&binary.left)?,
                binary.op,
                as_decimal(&binary.right)?,
            ));
        }
        _ => return None,
    };
    let text = value.to_string();
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let precision = (whole.trim_start_matches(['-', '0']).len() + fraction.len()).max(1);
    let unscaled = format!("{whole}{fraction}").parse().ok().filter(|_| precision <= 38)?;
    Some(lit(ScalarValue::Decimal128(Some(unscaled), precision as u8, fraction.len() as i8)))
}
