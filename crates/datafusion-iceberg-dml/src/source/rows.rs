//! The rows that an application gives to an upsert or a MERGE, as a logical plan.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::record_batch::{RecordBatch, RecordBatchReader};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::{Result, exec_err};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, UNNAMED_TABLE};
use datafusion::physical_plan::stream::{
    RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter,
};
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::DataFrame;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::{BatchSource, BatchTable};

/// The source rows of an upsert or a MERGE: a [`DataFrame`], a [`SendableRecordBatchStream`], an Arrow
/// [reader](Self::from_reader), or a [source of batches](Self::from_batches).
///
/// For an upsert it must have each of the table's columns, by name. Other columns are ignored.
#[derive(Debug)]
pub struct UpsertSource(Rows);

#[derive(Debug)]
enum Rows {
    Plan(Box<LogicalPlan>),
    Stream(Arc<OneShotStream>),
    Batches(Arc<dyn BatchSource>),
}

impl UpsertSource {
    /// Takes the batches of a reader, on a thread where it may block.
    pub fn from_reader(reader: impl RecordBatchReader + Send + 'static) -> Self {
        let schema = reader.schema();
        let mut batches = RecordBatchReceiverStreamBuilder::new(Arc::clone(&schema), 2);
        // Spawn on the first poll, because the caller may be outside a Tokio runtime.
        let start = async move {
            let sender = batches.tx();
            batches.spawn_blocking(move || {
                for batch in reader {
                    if sender.blocking_send(Ok(batch?)).is_err() {
                        break;
                    }
                }
                Ok(())
            });
            batches.build()
        };
        let batches = RecordBatchStreamAdapter::new(schema, stream::once(start).flatten());
        Self::from(Box::pin(batches) as SendableRecordBatchStream)
    }

    /// Scans `source` on a thread where it may block, and asks only for the columns that are needed.
    pub fn from_batches(source: Arc<dyn BatchSource>) -> Self {
        Self(Rows::Batches(source))
    }

    pub(crate) fn into_table(self) -> Result<Arc<dyn TableProvider>> {
        Ok(match self.0 {
            Rows::Plan(plan) => Arc::new(ViewTable::new(*plan, None)),
            Rows::Stream(once) => {
                Arc::new(StreamingTable::try_new(Arc::clone(&once.schema), vec![once])?)
            }
            Rows::Batches(source) => Arc::new(BatchTable::new(source)?),
        })
    }

    pub(crate) fn into_plan(self) -> Result<LogicalPlan> {
        if let Rows::Plan(plan) = self.0 {
            return Ok(*plan);
        }
        LogicalPlanBuilder::scan(UNNAMED_TABLE, provider_as_source(self.into_table()?), None)?
            .build()
    }
}

impl From<DataFrame> for UpsertSource {
    fn from(rows: DataFrame) -> Self {
        Self(Rows::Plan(Box::new(rows.into_unoptimized_plan())))
    }
}

impl From<SendableRecordBatchStream> for UpsertSource {
    fn from(rows: SendableRecordBatchStream) -> Self {
        Self(Rows::Stream(Arc::new(OneShotStream {
            schema: rows.schema(),
            rows: Mutex::new(Some(rows)),
        })))
    }
}

struct OneShotStream {
    schema: SchemaRef,
    rows: Mutex<Option<SendableRecordBatchStream>>,
}

impl fmt::Debug for OneShotStream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Once").field("schema", &self.schema).finish_non_exhaustive()
    }
}

impl PartitionStream for OneShotStream {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let schema = Arc::clone(&self.schema);
        let rows = match self.rows.lock().take() {
            Some(rows) => rows.boxed(),
            None => stream::iter([exec_err!("a stream of rows can be read only once")]).boxed(),
        };
        // Later operators take columns by position, so check each batch against the schema.
        let checked = rows.map(move |batch| {
            let batch = batch?;
            let mut columns = schema.fields().iter().zip(batch.schema_ref().fields());
            let is_same =
                columns.all(|(a, b)| a.name() == b.name() && a.data_type() == b.data_type());
            if is_same && batch.num_columns() == schema.fields().len() {
                Ok(RecordBatch::try_new(Arc::clone(&schema), batch.columns().to_vec())?)
            } else {
                exec_err!("a batch has other columns than its stream: {}", batch.schema())
            }
        });
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), checked))
    }
}
