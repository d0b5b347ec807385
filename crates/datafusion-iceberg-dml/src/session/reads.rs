//! The rows that a statement reads, recorded as each table is scanned.
//!
//! They cannot be recovered from the plan later: the optimizer may answer a query from statistics,
//! and leave no scan in it.

use std::sync::Arc;

use datafusion::catalog::Session;
use iceberg_txn::{Filter, Table};
use parking_lot::Mutex;
use uuid::Uuid;

/// The reads of the session's running statements, and of its latest.
#[derive(Debug, Default)]
pub(crate) struct ReadLogs(Mutex<Vec<Arc<StatementReads>>>);

/// Whoever plans a write holds it, from before the source is planned.
#[derive(Debug)]
pub(crate) struct StatementReads {
    /// In nanoseconds. Statements that start at once share their reads, which loses none.
    started: Option<i64>,
    /// A table, its branch, and rows.
    reads: Mutex<Vec<(Uuid, Option<String>, Filter)>>,
}

/// Tells the session's current statement from its others.
pub(crate) fn statement_start(session: &dyn Session) -> Option<i64> {
    session.execution_props().query_execution_start_time?.timestamp_nanos_opt()
}

impl StatementReads {
    pub(crate) fn of(session: &dyn Session) -> Arc<Self> {
        let (logs, started) =
            (session.config().get_extension::<ReadLogs>(), statement_start(session));
        let logs = logs.unwrap_or_default();
        let mut logs = logs.0.lock();
        if let Some(log) = logs.iter().find(|log| log.started == started) {
            return Arc::clone(log);
        }
        logs.retain(|log| Arc::strong_count(log) > 1);
        let log = Arc::new(Self { started, reads: Mutex::default() });
        logs.push(Arc::clone(&log));
        log
    }

    pub(crate) fn add(&self, table: &Table, rows: Filter) {
        self.reads.lock().push((table.metadata().uuid(), table.branch().map(Into::into), rows));
    }

    /// The filters with which the branch of `table` was read.
    pub(crate) fn of_table(&self, table: &Table) -> Vec<Filter> {
        let (reads, wanted) = (self.reads.lock(), (table.metadata().uuid(), table.branch()));
        let own = reads.iter().filter(|(uuid, branch, _)| (*uuid, branch.as_deref()) == wanted);
        own.map(|(.., rows)| rows.clone()).collect()
    }
}
