//! A catalog in SQLite or PostgreSQL, with the same tables as Java's JDBC catalog.
//!
//! A commit writes the next metadata file of each table, and then compares and swaps their
//! locations in one database transaction. Its outcome is unknown only if the `COMMIT` itself fails
//! in a way that does not show a rollback; the new metadata files are then kept.

mod address;
#[cfg(feature = "sqlite")]
mod copies;
mod database;
#[cfg(feature = "sqlite")]
mod driver;
mod layout;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use address::Address;
use async_trait::async_trait;
use database::{Database, Failure, Swap};
#[cfg(feature = "sqlite")]
pub use driver::{OpenSqlite, SqliteConnection, use_sqlite_of_host};
use iceberg::{NamespaceIdent, TableCreation, TableIdent};
use layout::Layout;
use tokio::sync::OnceCell;

use super::identity::{CatalogIdentity, CatalogStamp};
use super::metadata_file::{MetadataFile, NextVersion, committed, write_next};
use super::refusal::{self, concurrent_commit, exists, not_found};
use super::{Catalog, Committer, Outcome, TableChange, creation, letter_case};
use crate::error::{Context, ErrorKind, Result};
use crate::io::cleanup::Cleanup;
use crate::io::settings::Settings;
use crate::io::staged::StagedFilesGuard;
use crate::io::storage::Storage;
use crate::table::Table;
use crate::table::locations::escape;

const KEY: &str = "catalog_name = $1 AND table_namespace = $2 AND table_name = $3";

/// A catalog in a SQL database, which Spark and PyIceberg can share.
///
/// They see the same tables if they give the catalog the same name. For PostgreSQL, see
/// [`open_catalog`](crate::open_catalog).
pub struct SqlCatalog {
    name: String,
    address: Address,
    settings: Settings,
    storage: Storage,
    stamp: CatalogStamp,
    /// Detects that a SQLite catalog was copied or moved. `None` for PostgreSQL.
    #[cfg(feature = "sqlite")]
    warehouse: Option<Arc<copies::Warehouse>>,
    connected: OnceCell<(Database, Layout)>,
}

impl fmt::Debug for SqlCatalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlCatalog").field("name", &self.name).finish_non_exhaustive()
    }
}

#[cfg(feature = "sqlite")]
impl SqlCatalog {
    /// Opens the SQLite catalog `catalog.db` in the directory `warehouse`, creating both if needed.
    /// A catalog without namespaces gets one named `default`.
    pub async fn local(name: &str, warehouse: impl AsRef<std::path::Path>) -> Result<Self> {
        Self::at_path(name, warehouse.as_ref(), Settings::default()).await
    }

    pub(super) async fn in_directory(name: &str, settings: Settings) -> Result<Self> {
        let warehouse = settings.text("warehouse").unwrap_or_default().to_owned();
        Self::at_path(name, warehouse.as_ref(), settings).await
    }

    async fn at_path(name: &str, path: &std::path::Path, mut settings: Settings) -> Result<Self> {
        let open = async {
            tokio::fs::create_dir_all(path).await?;
            let path = tokio::fs::canonicalize(path).await?;
            let text =
                path.to_str().ok_or_else(|| crate::Error::invalid("the path is not UTF-8"))?;
            settings.0.insert("warehouse".into(), format!("file://{text}"));
            let catalog = Self::at(name, Address::Sqlite(path.join("catalog.db")), settings)?;
            if catalog.namespaces().await?.is_empty() {
                catalog.insert_namespace("default").await?;
            }
            Ok::<_, crate::Error>(catalog)
        };
        open.await.within(format!("cannot open the warehouse {}", path.display()))
    }
}

impl SqlCatalog {
    /// Sets a property on new tables that do not set it themselves.
    pub fn with_table_default(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.0.insert(format!("table-default.{}", key.into()), value.into());
        self
    }

    /// Reads and writes tables' files through `storage`.
    pub fn with_storage(self, storage: Storage) -> Self {
        Self { storage, ..self }
    }

    pub(super) fn new(name: &str, settings: Settings) -> Result<Self> {
        Self::at(name, Address::of(&settings)?, settings)
    }

