//! The join's build side: a chained hash table of source rows.
//!
//! Lookups work on a batch at a time and avoid branches, so that the CPU can overlap their cache
//! misses. Workers can probe one table concurrently, since only its atomic `matched` bits change.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::arrow::array::{
    ArrayRef, DynComparator, RecordBatch, RecordBatchOptions, UInt32Array, make_comparator,
};
use datafusion::arrow::compute::{SortOptions, concat, take};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::Column;

use super::Join;
use super::keys::Keys;
use super::packed::PackedRows;
use crate::exec::memory::{SOURCE, Share, array_size_of, batch_size_of};
use crate::exec::row_hashes::hashes;
use crate::exec::sieve::Sieve;

const SEED: u64 = 1;
const END: u32 = u32::MAX;
/// An upper bound on the bytes per row in `heads`, `links` and `bloom_filter`.
pub(super) const INDEX_BYTES: usize = 20;
/// The size limit of a table. Arrow's 32-bit offsets limit a string column to 2 GiB, and this
/// leaves a margin because the last batch added may overrun the limit.
const MAX_BYTES: usize = 7 << 28;
/// The table size above which random access mostly misses the CPU caches.
pub(super) const CACHED_BYTES: usize = 48 << 20;
const HASHED_AT_ONCE: usize = 8192;

#[derive(Debug)]
pub(super) struct HashTable {
    /// The source columns that are not packed, with a placeholder for each one that is.
    rows: RecordBatch,
    packed: PackedRows,
    keys: Vec<ArrayRef>,
    /// For each slot, the first row of its chain, or `END`.
    heads: Vec<u32>,
    /// For each row, the next row of its chain and the low 32 bits of its hash.
    links: Vec<(u32, u32)>,
    /// A Bloom filter of the keys. It is small enough to stay in the CPU cache, and rejects most
    /// target rows that have no match.
    bloom_filter: Vec<u64>,
    /// One bit for each source row, set once the row has matched.
    matched: Vec<AtomicU64>,
    _memory: Share,
}

/// Maps the high 32 bits of `hash` to `0..count`, without a division.
fn place(hash: u64, count: usize) -> usize {
    (((hash >> 32) * count as u64) >> 32) as usize
}

fn bloom_bits(hash: u64) -> u64 {
    1 << (hash >> 20 & 63) | 1 << (hash >> 26 & 63)
}

impl HashTable {
    /// The memory share for one of `ways` tables that exist at the same time.
    pub(super) fn share(name: &str, context: &TaskContext, ways: usize) -> Share {
        Share::new(name, context, SOURCE, ways).at_most(MAX_BYTES)
    }

    /// The bytes that `batch` would take in a table, including its computed keys and its index.
    pub(super) fn cost(batch: &RecordBatch, keys: &Keys) -> Result<usize> {
        let keys = keys.0.iter().zip(keys.of_source(batch)?);
        let computed = keys.filter(|(key, _)| !key.source.is::<Column>());
        let keys = computed.map(|(_, key)| array_size_of(&key));
        Ok(batch_size_of(batch) + keys.sum::<usize>() + batch.num_rows() * INDEX_BYTES)
    }

