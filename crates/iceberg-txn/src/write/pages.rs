//! Replaces some pages of a column chunk, and copies the others as bytes.
//!
//! Only plain pages are replaced, and only by plain ones. So the dictionary holds no value that is
//! gone, and no dictionary-encoded page follows a plain one, which Spark's own reader misreads.

use std::mem::discriminant;
use std::ops::Range;

use iceberg::spec::{NestedFieldRef, PrimitiveType};
use parquet::basic::{Encoding, PageType};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::PageEncodingStats;
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use parquet::file::reader::ChunkReader;
use roaring::RoaringBitmap;

use super::page_header::{PREFIX_BYTES, plain_page_growth};
use super::spliced::{EncodedPages, Spliced, SplicedBuilder};
use super::{chunk_bounds, page_bounds};
use crate::error::Result;
use crate::storage::OpenFile;
use crate::value::Value;

/// Which pages of an old chunk stay.
pub(super) struct PagePlan {
    old: ColumnCloseResult,
    locations: Vec<PageLocation>,
    /// Where each page starts in the file's rows, and then where the last one ends.
    positions: Vec<u32>,
    /// Stretches of pages, each with whether it is replaced.
    runs: Vec<(Range<usize>, bool)>,
    /// How much the replaced pages grow when they are decompressed.
    replaced_growth: i64,
}

impl PagePlan {
    /// `old` holds the primitive `field` at the positions `span`. `None` if it has to be encoded whole.
    pub(super) fn new(
        old: ColumnCloseResult,
        field: &NestedFieldRef,
        span: Range<u32>,
        touched: &RoaringBitmap,
        input: &OpenFile,
        properties: &WriterProperties,
    ) -> Result<Option<Self>> {
        let Some(positions) =
            page_positions(&old, span).filter(|_| can_splice(&old, field, properties))
        else {
            return Ok(None);
        };
        let locations = old.offset_index.iter().flat_map(|index| index.page_locations());
        let locations: Vec<PageLocation> = locations.cloned().collect();
        let mut runs: Vec<(Range<usize>, bool)> = Vec::new();
        for (page, ends) in positions.windows(2).enumerate() {
            let is_replaced = touched.range_cardinality(ends[0]..ends[1]) > 0;
            match runs.last_mut() {
                Some((pages, were_replaced)) if *were_replaced == is_replaced => pages.end += 1,
                _ => runs.push((page..page + 1, is_replaced)),
            }
        }
        if runs.iter().all(|(_, is_replaced)| *is_replaced) {
            return Ok(None);
        }
        let mut plan = Self { old, locations, positions, runs, replaced_growth: 0 };
        for page in plan.pages(true).collect::<Vec<_>>() {
            let PageLocation { offset, compressed_page_size, .. } = plan.locations[page];
            let header =
                input.get_bytes(offset as u64, PREFIX_BYTES.min(compressed_page_size as usize))?;
            let Some(growth) = plain_page_growth(&header) else { return Ok(None) };
            plan.replaced_growth += growth;
        }
        Ok(Some(plan))
    }

    fn pages(&self, replaced: bool) -> impl Iterator<Item = usize> + '_ {
        self.runs.iter().filter(move |run| run.1 == replaced).flat_map(|(pages, _)| pages.clone())
    }

    pub(super) fn replaced_bytes(&self) -> usize {
        self.pages(true).map(|page| self.locations[page].compressed_page_size as usize).sum()
    }

    /// The bounds of the pages that stay.
    pub(super) fn kept_bounds(&self) -> impl Iterator<Item = (Value, Value)> + '_ {
        self.pages(false).filter_map(|page| {
            page_bounds(self.old.column_index.as_ref()?, self.old.metadata.column_descr(), page)
        })
    }

    /// How the new pages must be encoded.
    pub(super) fn properties(table: &WriterPropertiesBuilder) -> WriterPropertiesBuilder {
        table.clone().set_dictionary_enabled(false)
    }

    /// `encode` gives the pages for the rows that are left of some positions, if any are.
    pub(super) fn splice(
        self,
        input: &OpenFile,
        mut encode: impl FnMut(Range<u32>) -> Result<Option<EncodedPages>>,
    ) -> Result<Spliced> {
        let old = &self.old.metadata;
        let mut chunk = SplicedBuilder::new(old, input, self.locations[0].offset as u64);
        for (pages, is_replaced) in &self.runs {
            if !is_replaced {
                chunk.copy(&self.old, pages.clone());
            } else if let Some(new) =
                encode(self.positions[pages.start]..self.positions[pages.end])?
            {
                chunk.add(new);
            }
        }
        let kept_growth = old.uncompressed_size() - old.compressed_size() - self.replaced_growth;
        let mut encodings = old.page_encoding_stats().cloned().unwrap_or_default();
        let is_plain = |found: &PageEncodingStats| {
            found.page_type == PageType::DATA_PAGE && found.encoding == Encoding::PLAIN
        };
        let added = chunk.page_count() as i32 - self.locations.len() as i32;
        encodings
            .iter_mut()
            .filter(|found| is_plain(found))
            .take(1)
            .for_each(|found| found.count += added);
        encodings.retain(|found| found.count > 0);
        chunk.finish(kept_growth, encodings)
    }
}

fn can_splice(
    old: &ColumnCloseResult,
    field: &NestedFieldRef,
    properties: &WriterProperties,
) -> bool {
    let (chunk, path) = (&old.metadata, old.metadata.column_path());
    // A page index may cut a long value short, and a bound of a fixed must be whole.
    !matches!(field.field_type.as_primitive_type(), Some(PrimitiveType::Fixed(17..)))
        && discriminant(&chunk.compression()) == discriminant(&properties.compression(path))
        // A new bloom filter needs every value.
        && properties.bloom_filter_properties(path).is_none()
        && chunk.page_encoding_stats().is_some()
        // Without bounds of its own, the chunk's page index is not to be trusted either.
        && chunk_bounds(chunk).is_some()
}

/// `None` unless the page index describes every page, and they fill the chunk.
fn page_positions(old: &ColumnCloseResult, span: Range<u32>) -> Option<Vec<u32>> {
    let (index, locations) =
        (old.column_index.as_ref()?, old.offset_index.as_ref()?.page_locations());
    let (start, length) = old.metadata.byte_range();
    let mut next = u64::try_from(locations.first()?.offset).ok().filter(|first| *first >= start)?;
    let mut positions = Vec::new();
    for location in locations {
        let size = u64::try_from(location.compressed_page_size).ok()?;
        next = (location.offset as u64 == next).then_some(next + size)?;
        positions.push(span.start.checked_add(location.first_row_index.try_into().ok()?)?);
    }
    positions.push(span.end);
    let is_described = |page: usize| {
        let rows = i64::from(positions[page + 1] - positions[page]);
        match page_bounds(index, old.metadata.column_descr(), page) {
            Some((min, max)) => {
                index.null_count(page).is_some_and(|nulls| nulls >= 0)
                    && !min.is_nan()
                    && !max.is_nan()
            }
            None => index.null_count(page) == Some(rows),
        }
    };
    let is_whole = next == start + length
        && positions[0] == span.start
        && positions.is_sorted_by(|a, b| a < b)
        && index.num_pages() == locations.len() as u64
        && (0..locations.len()).all(is_described);
    is_whole.then_some(positions)
}
