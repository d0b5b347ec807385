//! Catalogs, which map table names to metadata files and make commits atomic.
//!
//! [`Catalog`] finds and creates tables, and [`Committer`] applies a [`TableChange`]. A commit ends
//! in one of three [`Outcome`]s. An implementation may report `Rejected` only if the commit
//! certainly did not happen, because the caller then deletes its files.
//!
//! |Catalog|Writes the metadata file|Makes the commit atomic with|
//! |-|-|-|
//! |`sql`|This crate, in `metadata_file`|A conditional `UPDATE` in a database transaction|
//! |`hive`|This crate, in `metadata_file`|A metastore lock, or a conditional `alter_table`|
//! |`rest`|The server|The server's check of the requirements|
//!
//! The other modules hold what the three share, such as the choice of a new table's directory
//! (`placement`) and common errors (`refusal`).

#![cfg_attr(
    not(all(feature = "hive", feature = "rest", feature = "sqlite")),
    allow(dead_code, unused_imports, reason = "each kind of catalog is a feature")
)]

mod bodies;
mod creation;
#[cfg(feature = "hive")]
mod hive;
mod identity;
mod letter_case;
mod metadata_file;
mod neighbours;
mod open;
mod parsed;
mod placement;
mod refusal;
#[cfg(feature = "rest")]
mod rest;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod sql;

use std::fmt::Debug;

use async_trait::async_trait;
use iceberg::spec::TableMetadata;
use iceberg::{NamespaceIdent, TableCreation, TableIdent, TableRequirement, TableUpdate};
pub use identity::CatalogIdentity;
pub(crate) use metadata_file::MetadataFile;
pub(crate) use neighbours::{Extent, neighbours};
pub use open::open_catalog;
pub(crate) use placement::{check_write_paths, is_known_to_be_own};
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use sql::SqlCatalog;
#[cfg(feature = "sqlite")]
pub use sql::{OpenSqlite, SqliteConnection, use_sqlite_of_host};

use crate::error::{Error, Result};
use crate::io::storage::Storage;
use crate::table::Table;

/// What a commit does to one table.
#[derive(Debug)]
#[non_exhaustive]
pub struct TableChange {
    /// The table.
    pub ident: TableIdent,
    /// For a table that the commit creates, the metadata that the updates apply to.
    pub initial: Option<TableMetadata>,
    /// What must hold of the table for the commit to happen.
    pub requirements: Vec<TableRequirement>,
    /// The changes to its metadata, in order. With none, the table was only read, and the
    /// requirements must hold at the moment of the commit.
    pub updates: Vec<TableUpdate>,
    /// The location of the metadata file that the updates were derived from. A catalog should, if
    /// it can, reject the change when that file is no longer current, since no requirement covers
    /// properties, retention or a new tag.
    pub based_on: Option<String>,
    /// The commit time to record instead of the clock's, in milliseconds since 1970.
    pub time: Option<i64>,
}

impl TableChange {
    /// A change to a table that exists.
    pub fn new(
        ident: TableIdent,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Self {
        Self { ident, initial: None, requirements, updates, based_on: None, time: None }
    }

    /// The REST protocol's `CommitTableRequest`, as JSON, for `changes` that are all to one table.
    ///
    /// It can express neither [`based_on`](Self::based_on) nor [`time`](Self::time).
    pub fn to_request(changes: &[Self]) -> Result<String> {
        Ok(bodies::commit(&Vec::from_iter(changes))?.to_string())
    }
}

/// How a commit ended.
#[derive(Debug)]
#[must_use]
pub enum Outcome {
    /// The commit happened. Holds the new tables in the order of the changes, or nothing if the
    /// catalog does not return them.
    Committed(Vec<Table>),
    /// The commit certainly did not happen. The transaction retries if the error is a conflict, and
    /// otherwise deletes its files.
    Rejected(Error),
    /// The commit may have happened, as after a timeout, so its files are kept.
    Unknown(Error),
}

/// The part of a [`Catalog`] that atomically replaces table metadata.
#[async_trait]
pub trait Committer: Send + Sync {
    /// Applies all of `changes` or none.
    ///
    /// A catalog that cannot do so for several tables rejects them as
    /// [`Unsupported`](crate::ErrorKind::Unsupported).
    async fn commit(&self, changes: &[TableChange]) -> Outcome;

    /// Whether [`commit`](Self::commit) is known to take changes to several tables.
    fn is_atomic(&self) -> bool {
        false
    }
}

/// An Iceberg catalog: namespaces, and the tables in them.
///
/// Get one from [`open_catalog`], or implement this trait and [`Committer`] to wrap or add one.
#[async_trait]
pub trait Catalog: Committer + Debug {
    /// All namespaces, nested ones too.
    async fn namespaces(&self) -> Result<Vec<NamespaceIdent>>;

    /// Adds a namespace.
    async fn create_namespace(&self, namespace: &NamespaceIdent) -> Result<()>;

    /// Removes an empty namespace.
    async fn drop_namespace(&self, namespace: &NamespaceIdent) -> Result<()>;

    /// The tables in a namespace.
    async fn tables(&self, namespace: &NamespaceIdent) -> Result<Vec<TableIdent>>;

    /// The latest version of a table.
    async fn load_table(&self, ident: &TableIdent) -> Result<Table>;

    /// Prepares a new table, which exists once a [`Transaction`](crate::Transaction) on it commits.
    ///
    /// The table gets a directory of its own: a location that holds files is refused.
    async fn stage_table(
        &self,
        namespace: &NamespaceIdent,
        creation: TableCreation,
    ) -> Result<Table>;

    /// Adds the table that the metadata file at `location` describes.
    async fn register_table(&self, ident: &TableIdent, location: &str) -> Result<Table>;

    /// Gives a table another name. Its files stay where they are.
    async fn rename_table(&self, from: &TableIdent, to: &TableIdent) -> Result<()>;

    /// Removes a table from the catalog. Its files stay.
    async fn drop_table(&self, ident: &TableIdent) -> Result<()>;

    /// Removes a table, and has the catalog's server delete its files.
    async fn purge_table(&self, _ident: &TableIdent) -> Result<()> {
        Err(Error::unsupported("DROP TABLE with PURGE outside a REST catalog"))
    }

    /// The catalog's own access to storage, without credentials that a server vends for one table.
    async fn storage(&self) -> Result<Storage> {
        Ok(Storage::default())
    }

    /// The current metadata file of every table but `except`, if one request can list them.
    ///
    /// Maintenance reads them to see whether another table needs a file. With `None`, it loads a
    /// bounded number of tables instead.
    async fn other_metadata_files(
        &self,
        _except: &TableIdent,
    ) -> Result<Option<Vec<(TableIdent, String)>>> {
        Ok(None)
    }

    /// What tells this catalog's metadata files from another catalog's. A wrapper should return the
    /// inner catalog's. With the default, maintenance does not assume that this catalog wrote any
    /// file.
    fn identity(&self) -> CatalogIdentity {
        CatalogIdentity::default()
    }

    /// Whether it is cheap to list all tables before anyone asks.
    fn is_local(&self) -> bool {
        false
    }
}
