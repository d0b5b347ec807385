//! Prints CSV and TSV. As in PostgreSQL, NULL is an empty field and empty text is `""`, which
//! Arrow's writer cannot tell apart. A nested value is JSON.

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::arrow::json::writer::{EncoderOptions, NullableEncoder, make_encoder};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

use super::json;
use crate::Result;

enum Column<'a> {
    Plain(ArrayFormatter<'a>),
    Nested(NullableEncoder<'a>),
}

impl<'a> Column<'a> {
    fn new(field: &'a FieldRef, values: &'a ArrayRef, json: &'a EncoderOptions) -> Result<Self> {
        Ok(if field.data_type().is_nested() {
            Self::Nested(make_encoder(field, values, json)?)
        } else {
            Self::Plain(ArrayFormatter::try_new(values, &FormatOptions::new())?)
        })
    }
}

pub(super) fn write_header(schema: &Schema, delimiter: u8, out: &mut Vec<u8>) {
    for field in schema.fields() {
        write_field(field.name().as_bytes(), delimiter, out);
        out.push(delimiter);
    }
    end_line(out);
}

pub(super) fn write_rows(batch: &RecordBatch, delimiter: u8, out: &mut Vec<u8>) -> Result<()> {
    let (options, mut columns) = (json::options(), Vec::new());
    for (field, values) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        columns.push((Column::new(field, values, &options)?, values.logical_nulls()));
    }
    let (mut text, mut json) = (String::new(), Vec::new());
    for row in 0..batch.num_rows() {
        for (column, nulls) in &mut columns {
            match column {
                _ if nulls.as_ref().is_some_and(|it| it.is_null(row)) => {}
                Column::Plain(values) => {
                    text.clear();
                    values.value(row).write(&mut text)?;
                    write_field(text.as_bytes(), delimiter, out);
                }
                Column::Nested(values) => {
                    json.clear();
                    values.encode(row, &mut json);
                    write_field(&json, delimiter, out);
                }
            }
            out.push(delimiter);
        }
        end_line(out);
    }
    Ok(())
}

fn write_field(text: &[u8], delimiter: u8, out: &mut Vec<u8>) {
    if !text.is_empty() && !text.iter().any(|it| [delimiter, b'"', b'\r', b'\n'].contains(it)) {
        return out.extend(text);
    }
    out.push(b'"');
    for byte in text {
        out.extend(std::iter::repeat_n(byte, if *byte == b'"' { 2 } else { 1 }));
    }
    out.push(b'"');
}

/// Puts a line ending in place of the last delimiter.
fn end_line(out: &mut Vec<u8>) {
    out.pop();
    out.push(b'\n');
}
