//! Reads CSV and other delimited text: a header, then rows with the same number of fields.
//!
//! Input that is probably damaged, such as a stray quote or a repeated header, is an error.

use std::collections::HashSet;

use csv::{ByteRecord, Reader, ReaderBuilder};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use memchr::{memchr, memchr2, memchr2_iter, memrchr2};

use super::cells::{BARE, Cells, Columns, Wanted};
use super::chunks::{Chunk, HEAD_BYTES};
use super::{MAX_COLUMNS, TextOptions};
use crate::letter_case::is_same_name;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// A chunk is longer than this only if one of its rows is long.
const LONG_BYTES: usize = 1 << 21;
const BOM: &str = "\u{feff}";

pub(super) fn unnamed(column: usize) -> String {
    format!("column_{}", column + 1)
}

/// The layout of one file.
#[derive(Clone)]
pub(super) struct Delimited {
    delimiter: u8,
    quote: Option<u8>,
    /// What stands before a quote within quotes, besides another quote.
    escape: Option<u8>,
    null: Option<String>,
    /// Whether a space follows each delimiter.
    is_spaced: bool,
    /// The first line's fields if it is a header, and otherwise `names`.
    header: Vec<String>,
    pub(super) names: Vec<String>,
}

impl Delimited {
    /// Also returns how many bytes of the file's `head` precede the header.
    pub(super) fn new(head: &[u8], has_tabs: bool, options: &TextOptions) -> Result<(Self, usize)> {
        let is_line_end = |at: &usize| !head[*at..].starts_with(b"\r\n");
        let mut starts = memchr2_iter(b'\r', b'\n', head).filter(is_line_end).map(|at| at + 1);
        let start = options.skipped_lines.checked_sub(1).map_or(Some(0), |last| starts.nth(last));
        let Some(mut start) = start else {
            return exec_err!("its first 64 KiB have fewer lines than the option skipRows says");
        };
        let quote = options.quote.unwrap_or(Some(b'"'));
        let escape = options.escape.unwrap_or(options.is_sparks.then_some(b'\\'));
        let mut this = Self {
            delimiter: options.delimiter.unwrap_or(if has_tabs { b'\t' } else { b',' }),
            quote,
            escape: escape.filter(|it| Some(*it) != quote),
            null: options.null.clone(),
            is_spaced: false,
            header: Vec::new(),
            names: Vec::new(),
        };
        match head[start..] {
            // Excel declares the delimiter in a first line such as `sep=;`.
            [b's', b'e', b'p', b'=', stated, b'\r' | b'\n', ..] if stated.is_ascii() => {
                (this.delimiter, start) = (options.delimiter.unwrap_or(stated), start + 5);
            }
            _ if options.delimiter.is_some() || options.header == Some(false) => {}
            _ => this.delimiter = this.delimiter_of(&head[start..], head.len() < HEAD_BYTES)?,
        }
        Ok((this, start))
    }

