//! Refuses the parts of a query that DataFusion would ignore or get wrong.

use std::ops::ControlFlow;

use datafusion::common::DataFusionError;
use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, JoinConstraint, JoinOperator, Query, Select, SelectItem, SetExpr,
    SetOperator, SetQuantifier, TableFactor, TableWithJoins, VisitorMut, visit_expressions,
};

use super::syntax::{Flow, flow};
use crate::error::refuse;
use crate::letter_case::is_same_name;

pub(super) struct Refusals;

impl VisitorMut for Refusals {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        let clauses = [
            (!query.locks.is_empty(), "a lock clause"),
            (query.fetch.is_some(), "FETCH"),
            (query.settings.is_some(), "SETTINGS"),
            (query.for_clause.is_some() || query.format_clause.is_some(), "an output format"),
            (counts_duplicates(&query.body), "EXCEPT ALL or INTERSECT ALL"),
        ];
        flow(refuse("a query", &clauses))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) =
            &select.group_by;
        let clauses = [
            (select.prewhere.is_some(), "PREWHERE"),
            (!select.connect_by.is_empty(), "CONNECT BY"),
            (select.exclude.is_some(), "EXCLUDE"),
            (
                !modifiers.is_empty(),
                "a modifier after GROUP BY, rather than ROLLUP(...) or CUBE(...),",
            ),
            (
                select.from.iter().any(|from| uses_shared_key(select, from)),
                "* or an unqualified key over an outer join that has USING or NATURAL",
            ),
        ];
        flow(refuse("SELECT", &clauses))
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Flow {
        flow(match factor {
            TableFactor::Table {
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                sample,
                index_hints,
                ..
            } => refuse(
                "a table",
                &[
                    (version.is_some(), "time travel"),
                    (sample.is_some(), "TABLESAMPLE"),
                    (!partitions.is_empty(), "PARTITION"),
                    (*with_ordinality, "ORDINALITY"),
                    (json_path.is_some(), "a JSON path"),
                    (!with_hints.is_empty() || !index_hints.is_empty(), "hints"),
                ],
            ),
            TableFactor::Derived { sample, .. } => {
                refuse("a subquery", &[(sample.is_some(), "TABLESAMPLE")])
            }
            _ => Ok(()),
        })
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        flow(refuse("a condition", &[(matches!(expr, Expr::SimilarTo { .. }), "SIMILAR TO")]))
    }
}

fn counts_duplicates(body: &SetExpr) -> bool {
    let SetExpr::SetOperation { left, op, set_quantifier, right } = body else { return false };
    (*op != SetOperator::Union && *set_quantifier == SetQuantifier::All)
        || counts_duplicates(left)
        || counts_duplicates(right)
}

/// DataFusion takes such a key from whichever side has the first name, even the one that is NULL.
fn uses_shared_key(select: &Select, from: &TableWithJoins) -> bool {
    use JoinOperator::{FullOuter, Left, LeftOuter, Right, RightOuter};
    let has_wildcard = select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_)));
    let names = |is_key: &dyn Fn(&str) -> bool| {
        let found = visit_expressions(select, |expr| match expr {
            Expr::Identifier(name) if is_key(&name.value) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        });
        has_wildcard || found.is_break()
    };
    let mut factors =
        [&from.relation].into_iter().chain(from.joins.iter().map(|join| &join.relation));
    factors.any(|factor| matches!(factor, TableFactor::NestedJoin { table_with_joins, .. } if uses_shared_key(select, table_with_joins)))
        || from.joins.iter().any(|join| match &join.join_operator {
            Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on) => match on {
                JoinConstraint::Natural => names(&|_| true),
                JoinConstraint::Using(keys) => {
                    let keys = keys.iter().filter_map(|key| key.0.last()?.as_ident());
                    names(&|name| keys.clone().any(|key| is_same_name(&key.value, name)))
                }
                _ => false,
            },
            _ => false,
        })
}
