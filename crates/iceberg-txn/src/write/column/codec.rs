//! Compresses pages.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parquet::basic::Compression;
use zstd::zstd_safe::CParameter;

/// Of a column's large pages, one in this many is compressed both ways.
const TRIAL_EVERY: usize = 64;
const LARGE_PAGE_BYTES: usize = 32 << 10;
const SMALL_HASH_LOG: u32 = 7;

thread_local! {
    /// A context is larger than most pages, so a thread's columns share one.
    static ZSTD: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default();
}

/// Whether zstd's level 1 does better on a column if it remembers only the last few matches.
///
/// In numbers and identifiers, older matches are chance, and cost both time and bytes.
#[derive(Debug, Default)]
pub(super) struct Tuning {
    pages: AtomicUsize,
    forgets: AtomicBool,
}

#[derive(Clone, Debug)]
pub(super) enum Codec {
    None,
    Zstd(i32),
    TunedZstd(Arc<Tuning>),
    Snappy,
    Gzip(u32),
}

impl Codec {
    pub(super) fn new(compression: Compression) -> Option<Self> {
        Some(match compression {
            Compression::UNCOMPRESSED => Self::None,
            Compression::ZSTD(level) if level.compression_level() == 1 => {
                Self::TunedZstd(Arc::default())
            }
            Compression::ZSTD(level) => Self::Zstd(level.compression_level()),
            Compression::SNAPPY => Self::Snappy,
            Compression::GZIP(level) => Self::Gzip(level.compression_level()),
            _ => return None,
        })
    }

    pub(super) fn compress(&self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::None => Ok(bytes.to_vec()),
            Self::Zstd(level) => zstd(bytes, *level, 0),
            Self::TunedZstd(tuning) => tuning.compress(bytes),
            Self::Snappy => Ok(snap::raw::Encoder::new().compress_vec(bytes)?),
            Self::Gzip(level) => {
                let level = flate2::Compression::new(*level);
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
                encoder.write_all(bytes)?;
                encoder.finish()
            }
        }
    }
}

impl Tuning {
    fn compress(&self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let is_large = bytes.len() >= LARGE_PAGE_BYTES;
        if !is_large || !self.pages.fetch_add(1, Relaxed).is_multiple_of(TRIAL_EVERY) {
            let forgets = is_large && self.forgets.load(Relaxed);
            return zstd(bytes, 1, if forgets { SMALL_HASH_LOG } else { 0 });
        }
        let (usual, forgetful) = (zstd(bytes, 1, 0)?, zstd(bytes, 1, SMALL_HASH_LOG)?);
        let forgets = forgetful.len() < usual.len();
        self.forgets.store(forgets, Relaxed);
        Ok(if forgets { forgetful } else { usual })
    }
}

/// A `hash_log` of 0 is the level's own.
fn zstd(bytes: &[u8], level: i32, hash_log: u32) -> io::Result<Vec<u8>> {
    ZSTD.with_borrow_mut(|zstd| {
        zstd.set_compression_level(level)?;
        zstd.set_parameter(CParameter::HashLog(hash_log))?;
        zstd.compress(bytes)
    })
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn a_column_keeps_the_setting_that_makes_it_smaller() {
        let random = &mut StdRng::seed_from_u64(1);
        let words: Vec<[u8; 16]> = (0..500).map(|_| random.random()).collect();
        let text = (0..20_000).flat_map(|_| *words.choose(random).unwrap()).collect();
        let emails =
            (0..20_000).map(|_| format!("user{:09}@example.com", random.random::<u32>() / 5));
        let emails = emails.collect::<String>().into_bytes();
        for (page, forgets) in [(text, false), (emails, true)] {
            let tuning = Tuning::default();
            tuning.compress(&page).unwrap();
            let (tuned, usual) = (tuning.compress(&page).unwrap(), zstd(&page, 1, 0).unwrap());
            assert_eq!(zstd::decode_all(&tuned[..]).unwrap(), page);
            assert_eq!(tuned.len().cmp(&usual.len()), false.cmp(&forgets));
        }
    }
}
