//! The two types that a frame's library sends in another form than the engine needs.
//!
//! An `arrow.uuid` becomes text, which converts to a column of UUIDs and to one of strings alike.
//! For the type `Null`, `icesql/_frames.py` has Polars send booleans.

use std::mem::discriminant;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, FixedSizeBinaryArray, RecordBatch, RecordBatchOptions, StringArray,
    make_array,
};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::Result;
use uuid::Uuid;

/// `field` as the engine is to see it.
pub(crate) fn field_for_engine(field: &FieldRef) -> FieldRef {
    use DataType::*;
    let of = match field.data_type() {
        _ if field.extension_type_name() == Some("arrow.uuid") => Utf8,
        List(element) => List(field_for_engine(element)),
        LargeList(element) => LargeList(field_for_engine(element)),
        FixedSizeList(element, size) => FixedSizeList(field_for_engine(element), *size),
        Map(entry, is_sorted) => Map(field_for_engine(entry), *is_sorted),
        Struct(members) => Struct(members.iter().map(field_for_engine).collect()),
        other => other.clone(),
    };
    if of == *field.data_type() {
        return Arc::clone(field);
    }
    Arc::new(Field::new(field.name(), of, field.is_nullable()))
}

/// Gives `batch` the types of `schema`, which is made of [`field_for_engine`].
pub(crate) fn conformed(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let (_, mut columns, rows) = batch.into_parts();
    let mut fields = Vec::new();
    for (values, field) in columns.iter_mut().zip(schema.fields()) {
        if values.data_type() != field.data_type() {
            *values = make_array(converted(values.to_data(), field.data_type())?);
        }
        fields.push(Field::new(field.name(), values.data_type().clone(), true));
    }
    let (schema, options) = (Schema::new(fields), RecordBatchOptions::new());
    Ok(RecordBatch::try_new_with_options(
        schema.into(),
        columns,
        &options.with_row_count(Some(rows)),
    )?)
}

fn converted(data: ArrayData, to: &DataType) -> Result<ArrayData> {
    match (data.data_type(), to) {
        (DataType::Boolean, DataType::Null) => Ok(ArrayData::new_null(to, data.len())),
        (DataType::FixedSizeBinary(16), DataType::Utf8) => {
            let text = |bytes: Option<&[u8]>| Some(Uuid::from_slice(bytes?).ok()?.to_string());
            Ok(StringArray::from_iter(FixedSizeBinaryArray::from(data).iter().map(text)).into())
        }
        (from, _) if from == to || !from.is_nested() || discriminant(from) != discriminant(to) => {
            Ok(data)
        }
        _ => {
            let wanted = ArrayData::new_empty(to);
            let children = data.child_data().iter().zip(wanted.child_data());
            let children = children.map(|(child, to)| converted(child.clone(), to.data_type()));
            let children = children.collect::<Result<_>>()?;
            Ok(data.into_builder().data_type(to.clone()).child_data(children).build()?)
        }
    }
}
