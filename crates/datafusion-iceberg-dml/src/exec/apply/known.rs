//! Reads what the target and its tombstones know of a batch's keys.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt8Array, new_null_array};
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};

use super::events::Events;
use super::layout::{Kept, Tag, time_type};
use super::spool::{Spool, Truncation, drain};
use crate::exec::memory::KNOWN_ROWS;
use crate::exec::sieve::Sieve;
use crate::exec::spill::PartKey;

/// The rows of the tombstones and of the target that may have a key of the batch.
#[derive(Clone, Debug)]
pub(crate) struct Known {
    pub(super) spool: Arc<Spool>,
    truncation: Arc<Truncation>,
    events: Arc<Events>,
    /// The keys of these rows.
    pub(super) keys: Arc<Sieve>,
    /// Whether to keep the rows of other keys too.
    keeps_all: bool,
}

impl Known {
    pub(crate) fn new(events: &Arc<Events>, keeps_all: bool, context: &TaskContext) -> Self {
        let spool = Arc::new(Spool::new(Arc::clone(&events.spool.schema), KNOWN_ROWS, context));
        let keys = Arc::new(Sieve::for_keys(events.count.load(Relaxed)));
        Self { spool, keys, truncation: Arc::default(), events: Arc::clone(events), keeps_all }
    }

    /// The sequence of the latest truncation that the tombstones record.
    pub(crate) fn truncation(&self) -> Option<Vec<ArrayRef>> {
        self.truncation.get()
    }

    /// Reads `rows`, which have the values, the sequence, the [word](Tag::word) and the time.
    pub(crate) async fn read_tombstones(&self, rows: Vec<SendableRecordBatchStream>) -> Result<()> {
        drain(rows, &Arc::new(self.clone()), |this, rows| {
            let (rules, mut columns) = (this.events.rules.as_ref(), rows.columns().to_vec());
            let rest = columns.split_off(rules.columns.len() + rules.sequence.len());
            let tag = |word: Option<&str>| {
                let found = Tag::KEPT.into_iter().find(|(_, known)| Some(*known) == word);
                let unknown =
                    || exec_datafusion_err!("a tombstone is of the unknown kind {word:?}");
                found.map(|(tag, _)| tag as u8).ok_or_else(unknown)
            };
            let tags = rest[0].as_string::<i32>().iter().map(tag).collect::<Result<Vec<_>>>()?;
            this.truncation.add(rules, &rows, &tags)?;
            let ends = rules.sequence_in(&rows).iter().take(rules.end_parts());
            columns.extend(ends.map(|it| new_null_array(it.data_type(), tags.len())));
            this.add(columns, tags, Arc::clone(&rest[1]))
        })
        .await
    }

    /// Reads `rows`, which have the values, and for SCD type 2 the start and the end.
    pub(crate) async fn read_target(&self, rows: Vec<SendableRecordBatchStream>) -> Result<()> {
        drain(rows, &Arc::new(self.clone()), |this, rows| {
            let (rules, count) = (this.events.rules.as_ref(), rows.num_rows());
            let mut columns = rows.columns().to_vec();
            match &rules.kept {
                Kept::InColumns(at) => {
                    columns.extend(at.iter().map(|it| Arc::clone(rows.column(*it))))
                }
                Kept::Beside => {
                    let parts = this.spool.schema.fields()[columns.len()..].iter();
                    let parts = parts.take(rules.sequence.len());
                    columns.extend(parts.map(|it| new_null_array(it.data_type(), count)));
                }
                Kept::History { .. } => {
                    for bound in columns.split_off(rules.columns.len()) {
                        columns.extend(members(bound)?);
                    }
                }
            }
            this.add(columns, vec![Tag::Row as u8; count], new_null_array(&time_type(), count))
        })
        .await
    }

    fn add(&self, mut columns: Vec<ArrayRef>, tags: Vec<u8>, kept_at: ArrayRef) -> Result<()> {
        let tags = UInt8Array::from(tags);
        columns.extend([Arc::new(tags.clone()), kept_at]);
        let rows = RecordBatch::try_new(Arc::clone(&self.spool.schema), columns)?;
        let hashes = Sieve::hashes(&self.events.rules.of(&rows), tags.len())?;
        let wanted = hashes.into_iter().zip(tags.values().iter()).map(|(hash, tag)| {
            let is_wanted = self.keeps_all || self.events.keys.may_have(hash);
            (is_wanted && *tag != Tag::Truncate as u8).then_some(hash)
        });
        let wanted = Vec::from_iter(wanted);
        self.keys.add(wanted.iter().flatten().copied());
        self.spool.add(&rows, wanted.into_iter())
    }
}

/// The parts of a sequence that a column holds.
fn members(sequence: ArrayRef) -> Result<Vec<ArrayRef>> {
    let Some(parts) = sequence.as_struct_opt() else { return Ok(vec![sequence]) };
    let is_absent = is_null(&sequence)?;
    parts.columns().iter().map(|part| Ok(nullif(part, &is_absent)?)).collect()
}
