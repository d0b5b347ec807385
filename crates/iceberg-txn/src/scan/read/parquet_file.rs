//! A Parquet file whose columns are found by field id, and whose rows by position.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use iceberg::spec::DataFileFormat;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::column::page::PageReader;
use parquet::file::metadata::{
    ColumnChunkMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataOptions,
    ParquetMetaDataReader,
};
use parquet::file::serialized_reader::SerializedPageReader;

use super::imported;
use crate::error::{Context, Error, Result};
use crate::format::manifest::Entry;
use crate::format::parquet::{catch_panic, damaged, soundness};
use crate::io::storage::{OpenFile, Wanted};
use crate::spec::types::field_id;
use crate::table::Table;

/// How much of a file's end to prefetch. Most footers and page indexes fit in it.
const TAIL_BYTES: u64 = 64 << 10;

/// A column for each id asked for, if the file has it, and the number of rows.
type Batch = (Vec<Option<ArrayRef>>, usize);

#[derive(Debug)]
pub(crate) struct ParquetFile {
    pub(crate) input: OpenFile,
    footer: ArrowReaderMetadata,
    /// The index of each top-level column, by field id.
    roots: HashMap<i32, usize>,
    /// The range of row positions in each row group.
    pub(crate) groups: Vec<Range<u32>>,
}

impl ParquetFile {
    pub(crate) fn open(table: &Table, entry: &Entry) -> Result<Self> {
        let (file, location) = (&entry.file, entry.path());
        if file.file_format() != DataFileFormat::Parquet {
            let format = file.file_format().to_string().to_uppercase();
            return Err(Error::unsupported(format!("file format {format}")).within(location));
        }
        if file.key_metadata().is_some_and(|key| !key.is_empty()) {
            return Err(Error::unsupported("encryption").within(location));
        }
        Self::load(table, Self::start(table, entry)?, entry).within(location)
    }

    /// Asks an object store for the footer, and does not wait.
    pub(super) fn start(table: &Table, entry: &Entry) -> Result<OpenFile> {
        let size = entry.file.file_size_in_bytes();
        let input = table.storage.open(entry.path(), size)?;
        input.prefetch(size.saturating_sub(TAIL_BYTES)..size);
        Ok(input)
    }

    fn footer(table: &Table, input: &OpenFile, entry: &Entry) -> Result<ArrowReaderMetadata> {
        // Keep the full page encoding statistics, which a copied chunk carries over.
        let options = ParquetMetaDataOptions::new().with_encoding_stats_as_mask(false);
        let footer = ParquetMetaDataReader::new()
            .with_page_index_policy(PageIndexPolicy::Optional)
            .with_metadata_options(Some(options))
            .parse_and_finish(input)?;
        let footer = soundness::without_malformed_offsets(footer);
        let footer = Arc::new(imported::with_field_ids(footer, table, entry)?);
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let plain = ArrowReaderMetadata::try_new(Arc::clone(&footer), options.clone())?;
        Ok(match imported::int96_schema(&plain, table.primitive_types()) {
            Some(schema) => {
                ArrowReaderMetadata::try_new(footer, options.with_schema(schema.into()))?
            }
            None => plain,
        })
    }

    fn load(table: &Table, input: OpenFile, entry: &Entry) -> Result<Self> {
        let record_count = entry.file.record_count();
        let footer = catch_panic(|| Self::footer(table, &input, entry))?;
        let mut groups = Vec::new();
        let mut start: u32 = 0;
        for group in footer.metadata().row_groups() {
            // `ColumnChunkMetaData::byte_range` panics on a negative offset or size.
            let is_negative = |chunk: &ColumnChunkMetaData| {
                let dictionary = chunk.dictionary_page_offset().unwrap_or(0);
                chunk.compressed_size().min(chunk.data_page_offset()).min(dictionary) < 0
            };
            if group.columns().iter().any(is_negative) {
                return Err(damaged());
            }
            let end = u32::try_from(group.num_rows()).ok().and_then(|rows| start.checked_add(rows));
            let end =
                end.ok_or_else(|| Error::unsupported("a file of more than 4 billion rows"))?;
            groups.push(start..end);
            start = end;
        }
        if u64::from(start) != record_count {
            return Err(Error::invalid(format!(
                "the file has {start} rows, but its manifest says {record_count}"
            )));
        }
        // Of two columns with one id, the first counts.
        let columns = footer.schema().fields().iter().enumerate().rev();
        let roots = columns.filter_map(|(at, field)| Some((field_id(field)?, at))).collect();
        Ok(Self { input, footer, roots, groups })
    }

