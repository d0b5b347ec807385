//! Collects the requests to object stores, for `--object-store-profiling`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

use clap::ValueEnum;

/// The log's target for them. A message is `METHOD MICROSECONDS BYTES URL`.
pub(crate) const TARGET: &str = "iceberg_txn::requests";

static REQUESTS: Mutex<Vec<String>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Profiling {
    Disabled,
    /// The count, time and bytes of each kind of request
    Summary,
    /// Also each request
    Trace,
}

pub(crate) fn note(message: String) {
    REQUESTS.lock().unwrap_or_else(PoisonError::into_inner).push(message);
}

/// Prints the requests since the last call.
pub(crate) fn report(profiling: Profiling, output: &mut dyn Write) -> io::Result<()> {
    let requests = std::mem::take(&mut *REQUESTS.lock().unwrap_or_else(PoisonError::into_inner));
    let mut totals = BTreeMap::<_, [u64; 3]>::new();
    for request in &requests {
        let [method, micros, bytes, url] = Vec::from_iter(request.splitn(4, ' '))[..] else {
            continue;
        };
        let [micros, bytes] = [micros, bytes].map(|it| it.parse::<u64>().unwrap_or_default());
        if profiling == Profiling::Trace {
            writeln!(output, "{method} {url}: {:.3} seconds, {bytes} bytes", micros as f64 / 1e6)?;
        }
        let total = totals.entry(method).or_default();
        *total = [total[0] + 1, total[1] + micros, total[2] + bytes];
    }
    totals.into_iter().try_for_each(|(method, [count, micros, bytes])| {
        let seconds = micros as f64 / 1e6;
        writeln!(output, "{count} {method} request(s): {seconds:.3} seconds, {bytes} bytes")
    })
}
