//! Reads CSV and other delimited text: a header, then rows with the same number of fields.
//!
//! Input that is probably damaged, such as a stray quote or a repeated header, is an error.

use std::collections::HashSet;
use std::io::{self, Cursor, Read};

use csv::{ByteRecord, Reader, ReaderBuilder, StringRecord};
use datafusion::common::{Result, exec_datafusion_err, exec_err};

use super::{Form, MAX_COLUMNS, MAX_RECORD_MIB, Sink};
use crate::letter_case::is_same_name;

const DELIMITERS: [u8; 4] = *b",;\t|";
const BOM: char = '\u{feff}';
const HEAD_BYTES: u64 = 1 << 16;

pub(super) fn unnamed(column: usize) -> String {
    format!("column_{}", column + 1)
}

pub(super) fn read(mut text: impl Read, usual: u8, sink: &mut impl Sink) -> Result<()> {
    let mut head = Vec::new();
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let delimiter = match head[..] {
        // Excel declares the delimiter in a first line such as `sep=;`.
        [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => {
            head.drain(..5);
            delimiter
        }
        _ => delimiter_of(&head, usual)?,
    };
    let raw = Raw { text: Cursor::new(head).chain(text), bytes: Vec::new(), taken: 0 };
    let mut rows = Rows { reader: reader(delimiter, raw), delimiter, line: 1, is_after_cr: false };

    let Some((first, mut header)) = rows.next(StringRecord::new())? else {
        return exec_err!("it is empty, and needs at least a header");
    };
    if header.len() > MAX_COLUMNS {
        return exec_err!("the file has over {MAX_COLUMNS} columns");
    }
    let is_spaced = header.len() > 1 && header.iter().skip(1).all(|name| name.starts_with(' '));
    header.trim();
    declare(&header, is_spaced, sink)?;
    let (mut spare, mut is_first) = (StringRecord::new(), true);
    while let Some((line, row)) = rows.next(spare)? {
        if row.len() != header.len() {
            let (found, wanted) = (row.len(), header.len());
            return exec_err!(
                "line {line} has {found} fields, and the header in line {first} has {wanted}"
            );
        } else if repeats(&row, &header) {
            return exec_err!("line {line} repeats the header");
        } else if std::mem::take(&mut is_first) && is_title(&header, &row) {
            return exec_err!(
                "line {first} names at most half of the columns: if it is a title, remove it"
            );
        }
        for (column, field) in row.iter().enumerate() {
            let value = if is_spaced { field.trim() } else { field };
            if is_spaced && value.len() < field.len() && value.starts_with('"') {
                return exec_err!("line {line} has a space before a quote: remove it");
            } else if !value.is_empty() {
                sink.value(column, value, Form::Bare);
            }
        }
        sink.end_row(line)?;
        spare = row;
    }
    Ok(())
}

/// Whether `row` repeats the header, as in concatenated files. With one column a value may equal
/// the name, so that counts only after a byte order mark.
fn repeats(row: &StringRecord, header: &StringRecord) -> bool {
    let is_name = |(field, name): (&str, &str)| {
        is_same_name(field.trim_start_matches(BOM).trim().trim_matches('"'), name)
    };
    (row.len() > 1 || row.as_slice().starts_with(BOM)) && row.iter().zip(header).all(is_name)
}

/// Whether the first line looks like a title that a spreadsheet padded with delimiters. Leading
/// unnamed columns do not count, because pandas writes its index that way.
fn is_title(header: &StringRecord, below: &StringRecord) -> bool {
    let named = header.iter().filter(|name| !name.is_empty()).count();
    let columns = header.iter().zip(below).skip_while(|(name, _)| name.is_empty());
    columns.filter(|(name, field)| name.is_empty() && !field.trim().is_empty()).count()
        >= named.max(1)
}

fn declare(header: &StringRecord, is_spaced: bool, sink: &mut impl Sink) -> Result<()> {
    let mut seen = HashSet::new();
    for (column, name) in header.iter().enumerate() {
        let name = if name.is_empty() { unnamed(column) } else { name.to_owned() };
        if name.contains('\0') {
            return exec_err!("it is not text in UTF-8, or in UTF-16 with a byte order mark");
        } else if is_spaced && name.starts_with('"') {
            return exec_err!("its header has a space before a quote: remove it");
        } else if !seen.insert(name.to_lowercase()) {
            return exec_err!("its header has the column {name} twice");
        }
        sink.column(&name)?;
    }
    Ok(())
}

fn reader<R: Read>(delimiter: u8, text: R) -> Reader<R> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text)
}

