//! Keeps `schema.name-mapping.default` in step with the schema, for files that are imported later.

use iceberg::spec::{NestedField, Schema};
use serde_json::{Value as Json, json};

use super::fields::{children, root};
use crate::error::Result;
use crate::table::Table;

const KEY: &str = "schema.name-mapping.default";

/// The property with the names that `new` adds, if the table has it.
pub(super) fn extended(table: &Table, new: &Schema) -> Result<Option<(String, String)>> {
    let Some(text) = table.properties().text(KEY) else { return Ok(None) };
    let mut mapping = serde_json::from_str(text).map_err(|_| table.properties().bad(KEY))?;
    extend(&mut mapping, &root(new), table.schema());
    Ok(Some((KEY.to_owned(), serde_json::to_string(&mapping)?)))
}

fn extend(mapping: &mut Vec<Json>, parent: &NestedField, old: &Schema) {
    for field in children(parent) {
        let name = Json::from(field.name.as_str());
        // Unlike in Java, a name stays with its first field: old files mean that one by it.
        let is_free = !mapping
            .iter()
            .filter_map(|item| item["names"].as_array())
            .flatten()
            .any(|n| *n == name);
        let is_new = old.field_by_id(field.id).is_none_or(|old| old.name != field.name);
        if is_new && !mapping.iter().any(|item| item["field-id"] == field.id) {
            mapping.push(json!({"field-id": field.id, "names": []}));
        }
        let Some(item) = mapping.iter_mut().find(|item| item["field-id"] == field.id) else {
            continue;
        };
        if let Some(names) = item["names"].as_array_mut().filter(|_| is_new && is_free) {
            names.push(name);
        }
        let mut inner = item["fields"].as_array().cloned().unwrap_or_default();
        extend(&mut inner, &field, old);
        if !inner.is_empty() {
            item["fields"] = inner.into();
        }
    }
}
