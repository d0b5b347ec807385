//! A catalog in a Hive metastore, version 2.3 or later.
//!
//! A commit writes the next metadata file, and then `swap` points the table's `metadata_location`
//! parameter at it, under a metastore lock unless locks are disabled. One commit can change only
//! one table. If the metastore reports a failure, the table is reloaded to see whether the change
//! happened anyway.
//!
//! The Thrift client blocks, so every call runs on Tokio's blocking pool.

mod connection;
mod entry;
mod lock;
mod metastore;
mod swap;
mod wire;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use connection::{Connections, Failure};
use iceberg::{NamespaceIdent, TableCreation, TableIdent};
use metastore::Metastore;
use swap::{Sent, Step, swap};

use super::identity::{CatalogIdentity, CatalogStamp};
use super::metadata_file::{MetadataFile, NextVersion, committed, write_next};
use super::{Catalog, Committer, Outcome, TableChange, creation, refusal};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::io::cleanup::Cleanup;
use crate::io::settings::Settings;
use crate::io::staged::StagedFilesGuard;
use crate::io::storage::Storage;
use crate::table::Table;
use crate::table::locations::escape;

pub(super) struct HiveCatalog {
    metastore: Arc<Metastore>,
    storage: Storage,
    stamp: CatalogStamp,
}

impl fmt::Debug for HiveCatalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HiveCatalog").finish_non_exhaustive()
    }
}

impl HiveCatalog {
    pub(super) fn new(name: &str, settings: Settings) -> Result<Self> {
        let connections = Connections::new(format!("catalog {name}"), &settings)?;
        let storage = Storage::new(name, &settings.0)?;
        let stamp = CatalogStamp::of(settings.text("uri").unwrap_or_default());
        Ok(Self { metastore: Arc::new(Metastore { connections, settings }), storage, stamp })
    }

    /// Runs a metastore call on the blocking pool. It finishes, and so releases its locks, even if
    /// the future is dropped.
    async fn ask<A: Clone + Send + 'static, T: Send + 'static>(
        &self,
        about: &A,
        call: impl FnOnce(&Metastore, &A) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (metastore, about) = (Arc::clone(&self.metastore), about.clone());
        tokio::task::spawn_blocking(move || call(&metastore, &about)).await?
    }

    async fn current(&self, ident: &TableIdent) -> Result<MetadataFile> {
        let (_, location) = self.ask(ident, Metastore::iceberg_entry).await?;
        MetadataFile::read(&self.storage, location).await.within(ident)
    }

    /// Fails unless `ident` is a valid, unused name. Returns the location of its namespace.
    async fn require_free(&self, ident: &TableIdent) -> Result<Option<String>> {
        refusal::check_name(ident)?;
        if !metastore::is_lowercase(ident.name()) {
            return Err(Error::unsupported("an upper-case name in Hive"));
        }
        let home = self.ask(ident.namespace(), Metastore::database_location).await?;
        self.ask(ident, Metastore::entry).await?.map_or(Ok(home), |_| Err(refusal::exists(ident)))
    }

    /// Writes and syncs the next metadata file of each change.
    async fn write(&self, changes: &[TableChange], files: &StagedFilesGuard) -> Result<Vec<Step>> {
        if changes.iter().filter(|it| !it.updates.is_empty() || it.initial.is_some()).count() > 1 {
            let error = Error::unsupported("a transaction that changes several tables in Hive");
            return Err(error.within(&self.metastore.connections.label));
        }
        let mut steps = Vec::new();
        for change in changes {
            let current = match change.initial {
                Some(_) => None,
                None => Some(self.current(&change.ident).await?),
            };
            let before = current.as_ref().map(|file| file.metadata.properties().clone());
            let next = write_next(&self.storage, self.stamp, files, current, change).await?;
            let properties = before.unwrap_or_else(|| next.table.metadata().properties().clone());
            steps.push(Step { next, properties });
        }
        files.sync().await.map(|()| steps)
    }

    async fn publish(&self, steps: Vec<Step>) -> Outcome {
        let metastore = Arc::clone(&self.metastore);
        let swapped = tokio::task::spawn_blocking(move || (swap(&metastore, &steps), steps)).await;
        let (sent, versions) = match swapped {
            Ok((sent, steps)) => (sent, Vec::from_iter(steps.into_iter().map(|step| step.next))),
            Err(error) => return Outcome::Unknown(error.into()),
        };
        match sent {
            Err(error) => Outcome::Rejected(error),
            Ok(Sent::Done) => committed(versions).await,
            Ok(Sent::WithoutLock(error)) => Outcome::Unknown(error),
            // The metastore retries internally, so even a refusal may come from a second try after
            // the first succeeded.
            Ok(Sent::Failed(Failure { error, .. })) => match self.has_landed(&versions).await {
                Ok(true) => committed(versions).await,
                Ok(false) if error.kind() != ErrorKind::Storage => Outcome::Rejected(error),
                _ => Outcome::Unknown(error),
            },
        }
    }

