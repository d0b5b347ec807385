//! An application's Arrow batches as a table, such as a data frame's.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::scalar::copy_array_data;
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::{
    RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter,
};
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, stream};

use super::typed::plain;

/// Rows that an application produces for each scan. See
/// [`UpsertSource::from_batches`](crate::UpsertSource::from_batches).
pub trait BatchSource: Debug + Send + Sync {
    /// The columns. Dictionaries, views and 64-bit offsets are converted as the rows are read.
    fn schema(&self) -> SchemaRef;

    /// Whether every scan gives the same rows. If not, a write keeps a copy of them for a rerun.
    fn is_fixed(&self) -> bool;

    /// Starts a scan of `columns`, in that order. It may leave out the rows that fail one of
    /// `filters`, and need not. Both this call and the iterator may block.
    fn scan(
        &self,
        columns: &[usize],
        filters: &[Expr],
    ) -> Result<Box<dyn Iterator<Item = Result<RecordBatch>>>>;
}

#[derive(Debug)]
pub(crate) struct BatchTable {
    pub(crate) source: Arc<dyn BatchSource>,
    schema: SchemaRef,
}

impl BatchTable {
    pub(super) fn new(source: Arc<dyn BatchSource>) -> Result<Self> {
        let given = source.schema();
        let mut names = std::collections::HashSet::new();
        if let Some(twin) = given.fields().iter().find(|it| !names.insert(it.name())) {
            return plan_err!("the source has the column {} twice", twin.name());
        }
        let fields = Vec::from_iter(given.fields().iter().map(|it| plain(it)));
        Ok(Self { source, schema: Arc::new(Schema::new(fields)) })
    }
}

#[async_trait]
impl TableProvider for BatchTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let all = || (0..self.schema.fields().len()).collect();
        let columns = projection.map_or_else(all, Clone::clone);
        let schema = Arc::new(self.schema.project(&columns)?);
        let (source, filters) = (Arc::clone(&self.source), filters.to_vec());
        let scan = Arc::new(Scan { source, columns, filters, schema: Arc::clone(&schema) });
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![scan], None, [], false, limit)?))
    }
}

#[derive(Clone, Debug)]
struct Scan {
    source: Arc<dyn BatchSource>,
    columns: Vec<usize>,
    filters: Vec<Expr>,
    schema: SchemaRef,
}

impl PartitionStream for Scan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (scan, size) = (self.clone(), context.session_config().batch_size());
        let start = async move {
            let mut batches = RecordBatchReceiverStreamBuilder::new(Arc::clone(&scan.schema), 2);
            let sender = batches.tx();
            batches.spawn_blocking(move || {
                for batch in scan.source.scan(&scan.columns, &scan.filters)? {
                    let batch = batch?;
                    for start in (0..batch.num_rows()).step_by(size) {
                        let piece = batch.slice(start, size.min(batch.num_rows() - start));
                        if sender.blocking_send(Ok(scan.converted(&piece)?)).is_err() {
                            return Ok(());
                        }
                    }
                    if sender.is_closed() {
                        break;
                    }
                }
                Ok(())
            });
            batches.build()
        };
        let batches = stream::once(start).flatten();
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches))
    }
}

impl Scan {
    fn converted(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (given, wanted) = (batch.schema_ref().fields(), self.schema.fields());
        if !given.iter().map(|it| it.name()).eq(wanted.iter().map(|it| it.name())) {
            return exec_err!("a batch has other columns than its source: {}", batch.schema());
        }
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let columns = batch.columns().iter().zip(wanted);
        let columns =
            columns.map(|(it, to)| cast_with_options(&self.owned(it), to.data_type(), &strict));
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let columns = columns.collect::<Result<_, _>>()?;
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?)
    }

    /// Copies `array` if it may hold on to more than its own values.
    ///
    /// DataFusion's operators would reserve the whole of a larger array for each of its slices, and
    /// a cast of a list would convert the elements of all rows. A column that came through Arrow's
    /// C interface keeps its whole batch alive, which matters unless the source keeps that anyway.
    fn owned(&self, array: &ArrayRef) -> ArrayRef {
        let data = array.to_data();
        let is_whole = |own: usize| data.get_buffer_memory_size() <= 2 * own;
        if self.source.is_fixed()
            && !array.data_type().is_nested()
            && data.get_slice_memory_size().is_ok_and(is_whole)
        {
            return Arc::clone(array);
        }
        make_array(copy_array_data(&data))
    }
}
