//! Decides which of a Parquet file's statistics and page indexes can be trusted.
//!
//! Other writers' statistics may be malformed, or contradict each other. Code that skips or copies
//! anything because of them must get them through this module, which withholds the unsound ones.

use parquet::basic::{ColumnOrder, SortOrder, Type as Physical};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::offset_index::PageLocation;

use super::{chunk_bounds, page_bounds};
use crate::spec::value::Value;

/// Which of one column chunk's statistics can be trusted.
#[derive(Clone, Copy)]
pub(crate) struct TrustedStatistics<'a> {
    /// Whether the bounds and the null count in the footer can be trusted.
    pub(crate) has_statistics: bool,
    pub(crate) column_index: Option<&'a ColumnIndexMetaData>,
}

impl<'a> TrustedStatistics<'a> {
    pub(crate) fn of(footer: &'a ParquetMetaData, group: usize, leaf: usize) -> Self {
        let (chunk, rows) =
            (footer.row_group(group).column(leaf), footer.row_group(group).num_rows());
        let has_statistics = is_well_formed(chunk);
        let index = footer.column_index().and_then(|groups| groups.get(group)?.get(leaf));
        let pages = footer.offset_index().and_then(|groups| groups.get(group)?.get(leaf));
        let index = index.zip(pages).filter(|(index, pages)| {
            has_order(footer, leaf) && describes(index, pages.page_locations(), chunk, rows)
        });
        match index {
            // The footer and the index disagree, and either could be wrong, so trust neither.
            Some((index, _)) if !has_statistics || contradict(chunk, index) => {
                Self { has_statistics: false, column_index: None }
            }
            index => Self { has_statistics, column_index: index.map(|(index, _)| index) },
        }
    }
}

/// Whether all the statistics and page indexes of a Parquet file are well formed and agree with
/// each other. If not, a reader should skip nothing because of them.
pub fn has_sound_statistics(footer: &ParquetMetaData) -> bool {
    let is_sound = |group: usize, leaf: usize| {
        let (trusted, chunk) =
            (TrustedStatistics::of(footer, group, leaf), footer.row_group(group).column(leaf));
        let index = footer.column_index().and_then(|groups| groups.get(group)?.get(leaf));
        let has_bounds = chunk.statistics().is_some_and(|it| it.max_bytes_opt().is_some());
        trusted.has_statistics
            && (!has_bounds || has_order(footer, leaf))
            && (trusted.column_index.is_some()
                || matches!(index, None | Some(ColumnIndexMetaData::NONE)))
    };
    let leaves = footer.file_metadata().schema_descr().num_columns();
    has_sound_offsets(footer)
        && (0..footer.num_row_groups()).all(|group| (0..leaves).all(|leaf| is_sound(group, leaf)))
}

/// Whether the writer ordered the column's values as Iceberg does. Old writers compared bytes as
/// signed.
pub(crate) fn has_order(footer: &ParquetMetaData, leaf: usize) -> bool {
    let footer = footer.file_metadata();
    let column = footer.schema_descr().column(leaf);
    match column.physical_type() {
        Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY => {
            matches!(footer.column_order(leaf), ColumnOrder::TYPE_DEFINED_ORDER(_))
        }
        Physical::BOOLEAN => true,
        _ => column.sort_order() == SortOrder::SIGNED,
    }
}

fn is_well_formed(chunk: &ColumnChunkMetaData) -> bool {
    let (bounds, values) = (chunk_bounds(chunk), chunk.num_values() as u64);
    let has_right_nulls = match chunk.statistics().and_then(|it| it.null_count_opt()) {
        None | Some(0) => true,
        Some(nulls) => {
            chunk.column_descr().max_def_level() > 0
                && (nulls < values || (nulls == values && bounds.is_none()))
        }
    };
    has_right_nulls && bounds.is_none_or(|(min, max)| min <= max)
}

