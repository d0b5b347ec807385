//! What a program gives a statement besides its text: values, names, expressions and tables.

use std::collections::HashMap;

use datafusion::common::ParamValues;

use crate::source::UpsertSource;

/// The inputs of [`iceberg_plan_with`](crate::IcebergSession::iceberg_plan_with). None of them
/// becomes part of the statement's text, so none can change what else the statement says.
///
/// A list or a map of values converts into `Bindings`.
#[derive(Debug, Default)]
#[must_use]
pub struct Bindings {
    pub(crate) values: Option<ParamValues>,
    pub(crate) pieces: HashMap<String, Piece>,
    pub(crate) tables: Vec<(String, UpsertSource)>,
}

/// The syntax that a named parameter stands for, if it is not a value.
#[derive(Debug)]
pub(crate) enum Piece {
    Name(Vec<String>),
    Expression(String),
}

impl Bindings {
    /// Makes `:parameter` stand for the name of a table, a column or an alias. Each of `parts` is
    /// taken as if it were quoted.
    pub fn with_name(
        mut self,
        parameter: impl Into<String>,
        parts: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let parts = parts.into_iter().map(Into::into).collect();
        self.pieces.insert(parameter.into(), Piece::Name(parts));
        self
    }

    /// Makes `:parameter` stand for an expression, which may have parameters for values.
    ///
    /// The text is SQL, and may read any table. It must be one expression, and cannot reach beyond
    /// its place in the statement.
    pub fn with_expression(mut self, parameter: impl Into<String>, sql: impl Into<String>) -> Self {
        self.pieces.insert(parameter.into(), Piece::Expression(sql.into()));
        self
    }

    /// Makes `rows` a table of this statement alone. Its name matches in any letter case, and hides
    /// a table or a view unless that is named with its namespace.
    pub fn with_table(mut self, name: impl Into<String>, rows: impl Into<UpsertSource>) -> Self {
        self.tables.push((name.into(), rows.into()));
        self
    }
}

impl<T: Into<ParamValues>> From<T> for Bindings {
    fn from(values: T) -> Self {
        Self { values: Some(values.into()), ..Self::default() }
    }
}
