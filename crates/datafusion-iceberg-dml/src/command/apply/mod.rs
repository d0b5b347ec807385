//! Runs `APPLY CHANGES`: reads the events once, and writes the target and its tombstones.
//!
//! Each of the two is written by a MERGE, and they commit together where the catalog can. Elsewhere
//! the tombstones commit first. They then know more than the target shows, and the next batch that
//! has the key, such as the replay of the failed one, brings the target in line.
//! `rivals` has what keeps several writers from missing each other.

mod merges;
mod reading;
mod rivals;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::prelude::DataFrame;
use iceberg::spec::MAIN_BRANCH;
use iceberg_txn::{Catalog, ErrorKind, Filter, Table};

use rivals::Heads;

use super::procedures::keep_up;
use super::tombstones;
use crate::error::{IcebergError, within};
use crate::exec::apply::{Events, Kept, Outputs};
use crate::exec::counters::{Counters, result_schema};
use crate::optimize::shared::scanned_tables;
use crate::plan::builder::BoundChanges;
use crate::plan::{Command, CommandRun};
use crate::session::{OpenTransaction, Reruns, WriteReport};
use crate::workarounds::empty_files::refuse_empty_files;

/// While the MERGEs run, each spool keeps at least this fraction of a memory limit.
const RESIDENT_FRACTION: usize = 64;
const SPOOLS: usize = 3;

pub(crate) struct ApplyChanges {
    pub(crate) changes: BoundChanges,
    pub(crate) has_batch_id: bool,
}

/// A statement's events, and how far it has come with them.
struct Batch<'a> {
    changes: &'a BoundChanges,
    run: &'a CommandRun,
    events: Arc<Events>,
    /// The rows of the target that may have one of the events' keys.
    keys: Filter,
    /// Whether the target's rows must be read to tell what to write.
    needs_rows: bool,
    /// What the attempts so far have committed.
    report: WriteReport,
    has_committed: bool,
}

enum Next {
    /// The statement is done. Has the target as it was read, if anything was written.
    Done(Option<Arc<Table>>),
    Again,
}

#[async_trait]
impl Command for ApplyChanges {
    fn name(&self) -> &str {
        "APPLY CHANGES"
    }

    fn schema(&self) -> SchemaRef {
        result_schema(true, self.has_batch_id)
    }

    async fn run(&self, run: &CommandRun) -> Result<Vec<ArrayRef>> {
        let BoundChanges { target, rules, events, .. } = &self.changes;
        refuse_empty_files(&scanned_tables(events)?, &run.state).await?;
        let source = DataFrame::new(run.state.clone(), events.clone());
        let source = source.execute_stream_partitioned().await?;
        let (events, keys) =
            Events::read(rules, &target.table, source, &run.state.task_ctx()).await?;
        let mut batch = Batch {
            changes: &self.changes,
            run,
            events,
            // A key that the statement adds or widens cannot be looked up in the table as it is.
            keys: if target.alteration.is_some() { Filter::ALL } else { keys },
            needs_rows: rules.ignores_nulls || matches!(rules.kept, Kept::History { .. }),
            report: WriteReport::default(),
            has_committed: false,
        };
        let mut reruns = Reruns::start(&run.statement);
        let before = loop {
            let next = batch.attempt().await;
            run.statement.session.activity.wait_for_cleanups().await;
            match next {
                Ok(Next::Done(before)) => break before,
                Ok(Next::Again) => {}
                Err(error) => drop(reruns.after(error).await?),
            }
        };
        let Batch { report, .. } = batch;
        run.statement.set_report(report.clone());
        if let Some(before) = before
            && let Err(error) = keep_up(run, &target.catalog, &before).await
        {
            log::warn!("the changes are committed, but the upkeep after them failed: {error}");
        }
        let result = Counters::of_report(&report).to_batch(self.schema(), report.skipped)?;
        Ok(result.columns().to_vec())
    }
}

