//! Decides which of the files that a table no longer names may be deleted.
//!
//! Expiry and the orphan sweep share one rule. A file is deleted only if an Iceberg writer made it
//! in the table's own directories (see `authorship`), no other table or catalog uses it, and our
//! view of the table is not stale. This module checks the last two conditions.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, UNIX_EPOCH};

use futures::{StreamExt, TryStreamExt, future};
use uuid::Uuid;

use super::authorship::{Columns, has_columns};
use super::garbage::{FileKind, Garbage};
use super::reach::ReachableFiles;
use super::versions::{Versions, how_to_abandon, read_stray, stale};
use crate::catalog::{Catalog, Extent, MetadataFile, neighbours};
use crate::error::{Error, Result};
use crate::io::storage::{Listed, Place, Step};
use crate::spec::file_names::name_in;
use crate::table::Table;
use crate::table::directories::Directories;

/// A metadata file younger than this may belong to a commit that is still in progress.
const COMMIT_TIME: Duration = Duration::from_secs(60);
const COMMIT_POLLS: u32 = 20;
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const CONCURRENT_NEIGHBOURS: usize = 16;

/// The evidence of who else may use the files in a table's directories.
pub(super) struct Claims<'a> {
    catalog: &'a dyn Catalog,
    /// The table, reloaded after its files were listed.
    pub(super) latest: Table,
    pub(super) directories: Directories,
    /// The files in its metadata directories, and those that the caller had listed.
    pub(super) files: BTreeMap<Place, Listed>,
    pub(super) versions: Versions,
}

