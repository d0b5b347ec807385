//! Columns that hold one value: a partition's, or a field's default.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int32Array,
    Int64Array, ListArray, MapArray, StructArray, UInt32Array, new_empty_array, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{concat, take};
use arrow::datatypes::DataType;
use iceberg::spec::{Literal, NestedField, Type};

use super::arrow_type;
use super::conform::cast;
use crate::error::{Error, Result};
use crate::value::Value;

type DefaultOf = fn(&NestedField) -> Option<&Literal>;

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

/// One row of what a field takes when a write gives it no value: null, if it has no default.
pub fn write_default(field: &NestedField) -> Result<ArrayRef> {
    one_row(field.write_default.as_ref(), field, |field| field.write_default.as_ref())
}

/// What a field holds in rows that were written before it was added.
pub(crate) fn initial_default(field: &NestedField, rows: usize) -> Result<ArrayRef> {
    let Some(default) = &field.initial_default else {
        return constant(None, &arrow_type(&field.field_type)?, rows);
    };
    let row = one_row(Some(default), field, |field| field.initial_default.as_ref())?;
    Ok(take(&row, &UInt32Array::from_value(0, rows), None)?)
}

fn one_row(value: Option<&Literal>, field: &NestedField, default: DefaultOf) -> Result<ArrayRef> {
    let of = arrow_type(&field.field_type)?;
    let invalid = || Error::invalid(format!("the default of {} is not of its type", field.name));
    let items = |values: Vec<Option<&Literal>>, field: &NestedField| -> Result<ArrayRef> {
        let rows = values.into_iter().map(|value| one_row(value, field, default));
        let rows: Vec<ArrayRef> = rows.collect::<Result<_>>()?;
        if rows.is_empty() {
            return Ok(new_empty_array(&arrow_type(&field.field_type)?));
        }
        Ok(concat(&rows.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
    };
    Ok(match (value, field.field_type.as_ref(), of) {
        (None, _, of) => new_null_array(&of, 1),
        (Some(Literal::Primitive(value)), Type::Primitive(_), of) => {
            constant(Some(&Value::from_literal(value).ok_or_else(invalid)?), &of, 1)?
        }
        (Some(Literal::Struct(values)), Type::Struct(members), DataType::Struct(fields)) => {
            let members = members.fields().iter().enumerate().map(|(index, member)| {
                let value = values.fields().get(index).and_then(Option::as_ref);
                one_row(value.or(default(member)), member, default)
            });
            Arc::new(StructArray::try_new(fields, members.collect::<Result<_>>()?, None)?)
        }
        (Some(Literal::List(values)), Type::List(list), DataType::List(element)) => {
            let values = items(values.iter().map(Option::as_ref).collect(), &list.element_field)?;
            let offsets = OffsetBuffer::from_lengths([values.len()]);
            Arc::new(ListArray::try_new(element, offsets, values, None)?)
        }
        (Some(Literal::Map(pairs)), Type::Map(map), DataType::Map(entry, sorted)) => {
            let DataType::Struct(fields) = entry.data_type() else { return Err(invalid()) };
            let pairs: Vec<(Literal, Option<Literal>)> = pairs.clone().into_iter().collect();
            let columns = vec![
                items(pairs.iter().map(|(key, _)| Some(key)).collect(), &map.key_field)?,
                items(pairs.iter().map(|(_, value)| value.as_ref()).collect(), &map.value_field)?,
            ];
            let entries = StructArray::try_new(fields.clone(), columns, None)?;
            let offsets = OffsetBuffer::from_lengths([pairs.len()]);
            Arc::new(MapArray::try_new(entry, offsets, entries, None, sorted)?)
        }
        _ => return Err(invalid()),
    })
}
