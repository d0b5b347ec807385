//! Finds the files that snapshots need.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use iceberg::spec::{DataContentType, SnapshotRef};

use super::FileKind;
use crate::error::{Context, Result};
use crate::refs::Head;
use crate::storage::Place;
use crate::table::Table;
use object_store::path::Path as Key;

/// Files by their real paths, so that two spellings of one location are equal.
#[derive(Default)]
pub(super) struct Reach {
    pub(super) files: HashMap<Place, FileKind>,
    /// Of the objects, whose bucket or cluster may go by another name in a listing.
    keys: HashSet<Key>,
    /// Of files that are not where the metadata says, and may be misspelled there.
    lost_names: HashSet<OsString>,
    seen: HashSet<String>,
}

impl Reach {
    pub(super) fn has(&self, real: &Place) -> bool {
        self.files.contains_key(real)
            || matches!(real, Place::Object(object) if self.keys.contains(&object.key))
            || real.name().is_some_and(|name| self.lost_names.contains(name))
    }

    /// Returns whether the location is new.
    pub(super) fn add(&mut self, location: &str, kind: FileKind) -> Result<bool> {
        if !self.seen.insert(location.to_owned()) {
            return Ok(false);
        }
        let path = match Place::of(location)? {
            Place::File(path) => path,
            Place::Object(object) => {
                self.keys.insert(object.key.clone());
                self.files.insert(Place::Object(object), kind);
                return Ok(true);
            }
        };
        match real(&path) {
            Ok(real) => drop(self.files.insert(Place::File(real), kind)),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                self.lost_names.extend(path.file_name().map(Into::into));
            }
            Err(error) => return Err(error).within(location),
        }
        Ok(true)
    }

    /// Adds what the links among the files point at. Only for files that are to be kept.
    pub(super) fn follow_links(&mut self) {
        let targets = self.files.iter().filter_map(|(place, kind)| match place {
            Place::File(path) if path.is_symlink() => {
                Some((Place::File(path.canonicalize().ok()?), *kind))
            }
            _ => None,
        });
        self.files.extend(Vec::from_iter(targets));
    }

    pub(super) async fn add_snapshots(
        &mut self,
        table: &Table,
        snapshots: Vec<SnapshotRef>,
    ) -> Result<()> {
        let metadata = table.metadata();
        for snapshot in snapshots {
            let id = snapshot.snapshot_id();
            let statistics = metadata.statistics_for_snapshot(id).map(|it| &it.statistics_path);
            let partitions = metadata.partition_statistics_for_snapshot(id);
            for location in statistics.into_iter().chain(partitions.map(|it| &it.statistics_path)) {
                self.add(location, FileKind::Statistics)?;
            }
            if !self.add(snapshot.manifest_list(), FileKind::ManifestList)? {
                continue;
            }
            // In its own schema, and with a cache of manifests that goes with it.
            let then = table.with_head(Head::Snapshot(id));
            let mut unread = Vec::new();
            for manifest in then.current_manifests().await? {
                if self.add(&manifest.manifest_path, FileKind::Manifest)? {
                    unread.push(manifest);
                }
            }
            for entry in then.entries(unread).await?.iter().filter(|entry| entry.is_live()) {
                let kind = match entry.file.content_type() {
                    DataContentType::Data => FileKind::Data,
                    DataContentType::PositionDeletes => FileKind::PositionDeletes,
                    DataContentType::EqualityDeletes => FileKind::EqualityDeletes,
                };
                self.add(entry.path(), kind)?;
            }
        }
        Ok(())
    }

    /// Adds all that the table's metadata names.
    pub(super) async fn add_table(&mut self, table: &Table) -> Result<()> {
        let metadata = table.metadata();
        let logged = metadata.metadata_log().iter().map(|entry| entry.metadata_file.as_str());
        for location in logged.chain(table.metadata_location()) {
            self.add(location, FileKind::Metadata)?;
        }
        let statistics = metadata.statistics_iter().map(|it| &it.statistics_path);
        let partitions = metadata.partition_statistics_iter().map(|it| &it.statistics_path);
        for location in statistics.chain(partitions) {
            self.add(location, FileKind::Statistics)?;
        }
        self.add_snapshots(table, metadata.snapshots().cloned().collect()).await?;
        self.follow_links();
        Ok(())
    }
}

/// With the links among its directories resolved.
fn real(path: &Path) -> std::io::Result<PathBuf> {
    path.symlink_metadata()?;
    match path.parent().zip(path.file_name()) {
        Some((directory, name)) => Ok(directory.canonicalize()?.join(name)),
        None => path.canonicalize(),
    }
}
