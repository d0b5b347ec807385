//! Spark's dialect: has `datafusion-spark-sql` bind each expression.

mod relations;
mod scope;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result, plan_err};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::Unnest;
use datafusion::sql::sqlparser::ast::{
    self, Ident, LateralView, Select, SelectFlavor, SelectItem,
    SelectItemQualifiedWildcardKind as Qualifier, TableFactor, WildcardAdditionalOptions,
};
use datafusion_spark_sql::{Binder, Scope, Value, column_name};
use scope::ClauseScope;

use super::expressions::Clause;
use super::profile::{Meeting, Profile, Typed};
use super::relations::{Columns, Relation};
use super::{QueryPlanner, draws};
use crate::error::unsupported;
use crate::letter_case::is_same_name;

/// How many operators and operands an item may gain from the aliases that it uses.
const MAX_ADDED_PARTS: usize = 300;

pub(super) struct Spark;

/// Calls `bind` with a binder for the expressions of `clause`.
fn with_binder<T>(
    planner: &QueryPlanner,
    clause: Clause,
    bind: impl FnOnce(&Binder) -> Result<T>,
) -> Result<T> {
    bind(&Binder::new(&ClauseScope { planner, clause })?)
}

fn without_columns<T>(
    planner: &QueryPlanner,
    bind: impl FnOnce(&Binder) -> Result<T>,
) -> Result<T> {
    with_binder(planner, Clause::over(&Columns::of(&DFSchema::empty())?.into()), bind)
}

fn value((expr, field): Typed) -> Value {
    Value::new(expr, &field)
}

impl Profile for Spark {
    fn expr(&self, planner: &QueryPlanner, expr: &ast::Expr, clause: Clause) -> Result<Expr> {
        with_binder(planner, clause, |binder| binder.value(expr)).map(Value::into_expr)
    }

    /// An item may use the aliases of those before it.
    fn items(
        &self,
        planner: &QueryPlanner,
        select: &Select,
        clause: Clause,
    ) -> Result<Vec<(Column, Expr)>> {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            return planner.wildcard(None, &Default::default(), clause);
        }
        let (mut items, mut aliases, mut generators) = (Vec::new(), Vec::new(), 0);
        for item in &select.projection {
            let clause = Clause { items: &aliases, ..clause };
            let (expr, names) = match item {
                SelectItem::UnnamedExpr(expr) => (expr, &[][..]),
                SelectItem::ExprWithAlias { expr, alias } => (expr, std::slice::from_ref(alias)),
                SelectItem::ExprWithAliases { expr, aliases } => (expr, &aliases[..]),
                SelectItem::Wildcard(_) if select.from.is_empty() => {
                    return plan_err!("SELECT * needs a FROM clause");
                }
                SelectItem::Wildcard(options) => {
                    items.extend(planner.wildcard(None, options, clause)?);
                    continue;
                }
                SelectItem::QualifiedWildcard(qualifier, options) => {
                    items.extend(qualified_wildcard(planner, qualifier, options, clause)?);
                    continue;
                }
            };
            let columns =
                with_binder(planner, clause, |binder| match binder.generator(expr, false)? {
                    Some(generator) => {
                        generators += 1;
                        generator.columns(&Expr::Unnest(Unnest::new(generator.rows.clone())))
                    }
                    None => Ok(vec![(
                        column_name(expr),
                        draws::numbered(binder.value(expr)?.into_expr(), &planner.binder.names)?,
                    )]),
                })?;
            columns.iter().try_for_each(|(_, value)| check_growth(value, expr))?;
            let columns = renamed(columns, names)?;
            if !names.is_empty() {
                aliases.extend(columns.iter().cloned());
            }
            items.extend(columns.into_iter().map(output));
        }
        if generators > 1 {
            return unsupported(
                "a SELECT with several generators, rather than a LATERAL VIEW for each,",
            );
        }
        Ok(items)
    }

    fn column_name(&self, _: &QueryPlanner, name: &Ident) -> String {
        name.value.clone()
    }

    fn is_same_name(&self, one: &str, other: &str) -> bool {
        is_same_name(one, other)
    }

    fn values_column(&self, nth: usize) -> String {
        format!("col{nth}")
    }

    fn nulls_first(&self, _: &QueryPlanner, ascends: bool) -> bool {
        ascends
    }

    fn check_all(&self, mut columns: &mut dyn Iterator<Item = &Column>) -> Result<()> {
        if Iterator::any(&mut columns, |it| is_same_name(&it.name, "all")) {
            return plan_err!("BY ALL is ambiguous beside a column of that name: write `all`");
        }
        Ok(())
    }

    fn groups_by_constants(&self) -> bool {
        true
    }

    fn reads_uuids_as_text(&self) -> bool {
        true
    }

    fn is_datafusions(&self) -> bool {
        false
    }

    fn unify(
        &self,
        planner: &QueryPlanner,
        values: Vec<Typed>,
        meeting: Meeting,
    ) -> Result<Vec<Expr>> {
        let values = values.into_iter().map(value).collect();
        without_columns(planner, |binder| match meeting {
            Meeting::Values => binder.unify_cells(values),
            Meeting::SetOperation => binder.unify_sides(values),
        })
    }

    fn equal(&self, planner: &QueryPlanner, left: Typed, right: Typed) -> Result<Expr> {
        without_columns(planner, |binder| binder.equal(value(left), value(right)))
    }

    fn relation(&self, planner: &QueryPlanner, factor: &TableFactor) -> Result<Option<Relation>> {
        relations::plan(planner, factor)
    }

    fn lateral(
        &self,
        planner: &QueryPlanner,
        left: &Relation,
        factor: &TableFactor,
        is_outer: bool,
    ) -> Result<Option<Relation>> {
        relations::lateral(planner, left, factor, is_outer)
    }

    fn lateral_view(
        &self,
        planner: &QueryPlanner,
        left: Relation,
        view: &LateralView,
    ) -> Result<Relation> {
        relations::lateral_view(planner, &left, view)
    }
}

