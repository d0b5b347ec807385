//! Converts a column's text to its type, or fails: no value becomes NULL or loses its meaning.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StringArray, StructArray, new_null_array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Fields, Float64Type};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, ScalarValue, exec_err};

use super::cells::Texts;
use super::shape::{Number, Shape, without_exponent};
use super::{Mentions, TextOptions, debezium, json};
use crate::expr::assign::converted;
use crate::letter_case::{find_field, is_same_name};

/// The end of an error about a record that contradicts the first ones.
pub(super) const SAMPLE_ALL: &str =
    "declare a schema, or SET iceberg.sample_size = 0 to infer it from all the records";

const UUID: DataType = DataType::FixedSizeBinary(16);

#[derive(Clone, Copy)]
pub(super) struct Converter<'a> {
    pub(super) options: &'a TextOptions,
    pub(super) config: &'a ConfigOptions,
    pub(super) mentions: &'a Mentions,
    /// Whether shapes were inferred from only some of the records.
    pub(super) is_sampled: bool,
    /// Whether a member that the statement does not name can change its result.
    pub(super) sees_all: bool,
}

impl Converter<'_> {
    /// Converts the column or member `name` to the type `to`, which is that of any `shape`.
    pub(super) fn convert(
        mut self,
        name: &str,
        texts: &Texts,
        to: &DataType,
        shape: Option<&Shape>,
    ) -> Result<ArrayRef> {
        self.sees_all |= self.mentions.wholes.contains(&name.to_lowercase())
            || self.mentions.namesake(name).is_some();
        let shape = shape.filter(|it| !matches!(it, Shape::Given(_)));
        let (values, nulls) = (&texts.values, texts.values.nulls().cloned());
        Ok(match to {
            DataType::Utf8 => Arc::new(values.clone()),
            _ if values.null_count() == values.len() => new_null_array(to, values.len()),
            DataType::Struct(fields) => {
                let columns = self.members(values, fields, shape)?;
                Arc::new(StructArray::try_new(fields.clone(), columns, nulls)?)
            }
            DataType::List(element) => {
                let (offsets, [_, items]) = json::items(values, false)?;
                let shape = if let Some(Shape::List(it)) = shape { Some(&**it) } else { None };
                let items = self.convert(name, &items, element.data_type(), shape)?;
                Arc::new(ListArray::try_new(Arc::clone(element), offsets, items, nulls)?)
            }
            DataType::Map(entry, sorted) if let DataType::Struct(parts) = entry.data_type() => {
                let (offsets, items) = json::items(values, true)?;
                let columns = items.iter().zip(parts);
                let columns =
                    columns.map(|(it, part)| self.convert(name, it, part.data_type(), None));
                let entries =
                    StructArray::try_new(parts.clone(), columns.collect::<Result<_>>()?, None)?;
                check_distinct(entries.column(0), &offsets)?;
                Arc::new(MapArray::try_new(Arc::clone(entry), offsets, entries, nulls, *sorted)?)
            }
            DataType::Null => return exec_err!("it is empty in the first records: {SAMPLE_ALL}"),
            _ if shape.is_some_and(|it| self.is_sampled && !self.fits(texts, it)) => {
                return exec_err!("the first records made the column {to}: {SAMPLE_ALL}");
            }
            _ if self.options.envelopes.is_some() => self.parse_debeziums(values, to)?,
            DataType::Binary | DataType::LargeBinary | DataType::FixedSizeBinary(_)
                if *to != UUID =>
            {
                return exec_err!("a binary value cannot be read from text");
            }
            _ => self.parse(values, to)?,
        })
    }

    /// Whether `shape` would have its type if `texts` had been sampled too.
    fn fits(self, texts: &Texts, shape: &Shape) -> bool {
        let mut both = shape.clone();
        both.merge(Shape::of(texts, self.options, 0));
        both.data_type() == shape.data_type()
    }

    /// Fails if the statement would miss the member `name`, which no sampled record has.
    pub(super) fn skip_unseen(self, name: &str) -> Result<bool> {
        if self.options.columns.is_none() && (self.sees_all || self.mentions.has(name)) {
            return exec_err!("has the member {name}, which the first records lack: {SAMPLE_ALL}");
        }
        Ok(false)
    }

    fn members(
        self,
        objects: &StringArray,
        fields: &Fields,
        shape: Option<&Shape>,
    ) -> Result<Vec<ArrayRef>> {
        let inferred = if let Some(Shape::Struct(it)) = shape { Some(it) } else { None };
        let found = json::members(objects, &|name| match inferred {
            _ if find_field(fields, name).is_some() => Ok(true),
            None if self.options.columns.is_none() => exec_err!("the column has no member {name}"),
            _ => self.skip_unseen(name),
        })?;
        let column = |field: &Arc<Field>| {
            let (name, to) = (field.name(), field.data_type());
            match found.iter().find(|(own, _)| is_same_name(own, name)) {
                Some((_, texts)) => {
                    self.convert(name, texts, to, inferred.and_then(|it| it.get(name)))
                }
                None => Ok(new_null_array(to, objects.len())),
            }
        };
        fields.iter().map(column).collect()
    }

    /// Adds the forms that values have in Debezium's events if no schema explains them.
    fn parse_debeziums(self, texts: &StringArray, to: &DataType) -> Result<ArrayRef> {
        match to {
            DataType::Binary | DataType::LargeBinary | DataType::FixedSizeBinary(_)
                if *to != UUID =>
            {
                let field = Field::new("", to.clone(), true);
                converted(&debezium::decode_bytes(texts)?, field, self.config)
            }
            DataType::Date32 if debezium::has_epoch_days(texts) => {
                Ok(cast(&self.parse(texts, &DataType::Int32)?, to)?)
            }
            _ if to.is_temporal() || to.is_decimal() => self.parse(texts, to).or_else(|_| {
                exec_err!(
                    "it takes a {to}. Only an event's schema gives a decimal's scale and a time's \
                     unit: enable schemas, or have the connector write such values as strings"
                )
            }),
            _ => self.parse(texts, to),
        }
    }

    fn parse(self, texts: &StringArray, to: &DataType) -> Result<ArrayRef> {
        let cast = |texts: StringArray| {
            converted(&(Arc::new(texts) as ArrayRef), Field::new("", to.clone(), true), self.config)
        };
        let format = match to {
            DataType::Date32 => self.options.date_format.as_ref(),
            DataType::Timestamp(..) => self.options.timestamp_format.as_ref(),
            _ => None,
        };
        let has_comma = self.options.has_decimal_comma && to.is_numeric();
        // Arrow's parsers of these types are strict, so what they take needs no second look.
        let is_strict =
            to.is_integer() || matches!(to, DataType::Float64 | DataType::Timestamp(..));
        if is_strict
            && format.is_none()
            && !has_comma
            && let Ok(values) = cast(texts.clone())
            && !has_infinity(&values)
        {
            return Ok(values);
        }
        let tidied = |text| match (str::trim(text), format) {
            ("", _) => Ok(None),
            (text, Some(format)) => {
                Ok(Some(normalize(&format.to_iso(text)?, to)?.into_owned().into()))
            }
            (text, _) if has_comma => {
                Ok(Some(normalize(&TextOptions::with_point(text), to)?.into_owned().into()))
            }
            (text, _) => normalize(text, to).map(Some),
        };
        let tidied = texts.iter().map(|text| text.map_or(Ok(None), tidied));
        cast(tidied.collect::<Result<_>>()?).or_else(|_| expected_format(to))
    }
}

