//! Iceberg catalogs and tables as DataFusion's providers.

mod changelog;
mod metadata;
mod namespaces;
mod table;

pub(crate) use changelog::{ChangelogTable, SnapshotRange};
pub(crate) use metadata::MetadataProvider;
pub(crate) use namespaces::register;
pub(crate) use table::{IcebergTable, METADATA_COLUMNS};
