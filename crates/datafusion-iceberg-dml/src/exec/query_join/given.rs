//! Lets DataFusion's operators run on rows that we have at hand.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::Plan;

pub(super) type Rows = BoxStream<'static, Result<RecordBatch>>;

/// An operator that yields the rows of each of its `partitions`, once.
pub(super) fn given(
    schema: SchemaRef,
    partitions: impl IntoIterator<Item = Rows>,
    order: Option<LexOrdering>,
) -> Result<Plan> {
    let partition = |rows| Arc::new(Partition(Arc::clone(&schema), Mutex::new(Some(rows)))) as _;
    let partitions = partitions.into_iter().map(partition).collect();
    Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, None, order, false, None)?))
}

/// A context without a memory limit, for a join whose memory we have reserved already.
pub(super) fn unaccounted(context: &TaskContext) -> Arc<TaskContext> {
    Arc::new(TaskContext::default().with_session_config(context.session_config().clone()))
}

struct Partition(SchemaRef, Mutex<Option<Rows>>);

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Partition")
    }
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let again = || stream::iter([internal_err!("a join's input was read twice")]).boxed();
        let rows = self.1.lock().take().unwrap_or_else(again);
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.0), rows))
    }
}
