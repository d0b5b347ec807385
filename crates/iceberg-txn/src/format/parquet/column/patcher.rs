//! Applies deletes and new values to a column chunk, a page at a time.
//!
//! A plain page in which nothing changes is copied as bytes. Dictionary-encoded pages are all
//! written again, from their indexes, with a new dictionary, since the old one may hold erased
//! values.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::{Array, ArrayData};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use roaring::RoaringBitmap;

use super::cell::{Cell, Kind, by_cell};
use super::chunk::BuiltChunk;
use super::hybrid;
use super::old_chunk::{OldChunk, OldPage, OldPages};
use super::writer::{ColumnWriter, UNMAPPED};
use crate::error::Result;
use crate::format::parquet::damaged;

pub(crate) struct ColumnPatcher<'a> {
    old: OldChunk,
    pages: OldPages,
    writer: ColumnWriter,
    deleted: &'a RoaringBitmap,
    /// `None` if updates leave this column alone.
    updated: Option<&'a RoaringBitmap>,
    /// The number of the next page, and the position of its first row.
    next: (usize, u32),
    /// The new values of the updated rows from `next` on.
    waiting: VecDeque<ArrayData>,
    /// The new dictionary index of each old one, or [`UNMAPPED`].
    mapped: Vec<u32>,
}

/// The changes to one page, by row index within the page.
struct PageEdits {
    rows: usize,
    deleted: Vec<u32>,
    updated: Vec<u32>,
    values: Vec<ArrayData>,
}

impl<'a> ColumnPatcher<'a> {
    pub(crate) fn new(
        old: OldChunk,
        deleted: &'a RoaringBitmap,
        updated: Option<&'a RoaringBitmap>,
    ) -> Result<Self> {
        let pages = old.pages()?;
        Ok(Self {
            writer: ColumnWriter::new(&old.format, pages.dictionary.is_some()),
            next: (0, old.span.start),
            waiting: VecDeque::new(),
            mapped: Vec::new(),
            old,
            pages,
            deleted,
            updated,
        })
    }

    /// An estimate of the work, for balancing columns across threads.
    pub(crate) fn weight(&self) -> usize {
        self.old.plain_bytes()
    }

    /// Queues the values of the next updated rows.
    pub(crate) fn add_values(&mut self, values: &dyn Array) -> Result<()> {
        self.waiting.push_back(self.old.format.kind.stored(values)?);
        Ok(())
    }

