//! Cancels the removed and added rows that are equal, and pairs the rest as updates, in memory.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, Int32Array, Int64Array, RecordBatch, UInt32Array,
};
use datafusion::arrow::compute::{take, take_record_batch};
use datafusion::arrow::datatypes::{DataType, Field, Int32Type, Int64Type, Schema};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::{Result, exec_err};
use iceberg_txn::Change;

use super::output::{ChangeType, Output};
use crate::exec::spill::each_group;

/// Which removed and added row of a snapshot make an update.
#[derive(Clone, Debug)]
pub(super) struct Pairing {
    /// The indexes of the columns in which the two are equal.
    pub(super) key: Vec<usize>,
    /// Whether it is an error if a row has several such partners. If not, it has none.
    pub(super) is_strict: bool,
}

/// Rows, each followed by its snapshot's ordinal and by how many times that snapshot added it. A
/// negative count is of removals.
pub(super) struct Tallies(pub(super) RecordBatch);

impl Tallies {
    pub(super) fn of(rows: &RecordBatch, change: Change, ordinal: i32) -> Result<Self> {
        let (count, length) = (if change == Change::Added { 1 } else { -1 }, rows.num_rows());
        let (mut fields, mut columns) = (rows.schema().fields().to_vec(), rows.columns().to_vec());
        fields.push(Field::new("ordinal", DataType::Int32, false).into());
        fields.push(Field::new("count", DataType::Int64, false).into());
        columns.push(Arc::new(Int32Array::from_value(ordinal, length)));
        columns.push(Arc::new(Int64Array::from_value(count, length)));
        Ok(Self(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?))
    }

    fn values(&self) -> &[ArrayRef] {
        &self.0.columns()[..self.0.num_columns() - 2]
    }

    fn ordinals(&self) -> &[i32] {
        self.0.column(self.0.num_columns() - 2).as_primitive::<Int32Type>().values()
    }

    fn counts(&self) -> &[i64] {
        self.0.column(self.0.num_columns() - 1).as_primitive::<Int64Type>().values()
    }

    /// The columns in which rows must be equal to cancel or to pair.
    pub(super) fn key(&self, pairing: Option<&Pairing>) -> Vec<ArrayRef> {
        match pairing {
            Some(it) => it.key.iter().map(|column| Arc::clone(self.0.column(*column))).collect(),
            None => self.values().to_vec(),
        }
    }

    /// Sums the counts of equal rows within each snapshot.
    pub(super) fn summed(&self) -> Result<Self> {
        self.fold(|sums| sums.to_vec())
    }

    /// Sums the counts of equal rows over all snapshots. As in Spark, what is left belongs to the
    /// first snapshot since the sum was last zero.
    pub(super) fn netted(&self) -> Result<Self> {
        self.fold(|sums| {
            let net = sums.iter().fold((0, 0i64), |(first, total), (row, count)| {
                let is_new = total.signum() != (total + count).signum();
                (if is_new { *row } else { first }, total + count)
            });
            vec![net]
        })
    }

    /// For each set of equal rows, gives `kept` a row and the sum of each snapshot, oldest first.
    /// Keeps the rows and counts that it returns, unless the count is zero.
    fn fold(&self, kept: impl Fn(&[(u32, i64)]) -> Vec<(u32, i64)>) -> Result<Self> {
        let (ordinals, counts, mut all) = (self.ordinals(), self.counts(), Vec::new());
        let ordinal = |row: &u32| ordinals[*row as usize];
        each_group(self.values(), self.0.num_rows(), |rows| {
            rows.sort_by_key(ordinal);
            let sum = |rows: &[u32]| (rows[0], rows.iter().map(|it| counts[*it as usize]).sum());
            let sums = Vec::from_iter(rows.chunk_by(|a, b| ordinal(a) == ordinal(b)).map(sum));
            all.extend(kept(&sums).into_iter().filter(|(_, count)| *count != 0));
            Ok(())
        })?;
        all.sort_unstable();
        let (rows, counts): (Vec<u32>, Vec<i64>) = all.into_iter().unzip();
        let (schema, mut columns, _) =
            take_record_batch(&self.0, &UInt32Array::from(rows))?.into_parts();
        columns.pop();
        columns.push(Arc::new(Int64Array::from(counts)));
        Ok(Self(RecordBatch::try_new(schema, columns)?))
    }

    /// Gives each of these [netted](Self::netted) rows its type.
    pub(super) fn into_changes(self, pairing: Option<&Pairing>) -> Result<Changes> {
        let counts = self.counts();
        let mut partners = vec![None; counts.len()];
        if let Some(pairing) = pairing {
            each_group(&self.key(Some(pairing)), counts.len(), |rows| {
                rows.sort_by_key(|row| counts[*row as usize]);
                let count = |row: Option<&u32>| row.map_or(0, |row| counts[*row as usize]);
                match (&*rows, count(rows.first()), count(rows.last())) {
                    ([before, after], -1, 1) => {
                        partners[*before as usize] = Some(*after);
                        partners[*after as usize] = Some(*before);
                    }
                    (_, ..0, 1..) if pairing.is_strict => return self.ambiguous(pairing, rows[0]),
                    _ => {}
                }
                Ok(())
            })?;
        }
        let mut order = Vec::with_capacity(counts.len());
        for ((row, count), partner) in (0..).zip(counts).zip(partners) {
            match (partner, *count < 0) {
                (Some(after), true) => {
                    order.extend([
                        (row, ChangeType::UpdateBefore),
                        (after, ChangeType::UpdateAfter),
                    ]);
                }
                (Some(_), false) => {}
                (None, true) => order.push((row, ChangeType::Delete)),
                (None, false) => order.push((row, ChangeType::Insert)),
            }
        }
        Ok(Changes { rows: self, order })
    }

    fn ambiguous(&self, pairing: &Pairing, row: u32) -> Result<()> {
        let options = FormatOptions::new().with_null("NULL");
        let shown = pairing.key.iter().map(|column| {
            let values = ArrayFormatter::try_new(self.0.column(*column), &options)?;
            let value = values.value(row as usize).try_to_string()?;
            Ok(format!("{} = {value}", self.0.schema_ref().field(*column).name()))
        });
        exec_err!(
            "cannot compute updates, since a snapshot changes several rows with {}: the identifier \
             columns must tell the rows apart",
            shown.collect::<Result<Vec<_>>>()?.join(", ")
        )
    }
}

/// Reconciled rows, in the order in which they go out.
pub(super) struct Changes {
    rows: Tallies,
    order: Vec<(u32, ChangeType)>,
}

impl Changes {
    /// The rows' `columns`, with each row as often as its count says.
    pub(super) fn outputs<'a>(
        &'a self,
        columns: &'a [usize],
        batch_size: usize,
    ) -> impl Iterator<Item = Result<Output>> + Send + 'a {
        let times = |row: u32| self.rows.counts()[row as usize].unsigned_abs() as usize;
        let mut all = self.order.iter().flat_map(move |it| std::iter::repeat_n(*it, times(it.0)));
        std::iter::from_fn(move || {
            let (rows, types): (Vec<u32>, Vec<_>) = all.by_ref().take(batch_size).unzip();
            let ordinals = rows.iter().map(|row| self.rows.ordinals()[*row as usize]).collect();
            let rows = Some(UInt32Array::from(rows)).filter(|_| !types.is_empty())?;
            let columns = columns.iter().map(|it| Ok(take(self.rows.0.column(*it), &rows, None)?));
            Some(columns.collect::<Result<_>>().map(|columns| Output { columns, types, ordinals }))
        })
    }
}
