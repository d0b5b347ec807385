//! Reads JSON: objects one after another, or an array of them. Numbers keep all their digits.

use std::collections::HashMap;

use datafusion::arrow::array::{Array, StringArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use jiter::{Jiter, JiterError, Peek};

use super::MAX_COLUMNS;
use super::cells::{ARRAY, BARE, Cells, Columns, OBJECT, QUOTED, Texts, Wanted};
use super::chunks::Chunk;

/// An error this near the end of a chunk may be due only to a token that is cut short.
const LONGEST_TOKEN: usize = 32;
/// Caps objects times members. An object takes room for each member, also those that it lacks.
const MAX_CELLS: usize = 1 << 27;

/// Python and Spark write `NaN` and `Infinity`, which are not in the standard.
pub(super) fn parser(json: &[u8]) -> Jiter<'_> {
    Jiter::new(json).with_allow_inf_nan()
}

pub(super) fn invalid(error: JiterError) -> DataFusionError {
    exec_datafusion_err!("has invalid JSON: {}", error.error_type)
}

/// Where the last whole record ends: in an array, at the comma after it. If there is none because
/// the JSON is invalid, all of `bytes` count, so that [`parse`] reports it.
pub(super) fn records_end(bytes: &[u8], is_array: bool) -> usize {
    // No string has a line ending, and within a record a comma would stand between these braces.
    let is_between = |at: &usize| {
        bytes.get(at + 1) == Some(&b'{') && bytes[..*at].trim_ascii_end().ends_with(b"}")
    };
    if !is_array && let Some(at) = memchr::memrchr_iter(b'\n', bytes).find(is_between) {
        return at + 1;
    }
    let (mut parser, mut end) = (parser(bytes), 0);
    let mut skip = || -> Result<(), JiterError> {
        let mut has_next = !is_array || parser.next_array()?.is_some();
        while has_next {
            parser.next_skip().and_then(|()| parser.peek())?;
            let after = parser.current_index();
            has_next = !is_array || parser.array_step()?.is_some();
            end = if has_next { after } else { end };
        }
        parser.finish()
    };
    let is_invalid = skip().is_err_and(|error| error.index + LONGEST_TOKEN < bytes.len());
    if end == 0 && is_invalid { bytes.len() } else { end }
}

pub(super) fn parse(
    chunk: &Chunk,
    is_array: bool,
    wanted: Wanted,
) -> Result<(Columns, Vec<usize>)> {
    let (mut parser, mut members, mut starts) =
        (parser(&chunk.bytes), Members::new(wanted), vec![]);
    let mut read = || {
        let first = if is_array { parser.next_array() } else { Ok(parser.peek().ok()) };
        let mut next = first.map_err(invalid)?;
        while let Some(peek) = next {
            // A queue's export has `null` in place of a message that was deleted.
            if peek == Peek::Null {
                parser.known_null().map_err(invalid)?;
            } else {
                starts.push(parser.current_index());
                members.add(&mut parser, starts.len() - 1)?;
            }
            next =
                if is_array { parser.array_step().map_err(invalid)? } else { parser.peek().ok() };
        }
        parser.finish().map_err(invalid)
    };
    match read() {
        Ok(()) => Ok((members.finish(starts.len())?, starts)),
        Err(error) => {
            Err(chunk.error(parser.current_index().min(chunk.bytes.len()), error.message()))
        }
    }
}

/// Splits objects into a column for each member.
pub(super) fn members(objects: &StringArray, wanted: Wanted) -> Result<Columns> {
    let mut members = Members::new(wanted);
    for (row, object) in objects.iter().enumerate() {
        if let Some(mut parser) = object.map(|it| parser(it.as_bytes())) {
            members.add(&mut parser, row).and_then(|()| parser.finish().map_err(invalid))?;
        }
    }
    members.finish(objects.len())
}

