//! Remembers which batches of an application are in a table.
//!
//! They are listed in a table property, as in `0-41,43`, so they outlast their snapshots.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use iceberg::TableUpdate;

use crate::error::{Error, ErrorKind, Result};
use crate::table::Table;

/// How the keys of the table properties that list committed batches start.
pub const BATCH_PROPERTY_PREFIX: &str = "committed-batches.";
/// Beyond this the lowest are forgotten, which `?-N` records.
const MAX_RANGES: usize = 1000;

#[derive(Debug, Default, PartialEq)]
struct Batches {
    forgotten_up_to: Option<u64>,
    /// Ascending, with gaps between them.
    ranges: Vec<RangeInclusive<u64>>,
}

impl Batches {
    fn of(table: &Table, application: &str) -> Result<Self> {
        let key = format!("{BATCH_PROPERTY_PREFIX}{application}");
        let parse = |text| Self::parse(text).ok_or_else(|| table.properties().bad(&key));
        table.properties().text(&key).map_or(Ok(Self::default()), parse)
    }

    fn parse(text: &str) -> Option<Self> {
        let mut batches = Self::default();
        for item in text.split(',').map(str::trim) {
            match item.split_once('-').unwrap_or((item, item)) {
                ("?", last) => batches.forgotten_up_to = Some(last.parse().ok()?),
                (first, last) => batches.ranges.push(first.parse().ok()?..=last.parse().ok()?),
            }
        }
        Some(batches)
    }

    fn contains(&self, number: u64) -> Result<bool> {
        if self.forgotten_up_to.is_some_and(|last| number <= last) {
            return Err(Error::invalid(format!(
                "cannot tell if batch {number} is committed: only the last {MAX_RANGES} runs of \
                 consecutive numbers are kept"
            )));
        }
        Ok(self.ranges.iter().any(|range| range.contains(&number)))
    }

    fn with(mut self, number: u64) -> String {
        self.ranges.push(number..=number);
        self.ranges.sort_by_key(|range| *range.start());
        self.ranges.dedup_by(|next, last| {
            let joins = *next.start() <= last.end().saturating_add(1);
            if joins {
                *last = *last.start()..=*next.end().max(last.end());
            }
            joins
        });
        let excess = self.ranges.len().saturating_sub(MAX_RANGES);
        let forgotten = self.ranges.drain(..excess).map(|range| *range.end()).max();
        let forgotten = forgotten.max(self.forgotten_up_to).map(|last| format!("?-{last}"));
        let ranges = self.ranges.iter().map(|range| match range.start() == range.end() {
            true => range.start().to_string(),
            false => format!("{}-{}", range.start(), range.end()),
        });
        forgotten.into_iter().chain(ranges).collect::<Vec<_>>().join(",")
    }
}

impl Table {
    /// Whether an operation [with this batch](crate::Operation::with_batch) was ever committed.
    pub fn has_batch(&self, application: &str, number: u64) -> Result<bool> {
        Batches::of(self, application)?.contains(number)
    }
}

pub(super) fn record(table: &Table, (application, number): &(String, u64)) -> Result<TableUpdate> {
    let batches = Batches::of(table, application)?;
    if batches.contains(*number)? {
        let message = format!("batch {number} of {application} is already committed");
        return Err(Error::new(ErrorKind::AlreadyCommitted, message));
    }
    let updates =
        HashMap::from([(format!("{BATCH_PROPERTY_PREFIX}{application}"), batches.with(*number))]);
    Ok(TableUpdate::SetProperties { updates })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(numbers: impl IntoIterator<Item = u64>) -> String {
        let add = |text: String, number| Batches::parse(&text).unwrap_or_default().with(number);
        numbers.into_iter().fold(String::new(), add)
    }

    #[test]
    fn numbers_in_any_order_join_into_ranges() {
        assert_eq!(after([5, 1, 3, 2, u64::MAX]), format!("1-3,5,{}", u64::MAX));
    }

    #[test]
    fn a_forgotten_number_is_neither_skipped_nor_run() {
        let batches = Batches::parse(&after((0..1002).map(|n| n * 2))).unwrap();
        assert!(batches.contains(1).is_err() && batches.contains(2).is_err());
        assert!(!batches.contains(3).unwrap() && batches.contains(4).unwrap());
    }
}
