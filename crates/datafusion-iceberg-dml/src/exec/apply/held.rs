//! A shortcut for the usual batch: SCD type 1, the sequence in the table, and all of it in memory.
//!
//! Of most keys only the latest event matters, and it goes to the target as it is. So the events
//! stay in the batches that they came in, and only their keys and sequences are divided and sorted.
//! A key with anything more to it takes the general path.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, UInt8Array, UInt32Array,
};
use datafusion::arrow::compute::{concat_batches, filter_record_batch};
use datafusion::arrow::datatypes::{UInt8Type, UInt32Type};
use datafusion::common::Result;
use futures::future::try_join_all;

use super::events::Events;
use super::layout::{Rules, Tag};
use super::placeholder::placeholders;
use super::spool::{PARTS, divide};
use crate::exec::memory::{Share, batch_size_of};
use crate::exec::sieve::Sieve;
use crate::exec::spill::{PartKey, RowOrder, each_group};
use crate::threads::spawn_thread;

/// Keeps the rows' numbers, and the text of one part's keys, within 32 bits.
const MAX_BYTES: usize = 1 << 30;

/// What it takes to apply an event that is the latest of its key.
const ITS_ROW: u8 = 0;
const A_TOMBSTONE: u8 = 1;
const EARLIER_EVENTS: u8 = 2;

#[derive(Debug)]
pub(super) struct Held {
    /// The events, each batch with the number of its first row.
    batches: Vec<(u32, RecordBatch)>,
    rows: u32,
    /// For each part: the keys, the sequence, the hash, the need and the number of its events.
    outlines: Vec<Vec<RecordBatch>>,
    bytes: usize,
    memory: Share,
}

/// The keys and sequences of a batch, by part. Its rows are numbered from 0.
pub(super) struct Outline(Vec<(usize, RecordBatch)>);

impl Outline {
    pub(super) fn of(
        rules: &Rules,
        rows: &RecordBatch,
        tags: &[u8],
        hashes: &[u32],
    ) -> Result<Self> {
        let need = |tag: &u8| if *tag == Tag::Upsert as u8 { ITS_ROW } else { A_TOMBSTONE };
        let mut needs = Vec::from_iter(tags.iter().map(need));
        for found in rows.columns()[..rules.columns.len()].iter().filter_map(|it| placeholders(it))
        {
            found.set_indices().for_each(|row| needs[row] = EARLIER_EVENTS);
        }
        let own: [ArrayRef; 3] = [
            Arc::new(UInt32Array::from(hashes.to_vec())),
            Arc::new(UInt8Array::from(needs)),
            Arc::new(UInt32Array::from_iter_values(0..tags.len() as u32)),
        ];
        let columns = [&rules.of(rows)[..], rules.sequence_in(rows), &own].concat();
        let outline =
            RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|it| ("", it, true)))?;
        divide(&outline, hashes.iter().copied().map(Some)).map(Self)
    }
}

impl Held {
    pub(super) fn new(memory: Share) -> Self {
        let (outlines, memory) = (vec![Vec::new(); PARTS], memory.at_most(MAX_BYTES));
        Self { batches: Vec::new(), rows: 0, outlines, bytes: 0, memory }
    }

    /// Returns whether all events so far fit in memory.
    pub(super) fn add(&mut self, events: RecordBatch, Outline(parts): Outline) -> Result<bool> {
        self.bytes += batch_size_of(&events);
        for (nth, outline) in parts {
            self.bytes += batch_size_of(&outline);
            let (schema, mut columns, _) = outline.into_parts();
            let numbers = columns.pop().map(|it| it.as_primitive::<UInt32Type>().clone());
            columns.extend(
                numbers.map(|it| Arc::new(it.unary::<_, UInt32Type>(|row| row + self.rows)) as _),
            );
            self.outlines[nth].push(RecordBatch::try_new(schema, columns)?);
        }
        let first = self.rows;
        self.rows += events.num_rows() as u32;
        self.batches.push((first, events));
        Ok(self.memory.try_resize(self.bytes))
    }

