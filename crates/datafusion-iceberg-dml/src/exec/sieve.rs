//! A Bloom filter of keys, which rules out nearly all other keys with one memory access each.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;

use super::row_hashes;

const SEED: u64 = 6;
/// A megabyte, which stays in a core's cache.
const MAX_WORDS: usize = 1 << 17;

/// Threads may fill it together.
#[derive(Debug)]
pub(crate) struct Sieve(Vec<AtomicU64>);

impl Sieve {
    /// With up to this many keys, it lets about one other in a thousand pass.
    pub(crate) const FEW_KEYS: usize = MAX_WORDS;

    pub(crate) fn for_keys(count: usize) -> Self {
        Self(std::iter::repeat_with(AtomicU64::default).take(count.clamp(1, MAX_WORDS)).collect())
    }

    /// The hashes by which it knows the `rows` of `keys`.
    pub(crate) fn hashes(keys: &[ArrayRef], rows: usize) -> Result<Vec<u32>> {
        Ok(row_hashes::hashes(keys, rows, SEED)?.iter().map(|hash| (hash >> 32) as u32).collect())
    }

    fn place(&self, hash: u32) -> (&AtomicU64, u64) {
        let word = (u64::from(hash) * self.0.len() as u64) >> 32;
        (&self.0[word as usize], 1 << (hash & 63) | 1 << (hash >> 6 & 63))
    }

    pub(crate) fn add(&self, hashes: impl IntoIterator<Item = u32>) {
        for (word, bits) in hashes.into_iter().map(|hash| self.place(hash)) {
            // A needless write would take the line from the other cores' caches.
            if word.load(Relaxed) & bits != bits {
                word.fetch_or(bits, Relaxed);
            }
        }
    }

    #[inline]
    pub(crate) fn may_have(&self, hash: u32) -> bool {
        let (word, bits) = self.place(hash);
        word.load(Relaxed) & bits == bits
    }
}
