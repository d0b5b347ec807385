//! Plans a query's clauses: FROM, grouping, windows, ordering, set operations, CTEs and subqueries.
//!
//! DataFusion's SQL planner still plans each scalar expression and each table. Its planning of the
//! clauses is not used, because it matches expressions and columns by their printed names. That
//! picks the wrong key of an outer join with USING, confuses `x` with `CAST(x AS ...)`, and cannot
//! give two columns one name. Here, expressions are matched by their structure.
//!
//! The result is an ordinary logical plan. Its subqueries may be correlated in any way, and
//! [`crate::optimize`] turns them into joins.

mod ctes;
mod draws;
mod expressions;
mod grouping;
mod ordering;
mod profile;
mod relations;
mod select;
mod set_operations;
mod spark;
pub(super) mod twins;
mod unnests;
mod wildcards;
mod windows;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{Column, DFSchema, DataFusionError, Result, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::planner::PlannerContext;
use datafusion::sql::sqlparser::ast::{
    self, Ident, LimitClause, OrderBy, PipeOperator, Query, SetExpr, Statement, Values, VisitMut,
    VisitorMut,
};
use profile::Meeting;
use relations::Columns;

use super::binder::Binder;
use crate::error::{refuse, unsupported};
use crate::expr::has_subquery;
use crate::expr::plans::{columns, project, union_all};
use crate::sql::parse::{Flow, flow, select_from, walk};
use crate::sql::resolve::names;

/// Plans the queries at one place in a statement, and knows what is in scope there.
#[derive(Clone)]
pub(super) struct QueryPlanner<'a> {
    binder: &'a Binder<'a>,
    /// The CTEs and the schemas of `outer`, in the form that DataFusion's planner takes.
    context: PlannerContext,
    /// The columns of the enclosing queries, outermost first.
    outer: Vec<Arc<Columns>>,
    ctes: HashMap<String, ctes::Definition>,
}

impl<'a> QueryPlanner<'a> {
    pub(super) fn new(binder: &'a Binder<'a>, context: PlannerContext) -> Self {
        Self { binder, context, outer: Vec::new(), ctes: HashMap::new() }
    }

    pub(super) fn query(&self, query: &Query) -> Result<LogicalPlan> {
        let this = self.with_ctes(query.with.as_ref())?;
        let rows = this.body(&query.body, query.order_by.as_ref())?;
        this.piped(this.limited(rows, query.limit_clause.as_ref())?, &query.pipe_operators)
    }

    /// Plans an expression that is evaluated for each row of `schema`.
    pub(super) fn row_expr(&self, expr: &ast::Expr, schema: &DFSchema) -> Result<Expr> {
        self.expr_of_write(expr, schema, Vec::new())
    }

    /// Like [`row_expr`](Self::row_expr), but the target's columns `uuids` are read as text.
    pub(super) fn expr_of_write(
        &self,
        expr: &ast::Expr,
        schema: &DFSchema,
        uuids: Vec<Column>,
    ) -> Result<Expr> {
        self.expr(expr, &Arc::new(Columns { uuids, ..Columns::of(schema)? }))
    }