impl Batch<'_> {
    fn catalog(&self) -> &Arc<dyn Catalog> {
        &self.changes.target.catalog.inner
    }

    async fn attempt(&mut self) -> Result<Next> {
        let open = Arc::new(OpenTransaction::of_one_statement());
        let (state, statement) = self.run.statement.part(&self.run.state, &open, |settings| {
            settings.batch_id = settings.batch_id.filter(|_| !self.has_committed);
            settings.buffer_size = self.buffer_size();
        });
        let target = self.changes.target.pin(&statement).await?;
        let kept = tombstones::pin(&statement, self.catalog(), &target).await?;
        if let Some(kept) = &kept
            && tombstones::follow_rollback(&self.run.statement, self.catalog(), kept, &target)
                .await?
        {
            return Ok(Next::Again);
        }
        for table in kept.iter().chain([&target]) {
            tombstones::check_rules(table, &self.changes.rules)?;
        }
        let read = Heads([target.snapshot_id(), kept.as_ref().and_then(|it| it.snapshot_id())]);
        let (outputs, has_rows) = match self.resolve(&state, &target, kept.as_ref()).await {
            Ok(Some(resolved)) => resolved,
            Ok(None) => return Ok(self.again_with_rows()),
            // The two tables were loaded one after the other, so they may only seem to disagree.
            Err(error) if error.kind() == ErrorKind::Invalid => {
                let has_rival = self.has_rival(read, &[]).await?;
                return Err(if has_rival { concurrent_change() } else { error });
            }
            Err(error) => return Err(error),
        };
        self.make_room(&outputs)?;

        let mut report = WriteReport::default();
        if outputs.changes_target() || statement.settings().batch_id.is_some() {
            match merges::into_target(&state, self.changes, &outputs, has_rows).await? {
                Some(merged) => report = merged,
                None => return Ok(self.again_with_rows()),
            }
        }
        if report.skipped {
            self.report = report;
            return Ok(Next::Done(None));
        }
        let mut written = Vec::from_iter(report.snapshot_id);
        if outputs.changes_tombstones() {
            let notes = tombstones::accompanying(&target, report.snapshot_id);
            written.extend(self.write_tombstones(&open, kept.clone(), &outputs, notes).await?);
        }
        if let Some(kept) = &kept {
            self.guard_pairing(&open, kept, read).await?;
        }
        let (activity, is_atomic) = (&statement.session.activity, self.catalog().is_atomic());
        open.commit_writes(activity, target.ident(), is_atomic).await?;
        let is_rerun = std::mem::replace(&mut self.has_committed, true);
        self.report.add(&report);
        // An earlier statement with these events may have failed before it could confirm them.
        let may_lack_confirmation = self.pairs_by_key()
            && !is_rerun
            && kept.is_some_and(|it| !tombstones::is_confirmed(&it, &target));
        if written.is_empty() && !may_lack_confirmation {
            return Ok(Next::Done(None));
        }
        if let Err(error) =
            tombstones::record_rules(&self.run.statement, self.changes, &target).await
        {
            log::warn!("the changes are committed, but {error}");
        }
        let has_written = !written.is_empty();
        let has_rival = self.confirm(read, written).await.map_err(|error| {
            let unchecked = "the changes are committed, but could not be checked against other \
                             writers, so apply them again, without a batch id";
            within(error, unchecked.to_owned())
        })?;
        Ok(if has_rival { Next::Again } else { Next::Done(has_written.then_some(target)) })
    }

    fn again_with_rows(&mut self) -> Next {
        self.needs_rows = true;
        Next::Again
    }

    /// The memory of the pool that the events leave.
    fn room(&self) -> usize {
        match self.run.state.runtime_env().memory_pool.memory_limit() {
            MemoryLimit::Finite(limit) => limit.saturating_sub(self.events.held_bytes()),
            _ => usize::MAX,
        }
    }

    /// The memory for each MERGE.
    fn buffer_size(&self) -> usize {
        self.run.statement.settings().buffer_size.min(self.room())
    }

    fn make_room(&self, outputs: &Outputs) -> Result<()> {
        let spare = (self.room() - self.buffer_size()) / SPOOLS;
        let bytes = spare.max(self.room() / RESIDENT_FRACTION);
        self.events.shrink_to(bytes).and(outputs.shrink_to(bytes))
    }

    /// Returns the tombstones' new snapshot, which is pending in `open`.
    async fn write_tombstones(
        &self,
        open: &Arc<OpenTransaction>,
        kept: Option<Arc<Table>>,
        outputs: &Outputs,
        notes: Vec<(String, String)>,
    ) -> Result<Option<i64>> {
        let (state, statement) = self.run.statement.part(&self.run.state, open, |settings| {
            (settings.batch_id, settings.buffer_size) = (None, self.buffer_size());
            settings.snapshot_properties.extend(notes);
        });
        let kept = match kept {
            Some(kept) => kept,
            None => {
                let ident = tombstones::create(&self.run.statement, self.changes).await?;
                let kept = statement.pin(self.catalog(), &ident, MAIN_BRANCH).await?;
                if kept.snapshot_id().is_some() {
                    return Err(concurrent_change());
                }
                kept
            }
        };
        merges::into_tombstones(&state, self.changes, &kept, outputs).await
    }
}

fn concurrent_change() -> DataFusionError {
    super::concurrent_change("changed the table or its tombstones")
}
