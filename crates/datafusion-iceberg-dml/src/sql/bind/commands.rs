//! Binds CREATE TABLE, ALTER TABLE, SET and transaction control to their commands.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::{
    DataFusionError, Result, ScalarValue, internal_err, plan_datafusion_err, plan_err,
};
use datafusion::logical_expr::{LogicalPlan, SetVariable, Statement as SessionStatement};
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast::{self, ObjectName};
use iceberg_txn::alter::{Alteration, ColumnChange, RefChange};

use super::{StatementBinder, plan_tree};
use crate::command::TableName;
use crate::command::alter_table::{AlterTable, TableChange};
use crate::command::create_table::CreateTable;
use crate::command::show::Show;
use crate::command::transactions::{Control, TransactionControl};
use crate::error::unsupported;
use crate::exec::counters::result_schema;
use crate::plan::builder::new_columns;
use crate::plan::{Command, CommandNode, CommandRun};
use crate::sql::parse::{self, AlterAction, Secrets, SettingValue, Tree};
use crate::sql::resolve::names;

impl StatementBinder<'_> {
    /// Resolves the table of a `statement` that applies only to Iceberg tables, or fails.
    pub(super) fn iceberg_table(&self, statement: &str, name: &ObjectName) -> Result<TableName> {
        match names::iceberg_table(self.state, self.context, name)? {
            Some(table) => Ok(table),
            None => unsupported(format!("{statement} on {name}, which is not an Iceberg table,")),
        }
    }

    pub(super) async fn create_table(&self, create: parse::CreateTable) -> Result<LogicalPlan> {
        let name = names::resolve(self.state, names::table_reference(self.state, &create.name)?);
        let Some(table) = names::in_iceberg_catalog(self.context, name.clone())? else {
            if create.asks_for_iceberg {
                return plan_err!(
                    "cannot create {name}: {} is not an Iceberg catalog",
                    name.catalog
                );
            }
            return self
                .tree(with_query(create.datafusion.map_err(unshared)?, create.query)?)
                .await;
        };
        let (mut definition, values) = create.iceberg.map_err(unshared)?;
        let mut defaults = Vec::new();
        for (column, value) in values {
            defaults.push((column, self.default(&definition.columns[column].name, value).await?));
        }
        if let Some(model) = &create.model {
            if !definition.columns.is_empty() {
                return unsupported("CREATE TABLE with both LIKE and columns of its own");
            }
            let model =
                self.iceberg_table("CREATE TABLE LIKE", &self.exact().table(model).await?)?;
            definition.copy_layout(&model.load().await?);
        }
        let (mut query, mut result) = (None, Arc::new(Schema::empty()));
        if let Some(tree) = create.query {
            if !definition.columns.is_empty() {
                return unsupported("CREATE TABLE with both a column list and AS");
            }
            let plan = self.with_binder(tree, plan_tree).await?;
            definition.columns = new_columns::of_query(self.state, &plan)?;
            (query, result) =
                (Some(plan), result_schema(false, self.context.settings().batch_id.is_some()));
        }
        if definition.columns.is_empty() {
            return plan_err!("table {name} needs at least one column");
        }
        CommandNode::plan(CreateTable { table, definition, defaults, query, result })
    }

    async fn default(&self, column: &str, value: Tree) -> Result<ScalarValue> {
        let query = self.with_binder(value, plan_tree).await?;
        if !new_columns::is_constant(&query)? {
            return plan_err!("the default of column {column} must be a constant");
        }
        self.first_value(query).await
    }

    pub(super) async fn alter_table(
        &self,
        name: &ObjectName,
        action: AlterAction,
    ) -> Result<LogicalPlan> {
        let table = self.iceberg_table("ALTER TABLE", name)?;
        let change = match action {
            AlterAction::Rename(to) => {
                let from = &table.name;
                let to = names::table_reference(self.state, &names::as_written(self.state, to))?
                    .resolve(&from.catalog, &from.schema);
                match names::in_iceberg_catalog(self.context, to)? {
                    Some(to) if to.name.catalog == from.catalog => TableChange::Rename(to),
                    _ => return plan_err!("cannot move {from} to another catalog"),
                }
            }
            AlterAction::Columns(columns, values) => {
                let mut defaults = Vec::new();
                for (index, value) in values {
                    let column = match &columns.changes[index] {
                        ColumnChange::Add(_, field) => &field.name,
                        ColumnChange::SetDefault(name, _) => name,
                        _ => return internal_err!("this change of a column takes no default"),
                    };
                    defaults.push((index, self.default(column, value).await?));
                }
                TableChange::Columns(columns, defaults)
            }
            AlterAction::SetRef { name, snapshot, retention, if_exists } => {
                let mut id = None;
                if let Some(snapshot) = snapshot {
                    let value = self.evaluate(snapshot).await?;
                    let invalid = |_| plan_datafusion_err!("{value} is not a snapshot's id");
                    id = Some(value.to_string().parse().map_err(invalid)?);
                }
                TableChange::Other(vec![Alteration::Ref(RefChange::Set(
                    name, id, retention, if_exists,
                ))])
            }
            AlterAction::DropRef { version, if_exists } => {
                TableChange::DropRef { version, if_exists }
            }
            AlterAction::Other(alterations) => TableChange::Other(alterations),
        };
        CommandNode::plan(AlterTable { table, change })
    }

    pub(super) fn show_properties(&self, table: &ObjectName) -> Result<LogicalPlan> {
        CommandNode::plan(Show::Properties(self.iceberg_table("SHOW TBLPROPERTIES", table)?))
    }

    pub(super) fn transaction(&self, control: Control) -> Result<LogicalPlan> {
        CommandNode::plan(TransactionControl { host: self.host.clone(), control })
    }

    pub(super) fn set(&self, variable: String, value: SettingValue) -> Result<LogicalPlan> {
        let value = match value {
            SettingValue::Text(text) => text,
            SettingValue::Parameter(name) => match self.parameters.value(&name)? {
                value if value.is_null() => {
                    return plan_err!("SET {variable} takes no NULL: use RESET");
                }
                // Without the cast, a timestamp would print as a count of ticks.
                value => value.cast_to(&DataType::Utf8)?.to_string(),
            },
        };
        self.for_host(LogicalPlan::Statement(SessionStatement::SetVariable(SetVariable {
            variable,
            value,
        })))
    }
}

