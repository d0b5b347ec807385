//! The values of one column that a filter accepts.

use std::collections::HashMap;
use std::ops::Bound::{self, Excluded, Included, Unbounded};

use iceberg::spec::{PrimitiveType, Transform};
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use super::stats::{Bounds, Buckets};
use crate::partition::apply_transform;
use crate::types::{arrow_type, constant};
use crate::value::Value;

pub(super) type Range = (Bound<Value>, Bound<Value>);

#[derive(Debug)]
pub(super) struct ValueSet {
    /// Ascending and disjoint.
    ranges: Vec<Range>,
    null: bool,
    /// By bucket count, the buckets that the values fall in; `None` if that is not known.
    buckets: Mutex<HashMap<u32, Option<RoaringBitmap>>>,
}

impl ValueSet {
    pub(super) fn new(ranges: Vec<Range>, null: bool) -> Self {
        Self { ranges, null, buckets: Mutex::default() }
    }

    pub(super) fn with_buckets(self, count: u32, buckets: RoaringBitmap) -> Self {
        self.buckets.lock().insert(count, Some(buckets));
        self
    }

    pub(super) fn suits(&self, of: &PrimitiveType) -> bool {
        self.ranges.iter().flat_map(|(start, end)| [start, end]).all(|bound| match bound {
            Included(value) | Excluded(value) => value.suits(of),
            Unbounded => true,
        })
    }

    pub(super) fn overlaps(&self, bounds: &Bounds) -> bool {
        let reaches_max =
            |(start, _): &Range| bounds.max.as_ref().is_none_or(|max| starts_by(start, max));
        (bounds.nulls && self.null)
            || (bounds.nans && self.has_nan())
            || (bounds.others && self.first_reaching(bounds.min.as_ref()).is_some_and(reaches_max))
    }

    pub(super) fn covers(&self, bounds: &Bounds) -> bool {
        let encloses = |(start, end): &Range| {
            bounds.min.as_ref().map_or(*start == Unbounded, |min| starts_by(start, min))
                && bounds.max.as_ref().map_or(*end == Unbounded, |max| !ends_before(end, max))
        };
        (!bounds.nulls || self.null)
            && (!bounds.nans || self.has_nan())
            && (!bounds.others || self.first_reaching(bounds.min.as_ref()).is_some_and(encloses))
    }

    pub(super) fn reaches(&self, found: &Buckets) -> bool {
        if found.nulls && self.null {
            return true;
        }
        let mut known = self.buckets.lock();
        let ours = known
            .entry(found.count)
            .or_insert_with(|| self.bucket_points(found.count, &found.source));
        ours.as_ref().is_none_or(|ours| ours.range_cardinality(found.range.clone()) > 0)
    }

    fn bucket_points(&self, count: u32, of: &PrimitiveType) -> Option<RoaringBitmap> {
        let data_type = arrow_type(&of.clone().into()).ok()?;
        let bucket_of = |range: &Range| match range {
            (Included(start), Included(end)) if start == end => {
                let point = constant(Some(start), &data_type, 1).ok()?;
                match Value::from_array(&apply_transform(Transform::Bucket(count), &point).ok()?, 0)
                {
                    Some(Value::Int(bucket)) => u32::try_from(bucket).ok(),
                    _ => None,
                }
            }
            _ => None,
        };
        self.ranges.iter().map(bucket_of).collect()
    }

    fn first_reaching(&self, value: Option<&Value>) -> Option<&Range> {
        let below = |value| self.ranges.partition_point(|(_, end)| ends_before(end, value));
        self.ranges.get(value.map_or(0, below))
    }

    fn has_nan(&self) -> bool {
        let nan = Value::Float(f64::NAN);
        self.first_reaching(Some(&nan)).is_some_and(|(start, _)| starts_by(start, &nan))
    }
}

fn starts_by(start: &Bound<Value>, value: &Value) -> bool {
    match start {
        Included(start) => start <= value,
        Excluded(start) => start < value,
        Unbounded => true,
    }
}

fn ends_before(end: &Bound<Value>, value: &Value) -> bool {
    match end {
        Included(end) => end < value,
        Excluded(end) => end <= value,
        Unbounded => false,
    }
}
