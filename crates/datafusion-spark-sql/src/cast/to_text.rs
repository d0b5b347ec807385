//! Casts to strings. Row hashes are made of these, so each character counts.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute;
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::Result;

use super::as_text;
use crate::kernel::nested::shape;
use crate::kernel::{Call, Input, Row};
use crate::numbers::{decimal, floats};
use crate::time::intervals::{self, Calendar};
use crate::time::{Zone, text};
use crate::types::Type::{self, *};

/// Appends the value at a position, which is not NULL.
pub(crate) type Writer<'a> = Box<dyn Fn(usize, &mut String) -> Result<()> + 'a>;

const FOREIGN: FormatOptions = FormatOptions::new()
    .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
    .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"));

pub(super) fn cast(call: &Call) -> Result<ArrayRef> {
    let (values, from) = (&call.args[0], &call.takes[0]);
    if from.is_integral() || *from == Boolean {
        return Ok(compute::cast(values, &DataType::Utf8)?);
    }
    let strict = compute::CastOptions { safe: false, ..Default::default() };
    if *from == Binary
        && let Ok(texts) = compute::cast_with_options(values, &DataType::Utf8, &strict)
    {
        return Ok(texts);
    }
    let write = writer(values, from, call.zone)?;
    call.try_text(|Row(at), out| write(at, out).map(|()| true))
}

/// A writer for values that are read as `A`.
pub(crate) fn each<'a, A: Input<'a, Reader: 'a>>(
    values: &'a ArrayRef,
    write: impl Fn(A, &mut String) -> Result<()> + 'a,
) -> Result<Writer<'a>> {
    let reader = A::reader(&mut std::slice::from_ref(values).iter())?;
    Ok(Box::new(move |at, out| A::read(&reader, at).map_or(Ok(()), |value| write(value, out))))
}

pub(crate) fn infallible<'a, A: Input<'a, Reader: 'a>>(
    values: &'a ArrayRef,
    write: impl Fn(A, &mut String) + 'a,
) -> Result<Writer<'a>> {
    each(values, move |value, out| {
        write(value, out);
        Ok(())
    })
}

pub(crate) fn writer<'a>(values: &'a ArrayRef, of: &'a Type, zone: Zone) -> Result<Writer<'a>> {
    match of {
        Null => Ok(Box::new(|_, _| Ok(()))),
        Boolean => {
            infallible(values, |it: bool, out| out.push_str(if it { "true" } else { "false" }))
        }
        Byte | Short | Int | Long => {
            infallible(values, |it: i64, out| out.push_str(&it.to_string()))
        }
        Float => infallible(values, |it: f64, out| floats::write_float(out, it as f32)),
        Double => infallible(values, |it, out| floats::write_double(out, it)),
        Decimal(_, scale) => infallible(values, |it, out| decimal::write(out, it, *scale)),
        Text => infallible(values, |it: &str, out| out.push_str(it)),
        Binary => each(values, |it, out| as_text(it).map(|text| out.push_str(text))),
        Date => each(values, |day, out| text::write_date(out, day)),
        Timestamp => each(values, move |it, out| text::write_timestamp(out, zone.local(it)?)),
        TimestampNtz => each(values, |local, out| text::write_timestamp(out, local)),
        Months(span) | Micros(span) => {
            let (first, last) = intervals::known(*span)?;
            infallible(values, move |it, out| intervals::write_literal(out, it, first, last))
        }
        Interval => infallible(values, |it: IntervalMonthDayNano, out| Calendar::of(it).write(out)),
        Array(element) => {
            let write = or_null(values.as_list::<i32>().values(), element, zone)?;
            Ok(enclosed(values, ['[', ']'], write))
        }
        Map(key, value) => {
            let key = or_null(values.as_map().keys(), key, zone)?;
            let value = or_null(values.as_map().values(), value, zone)?;
            let write = move |at, out: &mut String| {
                key(at, out)?;
                out.push_str(" -> ");
                value(at, out)
            };
            Ok(enclosed(values, ['{', '}'], Box::new(write)))
        }
        Struct(members) => {
            let columns = values.as_struct().columns().iter().zip(members);
            let writers = columns.map(|(column, (_, of))| or_null(column, of, zone));
            let writers = writers.collect::<Result<Vec<_>>>()?;
            Ok(Box::new(move |at, out| {
                joined(out, ['{', '}'], ", ", &writers, |write, out| write(at, out))
            }))
        }
        Foreign(_) => {
            let formatter = ArrayFormatter::try_new(values, &FOREIGN)?;
            Ok(Box::new(move |at, out| Ok(formatter.value(at).write(out)?)))
        }
    }
}

fn or_null<'a>(values: &'a ArrayRef, of: &'a Type, zone: Zone) -> Result<Writer<'a>> {
    Ok(with_null(values, writer(values, of, zone)?))
}

/// Makes `write` take NULL too, which it writes as `null`.
pub(crate) fn with_null<'a>(values: &ArrayRef, write: Writer<'a>) -> Writer<'a> {
    let nulls = values.logical_nulls();
    Box::new(move |at, out| {
        if nulls.as_ref().is_some_and(|it| it.is_null(at)) {
            out.push_str("null");
            return Ok(());
        }
        write(at, out)
    })
}

/// A writer of arrays or maps, given one of their items.
fn enclosed<'a>(values: &ArrayRef, brackets: [char; 2], write: Writer<'a>) -> Writer<'a> {
    let (offsets, _) = shape(values);
    Box::new(move |at, out| {
        joined(out, brackets, ", ", offsets[at] as usize..offsets[at + 1] as usize, &write)
    })
}

pub(crate) fn joined<T>(
    out: &mut String,
    [open, close]: [char; 2],
    separator: &str,
    items: impl IntoIterator<Item = T>,
    write: impl Fn(T, &mut String) -> Result<()>,
) -> Result<()> {
    out.push(open);
    for (nth, item) in items.into_iter().enumerate() {
        out.push_str(if nth > 0 { separator } else { "" });
        write(item, out)?;
    }
    out.push(close);
    Ok(())
}
