//! Prints JSON with Arrow's encoders, and with others where those would fail or lose a value.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, AsArray, MapArray, RecordBatch, StructArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Float32Type, Float64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder,
};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::Result;

pub(super) fn options() -> EncoderOptions {
    EncoderOptions::default().with_encoder_factory(Arc::new(Lossless))
}

pub(super) fn write_lines(batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    write_rows(batch, out, |rows, row, out| {
        rows.encode(row, out);
        out.push(b'\n');
    })
}

/// Continues an array, which has no item yet if `is_first`.
pub(super) fn write_items(batch: &RecordBatch, is_first: bool, out: &mut Vec<u8>) -> Result<()> {
    write_rows(batch, out, |rows, row, out| {
        out.extend((row > 0 || !is_first).then_some(b','));
        rows.encode(row, out);
    })
}

fn write_rows(
    batch: &RecordBatch,
    out: &mut Vec<u8>,
    write: impl Fn(&mut NullableEncoder, usize, &mut Vec<u8>),
) -> Result<()> {
    let (rows, options) = (StructArray::from(batch.clone()), options());
    let field = Arc::new(Field::new("", rows.data_type().clone(), false));
    let mut encoder = make_encoder(&field, &rows, &options)?;
    (0..rows.len()).for_each(|row| write(&mut encoder, row, out));
    Ok(())
}

#[derive(Debug)]
struct Lossless;

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder> = match array.data_type() {
            DataType::Float32 | DataType::Float64 => floats(field, array)?,
            DataType::Map(entry, _) => entries(entry, array.as_map(), options)?,
            DataType::Union(..) => {
                let texts = ArrayFormatter::try_new(array, &FormatOptions::new())?;
                Box::new(With(move |row, out: &mut _| {
                    write_string(&texts.value(row).to_string(), out)
                }))
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.logical_nulls())))
    }
}

struct With<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for With<F> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        self.0(row, out);
    }
}

/// JSON has no number for NaN or an infinity, so they are strings, as in Spark.
fn floats<'a>(
    field: &'a FieldRef,
    array: &'a dyn Array,
) -> Result<Box<dyn Encoder + 'a>, ArrowError> {
    static PLAIN: LazyLock<EncoderOptions> = LazyLock::new(EncoderOptions::default);
    let mut finite = make_encoder(field, array, &PLAIN)?;
    Ok(Box::new(With(move |row, out: &mut Vec<u8>| {
        let value = match array.as_primitive_opt::<Float32Type>() {
            Some(values) => values.value(row).into(),
            None => array.as_primitive::<Float64Type>().value(row),
        };
        match value {
            f64::INFINITY => write_string("Infinity", out),
            f64::NEG_INFINITY => write_string("-Infinity", out),
            _ if value.is_nan() => write_string("NaN", out),
            _ => finite.encode(row, out),
        }
    })))
}

/// Arrow's encoder takes only keys of text, and drops an entry whose value is NULL.
fn entries<'a>(
    entry: &'a FieldRef,
    maps: &'a MapArray,
    options: &'a EncoderOptions,
) -> Result<Box<dyn Encoder + 'a>, ArrowError> {
    let keys = ArrayFormatter::try_new(maps.keys(), &FormatOptions::new())?;
    let mut values = make_encoder(entry, maps.values(), options)?;
    Ok(Box::new(With(move |row: usize, out: &mut Vec<u8>| {
        let [start, end] = [row, row + 1].map(|at| maps.offsets()[at] as usize);
        out.push(b'{');
        for at in start..end {
            out.extend((at > start).then_some(b','));
            write_string(&keys.value(at).to_string(), out);
            out.push(b':');
            if values.is_null(at) { out.extend(b"null") } else { values.encode(at, out) }
        }
        out.push(b'}');
    })))
}

fn write_string(text: &str, out: &mut Vec<u8>) {
    out.extend(serde_json::Value::from(text).to_string().bytes());
}
