//! What differs between the two dialects when a query is planned.
//!
//! [`QueryPlanner`] plans the clauses of both. It leaves to a [`Profile`] each expression, the
//! matching of names, the types in which columns meet, and the order of NULLs.

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::planner::NullOrdering;
use datafusion::sql::sqlparser::ast::{self, Ident, LateralView, Select, TableFactor};

use super::QueryPlanner;
use super::expressions::Clause;
use super::relations::{Columns, Relation};
use super::spark::Spark;
use crate::catalog::IcebergTable;
use crate::error::unsupported;
use crate::expr::plans::project;
use crate::expr::uuid_text::has_uuid;
use crate::session::SqlDialect;

/// An expression, and the field that it gives.
pub(super) type Typed = (Expr, FieldRef);

/// Where the values of one column come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Meeting {
    Values,
    SetOperation,
}

/// The provided methods are DataFusion's dialect.
pub(super) trait Profile: Sync {
    fn expr(&self, planner: &QueryPlanner, expr: &ast::Expr, clause: Clause) -> Result<Expr> {
        planner.expr_of_datafusion(expr, clause)
    }

    /// The SELECT list: the name and the value of each output column.
    fn items(
        &self,
        planner: &QueryPlanner,
        select: &Select,
        clause: Clause,
    ) -> Result<Vec<(Column, Expr)>> {
        planner.items_of_datafusion(select, clause)
    }

    /// The name that an alias gives a column, or by which a column is looked up.
    fn column_name(&self, planner: &QueryPlanner, name: &Ident) -> String {
        planner.name(name)
    }

    fn is_same_name(&self, one: &str, other: &str) -> bool {
        one == other
    }

    /// The name of a column of VALUES, counted from 1.
    fn values_column(&self, nth: usize) -> String {
        format!("column{nth}")
    }

    fn nulls_first(&self, planner: &QueryPlanner, ascends: bool) -> bool {
        let default = &planner.binder.state.config_options().sql_parser.default_null_ordering;
        NullOrdering::from(default.as_str()).nulls_first(ascends)
    }

    /// Fails if the ALL of GROUP BY or ORDER BY could be meant as one of `columns`.
    fn check_all(&self, _columns: &mut dyn Iterator<Item = &Column>) -> Result<()> {
        Ok(())
    }

    /// Whether a constant item of the SELECT is a key of GROUP BY ALL.
    fn groups_by_constants(&self) -> bool {
        false
    }

    fn reads_uuids_as_text(&self) -> bool {
        false
    }

    /// Whether DataFusion's own planner may be given expressions, as in bare VALUES.
    fn is_datafusions(&self) -> bool {
        true
    }

    /// Converts the values of one column to their common type. DataFusion's analyzer does that.
    fn unify(&self, _: &QueryPlanner, values: Vec<Typed>, _: Meeting) -> Result<Vec<Expr>> {
        Ok(values.into_iter().map(|(expr, _)| expr).collect())
    }

    /// The condition for a key of USING.
    fn equal(&self, _: &QueryPlanner, left: Typed, right: Typed) -> Result<Expr> {
        Ok(left.0.eq(right.0))
    }

    /// Plans `factor`, unless it is a kind of table that both dialects have.
    fn relation(&self, _: &QueryPlanner, _: &TableFactor) -> Result<Option<Relation>> {
        Ok(None)
    }

    /// If `factor` is a LATERAL generator: each row of `left` with the rows that it makes.
    fn lateral(
        &self,
        _: &QueryPlanner,
        _left: &Relation,
        _: &TableFactor,
        _is_outer: bool,
    ) -> Result<Option<Relation>> {
        Ok(None)
    }

    fn lateral_view(&self, _: &QueryPlanner, _: Relation, _: &LateralView) -> Result<Relation> {
        unsupported("SELECT with LATERAL VIEW")
    }
}

struct DataFusion;

impl Profile for DataFusion {}

impl QueryPlanner<'_> {
    pub(super) fn profile(&self) -> &'static dyn Profile {
        match SqlDialect::of(self.binder.state.config_options()) {
            SqlDialect::DataFusion => &DataFusion,
            SqlDialect::Spark => &Spark,
        }
    }

    pub(in crate::sql::bind) fn is_same_name(&self, one: &str, other: &str) -> bool {
        self.profile().is_same_name(one, other)
    }

    pub(in crate::sql::bind) fn leaves_values_to_datafusion(&self) -> bool {
        self.profile().is_datafusions()
    }

    /// The columns of `scan`, which reads all of `table`, that have UUIDs to be read as text.
    pub(in crate::sql::bind) fn uuid_columns(
        &self,
        scan: &LogicalPlan,
        table: &IcebergTable,
    ) -> Result<Vec<Column>> {
        let mut found = Vec::new();
        for (at, field) in table.columns.iter().enumerate() {
            if self.profile().reads_uuids_as_text() && has_uuid(field)? {
                found.push(scan.schema().qualified_field(at).into());
            }
        }
        Ok(found)
    }

    pub(super) fn with_uuids_as_text(
        &self,
        scan: LogicalPlan,
        table: &IcebergTable,
    ) -> Result<LogicalPlan> {
        let uuids = self.uuid_columns(&scan, table)?;
        if uuids.is_empty() {
            return Ok(scan);
        }
        let all = Columns { uuids, ..Columns::of(scan.schema())? };
        let read = |it: &Column| match all.read(it.clone()) {
            plain @ Expr::Column(_) => plain,
            text => text.alias_qualified(it.relation.clone(), &it.name),
        };
        project(scan, all.visible.iter().map(read))
    }

    pub(super) fn column_name(&self, name: &Ident) -> String {
        self.profile().column_name(self, name)
    }
}
