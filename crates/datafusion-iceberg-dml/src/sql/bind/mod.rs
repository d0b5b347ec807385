//! Makes the logical plan of a parsed statement.
//!
//! [`StatementBinder`] is the entry point. For each syntax tree in a statement it resolves the
//! tables, and then a [`Binder`] plans the tree without further I/O. Nothing here changes a table
//! or the session.

mod apply_changes;
mod assignments;
mod binder;
mod casts;
mod commands;
mod ddl;
mod deferred;
mod embedded;
mod file_views;
mod insert;
mod jobs;
mod merge;
mod overwrite;
mod procedures;
mod query;
mod scope;
mod table_functions;
mod update_delete;

use std::collections::HashMap;

use binder::Binder;
pub(super) use commands::redact_errors;
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Statement as SessionStatement;
use datafusion::logical_expr::{DdlStatement, ExplainOption, LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast;
pub(super) use deferred::DeferredWrite;
use embedded::Prepared;
use futures::future::BoxFuture;
use iceberg_txn::Version;
use scope::Scope;

use super::parse::{Explain, Statement, Tree, VersionKind};
use super::resolve::{ExactNames, Parameters, names, resolve};
use crate::command::host::HostStatement;
use crate::command::procedures::millis;
use crate::error::unsupported;
use crate::plan::CommandNode;
use crate::session::StatementContext;

pub(super) struct StatementBinder<'a> {
    pub(super) host: &'a SessionContext,
    pub(super) state: &'a SessionState,
    pub(super) context: &'a StatementContext,
    pub(super) parameters: &'a Parameters,
}

impl StatementBinder<'_> {
    pub(super) async fn bind(&self, mut statement: Statement) -> Result<LogicalPlan> {
        if let Statement::CreateTable(create) = &mut statement {
            create.name = self.exact().unhidden(&create.name).await?;
        } else if let Some(table) = statement.table_mut() {
            *table = self.exact().table(table).await?;
        }
        match statement {
            Statement::Tree(tree) => self.tree(tree).await,
            Statement::Explain(options, command) => {
                explain(self.state, options, Box::pin(self.bind(*command)).await?)
            }
            Statement::CreateTable(create) => self.create_table(*create).await,
            Statement::FileView(view) => self.file_view(view).await,
            Statement::AlterTable { table, action } => self.alter_table(&table, action).await,
            Statement::Call { procedure, arguments } => self.call(&procedure, arguments).await,
            Statement::Optimize { table, condition } => self.optimize(&table, condition).await,
            Statement::Vacuum { table, retained_ms, dry_run } => {
                self.vacuum(&table, retained_ms, dry_run)
            }
            Statement::ShowProperties(table) => self.show_properties(&table),
            Statement::Transaction(control) => self.transaction(control),
            Statement::Job(statement) => self.job(statement).await,
            Statement::Set { key, value } => self.set(key, value),
        }
    }

    fn exact(&self) -> ExactNames<'_> {
        ExactNames { state: self.state, context: self.context }
    }

    /// Binds a query, a write, or any other statement in DataFusion's syntax.
    async fn tree(&self, mut tree: Tree) -> Result<LogicalPlan> {
        self.spell_view_exactly(&mut tree).await?;
        if let Some(command) = self.iceberg_ddl(&tree).await? {
            return Ok(command);
        }
        match self.with_binder(tree, plan_tree).await? {
            LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(create))
                if self
                    .context
                    .catalog(&names::resolve(self.state, create.name.clone()).catalog)
                    .is_some() =>
            {
                unsupported("this way of creating a table in an Iceberg catalog")
            }
            // EXECUTE has no effect at this point: it only looks up the plan that PREPARE stored.
            plan @ LogicalPlan::Statement(SessionStatement::Execute(_)) => {
                Prepared::open(self.host.execute_logical_plan(plan).await?.into_unoptimized_plan())
            }
            plan @ (LogicalPlan::Ddl(_) | LogicalPlan::Statement(_)) => self.for_host(plan),
            plan => Ok(plan),
        }
    }

    fn for_host(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        CommandNode::plan(HostStatement { host: self.host.clone(), plan })
    }

    /// Resolves `tree`, and calls `bind` to plan it.
    ///
    /// Only a plan shows where the columns of a text file go. If that changes their types, `bind`
    /// is called again. A type changes at most a few times, so the loop ends.
    async fn with_binder<T>(
        &self,
        mut tree: Tree,
        bind: impl Fn(&Binder, &Tree) -> Result<T>,
    ) -> Result<T> {
        let mut versions = HashMap::new();
        for clause in std::mem::take(&mut tree.versions) {
            versions.insert(clause.table, self.version(clause.kind, clause.value).await?);
        }
        let Self { state, parameters, .. } = *self;
        let mut context = self.context.clone();
        context.bound_tables.splice(..0, self.table_functions(&mut tree).await?);
        let context = &context;
        let size = context.settings().sample_size;
        let mut resolved = resolve(state, context, &mut tree, &versions, parameters, size).await?;
        let mut first_error = None;
        loop {
            let binder = Binder::new(state, &resolved, parameters);
            let result = bind(&binder, &tree);
            let uses = binder.uses.into_inner();
            if resolved.tables.retype(|text| text.retyped(&uses))? {
                continue;
            }
            let error = match result {
                Ok(bound) => return uses.check().map(|()| bound),
                Err(error) => first_error.take().unwrap_or(error),
            };
            // Inferred types may not even allow a plan, as 0 and 1 compared with a boolean do not.
            if resolved.tables.retype(|text| Ok(text.typed_by_name()))? {
                first_error = Some(error);
            } else if let Some(unresolved) = resolved.unresolved.take() {
                // The statement may name a member that comes only after the sampled records.
                tree = unresolved;
                resolved = resolve(state, context, &mut tree, &versions, parameters, 0).await?;
            } else {
                return Err(resolved.tables.explain(error));
            }
        }
    }

    async fn version(&self, kind: VersionKind, value: Tree) -> Result<Version> {
        let value = self.evaluate(value).await?;
        match (kind, value.try_as_str(), value.to_string().parse()) {
            (VersionKind::Time, ..) => {
                millis(self.state.config_options(), &value).map(Version::Time)
            }
            (_, Some(Some(name)), _) => Ok(Version::Ref(name.to_owned())),
            (_, _, Ok(id)) => Ok(Version::Snapshot(id)),
            _ => plan_err!("{value} is not a snapshot's id, a branch or a tag"),
        }
    }

    /// Evaluates a [constant](Tree::constant). The future is boxed because it is recursive: binding
    /// a tree evaluates its `AS OF` clauses.
    fn evaluate(&self, constant: Tree) -> BoxFuture<'_, Result<ScalarValue>> {
        Box::pin(
            async move { self.first_value(self.with_binder(constant, plan_tree).await?).await },
        )
    }

    async fn first_value(&self, query: LogicalPlan) -> Result<ScalarValue> {
        if let Some(name) = query.get_parameter_names()?.into_iter().min() {
            self.parameters.value(&name)?;
        }
        let rows = DataFrame::new(self.state.clone(), query).collect().await?;
        let row = rows.iter().find(|rows| rows.num_rows() > 0 && rows.num_columns() > 0);
        let row = row.ok_or_else(|| plan_datafusion_err!("expected a value"))?;
        ScalarValue::try_from_array(row.column(0), 0)
    }
}

