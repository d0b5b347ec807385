//! Binds MERGE INTO: its target, its source, the ON condition and the WHEN clauses.

use datafusion::common::{DFSchema, Result, internal_err, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{
    self, AssignmentTarget, Merge, MergeAction, MergeClause, MergeClauseKind, MergeInsertExpr,
    MergeInsertKind, ObjectName, TableWithJoins,
};

use super::query::twins;
use super::scope::Scope;
use crate::letter_case::is_same_name;
use crate::plan::builder::assignments::{Given, new_row, row_by_name};
use crate::plan::builder::{BoundMerge, Target, evolution};
use crate::plan::{Action, Clause, Side};
use crate::session::SqlDialect;
use crate::source::file_with_gap;
use crate::sql::parse::sets_all_columns;

pub(super) fn bind(scope: &Scope, merge: &Merge, evolves_schema: bool) -> Result<LogicalPlan> {
    let mut target = scope.target("MERGE", &merge.table)?;
    let source = scope
        .queries
        .tables(&[TableWithJoins { relation: merge.source.clone(), joins: Vec::new() }])?;
    if evolves_schema && scope.binder.reads_text() {
        // An inferred type must not widen a column, so first let text take the columns' types.
        let casts = SqlDialect::of(scope.binder.state.config_options()).casts();
        scope.binder.uses.lock().trace_by_name(&source, target.schema().fields(), casts)?;
        if scope.binder.will_retype() {
            return internal_err!("the statement must be bound again");
        }
    }
    if evolves_schema {
        let copied = copied(&merge.clauses, target.qualifier.table());
        let spelled = scope.binder.spellings.restore(source.clone())?;
        let table = evolution::evolve(scope.binder.state, target.table, &spelled, copied)?;
        target = scope.target_of(table, target.qualifier)?;
    }
    let both = target.joined(source.schema())?;
    let sides = Sides {
        scope,
        target: &target,
        source: source.schema(),
        source_plan: &source,
        both: &both,
        evolves_schema,
    };
    let clauses = merge.clauses.iter().map(|clause| sides.clause(clause)).collect::<Result<_>>()?;
    let merge = BoundMerge::new(target, source, vec![scope.expr(&merge.on, &both)?], clauses)?;
    merge.finish(scope.binder.state, &mut scope.binder.uses.lock())
}

/// The schemas that clauses are bound against. A clause sees only the sides that have a row in it.
struct Sides<'a> {
    scope: &'a Scope<'a>,
    target: &'a Target,
    source: &'a DFSchema,
    source_plan: &'a LogicalPlan,
    both: &'a DFSchema,
    evolves_schema: bool,
}

