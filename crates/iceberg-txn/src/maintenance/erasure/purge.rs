//! Expires the snapshots that have traces of erased rows, and deletes their files.
//!
//! The files to delete are found through the table's earlier metadata files, which go last. So a
//! run that follows a crash finds them too, though no snapshot names them any longer.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use iceberg::spec::{Manifest, ManifestList};

use super::Traces;
use crate::catalog::{Catalog, MetadataFile};
use crate::error::{Context, Result};
use crate::io::storage::Place;
use crate::maintenance::authorship::written_for;
use crate::maintenance::claims::{Claims, as_stored, load_again};
use crate::maintenance::expiry::check_no_ref_is_lost;
use crate::maintenance::garbage::location_of;
use crate::maintenance::orphans::{DAY_MS, list};
use crate::maintenance::reach::ReachableFiles;
use crate::maintenance::{FileKind, Garbage, Sweep};
use crate::scan::read::check_expiry_hides_no_ambiguity;
use crate::spec::file_names::name_in;
use crate::table::Table;
use crate::table::directories::Directories;
use crate::transaction::alter::{Alteration, Retention};
use crate::transaction::{Transaction, rolled_back_unnamed_batches};

/// Why a file that may hold erased values was not deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Spared {
    /// It was imported, or lies outside the table's directories.
    Imported,
    /// Another table or catalog uses it.
    Shared,
    /// No metadata names it, and it is under a day old or not this table's. It was not searched.
    Unnamed,
}

/// What a purge did, or in a dry run would do.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Purged {
    /// The files that were deleted.
    pub deleted: Garbage,
    /// The files that were not, by location.
    pub spared: BTreeMap<String, (FileKind, Spared)>,
}

impl Traces {
    /// Fails if a purge would be refused, as with a stale catalog. Call it before changing the
    /// table.
    pub async fn check_may_purge(&self, catalog: &dyn Catalog) -> Result<()> {
        self.sort_out(catalog, &self.table, true).await.map(drop).within(self.table.ident())
    }

    /// Expires the snapshots, and deletes the files that only they needed, the earlier metadata
    /// files, and the orphans that are a day old. No ref may point at one of the snapshots, unless
    /// this is a dry run.
    pub async fn purge(&self, catalog: &Arc<dyn Catalog>, dry_run: bool) -> Result<Purged> {
        let purge = async {
            let has_committed = !dry_run && !self.snapshots.is_empty();
            if has_committed {
                self.expire(catalog).await?;
            }
            let table = load_again(catalog.as_ref(), &self.table).await?;
            let mut purged = self.sort_out(catalog.as_ref(), &table, dry_run).await?;
            purged.deleted.has_committed = has_committed;
            if !dry_run {
                delete(&table, &purged.deleted).await?;
            }
            Ok::<_, crate::Error>((table, purged))
        };
        let (table, mut purged) = purge.await.within(self.table.ident())?;
        let older_than = Some(chrono::Utc::now().timestamp_millis() - DAY_MS);
        for root in roots(&table)? {
            let location = Some(root.to_string());
            let sweep = Sweep { older_than, location, dry_run, ..Sweep::default() };
            for (place, kind) in sweep.run(catalog.as_ref(), &table).await?.files {
                purged.deleted.files.entry(place).or_insert(kind);
            }
        }
        for place in unnamed(catalog.as_ref(), &table).await? {
            if !purged.deleted.files.contains_key(&place) {
                let spared = purged.spared.entry(location_of(&place));
                spared.or_insert((FileKind::Orphan, Spared::Unnamed));
            }
        }
        Ok(purged)
    }

    async fn expire(&self, catalog: &Arc<dyn Catalog>) -> Result<()> {
        let (table, metadata) = (&self.table, self.table.metadata());
        // Statistics are often computed from earlier ones, so later snapshots lose theirs too.
        let erased = self.snapshots.iter().filter_map(|id| metadata.snapshot_by_id(*id));
        let first = erased.map(|it| it.sequence_number()).min().unwrap_or(i64::MAX);
        let later = metadata.snapshots().filter(|it| it.sequence_number() >= first);
        let retention = Retention {
            snapshot_ids: self.snapshots().collect(),
            keeps_all_others: true,
            drops_statistics_of: later.map(|it| it.snapshot_id()).collect(),
            unnamed_batches: rolled_back_unnamed_batches(table).await?,
            ..Retention::default()
        };
        let expire = vec![Alteration::Expire(retention)];
        let transaction =
            Transaction::altering(Arc::clone(catalog), table.clone(), expire, None).await?;
        check_expiry_hides_no_ambiguity(table, transaction.table()).await?;
        let before = as_stored(table).await?;
        check_no_ref_is_lost(&before, &as_stored(&transaction.commit().await?).await?).await
    }

