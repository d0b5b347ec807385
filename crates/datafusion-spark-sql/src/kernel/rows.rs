//! Reads a kernel's arguments, and collects its results, a row at a time.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryArray, BooleanArray, StringArray, make_array,
};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType, IntervalMonthDayNano};
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use smallvec::SmallVec;

use crate::types::Type;

/// A Rust value that one argument, or a tuple of them, has in a row.
pub(crate) trait Input<'a>: Sized {
    type Reader;

    /// Takes as many of `args` as it stands for.
    fn reader(args: &mut std::slice::Iter<'a, ArrayRef>) -> Result<Self::Reader>;

    /// The rows for which [`read`](Self::read) gives `None`.
    fn nulls(_reader: &Self::Reader, _rows: usize) -> Option<NullBuffer> {
        None
    }

    /// The value in a row that is not one of the [`nulls`](Self::nulls).
    fn value(reader: &Self::Reader, row: usize) -> Self;

    /// `None` if an argument is NULL, unless that is read as an `Option`.
    #[inline]
    fn read(reader: &Self::Reader, row: usize) -> Option<Self> {
        Some(Self::value(reader, row))
    }
}

/// All of the remaining arguments. A few take no allocation.
pub(crate) type Rest<T> = SmallVec<[T; 4]>;

fn union(all: impl IntoIterator<Item = Option<NullBuffer>>) -> Option<NullBuffer> {
    all.into_iter().fold(None, |all, it| NullBuffer::union(all.as_ref(), it.as_ref()))
}

pub(crate) struct Column<Values> {
    values: Values,
    nulls: Option<NullBuffer>,
    /// Zero for a constant, whose one value stands for every row.
    mask: usize,
}

impl<Values> Column<Values> {
    fn new<'a>(
        args: &mut std::slice::Iter<'a, ArrayRef>,
        values: impl FnOnce(&'a ArrayRef) -> Option<Values>,
    ) -> Result<Self> {
        let array =
            args.next().ok_or_else(|| internal_datafusion_err!("an argument is missing"))?;
        let Some(values) = values(array) else {
            return internal_err!("a kernel cannot read {}", array.data_type());
        };
        let mask = if array.len() == 1 { 0 } else { usize::MAX };
        Ok(Self { values, nulls: array.logical_nulls().filter(|it| it.null_count() > 0), mask })
    }

    fn nulls(&self, rows: usize) -> Option<NullBuffer> {
        let nulls = self.nulls.clone()?;
        Some(if self.mask == 0 { NullBuffer::new_null(rows) } else { nulls })
    }

    #[inline]
    fn is_valid(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|it| it.is_valid(row & self.mask))
    }
}

/// The values of a primitive array, if they have the size of `T`.
pub(crate) fn natives<T: ArrowNativeType>(array: &dyn Array) -> Option<ScalarBuffer<T>> {
    let data = array.to_data();
    let buffer = data
        .buffers()
        .first()
        .filter(|_| array.data_type().primitive_width() == Some(size_of::<T>()))?;
    Some(ScalarBuffer::new(buffer.clone(), data.offset(), data.len()))
}

/// The values of any array that stores whole numbers of up to 64 bits.
pub(crate) fn integers(array: &dyn Array) -> Option<ScalarBuffer<i64>> {
    fn widened<T: ArrowNativeType + Into<i64>>(array: &dyn Array) -> Option<ScalarBuffer<i64>> {
        Some(natives::<T>(array)?.iter().map(|value| (*value).into()).collect())
    }
    match array.data_type().primitive_width()? {
        1 => widened::<i8>(array),
        2 => widened::<i16>(array),
        4 => widened::<i32>(array),
        _ => natives(array),
    }
}

fn doubles(array: &dyn Array) -> Option<ScalarBuffer<f64>> {
    let widened = || Some(natives::<f32>(array)?.iter().map(|value| f64::from(*value)).collect());
    natives(array).or_else(widened)
}

/// The position of a value of any type in its array.
#[derive(Clone, Copy)]
pub(crate) struct Row(pub(crate) usize);

/// The positions of an array's elements, or of a map's entries, among those of all the rows.
pub(crate) type Items = Range<usize>;

fn offsets(array: &ArrayRef) -> Option<OffsetBuffer<i32>> {
    let of_list = array.as_list_opt::<i32>().map(|it| it.offsets());
    of_list.or_else(|| array.as_map_opt().map(|it| it.offsets())).cloned()
}

macro_rules! inputs {
    ($($value:ty: $values:ty = $open:expr, $get:expr;)*) => {$(
        impl<'a> Input<'a> for $value {
            type Reader = Column<$values>;

            fn reader(args: &mut std::slice::Iter<'a, ArrayRef>) -> Result<Self::Reader> {
                Column::new(args, $open)
            }

            fn nulls(column: &Self::Reader, rows: usize) -> Option<NullBuffer> {
                column.nulls(rows)
            }

            #[inline]
            fn value(column: &Self::Reader, row: usize) -> Self {
                let get: fn(&$values, usize) -> Self = $get;
                get(&column.values, row & column.mask)
            }

            #[inline]
            fn read(column: &Self::Reader, row: usize) -> Option<Self> {
                column.is_valid(row).then(|| Self::value(column, row))
            }
        }
    )*};
}

