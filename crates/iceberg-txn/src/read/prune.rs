//! Skips row groups and pages by their statistics.

use std::ops::Range;

use iceberg::spec::{DataFile, PrimitiveType};
use parquet::basic::{
    ColumnOrder, ConvertedType, LogicalType, SortOrder, TimeUnit, Type as Physical,
};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::schema::types::ColumnDescriptor;

use super::imported::id_of;
use super::{ParquetFile, chunk_bounds, page_bounds};
use crate::error::Result;
use crate::filter::{Bounds, Buckets, Evidence, FileEvidence, Filter};
use crate::manifest::Entry;
use crate::table::Table;
use crate::types::ticks_per_day;

/// The positions at which `filter` may match.
pub(super) fn ranges(
    table: &Table,
    file: &ParquetFile,
    entry: &Entry,
    filter: &Filter,
) -> Result<Vec<Range<u32>>> {
    let spec = table.spec(entry.partition.spec_id)?;
    let whole = &FileEvidence { file: &entry.file, spec: &spec };
    let columns: Vec<Column> = filter
        .field_ids()
        .into_iter()
        .filter_map(|id| Column::find(table, file, whole.file, id))
        .collect();
    let mut ranges: Vec<Range<u32>> = Vec::new();
    for (group, span) in file.groups.iter().enumerate().filter(|(_, span)| !span.is_empty()) {
        let chunks = columns.iter().map(|column| (column.id, column.of_chunk(file, group)));
        if !filter.may_match(&Known(chunks.collect(), whole)) {
            continue;
        }
        let pages: Vec<(i32, Vec<(u32, Bounds)>)> = columns
            .iter()
            .filter_map(|column| Some((column.id, column.of_pages(file, group)?)))
            .collect();
        // Between two cuts, each column stays on one page.
        let mut cuts: Vec<u32> =
            pages.iter().flat_map(|(_, pages)| pages.iter().map(|(start, _)| *start)).collect();
        cuts.extend([span.start, span.end]);
        cuts.sort_unstable();
        cuts.dedup();
        for pair in cuts.windows(2) {
            let at = pages.iter().filter_map(|(id, pages)| {
                let page = pages.partition_point(|(start, _)| *start <= pair[0]).checked_sub(1)?;
                Some((*id, pages[page].1.clone()))
            });
            if filter.may_match(&Known(at.collect(), whole)) {
                match ranges.last_mut() {
                    Some(last) if last.end == pair[0] => last.end = pair[1],
                    _ => ranges.push(pair[0]..pair[1]),
                }
            }
        }
    }
    Ok(ranges)
}

/// Some rows of a file.
struct Known<'a>(Vec<(i32, Bounds)>, &'a FileEvidence<'a>);

impl Evidence for Known<'_> {
    fn buckets(&self, field_id: i32) -> Vec<Buckets> {
        self.1.buckets(field_id)
    }

    fn bounds(&self, field_id: i32) -> Vec<Bounds> {
        self.0.iter().filter(|(id, _)| *id == field_id).map(|(_, bounds)| bounds.clone()).collect()
    }
}

struct Column {
    id: i32,
    leaf: usize,
    /// Parquet's statistics are silent about NaN, so this comes from the manifest.
    nans: bool,
}

impl Column {
    fn find(table: &Table, file: &ParquetFile, described: &DataFile, id: i32) -> Option<Self> {
        let footer = file.metadata().file_metadata();
        let mut leaves = footer.schema_descr().columns().iter().enumerate();
        let (leaf, column) = leaves.find(|(_, column)| id_of(column.self_type()) == Some(id))?;
        let of = table.primitive_types().get(&id)?;
        // Old writers ordered bytes as signed.
        let ordered = match column.physical_type() {
            Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY => {
                matches!(footer.column_order(leaf), ColumnOrder::TYPE_DEFINED_ORDER(_))
            }
            _ => {
                column.sort_order() == SortOrder::SIGNED
                    || column.physical_type() == Physical::BOOLEAN
            }
        };
        let floating = matches!(column.physical_type(), Physical::FLOAT | Physical::DOUBLE);
        let nans = floating && described.nan_value_counts().get(&id) != Some(&0);
        (ordered && column.max_rep_level() == 0 && has_table_unit(column, of)).then_some(Self {
            id,
            leaf,
            nans,
        })
    }

    fn of_chunk(&self, file: &ParquetFile, group: usize) -> Bounds {
        let chunk = file.metadata().row_group(group).column(self.leaf);
        let nulls = chunk.statistics().and_then(|statistics| statistics.null_count_opt());
        let others = nulls != Some(chunk.num_values() as u64);
        let (min, max) = chunk_bounds(chunk).unzip();
        Bounds { nulls: nulls != Some(0), nans: self.nans && others, others, min, max }
    }

    /// The first position and the bounds of each page.
    fn of_pages(&self, file: &ParquetFile, group: usize) -> Option<Vec<(u32, Bounds)>> {
        let metadata = file.metadata();
        let index = metadata.column_index()?.get(group)?.get(self.leaf)?;
        let locations = metadata.offset_index()?.get(group)?.get(self.leaf)?.page_locations();
        if matches!(index, ColumnIndexMetaData::NONE) || index.num_pages() != locations.len() as u64
        {
            return None;
        }
        let column = metadata.row_group(group).column(self.leaf).column_descr();
        let span = &file.groups[group];
        let page =
            |(page, location): (usize, &parquet::file::page_index::offset_index::PageLocation)| {
                let start = span
                    .start
                    .checked_add(u32::try_from(location.first_row_index).ok()?)
                    .filter(|at| span.contains(at))?;
                let (min, max) = page_bounds(index, column, page).unzip();
                // A page of nothing but NaN has no bounds, so some writers call it null.
                let others = !index.is_null_page(page);
                let bounds = Bounds {
                    nulls: index.null_count(page) != Some(0),
                    nans: self.nans,
                    others,
                    min,
                    max,
                };
                Some((start, bounds.without_nan_bounds()))
            };
        locations.iter().enumerate().map(page).collect()
    }
}

/// A file may count time in other units than the table: it was imported, or the column a date.
fn has_table_unit(column: &ColumnDescriptor, of: &PrimitiveType) -> bool {
    let stored = match (column.logical_type_ref(), column.converted_type()) {
        (Some(LogicalType::Timestamp { unit, .. } | LogicalType::Time { unit, .. }), _) => {
            match unit {
                TimeUnit::MILLIS => return false,
                TimeUnit::MICROS => PrimitiveType::Timestamp,
                TimeUnit::NANOS => PrimitiveType::TimestampNs,
            }
        }
        (_, ConvertedType::TIMESTAMP_MILLIS | ConvertedType::TIME_MILLIS) => return false,
        (_, ConvertedType::TIMESTAMP_MICROS | ConvertedType::TIME_MICROS) => {
            PrimitiveType::Timestamp
        }
        (_, ConvertedType::DATE) => PrimitiveType::Date,
        _ => return true,
    };
    let wanted = if *of == PrimitiveType::Time { &PrimitiveType::Timestamp } else { of };
    ticks_per_day(&stored) == ticks_per_day(wanted)
}
