//! Plans FROM: tables, derived tables and joins.

use std::sync::Arc;

use datafusion::common::{
    Column, DFSchema, DFSchemaRef, DataFusionError, FunctionalDependencies, JoinType, Result,
    SchemaError, TableReference, internal_err, plan_err, schema_err,
};
use datafusion::functions::expr_fn::coalesce;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Subquery};
use datafusion::sql::sqlparser::ast::{
    self, Join, JoinConstraint, JoinOperator, SelectItem, SetExpr, Statement, TableAlias,
    TableFactor, TableWithJoins,
};

use super::profile::Meeting;
use super::{QueryPlanner, twins};
use crate::catalog::ChangelogTable;
use crate::error::{refuse, unsupported};
use crate::expr::plans::{columns, extend, join, project};
use crate::expr::references::{has_column, outer_references};
use crate::expr::uuid_text::uuid_text;
use crate::optimize::shared;
use crate::sql::parse::{alias_of, select_from};
use crate::sql::resolve::names;

/// The columns that FROM puts in scope.
pub(super) struct Columns {
    /// All of them. Each can be named with its qualifier.
    pub(super) schema: DFSchemaRef,
    /// Those of `*`, in order. A key of USING stands here once, for both sides.
    pub(super) visible: Vec<Column>,
    /// Metadata columns such as `_file`, which can be named but are in no wildcard.
    pub(super) metadata: Vec<Column>,
    /// The columns of a write's target whose UUIDs are read as text. Any other table's have been
    /// converted already.
    pub(super) uuids: Vec<Column>,
}

impl Columns {
    pub(super) fn of(schema: &DFSchema) -> Result<Self> {
        // DataFusion would choose a window's frame by these, and infers some that do not hold.
        let plain = schema.clone().with_functional_dependencies(FunctionalDependencies::empty())?;
        Ok(Self {
            schema: Arc::new(plain),
            visible: schema.columns(),
            metadata: Vec::new(),
            uuids: Vec::new(),
        })
    }

    pub(super) fn read(&self, column: Column) -> Expr {
        if self.uuids.contains(&column) {
            uuid_text().call(vec![column.into()])
        } else {
            column.into()
        }
    }

    pub(super) fn has(&self, column: &Column) -> bool {
        has_column(&self.schema, column)
    }

    /// Fails if `table` has several columns that were called `name`.
    pub(super) fn check_single(&self, table: &str, name: &str) -> Result<()> {
        let is_twin = |it: &Column| {
            twins::shared_name(&it.name) == Some(name)
                && it.relation.as_ref().is_some_and(|of| of.table() == table)
        };
        if self.visible.iter().any(is_twin) {
            let field = Box::new(Column::new(Some(TableReference::bare(table)), name));
            return schema_err!(SchemaError::AmbiguousReference { field });
        }
        Ok(())
    }
}

pub(super) struct Relation {
    pub(super) plan: LogicalPlan,
    pub(super) columns: Arc<Columns>,
}

impl Relation {
    pub(super) fn of(plan: LogicalPlan) -> Result<Self> {
        Ok(Self { columns: Arc::new(Columns::of(plan.schema())?), plan })
    }

    pub(super) fn new(
        plan: LogicalPlan,
        visible: Vec<Column>,
        metadata: Vec<Column>,
    ) -> Result<Self> {
        let columns = Columns { visible, metadata, ..Columns::of(plan.schema())? };
        Ok(Self { plan, columns: Arc::new(columns) })
    }
}

