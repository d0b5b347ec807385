//! Hashes rows, for the operators that divide or look them up by key.

use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use datafusion::common::hash_utils::{RandomState, create_hashes};

/// Hashes each row's keys. Without keys every row has the same hash, which makes the join a nested
/// loop.
pub(crate) fn hashes(keys: &[ArrayRef], rows: usize, seed: u64) -> Result<Vec<u64>> {
    let mut hashes = vec![0; rows];
    create_hashes(keys, &RandomState::with_seed(seed), &mut hashes)?;
    // Mix the bits, because DataFusion's hash is weak in its low bits for keys that follow a
    // pattern.
    for hash in &mut hashes {
        *hash = (*hash ^ (*hash >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    Ok(hashes)
}
