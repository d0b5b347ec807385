//! Tells what the columns of 16 bytes in a statement are, since Arrow gives a UUID no type of its
//! own. Spark reads a `uuid` as text, and any other such column as binary.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use iceberg::spec::PrimitiveType;

use crate::catalog::IcebergTable;

/// Which kinds of such column the tables have.
#[derive(Clone, Copy, Default)]
pub(in crate::sql) struct SixteenBytes {
    pub(in crate::sql) has_uuid: bool,
    /// `fixed(16)`, in an Iceberg table.
    pub(in crate::sql) has_fixed: bool,
    /// One outside Iceberg, such as a Parquet file's. It is a UUID if it is used beside one.
    pub(in crate::sql) has_untyped: bool,
}

impl SixteenBytes {
    pub(super) fn add(&mut self, table: &Arc<dyn TableProvider>) {
        if let Some(IcebergTable { table, .. }) = table.downcast_ref() {
            for field in table.schema().field_id_to_fields().values() {
                let of = field.field_type.as_primitive_type();
                self.has_uuid |= of == Some(&PrimitiveType::Uuid);
                self.has_fixed |= of == Some(&PrimitiveType::Fixed(16));
            }
        } else if let Some(view) = table.get_logical_plan() {
            let _ = view.apply_with_subqueries(|plan| {
                if let LogicalPlan::TableScan(scan) = plan
                    && let Ok(table) = source_as_provider(&scan.source)
                {
                    self.add(&table);
                }
                Ok(TreeNodeRecursion::Continue)
            });
        } else {
            let schema = table.schema();
            let mut types = schema.flattened_fields().into_iter().map(|it| it.data_type());
            self.has_untyped |= types.any(|of| *of == DataType::FixedSizeBinary(16));
        }
    }
}
