//! A catalog that is reached through a PyIceberg object. `icesql/_pyiceberg.py` is the other half.
//!
//! Only names and commits go through Python. The engine reads and writes the files itself, with the
//! storage settings that PyIceberg has for each table.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use iceberg::{NamespaceIdent, TableCreation, TableIdent};
use iceberg_txn::{
    Catalog, Committer, Error, ErrorKind, Outcome, Result, Storage, Table, TableChange, is_secret,
    open_catalog,
};
use parking_lot::Mutex;
use pyo3::call::PyCallArgs;
use pyo3::prelude::*;

use crate::errors::{Raise, from_python};
use crate::runtime::{run, visit};

type Properties = HashMap<String, String>;

/// Opens the catalog of an `icesql._pyiceberg.Client`: with our own client, unless it is needed.
pub(crate) fn open_for_python(name: &str, client: &Bound<PyAny>) -> PyResult<Arc<dyn Catalog>> {
    let (name, properties): (_, Properties) =
        (name.to_owned(), client.getattr("properties")?.extract()?);
    if client.getattr("is_needed")?.extract()? {
        let (client, storage) = (Arc::new(client.clone().unbind()), Mutex::default());
        return Ok(Arc::new(PythonCatalog { name, client, properties, storage }));
    }
    run(client.py(), async move { open_catalog(&name, properties).await })?.or_raise()
}

struct PythonCatalog {
    name: String,
    client: Arc<Py<PyAny>>,
    properties: Properties,
    /// The storage that was last used, with its settings. It caches clients and metadata.
    storage: Mutex<Option<(Properties, Storage)>>,
}

impl std::fmt::Debug for PythonCatalog {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("PythonCatalog").field("name", &self.name).finish_non_exhaustive()
    }
}

fn parts(ident: &TableIdent) -> Vec<String> {
    ident.namespace.iter().chain([&ident.name]).cloned().collect()
}

impl PythonCatalog {
    /// Calls a method of the client. An exception that it has not classified gets the kind `other`.
    async fn call_or<T>(
        &self,
        other: ErrorKind,
        method: &'static str,
        arguments: impl for<'py> PyCallArgs<'py> + Send + 'static,
    ) -> Result<T>
    where
        T: for<'py> FromPyObjectOwned<'py> + Send + 'static,
    {
        let client = Arc::clone(&self.client);
        let call = move |py: Python| {
            let reply = client.bind(py).call_method1(method, arguments);
            let reply = reply.and_then(|it| it.extract().map_err(Into::into));
            reply.map_err(|error| from_python(py, &error, other))
        };
        let reply = tokio::task::spawn_blocking(|| visit(call)).await;
        let reply = reply.map_err(|error| Error::caused_by(other, error))?;
        reply?.map_err(|error| self.redacted(&error))
    }

    async fn call<T>(
        &self,
        method: &'static str,
        arguments: impl for<'py> PyCallArgs<'py> + Send + 'static,
    ) -> Result<T>
    where
        T: for<'py> FromPyObjectOwned<'py> + Send + 'static,
    {
        self.call_or(ErrorKind::Storage, method, arguments).await
    }

    async fn order(
        &self,
        method: &'static str,
        arguments: impl for<'py> PyCallArgs<'py> + Send + 'static,
    ) -> Result<()> {
        self.call::<Option<bool>>(method, arguments).await.map(drop)
    }

    /// A server's message may repeat what the server was sent.
    fn redacted(&self, error: &Error) -> Error {
        let secrets = self.properties.iter().filter(|(key, value)| is_secret(key, value));
        let secrets =
            secrets.flat_map(|(_, it)| [it.as_str(), it.rsplit([':', ' ']).next().unwrap_or(it)]);
        let secrets = secrets.filter(|it| it.len() > 4);
        let message = secrets.fold(error.to_string(), |text, it| text.replace(it, "***"));
        Error::new(error.kind(), message).within(format!("catalog {}", self.name))
    }

    fn storage_with(&self, settings: Properties) -> Result<Storage> {
        let mut last = self.storage.lock();
        if let Some((_, storage)) = last.as_ref().filter(|(known, _)| *known == settings) {
            return Ok(storage.clone());
        }
        let storage = Storage::new(&self.name, &settings)?;
        *last = Some((settings, storage.clone()));
        Ok(storage)
    }

    async fn send(&self, changes: &[TableChange]) -> Result<()> {
        let refuse = |what: &str| {
            let message = format!("{what} is not supported where PyIceberg makes the commit");
            Err(Error::new(ErrorKind::Unsupported, message))
        };
        let Some(last) = changes.last() else { return Ok(()) };
        if changes.iter().any(|it| it.ident != last.ident) {
            return refuse("a transaction over several tables");
        } else if last.time.is_some() {
            return refuse("setting the commit time");
        }
        let arguments =
            (parts(&last.ident), TableChange::to_request(changes)?, last.based_on.clone());
        self.call_or::<Option<bool>>(ErrorKind::CommitUnknown, "commit", arguments).await.map(drop)
    }
}

#[async_trait]
impl Committer for PythonCatalog {
    async fn commit(&self, changes: &[TableChange]) -> Outcome {
        match self.send(changes).await {
            Ok(()) => Outcome::Committed(Vec::new()),
            Err(error) if error.kind() == ErrorKind::CommitUnknown => Outcome::Unknown(error),
            Err(error) => Outcome::Rejected(error),
        }
    }
}

#[async_trait]
impl Catalog for PythonCatalog {
    async fn namespaces(&self) -> Result<Vec<NamespaceIdent>> {
        let all: Vec<Vec<String>> = self.call("namespaces", ()).await?;
        all.into_iter().map(|it| Ok(NamespaceIdent::from_vec(it)?)).collect()
    }

    async fn create_namespace(&self, namespace: &NamespaceIdent) -> Result<()> {
        self.order("create_namespace", (namespace.to_vec(),)).await
    }

    async fn drop_namespace(&self, namespace: &NamespaceIdent) -> Result<()> {
        self.order("drop_namespace", (namespace.to_vec(),)).await
    }

    async fn tables(&self, namespace: &NamespaceIdent) -> Result<Vec<TableIdent>> {
        let names: Vec<String> = self.call("tables", (namespace.to_vec(),)).await?;
        Ok(names.into_iter().map(|name| TableIdent::new(namespace.clone(), name)).collect())
    }

    async fn load_table(&self, ident: &TableIdent) -> Result<Table> {
        let (file, settings): (String, _) = self.call("locate", (parts(ident),)).await?;
        Table::load(ident, &file, &self.storage_with(settings)?).await
    }

    async fn stage_table(&self, namespace: &NamespaceIdent, table: TableCreation) -> Result<Table> {
        let ident = TableIdent::new(namespace.clone(), table.name.clone());
        let (home, settings) = self.call("stage", (parts(&ident), table.location.clone())).await?;
        let storage = self.storage_with(settings)?;
        Table::stage(self, ident, table, home, &self.properties, storage).await
    }

    async fn register_table(&self, ident: &TableIdent, location: &str) -> Result<Table> {
        self.order("register_table", (parts(ident), location.to_owned())).await?;
        self.load_table(ident).await
    }

    async fn rename_table(&self, from: &TableIdent, to: &TableIdent) -> Result<()> {
        self.order("rename_table", (parts(from), parts(to))).await
    }

    async fn drop_table(&self, ident: &TableIdent) -> Result<()> {
        self.order("drop_table", (parts(ident),)).await
    }

    async fn storage(&self) -> Result<Storage> {
        self.storage_with(self.call("storage", ()).await?)
    }
}