/// The items of arrays, or of objects: where each row's start, their keys if any, and their values.
pub(super) fn items(
    texts: &StringArray,
    has_keys: bool,
) -> Result<(OffsetBuffer<i32>, [Texts; 2])> {
    let (mut keys, mut values, mut count) = (Cells::new(), Cells::new(), 0);
    let mut read = |json: &str| {
        let (mut parser, before) = (parser(json.as_bytes()), count);
        loop {
            let key = match (has_keys, count == before) {
                (true, true) => parser.next_object()?,
                (true, false) => parser.next_key()?,
                (false, true) => parser.next_array()?.map(|_| ""),
                (false, false) => parser.array_step()?.map(|_| ""),
            };
            let Some(key) = key else { return parser.finish().map(|()| count - before) };
            if has_keys {
                keys.set(count, key.as_bytes(), QUOTED);
            }
            read_value(&mut parser, &mut values, count)?;
            count += 1;
        }
    };
    let lengths = texts.iter().map(|text| text.map_or(Ok(0), &mut read));
    let offsets =
        OffsetBuffer::from_lengths(lengths.collect::<Result<Vec<_>, _>>().map_err(invalid)?);
    Ok((offsets, [keys.finish(count)?, values.finish(count)?]))
}

#[inline]
fn read_value(parser: &mut Jiter, cells: &mut Cells, row: usize) -> Result<(), JiterError> {
    let (peek, start) = (parser.peek()?, parser.current_index());
    let form = match peek {
        Peek::Null => return parser.known_null(),
        Peek::String => return parser.known_str().map(|it| cells.set(row, it.as_bytes(), QUOTED)),
        Peek::Object => OBJECT,
        Peek::Array => ARRAY,
        _ => BARE,
    };
    parser.known_skip(peek).map(|()| cells.set(row, parser.slice_to_current(start), form))
}

struct Members<'a> {
    wanted: Wanted<'a>,
    /// Each member's name, its values if they are wanted, and the last row that had it.
    columns: Vec<(String, Option<Cells>, Option<usize>)>,
    /// Indexes into `columns`, by lower-case name.
    indexes: HashMap<String, usize>,
    /// How many of `columns` are wanted.
    width: usize,
}

impl<'a> Members<'a> {
    fn new(wanted: Wanted<'a>) -> Self {
        Self { wanted, columns: Vec::new(), indexes: HashMap::new(), width: 0 }
    }

    fn add(&mut self, parser: &mut Jiter, row: usize) -> Result<()> {
        if parser.peek().map_err(invalid)? != Peek::Object {
            return exec_err!("is not an object");
        }
        let (mut key, mut at) = (parser.known_object().map_err(invalid)?, 0);
        while let Some(name) = key {
            // Members mostly come in one order.
            if self.columns.get(at).is_none_or(|it| it.0 != name) {
                at = self.index_of(name)?;
            }
            self.check_size(row)?;
            let (_, cells, last_row) = &mut self.columns[at];
            if last_row.replace(row) == Some(row) {
                return exec_err!("has {name} twice");
            }
            let read = match cells {
                Some(cells) => read_value(parser, cells, row),
                None => parser.next_skip(),
            };
            (key, at) = (read.and_then(|()| parser.next_key()).map_err(invalid)?, at + 1);
        }
        Ok(())
    }

    fn index_of(&mut self, name: &str) -> Result<usize> {
        let known = self.indexes.get(name).or_else(|| self.indexes.get(&name.to_lowercase()));
        match (known, self.columns.len()) {
            (Some(at), _) => Ok(*at),
            (None, MAX_COLUMNS) => exec_err!("makes it over {MAX_COLUMNS} columns"),
            (None, next) => {
                let is_wanted = (self.wanted)(name)?;
                self.width += usize::from(is_wanted);
                self.columns.push((name.to_owned(), is_wanted.then(Cells::new), None));
                self.indexes.insert(name.to_lowercase(), next);
                Ok(next)
            }
        }
    }

    fn check_size(&self, rows: usize) -> Result<()> {
        if rows * self.width > MAX_CELLS {
            return exec_err!("has too many objects for their {} different members", self.width);
        }
        Ok(())
    }

    fn finish(self, rows: usize) -> Result<Columns> {
        self.check_size(rows)?;
        let columns = self.columns.into_iter();
        columns
            .filter_map(|(name, cells, _)| Some(cells?.finish(rows).map(|it| (name, it))))
            .collect()
    }
}