/// Plans a write to an Iceberg table, or else has DataFusion plan the tree.
fn plan_tree(binder: &Binder, tree: &Tree) -> Result<LogicalPlan> {
    let Some((write, with)) = tree.explained_write() else {
        return binder.plan_query(tree.statement.clone());
    };
    let scope = Scope::new(binder, with)?;
    let write = match write {
        ast::Statement::Merge(tables) if let Some(clauses) = &tree.changes => {
            Some(apply_changes::bind(&scope, tables, clauses, tree.evolves_schema)?)
        }
        ast::Statement::Merge(merge) => Some(merge::bind(&scope, merge, tree.evolves_schema)?),
        ast::Statement::Update(update) => Some(update_delete::update(&scope, update)?),
        ast::Statement::Delete(delete) => Some(update_delete::delete(&scope, delete)?),
        ast::Statement::Insert(insert) => insert::bind(&scope, insert, tree)?,
        _ => None,
    };
    match (write, &tree.statement) {
        (None, _) if tree.replace_where.is_some() || tree.inserts_by_name => {
            unsupported("REPLACE WHERE or BY NAME outside an Iceberg table")
        }
        (None, statement) => binder.plan_query(statement.clone()),
        (Some(write), DataFusionStatement::Explain(of)) => explain(binder.state, of.into(), write),
        (Some(write), _) => Ok(write),
    }
}

fn explain(state: &SessionState, options: Explain, plan: LogicalPlan) -> Result<LogicalPlan> {
    let format = match options.format {
        Some(format) => format.parse()?,
        None => state.config_options().explain.format.clone(),
    };
    let option =
        ExplainOption::default().with_analyze(options.analyze).with_verbose(options.verbose);
    LogicalPlanBuilder::from(plan).explain_option_format(option.with_format(format))?.build()
}
