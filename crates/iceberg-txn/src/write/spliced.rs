//! A column chunk that is put together from old pages and new ones, with statistics of its own.

use std::io::{self, Read};
use std::ops::Range;

use bytes::{Buf, Bytes};
use parquet::basic::EncodingMask;
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::AsBytes;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{
    ColumnChunkMetaData, ColumnIndexBuilder, OffsetIndexBuilder, PageEncodingStats,
};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnDescriptor;

use super::page_bounds;
use crate::error::Result;
use crate::storage::OpenFile;

/// A chunk without a dictionary. Its offsets count from the start of `bytes`.
pub(super) struct EncodedPages {
    pub(super) close: ColumnCloseResult,
    pub(super) bytes: Bytes,
}

pub(super) struct Spliced {
    pub(super) close: ColumnCloseResult,
    pub(super) pieces: Pieces,
}

/// The chunk's bytes. Old ones are read only as they are written.
pub(super) struct Pieces {
    input: OpenFile,
    pieces: Vec<Piece>,
    length: u64,
}

enum Piece {
    Old(Range<u64>),
    New(Bytes),
}

pub(super) struct SplicedBuilder<'a> {
    old: &'a ColumnChunkMetaData,
    pieces: Pieces,
    dictionary_bytes: u64,
    encodings: Vec<EncodingMask>,
    offsets: OffsetIndexBuilder,
    index: ColumnIndexBuilder,
    page_count: usize,
    rows: i64,
    nulls: Option<u64>,
    new_growth: i64,
}

impl<'a> SplicedBuilder<'a> {
    /// Starts with what lies before the old chunk's `first_page`: its dictionary, if it has one.
    pub(super) fn new(old: &'a ColumnChunkMetaData, input: &OpenFile, first_page: u64) -> Self {
        let dictionary = old.byte_range().0..first_page;
        let length = dictionary.end - dictionary.start;
        Self {
            old,
            pieces: Pieces {
                input: input.for_copying(),
                pieces: vec![Piece::Old(dictionary)],
                length,
            },
            dictionary_bytes: length,
            encodings: vec![*old.encodings_mask()],
            offsets: OffsetIndexBuilder::new(),
            index: ColumnIndexBuilder::new(old.column_type()),
            page_count: 0,
            rows: 0,
            nulls: Some(0),
            new_growth: 0,
        }
    }

    pub(super) fn page_count(&self) -> usize {
        self.page_count
    }

    /// The chunk must have both page indexes.
    pub(super) fn copy(&mut self, old: &ColumnCloseResult, pages: Range<usize>) {
        let nulls = pages.clone().map(|page| old.column_index.as_ref()?.null_count(page));
        self.add_nulls(nulls.sum::<Option<i64>>().map(|nulls| nulls as u64));
        let bytes = self.describe(old, pages);
        self.pieces.pieces.push(Piece::Old(bytes));
    }

    pub(super) fn add(&mut self, EncodedPages { close, bytes }: EncodedPages) {
        let chunk = &close.metadata;
        self.add_nulls(chunk.statistics().and_then(Statistics::null_count_opt));
        self.new_growth += chunk.uncompressed_size() - chunk.compressed_size();
        self.encodings.push(*chunk.encodings_mask());
        let count = close.offset_index.as_ref().map_or(0, |index| index.page_locations().len());
        self.describe(&close, 0..count);
        self.pieces.pieces.push(Piece::New(bytes));
    }

    fn add_nulls(&mut self, nulls: Option<u64>) {
        self.nulls = self.nulls.zip(nulls).map(|(before, more)| before + more);
    }

    /// Adds pages to both indexes, and returns where they are in their own chunk's file.
    fn describe(&mut self, from: &ColumnCloseResult, pages: Range<usize>) -> Range<u64> {
        let locations = from.offset_index.as_ref().map_or(&[][..], |index| index.page_locations());
        let (start, before) =
            (locations.get(pages.start).map_or(0, |page| page.offset as u64), self.pieces.length);
        for page in pages {
            let end = locations
                .get(page + 1)
                .map_or(from.rows_written as i64, |next| next.first_row_index);
            let (rows, size) =
                (end - locations[page].first_row_index, locations[page].compressed_page_size);
            self.offsets.append_row_count(rows);
            self.offsets.append_offset_and_size(self.pieces.length as i64, size);
            self.pieces.length += size as u64;
            self.rows += rows;
            self.page_count += 1;
            // The writer gives no index to a chunk that has a page of nothing but NaN.
            match from
                .column_index
                .as_ref()
                .and_then(|index| Some((index, index.null_count(page)?)))
            {
                Some((index, nulls)) => {
                    let (min, max) = bound_bytes(index, page).unwrap_or_default();
                    self.index.append(index.is_null_page(page), min, max, nulls);
                }
                None => self.index.to_invalid(),
            }
        }
        start..start + self.pieces.length - before
    }