/// Whether the column index has an entry for each page, and each entry is plausible.
fn describes(
    index: &ColumnIndexMetaData,
    pages: &[PageLocation],
    chunk: &ColumnChunkMetaData,
    rows: i64,
) -> bool {
    if matches!(index, ColumnIndexMetaData::NONE) || index.num_pages() != pages.len() as u64 {
        return false;
    }
    let column = chunk.column_descr();
    let (is_optional, is_repeated) = (column.max_def_level() > 0, column.max_rep_level() > 0);
    (0..pages.len()).all(|page| {
        let end = pages.get(page + 1).map_or(rows, |next| next.first_row_index);
        let rows = end - pages[page].first_row_index;
        match (index.is_null_page(page), index.null_count(page)) {
            // Some writers mark a page as null if it has only NaN, or if they omitted its bounds.
            // So require a null count that agrees.
            (true, nulls) => {
                is_optional && nulls.is_some_and(|it| it == rows || (is_repeated && it > rows))
            }
            (false, Some(nulls)) if nulls < 0 || (nulls > 0 && !is_optional) => false,
            (false, Some(nulls)) if nulls >= rows && !is_repeated => false,
            (false, _) => {
                page_bounds(index, column, page).is_none_or(|(min, max)| min <= max || min.is_nan())
            }
        }
    })
}

/// Whether the chunk's statistics disagree with its column index.
fn contradict(chunk: &ColumnChunkMetaData, index: &ColumnIndexMetaData) -> bool {
    let Some(statistics) = chunk.statistics() else { return false };
    let pages = 0..index.num_pages() as usize;
    let nulls: Option<i64> = pages.clone().map(|page| index.null_count(page)).sum();
    if nulls.zip(statistics.null_count_opt()).is_some_and(|(pages, all)| pages as u64 != all) {
        return true;
    }
    let bounds = pages.filter_map(|page| page_bounds(index, chunk.column_descr(), page));
    let span = bounds.filter(|(min, max)| !min.is_nan() && !max.is_nan());
    let span = span.reduce(|(min, max), (low, high)| (min.min(low), max.max(high)));
    match span.zip(chunk_bounds(chunk)) {
        // Long values may be truncated in either place, which only widens the bounds there.
        Some(((low @ Value::Bytes(_), high), (min, max))) => {
            (statistics.min_is_exact() && low > min) || (statistics.max_is_exact() && high < max)
        }
        Some((of_pages, of_chunk)) => of_pages != of_chunk,
        None => false,
    }
}

/// Drops the page indexes if an offset index is malformed, since readers find rows by it.
pub(crate) fn without_malformed_offsets(footer: ParquetMetaData) -> ParquetMetaData {
    if has_sound_offsets(&footer) {
        return footer;
    }
    footer.into_builder().set_column_index(None).set_offset_index(None).build()
}

fn has_sound_offsets(footer: &ParquetMetaData) -> bool {
    let groups = footer.offset_index().into_iter().flatten().zip(footer.row_groups());
    let mut chunks = groups.flat_map(|(indexes, group)| {
        indexes
            .iter()
            .zip(group.columns())
            .map(|(it, chunk)| (it.page_locations(), chunk, group.num_rows()))
    });
    chunks.all(|(pages, chunk, rows)| locates(pages, chunk, rows))
}

/// Whether the pages are contiguous up to the chunk's end, and cover all its rows.
fn locates(pages: &[PageLocation], chunk: &ColumnChunkMetaData, rows: i64) -> bool {
    let (Some(first), Some(last)) = (pages.first(), pages.last()) else { return rows == 0 };
    let (start, length) = chunk.byte_range();
    let end_of = |page: &PageLocation| page.offset.saturating_add(page.compressed_page_size.into());
    let follows = |pair: &[PageLocation]| {
        end_of(&pair[0]) == pair[1].offset && pair[0].first_row_index < pair[1].first_row_index
    };
    first.first_row_index == 0
        && last.first_row_index < rows.max(1)
        && first.offset >= start as i64
        && end_of(last) as u64 == start.saturating_add(length)
        && pages.windows(2).all(follows)
}
