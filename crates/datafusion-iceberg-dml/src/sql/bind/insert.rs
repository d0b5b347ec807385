//! Binds INSERT INTO and INSERT OVERWRITE.

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{
    self, Ident, Insert, Query, SelectItem, SetExpr, TableObject, Values,
};

use super::overwrite::{self, Partitions};
use super::query::is_bare;
use super::scope::Scope;
use crate::error::{refuse, unsupported};
use crate::expr::assign::Members;
use crate::plan::builder::insert::BoundInsert;
use crate::session::SqlDialect;
use crate::source::text;
use crate::sql::parse::Tree;

/// Plans the INSERT. `None` if its target is not an Iceberg table.
pub(super) fn bind(scope: &Scope, insert: &Insert, tree: &Tree) -> Result<Option<LogicalPlan>> {
    let TableObject::TableName(name) = &insert.table else { return Ok(None) };
    let Some(table) = scope.iceberg_table(name)? else { return Ok(None) };
    refuse(
        "INSERT",
        &[
            (!insert.after_columns.is_empty(), "two lists of columns"),
            (
                insert.or.is_some() || insert.ignore || insert.on.is_some() || insert.replace_into,
                "a conflict clause",
            ),
            (insert.returning.is_some() || insert.output.is_some(), "RETURNING"),
            (!insert.assignments.is_empty(), "SET"),
            (insert.priority.is_some(), "a priority"),
            (insert.settings.is_some() || insert.format_clause.is_some(), "SETTINGS or FORMAT"),
            (insert.multi_table_insert_type.is_some(), "several tables"),
        ],
    )?;
    let Some(query) = &insert.source else { return unsupported("INSERT with DEFAULT VALUES") };
    let Partitions { fixed, replaces } =
        overwrite::bind(scope, table, name, insert, tree.replace_where.as_deref())?;
    let (fixed, constants): (Vec<usize>, Vec<Expr>) = fixed.into_iter().unzip();
    let named = tree.inserts_by_name.then(|| scope.queries.query(query)).transpose()?;
    let given: Vec<usize> = match insert.columns.as_slice() {
        [] if let Some(rows) = &named => {
            let column =
                |name: &String| scope.column(table, None, &Ident::with_quote('`', name).into());
            rows.schema()
                .fields()
                .iter()
                .map(|field| column(field.name()))
                .collect::<Result<_>>()?
        }
        _ if named.is_some() => {
            return unsupported("INSERT with both BY NAME and a list of columns");
        }
        [] => (0..table.fields().len()).filter(|column| !fixed.contains(column)).collect(),
        names => names.iter().map(|name| scope.column(table, None, name)).collect::<Result<_>>()?,
    };
    let targets = Vec::from_iter(given.iter().map(|at| table.fields()[*at].name.as_str()));
    let bound = BoundInsert {
        target: table.clone(),
        replaces,
        columns: [fixed, given].concat(),
        constants,
        members: if named.is_some() { Members::ByName } else { Members::ByPosition },
    };
    let (options, nothing) = (scope.binder.state.config_options(), DFSchema::empty());
    if let Some(rows) = named {
        return bound.of_query(options, rows, &mut scope.binder.uses.lock()).map(Some);
    } else if let Some(values) = bare_values(query) {
        let row =
            |row: &[ast::Expr]| row.iter().map(|value| scope.value(value, &nothing)).collect();
        let mut rows: Vec<Vec<_>> =
            values.rows.iter().map(|values| row(&values.content)).collect::<Result<_>>()?;
        scope.queries.unify_where_possible(&mut rows);
        return bound.of_values(options, rows, &mut scope.binder.uses.lock()).map(Some);
    }
    let rows = scope.queries.query(query)?;
    if has_wildcard(&query.body) {
        let all = Vec::from_iter(table.fields().iter().map(|field| field.name.as_str()));
        text::check_order(&rows, &targets, &all, SqlDialect::of(options).casts())?;
    }
    bound.of_query(options, rows, &mut scope.binder.uses.lock()).map(Some)
}

fn has_wildcard(body: &SetExpr) -> bool {
    let is_wildcard = |item: &SelectItem| {
        matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..))
    };
    match body {
        SetExpr::Select(select) => select.projection.iter().any(is_wildcard),
        SetExpr::Query(query) => has_wildcard(&query.body),
        SetExpr::SetOperation { left, right, .. } => has_wildcard(left) || has_wildcard(right),
        _ => false,
    }
}

fn bare_values(query: &Query) -> Option<&Values> {
    match query.body.as_ref() {
        SetExpr::Values(values) if is_bare(query) => Some(values),
        _ => None,
    }
}
