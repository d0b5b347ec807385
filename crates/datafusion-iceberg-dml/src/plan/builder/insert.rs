//! Builds the node of an INSERT.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Union};

use super::assignments::{Given, in_dialect, new_row};
use crate::catalog::IcebergTable;
use crate::exec::Replaces;
use crate::expr::assign::{Members, folded};
use crate::expr::has_subquery;
use crate::plan::{Write, WriteNode};
use crate::session::SqlDialect;
use crate::source::text::Uses;

/// An INSERT that lacks only its rows.
pub(crate) struct BoundInsert {
    pub(crate) target: IcebergTable,
    pub(crate) replaces: Replaces,
    /// The indexes of the columns that get a value. The others take their defaults.
    pub(crate) columns: Vec<usize>,
    /// The static partition values, which go to the leading entries of `columns`.
    pub(crate) constants: Vec<Expr>,
    /// How Spark's dialect matches the members of a struct.
    pub(crate) members: Members,
}

impl BoundInsert {
    /// Plans an INSERT of `query`, whose columns are matched by position. See
    /// [`super::BoundMerge::finish`] for `uses`.
    pub(crate) fn of_query(
        self,
        options: &ConfigOptions,
        query: LogicalPlan,
        uses: &mut Uses,
    ) -> Result<LogicalPlan> {
        let selected = query.schema().columns().into_iter().map(Expr::Column);
        let values = self.constants.iter().cloned().chain(selected);
        let row = self.named(self.row(options, values.map(Some))?);
        uses.trace(&[&query], &Vec::from_iter(&row), SqlDialect::of(options).casts())?;
        self.finish(options, LogicalPlanBuilder::from(query).project(row)?.build()?)
    }

    /// Plans an INSERT of VALUES. Each value is converted separately, because coercing a column's
    /// values to a common type first could lose digits.
    pub(crate) fn of_values(
        self,
        options: &ConfigOptions,
        rows: Vec<Vec<Given>>,
        uses: &mut Uses,
    ) -> Result<LogicalPlan> {
        let rows = rows.into_iter().map(|row| {
            let values = self.constants.iter().cloned().map(Some).chain(row);
            let row = self.row(options, values)?;
            Ok(row.into_iter().map(|value| folded(value, options)).collect())
        });
        let rows: Vec<Vec<Expr>> = rows.collect::<Result<_>>()?;
        if !rows.iter().flatten().any(has_subquery) {
            return self.finish(options, LogicalPlanBuilder::values(rows)?.build()?);
        }
        uses.trace(&[], &Vec::from_iter(rows.iter().flatten()), SqlDialect::of(options).casts())?;
        // DataFusion's VALUES cannot run a subquery.
        let select = |row| LogicalPlanBuilder::empty(true).project(self.named(row))?.build();
        let selects = rows.into_iter().map(|row| select(row).map(Arc::new));
        let rows = match selects.collect::<Result<Vec<_>>>()? {
            selects if selects.len() == 1 => selects[0].as_ref().clone(),
            selects => LogicalPlan::Union(Union::try_new_with_loose_types(selects)?),
        };
        self.finish(options, rows)
    }

    fn row(
        &self,
        options: &ConfigOptions,
        values: impl Iterator<Item = Given>,
    ) -> Result<Vec<Expr>> {
        let row = new_row(&self.target, &self.columns, values)?;
        row.into_iter().map(|value| in_dialect(value, options, self.members)).collect()
    }

    fn named(&self, row: Vec<Expr>) -> Vec<Expr> {
        let row = row.into_iter().zip(self.target.fields());
        row.map(|(value, field)| value.alias_qualified(Some("__row"), &field.name)).collect()
    }

    fn finish(self, options: &ConfigOptions, rows: LogicalPlan) -> Result<LogicalPlan> {
        let write = Write::Insert { target: self.target, replaces: self.replaces };
        WriteNode::plan(options, write, Some(rows))
    }
}
