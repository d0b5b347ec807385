//! Functions that cut, search, pad and join strings. Positions count characters, from 1.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::kernels::{comparison, concat_elements};
use datafusion::common::Result;
use datafusion::functions::{string, unicode};
use memchr::memmem::Finder;

use crate::error::failure;
use crate::functions::{Args, MANY, Memo, Registry, delegate};
use crate::kernel::{Call, Input, Items, Rest, Row};
use crate::types::Type::{self, *};
use crate::types::coercion::TextRule;
use crate::value::Value;

pub(super) fn register(r: &mut Registry) {
    r.custom("length len char_length character_length", 1..=1, |args| match args.of(0) {
        Binary => args.call("octet_length", [args.value(0)]),
        _ => args.apply(args.all(&[Text])?, Int),
    });
    r.kernel("length", delegate(unicode::character_length));
    r.custom("octet_length", 1..=1, |args| args.apply([text_or_bytes(args, 0)?], Int));
    r.kernel("octet_length", |call| {
        Ok(datafusion::arrow::compute::kernels::length::length(&call.args[0])?)
    });
    r.custom("bit_length", 1..=1, |args| {
        args.call("*", [args.call("octet_length", [args.value(0)])?, 8.into()])
    });
    cutting(r);
    searching(r);
    joining(r);
}

fn text_or_bytes(args: &Args, at: usize) -> Result<Value> {
    args.either(at, |of| *of == Binary, &Text)
}

/// Binary if both are, and otherwise text.
fn shared_type(args: &Args, other: usize) -> Type {
    if *args.of(0) == Binary && *args.of(other) == Binary { Binary } else { Text }
}

/// The items that `substring` takes of `count`. A negative `position` counts from the end.
fn span(count: impl FnOnce() -> usize, position: i64, length: i64) -> Range<usize> {
    let start = if position < 0 { count() as i64 + position } else { (position - 1).max(0) };
    start.max(0) as usize..(start + length).max(start).max(0) as usize
}

/// Where the character at `position` starts, or else the end of `text`.
fn offset(text: &str, position: usize) -> usize {
    match text.as_bytes().get(..position) {
        Some(start) if start.is_ascii() => position,
        None => text.len(),
        _ => text.char_indices().nth(position).map_or(text.len(), |(at, _)| at),
    }
}

#[inline]
fn length(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.chars().count() }
}

fn substring(text: &str, position: i64, length: i64) -> &str {
    let span = span(|| self::length(text), position, length);
    let rest = &text[offset(text, span.start)..];
    &rest[..offset(rest, span.len())]
}

fn subsequence(bytes: &[u8], position: i64, length: i64) -> &[u8] {
    let span = span(|| bytes.len(), position, length);
    &bytes[span.start.min(bytes.len())..span.end.min(bytes.len())]
}