fn has_infinity(values: &ArrayRef) -> bool {
    let doubles = values.as_primitive_opt::<Float64Type>();
    doubles.is_some_and(|it| it.values().iter().any(|value| value.is_infinite()))
}

fn check_distinct(keys: &ArrayRef, offsets: &OffsetBuffer<i32>) -> Result<()> {
    for ends in offsets.windows(2) {
        let mut seen = HashSet::new();
        for at in ends[0]..ends[1] {
            if let Some(key) = seen.replace(ScalarValue::try_from_array(keys, at as usize)?) {
                return exec_err!("has {key} twice");
            }
        }
    }
    Ok(())
}

/// Normalizes `text` for Arrow's parser.
fn normalize<'a>(text: &'a str, to: &DataType) -> Result<Cow<'a, str>> {
    Ok(match text.split_once('.') {
        // Accept `1.0` as an integer: pandas writes that for an integer column that has a NULL.
        Some((whole, zeros)) if to.is_integer() && zeros.bytes().all(|it| it == b'0') => {
            // Much of the world writes a thousand as `1.000`.
            let is_grouped = zeros.len() == 3
                && matches!(whole.trim_start_matches(['-', '+']).as_bytes(), [b'1'..=b'9', more @ ..] if more.len() < 3);
            if is_grouped {
                return exec_err!("its point may separate thousands, so write it without one");
            }
            whole.into()
        }
        _ if loses_meaning(text, to) => return expected_format(to),
        _ if !to.is_decimal() || Number::of(text).is_some() => text.into(),
        _ if is_shortened(text) => {
            return exec_err!("a spreadsheet has probably cut off its digits");
        }
        _ => without_exponent(text).map_or_else(|| expected_format(to), Ok)?.into(),
    })
}

/// Whether a number has a spreadsheet's `E+`, and too few digits to reach its point.
fn is_shortened(text: &str) -> bool {
    text.split_once("E+").is_some_and(|(number, exponent)| {
        let fraction = number.split_once('.').map_or(0, |it| it.1.len());
        exponent.parse().is_ok_and(|it: usize| it > fraction)
    })
}

/// Whether Arrow's parser would drop a time of day, or turn a large number into infinity.
fn loses_meaning(text: &str, to: &DataType) -> bool {
    let is_finite = text.ends_with(|c: char| c.is_ascii_digit());
    match to {
        DataType::Date32 => text.chars().skip(10).any(|c| !"0T :.Z+".contains(c)),
        DataType::Float32 => is_finite && text.parse().is_ok_and(f32::is_infinite),
        DataType::Float64 => is_finite && text.parse().is_ok_and(f64::is_infinite),
        _ => false,
    }
}

fn expected_format<T>(to: &DataType) -> Result<T> {
    match to {
        DataType::Boolean => exec_err!("it takes true or false"),
        DataType::Date32 => {
            exec_err!("it takes a date such as 2024-01-31, or set the option dateFormat")
        }
        DataType::Timestamp(..) => exec_err!(
            "it takes a time such as 2024-01-31 23:59:00, with an offset if the clocks change then, \
             or set the option timestampFormat"
        ),
        DataType::FixedSizeBinary(_) => exec_err!("it takes a UUID"),
        _ if to.is_integer() => exec_err!(
            "it takes a whole number such as -1234, within {to}: see the option nullValue"
        ),
        _ if to.is_numeric() => exec_err!(
            "it takes a number such as -1234.5, within {to}: see the options decimalSeparator and nullValue"
        ),
        _ => exec_err!("it takes a {to}"),
    }
}