impl Sides<'_> {
    fn clause(&self, clause: &MergeClause) -> Result<Clause> {
        let (side, visible) = match clause.clause_kind {
            MergeClauseKind::Matched => (Side::Matched, self.both),
            MergeClauseKind::NotMatched | MergeClauseKind::NotMatchedByTarget => {
                (Side::SourceOnly, self.source)
            }
            MergeClauseKind::NotMatchedBySource => (Side::TargetOnly, self.target.schema()),
        };
        let action = match (&clause.action, side) {
            (MergeAction::Insert(insert), Side::SourceOnly) => Action::Insert(self.insert(insert)?),
            (MergeAction::Insert(_), _) => {
                return plan_err!("INSERT is not allowed in a {side} merge clause");
            }
            (_, Side::SourceOnly) => {
                return plan_err!("only INSERT is allowed in a {side} merge clause");
            }
            (MergeAction::Delete { .. }, _) => Action::Delete,
            (MergeAction::Update(update), _) if !sets_all_columns(update) => {
                Action::Update(self.scope.assignments(self.target, &update.assignments, visible)?)
            }
            (MergeAction::Update(_), Side::Matched) => {
                Action::Update(self.star(Some(self.target))?)
            }
            (MergeAction::Update(_), _) => {
                return plan_err!("SET * must stand alone, in a WHEN MATCHED clause");
            }
        };
        let condition = clause
            .predicate
            .as_ref()
            .map(|condition| self.scope.expr(condition, visible))
            .transpose()?;
        Ok(Clause::new(side, condition, action))
    }

    /// Expands `UPDATE SET *` or `INSERT *`. `old` is the target for an update, `None` for an
    /// insert.
    fn star(&self, old: Option<&Target>) -> Result<Vec<Option<Expr>>> {
        let names = self.source.fields().iter().map(|field| field.name());
        let is_copied = |name: &&str| {
            self.evolves_schema || self.target.schema().has_column_with_unqualified_name(name)
        };
        if let Some(name) = names.filter_map(|name| twins::shared_name(name)).find(is_copied) {
            return plan_err!("* is ambiguous: the source has several columns named {name}");
        }
        if old.is_some() {
            self.check_files_have_columns()?;
        }
        if self.evolves_schema {
            evolution::row_by_name(&self.target.table, self.source, old)
        } else {
            Ok(row_by_name(&self.target.table, self.source)?.into_iter().map(Some).collect())
        }
    }

    /// `SET *` would overwrite stored values with NULL for the rows of a file that lacks a column.
    fn check_files_have_columns(&self) -> Result<()> {
        for (at, field) in self.source.fields().iter().enumerate() {
            let name = field.name();
            if self.target.table.fields().iter().any(|it| is_same_name(&it.name, name))
                && let Some(file) = file_with_gap(self.source_plan, at)
            {
                return plan_err!(
                    "{file} lacks the column {name}, or a member of it, so SET * would store NULL \
                     there: list the columns in SET, as in {name} = coalesce(s.{name}, t.{name})"
                );
            }
        }
        Ok(())
    }

    fn insert(&self, insert: &MergeInsertExpr) -> Result<Vec<Expr>> {
        let table = &self.target.table;
        let columns: Vec<usize> = match insert.columns.as_slice() {
            [] => (0..table.fields().len()).collect(),
            names => names
                .iter()
                .map(|name| self.scope.column(table, Some(&self.target.qualifier), name))
                .collect::<Result<_>>()?,
        };
        let values: Vec<Given> = match &insert.kind {
            MergeInsertKind::Row if insert.columns.is_empty() => {
                return Ok(self.star(None)?.into_iter().flatten().collect());
            }
            MergeInsertKind::Values(values) if values.rows.len() == 1 => values.rows[0]
                .content
                .iter()
                .map(|value| self.scope.value(value, self.source))
                .collect::<Result<_>>()?,
            _ => return plan_err!("INSERT in a MERGE takes * or one row of VALUES"),
        };
        new_row(table, &columns, values)
    }
}

/// The lower-case paths of the target fields that are assigned from a column or field of the same
/// name. Only these take part in schema evolution. The empty path stands for `*`.
fn copied(clauses: &[MergeClause], alias: &str) -> Vec<Vec<String>> {
    let path = |name: &ObjectName, value: &ast::Expr| {
        let parts = name.0.iter().filter_map(|part| part.as_ident());
        let parts = Vec::from_iter(parts.map(|part| part.value.to_lowercase()));
        let last = match value {
            ast::Expr::Identifier(name) => name.value.clone(),
            ast::Expr::CompoundIdentifier(parts) => parts.last()?.value.clone(),
            ast::Expr::CompoundFieldAccess { access_chain, .. } => {
                access_chain.last()?.to_string().trim_matches(['[', ']', '\'', '.']).to_owned()
            }
            _ => return None,
        };
        (parts.last() == Some(&last.to_lowercase())).then_some(parts)
    };
    let mut paths = Vec::new();
    for clause in clauses {
        match &clause.action {
            MergeAction::Update(update) if sets_all_columns(update) => paths.push(Vec::new()),
            MergeAction::Update(update) => {
                paths.extend(update.assignments.iter().filter_map(|it| match &it.target {
                    AssignmentTarget::ColumnName(name) => path(name, &it.value),
                    AssignmentTarget::Tuple(_) => None,
                }));
            }
            MergeAction::Insert(insert) => match &insert.kind {
                MergeInsertKind::Values(values) => {
                    let row = values.rows.iter().flat_map(|row| &row.content);
                    paths.extend(
                        insert.columns.iter().zip(row).filter_map(|(name, it)| path(name, it)),
                    );
                }
                _ => paths.push(Vec::new()),
            },
            MergeAction::Delete { .. } => {}
        }
    }
    let qualified = paths.iter().filter(|path| path.len() > 1 && is_same_name(&path[0], alias));
    [Vec::from_iter(qualified.map(|path| path[1..].to_vec())), paths].concat()
}
