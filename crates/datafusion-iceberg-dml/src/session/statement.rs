//! The context of one statement: its transaction, its batch id, and what it has pinned and read.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use datafusion::catalog::{Session as DataFusionSession, TableProvider};
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::execution::SessionState;
use iceberg::TableIdent;
use iceberg_txn::alter::Alteration;
use iceberg_txn::{Catalog, Filter, Table, Transaction};
use parking_lot::Mutex;

use super::scans::{PinKey, Scans};
use super::transaction::load_branch;
use super::{
    Fingerprint, IcebergOptions, OpenTransaction, RegisteredCatalog, Session, WriteReport,
    commit_time,
};
use crate::error::{External, unsupported};
use crate::source::CatalogStores;

type Pins = HashMap<PinKey, Arc<Table>>;

#[derive(Clone, Debug)]
pub(crate) struct StatementContext {
    /// The session as it was when the statement was planned.
    pub(crate) session: Arc<Session>,
    pub(crate) options: Arc<ConfigOptions>,
    /// Identifies the statement within a batch. `None` if a replay could not be recognised, in
    /// which case a batch id is refused.
    pub(crate) fingerprint: Option<Fingerprint>,
    /// Where a write leaves its report.
    pub(super) report: Arc<Mutex<Option<WriteReport>>>,
    /// The tables that the program has [bound](crate::Bindings::with_table) to the statement.
    pub(crate) bound_tables: Vec<(String, Arc<dyn TableProvider>)>,
    scans: Arc<Scans>,
    /// The pins of earlier runs, if all runs must read the same versions.
    kept_pins: Option<Arc<Mutex<Pins>>>,
    /// Whether `scans` belongs to an execution of the statement, rather than to its planning.
    is_running: bool,
}

/// Tells the runs of a statement apart.
#[derive(Debug)]
pub(crate) struct RunId(Weak<Scans>);

impl PartialEq for RunId {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

impl StatementContext {
    /// The context of a new statement.
    pub(crate) fn new(state: &dyn DataFusionSession, fingerprint: Option<Fingerprint>) -> Self {
        Self {
            session: Session::of(state.config()),
            options: Arc::clone(state.config().options()),
            fingerprint,
            report: Arc::default(),
            bound_tables: Vec::new(),
            scans: Arc::default(),
            kept_pins: None,
            is_running: false,
        }
    }

    /// The context of the statement for which DataFusion is calling us.
    pub(crate) fn of(state: &dyn DataFusionSession) -> Self {
        let new = Self::new(state, None);
        if let Some(installed) = state.config().get_extension::<Self>() {
            return Self { session: new.session, options: new.options, ..Self::clone(&installed) };
        }
        let start = state.execution_props().query_execution_start_time;
        let transaction = new.transaction().map(|open| Arc::as_ptr(open).addr());
        let key = (start.and_then(|time| time.timestamp_nanos_opt()), transaction);
        Self { scans: new.session.plain_statements.scans_of(key), ..new }
    }

    /// Makes this the context that [`of`](Self::of) finds in `state`.
    pub(crate) fn install(&self, state: &mut SessionState) {
        state.config_mut().set_extension(Arc::new(self.clone()));
    }

    /// Makes every run read the versions that the first one pins.
    pub(crate) fn keeping_pins(self) -> Self {
        Self { kept_pins: Some(Arc::default()), ..self }
    }

    /// Whether a run has started. DataFusion re-enters the planner for some views.
    pub(crate) fn is_running(&self) -> bool {
        self.is_running
    }

    /// Starts a run of the statement, which has pinned and read nothing yet.
    pub(crate) fn new_run(&self, state: &SessionState) -> (SessionState, Self) {
        let run = Self { scans: Arc::default(), is_running: true, ..self.clone() };
        let mut state = state.clone();
        run.install(&mut state);
        (state, run)
    }

    /// Starts one of several writes that make up this statement. It runs on this machine, within
    /// `open`, and with settings that `adjust` may change.
    pub(crate) fn part(
        &self,
        state: &SessionState,
        open: &Arc<OpenTransaction>,
        adjust: impl FnOnce(&mut IcebergOptions),
    ) -> (SessionState, Self) {
        let (mut state, mut settings) = (state.clone(), self.settings().clone());
        adjust(&mut settings);
        state.config_mut().options_mut().extensions.insert(settings);
        self.local_within(state, Some(Arc::clone(open)))
    }

