//! The first metadata of a table.

use std::collections::HashMap;

use iceberg::spec::{TableMetadata, TableMetadataBuilder};
use iceberg::{TableCreation, TableIdent};

use crate::error::{Error, Result};
use crate::properties::take_format_version;
use crate::settings::Settings;
use crate::storage::{Place, Storage};
use crate::table::Table;

/// `settings` are the catalog's.
pub(super) fn metadata(
    mut creation: TableCreation,
    location: String,
    settings: &Settings,
) -> Result<TableMetadata> {
    let owned = |(key, value): (&str, &str)| (key.to_owned(), value.to_owned());
    let mut properties = HashMap::from([owned(("write.parquet.compression-codec", "zstd"))]);
    properties.extend(settings.under("table-default.").map(owned));
    properties.extend(creation.properties);
    properties.extend(settings.under("table-override.").map(owned));
    creation.format_version =
        take_format_version(&mut properties)?.unwrap_or(creation.format_version);
    (creation.properties, creation.location) = (properties, Some(location));
    Ok(TableMetadataBuilder::from_table_creation(creation)?.build()?.metadata)
}

/// The table goes to `home` unless it has a location of its own.
pub(super) fn stage(
    ident: TableIdent,
    creation: TableCreation,
    home: Option<String>,
    settings: &Settings,
    storage: &Storage,
) -> Result<Table> {
    let homeless =
        || Error::invalid(format!("{ident} needs a location, or its catalog a warehouse"));
    let location = creation.location.clone().or(home).ok_or_else(homeless)?;
    Place::of(&location)?;
    Table::new(ident, metadata(creation, location, settings)?, None, storage.clone())
}

/// The catalog's `warehouse` as a location. It may be given as a relative path.
pub(super) fn warehouse(settings: &Settings) -> Result<Option<String>> {
    let Some(text) = settings.text("warehouse") else { return Ok(None) };
    let location = match text.contains(":/") {
        true => text.to_owned(),
        false => format!("file://{}", std::path::absolute(text)?.display()),
    };
    Ok(Some(location.trim_end_matches('/').to_owned()))
}
