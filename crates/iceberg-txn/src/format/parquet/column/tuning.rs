//! Tunes how hard zstd's level 1 searches for matches, for each column.
//!
//! In numbers and identifiers, distant or short matches are coincidences, which cost both time and
//! bytes. So a few trial pages are also compressed with a cheaper search, and the winner is used
//! until the next trial. It may be [no search at all](super::strided).

use std::cell::RefCell;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use zstd::zstd_safe::{CParameter, ParamSwitch};

use super::strided;

/// One in this many of a column's large pages is a trial.
const TRIAL_EVERY: usize = 64;
/// These pages are trials too, or one page would decide for all of a small write.
const EARLY_TRIALS: [usize; 2] = [3, 15];
const LARGE_PAGE_BYTES: usize = 32 << 10;
/// The sample on which the cheap searches are compared. It can be small, since they remember only
/// the last few matches.
const SAMPLE_BYTES: usize = 16 << 10;
/// How large a frame made without a search may be, in percent of the best search's.
const STRIDED_PERCENT: usize = 104;

/// The candidates, starting with level 1's own search. A faster one has a lower price, so it can
/// win with slightly more bytes.
///
/// Each still finds a value that repeats nearby, which limits the cost of an outdated choice.
const SEARCHES: [Search; 5] = [
    Search::of_level(1),
    Search::forgetful(1, 99),
    Search::forgetful(2, 98),
    Search::forgetful(3, 97),
    Search::forgetful(4, 96),
];

thread_local! {
    /// A compression context is larger than most pages, so a thread's columns share one.
    static ZSTD: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default();
}

#[derive(Clone, Copy)]
pub(super) struct Search {
    level: i32,
    /// If set, zstd uses a very small hash table, and advances by this many bytes at a time.
    step: Option<u32>,
    /// The cost of each output byte in a trial, in percent of level 1's.
    price: usize,
}

impl Search {
    pub(super) const fn of_level(level: i32) -> Self {
        Self { level, step: None, price: 100 }
    }

    const fn forgetful(step: u32, price: usize) -> Self {
        Self { level: 1, step: Some(step), price }
    }

    fn cost(self, compressed: &[u8]) -> usize {
        compressed.len() * self.price
    }

    pub(super) fn compress(self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        // Zero selects the level's default. With a step, zstd would not compress literals unless
        // told to.
        let (hash_log, min_match, step, literals) = match self.step {
            None => (0, 0, 0, ParamSwitch::Auto),
            Some(step) => (7, 7, step, ParamSwitch::Enable),
        };
        ZSTD.with_borrow_mut(|zstd| {
            zstd.set_compression_level(self.level)?;
            zstd.set_parameter(CParameter::HashLog(hash_log))?;
            zstd.set_parameter(CParameter::MinMatch(min_match))?;
            zstd.set_parameter(CParameter::TargetLength(step))?;
            zstd.set_parameter(CParameter::LiteralCompressionMode(literals))?;
            zstd.compress(bytes)
        })
    }
}

/// The tuning state for one column's plain pages, shared by all the files of a write.
#[derive(Debug, Default)]
pub(super) struct Tuning {
    pages: AtomicUsize,
    /// An index into [`SEARCHES`].
    chosen: AtomicUsize,
    /// Set once a page has needed the full search. That ends the trials, since such a page may come
    /// again at any time.
    repeats_far: AtomicBool,
    /// Set if the last trial needed no search.
    strided: Mutex<Option<Strided>>,
}

/// What a page must be like to need no search.
#[derive(Clone, Copy, Debug)]
struct Strided {
    varying_bytes: usize,
    /// The most that its frame may take for each KiB.
    bytes_per_kib: usize,
}

impl Strided {
    fn compress(self, page: &[u8]) -> Option<Vec<u8>> {
        let varying = strided::varying_bytes(page).filter(|it| *it == self.varying_bytes)?;
        let frame = strided::compress(page, varying);
        (frame.len() * 1024 / page.len() <= self.bytes_per_kib).then_some(frame)
    }
}