impl QueryPlanner<'_> {
    /// The one of `columns` that `name` means without a qualifier.
    pub(super) fn find<'c>(&self, columns: &'c Columns, name: &str) -> Result<Option<&'c Column>> {
        let is_twin = |it: &Column| {
            twins::shared_name(&it.name).is_some_and(|it| self.is_same_name(it, name))
        };
        let mut found = columns
            .visible
            .iter()
            .chain(&columns.metadata)
            .filter(|it| self.is_same_name(&it.name, name));
        match (found.next(), found.next()) {
            (only, None) if !columns.visible.iter().any(is_twin) => Ok(only),
            _ => {
                let field = Box::new(Column::new_unqualified(name));
                schema_err!(SchemaError::AmbiguousReference { field })
            }
        }
    }

    /// Plans a FROM list. Its columns keep their own qualifiers.
    pub(in crate::sql::bind) fn tables(&self, from: &[TableWithJoins]) -> Result<LogicalPlan> {
        Ok(self.from(from)?.plan)
    }

    pub(super) fn from(&self, from: &[TableWithJoins]) -> Result<Relation> {
        let Some((first, rest)) = from.split_first() else {
            return Relation::of(LogicalPlanBuilder::empty(true).build()?);
        };
        rest.iter().try_fold(self.joins(first)?, |left, item| {
            if item.joins.is_empty()
                && let Some(rows) = self.profile().lateral(self, &left, &item.relation, false)?
            {
                return Ok(rows);
            }
            let joined = item.joins.iter().map(|join| &join.relation);
            let left = self.qualified(left)?;
            let right = if joined.chain([&item.relation]).any(is_lateral) {
                self.lateral(&left, |inner| inner.joins(item))?
            } else {
                self.joins(item)?
            };
            self.join(left, JoinType::Inner, right, &JoinConstraint::None)
        })
    }

    fn joins(&self, from: &TableWithJoins) -> Result<Relation> {
        from.joins.iter().try_fold(self.factor(&from.relation)?, |left, join| {
            let (kind, constraint) = kind_of(join)?;
            let is_apply =
                matches!(join.join_operator, JoinOperator::CrossApply | JoinOperator::OuterApply);
            if !is_apply && !is_lateral(&join.relation) {
                return self.join(left, kind, self.factor(&join.relation)?, constraint);
            }
            if matches!(kind, JoinType::Inner | JoinType::Left)
                && is_always_true(constraint)
                && let Some(rows) =
                    self.profile().lateral(self, &left, &join.relation, kind == JoinType::Left)?
            {
                return Ok(rows);
            }
            let left = self.qualified(left)?;
            let right = self.lateral(&left, |inner| inner.factor(&join.relation))?;
            let keeps_right = matches!(
                kind,
                JoinType::Right | JoinType::Full | JoinType::RightSemi | JoinType::RightAnti
            );
            let is_correlated = matches!(right.plan, LogicalPlan::Subquery(_));
            refuse("a RIGHT or FULL join", &[(keeps_right && is_correlated, "LATERAL")])?;
            self.join(left, kind, right, constraint)
        })
    }

    /// Plans a relation that may use the columns of `left`, and marks it as lateral if it does.
    fn lateral(
        &self,
        left: &Relation,
        plan: impl FnOnce(&Self) -> Result<Relation>,
    ) -> Result<Relation> {
        let mut right = self.qualified(plan(&self.within(&left.columns))?)?;
        if outer_references(&right.plan)?.iter().any(|column| left.columns.has(column)) {
            right.plan = LogicalPlan::Subquery(Subquery {
                outer_ref_columns: right.plan.all_out_ref_exprs(),
                subquery: Arc::new(right.plan),
                spans: Default::default(),
            });
        }
        Ok(right)
    }

    fn join(
        &self,
        left: Relation,
        kind: JoinType,
        right: Relation,
        constraint: &JoinConstraint,
    ) -> Result<Relation> {
        let (left, right) = (self.qualified(left)?, self.qualified(right)?);
        let (ours, theirs) = (left.columns, right.columns);
        let both = Arc::new(Columns {
            schema: Arc::new(ours.schema.join(&theirs.schema)?),
            visible: [&ours.visible[..], &theirs.visible].concat(),
            metadata: [&ours.metadata[..], &theirs.metadata].concat(),
            uuids: Vec::new(),
        });
        let keys = self.shared_keys(constraint, &ours, &theirs)?;
        let typed = |key: &Column| {
            Ok::<_, DataFusionError>((
                key.clone().into(),
                Arc::clone(both.schema.qualified_field_from_column(key)?.1),
            ))
        };
        let conditions = keys.iter().map(|[a, b]| self.profile().equal(self, typed(a)?, typed(b)?));
        let mut conditions = conditions.collect::<Result<Vec<_>>>()?;
        if let JoinConstraint::On(condition) = constraint {
            conditions.push(self.condition(condition, &both, "ON")?);
        }
        let plan = join(left.plan, kind, right.plan, conditions)?;

        // The one column that stands for a shared key is taken from the side that is never padded.
        let mut merged = Vec::new();
        let shown = keys.iter().map(|[left, right]| {
            Ok(match kind {
                JoinType::Right | JoinType::RightSemi | JoinType::RightAnti => right.clone(),
                JoinType::Full => {
                    let key = Column::new(Some(self.binder.names.next("using")), &left.name);
                    let either = coalesce(self.profile().unify(
                        self,
                        vec![typed(left)?, typed(right)?],
                        Meeting::SetOperation,
                    )?);
                    merged.push(either.alias_qualified(key.relation.clone(), &key.name));
                    key
                }
                _ => left.clone(),
            })
        });
        let mut visible = shown.collect::<Result<Vec<_>>>()?;
        let is_kept = |column: &&Column| has_column(plan.schema(), column);
        let others = both.visible.iter().filter(|it| !keys.as_flattened().contains(it));
        visible.extend(others.filter(is_kept).cloned());
        let metadata = both.metadata.iter().filter(is_kept).cloned().collect();
        Relation::new(extend(plan, merged)?, visible, metadata)
    }

    /// The columns that USING or NATURAL equates, on the left and on the right.
    fn shared_keys(
        &self,
        constraint: &JoinConstraint,
        left: &Columns,
        right: &Columns,
    ) -> Result<Vec<[Column; 2]>> {
        let names = match constraint {
            JoinConstraint::Using(keys) => {
                let name = |key: &ast::ObjectName| names::parts(self.binder.state, key).join(".");
                Vec::from_iter(keys.iter().map(name))
            }
            JoinConstraint::Natural => {
                let is_shared = |name: &String| {
                    right.visible.iter().any(|it| self.is_same_name(&it.name, name))
                };
                left.visible.iter().map(|it| it.name.clone()).filter(is_shared).collect()
            }
            JoinConstraint::On(_) | JoinConstraint::None => Vec::new(),
        };
        let key = |name: &String| match (self.find(left, name), self.find(right, name)) {
            (Ok(Some(left)), Ok(Some(right))) => Ok([left.clone(), right.clone()]),
            (Err(_), _) | (_, Err(_)) => unsupported(format!(
                "a join by the ambiguous name {name}, which one side has twice,"
            )),
            _ => plan_err!("the column {name} of USING must be on both sides of the join"),
        };
        names.iter().map(key).collect()
    }

    /// Gives a relation without an alias one, since a schema cannot have both `x` and `t.x`.
    pub(super) fn qualified(&self, relation: Relation) -> Result<Relation> {
        if relation.plan.schema().iter().all(|(qualifier, _)| qualifier.is_some()) {
            return Ok(relation);
        }
        let name = self.binder.names.next("table");
        Relation::of(LogicalPlanBuilder::from(twins::renamed(relation.plan)?).alias(name)?.build()?)
    }

    pub(super) fn factor(&self, factor: &TableFactor) -> Result<Relation> {
        if let Some(rows) = self.profile().relation(self, factor)? {
            return Ok(rows);
        }
        match factor {
            TableFactor::Derived { subquery, alias, .. } => {
                let rows = self.query(subquery)?;
                Relation::of(alias.iter().try_fold(rows, |rows, it| self.aliased(rows, it))?)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let joined = self.joins(table_with_joins)?;
                let Some(alias) = alias else { return Ok(joined) };
                let visible = joined.columns.visible.iter().cloned().map(Expr::Column);
                Relation::of(self.aliased(project(joined.plan, visible)?, alias)?)
            }
            other => self.table(other),
        }
    }

    /// Has DataFusion plan a table, a CTE, a table function or UNNEST.
    fn table(&self, factor: &TableFactor) -> Result<Relation> {
        let mut relation = factor.clone();
        let renames = alias_of(&mut relation).map(|alias| TableAlias {
            columns: std::mem::take(&mut alias.columns),
            ..alias.clone()
        });
        let (mut query, mut context) = (select_from(None)?, self.context.clone());
        self.plan_queries(&mut relation, &mut context)?;
        if let SetExpr::Select(select) = query.body.as_mut() {
            select.projection = vec![SelectItem::UnnamedExpr(ast::Expr::value(ast::Value::Null))];
            select.from = vec![TableWithJoins { relation, joins: Vec::new() }];
        }
        let planner = self.binder.planner();
        let LogicalPlan::Projection(select) =
            planner.sql_statement_to_plan_with_context(Statement::Query(query), &mut context)?
        else {
            return internal_err!("a SELECT was planned without a projection");
        };
        let (mut rows, mut metadata) = (Arc::unwrap_or_clone(select.input), 0);
        if let TableFactor::Table { name, args: None, .. } = factor {
            let cte = names::table_reference(self.binder.state, name)?.to_string();
            if self.has_cte(&cte) {
                self.use_cte(&cte, &rows)?;
            } else {
                (rows, metadata) = (shared::renewed(rows)?, self.binder.metadata_columns(name));
                let table = self.binder.named(name).ok().and_then(|it| {
                    it.downcast_ref().or(it.downcast_ref::<ChangelogTable>().map(|it| &it.of))
                });
                if let Some(table) = table {
                    rows = self.with_uuids_as_text(rows, table)?;
                }
            }
        }
        if let Some(alias) = renames.filter(|alias| !alias.columns.is_empty()) {
            rows = self.renamed(rows, &alias, metadata)?;
        }
        let mut visible = rows.schema().columns();
        let metadata = visible.split_off(visible.len() - metadata);
        Relation::new(rows, visible, metadata)
    }

    /// Applies `AS name` or `AS name (columns)`.
    pub(super) fn aliased(&self, rows: LogicalPlan, alias: &TableAlias) -> Result<LogicalPlan> {
        self.renamed(rows, alias, 0)
    }

    /// Like [`aliased`](Self::aliased), but the last `kept` columns keep their names.
    fn renamed(&self, rows: LogicalPlan, alias: &TableAlias, kept: usize) -> Result<LogicalPlan> {
        let (mut all, names) = (columns(&rows), &alias.columns);
        let rows = match all.len() - kept {
            _ if names.is_empty() => twins::renamed(rows)?,
            count if count == names.len() => {
                for (column, name) in all.iter_mut().zip(names) {
                    *column = std::mem::take(column).alias(self.column_name(&name.name));
                }
                project(rows, all)?
            }
            count => {
                let (name, given) = (&alias.name, names.len());
                return plan_err!("{name} has {count} columns, and its alias names {given}");
            }
        };
        LogicalPlanBuilder::from(rows).alias(TableReference::bare(self.name(&alias.name)))?.build()
    }
}

