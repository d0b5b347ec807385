//! Reads a data file by field id, with its deletes applied.

mod deletes;
mod parquet_file;
mod prune;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, RecordBatchOptions, UInt32Array,
};
use arrow::compute::FilterBuilder;
use arrow::datatypes::{Schema, SchemaRef, UInt32Type};
use iceberg::spec::{NestedField, NestedFieldRef, Transform};
pub(crate) use parquet_file::ParquetFile;
use roaring::RoaringBitmap;

use crate::error::{Context, Error, Result};
use crate::filter::Filter;
use crate::partition::partition_value;
use crate::plan::FileTask;
use crate::table::Table;
use crate::types::{arrow_field, arrow_type, conform, constant};
use crate::value::Value;

/// Some rows of one file.
#[derive(Debug)]
#[non_exhaustive]
pub struct Rows {
    /// The columns that were asked for.
    pub batch: RecordBatch,
    /// Where each row is in the file, ascending from 0.
    pub positions: UInt32Array,
}

/// An open data file.
#[derive(Debug)]
pub struct FileReader {
    pub(crate) task: FileTask,
    pub(crate) file: ParquetFile,
    deleted: Arc<RoaringBitmap>,
    /// Identity partition values by source id, which stand in for columns that the file lacks.
    constants: Vec<(i32, Option<Value>)>,
}

impl FileReader {
    /// Reads the file's footer and its delete files.
    pub fn open(table: &Table, task: &FileTask) -> Result<Self> {
        let spec = table.spec(task.partition().spec_id)?.spec;
        let constants = spec.fields().iter().zip(task.partition().values.iter());
        let constants = constants.filter(|(field, _)| field.transform == Transform::Identity);
        Ok(Self {
            file: ParquetFile::open(&table.storage, task.data())?,
            deleted: Arc::new(Self::deleted_positions(table, task)?),
            constants: constants
                .map(|(field, value)| (field.source_id, partition_value(value)))
                .collect(),
            task: task.clone(),
        })
    }

    /// The positions that the task's delete files remove. The data file is not opened.
    pub fn deleted_positions(table: &Table, task: &FileTask) -> Result<RoaringBitmap> {
        deletes::load(&table.storage, task)
    }

    /// The positions that delete files remove.
    pub fn deleted(&self) -> &RoaringBitmap {
        &self.deleted
    }

    /// The live rows of the row groups and pages that `filter` may match. Rows are not filtered.
    pub fn scan(
        &self,
        fields: &[NestedFieldRef],
        filter: &Filter,
        batch_size: usize,
    ) -> Result<impl Iterator<Item = Result<Rows>> + Send + use<>> {
        let ranges = prune::ranges(&self.file, self.task.data(), filter);
        let rows = self.read(fields, ranges, batch_size)?;
        let deleted = Arc::clone(&self.deleted);
        Ok(rows.map(move |rows| rows?.without(&deleted)))
    }

    /// The rows at `positions`, deleted or not.
    pub fn take(
        &self,
        fields: &[NestedFieldRef],
        positions: &RoaringBitmap,
        batch_size: usize,
    ) -> Result<impl Iterator<Item = Result<Rows>> + Send + use<>> {
        self.check_positions(positions)?;
        self.read(fields, runs(positions.iter()), batch_size)
    }

    pub(crate) fn check_positions(&self, positions: &RoaringBitmap) -> Result<()> {
        check_positions(&self.task, positions)
    }

