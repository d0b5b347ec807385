//! Turns a bound MERGE into its logical node: prunes the source, coerces the expressions and
//! extracts the join keys.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, cast, lit,
};

use super::assignments::in_dialect;
use super::{Target, analyzed_schema, typed};
use crate::exec::write::settings::RowCommand;
use crate::expr::assign::Members;
use crate::expr::references::used_columns;
use crate::expr::uuid_text;
use crate::expr::{conjunction, has_subquery, subquery_of};
use crate::plan::{Action, Clause, JoinKey, Merge, Side, Write, WriteNode};
use crate::session::SqlDialect;
use crate::source::text::Uses;

/// A MERGE, UPDATE or DELETE whose names are resolved, and whose expressions are not typed yet.
pub(crate) struct BoundMerge {
    pub(crate) command: RowCommand,
    pub(crate) target: Target,
    pub(crate) source: Option<LogicalPlan>,
    /// The conjuncts of ON.
    pub(crate) on: Vec<Expr>,
    pub(crate) clauses: Vec<Clause>,
    pub(crate) check_cardinality: bool,
    pub(crate) null_matches_all: bool,
    pub(crate) unique_keys: Vec<String>,
}

impl BoundMerge {
    /// Creates a MERGE. Fails if it has no clause, or one that could never be reached.
    pub(crate) fn new(
        target: Target,
        source: LogicalPlan,
        on: Vec<Expr>,
        clauses: Vec<Clause>,
    ) -> Result<Self> {
        for (nth, clause) in clauses.iter().enumerate() {
            let takes_all = |it: &Clause| it.side == clause.side && it.condition.is_none();
            if clauses[..nth].iter().any(takes_all) {
                return plan_err!("only the last WHEN {} clause may lack a condition", clause.side);
            }
        }
        if clauses.is_empty() {
            return plan_err!("MERGE needs at least one WHEN clause");
        }
        // An unconditional DELETE has the same effect however many source rows match, so it needs
        // no cardinality check.
        let mut matched = clauses.iter().filter(|clause| clause.side == Side::Matched);
        let check_cardinality =
            !matches!(matched.next(), Some(Clause { condition: None, action: Action::Delete, .. }));
        let (command, source) = (RowCommand::Merge, Some(source));
        Ok(Self {
            command,
            target,
            source,
            on,
            clauses,
            check_cardinality,
            null_matches_all: false,
            unique_keys: Vec::new(),
        })
    }

    /// Builds the logical plan. Adds to `uses` what it does with the columns of text files, even if
    /// it then fails.
    pub(crate) fn finish(mut self, state: &SessionState, uses: &mut Uses) -> Result<LogicalPlan> {
        let is_uuid = |it: &Expr| {
            it.get_type(self.target.schema()).is_ok_and(|of| of == DataType::FixedSizeBinary(16))
        };
        let terms = std::mem::take(&mut self.on).into_iter().flat_map(split_conjunction_owned);
        self.on = terms.map(|term| uuid_text::as_key(term, is_uuid)).collect();
        if let Some(condition) = self.on.iter().find(|condition| condition.is_volatile()) {
            return plan_err!("ON must give the same answer each time, and {condition} does not");
        }
        for value in self.clauses.iter_mut().flat_map(Clause::exprs_mut) {
            *value = in_dialect(std::mem::take(value), state.config_options(), Members::ByName)?;
        }
        let (target, source) = (self.target.rows.clone(), self.source.take());
        let exprs = Vec::from_iter(self.exprs_mut().map(|expr| &*expr));
        let inputs = Vec::from_iter(source.iter().chain([&target]));
        uses.trace(&inputs, &exprs, SqlDialect::of(state.config_options()).casts())?;
        self.source = source;
        if self.has_subquery_on_target() {
            self.match_by_position()?;
        }
        let source = self.source.take().map(|it| self.prepare_source(state, it)).transpose()?;
        let source_schema = match &source {
            Some(source) => analyzed_schema(state, source)?,
            None => Arc::new(DFSchema::empty()),
        };
        // Coerce and simplify ON as one expression, so that one term can guard another.
        self.on = conjunction(std::mem::take(&mut self.on)).into_iter().collect();
        self.resolve_types(state, Arc::new(self.target.schema().join(&source_schema)?))?;

        let (mut keys, mut residual) = (Vec::new(), Vec::new());
        for condition in self.on.into_iter().flat_map(split_conjunction_owned) {
            match join_key(&condition, self.target.schema(), &source_schema) {
                Some(key) => keys.push(key),
                None => residual.push(condition),
            }
        }
        let merge = Merge {
            command: self.command,
            target_schema: Arc::clone(self.target.rows.schema()),
            target_columns: self.target.table.columns.clone(),
            source_schema,
            keys,
            residual: conjunction(residual),
            clauses: self.clauses,
            check_cardinality: self.check_cardinality,
            null_matches_all: self.null_matches_all,
            unique_keys: self.unique_keys,
        };
        let write = Write::Merge { target: self.target.table, merge: Box::new(merge) };
        WriteNode::plan(state.config_options(), write, source)
    }

    fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.on.iter_mut().chain(self.clauses.iter_mut().flat_map(Clause::exprs_mut))
    }

    /// Whether a subquery uses the target's row, or is needed for rows that have no source row.
    fn has_subquery_on_target(&mut self) -> bool {
        let target = Arc::clone(self.target.rows.schema());
        let uses_target = |part: &Expr| Ok(subquery_of(part).is_some() && refers_to(part, &target));
        let unmatched = self.clauses.iter_mut().filter(|clause| clause.side == Side::TargetOnly);
        unmatched.flat_map(Clause::exprs_mut).any(|expr| has_subquery(expr))
            || self.exprs_mut().any(|expr| expr.exists(uses_target).unwrap_or(true))
    }

    /// Filters and projects the source to what the MERGE needs, and moves the subqueries into it.
    fn prepare_source(&mut self, state: &SessionState, source: LogicalPlan) -> Result<LogicalPlan> {
        let mut source = LogicalPlanBuilder::from(source);
        if self.clauses.iter().all(|clause| clause.side != Side::SourceOnly) {
            let target = self.target.schema();
            if let Some(condition) =
                conjunction(self.on.extract_if(.., |condition| !refers_to(condition, target)))
            {
                source = source.filter(condition)?;
            }
        }
        let mut columns = self.lift_subqueries()?;
        let used: HashSet<Column> = self
            .exprs_mut()
            .flat_map(|expr| expr.column_refs().into_iter().cloned().collect::<Vec<_>>())
            .collect();
        let schema = analyzed_schema(state, source.plan())?;
        let used: HashSet<usize> =
            used.iter().filter_map(|column| schema.maybe_index_of_column(column)).collect();
        for (_, (qualifier, field)) in
            schema.iter().enumerate().filter(|(index, _)| used.contains(index))
        {
            let column = Expr::Column(Column::from((qualifier, field)));
            columns.push(match plain_type(field.data_type()) {
                plain if plain == *field.data_type() => column,
                plain => cast(column, plain).alias_qualified(qualifier.cloned(), field.name()),
            });
        }
        if columns.is_empty() {
            columns.push(lit(true).alias("__row"));
        }
        source.project(columns)?.build()
    }

    /// Replaces each subquery by a reference to a new source column. Returns those columns'
    /// expressions.
    fn lift_subqueries(&mut self) -> Result<Vec<Expr>> {
        let mut lifted = Vec::new();
        for expr in self.exprs_mut() {
            let rewritten =
                std::mem::take(expr).transform_down(|part| match subquery_of(&part) {
                    None => Ok(Transformed::no(part)),
                    Some(_) => {
                        let name = format!("__subquery{}", lifted.len());
                        lifted.push(part.alias(&name));
                        Ok(Transformed::yes(Expr::Column(Column::new_unqualified(name))))
                    }
                })?;
            *expr = rewritten.data;
        }
        Ok(lifted)
    }

    fn resolve_types(&mut self, state: &SessionState, schema: Arc<DFSchema>) -> Result<()> {
        for condition in self
            .on
            .iter_mut()
            .chain(self.clauses.iter_mut().filter_map(|clause| clause.condition.as_mut()))
        {
            match condition.get_type(&schema)? {
                DataType::Boolean => {}
                DataType::Null => *condition = cast(std::mem::take(condition), DataType::Boolean),
                other => {
                    return plan_err!("a condition must be boolean, and {condition} is {other}");
                }
            }
        }
        let exprs = typed(state, schema, self.exprs_mut().map(std::mem::take).collect())?;
        self.exprs_mut().zip(exprs).for_each(|(expr, typed)| *expr = typed);
        Ok(())
    }
}

