//! Removes the files in a table's directories that no metadata names.

use std::collections::HashSet;
use std::io::ErrorKind::NotFound;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::garbage::{FileKind, Garbage, check_enabled};
use super::neighbours::{add_neighbours, home, homes};
use super::reach::Reach;
use crate::catalog::Catalog;
use crate::error::{Context, Error, Result};
use crate::storage::{Object, Place};
use crate::table::Table;

const DAY_MS: i64 = 24 * 3_600_000;

/// Where to look for orphan files, and how old they must be.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Sweep {
    /// In milliseconds since 1970, and at least a day ago. By default, three days ago.
    pub older_than: Option<i64>,
    /// Within the table's location, which is the default, or its data or metadata path.
    pub location: Option<String>,
    /// Whether only to list the files.
    pub dry_run: bool,
}

impl Sweep {
    /// Spares the files of the catalog's other tables. If any metadata cannot be read, it deletes
    /// nothing.
    pub async fn run(&self, catalog: &dyn Catalog, table: &Table) -> Result<Garbage> {
        let orphans = self.find(catalog, table).await.within(table.ident())?;
        orphans.delete_unless(self.dry_run, table).await
    }

    async fn find(&self, catalog: &dyn Catalog, table: &Table) -> Result<Garbage> {
        check_enabled(table)?;
        let now = chrono::Utc::now().timestamp_millis();
        let cutoff = self.older_than.unwrap_or(now - 3 * DAY_MS);
        if cutoff > now - DAY_MS {
            return Err(Error::invalid(
                "orphan files must be 24 hours old, since a write in progress may need younger ones",
            ));
        }
        let cutoff = SystemTime::UNIX_EPOCH + Duration::from_millis(cutoff.max(0) as u64);
        let Some(root) = self.root(table)? else { return Ok(Garbage::default()) };
        let specs = table.metadata().partition_specs_iter();
        let partitions = specs.flat_map(|spec| spec.fields()).map(|it| format!("{}=", it.name));
        let partitions = Vec::from_iter(partitions);
        let mut files = match root.clone() {
            Place::File(path) => {
                tokio::task::spawn_blocking(move || list(path, &partitions)).await??
            }
            Place::Object(directory) => list_objects(table, &directory, &partitions).await?,
        };

        // Loaded after the listing, so that it has whatever was committed before.
        let latest = catalog.load_table(table.ident()).await?;
        if latest.metadata().uuid() != table.metadata().uuid() {
            return Err(Error::conflict("the table was dropped and created again"));
        }
        let mut needed = Reach::default();
        needed.add_table(&latest).await?;
        files.retain(|(path, _)| {
            !needed.has(path) && path.name() != Some("version-hint.text".as_ref())
        });
        if files.iter().any(|(_, modified)| *modified < cutoff) {
            let own = home(table.metadata().location())?;
            let may_be_shared = own.is_none_or(|own| !root.is_within(&own))
                || has_foreign_metadata(&files, table).await;
            add_neighbours(&mut needed, catalog, table, &[root], may_be_shared).await?;
        }
        files.retain(|(path, modified)| *modified < cutoff && !needed.has(path));
        Ok(Garbage(files.into_iter().map(|(path, _)| (path, FileKind::Orphan)).collect()))
    }

    /// `None` if there is no such directory.
    fn root(&self, table: &Table) -> Result<Option<Place>> {
        let location = self.location.as_deref().unwrap_or(table.metadata().location());
        let Some(root) = home(location)? else { return Ok(None) };
        if !homes(table)?.iter().any(|home| root.is_within(home)) {
            return Err(Error::invalid(format!("{location} is outside the table's locations")));
        }
        Ok(Some(root))
    }
}

/// Such names are left alone, unless they start like one of `partitions`.
fn is_hidden(name: &str, partitions: &[String]) -> bool {
    name.starts_with(['.', '_']) && !partitions.iter().any(|it| name.starts_with(it))
}

async fn list_objects(
    table: &Table,
    root: &Object,
    partitions: &[String],
) -> Result<Vec<(Place, SystemTime)>> {
    let mut objects = table.storage.list(root).await?;
    let keys = Vec::from_iter(objects.iter().map(|(object, _)| object.key.as_ref()));
    // Some stores list a directory as an object.
    let parents = keys.iter().flat_map(|key| key.match_indices('/').map(|(end, _)| &key[..end]));
    let parents: HashSet<String> = parents.map(Into::into).collect();
    objects.retain(|(object, _)| {
        let below = object.key.prefix_match(&root.key);
        below.is_some_and(|mut parts| !parts.any(|part| is_hidden(part.as_ref(), partitions)))
            && !parents.contains(object.key.as_ref())
    });
    Ok(objects.into_iter().map(|(object, modified)| (Place::Object(object), modified)).collect())
}

/// Follows no link.
fn list(root: PathBuf, partitions: &[String]) -> Result<Vec<(Place, SystemTime)>> {
    let (mut files, mut directories) = (Vec::new(), vec![root]);
    while let Some(directory) = directories.pop() {
        let entries = match std::fs::read_dir(&directory) {
            // A write that fails removes its directories.
            Err(error) if error.kind() == NotFound => continue,
            other => other.within(directory.display())?,
        };
        for entry in entries {
            let entry = entry.within(directory.display())?;
            let (path, name) = (entry.path(), entry.file_name().display().to_string());
            if name == "catalog.db" {
                return Err(Error::invalid(format!("{} holds a catalog", directory.display())));
            }
            if is_hidden(&name, partitions) {
                continue;
            }
            match entry.metadata() {
                Ok(found) if found.is_dir() => directories.push(path),
                Ok(found) if found.is_file() => files.push((Place::File(path), found.modified()?)),
                Err(error) if error.kind() != NotFound => return Err(error).within(path.display()),
                _ => {}
            }
        }
    }
    Ok(files)
}

async fn has_foreign_metadata(files: &[(Place, SystemTime)], table: &Table) -> bool {
    let uuid = table.metadata().uuid().to_string();
    let locations = Vec::from_iter(files.iter().map(|(place, _)| place.to_string()));
    for location in locations.iter().filter(|it| it.contains(".metadata.json")) {
        let content = table.storage.read(location).await;
        if !content.is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(&uuid)) {
            return true;
        }
    }
    false
}
