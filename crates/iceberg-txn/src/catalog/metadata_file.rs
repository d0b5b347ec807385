//! Reads and writes table metadata files, for catalogs that store only their location.

use std::io::{BufReader, Write};
use std::sync::Arc;

use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use iceberg::spec::{FormatVersion, TableMetadata};
use iceberg::{TableIdent, TableUpdate};
use serde_json::Value as Json;

use super::identity::CatalogStamp;
use super::refusal::{concurrent_commit, exists, not_found};
use super::{Outcome, TableChange, parsed};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::format::metadata_json;
use crate::io::staged::StagedFiles;
use crate::io::storage::{Place, Storage};
use crate::spec::file_names::name_in;
use crate::spec::refs::Refs;
use crate::table::Table;
use crate::table::directories::Directories;

const GZIP: &[u8] = &[0x1f, 0x8b];

/// A parsed metadata file. The JSON is kept so that a commit preserves the keys that the `iceberg`
/// crate drops.
pub(crate) struct MetadataFile {
    location: String,
    pub(crate) metadata: TableMetadata,
    json: Arc<Json>,
}

/// A metadata file that has been written, and that the catalog does not point at yet.
pub(super) struct NextVersion {
    pub(super) table: Table,
    /// The location that the catalog must still hold for the commit to succeed. `None` for a new
    /// table.
    pub(super) previous: Option<String>,
    /// Metadata files to delete after the commit, under
    /// `write.metadata.delete-after-commit.enabled`.
    pub(super) expired: Vec<String>,
}

impl NextVersion {
    /// The version for registering a table, whose metadata file already exists.
    pub(super) fn first(table: Table) -> Self {
        Self { table, previous: None, expired: Vec::new() }
    }

    /// Whether the commit only requires the table to be as it was.
    pub(super) fn is_check(&self) -> bool {
        self.previous.as_deref() == self.table.metadata_location()
    }
}

/// Finishes a successful commit by deleting expired metadata files. A failure is only logged.
pub(super) async fn committed(versions: Vec<NextVersion>) -> Outcome {
    for NextVersion { table, expired, .. } in versions.iter().filter(|it| !it.expired.is_empty()) {
        let (table, expired) = (table.clone(), expired.clone());
        let removal = tokio::task::spawn_blocking(move || remove_old_versions(&table, &expired));
        if let Err(error) = removal.await.map_err(Error::from).flatten() {
            log::warn!("cannot delete an old metadata file: {error}");
        }
    }
    Outcome::Committed(versions.into_iter().map(|version| version.table).collect())
}

/// Deletes only files in the table's own directories: the metadata log of a cloned or registered
/// table may name another table's files.
fn remove_old_versions(table: &Table, locations: &[String]) -> Result<()> {
    if table.check_may_delete().is_err() {
        return Ok(());
    }
    let directories = Directories::of(table)?;
    let is_own = |place: &Place| place.clone().real().is_ok_and(|it| directories.contain(&it));
    table.storage.remove(locations.iter().filter_map(|it| Place::of(it).ok()).filter(is_own))
}

impl Table {
    /// Reads a metadata file, for implementations of [`Catalog`](super::Catalog).
    pub async fn load(ident: &TableIdent, metadata_file: &str, storage: &Storage) -> Result<Self> {
        MetadataFile::load(storage, ident, metadata_file).await.within(ident)
    }
}

impl MetadataFile {
    pub(crate) async fn read(storage: &Storage, location: String) -> Result<Self> {
        let bytes = storage.read(&location).await?;
        if let Some((metadata, json)) = parsed::get(&bytes) {
            return Ok(Self { location, metadata, json });
        }
        let file = Self::parse(decode(&bytes).within(&location)?, location)?;
        // The size of a compressed file says too little about what it takes once it is parsed.
        if !bytes.starts_with(GZIP) {
            parsed::add(bytes, &file.metadata, &file.json);
        }
        Ok(file)
    }

    /// Reads the file as a version of the table `ident`.
    pub(crate) async fn load(
        storage: &Storage,
        ident: &TableIdent,
        location: &str,
    ) -> Result<Table> {
        Self::read(storage, location.to_owned()).await?.into_table(ident, storage)
    }

    pub(crate) async fn read_json(storage: &Storage, location: &str) -> Result<Json> {
        decode(&storage.read(location).await?).within(location)
    }

    pub(crate) fn parse(json: Json, location: String) -> Result<Self> {
        let metadata = metadata_json::parse(&json).within(&location)?;
        Ok(Self { metadata, json: Arc::new(json), location })
    }