fn unshared(error: Arc<DataFusionError>) -> DataFusionError {
    Arc::try_unwrap(error).unwrap_or_else(DataFusionError::Shared)
}

/// Reattaches the query, which was parsed separately, to DataFusion's CREATE TABLE.
fn with_query(create: Tree, query: Option<Tree>) -> Result<Tree> {
    let Some(query) = query else { return Ok(create) };
    if let DataFusionStatement::Statement(mut head) = create.statement
        && let ast::Statement::CreateTable(table) = head.as_mut()
        && let Some(ast::Statement::Query(rows)) = query.inner()
    {
        table.query = Some(rows.clone());
        return Ok(Tree { statement: DataFusionStatement::Statement(head), ..query });
    }
    internal_err!("CREATE TABLE was parsed as another statement")
}

/// If `plan` is a command, wraps it so that `secrets` are redacted from its runtime errors.
pub(in crate::sql) fn redact_errors(secrets: Secrets, plan: LogicalPlan) -> Result<LogicalPlan> {
    match CommandNode::of(&plan) {
        Some(node) if !secrets.is_empty() => {
            let command = WithSecrets { command: Arc::clone(&node.command), secrets };
            CommandNode::with_parameters(command, node.parameters.clone())
        }
        _ => Ok(plan),
    }
}

struct WithSecrets {
    command: Arc<dyn Command>,
    secrets: Secrets,
}

#[async_trait]
impl Command for WithSecrets {
    fn name(&self) -> &str {
        self.command.name()
    }

    fn schema(&self) -> SchemaRef {
        self.command.schema()
    }

    fn is_allowed_in_transaction(&self) -> bool {
        self.command.is_allowed_in_transaction()
    }

    fn reruns_after_conflict(&self) -> bool {
        self.command.reruns_after_conflict()
    }

    async fn run(&self, run: &CommandRun) -> Result<Vec<ArrayRef>> {
        self.command.run(run).await.map_err(|error| self.secrets.hide(error))
    }
}
