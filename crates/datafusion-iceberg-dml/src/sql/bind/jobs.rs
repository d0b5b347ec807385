//! Binds the statements around a Spark job: USE, SHOW, DESCRIBE and those that only tune Spark.

use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{ObjectName, Statement as Syntax};
use iceberg::NamespaceIdent;

use super::{StatementBinder, plan_tree};
use crate::command::describe::Describe;
use crate::command::jobs::{NoEffect, Use};
use crate::command::show::{NamePattern, Show};
use crate::error::unsupported;
use crate::plan::CommandNode;
use crate::session::{RegisteredCatalog, SqlDialect};
use crate::sql::parse::{JobStatement, Tree, select_from};
use crate::sql::resolve::names;

impl StatementBinder<'_> {
    pub(super) async fn job(&self, statement: JobStatement) -> Result<LogicalPlan> {
        let defaults = &self.state.config_options().catalog;
        match statement {
            JobStatement::Use { name, is_catalog } => {
                let (host, written) = (self.host.clone(), names::parts(self.state, &name));
                match &written[..] {
                    [catalog] if self.state.catalog_list().catalog(catalog).is_some() => {
                        let namespace = if *catalog == defaults.default_catalog {
                            &defaults.default_schema
                        } else {
                            "default"
                        };
                        CommandNode::plan(Use {
                            host,
                            catalog: catalog.clone(),
                            namespace: namespace.into(),
                            checked_in: None,
                        })
                    }
                    _ if is_catalog => plan_err!("there is no catalog {name}"),
                    _ => {
                        let exact = self.exact().namespace(&name).await?;
                        let (registered, namespace) = self.namespace("USE", Some(&exact))?;
                        let catalog = names::parts(self.state, &exact).swap_remove(0);
                        CommandNode::plan(Use {
                            host,
                            catalog,
                            namespace: namespace.join("."),
                            checked_in: Some(registered),
                        })
                    }
                }
            }
            JobStatement::ShowNamespaces { catalog, pattern } => {
                let name = catalog.map_or_else(
                    || defaults.default_catalog.clone(),
                    |it| names::parts(self.state, &it).join("."),
                );
                let Some(catalog) = self.context.catalog(&name) else {
                    return unsupported(format!(
                        "SHOW NAMESPACES in {name}, which is not an Iceberg catalog,"
                    ));
                };
                let (catalog, pattern) = (Arc::clone(catalog), NamePattern::new(pattern)?);
                CommandNode::plan(Show::Schemas(catalog, pattern))
            }
            JobStatement::ShowTables { mut namespace, pattern } => {
                if let Some(name) = &mut namespace {
                    *name = self.exact().namespace(name).await?;
                }
                let (catalog, namespace) = self.namespace("SHOW TABLES", namespace.as_ref())?;
                let pattern = NamePattern::new(pattern)?;
                CommandNode::plan(Show::Tables {
                    catalog,
                    namespace,
                    pattern,
                    dialect: SqlDialect::Spark,
                })
            }
            JobStatement::ShowFunctions { pattern } => {
                CommandNode::plan(Show::Functions(NamePattern::new(pattern)?))
            }
            JobStatement::ShowPartitions(table) => CommandNode::plan(Describe::Partitions(
                self.iceberg_table("SHOW PARTITIONS", &self.exact().table(&table).await?)?,
            )),
            JobStatement::Describe { table, is_extended } => {
                let schema = Arc::clone(self.all_of(&table).await?.schema().inner());
                let stored = names::iceberg_table(
                    self.state,
                    self.context,
                    &self.exact().table(&table).await?,
                );
                CommandNode::plan(Describe::Columns {
                    schema,
                    table: stored.ok().flatten(),
                    is_extended,
                })
            }
            JobStatement::NoEffect(table) => {
                if let Some(table) = table {
                    self.all_of(&table).await?;
                }
                CommandNode::plan(NoEffect)
            }
        }
    }

    fn namespace(
        &self,
        statement: &str,
        name: Option<&ObjectName>,
    ) -> Result<(Arc<RegisteredCatalog>, NamespaceIdent)> {
        names::iceberg_namespace(self.state, self.context, name)?
            .map_or_else(|| unsupported(format!("{statement} outside an Iceberg catalog")), Ok)
    }

    /// Plans `SELECT * FROM table`.
    async fn all_of(&self, table: &ObjectName) -> Result<LogicalPlan> {
        let tree = Tree::checked(
            Syntax::Query(select_from(Some(table.clone()))?),
            self.state.config_options(),
        )?;
        self.with_binder(tree, plan_tree).await
    }
}
