//! Reads a data file by field id, with its deletes applied.
//!
//! `parquet_file` decodes the stored columns, and `prune` chooses the row groups and pages. `shape`
//! converts the columns to the requested types, and adds defaults and metadata columns. `deletes`
//! and `equality` find the deleted positions. `imported`, `mapping` and `audit` deal with files
//! that no Iceberg writer made.
//!
//! Positions are `u32`, so a file with more rows is refused. Reads block.

mod audit;
mod deletes;
mod equality;
mod imported;
mod mapping;
mod parquet_file;
mod prefetch;
mod prune;
mod shape;

use std::ops::Range;
use std::sync::OnceLock;

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch, UInt32Array};
use arrow::compute::FilterBuilder;
use arrow::datatypes::UInt32Type;
pub(crate) use audit::audit;
pub(crate) use deletes::{deleted_by_position, remember_positions};
pub(crate) use equality::DeletedKeys;
use equality::Matcher;
use iceberg::spec::NestedFieldRef;
pub(crate) use imported::id_of;
pub(crate) use mapping::check_expiry_hides_no_ambiguity;
pub(crate) use parquet_file::ParquetFile;
use roaring::RoaringBitmap;
use shape::BatchAssembler;

use crate::error::{Context, Error, Result};
use crate::scan::plan::FileTask;
use crate::spec::filter::{Filter, RowEvidence};
use crate::table::Table;

/// For reads whose caller gives no batch size.
pub(super) const BATCH_SIZE: usize = 8192;
const BATCH_BYTES: usize = 8 << 20;

/// A batch of rows from one data file, with their positions.
#[derive(Debug)]
#[non_exhaustive]
pub struct Rows {
    /// The columns that were asked for.
    pub batch: RecordBatch,
    /// The position of each row in the file, counted from 0. Positions ascend.
    pub positions: UInt32Array,
}

/// The rows of a file that remain after pruning its row groups and pages by a filter.
///
/// [`FileReader::select`] makes it, and [`FileReader::scan_within`] reads it.
#[derive(Debug)]
pub struct Selection {
    ranges: Vec<Range<u32>>,
    /// The number of row groups that have selected rows.
    pub groups: usize,
    /// The number of row groups that were skipped entirely.
    pub pruned_groups: usize,
}

impl Selection {
    /// The number of selected rows, including any that are deleted.
    pub fn rows(&self) -> usize {
        self.ranges.iter().map(ExactSizeIterator::len).sum()
    }
}

/// Reads the data file of a [`FileTask`], and applies its deletes. Its methods block.
///
/// The fields to read are the table's, or its [metadata columns](Table::metadata_column).
pub struct FileReader {
    table: Table,
    pub(crate) task: FileTask,
    pub(crate) file: ParquetFile,
    by_position: RoaringBitmap,
    by_key: Vec<Matcher>,
    deleted: OnceLock<RoaringBitmap>,
}

impl std::fmt::Debug for FileReader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FileReader").field("file", &self.task.entry.path()).finish_non_exhaustive()
    }
}

impl FileReader {
    /// Reads the file's footer and its delete files.
    pub fn open(table: &Table, task: &FileTask) -> Result<Self> {
        Self::open_within(table, task, &|_| Ok(()))
    }

    /// Like [`open`](Self::open), with a limit on the memory that equality deletes take.
    ///
    /// The tasks of one plan share the deleted keys. As keys are loaded, `reserve` is called with
    /// their total size in bytes. If it fails, the keys that no open reader uses are dropped and it
    /// is called once more; a second failure is returned.
    pub fn open_within(
        table: &Table,
        task: &FileTask,
        reserve: &dyn Fn(usize) -> Result<()>,
    ) -> Result<Self> {
        Ok(Self {
            file: ParquetFile::open(table, &task.entry)?,
            by_position: deleted_by_position(table, task)?,
            by_key: Matcher::all(table, task, &|| task.deleted_keys.fit(reserve))?,
            deleted: OnceLock::new(),
            table: table.clone(),
            task: task.clone(),
        })
    }

