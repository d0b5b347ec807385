//! Builds the expressions that UPDATE and INSERT assign to columns and struct fields.

use datafusion::common::config::ConfigOptions;
use datafusion::common::{Column, DFSchema, Result, plan_err};
use datafusion::functions::core::expr_fn::{get_field, named_struct};
use datafusion::logical_expr::{Expr, lit};
use datafusion_spark_sql::Zone;
use iceberg::spec::{NestedField, NestedFieldRef, Type};
use iceberg_txn::arrow_field;

use super::Target;
use crate::catalog::IcebergTable;
use crate::error::External;
use crate::expr::assign::{Members, SparkRules, as_in_spark, assign, default_value};
use crate::letter_case::is_same_name;
use crate::session::SqlDialect;

/// A value, or `None` for the default.
pub(crate) type Given = Option<Expr>;

/// The index of `column` in the table, and then that of each of `members` in the struct before it.
///
/// `None` if a member is not found.
pub(crate) fn member_path(
    table: &IcebergTable,
    column: usize,
    members: &[String],
) -> Result<Option<Vec<usize>>> {
    let (mut path, mut field) = (vec![column], &table.fields()[column]);
    for member in members {
        let fields = match field.field_type.as_ref() {
            Type::Struct(of) => of.fields(),
            Type::Primitive(_) => return Ok(None),
            _ => {
                return plan_err!(
                    "cannot assign to {member}: {} is a list or a map, which is set whole",
                    field.name
                );
            }
        };
        let Some(index) = position_of(fields, member) else { return Ok(None) };
        path.push(index);
        field = &fields[index];
    }
    Ok(Some(path))
}

/// Looks `name` up case-insensitively, preferring an exact match.
pub(super) fn position_of(fields: &[NestedFieldRef], name: &str) -> Option<usize> {
    let exact = fields.iter().position(|field| field.name == name);
    exact.or_else(|| fields.iter().position(|field| is_same_name(&field.name, name)))
}

/// For each column of the table, the value that `sets` give it. Each has a [path](member_path).
pub(crate) fn updated_row(
    target: &Target,
    sets: &[(Vec<usize>, Given)],
) -> Result<Vec<Option<Expr>>> {
    let sets: Vec<Set> = sets.iter().map(|(path, value)| (path.as_slice(), value)).collect();
    let value = |(index, field): (usize, &NestedFieldRef)| {
        new_value(field, &field.name, target.column(index), &within(&sets, index))
    };
    target.table.fields().iter().enumerate().map(value).collect()
}

/// One assignment: the path of indexes to a field, and its value.
type Set<'a> = (&'a [usize], &'a Given);

fn within<'a>(sets: &[Set<'a>], index: usize) -> Vec<Set<'a>> {
    sets.iter().filter_map(|(path, value)| Some((path.strip_prefix(&[index])?, *value))).collect()
}

/// The new value of `field`, or `None` if no assignment touches it. Assigning to a field of a NULL
/// struct gives a struct whose other fields are NULL.
fn new_value(field: &NestedField, name: &str, old: Expr, sets: &[Set]) -> Result<Option<Expr>> {
    let value = match (sets, field.field_type.as_ref()) {
        ([], _) => return Ok(None),
        ([([], value)], _) => (*value).clone(),
        (_, Type::Struct(of)) if sets.iter().all(|(path, _)| !path.is_empty()) => {
            let mut members = Vec::new();
            for (index, member) in of.fields().iter().enumerate() {
                let old = get_field(old.clone(), member.name.as_str());
                let name = format!("{name}.{}", member.name);
                let new = new_value(member, &name, old.clone(), &within(sets, index))?;
                members.extend([lit(member.name.as_str()), new.unwrap_or(old)]);
            }
            Some(named_struct(members))
        }
        _ => return plan_err!("column {name} is assigned more than once"),
    };
    stored(field, name, value).map(Some)
}

/// Converts `value`, or else the field's default, to the type of `field`. Errors call it `name`.
pub(crate) fn stored(field: &NestedField, name: &str, value: Given) -> Result<Expr> {
    let value = match value {
        Some(value) => value,
        None if field.required && field.write_default.is_none() => {
            return plan_err!("column {name} is NOT NULL, and gets no value and has no default");
        }
        None => default_value(field)?,
    };
    Ok(assign(value, arrow_field(field).external()?.with_name(name)))
}

/// Makes the assignments within `value` convert as the session's dialect does.
pub(crate) fn in_dialect(value: Expr, options: &ConfigOptions, members: Members) -> Result<Expr> {
    match SqlDialect::of(options) {
        SqlDialect::DataFusion => Ok(value),
        SqlDialect::Spark => as_in_spark(value, SparkRules { zone: Zone::of(options)?, members }),
    }
}

/// A whole row, with its default in each column that gets no value.
pub(crate) fn new_row(
    table: &IcebergTable,
    columns: &[usize],
    values: impl IntoIterator<Item = impl Into<Given>>,
) -> Result<Vec<Expr>> {
    let values: Vec<Given> = values.into_iter().map(Into::into).collect();
    if columns.len() != values.len() {
        return plan_err!("INSERT has {} values for {} columns", values.len(), columns.len());
    }
    let mut row = vec![None; table.fields().len()];
    for (column, value) in columns.iter().zip(values) {
        if row[*column].replace(value).is_some() {
            return plan_err!("column {} is assigned more than once", table.fields()[*column].name);
        }
    }
    let row = table.fields().iter().zip(row);
    row.map(|(field, value)| stored(field, &field.name, value.flatten())).collect()
}

/// Expands `*`: for each of the table's columns, the source column of that name.
pub(crate) fn row_by_name(table: &IcebergTable, source: &DFSchema) -> Result<Vec<Expr>> {
    table.fields().iter().map(|field| value_by_name(table, field, source)).collect()
}

/// The source column that has the name of `field`, converted to its type.
pub(super) fn value_by_name(
    table: &IcebergTable,
    field: &NestedField,
    source: &DFSchema,
) -> Result<Expr> {
    match source_column(table, source, &field.name)? {
        Some(value) => stored(field, &field.name, Some(value)),
        None => {
            let names =
                Vec::from_iter(source.fields().iter().map(|it| it.name().as_str())).join(", ");
            plan_err!("column {} is missing from the source, which has {names}", field.name)
        }
    }
}

/// Looks `name` up case-insensitively, preferring an exact match. If columns of `table` differ only
/// in letter case, a source column goes to just one of them.
pub(super) fn source_column(
    table: &IcebergTable,
    source: &DFSchema,
    name: &str,
) -> Result<Option<Expr>> {
    let found = source.iter().filter(|(_, field)| is_same_name(field.name(), name));
    let mut found = Vec::from_iter(found.map(Column::from));
    if found.iter().any(|column| column.name == name) {
        found.retain(|column| column.name == name);
    } else if !found.is_empty() {
        let twins = || table.fields().iter().filter(|it| is_same_name(&it.name, name));
        if twins().count() > 1 {
            found.retain(|column| twins().all(|it| it.name != column.name));
            if let Some(column) = found.first() {
                return plan_err!("the source's column {} is ambiguous in the table", column.name);
            }
        }
    }
    match found.len() {
        0 | 1 => Ok(found.pop().map(Expr::Column)),
        _ => plan_err!("column {name} is ambiguous in the source"),
    }
}