    fn at(name: &str, address: Address, settings: Settings) -> Result<Self> {
        let storage = Storage::new(name, &settings.0)?;
        Layout::asked(&settings)?;
        Ok(Self {
            name: name.to_owned(),
            stamp: CatalogStamp::of(&format!("{}/{name}", address.identity()?)),
            #[cfg(feature = "sqlite")]
            warehouse: match &address {
                Address::Sqlite(path) => Some(Arc::new(copies::Warehouse::of(path)?)),
                #[cfg(feature = "postgres")]
                Address::Postgres(_) => None,
            },
            address,
            settings,
            storage,
            connected: OnceCell::new(),
        })
    }

    async fn connected(&self) -> Result<&(Database, Layout)> {
        let connect = async {
            let database =
                Database::connect(&self.address, format!("catalog {}", self.name)).await?;
            // A new PostgreSQL catalog gets Java's default layout, since other engines may share
            // it.
            let new = if self.is_local() { Layout::V1 } else { Layout::V0 };
            let layout = Layout::of(&database, Layout::asked(&self.settings)?, new).await?;
            Ok((database, layout))
        };
        self.connected.get_or_try_init(|| connect).await
    }

    async fn insert_namespace(&self, namespace: &str) -> Result<bool> {
        let sql = "INSERT INTO iceberg_namespace_properties
            (catalog_name, namespace, property_key, property_value)
            VALUES ($1, $2, 'exists', 'true') ON CONFLICT DO NOTHING";
        Ok(self.connected().await?.0.execute(sql, &[&self.name, namespace]).await? == 1)
    }

    async fn require_namespace(&self, namespace: &NamespaceIdent) -> Result<()> {
        if self.namespaces().await?.contains(namespace) {
            Ok(())
        } else {
            Err(refusal::no_namespace(namespace))
        }
    }

    /// Fails unless `ident` is a valid, unused name in an existing namespace. `renamed` is the
    /// table's old name, if this is a rename.
    async fn require_free(&self, ident: &TableIdent, renamed: Option<&TableIdent>) -> Result<()> {
        refusal::check_name(ident)?;
        self.require_namespace(ident.namespace()).await?;
        letter_case::check_table(self, ident, renamed).await?;
        self.location(ident).await?.map_or(Ok(()), |_| Err(exists(ident)))
    }

    async fn location(&self, ident: &TableIdent) -> Result<Option<String>> {
        let (database, layout) = self.connected().await?;
        let is_table = layout.is_table();
        let sql =
            format!("SELECT metadata_location FROM iceberg_tables WHERE {KEY} AND {is_table}");
        let key = [&self.name, &ident.namespace.join("."), ident.name()];
        Ok(database.texts(&sql, &key).await?.pop())
    }

    async fn current(&self, ident: &TableIdent) -> Result<Option<MetadataFile>> {
        let Some(location) = self.location(ident).await? else { return Ok(None) };
        MetadataFile::read(&self.storage, location).await.within(ident).map(Some)
    }

    /// Writes and syncs the next metadata file of each change.
    async fn write(
        &self,
        changes: &[TableChange],
        files: &StagedFilesGuard,
    ) -> Result<Vec<NextVersion>> {
        let mut versions = Vec::new();
        for change in changes {
            let current = self.current(&change.ident).await?;
            versions.push(write_next(&self.storage, self.stamp, files, current, change).await?);
        }
        files.sync().await.map(|()| versions)
    }

    /// Points the catalog at all of `versions`, or at none.
    async fn swap(&self, versions: &[NextVersion]) -> Result<(), Failure> {
        let (database, layout) = self.connected().await.map_err(Failure::Rejected)?;
        #[cfg(feature = "sqlite")]
        if let Some(warehouse) = &self.warehouse {
            for file in
                Vec::from_iter(versions.iter().filter_map(|it| it.table.metadata_location()))
            {
                warehouse.remember_home(file).await.map_err(Failure::Rejected)?;
            }
        }
        // All writers lock the rows in the same order, which prevents deadlocks.
        let mut versions = Vec::from_iter(versions);
        versions.sort_by_key(|version| version.table.ident());
        database.swap(versions.into_iter().map(|it| self.to_swap(it, *layout)).collect()).await
    }

