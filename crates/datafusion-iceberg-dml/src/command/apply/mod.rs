//! Runs `APPLY CHANGES`: reads the events once, and writes the target and its tombstones.
//!
//! Each of the two is written by a MERGE, and they commit together where the catalog can. Elsewhere
//! the tombstones commit first. They then know more than the target shows, and the next batch that
//! has the key, such as the replay of the failed one, brings the target in line.
//!
//! Two statements at once could each miss the other's commit. So each looks at both tables again
//! after its own, and if another writer has come between, applies its events once more. Of any two,
//! the one that commits last sees the other.

mod merges;
mod reading;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::prelude::DataFrame;
use iceberg::spec::MAIN_BRANCH;
use iceberg_txn::{Catalog, ErrorKind, Filter, Table};

use super::procedures::keep_up;
use super::tombstones;
use crate::error::{External, IcebergError};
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
/// How long to wait for another writer's second commit, and in how many steps.
const PATIENCE: Duration = Duration::from_secs(5);
const POLLS: u32 = 100;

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
    /// The target's snapshot that the last attempt made, and may have failed to commit.
    attempted: Option<i64>,
    polls_left: u32,
}

/// The snapshots of the target and of its tombstones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Heads([Option<i64>; 2]);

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
            attempted: None,
            polls_left: POLLS,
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
        // Only the tombstones say which event a row shows, so between another writer's two commits
        // its old row would pass for its new event. If that writer has failed, its replay mends this.
        let trusts_tombstones = !self.catalog().is_atomic()
            && matches!(self.changes.rules.kept, Kept::Beside)
            && (self.needs_rows || self.events.truncation().is_some());
        let awaited = kept.as_ref().and_then(|it| tombstones::awaited(it, &target, PATIENCE));
        if trusts_tombstones
            && awaited.is_some()
            && awaited != self.attempted
            && self.polls_left > 0
        {
            self.polls_left -= 1;
            tokio::time::sleep(PATIENCE / POLLS).await;
            return Ok(Next::Again);
        }
        let read = Heads([target.snapshot_id(), kept.as_ref().and_then(|it| it.snapshot_id())]);
        let (outputs, has_rows) = match self.resolve(&state, &target, kept.as_ref()).await {
            Ok(Some(resolved)) => resolved,
            Ok(None) => return Ok(self.again_with_rows()),
            // The two tables were loaded one after the other, so they may only seem to disagree.
            Err(error) if error.kind() == ErrorKind::Invalid => {
                let has_rival = self.has_rival(read, Heads::default()).await?;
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
        let mut written = Heads([report.snapshot_id, None]);
        if outputs.changes_tombstones() {
            let notes = tombstones::accompanying(&target, report.snapshot_id);
            written.0[1] = self.write_tombstones(&open, kept, &outputs, notes).await?;
        }
        self.attempted = report.snapshot_id;
        // A commit of the tombstones cannot require the target to be as it was read.
        if trusts_tombstones && self.has_rival(read, Heads::default()).await? {
            return Err(concurrent_change());
        }
        let (activity, is_atomic) = (&statement.session.activity, self.catalog().is_atomic());
        open.commit_writes(activity, target.ident(), is_atomic).await?;
        self.has_committed = true;
        self.report.add(&report);
        if written == Heads::default() {
            return Ok(Next::Done(None));
        }
        if let Err(error) =
            tombstones::record_rules(&self.run.statement, self.changes, &target).await
        {
            log::warn!("the changes are committed, but {error}");
        }
        match self.has_rival(read, written).await {
            Ok(true) => return Ok(Next::Again),
            Ok(false) => {}
            Err(error) => log::warn!("the changes are committed, but {error}"),
        }
        Ok(Next::Done(Some(target)))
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

    /// Whether either table has a snapshot after those that were `read`, other than the `own`.
    async fn has_rival(&self, read: Heads, own: Heads) -> Result<bool> {
        let ident = self.changes.target.table.ident();
        let target = self.catalog().load_table(ident).await.external()?;
        let kept = tombstones::load(self.catalog().as_ref(), &target).await?;
        let heads = [Some(&target), kept.as_ref()].map(|table| table?.snapshot());
        Ok(heads.into_iter().zip(read.0).zip(own.0).any(|((head, read), own)| match head {
            Some(head) if Some(head.snapshot_id()) == own => head.parent_snapshot_id() != read,
            head => head.map(|it| it.snapshot_id()) != read,
        }))
    }
}

fn concurrent_change() -> DataFusionError {
    super::concurrent_change("changed the table or its tombstones")
}
