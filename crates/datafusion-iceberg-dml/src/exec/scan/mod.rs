//! Reads Iceberg tables: for a query, and as the target of a write.

pub(crate) mod files;
mod lookup;
mod query;
pub(crate) mod target;

pub(crate) use query::IcebergScanExec;