    /// The positions that the task's delete files remove. The data file is opened only if there are
    /// equality deletes; `reserve` is as in [`open_within`](Self::open_within).
    pub fn deleted_positions(
        table: &Table,
        task: &FileTask,
        reserve: &dyn Fn(usize) -> Result<()>,
    ) -> Result<RoaringBitmap> {
        if task.deletes.iter().any(|entry| entry.is_equality()) {
            Self::open_within(table, task, reserve)?.deleted().cloned()
        } else {
            deleted_by_position(table, task)
        }
    }

    /// The positions that delete files remove.
    pub fn deleted(&self) -> Result<&RoaringBitmap> {
        if let Some(deleted) = self.deleted.get() {
            return Ok(deleted);
        }
        let deleted = self.deleted_within(&self.file.groups)?;
        Ok(self.deleted.get_or_init(|| deleted))
    }

    fn deleted_within(&self, ranges: &[Range<u32>]) -> Result<RoaringBitmap> {
        let add = |deleted, keys: &Matcher| Ok(deleted | keys.find(self, ranges)?);
        self.by_key.iter().try_fold(self.by_position.clone(), add)
    }

    /// Reads the live rows of the row groups and pages that `filter` may match. The caller must
    /// still filter individual rows.
    pub fn scan(
        &self,
        fields: &[NestedFieldRef],
        filter: &Filter,
        batch_size: usize,
    ) -> Result<impl Iterator<Item = Result<Rows>> + Send + use<>> {
        self.scan_within(0..u32::MAX, fields, self.select(filter)?, batch_size)
    }

    /// The row groups and pages that `filter` may match.
    pub fn select(&self, filter: &Filter) -> Result<Selection> {
        let ranges = prune::ranges(&self.table, &self.file, &self.task.entry, filter)?;
        let is_reached = |group: &&Range<u32>| {
            let next = ranges.get(ranges.partition_point(|range| range.end <= group.start));
            next.is_some_and(|range| range.start < group.end)
        };
        let groups = self.file.groups.iter().filter(is_reached).count();
        Ok(Selection { pruned_groups: self.file.groups.len() - groups, groups, ranges })
    }

    /// Reads the live rows of `selection` that lie within `positions`, so that several threads can
    /// share a file.
    pub fn scan_within(
        &self,
        positions: Range<u32>,
        fields: &[NestedFieldRef],
        selection: Selection,
        batch_size: usize,
    ) -> Result<impl Iterator<Item = Result<Rows>> + Send + use<>> {
        let ranges = selection.ranges.into_iter();
        let ranges = ranges.map(|all| all.start.max(positions.start)..all.end.min(positions.end));
        let ranges: Vec<_> = ranges.filter(|range| !range.is_empty()).collect();
        let deleted = self.deleted_within(&ranges)?;
        let rows = self.read(fields, ranges, self.batch_rows(fields, batch_size))?;
        Ok(rows.map(move |rows| rows?.without(&deleted)))
    }

    /// How many rows of `fields` a batch should have: `most`, or fewer if they are large.
    pub fn batch_rows(&self, fields: &[NestedFieldRef], most: usize) -> usize {
        let ids = Vec::from_iter(fields.iter().map(|field| field.id));
        most.min(BATCH_BYTES / self.file.row_bytes(&ids).max(1)).max(1)
    }

