//! Binds an expression within a query.
//!
//! Subqueries and unqualified names are bound here. Each is replaced in the syntax tree by a
//! stand-in column, DataFusion plans what is left, and the stand-ins are then swapped back.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, DataFusionError, Result, TableReference, plan_err};
use datafusion::functions::core::expr_fn::r#struct;
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, Subquery};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, BinaryOperator, GroupByExpr, Ident, NamedWindowDefinition, Query, Value,
    VisitorMut,
};

use super::relations::Columns;
use super::{QueryPlanner, windows};
use crate::error::unsupported;
use crate::expr::references::{as_outer, outer_references};
use crate::sql::parse::{Flow, flow, walk};

/// The qualifier of the stand-in columns.
const STAND_IN: &str = "__bound";

/// What the names in one clause of a SELECT can mean.
#[derive(Clone, Copy)]
pub(super) struct Clause<'a> {
    pub(super) columns: &'a Arc<Columns>,
    pub(super) windows: &'a [NamedWindowDefinition],
    pub(super) group_by: Option<&'a GroupByExpr>,
    /// The SELECT list, by output name. A name means an item only if FROM has no such column.
    pub(super) items: &'a [(String, Expr)],
    /// The exceptions: columns of FROM whose name means the item after all, as in ORDER BY. Within
    /// an aggregate or a window call there are none.
    pub(super) yields_to_item: &'a dyn Fn(&Expr) -> bool,
}

impl<'a> Clause<'a> {
    pub(super) fn over(columns: &'a Arc<Columns>) -> Self {
        Self { columns, windows: &[], group_by: None, items: &[], yields_to_item: &|_| false }
    }
}

impl QueryPlanner<'_> {
    /// The position of the SELECT item that has the output name `name`.
    pub(super) fn item(&self, clause: Clause, name: &str) -> Result<Option<usize>> {
        let mut found =
            clause.items.iter().enumerate().filter(|(_, item)| self.is_same_name(&item.0, name));
        let Some((position, first)) = found.next() else { return Ok(None) };
        if found.any(|(_, other)| other.1 != first.1) {
            return plan_err!("{name} is ambiguous: several items of the SELECT have that name");
        }
        Ok(Some(position))
    }

    /// The value of that item, for use within another expression.
    pub(super) fn reused_item(&self, clause: Clause, name: &str) -> Result<Option<Expr>> {
        match self.item(clause, name)?.map(|position| &clause.items[position].1) {
            Some(value) if value.is_volatile() => unsupported(format!(
                "an expression over {name}, a volatile item of its own SELECT,"
            )),
            value => Ok(value.cloned()),
        }
    }

    pub(super) fn expr(&self, expr: &ast::Expr, columns: &Arc<Columns>) -> Result<Expr> {
        self.expr_in(expr, Clause::over(columns))
    }

    /// Binds the condition of WHERE or ON, which `clause` names.
    pub(super) fn condition(
        &self,
        condition: &ast::Expr,
        columns: &Arc<Columns>,
        clause: &str,
    ) -> Result<Expr> {
        let condition = self.expr(condition, columns)?;
        if condition.exists(|it| Ok(matches!(it, Expr::AggregateFunction(_))))?
            && !self.outer.is_empty()
        {
            return unsupported(format!("an aggregate function in a subquery's {clause}"));
        }
        let needs_many_rows = |part: &Expr| {
            Ok(matches!(
                part,
                Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::Unnest(_)
            ))
        };
        if condition.exists(needs_many_rows)? {
            return plan_err!(
                "an aggregate function, a window function or unnest is not allowed in {clause}"
            );
        }
        Ok(condition)
    }

    pub(super) fn expr_in(&self, expr: &ast::Expr, clause: Clause) -> Result<Expr> {
        self.profile().expr(self, expr, clause)
    }

    pub(super) fn expr_of_datafusion(&self, expr: &ast::Expr, clause: Clause) -> Result<Expr> {
        let (mut expr, input) = (expr.clone(), &clause.columns.schema);
        let mut names = NameBinder {
            planner: self,
            clause,
            bound: Vec::new(),
            calls: 0,
            parameters: Vec::new(),
        };
        walk(&mut expr, &mut [&mut names])?;
        let (bound, planner) = (names.bound, self.binder.planner());
        let stand_in = |(nth, value): (usize, &Expr)| {
            let field = value.to_field(input)?.1.as_ref().clone().with_name(nth.to_string());
            Ok((Some(TableReference::bare(STAND_IN)), Arc::new(field)))
        };
        let stand_ins = bound.iter().enumerate().map(stand_in).collect::<Result<Vec<_>>>()?;
        let schema = if stand_ins.is_empty() {
            Arc::clone(input)
        } else {
            Arc::new(input.join(&DFSchema::new_with_metadata(stand_ins, Default::default())?)?)
        };
        let planned = planner.sql_to_expr(expr, &schema, &mut self.context.clone())?;
        let restored = planned.transform_up(|part| {
            let Expr::Column(column) = &part else { return Ok(Transformed::no(part)) };
            let index = schema.index_of_column(column)?;
            Ok(Transformed::yes(match index.checked_sub(input.fields().len()) {
                Some(nth) => bound[nth].clone(),
                None if column.relation.is_none() => schema.qualified_field(index).into(),
                None => part,
            }))
        })?;
        Ok(restored.data)
    }

    /// Plans a subquery of `clause`. `width` is the number of columns that it must have.
    pub(super) fn subquery(
        &self,
        query: &Query,
        clause: Clause,
        width: Option<usize>,
    ) -> Result<Subquery> {
        let inner = self.within(clause.columns);
        let rows = inner.query(query)?;
        let found = rows.schema().fields().len();
        if let Some(width) = width.filter(|width| *width != found) {
            return plan_err!("a subquery has {found} columns where it should have {width}");
        }
        let reference = |column| {
            let scope = inner.outer.iter().rfind(|scope| scope.has(&column))?;
            Some(as_outer(Expr::Column(column), &scope.schema))
        };
        let references = outer_references(&rows)?.into_iter().filter_map(reference);
        Ok(Subquery {
            outer_ref_columns: references.collect::<Result<_>>()?,
            subquery: Arc::new(rows),
            spans: Default::default(),
        })
    }
}

