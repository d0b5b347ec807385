//! MERGE WITH SCHEMA EVOLUTION: adds or widens the target's fields that are copied from the source.

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::functions::core::expr_fn::{get_field, named_struct};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, lit, when};
use iceberg::spec::{NestedField, NestedFieldRef, Type};
use iceberg_txn::alter::{Alteration, ColumnChange};

use super::assignments::{source_column, stored};
use super::new_columns::builder_for;
use super::{Target, analyzed_schema};
use crate::catalog::{IcebergTable, METADATA_COLUMNS};
use crate::expr::assign::{default_value, member_for};
use crate::expr::types::SchemaBuilder;
use crate::letter_case::is_same_name;
use crate::source::files::FILE_NAME;

/// Returns `table` with the missing columns and struct fields added, and with types widened. The
/// change is committed together with the write.
///
/// `copied` holds the lower-case paths that are assigned from a field of the same name in `source`.
/// The empty path stands for `*`.
pub(crate) fn evolve(
    state: &SessionState,
    table: IcebergTable,
    source: &LogicalPlan,
    copied: Vec<Vec<String>>,
) -> Result<IcebergTable> {
    let schema = analyzed_schema(state, source)?;
    let mut evolution = Evolution { types: builder_for(source)?, copied, changes: Vec::new() };
    let is_data = |field: &&std::sync::Arc<Field>| {
        !METADATA_COLUMNS.contains(&field.name().as_str()) && field.name() != FILE_NAME
    };
    let columns = schema.fields().iter().filter(is_data).cloned().collect();
    evolution.members(&[], table.fields(), &columns)?;
    let literals =
        schema.fields().iter().enumerate().filter(|(at, _)| is_small_literal(source, *at));
    let literals = Vec::from_iter(literals.map(|(_, field)| field.name()));
    evolution.changes.retain(|change| {
        !matches!(change, ColumnChange::Widen(name, _) if literals.iter().any(|it| is_same_name(it, name)))
    });
    if evolution.changes.is_empty() {
        return Ok(table);
    }
    table.altered(Alteration::Columns(evolution.changes))
}

/// Whether a column holds only literals that Spark would type as an INT or a decimal. DataFusion
/// types them as BIGINT or DOUBLE, which must not widen the table's column.
fn is_small_literal(plan: &LogicalPlan, column: usize) -> bool {
    let is_small = |expr: &Expr| match expr.as_literal() {
        Some(ScalarValue::Int64(Some(value))) => i32::try_from(*value).is_ok(),
        literal => literal.is_some_and(|it| it.is_null() || it.data_type().is_floating()),
    };
    match plan {
        LogicalPlan::Values(values) => values.values.iter().all(|row| is_small(&row[column])),
        LogicalPlan::Projection(select) => {
            match select.expr[column].clone().unalias_nested().data {
                Expr::Column(name) => (select.input.schema().maybe_index_of_column(&name))
                    .is_some_and(|column| is_small_literal(&select.input, column)),
                other => is_small(&other),
            }
        }
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) | LogicalPlan::Union(_) => {
            plan.inputs().iter().all(|input| is_small_literal(input, column))
        }
        _ => false,
    }
}

struct Evolution {
    types: SchemaBuilder,
    copied: Vec<Vec<String>>,
    changes: Vec<ColumnChange>,
}

impl Evolution {
    fn members(&mut self, parent: &[String], old: &[NestedFieldRef], new: &Fields) -> Result<()> {
        for (index, field) in new.iter().enumerate() {
            let found = old.iter().find(|old| is_same_name(&old.name, field.name()));
            let path = [parent, &[found.map_or(field.name(), |old| &old.name).clone()]].concat();
            let is_first = !new[..index].iter().any(|it| is_same_name(it.name(), field.name()));
            match found {
                Some(old) => self.field(&path, old, field.data_type())?,
                None if is_first && self.is_copied(&path) => {
                    let of = self.types.type_for(field.data_type(), field.name())?;
                    let parent = Some(parent.join(".")).filter(|_| !parent.is_empty());
                    let field = NestedField::optional(0, field.name(), of);
                    self.changes.push(ColumnChange::Add(parent, field.into()));
                }
                None => {}
            }
        }
        Ok(())
    }

