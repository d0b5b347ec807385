//! Binds CALL, OPTIMIZE and VACUUM to their commands.

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, TableReference, internal_err, plan_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{self, Ident, ObjectName, SetExpr};
use iceberg_txn::Filter;

use super::StatementBinder;
use super::binder::Binder;
use super::overwrite::row_filter;
use super::scope::Scope;
use crate::command::TableName;
use crate::command::erase::{Erase, Search};
use crate::command::procedures::{
    Arguments, CREATE_CHANGELOG_VIEW, Call, ERASE, Optimize, Procedure, Vacuum,
};
use crate::error::refuse;
use crate::expr::has_subquery;
use crate::expr::types::field_named;
use crate::plan::CommandNode;
use crate::sql::parse::{self, Argument, Tree};
use crate::sql::resolve::{Parameters, names};

impl StatementBinder<'_> {
    pub(super) async fn call(
        &self,
        name: &ObjectName,
        parsed: Vec<Argument>,
    ) -> Result<LogicalPlan> {
        let parts = names::parts(self.state, name);
        let (catalog, procedure) = match &parts[..] {
            [system, name] if system == "system" => (None, name),
            [catalog, system, name] if system == "system" => (Some(catalog.as_str()), name),
            _ => return plan_err!("a procedure is called [catalog.]system.name, not {name}"),
        };
        let procedure = Procedure::named(&procedure.to_lowercase())?;
        let mut given = Vec::new();
        for Argument { name, values: trees } in parsed {
            let mut values = Vec::new();
            for tree in trees {
                values.push(self.evaluate(tree).await?);
            }
            given.push((name, values));
        }
        let arguments = Arguments::new(procedure, given)?;

        let options = self.state.config_options();
        let name = parse::table_name(&arguments.need::<String>("table")?, options)?;
        let name = self.exact().table(&self.in_catalog(name, catalog)?).await?;
        let table = self.iceberg_table(procedure.name, &name)?;
        if procedure.name == ERASE.name {
            return self.erase(&name, table, &arguments).await;
        }
        let mut filter = Filter::ALL;
        if let Some(text) = arguments.get::<String>("where")? {
            let (tree, parameters) = &self.condition(&name, &table, &text).await?;
            filter =
                StatementBinder { parameters, ..*self }.file_filter(&name, tree.clone()).await?;
        }
        let sort_order = arguments.get::<String>("sort_order")?;
        let sort_order = sort_order.map(|text| parse::sort_order(&text, options)).transpose()?;
        let mut view = None;
        if procedure.name == CREATE_CHANGELOG_VIEW.name {
            view = Some(self.changelog_view(&arguments, &table.ident.name)?);
        }
        CommandNode::plan(Call { arguments, table, filter, sort_order, view })
    }

    /// Parses the `where` argument of a procedure, as a query on the table `name`. Returns the
    /// values of its parameters too.
    async fn condition(
        &self,
        name: &ObjectName,
        table: &TableName,
        text: &str,
    ) -> Result<(Tree, Parameters)> {
        let loaded = table.load().await?;
        let is_column = |name: &str| field_named(loaded.schema(), name).is_some();
        let (tree, names) = parse::condition(name, text, is_column, self.state.config_options())?;
        Ok((tree, self.parameters.for_nested(&names)?))
    }

    async fn erase(
        &self,
        name: &ObjectName,
        table: TableName,
        arguments: &Arguments,
    ) -> Result<LogicalPlan> {
        let text = arguments.need::<String>("where")?;
        let (condition, parameters) = &self.condition(name, &table, &text).await?;
        let (binder, mut tree) = (StatementBinder { parameters, ..*self }, condition.clone());
        let place = ["_file", "_pos"];
        let named = std::mem::replace(&mut tree.names.metadata_columns, place.into());
        refuse("erase", &[(!named.is_empty(), "a condition on a metadata column")])?;
        if let Some(ast::Statement::Query(query)) = tree.inner_mut()
            && let SetExpr::Select(select) = query.body.as_mut()
        {
            let place = place.map(|it| ast::Expr::Identifier(Ident::new(it)));
            select.projection.extend(place.map(ast::SelectItem::UnnamedExpr));
        }
        let query = binder.with_binder(tree, super::plan_tree).await?;
        let mut filter = Filter::ALL;
        if !query.exists(|node| Ok(node.expressions().iter().any(has_subquery)))? {
            filter = binder.file_filter(name, condition.clone()).await?;
        }
        let dry_run = arguments.get("dry_run")?.unwrap_or(false);
        CommandNode::plan(Erase { table, search: Search::new(query)?, filter, dry_run })
    }

    fn changelog_view(
        &self,
        arguments: &Arguments,
        table: &str,
    ) -> Result<(String, TableReference)> {
        let (shown, name) = match arguments.get::<String>("changelog_view")? {
            Some(text) => (text.clone(), parse::table_name(&text, self.state.config_options())?),
            None => {
                let name = Ident::with_quote('`', format!("{table}_changes"));
                (name.to_string(), vec![name].into())
            }
        };
        if name.0.len() > 1 {
            return plan_err!(
                "a changelog view is temporary, so its name has one part, not {name}"
            );
        }
        let name = self.exact().new_view(&name).unwrap_or(name);
        Ok((shown, names::table_reference(self.state, &name)?))
    }

    /// Resolves the table `name` within `catalog`, for `CALL catalog.system.procedure`. Fails if
    /// the name is in another catalog.
    fn in_catalog(&self, name: ObjectName, catalog: Option<&str>) -> Result<ObjectName> {
        let Some(catalog) = catalog else { return Ok(name) };
        let namespace = &self.state.config_options().catalog.default_schema;
        let table = names::table_reference(self.state, &name)?.resolve(catalog, namespace);
        if *table.catalog != *catalog {
            return plan_err!("a procedure of {catalog} cannot work on {name}");
        }
        let parts = [table.catalog, table.schema, table.table];
        Ok(Vec::from(parts.map(|part| Ident::with_quote('"', part.as_ref()))).into())
    }

    pub(super) async fn optimize(
        &self,
        name: &ObjectName,
        condition: Option<Tree>,
    ) -> Result<LogicalPlan> {
        let table = self.iceberg_table("OPTIMIZE", name)?;
        let filter = match condition {
            Some(condition) => self.file_filter(name, condition).await?,
            None => Filter::ALL,
        };
        CommandNode::plan(Optimize { table, filter })
    }

    pub(super) fn vacuum(
        &self,
        name: &ObjectName,
        retained_ms: Option<i64>,
        dry_run: bool,
    ) -> Result<LogicalPlan> {
        CommandNode::plan(Vacuum {
            table: self.iceberg_table("VACUUM", name)?,
            retained_ms,
            dry_run,
        })
    }

    /// Translates a [condition](Tree::condition) on the table `name` into an Iceberg filter.
    async fn file_filter(&self, name: &ObjectName, condition: Tree) -> Result<Filter> {
        let bind = |binder: &Binder, tree: &Tree| {
            let scope = Scope::new(binder, None)?;
            if let Some(ast::Statement::Query(query)) = tree.inner()
                && let SetExpr::Select(select) = query.body.as_ref()
                && let Some((condition, table)) =
                    select.selection.as_ref().zip(scope.iceberg_table(name)?)
            {
                return row_filter(&scope, table, name, condition);
            }
            internal_err!("a condition on files was lost")
        };
        self.with_binder(condition, bind).await
    }
}