    pub(crate) fn into_table(self, ident: &TableIdent, storage: &Storage) -> Result<Table> {
        let refs = Refs::of(&self.json, &self.metadata).within(&self.location)?;
        let location = Some(self.location);
        Ok(Table::with_refs(ident.clone(), self.metadata, refs, location, storage.clone()))
    }
}

fn decode(file: &[u8]) -> serde_json::Result<Json> {
    if file.starts_with(GZIP) {
        serde_json::from_reader(BufReader::new(GzDecoder::new(file)))
    } else {
        serde_json::from_slice(file)
    }
}

/// Checks the requirements of `change` against the `current` metadata, applies its updates, and
/// writes the next metadata file. A change without updates writes nothing.
pub(super) async fn write_next(
    storage: &Storage,
    stamp: CatalogStamp,
    files: &Arc<StagedFiles>,
    current: Option<MetadataFile>,
    change: &TableChange,
) -> Result<NextVersion> {
    if current.is_some() && change.initial.is_some() {
        return Err(exists(&change.ident));
    }
    // A stale sequence number shows as an update that does not apply.
    let conflict = |error: iceberg::Error| Error::conflict(error.message());
    for requirement in &change.requirements {
        requirement.check(current.as_ref().map(|file| &file.metadata)).map_err(conflict)?;
    }
    let location = current.as_ref().map(|file| file.location.clone());
    if change.based_on.is_some() && change.based_on != location {
        return Err(concurrent_commit());
    }
    let (base, previous, json) = match (current, &change.initial) {
        (Some(file), _) if change.updates.is_empty() => {
            let table = file.into_table(&change.ident, storage)?;
            return Ok(NextVersion { table, previous: location, expired: Vec::new() });
        }
        (Some(file), _) => (file.metadata, Some(file.location), parsed::take(file.json)),
        (None, Some(initial)) => (initial.clone(), None, Json::Null),
        (None, None) => return Err(not_found(&change.ident)),
    };
    // The `iceberg` crate does not check the sequence number of a snapshot that has no parent.
    let is_stale = |update: &TableUpdate| matches!(update, TableUpdate::AddSnapshot { snapshot } if snapshot.sequence_number() <= base.last_sequence_number());
    if base.format_version() > FormatVersion::V1 && change.updates.iter().any(is_stale) {
        return Err(concurrent_commit());
    }
    let refs = Refs::of(&json, &base)?.after(&change.updates);
    let was_v1 = base.format_version() == FormatVersion::V1;
    let mut built =
        crate::spec::metadata_updates::change(base, previous.clone(), &change.updates, change.time)
            .map_err(|error| error.with_kind(ErrorKind::Conflict))?;
    let json = metadata_json::serialize(&built.metadata, &refs, json)?;
    if was_v1 && built.metadata.format_version() > FormatVersion::V1 {
        // Parse again: the `iceberg` crate keeps tags and branches only from format version 2 on.
        built.metadata = metadata_json::parse(&json)?;
    }
    let mut bytes = serde_json::to_vec(&json)?;

    let unsaved =
        Table::with_refs(change.ident.clone(), built.metadata, refs, None, storage.clone());
    let properties = unsaved.properties();
    let gzip = properties.or("write.metadata.compression-codec", String::new())? == "gzip";
    let clean =
        properties.or("write.metadata.delete-after-commit.enabled", unsaved.has_auto_upkeep()?)?;
    if gzip {
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(&bytes)?;
        bytes = encoder.finish()?;
    } else if !was_v1 && previous.is_some() && change.updates.iter().all(is_of_snapshots) {
        // Otherwise parsing may change it: it renames list elements, and drops version 1's refs.
        debug_assert_eq!(&metadata_json::parse(&json)?, unsaved.metadata());
        parsed::add(bytes.clone().into(), unsaved.metadata(), &Arc::new(json));
    }
    let version = previous.as_deref().and_then(version_of).map_or(0, |version| version + 1);
    let suffix = if gzip { ".gz" } else { "" };
    let location = format!(
        "{}/{version:05}-{}{suffix}.metadata.json",
        unsaved.directory("metadata"),
        stamp.new_uuid()
    );
    files.put(&location, bytes).await?;
    Ok(NextVersion {
        table: unsaved.saved_at(location),
        previous,
        expired: built
            .expired_metadata_logs
            .into_iter()
            .filter(|_| clean)
            .map(|entry| entry.metadata_file)
            .collect(),
    })
}

fn is_of_snapshots(update: &TableUpdate) -> bool {
    matches!(update, TableUpdate::AddSnapshot { .. } | TableUpdate::SetSnapshotRef { .. })
}

fn version_of(location: &str) -> Option<u64> {
    name_in(location).split_once('-')?.0.parse::<u32>().ok().map(Into::into)
}
