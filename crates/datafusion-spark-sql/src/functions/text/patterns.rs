//! LIKE, and the functions that take a regular expression.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, Like};

use super::java_regex::{JavaRegex, Match};
use crate::error::{failure, refused};
use crate::functions::{Args, Memo, Registry};
use crate::kernel::Call;
use crate::types::Type::{self, *};
use crate::value::Value;

/// How many compiled expressions a thread keeps. Compiling costs more than matching a batch.
const MAX_CACHED: usize = 64;

thread_local! {
    static COMPILED: RefCell<HashMap<String, Rc<JavaRegex>>> = RefCell::default();
}

/// The compiled form of each row's regular expression.
pub(in crate::functions) struct Patterns(Memo<Rc<JavaRegex>>);

impl Patterns {
    pub(in crate::functions) fn new() -> Self {
        Self(Memo::new())
    }

    fn get(&mut self, pattern: &str) -> Result<&JavaRegex> {
        self.0.get(pattern, compiled).map(Rc::as_ref)
    }
}

fn compiled(pattern: &str) -> Result<Rc<JavaRegex>> {
    COMPILED.with_borrow_mut(|cache| {
        if let Some(known) = cache.get(pattern) {
            return Ok(Rc::clone(known));
        } else if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        let regex = Rc::new(JavaRegex::new(pattern)?);
        cache.insert(pattern.to_owned(), Rc::clone(&regex));
        Ok(regex)
    })
}

pub(super) fn register(r: &mut Registry) {
    r.custom("like", 3..=3, like).defaults(["\\".into()]);
    r.custom("ilike", 3..=3, |args| {
        let [text, pattern] = [0, 1].map(|at| args.call("lower", [args.value(at)]));
        args.call("like", [text?, pattern?, args.value(2)])
    })
    .defaults(["\\".into()]);
    r.kernel("like", |call| {
        let mut regexes = Memo::new();
        call.try_map(|(text, pattern, escape): (_, _, &str)| {
            regexes
                .get(pattern, |it| compiled(&like_as_regex(it, escape)?))?
                .is_match(text)
                .map(Some)
        })
    });
    r.scalar("rlike regexp regexp_like", [Text, Text], Boolean, |call| {
        let mut patterns = Patterns::new();
        call.try_map(|(text, pattern)| patterns.get(pattern)?.is_match(text).map(Some))
    });

    r.scalar("regexp_extract", [Text, Text, Int], Text, |call| {
        let mut patterns = Patterns::new();
        call.try_text(|(text, pattern, group), out| {
            if let Some(found) = patterns.get(pattern)?.matches(text, group != 0).next() {
                out.push_str(found?.group(text, group)?);
            }
            Ok(true)
        })
    })
    .defaults([1.into()]);
    r.scalar("regexp_extract_all", [Text, Text, Int], Type::array(Text), |call| {
        let mut patterns = Patterns::new();
        call.text_lists(|(text, pattern, group), out| {
            for found in patterns.get(pattern)?.matches(text, group != 0) {
                out.push(found?.group(text, group)?);
            }
            Ok(true)
        })
    })
    .defaults([1.into()]);
    r.custom("regexp_substr", 2..=2, |args| {
        let found = args.call("regexp_extract", [args.value(0), args.value(1), 0.into()])?;
        args.call("nullif", [found, "".into()])
    });
    r.scalar("regexp_count", [Text, Text], Int, |call| {
        let mut patterns = Patterns::new();
        call.try_map(|(text, pattern)| {
            patterns
                .get(pattern)?
                .matches(text, false)
                .try_fold(0_i64, |count, it| it.map(|_| count + 1))
                .map(Some)
        })
    });
    // Spark takes the number of a group, and reports the whole match whatever it is.
    r.scalar("regexp_instr", [Text, Text, Int], Int, |call| {
        let mut patterns = Patterns::new();
        call.try_map(|(text, pattern, _): (&str, _, i64)| {
            let found = patterns.get(pattern)?.matches(text, false).next().transpose()?;
            Ok(Some(found.map_or(0, |it| text[..it.start].encode_utf16().count() as i64 + 1)))
        })
    })
    .defaults([0.into()]);
    r.custom("regexp_replace", 4..=4, |args| match args.constant_int(3)? {
        Some(..1) => args.wrong(3, "a position from 1"),
        _ => args.apply(args.all(&[Text, Text, Text, Int])?, Text),
    })
    .defaults([1.into()]);
    r.kernel("regexp_replace", replace);
    r.scalar("split", [Text, Text, Int], Type::array(Text), |call| {
        let mut patterns = Patterns::new();
        call.text_lists(|(text, pattern, limit), out| {
            split(&mut patterns, text, pattern, limit, out).map(|()| true)
        })
    })
    .defaults([(-1).into()]);
}

/// A plain pattern becomes DataFusion's LIKE, which is faster and can skip files.
fn like(args: &Args) -> Result<Value> {
    let Some(escape) = args.constant_text(2)?.filter(|it| it.chars().count() == 1) else {
        return args.wrong(2, "one character");
    };
    let (text, pattern) = (args.get(0, &Text)?, args.get(1, &Text)?);
    let written = pattern.expr.as_literal().and_then(|it| it.try_as_str()?);
    if written.is_some_and(|it| !it.contains('\\') && !it.contains(&escape)) {
        let like = Like::new(false, text.plain().into(), pattern.plain().into(), None, false);
        return Ok(Value::condition(Expr::Like(like)));
    }
    written.map(|it| like_as_regex(it, &escape)).transpose()?;
    args.apply([text, pattern, escape.as_str().into()], Boolean)
}

