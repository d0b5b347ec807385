//! Columns of text, which the readers of both formats produce.

use datafusion::arrow::array::{BinaryBuilder, StringArray};
use datafusion::common::Result;

/// How values are written, as bits. A CSV field, or a JSON number or boolean, is bare.
pub(super) const BARE: u8 = 1;
pub(super) const QUOTED: u8 = 2;
pub(super) const OBJECT: u8 = 4;
pub(super) const ARRAY: u8 = 8;

/// Strings are without their quotes and escapes. Objects and arrays are JSON.
pub(super) struct Texts {
    pub(super) values: StringArray,
    /// The form of each value, or 0 for NULL.
    pub(super) forms: Vec<u8>,
}

impl Texts {
    pub(super) fn only(&self, row: usize) -> Self {
        Self { values: self.values.slice(row, 1), forms: vec![self.forms[row]] }
    }
}

/// Collects [`Texts`]. A row that is not set is NULL.
pub(super) struct Cells {
    values: BinaryBuilder,
    forms: Vec<u8>,
}

impl Cells {
    pub(super) fn new() -> Self {
        Self { values: BinaryBuilder::with_capacity(0, 0), forms: Vec::new() }
    }

    /// Rows must be set in ascending order.
    #[inline]
    pub(super) fn set(&mut self, row: usize, text: &[u8], form: u8) {
        self.fill(row);
        self.values.append_value(text);
        self.forms.push(form);
    }

    #[inline]
    fn fill(&mut self, rows: usize) {
        if rows > self.forms.len() {
            self.values.append_nulls(rows - self.forms.len());
            self.forms.resize(rows, 0);
        }
    }

    pub(super) fn finish(mut self, rows: usize) -> Result<Texts> {
        self.fill(rows);
        Ok(Texts { values: StringArray::try_from_binary(self.values.finish())?, forms: self.forms })
    }
}

/// Named columns of equal length. No two names differ only in case.
pub(super) type Columns = Vec<(String, Texts)>;

/// Tells a reader whether to collect the column of this name, or refuses the column.
pub(super) type Wanted<'a> = &'a dyn Fn(&str) -> Result<bool>;
