//! The public way to make a MERGE without SQL.

use datafusion::common::{DFSchema, Result, TableReference, plan_datafusion_err, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use datafusion::prelude::{DataFrame, SessionContext};

use super::assignments::{member_path, new_row, position_of, row_by_name, updated_row};
use super::target::load_table;
use super::{BoundMerge, Target, evolution, row_expr};
use crate::catalog::IcebergTable;
use crate::error::near;
use crate::letter_case::is_same_name;
use crate::plan::{Action, Clause, Side, start_statement};
use crate::source::UpsertSource;
use crate::source::text::Uses;

/// Builds a MERGE from DataFusion expressions, for
/// [`iceberg_merge`](crate::IcebergSession::iceberg_merge).
///
/// It has the meaning, the checks and the plan of the SQL statement. Expressions call the two sides
/// `target` and `source`, and spell columns exactly as their schemas do. Of the clauses that apply
/// to a row, the first whose condition holds is taken.
///
/// ```
/// # use std::sync::Arc;
/// # use datafusion_iceberg_dml::iceberg_txn::SqlCatalog;
/// use datafusion::prelude::{SessionContext, col, lit};
/// use datafusion_iceberg_dml::{IcebergSession, MergeBuilder, WriteReport};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let (context, warehouse) = (SessionContext::new(), tempfile::tempdir()?);
/// # let catalog = SqlCatalog::local("local", warehouse.path()).await?;
/// # context.register_iceberg("lake", Arc::new(catalog)).await?;
/// context.iceberg_sql("CREATE TABLE lake.default.stock AS SELECT 1 AS id, 5 AS units").await?;
///
/// let changes = context.sql("SELECT * FROM (VALUES (1, 3), (2, 4)) t (id, units)").await?;
/// let on = col("target.id").eq(col("source.id"));
/// let merge = MergeBuilder::new("lake.default.stock", changes, on)
///     .when_matched_delete(col("source.units").eq(lit(0)))
///     .when_matched_update(None, [("units", col("target.units") + col("source.units"))])
///     .when_not_matched_insert_all(None);
/// let report = WriteReport::collect(context.iceberg_merge(merge).await?).await?.unwrap();
///
/// assert_eq!((report.rows_updated, report.rows_inserted), (1, 1));
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use]
pub struct MergeBuilder {
    table: TableReference,
    source: UpsertSource,
    on: Expr,
    target_alias: String,
    source_alias: String,
    evolves_schema: bool,
    clauses: Vec<(Side, Option<Expr>, Change)>,
}

/// A clause's action. `Set` and `SetAll` insert in WHEN NOT MATCHED, and otherwise update.
#[derive(Debug)]
enum Change {
    Set(Vec<(String, Expr)>),
    SetAll,
    Delete,
}

impl MergeBuilder {
    /// Merges `source` into `table`. Two rows match where `on` holds.
    pub fn new(
        table: impl Into<TableReference>,
        source: impl Into<UpsertSource>,
        on: Expr,
    ) -> Self {
        Self {
            table: table.into(),
            source: source.into(),
            on,
            target_alias: "target".into(),
            source_alias: "source".into(),
            evolves_schema: false,
            clauses: Vec::new(),
        }
    }

    /// Gives the two sides other names than `target` and `source`.
    pub fn with_aliases(self, target: impl Into<String>, source: impl Into<String>) -> Self {
        Self { target_alias: target.into(), source_alias: source.into(), ..self }
    }

    /// Like `WITH SCHEMA EVOLUTION`: adds or widens the columns that clauses copy from the source.
    pub fn with_schema_evolution(self, evolves_schema: bool) -> Self {
        Self { evolves_schema, ..self }
    }

    /// Sets the named columns of a matched row. `a.b` names a member of a struct.
    pub fn when_matched_update(
        self,
        condition: impl Into<Option<Expr>>,
        values: impl IntoIterator<Item = (impl Into<String>, Expr)>,
    ) -> Self {
        self.with_clause(Side::Matched, condition, Change::set(values))
    }

    /// Sets each column of a matched row to the source's column of that name.
    pub fn when_matched_update_all(self, condition: impl Into<Option<Expr>>) -> Self {
        self.with_clause(Side::Matched, condition, Change::SetAll)
    }

    /// Deletes a matched row.
    pub fn when_matched_delete(self, condition: impl Into<Option<Expr>>) -> Self {
        self.with_clause(Side::Matched, condition, Change::Delete)
    }

    /// Inserts a row for an unmatched source row. Columns that are not named take their defaults.
    pub fn when_not_matched_insert(
        self,
        condition: impl Into<Option<Expr>>,
        values: impl IntoIterator<Item = (impl Into<String>, Expr)>,
    ) -> Self {
        self.with_clause(Side::SourceOnly, condition, Change::set(values))
    }

    /// Inserts an unmatched source row, matching its columns to the table's by name.
    pub fn when_not_matched_insert_all(self, condition: impl Into<Option<Expr>>) -> Self {
        self.with_clause(Side::SourceOnly, condition, Change::SetAll)
    }

    /// Sets the named columns of a target row that no source row matches.
    pub fn when_not_matched_by_source_update(
        self,
        condition: impl Into<Option<Expr>>,
        values: impl IntoIterator<Item = (impl Into<String>, Expr)>,
    ) -> Self {
        self.with_clause(Side::TargetOnly, condition, Change::set(values))
    }

