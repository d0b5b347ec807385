//! Finds the rows that a rewritten file has carried over from its original.
//!
//! The rows of the two files are lined up, and then compared one column at a time. Rows keep their
//! order in most rewrites, and move only by the rows deleted before them. The pages that the files
//! have in common show by how much.

use arrow::array::{Array, ArrayRef, make_comparator};
use arrow::compute::SortOptions;
use iceberg::metadata_columns::is_metadata_field;
use iceberg::spec::NestedFieldRef;
use roaring::RoaringBitmap;

use super::live;
use super::same_bytes::{Run, SameBytes, same_bytes};
use crate::error::{Context, Error, Result};
use crate::scan::read::{FileReader, runs};

/// The live rows of `old` and of `new` that were not found in the other, with the same `fields`.
pub(super) fn not_carried_over(
    old: &FileReader,
    new: &FileReader,
    fields: &[NestedFieldRef],
    batch_size: usize,
) -> Result<(RoaringBitmap, RoaringBitmap)> {
    let mut columns = Vec::new();
    for field in fields {
        // The same bytes of a lineage column mean other values in another file.
        let is_stored = !is_metadata_field(field.id);
        let leaves = is_stored.then(|| same_bytes(&old.file, &new.file, field.id)).transpose();
        columns.push((field, leaves.within(new.task.entry.path())?.flatten().unwrap_or_default()));
    }
    let anchor = columns.iter().flat_map(|(_, leaves)| leaves).max_by_key(|leaf| leaf.bytes);
    let anchors = anchor.map_or(&[][..], |leaf| &leaf.runs);
    let lineup = Lineup::new(anchors, old.file.rows(), new.file.rows());

    let (old_live, new_live) = (live(old)?, live(new)?);
    let lined_up = lineup.old_rows();
    let mut equal = (&lined_up & &old_live) - lineup.to_old(new.deleted()?);
    for (field, leaves) in columns {
        let known = leaves.iter().map(|leaf| lineup.agreeing_with(leaf)).reduce(|a, b| a & b);
        let unknown = &equal - known.unwrap_or_default();
        if !unknown.is_empty() {
            equal -= differing((old, new), field, &unknown, &lineup, batch_size)?;
        }
    }
    let carried = lineup.new_rows() - RoaringBitmap::from_iter(lineup.to_new(&(lined_up - &equal)));
    Ok((old_live - equal, new_live - carried))
}

/// The rows of the old file that face a row of the new one. Both ascend.
struct Lineup(Vec<Run>);

impl Lineup {
    /// Lines the rows after each of `anchors` up as that one is, as far as both files have any.
    fn new(anchors: &[Run], old_rows: u32, new_rows: u32) -> Self {
        let (mut all, mut open) = (Vec::new(), Run { old: 0..0, new: 0 });
        let close = |open: &Run, old_end: u32, new_end: u32| {
            let rows = (old_end - open.old.start).min(new_end - open.new);
            Run { old: open.old.start..open.old.start + rows, new: open.new }
        };
        for anchor in anchors {
            if anchor.shift() != open.shift() {
                all.push(close(&open, anchor.old.start, anchor.new));
                open = anchor.clone();
            }
        }
        all.push(close(&open, old_rows, new_rows));
        Self(all)
    }

    fn old_rows(&self) -> RoaringBitmap {
        bitmap(self.0.iter().map(|run| run.old.clone()))
    }

    fn new_rows(&self) -> RoaringBitmap {
        bitmap(self.0.iter().map(|run| run.new..run.new + run.old.len() as u32))
    }

    fn to_new<'a>(&'a self, old: &'a RoaringBitmap) -> impl Iterator<Item = u32> + 'a {
        let moved =
            |run: &'a Run| old.range(run.old.clone()).map(|it| it - run.old.start + run.new);
        self.0.iter().flat_map(moved)
    }

    fn to_old(&self, new: &RoaringBitmap) -> RoaringBitmap {
        let mut old = RoaringBitmap::new();
        for run in &self.0 {
            let rows = new.range(run.new..run.new + run.old.len() as u32);
            old.extend(rows.map(|it| it - run.new + run.old.start));
        }
        old
    }

    /// The old rows that have the same bytes in `leaf` as the rows that they face.
    fn agreeing_with(&self, leaf: &SameBytes) -> RoaringBitmap {
        bitmap(leaf.runs.iter().flat_map(|same| {
            let first = self.0.partition_point(|run| run.old.end <= same.old.start);
            let overlapping = self.0[first..].iter().take_while(|run| run.old.start < same.old.end);
            let agreeing = overlapping.filter(|run| run.shift() == same.shift());
            agreeing.map(|run| run.old.start.max(same.old.start)..run.old.end.min(same.old.end))
        }))
    }
}

fn bitmap(ranges: impl Iterator<Item = std::ops::Range<u32>>) -> RoaringBitmap {
    let mut all = RoaringBitmap::new();
    for range in ranges {
        all.insert_range(range);
    }
    all
}

/// The `positions` of the old file at which `field` differs from the row that they face.
fn differing(
    (old, new): (&FileReader, &FileReader),
    field: &NestedFieldRef,
    positions: &RoaringBitmap,
    lineup: &Lineup,
    batch_size: usize,
) -> Result<RoaringBitmap> {
    let fields = std::slice::from_ref(field);
    let mut others = new.read(fields, runs(lineup.to_new(positions)), batch_size)?;
    let (mut found, mut waiting) = (RoaringBitmap::new(), None::<ArrayRef>);
    for rows in old.take(fields, positions, batch_size)? {
        let (rows, mut done) = (rows?, 0);
        while done < rows.positions.len() {
            let facing = match waiting.take().filter(|it| !it.is_empty()) {
                Some(facing) => facing,
                None => {
                    let ended = || Error::invalid("fewer rows than the footer says");
                    others.next().ok_or_else(ended)??.batch.remove_column(0)
                }
            };
            let count = facing.len().min(rows.positions.len() - done);
            let (left, right) = (rows.batch.column(0).slice(done, count), facing.slice(0, count));
            if left.as_ref() != right.as_ref() {
                let compare = make_comparator(&left, &right, SortOptions::default())?;
                let unequal = (0..count).filter(|row| compare(*row, *row).is_ne());
                found.extend(unequal.map(|row| rows.positions.value(done + row)));
            }
            waiting = Some(facing.slice(count, facing.len() - count));
            done += count;
        }
    }
    Ok(found)
}