impl<'a> Claims<'a> {
    /// Lists the metadata directories and classifies their metadata files. `listed` are files that
    /// the caller has already listed, which may include more metadata files.
    ///
    /// If a recent metadata file is ahead of the catalog, this waits briefly for its commit to
    /// land.
    pub(super) async fn gather(
        catalog: &'a dyn Catalog,
        table: &Table,
        mut listed: Vec<Listed>,
        abandoned: &[Uuid],
    ) -> Result<Self> {
        let directories = Directories::of(table)?;
        for directory in &directories.metadata {
            let is_file = |step: Step| matches!(step, Step::File(_));
            listed.extend(table.storage.list(directory, usize::MAX, is_file).await?);
        }
        let files = listed.into_iter().map(|file| (file.place.clone(), file)).collect();
        let mut polls = 0;
        loop {
            let latest = load_again(catalog, table).await?;
            check_is_no_copy(&latest, &files)?;
            let versions =
                Versions::of(catalog, &as_stored(&latest).await?, &files, abandoned).await?;
            let is_young =
                |file: &Listed| file.modified.elapsed().unwrap_or_default() < COMMIT_TIME;
            if polls == COMMIT_POLLS || !versions.later.as_ref().is_some_and(is_young) {
                return Ok(Self { catalog, latest, directories, files, versions });
            }
            polls += 1;
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Removes from `garbage` the files that another table or catalog names. Fails if our view of
    /// the table is stale.
    ///
    /// `unproven` holds the columns of unstamped files, which any table with those columns may have
    /// written.
    pub(super) async fn spare(
        &self,
        garbage: &mut Garbage,
        unproven: &HashSet<Columns>,
    ) -> Result<()> {
        let later = self.versions.later.as_ref();
        if garbage.files.is_empty() && later.is_none() {
            return Ok(());
        }
        self.check_is_not_inherited()?;
        let wanted = Vec::from_iter(garbage.files.keys().chain(later.map(|file| &file.place)));
        let claimed = self.claimed_by_neighbours(&wanted, unproven).await?;
        // A later version that this catalog has under another name is no sign of a stale catalog.
        if let Some(later) = later.filter(|file| !claimed.contains(&file.place)) {
            return Err(stale(&self.latest, later));
        }
        garbage.files.retain(|place, _| !claimed.contains(place));
        for other in &self.versions.others {
            let (needed, before) = (ReachableFiles::of_other(other).await?, garbage.files.len());
            garbage.files.retain(|place, _| !needed.has(place));
            if garbage.files.len() < before {
                log::warn!(
                    "{} files of {} were not deleted, since {} references them. That metadata file belongs to another table or catalog, or was left by a writer that was killed. {}",
                    before - garbage.files.len(),
                    self.latest.ident(),
                    other.metadata_location().unwrap_or_default(),
                    how_to_abandon(&self.latest, other.metadata().uuid()),
                );
            }
        }
        // Only orphans need this check, so an expiry does not read these older metadata files.
        let mut needed = ReachableFiles::of_others();
        for file in &self.versions.others_earlier {
            if !garbage.files.values().any(|kind| *kind == FileKind::Orphan) {
                break;
            }
            if let Some(version) = read_stray(&self.latest, file, &[]).await? {
                needed.add_version(&version).await?;
                garbage.files.retain(|place, _| !needed.has(place));
            }
        }
        Ok(())
    }

    /// Fails if the catalog's database file may be a copy whose original still uses the table.
    ///
    /// For a table outside the database's directory, the only sign may be that the database is
    /// younger than a commit which it did not make. Setting `gc.enabled=true` skips the check.
    fn check_is_not_inherited(&self) -> Result<()> {
        let (table, catalog) = (&self.latest, self.catalog);
        let Some(created) = catalog.identity().created() else { return Ok(()) };
        if catalog.identity().is_in_own_directory(table.metadata().location())
            || table.properties().or("gc.enabled", false)?
        {
            return Ok(());
        }
        // Take the later of the two times: a backfill backdates the one in the metadata, and a
        // copying tool may set the modification time.
        let written = |(file, claimed): &(Place, i64)| {
            let claimed = UNIX_EPOCH + Duration::from_millis((*claimed).max(0) as u64);
            Some((self.files.get(file)?.modified.max(claimed), file.to_string()))
        };
        let earlier = self.versions.earlier.iter().filter_map(written);
        match earlier.filter(|(time, _)| *time < created).max() {
            Some((_, file)) if !catalog.identity().has_written(&file) => {
                Err(Error::invalid(format!(
                    "nothing was deleted, since the catalog's database is younger than {file}. So it may be a \
                 copy, whose original still uses the table's files. If no other catalog does, set the table's \
                 gc.enabled to true. Otherwise copy its rows with CREATE TABLE ... AS SELECT, and DROP it"
                )))
            }
            _ => Ok(()),
        }
    }

    /// The `wanted` files that other tables of the catalog need.
    async fn claimed_by_neighbours(
        &self,
        wanted: &[&Place],
        unproven: &HashSet<Columns>,
    ) -> Result<HashSet<Place>> {
        let extent = if unproven.is_empty() { Extent::Nearest } else { Extent::All };
        // A clone, which has our field ids, names our files without a name mapping.
        let own = self.latest.metadata().schemas_iter().map(|schema| {
            let fields = schema.as_struct().fields().iter();
            Columns::from_iter(fields.map(|it| (it.id, it.name.clone())))
        });
        let layouts = &Vec::from_iter(own.chain(unproven.iter().cloned()));
        let claims = |other: Table| async move {
            let shares = self.shares_files(&other);
            if !shares && !self.may_name_ours(&other, layouts) {
                return Ok(Vec::new());
            }
            match ReachableFiles::of_other(&other).await {
                Ok(needed) => {
                    Ok(wanted.iter().filter(|it| needed.has(it)).map(|it| (*it).clone()).collect())
                }
                Err(error) if !shares && !error.is_retryable() => Ok(Vec::new()),
                Err(error) => {
                    Err(error.within(format!("cannot tell which files {} uses", other.ident())))
                }
            }
        };
        let others = neighbours(self.catalog, &self.latest, extent).await?;
        let claimed = others.map_ok(claims).try_buffer_unordered(CONCURRENT_NEIGHBOURS).boxed();
        let add = |mut all: HashSet<Place>, more: Vec<Place>| {
            all.extend(more);
            future::ok(all)
        };
        claimed.try_fold(HashSet::new(), add).await
    }

    fn shares_files(&self, other: &Table) -> bool {
        other.metadata().uuid() == self.latest.metadata().uuid()
            || Directories::of(other)
                .is_ok_and(|it| it.all().any(|it| self.directories.overlap(it)))
    }

    /// Whether `other` may name files in our directories, as it does if it imported them, is a
    /// clone, or once wrote there.
    fn may_name_ours(&self, other: &Table, layouts: &[Columns]) -> bool {
        let is_ours =
            |name: &str| self.latest.schema().field_by_name_case_insensitive(name).is_some();
        let may_have_imported =
            other.has_name_mapping() && other.fields().iter().any(|field| is_ours(&field.name));
        let mut schemas = other.metadata().schemas_iter();
        may_have_imported || schemas.any(|schema| layouts.iter().any(|it| has_columns(schema, it)))
    }
}

/// Reloads `table`, and fails if its name now belongs to a different table.
pub(super) async fn load_again(catalog: &dyn Catalog, table: &Table) -> Result<Table> {
    let latest = catalog.load_table(table.ident()).await?;
    if latest.metadata().uuid() != table.metadata().uuid() {
        return Err(Error::conflict("the table was dropped and created again"));
    }
    Ok(latest)
}

/// Loads the table from its metadata file, since a server's reply may leave things out. Glue's has
/// no metadata log, and uses its own names for the statistics.
pub(super) async fn as_stored(table: &Table) -> Result<Table> {
    let Some(location) = table.metadata_location() else { return Ok(table.clone()) };
    MetadataFile::load(&table.storage, table.ident(), location).await
}

/// Fails if the table's metadata file is a copy of one in `files`. The metadata in a copied
/// directory still names the original's files, which must not be deleted.
fn check_is_no_copy(table: &Table, files: &BTreeMap<Place, Listed>) -> Result<()> {
    let location = table.metadata_location().unwrap_or_default();
    let own = Place::of(location)?.real()?;
    let is_original =
        |place: &&Place| place.name() == name_in(location) && !own.may_be_within(place);
    match files.keys().find(is_original) {
        Some(original) if !files.contains_key(&own) => Err(Error::invalid(format!(
            "nothing was deleted, since {own} is a copy of {original}, and names the original's files. \
             To give the table files of its own, copy its rows with CREATE TABLE ... AS SELECT"
        ))),
        _ => Ok(()),
    }
}
