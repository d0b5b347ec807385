//! Binds DROP, CREATE SCHEMA, SHOW and DESCRIBE when they refer to an Iceberg catalog. DataFusion's
//! parser has read them, and its planner handles them for other catalogs.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast::{
    ObjectName, ObjectType, SchemaName, ShowCreateObject, ShowStatementOptions, Statement,
};
use iceberg_txn::ErrorKind;

use super::StatementBinder;
use crate::command::ignoring;
use crate::command::names::{CreateSchema, DropSchema, DropTable};
use crate::command::show::{NamePattern, Show};
use crate::error::{refuse, unsupported};
use crate::plan::CommandNode;
use crate::session::SqlDialect;
use crate::sql::parse::Tree;
use crate::sql::resolve::names;

impl StatementBinder<'_> {
    /// Plans the statement as a command. `None` if it is left to DataFusion.
    pub(super) async fn iceberg_ddl(&self, tree: &Tree) -> Result<Option<LogicalPlan>> {
        let DataFusionStatement::Statement(statement) = &tree.statement else { return Ok(None) };
        if !tree.versions.is_empty() {
            return Ok(None);
        }
        match self.show(statement).await? {
            Some(show) => CommandNode::plan(show).map(Some),
            None => self.create_or_drop(self.with_exact_names(statement).await?.as_ref()),
        }
    }

    /// Makes a statement that creates or drops a view find it as a query would.
    pub(super) async fn spell_view_exactly(&self, tree: &mut Tree) -> Result<()> {
        let exact = self.exact();
        match tree.inner_mut() {
            // Every view lasts for the session, and DataFusion rejects the word TEMPORARY.
            Some(Statement::CreateView(view)) => {
                view.name = match exact.new_view(&view.name).filter(|_| view.temporary) {
                    Some(name) => name,
                    None => exact.unhidden(&view.name).await?,
                };
                view.temporary = false;
            }
            Some(Statement::Drop {
                object_type: kind @ (ObjectType::Table | ObjectType::View),
                names,
                ..
            }) => {
                for name in names {
                    // As in Spark, DROP TABLE drops the temporary view that hides the table.
                    if let Some(view) = exact.view(name) {
                        (*kind, *name) = (ObjectType::View, view);
                    } else if *kind == ObjectType::View {
                        *name = exact.table(name).await?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Spells the name of a DROP or a CREATE SCHEMA exactly. Any other statement is left as it is.
    async fn with_exact_names<'s>(&self, statement: &'s Statement) -> Result<Cow<'s, Statement>> {
        if !matches!(statement, Statement::Drop { .. } | Statement::CreateSchema { .. }) {
            return Ok(Cow::Borrowed(statement));
        }
        let mut statement = statement.clone();
        match &mut statement {
            Statement::CreateSchema { schema_name: SchemaName::Simple(name), .. } => {
                *name = self.exact().namespace(name).await?;
            }
            Statement::Drop { object_type, names, .. } => {
                for name in names {
                    *name = match object_type {
                        ObjectType::Schema => self.exact().namespace(name).await?,
                        _ => self.exact().table(name).await?,
                    };
                }
            }
            _ => {}
        }
        Ok(Cow::Owned(statement))
    }

    fn create_or_drop(&self, statement: &Statement) -> Result<Option<LogicalPlan>> {
        let namespace = |name| names::iceberg_namespace(self.state, self.context, Some(name));
        let plan = match statement {
            Statement::CreateSchema {
                schema_name: SchemaName::Simple(name),
                if_not_exists,
                with,
                options,
                default_collate_spec,
                clone,
            } => {
                let Some((catalog, namespace)) = namespace(name)? else { return Ok(None) };
                let has_options = with.is_some()
                    || options.is_some()
                    || default_collate_spec.is_some()
                    || clone.is_some();
                refuse("CREATE SCHEMA", &[(has_options, "options")])?;
                CommandNode::plan(CreateSchema {
                    catalog,
                    namespace,
                    if_not_exists: *if_not_exists,
                })
            }
            Statement::Drop {
                object_type: kind @ (ObjectType::Table | ObjectType::Schema),
                if_exists,
                names,
                cascade,
                purge,
                temporary,
                ..
            } => {
                let [name] = names.as_slice() else { return unsupported("DROP of several names") };
                let options = [(*cascade, "CASCADE"), (*temporary, "TEMPORARY")];
                if *kind == ObjectType::Table {
                    let Some(table) = names::iceberg_table(self.state, self.context, name)? else {
                        return Ok(None);
                    };
                    refuse("DROP TABLE", &options)?;
                    CommandNode::plan(DropTable { table, if_exists: *if_exists, purge: *purge })
                } else {
                    let Some((catalog, namespace)) = namespace(name)? else { return Ok(None) };
                    refuse("DROP SCHEMA", &[&options[..], &[(*purge, "PURGE")]].concat())?;
                    CommandNode::plan(DropSchema { catalog, namespace, if_exists: *if_exists })
                }
            }
            _ => return Ok(None),
        };
        plan.map(Some)
    }

    async fn show(&self, statement: &Statement) -> Result<Option<Show>> {
        let (state, context) = (self.state, self.context);
        match statement {
            Statement::ShowTables { terse, history, extended, full, external, show_options } => {
                let Some((catalog, namespace)) =
                    names::iceberg_namespace(state, context, shown_in(show_options)?)?
                else {
                    return Ok(None);
                };
                let has_modifier = *terse || *history || *extended || *full || *external;
                refuse("SHOW TABLES", &[(has_modifier, "a modifier")])?;
                let (pattern, dialect) = (NamePattern::new(None)?, SqlDialect::DataFusion);
                Ok(Some(Show::Tables { catalog, namespace, pattern, dialect }))
            }
            Statement::ShowSchemas { terse, history, show_options }
            | Statement::ShowDatabases { terse, history, show_options } => {
                let name = shown_in(show_options)?.map(|name| names::parts(state, name).join("."));
                let name = name.as_ref().unwrap_or(&state.config_options().catalog.default_catalog);
                let Some(catalog) = context.catalog(name) else { return Ok(None) };
                refuse("SHOW SCHEMAS", &[(*terse || *history, "a modifier")])?;
                Ok(Some(Show::Schemas(Arc::clone(catalog), NamePattern::new(None)?)))
            }
            Statement::ShowCreate { obj_type: ShowCreateObject::Table, obj_name } => {
                let name = self.exact().table(obj_name).await?;
                Ok(names::iceberg_table(state, context, &name)?.map(Show::CreateTable))
            }
            Statement::ExplainTable { hive_format, table_name, .. } if table_name.0.len() <= 3 => {
                let Some(table) = names::iceberg_table(state, context, table_name)? else {
                    return Ok(None);
                };
                // The name may be that of a file, which DataFusion describes.
                let loaded = table.catalog.inner.load_table(&table.ident).await;
                if ignoring(ErrorKind::NotFound, true, loaded)?.is_none() {
                    return Ok(None);
                }
                refuse("DESCRIBE", &[(hive_format.is_some(), "EXTENDED or FORMATTED")])?;
                Ok(Some(Show::Columns(table)))
            }
            _ => Ok(None),
        }
    }
}

fn shown_in(options: &ShowStatementOptions) -> Result<Option<&ObjectName>> {
    let filtered = options.starts_with.is_some()
        || options.filter_position.is_some()
        || options.limit.is_some()
        || options.limit_from.is_some();
    refuse("SHOW", &[(filtered, "a filter")])?;
    Ok(options.show_in.as_ref().and_then(|within| within.parent_name.as_ref()))
}
