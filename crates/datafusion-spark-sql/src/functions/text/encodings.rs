//! Conversions between strings and bytes.

use std::borrow::Cow;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use datafusion::common::Result;
use datafusion::logical_expr::Operator;

use crate::error::{failure, refused};
use crate::functions::conditions::copy;
use crate::functions::{Args, MANY, Registry};
use crate::types::Type::*;
use crate::value::Value;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::RequireNone),
);

/// The bytes that make one line of 76 characters, after which MIME breaks it.
const BASE64_LINE: usize = 57;

pub(super) fn register(r: &mut Registry) {
    r.scalar("base64", [Binary], Text, |call| {
        call.text(|bytes: &[u8], out| {
            for (nth, line) in bytes.chunks(BASE64_LINE).enumerate() {
                out.push_str(if nth > 0 { "\r\n" } else { "" });
                BASE64.encode_string(line, out);
            }
        })
    });
    r.scalar("unbase64", [Text], Binary, |call| call.try_bytes(decode_base64));
    r.kernel("strict_unbase64", |call| {
        call.try_bytes(|text: &str, out| {
            let body = text.strip_suffix("==").or(text.strip_suffix('=')).unwrap_or(text);
            if !body.chars().all(|it| is_base64(it) || it.is_ascii_whitespace()) {
                return Err(failure("the text is not base64"));
            }
            decode_base64(&text.replace(|it: char| it.is_ascii_whitespace(), ""), out)
        })
    });
    r.kernel("strict_unhex", |call| {
        call.try_bytes(|text: &str, out| {
            let digits = text.chars().map(|it| it.to_digit(16)).collect::<Option<Vec<_>>>();
            let digits = digits.ok_or_else(|| failure("the text is not hexadecimal"))?;
            out.extend(
                digits
                    .rchunks(2)
                    .rev()
                    .map(|pair| pair.iter().fold(0, |all, it| all * 16 + it) as u8),
            );
            Ok(true)
        })
    });
    r.custom("to_binary", 2..=2, |args| {
        let text = args.get(0, &Text)?;
        match args.constant_text(1)?.map(|it| it.to_lowercase()).as_deref() {
            Some("hex") => args.run("strict_unhex", [text], Binary),
            Some("base64") => args.run("strict_unbase64", [text], Binary),
            Some("utf-8" | "utf8") => args.cast(text, &Binary),
            Some(_) if !args.is_try => args.wrong(1, "'hex', 'base64' or 'utf-8'"),
            _ => Ok(Value::null(&Binary)),
        }
    })
    .defaults(["hex".into()]);
    r.tried("try_to_binary", "to_binary");

    r.scalar("encode", [Text, Text], Binary, |call| {
        call.try_bytes(|(text, charset), out| encode(text, charset, out))
    });
    r.kernel("decode", |call| call.try_text(|(bytes, charset), out| decode(bytes, charset, out)));
    r.custom("decode", 2..=MANY, |args| match args.len() {
        2 => args.apply(args.all(&[Binary, Text])?, Text),
        _ => lookup(args),
    });

    // A string here is always valid, so only bytes can fail these.
    let bytes = |args: &Args| args.cast(args.either(0, |of| *of == Binary, &Text)?, &Binary);
    for (name, returns) in
        [("is_valid_utf8", Boolean), ("make_valid_utf8", Text), ("validate_utf8", Text)]
    {
        r.custom(name, 1..=1, move |args| args.apply([bytes(args)?], returns.clone()));
    }
    r.kernel("is_valid_utf8", |call| call.map(|bytes| std::str::from_utf8(bytes).is_ok()));
    r.kernel("make_valid_utf8", |call| {
        call.text(|bytes, out| out.push_str(&String::from_utf8_lossy(bytes)))
    });
    r.kernel("validate_utf8", |call| call.try_text(|bytes, out| decode(bytes, "utf-8", out)));
    r.tried("try_validate_utf8", "validate_utf8");
}

fn is_base64(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '+' | '/')
}

/// As MIME, skips other characters. Padding is optional, but must be right if it is there.
fn decode_base64(text: &str, out: &mut Vec<u8>) -> Result<bool> {
    let (body, tail) = text.split_at(text.find('=').unwrap_or(text.len()));
    let digits = match body {
        clean if clean.bytes().fold(true, |all, it| all & is_base64(it.into())) => {
            Cow::Borrowed(clean)
        }
        other => other.replace(|it| !is_base64(it), "").into(),
    };
    let is_padded = match digits.len() % 4 {
        _ if tail.is_empty() => true,
        2 => tail.starts_with("=="),
        rest => rest == 3,
    };
    if !is_padded || tail.contains(is_base64) || BASE64.decode_vec(&*digits, out).is_err() {
        return Err(failure("the text is not base64"));
    }
    Ok(true)
}

fn encode(text: &str, charset: &str, out: &mut Vec<u8>) -> Result<bool> {
    let narrow = |limit: char| {
        if text.chars().any(|it| it > limit) {
            return Err(failure(format_args!("the text has a character that {charset} lacks")));
        }
        Ok(text.chars().map(|it| it as u8))
    };
    match charset.to_lowercase().as_str() {
        "utf-8" => out.extend(text.bytes()),
        "us-ascii" => out.extend(narrow('\x7f')?),
        "iso-8859-1" => out.extend(narrow('\u{ff}')?),
        "utf-16le" => out.extend(text.encode_utf16().flat_map(u16::to_le_bytes)),
        name @ ("utf-16" | "utf-16be") => {
            let mark = (name == "utf-16" && !text.is_empty()).then_some(0xfeff);
            out.extend(mark.into_iter().chain(text.encode_utf16()).flat_map(u16::to_be_bytes));
        }
        _ => return refused(format!("the character set {charset}")),
    }
    Ok(true)
}

fn decode(bytes: &[u8], charset: &str, out: &mut String) -> Result<bool> {
    let wide = |bytes: &[u8], unit: fn([u8; 2]) -> u16| match bytes.as_chunks::<2>() {
        (pairs, []) => String::from_utf16(&Vec::from_iter(pairs.iter().copied().map(unit))).ok(),
        _ => None,
    };
    let text = match (charset.to_lowercase().as_str(), bytes) {
        ("utf-8", _) => String::from_utf8(bytes.into()).ok(),
        ("us-ascii", _) => String::from_utf8(bytes.into()).ok().filter(|it| it.is_ascii()),
        ("iso-8859-1", _) => Some(bytes.iter().copied().map(char::from).collect()),
        ("utf-16", [0xff, 0xfe, rest @ ..]) | ("utf-16le", rest) => wide(rest, u16::from_le_bytes),
        ("utf-16", [0xfe, 0xff, rest @ ..]) | ("utf-16" | "utf-16be", rest) => {
            wide(rest, u16::from_be_bytes)
        }
        _ => return refused(format!("the character set {charset}")),
    };
    out.push_str(&text.ok_or_else(|| failure(format_args!("the bytes are not valid {charset}")))?);
    Ok(true)
}

/// `decode(value, search, result, ... [, default])`, in which NULL matches NULL.
fn lookup(args: &Args) -> Result<Value> {
    let (pairs, default) = args.values[1..].as_chunks::<2>();
    let branch = |[search, result]: &[Value; 2]| {
        let is_same =
            args.compare(copy(&args.values[0])?, Operator::IsNotDistinctFrom, search.clone())?;
        Ok((is_same, result.clone()))
    };
    let default = default.first().cloned().unwrap_or(Value::null(&Text));
    args.case(pairs.iter().map(branch).collect::<Result<_>>()?, default)
}
