//! Reads chosen columns from a table's data files, with deletes applied.
//!
//! The scan of a query and the scan of a write's target are both built on [`FileScan`].

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::DisplayFormatType;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType, PruningMetrics,
};
use iceberg::spec::{DataContentType, NestedFieldRef};
use iceberg_txn::arrow_field;
use iceberg_txn::{Change, ErrorKind, FileChange, FileReader, FileTask, Filter, Table};
use roaring::RoaringBitmap;

use super::lookup::{Lookup, Rows};
use crate::error::External;

pub(crate) const WHOLE_FILE: Range<u32> = 0..u32::MAX;
/// How many files a scan prefetches, to hide the latency of an object store.
pub(crate) const FILES_AHEAD: usize = 16;

/// The indexes of the files to prefetch when the `nth` is started, so as to stay `ahead` files in
/// front of the reader.
pub(crate) fn prefetch_range(nth: usize, ahead: usize) -> Range<usize> {
    let first = if nth == 0 { 0 } else { nth + ahead };
    first..nth + ahead + 1
}

/// The part of a file to read.
pub(crate) struct Extent<'a> {
    pub(crate) positions: Range<u32>,
    pub(crate) columns: &'a [NestedFieldRef],
    /// Whether the metrics count the file, which only one of its reads should ask for.
    pub(crate) is_counted: bool,
}

#[derive(Debug)]
pub(crate) struct FileScan {
    pub(crate) table: Arc<Table>,
    pub(crate) schema: SchemaRef,
    pub(crate) metrics: ExecutionPlanMetricsSet,
    pub(crate) columns: Vec<NestedFieldRef>,
    /// Accounts for the keys loaded from equality delete files, which the files of one scan share.
    deleted_keys: MemoryReservation,
    pub(super) lookup: OnceLock<Lookup>,
    baseline: BaselineMetrics,
    files_read: Count,
    files: PruningMetrics,
    row_groups: PruningMetrics,
}

