//! The JSON of the REST protocol that creates a table or commits to one.

use iceberg::TableUpdate;
use iceberg::spec::{TableMetadata, TableMetadataBuilder};
use serde_json::{Value as Json, json};

use crate::catalog::TableChange;
use crate::error::Result;

/// Asks for a table like `metadata`, at `location` or else where the server likes.
pub(super) fn creation(
    name: &str,
    metadata: &TableMetadata,
    location: &str,
    is_staged: bool,
) -> Json {
    let mut properties = metadata.properties().clone();
    properties.insert("format-version".into(), (metadata.format_version() as u8).to_string());
    let mut body = json!({
        "name": name,
        "schema": metadata.current_schema(),
        "partition-spec": metadata.default_partition_spec(),
        "write-order": metadata.default_sort_order(),
        "stage-create": is_staged,
        "properties": properties,
    });
    if !location.is_empty() {
        body["location"] = location.into();
    }
    body
}

/// The `CommitTableRequest` for one table. Only the last of `changes` has updates; the others are
/// reads of other branches.
pub(super) fn commit(changes: &[&TableChange]) -> Result<Json> {
    let mut requirements = Vec::new();
    let mut updates = Vec::new();
    for change in changes {
        for requirement in &change.requirements {
            if !requirements.contains(&requirement) {
                requirements.push(requirement);
            }
        }
        updates.extend(change.initial.iter().flat_map(initial_updates));
        for update in &change.updates {
            match update {
                // Java before 1.10 accepts only one snapshot id per update.
                TableUpdate::RemoveSnapshots { snapshot_ids } => {
                    let remove = |id| json!({"action": "remove-snapshots", "snapshot-ids": [id]});
                    updates.extend(snapshot_ids.iter().map(remove));
                }
                other => updates.push(serde_json::to_value(other)?),
            }
        }
    }
    let ident = changes.first().map(|change| &change.ident);
    Ok(json!({"identifier": ident, "requirements": requirements, "updates": updates}))
}

/// The updates that build a staged table from nothing, since the server keeps no record of it.
fn initial_updates(metadata: &TableMetadata) -> [Json; 10] {
    let last = TableMetadataBuilder::LAST_ADDED;
    let (schema, last_column) = (metadata.current_schema(), metadata.last_column_id());
    [
        json!({"action": "assign-uuid", "uuid": metadata.uuid()}),
        json!({"action": "upgrade-format-version", "format-version": metadata.format_version()}),
        json!({"action": "add-schema", "schema": schema, "last-column-id": last_column}),
        json!({"action": "set-current-schema", "schema-id": last}),
        json!({"action": "add-spec", "spec": metadata.default_partition_spec()}),
        json!({"action": "set-default-spec", "spec-id": last}),
        json!({"action": "add-sort-order", "sort-order": metadata.default_sort_order()}),
        json!({"action": "set-default-sort-order", "sort-order-id": last}),
        json!({"action": "set-location", "location": metadata.location()}),
        json!({"action": "set-properties", "updates": metadata.properties()}),
    ]
}
