//! The operator that reads a changelog: the rows that each snapshot of a range removed and added.
//!
//! Snapshots are read in order, each by several threads. If one both removes and adds rows, they
//! are collected, and `reconcile` cancels those that are equal and pairs the updates. The rows of
//! any other snapshot pass straight through.

mod output;
mod reconcile;
mod tally;

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{MetricsSet, SpillMetrics};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use iceberg::spec::{NestedFieldRef, SnapshotRef};
use iceberg_txn::{Change, FileChange};
pub(crate) use output::{COMMIT_COLUMNS, SPARKS_COLUMNS, change_columns};
use output::{ChangeType, Output};
use reconcile::Reconciler;
use tally::{Pairing, Tallies};
use tokio::sync::mpsc::Sender;

use super::scan::files::FileScan;
use crate::error::External;
use crate::session::StatementContext;
use crate::threads::stream_from_thread;

/// How many snapshots are planned ahead, to hide the latency of an object store.
const SNAPSHOTS_AHEAD: usize = 4;

/// What a changelog does beyond dropping the rows that a snapshot carried over unchanged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Refinement {
    None,
    /// Drops a change that a later snapshot undoes.
    Net,
    /// Marks as an update a removed and an added row that are equal in the columns at these
    /// indexes.
    UpdatesByKey(Vec<usize>),
    /// Marks as an update a removed and an added row with one `_row_id`, where rows have one.
    UpdatesByLineage,
}

#[derive(Debug)]
pub(crate) struct Changelog {
    /// Has all columns of the table.
    pub(crate) scan: FileScan,
    pub(crate) snapshots: Vec<SnapshotRef>,
    pub(crate) refinement: Refinement,
    /// Indexes into the table's columns, followed by the [`change_columns`].
    pub(crate) projection: Vec<usize>,
    pub(crate) schema: SchemaRef,
    /// Keeps alive the statement's record of what it read.
    pub(crate) _statement: StatementContext,
}

#[derive(Debug)]
pub(crate) struct ChangelogExec {
    changelog: Arc<Changelog>,
    properties: Arc<PlanProperties>,
}

impl ChangelogExec {
    pub(crate) fn new(changelog: Changelog) -> Self {
        let properties =
            super::properties(Arc::clone(&changelog.schema), 1, EmissionType::Incremental);
        Self { changelog: Arc::new(changelog), properties }
    }
}

/// One execution of a [`ChangelogExec`].
struct Run {
    changelog: Arc<Changelog>,
    context: Arc<TaskContext>,
    sender: Sender<RecordBatch>,
}

impl Run {
    async fn all_snapshots(self) -> Result<()> {
        let Changelog { scan, snapshots, refinement, .. } = self.changelog.as_ref();
        let mut net = (*refinement == Refinement::Net).then(|| self.reconciler(None));
        let plans =
            stream::iter(0..snapshots.len()).map(|it| scan.table.plan_changes(&snapshots[it]));
        let mut plans = plans.buffered(SNAPSHOTS_AHEAD).enumerate().boxed();
        while let Some((ordinal, files)) = plans.next().await {
            let files = files.external()?;
            let has = |change| files.iter().any(|it| it.may_have(change));
            let is_mixed = has(Change::Removed) && has(Change::Added);
            match &mut net {
                Some(net) => self.collect(files, scan.columns.clone(), ordinal, net).await?,
                None if is_mixed => self.reconcile(files, ordinal).await?,
                None => self.pass_through(files, ordinal).await?,
            }
        }
        match net {
            Some(net) => self.send_reconciled(net).await,
            None => Ok(()),
        }
    }

    fn reconciler(&self, pairing: Option<Pairing>) -> Reconciler {
        let metrics = SpillMetrics::new(&self.changelog.scan.metrics, 0);
        Reconciler::new(pairing, &self.context, metrics)
    }

