//! Some keys' rows in memory: compares them, and puts those of one key in order of sequence.

use std::cmp::Ordering;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{TimestampMicrosecondType, UInt8Type};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::{Result, exec_err};

use super::Attempt;
use super::layout::{Kept, Rules, Tag};
use super::placeholder::placeholders;
use crate::exec::spill::{PartKey, RowOrder};

/// An error shows this many characters of a value.
const SHOWN_LENGTH: usize = 60;
const SHOWN_COLUMNS: usize = 12;

/// An event, or something that stands in for one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Event {
    /// Its index into [`Part::sequences`].
    pub(super) at: u32,
    /// The row that has its values.
    pub(super) row: u32,
    pub(super) tag: Tag,
}

/// A row of the target, by where each of its values is.
#[derive(Clone, Debug)]
pub(super) enum Values {
    Of(u32),
    /// For each column, a row, or `None` for NULL.
    Mixed(Vec<Option<u32>>),
}

impl Values {
    pub(super) fn cell(&self, column: usize) -> Option<u32> {
        match self {
            Self::Of(row) => Some(*row),
            Self::Mixed(cells) => cells[column],
        }
    }
}

pub(super) struct Part<'a> {
    pub(super) rules: &'a Rules,
    pub(super) attempt: &'a Attempt,
    pub(super) rows: RecordBatch,
    /// For each part of the sequence: that of every row, then any ends, then any truncation's.
    pub(super) sequences: Vec<ArrayRef>,
    tags: Vec<Tag>,
    by_sequence: RowOrder,
    by_value: RowOrder,
    /// Each column in which some rows give no value, with those rows.
    gaps: Vec<(usize, BooleanBuffer)>,
    placeholders: Option<BooleanBuffer>,
}

