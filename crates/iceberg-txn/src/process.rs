//! Process-wide values that a forked child makes anew.
//!
//! `fork` copies memory but only the calling thread. A child that used its parent's runtime, thread
//! pool or connections would wait for threads that it does not have, or write to a shared socket.

use std::sync::OnceLock;

/// A lazy static with one value for each process. A child never drops its parent's value.
pub(crate) struct PerProcess<T> {
    make: fn() -> T,
    first: OnceLock<Box<Generation<T>>>,
}

struct Generation<T> {
    process: u32,
    value: OnceLock<T>,
    child: OnceLock<Box<Generation<T>>>,
}

impl<T> PerProcess<T> {
    pub(crate) const fn new(make: fn() -> T) -> Self {
        Self { make, first: OnceLock::new() }
    }

    pub(crate) fn get(&self) -> &T {
        self.of(std::process::id())
    }

    fn of(&self, process: u32) -> &T {
        let new =
            || Box::new(Generation { process, value: OnceLock::new(), child: OnceLock::new() });
        let mut latest = self.first.get_or_init(new);
        // Only the last generation can be ours: an ancestor that has ended may have had our id.
        while latest.process != process || latest.child.get().is_some() {
            latest = latest.child.get_or_init(new);
        }
        latest.value.get_or_init(self.make)
    }
}

/// The threads that encode columns and rewrite delete files, one for each core.
pub(crate) fn thread_pool() -> crate::error::Result<&'static rayon::ThreadPool> {
    static POOL: PerProcess<Result<rayon::ThreadPool, rayon::ThreadPoolBuildError>> =
        PerProcess::new(|| {
            rayon::ThreadPoolBuilder::new().thread_name(|_| "iceberg-encode".into()).build()
        });
    POOL.get().as_ref().map_err(|error| std::io::Error::other(error.to_string()).into())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use super::*;

    #[test]
    fn each_descendant_gets_a_new_value_even_with_the_id_of_an_ancestor() {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let value = PerProcess::new(|| MADE.fetch_add(1, Relaxed));
        assert_eq!([7, 7, 8, 8, 7, 7].map(|process| *value.of(process)), [0, 0, 1, 1, 2, 2]);
    }
}
