//! Timestamps of different precisions, together in one expression.
//!
//! DataFusion takes the coarser unit, which loses digits. With text or a date it takes nanoseconds,
//! which end in the year 2262. We take microseconds, as Spark does, unless a column has
//! nanoseconds: then comparisons are exact, and other results are in nanoseconds.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::cast as cast_array;
use datafusion::arrow::compute::kernels::cast_utils::string_to_timestamp_nanos;
use datafusion::arrow::datatypes::TimeUnit::{self, Microsecond, Nanosecond};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Int64Type};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result, internal_err, plan_err};
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, TryCast, Volatility, cast,
};

use super::literals::operands;
use super::shield::opaque;
use crate::assign::assign;

const NANOS: DataType = DataType::Decimal128(28, 0);

pub(super) fn align(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    if let Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field }) =
        &mut expr
        && let Some((unit, zone)) = narrowing(value, field.data_type(), schema)
    {
        **value = floor(std::mem::take(value), unit, zone);
    }
    let compares = expr.get_type(schema).is_ok_and(|of| of == DataType::Boolean);
    let typed = |operand: &'_ Expr| operand.get_type(schema).unwrap_or(DataType::Null);
    let mut operands: Vec<(DataType, &mut Expr)> =
        operands(&mut expr).into_iter().map(|operand| (typed(operand), operand)).collect();
    let is_timestamp = |of: &DataType| matches!(of, DataType::Timestamp(..));
    operands.retain(|(of, _)| is_timestamp(of) || of.is_string() || *of == DataType::Date32);
    let zones = operands.iter().filter_map(|(of, _)| match of {
        DataType::Timestamp(_, zone) => Some(zone.clone()),
        _ => None,
    });
    let Some(zone) = zones.reduce(Option::or) else { return Ok(expr) };
    if operands.iter().all(|(of, _)| *of == operands[0].0) {
        return Ok(expr);
    }
    // As in Spark, a constant that is compared takes the precision of a column.
    let is_precise = operands
        .iter()
        .any(|(of, operand)| has_nanos(of) && wants_nanos(operand, !compares, schema));
    for (of, operand) in &mut operands {
        let literal = operand.as_literal().and_then(|text| text.try_as_str()?);
        let is_fine = has_nanos(of) || literal.map_or(of.is_string(), needs_nanos);
        let unit = if is_precise && (is_fine || !compares) { Nanosecond } else { Microsecond };
        let (value, wanted) = (std::mem::take(*operand), DataType::Timestamp(unit, zone.clone()));
        **operand = match narrowing(&value, &wanted, schema) {
            Some((unit, zone)) => floor(value, unit, zone),
            None if *of == wanted => value,
            None => cast(value, wanted.clone()),
        };
        *of = wanted;
    }
    if is_precise && operands.iter().any(|(of, _)| !has_nanos(of)) {
        let function = function();
        for (_, operand) in operands {
            *operand = function.call(vec![std::mem::take(operand)]);
        }
    }
    Ok(expr)
}

/// A value without an offset is in the session's zone, whichever zone it is cast to.
pub(super) fn in_session_zone(mut expr: Expr, schema: &DFSchema, options: &ConfigOptions) -> Expr {
    if let Expr::Cast(Cast { expr: value, field }) = &mut expr
        && let (DataType::Timestamp(unit, Some(zone)), Some(session)) =
            (field.data_type(), &options.execution.time_zone)
        && zone.as_ref() != session
        && value.get_type(schema).is_ok_and(|of| {
            of.is_string()
                || matches!(of, DataType::Date32 | DataType::Date64 | DataType::Timestamp(_, None))
        })
    {
        let local = DataType::Timestamp(*unit, Some(session.as_str().into()));
        **value = opaque(cast(std::mem::take(value), local));
    }
    expr
}

