//! The `TableProvider` for the changes of a table between two snapshots.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use iceberg::spec::SnapshotRef;
use iceberg_txn::{Filter, Table};

use super::IcebergTable;
use crate::error::External;
use crate::exec::changelog::{
    COMMIT_COLUMNS, Changelog, ChangelogExec, Refinement, SPARKS_COLUMNS, change_columns,
};
use crate::exec::scan::files::FileScan;
use crate::letter_case::is_same_name;
use crate::session::StatementContext;

/// The snapshots whose changes are read.
#[derive(Clone, Copy, Debug)]
pub(crate) enum SnapshotRange {
    Empty,
    Between {
        /// Exclusive. `None` is before the table's first snapshot.
        start: Option<i64>,
        /// Inclusive. `None` is the latest at each run.
        end: Option<i64>,
    },
}

impl SnapshotRange {
    pub(crate) const ALL: Self = Self::Between { start: None, end: None };

    pub(crate) async fn snapshots(self, table: &Table) -> Result<Vec<SnapshotRef>> {
        let Self::Between { start, end } = self else { return Ok(Vec::new()) };
        match (end.or(table.snapshot_id()), start) {
            (Some(end), _) => table.snapshots_between(start, end).await.external(),
            (None, Some(start)) => plan_err!("table {} has no snapshot {start}", table.ident()),
            (None, None) => Ok(Vec::new()),
        }
    }
}

#[derive(Debug)]
pub(crate) struct ChangelogTable {
    /// Its columns are the first of the changelog's.
    pub(crate) of: IcebergTable,
    range: SnapshotRange,
    refinement: Refinement,
    schema: SchemaRef,
}

impl ChangelogTable {
    /// A changelog with Spark's columns.
    pub(crate) fn new(
        of: IcebergTable,
        range: SnapshotRange,
        refinement: Refinement,
    ) -> Result<Self> {
        Ok(Self { schema: schema(&of, SPARKS_COLUMNS)?, of, range, refinement })
    }

    /// The result of `table_changes`.
    pub(crate) fn with_commits(of: IcebergTable, range: SnapshotRange) -> Result<Self> {
        let refinement = Refinement::UpdatesByLineage;
        Ok(Self { schema: schema(&of, COMMIT_COLUMNS)?, of, range, refinement })
    }
}

fn schema(of: &IcebergTable, added: usize) -> Result<SchemaRef> {
    let mut fields = of.schema().fields().to_vec();
    for field in change_columns().into_iter().take(added) {
        if fields.iter().any(|it| is_same_name(it.name(), field.name())) {
            let (table, name) = (of.table.ident(), field.name());
            return plan_err!("{table} has a column {name}, which is also one of its changelog's");
        }
        fields.push(field.into());
    }
    Ok(Arc::new(Schema::new(fields)))
}

#[async_trait]
impl TableProvider for ChangelogTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let statement = StatementContext::of(session);
        let table = self.of.pin(&statement).await?;
        statement.record_read(&self.of.catalog.inner, &table, Filter::ALL).await?;
        let all = || (0..self.schema.fields().len()).collect();
        let projection: Vec<usize> = projection.cloned().unwrap_or_else(all);
        Ok(Arc::new(ChangelogExec::new(Changelog {
            snapshots: self.range.snapshots(&table).await?,
            scan: FileScan::new(session, table, self.of.columns.clone())?,
            refinement: self.refinement.clone(),
            schema: Arc::new(self.schema.project(&projection)?),
            projection,
            _statement: statement,
        })))
    }
}
