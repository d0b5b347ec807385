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
//! To read, [`Table::scan`] gives a stream of batches. An engine that shares out the work itself
//! uses [`Table::plan`] and a [`FileReader`] for each file.
//!
//! # Threads
//!
//! [`FileReader`], [`DataWriter`], [`Patch`] and [`write_position_deletes`] block: call them from a
//! thread that may. Async functions leave reading, writing and deleting to other threads, and so
//! does dropping a [`Transaction`] within a Tokio runtime: see [`Cleanup`].

// Each module imports only from those before it in this order: `error`, `process`, `spec`, `io`,
// `format`, `table`, `scan`, `write`, `catalog`, `transaction`, `maintenance`, `distributed`.
mod catalog;
pub mod distributed;
mod error;
mod format;
mod io;
pub mod maintenance;
mod process;
mod scan;
mod spec;
mod table;
mod transaction;
mod write;

#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use catalog::SqlCatalog;
pub use catalog::{Catalog, CatalogIdentity, Committer, Outcome, TableChange, open_catalog};
#[cfg(feature = "sqlite")]
pub use catalog::{OpenSqlite, SqliteConnection, use_sqlite_of_host};
pub use error::{Error, ErrorKind, Result};
pub use format::parquet::soundness::has_sound_statistics;
pub use io::cleanup::Cleanup;
pub use io::metrics::{Count, Metrics};
pub use io::secrets::is_secret;
pub use io::storage::Storage;
pub use scan::changes::{Change, FileChange};
pub use scan::key_summary::KeySummary;
pub use scan::metadata_tables::MetadataTable;
pub use scan::plan::FileTask;
pub use scan::read::{FileReader, Rows, Selection};
pub use spec::filter::Filter;
pub use spec::partition::{Partition, apply_transform};
pub use spec::refs::Version;
pub use spec::types::{arrow_field, arrow_type, write_default};
pub use spec::value::Value;
pub use table::{Partitioner, Table};
pub use transaction::{
    Append, BatchId, Isolation, Operation, Overwrite, Rewrite, RowDelta, Transaction,
    is_history_property,
};
pub use write::{DataWriter, NewFile, NewValues, Patch, SortKeys, Staging, write_position_deletes};
pub use {arrow, iceberg, roaring};

/// Changes to a table's schema, partition spec, sort order, properties, branches and tags.
///
/// Describe each change as an [`Alteration`](alter::Alteration) and pass the list to
/// [`Transaction::altering`]. The alterations are applied in order, and commit atomically with the
/// operations that are pushed afterwards. No operation may follow a change to a branch or a tag. To
/// preview an alteration without writing anything, use [`Table::altered`].
///
/// # Naming columns
///
/// Columns are named case-insensitively, with dots between the parts of a nested name, as in
/// `address.city`.
///
/// # Concurrent commits
///
/// An alteration says what to change, not what the result is. If another writer commits first, it
/// is applied again to the new metadata, and fails if it is no longer valid there. The commit also
/// fails, with [`ErrorKind::Conflict`], if the transaction has written files and the alterations
/// now give a different schema, partition spec or format version than those files were written for.
pub mod alter {
    pub use crate::spec::terms::{SortTerm, Term};
    pub use crate::transaction::alter::{
        Alteration, ColumnChange, IfExists, PartitionField, Position, RefChange, Retention,
    };
}