    fn reader<'a>(&self, delimiter: u8, text: &'a [u8]) -> Reader<&'a [u8]> {
        let mut builder = ReaderBuilder::new();
        builder.quoting(self.quote.is_some()).quote(self.quote.unwrap_or(b'"')).escape(self.escape);
        builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text)
    }

    /// The delimiter in the header or, if there are several, the one that gives the first rows equal
    /// widths. Unless `head` is the whole file, its last row may be cut short.
    fn delimiter_of(&self, head: &[u8], is_whole: bool) -> Result<u8> {
        let header = head.trim_ascii_start().split(|it| Some(*it) == self.quote).step_by(2);
        let header = Vec::from_iter(header.flatten().take_while(|it| !b"\r\n".contains(it)));
        let found = Vec::from_iter(DELIMITERS.into_iter().filter(|it| header.contains(&it)));
        let is_even = |delimiter: &u8| {
            let rows = self.reader(*delimiter, head).into_byte_records().map_while(Result::ok);
            let mut widths = Vec::from_iter(rows.filter(|row| !is_blank(row)).map(|row| row.len()));
            widths.truncate(widths.len().saturating_sub(usize::from(!is_whole)));
            widths.windows(2).all(|pair| pair[0] == pair[1])
        };
        match found[..] {
            [] => Ok(self.delimiter),
            [only] => Ok(only),
            _ if self.delimiter == b'\t' && found.contains(&b'\t') => Ok(b'\t'),
            _ => match Vec::from_iter(found.iter().copied().filter(is_even))[..] {
                [] => Ok(found[0]),
                [only] => Ok(only),
                [one, other, ..] => exec_err!(
                    "its delimiter may be {:?} or {:?}: set the option delimiter",
                    char::from(one),
                    char::from(other)
                ),
            },
        }
    }

    /// Where the last whole row of `chunk` ends. It also checks the quotes, since the parser accepts
    /// malformed ones.
    pub(super) fn rows_end(&self, chunk: &Chunk, is_last: bool) -> Result<usize> {
        // A CR at the end may be half of a CRLF.
        let bytes = chunk.bytes.strip_suffix(b"\r").filter(|_| !is_last).unwrap_or(&chunk.bytes);
        let ends_field = |byte: u8| [self.delimiter, b'\r', b'\n'].contains(&byte);
        let (mut at, mut end, mut delimiters) = (0, 0, 0);
        loop {
            let open = self.quote.and_then(|quote| memchr(quote, &bytes[at..])).map(|it| at + it);
            let unquoted = &bytes[at..open.unwrap_or(bytes.len())];
            end = memrchr2(b'\r', b'\n', unquoted).map_or(end, |it| at + it + 1);
            // The parser would take far more memory for millions of empty fields than their bytes.
            for (offset, byte) in
                unquoted.iter().enumerate().take_while(|_| bytes.len() > LONG_BYTES)
            {
                delimiters = if b"\r\n".contains(byte) {
                    0
                } else {
                    delimiters + usize::from(*byte == self.delimiter)
                };
                if delimiters > MAX_COLUMNS {
                    return Err(chunk.error(at + offset, format!("has over {MAX_COLUMNS} columns")));
                }
            }
            let Some(open) = open else { return Ok(if is_last { bytes.len() } else { end }) };
            let (quote, escape) = (bytes[open], self.escape.unwrap_or(bytes[open]));
            at = open + 1;
            // A quote within a field is an ordinary character.
            let mut is_quoted = open == 0 || ends_field(bytes[open - 1]);
            while is_quoted {
                let found = memchr2(quote, escape, &bytes[at..]).map(|it| at + it);
                at = found.map_or(bytes.len(), |it| it + 1);
                match (found.map(|it| bytes[it]), bytes.get(at).copied()) {
                    (_, None) if !is_last => return Ok(end),
                    (Some(mark), Some(next)) if next == quote || next == mark => at += 1,
                    (Some(mark), next) if mark == quote && next.is_none_or(ends_field) => {
                        is_quoted = false;
                    }
                    _ => {
                        let cause = "has a quote that is not closed, or a stray quote or escape \
                                     within quotes: see the options quote and escape";
                        return Err(chunk.error(open, cause));
                    }
                }
            }
        }
    }

    /// Names the columns. Returns where the data starts, or `None` if all of `chunk` is blank.
    pub(super) fn read_first_row(
        &mut self,
        chunk: &Chunk,
        options: &TextOptions,
    ) -> Result<Option<usize>> {
        let mut reader = self.reader(self.delimiter, &chunk.bytes);
        let mut rows = reader.byte_records().map_while(Result::ok).filter(|it| !is_blank(it));
        let (Some(first), below) = (rows.next(), rows.next()) else { return Ok(None) };
        let refuse = |cause: &str| Err(chunk.error(start_of(&first), cause));
        let has_header = options.header != Some(false);
        let fields = first.iter().map(|it| std::str::from_utf8(it).ok());
        let Some(fields) =
            fields.collect::<Option<Vec<_>>>().filter(|_| !first.as_slice().contains(&0))
        else {
            return refuse("is not UTF-8: set the option encoding");
        };
        let declared = options.columns.iter().flatten().map(|it| it.name().clone());
        let name = |(nth, field): (usize, &&str)| match field.trim() {
            _ if !has_header => format!("_c{nth}"),
            "" => unnamed(nth),
            name => name.to_owned(),
        };
        let own = Vec::from_iter(fields.iter().enumerate().map(name));
        self.names = if options.columns.is_some() { declared.collect() } else { own.clone() };
        self.header = self.names.clone();
        if own.len() > MAX_COLUMNS {
            return refuse(&format!("has over {MAX_COLUMNS} columns"));
        } else if !has_header {
            return Ok(Some(0));
        }

        self.header = fields.iter().map(|it| it.trim().to_owned()).collect();
        self.is_spaced = fields.len() > 1 && fields[1..].iter().all(|it| it.starts_with(' '));
        let mut seen = HashSet::new();
        let is_misplaced = |(found, wanted): &(&String, &String)| {
            !is_same_name(found, wanted) && self.names.iter().any(|it| is_same_name(it, found))
        };
        if below.as_ref().is_some_and(|below| is_title(&self.header, below)) {
            refuse("may be a title, since it lacks many names: if so, set the option skipRows")
        } else if own.len() != self.names.len() {
            refuse(&format!("has {} fields, and the schema has {}", own.len(), self.names.len()))
        } else if let Some((found, wanted)) = own.iter().zip(&self.names).find(is_misplaced) {
            refuse(&format!("has {found} where the schema, which goes by position, has {wanted}"))
        } else if let Some(name) = self.names.iter().find(|it| !seen.insert(it.to_lowercase())) {
            refuse(&format!("has the column {name} twice: rename one, or declare a schema"))
        } else if self.is_spaced && own.iter().any(|it| it.bytes().next() == self.quote) {
            refuse("has a space before a quote: remove it")
        } else {
            Ok(Some(
                below.as_ref().map_or(chunk.bytes.len(), |it| chunk.skip_line_ends(start_of(it))),
            ))
        }
    }

    pub(super) fn parse(&self, chunk: &Chunk, wanted: Wanted) -> Result<(Columns, Vec<usize>)> {
        let column = |name: &String| Ok(wanted(name)?.then(Cells::new));
        let mut columns: Vec<_> = self.names.iter().map(column).collect::<Result<_>>()?;
        let (mut reader, mut row) = (self.reader(self.delimiter, &chunk.bytes), ByteRecord::new());
        let mut starts = Vec::new();
        while reader.read_byte_record(&mut row).map_err(|error| exec_datafusion_err!("{error}"))? {
            let refuse = |cause: &str| Err(chunk.error(start_of(&row), cause));
            let is_empty_text = |nth| self.null.is_some() && self.is_quoted(chunk, &row, nth);
            if is_blank(&row) && !(0..row.len()).any(is_empty_text) {
                continue;
            } else if row.len() != columns.len() {
                let (found, all) = (row.len(), columns.len());
                let hint = if all == 1 { ": below a title, set the option skipRows" } else { "" };
                return refuse(&format!(
                    "has {found} fields, and the header or schema has {all}{hint}"
                ));
            } else if self.is_header(&row) {
                return refuse(
                    "repeats the header: remove it or, in line 1, set the option header",
                );
            }
            for (nth, (field, cells)) in row.iter().zip(&mut columns).enumerate() {
                let value = if self.is_spaced { field.trim_ascii() } else { field };
                if value.len() < field.len() && !value.is_empty() && Some(value[0]) == self.quote {
                    return refuse("has a space before a quote: remove it");
                }
                let is_null = match &self.null {
                    None => value.is_empty(),
                    Some(_) if value.is_empty() => !self.is_quoted(chunk, &row, nth),
                    Some(null) => value == null.as_bytes(),
                };
                if let (Some(cells), false) = (cells, is_null) {
                    cells.set(starts.len(), value, BARE);
                }
            }
            starts.push(start_of(&row));
        }
        let columns = self.names.iter().zip(columns).filter_map(|(name, cells)| {
            Some(cells?.finish(starts.len()).map(|texts| (name.clone(), texts)))
        });
        Ok((columns.collect::<Result<_>>()?, starts))
    }

    /// Whether the `nth` field of `row` is written in quotes, which the parser does not tell.
    fn is_quoted(&self, chunk: &Chunk, row: &ByteRecord, nth: usize) -> bool {
        let is_quote = |at: usize| chunk.bytes.get(at).is_some_and(|it| Some(*it) == self.quote);
        let is_escaped = |byte: &&u8| [self.quote, self.escape].contains(&Some(**byte));
        let next = |at: usize, field: &[u8]| {
            let marks = if is_quote(at) { 2 + field.iter().filter(is_escaped).count() } else { 0 };
            at + field.len() + marks + 1
        };
        is_quote(row.iter().take(nth).fold(chunk.skip_line_ends(start_of(row)), next))
    }

    /// Whether `row` repeats the header, as in concatenated files. With one column a value may equal
    /// the name, so that counts only after a byte order mark.
    fn is_header(&self, row: &ByteRecord) -> bool {
        let is_name = |(field, name): (&[u8], &String)| {
            let field = std::str::from_utf8(field).unwrap_or_default();
            is_same_name(field.trim_start_matches(BOM).trim().trim_matches('"'), name)
        };
        (row.len() > 1 || row.as_slice().starts_with(BOM.as_bytes()))
            && row.iter().zip(&self.header).all(is_name)
    }
}

/// Where the parser started on `row`, which may be before some line endings.
fn start_of(row: &ByteRecord) -> usize {
    row.position().map_or(0, |it| it.byte() as usize)
}

/// Whether the first line looks like a title: alone in its line, or padded with delimiters by a
/// spreadsheet. Leading unnamed columns do not count, because pandas writes its index that way.
fn is_title(header: &[String], below: &ByteRecord) -> bool {
    let named = header.iter().filter(|name| !name.is_empty()).count();
    let names = header.iter().map(String::as_str).chain(std::iter::repeat(""));
    let columns = names.zip(below).skip_while(|(name, _)| name.is_empty());
    columns.filter(|(name, field)| name.is_empty() && !field.trim_ascii().is_empty()).count()
        >= named.max(1)
}

/// Whether every field is blank. Spreadsheets save an empty row as only its delimiters.
fn is_blank(row: &ByteRecord) -> bool {
    row.as_slice().trim_ascii().is_empty()
}