fn cutting(r: &mut Registry) {
    r.custom("substring substr", 3..=3, |args| {
        let value = text_or_bytes(args, 0)?;
        args.apply([value.clone(), args.get(1, &Int)?, args.get(2, &Int)?], value.of)
    })
    .defaults([i32::MAX.into()]);
    r.kernel("substring", |call| match call.returns {
        Text => call.text(|(text, from, length), out| out.push_str(substring(text, from, length))),
        _ => call.try_bytes(|(bytes, from, length), out| {
            out.extend(subsequence(bytes, from, length));
            Ok(true)
        }),
    });
    r.custom("left", 2..=2, |args| {
        args.call("substring", [args.value(0), 1.into(), args.value(1)])
    });
    r.scalar("right", [Text, Int], Text, |call| {
        call.text(|(text, count): (_, i64), out| out.push_str(substring(text, -count, count)))
    });
    r.custom("overlay", 4..=4, |args| {
        let of = shared_type(args, 1);
        args.apply(args.all(&[of.clone(), of.clone(), Int, Int])?, of)
    })
    .defaults([(-1).into()]);
    r.kernel("overlay", |call| match call.returns {
        Text => call.text(|(text, new, at, length): (_, &str, i64, i64), out| {
            let end = at + if length < 0 { new.chars().count() as i64 } else { length };
            out.extend([
                substring(text, 1, at - 1),
                new,
                substring(text, wrapped(end), i32::MAX.into()),
            ]);
        }),
        _ => call.try_bytes(|(bytes, new, at, length): (_, &[u8], i64, i64), out| {
            let end = at + if length < 0 { new.len() as i64 } else { length };
            out.extend(
                [
                    subsequence(bytes, 1, at - 1),
                    new,
                    subsequence(bytes, wrapped(end), i32::MAX.into()),
                ]
                .concat(),
            );
            Ok(true)
        }),
    });

    for (name, starts, ends) in
        [("trim", true, true), ("ltrim", true, false), ("rtrim", false, true)]
    {
        // With two arguments, the characters come first.
        r.custom(name, 1..=2, |args| {
            let mut values = args.all(&[Text, Text])?;
            values.reverse();
            values.resize(2, " ".into());
            args.apply(values, Text)
        });
        r.kernel(name, move |call| {
            call.text(|(text, set): (&str, &str), out| {
                let is_cut = |it: char| if set == " " { it == ' ' } else { set.contains(it) };
                let text = if starts { text.trim_start_matches(is_cut) } else { text };
                out.push_str(if ends { text.trim_end_matches(is_cut) } else { text });
            })
        });
    }
    r.custom("btrim", 2..=2, |args| args.run("trim", args.all(&[Text, Text])?, Text))
        .defaults([" ".into()]);

    r.scalar("substring_index", [Text, Text, Int], Text, |call| {
        call.text(|(text, mark, count): (&str, &str, i64), out| {
            // Occurrences may overlap.
            let (first, bytes) = (mark.bytes().next().unwrap_or(0), text.as_bytes());
            let is_whole =
                |at: &usize| mark.len() == 1 || bytes[*at..].starts_with(mark.as_bytes());
            let mut found = memchr::memchr_iter(first, bytes).filter(is_whole);
            out.push_str(match count {
                _ if count == 0 || mark.is_empty() => "",
                1.. => found.nth(count as usize - 1).map_or(text, |at| &text[..at]),
                _ => found
                    .nth_back((-count - 1) as usize)
                    .map_or(text, |at| &text[at + mark.len()..]),
            });
        })
    });
    r.scalar("split_part", [Text, Text, Int], Text, |call| {
        call.try_text(|(text, mark, nth): (&str, &str, i64), out| {
            let part = match nth {
                0 => return Err(failure("split_part counts parts from 1, or from -1")),
                _ if mark.is_empty() => Some(text).filter(|_| nth.abs() == 1),
                1.. if let [only] = mark.as_bytes() => {
                    text.split(char::from(*only)).nth(nth as usize - 1)
                }
                1.. => text.split(mark).nth(nth as usize - 1),
                _ => Vec::from_iter(text.split(mark)).into_iter().nth_back((-nth - 1) as usize),
            };
            out.push_str(part.unwrap_or_default());
            Ok(true)
        })
    });
}

/// A sum as Java's 32 bits have it.
fn wrapped(sum: i64) -> i64 {
    (sum as i32).into()
}