    /// Builds a table from [packed](super::Packer::pack) batches. `memory` is released when the
    /// table is dropped.
    pub(super) fn new(mut batches: Vec<RecordBatch>, join: &Join, memory: Share) -> Result<Self> {
        let packed = batches.iter_mut().map(|batch| batch.remove_column(batch.num_columns() - 1));
        let (keys, packed) = (&join.keys, PackedRows::new(&join.packer, packed.collect()));
        let rows = concatenated(batches)?;
        let count = rows.num_rows();
        let values = if count == 0 { Vec::new() } else { keys.of_source(&rows)? };
        let strict = keys.0.iter().zip(&values).filter(|(key, _)| !key.null_equals_null);
        let nulls: Vec<_> = strict.filter_map(|(_, values)| values.logical_nulls()).collect();
        let (slots, words) = (count * 2 + 1, (count / 4).max(256));
        let (mut heads, mut links) = (vec![END; slots], Vec::with_capacity(count));
        let mut bloom_filter = vec![0; words];
        for start in (0..count).step_by(HASHED_AT_ONCE) {
            let length = HASHED_AT_ONCE.min(count - start);
            let some: Vec<_> = values.iter().map(|values| values.slice(start, length)).collect();
            for (row, hash) in (start..).zip(hashes(&some, length, SEED)?) {
                let mut next = END;
                if nulls.iter().all(|nulls| nulls.is_valid(row)) {
                    next = std::mem::replace(&mut heads[place(hash, slots)], row as u32);
                    bloom_filter[place(hash, words)] |= bloom_bits(hash);
                }
                links.push((next, hash as u32));
            }
        }
        let matched = (0..count.div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
        Ok(Self {
            rows,
            packed,
            keys: values,
            heads,
            links,
            bloom_filter,
            matched,
            _memory: memory,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.links.len()
    }

    pub(super) fn sieve(&self) -> Result<Sieve> {
        let sieve = Sieve::for_keys(self.len());
        sieve.add(Sieve::hashes(&self.keys, self.len())?);
        Ok(sieve)
    }

    /// Starts a lookup of a batch of target `keys`, to find the source rows with equal keys.
    pub(super) fn matches(&self, keys: &[ArrayRef], rows: usize) -> Result<Matches<'_>> {
        let hashes = hashes(keys, rows, SEED)?;
        let (mut candidates, mut count) = (vec![0; rows], 0);
        // This loop has no branch, so that the CPU can run many lookups at once.
        for (row, hash) in hashes.iter().enumerate() {
            let bits = bloom_bits(*hash);
            candidates[count] = row as u32;
            count += usize::from(
                self.bloom_filter[place(*hash, self.bloom_filter.len())] & bits == bits,
            );
        }
        let head = |row: &u32| self.heads[place(hashes[*row as usize], self.heads.len())];
        let mut pending: Vec<_> = candidates[..count].iter().map(|row| (*row, head(row))).collect();
        pending.retain(|(_, source)| *source != END);
        let comparators = keys
            .iter()
            .zip(&self.keys)
            .map(|(target, source)| make_comparator(target, source, SortOptions::default()));
        let comparators = comparators.collect::<Result<_, _>>()?;
        Ok(Matches { table: self, hashes, pending, comparators })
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

    /// Gathers `rows` from the source columns. A column that is not `wanted` is `None`.
    pub(super) fn take(
        &self,
        rows: &[u32],
        wanted: impl Fn(usize) -> bool,
    ) -> Result<Vec<Option<ArrayRef>>> {
        let (indexes, columns) = (UInt32Array::from(rows.to_vec()), self.rows.columns().iter());
        let taken =
            (0..).zip(columns).map(|(at, all)| wanted(at).then(|| take(all, &indexes, None)));
        let mut taken = taken.map(Option::transpose).collect::<Result<Vec<_>, _>>()?;
        for (column, values) in self.packed.take(rows, wanted)? {
            taken[column] = Some(values);
        }
        Ok(taken)
    }
}

/// Concatenates one column at a time, so that only one column is ever in memory twice.
fn concatenated(batches: Vec<RecordBatch>) -> Result<RecordBatch> {
    let schema = batches.first().map_or_else(|| Schema::empty().into(), RecordBatch::schema);
    let rows = batches.iter().map(RecordBatch::num_rows).sum();
    let mut columns = vec![Vec::new(); schema.fields().len()];
    for batch in batches {
        columns.iter_mut().zip(batch.into_parts().1).for_each(|(all, array)| all.push(array));
    }
    let whole =
        |arrays: Vec<ArrayRef>| concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>());
    let columns = columns.into_iter().map(whole).collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}

pub(super) struct Matches<'a> {
    table: &'a HashTable,
    hashes: Vec<u64>,
    /// The target rows still being looked up, ascending, each with the next source row of its
    /// chain.
    pending: Vec<(u32, u32)>,
    comparators: Vec<DynComparator>,
}

impl Matches<'_> {
    /// Looks for no more matches of the target rows that are `settled`.
    pub(super) fn stop_at(&mut self, settled: &[bool]) {
        self.pending.retain(|(target, _)| !settled[*target as usize]);
    }

    /// Returns roughly `limit` more matches, as parallel lists of target rows and source rows,
    /// sorted by target row. Returns `None` when all chains are exhausted.
    pub(super) fn next(&mut self, limit: usize) -> Option<(Vec<u32>, Vec<u32>)> {
        self.pending.first()?;
        let mut pairs: Vec<(u32, u32)> = Vec::new();
        // Each round takes one step along every chain. Those loads are independent, so their cache
        // misses overlap.
        while !self.pending.is_empty() && pairs.len() <= limit {
            let (mut found, mut kept) = (pairs.len(), 0);
            pairs.resize(found + self.pending.len(), (0, 0));
            let links = self.pending.iter().map(|(_, source)| self.table.links[*source as usize]);
            for (nth, (next, hash)) in links.collect::<Vec<_>>().into_iter().enumerate() {
                let (target, source) = self.pending[nth];
                pairs[found] = (target, source);
                found += usize::from(hash == self.hashes[target as usize] as u32);
                self.pending[kept] = (target, next);
                kept += usize::from(next != END);
            }
            pairs.truncate(found);
            self.pending.truncate(kept);
        }
        // The writers are fastest with rows in the order of the file.
        pairs.sort_by_key(|(target, _)| *target);
        for compare in &self.comparators {
            pairs.retain(|(target, source)| compare(*target as usize, *source as usize).is_eq());
        }
        Some(pairs.into_iter().unzip())
    }
}