impl FileScan {
    pub(crate) fn new(
        session: &dyn Session,
        table: Arc<Table>,
        columns: Vec<NestedFieldRef>,
    ) -> Result<Self> {
        let fields = columns.iter().map(|column| arrow_field(column).external());
        let metrics = ExecutionPlanMetricsSet::new();
        let deleted_keys = MemoryConsumer::new("Iceberg equality deletes");
        let pruning = |name| {
            MetricBuilder::new(&metrics).with_type(MetricType::Summary).pruning_metrics(name, 0)
        };
        Ok(Self {
            files: pruning("files_pruned"),
            row_groups: pruning("row_groups_pruned"),
            schema: Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?)),
            deleted_keys: deleted_keys.register(&session.runtime_env().memory_pool),
            baseline: BaselineMetrics::new(&metrics, 0),
            files_read: MetricBuilder::new(&metrics).global_counter("files_read"),
            lookup: OnceLock::new(),
            table,
            columns,
            metrics,
        })
    }

    /// Records in the metrics how many of the snapshot's data files pruning kept and skipped.
    pub(crate) fn count_planned(&self, kept: usize) {
        let summary = self.table.snapshot().map(|it| &it.summary().additional_properties);
        let total = summary.and_then(|it| it.get("total-data-files")?.parse::<usize>().ok());
        self.files.add_matched(kept);
        self.files.add_pruned(total.unwrap_or(0).saturating_sub(kept));
    }

    pub(crate) fn open(&self, task: &FileTask) -> Result<FileReader> {
        FileReader::open_within(&self.table, task, &|bytes| self.reserve(bytes)).external()
    }

    fn reserve(&self, bytes: usize) -> iceberg_txn::Result<()> {
        let reserved = self.deleted_keys.try_resize(bytes);
        reserved.map_err(|error| iceberg_txn::Error::caused_by(ErrorKind::Storage, error))
    }

    /// Starts fetching a file. `is_rewritten` says that the file may be rewritten, which needs the
    /// columns outside the scan too.
    pub(crate) fn prefetch(&self, task: &FileTask, filter: &Filter, is_rewritten: bool) {
        if self.lookup.get().is_none_or(|it| it.cached(task).is_none()) {
            FileReader::prefetch(&self.table, task, &self.columns, filter, is_rewritten);
        }
    }

    /// The positions that the task's delete files remove.
    pub(crate) fn deleted(&self, task: &FileTask) -> Result<RoaringBitmap> {
        FileReader::deleted_positions(&self.table, task, &|bytes| self.reserve(bytes)).external()
    }

    /// Reads the live rows of `extent`, as columns and row positions. Never yields an empty
    /// batch. `filter` only prunes, so rows that fail it may still be returned.
    pub(crate) fn read(
        self: &Arc<Self>,
        task: &FileTask,
        extent: Extent,
        filter: &Filter,
        batch_size: usize,
    ) -> Result<impl Iterator<Item = Result<Rows>> + Send + use<>> {
        let (mut rows, this) = (self.rows(task, extent, filter, batch_size)?, Arc::clone(self));
        Ok(std::iter::from_fn(move || {
            let _timer = this.baseline.elapsed_compute().timer();
            let next = rows.find(|rows| !rows.as_ref().is_ok_and(|(_, at)| at.is_empty()))?;
            Some(next.inspect(|(_, positions)| this.baseline.record_output(positions.len())))
        }))
    }

    fn rows(
        &self,
        task: &FileTask,
        Extent { positions, columns, is_counted }: Extent,
        filter: &Filter,
        batch_size: usize,
    ) -> Result<Box<dyn Iterator<Item = Result<Rows>> + Send>> {
        let from_cache = |lookup: &Lookup, slot| {
            let index = |column| self.columns.iter().position(|it| it == column);
            let columns = columns.iter().filter_map(index).collect();
            let rows = lookup.rows(self, (task, slot), positions.clone(), columns, batch_size);
            Ok(Box::new(rows?) as _)
        };
        let lookup = self.lookup.get();
        if let Some((lookup, slot)) = lookup.and_then(|it| Some((it, it.cached(task)?))) {
            return from_cache(lookup, slot);
        }
        let reader = self.open(task)?;
        let selection = reader.select(filter).external()?;
        if is_counted {
            self.files_read.add(1);
            self.row_groups.add_matched(selection.groups);
            self.row_groups.add_pruned(selection.pruned_groups);
        }
        if let Some(lookup) = lookup
            && let Some(slot) = lookup.cache(self, task, &reader, &selection)
        {
            return from_cache(lookup, slot);
        }
        let rows = reader.scan_within(positions, columns, selection, batch_size).external()?;
        Ok(Box::new(rows.map(|it| it.external().map(|it| (it.batch.into_parts().1, it.positions)))))
    }

    /// Reads `fields` of the rows that a snapshot removed from some files, or added to them.
    pub(crate) fn read_changes(
        &self,
        files: &FileChange,
        fields: &[NestedFieldRef],
        batch_size: usize,
    ) -> Result<impl Iterator<Item = Result<(Change, RecordBatch)>> + Send + use<>> {
        let rows = files.read(&self.table, fields, batch_size, &|bytes| self.reserve(bytes));
        let count = MetricBuilder::new(&self.metrics).global_counter("rows_read");
        Ok(rows.external()?.map(move |rows| {
            let (change, rows) = rows.external()?;
            count.add(rows.positions.len());
            Ok((change, rows.batch))
        }))
    }

    pub(crate) fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let names: Vec<&str> = self.columns.iter().map(|column| column.name.as_str()).collect();
        let (table, columns) = (self.table.ident(), names.join(", "));
        match format {
            DisplayFormatType::TreeRender => write!(f, "table={table}\ncolumns={columns}"),
            _ => write!(f, "IcebergScanExec: table={table}, columns=[{columns}]"),
        }
    }
}

pub(crate) fn has_equality_deletes(task: &FileTask) -> bool {
    task.deletes().any(|deletes| deletes.content_type() == DataContentType::EqualityDeletes)
}
