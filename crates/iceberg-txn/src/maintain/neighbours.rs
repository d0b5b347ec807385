//! Finds the other tables that share a table's directories, as a renamed or registered one may.

use std::path::PathBuf;

use super::reach::Reach;
use crate::catalog::Catalog;
use crate::error::{Context, ErrorKind, Result};
use crate::table::Table;

/// The real path of a directory. `None` if there is none.
pub(super) fn home(table: &Table, location: &str) -> Result<Option<PathBuf>> {
    match table.storage.path(location)?.canonicalize() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).within(location),
    }
}

/// Where the table has files in this storage.
pub(super) fn homes(table: &Table) -> Result<Vec<PathBuf>> {
    let location = table.metadata().location().to_owned();
    let locations = [location, table.directory("data"), table.directory("metadata")];
    let homes = locations.iter().filter_map(|location| home(table, location).transpose());
    homes
        .filter(|home| !home.as_ref().is_err_and(|it| it.kind() == ErrorKind::Unsupported))
        .collect()
}

/// Adds the files of the catalog's tables that have a directory in or above one of `roots`.
///
/// A table that cannot be loaded is taken to be elsewhere, unless `roots` `may_be_shared`.
pub(super) async fn add_neighbours(
    needed: &mut Reach,
    catalog: &dyn Catalog,
    table: &Table,
    roots: &[PathBuf],
    may_be_shared: bool,
) -> Result<()> {
    let overlaps =
        |home: &PathBuf| roots.iter().any(|root| home.starts_with(root) || root.starts_with(home));
    for namespace in catalog.namespaces().await? {
        for ident in catalog.tables(&namespace).await?.iter().filter(|it| *it != table.ident()) {
            let loaded = catalog.load_table(ident).await;
            let (homes, other) = match loaded.and_then(|other| Ok((homes(&other)?, other))) {
                Err(_) if !may_be_shared => continue,
                other => other.within("cannot tell if another table has files there")?,
            };
            if homes.iter().any(overlaps) {
                needed.add_table(&other).await.within(ident)?;
            }
        }
    }
    Ok(())
}
