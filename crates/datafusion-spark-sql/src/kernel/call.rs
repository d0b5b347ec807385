//! One evaluation of a kernel, and the loops that turn a function of a row into one of arrays.
//!
//! In each loop, a row is NULL without a call if one of the arguments that are read is NULL.

use std::ops::{Deref, Range};
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BinaryArray, BooleanBufferBuilder, Datum, Scalar, StringArray, UInt32Array,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::take;
use datafusion::common::{DataFusionError, Result};

use super::{Binding, Input, Output};
use crate::error::{overflow, refused};

/// The most bytes that one function may give for a batch of rows, since Arrow counts them in 32
/// bits.
const MAX_BYTES: usize = i32::MAX as usize;

pub(crate) struct Call<'a> {
    /// Each has a value for every row, or one value for all of them.
    pub(crate) args: Vec<ArrayRef>,
    pub(crate) rows: usize,
    binding: &'a Binding,
    /// How many of 64 bits the type of the result lacks.
    unused_bits: u32,
}

impl Deref for Call<'_> {
    type Target = Binding;

    fn deref(&self) -> &Binding {
        self.binding
    }
}

impl<'b> Call<'b> {
    pub(crate) fn new(args: Vec<ArrayRef>, rows: usize, binding: &'b Binding) -> Self {
        Self { args, rows, binding, unused_bits: 64 - binding.returns.bits() }
    }

    /// An argument with a value for every row.
    pub(crate) fn array(&self, at: usize) -> Result<ArrayRef> {
        match &self.args[at] {
            values if values.len() == self.rows => Ok(Arc::clone(values)),
            constant => Ok(take(constant, &UInt32Array::from(vec![0; self.rows]), None)?),
        }
    }

    pub(crate) fn arrays(&self) -> Result<Vec<ArrayRef>> {
        (0..self.args.len()).map(|at| self.array(at)).collect()
    }

    /// An argument, as Arrow's kernels take it.
    pub(crate) fn datum(&self, at: usize) -> Box<dyn Datum> {
        let values = Arc::clone(&self.args[at]);
        if values.len() == self.rows { Box::new(values) } else { Box::new(Scalar::new(values)) }
    }

    /// The value of an argument that was a constant when the call was bound.
    pub(crate) fn constant<'a, A: Input<'a>>(&'a self, at: usize) -> Result<Option<A>> {
        Ok(A::read(&A::reader(&mut self.args[at..].iter())?, 0))
    }

    /// `value`, if it is within the whole-number type that the call returns.
    #[inline]
    pub(crate) fn fit(&self, value: Option<i64>) -> Result<Option<i64>> {
        self.checked(
            value.filter(|value| (value << self.unused_bits) >> self.unused_bits == *value),
        )
    }

    /// Takes `None` for an overflow.
    #[inline]
    pub(crate) fn checked<T>(&self, value: Option<T>) -> Result<Option<T>> {
        if value.is_some() { Ok(value) } else { Err(overflow(&self.returns)) }
    }

    /// Refuses a result of `bytes` before it is built, if it is too large.
    #[inline]
    pub(crate) fn check_size(&self, bytes: impl TryInto<usize>) -> Result<usize> {
        match bytes.try_into() {
            Ok(bytes) if bytes <= MAX_BYTES => Ok(bytes),
            _ => refused("a function whose results for one batch of rows exceed 2 GB"),
        }
    }

    /// Forgives the failure of a row, which becomes NULL, if this is a `try_` call.
    #[cold]
    fn catch(&self, error: DataFusionError) -> Result<()> {
        if self.is_try && matches!(error, DataFusionError::Execution(_)) {
            Ok(())
        } else {
            Err(error)
        }
    }

    /// The runs of rows that are not among `nulls`, so that no loop has to test each row.
    fn runs(&self, nulls: Option<&NullBuffer>) -> Vec<Range<usize>> {
        match nulls {
            Some(nulls) => nulls.valid_slices().map(|(start, end)| start..end).collect(),
            None => std::iter::once(0..self.rows).collect(),
        }
    }

