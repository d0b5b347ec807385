//! From a statement's text to a DataFrame.

mod alter;
mod bind;
mod casts;
mod constant;
mod context;
mod create_table;
mod ddl;
mod files;
mod hints;
mod limits;
mod names;
mod new_columns;
mod output;
mod procedures;
mod refusals;
mod respell;
mod secrets;
mod selectors;
mod settings;
mod show_create;
mod syntax;
mod table_names;
mod tables;
mod tokens;
mod transactions;
mod types;
mod usage;
mod wildcards;
mod words;

use std::sync::Arc;

use context::Binder;
use datafusion::common::{Result, TableReference, plan_err};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{DdlStatement, ExplainOption, LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;

use crate::config::IcebergOptions;
use crate::error::unsupported;
use crate::planner::WritePlanner;
use crate::provider::{CatalogStores, IcebergCatalog, IcebergTable};
use crate::rerun::Reruns;
use crate::session::OpenTransaction;
use crate::text::Retyped;
use crate::{Upsert, batch, semantics};

pub(crate) async fn run(context: &SessionContext, sql: &str) -> Result<DataFrame> {
    let mut retyped = Retyped::default();
    loop {
        let statement = Box::pin(run_statement(context, sql, Arc::new(retyped.clone())));
        match limits::with_stack_for(sql, statement).await {
            Err(error) if retyped.learn(&error) => {}
            result => return result,
        }
    }
}

async fn run_statement(
    context: &SessionContext,
    sql: &str,
    retyped: Arc<Retyped>,
) -> Result<DataFrame> {
    let mut state = statement_state(context.state())?;
    state.config_mut().set_extension(retyped);
    let tokens = tokens::tokenize(&state, sql)?;
    batch::Statement::set(state.config_mut(), &tokens);
    let secrets = secrets::Secrets::of(&tokens)?;
    run_tokens(context, state, tokens).await.map_err(|error| secrets.hide(error))
}

async fn run_tokens(
    context: &SessionContext,
    state: SessionState,
    tokens: Vec<TokenWithSpan>,
) -> Result<DataFrame> {
    if let Some(result) = run_at_once(context, &state, &tokens).await? {
        return Ok(result);
    }
    if tokens::mentions(&tokens, "information_schema") {
        for catalog in IcebergCatalog::all(&state) {
            catalog.refresh_listing().await?;
        }
    }
    let (binder, statement) = Binder::prepare(&state, tokens).await?;
    match plan(&binder, statement)? {
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(create))
            if IcebergCatalog::named(
                &state,
                &names::resolve(&state, create.name.clone()).catalog,
            )
            .is_some() =>
        {
            unsupported("this way of creating a table in an Iceberg catalog")
        }
        // It reads files, through the statement's stores, and changes only the shared catalog list.
        plan @ LogicalPlan::Ddl(DdlStatement::CreateExternalTable(_)) => {
            SessionContext::new_with_state(state).execute_logical_plan(plan).await
        }
        plan @ (LogicalPlan::Ddl(_) | LogicalPlan::Statement(_)) => {
            let (_, plan) = context.execute_logical_plan(plan).await?.into_parts();
            Ok(DataFrame::new(state, plan))
        }
        plan => Ok(DataFrame::new(state, plan)),
    }
}

