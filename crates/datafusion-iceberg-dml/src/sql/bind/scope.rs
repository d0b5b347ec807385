//! What the parts of a write can refer to: its CTEs, its target and its source.

use std::cell::RefCell;

use datafusion::common::{Column, DFSchema, Result, TableReference, plan_err};
use datafusion::logical_expr::Expr;
use datafusion::sql::planner::PlannerContext;
use datafusion::sql::sqlparser::ast::{self, ObjectName, TableFactor, With};

use super::binder::Binder;
use super::query::QueryPlanner;
use crate::catalog::IcebergTable;
use crate::error::{refuse, unsupported};
use crate::plan::builder::{Target, row_expr};
use crate::sql::resolve::names;

pub(super) struct Scope<'a> {
    pub(super) binder: &'a Binder<'a>,
    /// Has the statement's CTEs in scope.
    pub(super) queries: QueryPlanner<'a>,
    /// The target's columns that have UUIDs to be read as text.
    uuids: RefCell<Vec<Column>>,
}

impl<'a> Scope<'a> {
    pub(super) fn new(binder: &'a Binder<'a>, with: Option<&With>) -> Result<Self> {
        let queries = QueryPlanner::new(binder, PlannerContext::new()).with_ctes(with)?;
        Ok(Self { binder, queries, uuids: RefCell::default() })
    }

    pub(super) fn expr(&self, expr: &ast::Expr, schema: &DFSchema) -> Result<Expr> {
        row_expr(self.queries.expr_of_write(expr, schema, self.uuids.borrow().clone())?, schema)
    }

    /// The table `name`, or `None` if it is not an Iceberg table.
    pub(super) fn iceberg_table(&self, name: &ObjectName) -> Result<Option<&IcebergTable>> {
        Ok(self.binder.named(name)?.downcast_ref())
    }

    pub(super) fn target(&self, command: &str, factor: &TableFactor) -> Result<Target> {
        let TableFactor::Table { name, alias, args: None, .. } = factor else {
            return plan_err!("the target of {command} must be a table");
        };
        let reference = names::table_reference(self.binder.state, name)?;
        if self.queries.has_cte(&reference.to_string()) {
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
        let target = Target::new(table, qualifier)?;
        self.uuids.replace(self.queries.uuid_columns(&target.rows, &target.table)?);
        Ok(Target { rows: self.binder.spellings.fold(target.rows)?, ..target })
    }
}
