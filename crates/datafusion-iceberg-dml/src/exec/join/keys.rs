//! The join keys: the equalities in ON between a target expression and a source expression.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Int64Type};
use datafusion::common::Result;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::PhysicalExpr;
use iceberg::spec::NestedFieldRef;
use iceberg_txn::arrow_type;

use crate::error::External;
use crate::expr::nanoseconds::nanos_per_tick;

#[derive(Debug)]
pub(crate) struct Key {
    /// The target side, over the target's layout.
    pub(crate) target: Arc<dyn PhysicalExpr>,
    /// The source side, over the source's columns.
    pub(crate) source: Arc<dyn PhysicalExpr>,
    pub(crate) null_equals_null: bool,
    /// The table column, if `target` is a plain column. Only such a key can prune files.
    pub(crate) column: Option<NestedFieldRef>,
}

impl Key {
    /// Evaluates the source side, and casts it to the type of `column`. A value that does not fit
    /// becomes NULL, which is safe because it could not have matched.
    pub(super) fn as_column(
        &self,
        source: &RecordBatch,
        column: &NestedFieldRef,
    ) -> Result<ArrayRef> {
        let (values, of) =
            (evaluate(&self.source, source)?, arrow_type(&column.field_type).external()?);
        match (values.as_primitive_opt::<Decimal128Type>(), &of) {
            // Timestamps of different precisions are compared as decimal counts of nanoseconds, so
            // convert back to the column's unit.
            (Some(nanos), DataType::Timestamp(unit, _)) => {
                let tick = nanos_per_tick(*unit);
                let ticks = nanos.unary_opt::<_, Int64Type>(|nanos| (nanos / tick).try_into().ok());
                Ok(cast(&ticks, &of)?)
            }
            _ => Ok(cast(&values, &of)?),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Keys(pub(crate) Vec<Key>);

impl Keys {
    /// The keys whose target side is a plain column, each with that column.
    pub(super) fn columns(&self) -> impl Iterator<Item = (&Key, &NestedFieldRef)> {
        self.0.iter().filter_map(|key| Some((key, key.column.as_ref()?)))
    }

    /// The indexes of the source columns that the keys read.
    pub(crate) fn source_columns(&self) -> Vec<usize> {
        self.0.iter().flat_map(|key| collect_columns(&key.source)).map(|at| at.index()).collect()
    }

    pub(crate) fn of_source(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.0.iter().map(|key| evaluate(&key.source, batch)).collect()
    }

    pub(crate) fn of_target(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.0.iter().map(|key| evaluate(&key.target, batch)).collect()
    }
}

fn evaluate(expr: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> Result<ArrayRef> {
    expr.evaluate(batch)?.into_array(batch.num_rows())
}
