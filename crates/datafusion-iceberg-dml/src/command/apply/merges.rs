//! The MERGEs that write a resolved batch to the target and to its tombstones.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{Column, Result, TableReference, internal_datafusion_err};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::functions::core::expr_fn::{get_field, named_struct};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, Operator, binary_expr, lit, when};
use datafusion::prelude::DataFrame;
use iceberg::spec::{NestedField, Type};
use iceberg_txn::Table;
use iceberg_txn::alter::Alteration;

use super::tombstones;
use crate::catalog::IcebergTable;
use crate::exec::apply::{Kept, Outputs, Rules, names};
use crate::expr::sequences::Ties;
use crate::plan::builder::assignments::stored;
use crate::plan::builder::{BoundChanges, BoundMerge, Target};
use crate::plan::{Action, Clause, Side};
use crate::session::WriteReport;
use crate::source::text::Uses;

const SOURCE: &str = "source";
const TARGET: &str = "target";

fn new(name: impl Into<String>) -> Expr {
    Expr::Column(Column::new(Some(SOURCE), name))
}

fn old(field: &NestedField) -> Expr {
    Expr::Column(Column::new(Some(TARGET), &field.name))
}

/// A MERGE that puts each source row into the table, or removes its match.
struct Merge {
    /// Pairs of the table's and the source's values, which identify a row.
    on: Vec<(Expr, Expr)>,
    /// The new values, by field id.
    values: HashMap<i32, Expr>,
    /// What must hold for a matched row to change.
    condition: Option<Expr>,
}

impl Merge {
    fn by_key(rules: &Rules) -> Self {
        let key = |at: &usize| (old(&rules.columns[*at]), new(names::value(*at)));
        let values =
            rules.columns.iter().enumerate().map(|(at, it)| (it.id, new(names::value(at))));
        Self { on: rules.keys.iter().map(key).collect(), values: values.collect(), condition: None }
    }

    async fn run(
        self,
        state: &SessionState,
        table: IcebergTable,
        rows: Arc<dyn TableProvider>,
    ) -> Result<WriteReport> {
        let (mut update, mut insert) = (Vec::new(), Vec::new());
        for field in table.fields() {
            let given = self.values.get(&field.id);
            let value = stored(field, &field.name, given.cloned())?;
            update.push(given.map(|_| value.clone()));
            insert.push(value);
        }
        let (removes, puts) = (new(names::REMOVES), !new(names::REMOVES));
        let matched = |is_meant: Expr, action| {
            let condition = self.condition.iter().cloned().fold(is_meant, Expr::and);
            Clause::new(Side::Matched, Some(condition), action)
        };
        let clauses = vec![
            matched(removes, Action::Delete),
            matched(puts.clone(), Action::Update(update)),
            Clause::new(Side::SourceOnly, Some(puts), Action::Insert(insert)),
        ];
        let on = self.on.into_iter().map(|(a, b)| binary_expr(a, Operator::IsNotDistinctFrom, b));
        let source = LogicalPlanBuilder::scan(SOURCE, provider_as_source(rows), None)?.build()?;
        let target = Target::new(table, TableReference::bare(TARGET))?;
        let merge = BoundMerge::new(target, source, on.collect(), clauses)?;
        let plan = merge.finish(state, &mut Uses::default())?;
        let report = WriteReport::collect(DataFrame::new(state.clone(), plan)).await?;
        report.ok_or_else(|| internal_datafusion_err!("a MERGE has left no report"))
    }
}

/// Returns `None` if a row has the sequence of its event, so that the two must be compared whole.
/// `has_rows` says that this has been done.
pub(super) async fn into_target(
    state: &SessionState,
    changes: &BoundChanges,
    outputs: &Outputs,
    has_rows: bool,
) -> Result<Option<WriteReport>> {
    let (rules, ties) = (changes.rules.as_ref(), Ties::default());
    let mut merge = Merge::by_key(rules);
    let sequence = Vec::from_iter((0..rules.sequence.len()).map(|nth| new(names::sequence(nth))));
    if let Some([start, end]) = &changes.bounds {
        let ends = Vec::from_iter((0..sequence.len()).map(|nth| new(names::end(nth))));
        merge.on.extend(parts_of(start).into_iter().zip(sequence.clone()));
        merge.values.extend([(start.id, bound(start, sequence)?), (end.id, bound(end, ends)?)]);
    } else if let (Kept::InColumns(columns), false) = (&rules.kept, has_rows) {
        let stored = columns.iter().map(|at| old(&rules.columns[*at]));
        merge.condition = Some(ties.is_before(stored.collect(), sequence));
    }
    let report = merge.run(state, changes.target.clone(), outputs.for_target()?).await?;
    Ok((!ties.has_any()).then_some(report))
}

/// The parts of the sequence in `__START_AT`.
fn parts_of(bound: &NestedField) -> Vec<Expr> {
    match bound.field_type.as_ref() {
        Type::Struct(of) => {
            of.fields().iter().map(|it| get_field(old(bound), it.name.as_str())).collect()
        }
        _ => vec![old(bound)],
    }
}

/// The value of `__START_AT` or `__END_AT` for the `parts` of a sequence.
fn bound(field: &NestedField, parts: Vec<Expr>) -> Result<Expr> {
    let Type::Struct(of) = field.field_type.as_ref() else { return Ok(parts[0].clone()) };
    let is_given = parts.iter().cloned().map(Expr::is_not_null).fold(lit(false), Expr::or);
    let members =
        of.fields().iter().zip(parts).flat_map(|(it, part)| [lit(it.name.as_str()), part]);
    when(is_given, named_struct(members.collect())).end()
}

/// Returns the new snapshot of `kept`, whose columns it first makes those of the target.
pub(super) async fn into_tombstones(
    state: &SessionState,
    changes: &BoundChanges,
    kept: &Table,
    outputs: &Outputs,
) -> Result<Option<i64>> {
    let (rules, schema) = (changes.rules.as_ref(), tombstones::schema(changes)?);
    let mut table = IcebergTable::new(Arc::clone(&changes.target.catalog), kept.clone())?;
    if schema.as_struct() != kept.schema().as_struct() {
        table = table.altered(Alteration::Schema(schema.into()))?;
    }
    let mut merge = Merge::by_key(rules);
    let sequence = (0..rules.sequence.len()).map(names::sequence);
    let own = sequence.chain([names::TAG, names::KEPT_AT].map(Into::into));
    for (nth, (field, name)) in tombstones::own_columns(rules).iter().zip(own).enumerate() {
        merge.on.extend((nth < rules.sequence.len()).then(|| (old(field), new(&name))));
        merge.values.insert(field.id, new(name));
    }
    Ok(merge.run(state, table, outputs.for_tombstones()?).await?.snapshot_id)
}
