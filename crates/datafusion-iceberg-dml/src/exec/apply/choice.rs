//! Finds each key's latest event among those that are [held](super::held).
//!
//! A key and a sequence are each reduced to one word, so that they can be divided into parts that
//! fit in a core's cache, and compared there. An integer or a time is its own word. Anything else is
//! hashed, and is compared where it is stored.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, RecordBatch};
use datafusion::arrow::buffer::{BooleanBuffer, ScalarBuffer};
use datafusion::arrow::compute::{cast, concat};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{HashMap, HashSet, Result};

use super::layout::{Rules, Tag};
use super::placeholder::placeholders;
use crate::exec::row_hashes::hashes;
use crate::exec::sieve::Sieve;
use crate::exec::spill::{PartKey, RowOrder};

const SEED: u64 = 7;
const PART_ROWS: usize = 1 << 13;
/// A worker takes its keys in this many passes, each of which reuses the memory of the last.
const PASSES: usize = 4;

/// What it takes to apply an event that is the latest of its key.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Need {
    Nothing,
    Tombstone,
    EarlierEvents,
}

/// A batch of events, with what the choice needs to know of each.
#[derive(Debug)]
pub(super) struct Indexed {
    pub(super) events: RecordBatch,
    /// Those of the keys, for a [`Sieve`].
    pub(super) hashes: Vec<u32>,
    keys: ScalarBuffer<i64>,
    sequences: ScalarBuffer<i64>,
    needs: Vec<Need>,
}

impl Indexed {
    /// About the bytes that it and the choice add to each event.
    pub(super) const ROW_BYTES: usize = 32;

    pub(super) fn new(rules: &Rules, events: RecordBatch) -> Result<Self> {
        let need =
            |tag: &u8| if *tag == Tag::Upsert as u8 { Need::Nothing } else { Need::Tombstone };
        let mut needs = Vec::from_iter(rules.tags_in(&events).iter().map(need));
        let values = events.columns()[..rules.columns.len()].iter();
        for found in values.filter_map(|it| placeholders(it)) {
            found.set_indices().for_each(|row| needs[row] = Need::EarlierEvents);
        }
        let keys = rules.of(&events);
        Ok(Self {
            hashes: Sieve::hashes(&keys, events.num_rows())?,
            keys: words(&keys)?,
            sequences: words(rules.sequence_in(&events))?,
            needs,
            events,
        })
    }
}

fn is_word(columns: &[ArrayRef]) -> bool {
    use DataType::*;
    matches!(columns, [only] if matches!(only.data_type(), Int32 | Int64 | Date32 | Timestamp(..)))
}

fn words(columns: &[ArrayRef]) -> Result<ScalarBuffer<i64>> {
    if is_word(columns) {
        return Ok(cast(&columns[0], &DataType::Int64)?
            .as_primitive::<Int64Type>()
            .values()
            .clone());
    }
    Ok(hashes(columns, columns[0].len(), SEED)?.into_iter().map(u64::cast_signed).collect())
}

#[derive(Clone, Copy)]
struct Event {
    key: i64,
    sequence: i64,
    /// Counted through all batches.
    row: u32,
    need: Need,
}

pub(super) struct Choice {
    pub(super) batches: Vec<Indexed>,
    /// For a key or a sequence whose words are only hashes, the order of all rows by it.
    by_key: Option<RowOrder>,
    by_sequence: Option<RowOrder>,
}

impl Choice {
    pub(super) fn new(rules: &Rules, batches: Vec<Indexed>) -> Result<Self> {
        let order = |of: &dyn Fn(&RecordBatch) -> Vec<ArrayRef>| {
            let all = Vec::from_iter(batches.iter().map(|it| of(&it.events)));
            let Some(first) = all.first().filter(|it| !is_word(it)) else { return Ok(None) };
            let column = |at: usize| concat(&Vec::from_iter(all.iter().map(|it| it[at].as_ref())));
            RowOrder::within(&(0..first.len()).map(column).collect::<Result<Vec<_>, _>>()?)
                .map(Some)
        };
        let by_key = order(&|events| rules.of(events))?;
        let by_sequence = order(&|events| rules.sequence_in(events).to_vec())?;
        Ok(Self { batches, by_key, by_sequence })
    }

