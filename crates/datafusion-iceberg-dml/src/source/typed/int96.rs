//! Parquet's INT96, in which Spark, Hive and Impala store timestamps by default.
//!
//! Arrow would read one as nanoseconds in 64 bits, which wrap around outside 1677 to 2262. It is
//! read as Spark does: as an instant in microseconds.

use std::collections::HashMap;

use datafusion::arrow::datatypes::{DataType, Schema, TimeUnit};
use datafusion::common::Result;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::object_store::{ObjectMeta, ObjectStore};
use datafusion::parquet::basic::Type;

use crate::error::unsupported;

pub(super) fn options() -> HashMap<String, String> {
    let options = [("format.coerce_int96", "us"), ("format.coerce_int96_tz", "+00:00")];
    options.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

/// Refuses a file in whose `schema` an INT96 was not converted. DataFusion does not find one in a
/// list that has an older layout, and Arrow panics on one that its writer held in a dictionary.
pub(super) async fn check(
    store: &dyn ObjectStore,
    file: &ObjectMeta,
    schema: &Schema,
) -> Result<()> {
    let has_nested = schema.fields().iter().any(|it| it.data_type().is_nested());
    let obstacle = |of: &DataType| match of {
        DataType::Timestamp(TimeUnit::Nanosecond, None) if has_nested => {
            Some("a list of an older layout")
        }
        DataType::Dictionary(_, values) if values.is_temporal() => Some("an Arrow dictionary"),
        _ => None,
    };
    let fields = schema.flattened_fields();
    let leaves = fields.iter().map(|it| it.data_type()).filter(|it| !it.is_nested());
    let obstacles = Vec::from_iter(leaves.map(obstacle));
    if obstacles.iter().all(Option::is_none) {
        return Ok(());
    }
    let footer = DFParquetMetadata::new(store, file).fetch_metadata().await?;
    for (column, obstacle) in footer.file_metadata().schema_descr().columns().iter().zip(obstacles)
    {
        if let (Type::INT96, Some(obstacle)) = (column.physical_type(), obstacle) {
            return unsupported(format!("INT96 in {obstacle}, as {} is,", column.path()));
        }
    }
    Ok(())
}
