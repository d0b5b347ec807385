//! Binds UPDATE and DELETE, each as a MERGE with one clause.
//!
//! The source of that MERGE is the FROM or USING list, or a single (NOT) IN or (NOT) EXISTS
//! subquery of the WHERE clause, or absent. Other subqueries are evaluated by a query that finds
//! the `_file` and `_pos` of each affected row.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result, plan_err};
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::utils::{split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr};
use datafusion::sql::sqlparser::ast::{
    self, Delete, FromTable, TableWithJoins, Update, UpdateTableFromKind,
};

use super::scope::Scope;
use crate::error::refuse;
use crate::exec::write::settings::RowCommand;
use crate::expr::references::outer_references;
use crate::expr::{conjunction, has_subquery};
use crate::plan::builder::{BoundMerge, Target, refers_to};
use crate::plan::{Action, Clause, Side};
use crate::session::SqlDialect;

const SOURCE: &str = "__source";

pub(super) fn update(scope: &Scope, update: &Update) -> Result<LogicalPlan> {
    refuse(
        "UPDATE",
        &[
            (update.limit.is_some(), "LIMIT"),
            (!update.order_by.is_empty(), "ORDER BY"),
            (update.returning.is_some() || update.output.is_some(), "RETURNING"),
            (update.or.is_some(), "a conflict clause"),
            (!update.table.joins.is_empty(), "a join before SET"),
        ],
    )?;
    let from = update
        .from
        .as_ref()
        .map(|(UpdateTableFromKind::BeforeSet(from) | UpdateTableFromKind::AfterSet(from))| from);
    let target = scope.target("UPDATE", &update.table.relation)?;
    let action = |target: &Target, schema: &DFSchema| {
        scope.assignments(target, &update.assignments, schema).map(Action::Update)
    };
    bind(scope, RowCommand::Update, target, from, update.selection.as_ref(), action)
}

pub(super) fn delete(scope: &Scope, delete: &Delete) -> Result<LogicalPlan> {
    let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
    refuse(
        "DELETE",
        &[
            (delete.limit.is_some(), "LIMIT"),
            (!delete.order_by.is_empty(), "ORDER BY"),
            (delete.returning.is_some() || delete.output.is_some(), "RETURNING"),
            (
                !delete.tables.is_empty()
                    || from.len() > 1
                    || from.iter().any(|from| !from.joins.is_empty()),
                "several tables after FROM",
            ),
        ],
    )?;
    let Some(from) = from.first() else { return plan_err!("DELETE needs a table") };
    bind(
        scope,
        RowCommand::Delete,
        scope.target("DELETE", &from.relation)?,
        delete.using.as_ref(),
        delete.selection.as_ref(),
        |_, _| Ok(Action::Delete),
    )
}

fn bind(
    scope: &Scope,
    command: RowCommand,
    target: Target,
    from: Option<&Vec<TableWithJoins>>,
    selection: Option<&ast::Expr>,
    action: impl FnOnce(&Target, &DFSchema) -> Result<Action>,
) -> Result<LogicalPlan> {
    let source = from.map(|from| scope.queries.tables(from)).transpose()?;
    let schema = source
        .as_ref()
        .map_or_else(|| Ok(target.schema().clone()), |source| target.joined(source.schema()))?;
    let on = selection
        .map(|condition| scope.expr(condition, &schema))
        .transpose()?
        .map(split_conjunction_owned)
        .unwrap_or_default();
    let mut clause = Clause::new(Side::Matched, None, action(&target, &schema)?);
    let values: Vec<Expr> = clause.exprs_mut().map(|value| value.clone()).collect();
    let check_cardinality = command == RowCommand::Update && source.is_some();
    let mut merge = BoundMerge {
        command,
        target,
        source,
        on,
        clauses: vec![clause],
        check_cardinality,
        null_matches_all: false,
        unique_keys: Vec::new(),
    };

    let subqueries: Vec<&Expr> =
        merge.on.iter().chain(&values).filter(|expr| has_subquery(expr)).collect();
    if merge.source.is_some() {
        if subqueries.iter().any(|expr| refers_to(expr, merge.target.schema()))
            || merge.on.iter().any(Expr::is_volatile)
        {
            merge.match_by_position()?;
        }
    } else if subqueries.is_empty() {
        let clause = &mut merge.clauses[0];
        (clause.side, clause.written_side) = (Side::TargetOnly, Side::TargetOnly);
        clause.condition = conjunction(std::mem::take(&mut merge.on));
    } else if let ([only], false) = (subqueries.as_slice(), values.iter().any(has_subquery))
        && let Some((source, on, side)) = as_join(only)?
    {
        // The join no longer shows whether the subquery has named its column.
        let casts = SqlDialect::of(scope.binder.state.config_options()).casts();
        scope.binder.uses.lock().trace(&[&merge.target.rows], &[only], casts)?;
        merge.null_matches_all = matches!(only, Expr::InSubquery(test) if test.negated);
        let rest = std::mem::replace(&mut merge.on, on)
            .into_iter()
            .filter(|condition| !has_subquery(condition));
        let (in_clause, in_join): (Vec<Expr>, Vec<Expr>) =
            rest.partition(|condition| side == Side::TargetOnly || condition.is_volatile());
        merge.on.extend(in_join);
        let clause = &mut merge.clauses[0];
        (clause.side, clause.written_side) = (side, side);
        (merge.source, clause.condition) = (Some(source), conjunction(in_clause));
    } else {
        merge.match_by_position()?;
    }
    merge.finish(scope.binder.state, &mut scope.binder.uses.lock())
}

