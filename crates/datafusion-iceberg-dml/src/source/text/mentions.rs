//! What the text of a statement tells about a file's columns, before it can be planned.

use std::collections::HashSet;

use datafusion::arrow::datatypes::{DataType, Fields};

use crate::letter_case::find_field;

/// All names are in lower case. They may be those of any table's columns or members.
#[derive(Debug, Default)]
pub(crate) struct Mentions {
    pub(crate) names: HashSet<String>,
    /// The names that stand alone or last, and so mean all the members of a struct.
    pub(crate) wholes: HashSet<String>,
    /// The names that are passed to a function which takes only text.
    pub(crate) texts: HashSet<String>,
    /// Whether a column that is not named can change the result, as through `SELECT *`.
    pub(crate) sees_all: bool,
    /// Whether an alias such as `s (a, b)` renames columns by position.
    pub(crate) has_column_aliases: bool,
    /// The columns of the table that the statement writes.
    pub(crate) target: Fields,
}

impl Mentions {
    pub(super) fn has(&self, name: &str) -> bool {
        self.names.contains(&name.to_lowercase())
    }

    /// The type of the target's column `name`.
    pub(super) fn namesake(&self, name: &str) -> Option<&DataType> {
        find_field(&self.target, name).map(|it| it.data_type())
    }
}
