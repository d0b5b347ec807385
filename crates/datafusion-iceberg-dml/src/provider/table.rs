//! An Iceberg table for queries.
//!
//! DataFusion's `delete_from` and `update` hooks stay unimplemented: they are given only the
//! filters that survive optimisation, and would change rows that the statement does not select.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use iceberg::spec::NestedFieldRef;
use iceberg_txn::{Filter, Table, arrow_field};

use super::IcebergCatalog;
use crate::error::{External, unsupported};
use crate::physical::{IcebergScanExec, plan_insert};
use crate::pruning::to_filter;

pub(crate) const FILE_COLUMN: &str = "_file";
pub(crate) const POS_COLUMN: &str = "_pos";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ScanColumn {
    Field(NestedFieldRef),
    File,
    Pos,
}

impl ScanColumn {
    pub(crate) fn arrow_field(&self) -> Result<Field> {
        match self {
            Self::Field(field) => arrow_field(field).external(),
            Self::File => Ok(Field::new(FILE_COLUMN, DataType::Utf8, false)),
            Self::Pos => Ok(Field::new(POS_COLUMN, DataType::Int64, false)),
        }
    }

    pub(crate) fn field(&self) -> Option<&NestedFieldRef> {
        match self {
            Self::Field(field) => Some(field),
            Self::File | Self::Pos => None,
        }
    }
}

/// Fixes a table's schema but not its snapshot, so a view over it sees later commits.
#[derive(Clone, Debug)]
pub(crate) struct IcebergTable {
    pub(crate) catalog: Arc<IcebergCatalog>,
    /// As it was when the statement named it.
    pub(crate) table: Table,
    pub(crate) columns: Vec<ScanColumn>,
    schema: SchemaRef,
}

impl IcebergTable {
    pub(crate) fn new(catalog: Arc<IcebergCatalog>, table: Table) -> Result<Self> {
        let fields = table.metadata().current_schema().as_struct().fields();
        let columns = fields.iter().cloned().map(ScanColumn::Field).collect();
        Ok(Self { catalog, columns, schema: table.arrow_schema().external()?, table })
    }

    /// Adds `_file` and `_pos`, each unless there is a column of that name already.
    pub(crate) fn with_metadata_columns(mut self) -> Result<Self> {
        let mut fields = self.schema.fields().to_vec();
        for column in [ScanColumn::File, ScanColumn::Pos] {
            let field = column.arrow_field()?;
            if !fields.iter().any(|found| found.name().eq_ignore_ascii_case(field.name())) {
                fields.push(Arc::new(field));
                self.columns.push(column);
            }
        }
        self.schema = Arc::new(Schema::new(fields));
        Ok(self)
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
            let field = self.columns[self.schema.index_of(&column.name).ok()?].field()?;
            current.field_by_id(field.id).and(Some(field))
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
            Some(indexes) => indexes.iter().map(|index| self.columns[*index].clone()).collect(),
            None => self.columns.clone(),
        };
        let filter =
            (!filters.is_empty()).then(|| self.filter(&filters.iter().collect::<Vec<_>>(), &table));
        Ok(Arc::new(
            IcebergScanExec::plan(table, columns, filter, session.config().target_partitions())
                .await?,
        ))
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
        plan_insert(self, self.pin_for_writing(session).await?, input)
    }
}
