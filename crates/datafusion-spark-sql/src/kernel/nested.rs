//! Takes arrays, maps and structs apart, and puts them together.
//!
//! A kernel on nested values mostly decides which items its result has. It records a [`Pick`] for
//! each, and Arrow then copies them, whatever their type.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, StringArray, StructArray,
    UInt32Array, new_null_array,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{interleave, nullif, take};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, internal_err};

use super::{Call, Input, conform};
use crate::error::refused;
use crate::types::{Type, element, entries, members};

/// The most items that one row of a result may be asked to have.
const MAX_ITEMS: i128 = 50_000_000;

/// Where each row's items start and end, and which rows are NULL.
pub(crate) type Shape = (OffsetBuffer<i32>, Option<NullBuffer>);

/// Which of several arrays an item comes from, and its position there.
pub(crate) type Pick = (usize, usize);

/// The pick of a NULL item.
pub(crate) const NULL: Pick = (usize::MAX, 0);

/// Refuses a row of `count` items before it is built, if that is too many.
pub(crate) fn check_count(count: impl Into<i128>, so_far: usize) -> Result<usize> {
    match count.into().max(0) {
        count if count + so_far as i128 <= MAX_ITEMS => Ok(count as usize),
        _ => refused("a function that makes more than 50 million elements for one batch of rows"),
    }
}

pub(crate) fn list(of: &Type, (offsets, nulls): Shape, items: &ArrayRef) -> Result<ArrayRef> {
    Ok(Arc::new(ListArray::try_new(element(of), offsets, conform(items, of)?, nulls)?))
}

/// Does not check that the keys differ.
pub(crate) fn map(
    key: &Type,
    value: &Type,
    (offsets, nulls): Shape,
    keys: &ArrayRef,
    values: &ArrayRef,
) -> Result<ArrayRef> {
    let columns = vec![conform(keys, key)?, conform(values, value)?];
    let pairs = StructArray::try_new(entries(key, value), columns, None)?;
    let entry = Field::new("key_value", DataType::Struct(entries(key, value)), false);
    Ok(Arc::new(MapArray::try_new(Arc::new(entry), offsets, pairs, nulls, false)?))
}

pub(crate) fn structure(
    of: &[(String, Type)],
    columns: &[ArrayRef],
    nulls: Option<NullBuffer>,
    rows: usize,
) -> Result<ArrayRef> {
    let columns = columns.iter().zip(of).map(|(column, (_, of))| conform(column, of));
    let columns = columns.collect::<Result<_>>()?;
    Ok(Arc::new(StructArray::try_new_with_length(members(of), columns, nulls, rows)?))
}

/// A member of structs, which is NULL wherever the struct is.
pub(crate) fn member(structs: &ArrayRef, at: usize) -> Result<ArrayRef> {
    let column = structs.as_struct().column(at);
    match structs.nulls().filter(|_| !column.data_type().is_null()) {
        Some(nulls) => Ok(nullif(column, &BooleanArray::from(!nulls.inner()))?),
        None => Ok(Arc::clone(column)),
    }
}

/// The elements of arrays, or the entries of maps as structs.
pub(crate) fn items(values: &ArrayRef) -> ArrayRef {
    match values.as_map_opt() {
        Some(maps) => Arc::new(maps.entries().clone()),
        None => Arc::clone(values.as_list::<i32>().values()),
    }
}

pub(crate) fn shape(values: &ArrayRef) -> Shape {
    let offsets = values.as_map_opt().map_or_else(|| values.as_list().offsets(), |it| it.offsets());
    (offsets.clone(), values.nulls().cloned())
}

/// The shape and the items of arrays or maps, without the items that no row has. Those could make
/// a function fail.
pub(crate) fn compacted(values: &ArrayRef) -> Result<(Shape, ArrayRef)> {
    let ((offsets, nulls), items) = (shape(values), items(values));
    let ranges = offsets
        .windows(2)
        .enumerate()
        .map(|(row, ends)| if values.is_null(row) { 0..0 } else { ends[0] as u32..ends[1] as u32 });
    if ranges.clone().map(|it| it.len()).sum::<usize>() == items.len() {
        return Ok(((offsets, nulls), items));
    }
    let used = take(&items, &UInt32Array::from_iter_values(ranges.clone().flatten()), None)?;
    Ok(((OffsetBuffer::from_lengths(ranges.map(|it| it.len())), nulls), used))
}

/// Copies the picked items. All of `sources` have one type.
pub(crate) fn gather(sources: &[ArrayRef], picks: &[Pick]) -> Result<ArrayRef> {
    let [first, ..] = sources else { return internal_err!("there is nothing to pick from") };
    if first.data_type().is_null() || sources.iter().all(|it| it.is_empty()) {
        return Ok(new_null_array(first.data_type(), picks.len()));
    } else if !picks.contains(&NULL) {
        return Ok(interleave(&Vec::from_iter(sources.iter().map(|it| it.as_ref())), picks)?);
    } else if sources.len() == 1 {
        let positions = picks.iter().map(|pick| (*pick != NULL).then_some(pick.1 as u32));
        return Ok(take(first, &UInt32Array::from_iter(positions), None)?);
    }
    let null = new_null_array(first.data_type(), 1);
    let arrays = Vec::from_iter(sources.iter().chain([&null]).map(|it| it.as_ref()));
    let picks = Vec::from_iter(picks.iter().map(|(source, at)| (sources.len().min(*source), *at)));
    Ok(interleave(&arrays, &picks)?)
}

impl Call<'_> {
    /// The items of all the rows of an argument that is an array or a map.
    pub(crate) fn items(&self, at: usize) -> ArrayRef {
        items(&self.args[at])
    }

    /// The type of the elements of the array that the call returns.
    pub(crate) fn element_type(&self) -> &Type {
        if let Type::Array(element) = &self.returns { element } else { &Type::Null }
    }

    /// Gives each row the one item of `sources` that `f` picks.
    pub(crate) fn pick<'a, A: Input<'a>>(
        &'a self,
        sources: &[ArrayRef],
        mut f: impl FnMut(A) -> Result<Option<Pick>>,
    ) -> Result<ArrayRef> {
        let mut found = Vec::with_capacity(self.rows);
        let (ends, _) = self.extend(&mut found, |args, out| {
            out.extend(f(args)?);
            Ok(true)
        })?;
        let picks =
            ends.windows(2).map(|it| if it[0] < it[1] { found[it[0] as usize] } else { NULL });
        gather(sources, &Vec::from_iter(picks))
    }

    /// Gives each row an array of the items of `sources` that `f` picks.
    pub(crate) fn lists<'a, A: Input<'a>>(
        &'a self,
        sources: &[ArrayRef],
        f: impl FnMut(A, &mut Vec<Pick>) -> Result<bool>,
    ) -> Result<ArrayRef> {
        let mut picks = Vec::with_capacity(self.rows);
        let shape = self.extend(&mut picks, f)?;
        list(self.element_type(), shape, &gather(sources, &picks)?)
    }

    /// Gives each row an array of the strings that `f` appends.
    pub(crate) fn text_lists<'a, A: Input<'a>, S: AsRef<str>>(
        &'a self,
        f: impl FnMut(A, &mut Vec<S>) -> Result<bool>,
    ) -> Result<ArrayRef> {
        let mut texts = Vec::new();
        let shape = self.extend(&mut texts, f)?;
        self.check_size(texts.iter().map(|it| it.as_ref().len()).sum::<usize>())?;
        list(&Type::Text, shape, &(Arc::new(StringArray::from_iter_values(texts)) as ArrayRef))
    }
}
