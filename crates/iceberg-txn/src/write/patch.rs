//! Copies a data file with some rows changed, keeping their order.
//!
//! Of each column chunk, only the pages that lose a row or in which a value changes are encoded
//! again, or the whole chunk if [its pages cannot be replaced](super::pages). The rest is copied
//! as bytes. Whatever is encoded gets new statistics, so no overwritten value survives.
//!
//! In format version 3 the new file spells out the lineage that its rows inherited from the old.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::{interleave, nullif};
use iceberg::metadata_columns::{
    RESERVED_FIELD_ID_LAST_UPDATED_SEQUENCE_NUMBER as LAST_UPDATED,
    RESERVED_FIELD_ID_ROW_ID as ROW_ID,
};
use iceberg::spec::NestedFieldRef;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::properties::WriterPropertiesBuilder;
use roaring::RoaringBitmap;

use super::copy::Copier;
use super::encoder::Encoder;
use super::file::Chunk;
use super::floats::Floats;
use super::pages::PagePlan;
use super::{DataWriter, Options};
use crate::error::{Error, Result};
use crate::read::{FileReader, Rows, runs};
use crate::staging::Staging;
use crate::types::locate;

/// A last row group below this size is encoded again, to share a group with rows added after it.
const SMALL_GROUP_BYTES: i64 = 1 << 20;

/// The values that a [`Patch`] puts in updated rows.
pub trait NewValues {
    /// For each of `columns`, the values of the updated rows within `positions`, in their order.
    ///
    /// `columns` are indexes into the table's schema. Calls mostly move forward through the file.
    fn load(&mut self, positions: Range<u32>, columns: &[usize]) -> Result<Vec<ArrayRef>>;
}

/// Where a column of a new row group comes from.
enum Source {
    /// The old chunks of its leaves.
    Copied(Vec<ColumnCloseResult>),
    Pages(Box<PagePlan>),
    Encoded,
}

/// Changes to the rows of one data file.
pub struct Patch<'a> {
    reader: &'a FileReader,
    deleted: RoaringBitmap,
    updated: RoaringBitmap,
    columns: &'a [usize],
    values: Option<&'a mut dyn NewValues>,
    max_memory: usize,
    batch_size: usize,
    more_rows: bool,
    /// The index of `_last_updated_sequence_number` among the new file's columns.
    last_updated: Option<usize>,
}

impl<'a> Patch<'a> {
    /// A patch that only leaves out the rows that delete files remove.
    pub fn new(reader: &'a FileReader) -> Self {
        Self {
            reader,
            deleted: RoaringBitmap::new(),
            updated: RoaringBitmap::new(),
            columns: &[],
            values: None,
            max_memory: usize::MAX,
            batch_size: 8192,
            more_rows: false,
            last_updated: None,
        }
    }

    /// Leaves out the rows at `positions`.
    pub fn delete(mut self, positions: &RoaringBitmap) -> Self {
        self.deleted |= positions;
        self
    }

    /// Sets `columns`, which are indexes into the table's schema, in the rows at `positions`.
    ///
    /// The rows must stay in the file's partition.
    pub fn update(
        self,
        positions: RoaringBitmap,
        columns: &'a [usize],
        values: &'a mut dyn NewValues,
    ) -> Self {
        Self { updated: positions, columns, values: Some(values), ..self }
    }

    /// Decodes `batch_size` rows at a time, and splits row groups that outgrow `max_memory`.
    pub fn with_limits(self, batch_size: usize, max_memory: usize) -> Self {
        Self { batch_size, max_memory, ..self }
    }

    /// Says that rows will be added to the end of the new file.
    pub fn with_more_rows(self, more_rows: bool) -> Self {
        Self { more_rows, ..self }
    }

    /// Writes the patched rows, and returns the writer for more rows or for closing.
    pub fn write(mut self, staging: &Staging) -> Result<DataWriter> {
        let reader = self.reader;
        reader.check_positions(&self.deleted)?;
        reader.check_positions(&self.updated)?;
        self.deleted |= reader.deleted()?;
        let mut writer = DataWriter::with_lineage(staging, reader.task.partition());
        let options = Arc::clone(&writer.options);
        self.last_updated = options.fields.iter().position(|field| field.id == LAST_UPDATED);
        if self.columns.iter().any(|column| *column >= staging.table.fields().len()) {
            return Err(Error::invalid("a patch updates a column that the table lacks"));
        }
        if self.deleted.len() == reader.task.data().record_count() {
            return Ok(writer);
        }
        let file = writer.file()?;
        let copier = Copier::new(reader, &options.fields, file.schema());
        file.page_index = copier.has_page_index() || copier.leaves.iter().all(Option::is_none);
        file.sort_order_id = self.kept_sort_order(staging)?;

        let groups = &reader.file.groups;
        for (group, span) in groups.iter().enumerate().filter(|(_, span)| !span.is_empty()) {
            let is_small =
                reader.file.metadata().row_group(group).compressed_size() < SMALL_GROUP_BYTES;
            let takes_more = self.more_rows && group + 1 == groups.len() && is_small;
            let plan = match takes_more || self.deleted.contains_range(span.clone()) {
                true => None,
                false => self.plan(&options, &copier, group)?,
            };
            match plan {
                Some(plan) => self.splice(&mut writer, &copier, group, plan)?,
                None => self.rewrite(&mut writer, span.clone())?,
            }
        }
        Ok(writer)
    }

