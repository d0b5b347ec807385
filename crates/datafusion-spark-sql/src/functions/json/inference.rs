//! `schema_of_json`, for the texts whose type is beyond doubt.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::common::Result;

use super::document::{Json, Leniency};
use crate::error::refused;
use crate::functions::Registry;
use crate::types::Type::{self, *};

pub(super) fn register(r: &mut Registry) {
    r.custom("schema_of_json", 1..=2, |args| {
        if args.len() > 1 {
            return args.refuse("with options");
        }
        let text = args.constant_text(0)?.unwrap_or_default();
        match Json::parse(&text, Leniency::NamedNumbers)? {
            Some(json) => Ok(spelled(&infer(&json)?).as_str().into()),
            None => args.wrong(0, "valid JSON"),
        }
    });
}

fn infer(json: &Json) -> Result<Type> {
    Ok(match json {
        Json::Null => Null,
        Json::Text(text) if text.is_empty() => Null,
        Json::Text(_) => Text,
        Json::Boolean(_) => Boolean,
        Json::Number(text, true) if text.parse::<i64>().is_ok() => Long,
        Json::Number(_, false) => Double,
        Json::Array(items) => {
            Type::array(items.iter().try_fold(Null, |all, it| merged(all, infer(it)?))?)
        }
        Json::Object(members) if !members.is_empty() => {
            if BTreeSet::from_iter(members.iter().map(|(name, _)| name)).len() < members.len() {
                return refused("schema_of_json of an object that has a member twice");
            }
            let members = members.iter().map(|(name, value)| Ok((name.to_string(), infer(value)?)));
            merged(Struct(Vec::new()), Struct(members.collect::<Result<_>>()?))?
        }
        _ => return refused("schema_of_json of an empty object, or of a number beyond a bigint,"),
    })
}

/// Members are sorted by name. Types that have nothing in common become strings.
fn merged(a: Type, b: Type) -> Result<Type> {
    Ok(match (a, b) {
        (Null, other) | (other, Null) => other,
        (Long, Double) | (Double, Long) => Double,
        (Array(a), Array(b)) => Type::array(merged(*a, *b)?),
        (Struct(a), Struct(b)) => {
            let mut all = BTreeMap::from_iter(a);
            for (name, of) in b {
                let of = merged(all.remove(&name).unwrap_or(Null), of)?;
                all.insert(name, of);
            }
            Struct(all.into_iter().collect())
        }
        (a, b) if a == b => a,
        _ => Text,
    })
}

fn spelled(of: &Type) -> String {
    match of {
        Null => spelled(&Text),
        Array(element) => format!("ARRAY<{}>", spelled(element)),
        Struct(members) => {
            let member = |(name, of): &(String, Type)| {
                let is_plain = name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
                    && name.starts_with(|it: char| !it.is_ascii_digit());
                let name =
                    if is_plain { name.clone() } else { format!("`{}`", name.replace('`', "``")) };
                format!("{name}: {}", spelled(of))
            };
            format!("STRUCT<{}>", Vec::from_iter(members.iter().map(member)).join(", "))
        }
        other => other.to_string().to_uppercase(),
    }
}
