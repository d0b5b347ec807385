//! The functions that pick parts of a JSON text. Malformed JSON gives NULL.

use datafusion::arrow::array::{ArrayRef, StringBuilder};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::common::{Result, internal_err};

use super::document::{Json, Leniency};
use crate::error::refused;
use crate::functions::{Kind, MANY, Memo, Registry};
use crate::kernel::nested::{list, structure};
use crate::kernel::{Call, Rest};
use crate::types::Type::{self, *};

pub(super) fn register(r: &mut Registry) {
    r.scalar("get_json_object", [Text, Text], Text, |call| {
        let mut paths = Memo::new();
        call.try_text(|(text, path), out| {
            let both = paths.get(path, steps)?.as_ref().zip(parse(text)?);
            Ok(both.is_some_and(|(steps, json)| select(&json, steps, Style::Bare, out)))
        })
    });
    r.scalar("json_array_length", [Text], Int, |call| {
        call.try_map(|text| {
            Ok(if let Some(Json::Array(items)) = parse(text)? {
                Some(items.len() as i64)
            } else {
                None
            })
        })
    });
    r.scalar("json_object_keys", [Text], Type::array(Text), |call| {
        call.text_lists(|text, out| {
            let Some(Json::Object(members)) = parse(text)? else { return Ok(false) };
            out.extend(members.into_iter().map(|(name, _)| name));
            Ok(true)
        })
    });
    r.custom("json_tuple", 2..=MANY, |args| {
        let row = Struct((1..args.len()).map(|at| (format!("c{}", at - 1), Text)).collect());
        args.apply(args.all(&vec![Text; args.len()])?, Type::array(row))
    })
    .kind(Kind::Generator);
    r.kernel("json_tuple", tuple);
}

fn parse(text: &str) -> Result<Option<Json<'_>>> {
    Json::parse(text, Leniency::ControlCharacters)
}

enum Step {
    Member(String),
    Index(usize),
    /// `[*]`.
    Each,
}

/// `None` for a path that is malformed, which selects nothing.
fn steps(path: &str) -> Result<Option<Vec<Step>>> {
    let Some(mut rest) = path.strip_prefix('$') else {
        return if path.trim_start().starts_with('$') {
            refused("a JSON path with blanks")
        } else {
            Ok(None)
        };
    };
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let step;
        (step, rest) = if let Some((name, after)) =
            rest.strip_prefix("['").and_then(|it| it.split_once("']"))
        {
            (
                Some(name)
                    .filter(|it| !it.is_empty() && !it.contains('\''))
                    .map(|it| Step::Member(it.into())),
                after,
            )
        } else if let Some((index, after)) =
            rest.strip_prefix('[').and_then(|it| it.split_once(']'))
        {
            let number = index.parse().ok().filter(|_| !index.starts_with('+'));
            (if index == "*" { Some(Step::Each) } else { number.map(Step::Index) }, after)
        } else if let Some(name) = rest.strip_prefix('.') {
            let (name, after) = name.split_at(name.find(['.', '[']).unwrap_or(name.len()));
            (Some(name).filter(|it| !it.is_empty()).map(|it| Step::Member(it.into())), after)
        } else {
            (None, rest)
        };
        match step {
            Some(Step::Member(name)) if name.starts_with(['*', ' ']) || name.contains('?') => {
                return refused(format!("the JSON path '{path}'"));
            }
            Some(step) => steps.push(step),
            None if path.contains(' ') => return refused("a JSON path with blanks"),
            None => return Ok(None),
        }
    }
    if steps.iter().filter(|it| matches!(it, Step::Each)).count() > 1 {
        return refused("a JSON path with more than one [*]");
    }
    Ok(Some(steps))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    /// A string has no quotes.
    Bare,
    Quoted,
}

/// Writes what `steps` select, and returns whether there is any.
fn select(json: &Json, steps: &[Step], style: Style, out: &mut String) -> bool {
    match (json, steps) {
        (_, []) if style == Style::Bare => json.write_bare(out),
        (_, []) => json.write(out),
        (Json::Object(members), [Step::Member(wanted), rest @ ..]) => {
            let mut found = members
                .iter()
                .filter(|(name, value)| name == wanted && !matches!(value, Json::Null));
            return found.any(|(_, value)| select(value, rest, style, out));
        }
        (Json::Array(items), [Step::Index(at), rest @ ..]) => {
            let style =
                if matches!(rest.first(), Some(Step::Each)) { Style::Quoted } else { style };
            return items.get(*at).is_some_and(|item| select(item, rest, style, out));
        }
        (Json::Array(items), [Step::Each, rest @ ..]) => {
            let selected = |item| {
                let mut text = String::new();
                select(item, rest, Style::Quoted, &mut text).then_some(text)
            };
            // One match stands alone, unless an index came just before.
            match Vec::from_iter(items.iter().filter_map(selected)) {
                found if found.is_empty() => return false,
                found if found.len() == 1 && style == Style::Bare => out.push_str(&found[0]),
                found => out.extend(["[", &found.join(","), "]"]),
            }
        }
        _ => return false,
    }
    true
}

/// One row for each text. Of members with one name, the last that is not null counts.
fn tuple(call: &Call) -> Result<ArrayRef> {
    let Struct(members) = call.element_type() else { return internal_err!("expected structs") };
    let (mut columns, mut text) =
        (Vec::from_iter(members.iter().map(|_| StringBuilder::new())), String::new());
    call.extend(&mut Vec::<()>::new(), |(json, names): (Option<&str>, Rest<Option<&str>>), _| {
        let found = if let Some(Json::Object(found)) = parse(json.unwrap_or_default())? {
            found
        } else {
            Vec::new()
        };
        for (column, wanted) in columns.iter_mut().zip(names) {
            let value = found.iter().rfind(|(name, value)| {
                Some(name.as_ref()) == wanted && !matches!(value, Json::Null)
            });
            text.clear();
            value.inspect(|(_, value)| value.write_bare(&mut text));
            column.append_option(value.map(|_| &text));
        }
        Ok(true)
    })?;
    let columns =
        Vec::from_iter(columns.iter_mut().map(|it| std::sync::Arc::new(it.finish()) as ArrayRef));
    let ones = OffsetBuffer::from_lengths(std::iter::repeat_n(1, call.rows));
    list(call.element_type(), (ones, None), &structure(members, &columns, None, call.rows)?)
}
