//! Helpers that build the result schemas and columns of commands.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{Result, ScalarValue};
use iceberg_txn::maintenance::FileKind;

/// The kinds of file, with their names in results. `expire_snapshots` reports the
/// first six, in this order.
pub(super) const FILE_KINDS: [(FileKind, &str); 8] = [
    (FileKind::Data, "data_file"),
    (FileKind::PositionDeletes, "position_delete_file"),
    (FileKind::EqualityDeletes, "equality_delete_file"),
    (FileKind::Manifest, "manifest_file"),
    (FileKind::ManifestList, "manifest_list"),
    (FileKind::Statistics, "statistics_file"),
    (FileKind::Metadata, "metadata_file"),
    (FileKind::Orphan, "orphan_file"),
];

pub(super) fn file_kind(kind: FileKind) -> &'static str {
    FILE_KINDS.iter().find(|(it, _)| *it == kind).map_or("", |(_, name)| name)
}

pub(super) fn schema(columns: &[(&str, DataType)]) -> SchemaRef {
    let fields = columns.iter().map(|(name, of)| Field::new(*name, of.clone(), true));
    Arc::new(Schema::new(Vec::from_iter(fields)))
}

pub(super) fn one_row(cells: impl IntoIterator<Item = ScalarValue>) -> Result<Vec<ArrayRef>> {
    cells.into_iter().map(|cell| cell.to_array()).collect()
}

pub(super) fn texts(values: impl IntoIterator<Item = String>) -> ArrayRef {
    Arc::new(values.into_iter().map(Some).collect::<StringArray>())
}
