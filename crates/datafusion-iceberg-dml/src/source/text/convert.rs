//! Converts a column's text to its type, or fails: no value becomes NULL or loses its meaning.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, ListArray, MapArray, StringArray, StructArray, new_null_array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, ScalarValue, exec_err};

use super::json;
use super::shape::Number;
use crate::expr::assign::converted;
use crate::letter_case::is_same_name;

/// Parses `texts` as the type `to`. The text of a nested value is JSON.
pub(super) fn convert(
    texts: &StringArray,
    to: &DataType,
    config: &ConfigOptions,
) -> Result<ArrayRef> {
    let nulls = texts.nulls().cloned();
    let inner = |jsons: Vec<Option<&str>>, field: &Field| {
        let values = jsons.into_iter().map(|json| json.map_or(Ok(None), json::value));
        let texts = values.map(|value| Ok(value?.map(|(text, _)| text)));
        convert(&texts.collect::<Result<StringArray>>()?, field.data_type(), config)
    };
    Ok(match to {
        DataType::Utf8 => Arc::new(texts.clone()),
        _ if texts.null_count() == texts.len() => new_null_array(to, texts.len()),
        DataType::Struct(fields) => {
            let columns = members(texts, fields)?.into_iter().zip(fields);
            let columns = columns.map(|(jsons, field)| inner(jsons, field));
            Arc::new(StructArray::try_new(fields.clone(), columns.collect::<Result<_>>()?, nulls)?)
        }
        DataType::List(element) => {
            let (offsets, items) = flatten(texts, json::elements)?;
            let items = inner(items.into_iter().map(Some).collect(), element)?;
            Arc::new(ListArray::try_new(Arc::clone(element), offsets, items, nulls)?)
        }
        DataType::Map(entry, sorted) if let DataType::Struct(parts) = entry.data_type() => {
            let (offsets, items) = flatten(texts, json::members)?;
            let keys = StringArray::from_iter_values(items.iter().map(|(key, _)| key));
            let keys = convert(&keys, parts[0].data_type(), config)?;
            check_distinct(&keys, &offsets)?;
            let columns =
                vec![keys, inner(items.iter().map(|(_, json)| Some(*json)).collect(), &parts[1])?];
            let entries = StructArray::try_new(parts.clone(), columns, None)?;
            Arc::new(MapArray::try_new(Arc::clone(entry), offsets, entries, nulls, *sorted)?)
        }
        DataType::Binary | DataType::LargeBinary => {
            return exec_err!("a binary value cannot be read from text");
        }
        DataType::FixedSizeBinary(length) if *length != 16 => {
            return exec_err!("a binary value cannot be read from text");
        }
        _ => {
            let tidied = texts.iter().map(|text| text.map_or(Ok(None), |text| normalize(text, to)));
            let tidied: ArrayRef = Arc::new(tidied.collect::<Result<StringArray>>()?);
            converted(&tidied, Field::new("", to.clone(), true), config)
                .or_else(|_| expected_format(to))?
        }
    })
}

fn check_distinct(keys: &ArrayRef, offsets: &OffsetBuffer<i32>) -> Result<()> {
    for ends in offsets.windows(2) {
        let mut seen = HashSet::new();
        for at in ends[0]..ends[1] {
            if let Some(key) = seen.replace(ScalarValue::try_from_array(keys, at as usize)?) {
                return exec_err!("it has {key} twice");
            }
        }
    }
    Ok(())
}

/// Normalizes `text` for Arrow's parser. `None`, meaning NULL, if it is only whitespace.
fn normalize<'a>(text: &'a str, to: &DataType) -> Result<Option<Cow<'a, str>>> {
    let text = text.trim();
    Ok(Some(match text.split_once('.') {
        _ if text.is_empty() => return Ok(None),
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
        _ => match text.parse::<f64>() {
            Ok(small) if small.abs() < 1.0 => small.to_string().into(),
            Ok(large) if large.is_finite() => match without_exponent(text) {
                Some(plain) => plain.into(),
                None => return exec_err!("a spreadsheet has probably cut off its digits"),
            },
            _ => return expected_format(to),
        },
    }))
}

/// Moves the point of a number such as `1.2345E+03`, whose magnitude is at least 1.
///
/// `None` if it has a spreadsheet's `E+` and too few digits, since the rest were probably cut off.
fn without_exponent(text: &str) -> Option<String> {
    let (number, exponent) = text.split_once(['e', 'E'])?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let point = whole.len().checked_add_signed(exponent.parse().ok()?)?;
    let zeros = point.saturating_sub(whole.len() + fraction.len());
    let digits = [whole, fraction, &"0".repeat(zeros)].concat();
    let (whole, fraction) = digits.split_at(point);
    (zeros == 0 || !text.contains("E+")).then(|| format!("{whole}.{fraction}0"))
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
        DataType::Date32 => exec_err!("it takes a date such as 2024-01-31"),
        DataType::Timestamp(..) => exec_err!(
            "it takes a time such as 2024-01-31 23:59:00, with an offset if the clocks change then"
        ),
        DataType::FixedSizeBinary(_) => exec_err!("it takes a UUID"),
        _ if to.is_integer() => exec_err!("it takes a whole number such as -1234, within {to}"),
        _ if to.is_numeric() => exec_err!("it takes a number such as -1234.5, within {to}"),
        _ => exec_err!("it takes a {to}"),
    }
}

/// For each of `fields`, its JSON in each row.
fn members<'a>(objects: &'a StringArray, fields: &Fields) -> Result<Vec<Vec<Option<&'a str>>>> {
    let mut columns = vec![vec![None; objects.len()]; fields.len()];
    for (row, object) in objects.iter().enumerate() {
        for (name, json) in object.map(json::members).transpose()?.unwrap_or_default() {
            let exact = fields.find(&name).map(|(column, _)| column);
            let loose = || fields.iter().position(|field| is_same_name(field.name(), &name));
            let Some(column) = exact.or_else(loose) else {
                return exec_err!("the column has no member {name}");
            };
            if columns[column][row].replace(json).is_some() {
                return exec_err!("it has {name} twice");
            }
        }
    }
    Ok(columns)
}

fn flatten<'a, T>(
    texts: &'a StringArray,
    items: fn(&'a str) -> Result<Vec<T>>,
) -> Result<(OffsetBuffer<i32>, Vec<T>)> {
    let rows = texts.iter().map(|text| text.map_or(Ok(Vec::new()), items));
    let rows: Vec<Vec<T>> = rows.collect::<Result<_>>()?;
    Ok((
        OffsetBuffer::from_lengths(rows.iter().map(Vec::len)),
        rows.into_iter().flatten().collect(),
    ))
}
