//! Runs the source once, keeps its rows, and plans the target from its keys.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::TryStreamExt;
use iceberg_txn::{Filter, KeySummary};
use parking_lot::Mutex;

use super::Join;
use super::hash_table::HashTable;
use super::parts::{Parts, Splitter};
use crate::error::External;
use crate::physical::memory::{SOURCE, Share};

#[derive(Debug)]
pub(super) enum Spooled {
    /// The last worker takes it, which frees its memory.
    Whole(Mutex<Option<Arc<HashTable>>>),
    Parts(Box<Parts>),
}

pub(super) async fn spool(
    join: &Join,
    source: Arc<dyn ExecutionPlan>,
    context: &Arc<TaskContext>,
    workers: usize,
    metrics: &ExecutionPlanMetricsSet,
) -> Result<Spooled> {
    let source_rows = MetricBuilder::new(metrics).global_counter("source_rows");
    let schema = Arc::new(Schema::new(
        join.layout.schema.fields()[join.target.layout.schema.fields().len()..].to_vec(),
    ));
    let mut summaries = Vec::new();
    for key in &join.keys.0 {
        if let Some(column) = &key.column {
            summaries.push((
                key,
                column,
                KeySummary::new(join.target.table(), column.id, key.null_equals_null).external()?,
            ));
        }
    }

    let mut memory = Share::new("MergeJoinExec source", context, SOURCE, 1);
    let mut resident = Vec::new();
    let mut splitter: Option<Splitter> = None;
    let mut matches_all = false;
    let mut input = execute_stream(source, Arc::clone(context))?;
    while let Some(batch) = input.try_next().await? {
        if batch.num_rows() == 0 {
            continue;
        }
        let batch = with_schema(&batch, &schema)?;
        source_rows.add(batch.num_rows());
        matches_all |= join.null_matches_all && batch.column(0).logical_null_count() > 0;
        for (key, column, summary) in &mut summaries {
            summary.add(&key.as_column(&batch, column)?).external()?;
        }
        let fits = memory.try_grow(HashTable::cost(&batch, &join.keys)?);
        resident.push(batch);
        if !fits {
            let splitter = match &mut splitter {
                Some(splitter) => splitter,
                none => none.insert(Splitter::new(join, &resident, context, metrics)?),
            };
            splitter.add(join, std::mem::take(&mut resident))?;
            memory.free();
        }
    }
    drop(input);
    if join.null_matches_all && source_rows.value() > 0 {
        // This row matches the target's NULLs.
        let nulls = schema.fields().iter().map(|field| new_null_array(field.data_type(), 1));
        resident.push(RecordBatch::try_new(Arc::clone(&schema), nulls.collect())?);
    }

    let has_rows = if source_rows.value() > 0 { join.matchable.clone() } else { Filter::NONE };
    let matchable = Filter::all(
        summaries.into_iter().map(|(_, _, summary)| summary.finish()).chain([has_rows]),
    );
    let matchable =
        if join.emit_matched || join.emit_source_only { matchable } else { Filter::NONE };
    let unmatched = if matches_all { Filter::NONE } else { join.needed_unmatched.clone() };
    join.target.plan(&Filter::any([matchable, unmatched])).await?;
    match splitter {
        None => Ok(Spooled::Whole(Mutex::new(Some(Arc::new(HashTable::new(
            resident, &join.keys, memory,
        )?))))),
        Some(mut splitter) => {
            splitter.add(join, resident)?;
            drop(memory);
            Ok(Spooled::Parts(Box::new(splitter.finish(join, context, workers, metrics).await?)))
        }
    }
}

/// A physical plan's types may differ from the logical ones in nested nullability.
fn with_schema(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| {
        match column.data_type() == field.data_type() {
            true => Ok(Arc::clone(column)),
            false => cast(column, field.data_type()),
        }
    });
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns.collect::<Result<_, _>>()?,
        &options,
    )?)
}
