//! Builds and stages the first metadata of a new table.

use std::collections::HashMap;

use iceberg::spec::{TableMetadata, TableMetadataBuilder};
use iceberg::{TableCreation, TableIdent};

use super::{Catalog, placement};
use crate::error::{Error, Result};
use crate::io::settings::Settings;
use crate::io::storage::{Place, Storage};
use crate::spec::properties::take_format_version;
use crate::table::Table;

/// Builds a new table's metadata, applying the `table-default.*` and `table-override.*` properties
/// in the catalog's `settings`.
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

/// Stages a new table. Unless `creation` has a location, the table goes in `home`, or in a new
/// directory if that is taken.
pub(super) async fn stage(
    catalog: &dyn Catalog,
    ident: TableIdent,
    creation: TableCreation,
    home: Option<String>,
    settings: &Settings,
    storage: Storage,
) -> Result<Table> {
    let chosen = creation.location.clone();
    let location = match (&chosen, home) {
        (Some(chosen), _) => Place::of(chosen).map(|_| chosen.clone())?,
        (None, Some(home)) => {
            placement::free_location(&storage, &home, ident.namespace.len()).await?
        }
        (None, None) => {
            let message = format!("{ident} needs a location, or its catalog a warehouse");
            return Err(Error::invalid(message));
        }
    };
    let table = Table::new(ident, metadata(creation, location, settings)?, None, storage)?;
    if let Some(location) = chosen {
        placement::check_location(catalog, &table, &location).await?;
    }
    placement::check_write_paths(catalog, &table, None).await.map(|()| table)
}

impl Table {
    /// Does the work of [`Catalog::stage_table`], for implementations of that trait.
    ///
    /// `home` is the table's usual directory. `properties` are those of the catalog, for its
    /// `table-default.*` and `table-override.*`.
    pub async fn stage(
        catalog: &dyn Catalog,
        ident: TableIdent,
        creation: TableCreation,
        home: String,
        properties: &HashMap<String, String>,
        storage: Storage,
    ) -> Result<Self> {
        super::refusal::check_name(&ident)?;
        super::letter_case::check_table(catalog, &ident, None).await?;
        stage(catalog, ident, creation, Some(home), &properties.iter().collect(), storage).await
    }
}

/// The catalog's `warehouse` as a location. It may be given as a relative path.
pub(super) fn warehouse(settings: &Settings) -> Result<Option<String>> {
    let Some(text) = settings.text("warehouse") else { return Ok(None) };
    let location = if text.contains(":/") {
        text.to_owned()
    } else {
        format!("file://{}", std::path::absolute(text)?.display())
    };
    Ok(Some(location.trim_end_matches('/').to_owned()))
}
