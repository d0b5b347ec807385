//! CSV, TSV and JSON files as tables.
//!
//! Files are read twice. A survey checks all of them and finds the [shape](shape) of each column,
//! so that no type is guessed from a sample. The scan then converts the text to the type that the
//! shape and the statement's [use](Usage) of the column call for. Errors name the file and line.
//!
//! That use is first estimated from names in the syntax tree, because a statement cannot be planned
//! without types. The plan is then [traced](trace()) for uses that the estimate missed.

mod convert;
mod decode;
mod delimited;
mod file;
mod json;
mod needs;
mod retype;
mod shape;
mod survey;
mod table;
mod trace;
mod typing;
mod with_folders;

use datafusion::common::Result;
pub use decode::decode_text;
pub(crate) use file::{Format, TextFile, has_known_format};
pub(crate) use retype::Retyped;
pub(crate) use table::TextTable;
pub(crate) use trace::{Casts, check_order, reads_text, trace};
pub(crate) use typing::Usage;

/// Caps a record's size. An unclosed quote would otherwise make the rest of the file one record,
/// and a small compressed file could fill the memory.
const MAX_RECORD_MIB: usize = 64;
const MAX_COLUMNS: usize = 10_000;

/// How a value is written.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// A CSV field, or a JSON number or boolean. Its type must be inferred from its text.
    Bare,
    /// A JSON string, without its quotes and escapes.
    Quoted,
    /// A JSON object or array.
    Nested,
}

/// Receives the columns and rows of one file from a reader.
trait Sink {
    /// Adds a column. No two differ only in case.
    fn column(&mut self, name: &str) -> Result<()>;

    /// Sets a value in the current row. Called at most once per column, and never for NULL.
    fn value(&mut self, column: usize, text: &str, form: Form);

    /// Ends a row. `place` is its number, in the [unit](Format::unit) of the file's format.
    fn end_row(&mut self, place: u64) -> Result<()>;
}