struct NameBinder<'a> {
    planner: &'a QueryPlanner<'a>,
    clause: Clause<'a>,
    /// The value of each stand-in.
    bound: Vec<Expr>,
    /// How many aggregate or window calls enclose the current node.
    calls: usize,
    /// The parameters of the enclosing lambdas.
    parameters: Vec<String>,
}

impl NameBinder<'_> {
    /// The value of `expr`, unless it is left to DataFusion.
    fn bind(&mut self, expr: &mut ast::Expr) -> Result<Option<Expr>> {
        let (planner, clause) = (self.planner, self.clause);
        Ok(Some(match expr {
            ast::Expr::Identifier(name) => return self.name(&planner.name(name)),
            ast::Expr::CompoundIdentifier(path) if let [table, name] = &path[..] => {
                return clause
                    .columns
                    .check_single(&planner.name(table), &planner.name(name))
                    .map(|()| None);
            }
            ast::Expr::Subquery(query) => {
                Expr::ScalarSubquery(planner.subquery(query, clause, Some(1))?)
            }
            ast::Expr::Exists { subquery, negated } => {
                Expr::Exists(Exists::new(planner.subquery(subquery, clause, None)?, *negated))
            }
            ast::Expr::InSubquery { expr, subquery, negated } => {
                let (value, width) = match expr.as_ref() {
                    ast::Expr::Tuple(values) => {
                        let values = values.iter().map(|value| self.operand(value));
                        let values = values.collect::<Result<Vec<_>>>()?;
                        let width = values.len();
                        (r#struct(values), width)
                    }
                    value => (self.operand(value)?, 1),
                };
                let rows = planner.subquery(subquery, clause, Some(width))?;
                Expr::InSubquery(InSubquery::new(Box::new(value), rows, *negated))
            }
            ast::Expr::AnyOp { left, compare_op, right, .. }
                if let ast::Expr::Subquery(query) = right.as_ref() =>
            {
                self.quantified(left, compare_op, SetQuantifier::Any, query)?
            }
            ast::Expr::AllOp { left, compare_op, right }
                if let ast::Expr::Subquery(query) = right.as_ref() =>
            {
                self.quantified(left, compare_op, SetQuantifier::All, query)?
            }
            _ => return Ok(None),
        }))
    }

    fn operand(&self, value: &ast::Expr) -> Result<Expr> {
        let yields_to_item =
            if self.calls == 0 { self.clause.yields_to_item } else { &|_: &Expr| false };
        self.planner.expr_in(value, Clause { yields_to_item, ..self.clause })
    }

    fn quantified(
        &self,
        value: &ast::Expr,
        op: &BinaryOperator,
        quantifier: SetQuantifier,
        query: &Query,
    ) -> Result<Expr> {
        let op = match op {
            BinaryOperator::Eq => Operator::Eq,
            BinaryOperator::NotEq => Operator::NotEq,
            BinaryOperator::Lt => Operator::Lt,
            BinaryOperator::LtEq => Operator::LtEq,
            BinaryOperator::Gt => Operator::Gt,
            BinaryOperator::GtEq => Operator::GtEq,
            other => return unsupported(format!("{other} before ANY or ALL")),
        };
        let (value, rows) =
            (self.operand(value)?, self.planner.subquery(query, self.clause, Some(1))?);
        Ok(Expr::SetComparison(SetComparison::new(Box::new(value), rows, op, quantifier)))
    }

    fn name(&self, name: &str) -> Result<Option<Expr>> {
        let Clause { columns, yields_to_item, .. } = self.clause;
        if self.parameters.iter().any(|parameter| parameter == name) {
            return Ok(None);
        }
        let column = self.planner.find(columns, name).map(|found| found.cloned().map(Expr::Column));
        let gives_way = match &column {
            Ok(Some(column)) => self.calls == 0 && yields_to_item(column),
            _ => true,
        };
        if gives_way && let Some(item) = self.planner.reused_item(self.clause, name)? {
            return Ok(Some(item));
        }
        if let Some(column) = column? {
            // Where DataFusion finds the same column, it also records where the name stands.
            let is_only =
                columns.schema.fields().iter().filter(|it| it.name() == name).count() == 1;
            return Ok((!is_only).then_some(column));
        }
        for scope in self.planner.outer.iter().rev() {
            if let Some(column) = self.planner.find(scope, name)? {
                return as_outer(Expr::Column(column.clone()), &scope.schema).map(Some);
            }
        }
        Ok(None)
    }

    fn spans_rows(&self, call: &ast::Function) -> bool {
        let name = call.name.0.last().and_then(|part| part.as_ident());
        let aggregates = self.planner.binder.state.aggregate_functions();
        call.over.is_some()
            || name.is_some_and(|it| aggregates.contains_key(&self.planner.name(it)))
    }

    fn enter(&mut self, expr: &mut ast::Expr) -> Result<()> {
        match expr {
            ast::Expr::Function(call) => {
                windows::inline(call, self.clause.windows, &|name| self.planner.name(name))?;
                self.calls += usize::from(self.spans_rows(call));
            }
            ast::Expr::Lambda(lambda) => {
                self.parameters.extend(lambda.params.iter().map(|it| self.planner.name(&it.name)));
            }
            ast::Expr::CompoundFieldAccess { root, access_chain } => {
                join_path(self.planner, root, access_chain)
            }
            _ => {
                if let Some(value) = self.bind(expr)? {
                    let path = [STAND_IN, &self.bound.len().to_string()].map(Ident::new);
                    *expr = ast::Expr::CompoundIdentifier(path.into());
                    self.bound.push(value);
                }
            }
        }
        Ok(())
    }
}

