//! Iceberg's types in Arrow and in Parquet.

mod conform;
mod to_arrow;
mod to_parquet;

pub(crate) use conform::{conform, constant, field_id, masked};
pub use to_arrow::{arrow_field, arrow_type};
pub(crate) use to_parquet::{parquet_schema, same_layout};