    /// This statement, with more entries for the summaries of its snapshots.
    pub(crate) fn noting(&self, notes: Vec<(String, String)>) -> Self {
        let (mut options, mut settings) = (self.options.as_ref().clone(), self.settings().clone());
        settings.snapshot_properties.extend(notes);
        options.extensions.insert(settings);
        Self { options: Arc::new(options), ..self.clone() }
    }

    /// This statement, for work that must not go to a cluster.
    pub(crate) fn local(&self, state: &SessionState) -> (SessionState, Self) {
        self.local_within(state.clone(), self.transaction().cloned())
    }

    fn local_within(
        &self,
        mut state: SessionState,
        transaction: Option<Arc<OpenTransaction>>,
    ) -> (SessionState, Self) {
        let mut session = self.session.as_ref().clone();
        (session.transaction, session.distributor) = (transaction, None);
        state.config_mut().set_extension(Arc::new(session));
        Self::new(&state, self.fingerprint).new_run(&state)
    }

    pub(crate) fn run_id(&self) -> RunId {
        RunId(Arc::downgrade(&self.scans))
    }

    pub(crate) fn settings(&self) -> &IcebergOptions {
        IcebergOptions::of(&self.options)
    }

    pub(crate) fn catalog(&self, name: &str) -> Option<&Arc<RegisteredCatalog>> {
        self.session.catalogs.get(name)
    }

    pub(crate) fn stores(&self) -> &Arc<CatalogStores> {
        self.session.stores(&self.options)
    }

    pub(crate) fn transaction(&self) -> Option<&Arc<OpenTransaction>> {
        self.session.transaction.as_ref()
    }

    /// The version of a table that this run sees, however often it asks.
    pub(crate) async fn pin(
        &self,
        catalog: &Arc<dyn Catalog>,
        ident: &TableIdent,
        branch: &str,
    ) -> Result<Arc<Table>> {
        let load = async {
            match self.transaction() {
                Some(open) => open.view(catalog, ident, branch).await,
                None => load_branch(catalog, ident, branch).await,
            }
        };
        let key = (Arc::as_ptr(catalog).addr(), ident.clone(), branch.to_owned());
        let Some(kept) = &self.kept_pins else { return self.scans.pin(key, load).await };
        if let Some(table) = kept.lock().get(&key) {
            return Ok(Arc::clone(table));
        }
        let table = self.scans.pin(key.clone(), load).await?;
        Ok(Arc::clone(kept.lock().entry(key).or_insert(table)))
    }

    /// Records that `rows` of a [pinned](Self::pin) version are read, so that a commit can check
    /// that no other writer has changed them.
    pub(crate) async fn record_read(
        &self,
        catalog: &Arc<dyn Catalog>,
        pinned: &Table,
        rows: Filter,
    ) -> Result<()> {
        self.scans.record_read(pinned, rows.clone());
        match self.transaction() {
            Some(open) => open.note_read(catalog, pinned, rows).await,
            None => Ok(()),
        }
    }

    /// The filters with which this run has read the branch of `table`.
    pub(crate) fn reads_of(&self, table: &Table) -> Vec<Filter> {
        self.scans.reads_of(table)
    }

    /// Starts a change to `table`, timestamped by `iceberg.commit_time` if that is set. Nothing is
    /// written yet.
    pub(crate) async fn begin(
        &self,
        catalog: &Arc<dyn Catalog>,
        table: &Table,
        alterations: Vec<Alteration>,
    ) -> Result<Transaction> {
        if let Some(open) = self.transaction() {
            if !alterations.is_empty() && !open.is_one_statement {
                return unsupported("a change of the schema in a transaction");
            }
            open.check_write(catalog, table).await?;
        }
        let (catalog, time) = (Arc::clone(catalog), commit_time(&self.options)?);
        let transaction = Transaction::altering(catalog, table.clone(), alterations, time).await;
        transaction.external().inspect(|it| self.session.activity.watch(it))
    }

    /// Commits the work of a statement that runs outside BEGIN and COMMIT.
    pub(crate) async fn commit(&self, transaction: Transaction) -> Result<Table> {
        if transaction.has_changes() {
            self.session.activity.finish(transaction.commit()).await
        } else {
            Ok(transaction.base().clone())
        }
    }

    pub(crate) fn set_report(&self, report: WriteReport) {
        if !self.transaction().is_some_and(|open| open.is_one_statement) {
            self.session.activity.count_write(&report);
        }
        *self.report.lock() = Some(report);
    }
}