inputs! {
    bool: &'a BooleanArray = |it| it.as_boolean_opt(), |it, at| it.value(at);
    i64: ScalarBuffer<i64> = |it| integers(it), |it, at| it[at];
    i128: ScalarBuffer<i128> = |it| natives(it), |it, at| it[at];
    f64: ScalarBuffer<f64> = |it| doubles(it), |it, at| it[at];
    IntervalMonthDayNano: ScalarBuffer<IntervalMonthDayNano> = |it| natives(it), |it, at| it[at];
    &'a str: &'a StringArray = |it| it.as_string_opt(), |it, at| it.value(at);
    &'a [u8]: &'a BinaryArray = |it| it.as_binary_opt(), |it, at| it.value(at);
    Row: () = |_| Some(()), |(), at| Row(at);
    Items: OffsetBuffer<i32> = offsets, |it, at| it[at] as usize..it[at + 1] as usize;
}

impl<'a, T: Input<'a>> Input<'a> for Option<T> {
    type Reader = T::Reader;

    fn reader(args: &mut std::slice::Iter<'a, ArrayRef>) -> Result<Self::Reader> {
        T::reader(args)
    }

    #[inline]
    fn value(reader: &Self::Reader, row: usize) -> Self {
        T::read(reader, row)
    }
}

/// No argument, for a kernel that reads them itself.
impl<'a> Input<'a> for () {
    type Reader = ();

    fn reader(_: &mut std::slice::Iter<'a, ArrayRef>) -> Result<()> {
        Ok(())
    }

    fn value((): &(), _: usize) {}
}

impl<'a, T: Input<'a>> Input<'a> for Rest<T> {
    type Reader = Vec<T::Reader>;

    fn reader(args: &mut std::slice::Iter<'a, ArrayRef>) -> Result<Self::Reader> {
        (0..args.len()).map(|_| T::reader(args)).collect()
    }

    fn nulls(readers: &Self::Reader, rows: usize) -> Option<NullBuffer> {
        union(readers.iter().map(|reader| T::nulls(reader, rows)))
    }

    #[inline]
    fn value(readers: &Self::Reader, row: usize) -> Self {
        readers.iter().map(|reader| T::value(reader, row)).collect()
    }

    fn read(readers: &Self::Reader, row: usize) -> Option<Self> {
        readers.iter().map(|reader| T::read(reader, row)).collect()
    }
}

macro_rules! tuples {
    ($(($($part:ident $at:tt),*))*) => {$(
        impl<'a, $($part: Input<'a>),*> Input<'a> for ($($part,)*) {
            type Reader = ($($part::Reader,)*);

            fn reader(args: &mut std::slice::Iter<'a, ArrayRef>) -> Result<Self::Reader> {
                Ok(($($part::reader(args)?,)*))
            }

            fn nulls(readers: &Self::Reader, rows: usize) -> Option<NullBuffer> {
                union([$($part::nulls(&readers.$at, rows)),*])
            }

            #[inline]
            fn value(readers: &Self::Reader, row: usize) -> Self {
                ($($part::value(&readers.$at, row),)*)
            }

            fn read(readers: &Self::Reader, row: usize) -> Option<Self> {
                Some(($($part::read(&readers.$at, row)?,)*))
            }
        }
    )*};
}

tuples! { (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) }

/// A Rust value that a kernel gives for a row.
pub(crate) trait Output: Clone + Default {
    /// An `i64` or an `f64` is narrowed to `of` without a check.
    fn array(values: Vec<Self>, nulls: Option<NullBuffer>, of: &Type) -> Result<ArrayRef>;
}

pub(super) fn primitive<T: ArrowNativeType>(
    values: Vec<T>,
    nulls: Option<NullBuffer>,
    of: DataType,
) -> Result<ArrayRef> {
    if of.primitive_width() != Some(size_of::<T>()) {
        return internal_err!("a kernel cannot write {of}");
    }
    let data = ArrayData::builder(of).len(values.len()).nulls(nulls);
    Ok(make_array(data.add_buffer(Buffer::from_vec(values)).build()?))
}

impl Output for bool {
    fn array(values: Vec<Self>, nulls: Option<NullBuffer>, _: &Type) -> Result<ArrayRef> {
        let bits = BooleanBuffer::collect_bool(values.len(), |at| values[at]);
        Ok(Arc::new(BooleanArray::new(bits, nulls)))
    }
}

impl Output for i64 {
    fn array(values: Vec<Self>, nulls: Option<NullBuffer>, of: &Type) -> Result<ArrayRef> {
        match of.bits() {
            8 => primitive(values.iter().map(|it| *it as i8).collect(), nulls, of.arrow()),
            16 => primitive(values.iter().map(|it| *it as i16).collect(), nulls, of.arrow()),
            32 => primitive(values.iter().map(|it| *it as i32).collect(), nulls, of.arrow()),
            _ => primitive(values, nulls, of.arrow()),
        }
    }
}

impl Output for f64 {
    fn array(values: Vec<Self>, nulls: Option<NullBuffer>, of: &Type) -> Result<ArrayRef> {
        match of {
            Type::Float => {
                primitive(values.iter().map(|it| *it as f32).collect(), nulls, of.arrow())
            }
            _ => primitive(values, nulls, of.arrow()),
        }
    }
}

impl Output for i128 {
    fn array(values: Vec<Self>, nulls: Option<NullBuffer>, of: &Type) -> Result<ArrayRef> {
        primitive(values, nulls, of.arrow())
    }
}

impl Output for IntervalMonthDayNano {
    fn array(values: Vec<Self>, nulls: Option<NullBuffer>, of: &Type) -> Result<ArrayRef> {
        primitive(values, nulls, of.arrow())
    }
}
