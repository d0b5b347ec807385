//! `from_csv` and `to_csv`, for one line of plain fields.
//!
//! Spark's CSV library has its own ways with backslashes, stray quotes and line breaks, so a line
//! that has any is refused.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringArray};
use datafusion::common::{Result, internal_err};

use super::options::Options;
use super::schema;
use crate::cast::{cast, to_text};
use crate::error::{failure, refused};
use crate::functions::Registry;
use crate::kernel::nested::structure;
use crate::kernel::{Call, Output, Row};
use crate::numbers::decimal;
use crate::types::Type::{self, *};

pub(super) fn register(r: &mut Registry) {
    let is_flat = |of: &Type| {
        let is_plain =
            |of: &Type| of.is_numeric() || of.is_datetime() || matches!(of, Text | Boolean);
        matches!(of, Struct(members) if members.iter().all(|(_, of)| is_plain(of)))
    };
    r.custom("from_csv", 2..=3, move |args| match schema(args)? {
        of if is_flat(&of) => args.apply([args.get(0, &Text)?, Options::argument(args, 2)?], of),
        of => args.refuse(format_args!("to {of}")),
    });
    r.kernel("from_csv", read);
    r.custom("to_csv", 1..=2, move |args| match args.of(0) {
        of if is_flat(of) => args.apply([args.value(0), Options::argument(args, 1)?], Text),
        of => args.refuse(format_args!("of {of}")),
    });
    r.kernel("to_csv", write);
}

fn fields(line: &str, separator: u8) -> Result<Vec<String>> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .delimiter(separator)
        .from_reader(line.as_bytes());
    let record = reader.records().next().and_then(|it| it.ok()).unwrap_or_default();
    let fields = Vec::from_iter(record.iter().map(str::to_owned));
    // With every quote at an end of a field, the two libraries agree.
    let is_at_end = |at: usize| {
        [at.wrapping_sub(1), at + 1]
            .iter()
            .any(|it| line.as_bytes().get(*it).is_none_or(|it| *it == separator))
    };
    let quotes = Vec::from_iter(line.match_indices('"').map(|(at, _)| at));
    if line.contains(['\\', '\n', '\r', '\0'])
        || quotes.len() % 2 == 1
        || !quotes.into_iter().all(is_at_end)
        || fields.iter().any(|it| it.contains('"'))
    {
        return refused("from_csv of a line with a backslash, a line break or a stray quote");
    }
    Ok(fields)
}

/// A field that is empty, missing or malformed is NULL.
fn read(call: &Call) -> Result<ArrayRef> {
    let Struct(members) = &call.returns else { return internal_err!("expected a struct") };
    let (options, lines) = (Options::of(call)?, call.array(0)?);
    let records = lines
        .as_string::<i32>()
        .iter()
        .map(|line| fields(line.unwrap_or_default(), options.separator));
    let records = records.collect::<Result<Vec<_>>>()?;
    let column = |(at, (_, of)): (usize, &(String, Type))| {
        let texts =
            records.iter().map(|it| it.get(at).map(String::as_str).filter(|it| !it.is_empty()));
        if of.is_datetime() {
            let times = texts
                .map(|it| it.map_or(Ok(None), |it| options.read_time(it, of)))
                .collect::<Result<Vec<_>>>()?;
            let nulls = times.iter().map(Option::is_some).collect();
            return i64::array(
                times.into_iter().map(Option::unwrap_or_default).collect(),
                Some(nulls),
                of,
            );
        }
        // These are stricter than a cast.
        let is_read = |text: &&str| match of {
            Boolean => text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false"),
            Float | Double
                if text.trim().ends_with(['n', 'N', 'y', 'Y'])
                    || text.to_lowercase().contains("inf") =>
            {
                ["NaN", "Inf", "-Inf", "Infinity", "-Infinity", "+Infinity"].contains(text)
            }
            Text | Float | Double => true,
            _ => text.trim() == *text,
        };
        let texts = texts.map(|it| {
            it.filter(is_read)
                .map(|it| if of.is_decimal() { it.replace(',', "") } else { it.to_owned() })
        });
        cast(&(Arc::new(StringArray::from_iter(texts)) as ArrayRef), &Text, of, call.zone, true)
    };
    let columns = members.iter().enumerate().map(column).collect::<Result<Vec<_>>>()?;
    let is_malformed = |(row, record): (usize, &Vec<String>)| {
        record.len() != members.len()
            || columns.iter().zip(record).any(|(it, text)| it.is_null(row) && !text.is_empty())
    };
    if options.fails_fast
        && records.iter().enumerate().any(|it| lines.is_valid(it.0) && is_malformed(it))
    {
        return Err(failure(format_args!(
            "from_csv met a line that does not fit {}",
            call.returns
        )));
    }
    structure(members, &columns, lines.nulls().cloned(), call.rows)
}

fn write(call: &Call) -> Result<ArrayRef> {
    let Struct(members) = &call.takes[0] else { return internal_err!("expected a struct") };
    let (options, columns) = (Options::of(call)?, call.args[0].as_struct().columns());
    let writers = columns.iter().zip(members).map(|(column, (_, of))| match of {
        Decimal(_, scale) => {
            to_text::infallible(column, |it, out| decimal::write_as_java(out, it, *scale))
        }
        _ if of.is_datetime() => to_text::each(column, options.time_writer(of)?),
        _ => to_text::writer(column, of, call.zone),
    });
    let (writers, separator) =
        (writers.collect::<Result<Vec<_>>>()?, char::from(options.separator));
    call.try_text(|Row(row), out| {
        for (at, (column, write)) in columns.iter().zip(&writers).enumerate() {
            out.extend((at > 0).then_some(separator));
            let mut text = String::new();
            if column.is_valid(row) {
                write(row, &mut text)?;
                match text.trim_matches(|it| it <= ' ') {
                    odd if odd.contains(['"', '\\', '\n', '\r', '\0', '#']) => {
                        return refused(
                            "to_csv of text with a quote, a backslash, a # or a line break",
                        );
                    }
                    text if text.is_empty() || text.contains(separator) => {
                        out.extend(["\"", text, "\""])
                    }
                    text => out.push_str(text),
                }
            }
        }
        Ok(true)
    })
}