fn searching(r: &mut Registry) {
    let tests: [(_, fn(&_, &_) -> _); 3] = [
        ("contains", comparison::contains),
        ("startswith", comparison::starts_with),
        ("endswith", comparison::ends_with),
    ];
    for (name, test) in tests {
        r.custom(name, 2..=2, |args| {
            let of = shared_type(args, 1);
            args.apply(args.all(&[of.clone(), of])?, Boolean)
        });
        r.kernel(name, move |call| {
            Ok(std::sync::Arc::new(test(call.datum(0).as_ref(), call.datum(1).as_ref())?))
        });
    }
    r.scalar("locate position", [Text, Text, Int], Int, |call| {
        let mut finders = Memo::new();
        call.try_map(|(both, from): (Option<(&str, &str)>, Option<i64>)| {
            let Some(from) = from else { return Ok(Some(0)) };
            let Some((part, text)) = both else { return Ok(None) };
            let finder = finders.get(part, |it| Ok(Finder::new(it).into_owned()))?;
            Ok(Some(match from {
                ..1 => 0,
                _ if part.is_empty() => 1,
                _ => {
                    let rest = &text[offset(text, from as usize - 1)..];
                    finder.find(rest.as_bytes()).map_or(0, |at| from + length(&rest[..at]) as i64)
                }
            }))
        })
    })
    .defaults([1.into()]);
    r.custom("instr", 2..=2, |args| args.call("locate", [args.value(1), args.value(0)]));
    r.scalar("find_in_set", [Text, Text], Int, |call| {
        call.map(|(item, set): (&str, &str)| {
            set.split(',').position(|it| it == item).map_or(0, |at| at as i64 + 1)
        })
    });
    r.scalar("replace", [Text, Text, Text], Text, |call| {
        call.try_text(|(text, old, new): (&str, &str, &str), out| {
            let mut kept = 0;
            for (at, _) in text.match_indices(old).take(if old.is_empty() { 0 } else { usize::MAX })
            {
                out.extend([&text[kept..at], new]);
                kept = at + old.len();
                call.check_size(out.len())?;
            }
            out.push_str(&text[kept..]);
            Ok(true)
        })
    })
    .defaults(["".into()]);
}

fn joining(r: &mut Registry) {
    r.custom("concat ||", 0..=MANY, |args| {
        if args.values.iter().any(|it| matches!(it.of, Array(_))) {
            let (arrays, of) = args.unify(args.name, args.values.clone(), TextRule::Converts)?;
            return args.run("concat_arrays", arrays, of);
        }
        let is_binary = args.len() > 0 && args.values.iter().all(|it| it.of == Binary);
        let of = if is_binary { Binary } else { Text };
        args.apply(args.all(&vec![of.clone(); args.len()])?, of)
    });
    r.kernel("concat", concat);
    r.custom("concat_ws", 1..=MANY, |args| {
        let of =
            |at| if at > 0 && matches!(args.of(at), Array(_)) { Type::array(Text) } else { Text };
        args.apply(args.all(&Vec::from_iter((0..args.len()).map(of)))?, Text)
    });
    r.kernel("concat_ws", concat_with_separator);
    r.custom("elt", 2..=MANY, |args| {
        let of = if args.values[1..].iter().all(|it| it.of == Binary) { Binary } else { Text };
        args.apply(args.all(&[vec![Int], vec![of.clone(); args.len() - 1]].concat())?, of)
    });
    r.kernel("elt", |call| {
        call.pick(
            &call.args[1..],
            |(nth, choices): (i64, Rest<Option<Row>>)| match usize::try_from(nth - 1)
                .ok()
                .filter(|at| *at < choices.len())
            {
                Some(at) => Ok(choices[at].map(|Row(row)| (at, row))),
                None => Err(failure(format_args!(
                    "elt has {} choices, and none is {nth}",
                    choices.len()
                ))),
            },
        )
    });
    r.scalar("repeat", [Text, Int], Text, |call| {
        call.try_text(|(text, count): (&str, i64), out| {
            let bytes = call.check_size(text.len() as i64 * count.max(0))?;
            out.extend(std::iter::repeat_n(text, bytes / text.len().max(1)));
            Ok(true)
        })
    });
    r.custom("space", 1..=1, |args| args.call("repeat", [" ".into(), args.value(0)]));
    r.kernel("reverse", delegate(unicode::reverse));
    r.custom("reverse", 1..=1, |args| match args.of(0) {
        of @ Array(_) => args.run("reverse_array", [args.value(0)], of.clone()),
        _ => args.apply(args.all(&[Text])?, Text),
    });
    r.scalar("ascii", [Text], Int, delegate(string::ascii));
    for (name, is_left) in [("lpad", true), ("rpad", false)] {
        r.custom(name, 2..=3, |args| {
            let of = shared_type(args, if args.len() == 3 { 2 } else { 0 });
            let mut values = args.all(&[of.clone(), Int, of.clone()])?;
            values.resize(3, args.cast((if of == Text { " " } else { "\0" }).into(), &of)?);
            args.apply(values, of)
        });
        r.kernel(name, move |call| pad(call, is_left));
    }
}