    /// How to make each column of a row group. `None` if it is better written as new rows are.
    fn plan(
        &mut self,
        options: &Options,
        copier: &Copier,
        group: usize,
    ) -> Result<Option<Vec<Source>>> {
        let (reader, fields) = (self.reader, &options.fields);
        let span = reader.file.groups[group].clone();
        let loses_rows = self.deleted.range_cardinality(span.clone()) > 0;
        let mut updated = self.differing(fields, self.columns, span.clone())?;
        updated
            .extend(self.last_updated.filter(|_| self.updated.range_cardinality(span.clone()) > 0));
        let (changed, properties) =
            (&self.deleted | &self.updated, options.parquet.clone().build());
        let (mut sources, mut memory) = (Vec::new(), 0);
        for (column, field) in fields.iter().enumerate() {
            // A null would inherit from the new file.
            let inherits =
                matches!(field.id, ROW_ID | LAST_UPDATED) && copier.may_have_nulls(group, column);
            let is_updated = updated.contains(&column);
            // Only the manifest counts NaNs, and only for a whole file.
            let may_have_nans = field.field_type.is_floating_type()
                && reader.task.data().nan_value_counts().get(&field.id) != Some(&0);
            let source = match copier.chunks(group, column).filter(|_| !inherits).transpose()? {
                Some(chunks) if !is_updated && !loses_rows => Source::Copied(chunks),
                Some(mut chunks) if field.field_type.is_primitive() && !may_have_nans => {
                    let old = chunks.remove(0);
                    let touched = if is_updated { &changed } else { &self.deleted };
                    PagePlan::new(
                        old,
                        field,
                        span.clone(),
                        touched,
                        &reader.file.input,
                        &properties,
                    )?
                    .map_or(Source::Encoded, |pages| Source::Pages(Box::new(pages)))
                }
                _ => Source::Encoded,
            };
            memory += match &source {
                Source::Copied(_) => 0,
                Source::Pages(pages) => pages.replaced_bytes(),
                Source::Encoded => copier.size(group, column),
            };
            sources.push(source);
        }
        let copies = sources.iter().any(|source| !matches!(source, Source::Encoded));
        Ok((copies && memory <= self.max_memory).then_some(sources))
    }

    /// The old file's sort order, unless an update changes a column that it sorts by.
    fn kept_sort_order(&mut self, staging: &Staging) -> Result<Option<i32>> {
        let (table, data) = (&staging.table, self.reader.task.data());
        let id = data.sort_order_id();
        let Some(order) = id.and_then(|id| table.metadata().sort_order_by_id(id.into())) else {
            return Ok(None);
        };
        let sorted_by = |column: &usize| {
            let column = std::slice::from_ref(&table.fields()[*column]);
            order.fields.iter().any(|field| locate(column, field.source_id).is_some())
        };
        let columns: Vec<usize> = self.columns.iter().copied().filter(sorted_by).collect();
        let changed = self.differing(table.fields(), &columns, 0..data.record_count() as u32)?;
        Ok(id.filter(|_| changed.is_empty()))
    }

    /// Those of `columns` in which an update within `span` changes a value.
    fn differing(
        &mut self,
        fields: &[NestedFieldRef],
        columns: &[usize],
        mut span: Range<u32>,
    ) -> Result<Vec<usize>> {
        let mut same = columns.to_vec();
        // Starts over with fewer columns whenever one is found to differ.
        while !same.is_empty() && self.updated.range_cardinality(span.clone()) > 0 {
            let (compared, fields) = (same.clone(), pick(fields, &same));
            for old in self.reader.read(
                &fields,
                runs(self.updated.range(span.clone())),
                self.batch_size,
            )? {
                let old = old?;
                span.start = old.span().end;
                let new = self.load(old.span(), &compared)?;
                let pairs = compared.iter().zip(old.batch.columns().iter().zip(&new));
                same =
                    pairs.filter(|(_, (old, new))| old == new).map(|(column, _)| *column).collect();
                if same.len() < compared.len() {
                    break;
                }
            }
        }
        Ok(columns.iter().copied().filter(|column| !same.contains(column)).collect())
    }

    fn rewrite(&mut self, writer: &mut DataWriter, span: Range<u32>) -> Result<()> {
        if self.deleted.contains_range(span.clone()) {
            return Ok(());
        }
        let options = Arc::clone(&writer.options);
        let all: Vec<usize> = (0..options.fields.len()).collect();
        for rows in self.reader.read(&options.fields, vec![span], self.batch_size)? {
            let rows = self.apply(rows?, &all)?.without(&self.deleted)?;
            for slice in writer.slices(&rows.batch) {
                writer.file()?.write(slice.columns())?;
            }
            if writer.memory_size() > self.max_memory {
                writer.flush()?;
            }
        }
        Ok(())
    }

