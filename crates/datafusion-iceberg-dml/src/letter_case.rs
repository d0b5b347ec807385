//! Names of columns and members are the same in any letter case, as in Spark.

use datafusion::arrow::datatypes::{FieldRef, Fields};

/// The first of `fields` that is called `name`, in any letter case.
pub(crate) fn find_field<'a>(fields: &'a Fields, name: &str) -> Option<&'a FieldRef> {
    fields.iter().find(|it| is_same_name(it.name(), name))
}

pub(crate) fn is_same_name(one: &str, other: &str) -> bool {
    if one.is_ascii() && other.is_ascii() {
        one.eq_ignore_ascii_case(other)
    } else {
        one.to_lowercase() == other.to_lowercase()
    }
}
