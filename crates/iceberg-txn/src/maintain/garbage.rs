//! Files that nothing needs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result};
use crate::storage::Storage;
use crate::table::Table;

/// What a file was to its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum FileKind {
    /// Rows.
    Data,
    /// Position deletes or deletion vectors.
    PositionDeletes,
    /// Equality deletes.
    EqualityDeletes,
    /// A manifest.
    Manifest,
    /// A manifest list.
    ManifestList,
    /// Table or partition statistics.
    Statistics,
    /// An earlier version of the table's metadata.
    Metadata,
    /// No metadata names it.
    Orphan,
}

/// Files that were deleted, or in a dry run would have been.
#[derive(Debug, Default)]
pub struct Garbage(pub(super) BTreeMap<PathBuf, FileKind>);

impl Garbage {
    /// Their locations, in order.
    pub fn files(&self) -> impl Iterator<Item = (String, FileKind)> {
        self.0.iter().map(|(path, kind)| (format!("file:{}", path.display()), *kind))
    }

    /// Tries them all, and then reports the first that failed.
    pub(super) async fn delete_unless(self, dry_run: bool, table: &Table) -> Result<Self> {
        let storage = table.storage.clone();
        let delete = move || {
            let paths = self.0.keys().filter(|_| !dry_run);
            let results = Vec::from_iter(paths.map(|it| remove(&storage, it)));
            results.into_iter().collect::<Result<()>>().map(|()| self)
        };
        tokio::task::spawn_blocking(delete).await?
    }
}

fn remove(storage: &Storage, path: &Path) -> Result<()> {
    // Hadoop keeps a checksum beside each local file.
    let checksum = path.file_name().map(|name| format!(".{}.crc", name.display()));
    for path in [path.to_owned()].into_iter().chain(checksum.map(|it| path.with_file_name(it))) {
        storage.remove(&path).within(format!("cannot delete {}", path.display()))?;
    }
    Ok(())
}

/// Other tables may use the files of one that says so.
pub(super) fn check_enabled(table: &Table) -> Result<()> {
    match table.properties().or("gc.enabled", true)? {
        true => Ok(()),
        false => Err(Error::invalid("gc.enabled is false, so no file may be deleted")),
    }
}