    async fn pass_through(&self, files: Vec<FileChange>, ordinal: usize) -> Result<()> {
        let Changelog { scan, projection, .. } = self.changelog.as_ref();
        let fields = projection.iter().filter_map(|column| scan.columns.get(*column).cloned());
        let mut batches = self.read(files, fields.collect());
        while let Some((change, rows)) = batches.try_next().await? {
            let types = vec![ChangeType::of(change); rows.num_rows()];
            let ordinals = vec![ordinal as i32; rows.num_rows()];
            self.send(Output { columns: rows.columns().to_vec(), types, ordinals }).await?;
        }
        Ok(())
    }

    async fn reconcile(&self, files: Vec<FileChange>, ordinal: usize) -> Result<()> {
        let Changelog { scan, refinement, .. } = self.changelog.as_ref();
        let mut fields = scan.columns.clone();
        let pairing = match refinement {
            Refinement::UpdatesByKey(key) => Some(Pairing { key: key.clone(), is_strict: true }),
            Refinement::UpdatesByLineage
                if let Some(row_id) = scan.table.lineage_columns().into_iter().next()
                    && files.iter().all(FileChange::has_row_ids) =>
            {
                fields.push(row_id);
                Some(Pairing { key: vec![scan.columns.len()], is_strict: false })
            }
            _ => None,
        };
        let mut reconciler = self.reconciler(pairing);
        self.collect(files, fields, ordinal, &mut reconciler).await?;
        self.send_reconciled(reconciler).await
    }

    async fn collect(
        &self,
        files: Vec<FileChange>,
        fields: Vec<NestedFieldRef>,
        ordinal: usize,
        reconciler: &mut Reconciler,
    ) -> Result<()> {
        let mut batches = self.read(files, fields);
        while let Some((change, rows)) = batches.try_next().await? {
            reconciler.push(Tallies::of(&rows, change, ordinal as i32)?)?;
        }
        Ok(())
    }

    async fn send_reconciled(&self, mut reconciler: Reconciler) -> Result<()> {
        let Changelog { scan, projection, .. } = self.changelog.as_ref();
        let columns =
            Vec::from_iter(projection.iter().copied().filter(|it| *it < scan.columns.len()));
        while let Some(part) = reconciler.next_part().await? {
            for output in part.outputs(&columns, self.context.session_config().batch_size()) {
                self.send(output?).await?;
            }
        }
        Ok(())
    }

    fn read(
        &self,
        files: Vec<FileChange>,
        fields: Vec<NestedFieldRef>,
    ) -> impl Stream<Item = Result<(Change, RecordBatch)>> + Send + Unpin + use<> {
        let config = self.context.session_config();
        let (batch_size, workers) = (config.batch_size(), config.target_partitions());
        let (changelog, fields) = (Arc::clone(&self.changelog), Arc::new(fields));
        let read = move |file: FileChange| {
            let (changelog, fields) = (Arc::clone(&changelog), Arc::clone(&fields));
            stream_from_thread(move |sender| async move {
                for rows in changelog.scan.read_changes(&file, &fields, batch_size)? {
                    if sender.send(rows?).await.is_err() {
                        break;
                    }
                }
                Ok(())
            })
        };
        stream::iter(files).map(read).flatten_unordered(workers).boxed()
    }

    async fn send(&self, output: Output) -> Result<()> {
        let sent = self.sender.send(output.into_batch(&self.changelog)?).await;
        sent.map_err(|_| exec_datafusion_err!("the query was cancelled"))
    }
}

impl DisplayAs for ChangelogExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let name = if format == DisplayFormatType::TreeRender { "" } else { "ChangelogExec: " };
        let Changelog { scan, snapshots, .. } = self.changelog.as_ref();
        let (table, separator) = (scan.table.ident(), super::separator(format));
        write!(f, "{name}table={table}{separator}snapshots={}", snapshots.len())
    }
}

impl ExecutionPlan for ChangelogExec {
    fn name(&self) -> &str {
        "ChangelogExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let changelog = Arc::clone(&self.changelog);
        let batches =
            stream_from_thread(|sender| Run { changelog, context, sender }.all_snapshots());
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(self.schema(), batches))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.changelog.scan.metrics.clone_inner())
    }
}