    /// `ranges` are ascending, disjoint and within the file.
    pub(crate) fn read(
        &self,
        fields: &[NestedFieldRef],
        ranges: Vec<Range<u32>>,
        batch_size: usize,
    ) -> Result<impl Iterator<Item = Result<Rows>> + Send + use<>> {
        let schema = Arc::new(Schema::new(
            fields.iter().map(|field| arrow_field(field)).collect::<Result<Vec<_>>>()?,
        ));
        let ids: Vec<i32> = fields.iter().map(|field| field.id).collect();
        let location = self.task.data().file_path().to_owned();
        let batches = self.file.read(&ids, &ranges, batch_size.max(1)).within(&location)?;
        let shape = Shape { fields: fields.to_vec(), schema, constants: self.constants.clone() };
        let mut ranges = ranges.into_iter();
        let mut current = 0..0;
        Ok(batches.map(move |batch| {
            let (stored, rows) = batch.within(&location)?;
            let mut positions: Vec<u32> = Vec::with_capacity(rows);
            while positions.len() < rows {
                if current.is_empty() {
                    current = ranges
                        .next()
                        .ok_or_else(|| Error::invalid("more rows than the footer says"))
                        .within(&location)?;
                }
                let end =
                    current.end.min(current.start.saturating_add((rows - positions.len()) as u32));
                positions.extend(current.start..end);
                current.start = end;
            }
            let batch = shape.assemble(stored, rows).within(&location)?;
            Ok(Rows { batch, positions: positions.into() })
        }))
    }
}

/// What a read must yield.
struct Shape {
    fields: Vec<NestedFieldRef>,
    schema: SchemaRef,
    constants: Vec<(i32, Option<Value>)>,
}

impl Shape {
    fn assemble(&self, stored: Vec<Option<ArrayRef>>, rows: usize) -> Result<RecordBatch> {
        let missing = |field: &NestedField, rows: usize| {
            let value = self
                .constants
                .iter()
                .find(|(id, _)| *id == field.id)
                .and_then(|(_, value)| value.as_ref());
            if value.is_none() && field.initial_default.is_some() {
                return Err(Error::unsupported(format!(
                    "the default value of column {}",
                    field.name
                )));
            }
            constant(value, &arrow_type(&field.field_type)?, rows)
        };
        let columns = self.fields.iter().zip(stored).map(|(field, stored)| match stored {
            Some(array) => conform(&array, field, &missing),
            None => missing(field, rows),
        });
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(
            Arc::clone(&self.schema),
            columns.collect::<Result<_>>()?,
            &options,
        )?)
    }
}

pub(crate) fn check_positions(task: &FileTask, positions: &RoaringBitmap) -> Result<()> {
    match positions.max() {
        Some(last) if u64::from(last) >= task.data().record_count() => Err(Error::invalid(
            format!("{} has no row at position {last}", task.data().file_path()),
        )),
        _ => Ok(()),
    }
}

impl Rows {
    /// From the first position to just past the last.
    pub fn span(&self) -> Range<u32> {
        let positions = self.positions.values();
        positions.first().map_or(0, |first| *first)..positions.last().map_or(0, |last| last + 1)
    }

    /// The indexes of the rows that are at any of `wanted`.
    pub(crate) fn indexes_of<'a>(
        &'a self,
        wanted: &'a RoaringBitmap,
    ) -> impl Iterator<Item = usize> + 'a {
        let (span, positions) = (self.span(), self.positions.values());
        let (start, contiguous) = (span.start, span.len() == positions.len());
        wanted.range(span).filter_map(move |position| match contiguous {
            true => Some((position - start) as usize),
            false => positions.binary_search(&position).ok(),
        })
    }

    pub(crate) fn without(self, deleted: &RoaringBitmap) -> Result<Self> {
        if deleted.range_cardinality(self.span()) == 0 {
            return Ok(self);
        }
        let mut keep = BooleanBufferBuilder::new(self.positions.len());
        keep.append_n(self.positions.len(), true);
        self.indexes_of(deleted).for_each(|index| keep.set_bit(index, false));
        let keep = FilterBuilder::new(&BooleanArray::new(keep.finish(), None)).optimize().build();
        let positions = keep.filter(&self.positions)?;
        let positions = arrow::array::AsArray::as_primitive::<UInt32Type>(&positions).clone();
        Ok(Self { batch: keep.filter_record_batch(&self.batch)?, positions })
    }
}

/// Ascending positions as ranges.
pub(crate) fn runs(positions: impl Iterator<Item = u32>) -> Vec<Range<u32>> {
    let mut runs: Vec<Range<u32>> = Vec::new();
    for position in positions {
        match runs.last_mut() {
            Some(run) if run.end == position => run.end += 1,
            _ => runs.push(position..position + 1),
        }
    }
    runs
}
