//! Scans text files. Chunks are read in order, parsed in parallel, and returned in order.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{
    ArrayRef, RecordBatch, RecordBatchOptions, Scalar, StringArray, new_null_array,
};
use datafusion::arrow::compute::is_null;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::datatypes::{Field, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, exec_err, project_schema};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};

use super::cells::{BARE, Texts};
use super::chunks::{Chunk, Chunks, Layout};
use super::convert::{Converter, SAMPLE_ALL};
use super::{TextOptions, TextTable, delimited};
use crate::source::listing::DataFile;
use crate::threads::spawn_blocking;

const CHUNK_BYTES: usize = 1 << 20;
/// Bounds a chunk's bytes times its columns, since even a record `{}` takes room in each column.
const MAX_JSON_CELLS: usize = 64 << 20;
/// One thread reads a file, and cannot keep more parsers than this busy.
const MAX_PARSERS: usize = 16;
const SHOWN_CHARACTERS: usize = 60;

#[async_trait]
impl TableProvider for TextTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (table, schema) = (Arc::new(self.clone()), project_schema(&self.schema, projection)?);
        let (count, workers) = (self.source.files.len(), session.config().target_partitions());
        let share = count.div_ceil(workers.max(1));
        let parts = (0..count).step_by(share).map(|first| {
            let (table, schema) = (Arc::clone(&table), Arc::clone(&schema));
            let parsers = (workers.div_ceil(count) + 1).min(MAX_PARSERS);
            Arc::new(Part { table, schema, files: first..count.min(first + share), parsers }) as _
        });
        let parts = parts.collect();
        Ok(Arc::new(StreamingTableExec::try_new(schema, parts, None, [], false, limit)?))
    }
}

/// One partition of a scan.
#[derive(Clone, Debug)]
struct Part {
    table: Arc<TextTable>,
    schema: SchemaRef,
    files: Range<usize>,
    parsers: usize,
}

impl PartitionStream for Part {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (part, width) = (self.clone(), self.schema.flattened_fields().len().max(1));
        let is_json = self.table.source.options.is_json;
        let size = if is_json { CHUNK_BYTES.min(MAX_JSON_CELLS / width) } else { CHUNK_BYTES };
        let parses = stream::iter(self.files.clone()).flat_map(move |nth| {
            let (part, context) = (part.clone(), Arc::clone(&context));
            let (opener, table) = (part.clone(), Arc::clone(&part.table));
            let next = move |mut chunks: Chunks| {
                spawn_blocking(move || {
                    Ok(chunks.next(size)?.map(|chunk| ((chunk, chunks.layout.clone()), chunks)))
                })
            };
            let parse = move |(chunk, layout)| {
                let (part, context) = (part.clone(), Arc::clone(&context));
                spawn_blocking(move || {
                    let file = &part.table.source.files[nth];
                    let batch =
                        part.batch(file, &chunk, &layout, context.session_config().options());
                    batch.map_err(|error| file.explain(&error))
                })
            };
            let chunks = stream::once(async move { opener.open(nth).await });
            let chunks = chunks.map_ok(move |it| stream::try_unfold(it, next)).try_flatten();
            chunks.map_err(move |error| table.source.files[nth].explain(&error)).map_ok(parse)
        });
        let batches = parses.try_buffered(self.parsers);
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches))
    }
}

impl Part {
    /// Also checks that a CSV file has the table's columns. A JSON file may omit those that are NULL.
    async fn open(&self, nth: usize) -> Result<Chunks> {
        let (source, columns) = (&self.table.source, &self.table.columns);
        let file = &source.files[nth];
        let chunks = Chunks::open(source.location.store.as_ref(), file, &source.options).await?;
        if let (Layout::Delimited(layout), None) = (&chunks.layout, &source.options.columns) {
            let keys = file.folders.0.iter().map(|(key, _)| key);
            let own = HashMap::<_, _>::from_iter(
                layout.names.iter().chain(keys).map(|it| it.to_lowercase()).zip(0..),
            );
            let is_extra = |(name, at): &(&String, &usize)| {
                !columns.0.contains_key(*name) && **name != delimited::unnamed(**at)
            };
            if let Some((_, (name, _))) = columns.0.iter().find(|(it, _)| !own.contains_key(*it)) {
                return exec_err!("it lacks the column {name}, which another file has");
            } else if let Some((name, _)) = own.iter().find(is_extra) {
                return exec_err!("it has the column {name}, which another file lacks");
            }
        }
        Ok(chunks)
    }

    fn batch(
        &self,
        file: &DataFile,
        chunk: &Chunk,
        layout: &Layout,
        config: &ConfigOptions,
    ) -> Result<RecordBatch> {
        let (source, shapes) = (&self.table.source, &self.table.columns);
        let (options, mentions, is_sampled) =
            (&source.options, &*source.mentions, source.is_sampled);
        let converter =
            Converter { options, config, mentions, is_sampled, sees_all: mentions.sees_all };
        let fields = self.schema.fields();
        let mut found =
            HashMap::<_, _>::from_iter(fields.iter().map(|it| (it.name().to_lowercase(), None)));
        let (columns, starts) = chunk.parse(layout, &|name| match shapes.get(name) {
            Some(_) => Ok(found.contains_key(&name.to_lowercase())),
            None if options.is_json => converter.skip_unseen(name),
            None => Ok(true),
        })?;
        for (name, texts) in columns {
            if let Some(slot) = found.get_mut(&name.to_lowercase()) {
                *slot = Some(texts);
            } else if let Some(row) = texts.values.iter().position(|it| it.is_some()) {
                let cause = format!("has a value in {name}, which is empty above: {SAMPLE_ALL}");
                return Err(chunk.error(starts[row], cause));
            }
        }

        let column = |field: &Arc<Field>| -> Result<ArrayRef> {
            let (name, to) = (field.name(), field.data_type());
            let Some(shape) = shapes.get(name) else {
                return ScalarValue::from(source.location.url_of(file))
                    .to_array_of_size(starts.len());
            };
            let convert = |texts: &Texts| converter.convert(name, texts, to, Some(shape));
            let own = match found.get(&name.to_lowercase()) {
                Some(Some(texts)) => convert(texts).or_else(|error| {
                    let failure = |row| convert(&texts.only(row)).err().map(|error| (row, error));
                    let (row, cause) = (0..starts.len()).find_map(failure).ok_or(error)?;
                    let value =
                        String::from_iter(texts.values.value(row).chars().take(SHOWN_CHARACTERS));
                    let cause = format!("has \"{value}\" in column {name}: {}", cause.message());
                    Err(chunk.error(starts[row], cause))
                })?,
                _ => new_null_array(to, starts.len()),
            };
            // A folder's value stands in where the row has none of its own.
            let Some(Some(text)) = file.folders.get(name) else { return Ok(own) };
            let texts = Texts { values: StringArray::from(vec![text]), forms: vec![BARE] };
            let converter = Converter { options: &TextOptions::default(), ..converter };
            let value = converter.convert(name, &texts, to, None).map_err(|error| {
                exec_datafusion_err!("its folder has \"{text}\" for {name}: {}", error.message())
            })?;
            Ok(zip(&is_null(&own)?, &Scalar::new(value), &own)?)
        };
        let columns = fields.iter().map(column).collect::<Result<_>>()?;
        let rows = RecordBatchOptions::new().with_row_count(Some(starts.len()));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &rows)?)
    }
}