    fn body(&self, body: &SetExpr, order: Option<&OrderBy>) -> Result<LogicalPlan> {
        let rows = match body {
            SetExpr::Select(select) => return self.select(select, order),
            // Brackets alone do not hide the columns of FROM from an ORDER BY after them.
            SetExpr::Query(query) if is_bare(query) => return self.body(&query.body, order),
            SetExpr::Query(query) => self.query(query)?,
            SetExpr::Values(values) => self.values(values)?,
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let (left, right) = (self.body(left, None)?, self.body(right, None)?);
                self.combine(left, *op, *set_quantifier, right)?
            }
            SetExpr::Table(_) => return unsupported("TABLE as a query"),
            _ => return unsupported("a write within a query"),
        };
        order.into_iter().try_fold(rows, |rows, order| self.sorted(rows, order))
    }

    fn values(&self, values: &Values) -> Result<LogicalPlan> {
        let nothing = Arc::new(Columns::of(&DFSchema::empty())?);
        let row = |row: &[ast::Expr]| row.iter().map(|cell| self.expr(cell, &nothing)).collect();
        let rows = values.rows.iter().map(|cells| row(&cells.content));
        let mut rows: Vec<Vec<Expr>> = rows.collect::<Result<_>>()?;
        let width = rows.first().map_or(0, Vec::len);
        if rows.iter().all(|row| row.len() == width) {
            (0..width)
                .try_for_each(|at| self.unify(rows.iter_mut().map(|row| &mut row[at]).collect()))?;
        }
        let named = |cells: Vec<Expr>| {
            cells.into_iter().zip(1..).map(|(it, nth)| it.alias(self.profile().values_column(nth)))
        };
        let is_constant = |cell: &Expr| !has_subquery(cell) && !cell.contains_outer();
        if rows.iter().flatten().all(is_constant) {
            let rows = LogicalPlanBuilder::values(rows)?.build()?;
            let is_named =
                rows.schema().has_column_with_unqualified_name(&self.profile().values_column(1));
            return if is_named { Ok(rows) } else { project(rows.clone(), named(columns(&rows))) };
        }
        // DataFusion evaluates VALUES while it plans, when neither kind of cell has a value.
        let select = |row| project(LogicalPlanBuilder::empty(true).build()?, named(row));
        union_all(rows.into_iter().map(select).collect::<Result<_>>()?)
    }

    /// Converts the cells of one column of VALUES to their common type. On failure they are as before.
    fn unify(&self, cells: Vec<&mut Expr>) -> Result<()> {
        if cells.len() > 1 && !self.profile().is_datafusions() {
            let typed =
                cells.iter().map(|it| Ok(((**it).clone(), it.to_field(&DFSchema::empty())?.1)));
            let unified =
                self.profile().unify(self, typed.collect::<Result<_>>()?, Meeting::Values)?;
            cells.into_iter().zip(unified).for_each(|(cell, value)| *cell = value);
        }
        Ok(())
    }

    /// Does that for the VALUES of an INSERT. A column without a common type is left to be
    /// converted cell by cell.
    pub(super) fn unify_where_possible(&self, rows: &mut [Vec<Option<Expr>>]) {
        for at in 0..rows.first().map_or(0, Vec::len) {
            let _ =
                self.unify(rows.iter_mut().filter_map(|row| row.get_mut(at)?.as_mut()).collect());
        }
    }

    fn limited(&self, rows: LogicalPlan, clause: Option<&LimitClause>) -> Result<LogicalPlan> {
        let (skip, fetch) = match clause {
            None => return Ok(rows),
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(offset), Some(limit)),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) => {
                refuse("LIMIT", &[(!limit_by.is_empty(), "BY")])?;
                (offset.as_ref().map(|offset| &offset.value), limit.as_ref())
            }
        };
        let count = |count: Option<&ast::Expr>| {
            let count = count.map(|it| self.row_expr(it, &DFSchema::empty())).transpose()?;
            // DataFusion takes only a bigint for a literal count.
            let count = count.map(|it| match it {
                Expr::Literal(ScalarValue::Int32(rows), _) => {
                    Expr::Literal(ScalarValue::Int64(rows.map(i64::from)), None)
                }
                other => other,
            });
            let varies = |it: &Expr| has_subquery(it) || it.contains_outer() || it.is_volatile();
            let varies = count.as_ref().is_some_and(varies);
            refuse("LIMIT or OFFSET", &[(varies, "a count that is not constant")]).map(|()| count)
        };
        match (count(skip)?, count(fetch)?) {
            (None, None) => Ok(rows),
            (skip, fetch) => LogicalPlanBuilder::from(rows).limit_by_expr(skip, fetch)?.build(),
        }
    }

    /// Has DataFusion apply the operators of `query |> operator`.
    fn piped(&self, rows: LogicalPlan, operators: &[PipeOperator]) -> Result<LogicalPlan> {
        const INPUT: &str = "__piped";
        operators.iter().try_fold(rows, |rows, operator| {
            let mut query = select_from(Some(Ident::new(INPUT).into()))?;
            query.pipe_operators = vec![operator.clone()];
            // The subquery of an expression sees the input's columns. A second table does not.
            let inner = match operator {
                PipeOperator::Join(join) => {
                    walk(&mut join.join_operator.clone(), &mut [&mut RefuseQueries])?;
                    self.clone()
                }
                PipeOperator::Union { .. }
                | PipeOperator::Intersect { .. }
                | PipeOperator::Except { .. } => self.clone(),
                _ => self.within(&Arc::new(Columns::of(rows.schema())?)),
            };
            let mut context = self.context.clone();
            inner.plan_queries(&mut query.pipe_operators, &mut context)?;
            context.insert_cte(INPUT, rows);
            let planner = self.binder.planner();
            planner.sql_statement_to_plan_with_context(Statement::Query(query), &mut context)
        })
    }

    /// Plans each query within `syntax`, which is then left to DataFusion with `context`.
    fn plan_queries(&self, syntax: &mut impl VisitMut, context: &mut PlannerContext) -> Result<()> {
        walk(syntax, &mut [&mut PlanQueries { planner: self, context }])
    }

    /// The planner of a subquery that may use `columns`.
    fn within(&self, columns: &Arc<Columns>) -> Self {
        let mut inner = self.clone();
        inner.context.append_outer_query_schema(Arc::clone(&columns.schema));
        inner.outer.push(Arc::clone(columns));
        inner
    }

    fn name(&self, name: &Ident) -> String {
        names::normalize(self.binder.state, name)
    }
}

/// Plans each query that it visits, and leaves in its place a SELECT from a CTE of that plan.
struct PlanQueries<'a> {
    planner: &'a QueryPlanner<'a>,
    context: &'a mut PlannerContext,
}

impl VisitorMut for PlanQueries<'_> {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        let name = self.planner.binder.names.next("query");
        flow(self.planner.query(query).and_then(|rows| {
            self.context.insert_cte(&name, rows);
            select_from(Some(Ident::new(name).into())).map(|planned| *query = *planned)
        }))
    }
}

/// Refuses any query within the condition of a pipe's JOIN.
struct RefuseQueries;

impl VisitorMut for RefuseQueries {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, _: &mut Query) -> Flow {
        flow(refuse("a pipe's JOIN", &[(true, "a subquery in ON")]))
    }
}

/// Whether `query` is nothing but its body.
pub(super) fn is_bare(query: &Query) -> bool {
    query.with.is_none()
        && query.order_by.is_none()
        && query.limit_clause.is_none()
        && query.pipe_operators.is_empty()
}
