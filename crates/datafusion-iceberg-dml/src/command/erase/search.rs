//! Finds the rows to erase in files as they are stored, whether deleted or not.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{
    Column, JoinType, NullEquality, Result, ScalarValue, internal_err, plan_err,
};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, LogicalPlanBuilder, Operator, lit};
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;
use iceberg_txn::{FileTask, Table};
use roaring::RoaringBitmap;

use crate::catalog::IcebergTable;
use crate::error::refuse;
use crate::letter_case::is_same_name;
use crate::optimize::shared::{each_node, scanned_tables};

/// The positions of rows, by the location of their file.
pub(super) type Rows = HashMap<String, RoaringBitmap>;

/// Files of a table, which may be another than the one that the condition names.
#[derive(Clone)]
pub(super) struct Files {
    pub(super) table: Arc<Table>,
    pub(super) tasks: Vec<FileTask>,
}

/// How the condition applies to the rows of some files.
#[derive(Clone, Copy)]
enum Test<'a> {
    None,
    Whole,
    /// Outside these keys, a NULL may stand for any value.
    Partial(&'a [i32]),
}

/// `SELECT *, _file, _pos FROM table WHERE condition`, to be run on any files.
pub(crate) struct Search {
    query: LogicalPlan,
    table: IcebergTable,
    /// The field ids of the columns that the condition reads.
    pub(super) tested: Vec<i32>,
}

