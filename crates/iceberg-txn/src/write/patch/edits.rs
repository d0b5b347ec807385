//! The deletes and updates of a patch, and their application to decoded rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::DataType;
use iceberg::spec::NestedFieldRef;
use roaring::RoaringBitmap;

use super::NewValues;
use crate::error::{Error, Result};
use crate::scan::read::{FileReader, Rows, runs};

pub(super) struct Edits<'a> {
    pub(super) reader: &'a FileReader,
    /// The new file's columns.
    pub(super) fields: &'a [NestedFieldRef],
    pub(super) deleted: &'a RoaringBitmap,
    pub(super) updated: &'a RoaringBitmap,
    /// The indexes of the columns that updates set.
    pub(super) columns: &'a [usize],
    /// The index of `_last_updated_sequence_number`. Updates set it to null, so that it inherits
    /// the new commit's.
    pub(super) last_updated: Option<usize>,
    pub(super) values: Option<&'a mut dyn NewValues>,
    pub(super) batch_size: usize,
}

impl Edits<'_> {
    pub(super) fn sets(&self, column: usize) -> bool {
        self.columns.contains(&column) || self.last_updated == Some(column)
    }

    /// About how many bytes the updates within `span` add to a column that has `old_bytes` there.
    pub(super) fn growth(&self, column: usize, span: &Range<u32>, old_bytes: usize) -> usize {
        let values = self.values.as_ref().filter(|_| self.columns.contains(&column));
        let new = values.map_or(0, |values| values.size(column)) as f64;
        let per_row = new / self.updated.len().max(1) as f64 - old_bytes as f64 / span.len() as f64;
        (per_row * self.updated.range_cardinality(span.clone()) as f64) as usize
    }

    /// The subset of `columns` in which an update within `span` really changes a value.
    pub(super) fn differing(
        &mut self,
        columns: &[usize],
        mut span: Range<u32>,
    ) -> Result<Vec<usize>> {
        let mut same = columns.to_vec();
        // Compare one row first, and then ever more. Most columns that differ do so in the first
        // row, and each further row may cost another page.
        let mut rows = 1;
        while !same.is_empty() && self.updated.range_cardinality(span.clone()) > 0 {
            let positions = runs(self.updated.range(span.clone()).take(rows));
            let compared = same.clone();
            for old in self.reader.read(&self.pick(&compared), positions, self.batch_size)? {
                let old = old?;
                span.start = old.span().end;
                let new = self.load(old.span(), &compared)?;
                let pairs = compared.iter().zip(old.batch.columns().iter().zip(&new));
                same =
                    pairs.filter(|(_, (old, new))| old == new).map(|(column, _)| *column).collect();
                // Continue without decoding the columns that are known to differ.
                if same.len() < compared.len() {
                    break;
                }
            }
            rows = rows.saturating_mul(64);
        }
        Ok(columns.iter().copied().filter(|column| !same.contains(column)).collect())
    }

    /// Calls `consume` with batches of `columns` for the rows of `span`, after updates and deletes.
    pub(super) fn patched(
        &mut self,
        columns: &[usize],
        span: Range<u32>,
        mut consume: impl FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let fields = self.pick(columns);
        let batch_size = self.reader.batch_rows(&fields, self.batch_size);
        for rows in self.reader.read(&fields, vec![span], batch_size)? {
            consume(&self.apply(rows?, columns)?.without(self.deleted)?.batch)?;
        }
        Ok(())
    }

    fn apply(&mut self, rows: Rows, columns: &[usize]) -> Result<Rows> {
        let (slots, set): (Vec<usize>, Vec<usize>) =
            columns.iter().enumerate().filter(|(_, column)| self.sets(**column)).unzip();
        if set.is_empty() || self.updated.range_cardinality(rows.span()) == 0 {
            return Ok(rows);
        }
        let mut sources: Vec<(usize, usize)> =
            (0..rows.positions.len()).map(|row| (0, row)).collect();
        for (nth, row) in rows.indexes_of(self.updated).enumerate() {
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

    /// The new values of the updated rows within `span`. `columns` must be ascending, and set by
    /// the updates.
    pub(super) fn load(&mut self, span: Range<u32>, columns: &[usize]) -> Result<Vec<ArrayRef>> {
        let rows = self.updated.range_cardinality(span.clone()) as usize;
        let given = columns.strip_suffix(self.last_updated.as_slice()).unwrap_or(columns);
        let mut arrays = match self.values.as_mut().filter(|_| !given.is_empty()) {
            Some(values) => values.load(span, given)?,
            None => Vec::new(),
        };
        if arrays.len() != given.len() || arrays.iter().any(|array| array.len() != rows) {
            return Err(Error::invalid("the new values do not line up with the updated rows"));
        }
        arrays.resize_with(columns.len(), || new_null_array(&DataType::Int64, rows));
        Ok(arrays)
    }

    fn pick(&self, columns: &[usize]) -> Vec<NestedFieldRef> {
        columns.iter().map(|column| Arc::clone(&self.fields[*column])).collect()
    }
}