    /// Finds the files that must go, and which of them may be deleted. With `is_ahead`, the refs
    /// are yet to be rewritten and the snapshots to expire.
    async fn sort_out(
        &self,
        catalog: &dyn Catalog,
        table: &Table,
        is_ahead: bool,
    ) -> Result<Purged> {
        let claims = Claims::gather(catalog, table, Vec::new(), &[]).await?;
        let table = &claims.latest;
        let (mut gone, mut kept) = (ReachableFiles::of_others(), ReachableFiles::default());
        let has_lost_snapshots = add_lost_files(table, &mut gone).await?;
        let snapshots = self.table.metadata().snapshots().cloned();
        let (erased, mut others): (Vec<_>, Vec<_>) =
            snapshots.partition(|it| self.snapshots.contains(&it.snapshot_id()));
        gone.add_snapshots(&self.table, erased.clone()).await?;
        if is_ahead {
            let heads = HashSet::<i64>::from_iter(table.refs.0.values().map(|it| it.snapshot_id));
            others.extend(erased.into_iter().filter(|it| heads.contains(&it.snapshot_id())));
            kept.add_snapshots(&self.table, others).await?;
        } else {
            kept.add_table(table).await?;
        }
        let mut traces = ReachableFiles::default();
        self.files.iter().try_for_each(|(path, kind)| traces.add(path, *kind).map(drop))?;
        gone.files.retain(|place, _| !kept.has(place) || (is_ahead && traces.has(place)));

        let kinds = BTreeMap::from_iter(gone.files.iter().map(|(at, it)| (at.clone(), it.kind)));
        let (mut deleted, imported) = written_for(table, &claims.directories, gone.files).await?;
        for place in self.uncommitted_manifests(&claims, &kept).await? {
            deleted.files.entry(place).or_insert(FileKind::Orphan);
        }
        // The summaries of expired snapshots may name partitions. Versions beyond the log are
        // unread.
        let mut logged = ReachableFiles::default();
        logged.add_logs(&as_stored(table).await?)?;
        let keeps_log = !has_lost_snapshots && self.snapshots.is_empty();
        let current = name_in(table.metadata_location().unwrap_or_default());
        for (file, _) in &claims.versions.earlier {
            let stays = (keeps_log && logged.has(file)) || (!is_ahead && file.name() == current);
            if !stays && claims.directories.is_for_metadata(file) {
                deleted.files.insert(file.clone(), FileKind::Metadata);
            }
        }
        let wanted = deleted.files.clone();
        claims.spare(&mut deleted, &HashSet::new()).await?;

        let mut spared = BTreeMap::new();
        for (place, kind) in wanted.iter().filter(|(at, _)| !deleted.files.contains_key(at)) {
            spared.insert(location_of(place), (*kind, Spared::Shared));
        }
        for place in imported {
            if let Some(kind) = kinds.get(&place)
                && table.storage.exists(&place).await?
            {
                spared.insert(location_of(&place), (*kind, Spared::Imported));
            }
        }
        Ok(Purged { deleted, spared })
    }