impl Search {
    /// Refuses a condition whose meaning the erasure would change, since it is evaluated again to
    /// check the work.
    pub(crate) fn new(query: LogicalPlan) -> Result<Self> {
        let (mut table, mut names) = (None, Vec::new());
        query.apply(|node| {
            match node {
                LogicalPlan::Filter(filter) => {
                    let columns = filter.predicate.column_refs().into_iter();
                    names.extend(columns.map(|it| it.name.clone()));
                }
                LogicalPlan::TableScan(scan) => {
                    let provider = source_as_provider(&scan.source)?;
                    table = provider.downcast_ref::<IcebergTable>().cloned();
                }
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let Some(table) = table else { return plan_err!("erase needs an Iceberg table") };
        let mut is_volatile = false;
        each_node(&query, &mut |it| is_volatile |= it.expressions().iter().any(Expr::is_volatile))?;
        let is_same =
            |other: &IcebergTable| other.table.metadata().uuid() == table.table.metadata().uuid();
        let scans = scanned_tables(&query)?;
        let own = scans.iter().filter(|it| it.downcast_ref().is_some_and(is_same)).count();
        let is_reserved = |name: &str| ["_file", "_pos"].contains(&name.to_lowercase().as_str());
        refuse(
            "erase",
            &[
                (is_volatile, "a condition that is not deterministic"),
                (own > 1, "a subquery on the table itself"),
                (table.fields().iter().any(|it| is_reserved(&it.name)), "a column _file or _pos"),
            ],
        )?;
        let is_tested = |name: &str| names.iter().any(|it| is_same_name(it, name));
        let tested =
            table.fields().iter().filter(|it| is_tested(&it.name)).map(|it| it.id).collect();
        Ok(Self { query, table, tested })
    }

    /// Fails if `table` no longer has the columns for which the condition was planned.
    pub(super) fn check_fits(&self, table: &Table) -> Result<()> {
        let planned = &self.table.table;
        if planned.metadata().uuid() != table.metadata().uuid()
            || planned.schema().as_struct() != table.schema().as_struct()
        {
            return plan_err!("{} changed after this statement was planned", table.ident());
        }
        Ok(())
    }

    /// The rows of `files` for which the condition holds.
    pub(super) async fn matches(&self, state: &SessionState, files: &Files) -> Result<Rows> {
        positions(state, self.on(files, Test::Whole)?.build()?).await
    }

    /// The rows of `partial` that tell of erased rows. Like tombstones and equality deletes, they
    /// have the columns `keys`, and in others a NULL may stand for any value.
    ///
    /// A row counts if the condition holds for values that it has, or if it has the key of a
    /// matching row in `whole`.
    pub(super) async fn related(
        &self,
        state: &SessionState,
        partial: &Files,
        keys: &[i32],
        whole: &Files,
    ) -> Result<Rows> {
        if partial.tasks.is_empty() {
            return Ok(Rows::new());
        }
        let column = |rows: &LogicalPlanBuilder, id: &i32| {
            let at = self.table.fields().iter().position(|it| it.id == *id)?;
            Some(Column::from(rows.schema().qualified_field(at)))
        };
        let mut rows = positions(state, self.on(partial, Test::Partial(keys))?.build()?).await?;
        if whole.tasks.is_empty() {
            return Ok(rows);
        }
        let (all, erased) =
            (self.on(partial, Test::None)?, self.on(whole, Test::Whole)?.alias("__erased")?);
        // A key that is nested or was dropped is left out, which can only add rows.
        let [left, right] = [&all, &erased]
            .map(|side| Vec::from_iter(keys.iter().filter_map(|it| column(side, it))));
        let same_keys = if left.is_empty() {
            all
        } else {
            let (on, nulls) = ((left, right), NullEquality::NullEqualsNull);
            all.join_detailed(erased.build()?, JoinType::LeftSemi, on, None, nulls)?
        };
        for (file, more) in positions(state, same_keys.build()?).await? {
            *rows.entry(file).or_default() |= more;
        }
        Ok(rows)
    }

    /// Makes each term of `condition` unknown for a row that has none of the values that it reads,
    /// keys apart. So the whole holds only if it would whatever those values are.
    fn on_known_values(&self, condition: Expr, keys: &[i32]) -> Result<Expr> {
        let is_key = |column: &Column| {
            let mut fields = self.table.fields().iter().filter(|it| keys.contains(&it.id));
            fields.any(|it| is_same_name(&it.name, &column.name))
        };
        let guarded = condition.transform_down(|term| {
            let is_logic = |op| matches!(op, Operator::And | Operator::Or);
            if matches!(&term, Expr::Not(_))
                || matches!(&term, Expr::BinaryExpr(it) if is_logic(it.op))
            {
                return Ok(Transformed::no(term));
            }
            let others = term.column_refs().into_iter().filter(|it| !is_key(it));
            let term = match disjunction(others.map(|it| Expr::Column(it.clone()).is_not_null())) {
                // `AND` and `OR` spell this, since the optimizer cannot move a subquery out of
                // CASE.
                Some(is_known) => {
                    let unknown = (!is_known.clone()).and(lit(ScalarValue::Boolean(None)));
                    is_known.and(term).or(unknown)
                }
                None => term,
            };
            Ok(Transformed::new(term, true, TreeNodeRecursion::Jump))
        });
        Ok(guarded?.data)
    }

    fn on(&self, files: &Files, test: Test) -> Result<LogicalPlanBuilder> {
        let stored = self.table.reading_only(Arc::clone(&files.table), files.tasks.clone())?;
        let source = provider_as_source(Arc::new(stored));
        let query = self.query.clone().transform_up(|node| {
            Ok(Transformed::yes(match node {
                LogicalPlan::TableScan(scan) => {
                    let source = Arc::clone(&source);
                    LogicalPlanBuilder::scan(scan.table_name, source, scan.projection)?.build()?
                }
                LogicalPlan::Filter(Filter { predicate, input, .. }) => {
                    let rows = LogicalPlanBuilder::new_from_arc(input);
                    match test {
                        Test::None => rows,
                        Test::Whole => rows.filter(predicate)?,
                        Test::Partial(keys) => {
                            rows.filter(self.on_known_values(predicate, keys)?)?
                        }
                    }
                    .build()?
                }
                other => other.recompute_schema()?,
            }))
        })?;
        Ok(query.data.into())
    }
}

async fn positions(state: &SessionState, query: LogicalPlan) -> Result<Rows> {
    let columns = query.schema().columns();
    let Some(place) = columns.last_chunk::<2>() else { return internal_err!("_pos was lost") };
    let query =
        LogicalPlanBuilder::from(query).project(place.clone().map(Expr::Column))?.build()?;
    let mut batches = DataFrame::new(state.clone(), query).execute_stream().await?;
    let mut rows = Rows::new();
    while let Some(batch) = batches.try_next().await? {
        let files = cast(batch.column(0), &DataType::Utf8View)?;
        let positions = batch.column(1).as_primitive::<Int64Type>().values();
        for (file, position) in files.as_string_view().iter().flatten().zip(positions) {
            match rows.get_mut(file) {
                Some(known) => drop(known.insert(*position as u32)),
                None => drop(rows.insert(file.to_owned(), [*position as u32].into())),
            }
        }
    }
    Ok(rows)
}