impl Tuning {
    pub(super) fn compress(&self, page: &[u8]) -> io::Result<Vec<u8>> {
        if page.len() < LARGE_PAGE_BYTES || self.repeats_far.load(Relaxed) {
            return SEARCHES[0].compress(page);
        }
        let nth = self.pages.fetch_add(1, Relaxed);
        if !nth.is_multiple_of(TRIAL_EVERY) && !EARLY_TRIALS.contains(&nth) {
            let strided = *self.strided.lock();
            let frame = strided.and_then(|it| it.compress(page));
            return frame.map_or_else(|| SEARCHES[self.chosen.load(Relaxed)].compress(page), Ok);
        }
        // Sample the end, since a page starts with its definition levels.
        let rival = cheapest_forgetful(&page[page.len() - SAMPLE_BYTES..])?;
        let (usual, forgetful) = (SEARCHES[0].compress(page)?, SEARCHES[rival].compress(page)?);
        let forgets = SEARCHES[rival].cost(&forgetful) < SEARCHES[0].cost(&usual);
        self.chosen.store(if forgets { rival } else { 0 }, Relaxed);
        self.repeats_far.fetch_or(forgetful.len() > usual.len() + usual.len() / 8, Relaxed);
        let best = if forgets { forgetful } else { usual };
        let bytes_per_kib = best.len() * STRIDED_PERCENT / 100 * 1024 / page.len();
        let strided = strided::varying_bytes(page);
        let strided = strided.map(|varying_bytes| Strided { varying_bytes, bytes_per_kib });
        let frame = strided.and_then(|it| it.compress(page));
        *self.strided.lock() = strided.filter(|_| frame.is_some());
        Ok(frame.unwrap_or(best))
    }
}

fn cheapest_forgetful(sample: &[u8]) -> io::Result<usize> {
    let mut best = (usize::MAX, 0);
    for (nth, search) in SEARCHES.iter().enumerate().skip(1) {
        best = best.min((search.cost(&search.compress(sample)?), nth));
    }
    Ok(best.1)
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn texts(text: impl FnMut() -> String) -> Vec<u8> {
        let plain = |text: String| [&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat();
        std::iter::repeat_with(text).take(20_000).flat_map(plain).collect()
    }

    /// The size of each page, in percent of level 1's.
    fn percents(pages: &[&Vec<u8>]) -> Vec<usize> {
        let tuning = Tuning::default();
        let percent = |page: &&Vec<u8>| {
            let tuned = tuning.compress(page).unwrap();
            assert_eq!(zstd::decode_all(&tuned[..]).unwrap(), **page);
            tuned.len() * 100 / zstd::bulk::compress(page, 1).unwrap().len()
        };
        pages.iter().map(percent).collect()
    }

    #[test]
    fn a_column_is_searched_only_as_far_as_pays() {
        let random = &mut StdRng::seed_from_u64(1);
        let emails = texts(|| format!("user{:09}@example.com", random.random::<u32>() / 5));
        assert!(percents(&[&emails; 2]).iter().all(|percent| *percent < 90));

        let words = Vec::from_iter((0..2000).map(|_| format!("{:032x}", random.random::<u128>())));
        let far = texts(|| words.choose(random).unwrap().clone());
        assert_eq!(percents(&[&far, &emails, &emails, &emails, &far]), [100; 5]);
        assert_eq!(percents(&[&emails, &far, &far, &far, &far])[3..], [100; 2]);

        let digests = texts(|| format!("{:032x}", random.random::<u128>()));
        let mut near = words.iter().cycle().flat_map(|word| [word; 10]).take(20_000);
        let near = texts(|| near.next().unwrap().clone());
        let found = percents(&[&digests, &digests, &near]);
        assert!(found[1] <= 104 && found[2] <= 125, "{found:?}");
    }

    #[test]
    fn numbers_go_without_a_search_only_while_that_costs_few_bytes() {
        let random = &mut StdRng::seed_from_u64(1);
        let page = |value: &mut dyn FnMut(u64) -> u64| -> Vec<u8> {
            (0..20_000).flat_map(|n| value(n).to_le_bytes()).collect()
        };
        let ids = page(&mut |_| random.random_range(0..16_000_000));
        let tuning = Tuning::default();
        for _ in 0..2 {
            assert_eq!(tuning.compress(&ids).unwrap(), strided::compress(&ids, 3));
        }
        let (ascending, repeated) = (page(&mut |n| n * 3), page(&mut |n| n / 10 * 99_991));
        for later in [&ascending, &repeated] {
            assert!(tuning.compress(later).unwrap().len() < strided::compress(later, 3).len());
        }
    }
}
