//! Reads JSON: objects one after another, or an array of them. Numbers keep all their digits.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashMap;
use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use serde::de::{self, Deserializer as _, MapAccess, SeqAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;

use super::{Form, MAX_COLUMNS, MAX_RECORD_MIB, Sink};

pub(super) fn read(text: impl Read, sink: &mut impl Sink) -> Result<()> {
    let pending = &Cell::new(0);
    let mut text = BufReader::with_capacity(1 << 16, Limited { text, pending });
    let is_array = text.fill_buf()?.trim_ascii_start().starts_with(b"[");
    let mut parser = Deserializer::from_reader(text);
    let mut records = Records {
        sink,
        pending,
        columns: HashMap::new(),
        last_set: Vec::new(),
        count: 0,
        failure: None,
    };
    if is_array {
        let parsed = (&mut parser).deserialize_seq(&mut records).and_then(|()| parser.end());
        return records.failure.map_or(parsed.map_err(invalid), Err);
    }
    parser.into_iter::<Box<RawValue>>().try_for_each(|it| records.add(it.map_err(invalid)?.get()))
}

/// Fails within a record that is too long, before the parser has collected all of it.
struct Limited<'a, R> {
    text: R,
    /// The bytes read since the last record ended.
    pending: &'a Cell<usize>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.pending.get() > MAX_RECORD_MIB << 20 {
            return Err(io::Error::other(format!("a record is over {MAX_RECORD_MIB} MiB")));
        }
        let count = self.text.read(buffer)?;
        self.pending.set(self.pending.get() + count);
        Ok(count)
    }
}

fn invalid(error: serde_json::Error) -> DataFusionError {
    exec_datafusion_err!("{}{error}", if error.is_io() { "" } else { "invalid JSON: " })
}

/// The text and form of a JSON value, with a string unquoted. `None` for null.
pub(super) fn value(json: &str) -> Result<Option<(Cow<'_, str>, Form)>> {
    Ok(match json.as_bytes() {
        b"null" => None,
        [b'{' | b'[', ..] => Some((json.into(), Form::Nested)),
        [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => {
            Some((json[1..=inner.len()].into(), Form::Quoted))
        }
        [b'"', ..] => {
            Some((serde_json::from_str::<String>(json).map_err(invalid)?.into(), Form::Quoted))
        }
        _ => Some((json.into(), Form::Bare)),
    })
}

/// The names of an object's members, and their JSON.
pub(super) fn members(json: &str) -> Result<Vec<(Cow<'_, str>, &str)>> {
    let mut parser = Deserializer::from_str(json);
    let members = parser.deserialize_map(Members).and_then(|found| parser.end().map(|()| found));
    let members = members.map_err(|_| exec_datafusion_err!("it is not an object"))?.into_iter();
    members
        .map(|(name, json)| Ok((value(name.get())?.map(|it| it.0).unwrap_or_default(), json.get())))
        .collect()
}

pub(super) fn elements(json: &str) -> Result<Vec<&str>> {
    let elements: Vec<&RawValue> =
        serde_json::from_str(json).map_err(|_| exec_datafusion_err!("it is not an array"))?;
    Ok(elements.into_iter().map(RawValue::get).collect())
}

/// Collects an object's members as a list, so that a duplicate name can be detected.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(&'de RawValue, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

struct Records<'a, S> {
    sink: &'a mut S,
    /// See [`Limited::pending`].
    pending: &'a Cell<usize>,
    /// The index of each column, by lower-case name.
    columns: HashMap<String, usize>,
    /// For each column, the number of the last record that set it, to detect duplicate names.
    last_set: Vec<u64>,
    count: u64,
    failure: Option<DataFusionError>,
}

impl<S: Sink> Records<'_, S> {
    fn add(&mut self, json: &str) -> Result<()> {
        self.count += 1;
        self.pending.set(0);
        // A queue's export has this in place of a message that was deleted.
        if json == "null" {
            return Ok(());
        }
        self.add_values(json)
            .map_err(|error| exec_datafusion_err!("record {}: {}", self.count, error.message()))?;
        self.sink.end_row(self.count)
    }

    fn add_values(&mut self, json: &str) -> Result<()> {
        for (name, json) in members(json)? {
            let column = self.column(&name)?;
            if std::mem::replace(&mut self.last_set[column], self.count) == self.count {
                return exec_err!("it has {name} twice");
            } else if let Some((text, form)) = value(json)? {
                self.sink.value(column, &text, form);
            }
        }
        Ok(())
    }

    fn column(&mut self, name: &str) -> Result<usize> {
        let known = self.columns.get(name).or_else(|| self.columns.get(&name.to_lowercase()));
        match (known, self.columns.len()) {
            (Some(column), _) => Ok(*column),
            (None, MAX_COLUMNS) => exec_err!("the file has over {MAX_COLUMNS} columns"),
            (None, next) => {
                self.columns.insert(name.to_lowercase(), next);
                self.last_set.push(0);
                self.sink.column(name).map(|()| next)
            }
        }
    }
}

/// Takes an array's records one by one, since all of them may not fit in memory.
impl<'de, S: Sink> Visitor<'de> for &mut Records<'_, S> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        while let Some(record) = array.next_element::<Box<RawValue>>()? {
            if let Err(error) = self.add(record.get()) {
                self.failure = Some(error);
                return Err(de::Error::custom("a record failed"));
            }
        }
        Ok(())
    }
}