    fn to_swap(&self, next: &NextVersion, layout: Layout) -> Swap {
        let (ident, location) = (next.table.ident(), next.table.metadata_location());
        let (column, value) =
            if layout == Layout::V1 { (", iceberg_type", ", 'TABLE'") } else { ("", "") };
        // A table that was only read is updated to the same location, which locks its row as a
        // change would.
        let logged = if next.is_check() { "" } else { ", previous_metadata_location = $5" };
        let sql = match next.previous {
            Some(_) => format!(
                "UPDATE iceberg_tables SET metadata_location = $4{logged}
                 WHERE {KEY} AND metadata_location = $5"
            ),
            None => format!(
                "INSERT INTO iceberg_tables
                 (catalog_name, table_namespace, table_name, metadata_location{column})
                 VALUES ($1, $2, $3, $4{value}) ON CONFLICT DO NOTHING"
            ),
        };
        let mut arguments = vec![self.name.clone(), ident.namespace.join("."), ident.name.clone()];
        arguments.extend(location.map(Into::into).into_iter().chain(next.previous.clone()));
        let refusal = if next.previous.is_some() { concurrent_commit() } else { exists(ident) };
        Swap { sql, arguments, refusal }
    }
}

#[async_trait]
impl Committer for SqlCatalog {
    fn is_atomic(&self) -> bool {
        true
    }

    async fn commit(&self, changes: &[TableChange]) -> Outcome {
        let files = StagedFilesGuard::new(self.storage.clone(), Cleanup::default());
        let outcome = match self.write(changes, &files).await {
            Ok(versions) => {
                files.set_keep(true);
                match self.swap(&versions).await {
                    Ok(()) => committed(versions).await,
                    Err(Failure::Unknown(error)) => Outcome::Unknown(error),
                    Err(Failure::Rejected(error)) => Outcome::Rejected(error),
                }
            }
            Err(error) => Outcome::Rejected(error),
        };
        files.set_keep(!matches!(outcome, Outcome::Rejected(_)));
        files.close().await;
        outcome
    }
}

#[async_trait]
impl Catalog for SqlCatalog {
    async fn namespaces(&self) -> Result<Vec<NamespaceIdent>> {
        let sql = "SELECT namespace FROM iceberg_namespace_properties WHERE catalog_name = $1
            UNION SELECT table_namespace FROM iceberg_tables WHERE catalog_name = $1";
        let names = BTreeSet::from_iter(self.connected().await?.0.texts(sql, &[&self.name]).await?);
        names.iter().map(|name| Ok(NamespaceIdent::from_strs(name.split('.'))?)).collect()
    }

    async fn create_namespace(&self, namespace: &NamespaceIdent) -> Result<()> {
        refusal::check_namespace(namespace)?;
        letter_case::check_namespace(self, namespace).await?;
        if self.namespaces().await?.contains(namespace)
            || !self.insert_namespace(&namespace.join(".")).await?
        {
            return Err(refusal::namespace_exists(namespace));
        }
        Ok(())
    }

    async fn drop_namespace(&self, namespace: &NamespaceIdent) -> Result<()> {
        self.require_namespace(namespace).await?;
        let sql = "DELETE FROM iceberg_namespace_properties
            WHERE catalog_name = $1 AND namespace = $2 AND NOT EXISTS
            (SELECT 1 FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2)";
        match self.connected().await?.0.execute(sql, &[&self.name, &namespace.join(".")]).await? {
            0 => Err(refusal::not_empty(namespace)),
            _ => Ok(()),
        }
    }

    async fn tables(&self, namespace: &NamespaceIdent) -> Result<Vec<TableIdent>> {
        self.require_namespace(namespace).await?;
        let (database, layout) = self.connected().await?;
        let sql = format!(
            "SELECT table_name FROM iceberg_tables
             WHERE catalog_name = $1 AND table_namespace = $2 AND {}",
            layout.is_table()
        );
        let names = database.texts(&sql, &[&self.name, &namespace.join(".")]).await?;
        let names = BTreeSet::from_iter(names).into_iter();
        Ok(names.map(|name| TableIdent::new(namespace.clone(), name)).collect())
    }

