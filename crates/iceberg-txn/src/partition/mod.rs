//! Which partition a row belongs in.

mod bucket;
mod groups;
mod path;
mod transform;

use arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::distinct;
use iceberg::spec::{Literal, NestedFieldRef, PrimitiveLiteral, PrimitiveType, Struct, Transform};
pub(crate) use path::{data_location, escape, show};
use std::hash::{Hash, Hasher};
pub use transform::apply_transform;
pub(crate) use transform::{result_range, source_range};

use crate::error::Result;
use crate::table::Table;
use crate::types::{constant, leaf, locate, with_one_nan};
use crate::value::Value;

/// A partition spec and a value for each of its fields.
#[derive(Clone, Debug)]
pub struct Partition {
    pub(crate) spec_id: i32,
    pub(crate) values: Struct,
}

impl Partition {
    /// The id of the partition spec.
    pub fn spec_id(&self) -> i32 {
        self.spec_id
    }

    pub(crate) fn to_values(&self) -> Vec<Option<Value>> {
        self.values.iter().map(partition_value).collect()
    }

    fn identities(&self) -> impl Iterator<Item = Option<Identity<'_>>> {
        let float = |value: f64| Identity::Float((!value.is_nan()).then(|| value.to_bits()));
        self.values.iter().map(move |value| {
            Some(match value? {
                Literal::Primitive(PrimitiveLiteral::Int(value)) => Identity::Int((*value).into()),
                Literal::Primitive(PrimitiveLiteral::Long(value)) => Identity::Int(*value),
                Literal::Primitive(PrimitiveLiteral::Float(value)) => float(value.0.into()),
                Literal::Primitive(PrimitiveLiteral::Double(value)) => float(value.0),
                other => Identity::Other(other),
            })
        })
    }
}

/// A partition value, the same before and after its column is promoted.
#[derive(PartialEq, Eq, Hash)]
enum Identity<'a> {
    Int(i64),
    /// -0.0 and 0.0 are two partitions: readers take an identity column's value from here.
    Float(Option<u64>),
    Other(&'a Literal),
}

impl PartialEq for Partition {
    fn eq(&self, other: &Self) -> bool {
        self.spec_id == other.spec_id && self.identities().eq(other.identities())
    }
}

impl Eq for Partition {}

impl Hash for Partition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.spec_id.hash(state);
        self.identities().for_each(|value| value.hash(state));
    }
}

pub(crate) fn partition_value(literal: Option<&Literal>) -> Option<Value> {
    match literal? {
        Literal::Primitive(literal) => Value::from_literal(literal),
        _ => None,
    }
}

/// Applies a partition spec to rows of which some or all columns are at hand.
///
/// A field whose source column is not among them counts as null.
#[derive(Debug)]
pub struct Partitioner {
    spec_id: i32,
    fields: Vec<Option<Field>>,
}

#[derive(Debug)]
struct Field {
    /// A column, then members of nested structs.
    source: Vec<usize>,
    transform: Transform,
    result: PrimitiveType,
}

impl Partitioner {
    /// `columns` are the top-level fields of the rows that the other methods will be given.
    pub fn new(table: &Table, spec_id: i32, columns: &[NestedFieldRef]) -> Result<Self> {
        let bound = table.spec(spec_id)?;
        let fields =
            bound.spec.fields().iter().zip(bound.partition_type.fields()).map(|(field, result)| {
                Some(Field {
                    source: locate(columns, field.source_id)
                        .filter(|_| field.transform != Transform::Void)?,
                    transform: field.transform,
                    result: result.field_type.as_primitive_type()?.clone(),
                })
            });
        Ok(Self { spec_id, fields: fields.collect() })
    }

    /// Whether the columns decide any partition field.
    #[doc(hidden)]
    pub fn is_partitioned(&self) -> bool {
        self.fields.iter().any(Option::is_some)
    }

    /// Groups `rows` rows by partition, keeping their order.
    pub fn split(
        &self,
        columns: &[ArrayRef],
        rows: usize,
    ) -> Result<Vec<(Partition, UInt32Array)>> {
        let values = self
            .fields
            .iter()
            .map(|field| field.as_ref().map(|field| field.evaluate(columns)).transpose());
        let values: Vec<Option<ArrayRef>> = values.collect::<Result<_>>()?;
        let known: Vec<ArrayRef> = values.iter().flatten().cloned().collect();
        let groups = groups::by_value(&known, rows)?;
        let partition = |row: u32| {
            let values = self.fields.iter().zip(&values).map(|(field, array)| {
                Value::from_array(array.as_ref()?, row as usize)?
                    .to_literal(&field.as_ref()?.result)
            });
            Partition { spec_id: self.spec_id, values: values.collect() }
        };
        Ok(groups.into_iter().map(|rows| (partition(rows[0]), rows.into())).collect())
    }

    /// A partition that is the same for any two of this spec that can hold a row with the same
    /// values in the columns at hand.
    #[doc(hidden)]
    pub fn project(&self, partition: &Partition) -> Partition {
        let values = self.fields.iter().zip(partition.values.iter()).map(|(field, value)| {
            match (field.as_ref()?.transform, value?) {
                // Before 1970, some writers are a unit off, in either direction.
                (
                    Transform::Year | Transform::Month | Transform::Day | Transform::Hour,
                    Literal::Primitive(PrimitiveLiteral::Int(unit)),
                ) => Some(Literal::int((*unit).max(0))),
                (_, value) => Some(value.clone()),
            }
        });
        Partition { spec_id: self.spec_id, values: values.collect() }
    }

    /// Which of `rows` rows the columns put outside `partition`, which must be of this spec.
    #[doc(hidden)]
    pub fn outside(
        &self,
        partition: &Partition,
        columns: &[ArrayRef],
        rows: usize,
    ) -> Result<BooleanArray> {
        let mut outside = BooleanBuffer::new_unset(rows);
        for (field, value) in self.fields.iter().zip(partition.values.iter()) {
            let Some(field) = field else { continue };
            let found = field.evaluate(columns)?;
            let wanted = constant(partition_value(value).as_ref(), found.data_type(), 1)?;
            outside = &outside | distinct(&found, &arrow::array::Scalar::new(wanted))?.values();
        }
        Ok(BooleanArray::new(outside, None))
    }
}

impl Field {
    fn evaluate(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        apply_transform(self.transform, &with_one_nan(leaf(columns, &self.source)?))
    }
}
