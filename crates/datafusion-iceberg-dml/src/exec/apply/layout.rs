//! What an `APPLY CHANGES` asks for, and the columns of the batches that it works on.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit, UInt8Type};
use datafusion::common::Result;
use iceberg::spec::{NestedFieldRef, Type};
use iceberg_txn::arrow_type;

use crate::error::External;
use crate::exec::spill::PartKey;

/// The property in which a target and its tombstones keep [`Rules::describe`].
pub(crate) const RULES: &str = "apply-changes.rules";

/// The names of the columns in batches, which the MERGEs refer to.
pub(crate) mod names {
    pub(crate) const TAG: &str = "tag";
    pub(crate) const KEPT_AT: &str = "kept_at";
    /// Whether an output row is to be removed from its table, rather than put there.
    pub(crate) const REMOVES: &str = "removes";

    pub(crate) fn value(nth: usize) -> String {
        format!("value_{nth}")
    }

    pub(crate) fn sequence(nth: usize) -> String {
        format!("sequence_{nth}")
    }

    /// A part of the sequence at which a version of SCD type 2 ends.
    pub(crate) fn end(nth: usize) -> String {
        format!("end_{nth}")
    }
}

/// Where the sequence of a target row is kept.
#[derive(Clone, Debug)]
pub(crate) enum Kept {
    /// In these of the [`Rules::columns`].
    InColumns(Vec<usize>),
    /// Beside the tombstones, as [`Tag::Seen`].
    Beside,
    /// In `__START_AT`. A change in one of the `tracked` columns starts a new version.
    History { tracked: Vec<usize> },
}

#[derive(Debug)]
pub(crate) struct Rules {
    /// The target's columns that the events give, all made optional.
    pub(crate) columns: Vec<NestedFieldRef>,
    /// Indexes into `columns`.
    pub(crate) keys: Vec<usize>,
    /// The types of the sequence's parts.
    pub(crate) sequence: Vec<Type>,
    pub(crate) kept: Kept,
    pub(crate) ignores_nulls: bool,
    /// The parts of the sequence that a file has as text, and that nothing says how to compare.
    pub(crate) unsure_parts: Vec<usize>,
}

/// What a row is, and where it comes from. Of those with one sequence, an earlier tag prevails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tag {
    KeptUpsert,
    KeptDelete,
    Upsert,
    Delete,
    /// A former row of the target, which stands in for the event that made it.
    KeptRow,
    Row,
    /// The sequence of the target's row, without its values.
    Seen,
    /// The end of a version that no other follows at once, which stands in for a delete.
    End,
    Truncate,
}

impl Tag {
    pub(super) const ALL: [Self; 9] = [
        Self::KeptUpsert,
        Self::KeptDelete,
        Self::Upsert,
        Self::Delete,
        Self::KeptRow,
        Self::Row,
        Self::Seen,
        Self::End,
        Self::Truncate,
    ];

    /// The tags that the tombstones have, with the words for them there.
    pub(crate) const KEPT: [(Self, &str); 5] = [
        (Self::KeptUpsert, "upsert"),
        (Self::KeptDelete, "delete"),
        (Self::KeptRow, "row"),
        (Self::Seen, "seen"),
        (Self::Truncate, "truncate"),
    ];

    pub(crate) fn word(self) -> Option<&'static str> {
        Self::KEPT.into_iter().find(|(tag, _)| *tag == self).map(|(_, word)| word)
    }

    /// Whether it is an event of the batch.
    pub(super) fn is_new(self) -> bool {
        matches!(self, Self::Upsert | Self::Delete)
    }

    pub(super) fn is_kept(self) -> bool {
        matches!(self, Self::KeptUpsert | Self::KeptDelete | Self::KeptRow | Self::Seen)
    }

    pub(super) fn is_delete(self) -> bool {
        matches!(self, Self::KeptDelete | Self::Delete | Self::End)
    }

    pub(super) fn is_row(self) -> bool {
        matches!(self, Self::KeptRow | Self::Row)
    }

    /// The tag under which the tombstones keep such a row.
    pub(super) fn kept(self) -> Self {
        match self {
            Self::Upsert => Self::KeptUpsert,
            Self::Delete | Self::End => Self::KeptDelete,
            Self::Row => Self::KeptRow,
            kept => kept,
        }
    }
}

pub(super) fn time_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()))
}

impl Rules {
    /// What the events so far are good for: the keys, the sequence and the SCD type.
    pub(crate) fn describe(&self) -> String {
        let ids =
            |at: &[usize]| Vec::from_iter(at.iter().map(|it| self.columns[*it].id.to_string()));
        let types = Vec::from_iter(self.sequence.iter().map(ToString::to_string));
        let sequence = match &self.kept {
            Kept::InColumns(at) => format!("fields {}", ids(at).join(" ")),
            Kept::Beside => types.join(" then "),
            Kept::History { .. } => "history".into(),
        };
        format!("keys: fields {}; sequence: {sequence}", ids(&self.keys).join(" "))
    }

    /// The field ids of the keys in a [description](Self::describe).
    pub(crate) fn recorded_keys(description: &str) -> Vec<i32> {
        let keys = description.split(';').next().unwrap_or_default();
        keys.split(' ').filter_map(|word| word.parse().ok()).collect()
    }

    /// The types of the sequence in a description, if it is [kept beside](Kept::Beside) the table.
    pub(crate) fn recorded_types(description: &str) -> Option<Vec<Type>> {
        let names = description.split_once("sequence: ")?.1.split(" then ");
        names.map(|name| serde_json::from_value(name.into()).ok()).collect()
    }

    /// How many columns the end of a version has.
    pub(super) fn end_parts(&self) -> usize {
        if matches!(self.kept, Kept::History { .. }) { self.sequence.len() } else { 0 }
    }

    /// The values and the sequence, then an end if `has_end`, and then `more`.
    pub(super) fn schema(&self, has_end: bool, more: &[(&str, DataType)]) -> Result<SchemaRef> {
        let values = self.columns.iter().map(|it| it.field_type.as_ref()).enumerate();
        let parts = || self.sequence.iter().enumerate();
        let ends = parts().take(if has_end { self.end_parts() } else { 0 });
        let typed = (values.map(|(nth, of)| (names::value(nth), of)))
            .chain(parts().map(|(nth, of)| (names::sequence(nth), of)))
            .chain(ends.map(|(nth, of)| (names::end(nth), of)))
            .map(|(name, of)| Ok(Field::new(name, arrow_type(of).external()?, true)));
        let more = more.iter().map(|(name, of)| Ok(Field::new(*name, of.clone(), true)));
        Ok(Arc::new(Schema::new(typed.chain(more).collect::<Result<Vec<_>>>()?)))
    }

    /// The columns of the spools.
    pub(super) fn spooled(&self) -> Result<SchemaRef> {
        self.schema(true, &[(names::TAG, DataType::UInt8), (names::KEPT_AT, time_type())])
    }

    pub(super) fn tags_in<'a>(&self, rows: &'a RecordBatch) -> &'a [u8] {
        rows.column(rows.num_columns() - 2).as_primitive::<UInt8Type>().values()
    }

    pub(super) fn sequence_in<'a>(&self, rows: &'a RecordBatch) -> &'a [ArrayRef] {
        &rows.columns()[self.columns.len()..][..self.sequence.len()]
    }
}

impl PartKey for Rules {
    fn of(&self, rows: &RecordBatch) -> Vec<ArrayRef> {
        self.keys.iter().map(|key| Arc::clone(rows.column(*key))).collect()
    }
}
