//! What the parts of a write can refer to: its CTEs, its target and its source.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema, Result, TableReference, internal_err, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::expr_rewriter::normalize_col_with_schemas_and_ambiguity_check;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::planner::PlannerContext;
use datafusion::sql::sqlparser::ast::{
    self, ObjectName, Query, SetExpr, Statement, TableFactor, TableWithJoins, With,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use crate::error::{refuse, unsupported};
use crate::provider::IcebergTable;
use crate::sql::context::Binder;
use crate::sql::names;

pub(super) struct Scope<'a> {
    pub(super) binder: &'a Binder<'a>,
    ctes: PlannerContext,
}

impl<'a> Scope<'a> {
    pub(super) fn new(binder: &'a Binder<'a>, with: Option<&With>) -> Result<Self> {
        let mut ctes = PlannerContext::new();
        for cte in with.iter().flat_map(|with| &with.cte_tables) {
            let name = &cte.alias.name;
            let mut query = select_from(vec![TableWithJoins {
                relation: table_factor(name)?,
                joins: Vec::new(),
            }])?;
            query.with = with.cloned();
            let plan = binder.planner().sql_statement_to_plan(Statement::Query(query))?;
            ctes.insert_cte(names::normalize(binder.state, name), plan);
        }
        Ok(Self { binder, ctes })
    }

    pub(super) fn query(&self, query: Box<Query>) -> Result<LogicalPlan> {
        self.binder
            .planner()
            .sql_statement_to_plan_with_context(Statement::Query(query), &mut self.ctes.clone())
    }

    /// A FROM list, with its columns under their own qualifiers.
    pub(super) fn relation(&self, from: Vec<TableWithJoins>) -> Result<LogicalPlan> {
        match self.query(select_from(from)?)? {
            LogicalPlan::Projection(projection) => Ok(Arc::unwrap_or_clone(projection.input)),
            _ => internal_err!("a SELECT was planned without a projection"),
        }
    }

    pub(super) fn expr(&self, expr: &ast::Expr, schema: &DFSchema) -> Result<Expr> {
        let bound =
            self.binder.planner().sql_to_expr(expr.clone(), schema, &mut self.ctes.clone())?;
        let bound = normalize_col_with_schemas_and_ambiguity_check(bound, &[&[schema]], &[])?;
        if bound.exists(|part| {
            Ok(matches!(
                part,
                Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::Unnest(_)
            ))
        })? {
            return plan_err!(
                "an aggregate function, a window function or unnest needs a subquery here: {expr}"
            );
        }
        Ok(bound)
    }

    /// `None` if the table is not Iceberg's.
    pub(super) fn iceberg_table(&self, name: &ObjectName) -> Result<Option<&IcebergTable>> {
        Ok(self.binder.named(name)?.downcast_ref())
    }

    pub(super) fn target(&self, command: &str, factor: &TableFactor) -> Result<Target> {
        let TableFactor::Table { name, alias, args: None, .. } = factor else {
            return plan_err!("the target of {command} must be a table");
        };
        let reference = names::table_reference(self.binder.state, name)?;
        if self.ctes.contains_cte(&reference.to_string()) {
            return plan_err!("the target of {command} must be a table, and {name} is a CTE");
        }
        let Some(table) = self.iceberg_table(name)? else {
            return unsupported(format!("{command} on {name}, which is not an Iceberg table,"));
        };
        refuse(
            command,
            &[(
                alias.as_ref().is_some_and(|alias| !alias.columns.is_empty()),
                "column aliases on its target",
            )],
        )?;
        let table = table.clone().with_metadata_columns(&["_file", "_pos"])?;
        let qualifier = alias.as_ref().map_or(reference, |alias| {
            TableReference::bare(names::normalize(self.binder.state, &alias.name))
        });
        self.target_of(table, qualifier)
    }

    pub(super) fn target_of(
        &self,
        table: IcebergTable,
        qualifier: TableReference,
    ) -> Result<Target> {
        let scan = LogicalPlanBuilder::scan(
            qualifier.clone(),
            provider_as_source(Arc::new(table.clone())),
            None,
        )?
        .build()?;
        Ok(Target { rows: self.binder.spellings.fold(scan)?, table, qualifier })
    }
}

/// The table that a MERGE, UPDATE or DELETE changes.
pub(super) struct Target {
    /// With its metadata columns.
    pub(super) table: IcebergTable,
    /// A scan of all its columns, under the names that the statement uses.
    pub(super) rows: LogicalPlan,
    pub(super) qualifier: TableReference,
}

impl Target {
    pub(super) fn schema(&self) -> &DFSchema {
        self.rows.schema()
    }

    pub(super) fn column(&self, index: usize) -> Expr {
        Expr::Column(Column::from(self.schema().qualified_field(index)))
    }

    /// Both sides' columns.
    pub(super) fn joined(&self, source: &DFSchema) -> Result<DFSchema> {
        if source.iter().any(|(qualifier, _)| {
            qualifier.is_some_and(|qualifier| qualifier.resolved_eq(&self.qualifier))
        }) {
            return plan_err!(
                "the target and the source are both called {}, which is ambiguous: give one an alias",
                self.qualifier
            );
        }
        self.schema().join(source)
    }
}

fn select_from(from: Vec<TableWithJoins>) -> Result<Box<Query>> {
    let mut query = Parser::new(&GenericDialect).try_with_sql("SELECT *")?.parse_query()?;
    if let SetExpr::Select(select) = query.body.as_mut() {
        select.from = from;
    }
    Ok(query)
}

fn table_factor(ident: &ast::Ident) -> Result<TableFactor> {
    let mut factor = Parser::new(&GenericDialect).try_with_sql("t")?.parse_table_factor()?;
    if let TableFactor::Table { name, .. } = &mut factor {
        *name = ident.clone().into();
    }
    Ok(factor)
}
