//! Cells: single values as the bytes that Parquet stores.

use std::borrow::Cow;

use arrow::array::{Array, ArrayData, AsArray, FixedSizeBinaryArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Decimal128Type, Int32Type, Int64Type};
use parquet::basic::{ConvertedType, Type};
use parquet::schema::types::ColumnDescriptor;

use crate::error::Result;

/// How a column's values are stored and ordered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Boolean,
    Int32,
    Int64,
    Float,
    Double,
    Bytes,
    Fixed(usize),
    /// Big-endian, of this many bytes.
    Decimal(usize),
}

impl Kind {
    pub(super) fn of(column: &ColumnDescriptor) -> Option<Self> {
        let length = usize::try_from(column.type_length()).ok().filter(|length| *length > 0);
        Some(match column.physical_type() {
            Type::BOOLEAN => Self::Boolean,
            Type::INT32 => Self::Int32,
            Type::INT64 => Self::Int64,
            Type::FLOAT => Self::Float,
            Type::DOUBLE => Self::Double,
            Type::BYTE_ARRAY => Self::Bytes,
            Type::FIXED_LEN_BYTE_ARRAY if column.converted_type() == ConvertedType::DECIMAL => {
                Self::Decimal(length?)
            }
            Type::FIXED_LEN_BYTE_ARRAY => Self::Fixed(length?),
            Type::INT96 => return None,
        })
    }

    /// Converts `array` to Parquet's representation. Only decimals differ from Arrow's.
    pub(super) fn stored(self, array: &dyn Array) -> Result<ArrayData> {
        let Some(decimals) = array.as_primitive_opt::<Decimal128Type>() else {
            return Ok(array.to_data());
        };
        Ok(match self {
            Self::Decimal(length) => {
                let values = decimals.values().iter();
                let bytes =
                    values.flat_map(|value| value.to_be_bytes().into_iter().skip(16 - length));
                let bytes = bytes.collect::<Vec<u8>>().into();
                FixedSizeBinaryArray::try_new(length as i32, bytes, array.nulls().cloned())?.into()
            }
            Self::Int32 => decimals.unary::<_, Int32Type>(|value| value as i32).into(),
            _ => decimals.unary::<_, Int64Type>(|value| value as i64).into(),
        })
    }
}

/// Calls a function that is generic over [`Cell`] with the type that suits a [`Kind`].
macro_rules! by_cell {
    ($kind:expr, $this:ident.$function:ident($($argument:expr),*)) => {
        match $kind {
            Kind::Int32 | Kind::Float => $this.$function::<[u8; 4]>($($argument),*),
            Kind::Int64 | Kind::Double => $this.$function::<[u8; 8]>($($argument),*),
            _ => $this.$function::<&[u8]>($($argument),*),
        }
    };
}
pub(super) use by_cell;

/// The bytes of one value. A boolean takes a whole byte until its page is encoded.
pub(super) trait Cell<'a>: Copy + AsRef<[u8]> + 'a {
    /// The placeholder for a null row.
    const NULL: Self;

    /// A cell for each row of a [stored](Kind::stored) array.
    fn of_array(array: &'a ArrayData) -> Cow<'a, [Self]>;

    /// Decodes `count` PLAIN-encoded values. `None` if `plain` has too few.
    fn read(kind: Kind, plain: &'a [u8], count: usize) -> Option<Vec<Self>>;

    fn write(kind: Kind, cells: &[Self], plain: &mut Vec<u8>);
}

impl<'a, const N: usize> Cell<'a> for [u8; N] {
    const NULL: Self = [0; N];

    fn of_array(array: &'a ArrayData) -> Cow<'a, [Self]> {
        array.buffers()[0].as_chunks().0[array.offset()..][..array.len()].into()
    }

    fn read(_: Kind, plain: &'a [u8], count: usize) -> Option<Vec<Self>> {
        Some(plain.as_chunks().0.get(..count)?.to_vec())
    }

    fn write(_: Kind, cells: &[Self], plain: &mut Vec<u8>) {
        plain.extend_from_slice(cells.as_flattened());
    }
}

fn boolean<'a>(value: bool) -> &'a [u8] {
    if value { &[1] } else { &[0] }
}

impl<'a> Cell<'a> for &'a [u8] {
    const NULL: Self = &[];

    fn of_array(array: &'a ArrayData) -> Cow<'a, [Self]> {
        let (buffers, offset, rows) = (array.buffers(), array.offset(), array.len());
        match array.data_type() {
            DataType::Boolean => {
                BooleanBuffer::new(buffers[0].clone(), offset, rows).iter().map(boolean).collect()
            }
            DataType::FixedSizeBinary(length) => {
                buffers[0].chunks_exact(*length as usize).skip(offset).take(rows).collect()
            }
            _ if rows == 0 => Cow::default(),
            _ => {
                let (ends, bytes) = (array.buffer::<i32>(0)[..=rows].windows(2), &*buffers[1]);
                ends.map(|ends| &bytes[ends[0] as usize..ends[1] as usize]).collect()
            }
        }
    }

    fn read(kind: Kind, mut plain: &'a [u8], count: usize) -> Option<Vec<Self>> {
        let width = match kind {
            Kind::Boolean => {
                let bits = plain.get(..count.div_ceil(8))?;
                let bit = |nth: usize| boolean(bits[nth / 8] >> (nth % 8) & 1 == 1);
                return Some((0..count).map(bit).collect());
            }
            Kind::Bytes => {
                let mut cells = Vec::with_capacity(count.min(plain.len()));
                for _ in 0..count {
                    let (length, rest) = plain.split_first_chunk()?;
                    let (cell, rest) =
                        rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
                    cells.push(cell);
                    plain = rest;
                }
                return Some(cells);
            }
            Kind::Int32 | Kind::Float => 4,
            Kind::Int64 | Kind::Double => 8,
            Kind::Fixed(length) | Kind::Decimal(length) => length,
        };
        Some(plain.get(..count.checked_mul(width)?)?.chunks_exact(width).collect())
    }

    fn write(kind: Kind, cells: &[Self], plain: &mut Vec<u8>) {
        for cell in cells {
            if kind == Kind::Bytes {
                plain.extend_from_slice(&(cell.len() as u32).to_le_bytes());
            }
            plain.extend_from_slice(cell);
        }
    }
}

/// Like [`Cell::write`] for [`Kind::Bytes`], but the `cells` that are still neighbours in the PLAIN
/// values of their `old_page` are copied at once.
pub(super) fn write_in_runs<C: AsRef<[u8]>>(cells: &[C], old_page: &[u8], plain: &mut Vec<u8>) {
    const LENGTH: usize = size_of::<u32>();
    let mut run = 0..0;
    for cell in cells.iter().map(AsRef::as_ref) {
        let start = cell.as_ptr().addr().wrapping_sub(old_page.as_ptr().addr());
        if start == run.end + LENGTH && start + cell.len() <= old_page.len() && !cell.is_empty() {
            run.end = start + cell.len();
            continue;
        }
        plain.extend_from_slice(&old_page[run]);
        Cell::write(Kind::Bytes, &[cell], plain);
        let end = start.saturating_add(cell.len());
        run = if end <= old_page.len() { end..end } else { 0..0 };
    }
    plain.extend_from_slice(&old_page[run]);
}