fn is_always_true(constraint: &JoinConstraint) -> bool {
    match constraint {
        JoinConstraint::On(ast::Expr::Value(value)) => value.value == ast::Value::Boolean(true),
        other => *other == JoinConstraint::None,
    }
}

fn is_lateral(factor: &TableFactor) -> bool {
    match factor {
        TableFactor::Derived { lateral, .. } | TableFactor::Function { lateral, .. } => *lateral,
        other => matches!(other, TableFactor::UNNEST { .. }),
    }
}

fn kind_of(join: &Join) -> Result<(JoinType, &JoinConstraint)> {
    use JoinOperator::*;
    Ok(match &join.join_operator {
        Join(on) | Inner(on) | CrossJoin(on) => (JoinType::Inner, on),
        Left(on) | LeftOuter(on) => (JoinType::Left, on),
        Right(on) | RightOuter(on) => (JoinType::Right, on),
        FullOuter(on) => (JoinType::Full, on),
        Semi(on) | LeftSemi(on) => (JoinType::LeftSemi, on),
        Anti(on) | LeftAnti(on) => (JoinType::LeftAnti, on),
        RightSemi(on) => (JoinType::RightSemi, on),
        RightAnti(on) => (JoinType::RightAnti, on),
        CrossApply => (JoinType::Inner, &JoinConstraint::None),
        OuterApply => (JoinType::Left, &JoinConstraint::None),
        AsOf { .. } => return unsupported("ASOF JOIN"),
        StraightJoin(_) => return unsupported("STRAIGHT_JOIN"),
        ArrayJoin | LeftArrayJoin | InnerArrayJoin => return unsupported("ARRAY JOIN"),
    })
}
