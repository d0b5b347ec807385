//! Turns the text of a statement into a DataFrame, in three steps. Executing it is the fourth.
//!
//! 1. [`parse`] is pure: it turns text into a [`Statement`], once, with no session and no catalog.
//! 2. [`resolve`] loads the tables that the statement names, and settles the names of columns.
//! 3. [`bind`] makes the logical plan. A command or a write is a node of it, and has not run.

mod bind;
mod parse;
mod resolve;

use std::sync::Arc;

use bind::{DeferredWrite, StatementBinder};
use datafusion::common::{Result, TableReference, plan_err};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{LogicalPlanBuilder, UNNAMED_TABLE};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::sqlparser::ast::Ident;
use parse::{Parsed, Statement, with_stack_for};
pub use parse::{ScriptSplitter, ScriptStatement};
use resolve::{ExactNames, Parameters, names};

use crate::letter_case::is_same_name;
use crate::plan::{CommandNode, start_statement};
use crate::session::{Bindings, Piece, StatementContext};

/// Plans a statement. That has no effect on any table, or on the session.
pub(crate) async fn plan(host: &SessionContext, sql: &str, given: Bindings) -> Result<DataFrame> {
    let Bindings { values, pieces, tables } = given;
    let expressions = pieces.values().filter_map(|piece| match piece {
        Piece::Expression(sql) => Some(sql.as_str()),
        Piece::Name(_) => None,
    });
    let all_text = Vec::from_iter(expressions.chain([sql])).join(" ");
    let plan = async {
        let options = Arc::clone(host.state_ref().read().config_options());
        let Parsed { statement, parameters, fingerprint, secrets } =
            parse::parse(sql, &pieces, &options)?;
        let is_deferred = values.is_none() && !parameters.is_empty();
        let given = values.map(|values| Parameters::new(&parameters, &values)).transpose()?;
        let given = given.unwrap_or_default();
        let (mut state, mut context) = start_statement(host, Some(given.added_to(fingerprint)))?;
        for (name, rows) in tables {
            if context.bound_tables.iter().any(|(other, _)| is_same_name(other, &name)) {
                return plan_err!("two of the statement's tables are called {name}");
            }
            context.bound_tables.push((name, rows.into_table()?));
        }
        context.install(&mut state);
        let plan = match statement {
            Statement::Tree(tree) if is_deferred && tree.write().is_some() => {
                DeferredWrite::plan(host, &context, tree, parameters)
            }
            statement => {
                let binder =
                    StatementBinder { host, state: &state, context: &context, parameters: &given };
                binder.bind(statement).await
            }
        };
        let plan = plan.map_err(|error| secrets.hide(error))?;
        Ok(DataFrame::new(state, bind::redact_errors(secrets, plan)?))
    };
    with_stack_for(&all_text, Box::pin(plan)).await
}

/// Plans a statement, and runs it at once unless it is a query or a write of rows.
pub(crate) async fn run(host: &SessionContext, sql: &str) -> Result<DataFrame> {
    let (state, plan) = self::plan(host, sql, Bindings::default()).await?.into_parts();
    // A command node with placeholders is a `DeferredWrite`, which cannot run until they have
    // values.
    let Some(node) = CommandNode::of(&plan).filter(|node| node.parameters.is_empty()) else {
        return Ok(DataFrame::new(state, plan));
    };
    let (run_state, statement) = StatementContext::of(&state).new_run(&state);
    let result = match node.clone().execute(run_state, statement).await? {
        Some(rows) => {
            let table = MemTable::try_new(rows.schema(), vec![vec![rows]])?;
            LogicalPlanBuilder::scan(UNNAMED_TABLE, provider_as_source(Arc::new(table)), None)?
        }
        None => LogicalPlanBuilder::empty(false),
    };
    Ok(DataFrame::new(state, result.build()?))
}

/// The table that `name` would mean in a statement, where the dialect may ignore letter case.
pub(crate) async fn exact_name(
    host: &SessionContext,
    name: TableReference,
) -> Result<TableReference> {
    let state = &host.state();
    let parts = name.to_vec().into_iter().map(|part| Ident::with_quote('`', part));
    let exact = ExactNames { state, context: &StatementContext::new(state, None) };
    names::table_reference(state, &exact.unhidden(&Vec::from_iter(parts).into()).await?)
}
