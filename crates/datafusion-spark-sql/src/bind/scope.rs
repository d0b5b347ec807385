//! What the host, which plans the clauses of a statement, tells the binder.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DataFusionError, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, Subquery};
use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, WindowSpec, WindowType};

use crate::error::refused;
use crate::value::Value;

/// A function that Spark does not have, such as an application's own.
#[derive(Debug)]
pub enum HostFunction {
    /// One that is computed for each row.
    Scalar(Arc<ScalarUDF>),
    /// One that is computed for each group, or over a window.
    Aggregate(Arc<AggregateUDF>),
}

/// What the names in an expression can mean. Names are the same in any letter case.
pub trait Scope {
    /// The session's settings, which give its time zone and its current catalog.
    fn options(&self) -> &ConfigOptions;

    /// The column that `path` starts with, and how many of its parts name that column. The rest are
    /// members. `is_in_call` tells whether an aggregate or a window call encloses the name.
    fn column(&self, path: &[Ident], is_in_call: bool) -> Result<Option<(Value, usize)>>;

    /// Whether a CAST to a number or a timestamp is wrapped in the function `spark_stated`, which
    /// changes no value. The host can then tell it from a conversion that the binder adds.
    ///
    /// A string literal that is converted without a CAST is then not replaced by its number.
    fn marks_stated_casts(&self) -> bool {
        false
    }

    /// The error for a `path` that means nothing.
    fn unknown_column(&self, path: &[Ident]) -> DataFusionError {
        plan_datafusion_err!("there is no column {}", Expr::CompoundIdentifier(path.to_vec()))
    }

    /// The columns of `table.*`, or of `*` if `table` is empty. `None` if there is no such table.
    fn wildcard(&self, _table: &[Ident]) -> Result<Option<Vec<(String, Value)>>> {
        Ok(None)
    }

    /// Plans a subquery, which may use the columns of this scope.
    fn subquery(&self, _query: &Query) -> Result<Subquery> {
        refused("a subquery")
    }

    /// Spells out a window, which may be named or be based on a named one.
    fn window(&self, over: &WindowType) -> Result<WindowSpec> {
        match over {
            WindowType::WindowSpec(window) if window.window_name.is_none() => Ok(window.clone()),
            _ => refused("a named window"),
        }
    }

    /// The keys of GROUP BY, for `grouping_id()`.
    fn grouping_keys(&self) -> Vec<Expr> {
        Vec::new()
    }

    /// The value of a placeholder, such as `:day` or `$1`.
    fn parameter(&self, name: &str) -> Result<ScalarValue> {
        plan_err!("no value was given for the parameter {name}")
    }

    /// The function for a name that Spark does not have. Its parts are in lower case.
    fn function(&self, _name: &str) -> Option<HostFunction> {
        None
    }

    /// The type for a name, in capitals, that Spark does not have.
    fn other_type(&self, _name: &str) -> Option<DataType> {
        None
    }
}
