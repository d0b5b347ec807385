//! The batch that a session gives its writes.
//!
//! The setting outlasts the statement that it was meant for. So that the next one is not silently
//! skipped as a replay, the session remembers which statement had each table's last batch.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use datafusion::common::{Result, exec_err, plan_err};
use datafusion::prelude::SessionConfig;
use iceberg_txn::Table;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::config::IcebergOptions;
use crate::session::OpenTransaction;

/// For each table, an application, its number, and the statement.
#[derive(Debug, Default)]
pub(crate) struct LastBatches(Mutex<HashMap<Uuid, (String, u64, Statement)>>);

/// A hash of the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Statement(u64);

impl Statement {
    pub(crate) fn set(config: &mut SessionConfig, text: &str) {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(text.trim());
        config.set_extension(Arc::new(Self(hash)));
    }
}

#[derive(Debug)]
pub(crate) struct Batch {
    pub(crate) application: String,
    pub(crate) number: u64,
    statement: Statement,
    last: Arc<LastBatches>,
}

impl Batch {
    pub(crate) fn of(config: &SessionConfig) -> Result<Option<Self>> {
        let options = IcebergOptions::of(config.options());
        let Some(number) = options.batch_id else { return Ok(None) };
        let Some(application) = options.application_id.clone() else {
            return plan_err!("iceberg.batch_id needs iceberg.application_id");
        };
        let Some(statement) = config.get_extension::<Statement>() else {
            return plan_err!(
                "iceberg.batch_id is for iceberg_sql: reset it, or use Upsert::with_batch"
            );
        };
        let last = config.get_extension().unwrap_or_default();
        let open = OpenTransaction::of(config);
        let statement =
            open.map_or(*statement, |open| *open.first_write.get_or_init(|| *statement));
        Ok(Some(Self { application, number, statement, last }))
    }

    /// Call this if `table` has the batch. Fails if another statement of the session had it.
    pub(crate) fn skipped(&self, table: &Table) -> Result<()> {
        let Self { application, number, statement, last } = self;
        let (mut last, uuid) = (last.0.lock(), table.metadata().uuid());
        if last
            .get(&uuid)
            .is_some_and(|it| (&it.0, &it.1) == (application, number) && it.2 != *statement)
        {
            return exec_err!(
                "batch {number} of {application} was another statement's in {}: set iceberg.batch_id anew, or reset it",
                table.ident()
            );
        }
        last.insert(uuid, self.entry());
        Ok(())
    }

    pub(crate) fn committed(&self, table: &Table) {
        self.last.0.lock().insert(table.metadata().uuid(), self.entry());
    }

    fn entry(&self) -> (String, u64, Statement) {
        (self.application.clone(), self.number, self.statement)
    }
}
