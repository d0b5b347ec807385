//! Which partition a row belongs in.

mod path;
mod transform;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::distinct;
use arrow::row::{RowConverter, SortField};
use hashbrown::HashMap;
use iceberg::spec::{
    Literal, NestedFieldRef, PrimitiveLiteral, PrimitiveType, Struct, Transform, Type,
};
pub(crate) use path::{escape, partition_path};
pub(crate) use transform::{apply, source_range};

use crate::error::{Error, Result};
use crate::table::Table;
use crate::types::{constant, masked};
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

    /// -0.0 and 0.0 are two partitions: readers take an identity column's value from here.
    fn negative_zeros(&self) -> impl Iterator<Item = bool> {
        let is_negative_zero = |value| matches!(value, Some(Value::Float(zero)) if zero == 0.0 && zero.is_sign_negative());
        self.values.iter().map(partition_value).map(is_negative_zero)
    }
}

impl PartialEq for Partition {
    fn eq(&self, other: &Self) -> bool {
        self.spec_id == other.spec_id
            && self.values == other.values
            && self.negative_zeros().eq(other.negative_zeros())
    }
}

impl Eq for Partition {}

impl Hash for Partition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.spec_id, &self.values).hash(state);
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
        let mut groups: Vec<Vec<u32>> = Vec::new();
        if known.is_empty() {
            groups.extend((rows > 0).then(|| (0..rows as u32).collect()));
        } else {
            let types = known.iter().map(|array| SortField::new(array.data_type().clone()));
            let keys = RowConverter::new(types.collect())?.convert_columns(&known)?;
            let mut seen: HashMap<&[u8], usize> = HashMap::new();
            for (row, key) in keys.iter().enumerate() {
                let group = *seen.entry(key.data()).or_insert_with(|| {
                    groups.push(Vec::new());
                    groups.len() - 1
                });
                groups[group].push(row as u32);
            }
        }
        let partition = |row: u32| {
            let values = self.fields.iter().zip(&values).map(|(field, array)| {
                let value = Value::from_array(array.as_ref()?, row as usize)?;
                Some(Literal::Primitive(PrimitiveLiteral::from(
                    value.to_datum(&field.as_ref()?.result)?,
                )))
            });
            Partition { spec_id: self.spec_id, values: values.collect() }
        };
        Ok(groups.into_iter().map(|rows| (partition(rows[0]), rows.into())).collect())
    }

    /// What [`split`](Self::split) gives for the rows of `partition`, which must be of this spec.
    pub fn project(&self, partition: &Partition) -> Partition {
        let values = self.fields.iter().zip(partition.values.iter());
        Partition {
            spec_id: self.spec_id,
            values: values.map(|(field, value)| field.as_ref().and(value).cloned()).collect(),
        }
    }

    /// Which of `rows` rows the columns put outside `partition`, which must be of this spec.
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
        let missing = || Error::invalid("the rows lack a partition's source column");
        let mut array = Arc::clone(columns.get(self.source[0]).ok_or_else(missing)?);
        for index in &self.source[1..] {
            let parent = array.as_struct_opt().ok_or_else(missing)?;
            let member = parent.columns().get(*index).ok_or_else(missing)?;
            array = masked(Arc::clone(member), parent.nulls())?;
        }
        apply(self.transform, &array)
    }
}

fn locate(fields: &[NestedFieldRef], id: i32) -> Option<Vec<usize>> {
    fields.iter().enumerate().find_map(|(index, field)| match field.field_type.as_ref() {
        _ if field.id == id => Some(vec![index]),
        Type::Struct(of) => Some([vec![index], locate(of.fields(), id)?].concat()),
        _ => None,
    })
}
