//! Translates a DataFusion condition into an Iceberg filter, which decides which files to read and
//! which can be deleted without being read.
//!
//! Each subexpression is translated exactly or becomes [`Filter::UNKNOWN`]. An approximation would
//! be unsafe, because a filter is also used to prove that every row of a file matches.

use std::ops::Bound::{Excluded, Included, Unbounded};

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{Between, BinaryExpr, Expr, Like, Operator};
use iceberg::spec::{NestedFieldRef, Transform, Type};
use iceberg_txn::arrow_type;
use iceberg_txn::{Filter, Value};

use super::as_member;
use super::nanoseconds::{in_nanos, nanos_per_tick};
use super::uuid_text::test_of_bytes;
use super::wrapper::unwrapped;
use crate::expr::transforms::as_transform;

pub(crate) type FieldOf<'a> = dyn Fn(&Column) -> Option<&'a NestedFieldRef> + 'a;

/// The rows for which `condition` is true.
pub(crate) fn to_filter(condition: &Expr, field_of: &FieldOf) -> Filter {
    rows_where(condition, true, field_of)
}

/// The primitive field that `expr` is, apart from conversions that keep values and their order.
pub(crate) fn as_column<'a>(expr: &Expr, field_of: &FieldOf<'a>) -> Option<&'a NestedFieldRef> {
    let term = Term::of(expr, field_of)?;
    (term.transform.is_none() && term.field.field_type.is_primitive()).then_some(term.field)
}

/// A column, or a member of a struct at any depth.
fn as_field<'a>(expr: &Expr, field_of: &FieldOf<'a>) -> Option<&'a NestedFieldRef> {
    if let Expr::Column(column) = unwrapped(expr) {
        return field_of(column);
    }
    let (parent, names) = as_member(unwrapped(expr))?;
    names.iter().try_fold(as_field(parent, field_of)?, |parent, name| {
        let Type::Struct(of) = parent.field_type.as_ref() else { return None };
        of.field_by_name(name.as_literal()?.try_as_str()??)
    })
}

/// A field, or a partition transform of one: what a filter can test.
struct Term<'a> {
    field: &'a NestedFieldRef,
    transform: Option<Transform>,
    /// The type of the field, or of its transform.
    of: DataType,
}

impl<'a> Term<'a> {
    fn of(expr: &Expr, field_of: &FieldOf<'a>) -> Option<Self> {
        let expr = unwrapped(expr);
        if let Expr::Cast(conversion) = expr {
            let term = Self::of(&conversion.expr, field_of)?;
            return is_lossless(&term.of, conversion.field.data_type()).then_some(term);
        }
        if let Some(time) = in_nanos(expr) {
            return Self::of(time, field_of);
        }
        let (transform, source) = as_transform(expr).unzip();
        let field = as_field(source.unwrap_or(expr), field_of)?;
        let of = transform.unwrap_or(Transform::Identity).result_type(&field.field_type).ok()?;
        Some(Self { field, transform, of: arrow_type(&of).ok()? })
    }

    /// Builds a filter on this term. `build` is given the field's id, and any transform is applied
    /// to its result.
    fn filter(&self, build: impl FnOnce(i32) -> Option<Filter>) -> Option<Filter> {
        let (filter, source) = (build(self.field.id)?, self.field.field_type.as_primitive_type()?);
        Some(match self.transform {
            Some(transform) => filter.of_transform(transform, source.clone()),
            None => filter,
        })
    }

    /// A literal as a value of the term's type, if it is exactly one.
    fn value(&self, literal: &Expr) -> Option<Value> {
        let literal = literal.as_literal()?;
        if let (ScalarValue::Decimal128(nanos, _, 0), DataType::Timestamp(unit, _)) =
            (literal, &self.of)
        {
            let (nanos, tick) = ((*nanos)?, nanos_per_tick(*unit));
            return (nanos % tick == 0).then(|| Value::Int(nanos / tick));
        }
        let original: ArrayRef = literal.to_array().ok()?;
        if self.of.is_floating() && original.data_type().is_floating() {
            return Value::from_array(&original, 0);
        }
        let converted = cast(&original, &self.of).ok()?;
        (cast(&converted, original.data_type()).ok()? == original)
            .then(|| Value::from_array(&converted, 0))?
    }
}

pub(crate) fn is_lossless(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let holds = |digits: i16, scale: i8| matches!(to, Decimal128(p, s) if *s >= scale && i16::from(*p) - i16::from(*s) >= digits);
    match (from, to) {
        _ if from == to => true,
        (Int8 | Int16, Int32 | Int64)
        | (Int32, Int64)
        | (Float32, Float64)
        | (Utf8, Utf8View | LargeUtf8)
        | (Binary, BinaryView | LargeBinary) => true,
        (Timestamp(from_unit, Some(_)), Timestamp(to_unit, Some(_))) => from_unit == to_unit,
        (Timestamp(from_unit, None), Timestamp(to_unit, Some(zone))) => {
            from_unit == to_unit && matches!(zone.as_ref(), "+00:00" | "UTC")
        }
        (Int32, _) => holds(10, 0),
        (Int64, _) => holds(19, 0),
        (Decimal128(precision, scale), _) => {
            holds(i16::from(*precision) - i16::from(*scale), *scale)
        }
        _ => false,
    }
}