impl<'a> Part<'a> {
    pub(super) fn new(rules: &'a Rules, attempt: &'a Attempt, rows: RecordBatch) -> Result<Self> {
        let (values, rest) = rows.columns().split_at(rules.columns.len());
        let (starts, rest) = rest.split_at(rules.sequence.len());
        let (ends, rest) = rest.split_at(rules.end_parts());
        let sequence = |(nth, start): (usize, &ArrayRef)| {
            let truncation = attempt.truncation.as_ref().map(|it| &it[nth]);
            let pieces = [start].into_iter().chain(ends.get(nth)).chain(truncation);
            Ok(concat(&Vec::from_iter(pieces.map(AsRef::as_ref)))?)
        };
        let sequences = starts.iter().enumerate().map(sequence).collect::<Result<Vec<_>>>()?;
        let (mut gaps, mut any) = (Vec::new(), None);
        for (column, values) in values.iter().enumerate().filter(|it| !rules.keys.contains(&it.0)) {
            let nulls = values.nulls().filter(|_| rules.ignores_nulls).map(|it| !it.inner());
            let found = placeholders(values);
            any = any.into_iter().chain(found.clone()).reduce(|a, b| &a | &b);
            gaps.extend(
                nulls.into_iter().chain(found).reduce(|a, b| &a | &b).map(|it| (column, it)),
            );
        }
        let tags = rest[0].as_primitive::<UInt8Type>().values().iter();
        Ok(Self {
            tags: tags.map(|tag| Tag::ALL[usize::from(*tag)]).collect(),
            by_sequence: RowOrder::within(&sequences)?,
            by_value: RowOrder::within(values)?,
            placeholders: any,
            rules,
            attempt,
            sequences,
            gaps,
            rows,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.tags.len()
    }

    pub(super) fn keys(&self) -> Vec<ArrayRef> {
        self.rules.of(&self.rows)
    }

    pub(super) fn tag(&self, row: u32) -> Tag {
        self.tags[row as usize]
    }

    pub(super) fn event(&self, row: u32) -> Event {
        Event { at: row, row, tag: self.tag(row) }
    }

    /// When the tombstones got `row`, if it comes from them.
    pub(super) fn kept_at(&self, row: u32) -> Option<i64> {
        let times = self.rows.columns().last()?.as_primitive::<TimestampMicrosecondType>();
        times.is_valid(row as usize).then(|| times.value(row as usize))
    }

    /// Compares two [sequences](Self::sequences).
    pub(super) fn order(&self, one: u32, other: u32) -> Ordering {
        self.by_sequence.compare(one, other)
    }

    /// The sequence at which the target's version `row` ends, if it does.
    pub(super) fn end_of(&self, row: u32) -> Option<u32> {
        let at = self.len() + row as usize;
        self.sequences.iter().any(|it| it.is_valid(at)).then_some(at as u32)
    }

    pub(super) fn is_truncated(&self, event: &Event) -> bool {
        let truncation = self.sequences[0].len() as u32 - 1;
        self.attempt.truncation.is_some() && self.order(event.at, truncation).is_lt()
    }

    /// The columns for which `row` gives no value, so that an earlier one holds.
    pub(super) fn gaps_of(&self, row: u32) -> impl Iterator<Item = usize> {
        self.gaps
            .iter()
            .filter(move |(_, rows)| rows.value(row as usize))
            .map(|(column, _)| *column)
    }

    pub(super) fn is_gap(&self, column: usize, row: u32) -> bool {
        let found = self.gaps.binary_search_by_key(&column, |(column, _)| *column);
        found.is_ok_and(|nth| self.gaps[nth].1.value(row as usize))
    }

    pub(super) fn has_placeholder(&self, row: u32) -> bool {
        self.placeholders.as_ref().is_some_and(|rows| rows.value(row as usize))
    }

    pub(super) fn all_columns(&self) -> std::ops::Range<usize> {
        0..self.rules.columns.len()
    }

    pub(super) fn is_same_in(&self, column: usize, one: &Values, other: &Values) -> bool {
        match (one.cell(column), other.cell(column)) {
            (Some(one), Some(other)) => {
                one == other || self.by_value.is_equal_in(column, one, other)
            }
            (one, other) => {
                one.or(other).is_none_or(|it| self.rows.column(column).is_null(it as usize))
            }
        }
    }

    /// Sorts the `events` of one key, and keeps one for each sequence.
    pub(super) fn put_in_order(&self, events: &mut Vec<Event>) -> Result<()> {
        events.sort_by(|a, b| self.order(a.at, b.at).then(a.tag.cmp(&b.tag)));
        let (mut start, mut kept) = (0, 0);
        while start < events.len() {
            let is_tied = |it: &&Event| self.order(it.at, events[start].at).is_eq();
            let count = 1 + events[start + 1..].iter().take_while(is_tied).count();
            events[kept] = self.prevailing(&events[start..start + count])?;
            (start, kept) = (start + count, kept + 1);
        }
        events.truncate(kept);
        Ok(())
    }

    /// Chooses among events with one sequence. Fails if a new one contradicts another.
    fn prevailing(&self, tied: &[Event]) -> Result<Event> {
        let first = tied[0];
        for new in tied[1..].iter().filter(|it| it.tag.is_new()) {
            self.check_agree(&first, new, self.all_columns())?;
        }
        let row = tied.iter().find(|it| it.tag.is_row());
        let Some(row) = row.filter(|_| first.tag.is_new() && self.attempt.trusts_rows) else {
            return Ok(first);
        };
        // A version has the untracked values of its last event, but the sequence of its first.
        let is_compared = |column: &usize| match &self.rules.kept {
            Kept::History { tracked } => tracked.binary_search(column).is_ok(),
            _ => true,
        };
        let given = self.all_columns().filter(|column| !self.is_gap(*column, first.row));
        self.check_agree(row, &first, given.filter(is_compared)).map(|()| *row)
    }

    fn check_agree(
        &self,
        one: &Event,
        other: &Event,
        columns: impl Iterator<Item = usize>,
    ) -> Result<()> {
        let deletes = [one, other].map(|it| it.tag.is_delete());
        let is_equal = |column: &usize| self.by_value.is_equal_in(*column, one.row, other.row);
        let differing = Vec::from_iter(columns.filter(|it| deletes != [true; 2] && !is_equal(it)));
        if deletes[0] == deletes[1] && differing.is_empty() {
            return Ok(());
        }
        let describe = |event: &Event| {
            let origin = match event.tag {
                Tag::Upsert | Tag::Delete => "an event",
                Tag::Row => "the table's row",
                _ => "an earlier event",
            };
            Result::<_>::Ok(match event.tag.is_delete() {
                true => format!("{origin} deletes the row"),
                false if differing.is_empty() => format!("{origin} keeps it"),
                false => {
                    let values =
                        shown(self.rules, &self.rows, event.row, differing.iter().copied());
                    format!("{origin} has {}", values?)
                }
            })
        };
        let sequence = self.sequences.iter().map(|it| text_of(it, other.at));
        exec_err!(
            "two different events have the key {} and the sequence {}: {}, and {}",
            self.key_of(other.row)?,
            sequence.collect::<Result<Vec<_>>>()?.join(", "),
            describe(one)?,
            describe(other)?
        )
    }

    pub(super) fn key_of(&self, row: u32) -> Result<String> {
        shown(self.rules, &self.rows, row, self.rules.keys.iter().copied())
    }
}

/// Some `columns` of a row, for an error.
pub(super) fn shown(
    rules: &Rules,
    rows: &RecordBatch,
    row: u32,
    columns: impl Iterator<Item = usize>,
) -> Result<String> {
    let cell =
        |it: usize| Ok(format!("{} = {}", rules.columns[it].name, text_of(rows.column(it), row)?));
    Ok(columns.take(SHOWN_COLUMNS).map(cell).collect::<Result<Vec<_>>>()?.join(", "))
}

fn text_of(values: &ArrayRef, row: u32) -> Result<String> {
    let options = FormatOptions::new().with_null("NULL");
    let text = ArrayFormatter::try_new(values, &options)?.value(row as usize).try_to_string()?;
    Ok(match text.char_indices().nth(SHOWN_LENGTH) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    })
}
