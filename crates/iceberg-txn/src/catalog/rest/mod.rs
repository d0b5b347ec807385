//! A client for Iceberg's REST catalog protocol.
//!
//! ```text
//! RestCatalog   the Catalog trait
//!   Session     the server's configuration, routes, commits and vended credentials
//!     Client    HTTP, retries, OAuth2 (login) and SigV4 (signer)
//! ```
//!
//! The session is opened on first use. A request that changes something is never reported as
//! refused if the server may have carried it out: see `Failure::is_outcome_unknown`.

mod client;
mod commit;
mod login;
mod message;
mod session;
mod signer;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use client::Client;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::TableMetadata;
use iceberg::{NamespaceIdent, TableCreation, TableIdent};
use message::{Failure, Request};
use serde_json::json;
use session::Session;
use tokio::sync::OnceCell;

use super::refusal::{self, exists, no_namespace, not_found};
use super::{Catalog, Committer, Outcome, TableChange, bodies, creation, letter_case, placement};
use crate::error::{Error, ErrorKind, Result};
use crate::io::settings::Settings;
use crate::io::storage::{Storage, UNSTAGED};
use crate::table::Table;

const CONCURRENT_LISTINGS: usize = 32;

pub(super) struct RestCatalog {
    name: String,
    /// The client that fetches the server's configuration. It has only the user's settings.
    first: Arc<Client>,
    session: OnceCell<Session>,
}

impl fmt::Debug for RestCatalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RestCatalog").field("name", &self.name).finish_non_exhaustive()
    }
}

impl RestCatalog {
    pub(super) fn new(name: &str, settings: Settings) -> Result<Self> {
        let first = Arc::new(Client::new(format!("catalog {name}"), settings, None)?);
        Ok(Self { name: name.to_owned(), first, session: OnceCell::new() })
    }

    async fn session(&self) -> Result<&Session> {
        self.session.get_or_try_init(|| Session::open(&self.name, &self.first)).await
    }

    async fn children(&self, parent: NamespaceIdent) -> Result<Vec<NamespaceIdent>> {
        let session = self.session().await?;
        let url = format!(
            "{}/namespaces?parent={}&",
            session.routes.root,
            session.routes.levels(&parent)?
        );
        let mut found = match session.list::<NamespaceIdent>(&url, "namespaces").await {
            // A catalog without nested namespaces either refuses the request or ignores `parent`.
            Err(Failure { status: Some(400 | 403 | 404 | 406 | 501), .. }) => Vec::new(),
            other => other?,
        };
        found.retain(|child| child.len() > parent.len() && child.starts_with(&parent));
        Ok(found)
    }

    async fn remove(&self, ident: &TableIdent, purges: bool) -> Result<()> {
        let session = self.session().await?;
        let url = session.routes.table(ident).map_err(|_| not_found(ident))?;
        let dropped = session.send(Request::delete(format!("{url}?purgeRequested={purges}"))).await;
        dropped.map(drop).map_err(|failure| failure.if_missing(not_found(ident)))
    }

    /// Returns the session after checking that `namespace` exists. Some servers would create a
    /// table in one that does not.
    async fn with_namespace(&self, namespace: &NamespaceIdent) -> Result<&Session> {
        let session = self.session().await?;
        let found = session.send(Request::get(session.routes.namespace(namespace)?)).await;
        found.map(|_| session).map_err(|failure| failure.if_missing(no_namespace(namespace)))
    }
}

/// Asks the server to stage a table (`stage-create`). An empty `location` lets the server choose.
async fn stage_at(
    session: &Session,
    ident: &TableIdent,
    wanted: &TableMetadata,
    location: &str,
) -> Result<Table> {
    let url = format!("{}/tables", session.routes.namespace(ident.namespace())?);
    let request = |location| {
        Request::post(url.clone(), &bodies::creation(ident.name(), wanted, location, true))
    };
    match session.send(request(location)).await {
        Ok(reply) => {
            // Until the table exists, staging it again is the only way to renew its credentials.
            let again = request(reply["metadata"]["location"].as_str().unwrap_or_default());
            session.table_at(ident, &reply, None, again)
        }
        // Glue and S3 Tables cannot stage a table. The commit then creates it directly, which works
        // only if the transaction writes no file.
        Err(Failure { status: Some(400 | 406 | 501), error, .. })
            if error.to_string().to_lowercase().contains("stage") =>
        {
            Table::new(ident.clone(), wanted.clone(), None, session.storage.clone())
        }
        Err(failure) => Err(if_taken(failure, exists(ident))),
    }
}

/// Ignores a placement check that could not reach storage. The server writes a new table's
/// metadata, so a client needs no access to storage to create one.
fn unless_unreachable(check: Result<()>) -> Result<()> {
    match check {
        Err(error) if error.kind() != ErrorKind::Invalid => Ok(()),
        other => other,
    }
}

fn if_taken(failure: Failure, error: Error) -> Error {
    if failure.is_conflict() { error } else { failure.error }
}

#[async_trait]
impl Committer for RestCatalog {
    fn is_atomic(&self) -> bool {
        self.session.get().is_some_and(|session| session.lists("/transactions/commit"))
    }

    async fn commit(&self, changes: &[TableChange]) -> Outcome {
        match self.session().await {
            Ok(session) => session.commit(changes).await,
            Err(error) => Outcome::Rejected(error),
        }
    }
}