    fn field(&mut self, path: &[String], old: &NestedField, new: &DataType) -> Result<()> {
        let below = |field: &NestedField| [path, std::slice::from_ref(&field.name)].concat();
        match (old.field_type.as_ref(), new) {
            (Type::Struct(of), DataType::Struct(members)) => {
                self.members(path, of.fields(), members)
            }
            (Type::List(of), DataType::List(element) | DataType::LargeList(element)) => {
                self.field(&below(&of.element_field), &of.element_field, element.data_type())
            }
            (Type::Map(of), DataType::Map(entry, _))
                if let DataType::Struct(parts) = entry.data_type()
                    && let [_, value] = &parts[..] =>
            {
                self.field(&below(&of.value_field), &of.value_field, value.data_type())
            }
            (Type::Primitive(from), _) if self.is_copied(path) => {
                if let Ok(Type::Primitive(to)) = self.types.type_for(new, &old.name)
                    && *from != to
                    && ColumnChange::can_widen(from, &to)
                {
                    self.changes.push(ColumnChange::Widen(path.join("."), to));
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn is_copied(&self, path: &[String]) -> bool {
        let path = Vec::from_iter(path.iter().map(|part| part.to_lowercase()));
        self.copied.iter().any(|copied| path.starts_with(copied))
    }
}

/// Expands `*` under schema evolution. A field that the source lacks keeps its value in `old` for
/// an update, and takes its default for an insert.
pub(crate) fn row_by_name(
    table: &IcebergTable,
    source: &DFSchema,
    old: Option<&Target>,
) -> Result<Vec<Option<Expr>>> {
    let value = |(index, field): (usize, &NestedFieldRef)| {
        let Some(new) = source_column(table, source, &field.name)? else {
            return old.is_none().then(|| stored(field, &field.name, None)).transpose();
        };
        let of = new.get_type(source)?;
        let new = completed(field, new, &of, old.map(|target| target.column(index)))?;
        stored(field, &field.name, Some(new)).map(Some)
    };
    table.fields().iter().enumerate().map(value).collect()
}

/// The source's value for `field`, with defaults for whatever the source lacks.
pub(super) fn value_or_default(
    table: &IcebergTable,
    field: &NestedField,
    source: &DFSchema,
) -> Result<Expr> {
    let given = source_column(table, source, &field.name)?;
    let given = given.map(|it| completed(field, it.clone(), &it.get_type(source)?, None));
    stored(field, &field.name, given.transpose()?)
}

/// Fills in the struct fields that `new` lacks, from `old` or else from their defaults.
fn completed(field: &NestedField, new: Expr, of: &DataType, old: Option<Expr>) -> Result<Expr> {
    let (Type::Struct(wanted), DataType::Struct(given)) = (field.field_type.as_ref(), of) else {
        return Ok(new);
    };
    let find =
        |it: &NestedField| member_for(&it.name, given, |name| wanted.field_by_name(name).is_some());
    let mut members = Vec::new();
    for member in wanted.fields() {
        let old = old.clone().map(|old| get_field(old, member.name.as_str()));
        let value = match find(member).map(|index| &given[index]) {
            Some(it) => {
                completed(member, get_field(new.clone(), it.name().as_str()), it.data_type(), old)?
            }
            None => old.map_or_else(|| default_value(member), Ok)?,
        };
        members.extend([lit(member.name.as_str()), value]);
    }
    let lacks = |member: &NestedFieldRef| find(member).is_none();
    let kept = old.filter(|_| wanted.fields().iter().any(lacks)).map(Expr::is_not_null);
    when(kept.into_iter().fold(new.is_not_null(), Expr::or), named_struct(members)).end()
}
