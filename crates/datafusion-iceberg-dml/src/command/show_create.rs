//! Writes a table's definition as SQL, for SHOW CREATE TABLE.

use std::collections::BTreeMap;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{ResolvedTableReference, Result};
use iceberg::spec::{
    NestedField, NullOrder, PrimitiveType, Schema, SortDirection, Transform, Type,
};
use iceberg_txn::Table;
use iceberg_txn::{is_history_property, is_secret, write_default};
use uuid::Uuid;

use crate::error::External;
use crate::session::SqlDialect;

/// The keywords that are quoted when they are used as names. Others parse without quotes.
const RESERVED: [&str; 7] = ["PRIMARY", "CONSTRAINT", "FOREIGN", "IF", "COLUMN", "TABLE", "SELECT"];

/// The table's properties and its format version, with secrets redacted.
pub(super) fn properties(table: &Table) -> BTreeMap<String, String> {
    let shown = table.metadata().properties().iter().map(|(key, value)| {
        (key.clone(), if is_secret(key, value) { "(redacted)".to_owned() } else { value.clone() })
    });
    let version = (table.metadata().format_version() as u8).to_string();
    shown.chain([("format-version".to_owned(), version)]).collect()
}

/// A CREATE TABLE, followed by ALTER TABLE for the sort order and the identifier fields, which it
/// cannot express.
pub(super) fn statements(
    name: &ResolvedTableReference,
    table: &Table,
    dialect: SqlDialect,
) -> Result<String> {
    let text = |value: &str| string(value, dialect);
    let name = [&name.catalog, &name.schema, &name.table].map(|part| quoted(part)).join(".");
    let (metadata, schema) = (table.metadata(), table.schema());
    let columns = schema.as_struct().fields().iter().map(|field| {
        Ok(format!(
            "  {} {}{}",
            quoted(&field.name),
            declaration(field, dialect),
            default(field, dialect)?
        ))
    });
    let columns = columns.collect::<Result<Vec<_>>>()?.join(",\n");
    let mut sql = format!("CREATE TABLE {name} (\n{columns})\nUSING iceberg");
    let fields = metadata.default_partition_spec().fields().iter();
    let fields = fields.filter(|field| field.transform != Transform::Void);
    let terms = Vec::from_iter(fields.map(|field| term(schema, field.transform, field.source_id)));
    if !terms.is_empty() {
        sql += &format!("\nPARTITIONED BY ({})", terms.join(", "));
    }
    // Omit the properties that describe this table's history, which a new table would not share.
    let mut properties = properties(table);
    properties.retain(|key, _| !is_history_property(key));
    let pairs =
        properties.into_iter().map(|(key, value)| format!("  {} = {}", text(&key), text(&value)));
    sql += &format!("\nLOCATION {}", text(metadata.location()));
    sql += &format!("\nTBLPROPERTIES (\n{})", Vec::from_iter(pairs).join(",\n"));

    let order = metadata.default_sort_order().fields.iter().map(|field| {
        let direction = if field.direction == SortDirection::Ascending { "ASC" } else { "DESC" };
        let nulls = if field.null_order == NullOrder::First { "FIRST" } else { "LAST" };
        format!("{} {direction} NULLS {nulls}", term(schema, field.transform, field.source_id))
    });
    let mut keys = Vec::from_iter(schema.identifier_field_ids());
    keys.sort_unstable();
    let keys = keys.into_iter().map(|id| term(schema, Transform::Identity, id));
    for (action, items) in [
        ("WRITE LOCALLY ORDERED BY", Vec::from_iter(order)),
        ("SET IDENTIFIER FIELDS", keys.collect()),
    ] {
        if !items.is_empty() {
            sql += &format!(";\nALTER TABLE {name} {action} {}", items.join(", "));
        }
    }
    Ok(sql)
}

fn declaration(field: &NestedField, dialect: SqlDialect) -> String {
    let comment = field
        .doc
        .as_ref()
        .map_or(String::new(), |doc| format!(" COMMENT {}", string(doc, dialect)));
    let nullability = if field.required { " NOT NULL" } else { "" };
    format!("{}{nullability}{comment}", type_name(&field.field_type, dialect))
}

fn default(field: &NestedField, dialect: SqlDialect) -> Result<String> {
    let (Some(_), Some(of)) = (&field.write_default, field.field_type.as_primitive_type()) else {
        return Ok(String::new());
    };
    let array = write_default(field).external()?;
    let value = array_value_to_string(&array, 0)?;
    let value = match of {
        PrimitiveType::Boolean | PrimitiveType::Int | PrimitiveType::Long => value,
        PrimitiveType::Binary | PrimitiveType::Fixed(_) => format!("X'{value}'"),
        PrimitiveType::Uuid => {
            let uuid = Uuid::from_slice(array.as_fixed_size_binary().value(0));
            string(&uuid.map_or(value, |uuid| uuid.to_string()), dialect)
        }
        _ => string(&value, dialect),
    };
    Ok(format!(" DEFAULT {value}"))
}

fn type_name(of: &Type, dialect: SqlDialect) -> String {
    match of {
        Type::Struct(of) => {
            let member = |field: &NestedField| {
                format!("{}: {}", quoted(&field.name), declaration(field, dialect))
            };
            format!(
                "STRUCT<{}>",
                Vec::from_iter(of.fields().iter().map(|it| member(it))).join(", ")
            )
        }
        Type::List(of) => format!("ARRAY<{}>", type_name(&of.element_field.field_type, dialect)),
        Type::Map(of) => {
            let [key, value] =
                [&of.key_field, &of.value_field].map(|it| type_name(&it.field_type, dialect));
            format!("MAP<{key}, {value}>")
        }
        Type::Primitive(PrimitiveType::Long) => "BIGINT".into(),
        Type::Primitive(PrimitiveType::Timestamp) => "TIMESTAMP_NTZ".into(),
        Type::Primitive(PrimitiveType::Timestamptz) => "TIMESTAMP_LTZ".into(),
        Type::Primitive(PrimitiveType::Fixed(length)) => format!("FIXED({length})"),
        other => crate::expr::types::describe(other).to_uppercase(),
    }
}

pub(super) fn term(schema: &Schema, transform: Transform, source_id: i32) -> String {
    let name = schema.name_by_field_id(source_id).unwrap_or_default();
    let source = match schema.as_struct().field_by_id(source_id) {
        Some(_) => quoted(name),
        None => Vec::from_iter(name.split('.').map(quoted)).join("."),
    };
    match transform {
        Transform::Identity => source,
        Transform::Bucket(count) => format!("bucket({count}, {source})"),
        Transform::Truncate(width) => format!("truncate({width}, {source})"),
        other => format!("{other}s({source})"),
    }
}

fn quoted(name: &str) -> String {
    let is_plain = name.starts_with(|first: char| first.is_ascii_lowercase() || first == '_')
        && name.chars().all(|it| matches!(it, 'a'..='z' | '0'..='9' | '_'))
        && !RESERVED.iter().any(|word| word.eq_ignore_ascii_case(name));
    if is_plain { name.to_owned() } else { format!("`{}`", name.replace('`', "``")) }
}

fn string(value: &str, dialect: SqlDialect) -> String {
    let value = match dialect {
        SqlDialect::DataFusion => value.replace('\'', "''"),
        SqlDialect::Spark => value.replace('\\', r"\\").replace('\'', r"\'").replace("${", r"$\{"),
    };
    format!("'{value}'")
}
