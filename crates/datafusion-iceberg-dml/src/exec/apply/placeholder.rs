//! Finds Debezium's placeholder, which stands for a large value that an update left unchanged.

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, Int32Type, Int64Type};

const PLACEHOLDER: &[u8] = b"__debezium_unavailable_value";
/// In a list of UUIDs, it is this UUID.
const PLACEHOLDER_UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

/// The rows of `values` that hold the placeholder, if there are any.
pub(super) fn placeholders(values: &dyn Array) -> Option<BooleanBuffer> {
    let found = match values.data_type() {
        // The lengths alone rule out most columns, in a loop without a branch.
        DataType::Utf8 if !has_its_length(values.as_string::<i32>().value_offsets()) => {
            return None;
        }
        DataType::Utf8 => {
            let texts = values.as_string::<i32>();
            each(values, |row| texts.value(row).as_bytes() == PLACEHOLDER)
        }
        DataType::Binary => {
            let bytes = values.as_binary::<i32>();
            each(values, |row| bytes.value(row) == PLACEHOLDER)
        }
        // A list of texts has it as its only element, and one of integers has its bytes.
        DataType::List(_) => {
            let lists = values.as_list::<i32>();
            each(values, |row| match lists.value_length(row) as usize {
                1 => {
                    let only = lists.value(row);
                    let text = only.as_string_opt::<i32>().and_then(|it| it.iter().next()?);
                    text == Some(PLACEHOLDER_UUID) || placeholders(&only).is_some()
                }
                length => length == PLACEHOLDER.len() && has_its_bytes(&lists.value(row)),
            })
        }
        DataType::Map(..) => {
            let maps = values.as_map();
            each(values, |row| {
                maps.value_length(row) == 1 && placeholders(maps.value(row).column(0)).is_some()
            })
        }
        _ => return None,
    };
    (found.count_set_bits() > 0).then_some(found)
}

fn each(values: &dyn Array, is_found: impl Fn(usize) -> bool) -> BooleanBuffer {
    BooleanBuffer::collect_bool(values.len(), |row| is_found(row) && values.is_valid(row))
}

fn has_its_length(offsets: &[i32]) -> bool {
    let lengths = offsets.iter().zip(&offsets[1..]).map(|(start, end)| end - start);
    lengths.fold(false, |found, length| found | (length == PLACEHOLDER.len() as i32))
}

fn has_its_bytes(numbers: &dyn Array) -> bool {
    let bytes = || PLACEHOLDER.iter().map(|byte| Some(i64::from(*byte)));
    let ints = numbers.as_primitive_opt::<Int32Type>();
    ints.is_some_and(|it| it.iter().map(|it| it.map(i64::from)).eq(bytes()))
        || numbers.as_primitive_opt::<Int64Type>().is_some_and(|it| it.iter().eq(bytes()))
}
