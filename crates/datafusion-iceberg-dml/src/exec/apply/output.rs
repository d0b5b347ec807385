//! Collects the rows to put into the target and the tombstones, and to remove from them.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, RecordBatch, StringArray, TimestampMicrosecondArray, UInt32Array,
    new_null_array,
};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;

use super::layout::{Rules, Tag, names, time_type};
use super::part::{Event, Part, Values};
use super::spool::Spool;
use crate::exec::memory::RESOLVED_ROWS;
use crate::threads::stream_blocking;

struct TargetChange {
    values: Values,
    /// Indexes into [`Part::sequences`].
    sequence: u32,
    end: Option<u32>,
    removes: bool,
}

struct TombstoneChange {
    event: Event,
    /// `None` to remove it.
    kept_at: Option<i64>,
}

/// The changes that one part makes.
#[derive(Default)]
pub(super) struct Changes {
    target: Vec<TargetChange>,
    tombstones: Vec<TombstoneChange>,
    /// Spares an allocation for each key.
    pub(super) scratch: Vec<Event>,
}

impl Changes {
    pub(super) fn put(&mut self, values: Values, sequence: u32, end: Option<u32>) {
        self.target.push(TargetChange { values, sequence, end, removes: false });
    }

    pub(super) fn remove(&mut self, row: u32, sequence: u32) {
        self.target.push(TargetChange {
            values: Values::Of(row),
            sequence,
            end: None,
            removes: true,
        });
    }

    /// Adds `event` to the tombstones. `time` must not be after that of a later event of its key,
    /// so that a key's events expire in order.
    pub(super) fn keep(&mut self, event: Event, time: i64) {
        let event = Event { tag: event.tag.kept(), ..event };
        self.tombstones.push(TombstoneChange { event, kept_at: Some(time) });
    }

    pub(super) fn forget(&mut self, event: Event) {
        self.tombstones.push(TombstoneChange { event, kept_at: None });
    }
}

/// The sources of the two MERGEs. Their columns have the [`names`].
#[derive(Clone, Debug)]
pub(crate) struct Outputs {
    target: Arc<Spool>,
    tombstones: Arc<Spool>,
    /// Events that go to the target as they are.
    pub(super) events: Vec<RecordBatch>,
    batch_size: usize,
    partitions: usize,
}

impl Outputs {
    pub(super) fn new(rules: &Rules, context: &TaskContext) -> Result<Self> {
        let removes = (names::REMOVES, DataType::Boolean);
        let more = [(names::TAG, DataType::Utf8), (names::KEPT_AT, time_type()), removes.clone()];
        let spool = |schema| Arc::new(Spool::new(schema, RESOLVED_ROWS, context));
        Ok(Self {
            target: spool(rules.schema(true, &[removes])?),
            tombstones: spool(rules.schema(false, &more)?),
            events: Vec::new(),
            batch_size: context.session_config().batch_size(),
            partitions: context.session_config().target_partitions(),
        })
    }

    pub(super) fn add(&self, part: &Part, changes: &Changes, nth: usize) -> Result<()> {
        let (partition, values) = (nth % self.partitions, &part.rows.columns()[part.all_columns()]);
        for changes in changes.target.chunks(self.batch_size) {
            let value =
                |(column, values)| taken(values, changes.iter().map(|it| it.values.cell(column)));
            let starts = part.sequences.iter();
            let ends = part.sequences.iter().take(part.rules.end_parts());
            let removes = BooleanArray::from_iter(changes.iter().map(|it| it.removes));
            let columns = (values.iter().enumerate().map(value))
                .chain(starts.map(|all| taken(all, changes.iter().map(|it| Some(it.sequence)))))
                .chain(ends.map(|all| taken(all, changes.iter().map(|it| it.end))))
                .chain([Ok(Arc::new(removes) as _)]);
            push(&self.target, partition, columns.collect::<Result<_>>()?)?;
        }
        for changes in changes.tombstones.chunks(self.batch_size) {
            let events = || changes.iter().map(|it| it.event);
            let value = |(column, values)| {
                let is_key = part.rules.keys.contains(&column);
                let has_value = |tag| is_key || matches!(tag, Tag::KeptUpsert | Tag::KeptRow);
                taken(values, events().map(|it| has_value(it.tag).then_some(it.row)))
            };
            let sequence =
                part.sequences.iter().map(|all| taken(all, events().map(|it| Some(it.at))));
            let columns = values.iter().enumerate().map(value).chain(sequence);
            let rest = changes.iter().map(|it| (it.event.tag, it.kept_at));
            self.add_tombstones(partition, columns.collect::<Result<_>>()?, rest.collect())?;
        }
        Ok(())
    }

