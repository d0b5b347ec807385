//! A `uuid` column as Spark reads it: as text, in lower case and with dashes.
//!
//! Arrow holds a UUID as any 16 bytes. So in Spark's dialect each such column is converted where
//! its table is read, and the rest of the plan sees a string. A condition that can skip files is
//! turned back into one on the bytes.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, FixedSizeBinaryArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, binary_expr, lit,
};
use iceberg::spec::{NestedField, PrimitiveType, Type};
use uuid::Uuid;

use super::assign::converted;
use crate::error::unsupported;

const BYTES: DataType = DataType::FixedSizeBinary(16);
pub(crate) const UUID_TEXT: &str = "uuid_text";

#[derive(Debug, PartialEq, Eq, Hash)]
enum Direction {
    /// Gives the text of each value of 16 bytes, at any depth.
    ToText,
    /// Gives the UUID whose text is exactly the argument, or else NULL.
    ToBytes,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Conversion(Direction, Signature);

fn function(direction: Direction) -> ScalarUDF {
    Conversion(direction, Signature::any(1, Volatility::Immutable)).into()
}

pub(crate) fn functions() -> [ScalarUDF; 2] {
    [uuid_text(), function(Direction::ToBytes)]
}

pub(crate) fn uuid_text() -> ScalarUDF {
    function(Direction::ToText)
}

/// Whether `column` has a UUID at any depth, and so is to be read through [`uuid_text`].
pub(crate) fn has_uuid(column: &NestedField) -> Result<bool> {
    fn has(of: &Type, wanted: &PrimitiveType) -> bool {
        match of {
            Type::Struct(of) => of.fields().iter().any(|it| has(&it.field_type, wanted)),
            Type::List(of) => has(&of.element_field.field_type, wanted),
            Type::Map(of) => {
                [&of.key_field, &of.value_field].iter().any(|it| has(&it.field_type, wanted))
            }
            other => other.as_primitive_type() == Some(wanted),
        }
    }
    let has_uuid = has(&column.field_type, &PrimitiveType::Uuid);
    if has_uuid && has(&column.field_type, &PrimitiveType::Fixed(16)) {
        let name = &column.name;
        return unsupported(format!(
            "in Spark's dialect, {name}, which has both a uuid and a fixed(16),"
        ));
    }
    Ok(has_uuid)
}

/// The argument of `expr`, if it is a call of [`uuid_text`] on a column.
fn bytes_of(expr: &Expr) -> Option<Expr> {
    let Expr::ScalarFunction(call) = expr else { return None };
    match (call.func.inner().downcast_ref(), &call.args[..]) {
        (Some(Conversion(Direction::ToText, _)), [column @ Expr::Column(_)]) => {
            Some(column.clone())
        }
        _ => None,
    }
}

fn parse_exactly(text: &str) -> Option<[u8; 16]> {
    let is_exact = text.len() == 36 && !text.bytes().any(|it| it.is_ascii_uppercase());
    Uuid::try_parse(text).ok().filter(|_| is_exact).map(Uuid::into_bytes)
}

/// The same test on the bytes, if `condition` tests a UUID's text against constants. The text sorts
/// as the bytes do.
pub(crate) fn test_of_bytes(condition: &Expr) -> Option<Expr> {
    let literal = |text: &Expr| {
        let bytes = parse_exactly(text.as_literal()?.try_as_str()??)?;
        Some(lit(ScalarValue::FixedSizeBinary(16, Some(bytes.into()))))
    };
    Some(match condition {
        Expr::IsNull(text) => bytes_of(text)?.is_null(),
        Expr::IsNotNull(text) => bytes_of(text)?.is_not_null(),
        Expr::InList(InList { expr, list, negated }) => {
            bytes_of(expr)?.in_list(list.iter().map(literal).collect::<Option<_>>()?, *negated)
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match bytes_of(left) {
            Some(bytes) => binary_expr(bytes, *op, literal(right)?),
            None => binary_expr(literal(left)?, *op, bytes_of(right)?),
        },
        _ => return None,
    })
}

/// Makes a term of ON that equates a `uuid` column with text a key of the join, which can skip
/// files. It is then NULL for some pairs for which it was false.
pub(crate) fn as_key(term: Expr, is_uuid: impl Fn(&Expr) -> bool) -> Expr {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = &term else { return term };
    let key = |(column, text): (&Expr, &Expr)| {
        Some(
            bytes_of(column)
                .filter(&is_uuid)?
                .eq(function(Direction::ToBytes).call(vec![text.clone()])),
        )
    };
    key((left, right)).or_else(|| key((right, left))).unwrap_or(term)
}

fn with_text(of: &DataType) -> DataType {
    let inner = |field: &FieldRef| {
        Arc::new(field.as_ref().clone().with_data_type(with_text(field.data_type())))
    };
    match of {
        DataType::Struct(members) => DataType::Struct(members.iter().map(inner).collect()),
        DataType::List(element) => DataType::List(inner(element)),
        DataType::Map(entry, sorted) => DataType::Map(inner(entry), *sorted),
        DataType::FixedSizeBinary(16) => DataType::Utf8,
        other => other.clone(),
    }
}

impl ScalarUDFImpl for Conversion {
    fn name(&self) -> &str {
        if self.0 == Direction::ToText { UUID_TEXT } else { "uuid_of_text" }
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(match (&self.0, types) {
            (Direction::ToBytes, _) => BYTES,
            (_, [nested]) if nested.is_nested() => with_text(nested),
            _ => DataType::Utf8,
        })
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = args.args[0].to_array(args.number_rows)?;
        Ok(ColumnarValue::Array(if self.0 == Direction::ToText {
            let to = |values, of| {
                converted(values, Field::new(UUID_TEXT, of, true), &args.config_options)
            };
            let bytes = if values.data_type().is_nested() {
                Arc::clone(&values)
            } else {
                to(&values, BYTES)?
            };
            to(&bytes, args.return_type().clone())?
        } else {
            let texts = cast(&values, &DataType::Utf8)?;
            let uuids = texts.as_string::<i32>().iter().map(|it| it.and_then(parse_exactly));
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids, 16)?)
        }))
    }
}
