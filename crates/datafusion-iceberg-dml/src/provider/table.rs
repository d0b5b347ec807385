//! An Iceberg table for queries.
//!
//! DataFusion's `delete_from` and `update` hooks stay unimplemented: they are given only the
//! filters that survive optimisation, and would change rows that the statement does not select.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use iceberg::spec::NestedFieldRef;
use iceberg_txn::{Filter, Table, arrow_field};

use super::IcebergCatalog;
use crate::assign::default_value;
use crate::error::{External, unsupported};
use crate::physical::{IcebergScanExec, plan_insert};
use crate::pruning::to_filter;

/// In the order in which they follow the table's own.
pub(crate) const METADATA_COLUMNS: [&str; 6] =
    ["_file", "_pos", "_spec_id", "_partition", "_row_id", "_last_updated_sequence_number"];

/// Fixes a table's schema but not its snapshot, so a view over it sees later commits.
#[derive(Clone, Debug)]
pub(crate) struct IcebergTable {
    pub(crate) catalog: Arc<IcebergCatalog>,
    /// As it was when the statement named it.
    pub(crate) table: Table,
    /// The table's, and then any metadata columns.
    pub(crate) columns: Vec<NestedFieldRef>,
    schema: SchemaRef,
    defaults: HashMap<String, Expr>,
}

impl IcebergTable {
    pub(crate) fn new(catalog: Arc<IcebergCatalog>, table: Table) -> Result<Self> {
        let columns = table.metadata().current_schema().as_struct().fields().to_vec();
        let defaults = columns.iter().filter(|field| field.write_default.is_some());
        let defaults = defaults.map(|field| Ok((field.name.clone(), default_value(field)?)));
        let (schema, defaults) =
            (table.arrow_schema().external()?, defaults.collect::<Result<_>>()?);
        Ok(Self { catalog, columns, schema, defaults, table })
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

    pub(crate) fn metadata_columns(&self) -> &[NestedFieldRef] {
        &self.columns[self.fields().len()..]
    }

    pub(crate) fn fields(&self) -> &[NestedFieldRef] {
        self.table.metadata().current_schema().as_struct().fields()
    }

    /// The version that the session's current statement reads.
    pub(crate) async fn pin(&self, session: &dyn Session) -> Result<Arc<Table>> {
        if self.table.metadata_location().is_none() {
            return Ok(Arc::new(self.table.clone()));
        }
        let table = self.catalog.pin(session, self.table.ident()).await?;
        if table.metadata().uuid() != self.table.metadata().uuid() {
            return plan_err!(
                "table {} was dropped and created again after this view or statement was planned",
                table.ident()
            );
        }
        Ok(table)
    }

    /// The version that the session's current statement changes.
    pub(crate) async fn pin_for_writing(&self, session: &dyn Session) -> Result<Arc<Table>> {
        let table = self.pin(session).await?;
        if table.metadata().current_schema_id() != self.table.metadata().current_schema_id() {
            return plan_err!(
                "the schema of {} changed after this statement was planned",
                table.ident()
            );
        }
        Ok(table)
    }

    fn filter(&self, conditions: &[&Expr], table: &Table) -> Filter {
        let current = table.metadata().current_schema();
        let field_of = |column: &datafusion::common::Column| {
            let field = &self.columns[self.schema.index_of(&column.name).ok()?];
            let now = current.field_by_id(field.id)?;
            // A view may know members that a struct has since lost.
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
        let table = self.pin(session).await?;
        let columns = match projection {
            Some(indexes) => {
                indexes.iter().map(|index| Arc::clone(&self.columns[*index])).collect()
            }
            None => self.columns.clone(),
        };
        let filter =
            (!filters.is_empty()).then(|| self.filter(&filters.iter().collect::<Vec<_>>(), &table));
        Ok(Arc::new(IcebergScanExec::plan(session, table, columns, filter).await?))
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if operation != InsertOp::Append {
            return unsupported(operation.to_string().to_uppercase());
        }
        plan_insert(session, self, self.pin_for_writing(session).await?, input, &[]).await
    }
}
