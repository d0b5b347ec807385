//! Copies a data file with some rows changed, keeping their order.
//!
//! A row group that loses a row is encoded again. In any other, only the columns in which a value
//! changes are, and the rest are copied as bytes.
//!
//! An encoded chunk gets a new dictionary and new statistics, so no overwritten value survives.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::interleave;
use iceberg::spec::NestedFieldRef;
use roaring::RoaringBitmap;

use super::DataWriter;
use super::copy::{Copier, leaves_of};
use super::encoder::Encoder;
use super::file::Chunk;
use super::metrics::measured;
use crate::error::{Error, Result};
use crate::read::{FileReader, Rows, runs};
use crate::staging::Staging;

/// A last row group below this size is encoded again, to share a group with rows added after it.
const SMALL_GROUP_BYTES: i64 = 1 << 20;

/// The values that a [`Patch`] puts in updated rows.
pub trait NewValues {
    /// For each of `columns`, the values of the updated rows within `positions`, in their order.
    ///
    /// `columns` are indexes into the table's schema. Calls mostly move forward through the file.
    fn load(&mut self, positions: Range<u32>, columns: &[usize]) -> Result<Vec<ArrayRef>>;
}

/// Changes to the rows of one data file.
pub struct Patch<'a> {
    reader: &'a FileReader,
    /// Earlier deletes too.
    deleted: RoaringBitmap,
    updated: RoaringBitmap,
    columns: &'a [usize],
    values: Option<&'a mut dyn NewValues>,
    max_memory: usize,
    batch_size: usize,
    more_rows: bool,
}

impl<'a> Patch<'a> {
    /// A patch that only leaves out the rows that delete files remove.
    pub fn new(reader: &'a FileReader) -> Self {
        Self {
            reader,
            deleted: reader.deleted().clone(),
            updated: RoaringBitmap::new(),
            columns: &[],
            values: None,
            max_memory: usize::MAX,
            batch_size: 8192,
            more_rows: false,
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
        let mut writer = DataWriter::new(staging, reader.task.partition())?;
        let options = Arc::clone(&writer.options);
        if self.columns.iter().any(|column| *column >= options.fields.len()) {
            return Err(Error::invalid("a patch updates a column that the table lacks"));
        }
        if self.deleted.len() == reader.task.data().record_count() {
            return Ok(writer);
        }
        let file = writer.file()?;
        let copier = Copier::new(reader, &options.fields, file.schema());
        file.page_index = copier.has_page_index() || copier.leaves.iter().all(Option::is_none);
        file.sort_order_id = self.kept_sort_order(staging, &options.fields);

        let groups = &reader.file.groups;
        for (group, span) in groups.iter().enumerate().filter(|(_, span)| !span.is_empty()) {
            let is_small =
                reader.file.metadata().row_group(group).compressed_size() < SMALL_GROUP_BYTES;
            let takes_more = self.more_rows && group + 1 == groups.len() && is_small;
            if self.deleted.range_cardinality(span.clone()) == 0 && !takes_more {
                let mut encoded = self.differing(&options.fields, span.clone())?;
                encoded.extend(
                    (0..options.fields.len()).filter(|column| copier.leaves[*column].is_none()),
                );
                encoded.sort_unstable();
                encoded.dedup();
                if encoded.len() < options.fields.len()
                    && copier.size(group, &encoded) <= self.max_memory
                {
                    self.splice(&mut writer, &copier, group, &encoded)?;
                    continue;
                }
            }
            self.rewrite(&mut writer, span.clone())?;
        }
        Ok(writer)
    }

    fn kept_sort_order(&self, staging: &Staging, fields: &[NestedFieldRef]) -> Option<i32> {
        let id = self.reader.task.data().sort_order_id()?;
        let order = staging.table.metadata().sort_order_by_id(id.into())?;
        let updated = pick(fields, if self.updated.is_empty() { &[] } else { self.columns });
        let is_sorted_by =
            |(id, _): (i32, _)| order.fields.iter().any(|field| field.source_id == id);
        (!measured(&updated).into_iter().any(is_sorted_by)).then_some(id)
    }

    /// The columns in which an update within `span` changes a value.
    fn differing(&mut self, fields: &[NestedFieldRef], mut span: Range<u32>) -> Result<Vec<usize>> {
        let mut same = self.columns.to_vec();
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
        Ok(self.columns.iter().copied().filter(|column| !same.contains(column)).collect())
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

    /// Encodes the `encoded` columns of a row group, and copies the others.
    fn splice(
        &mut self,
        writer: &mut DataWriter,
        copier: &Copier,
        group: usize,
        encoded: &[usize],
    ) -> Result<()> {
        let options = Arc::clone(&writer.options);
        let file = writer.file()?;
        file.flush()?;
        let span = self.reader.file.groups[group].clone();
        let mut new_chunks = Vec::new().into_iter();
        if !encoded.is_empty() {
            let fields = pick(&options.fields, encoded);
            let mut encoder = Encoder::new(&fields, &options.parquet)?;
            for rows in self.reader.read(&fields, vec![span.clone()], self.batch_size)? {
                encoder.write(self.apply(rows?, encoded)?.batch.columns(), &mut file.floats)?;
            }
            new_chunks = encoder.finish()?.into_iter();
        }

        let mut chunks = Vec::new();
        for (column, field) in options.fields.iter().enumerate() {
            match copier.leaves[column].as_ref().filter(|_| !encoded.contains(&column)) {
                None => chunks.extend(
                    new_chunks
                        .by_ref()
                        .take(leaves_of(file.schema(), column).count())
                        .map(Chunk::Encoded),
                ),
                Some(leaves) => {
                    let mut is_measured = true;
                    for (leaf, target) in
                        leaves.iter().zip(leaves_of(file.schema(), column).collect::<Vec<_>>())
                    {
                        let chunk = copier.chunk(group, *leaf, file.schema().column(target))?;
                        is_measured &=
                            file.floats.add_copied(&chunk.metadata, self.reader.task.data());
                        chunks.push(Chunk::Copied(chunk));
                    }
                    if !is_measured {
                        for rows in self.reader.read(
                            std::slice::from_ref(field),
                            vec![span.clone()],
                            self.batch_size,
                        )? {
                            file.floats.add(field, rows?.batch.column(0));
                        }
                    }
                }
            }
        }
        file.append(chunks, &self.reader.file.input.for_copying())
    }

    /// Puts the new values in `rows`, which hold the table's `columns`.
    fn apply(&mut self, rows: Rows, columns: &[usize]) -> Result<Rows> {
        let (slots, set): (Vec<usize>, Vec<usize>) =
            columns.iter().enumerate().filter(|(_, column)| self.columns.contains(column)).unzip();
        if set.is_empty() || self.updated.range_cardinality(rows.span()) == 0 {
            return Ok(rows);
        }
        let mut sources: Vec<(usize, usize)> =
            (0..rows.positions.len()).map(|row| (0, row)).collect();
        for (nth, row) in rows.indexes_of(&self.updated).enumerate() {
            sources[row] = (1, nth);
        }
        let mut arrays = rows.batch.columns().to_vec();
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
