//! Removes the files that writers left in a table's directories, and that no metadata names.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use uuid::Uuid;

use super::authorship::left_by_writers;
use super::claims::{Claims, load_again};
use super::garbage::Garbage;
use super::reach::ReachableFiles;
use crate::catalog::Catalog;
use crate::error::{Context, Error, Result};
use crate::io::storage::{Listed, Place, Step};
use crate::spec::file_names::is_table_metadata;
use crate::table::Table;
use crate::table::directories::Directories;

pub(super) const DAY_MS: i64 = 24 * 3_600_000;

/// Deletes orphan files, like Spark's `remove_orphan_files`: files that a writer left in the
/// table's directories and that no metadata names.
///
/// Start from `Sweep::default()`, set the fields that you need, and call [`run`](Self::run).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Sweep {
    /// Delete only files modified before this time, in milliseconds since 1970. The default is
    /// three days ago. It must be at least a day ago, since a write in progress may need younger
    /// files.
    pub older_than: Option<i64>,
    /// The directory to search, within the table's location or its data or metadata path. The
    /// default is the table's location.
    pub location: Option<String>,
    /// The UUIDs of tables that have metadata files here and that no catalog uses any longer. Their
    /// files count as orphans, except those of this table's own history.
    pub abandoned: Vec<Uuid>,
    /// Whether only to list the files.
    pub dry_run: bool,
}

impl Sweep {
    /// Finds and deletes the orphans, sparing files that users or other tables put there. If
    /// metadata cannot be read, it deletes nothing.
    pub async fn run(&self, catalog: &dyn Catalog, table: &Table) -> Result<Garbage> {
        let orphans = self.find(catalog, table).await.within(table.ident())?;
        orphans.delete_unless(self.dry_run, table).await
    }

    async fn find(&self, catalog: &dyn Catalog, table: &Table) -> Result<Garbage> {
        table.check_may_delete()?;
        let (cutoff, root) = (self.cutoff()?, self.root(table)?);
        let listed = list(table, &root).await?;
        let claims = Claims::gather(catalog, table, listed, &self.abandoned).await?;

        let mut needed = ReachableFiles::default();
        needed.add_table(&claims.latest).await?;
        // Writers never reuse a file name, so a second file with a needed name is a user's copy.
        let names: HashSet<&str> = needed.files.keys().map(Place::name).collect();
        let unnamed = claims.files.values().filter(|Listed { place, modified, .. }| {
            *modified < cutoff
                && place.is_within(&root)
                && !needed.has(place)
                && !names.contains(place.name())
        });
        let (mut orphans, unproven) =
            left_by_writers(&claims, unnamed.collect(), &self.abandoned).await?;
        claims.spare(&mut orphans, &unproven).await?;
        if !orphans.files.is_empty() {
            // A long transaction may have committed old files during the search.
            needed.add_table(&load_again(catalog, table).await?).await?;
            orphans.files.retain(|place, _| !needed.has(place));
        }
        Ok(orphans)
    }

    fn cutoff(&self) -> Result<SystemTime> {
        let now = chrono::Utc::now().timestamp_millis();
        let cutoff = self.older_than.unwrap_or(now - 3 * DAY_MS);
        if cutoff > now - DAY_MS {
            return Err(Error::invalid(
                "orphan files must be at least 24 hours old, since a write in progress may need newer ones",
            ));
        }
        Ok(SystemTime::UNIX_EPOCH + Duration::from_millis(cutoff.max(0) as u64))
    }

    fn root(&self, table: &Table) -> Result<Place> {
        let location = self.location.as_deref().unwrap_or(table.metadata().location());
        let root = Place::of(location)?.real()?;
        if !Directories::of(table)?.contain(&root) {
            return Err(Error::invalid(format!("{location} is outside the table's locations")));
        }
        Ok(root)
    }
}

/// Lists the files under `root`, skipping hidden names and the directories of nested tables.
pub(super) async fn list(table: &Table, root: &Place) -> Result<Vec<Listed>> {
    let fields = table.metadata().partition_specs_iter().flat_map(|spec| spec.fields());
    let partitions = Vec::from_iter(fields.map(|field| format!("{}=", field.name)));
    let is_shown = move |step: Step| {
        let (Step::Directory(name) | Step::File(name)) = step;
        !name.starts_with(['.', '_']) || partitions.iter().any(|it| name.starts_with(it))
    };
    let mut files = table.storage.list(root, usize::MAX, is_shown).await?;

    let own = Directories::of(table)?;
    let metadata_files = files.iter().filter(|file| is_table_metadata(file.place.name()));
    let mut nested: HashSet<Place> = metadata_files
        .filter_map(|file| file.place.parent().filter(|it| it.name() == "metadata")?.parent())
        .collect();
    nested.retain(|location| !own.metadata.iter().any(|ours| ours.is_within(location)));
    files.retain(|file| !nested.iter().any(|location| file.place.is_within(location)));
    Ok(files)
}
