//! The result of an expiry or an orphan sweep, and the deletion of its files.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::io::storage::Place;
use crate::table::Table;

/// What a file was to its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum FileKind {
    /// A data file.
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
    /// A file that no metadata names.
    Orphan,
}

/// Files that were deleted, or in a dry run would have been.
#[derive(Debug, Default)]
pub struct Garbage {
    pub(super) files: BTreeMap<Place, FileKind>,
    pub(super) has_committed: bool,
}

impl Garbage {
    /// The location and kind of each file, sorted by location.
    pub fn files(&self) -> impl Iterator<Item = (String, FileKind)> {
        self.files.iter().map(|(place, kind)| (location_of(place), *kind))
    }

    /// Whether the table was changed by a commit before the files were deleted.
    pub fn has_committed(&self) -> bool {
        self.has_committed
    }

    /// Deletes the files, unless this is a dry run. Tries them all before reporting the first
    /// failure.
    pub(super) async fn delete_unless(self, dry_run: bool, table: &Table) -> Result<Self> {
        let storage = table.storage.clone();
        let delete = move || {
            let places = self.files.keys().filter(|_| !dry_run);
            storage.remove(places.flat_map(|it| [it.clone()].into_iter().chain(checksum(it))))?;
            Ok(self)
        };
        tokio::task::spawn_blocking(delete).await?
    }
}

pub(super) fn location_of(place: &Place) -> String {
    match place {
        Place::File(_) => format!("file:{place}"),
        Place::Object(_) => place.to_string(),
    }
}

/// The `.crc` file that Hadoop writes beside each local file.
fn checksum(place: &Place) -> Option<Place> {
    let Place::File(path) = place else { return None };
    Some(Place::File(path.with_file_name(format!(".{}.crc", path.file_name()?.display()))))
}
