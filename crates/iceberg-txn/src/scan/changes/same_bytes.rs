//! Finds the pages, or whole column chunks, that two Parquet files have in common.

use std::collections::HashMap;
use std::mem::discriminant;
use std::ops::Range;

use parquet::file::reader::ChunkReader;

use crate::error::Result;
use crate::format::parquet::column::is_plain_page;
use crate::io::storage::OpenFile;
use crate::scan::read::ParquetFile;
use crate::spec::types::same_layout;

const COMPARED_AT_ONCE: u64 = 256 << 10;

/// Consecutive rows of the old file, and where they start in the new one.
#[derive(Clone, Debug)]
pub(super) struct Run {
    pub(super) old: Range<u32>,
    pub(super) new: u32,
}

impl Run {
    pub(super) fn shift(&self) -> i64 {
        i64::from(self.new) - i64::from(self.old.start)
    }
}

/// The rows of one leaf column that are stored identically, in the order of both files.
#[derive(Default)]
pub(super) struct SameBytes {
    pub(super) runs: Vec<Run>,
    pub(super) bytes: u64,
}

/// A page, or a chunk that has no offset index.
struct Unit {
    rows: Range<u32>,
    bytes: Range<u64>,
    /// Where the chunk's dictionary is. It is empty if there is none, or if `bytes` include it.
    dictionary: Range<u64>,
    group: usize,
}

impl Unit {
    fn size(&self) -> (usize, u64) {
        (self.rows.len(), self.bytes.end - self.bytes.start)
    }
}

/// What is identical in each leaf of the column `id`. `None` unless both files store the column,
/// and in the same way.
pub(super) fn same_bytes(
    old: &ParquetFile,
    new: &ParquetFile,
    id: i32,
) -> Result<Option<Vec<SameBytes>>> {
    let schemas = [old, new].map(|file| file.metadata().file_metadata().schema_descr());
    let (Some(old_root), Some(new_root)) = (old.root(id), new.root(id)) else { return Ok(None) };
    let types = [(schemas[0], old_root), (schemas[1], new_root)];
    let types = types.map(|(schema, root)| schema.root_schema().get_fields().get(root));
    if !types[0].zip(types[1]).is_some_and(|(old, new)| same_layout(old, new)) {
        return Ok(None);
    }
    let leaves = old.leaves(old_root).zip(new.leaves(new_root));
    leaves.map(|leaves| of_leaf(old, new, leaves)).collect::<Result<_>>().map(Some)
}

fn of_leaf(old: &ParquetFile, new: &ParquetFile, leaves: (usize, usize)) -> Result<SameBytes> {
    let inputs = (old.input.whole(), new.input.whole());
    let mut by_size: HashMap<(usize, u64), Vec<Unit>> = HashMap::new();
    for unit in units(new, leaves.1) {
        by_size.entry(unit.size()).or_default().push(unit);
    }
    let codec = |file: &ParquetFile, unit: &Unit, leaf| {
        discriminant(&file.metadata().row_group(unit.group).column(leaf).compression())
    };
    let (mut same, mut dictionaries) = (SameBytes::default(), HashMap::new());
    for unit in units(old, leaves.0) {
        let (shift, from) =
            same.runs.last().map_or((0, 0), |run| (run.shift(), run.new + run.old.len() as u32));
        // Of the units of this size, try only the one nearest to where the rows are expected.
        let (alike, expected) = (by_size.get(&unit.size()), i64::from(unit.rows.start) + shift);
        let alike =
            alike.map_or(&[][..], |all| &all[all.partition_point(|it| it.rows.start < from)..]);
        let next = alike.partition_point(|it| i64::from(it.rows.start) < expected);
        let around = alike.iter().skip(next.saturating_sub(1)).take(2);
        let Some(other) = around.min_by_key(|it| expected.abs_diff(it.rows.start.into())) else {
            continue;
        };
        if codec(old, &unit, leaves.0) != codec(new, other, leaves.1)
            || !are_equal(&inputs, &unit.bytes, &other.bytes)?
        {
            continue;
        }
        let groups = (unit.group, other.group);
        let has_same_dictionary = match dictionaries.get(&groups) {
            Some(known) => *known,
            None => are_equal(&inputs, &unit.dictionary, &other.dictionary)?,
        };
        dictionaries.insert(groups, has_same_dictionary);
        if has_same_dictionary || is_plain_page(&inputs.0, &unit.bytes)? {
            same.bytes += unit.size().1;
            same.runs.push(Run { old: unit.rows, new: other.rows.start });
        }
    }
    Ok(same)
}

fn units(file: &ParquetFile, leaf: usize) -> Vec<Unit> {
    let (footer, mut units) = (file.metadata(), Vec::new());
    for (group, span) in file.groups.iter().enumerate().filter(|(_, span)| !span.is_empty()) {
        let (start, length) = footer.row_group(group).column(leaf).byte_range();
        let index = footer.offset_index().and_then(|groups| groups.get(group)?.get(leaf));
        // The index was checked when the file was opened.
        let pages = index.map_or(&[][..], |index| index.page_locations());
        let Some(first) = pages.first() else {
            let bytes = start..start.saturating_add(length);
            units.push(Unit { rows: span.clone(), bytes, dictionary: 0..0, group });
            continue;
        };
        let row = |nth: usize| {
            pages.get(nth).map_or(span.end, |page| span.start + page.first_row_index as u32)
        };
        units.extend(pages.iter().enumerate().map(|(nth, page)| Unit {
            rows: row(nth)..row(nth + 1),
            bytes: page.offset as u64..(page.offset + i64::from(page.compressed_page_size)) as u64,
            dictionary: start..first.offset as u64,
            group,
        }));
    }
    units.retain(|unit| unit.bytes.start < unit.bytes.end);
    units
}

/// Compares the bytes themselves, since equal checksums would prove too little.
fn are_equal(inputs: &(OpenFile, OpenFile), old: &Range<u64>, new: &Range<u64>) -> Result<bool> {
    let length = old.end - old.start;
    if length != new.end - new.start {
        return Ok(false);
    }
    for done in (0..length).step_by(COMPARED_AT_ONCE as usize) {
        let count = COMPARED_AT_ONCE.min(length - done) as usize;
        if inputs.0.get_bytes(old.start + done, count)?
            != inputs.1.get_bytes(new.start + done, count)?
        {
            return Ok(false);
        }
    }
    Ok(true)
}
