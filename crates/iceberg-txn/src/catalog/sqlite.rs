//! A catalog in one SQLite file, laid out as Java's JDBC catalog is.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use iceberg::spec::TableMetadataBuilder;
use iceberg::{NamespaceIdent, TableCreation, TableIdent};
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqlitePool, SqlitePoolOptions};
use sqlx::{Sqlite, query, query_scalar};

use super::metadata_file::{MetadataFile, NextVersion, write_next};
use super::{Catalog, Committer, Outcome, TableChange, not_found};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::partition::escape;
use crate::properties::take_format_version;
use crate::staging::Owned;
use crate::storage::Storage;
use crate::table::Table;

const LAYOUT: &str = "
    CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL,
        table_namespace VARCHAR(255) NOT NULL,
        table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000),
        previous_metadata_location VARCHAR(1000),
        iceberg_type VARCHAR(5),
        PRIMARY KEY (catalog_name, table_namespace, table_name));
    CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL,
        namespace VARCHAR(255) NOT NULL,
        property_key VARCHAR(255),
        property_value VARCHAR(1000),
        PRIMARY KEY (catalog_name, namespace, property_key))";
const KEY: &str = "catalog_name = ?1 AND table_namespace = ?2 AND table_name = ?3";

/// The catalog at `catalog.db` in a local warehouse directory. Spark and PyIceberg can share it.
#[derive(Debug)]
pub struct SqliteCatalog {
    name: String,
    warehouse: String,
    pool: SqlitePool,
    storage: Storage,
    /// The layout's first version has no views, and no column to tell them from tables.
    has_types: bool,
    table_defaults: HashMap<String, String>,
}

impl SqliteCatalog {
    /// Opens the catalog, creating it with a namespace `default` if it has none.
    ///
    /// Other engines see the same tables if they use the same `name`.
    pub async fn open(name: &str, warehouse: impl AsRef<Path>) -> Result<Self> {
        let warehouse = warehouse.as_ref();
        Self::connect(name, warehouse)
            .await
            .within(format!("cannot open the warehouse {}", warehouse.display()))
    }

    /// Sets a property on new tables that do not set it themselves.
    pub fn with_table_default(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.table_defaults.insert(key.into(), value.into());
        self
    }

    /// Reads and writes tables' files through `storage`.
    pub fn with_storage(self, storage: Storage) -> Self {
        Self { storage, ..self }
    }

    async fn connect(name: &str, warehouse: &Path) -> Result<Self> {
        tokio::fs::create_dir_all(warehouse).await?;
        let warehouse = tokio::fs::canonicalize(warehouse).await?;
        let text = warehouse.to_str().ok_or_else(|| Error::invalid("the path is not UTF-8"))?;
        let options = SqliteConnectOptions::new()
            .filename(warehouse.join("catalog.db"))
            .create_if_missing(true)
            .busy_timeout(Duration::from_secs(30));
        let pool = SqlitePoolOptions::new().max_connections(4).connect_with(options).await?;
        query(LAYOUT).execute(&pool).await?;
        let types =
            "SELECT count(*) FROM pragma_table_info('iceberg_tables') WHERE name = 'iceberg_type'";
        let catalog = Self {
            name: name.to_owned(),
            warehouse: format!("file://{}", text.trim_end_matches('/')),
            has_types: query_scalar(types).fetch_one(&pool).await?,
            pool,
            storage: Storage::local(),
            table_defaults: HashMap::new(),
        };
        if catalog.namespaces().await?.is_empty() {
            catalog.insert_namespace("default").await?;
        }
        Ok(catalog)
    }

