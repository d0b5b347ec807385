//! The `TableProvider` for an Iceberg table.
//!
//! DataFusion's `delete_from` and `update` hooks stay unimplemented: they are given only the
//! filters that survive optimisation, and would change rows that the statement does not select.
//! See <https://github.com/apache/datafusion/issues/24654>.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use iceberg::spec::{NestedField, NestedFieldRef};
use iceberg_txn::alter::Alteration;
use iceberg_txn::arrow_field;
use iceberg_txn::{FileTask, Filter, Table, Transaction};

use crate::error::{External, unsupported};
use crate::exec::scan::IcebergScanExec;
use crate::exec::{Replaces, plan_insert};
use crate::expr::assign::default_value;
use crate::expr::pruning::to_filter;
use crate::session::{Level, RegisteredCatalog, StatementContext};

/// The names of the metadata columns, in the order in which they follow the table's own.
pub(crate) const METADATA_COLUMNS: [&str; 6] =
    ["_file", "_pos", "_spec_id", "_partition", "_row_id", "_last_updated_sequence_number"];

/// An Iceberg table with a fixed schema. On a branch the snapshot is chosen at each run, so a view
/// over the table sees later commits.
#[derive(Clone, Debug)]
pub(crate) struct IcebergTable {
    pub(crate) catalog: Arc<RegisteredCatalog>,
    /// The table as it was when the statement named it, with `alteration` applied.
    pub(crate) table: Table,
    /// A pending schema evolution or REPLACE, which a write commits together with its rows.
    pub(crate) alteration: Option<Alteration>,
    /// The table's columns, followed by any metadata columns.
    pub(crate) columns: Vec<NestedFieldRef>,
    schema: SchemaRef,
    defaults: HashMap<String, Expr>,
    /// Files to read instead of a snapshot's, and the table that they belong to.
    files: Option<Arc<(Arc<Table>, Vec<FileTask>)>>,
}

impl IcebergTable {
    pub(crate) fn new(catalog: Arc<RegisteredCatalog>, table: Table) -> Result<Self> {
        let columns = table.schema().as_struct().fields().to_vec();
        let defaults = columns.iter().filter(|field| field.write_default.is_some());
        let defaults = defaults.map(|field| Ok((field.name.clone(), default_value(field)?)));
        let (schema, defaults) =
            (table.arrow_schema().external()?, defaults.collect::<Result<_>>()?);
        Ok(Self { catalog, columns, schema, defaults, table, alteration: None, files: None })
    }

    /// Under REPEATABLE READ or SERIALIZABLE, replaces an Iceberg table by the version that the
    /// transaction sees, whose schema may be older. Otherwise returns `table` unchanged.
    pub(crate) async fn as_seen_by(
        statement: &StatementContext,
        table: Option<Arc<dyn TableProvider>>,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        let is_fixed =
            statement.transaction().is_some_and(|open| open.modes.level != Level::ReadCommitted);
        match table.as_ref().and_then(|it| it.downcast_ref::<Self>()).filter(|_| is_fixed) {
            Some(latest) => {
                let seen = Arc::unwrap_or_clone(latest.pin(statement).await?);
                Ok(Some(Arc::new(Self::new(Arc::clone(&latest.catalog), seen)?)))
            }
            None => Ok(table),
        }
    }

    pub(crate) fn altered(&self, alteration: Alteration) -> Result<Self> {
        let table = self.table.altered(&alteration).external()?;
        let altered = Self::new(Arc::clone(&self.catalog), table)?;
        let names = Vec::from_iter(self.metadata_columns().iter().map(|it| it.name.as_str()));
        Self { alteration: Some(alteration), ..altered }.with_metadata_columns(&names)
    }

    /// Adds each of `names` that the table has, unless there is a column of that name already.
    pub(crate) fn with_metadata_columns(mut self, names: &[&str]) -> Result<Self> {
        let mut fields = self.schema.fields().to_vec();
        for name in names {
            if !fields.iter().any(|found| found.name().eq_ignore_ascii_case(name))
                && let Some(column) = self.table.metadata_column(name).external()?
            {
                fields.push(Arc::new(arrow_field(&column).external()?));
                self.columns.push(column);
            }
        }
        self.schema = Arc::new(Schema::new(fields));
        Ok(self)
    }

