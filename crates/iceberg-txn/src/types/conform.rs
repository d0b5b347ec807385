//! Turns what a file holds into what the table's schema says, by field id at every depth.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int32Array,
    Int64Array, ListArray, MapArray, StructArray, make_array, new_null_array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field};
use iceberg::spec::{NestedField, Type};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::arrow_type;
use crate::error::{Error, Result};
use crate::value::Value;

pub(crate) fn field_id(field: &Field) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

/// `missing` gives the column of a struct member that the file lacks.
pub(crate) fn conform(
    array: &ArrayRef,
    field: &NestedField,
    missing: &dyn Fn(&NestedField, usize) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let wanted = arrow_type(&field.field_type)?;
    let mismatch = || {
        Error::invalid(format!(
            "column {} is stored as {}, but the table says {}",
            field.name,
            array.data_type(),
            field.field_type
        ))
    };
    Ok(match (field.field_type.as_ref(), wanted) {
        (Type::Struct(of), DataType::Struct(fields)) => {
            let stored = array.as_struct_opt().ok_or_else(mismatch)?;
            if stored.fields().iter().all(|member| field_id(member).is_none()) {
                return Err(Error::unsupported("a data file without field ids"));
            }
            let members = of.fields().iter().map(|member| {
                match stored.fields().iter().position(|found| field_id(found) == Some(member.id)) {
                    Some(index) => conform(stored.column(index), member, missing),
                    None => missing(member, stored.len()),
                }
            });
            // Under a null struct a required member holds a stray value, which DataFusion would show.
            let members = members.map(|member| masked(member?, stored.nulls()));
            Arc::new(StructArray::try_new(
                fields,
                members.collect::<Result<_>>()?,
                stored.nulls().cloned(),
            )?)
        }
        (Type::List(of), DataType::List(element)) => {
            let stored = array.as_list_opt::<i32>().ok_or_else(mismatch)?;
            let values = conform(stored.values(), &of.element_field, missing)?;
            Arc::new(ListArray::try_new(
                element,
                stored.offsets().clone(),
                values,
                stored.nulls().cloned(),
            )?)
        }
        (Type::Map(of), DataType::Map(entry, sorted)) => {
            let stored = array.as_map_opt().ok_or_else(mismatch)?;
            let DataType::Struct(fields) = entry.data_type() else { return Err(mismatch()) };
            let columns = vec![
                conform(stored.keys(), &of.key_field, missing)?,
                conform(stored.values(), &of.value_field, missing)?,
            ];
            let entries = StructArray::try_new(fields.clone(), columns, None)?;
            Arc::new(MapArray::try_new(
                entry,
                stored.offsets().clone(),
                entries,
                stored.nulls().cloned(),
                sorted,
            )?)
        }
        (_, wanted) if *array.data_type() == wanted => Arc::clone(array),
        (_, wanted) if promotes(array.data_type(), &wanted) => cast(array, &wanted)?,
        _ => return Err(mismatch()),
    })
}

/// `member`, null wherever its struct is, at every depth.
pub(crate) fn masked(member: ArrayRef, parent: Option<&NullBuffer>) -> Result<ArrayRef> {
    if parent.is_none_or(|parent| parent.null_count() == 0) {
        return Ok(member);
    }
    let nulls = NullBuffer::union(parent, member.nulls());
    let Some(inner) = member.as_struct_opt() else {
        return Ok(make_array(member.to_data().into_builder().nulls(nulls).build()?));
    };
    let members = inner.columns().iter().map(|member| masked(Arc::clone(member), nulls.as_ref()));
    Ok(Arc::new(StructArray::try_new(
        inner.fields().clone(),
        members.collect::<Result<_>>()?,
        nulls,
    )?))
}

fn promotes(stored: &DataType, wanted: &DataType) -> bool {
    use DataType::*;
    match (stored, wanted) {
        (Decimal128(_, stored), Decimal128(_, wanted)) => stored == wanted,
        (stored, Int32 | Int64) => stored.is_integer(),
        _ => matches!(
            (stored, wanted),
            (Float32, Float64)
                | (Timestamp(..), Timestamp(..))
                | (Time32(_) | Time64(_), Time64(_))
                | (Binary, Utf8)
                | (Utf8, Binary)
        ),
    }
}

/// A column that holds `value` in every row.
pub(crate) fn constant(value: Option<&Value>, of: &DataType, rows: usize) -> Result<ArrayRef> {
    let array: ArrayRef = match (value, of) {
        (None, _) => return Ok(new_null_array(of, rows)),
        (Some(Value::Int(value)), DataType::Boolean) => {
            Arc::new(BooleanArray::from(vec![*value != 0; rows]))
        }
        (Some(Value::Int(value)), DataType::Decimal128(..)) => {
            Arc::new(Decimal128Array::from_value(*value, rows).with_data_type(of.clone()))
        }
        (Some(Value::Int(value)), DataType::Date32) => {
            Arc::new(Int32Array::from_value(*value as i32, rows))
        }
        (Some(Value::Int(value)), _) => Arc::new(Int64Array::from_value(*value as i64, rows)),
        (Some(Value::Float(value)), _) => Arc::new(Float64Array::from_value(*value, rows)),
        (Some(Value::Bytes(value)), _) => {
            Arc::new(BinaryArray::from_iter_values(repeat_n(value, rows)))
        }
    };
    cast(&array, of)
}

fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}
