//! Iceberg catalogs and tables as DataFusion sees them.

mod catalog;
mod metadata;
mod stores;
mod table;

pub(crate) use catalog::{IcebergCatalog, register};
pub(crate) use metadata::MetadataProvider;
pub(crate) use stores::CatalogStores;
pub(crate) use table::{IcebergTable, METADATA_COLUMNS};