    fn is_table(&self) -> &'static str {
        if self.has_types { "(iceberg_type = 'TABLE' OR iceberg_type IS NULL)" } else { "TRUE" }
    }

    fn about<'q>(
        &'q self,
        sql: &'q str,
        ident: &'q TableIdent,
    ) -> sqlx::query::Query<'q, Sqlite, sqlx::sqlite::SqliteArguments<'q>> {
        query(sql).bind(&self.name).bind(ident.namespace().join(".")).bind(ident.name())
    }

    async fn insert_namespace(&self, namespace: &str) -> Result<bool> {
        let sql = "INSERT OR IGNORE INTO iceberg_namespace_properties
            (catalog_name, namespace, property_key, property_value) VALUES (?, ?, 'exists', 'true')";
        Ok(query(sql).bind(&self.name).bind(namespace).execute(&self.pool).await?.rows_affected()
            == 1)
    }

    async fn require_namespace(&self, namespace: &NamespaceIdent) -> Result<()> {
        match self.namespaces().await?.contains(namespace) {
            true => Ok(()),
            false => {
                Err(Error::new(ErrorKind::NotFound, format!("namespace {namespace} not found")))
            }
        }
    }

    async fn require_free(&self, ident: &TableIdent) -> Result<()> {
        if ident.name().is_empty() {
            return Err(Error::invalid("a table needs a name"));
        }
        match self.tables(ident.namespace()).await?.contains(ident) {
            true => Err(exists(ident)),
            false => Ok(()),
        }
    }

    async fn current(&self, ident: &TableIdent) -> Result<Option<MetadataFile>> {
        let sql = format!(
            "SELECT metadata_location FROM iceberg_tables WHERE {KEY} AND {}",
            self.is_table()
        );
        match self.about(&sql, ident).fetch_optional(&self.pool).await? {
            Some(row) => Ok(Some(
                MetadataFile::read(&self.storage, sqlx::Row::try_get(&row, 0)?)
                    .await
                    .within(ident)?,
            )),
            None => Ok(None),
        }
    }

    /// Does everything but the final COMMIT.
    async fn prepare(
        &self,
        changes: &[TableChange],
        files: &Owned,
    ) -> Result<(sqlx::Transaction<'static, Sqlite>, Vec<NextVersion>)> {
        let mut versions = Vec::new();
        for change in changes {
            let current = self.current(&change.ident).await?;
            if current.is_some() && change.initial.is_some() {
                return Err(exists(&change.ident));
            }
            versions.push(write_next(&self.storage, files, current, change)?);
        }
        files.sync().await?;
        let mut transaction = self.pool.begin().await?;
        for version in &versions {
            self.swap(&mut transaction, version).await?;
        }
        Ok((transaction, versions))
    }

    async fn swap(&self, connection: &mut SqliteConnection, next: &NextVersion) -> Result<()> {
        let ident = next.table.ident();
        let (column, value) =
            if self.has_types { (", iceberg_type", ", 'TABLE'") } else { ("", "") };
        let sql = match next.previous.as_deref() {
            // A check, under the same lock as the other changes.
            Some(same) if Some(same) == next.table.metadata_location() => format!(
                "UPDATE iceberg_tables SET metadata_location = ?4 WHERE {KEY} AND metadata_location = ?5"
            ),
            Some(_) => format!(
                "UPDATE iceberg_tables SET metadata_location = ?4, previous_metadata_location = ?5
                 WHERE {KEY} AND metadata_location = ?5"
            ),
            None => format!(
                "INSERT OR IGNORE INTO iceberg_tables (catalog_name, table_namespace, table_name,
                 metadata_location, previous_metadata_location{column}) VALUES (?1, ?2, ?3, ?4, ?5{value})"
            ),
        };
        let swap =
            self.about(&sql, ident).bind(next.table.metadata_location()).bind(&next.previous);
        match (swap.execute(connection).await?.rows_affected(), &next.previous) {
            (1, _) => Ok(()),
            (_, Some(_)) => Err(Error::conflict("another writer committed first")),
            (_, None) => Err(exists(ident)),
        }
    }
}

fn exists(ident: &TableIdent) -> Error {
    Error::new(ErrorKind::AlreadyExists, format!("table {ident} already exists"))
}

#[async_trait]
impl Committer for SqliteCatalog {
    async fn commit(&self, changes: &[TableChange]) -> Outcome {
        let files = Owned::new(self.storage.clone());
        let (transaction, versions) = match self.prepare(changes, &files).await {
            Ok(prepared) => prepared,
            Err(error) => return Outcome::Rejected(error),
        };
        files.set_keep(true);
        if let Err(error) = transaction.commit().await {
            // SQLITE_BUSY, in any of its variants, means that nothing was written.
            let code =
                error.as_database_error().and_then(|error| error.code()?.parse::<u32>().ok());
            if code.is_some_and(|code| code & 0xff == 5) {
                files.set_keep(false);
                return Outcome::Rejected(error.into());
            }
            return Outcome::Unknown(error.into());
        }
        for location in versions.iter().flat_map(|version| &version.expired) {
            if let Err(error) =
                self.storage.path(location).and_then(|path| Ok(self.storage.remove(&path)?))
            {
                log::warn!("cannot remove the old metadata file {location}: {error}");
            }
        }
        Outcome::Committed(versions.into_iter().map(|version| version.table).collect())
    }
}

#[async_trait]
impl Catalog for SqliteCatalog {
    async fn namespaces(&self) -> Result<Vec<NamespaceIdent>> {
        let sql = "SELECT namespace FROM iceberg_namespace_properties WHERE catalog_name = ?1
            UNION SELECT table_namespace FROM iceberg_tables WHERE catalog_name = ?1";
        let names: Vec<String> = query_scalar(sql).bind(&self.name).fetch_all(&self.pool).await?;
        let names: BTreeSet<String> = names.into_iter().collect();
        names.iter().map(|name| Ok(NamespaceIdent::from_strs(name.split('.'))?)).collect()
    }