/// Detects the delimiter: the one in the header or, if there are several, the one that gives the
/// first rows equal widths. `usual` is the one that the file's extension suggests.
fn delimiter_of(head: &[u8], usual: u8) -> Result<u8> {
    // The last row may be cut short.
    let is_whole = (head.len() as u64) < HEAD_BYTES;
    let header = head.trim_ascii_start().split(|byte| *byte == b'"').step_by(2).flatten();
    let header = Vec::from_iter(header.take_while(|byte| !matches!(byte, b'\r' | b'\n')));
    let found = Vec::from_iter(DELIMITERS.into_iter().filter(|it| header.contains(&it)));
    let is_even = |delimiter: &u8| {
        let rows = reader(*delimiter, head).into_byte_records().map_while(Result::ok);
        let mut widths = Vec::from_iter(rows.filter(|row| !is_blank(row)).map(|row| row.len()));
        widths.truncate(widths.len().saturating_sub(usize::from(!is_whole)));
        widths.windows(2).all(|pair| pair[0] == pair[1])
    };
    match found[..] {
        [] => Ok(usual),
        [only] => Ok(only),
        _ if usual == b'\t' && found.contains(&usual) => Ok(usual),
        _ => match Vec::from_iter(found.iter().copied().filter(is_even))[..] {
            [] => Ok(found[0]),
            [only] => Ok(only),
            [one, other, ..] => exec_err!(
                "its delimiter may be {:?} or {:?}: quote the header's names, or start it with a \
                 line such as sep=;",
                char::from(one),
                char::from(other)
            ),
        },
    }
}

/// Counts line endings. CRLF, a lone CR and a lone LF each count once.
fn line_ends(bytes: &[u8]) -> u64 {
    let breaks = bytes.iter().filter(|byte| matches!(byte, b'\r' | b'\n')).count();
    let pairs = if breaks > 1 { bytes.windows(2).filter(|it| it == b"\r\n").count() } else { 0 };
    (breaks - pairs) as u64
}

/// Whether every field is blank. Spreadsheets save an empty row as only its delimiters.
fn is_blank(row: &ByteRecord) -> bool {
    row.as_slice().trim_ascii().is_empty()
}

/// Keeps the raw bytes that the CSV parser has read, so that quoting can be checked: the parser
/// itself accepts malformed quotes.
struct Raw<R> {
    text: R,
    bytes: Vec<u8>,
    taken: usize,
}

impl<R: Read> Read for Raw<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.drain(..std::mem::take(&mut self.taken));
        if self.bytes.len() > MAX_RECORD_MIB << 20 {
            let cause = format!("the row is over {MAX_RECORD_MIB} MiB, or a quote is not closed");
            return Err(io::Error::other(cause));
        }
        let count = self.text.read(buffer)?;
        self.bytes.extend_from_slice(&buffer[..count]);
        Ok(count)
    }
}

struct Rows<R> {
    reader: Reader<Raw<R>>,
    delimiter: u8,
    /// The number of the line that the reader has reached.
    line: u64,
    /// Whether the last row ended in CR. The reader leaves the LF of a CRLF for the next row.
    is_after_cr: bool,
}

impl<R: Read> Rows<R> {
    /// The next row that is not blank, and its line.
    fn next(&mut self, spare: StringRecord) -> Result<Option<(u64, StringRecord)>> {
        let mut row = spare.into_byte_record();
        loop {
            let start = self.reader.position().byte();
            let found = self.reader.read_byte_record(&mut row);
            if !found.map_err(|error| exec_datafusion_err!("line {}: {error}", self.line))? {
                return Ok(None);
            }
            let length = (self.reader.position().byte() - start) as usize;
            let Raw { bytes, taken, .. } = self.reader.get_mut();
            let raw = &bytes[*taken..*taken + length];
            *taken += length;
            let raw = raw.strip_prefix(b"\n").filter(|_| self.is_after_cr).unwrap_or(raw);
            self.is_after_cr = raw.ends_with(b"\r");
            let skipped = raw.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
            let line = self.line + line_ends(&raw[..skipped]);
            self.line += line_ends(raw);
            if raw.contains(&b'"') && !is_well_quoted(&raw[skipped..], &row, self.delimiter) {
                return exec_err!(
                    "line {line} has a quote that is not closed, or not doubled inside quotes"
                );
            } else if !is_blank(&row) {
                let row = StringRecord::from_byte_record(row);
                let row = row.map_err(|_| exec_datafusion_err!("line {line} is not UTF-8"))?;
                return Ok(Some((line, row)));
            }
        }
    }
}

/// Whether each field that starts with a quote ends with one, and doubles those in between.
fn is_well_quoted(mut raw: &[u8], row: &ByteRecord, delimiter: u8) -> bool {
    row.iter().all(|field| {
        let is_quoted = raw.starts_with(b"\"");
        let quotes = || 2 + field.iter().filter(|byte| **byte == b'"').count();
        let length = field.len() + if is_quoted { quotes() } else { 0 };
        let Some((written, rest)) = raw.split_at_checked(length) else { return false };
        raw = rest.get(1..).unwrap_or_default();
        (!is_quoted || written.ends_with(b"\""))
            && rest.first().is_none_or(|next| [delimiter, b'\r', b'\n'].contains(next))
    })
}