/// Each use of a lateral alias is a copy of its expression, so a chain of them can double in size
/// at every step.
fn check_growth(value: &Expr, written: &ast::Expr) -> Result<()> {
    let mut parts = 0;
    value.apply(|_| {
        parts += 1;
        Ok(TreeNodeRecursion::Continue)
    })?;
    if parts > MAX_ADDED_PARTS && parts > MAX_ADDED_PARTS + 4 * written.to_string().len() {
        return plan_err!(
            "an item of a SELECT repeats too much of other expressions: compute those in a subquery"
        );
    }
    Ok(())
}

/// A column keeps its qualifier, if it keeps its name.
fn output((name, value): (String, Expr)) -> (Column, Expr) {
    match &value {
        Expr::Column(column) if column.name == name => (column.clone(), value),
        _ => (Column::new_unqualified(name), value),
    }
}

/// Gives `columns` the `names`, if there are any.
fn renamed(columns: Vec<(String, Expr)>, names: &[Ident]) -> Result<Vec<(String, Expr)>> {
    match names.len() {
        0 => Ok(columns),
        count if count == columns.len() => {
            Ok(names.iter().zip(columns).map(|(name, it)| (name.value.clone(), it.1)).collect())
        }
        count => plan_err!("{count} names are given to {} columns", columns.len()),
    }
}

/// Expands `table.*`, or else `struct.*`.
fn qualified_wildcard(
    planner: &QueryPlanner,
    qualifier: &Qualifier,
    options: &WildcardAdditionalOptions,
    clause: Clause,
) -> Result<Vec<(Column, Expr)>> {
    let path = match qualifier {
        Qualifier::ObjectName(name) => {
            Vec::from_iter(name.0.iter().filter_map(|it| it.as_ident().cloned()))
        }
        Qualifier::Expr(_) => Vec::new(),
    };
    let columns = match (qualifier, ClauseScope { planner, clause }.wildcard(&path)?) {
        (Qualifier::Expr(value), _) => {
            with_binder(planner, clause, |binder| binder.members(value))?
        }
        (_, Some(columns)) => columns,
        (_, None) => with_binder(planner, clause, |binder| {
            binder.members(&ast::Expr::CompoundIdentifier(path))
        })?,
    };
    planner.with_options(
        columns.into_iter().map(|(name, it)| output((name, it.into_expr()))).collect(),
        options,
        clause,
    )
}