    /// The same columns, read by field id from `files` of `table`. Any may be NULL, since a file
    /// such as an equality delete has only some.
    pub(crate) fn reading_only(&self, table: Arc<Table>, files: Vec<FileTask>) -> Result<Self> {
        let optional =
            |it: &NestedFieldRef| NestedField { required: false, ..NestedField::clone(it) };
        let (own, metadata) = self.columns.split_at(self.fields().len());
        let columns = own.iter().map(optional).map(Arc::new).chain(metadata.iter().cloned());
        let columns = Vec::from_iter(columns);
        let fields = columns.iter().map(|it| arrow_field(it).external());
        let schema = Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?));
        Ok(Self { columns, schema, files: Some(Arc::new((table, files))), ..self.clone() })
    }

    pub(crate) fn metadata_columns(&self) -> &[NestedFieldRef] {
        &self.columns[self.fields().len()..]
    }

    pub(crate) fn fields(&self) -> &[NestedFieldRef] {
        self.table.schema().as_struct().fields()
    }

    /// The version that the statement reads. A table that is not created yet, or is not on a
    /// branch, is already fixed.
    pub(crate) async fn pin(&self, statement: &StatementContext) -> Result<Arc<Table>> {
        let (Some(_), Some(branch)) = (self.table.metadata_location(), self.table.branch()) else {
            return Ok(Arc::new(self.table.clone()));
        };
        let table = statement.pin(&self.catalog.inner, self.table.ident(), branch).await?;
        if table.metadata().uuid() != self.table.metadata().uuid() {
            return plan_err!(
                "table {} was dropped and created again after this view or statement was planned",
                table.ident()
            );
        }
        Ok(table)
    }

    /// Starts a write to the [pinned](Self::pin) version of the table.
    pub(crate) async fn begin(
        &self,
        statement: &StatementContext,
        pinned: &Table,
    ) -> Result<Transaction> {
        let alterations = self.alteration.iter().cloned().collect();
        let transaction = statement.begin(&self.catalog.inner, pinned, alterations).await?;
        if transaction.table().schema().as_struct() != self.table.schema().as_struct() {
            let table = pinned.ident();
            return plan_err!("the schema of {table} changed after this statement was planned");
        }
        Ok(transaction)
    }

    fn filter(&self, conditions: &[&Expr], table: &Table) -> Filter {
        let current = table.schema();
        let field_of = |column: &datafusion::common::Column| {
            let field = &self.columns[self.schema.index_of(&column.name).ok()?];
            let now = current.field_by_id(field.id)?;
            // A view may have been planned with struct fields that have since been dropped.
            (field.field_type.is_primitive() || now.field_type == field.field_type).then_some(field)
        };
        Filter::all(conditions.iter().map(|condition| to_filter(condition, &field_of)))
    }
}

#[async_trait]
impl TableProvider for IcebergTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.defaults.get(column)
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let statement = StatementContext::of(session);
        let table = match self.files.as_deref() {
            Some((table, _)) => Arc::clone(table),
            None => self.pin(&statement).await?,
        };
        let columns = match projection {
            Some(indexes) => {
                indexes.iter().map(|index| Arc::clone(&self.columns[*index])).collect()
            }
            None => self.columns.clone(),
        };
        let filter =
            (!filters.is_empty()).then(|| self.filter(&filters.iter().collect::<Vec<_>>(), &table));
        if let Some((_, files)) = self.files.as_deref() {
            let scan = IcebergScanExec::of_files(session, table, columns, filter, files.clone())?;
            return Ok(Arc::new(scan));
        }
        let rows = filter.clone().unwrap_or(Filter::ALL);
        statement.record_read(&self.catalog.inner, &table, rows).await?;
        Ok(Arc::new(IcebergScanExec::plan(session, statement, table, columns, filter).await?))
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let replaces = match operation {
            InsertOp::Append => Replaces::Nothing,
            InsertOp::Overwrite => Replaces::for_overwrite(session.config_options(), Filter::ALL),
            InsertOp::Replace => return unsupported("REPLACE INTO"),
        };
        let statement = StatementContext::of(session);
        let transaction = self.begin(&statement, self.pin(&statement).await?.as_ref()).await?;
        Ok(Arc::new(plan_insert(session, &statement, transaction, input, &replaces).await?))
    }
}
