//! Collects the files that are reachable from a table's snapshots and metadata.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use futures::{StreamExt, stream};
use iceberg::spec::{DataContentType, SnapshotRef};

use super::FileKind;
use super::claims::as_stored;
use crate::error::{Context, Result};
use crate::io::storage::Place;
use crate::spec::refs::Head;
use crate::table::CONCURRENT_READS;
use crate::table::Table;
use object_store::path::Path as Key;

/// What the metadata says about a file that it names.
#[derive(Clone, Copy)]
pub(super) struct FileInfo {
    pub(super) kind: FileKind,
    /// The size in its manifest entry, or 0 for a file that no manifest lists.
    pub(super) size: u64,
}

/// A set of reachable files, keyed by real path so that two spellings of a location are equal.
#[derive(Default)]
pub(super) struct ReachableFiles {
    pub(super) files: HashMap<Place, FileInfo>,
    /// The keys of objects, without their bucket or cluster, which a listing may name differently.
    keys: HashSet<Key>,
    /// The names of local files that are not where the metadata says. The path may be misspelled
    /// there, so any file of that name counts as reachable.
    lost_names: HashSet<String>,
    seen: HashSet<String>,
    /// Whether to skip missing manifests, which an old version of a table may have.
    allows_gaps: bool,
}

impl ReachableFiles {
    /// An empty set for tables other than the one under maintenance. It tolerates missing
    /// manifests.
    pub(super) fn of_others() -> Self {
        Self { allows_gaps: true, ..Self::default() }
    }

    pub(super) async fn of_other(table: &Table) -> Result<Self> {
        let mut this = Self::of_others();
        this.add_version(table).await.map(|()| this)
    }

    pub(super) fn has(&self, real: &Place) -> bool {
        self.files.contains_key(real)
            || matches!(real, Place::Object(object) if self.keys.contains(&object.key))
            || self.lost_names.contains(real.name())
    }

    /// Returns whether the location is new.
    pub(super) fn add(&mut self, location: &str, kind: FileKind) -> Result<bool> {
        self.add_named(location, FileInfo { kind, size: 0 })
    }

    fn add_named(&mut self, location: &str, named: FileInfo) -> Result<bool> {
        if !self.seen.insert(location.to_owned()) {
            return Ok(false);
        }
        let path = match Place::of(location)? {
            Place::File(path) => path,
            Place::Object(object) => {
                self.keys.insert(object.key.clone());
                self.files.insert(Place::Object(object), named);
                return Ok(true);
            }
        };
        match real(&path) {
            Ok(real) => drop(self.files.insert(Place::File(real), named)),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                self.lost_names.insert(Place::File(path).name().to_owned());
            }
            Err(error) => return Err(error).within(location),
        }
        Ok(true)
    }

    /// Adds the targets of symbolic links. Use it only on a set of files to keep, never on files to
    /// delete.
    fn follow_links(&mut self) {
        let targets = self.files.iter().filter_map(|(place, named)| match place {
            Place::File(path) if path.is_symlink() => {
                Some((Place::File(path.canonicalize().ok()?), *named))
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
            // Read the snapshot with its own schema, and a manifest cache for that schema.
            let then = table.with_head(Head::Snapshot(id));
            let mut unread = Vec::new();
            for manifest in self.or_empty_if_missing(then.current_manifests().await)? {
                if self.add(&manifest.manifest_path, FileKind::Manifest)? {
                    unread.push(manifest);
                }
            }
            let reads = stream::iter(unread).map(|manifest| then.entries(vec![manifest]));
            let mut reads = reads.buffer_unordered(CONCURRENT_READS).boxed();
            while let Some(entries) = reads.next().await {
                for entry in
                    self.or_empty_if_missing(entries)?.iter().filter(|entry| entry.is_live())
                {
                    let kind = match entry.file.content_type() {
                        DataContentType::Data => FileKind::Data,
                        DataContentType::PositionDeletes => FileKind::PositionDeletes,
                        DataContentType::EqualityDeletes => FileKind::EqualityDeletes,
                    };
                    let size = entry.file.file_size_in_bytes();
                    self.add_named(entry.path(), FileInfo { kind, size })?;
                }
            }
        }
        Ok(())
    }

    fn or_empty_if_missing<T>(&self, read: Result<Vec<T>>) -> Result<Vec<T>> {
        match read {
            Err(error) if self.allows_gaps && error.is_missing_file() => Ok(Vec::new()),
            other => other,
        }
    }

    /// Adds all that the table's metadata names, both as its catalog gave it and as it is stored.
    pub(super) async fn add_table(&mut self, table: &Table) -> Result<()> {
        self.add_version(table).await?;
        self.add_version(&as_stored(table).await?).await
    }

    /// Adds the table's metadata file, and those in its log.
    pub(super) fn add_logs(&mut self, table: &Table) -> Result<()> {
        let logged = table.metadata().metadata_log().iter().map(|it| it.metadata_file.as_str());
        let mut locations = logged.chain(table.metadata_location());
        locations.try_for_each(|location| self.add(location, FileKind::Metadata).map(drop))
    }

    /// Adds every file that one version of a table's metadata reaches.
    pub(super) async fn add_version(&mut self, table: &Table) -> Result<()> {
        self.add_logs(table)?;
        self.add_statistics(table)?;
        self.add_snapshots(table, table.metadata().snapshots().cloned().collect()).await?;
        self.follow_links();
        Ok(())
    }

    pub(super) fn add_statistics(&mut self, table: &Table) -> Result<()> {
        let metadata = table.metadata();
        let statistics = metadata.statistics_iter().map(|it| &it.statistics_path);
        let partitions = metadata.partition_statistics_iter().map(|it| &it.statistics_path);
        for location in statistics.chain(partitions) {
            self.add(location, FileKind::Statistics)?;
        }
        Ok(())
    }
}

/// Resolves symbolic links in the directories of `path`, but not in its last component. Fails if
/// the file does not exist.
fn real(path: &Path) -> std::io::Result<PathBuf> {
    path.symlink_metadata()?;
    match path.parent().zip(path.file_name()) {
        Some((directory, name)) => Ok(directory.canonicalize()?.join(name)),
        None => path.canonicalize(),
    }
}
