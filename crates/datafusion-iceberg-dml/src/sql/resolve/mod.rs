//! Loads the tables that a syntax tree names, and then rewrites its names in one walk.
//!
//! Afterwards every table in the tree is one that [`Tables`] has, and every column is spelled as
//! DataFusion must see it. Resolving reads catalogs and files, and changes nothing in them.

mod calls;
mod letter_case;
mod mentions;
pub(super) mod names;
mod parameters;
mod selectors;
mod spellings;
mod tables;

use std::collections::HashMap;

use calls::CheckCalls;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::tokenizer::Span;
use iceberg_txn::Version;
pub(super) use letter_case::ExactNames;
use parameters::MarkParameters;
pub(super) use parameters::Parameters;
use selectors::RenameSelected;
pub(super) use spellings::Spellings;
pub(super) use tables::Tables;

use super::parse::{ColumnNames, Tree};
use crate::session::{SqlDialect, StatementContext};

pub(super) struct Resolved {
    pub(super) tables: Tables,
    pub(super) spellings: Spellings,
    /// The tree as it was before, if it reads JSON of which only a sample is known.
    pub(super) unresolved: Option<Tree>,
}

/// Resolves `tree` in place. `versions` holds the values of its `AS OF` clauses, keyed by the span
/// of the table name that each follows. `sample_size` is as the setting `iceberg.sample_size`.
pub(super) async fn resolve(
    state: &SessionState,
    context: &StatementContext,
    tree: &mut Tree,
    versions: &HashMap<Span, Version>,
    parameters: &Parameters,
    sample_size: u64,
) -> Result<Resolved> {
    let (tables, selected) = Tables::load(state, context, tree, versions, sample_size).await?;
    let unresolved = tables.may_have_more_columns().then(|| tree.clone());
    let rename = RenameSelected { selected: &selected, versions };
    // Spark's binder matches names, binds parameters and checks calls by itself.
    if SqlDialect::of(state.config_options()) == SqlDialect::Spark {
        tree.visit(&mut [&mut &rename])?;
        return Ok(Resolved { tables, spellings: Spellings::default(), unresolved });
    }
    let lowers_names = state.config_options().sql_parser.enable_ident_normalization;
    let spellings =
        if lowers_names { Spellings::of(tables.schemas()) } else { Spellings::default() };

    let qualifiers = tree.names.quoted_qualifiers.clone();
    // A quoted table name may be spelled like a column. Lowercasing it would name another table.
    let fold = |name: &mut Ident, may_be_table: bool| {
        if name.quote_style.is_some() && !(may_be_table && qualifiers.contains(&name.value)) {
            name.value = spellings.shown(&name.value);
        }
    };
    let mut mark = MarkParameters::new(parameters);
    tree.visit(&mut [
        &mut ColumnNames::new(fold),
        &mut &spellings,
        &mut &rename,
        &mut mark,
        &mut CheckCalls(state),
    ])?;
    Ok(Resolved { tables, spellings, unresolved })
}
