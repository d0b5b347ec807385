//! Iceberg catalogs and tables as DataFusion sees them.

mod catalog;
mod table;

pub(crate) use catalog::{IcebergCatalog, register};
pub(crate) use table::{IcebergTable, METADATA_COLUMNS};