    async fn load_table(&self, ident: &TableIdent) -> Result<Table> {
        let location = self.location(ident).await?.ok_or_else(|| not_found(ident))?;
        #[cfg(feature = "sqlite")]
        if let Some(warehouse) = &self.warehouse {
            let (warehouse, database) = (Arc::clone(warehouse), self.connected().await?.0.clone());
            let (storage, name) = (self.storage.clone(), ident.clone());
            let load = async move { warehouse.load(&database, &storage, &name, &location).await };
            return crate::io::network::run_blocking(load).await.within(ident);
        }
        MetadataFile::load(&self.storage, ident, &location).await.within(ident)
    }

    async fn stage_table(&self, namespace: &NamespaceIdent, table: TableCreation) -> Result<Table> {
        let ident = TableIdent::new(namespace.clone(), table.name.clone());
        self.require_free(&ident, None).await?;
        let path = Vec::from_iter(namespace.iter().chain([&table.name]).map(|name| escape(name)));
        let home =
            creation::warehouse(&self.settings)?.map(|it| format!("{it}/{}", path.join("/")));
        creation::stage(self, ident, table, home, &self.settings, self.storage.clone()).await
    }

    async fn register_table(&self, ident: &TableIdent, location: &str) -> Result<Table> {
        self.require_free(ident, None).await?;
        let file = MetadataFile::read(&self.storage, location.to_owned()).await?;
        let table = file.into_table(ident, &self.storage)?;
        #[cfg(feature = "sqlite")]
        if let Some(warehouse) = &self.warehouse {
            warehouse.check_is_free(&self.connected().await?.0, &table).await?;
        }
        match self.swap(&[NextVersion::first(table.clone())]).await {
            Ok(()) => Ok(table),
            Err(Failure::Rejected(error) | Failure::Unknown(error)) => Err(error),
        }
    }

    async fn rename_table(&self, from: &TableIdent, to: &TableIdent) -> Result<()> {
        self.require_free(to, Some(from)).await?;
        let (database, layout) = self.connected().await?;
        let sql = format!(
            "UPDATE iceberg_tables SET table_namespace = $4, table_name = $5 WHERE {KEY} AND {}",
            layout.is_table()
        );
        let (old, new) = (from.namespace.join("."), to.namespace.join("."));
        match database.execute(&sql, &[&self.name, &old, from.name(), &new, to.name()]).await {
            Ok(0) => Err(not_found(from)),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(exists(to)),
            other => other.map(drop),
        }
    }

    async fn drop_table(&self, ident: &TableIdent) -> Result<()> {
        let (database, layout) = self.connected().await?;
        let sql = format!("DELETE FROM iceberg_tables WHERE {KEY} AND {}", layout.is_table());
        match database
            .execute(&sql, &[&self.name, &ident.namespace.join("."), ident.name()])
            .await?
        {
            0 => Err(not_found(ident)),
            _ => Ok(()),
        }
    }

    async fn storage(&self) -> Result<Storage> {
        Ok(self.storage.clone())
    }

    /// Includes the tables of other catalogs in the same database.
    async fn other_metadata_files(
        &self,
        except: &TableIdent,
    ) -> Result<Option<Vec<(TableIdent, String)>>> {
        let (database, layout) = self.connected().await?;
        let sql = format!(
            "SELECT table_namespace, table_name, metadata_location FROM iceberg_tables
             WHERE NOT ({KEY}) AND metadata_location IS NOT NULL AND {}",
            layout.is_table()
        );
        let key = [&self.name, &except.namespace.join("."), except.name()];
        let named = |(namespace, name, file): (String, String, String)| {
            Ok((TableIdent::new(NamespaceIdent::from_strs(namespace.split('.'))?, name), file))
        };
        database.triples(&sql, &key).await?.into_iter().map(named).collect::<Result<_>>().map(Some)
    }

    fn identity(&self) -> CatalogIdentity {
        #[cfg(feature = "sqlite")]
        let database = self.warehouse.as_ref().map(|warehouse| warehouse.database.clone());
        #[cfg(not(feature = "sqlite"))]
        let database = None;
        CatalogIdentity { stamp: Some(self.stamp), database }
    }

    fn is_local(&self) -> bool {
        match self.address {
            #[cfg(feature = "sqlite")]
            Address::Sqlite(_) => true,
            #[cfg(feature = "postgres")]
            Address::Postgres(_) => false,
        }
    }
}