    /// Adds the tombstone of a truncation, which has no key.
    pub(crate) fn add_truncation(
        &self,
        rules: &Rules,
        sequence: Vec<ArrayRef>,
        now: i64,
    ) -> Result<()> {
        let values = self.tombstones.schema.fields().iter().take(rules.columns.len());
        let columns = values.map(|it| new_null_array(it.data_type(), 1)).chain(sequence);
        self.add_tombstones(0, columns.collect(), vec![(Tag::Truncate, Some(now))])
    }

    fn add_tombstones(
        &self,
        partition: usize,
        mut columns: Vec<ArrayRef>,
        rest: Vec<(Tag, Option<i64>)>,
    ) -> Result<()> {
        let times = TimestampMicrosecondArray::from_iter(rest.iter().map(|(_, time)| *time));
        columns.push(Arc::new(StringArray::from_iter(rest.iter().map(|(tag, _)| tag.word()))));
        columns.push(Arc::new(times.with_data_type(time_type())));
        columns
            .push(Arc::new(BooleanArray::from_iter(rest.iter().map(|(_, time)| time.is_none()))));
        push(&self.tombstones, partition, columns)
    }

    pub(crate) fn changes_target(&self) -> bool {
        !(self.target.parts().is_empty() && self.events.is_empty())
    }

    pub(crate) fn changes_tombstones(&self) -> bool {
        !self.tombstones.parts().is_empty()
    }

    pub(crate) fn for_target(&self) -> Result<Arc<dyn TableProvider>> {
        self.table(&self.target, &self.events)
    }

    pub(crate) fn for_tombstones(&self) -> Result<Arc<dyn TableProvider>> {
        self.table(&self.tombstones, &[])
    }

    fn table(&self, spool: &Arc<Spool>, events: &[RecordBatch]) -> Result<Arc<dyn TableProvider>> {
        let partitions = (0..self.partitions).map(|part| {
            let events = events.iter().skip(part).step_by(self.partitions).cloned().collect();
            Arc::new(Rows { spool: Arc::clone(spool), part, events }) as _
        });
        Ok(Arc::new(StreamingTable::try_new(Arc::clone(&spool.schema), partitions.collect())?))
    }

    /// Frees memory for the MERGEs, whose shares leave none for this.
    pub(crate) fn shrink_to(&self, bytes: usize) -> Result<()> {
        self.target.shrink_to(bytes).and(self.tombstones.shrink_to(bytes))
    }
}

fn taken(values: &ArrayRef, rows: impl Iterator<Item = Option<u32>>) -> Result<ArrayRef> {
    Ok(take(values, &UInt32Array::from_iter(rows), None)?)
}

fn push(spool: &Spool, partition: usize, columns: Vec<ArrayRef>) -> Result<()> {
    spool.push(partition, RecordBatch::try_new(Arc::clone(&spool.schema), columns)?)
}

#[derive(Debug)]
struct Rows {
    spool: Arc<Spool>,
    part: usize,
    events: Vec<RecordBatch>,
}

impl PartitionStream for Rows {
    fn schema(&self) -> &SchemaRef {
        &self.spool.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let schema = Arc::clone(self.schema());
        let events = self.events.clone().into_iter().map(move |events| {
            // Events start with the values and the sequence too.
            let mut columns = events.columns()[..schema.fields().len() - 1].to_vec();
            columns.push(Arc::new(BooleanArray::from(vec![false; events.num_rows()])));
            Ok(RecordBatch::try_new(Arc::clone(&schema), columns)?)
        });
        let rows = stream_blocking(self.spool.copy(self.part).0.chain(events));
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(self.schema()), rows))
    }
}
