//! Chooses the types of operands where DataFusion's coercion would lose digits or range.
//!
//! `0.1` is a double to DataFusion, which turns a decimal that meets it into a double too. And
//! text or a date that meets a timestamp makes both nanoseconds, which end in the year 2262.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, binary_expr, cast, lit};

/// Their arguments must agree in type.
const CHOOSING_FUNCTIONS: [&str; 5] = ["coalesce", "nvl", "nullif", "greatest", "least"];

pub(super) fn align(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let operands: Vec<&mut Expr> = match &mut expr {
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
        Expr::Cast(conversion) if conversion.field.data_type().is_decimal() => {
            if let Some(decimal) = as_decimal(&conversion.expr) {
                *conversion.expr = decimal;
            }
            Vec::new()
        }
        _ => Vec::new(),
    };
    let types: Vec<Option<DataType>> =
        operands.iter().map(|operand| operand.get_type(schema).ok()).collect();
    let has_decimal = types.iter().flatten().any(DataType::is_decimal);
    let is_coarse = |of: &DataType| {
        matches!(of, DataType::Date32 | DataType::Timestamp(TimeUnit::Microsecond, _))
    };
    let timestamp =
        types.iter().flatten().filter(|_| types.iter().flatten().any(is_coarse)).find_map(|of| {
            match of {
                DataType::Timestamp(_, zone) => {
                    Some(DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
                }
                _ => None,
            }
        });
    for (operand, of) in operands.into_iter().zip(&types) {
        match (of, &timestamp) {
            (Some(DataType::Timestamp(TimeUnit::Nanosecond, zone)), Some(_)) => {
                *operand = cast(
                    std::mem::take(operand),
                    DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
                );
            }
            (Some(DataType::Float64), _) if has_decimal => {
                if let Some(decimal) = as_decimal(operand) {
                    *operand = decimal;
                }
            }
            (
                Some(DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View | DataType::Date32),
                Some(timestamp),
            ) => {
                *operand = cast(std::mem::take(operand), timestamp.clone());
            }
            _ => {}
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
