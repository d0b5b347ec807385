//! Iceberg catalogs and tables as DataFusion sees them.

mod catalog;
mod table;

pub(crate) use catalog::{IcebergCatalog, register};
pub(crate) use table::{FILE_COLUMN, IcebergTable, POS_COLUMN, ScanColumn};