    /// `kept_growth` is how much the old bytes in it grow when they are decompressed.
    pub(super) fn finish(
        self,
        kept_growth: i64,
        page_encodings: Vec<PageEncodingStats>,
    ) -> Result<Spliced> {
        let index = self.index.valid().then(|| self.index.build()).transpose()?;
        let length = self.pieces.length as i64;
        let encodings: Vec<_> = self.encodings.iter().flat_map(EncodingMask::encodings).collect();
        let metadata = ColumnChunkMetaData::builder(self.old.column_descr_ptr())
            .set_compression(self.old.compression())
            .set_encodings(encodings)
            .set_page_encoding_stats(page_encodings)
            .set_num_values(self.rows)
            .set_total_compressed_size(length)
            .set_total_uncompressed_size(length + kept_growth + self.new_growth)
            .set_dictionary_page_offset((self.dictionary_bytes > 0).then_some(0))
            .set_data_page_offset(self.dictionary_bytes as i64)
            .set_statistics(statistics(self.old, index.as_ref(), self.nulls));
        let close = ColumnCloseResult {
            bytes_written: length as u64,
            rows_written: self.rows as u64,
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index: index,
            offset_index: Some(self.offsets.build()),
        };
        Ok(Spliced { close, pieces: self.pieces })
    }
}

fn bound_bytes(index: &ColumnIndexMetaData, page: usize) -> Option<(Vec<u8>, Vec<u8>)> {
    macro_rules! both {
        ($($variant:ident),*) => {
            match index {
                $(ColumnIndexMetaData::$variant(index) => Some((
                    AsBytes::as_bytes(index.min_value(page)?).to_vec(),
                    AsBytes::as_bytes(index.max_value(page)?).to_vec(),
                )),)*
                _ => None,
            }
        };
    }
    both!(BOOLEAN, INT32, INT64, FLOAT, DOUBLE, BYTE_ARRAY, FIXED_LEN_BYTE_ARRAY)
}

/// The pages that have the least and the greatest bound.
fn extreme_pages(index: &ColumnIndexMetaData, column: &ColumnDescriptor) -> Option<(usize, usize)> {
    let bounds = (0..index.num_pages() as usize)
        .filter_map(|page| Some((page_bounds(index, column, page)?, page)));
    let least = bounds.clone().min_by_key(|((min, _), _)| min.clone())?;
    Some((least.1, bounds.max_by_key(|((_, max), _)| max.clone())?.1))
}

fn statistics(
    old: &ColumnChunkMetaData,
    index: Option<&ColumnIndexMetaData>,
    nulls: Option<u64>,
) -> Statistics {
    let column = old.column_descr();
    let pages = index.and_then(|index| extreme_pages(index, column));
    macro_rules! typed {
        ($variant:ident, $is_exact:expr, $convert:expr) => {{
            let (min, max) = match (index, pages) {
                (Some(ColumnIndexMetaData::$variant(index)), Some((least, greatest))) => {
                    (index.min_value(least).map($convert), index.max_value(greatest).map($convert))
                }
                _ => (None, None),
            };
            let is_exact = $is_exact && min.is_some();
            ValueStatistics::new(min, max, None, nulls, false)
                .with_min_is_exact(is_exact)
                .with_max_is_exact(is_exact)
                .with_backwards_compatible_min_max(column.sort_order().is_signed())
        }};
    }
    use parquet::basic::Type::*;
    match column.physical_type() {
        BOOLEAN => Statistics::Boolean(typed!(BOOLEAN, true, |value| *value)),
        INT32 => Statistics::Int32(typed!(INT32, true, |value| *value)),
        INT64 => Statistics::Int64(typed!(INT64, true, |value| *value)),
        INT96 => Statistics::Int96(typed!(INT96, true, |value| *value)),
        FLOAT => Statistics::Float(typed!(FLOAT, true, |value| *value)),
        DOUBLE => Statistics::Double(typed!(DOUBLE, true, |value| *value)),
        // A page index does not say which of its bounds are cut short.
        BYTE_ARRAY => {
            Statistics::ByteArray(typed!(BYTE_ARRAY, false, |bytes| bytes.to_vec().into()))
        }
        FIXED_LEN_BYTE_ARRAY => {
            Statistics::FixedLenByteArray(typed!(FIXED_LEN_BYTE_ARRAY, true, |bytes| bytes
                .to_vec()
                .into()))
        }
    }
}

impl Length for Pieces {
    fn len(&self) -> u64 {
        self.length
    }
}

/// Only as far as a file writer needs it: to read the whole chunk, once.
impl ChunkReader for Pieces {
    type T = PiecesReader;

    fn get_read(&self, start: u64) -> ParquetResult<PiecesReader> {
        if start > 0 {
            return Err(ParquetError::General("a spliced chunk is read from its start".into()));
        }
        let open = |piece: &Piece| -> ParquetResult<Box<dyn Read>> {
            Ok(match piece {
                Piece::Old(bytes) => {
                    Box::new(self.input.get_read(bytes.start)?.take(bytes.end - bytes.start))
                }
                Piece::New(bytes) => Box::new(bytes.clone().reader()),
            })
        };
        self.pieces.iter().rev().map(open).collect::<ParquetResult<_>>().map(PiecesReader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        let mut bytes = vec![0; length];
        self.get_read(start)?.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

/// What is left to read, last first.
pub(super) struct PiecesReader(Vec<Box<dyn Read>>);

impl Read for PiecesReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(piece) = self.0.last_mut() {
            match piece.read(buffer)? {
                0 if !buffer.is_empty() => drop(self.0.pop()),
                read => return Ok(read),
            }
        }
        Ok(0)
    }
}
