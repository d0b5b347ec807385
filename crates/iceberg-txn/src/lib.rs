//! Reads, writes and commits Apache Iceberg tables without a query engine.
//!
//! Load a [`Table`] from a [`Catalog`], write files under a [`Transaction`], push operations that
//! name them, and commit. Until the commit succeeds, dropping the transaction removes its files.
//!
//! ```
//! use std::sync::Arc;
//!
//! use arrow::array::{Int64Array, RecordBatch};
//! use iceberg::spec::{NestedField, PrimitiveType, Schema};
//! use iceberg::{TableCreation, TableIdent};
//! use iceberg_txn::{Append, Catalog, DataWriter, Filter, SqlCatalog, Transaction};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let warehouse = tempfile::tempdir()?;
//! let catalog = Arc::new(SqlCatalog::local("local", warehouse.path()).await?);
//! let name = TableIdent::from_strs(["default", "events"])?;
//! let id = NestedField::optional(1, "id", PrimitiveType::Long.into());
//! let creation = TableCreation::builder()
//!     .name(name.name().to_owned())
//!     .schema(Schema::builder().with_fields([id.into()]).build()?)
//!     .build();
//! let table = catalog.stage_table(name.namespace(), creation).await?;
//!
//! let mut transaction = Transaction::new(catalog, table)?;
//! let ids = Arc::new(Int64Array::from(vec![1, 2, 3]));
//! let rows = RecordBatch::try_new(transaction.table().arrow_schema()?, vec![ids])?;
//! let files = DataWriter::write_all(transaction.staging(), &[rows])?;
//! transaction.push(Append::new(files)).await?;
//! let table = transaction.commit().await?;
//!
//! assert_eq!(table.plan(&Filter::ALL).await?[0].data().record_count(), 3);
//! # Ok(())
//! # }
//! ```
//!
//! Readers and writers of data files block: call them from a thread that may.
//!
//! What this reference does not show is for `datafusion-iceberg-dml`, and may change in any release.

mod alter;
mod catalog;
mod commit;
mod directories;
mod error;
mod file_names;
mod filter;
mod inspect;
mod maintain;
mod manifest;
mod metadata;
mod network;
mod partition;
mod plan;
#[doc(hidden)]
pub mod portable;
mod properties;
mod puffin;
mod read;
mod refs;
mod secrets;
mod settings;
mod sort;
mod staging;
mod storage;
mod table;
mod tally;
mod types;
mod value;
mod varint;
mod write;

#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use catalog::SqlCatalog;
pub use catalog::{Catalog, Committer, Outcome, TableChange, open_catalog};
pub use commit::{Append, Isolation, Operation, Overwrite, Rewrite, RowDelta, Transaction};
pub use error::{Error, ErrorKind, Result};
pub use filter::Filter;
pub use partition::{Partition, Partitioner};
pub use plan::FileTask;
pub use read::{FileReader, Rows};
pub use refs::Version;
pub use staging::Staging;
pub use storage::Storage;
pub use table::Table;
pub use value::Value;
pub use write::{DataWriter, NewFile, write_position_deletes};
pub use {arrow, iceberg, roaring};

/// For this project's own crates, and no part of the API.
#[doc(hidden)]
pub mod internal {
    pub use crate::alter::{
        Alteration, ColumnChange, IfExists, PartitionField, Position, REUSED_NAME_PREFIX,
        RefChange, SortTerm, Term,
    };
    pub use crate::catalog::register_table;
    pub use crate::commit::{BATCH_PROPERTY_PREFIX, BatchId};
    pub use crate::filter::KeySummary;
    pub use crate::inspect::MetadataTable;
    pub use crate::maintain::{
        Compaction, DeleteCompaction, Expiry, FileKind, Garbage, Sweep, rewrite_manifests,
    };
    pub use crate::partition::apply_transform;
    pub use crate::read::Selection;
    pub use crate::secrets::is_secret;
    pub use crate::sort::SortKeys;
    pub use crate::tally::{Count, Tally};
    pub use crate::types::{arrow_field, arrow_type, write_default};
    pub use crate::write::{NewValues, Patch};
}
