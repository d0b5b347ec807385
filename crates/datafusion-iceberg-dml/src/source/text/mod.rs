//! CSV and JSON files as tables.
//!
//! A file is cut into [chunks] of whole records, which are parsed in parallel into columns of text
//! and then [converted](convert). Errors name the file and the line.
//!
//! A column that goes to a column of a table has that column's type. A statement cannot be planned
//! without types, so it is first planned with those that the file's first records suggest. That
//! plan is [traced](Uses::trace) to see where each column goes, and the statement is planned again.

mod cells;
mod chunks;
mod convert;
mod debezium;
mod decode;
mod delimited;
#[expect(clippy::mutable_key_type, reason = "an `Origin` is hashed by its path alone")]
mod flow;
mod json;
mod mentions;
mod options;
mod positions;
mod sample;
mod scan;
mod shape;
mod table;
mod trace;
mod uses;

pub(crate) use chunks::without_compression;
pub(crate) use debezium::Envelopes;
pub use decode::decode_text;
pub(crate) use mentions::Mentions;
pub(crate) use options::TextOptions;
pub(crate) use table::TextTable;
pub(crate) use trace::{Casts, check_order, reads_text};
pub(crate) use uses::Uses;

/// Caps a record's size. An unclosed quote would otherwise make the rest of the file one record,
/// and a small compressed file could fill the memory.
const MAX_RECORD_MIB: usize = 64;
const MAX_COLUMNS: usize = 10_000;