    /// Whether any live row may match `filter`, judged by reading the filter's columns.
    pub(crate) fn may_hold(&self, filter: &Filter) -> Result<bool> {
        let ids = filter.field_ids();
        let mut fields = self.table.fields().to_vec();
        fields.retain(|field| ids.contains(&field.id));
        for rows in self.scan(&fields, filter, BATCH_SIZE)? {
            let batch = rows?.batch;
            let matches =
                |row| filter.may_match(&RowEvidence { fields: &fields, batch: &batch, row });
            if (0..batch.num_rows()).any(matches) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Fails if rewriting the file would lose data: it has a column that maps to no field, though
    /// its name nearly matches a field that the file lacks.
    pub fn check_rewritable(&self) -> Result<()> {
        let stored = self.file.metadata().file_metadata().schema();
        let constant = self.table.spec(self.task.partition().spec_id)?.identity_sources();
        match mapping::near_miss(stored, self.table.fields(), &constant) {
            None => Ok(()),
            Some((stored, field)) => Err(Error::invalid(format!(
                "cannot rewrite {}: its column {stored} would be lost, since it is not mapped to the table's {field}. \
                 Add its name to that field in schema.name-mapping.default, or rename the field if they differ",
                self.task.entry.path()
            ))),
        }
    }

    /// Reads the rows at `positions`, including any that are deleted.
    pub fn take(
        &self,
        fields: &[NestedFieldRef],
        positions: &RoaringBitmap,
        batch_size: usize,
    ) -> Result<impl Iterator<Item = Result<Rows>> + Send + use<>> {
        self.check_positions(positions)?;
        self.read(fields, runs(positions.iter()), batch_size)
    }

    pub(crate) fn check_positions(&self, positions: &RoaringBitmap) -> Result<()> {
        check_positions(&self.task, positions)
    }

    /// Reads the rows in `ranges` without applying deletes. The ranges must be ascending, disjoint
    /// and within the file.
    pub(crate) fn read(
        &self,
        fields: &[NestedFieldRef],
        ranges: Vec<Range<u32>>,
        batch_size: usize,
    ) -> Result<impl Iterator<Item = Result<Rows>> + Send + use<>> {
        let ids: Vec<i32> = fields.iter().map(|field| field.id).collect();
        let location = self.task.data().file_path().to_owned();
        let batches = self.file.read(&ids, &ranges, batch_size.max(1)).within(&location)?;
        let spec = self.table.spec(self.task.partition().spec_id)?;
        let shape = BatchAssembler::new(fields, &self.task, &spec.spec)?;
        let mut ranges = ranges.into_iter();
        let mut current = 0..0;
        Ok(batches.map(move |batch| {
            let (stored, rows) = batch.within(&location)?;
            let mut positions: Vec<u32> = Vec::with_capacity(rows);
            while positions.len() < rows {
                if current.is_empty() {
                    current = ranges
                        .next()
                        .ok_or_else(|| Error::invalid("more rows than the footer says"))
                        .within(&location)?;
                }
                let end =
                    current.end.min(current.start.saturating_add((rows - positions.len()) as u32));
                positions.extend(current.start..end);
                current.start = end;
            }
            let positions = positions.into();
            Ok(Rows { batch: shape.assemble(stored, &positions).within(&location)?, positions })
        }))
    }
}

pub(crate) fn check_positions(task: &FileTask, positions: &RoaringBitmap) -> Result<()> {
    match positions.max() {
        Some(last) if u64::from(last) >= task.data().record_count() => Err(Error::invalid(
            format!("{} has no row at position {last}", task.data().file_path()),
        )),
        _ => Ok(()),
    }
}

impl Rows {
    /// The range from the first position to just past the last.
    pub fn span(&self) -> Range<u32> {
        let positions = self.positions.values();
        positions.first().map_or(0, |first| *first)..positions.last().map_or(0, |last| last + 1)
    }

    /// The indexes in the batch of the rows whose positions are in `wanted`.
    pub(crate) fn indexes_of<'a>(
        &'a self,
        wanted: &'a RoaringBitmap,
    ) -> impl Iterator<Item = usize> + 'a {
        let (span, positions) = (self.span(), self.positions.values());
        let (start, contiguous) = (span.start, span.len() == positions.len());
        wanted.range(span).filter_map(move |position| {
            if contiguous {
                Some((position - start) as usize)
            } else {
                positions.binary_search(&position).ok()
            }
        })
    }

    pub(crate) fn without(self, deleted: &RoaringBitmap) -> Result<Self> {
        if deleted.range_cardinality(self.span()) == 0 {
            return Ok(self);
        }
        let mut keep = BooleanBufferBuilder::new(self.positions.len());
        keep.append_n(self.positions.len(), true);
        self.indexes_of(deleted).for_each(|index| keep.set_bit(index, false));
        let keep = FilterBuilder::new(&BooleanArray::new(keep.finish(), None)).optimize().build();
        let positions = keep.filter(&self.positions)?;
        let positions = arrow::array::AsArray::as_primitive::<UInt32Type>(&positions).clone();
        Ok(Self { batch: keep.filter_record_batch(&self.batch)?, positions })
    }
}

/// Coalesces ascending positions into ranges.
pub(crate) fn runs(positions: impl Iterator<Item = u32>) -> Vec<Range<u32>> {
    let mut runs: Vec<Range<u32>> = Vec::new();
    for position in positions {
        match runs.last_mut() {
            Some(run) if run.end == position => run.end += 1,
            _ => runs.push(position..position + 1),
        }
    }
    runs
}