    /// `nulls`, and the rows that are `absent` too.
    fn with_nulls(&self, nulls: Option<NullBuffer>, absent: &[usize]) -> Option<NullBuffer> {
        if absent.is_empty() {
            return nulls;
        }
        let mut present = BooleanBufferBuilder::new(self.rows);
        present.append_n(self.rows, true);
        absent.iter().for_each(|row| present.set_bit(*row, false));
        NullBuffer::union(nulls.as_ref(), Some(&present.finish().into()))
    }

    pub(crate) fn map<'a, A: Input<'a>, R: Output>(
        &'a self,
        mut f: impl FnMut(A) -> R,
    ) -> Result<ArrayRef> {
        self.try_map(|args| Ok(Some(f(args))))
    }

    pub(crate) fn try_map<'a, A: Input<'a>, R: Output>(
        &'a self,
        mut f: impl FnMut(A) -> Result<Option<R>>,
    ) -> Result<ArrayRef> {
        let reader = A::reader(&mut self.args.iter())?;
        let (nulls, mut absent) = (A::nulls(&reader, self.rows), Vec::new());
        let mut values = vec![R::default(); self.rows];
        for run in self.runs(nulls.as_ref()) {
            for (row, value) in run.clone().zip(&mut values[run]) {
                match f(A::value(&reader, row)) {
                    Ok(Some(result)) => *value = result,
                    Ok(None) => absent.push(row),
                    Err(error) => self.catch(error).map(|()| absent.push(row))?,
                }
            }
        }
        R::array(values, self.with_nulls(nulls, &absent), &self.returns)
    }

    /// Has `f` append each row's items to `out`. It returns false for NULL.
    pub(crate) fn extend<'a, A: Input<'a>, S: Sink>(
        &'a self,
        out: &mut S,
        mut f: impl FnMut(A, &mut S) -> Result<bool>,
    ) -> Result<(OffsetBuffer<i32>, Option<NullBuffer>)> {
        let reader = A::reader(&mut self.args.iter())?;
        let (nulls, mut absent) = (A::nulls(&reader, self.rows), Vec::new());
        let mut ends = Vec::with_capacity(self.rows + 1);
        for run in self.runs(nulls.as_ref()) {
            ends.resize(run.start + 1, out.count() as i32);
            for row in run {
                let start = out.count();
                let is_valid = match f(A::value(&reader, row), out) {
                    Ok(is_valid) => is_valid,
                    Err(error) => self.catch(error).map(|()| false)?,
                };
                if !is_valid {
                    out.cut(start);
                    absent.push(row);
                }
                ends.push(self.check_size(out.count())? as i32);
            }
        }
        ends.resize(self.rows + 1, out.count() as i32);
        Ok((OffsetBuffer::new(ends.into()), self.with_nulls(nulls, &absent)))
    }

    pub(crate) fn text<'a, A: Input<'a>>(
        &'a self,
        mut f: impl FnMut(A, &mut String),
    ) -> Result<ArrayRef> {
        self.try_text(|args, out| {
            f(args, out);
            Ok(true)
        })
    }

    pub(crate) fn try_text<'a, A: Input<'a>>(
        &'a self,
        f: impl FnMut(A, &mut String) -> Result<bool>,
    ) -> Result<ArrayRef> {
        let mut out = String::new();
        let (offsets, nulls) = self.extend(&mut out, f)?;
        Ok(Arc::new(StringArray::try_new(offsets, out.into_bytes().into(), nulls)?))
    }

    pub(crate) fn try_bytes<'a, A: Input<'a>>(
        &'a self,
        f: impl FnMut(A, &mut Vec<u8>) -> Result<bool>,
    ) -> Result<ArrayRef> {
        let mut out = Vec::new();
        let (offsets, nulls) = self.extend(&mut out, f)?;
        Ok(Arc::new(BinaryArray::try_new(offsets, out.into(), nulls)?))
    }
}

/// Holds the items of all the rows so far.
pub(crate) trait Sink {
    fn count(&self) -> usize;
    fn cut(&mut self, count: usize);
}

impl Sink for String {
    fn count(&self) -> usize {
        self.len()
    }

    fn cut(&mut self, count: usize) {
        self.truncate(count);
    }
}

impl<T> Sink for Vec<T> {
    fn count(&self) -> usize {
        self.len()
    }

    fn cut(&mut self, count: usize) {
        self.truncate(count);
    }
}