/// Replaces view, dictionary and large string or binary types by plain ones. Views and dictionaries
/// share buffers between rows, so buffered source rows could be neither measured nor split.
fn plain_type(of: &DataType) -> DataType {
    let plain = |field: &FieldRef| {
        Arc::new(field.as_ref().clone().with_data_type(plain_type(field.data_type())))
    };
    match of {
        DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::List(element) => DataType::List(plain(element)),
        DataType::LargeList(element) => DataType::LargeList(plain(element)),
        DataType::FixedSizeList(element, size) => DataType::FixedSizeList(plain(element), *size),
        DataType::Map(entries, is_sorted) => DataType::Map(plain(entries), *is_sorted),
        DataType::Struct(members) => DataType::Struct(members.iter().map(plain).collect()),
        other => other.clone(),
    }
}

/// Whether `expr` uses a column of `schema`, from within a subquery too.
pub(crate) fn refers_to(expr: &Expr, schema: &DFSchema) -> bool {
    used_columns(expr).map_or(true, |used| used.iter().any(|column| schema.has_column(column)))
}

fn join_key(condition: &Expr, target: &DFSchema, source: &DFSchema) -> Option<JoinKey> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    if *op == Operator::Or {
        // `a = b OR (a IS NULL AND b IS NULL)`, in any order.
        let spelled_out = |equal: &Expr, nulls: &Expr| {
            let key = join_key(equal, target, source)?;
            let wanted: HashSet<Expr> =
                [&key.target, &key.source].map(|side| uncast(side).clone().is_null()).into();
            (split_conjunction(nulls).into_iter().cloned().collect::<HashSet<_>>() == wanted)
                .then_some(JoinKey { null_equals_null: true, ..key })
        };
        return spelled_out(left, right).or_else(|| spelled_out(right, left));
    }
    let is_of = |side: &Expr, schema: &DFSchema| {
        side.any_column_refs() && side.column_refs().iter().all(|column| schema.has_column(column))
    };
    let sides = [(left, right), (right, left)];
    let (target_side, source_side) =
        sides.into_iter().find(|(ours, theirs)| is_of(ours, target) && is_of(theirs, source))?;
    let of = target_side.get_type(target).ok()?;
    let is_key = matches!(op, Operator::Eq | Operator::IsNotDistinctFrom)
        && !of.is_nested()
        && !of.is_null()
        && source_side.get_type(source).ok()? == of;
    is_key.then(|| JoinKey {
        target: target_side.as_ref().clone(),
        source: source_side.as_ref().clone(),
        null_equals_null: *op != Operator::Eq,
    })
}

/// Strips casts and wrappers, which do not change whether a value is NULL.
fn uncast(expr: &Expr) -> &Expr {
    match crate::expr::wrapper::unwrapped(expr) {
        Expr::Cast(conversion) => uncast(&conversion.expr),
        other => other,
    }
}
