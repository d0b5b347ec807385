//! Starts one statement, with the values of `--param`.

use std::sync::Arc;

use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionContext;
use datafusion_iceberg_dml::IcebergSession;
use futures::{StreamExt, TryStreamExt, stream};

/// Returns the rows of `sql`, once the first have come. A write's row gains its snapshot's id.
pub(crate) async fn start(
    context: &SessionContext,
    sql: &str,
    parameters: &[(String, String)],
) -> Result<SendableRecordBatchStream> {
    let before = context.iceberg_status().await;
    // PREPARE has parameters that get their values later, so bind only where one of ours may be.
    let is_used =
        |name: &str| sql.contains(&format!(":{name}")) || sql.contains(&format!("${name}"));
    let statement = if parameters.iter().any(|(name, _)| is_used(name)) {
        let values =
            parameters.iter().map(|(name, it)| (name.as_str(), ScalarValue::from(it.as_str())));
        context.iceberg_plan_with(sql, Vec::from_iter(values)).await?
    } else {
        context.iceberg_sql(sql).await?
    };
    let mut batches = statement.execute_stream().await?;
    let (mut schema, mut first) = (batches.schema(), batches.try_next().await?);

    let now = context.iceberg_status().await;
    // EXPLAIN ANALYZE writes too, but its result is a plan.
    if let Some(row) = first.as_mut().filter(|_| now.writes > before.writes)
        && schema.column_with_name("count").is_some()
    {
        let field = Arc::new(Field::new("snapshot_id", DataType::Int64, true));
        schema = Arc::new(Schema::new([&schema.fields()[..], &[field]].concat()));
        let id = Arc::new(Int64Array::from(vec![now.last_snapshot_id]));
        *row = RecordBatch::try_new(Arc::clone(&schema), [row.columns(), &[id]].concat())?;
    }
    // A stream that has ended must not be polled again.
    let rest = stream::iter(first.is_some().then_some(batches)).flatten();
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, stream::iter(first.map(Ok)).chain(rest))))
}