    /// The manifests and lists with traces that a commit has written and never published.
    ///
    /// They may go whatever their age. If the commit is still under way, it started from a snapshot
    /// with the erased rows, so it must start again from a later one.
    async fn uncommitted_manifests(
        &self,
        claims: &Claims<'_>,
        kept: &ReachableFiles,
    ) -> Result<Vec<Place>> {
        let (table, mut found) = (&claims.latest, Vec::new());
        let mut names = HashSet::<&str>::from_iter(self.files.keys().map(|it| name_in(it)));
        let is_unknown = |it: &&Place| {
            it.name().ends_with(".avro") && !kept.has(it) && !names.contains(it.name())
        };
        let mut unknown = Vec::from_iter(claims.files.keys().filter(is_unknown));
        unknown.sort_by_key(|it| it.name().starts_with("snap-"));
        for place in unknown.into_iter().filter(|_| !self.files.is_empty()) {
            let bytes = match table.storage.read(&place.to_string()).await {
                Err(error) if error.is_missing_file() => continue,
                bytes => bytes?,
            };
            let is_trace = |path: &str| names.contains(name_in(path));
            let has_traces = if place.name().starts_with("snap-") {
                let list =
                    ManifestList::parse_with_version(&bytes, table.metadata().format_version());
                list.is_ok_and(|it| it.entries().iter().any(|it| is_trace(&it.manifest_path)))
            } else {
                let manifest = Manifest::parse_avro(&bytes);
                manifest.is_ok_and(|it| {
                    it.entries().iter().any(|it| self.files.contains_key(it.file_path()))
                })
            };
            if has_traces {
                names.insert(place.name());
                found.push(place.clone());
            }
        }
        Ok(found)
    }
}

/// Adds the files of the snapshots and statistics that only the versions in the metadata log have.
/// Returns whether there is such a snapshot.
async fn add_lost_files(table: &Table, lost: &mut ReachableFiles) -> Result<bool> {
    let (stored, mut has_lost_snapshots) = (as_stored(table).await?, false);
    for logged in stored.metadata().metadata_log() {
        let version =
            match MetadataFile::load(&table.storage, table.ident(), &logged.metadata_file).await {
                Err(error) if error.is_missing_file() => continue,
                version => version?,
            };
        let is_lost = |id| stored.metadata().snapshot_by_id(id).is_none();
        let snapshots = version.metadata().snapshots().filter(|it| is_lost(it.snapshot_id()));
        let snapshots = Vec::from_iter(snapshots.cloned());
        has_lost_snapshots |= !snapshots.is_empty();
        lost.add_snapshots(&version, snapshots).await?;
        lost.add_statistics(&version)?;
    }
    Ok(has_lost_snapshots)
}

/// Deletes each file before those that name it, and then the folders that have become empty, whose
/// names are partition values.
async fn delete(table: &Table, garbage: &Garbage) -> Result<()> {
    let order = |kind: FileKind| match kind {
        FileKind::Manifest => 1,
        FileKind::ManifestList => 2,
        FileKind::Metadata => 3,
        _ => 0,
    };
    for step in 0..=3 {
        let files = garbage.files.iter().filter(|(_, kind)| order(**kind) == step);
        let files = files.map(|(place, kind)| (place.clone(), *kind)).collect();
        Garbage { files, ..Garbage::default() }.delete_unless(false, table).await?;
    }
    let directories = Directories::of(table)?.data;
    let prune = move || {
        for directory in directories {
            if let Place::File(path) = directory {
                remove_empty_folders(&path);
            }
        }
    };
    Ok(tokio::task::spawn_blocking(prune).await?)
}

/// Removes the empty folders of partitions. It tries each, since only an empty one can be removed.
fn remove_empty_folders(directory: &std::path::Path) {
    for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|it| it.is_dir()) {
            remove_empty_folders(&entry.path());
            if entry.file_name().as_encoded_bytes().contains(&b'=') {
                drop(std::fs::remove_dir(entry.path()));
            }
        }
    }
}

/// The table's directories that lie within no other.
fn roots(table: &Table) -> Result<Vec<Place>> {
    let mut roots = Vec::<Place>::new();
    for directory in Directories::of(table)?.all() {
        if !roots.iter().any(|root| directory.is_within(root)) {
            roots.push(directory.clone());
        }
    }
    Ok(roots)
}

/// The files in the table's directories that its metadata does not name.
async fn unnamed(catalog: &dyn Catalog, table: &Table) -> Result<Vec<Place>> {
    let (mut files, mut named) = (Vec::new(), ReachableFiles::default());
    for root in roots(table)? {
        files.extend(list(table, &root).await?.into_iter().map(|it| it.place));
    }
    named.add_table(&load_again(catalog, table).await?).await?;
    files.retain(|place| !named.has(place) && place.name() != "version-hint.text");
    Ok(files)
}