    /// Deletes a target row that no source row matches.
    pub fn when_not_matched_by_source_delete(self, condition: impl Into<Option<Expr>>) -> Self {
        self.with_clause(Side::TargetOnly, condition, Change::Delete)
    }

    fn with_clause(
        mut self,
        side: Side,
        condition: impl Into<Option<Expr>>,
        change: Change,
    ) -> Self {
        self.clauses.push((side, condition.into(), change));
        self
    }

    pub(crate) async fn plan(self, host: &SessionContext) -> Result<DataFrame> {
        let (state, statement) = start_statement(host, None)?;
        let source = LogicalPlanBuilder::from(self.source.into_plan()?);
        let source = source.alias(TableReference::bare(self.source_alias))?.build()?;
        let mut table = load_table(&state, &statement, &self.table, "a MERGE").await?;
        if self.evolves_schema {
            let copied = self.clauses.iter().flat_map(|(.., change)| change.copied_paths());
            table = evolution::evolve(&state, table, &source, copied.collect())?;
        }
        let table = table.with_metadata_columns(&["_file", "_pos"])?;
        let target = Target::new(table, TableReference::bare(self.target_alias))?;
        let (of_source, both) = (source.schema().as_ref(), target.joined(source.schema())?);

        let mut clauses = Vec::new();
        for (side, condition, change) in self.clauses {
            let visible = match side {
                Side::Matched => &both,
                Side::SourceOnly => of_source,
                Side::TargetOnly => target.schema(),
            };
            let old = if side == Side::SourceOnly { None } else { Some(&target) };
            let row = match change {
                Change::Delete => None,
                Change::Set(values) => Some(assigned(&target, old.is_some(), values, visible)?),
                Change::SetAll if self.evolves_schema => {
                    Some(evolution::row_by_name(&target.table, of_source, old)?)
                }
                Change::SetAll => {
                    Some(row_by_name(&target.table, of_source)?.into_iter().map(Some).collect())
                }
            };
            let action = match row {
                None => Action::Delete,
                Some(row) if old.is_some() => Action::Update(row),
                Some(row) => Action::Insert(row.into_iter().flatten().collect()),
            };
            let condition = condition.map(|condition| bind(condition, visible)).transpose()?;
            clauses.push(Clause::new(side, condition, action));
        }

        let merge = BoundMerge::new(target, source, vec![bind(self.on, &both)?], clauses)?;
        let mut uses = Uses::default();
        let plan = merge.finish(&state, &mut uses);
        uses.check()?;
        Ok(DataFrame::new(state, plan?))
    }
}

impl Change {
    fn set(values: impl IntoIterator<Item = (impl Into<String>, Expr)>) -> Self {
        Self::Set(values.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }

    /// The columns that are assigned from a column of the same name, as paths for
    /// [`evolution::evolve`].
    fn copied_paths(&self) -> Vec<Vec<String>> {
        let copied = |(name, value): &(String, Expr)| {
            is_same_name(&value.try_as_col()?.name, name).then(|| vec![name.to_lowercase()])
        };
        match self {
            Self::Set(values) => values.iter().filter_map(copied).collect(),
            Self::SetAll => vec![Vec::new()],
            Self::Delete => Vec::new(),
        }
    }
}

/// Qualifies the columns of `expr`. As in SQL, fails for one whose side has no row in the clause.
fn bind(expr: Expr, visible: &DFSchema) -> Result<Expr> {
    let expr = row_expr(expr, visible)?;
    for column in expr.column_refs() {
        visible.index_of_column(column)?;
    }
    Ok(expr)
}

/// The new value, if any, of each of the table's columns. For an insert, every column has one.
fn assigned(
    target: &Target,
    is_update: bool,
    values: Vec<(String, Expr)>,
    visible: &DFSchema,
) -> Result<Vec<Option<Expr>>> {
    if values.is_empty() {
        return plan_err!("a clause that updates or inserts needs at least one value");
    }
    let mut sets = Vec::new();
    for (name, value) in values {
        let path = path_of(&target.table, &name)?;
        if !is_update && path.len() > 1 {
            return plan_err!("INSERT takes whole columns, and {name} is a member of one");
        }
        sets.push((path, Some(bind(value, visible)?)));
    }
    if is_update {
        return updated_row(target, &sets);
    }
    let (columns, values): (Vec<_>, Vec<_>) =
        sets.into_iter().map(|(path, value)| (path[0], value)).unzip();
    Ok(new_row(&target.table, &columns, values)?.into_iter().map(Some).collect())
}

/// Resolves `name` to a path of indexes. A column with dots in its name takes precedence over a
/// struct field.
fn path_of(table: &IcebergTable, name: &str) -> Result<Vec<usize>> {
    if let Some(column) = position_of(table.fields(), name) {
        return Ok(vec![column]);
    }
    let parts = Vec::from_iter(name.split('.').map(str::to_owned));
    let path = match position_of(table.fields(), &parts[0]) {
        Some(column) => member_path(table, column, &parts[1..])?,
        None => None,
    };
    path.ok_or_else(|| {
        let hint = near(name, table.fields().iter().map(|field| &field.name));
        plan_datafusion_err!("column {name} not found in table {}{hint}", table.table.ident())
    })
}