    pub(super) fn batches(&self) -> impl Iterator<Item = &RecordBatch> {
        self.batches.iter().map(|(_, events)| events)
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn into_batches(self) -> impl Iterator<Item = RecordBatch> {
        self.batches.into_iter().map(|(_, events)| events)
    }

    /// Whether [`thin`](Self::thin) has run, which it can only once.
    pub(super) fn is_thinned(&self) -> bool {
        self.outlines.is_empty()
    }

    /// Keeps only the events that go to the target as they are. Those that need more move to the
    /// spool of `all`, and those that a later one replaces are dropped. The keys that the tombstones
    /// have are `known`.
    pub(super) async fn thin(
        mut self,
        all: &Arc<Events>,
        known: &Arc<Sieve>,
        workers: usize,
    ) -> Result<Self> {
        let threads = deal(std::mem::take(&mut self.outlines), workers).map(|parts| {
            let (known, keys) = (Arc::clone(known), all.rules.keys.len());
            spawn_thread(async move {
                let mut chosen = Chosen::default();
                for part in parts.into_iter().filter(|it| !it.is_empty()) {
                    chosen.add(&concat_batches(part[0].schema_ref(), &part)?, keys, &known)?;
                    tokio::task::consume_budget().await;
                }
                Ok(chosen)
            })
        });
        let chosen = try_join_all(Vec::from_iter(threads)).await?;
        let mask = |list: fn(&Chosen) -> &Vec<u32>| {
            let mut mask = BooleanBufferBuilder::new(self.rows as usize);
            mask.append_n(self.rows as usize, false);
            chosen.iter().flat_map(list).for_each(|row| mask.set_bit(*row as usize, true));
            BooleanArray::from(mask.finish())
        };
        let masks = [mask(|it| &it.direct), mask(|it| &it.general)];
        let threads = deal(std::mem::take(&mut self.batches), workers).map(|batches| {
            let (all, masks) = (Arc::clone(all), masks.clone());
            spawn_thread(async move {
                let mut kept = Vec::new();
                for (first, events) in batches {
                    let [direct, general] = masks.each_ref().map(|mask| {
                        filter_record_batch(&events, &mask.slice(first as usize, events.num_rows()))
                    });
                    all.spool.add_events(&all.rules, &general?)?;
                    kept.extend(Some((first, direct?)).filter(|(_, it)| it.num_rows() > 0));
                    tokio::task::consume_budget().await;
                }
                Ok(kept)
            })
        });
        self.batches = try_join_all(Vec::from_iter(threads)).await?.concat();
        self.bytes = self.batches().map(batch_size_of).sum::<usize>().min(self.bytes);
        self.memory.try_resize(self.bytes);
        Ok(self)
    }
}

/// Divides `items` evenly among `count` lists.
fn deal<T>(items: Vec<T>, count: usize) -> impl Iterator<Item = Vec<T>> {
    let mut lists = Vec::from_iter(std::iter::repeat_with(Vec::new).take(count));
    items.into_iter().enumerate().for_each(|(nth, item)| lists[nth % count].push(item));
    lists.into_iter().filter(|it| !it.is_empty())
}

/// The numbers of the events that matter.
#[derive(Default)]
struct Chosen {
    direct: Vec<u32>,
    general: Vec<u32>,
}

impl Chosen {
    fn add(&mut self, outline: &RecordBatch, keys: usize, known: &Sieve) -> Result<()> {
        let (keys, rest) = outline.columns().split_at(keys);
        let (sequence, own) = rest.split_at(rest.len() - 3);
        let [hashes, numbers] = [0, 2].map(|at| own[at].as_primitive::<UInt32Type>().values());
        let (needs, order) =
            (own[1].as_primitive::<UInt8Type>().values(), RowOrder::within(sequence)?);
        each_group(keys, outline.num_rows(), |rows| {
            // A sort must compare any two rows that end up side by side.
            let mut has_tie = false;
            rows.sort_unstable_by(|a, b| {
                let order = order.compare(*a, *b);
                has_tie |= order.is_eq();
                order
            });
            let latest = rows[rows.len() - 1] as usize;
            if has_tie || needs[latest] == EARLIER_EVENTS || known.may_have(hashes[latest]) {
                self.general.extend(rows.iter().map(|row| numbers[*row as usize]));
            } else if needs[latest] == A_TOMBSTONE {
                self.general.push(numbers[latest]);
            } else {
                self.direct.push(numbers[latest]);
            }
            Ok(())
        })
    }
}