/// `None` unless the statement is one of ours that needs no plan.
async fn run_at_once(
    context: &SessionContext,
    state: &SessionState,
    tokens: &[TokenWithSpan],
) -> Result<Option<DataFrame>> {
    let starts = |words: &[&str]| tokens::starts_with(tokens, words);
    if transactions::is_control(tokens) {
        transactions::run(context, state, tokens).await?;
        output::nothing(state).map(Some)
    } else if let Some(word) =
        ["ALTER", "CALL", "OPTIMIZE", "VACUUM"].iter().find(|it| starts(&[it]))
    {
        OpenTransaction::refuse(state.config(), word)?;
        let mut reruns = Reruns::start(state.config());
        loop {
            let result = match *word {
                "ALTER" => alter::run(state, tokens).await,
                _ => procedures::run(state, tokens).await,
            };
            match result {
                Ok(result) => return Ok(Some(result)),
                Err(error) => drop(reruns.after(error).await?),
            }
        }
    } else if starts(&["SET"]) || starts(&["RESET"]) {
        settings::run(context, state, tokens)
    } else if starts(&["SHOW", "CREATE", "TABLE"]) || starts(&["SHOW", "TBLPROPERTIES"]) {
        show_create::run(state, tokens).await
    } else if let Some(create) = create_table::parse(state, tokens)? {
        OpenTransaction::refuse(state.config(), "CREATE TABLE")?;
        ddl::create_table(state, create).await.map(Some)
    } else if ["CREATE", "DROP", "SHOW", "DESC", "DESCRIBE", "EXPLAIN"].iter().any(|it| starts(&[it]))
        // Time travel is for the binder to parse.
        && let Ok(Statement::Statement(statement)) = tokens::parse(state, tokens.to_vec())
    {
        ddl::run(state, &statement).await
    } else {
        Ok(None)
    }
}

pub(crate) async fn plan_upsert(
    context: &SessionContext,
    table: TableReference,
    rows: LogicalPlan,
    options: &Upsert,
) -> Result<DataFrame> {
    let mut state = statement_state(context.state())?;
    let mut settings = IcebergOptions::of(state.config_options()).clone();
    if options.batch.is_some() {
        (settings.application_id, settings.batch_id) = options.batch.clone().unzip();
        batch::Statement::set(state.config_mut(), &[]);
    }
    settings.snapshot_properties.extend(options.summary.iter().cloned());
    state.config_mut().options_mut().extensions.insert(settings);
    let found = state.schema_for_ref(table.clone())?.table(table.table()).await?;
    let Some(found) = IcebergTable::as_seen_by(&state, found).await? else {
        return plan_err!("table '{}' not found", names::resolve(&state, table));
    };
    let Some(found) = found.downcast_ref::<IcebergTable>() else {
        return unsupported(format!("an upsert into {table}, which is not an Iceberg table,"));
    };
    let plan = bind::upsert(&state, found, rows, options)?;
    Ok(DataFrame::new(state, plan))
}

/// The session as it is, with our planner and rules. The session itself is left alone.
fn statement_state(state: SessionState) -> Result<SessionState> {
    #[cfg(feature = "cluster")]
    let state = crate::physical::cluster::restricted(state);
    let (id, inner) = (state.session_id().to_owned(), Arc::clone(state.query_planner()));
    let stores = IcebergCatalog::current_stores(&state);
    let mut builder = SessionStateBuilder::new_from_existing(state)
        .with_session_id(id)
        .with_query_planner(Arc::new(WritePlanner { inner }));
    CatalogStores::install(stores, &mut builder);
    Ok(semantics::install(builder)?.build())
}

fn plan(binder: &Binder, statement: Statement) -> Result<LogicalPlan> {
    let (inner, explain) = match &statement {
        Statement::Explain(explain) => (explain.statement.as_ref(), Some(explain)),
        other => (other, None),
    };
    let write = match inner {
        Statement::Statement(inner) => bind::write(binder, inner)?,
        _ => None,
    };
    match (write, explain) {
        (None, _) => binder.plan_query(statement),
        (Some(write), None) => Ok(write),
        (Some(write), Some(explain)) => {
            let format = match &explain.format {
                Some(format) => format.parse()?,
                None => binder.state.config_options().explain.format.clone(),
            };
            let option = ExplainOption::default()
                .with_analyze(explain.analyze)
                .with_verbose(explain.verbose)
                .with_format(format);
            LogicalPlanBuilder::from(write).explain_option_format(option)?.build()
        }
    }
}