fn concat(call: &Call) -> Result<ArrayRef> {
    if call.returns == Binary {
        return call.try_bytes(|parts: Rest<&[u8]>, out| {
            out.extend(parts.concat());
            Ok(true)
        });
    }
    let parts = Vec::from_iter(call.args.iter().map(|it| it.as_string::<i32>()));
    if !parts.is_empty() && parts.iter().all(|it| it.len() == call.rows) {
        let bytes = |ends: &[i32]| i64::from(ends[call.rows] - ends[0]);
        call.check_size(parts.iter().map(|it| bytes(it.value_offsets())).sum::<i64>())?;
        return Ok(std::sync::Arc::new(match parts[..] {
            [first, second] => concat_elements::concat_elements_utf8(first, second)?,
            _ => concat_elements::concat_elements_utf8_many(&parts)?,
        }));
    }
    call.text(|parts: Rest<&str>, out| out.extend(parts))
}

/// Skips NULLs, and takes an array for its elements.
fn concat_with_separator(call: &Call) -> Result<ArrayRef> {
    let parts = call.args[1..].iter().map(|values| {
        let one = &mut std::slice::from_ref(values).iter();
        Ok(match values.as_list_opt::<i32>() {
            Some(lists) => (lists.values().as_string::<i32>(), Err(Items::reader(one)?)),
            None => (values.as_string(), Ok(Row::reader(one)?)),
        })
    });
    let (parts, mut rows) = (parts.collect::<Result<Vec<_>>>()?, 0..);
    call.try_text(|separator: Option<&str>, out| {
        let (row, mut before) = (rows.next().unwrap_or_default(), "");
        for (texts, reader) in &parts {
            let items = match reader {
                Ok(single) => Row::read(single, row).map(|Row(at)| at..at + 1),
                Err(list) => Items::read(list, row),
            };
            for at in items.unwrap_or_default().filter(|at| texts.is_valid(*at)) {
                out.extend([
                    std::mem::replace(&mut before, separator.unwrap_or_default()),
                    texts.value(at),
                ]);
            }
        }
        Ok(separator.is_some())
    })
}

/// A value that is too long is cut, on the right.
fn pad(call: &Call, is_left: bool) -> Result<ArrayRef> {
    if call.returns == Binary {
        return call.try_bytes(|(bytes, length, filler): (&[u8], i64, &[u8]), out| {
            let kept = subsequence(bytes, 1, length);
            let filler = filler.iter().cycle().take(call.check_size(length.max(0))? - kept.len());
            out.extend(if is_left { &[] } else { kept });
            out.extend(filler.chain(if is_left { kept } else { &[] }));
            Ok(true)
        });
    }
    call.try_text(|(text, length, filler): (&str, i64, &str), out| {
        let kept = substring(text, 1, length);
        let missing = call.check_size(length.max(0))? - self::length(kept);
        out.push_str(if is_left { "" } else { kept });
        match filler.as_bytes() {
            [only] => (0..missing).for_each(|_| out.push(char::from(only & 0x7f))),
            _ => out.extend(filler.chars().cycle().take(missing)),
        }
        out.push_str(if is_left { kept } else { "" });
        Ok(true)
    })
}