/// The rows for which `condition` evaluates to `wanted`. A NULL result is neither true nor false.
fn rows_where(condition: &Expr, wanted: bool, field_of: &FieldOf) -> Filter {
    translate(unwrapped(condition), wanted, field_of).unwrap_or(Filter::UNKNOWN)
}

fn translate(condition: &Expr, wanted: bool, field_of: &FieldOf) -> Option<Filter> {
    if let Some(test) = test_of_bytes(condition) {
        return translate(&test, wanted, field_of);
    }
    let combine =
        |all: bool, parts: [Filter; 2]| if all { Filter::all(parts) } else { Filter::any(parts) };
    Some(match condition {
        Expr::Literal(ScalarValue::Boolean(value), _) if *value == Some(wanted) => Filter::ALL,
        Expr::Literal(ScalarValue::Boolean(_) | ScalarValue::Null, _) => Filter::NONE,
        Expr::Alias(alias) => rows_where(&alias.expr, wanted, field_of),
        Expr::Not(inner) => rows_where(inner, !wanted, field_of),
        Expr::IsTrue(inner) if wanted => rows_where(inner, true, field_of),
        Expr::IsFalse(inner) if wanted => rows_where(inner, false, field_of),
        Expr::Column(_) | Expr::ScalarFunction(_) => Term::of(condition, field_of)?
            .filter(|id| Some(Filter::one_of(id, [Value::Int(wanted.into())])))?,
        Expr::IsNull(inner) | Expr::IsNotNull(inner) => {
            let is_null = matches!(condition, Expr::IsNull(_)) == wanted;
            Term::of(inner, field_of)?.filter(|id| {
                Some(if is_null { Filter::is_null(id) } else { Filter::range(id, ..) })
            })?
        }
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            combine(
                (*op == Operator::And) == wanted,
                [left, right].map(|side| rows_where(side, wanted, field_of)),
            )
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            compare(left, *op, right, wanted, field_of)
                .or_else(|| compare(right, op.swap()?, left, wanted, field_of))?
        }
        Expr::Between(Between { expr, negated, low, high }) => {
            let inside = wanted != *negated;
            let side = |(op, end): (Operator, &Expr)| {
                compare(expr, op, end, inside, field_of).unwrap_or(Filter::UNKNOWN)
            };
            combine(
                inside,
                [(Operator::GtEq, low.as_ref()), (Operator::LtEq, high.as_ref())].map(side),
            )
        }
        Expr::InList(list) => {
            let term = Term::of(&list.expr, field_of)?;
            let values: Vec<Value> =
                list.list.iter().map(|item| term.value(item)).collect::<Option<_>>()?;
            term.filter(|id| {
                Some(if wanted != list.negated {
                    Filter::one_of(id, values)
                } else {
                    Filter::none_of(id, values)
                })
            })?
        }
        Expr::Like(Like { negated, expr, pattern, escape_char: None, case_insensitive: false })
            if wanted != *negated =>
        {
            let field = as_column(expr, field_of)?;
            let prefix = pattern
                .as_literal()?
                .try_as_str()??
                .strip_suffix('%')
                .filter(|prefix| !prefix.contains(['%', '_', '\\']))?;
            // UTF-8 never contains 0xff, so this bound is above every string with the prefix.
            Filter::range(
                field.id,
                Value::Bytes(prefix.into())..Value::Bytes([prefix.as_bytes(), &[0xff]].concat()),
            )
        }
        _ => return None,
    })
}

fn compare(
    column: &Expr,
    op: Operator,
    literal: &Expr,
    wanted: bool,
    field_of: &FieldOf,
) -> Option<Filter> {
    let term = Term::of(column, field_of)?;
    let (op, value) = (if wanted { op } else { op.negate()? }, term.value(literal)?);
    term.filter(|id| {
        Some(match op {
            Operator::Eq | Operator::IsNotDistinctFrom => Filter::one_of(id, [value]),
            Operator::NotEq => Filter::none_of(id, [value]),
            Operator::IsDistinctFrom => {
                Filter::any([Filter::none_of(id, [value]), Filter::is_null(id)])
            }
            Operator::Lt => Filter::range(id, (Unbounded, Excluded(value))),
            Operator::LtEq => Filter::range(id, (Unbounded, Included(value))),
            Operator::Gt => Filter::range(id, (Excluded(value), Unbounded)),
            Operator::GtEq => Filter::range(id, (Included(value), Unbounded)),
            _ => return None,
        })
    })
}
