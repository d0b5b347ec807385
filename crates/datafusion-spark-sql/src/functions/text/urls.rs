//! Functions on URLs. Java's `URI` gives the parts as they are written, which the `url` crate does
//! not.

use datafusion::common::Result;
use url::form_urlencoded;

use crate::error::{failure, refused};
use crate::functions::Registry;
use crate::kernel::Rest;
use crate::types::Type::Text;

pub(super) fn register(r: &mut Registry) {
    r.scalar("url_encode", [Text], Text, |call| {
        call.text(|text: &str, out| out.extend(form_urlencoded::byte_serialize(text.as_bytes())))
    });
    r.scalar("url_decode", [Text], Text, |call| {
        call.try_text(|text: &str, out| {
            if text.contains("%+") || text.contains("%-") {
                return refused("url_decode of a sign after %");
            } else if !has_whole_escapes(text) {
                return Err(failure(format_args!(
                    "'{text}' has a % without two hexadecimal digits"
                )));
            }
            let whole = text.replace('&', "%26").replace('=', "%3D");
            out.extend(form_urlencoded::parse(whole.as_bytes()).map(|(text, _)| text));
            Ok(true)
        })
    });
    r.tried("try_url_decode", "url_decode");
    r.custom("parse_url", 2..=3, |args| args.apply(args.all(&[Text, Text, Text])?, Text));
    r.tried("try_parse_url", "parse_url");
    r.kernel("parse_url", |call| {
        call.try_text(|(url, part, key): (_, _, Rest<&str>), out| {
            let found = match key[..] {
                [] => Url::parse(url)?.part(part),
                _ if part != "QUERY" => None,
                [key, ..] if key.contains(|it: char| r"\.[]{}()*+?^$|&".contains(it)) => {
                    return refused("parse_url of a key that is a regular expression");
                }
                [key, ..] => Url::parse(url)?
                    .query
                    .into_iter()
                    .flat_map(|it| it.split('&'))
                    .find_map(|it| it.strip_prefix(key)?.strip_prefix('=')),
            };
            out.extend(found);
            Ok(found.is_some())
        })
    });
}

fn has_whole_escapes(text: &str) -> bool {
    let is_escape =
        |rest: &str| rest.get(..2).is_some_and(|it| it.bytes().all(|it| it.is_ascii_hexdigit()));
    text.split('%').skip(1).all(is_escape)
}

#[derive(Default)]
struct Url<'a> {
    scheme: Option<&'a str>,
    authority: Option<&'a str>,
    /// The path and the query. An opaque URL, such as `mailto:a@b`, has neither.
    file: Option<&'a str>,
    query: Option<&'a str>,
    fragment: Option<&'a str>,
}

impl<'a> Url<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let invalid = || Err(failure(format_args!("'{text}' is not a valid URL")));
        let is_illegal =
            |it: char| it.is_control() || it.is_whitespace() || r#""<>\^`{|}"#.contains(it);
        let (rest, fragment) = text.split_once('#').map_or((text, None), |(a, b)| (a, Some(b)));
        if text.contains(is_illegal)
            || !has_whole_escapes(text)
            || fragment.is_some_and(|it| it.contains('#'))
        {
            return invalid();
        } else if rest.split('?').next().is_some_and(|it| it.contains(['[', ']'])) {
            return refused("parse_url of square brackets before the query");
        }
        let (scheme, mut rest) =
            match rest.split_once(':').filter(|(it, _)| !it.contains(['/', '?'])) {
                Some((scheme, rest)) => (Some(scheme), rest),
                None => (None, rest),
            };
        let is_scheme = |it: &str| {
            it.starts_with(|it: char| it.is_ascii_alphabetic())
                && it.chars().all(|it| it.is_ascii_alphanumeric() || "+-.".contains(it))
        };
        if scheme.is_some_and(|it| !is_scheme(it) || rest.is_empty())
            || (rest == "//" && fragment.is_none())
        {
            return invalid();
        } else if scheme.is_some() && !rest.starts_with('/') {
            return Ok(Self { scheme, fragment, ..Self::default() });
        }
        let mut authority = "";
        if let Some(after) = rest.strip_prefix("//") {
            (authority, rest) = after.split_at(after.find(['/', '?']).unwrap_or(after.len()));
        }
        let (authority, query) =
            (Some(authority).filter(|it| !it.is_empty()), rest.split_once('?').map(|it| it.1));
        Ok(Self { scheme, authority, file: Some(rest), query, fragment })
    }

    /// The user and the host, if the authority names a server.
    fn server(&self) -> Option<(Option<&'a str>, &'a str)> {
        let authority = self.authority?;
        let (user, rest) =
            authority.split_once('@').map_or((None, authority), |(a, b)| (Some(a), b));
        let (host, port) = rest.split_once(':').unwrap_or((rest, ""));
        let labels = Vec::from_iter(host.strip_suffix('.').unwrap_or(host).split('.'));
        let is_label = |it: &&str| {
            !it.is_empty()
                && it.trim_matches('-') == *it
                && it.chars().all(|it| it.is_ascii_alphanumeric() || it == '-')
        };
        let is_address = host.split('.').count() == 4
            && host.split('.').all(|it| !it.starts_with('+') && it.parse::<u8>().is_ok());
        let is_name = labels.iter().all(is_label)
            && (labels.len() == 1
                || labels[labels.len() - 1].starts_with(|it: char| it.is_ascii_alphabetic()));
        let is_port = port.is_empty()
            || (port.bytes().all(|it| it.is_ascii_digit()) && port.parse::<i32>().is_ok());
        ((is_address || is_name) && is_port).then_some((user, host))
    }

    fn part(&self, name: &str) -> Option<&'a str> {
        match name {
            "PROTOCOL" => self.scheme,
            "AUTHORITY" => self.authority,
            "USERINFO" => self.server()?.0,
            "HOST" => Some(self.server()?.1),
            "FILE" => self.file,
            "PATH" => self.file?.split('?').next(),
            "QUERY" => self.query,
            "REF" => self.fragment,
            _ => None,
        }
    }
}
