//! Encodes a column's values into pages.
//!
//! After a plain page it writes no dictionary-encoded page, because Spark's own Parquet reader
//! misreads that order.

use arrow::array::{Array, ArrayData, NullBufferBuilder};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use iceberg::spec::{NestedField, PrimitiveType};
use parquet::basic::{Compression, Encoding, PageType};
use parquet::file::properties::WriterProperties;
use parquet::schema::types::ColumnDescPtr;

use super::bounds::{Bounds, array, bounds, widen};
use super::cell::{Cell, Kind, by_cell, write_in_runs};
use super::chunk::{self, BuiltChunk};
use super::codec::Codec;
use super::dictionary::Dictionary;
use super::page::Page;
use super::{COPY_OFFSET, hybrid};
use crate::error::Result;
use crate::format::parquet::floats::FloatMetrics;

/// Size limits are checked after every this many rows.
const STEP_ROWS: usize = 1024;
/// Room before a page's values for the definition levels of a page without nulls, so that the
/// values are compressed where they are.
const LEVELS_ROOM: usize = COPY_OFFSET;
/// In a map from old dictionary indexes to new ones, marks a value that no row has used yet.
pub(super) const UNMAPPED: u32 = u32::MAX;

/// How the chunks of one column are written.
#[derive(Clone, Debug)]
pub(crate) struct ColumnFormat {
    pub(super) column: ColumnDescPtr,
    pub(super) of: PrimitiveType,
    pub(super) kind: Kind,
    pub(super) compression: Compression,
    /// The length at which the footer truncates string and binary bounds.
    pub(super) bound_length: Option<usize>,
    codec: Codec,
    page_rows: usize,
    page_bytes: usize,
    dictionary_bytes: usize,
}

impl ColumnFormat {
    /// `None` if the `parquet` crate has to write the field, whose first leaf is `column`.
    pub(crate) fn new(
        field: &NestedField,
        column: ColumnDescPtr,
        properties: &WriterProperties,
    ) -> Option<Self> {
        // Cells are taken directly from Arrow's buffers, which must therefore be little-endian.
        if cfg!(target_endian = "big")
            || properties.bloom_filter_properties(column.path()).is_some()
        {
            return None;
        }
        let compression = properties.compression(column.path());
        Some(Self {
            of: field.field_type.as_primitive_type()?.clone(),
            kind: Kind::of(&column)?,
            codec: Codec::new(compression)?,
            compression,
            bound_length: properties.statistics_truncate_length(),
            page_rows: properties.data_page_row_count_limit(),
            page_bytes: properties.data_page_size_limit(),
            dictionary_bytes: properties.dictionary_page_size_limit(),
            column,
        })
    }

    pub(super) fn is_optional(&self) -> bool {
        self.column.max_def_level() > 0
    }
}

pub(crate) struct ColumnWriter {
    pub(super) format: ColumnFormat,
    pages: Vec<Page>,
    page_bytes: usize,
    floats: FloatMetrics,
    dictionary: Dictionary,
    is_plain: bool,
    // The page in progress, which has either indexes or plain values.
    validity: NullBufferBuilder,
    indexes: Vec<u32>,
    /// Starts with [`LEVELS_ROOM`].
    plain: Vec<u8>,
    bounds: Bounds,
}

impl ColumnWriter {
    pub(crate) fn new(format: &ColumnFormat, has_dictionary: bool) -> Self {
        Self {
            format: format.clone(),
            pages: Vec::new(),
            page_bytes: 0,
            floats: FloatMetrics::default(),
            dictionary: Dictionary::default(),
            // These types get no dictionary, as in Java's version 1 files.
            is_plain: !has_dictionary
                || matches!(format.kind, Kind::Boolean | Kind::Fixed(_) | Kind::Decimal(_)),
            validity: NullBufferBuilder::new(0),
            indexes: Vec::new(),
            plain: vec![0; LEVELS_ROOM],
            bounds: None,
        }
    }

    /// `array` must be of the column's type, and have no null if that is required.
    pub(crate) fn write(&mut self, array: &dyn Array) -> Result<()> {
        let stored = self.format.kind.stored(array)?;
        by_cell!(self.format.kind, self.write_stored(&stored))
    }

