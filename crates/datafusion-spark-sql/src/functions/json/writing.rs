//! `to_json`. A struct leaves out its members that are NULL.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::common::Result;

use super::document::{write_number, write_quoted};
use super::options::Options;
use crate::cast::to_text::{self, Writer, each, infallible, joined, with_null};
use crate::functions::Registry;
use crate::kernel::Row;
use crate::kernel::nested::shape;
use crate::numbers::{decimal, floats};
use crate::time::Zone;
use crate::types::Type::{self, *};

pub(super) fn register(r: &mut Registry) {
    r.custom("to_json", 1..=2, |args| {
        // Spark would name a member by the form in which it stores such a key.
        let has_odd_key = |of: &Type| {
            matches!(of, Map(key, _) if !(key.is_integral() || key.is_floating() || matches!(**key, Text | Boolean | Null)))
        };
        match args.of(0) {
            of if !of.is_nested() => args.wrong(0, "a struct, an array or a map"),
            of if of.contains(has_odd_key) => args.refuse(format_args!("of {of}")),
            _ => args.apply([args.value(0), Options::argument(args, 1)?], Text),
        }
    });
    r.kernel("to_json", |call| {
        let options = Options::of(call)?;
        let write = writer(&call.args[0], &call.takes[0], &options)?;
        call.try_text(|Row(at), out| write(at, out).map(|()| true))
    });
}

fn quoted(write: Writer) -> Writer {
    Box::new(move |at, out| {
        let mut text = String::new();
        write(at, &mut text).map(|()| write_quoted(out, &text))
    })
}

fn writer<'a>(values: &'a ArrayRef, of: &'a Type, options: &'a Options) -> Result<Writer<'a>> {
    let plain = || to_text::writer(values, of, Zone::UTC);
    let items = |brackets: [char; 2], write: Writer<'a>| -> Writer<'a> {
        let (ends, _) = shape(values);
        Box::new(move |at, out| {
            joined(out, brackets, ",", ends[at] as usize..ends[at + 1] as usize, &write)
        })
    };
    let write = match of {
        Null | Boolean | Byte | Short | Int | Long => plain()?,
        Float => infallible(values, |it, out| {
            write_number(out, it, |out, it| floats::write_float(out, it as f32))
        })?,
        Double => infallible(values, |it, out| write_number(out, it, floats::write_double))?,
        Decimal(_, scale) => infallible(values, |it, out| decimal::write_as_java(out, it, *scale))?,
        Text => infallible(values, |it, out| write_quoted(out, it))?,
        Binary => quoted(infallible(values, |it: &[u8], out| STANDARD.encode_string(it, out))?),
        Date | Timestamp | TimestampNtz => quoted(each(values, options.time_writer(of)?)?),
        Months(_) | Micros(_) | Interval | Foreign(_) => quoted(plain()?),
        Array(element) => {
            items(['[', ']'], writer(values.as_list::<i32>().values(), element, options)?)
        }
        Map(key, value) => {
            let key = quoted(to_text::writer(values.as_map().keys(), key, Zone::UTC)?);
            let value = writer(values.as_map().values(), value, options)?;
            let entry = move |at, out: &mut String| {
                key(at, out)?;
                out.push(':');
                value(at, out)
            };
            items(['{', '}'], Box::new(entry))
        }
        Struct(members) => {
            let member = |(column, (name, of)): (&'a ArrayRef, &'a (String, Type))| {
                Ok((name, column.logical_nulls(), writer(column, of, options)?))
            };
            let members = values
                .as_struct()
                .columns()
                .iter()
                .zip(members)
                .map(member)
                .collect::<Result<Vec<_>>>()?;
            Box::new(move |at, out: &mut String| {
                let shown = members.iter().filter(|(_, nulls, _)| {
                    options.writes_nulls || nulls.as_ref().is_none_or(|it| it.is_valid(at))
                });
                joined(out, ['{', '}'], ",", shown, |(name, _, write), out| {
                    write_quoted(out, name);
                    out.push(':');
                    write(at, out)
                })
            })
        }
    };
    Ok(with_null(values, write))
}
