//! Spark's SQL for DataFusion: its syntax, types, casts and functions.
//!
//! An expression gives the value and the type that it has in Spark 4.1 with the default settings,
//! or it is refused by name. This crate parses and binds expressions. A host plans the clauses
//! around them, and tells the [`Binder`] what is in [`Scope`].
//!
//! ```
//! use datafusion::common::config::ConfigOptions;
//! use datafusion::common::{Result, ScalarValue};
//! use datafusion::sql::sqlparser::{ast::Ident, parser::Parser};
//! use datafusion_spark_sql::{Binder, Scope, SparkDialect, Value, tokenize};
//!
//! struct NoColumns(ConfigOptions);
//!
//! impl Scope for NoColumns {
//!     fn options(&self) -> &ConfigOptions {
//!         &self.0
//!     }
//!
//!     fn column(&self, _: &[Ident], _: bool) -> Result<Option<(Value, usize)>> {
//!         Ok(None)
//!     }
//! }
//!
//! # fn main() -> Result<()> {
//! let tokens = tokenize("concat_ws('|', 7 / 2, date_format('2024-01-02', 'yyyyMMdd'))")?;
//! let syntax = Parser::new(&SparkDialect).with_tokens_with_locations(tokens).parse_expr()?;
//! let expr = Binder::new(&NoColumns(ConfigOptions::new()))?.value(&syntax)?.into_expr();
//! assert_eq!(expr.as_literal(), Some(&ScalarValue::from("3.5|20240102")));
//! # Ok(())
//! # }
//! ```
//!
//! Comparisons, CASE, aggregates and windows are DataFusion's own, so that its planner can use
//! them. Where those have faults, as in comparing -0.0 or in summing past a bigint, it is for the
//! host to correct them.

// Each module imports only from those before it in this order: `error`, `types`, `numbers`, `time`,
// `syntax`, `kernel`, `cast`, `value`, `functions`, `bind`, `host`.
mod bind;
mod cast;
mod error;
mod functions;
mod host;
mod kernel;
mod numbers;
mod syntax;
mod time;
mod types;
mod value;

pub use bind::{Binder, Generator, HostFunction, Scope, column_name};
pub use host::{FunctionParts, TimePattern, cast_array, function_names, may_fail, type_name};
pub use syntax::{SparkDialect, respell_values, tokenize};
pub use time::Zone;
pub use value::Value;