    async fn create_namespace(&self, namespace: &NamespaceIdent) -> Result<()> {
        if namespace.iter().any(|level| level.is_empty() || level.contains('.')) {
            return Err(Error::invalid(format!("'{namespace}' is not a valid namespace name")));
        }
        if self.namespaces().await?.contains(namespace)
            || !self.insert_namespace(&namespace.join(".")).await?
        {
            return Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("namespace {namespace} already exists"),
            ));
        }
        Ok(())
    }

    async fn drop_namespace(&self, namespace: &NamespaceIdent) -> Result<()> {
        self.require_namespace(namespace).await?;
        let sql = "DELETE FROM iceberg_namespace_properties WHERE catalog_name = ?1 AND namespace = ?2
            AND NOT EXISTS (SELECT 1 FROM iceberg_tables WHERE catalog_name = ?1 AND table_namespace = ?2)";
        match query(sql)
            .bind(&self.name)
            .bind(namespace.join("."))
            .execute(&self.pool)
            .await?
            .rows_affected()
        {
            0 => Err(Error::invalid(format!("namespace {namespace} is not empty"))),
            _ => Ok(()),
        }
    }

    async fn tables(&self, namespace: &NamespaceIdent) -> Result<Vec<TableIdent>> {
        self.require_namespace(namespace).await?;
        let sql = format!(
            "SELECT table_name FROM iceberg_tables WHERE catalog_name = ? AND table_namespace = ? AND {} ORDER BY 1",
            self.is_table()
        );
        let names: Vec<String> = query_scalar(&sql)
            .bind(&self.name)
            .bind(namespace.join("."))
            .fetch_all(&self.pool)
            .await?;
        Ok(names.into_iter().map(|name| TableIdent::new(namespace.clone(), name)).collect())
    }

    async fn load_table(&self, ident: &TableIdent) -> Result<Table> {
        let file = self.current(ident).await?.ok_or_else(|| not_found(ident))?;
        file.into_table(ident, &self.storage)
    }

    async fn stage_table(
        &self,
        namespace: &NamespaceIdent,
        mut creation: TableCreation,
    ) -> Result<Table> {
        let ident = TableIdent::new(namespace.clone(), creation.name.clone());
        self.require_free(&ident).await?;
        let segments: Vec<String> =
            namespace.iter().chain([&creation.name]).map(|name| escape(name)).collect();
        let location = creation
            .location
            .get_or_insert_with(|| format!("{}/{}", self.warehouse, segments.join("/")));
        self.storage.path(location)?;

        let mut properties =
            HashMap::from([("write.parquet.compression-codec".to_owned(), "zstd".to_owned())]);
        properties.extend(self.table_defaults.clone());
        properties.extend(creation.properties);
        creation.format_version =
            take_format_version(&mut properties)?.unwrap_or(creation.format_version);
        creation.properties = properties;
        let metadata = TableMetadataBuilder::from_table_creation(creation)?.build()?.metadata;
        Table::new(ident, metadata, None, self.storage.clone())
    }

    async fn register_table(&self, ident: &TableIdent, location: &str) -> Result<Table> {
        self.require_free(ident).await?;
        let file = MetadataFile::read(&self.storage, location.to_owned()).await?;
        let table = file.into_table(ident, &self.storage)?;
        let version = NextVersion { table, previous: None, expired: Vec::new() };
        self.swap(&mut *self.pool.acquire().await?, &version).await?;
        Ok(version.table)
    }

    async fn rename_table(&self, from: &TableIdent, to: &TableIdent) -> Result<()> {
        self.require_free(to).await?;
        let sql = format!(
            "UPDATE iceberg_tables SET table_namespace = ?4, table_name = ?5 WHERE {KEY} AND {}",
            self.is_table()
        );
        let rename = self.about(&sql, from).bind(to.namespace().join(".")).bind(to.name());
        match rename.execute(&self.pool).await {
            Ok(done) if done.rows_affected() == 0 => Err(not_found(from)),
            Err(sqlx::Error::Database(error)) if error.is_unique_violation() => Err(exists(to)),
            other => Ok(other.map(drop)?),
        }
    }

    async fn drop_table(&self, ident: &TableIdent) -> Result<()> {
        let sql = format!("DELETE FROM iceberg_tables WHERE {KEY} AND {}", self.is_table());
        match self.about(&sql, ident).execute(&self.pool).await?.rows_affected() {
            0 => Err(not_found(ident)),
            _ => Ok(()),
        }
    }
}
