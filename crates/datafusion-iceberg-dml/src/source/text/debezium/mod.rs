//! Reads Debezium's change events, by rewriting each envelope as one flat JSON record.
//!
//! The record has the row's columns, and then `_op`, `_source` and `_ts_ms`. So the types of the
//! columns are settled as those of any JSON file are.

mod connect;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use connect::Logical;
pub(super) use connect::{decode_bytes, has_epoch_days};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};
use indexmap::IndexMap;
use jiter::Peek;
use parking_lot::Mutex;

use super::json::{invalid, parser};
use crate::letter_case::is_same_name;

/// The members of an object, each with its value as it is written.
type Object<'a> = Vec<(String, &'a [u8])>;

/// How to read the envelopes of some files, and what those that were read have shown.
#[derive(Debug, Default)]
pub(crate) struct Envelopes {
    /// An update that changes one of these columns also gives a delete of the old row.
    keys: Vec<String>,
    /// The columns that the schemas declare, with their types if those are known.
    declared: Mutex<IndexMap<String, Option<DataType>>>,
    has_seen_row: AtomicBool,
    has_seen_message: AtomicBool,
}

/// Flat records, each on the line on which its envelope starts.
#[derive(Default)]
pub(super) struct Records {
    pub(super) json: Vec<u8>,
    /// Where each record's envelope starts.
    pub(super) starts: Vec<usize>,
    /// The last schema as it is written, and its row. Every envelope repeats it.
    schema: (Vec<u8>, Logical),
}

impl Envelopes {
    pub(crate) fn new(keys: Vec<String>) -> Self {
        Self { keys, ..Self::default() }
    }

    pub(super) fn declared(&self) -> IndexMap<String, Option<DataType>> {
        self.declared.lock().clone()
    }

    /// Whether an event has had a whole row, and so shown which columns there are.
    pub(super) fn has_seen_row(&self) -> bool {
        self.has_seen_row.load(Relaxed)
    }

    /// Whether there was any message, even one that gives no record.
    pub(super) fn has_seen_message(&self) -> bool {
        self.has_seen_message.load(Relaxed)
    }

    /// Rewrites the envelopes in `bytes`. An error comes with the offset of its envelope.
    pub(super) fn flatten(&self, bytes: &[u8], is_array: bool) -> Result<Records, (usize, String)> {
        let (mut parser, mut records, mut start) = (parser(bytes), Records::default(), 0);
        let mut read = || {
            let first = if is_array { parser.next_array() } else { Ok(parser.peek().ok()) };
            let mut next = first.map_err(invalid)?;
            while let Some(peek) = next {
                let lines = memchr::memchr_iter(b'\n', &bytes[start..parser.current_index()]);
                records.json.extend(lines.map(|_| b'\n'));
                start = parser.current_index();
                parser.known_skip(peek).map_err(invalid)?;
                self.add(parser.slice_to_current(start), start, &mut records)?;
                next = if is_array {
                    parser.array_step().map_err(invalid)?
                } else {
                    parser.peek().ok()
                };
            }
            start = parser.current_index().min(bytes.len());
            parser.finish().map_err(invalid)
        };
        match read() {
            Ok(()) => Ok(records),
            Err(error) => Err((start, error.message().into_owned())),
        }
    }

    fn add(&self, message: &[u8], start: usize, records: &mut Records) -> Result<()> {
        self.has_seen_message.store(true, Relaxed);
        // A tombstone, which follows a delete so that Kafka can forget the key, is null.
        let Some(mut envelope) = object(message)? else { return Ok(()) };
        let mut schema = &b""[..];
        if let (None, Some(payload)) = (member(&envelope, "op"), member(&envelope, "payload")) {
            schema = member(&envelope, "schema").filter(|it| *it != b"null").unwrap_or_default();
            let Some(payload) = object(payload)? else { return Ok(()) };
            envelope = payload;
        }
        if schema != records.schema.0 {
            records.schema = (schema.to_vec(), Logical::of_row(schema)?);
            self.declared.lock().extend(records.schema.1.columns());
        }
        let row = |name| member(&envelope, name).map_or(Ok(None), object);
        let (op, before, after) = (member(&envelope, "op"), row("before")?, row("after")?);
        let mut write = |op: &[u8], row: &Object| write(&envelope, op, row, start, records);
        match (op, before, after) {
            (Some(op @ (b"\"c\"" | b"\"r\"" | b"\"u\"")), before, Some(mut after)) => {
                self.has_seen_row.store(true, Relaxed);
                if let Some(before) = before
                    && self.has_other_key(&before, &after)?
                {
                    write(b"\"d\"", &before)?;
                    fill_placeholders(&mut after, &before)?;
                } else if op == b"\"c\"" {
                    // PostgreSQL's connector turns a change of the key into a delete and this.
                    fill_placeholders(&mut after, &Object::new())?;
                }
                write(op, &after)
            }
            (Some(op @ b"\"d\""), Some(before), _) => write(op, &before),
            (Some(op @ b"\"t\""), ..) => write(op, &Object::new()),
            // A message that an application has put into PostgreSQL's log changes no row.
            (Some(b"\"m\""), ..) => Ok(()),
            (Some(b"\"c\"" | b"\"r\"" | b"\"u\""), ..) => {
                exec_err!("has no row in its member after")
            }
            (Some(b"\"d\""), ..) => exec_err!("is a delete with no row in its member before"),
            (Some(op), ..) => exec_err!("has the unknown op {}", String::from_utf8_lossy(op)),
            (None, ..) => exec_err!("is no change event of Debezium's, since it has no member op"),
        }
    }

