//! Functions that look at the characters of a string one by one.

use std::collections::HashMap;
use std::sync::LazyLock;

use datafusion::common::Result;
use datafusion::functions::string;
use datafusion_spark::function::string as spark;

use crate::error::refused;
use crate::functions::{Registry, delegate};
use crate::types::Type::*;
use crate::value::Value;

pub(super) fn register(r: &mut Registry) {
    r.scalar("upper ucase", [Text], Text, delegate(string::upper));
    r.scalar("lower lcase", [Text], Text, delegate(string::lower));
    r.scalar("initcap", [Text], Text, |call| {
        call.try_text(|text, out| capitalize(text, out).map(|()| true))
    });
    r.scalar("soundex", [Text], Text, delegate(spark::soundex));
    r.scalar("luhn_check", [Text], Boolean, delegate(spark::luhn_check));
    r.scalar("char chr", [Long], Text, |call| {
        call.text(|code: i64, out| out.extend((code >= 0).then(|| char::from(code as u8))))
    });
    r.scalar("quote", [Text], Text, |call| {
        call.text(|text: &str, out| out.extend(["'", &text.replace('\'', "\\'"), "'"]))
    });
    r.scalar("levenshtein", [Text, Text, Int], Int, |call| {
        call.map(|(a, b, limit): (_, _, i64)| {
            Some(strsim::levenshtein(a, b) as i64).filter(|it| *it <= limit).unwrap_or(-1)
        })
    })
    .defaults([i32::MAX.into()]);
    r.scalar("translate", [Text, Text, Text], Text, |call| {
        let mut known: Option<(_, Translation)> = None;
        call.text(|(text, from, to): (&str, &str, &str), out| {
            known.take_if(|it| it.0 != (from, to));
            let (_, table) = known.get_or_insert_with(|| ((from, to), Translation::new(from, to)));
            for old in text.chars() {
                match table.apply(old) {
                    // This lets the compiler see that it is one byte.
                    Some(new) if new.is_ascii() => out.push(new),
                    other => out.extend(other),
                }
            }
        })
    });

    r.custom("mask", 5..=5, |args| {
        for at in 1..5 {
            if args.constant_text(at)?.is_some_and(|it| it.encode_utf16().count() != 1) {
                return args.wrong(at, "one character or NULL");
            }
        }
        args.apply(args.all(&[Text, Text, Text, Text, Text])?, Text)
    })
    .defaults(["X".into(), "x".into(), "n".into(), Value::null(&Text)])
    .parameters = &["str", "upperchar", "lowerchar", "digitchar", "otherchar"];
    r.kernel("mask", |call| {
        let masks = (1..5).map(|at| call.constant::<&str>(at)).collect::<Result<Vec<_>>>()?;
        call.text(|text: &str, out| {
            for it in text.chars() {
                match masks[class_of(it)] {
                    // Java sees two characters where one is beyond 16 bits.
                    Some(mask) => out.extend(std::iter::repeat_n(mask, it.len_utf16())),
                    None => out.push(it),
                }
            }
        })
    });
}

/// What `translate` makes of each character. `None` drops it.
struct Translation {
    ascii: [Option<char>; 128],
    others: HashMap<char, Option<char>>,
}

impl Translation {
    fn new(from: &str, to: &str) -> Self {
        let partners =
            to.chars().map(|it| Some(it).filter(|it| *it != '\0')).chain(std::iter::repeat(None));
        // The first mention of a character counts.
        let pairs = Vec::from_iter(from.chars().zip(partners));
        let (mut ascii, mut others) =
            (std::array::from_fn(|at| Some(char::from(at as u8))), HashMap::new());
        for (old, new) in pairs.into_iter().rev() {
            *(if old.is_ascii() {
                &mut ascii[old as usize]
            } else {
                others.entry(old).or_default()
            }) = new;
        }
        Self { ascii, others }
    }

    #[inline]
    fn apply(&self, old: char) -> Option<char> {
        *self.ascii.get(old as usize).or_else(|| self.others.get(&old)).unwrap_or(&Some(old))
    }
}

/// Whether a character is a capital, a small letter, a digit or another, as 0 to 3.
fn class_of(character: char) -> usize {
    static CLASSES: LazyLock<Option<fancy_regex::Regex>> =
        LazyLock::new(|| fancy_regex::Regex::new(r"(\p{Lu})|(\p{Ll})|(\p{Nd})").ok());
    match character {
        'A'..='Z' => 0,
        'a'..='z' => 1,
        '0'..='9' => 2,
        _ if character.is_ascii() || character.len_utf16() > 1 => 3,
        _ => {
            let text = character.to_string();
            let found = CLASSES.as_ref().and_then(|it| it.captures(text.as_str()).ok()?);
            found.and_then(|groups| (0..3).find(|at| groups.get(at + 1).is_some())).unwrap_or(3)
        }
    }
}

/// Words are separated by blanks alone.
fn capitalize(text: &str, out: &mut String) -> Result<()> {
    let mut is_first = true;
    for it in text.chars() {
        // These have a title case of their own, or a lower case that depends on their neighbours.
        let is_special =
            || matches!(it, 'Ǆ'..='ǌ' | 'Ǳ'..='ǳ' | 'ა'..='ჿ') || it.to_uppercase().len() > 1;
        match it {
            _ if it.is_ascii() => {
                out.push(if is_first { it.to_ascii_uppercase() } else { it.to_ascii_lowercase() })
            }
            _ if (is_first && is_special()) || (!is_first && it == 'Σ') => {
                return refused(format!("initcap of the letter {it}"));
            }
            _ if is_first => out.extend(it.to_uppercase()),
            _ => out.extend(it.to_lowercase()),
        }
        is_first = it == ' ';
    }
    Ok(())
}