    fn splice(
        &mut self,
        writer: &mut DataWriter,
        copier: &Copier,
        group: usize,
        sources: Vec<Source>,
    ) -> Result<()> {
        let (reader, options) = (self.reader, Arc::clone(&writer.options));
        let (old, span) = (reader.task.data(), reader.file.groups[group].clone());
        let file = writer.file()?;
        file.flush()?;
        let floats = &mut file.floats;
        let encoded: Vec<usize> = (0..sources.len())
            .filter(|column| matches!(sources[*column], Source::Encoded))
            .collect();
        let mut encoded = match encoded.is_empty() {
            true => Vec::new(),
            false => self
                .encode(&options.fields, &encoded, span.clone(), &options.parquet, floats)?
                .finish()?,
        }
        .into_iter();

        let mut chunks = Vec::new();
        for (column, (field, source)) in options.fields.iter().zip(sources).enumerate() {
            match source {
                Source::Encoded => chunks
                    .extend(encoded.by_ref().take(copier.leaf_count(column)).map(Chunk::Encoded)),
                Source::Pages(pages) => {
                    pages.kept_bounds().for_each(|bounds| floats.add_bounds(field.id, bounds, old));
                    let plain = PagePlan::properties(&options.parquet);
                    chunks.push(Chunk::Spliced(pages.splice(&reader.file.input, |rows| {
                        self.encode(&options.fields, &[column], rows, &plain, floats)?
                            .finish_pages()
                    })?));
                }
                Source::Copied(copied) => {
                    let unmeasured =
                        copied.iter().filter(|chunk| !floats.add_copied(&chunk.metadata, old));
                    if unmeasured.count() > 0 {
                        let fields = std::slice::from_ref(field);
                        for rows in reader.read(fields, vec![span.clone()], self.batch_size)? {
                            floats.add(field, rows?.batch.column(0));
                        }
                    }
                    chunks.extend(copied.into_iter().map(Chunk::Copied));
                }
            }
        }
        file.append(chunks, &reader.file.input.for_copying())
    }

    /// Encodes `columns` of the rows that are left of `span`.
    fn encode(
        &mut self,
        fields: &[NestedFieldRef],
        columns: &[usize],
        span: Range<u32>,
        properties: &WriterPropertiesBuilder,
        floats: &mut Floats,
    ) -> Result<Encoder> {
        let fields = pick(fields, columns);
        let mut encoder = Encoder::new(&fields, properties)?;
        for rows in self.reader.read(&fields, vec![span], self.batch_size)? {
            let rows = self.apply(rows?, columns)?.without(&self.deleted)?;
            encoder.write(rows.batch.columns(), floats)?;
        }
        Ok(encoder)
    }

    /// Puts the new values in `rows`, which hold the table's `columns`.
    fn apply(&mut self, rows: Rows, columns: &[usize]) -> Result<Rows> {
        let (slots, set): (Vec<usize>, Vec<usize>) =
            columns.iter().enumerate().filter(|(_, column)| self.columns.contains(column)).unzip();
        let last_updated = columns.iter().position(|column| Some(*column) == self.last_updated);
        if (set.is_empty() && last_updated.is_none())
            || self.updated.range_cardinality(rows.span()) == 0
        {
            return Ok(rows);
        }
        let mut sources: Vec<(usize, usize)> =
            (0..rows.positions.len()).map(|row| (0, row)).collect();
        for (nth, row) in rows.indexes_of(&self.updated).enumerate() {
            sources[row] = (1, nth);
        }
        let mut arrays = rows.batch.columns().to_vec();
        if let Some(slot) = last_updated {
            let is_new: BooleanArray =
                sources.iter().map(|(source, _)| Some(*source == 1)).collect();
            arrays[slot] = nullif(&arrays[slot], &is_new)?;
        }
        for (slot, new) in slots.into_iter().zip(self.load(rows.span(), &set)?) {
            arrays[slot] = if new.len() == sources.len() {
                new
            } else {
                interleave(&[&arrays[slot], &new], &sources)?
            };
        }
        Ok(Rows {
            batch: RecordBatch::try_new(rows.batch.schema(), arrays)?,
            positions: rows.positions,
        })
    }

    fn load(&mut self, span: Range<u32>, columns: &[usize]) -> Result<Vec<ArrayRef>> {
        if columns.is_empty() {
            return Ok(Vec::new());
        }
        let rows = self.updated.range_cardinality(span.clone()) as usize;
        let arrays = self
            .values
            .as_mut()
            .map(|values| values.load(span, columns))
            .transpose()?
            .unwrap_or_default();
        if arrays.len() != columns.len() || arrays.iter().any(|array| array.len() != rows) {
            return Err(Error::invalid("the new values do not line up with the updated rows"));
        }
        Ok(arrays)
    }
}

impl std::fmt::Debug for Patch<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Patch")
            .field("file", &self.reader.task.data().file_path())
            .finish_non_exhaustive()
    }
}

fn pick(fields: &[NestedFieldRef], columns: &[usize]) -> Vec<NestedFieldRef> {
    columns.iter().map(|column| Arc::clone(&fields[*column])).collect()
}