    pub(crate) fn metadata(&self) -> &ParquetMetaData {
        self.footer.metadata()
    }

    /// Fails unless the chunk's pages exactly fill the byte range that the footer gives, which is
    /// the range that a copy takes. Some old writers left the dictionary page's header out of the
    /// size.
    pub(crate) fn check_extent(&self, group: usize, leaf: usize) -> Result<()> {
        // An offset index was already checked against that size when the file was opened.
        if self
            .metadata()
            .offset_index()
            .is_some_and(|it| it.get(group).is_some_and(|it| leaf < it.len()))
        {
            return Ok(());
        }
        let (chunk, rows) =
            (self.metadata().row_group(group).column(leaf), self.groups[group].len());
        let count = || {
            let mut pages =
                SerializedPageReader::new(Arc::new(self.input.whole()), chunk, rows, None)?;
            let mut values = 0;
            while let Some(page) = pages.peek_next_page()? {
                values += page.num_levels.unwrap_or(0);
                pages.skip_next_page()?;
            }
            Ok(values)
        };
        let context =
            format!("the pages of column {} do not fit its stated size", chunk.column_path());
        if catch_panic(count).within(&context)? as i64 == chunk.num_values() {
            Ok(())
        } else {
            Err(damaged().within(context))
        }
    }

    pub(crate) fn rows(&self) -> u32 {
        self.groups.last().map_or(0, |group| group.end)
    }