#[async_trait]
impl Catalog for RestCatalog {
    async fn namespaces(&self) -> Result<Vec<NamespaceIdent>> {
        let session = self.session().await?;
        let url = format!("{}/namespaces?", session.routes.root);
        let (mut all, mut level) = (BTreeSet::new(), session.list(&url, "namespaces").await?);
        while !level.is_empty() {
            level.retain(|namespace: &NamespaceIdent| all.insert(namespace.clone()));
            let children = stream::iter(level).map(|parent| self.children(parent));
            level = children.buffer_unordered(CONCURRENT_LISTINGS).try_concat().await?;
        }
        Ok(all.into_iter().collect())
    }

    async fn create_namespace(&self, namespace: &NamespaceIdent) -> Result<()> {
        refusal::check_namespace(namespace)?;
        let session = self.session().await?;
        session.routes.levels(namespace)?;
        letter_case::check_namespace(self, namespace).await?;
        let url = format!("{}/namespaces", session.routes.root);
        let body = json!({"namespace": namespace, "properties": {}});
        let created = session.send(Request::post(url, &body)).await;
        created.map(drop).map_err(|failure| if_taken(failure, refusal::namespace_exists(namespace)))
    }

    async fn drop_namespace(&self, namespace: &NamespaceIdent) -> Result<()> {
        let session = self.session().await?;
        match session.send(Request::delete(session.routes.namespace(namespace)?)).await {
            Err(failure) if failure.is_conflict() => Err(refusal::not_empty(namespace)),
            other => other.map(drop).map_err(|failure| failure.if_missing(no_namespace(namespace))),
        }
    }

    async fn tables(&self, namespace: &NamespaceIdent) -> Result<Vec<TableIdent>> {
        let session = self.session().await?;
        let url = format!("{}/tables?", session.routes.namespace(namespace)?);
        let found = session.list::<TableIdent>(&url, "identifiers").await;
        let found = found.map_err(|failure| failure.if_missing(no_namespace(namespace)))?;
        Ok(BTreeSet::from_iter(found).into_iter().collect())
    }

    async fn load_table(&self, ident: &TableIdent) -> Result<Table> {
        let session = self.session().await?;
        let url = session.routes.table(ident).map_err(|_| not_found(ident))?;
        match session.send(Request::get(url)).await {
            // Web servers refuse these characters in a path. A query engine may look up a file's
            // path as a table name, and needs "not found".
            Err(Failure { status: Some(400), .. }) if ident.name().contains(['/', '\\', '%']) => {
                Err(not_found(ident))
            }
            reply => session.table(ident, &reply.map_err(|it| it.if_missing(not_found(ident)))?),
        }
    }

    async fn stage_table(&self, namespace: &NamespaceIdent, table: TableCreation) -> Result<Table> {
        let ident = TableIdent::new(namespace.clone(), table.name.clone());
        refusal::check_name(&ident)?;
        let session = self.with_namespace(namespace).await?;
        session.routes.table(&ident)?;
        letter_case::check_table(self, &ident, None).await?;
        let chosen = table.location.clone().unwrap_or_default();
        let wanted =
            creation::metadata(table, format!("{UNSTAGED}{chosen}"), &session.client.settings)?;
        let mut staged = stage_at(session, &ident, &wanted, &chosen).await?;
        if !placement::is_staged_in_storage(&staged).await {
            let (storage, location) = (&staged.storage, staged.metadata().location());
            if !chosen.is_empty() {
                unless_unreachable(placement::check_location(self, &staged, &chosen).await)?;
            } else if let Ok(free) =
                placement::free_location(storage, location, namespace.len()).await
                && free != location.trim_end_matches('/')
            {
                staged = stage_at(session, &ident, &wanted, &free).await?;
            }
        }
        unless_unreachable(placement::check_write_paths(self, &staged, None).await)?;
        Ok(staged)
    }

    async fn register_table(&self, ident: &TableIdent, location: &str) -> Result<Table> {
        refusal::check_name(ident)?;
        let session = self.with_namespace(ident.namespace()).await?;
        session.routes.table(ident)?;
        letter_case::check_table(self, ident, None).await?;
        let url = format!("{}/register", session.routes.namespace(ident.namespace())?);
        let body = json!({"name": ident.name(), "metadata-location": location});
        let reply = session.send(Request::post(url, &body)).await;
        session.table(ident, &reply.map_err(|failure| if_taken(failure, exists(ident)))?)
    }

    async fn rename_table(&self, from: &TableIdent, to: &TableIdent) -> Result<()> {
        refusal::check_name(to)?;
        let session = self.with_namespace(to.namespace()).await?;
        session.routes.table(to)?;
        letter_case::check_table(self, to, Some(from)).await?;
        let url = format!("{}/tables/rename", session.routes.root);
        match session.send(Request::post(url, &json!({"source": from, "destination": to}))).await {
            Err(failure) if failure.is_conflict() => Err(exists(to)),
            other => other.map(drop).map_err(|failure| failure.if_missing(not_found(from))),
        }
    }

    async fn drop_table(&self, ident: &TableIdent) -> Result<()> {
        self.remove(ident, false).await
    }

    async fn purge_table(&self, ident: &TableIdent) -> Result<()> {
        self.remove(ident, true).await
    }

    async fn storage(&self) -> Result<Storage> {
        Ok(self.session().await?.storage.clone())
    }
}
