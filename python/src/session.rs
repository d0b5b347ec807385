//! A DataFusion session with Iceberg's catalogs, and the statements that Python starts in it.

use std::collections::HashMap;

use datafusion::common::{ParamValues, TableReference};
use datafusion::prelude::SessionContext;
use datafusion_iceberg_dml::{Bindings, IcebergSession, Upsert};
use iceberg_txn::ErrorKind;
use icesql::Setup;
use pyo3::prelude::*;

use crate::catalog::open_for_python;
use crate::errors::{Raise, exception, raise};
use crate::frames::Frame;
use crate::parameters::Parameter;
use crate::runtime::{Owned, run};
use crate::statement::Statement;

#[pyclass(frozen, module = "icesql._native")]
pub(crate) struct Session(Owned<SessionContext>);

/// The attributes of an `icesql._bindings.Bindings`.
struct Given {
    positional: Option<Vec<Parameter>>,
    values: HashMap<String, Parameter>,
    names: HashMap<String, Vec<String>>,
    expressions: HashMap<String, String>,
    frames: HashMap<String, Py<Frame>>,
}

/// A derived extraction would wrap the error for a bad parameter in a `TypeError`.
impl<'py> FromPyObject<'_, 'py> for Given {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(Self {
            positional: given.getattr("positional")?.extract()?,
            values: given.getattr("values")?.extract()?,
            names: given.getattr("names")?.extract()?,
            expressions: given.getattr("expressions")?.extract()?,
            frames: given.getattr("frames")?.extract()?,
        })
    }
}

/// The attributes of an `icesql._bindings.UpsertOptions`.
#[derive(FromPyObject)]
struct UpsertOptions {
    keys: Vec<String>,
    updates: bool,
    inserts: bool,
    latest_by: Option<String>,
    branch: Option<String>,
    batch: Option<(String, u64)>,
}

impl From<Given> for Bindings {
    fn from(given: Given) -> Self {
        let named = given.values.into_iter().map(|(name, it)| (name, it.0));
        let mut all = Self::from(match given.positional {
            Some(values) => ParamValues::from(Vec::from_iter(values.into_iter().map(|it| it.0))),
            None => ParamValues::from(Vec::from_iter(named)),
        });
        all = given.names.into_iter().fold(all, |all, (key, it)| all.with_name(key, it));
        all =
            given.expressions.into_iter().fold(all, |all, (key, it)| all.with_expression(key, it));
        given.frames.into_iter().fold(all, |all, (key, it)| all.with_table(key, it.get().source()))
    }
}

#[pymethods]
impl Session {
    #[new]
    fn new(
        py: Python,
        catalog: String,
        client: Option<&Bound<PyAny>>,
        warehouse: Option<String>,
        settings: Vec<(String, String)>,
        memory_limit: Option<&str>,
    ) -> PyResult<Self> {
        let bad_limit = |cause| raise(ErrorKind::Invalid, format!("memory_limit: {cause}"));
        let client = client.map(|it| open_for_python(&catalog, it)).transpose()?;
        let setup = Setup {
            own_catalog: client,
            memory_limit: memory_limit.map(icesql::parse_size).transpose().map_err(bad_limit)?,
            top_memory_consumers: 3,
            catalog,
            warehouse,
            settings,
            ..Setup::default()
        };
        let context = run(py, setup.open())?.map_err(|error| exception(error.as_ref()))?;
        Ok(Self(Owned::new(py, context)?))
    }

    /// A session with these catalogs, views and transaction, whose settings go their own way.
    fn derive(&self, py: Python, settings: Vec<(String, String)>) -> PyResult<Self> {
        let mut state = self.0.get()?.state();
        for (key, value) in settings {
            state.config_mut().options_mut().set(&key, &value).or_raise()?;
        }
        Ok(Self(Owned::new(py, SessionContext::new_with_state(state))?))
    }

    /// `other` may be from before a fork.
    fn take_settings_of(&self, other: &Self) -> PyResult<()> {
        let options = other.0.state_ref().read().config_options().as_ref().clone();
        *self.0.get()?.state_ref().write().config_mut().options_mut() = options;
        Ok(())
    }

    /// The current catalog and namespace, and the names of all catalogs.
    fn places(&self) -> (String, String, Vec<String>) {
        let current = self.0.state_ref().read().config_options().catalog.clone();
        (current.default_catalog, current.default_schema, self.0.catalog_names())
    }

    fn in_transaction(&self, py: Python) -> PyResult<bool> {
        let context = self.0.get()?.clone();
        run(py, async move { context.iceberg_status().await.in_transaction })
    }

    fn sql(
        &self,
        py: Python,
        text: String,
        given: Given,
        tick: Option<&Bound<PyAny>>,
    ) -> PyResult<Statement> {
        let (context, given) = (self.0.get()?.clone(), Bindings::from(given));
        Statement::new(py, async move { context.iceberg_plan_with(&text, given).await }, tick)
    }

    fn upsert(
        &self,
        py: Python,
        table: (String, String, String),
        frame: &Frame,
        given: UpsertOptions,
        tick: &Bound<PyAny>,
    ) -> PyResult<Statement> {
        let mut options = Upsert::default()
            .with_keys(given.keys)
            .with_updates(given.updates)
            .with_inserts(given.inserts)
            .with_skip_unchanged(true)
            .with_partial_rows(true);
        options = given.latest_by.into_iter().fold(options, Upsert::with_latest_by);
        options = given.branch.into_iter().fold(options, Upsert::with_branch);
        if let Some((application, number)) = given.batch {
            options = options.with_batch(application, number);
        }
        let (context, rows) = (self.0.get()?.clone(), frame.source());
        let table = TableReference::full(table.0, table.1, table.2);
        let plan = async move { context.iceberg_plan_upsert(table, rows, &options).await };
        Statement::new(py, plan, Some(tick))
    }

    /// Waits for commits that have begun, and for the removal of uncommitted files.
    fn wait(&self, py: Python) -> PyResult<()> {
        let context = self.0.get()?.clone();
        run(py, async move { context.iceberg_wait().await })
    }

    /// The directories that were made for spill files. Dropping the session removes them.
    fn spill_directories(&self) -> Vec<std::path::PathBuf> {
        self.0.runtime_env().disk_manager.temp_dir_paths()
    }
}