/// Rewrites an IN or EXISTS `condition` as a join. Returns the source, the ON terms, and the side
/// of the join on which the condition is true. `None` if it has no such form.
fn as_join(condition: &Expr) -> Result<Option<(LogicalPlan, Vec<Expr>, Side)>> {
    let renamed = |index: usize| Expr::Column(Column::new(Some(SOURCE), format!("c{index}")));
    let as_source = |rows: LogicalPlanBuilder| {
        let columns = rows.schema().columns().into_iter().enumerate();
        rows.project(
            columns.map(|(index, column)| Expr::Column(column).alias(format!("c{index}"))),
        )?
        .alias(SOURCE)?
        .build()
    };
    match condition {
        Expr::InSubquery(InSubquery { expr, subquery, negated })
            if subquery.outer_ref_columns.is_empty()
                && subquery.subquery.schema().fields().len() == 1
                && !has_subquery(expr)
                && !expr.is_volatile()
                && expr.any_column_refs() =>
        {
            let source =
                as_source(LogicalPlanBuilder::new_from_arc(Arc::clone(&subquery.subquery)))?;
            let (op, side) = if *negated {
                (Operator::IsNotDistinctFrom, Side::TargetOnly)
            } else {
                (Operator::Eq, Side::Matched)
            };
            Ok(Some((source, vec![binary_expr(expr.as_ref().clone(), op, renamed(0))], side)))
        }
        Expr::Exists(Exists { subquery, negated }) => {
            let LogicalPlan::Projection(select) = subquery.subquery.as_ref() else {
                return Ok(None);
            };
            let LogicalPlan::Filter(filter) = select.input.as_ref() else { return Ok(None) };
            let is_plain = !has_subquery(&filter.predicate) && !filter.predicate.is_volatile();
            if !is_plain
                || !filter.predicate.contains_outer()
                || !outer_references(&filter.input)?.is_empty()
            {
                return Ok(None);
            }
            let on = split_conjunction(&filter.predicate).into_iter().map(|condition| {
                let rewritten = condition.clone().transform_up(|expr| match expr {
                    Expr::Column(inner) => Ok(Transformed::yes(renamed(
                        filter.input.schema().index_of_column(&inner)?,
                    ))),
                    Expr::OuterReferenceColumn(_, outer) => {
                        Ok(Transformed::yes(Expr::Column(outer)))
                    }
                    other => Ok(Transformed::no(other)),
                })?;
                Ok(rewritten.data)
            });
            let source = as_source(LogicalPlanBuilder::new_from_arc(Arc::clone(&filter.input)))?;
            Ok(Some((
                source,
                on.collect::<Result<_>>()?,
                if *negated { Side::TargetOnly } else { Side::Matched },
            )))
        }
        _ => Ok(None),
    }
}
