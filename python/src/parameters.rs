//! Converts the values of parameters, as `icesql._values.encode` gives them, to Arrow's scalars.

use std::sync::Arc;

use arrow::array::{Array, MapArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::type_coercion::binary::type_union_resolution;
use iceberg_txn::ErrorKind;
use pyo3::prelude::*;

use crate::errors::{Raise, raise};

/// A pair of a tag and a plain value.
pub(crate) struct Parameter(pub(crate) ScalarValue);

impl<'py> FromPyObject<'_, 'py> for Parameter {
    type Error = PyErr;

    fn extract(pair: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let (tag, value): (String, Bound<PyAny>) = pair.extract()?;
        Ok(Self(match tag.as_str() {
            "null" => ScalarValue::Null,
            "boolean" => ScalarValue::Boolean(value.extract()?),
            "int" => ScalarValue::Int32(value.extract()?),
            "long" => ScalarValue::Int64(value.extract()?),
            "double" => ScalarValue::Float64(value.extract()?),
            "string" => ScalarValue::Utf8(value.extract()?),
            "binary" => ScalarValue::Binary(value.extract()?),
            "date" => ScalarValue::Date32(value.extract()?),
            "time" => ScalarValue::Time64Microsecond(value.extract()?),
            "interval" => ScalarValue::DurationMicrosecond(value.extract()?),
            "timestamp" => ScalarValue::TimestampMicrosecond(value.extract()?, None),
            "timestamp_ns" => ScalarValue::TimestampNanosecond(value.extract()?, None),
            "timestamptz" => ScalarValue::TimestampMicrosecond(value.extract()?, Some(UTC.into())),
            "timestamptz_ns" => {
                ScalarValue::TimestampNanosecond(value.extract()?, Some(UTC.into()))
            }
            "decimal" => {
                let (digits, precision, scale) = value.extract()?;
                ScalarValue::Decimal128(Some(digits), precision, scale)
            }
            "list" => {
                let (items, of) = alike(value.extract()?)?;
                ScalarValue::List(ScalarValue::new_list_nullable(&items, &of))
            }
            "map" => map(value.extract()?)?,
            other => return Err(raise(ErrorKind::Internal, format!("unknown tag {other}"))),
        }))
    }
}

const UTC: &str = "+00:00";

/// Converts `items` to one type, and also returns that.
fn alike(items: Vec<Parameter>) -> PyResult<(Vec<ScalarValue>, DataType)> {
    let mut types = Vec::from_iter(items.iter().map(|it| it.0.data_type()));
    types.retain(|it| !it.is_null());
    types.dedup();
    let is_exact = |it: &DataType| it.is_integer() || it.is_decimal();
    let is_small = |it: &DataType| matches!(it, DataType::Int32 | DataType::Float64);
    let of = match &types[..] {
        [] => Some(DataType::Null),
        [only] => Some(only.clone()),
        all if all.iter().all(is_exact) || all.iter().all(is_small) => type_union_resolution(all),
        _ => None,
    };
    let mixed = || raise(ErrorKind::Invalid, "the items of a parameter must have one type");
    let of = of.ok_or_else(mixed)?;
    let items = items.iter().map(|it| it.0.cast_to(&of)).collect::<Result<_, _>>().or_raise()?;
    Ok((items, of))
}

fn map((keys, values): (Vec<Parameter>, Vec<Parameter>)) -> PyResult<ScalarValue> {
    let column = |name: &str, items, is_nullable| {
        let (items, of) = alike(items)?;
        let array = Arc::clone(ScalarValue::new_list_nullable(&items, &of).values());
        PyResult::Ok((Field::new(name, of, is_nullable), array))
    };
    let (key, value) = (column("key", keys, false)?, column("value", values, true)?);
    let entries =
        StructArray::try_new(vec![key.0, value.0].into(), vec![key.1, value.1], None).or_raise()?;
    let field = Arc::new(Field::new("key_value", entries.data_type().clone(), false));
    let offsets = OffsetBuffer::from_lengths([entries.len()]);
    Ok(ScalarValue::Map(Arc::new(
        MapArray::try_new(field, offsets, entries, None, false).or_raise()?,
    )))
}