    /// Patches the pages that end at or before `position`. All new values up to there must have
    /// been added.
    pub(crate) fn advance(&mut self, position: u32) -> Result<()> {
        while self.next.1 < position {
            let rows = u32::try_from(self.pages.peek()?).ok();
            let end = rows.and_then(|rows| self.next.1.checked_add(rows));
            let end = end.filter(|end| *end <= self.old.span.end).ok_or_else(damaged)?;
            if end > position {
                break;
            }
            self.patch_page(self.next.1..end)?;
            self.next = (self.next.0 + 1, end);
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<BuiltChunk> {
        self.advance(self.old.span.end)?;
        self.writer.finish()
    }

    fn patch_page(&mut self, span: Range<u32>) -> Result<()> {
        let within = |positions: &RoaringBitmap| -> Vec<u32> {
            let mut rows = Vec::with_capacity(positions.range_cardinality(span.clone()) as usize);
            positions.range(span.clone()).for_each(|position| rows.push(position - span.start));
            rows
        };
        let (deleted, updated) = (within(self.deleted), self.updated.map_or(Vec::new(), within));
        let values = self.take_values(updated.len());
        let edits = PageEdits { rows: span.len(), deleted, updated, values };
        // `as_copy` checks the header's row count against the page index, which a dropped page
        // needs too.
        let is_dropped =
            edits.deleted.len() == edits.rows && self.old.as_copy(self.next.0)?.is_some();
        if is_dropped
            || (edits.deleted.is_empty() && edits.updated.is_empty() && self.copy_page()?)
        {
            return self.pages.skip();
        }
        let page = self.pages.read(edits.rows)?;
        if page.is_plain {
            by_cell!(self.old.format.kind, self.patch_plain(&page, &edits))
        } else {
            by_cell!(self.old.format.kind, self.patch_indexed(&page, &edits))
        }
    }

    fn take_values(&mut self, mut count: usize) -> Vec<ArrayData> {
        let mut taken = Vec::new();
        while count > 0
            && let Some(values) = self.waiting.pop_front()
        {
            let used = count.min(values.len());
            if used < values.len() {
                self.waiting.push_front(values.slice(used, values.len() - used));
            }
            taken.push(values.slice(0, used));
            count -= used;
        }
        taken
    }

    fn copy_page(&mut self) -> Result<bool> {
        let Some(page) = self.old.as_copy(self.next.0)? else { return Ok(false) };
        self.writer.copy(page).map(|()| true)
    }

    fn patch_plain<'p, C: Cell<'p>>(
        &mut self,
        page: &'p OldPage,
        edits: &'p PageEdits,
    ) -> Result<()> {
        let cells = C::read(self.old.format.kind, &page.values, page.count).ok_or_else(damaged)?;
        let (mut rows, new) = (PageRows::new(cells, page, C::NULL), edits.cells::<C>());
        if edits.deleted.is_empty() && rows.has_already(edits, &new) && self.copy_page()? {
            return Ok(());
        }
        let nulls = rows.apply(edits, new.iter().copied());
        self.writer.fall_back_to_plain()?;
        self.writer.write_cells(&rows.values, nulls.as_ref(), &page.values)
    }

    fn patch_indexed<'p, C: Cell<'p>>(
        &mut self,
        page: &OldPage,
        edits: &'p PageEdits,
    ) -> Result<()> {
        let dictionary = self.pages.dictionary.as_ref().ok_or_else(damaged)?;
        let indexes = match page.values.split_first() {
            _ if page.count == 0 => Some(Vec::new()),
            Some((width, indexes)) => hybrid::decode(indexes, (*width).into(), page.count),
            None => None,
        };
        let known = dictionary.len() as u32;
        let is_known = |indexes: &Vec<u32>| indexes.iter().copied().max() < Some(known);
        let mut rows = PageRows::new(indexes.filter(is_known).ok_or_else(damaged)?, page, 0);
        // Give the new values temporary indexes after the old dictionary's, for this page only.
        let new = edits.cells::<C>();
        let nulls = rows.apply(edits, known..);
        self.mapped.truncate(dictionary.len());
        self.mapped.resize(dictionary.len() + new.len(), UNMAPPED);
        let value = |index: u32| match index.checked_sub(known) {
            Some(nth) => new[nth as usize].as_ref(),
            None => dictionary.get(index),
        };
        self.writer.write_indexed(&rows.values, nulls.as_ref(), &mut self.mapped, value)
    }
}

impl PageEdits {
    fn cells<'p, C: Cell<'p>>(&'p self) -> Cow<'p, [C]> {
        match &self.values[..] {
            [values] => C::of_array(values),
            several => several.iter().map(C::of_array).collect::<Vec<_>>().concat().into(),
        }
    }

    /// For each updated row, whether its new value is not null.
    fn validity(&self) -> impl Iterator<Item = bool> {
        self.values.iter().flat_map(|values| (0..values.len()).map(|row| values.is_valid(row)))
    }
}

/// A decoded page with one slot per row, including the null rows.
struct PageRows<T> {
    values: Vec<T>,
    validity: Option<Vec<bool>>,
}

impl<T: Copy> PageRows<T> {
    fn new(mut values: Vec<T>, page: &OldPage, null: T) -> Self {
        let Some(validity) = &page.validity else { return Self { values, validity: None } };
        // A null row repeats the next value, which avoids an unpredictable branch.
        values.push(null);
        let mut next = 0;
        let spaced = validity.iter().map(|is_valid| {
            let value = values[next];
            next += usize::from(*is_valid);
            value
        });
        Self { values: spaced.collect(), validity: Some(validity.clone()) }
    }

    /// Whether every updated row already has its new value.
    fn has_already(&self, edits: &PageEdits, new: &[T]) -> bool
    where
        T: AsRef<[u8]>,
    {
        let mut updates = edits.updated.iter().zip(new.iter().zip(edits.validity()));
        updates.all(|(row, (new, is_valid))| {
            let row = *row as usize;
            is_valid == self.validity.as_ref().is_none_or(|validity| validity[row])
                && (!is_valid || self.values[row].as_ref() == new.as_ref())
        })
    }

    /// Applies the updates and deletes, and returns the null buffer of the remaining rows.
    fn apply(&mut self, edits: &PageEdits, new: impl Iterator<Item = T>) -> Option<NullBuffer> {
        edits.updated.iter().zip(new).for_each(|(row, new)| self.values[*row as usize] = new);
        remove(&mut self.values, &edits.deleted);
        let has_new_nulls = edits.values.iter().any(|values| values.null_count() > 0);
        let mut validity =
            self.validity.take().or_else(|| has_new_nulls.then(|| vec![true; edits.rows]))?;
        let updates = edits.updated.iter().zip(edits.validity());
        updates.for_each(|(row, is_valid)| validity[*row as usize] = is_valid);
        remove(&mut validity, &edits.deleted);
        Some(BooleanBuffer::collect_bool(validity.len(), |row| validity[row]).into())
    }
}

/// Removes the elements at `rows`, which must be ascending.
fn remove<T: Copy>(values: &mut Vec<T>, rows: &[u32]) {
    for (nth, row) in rows.iter().map(|row| *row as usize).enumerate() {
        let end = rows.get(nth + 1).map_or(values.len(), |next| *next as usize);
        values.copy_within(row + 1..end, row - nth);
    }
    values.truncate(values.len() - rows.len());
}