    fn write_stored<'a, C: Cell<'a>>(&mut self, array: &'a ArrayData) -> Result<()> {
        self.write_cells(&C::of_array(array), array.nulls(), &[])
    }

    /// `old_page` has the PLAIN values that most of the `cells` were read from, if any.
    pub(super) fn write_cells<'a, C: Cell<'a>>(
        &mut self,
        cells: &[C],
        nulls: Option<&NullBuffer>,
        old_page: &[u8],
    ) -> Result<()> {
        self.write_rows(cells, nulls, |this, cells| {
            if this.is_plain {
                this.add_plain(cells, old_page)
            } else {
                this.indexes.extend(cells.iter().map(|cell| this.dictionary.intern(cell.as_ref())))
            }
        })
    }

    /// Writes rows given as `indexes` into another dictionary, whose entries `value` returns.
    /// `mapped` caches their new indexes, so each value is looked up once.
    ///
    /// A value that no row uses any more stays out of the new dictionary.
    pub(super) fn write_indexed<'a>(
        &mut self,
        indexes: &[u32],
        nulls: Option<&NullBuffer>,
        mapped: &mut [u32],
        value: impl Fn(u32) -> &'a [u8],
    ) -> Result<()> {
        self.write_rows(indexes, nulls, |this, indexes| {
            if this.is_plain {
                this.add_plain(&indexes.iter().map(|old| value(*old)).collect::<Vec<_>>(), &[])
            } else {
                let start = this.indexes.len();
                // Map the known indexes first. This loop has no call, so it is far faster, and it
                // usually does all the work.
                this.indexes.extend(indexes.iter().map(|old| mapped[*old as usize]));
                let added = &mut this.indexes[start..];
                if !added.contains(&UNMAPPED) {
                    return;
                }
                for (new, old) in added.iter_mut().zip(indexes).filter(|(at, _)| **at == UNMAPPED) {
                    if mapped[*old as usize] == UNMAPPED {
                        mapped[*old as usize] = this.dictionary.intern(value(*old));
                    }
                    *new = mapped[*old as usize];
                }
            }
        })
    }

    /// Splits `rows` into pages, calling `add` with the non-null values of each step.
    fn write_rows<T: Copy>(
        &mut self,
        rows: &[T],
        nulls: Option<&NullBuffer>,
        mut add: impl FnMut(&mut Self, &[T]),
    ) -> Result<()> {
        let (mut start, mut present) = (0, Vec::new());
        while start < rows.len() {
            let room = STEP_ROWS.min(self.format.page_rows - self.validity.len());
            let step = &rows[start..rows.len().min(start + room)];
            match nulls.map(|nulls| nulls.slice(start, step.len())) {
                Some(nulls) if nulls.null_count() > 0 => {
                    present.clear();
                    present.extend(nulls.valid_indices().map(|row| step[row]));
                    self.validity.append_buffer(&nulls);
                    add(self, &present);
                }
                _ => {
                    self.validity.append_n_non_nulls(step.len());
                    add(self, step);
                }
            }
            start += step.len();
            let entries = &self.dictionary.entries;
            let lengths = if self.format.kind == Kind::Bytes { entries.len() * 4 } else { 0 };
            if !self.is_plain && entries.byte_len() + lengths >= self.format.dictionary_bytes {
                self.fall_back_to_plain()?;
            } else if self.validity.len() == self.format.page_rows
                || self.open_bytes() >= self.format.page_bytes
            {
                self.end_page()?;
            }
        }
        Ok(())
    }

    fn add_plain<'a, C: Cell<'a>>(&mut self, cells: &[C], old_page: &[u8]) {
        widen(&mut self.bounds, bounds(self.format.kind, cells, &mut self.floats));
        if self.format.kind == Kind::Bytes && !old_page.is_empty() {
            write_in_runs(cells, old_page, &mut self.plain);
        } else {
            C::write(self.format.kind, cells, &mut self.plain);
        }
    }

    /// Ends the dictionary-encoded page in progress, and falls back to plain encoding.
    pub(super) fn fall_back_to_plain(&mut self) -> Result<()> {
        if !self.is_plain {
            self.end_page()?;
            self.is_plain = true;
        }
        Ok(())
    }

    /// Appends a plain page copied from an old chunk.
    pub(super) fn copy(&mut self, page: Page) -> Result<()> {
        self.end_page()?;
        self.is_plain = true;
        self.pages.push(page);
        Ok(())
    }

    fn end_page(&mut self) -> Result<()> {
        let (rows, nulls) = (self.validity.len(), self.validity.finish());
        if rows == 0 {
            return Ok(());
        }
        let encoding = if self.is_plain { Encoding::PLAIN } else { Encoding::RLE_DICTIONARY };
        if !self.is_plain {
            self.write_indexes();
        } else if self.format.kind == Kind::Boolean {
            let bits: BooleanBuffer = self.plain.drain(LEVELS_ROOM..).map(|it| it == 1).collect();
            self.plain.extend_from_slice(&bits.values()[..bits.len().div_ceil(8)]);
        }
        let mut levels = Vec::new();
        if self.format.is_optional() {
            write_levels(rows, nulls.as_ref(), &mut levels);
        }
        let start = LEVELS_ROOM.saturating_sub(levels.len());
        self.plain.splice(start..LEVELS_ROOM, levels);
        let content = &self.plain[start..];
        let page = Page::new(PageType::DATA_PAGE, encoding, rows, content, &self.format.codec)?;
        self.plain.truncate(LEVELS_ROOM);
        self.indexes.clear();
        self.page_bytes += page.bytes.len() as usize;
        let nulls = nulls.map_or(0, |nulls| nulls.null_count());
        self.pages.push(Page { nulls, bounds: self.bounds.take(), ..page });
        Ok(())
    }

    fn write_indexes(&mut self) {
        let (kind, nans) = (self.format.kind, self.floats.nans);
        self.bounds = bounds(kind, &self.dictionary.used(&self.indexes), &mut self.floats);
        // `bounds` saw each distinct NaN once, so count the NaNs again by row.
        if self.floats.nans > nans {
            let values = self.indexes.iter().map(|index| self.dictionary.entries.get(*index));
            let is_nan = |value: &&[u8]| match kind {
                Kind::Float => f32::from_le_bytes(array(value)).is_nan(),
                _ => f64::from_le_bytes(array(value)).is_nan(),
            };
            self.floats.nans = nans + values.filter(is_nan).count() as u64;
        }
        self.plain.push(self.dictionary.width() as u8);
        hybrid::encode(&self.indexes, self.dictionary.width(), &mut self.plain);
    }

    fn open_bytes(&self) -> usize {
        self.plain.len() - LEVELS_ROOM + self.indexes.len() * self.dictionary.width() / 8
    }

    /// An estimate of the encoded size of the new pages so far.
    pub(crate) fn encoded_size(&self) -> usize {
        self.page_bytes + self.open_bytes() + self.dictionary.entries.byte_len()
    }

    pub(crate) fn memory_size(&self) -> usize {
        let open = self.plain.capacity() + self.indexes.capacity() * size_of::<u32>();
        self.page_bytes + open + self.dictionary.memory_size()
    }

    pub(crate) fn finish(mut self) -> Result<BuiltChunk> {
        self.end_page()?;
        let mut dictionary = None;
        if self.pages.first().is_some_and(|page| page.encoding != Encoding::PLAIN) {
            let (entries, mut content) = (&self.dictionary.entries, Vec::new());
            let cells: Vec<_> = (0..entries.len() as u32).map(|index| entries.get(index)).collect();
            Cell::write(self.format.kind, &cells, &mut content);
            let (of, codec) = (PageType::DICTIONARY_PAGE, &self.format.codec);
            dictionary = Some(Page::new(of, Encoding::PLAIN, cells.len(), &content, codec)?);
        }
        chunk::build(&self.format, dictionary, self.pages, self.floats)
    }
}

/// Writes the definition levels, prefixed with their length.
fn write_levels(rows: usize, nulls: Option<&NullBuffer>, content: &mut Vec<u8>) {
    let mut levels = Vec::new();
    match nulls {
        Some(nulls) if nulls.null_count() < rows => {
            hybrid::write_bits(&nulls.validity()[..rows.div_ceil(8)], &mut levels)
        }
        _ => hybrid::write_run(nulls.is_none().into(), rows, 1, &mut levels),
    }
    content.extend_from_slice(&(levels.len() as u32).to_le_bytes());
    content.extend_from_slice(&levels);
}
