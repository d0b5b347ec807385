//! Applies changes to table metadata.
//!
//! In format v1 a dropped partition field stays, as a void transform with the name of its column.
//! The `iceberg` crate's builder refuses that, so such a field has another name while it runs.

use iceberg::spec::{TableMetadata, TableMetadataBuildResult, TableMetadataBuilder, Transform};

use crate::error::Result;

const DISGUISE: &str = "\0";

/// `previous` is the metadata file to add to the log, if any.
pub(crate) fn change(
    metadata: TableMetadata,
    previous: Option<String>,
    apply: impl FnOnce(TableMetadataBuilder) -> Result<TableMetadataBuilder>,
) -> Result<TableMetadataBuildResult> {
    if metadata
        .default_partition_spec()
        .fields()
        .iter()
        .all(|field| field.transform != Transform::Void)
    {
        return Ok(apply(metadata.into_builder(previous))?.build()?);
    }
    let disguised = rename_void_fields(&metadata, |name| format!("{DISGUISE}{name}"))?;
    let mut built = apply(disguised.into_builder(previous))?.build()?;
    built.metadata = rename_void_fields(&built.metadata, |name| {
        name.strip_prefix(DISGUISE).unwrap_or(name).to_owned()
    })?;
    Ok(built)
}

fn rename_void_fields(
    metadata: &TableMetadata,
    rename: impl Fn(&str) -> String,
) -> Result<TableMetadata> {
    let mut json = serde_json::to_value(metadata)?;
    let specs = json["partition-specs"].as_array_mut().into_iter().flatten();
    for field in specs.filter_map(|spec| spec["fields"].as_array_mut()).flatten() {
        if field["transform"] == "void" {
            field["name"] = rename(field["name"].as_str().unwrap_or_default()).into();
        }
    }
    Ok(serde_json::from_value(json)?)
}
