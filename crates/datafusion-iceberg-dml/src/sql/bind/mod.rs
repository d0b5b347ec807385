//! Binds INSERT, MERGE, UPDATE and DELETE to tables and columns.

mod assignments;
mod draft;
mod evolution;
mod insert;
mod merge;
mod overwrite;
mod scope;
mod update_delete;
mod upsert;

use datafusion::common::{DFSchemaRef, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{SetExpr, Statement, With};
pub(super) use insert::insert_all;
pub(super) use merge::is_star;
pub(super) use overwrite::file_filter;
use scope::Scope;
pub(super) use upsert::upsert;

use super::context::Binder;
use crate::error::refuse;

/// `None` if the statement is DataFusion's to plan.
pub(super) fn write(binder: &Binder, statement: &Statement) -> Result<Option<LogicalPlan>> {
    let (with, statement) = match statement {
        Statement::Query(query) if let Some(write) = write_in(&query.body) => {
            let has_more = query.order_by.is_some()
                || query.limit_clause.is_some()
                || !query.pipe_operators.is_empty();
            refuse("a write", &[(has_more, "ORDER BY, LIMIT or a pipe operator")])?;
            (query.with.as_ref(), write)
        }
        other => (None::<&With>, other),
    };
    let scope = || Scope::new(binder, with);
    match statement {
        Statement::Insert(insert) => insert::bind(&scope()?, insert),
        Statement::Merge(merge) => merge::bind(&scope()?, merge).map(Some),
        Statement::Update(update) => update_delete::update(&scope()?, update).map(Some),
        Statement::Delete(delete) => update_delete::delete(&scope()?, delete).map(Some),
        _ => Ok(None),
    }
}

/// The parser takes a write that starts with WITH for a query.
fn write_in(body: &SetExpr) -> Option<&Statement> {
    match body {
        SetExpr::Insert(write)
        | SetExpr::Merge(write)
        | SetExpr::Update(write)
        | SetExpr::Delete(write) => Some(write),
        _ => None,
    }
}

pub(super) fn is_query(statement: &Statement) -> bool {
    matches!(statement, Statement::Query(query) if write_in(&query.body).is_none())
}

/// The types that a plan will have once its expressions are coerced.
pub(super) fn analyzed_schema(state: &SessionState, plan: &LogicalPlan) -> Result<DFSchemaRef> {
    Ok(std::sync::Arc::clone(analyze(state, plan.clone())?.schema()))
}

fn analyze(state: &SessionState, plan: LogicalPlan) -> Result<LogicalPlan> {
    state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})
}