    /// A database that does not log the old row leaves its key out, or all of it NULL.
    fn has_other_key(&self, before: &Object, after: &Object) -> Result<bool> {
        let (mut is_logged, mut differs) = (false, false);
        for key in self.keys.iter().filter(|_| before.iter().any(|(_, it)| *it != b"null")) {
            let value = |row: &Object<'_>| row.iter().position(|(name, _)| is_same_name(name, key));
            let Some(new) = value(after).map(|at| after[at].1) else {
                return exec_err!(
                    "has no column {key}, so a change of its key would be missed: name the source's \
                     key, as in read_debezium(path, 'id')"
                );
            };
            if let Some(old) = value(before).map(|at| before[at].1) {
                (is_logged, differs) = (is_logged || old != b"null", differs || old != new);
            }
        }
        Ok(is_logged && differs)
    }
}

/// Under a new key no row is stored, so a large value that did not change must come from `before`.
fn fill_placeholders<'a>(after: &mut Object<'a>, before: &Object<'a>) -> Result<()> {
    // As text and in Base64, alone or in a list.
    let forms =
        [&b"\"__debezium_unavailable_value\""[..], b"\"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==\""];
    let is_placeholder = |value: &[u8]| {
        let inner = value.strip_prefix(b"[").and_then(|it| it.strip_suffix(b"]"));
        forms.contains(&inner.unwrap_or(value).trim_ascii())
    };
    for (name, value) in after.iter_mut().filter(|(_, value)| is_placeholder(value)) {
        match member(before, name).filter(|old| *old != b"null" && !is_placeholder(old)) {
            Some(old) => *value = old,
            None => {
                return exec_err!(
                    "gives a row a new key without its value of {name}: put the value into the \
                     event, and have the database log whole rows (REPLICA IDENTITY FULL)"
                );
            }
        }
    }
    Ok(())
}

fn write(
    envelope: &Object,
    op: &[u8],
    row: &Object,
    start: usize,
    records: &mut Records,
) -> Result<()> {
    let Records { json, starts, schema: (_, columns) } = records;
    starts.push(start);
    json.push(b'{');
    for (name, value) in row {
        write_name(name, json);
        let written = columns.member(name).write(value, json);
        written.or_else(|error| exec_err!("has in column {name} {}", error.message()))?;
        json.push(b',');
    }
    json.extend_from_slice(b"\"_op\":");
    json.extend_from_slice(op);
    for (name, own) in [("source", ",\"_source\":"), ("ts_ms", ",\"_ts_ms\":")] {
        json.extend_from_slice(own.as_bytes());
        Logical::Plain(None).write(member(envelope, name).unwrap_or(b"null"), json)?;
    }
    json.push(b'}');
    Ok(())
}

fn write_name(name: &str, json: &mut Vec<u8>) {
    json.extend_from_slice(serde_json::Value::from(name).to_string().as_bytes());
    json.push(b':');
}

fn member<'a>(object: &Object<'a>, name: &str) -> Option<&'a [u8]> {
    object.iter().find(|(own, _)| own == name).map(|(_, value)| *value)
}

/// `None` for null.
fn object(json: &[u8]) -> Result<Option<Object<'_>>> {
    let (mut parser, mut members) = (parser(json), Object::new());
    match parser.peek().map_err(invalid)? {
        Peek::Null => return Ok(None),
        Peek::Object => {}
        _ => return exec_err!("has something else where an object belongs"),
    }
    let mut key = parser.known_object().map_err(invalid)?.map(str::to_owned);
    while let Some(name) = key {
        let (peek, start) = (parser.peek().map_err(invalid)?, parser.current_index());
        parser.known_skip(peek).map_err(invalid)?;
        members.push((name, &json[start..parser.current_index()]));
        key = parser.next_key().map_err(invalid)?.map(str::to_owned);
    }
    Ok(Some(members))
}