    /// Of the keys of one of the `workers`: the events that go to the target as they are, and those
    /// for the general path. The keys that the tombstones have are `known`.
    pub(super) fn choose(
        &self,
        worker: usize,
        workers: usize,
        known: &Sieve,
    ) -> [BooleanBuffer; 2] {
        let rows: usize = self.batches.iter().map(|it| it.needs.len()).sum();
        let mut chosen = [rows; 2].map(BooleanBufferBuilder::new);
        chosen.iter_mut().for_each(|it| it.append_n(rows, false));
        let mut parts = vec![Vec::new(); rows.div_ceil(PART_ROWS * PASSES * workers)];
        let (mut latest, mut seen) = Default::default();
        for pass in worker * PASSES..(worker + 1) * PASSES {
            self.divide(pass, PASSES * workers, known, &mut parts);
            for part in &mut parts {
                self.choose_in(part, &mut latest, &mut seen, &mut chosen);
                part.clear();
            }
        }
        chosen.map(|mut it| it.finish())
    }

    /// Fills `parts` with the events whose keys belong to one of all `passes`.
    fn divide(&self, pass: usize, passes: usize, known: &Sieve, parts: &mut [Vec<Event>]) {
        let (count, mut first, mut rows) = (parts.len(), 0, Vec::new());
        let part_of = |hash: u32| {
            (((u64::from(hash) * (count * passes) as u64) >> 32) as usize)
                .wrapping_sub(pass * count)
        };
        for Indexed { hashes, keys, sequences, needs, .. } in &self.batches {
            // This loop has no branch, which could not be predicted.
            let mut found = 0;
            rows.resize(hashes.len(), 0);
            for (row, hash) in hashes.iter().enumerate() {
                rows[found] = row;
                found += usize::from(part_of(*hash) < count);
            }
            for &row in &rows[..found] {
                let need =
                    if known.may_have(hashes[row]) { Need::EarlierEvents } else { needs[row] };
                let (key, sequence) = (keys[row], sequences[row]);
                parts[part_of(hashes[row])].push(Event {
                    key,
                    sequence,
                    row: (first + row) as u32,
                    need,
                });
            }
            first += hashes.len();
        }
    }

    /// `latest` has each key's latest event, and whether the key is in doubt: it may have a tie, or
    /// share its word with another. `seen` has the keys and sequences of the other events.
    fn choose_in(
        &self,
        part: &[Event],
        latest: &mut HashMap<i64, (Event, bool)>,
        seen: &mut HashSet<(i64, i64)>,
        [direct, general]: &mut [BooleanBufferBuilder; 2],
    ) {
        latest.clear();
        seen.clear();
        for event in part {
            let (best, is_in_doubt) = latest.entry(event.key).or_insert((*event, false));
            if best.row == event.row {
                continue;
            }
            let is_other = |keys: &RowOrder| keys.compare(best.row, event.row).is_ne();
            let is_later = match &self.by_sequence {
                Some(sequences) => sequences.compare(event.row, best.row).is_gt(),
                None => event.sequence > best.sequence,
            };
            let (later, earlier) = if is_later { (*event, *best) } else { (*best, *event) };
            *is_in_doubt |= later.sequence == earlier.sequence
                || !seen.insert((event.key, earlier.sequence))
                || self.by_key.as_ref().is_some_and(is_other);
            *best = later;
        }
        let needs_all =
            |(best, is_in_doubt): &(Event, bool)| *is_in_doubt || best.need == Need::EarlierEvents;
        let mut has_any = false;
        for found @ (best, _) in latest.values() {
            match best.need {
                _ if needs_all(found) => has_any = true,
                Need::Nothing => direct.set_bit(best.row as usize, true),
                _ => general.set_bit(best.row as usize, true),
            }
        }
        if has_any {
            let events = part.iter().filter(|it| latest.get(&it.key).is_some_and(needs_all));
            events.for_each(|it| general.set_bit(it.row as usize, true));
        }
    }
}