/// [`align`] leaves no cast that drops digits, so one that is here now is DataFusion's choice.
pub(super) fn check_coercion(expr: &Expr, schema: &DFSchema) -> Result<()> {
    match expr {
        Expr::Cast(Cast { expr: value, field })
            if value.get_type(schema).is_ok_and(|of| loses_digits(&of, field.data_type()))
                && (value.any_column_refs() || wants_nanos(value, true, schema)) =>
        {
            plan_err!(
                "{value} would lose digits among values of type {}: cast them to one type",
                field.data_type()
            )
        }
        _ => Ok(()),
    }
}

fn loses_digits(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Timestamp(from, _), DataType::Timestamp(to, _)) => from > to,
        _ => {
            let (from, to) = (parts(from), parts(to));
            to.iter().enumerate().any(|(index, to)| {
                let from = from.iter().find(|from| from.name() == to.name()).or(from.get(index));
                from.is_some_and(|from| loses_digits(from.data_type(), to.data_type()))
            })
        }
    }
}

fn parts(of: &DataType) -> &[FieldRef] {
    use DataType::{FixedSizeList, LargeList, List, Map, Struct};
    match of {
        Struct(members) => members,
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => {
            std::slice::from_ref(item)
        }
        _ => &[],
    }
}

/// The unit of `to` and the zone of `value`, if `value` is a timestamp of a finer unit.
fn narrowing(
    value: &Expr,
    to: &DataType,
    schema: &DFSchema,
) -> Option<(TimeUnit, Option<Arc<str>>)> {
    let DataType::Timestamp(unit, _) = to else { return None };
    match value.get_type(schema).ok()? {
        DataType::Timestamp(found, zone) if found > *unit => Some((*unit, zone)),
        _ => None,
    }
}

/// A cast would round towards 1970.
fn floor(value: Expr, unit: TimeUnit, zone: Option<Arc<str>>) -> Expr {
    assign(value, Field::new("timestamp", DataType::Timestamp(unit, zone), true))
}

pub(crate) fn has_nanos(of: &DataType) -> bool {
    matches!(of, DataType::Timestamp(Nanosecond, _))
        || parts(of).iter().any(|part| has_nanos(part.data_type()))
}

/// Functions such as `now` and `to_timestamp` give nanoseconds too, but no user asked for them.
fn wants_nanos(expr: &Expr, constants_count: bool, schema: &DFSchema) -> bool {
    let found = expr.exists(|part| {
        let is_meant = match part {
            Expr::Column(_) | Expr::OuterReferenceColumn(..) | Expr::ScalarSubquery(_) => true,
            Expr::Cast(_) => constants_count || part.any_column_refs(),
            _ => false,
        };
        Ok(is_meant && has_nanos(&part.get_type(schema)?))
    });
    found.unwrap_or(true)
}

/// Whether text is a timestamp that nanoseconds can hold, and microseconds cannot.
pub(crate) fn needs_nanos(text: &str) -> bool {
    string_to_timestamp_nanos(text).is_ok_and(|nanos| nanos % 1000 != 0)
}

pub(crate) fn nanos_per_tick(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        Microsecond => 1000,
        Nanosecond => 1,
    }
}

/// The timestamp that `expr` gives as a count of nanoseconds.
pub(crate) fn in_nanos(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::ScalarFunction(call) if call.func.inner().is::<InNanos>() => call.args.first(),
        _ => None,
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct InNanos(Signature);

pub(super) fn function() -> ScalarUDF {
    ScalarUDF::from(InNanos(Signature::any(1, Volatility::Immutable)))
}

impl ScalarUDFImpl for InNanos {
    fn name(&self) -> &str {
        "in_nanoseconds"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(NANOS)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let times = args.args.first().map(|times| (times, times.data_type()));
        let Some((times, DataType::Timestamp(unit, _))) = times else {
            return internal_err!("in_nanoseconds takes a timestamp");
        };
        let ticks = cast_array(&times.to_array(args.number_rows)?, &DataType::Int64)?;
        let nanos = ticks
            .as_primitive::<Int64Type>()
            .unary::<_, Decimal128Type>(|ticks| i128::from(ticks) * nanos_per_tick(unit));
        Ok(ColumnarValue::Array(Arc::new(nanos.with_data_type(NANOS))))
    }
}