fn like_as_regex(pattern: &str, escape: &str) -> Result<String> {
    let (mut regex, mut rest) = (String::from(r"(?s)\A"), pattern.chars());
    while let Some(next) = rest.next() {
        let literal = match next {
            _ if escape.starts_with(next) => match rest.next() {
                Some(escaped) if escaped == next || matches!(escaped, '%' | '_') => escaped,
                _ => {
                    return Err(failure(format_args!(
                        "in the pattern '{pattern}', {escape} must come before %, _ or itself"
                    )));
                }
            },
            '%' | '_' => {
                regex.push_str(if next == '%' { ".*" } else { "." });
                continue;
            }
            other => other,
        };
        regex += &format!(r"\x{{{:x}}}", u32::from(literal));
    }
    Ok(regex + r"\z")
}

/// Appends at most `limit` parts, if that is positive.
pub(in crate::functions) fn split<'t>(
    patterns: &mut Patterns,
    text: &'t str,
    pattern: &str,
    limit: i64,
    out: &mut Vec<&'t str>,
) -> Result<()> {
    let (cuts, mut kept) = (usize::try_from(limit - 1).unwrap_or(usize::MAX), 0);
    let mut cut =
        |start: usize, end: usize| out.push(&text[std::mem::replace(&mut kept, end)..start]);
    if pattern.is_empty() {
        text.char_indices().skip(1).take(cuts).for_each(|(at, _)| cut(at, at));
    } else if let Some(mark) = as_byte(pattern) {
        memchr::memchr_iter(mark, text.as_bytes()).take(cuts).for_each(|at| cut(at, at + 1));
    } else {
        // An empty match at the start makes no part.
        let matches = patterns.get(pattern)?.matches(text, false);
        for found in matches.filter(|it| !matches!(it, Ok(Match { end: 0, .. }))).take(cuts) {
            let Match { start, end, .. } = found?;
            cut(start, end);
        }
    }
    cut(text.len(), text.len());
    Ok(())
}

/// The one ASCII character that `pattern` matches, if it is such a pattern: `,` or `\|`.
fn as_byte(pattern: &str) -> Option<u8> {
    match *pattern.as_bytes() {
        [plain] if !br".$|()[]{}^?*+\".contains(&plain) => Some(plain),
        [b'\\', escaped] if escaped.is_ascii_punctuation() => Some(escaped),
        _ => None,
    }
}

fn replace(call: &Call) -> Result<ArrayRef> {
    let mut patterns = Patterns::new();
    call.try_text(|(text, pattern, new, position): (&str, _, &str, i64), out| {
        let skipped = text.char_indices().map(|(at, _)| at).nth(position as usize - 1);
        let Some((before, text)) =
            skipped.or((position == 1).then_some(0)).map(|at| text.split_at(at))
        else {
            out.push_str(text);
            return Ok(true);
        };
        if before.chars().any(|it| it.len_utf16() > 1) {
            return refused("regexp_replace from a position after an emoji or the like");
        }
        out.push_str(before);
        let (is_plain, mut kept) = (!new.contains(['$', '\\']), 0);
        for found in patterns.get(pattern)?.matches(text, !is_plain) {
            let found = found?;
            out.push_str(&text[std::mem::replace(&mut kept, found.end)..found.start]);
            if is_plain {
                out.push_str(new)
            } else {
                expand(new, &found, text, out)?
            }
            call.check_size(out.len())?;
        }
        out.push_str(&text[kept..]);
        Ok(true)
    })
}

/// Writes a replacement, in which `$1` and `${name}` are groups and a backslash quotes.
fn expand(replacement: &str, found: &Match, text: &str, out: &mut String) -> Result<()> {
    let invalid =
        || failure(format_args!("the replacement '{replacement}' has a stray $ or backslash"));
    let mut rest = replacement.chars().peekable();
    while let Some(next) = rest.next() {
        match next {
            '\\' => out.push(rest.next().ok_or_else(invalid)?),
            '$' if rest.next_if_eq(&'{').is_some() => {
                let name = String::from_iter(rest.by_ref().take_while(|it| *it != '}'));
                let group = found.groups.as_ref().and_then(|it| it.name(&name));
                let Some(group) = group else {
                    return refused(format!("${{{name}}}, a group without a match,"));
                };
                out.push_str(group.as_str());
            }
            '$' => {
                let digit = |it: &char| it.to_digit(10).map(i64::from);
                let mut index = rest.next().as_ref().and_then(digit).ok_or_else(invalid)?;
                // Further digits belong to the number as long as there is such a group.
                while let Some(longer) = rest.peek().and_then(digit).map(|it| index * 10 + it)
                    && found.group(text, longer).is_ok()
                {
                    (index, _) = (longer, rest.next());
                }
                out.push_str(found.group(text, index)?);
            }
            other => out.push(other),
        }
    }
    Ok(())
}
