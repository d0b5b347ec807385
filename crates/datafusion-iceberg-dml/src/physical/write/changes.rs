//! The changes to target files, held until each file's are complete.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::SpillMetrics;
use iceberg_txn::{ErrorKind, NewValues};
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use crate::physical::memory::{Share, UPDATES};
use crate::physical::positions::Positions;
use crate::physical::rows::runs;
use crate::physical::store::{Store, Stored};

/// New values come in any order. They are put in order one window of this many batches at a time.
const WINDOW_BATCHES: usize = 4;

/// Where an updated row ends up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Fate {
    InPlace,
    /// It leaves its file, and is inserted again.
    Moved,
}

#[derive(Debug)]
pub(super) struct Changes {
    /// The table's columns that updates carry.
    columns: Vec<usize>,
    window: u32,
    /// Moved rows too.
    deleted: Mutex<Positions>,
    /// By `Fate`.
    updated: [Mutex<Positions>; 2],
    /// By file, fate and window.
    values: Mutex<Store<(u32, Fate, u32)>>,
}

impl Changes {
    pub(super) fn new(columns: Vec<usize>, context: &TaskContext, metrics: SpillMetrics) -> Self {
        let positions = || Mutex::new(Positions::new("Iceberg changed positions", context));
        Self {
            columns,
            window: u32::try_from(context.session_config().batch_size() * WINDOW_BATCHES)
                .unwrap_or(u32::MAX),
            deleted: positions(),
            updated: [positions(), positions()],
            values: Mutex::new(Store::new(
                Share::new("Iceberg updates", context, UPDATES, 1),
                context,
                metrics,
            )),
        }
    }

    pub(super) fn delete(&self, file: u32, positions: &[u32]) -> Result<()> {
        self.deleted.lock().insert(file, positions).map(drop)
    }

    /// `rows` hold a position and then the carried columns.
    pub(super) fn update(&self, file: u32, fate: Fate, rows: &RecordBatch) -> Result<()> {
        let positions = positions_of(rows);
        self.updated[fate as usize].lock().insert(file, positions)?;
        for (window, run) in runs(positions.len(), |row| positions[row] / self.window) {
            self.values.lock().push((file, fate, window), rows.slice(run.start, run.len()))?;
        }
        Ok(())
    }

    pub(super) fn has_file(&self, file: u32) -> bool {
        self.updated.iter().chain([&self.deleted]).any(|positions| positions.lock().has_file(file))
    }

    pub(super) fn files(&self) -> BTreeSet<u32> {
        self.updated
            .iter()
            .chain([&self.deleted])
            .flat_map(|positions| positions.lock().files().collect::<Vec<_>>())
            .collect()
    }

    pub(super) fn take_deleted(&self, file: u32) -> RoaringBitmap {
        self.deleted.lock().take(file)
    }

    pub(super) fn take_updated(&self, file: u32, fate: Fate) -> (RoaringBitmap, Values<'_>) {
        let positions = self.updated[fate as usize].lock().take(file);
        let mut values = self.values.lock();
        let windows = positions
            .min()
            .zip(positions.max())
            .into_iter()
            .flat_map(|(min, max)| min / self.window..=max / self.window);
        let stored = windows
            .map(|window| (window, values.take(&(file, fate, window))))
            .filter(|(_, rows)| !rows.is_empty())
            .collect();
        (positions, Values { changes: self, stored, loaded: BTreeMap::new() })
    }
}

fn positions_of(rows: &RecordBatch) -> &[u32] {
    rows.column(0).as_primitive::<UInt32Type>().values()
}

/// The new values of one file.
pub(super) struct Values<'a> {
    changes: &'a Changes,
    stored: BTreeMap<u32, Stored>,
    loaded: BTreeMap<u32, Window>,
}

struct Window {
    batches: Vec<RecordBatch>,
    /// Position, batch and row, ascending.
    order: Vec<(u32, u32, u32)>,
}

impl Window {
    fn load(stored: &Stored) -> Result<Self> {
        let batches: Vec<RecordBatch> = stored.read().collect::<Result<_>>()?;
        let rows = batches.iter().enumerate().flat_map(|(batch, rows)| {
            positions_of(rows)
                .iter()
                .enumerate()
                .map(move |(row, position)| (*position, batch as u32, row as u32))
        });
        let mut order: Vec<_> = rows.collect();
        order.sort_unstable();
        Ok(Self { batches, order })
    }
}

impl Values<'_> {
    /// The caller asks only for carried columns, and for `positions` that hold an updated row.
    pub(super) fn within(
        &mut self,
        positions: Range<u32>,
        columns: &[usize],
    ) -> Result<Vec<ArrayRef>> {
        let windows =
            positions.start / self.changes.window..=(positions.end - 1) / self.changes.window;
        self.loaded.retain(|window, _| windows.contains(window));
        let (mut batches, mut rows): (Vec<RecordBatch>, Vec<(usize, usize)>) =
            (Vec::new(), Vec::new());
        for (index, stored) in self.stored.range(windows) {
            let window = match self.loaded.entry(*index) {
                std::collections::btree_map::Entry::Occupied(slot) => slot.into_mut(),
                std::collections::btree_map::Entry::Vacant(slot) => {
                    slot.insert(Window::load(stored)?)
                }
            };
            let at = |position: u32| window.order.partition_point(|(found, ..)| *found < position);
            let wanted = &window.order[at(positions.start)..at(positions.end)];
            rows.extend(
                wanted
                    .iter()
                    .map(|(_, batch, row)| (batches.len() + *batch as usize, *row as usize)),
            );
            batches.extend_from_slice(&window.batches);
        }
        let column = |column: &usize| {
            let slot = 1 + self.changes.columns.partition_point(|carried| carried < column);
            let arrays: Vec<&dyn Array> =
                batches.iter().map(|batch| batch.column(slot).as_ref()).collect();
            match (rows.first(), rows.last()) {
                (Some((batch, first)), Some((_, last)))
                    if last + 1 == first + rows.len()
                        && rows
                            .iter()
                            .enumerate()
                            .all(|(nth, row)| *row == (*batch, first + nth)) =>
                {
                    Ok(arrays[*batch].slice(*first, rows.len()))
                }
                _ => Ok(interleave(&arrays, &rows)?),
            }
        };
        columns.iter().map(column).collect()
    }
}

impl NewValues for Values<'_> {
    fn load(
        &mut self,
        positions: Range<u32>,
        columns: &[usize],
    ) -> iceberg_txn::Result<Vec<ArrayRef>> {
        self.within(positions, columns)
            .map_err(|error| iceberg_txn::Error::caused_by(ErrorKind::Storage, error))
    }
}