    /// The indexes of the leaf columns within a top-level one.
    pub(crate) fn leaves(&self, root: usize) -> impl Iterator<Item = usize> + '_ {
        let schema = self.metadata().file_metadata().schema_descr();
        (0..schema.num_columns()).filter(move |leaf| schema.get_column_root_idx(*leaf) == root)
    }

    /// The index of the top-level column with field id `id`.
    pub(crate) fn root(&self, id: i32) -> Option<usize> {
        self.roots.get(&id).copied()
    }

    /// Decodes the top-level columns `ids` of the rows in `ranges`, in the file's own types.
    pub(crate) fn read(
        &self,
        ids: &[i32],
        ranges: &[Range<u32>],
        batch_size: usize,
    ) -> Result<Box<dyn Iterator<Item = Result<Batch>> + Send>> {
        let wanted: Vec<Option<usize>> = ids.iter().map(|id| self.root(*id)).collect();
        let roots = self.roots(ids);
        let mut left: usize = ranges.iter().map(ExactSizeIterator::len).sum();
        if roots.is_empty() || left == 0 {
            let (width, sizes) = (ids.len(), (0..left).step_by(batch_size));
            return Ok(Box::new(
                sizes.map(move |done| Ok((vec![None; width], batch_size.min(left - done)))),
            ));
        }
        let slots: Vec<Option<usize>> =
            wanted.iter().map(|root| roots.binary_search(root.as_ref()?).ok()).collect();
        let (groups, selection) = self.select(ranges);
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(
            self.input_for(ids, ranges),
            self.footer.clone(),
        )
        .with_projection(ProjectionMask::roots(self.footer.parquet_schema(), roots))
        .with_row_groups(groups)
        .with_batch_size(batch_size);
        if selection.skipped_row_count() > 0 {
            builder = builder.with_row_selection(selection);
        }
        let mut reader = catch_panic(|| Ok(builder.build()?))?;
        Ok(Box::new(std::iter::from_fn(move || {
            if left == 0 {
                return None;
            }
            let batch = catch_panic(|| {
                Ok(reader
                    .next()
                    .ok_or_else(|| Error::invalid("fewer rows than the footer says"))??)
            });
            left = batch.as_ref().map_or(0, |batch| left.saturating_sub(batch.num_rows()));
            Some(batch.map(|batch| {
                let columns =
                    slots.iter().map(|slot| slot.map(|slot| Arc::clone(batch.column(slot))));
                (columns.collect(), batch.num_rows())
            }))
        })))
    }

    /// About how large a row of the columns `ids` is once decoded, in the row group where they are
    /// largest. It is too low for large values that repeat in a dictionary, unless the footer has
    /// their size.
    pub(super) fn row_bytes(&self, ids: &[i32]) -> usize {
        let leaves = self.leaves_of(ids);
        let bytes = |chunk: &ColumnChunkMetaData| {
            let texts = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
            chunk.uncompressed_size().max(texts).max(chunk.num_values().saturating_mul(4))
        };
        let groups = self.metadata().row_groups().iter().map(|group| {
            let all =
                leaves.iter().map(|leaf| bytes(group.column(*leaf))).fold(0, i64::saturating_add);
            all / group.num_rows().max(1)
        });
        groups.max().unwrap_or(0).max(0) as usize
    }

    /// The indexes of those of the top-level columns `ids` that the file has, ascending.
    fn roots(&self, ids: &[i32]) -> Vec<usize> {
        let mut roots = Vec::from_iter(ids.iter().filter_map(|id| self.root(*id)));
        roots.sort_unstable();
        roots.dedup();
        roots
    }

    /// The indexes of the leaves of the top-level columns `ids`.
    fn leaves_of(&self, ids: &[i32]) -> Vec<usize> {
        let (roots, schema) = (self.roots(ids), self.footer.parquet_schema());
        let is_read =
            |leaf: &usize| roots.binary_search(&schema.get_column_root_idx(*leaf)).is_ok();
        (0..schema.num_columns()).filter(is_read).collect()
    }

    /// The file, set up to prefetch the bytes of these columns and rows.
    pub(super) fn input_for(&self, ids: &[i32], ranges: &[Range<u32>]) -> OpenFile {
        self.input.expecting(|| self.bytes_of(ids, ranges))
    }

    /// The byte ranges of the pages that hold `ranges` in the columns `ids`.
    fn bytes_of(&self, ids: &[i32], ranges: &[Range<u32>]) -> Wanted {
        let (footer, leaves) = (self.metadata(), self.leaves_of(ids));
        let chunk = |group: usize, leaf: usize| {
            let (start, length) = footer.row_group(group).column(leaf).byte_range();
            let index = footer.offset_index().and_then(|groups| groups.get(group)?.get(leaf));
            let pages = index.map_or(&[][..], |index| index.page_locations());
            // Before the first data page is the dictionary. Without an offset index, take the whole
            // chunk.
            let head = pages.first().map_or(start.saturating_add(length), |it| it.offset as u64);
            let span = &self.groups[group];
            let row = |nth: usize| {
                let first = pages.get(nth).map(|page| page.first_row_index as u32);
                first.map_or(span.end, |first| span.start.saturating_add(first))
            };
            let touched = pages.iter().enumerate().filter(|(nth, _)| {
                let next = ranges.partition_point(|range| range.end <= row(*nth));
                ranges.get(next).is_some_and(|range| range.start < row(nth + 1))
            });
            let touched = touched.map(|(_, page)| {
                page.offset as u64
                    ..(page.offset as u64).saturating_add(page.compressed_page_size as u64)
            });
            Vec::from_iter(std::iter::once(start..head).chain(touched))
        };
        let groups = self.select(ranges).0.into_iter();
        groups.map(|group| leaves.iter().map(|leaf| chunk(group, *leaf)).collect()).collect()
    }

    /// The row groups that `ranges` overlap, and the ranges as a selection within only those
    /// groups.
    fn select(&self, ranges: &[Range<u32>]) -> (Vec<usize>, RowSelection) {
        let (mut groups, mut selected, mut offset) = (Vec::new(), Vec::new(), 0);
        for (index, group) in self.groups.iter().enumerate().filter(|(_, group)| !group.is_empty())
        {
            let first = ranges.partition_point(|range| range.end <= group.start);
            let inside = ranges[first..].iter().take_while(|range| range.start < group.end);
            let local = |position: u32| {
                offset + (position.clamp(group.start, group.end) - group.start) as usize
            };
            let before = selected.len();
            selected.extend(inside.map(|range| local(range.start)..local(range.end)));
            if selected.len() > before {
                groups.push(index);
                offset += group.len();
            }
        }
        (groups, RowSelection::from_consecutive_ranges(selected.into_iter(), offset))
    }
}