/// Rewrites `t.list[1].field` so that none of its parts passes for the name of a column.
fn join_path(planner: &QueryPlanner, root: &mut ast::Expr, chain: &mut Vec<AccessExpr>) {
    while let Some(AccessExpr::Dot(ast::Expr::Identifier(next))) = chain.first() {
        *root = ast::Expr::CompoundIdentifier(match &*root {
            ast::Expr::Identifier(first) => vec![first.clone(), next.clone()],
            ast::Expr::CompoundIdentifier(path) => [&path[..], std::slice::from_ref(next)].concat(),
            _ => break,
        });
        chain.remove(0);
    }
    for access in chain {
        if let AccessExpr::Dot(ast::Expr::Identifier(field)) = access {
            *access =
                AccessExpr::Dot(ast::Expr::value(Value::SingleQuotedString(planner.name(field))));
        }
    }
}

impl VisitorMut for NameBinder<'_> {
    type Break = DataFusionError;

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> Flow {
        flow(self.enter(expr))
    }

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> Flow {
        match expr {
            ast::Expr::Function(call) => self.calls -= usize::from(self.spans_rows(call)),
            ast::Expr::Lambda(lambda) => {
                self.parameters.truncate(self.parameters.len() - lambda.params.len());
            }
            _ => {}
        }
        Flow::Continue(())
    }
}
