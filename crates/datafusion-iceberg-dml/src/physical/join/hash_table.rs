//! Source rows, found by key.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::arrow::array::{Array, ArrayRef, DynComparator, RecordBatch, make_comparator};
use datafusion::arrow::compute::{SortOptions, concat, interleave};
use datafusion::common::{Result, exec_datafusion_err};

use super::keys::{Keys, hashes};
use crate::physical::memory::{Share, batch_size_of};

const SEED: u64 = 1;
const END: u32 = u32::MAX;

#[derive(Debug)]
pub(super) struct HashTable {
    batches: Vec<RecordBatch>,
    /// For each row: its batch, and its index there.
    homes: Vec<(u32, u32)>,
    keys: Vec<ArrayRef>,
    /// For each slot, its first row.
    heads: Vec<u32>,
    /// For each row: the next row of its slot, and the low half of its hash.
    links: Vec<(u32, u32)>,
    shift: u32,
    matched: Vec<AtomicU64>,
    _memory: Share,
}

impl HashTable {
    /// The bytes that `batch` takes as part of a table.
    pub(super) fn cost(batch: &RecordBatch, keys: &Keys) -> Result<usize> {
        let keys: usize = keys
            .of_source(batch)?
            .iter()
            .map(|key| key.to_data().get_slice_memory_size().unwrap_or(0))
            .sum();
        Ok(batch_size_of(batch) + keys + batch.num_rows() * 32)
    }

    /// `memory` is released when the table is dropped.
    pub(super) fn new(batches: Vec<RecordBatch>, keys: &Keys, memory: Share) -> Result<Self> {
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        u32::try_from(rows + 1).map_err(|_| {
            exec_datafusion_err!("too many source rows in memory: lower iceberg.buffer_size")
        })?;
        // A small table is kept sparse, so that most probes end at an empty slot.
        let slots = (rows * 2).max((rows * 16).min(1 << 16)).next_power_of_two().max(2);
        let shift = 64 - slots.trailing_zeros();
        let (mut heads, mut links, mut homes) =
            (vec![END; slots], Vec::with_capacity(rows), Vec::with_capacity(rows));
        let mut parts: Vec<Vec<ArrayRef>> = Vec::new();
        for (index, batch) in batches.iter().enumerate() {
            let values = keys.of_source(batch)?;
            let strict = keys.0.iter().zip(&values).filter(|(key, _)| !key.null_equals_null);
            let nulls: Vec<_> = strict.filter_map(|(_, values)| values.logical_nulls()).collect();
            for (row, hash) in hashes(&values, batch.num_rows(), SEED)?.into_iter().enumerate() {
                let findable = nulls.iter().all(|nulls| nulls.is_valid(row));
                let next = if findable {
                    std::mem::replace(&mut heads[(hash >> shift) as usize], links.len() as u32)
                } else {
                    END
                };
                links.push((next, hash as u32));
                homes.push((index as u32, row as u32));
            }
            parts.push(values);
        }
        let whole = |key: usize| {
            concat(&parts.iter().map(|values| values[key].as_ref()).collect::<Vec<_>>())
        };
        let keys = (0..if parts.is_empty() { 0 } else { keys.0.len() })
            .map(whole)
            .collect::<Result<_, _>>()?;
        let matched = (0..rows.div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
        Ok(Self { batches, homes, keys, heads, links, shift, matched, _memory: memory })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    /// The pairs of a target row and a source row whose keys are equal, by target row.
    pub(super) fn matches(&self, keys: &[ArrayRef], rows: usize) -> Result<Matches<'_>> {
        let hashes = hashes(keys, rows, SEED)?;
        let starts = hashes.iter().enumerate().map(|(row, hash)| {
            (row as u32, self.heads[(hash >> self.shift) as usize], *hash as u32)
        });
        let pending: Vec<_> = starts.filter(|(_, head, _)| *head != END).collect();
        let comparators = keys
            .iter()
            .zip(&self.keys)
            .map(|(target, source)| make_comparator(target, source, SortOptions::default()));
        Ok(Matches {
            table: self,
            pending,
            done: 0,
            comparators: comparators.collect::<Result<_, _>>()?,
        })
    }

    pub(super) fn mark_matched(&self, rows: &[u32]) {
        for row in rows {
            self.matched[*row as usize / 64].fetch_or(1 << (row % 64), Relaxed);
        }
    }

    pub(super) fn unmatched(&self) -> impl Iterator<Item = u32> + '_ {
        (0..self.links.len() as u32)
            .filter(|row| self.matched[*row as usize / 64].load(Relaxed) & (1 << (row % 64)) == 0)
    }

    /// The source columns that are `wanted`, at `rows`.
    pub(super) fn take(
        &self,
        rows: &[u32],
        wanted: impl Fn(usize) -> bool,
    ) -> Result<Vec<Option<ArrayRef>>> {
        let homes = rows.iter().map(|row| self.homes[*row as usize]);
        let homes: Vec<(usize, usize)> =
            homes.map(|(batch, row)| (batch as usize, row as usize)).collect();
        let column = |index: usize| {
            let arrays: Vec<&dyn Array> =
                self.batches.iter().map(|batch| batch.column(index).as_ref()).collect();
            Ok(interleave(&arrays, &homes)?)
        };
        let width = self.batches.first().map_or(0, RecordBatch::num_columns);
        (0..width).map(|index| wanted(index).then(|| column(index)).transpose()).collect()
    }
}

pub(super) struct Matches<'a> {
    table: &'a HashTable,
    /// A target row, the next source row to try for it, and the low half of its hash.
    pending: Vec<(u32, u32, u32)>,
    done: usize,
    comparators: Vec<DynComparator>,
}

impl Matches<'_> {
    /// Up to about `limit` more pairs, as target rows and source rows; `None` after the last.
    pub(super) fn next(&mut self, limit: usize) -> Option<(Vec<u32>, Vec<u32>)> {
        self.pending.get(self.done)?;
        let mut pairs: Vec<(u32, u32)> = Vec::new();
        while let Some((target, source, hash)) =
            self.pending.get_mut(self.done).filter(|_| pairs.len() < limit)
        {
            let (next, found) = self.table.links[*source as usize];
            if found == *hash {
                pairs.push((*target, *source));
            }
            *source = next;
            self.done += usize::from(next == END);
        }
        for compare in &self.comparators {
            pairs.retain(|(target, source)| compare(*target as usize, *source as usize).is_eq());
        }
        Some(pairs.into_iter().unzip())
    }
}