    /// Whether the new metadata file is the table's current one, or is in its metadata log.
    async fn has_landed(&self, versions: &[NextVersion]) -> Result<bool> {
        let Some(next) = versions.iter().find(|it| !it.is_check()) else { return Ok(false) };
        let head = match self.load_table(next.table.ident()).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            head => head?,
        };
        let logged = head.metadata().metadata_log().iter().map(|it| Some(&*it.metadata_file));
        Ok(logged.chain([head.metadata_location()]).any(|it| it == next.table.metadata_location()))
    }
}

#[async_trait]
impl Committer for HiveCatalog {
    async fn commit(&self, changes: &[TableChange]) -> Outcome {
        let files = StagedFilesGuard::new(self.storage.clone(), Cleanup::default());
        let outcome = match self.write(changes, &files).await {
            Ok(steps) => {
                files.set_keep(true);
                self.publish(steps).await
            }
            Err(error) => Outcome::Rejected(error),
        };
        files.set_keep(!matches!(outcome, Outcome::Rejected(_)));
        files.close().await;
        outcome
    }
}

#[async_trait]
impl Catalog for HiveCatalog {
    async fn namespaces(&self) -> Result<Vec<NamespaceIdent>> {
        let mut names = self.ask(&(), |metastore, ()| metastore.databases()).await?;
        names.sort();
        Ok(names.into_iter().map(NamespaceIdent::new).collect())
    }

    async fn create_namespace(&self, namespace: &NamespaceIdent) -> Result<()> {
        refusal::check_namespace(namespace)?;
        let warehouse = creation::warehouse(&self.metastore.settings)?;
        let location = warehouse.map(|it| format!("{it}/{}.db", escape(&namespace.join("."))));
        self.ask(namespace, |metastore, it| metastore.create_database(it, location)).await
    }

    async fn drop_namespace(&self, namespace: &NamespaceIdent) -> Result<()> {
        self.ask(namespace, Metastore::drop_database).await
    }

    async fn tables(&self, namespace: &NamespaceIdent) -> Result<Vec<TableIdent>> {
        let names = self.ask(namespace, Metastore::iceberg_tables).await?;
        Ok(names.into_iter().map(|name| TableIdent::new(namespace.clone(), name)).collect())
    }

    async fn load_table(&self, ident: &TableIdent) -> Result<Table> {
        self.current(ident).await?.into_table(ident, &self.storage)
    }

    async fn stage_table(&self, namespace: &NamespaceIdent, table: TableCreation) -> Result<Table> {
        let ident = TableIdent::new(namespace.clone(), table.name.clone());
        let home = self.require_free(&ident).await?;
        let home = home.map(|it| format!("{}/{}", it.trim_end_matches('/'), escape(ident.name())));
        let storage = self.storage().await?;
        creation::stage(self, ident, table, home, &self.metastore.settings, storage).await
    }

    async fn register_table(&self, ident: &TableIdent, location: &str) -> Result<Table> {
        self.require_free(ident).await?;
        let file = MetadataFile::read(&self.storage, location.to_owned()).await?;
        let table = file.into_table(ident, &self.storage)?;
        let properties = table.metadata().properties().clone();
        match self.publish(vec![Step { next: NextVersion::first(table.clone()), properties }]).await
        {
            Outcome::Committed(_) => Ok(table),
            Outcome::Rejected(error) | Outcome::Unknown(error) => Err(error),
        }
    }

    async fn rename_table(&self, from: &TableIdent, to: &TableIdent) -> Result<()> {
        self.require_free(to).await?;
        self.ask(&(from.clone(), to.clone()), |metastore, (from, to)| metastore.rename(from, to))
            .await
    }

    async fn drop_table(&self, ident: &TableIdent) -> Result<()> {
        self.ask(ident, Metastore::drop_table).await
    }

    async fn storage(&self) -> Result<Storage> {
        Ok(self.storage.clone())
    }

    fn identity(&self) -> CatalogIdentity {
        CatalogIdentity { stamp: Some(self.stamp), database: None }
    }
}
