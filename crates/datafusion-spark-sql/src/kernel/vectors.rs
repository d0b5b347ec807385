//! Loops without a branch, for the kernels whose work on a row is one or two instructions.
//!
//! Each reads values in their own width, also those under a NULL. Its function must take any value,
//! and says whether the result is right. The loop gives `None` if one is not, or if the arguments
//! have another width, and the kernel then goes row by row.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::ArrowNativeType;

use super::rows::primitive;
use super::{Call, natives};

/// `None` unless each of `results` is right.
#[inline]
fn all_right<R>(results: impl Iterator<Item = (R, bool)>) -> Option<Vec<R>> {
    let mut wrong = 0_u32;
    let values = results.map(|(value, is_right)| {
        wrong |= u32::from(!is_right);
        value
    });
    let values = values.collect();
    (wrong == 0).then_some(values)
}

impl Call<'_> {
    /// Applies `f` to the first argument.
    pub(crate) fn vector<A: ArrowNativeType, R: ArrowNativeType>(
        &self,
        f: impl Fn(A) -> (R, bool),
    ) -> Option<ArrayRef> {
        let values = natives::<A>(&self.args[0]).filter(|it| it.len() == self.rows)?;
        let results = all_right(values.iter().map(|it| f(*it)))?;
        primitive(results, self.args[0].nulls().cloned(), self.returns.arrow()).ok()
    }

    /// Applies `f` to the first two arguments.
    pub(crate) fn vectors<A: ArrowNativeType, B: ArrowNativeType, R: ArrowNativeType>(
        &self,
        f: impl Fn(A, B) -> (R, bool),
    ) -> Option<ArrayRef> {
        let (left, right) = (natives::<A>(&self.args[0])?, natives::<B>(&self.args[1])?);
        let [a_nulls, b_nulls] =
            [0, 1].map(|at| self.args[at].nulls().filter(|it| it.null_count() > 0));
        let results = match (&left[..], &right[..]) {
            (a, b) if [a.len(), b.len()] == [self.rows; 2] => {
                all_right(a.iter().zip(b).map(|(a, b)| f(*a, *b)))
            }
            (a, &[b]) if a.len() == self.rows && b_nulls.is_none() => {
                all_right(a.iter().map(|a| f(*a, b)))
            }
            (&[a], b) if b.len() == self.rows && a_nulls.is_none() => {
                all_right(b.iter().map(|b| f(a, *b)))
            }
            _ => None,
        };
        primitive(results?, NullBuffer::union(a_nulls, b_nulls), self.returns.arrow()).ok()
    }
}

/// Tries [`Call::vector`] or [`Call::vectors`] on ints, and then on bigints.
macro_rules! on_integers {
    ($call:expr, |$a:ident| $body:expr) => {
        $call.vector(|$a: i32| $body).or_else(|| $call.vector(|$a: i64| $body))
    };
    ($call:expr, |$a:ident, $b:ident| $body:expr) => {
        $call.vectors(|$a: i32, $b: i32| $body).or_else(|| $call.vectors(|$a: i64, $b: i64| $body))
    };
}

pub(crate) use on_integers;
