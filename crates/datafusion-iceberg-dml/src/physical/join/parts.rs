//! Joins a source that is split, a part at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder};
use parking_lot::Mutex;

use super::hash_table::HashTable;
use super::probe::Prober;
use super::split::{PARTS, split_again, store};
use crate::physical::positions::Positions;
use crate::physical::rows::{files, positions};
use crate::physical::store::{Store, Stored};
use crate::physical::target::Stripe;

#[derive(Debug)]
pub(super) struct Parts {
    source: Mutex<Store<usize>>,
    target: TargetParts,
    count: usize,
    next: AtomicUsize,
    metrics: ExecutionPlanMetricsSet,
}

#[derive(Debug)]
pub(super) enum TargetParts {
    Files(Vec<Vec<u32>>),
    Rows(Arc<Mutex<Store<usize>>>),
}

enum TargetPart<'a> {
    Files(&'a [u32]),
    Rows(Stored),
}

type Batches<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + Send + 'a>;

/// A guess at a value that has no fixed size.
const TEXT_BYTES: usize = 24;

impl TargetPart<'_> {
    /// Into how many parts to split both sides, if that costs less than reading these files once
    /// for each `room` of the source's `bytes`.
    fn worth_splitting(&self, prober: &Prober, bytes: usize, room: usize) -> Option<usize> {
        let (Self::Files(files), target) = (self, &prober.join.target) else { return None };
        let types = target.layout.schema.fields().iter().map(|field| field.data_type());
        let width: usize = types.map(|of| of.primitive_width().unwrap_or(TEXT_BYTES)).sum();
        let tasks = files.iter().filter_map(|file| target.task(*file).ok());
        let rows: usize = tasks.map(|task| task.data().record_count() as usize).sum();
        let (scanned, passes) = (rows.saturating_mul(width), bytes / room.max(1) + 1);
        let is_cheaper = (passes - 1).saturating_mul(scanned) > bytes.saturating_add(scanned);
        // With room to spare for each part's index.
        is_cheaper.then(|| (passes * 3).div_ceil(2).min(PARTS))
    }

    async fn end(&self, prober: &Prober<'_>) -> Result<()> {
        if let Self::Files(files) = self {
            for file in *files {
                prober.end(&Stripe::whole(*file)).await?;
            }
        }
        Ok(())
    }

    fn read<'a>(&'a self, prober: &'a Prober) -> Batches<'a> {
        match self {
            Self::Rows(rows) => rows.read(),
            Self::Files(files) => Box::new(files.iter().flat_map(|file| -> Batches {
                match prober.join.target.read(&Stripe::whole(*file)) {
                    Ok(batches) => Box::new(batches),
                    Err(error) => Box::new([Err(error)].into_iter()),
                }
            })),
        }
    }
}

impl Parts {
    pub(super) fn new(
        source: Store<usize>,
        target: TargetParts,
        count: usize,
        metrics: ExecutionPlanMetricsSet,
    ) -> Self {
        Self { source: Mutex::new(source), target, count, next: AtomicUsize::new(0), metrics }
    }

    /// Joins parts until other workers have taken the rest.
    pub(super) async fn join(
        &self,
        prober: &Prober<'_>,
        context: &Arc<TaskContext>,
        workers: usize,
    ) -> Result<()> {
        while let part = self.next.fetch_add(1, Ordering::Relaxed)
            && part < self.count
        {
            let source = self.source.lock().take(&part);
            let target = match &self.target {
                TargetParts::Files(parts) => TargetPart::Files(&parts[part]),
                TargetParts::Rows(store) => TargetPart::Rows(store.lock().take(&part)),
            };
            let (join, room) =
                (prober.join, HashTable::share("MergeJoinExec part", context, workers).limit());
            let Some(count) = target.worth_splitting(prober, source.bytes, room) else {
                join_part(source, &target, prober, context, workers).await?;
                continue;
            };
            MetricBuilder::new(&self.metrics).global_counter("parts_split_again").add(1);
            let store = || store(context, workers, &self.metrics);
            let (sources, targets) = (source.into_batches(), target.read(prober));
            let mut sources =
                split_again(sources, |rows| join.keys.of_source(rows), count, store()).await?;
            let mut targets =
                split_again(targets, |rows| join.keys.of_target(rows), count, store()).await?;
            for part in 0..count {
                let rows = TargetPart::Rows(targets.take(&part));
                join_part(sources.take(&part), &rows, prober, context, workers).await?;
            }
            target.end(prober).await?;
        }
        Ok(())
    }
}

/// A part that is still too large, as skewed keys make it, meets the target once for each chunk.
async fn join_part(
    source: Stored,
    target: &TargetPart<'_>,
    prober: &Prober<'_>,
    context: &TaskContext,
    workers: usize,
) -> Result<()> {
    let join = prober.join;
    if source.is_empty() && !join.emit_target_only {
        return Ok(());
    }
    let mut source = source.into_batches().peekable();
    let mut matched_earlier = Positions::new("MergeJoinExec matches", context);
    let mut is_first = true;
    loop {
        let (mut memory, mut chunk) =
            (HashTable::share("MergeJoinExec part", context, workers), Vec::new());
        for batch in source.by_ref() {
            let batch = batch?;
            let fits = memory.try_grow(HashTable::cost(&batch, &join.keys)?);
            chunk.push(batch);
            if !fits {
                break;
            }
        }
        let (table, is_last) = (HashTable::new(chunk, join, memory)?, source.peek().is_none());
        if let (TargetPart::Files(files), true) = (target, is_first && is_last) {
            for file in *files {
                prober.probe_stripe(&table, &Stripe::whole(*file)).await?;
            }
            return prober.emit_source_only(&table).await;
        }
        for batch in target.read(prober) {
            let batch = batch?;
            let mut matched = prober.probe(&table, &batch).await?;
            let rows = files(&batch)
                .iter()
                .zip(positions(&batch))
                .zip(&mut matched)
                .filter(|_| join.emit_target_only);
            if is_last {
                rows.for_each(|((file, position), matched)| {
                    *matched |= matched_earlier.contains(*file, *position)
                });
                prober.emit_target_only(&batch, matched).await?;
            } else {
                for ((file, position), _) in rows.filter(|(_, matched)| **matched) {
                    matched_earlier.insert(*file, &[*position])?;
                }
            }
        }
        prober.emit_source_only(&table).await?;
        if is_last {
            break;
        }
        is_first = false;
    }
    target.end(prober).await
}
