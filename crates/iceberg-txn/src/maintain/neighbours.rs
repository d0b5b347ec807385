//! Finds the other tables that share a table's directories, as a renamed or registered one may.

use super::reach::Reach;
use crate::catalog::Catalog;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::storage::Place;
use crate::table::Table;

/// The real path of a directory. `None` if there is none.
pub(super) fn home(location: &str) -> Result<Option<Place>> {
    let place = Place::of(location)?;
    let Place::File(path) = place else { return Ok(Some(place)) };
    match path.canonicalize() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        other => other.map(|path| Some(Place::File(path))).within(location),
    }
}

/// Where the table has files, in storage that is known here.
pub(super) fn homes(table: &Table) -> Result<Vec<Place>> {
    let location = table.metadata().location().to_owned();
    let locations = [location, table.directory("data"), table.directory("metadata")];
    let homes = locations.iter().filter_map(|location| home(location).transpose());
    homes
        .filter(|home| !home.as_ref().is_err_and(|it| it.kind() == ErrorKind::Unsupported))
        .collect()
}

/// Adds the files of the catalog's tables that have a directory in or above one of `roots`.
///
/// A table that is broken or closed to us is taken to be elsewhere, unless `roots` `may_be_shared`.
pub(super) async fn add_neighbours(
    needed: &mut Reach,
    catalog: &dyn Catalog,
    table: &Table,
    roots: &[Place],
    may_be_shared: bool,
) -> Result<()> {
    let overlaps = |home: &Place| {
        roots.iter().any(|root| home.may_be_within(root) || root.may_be_within(home))
    };
    let is_elsewhere = |error: &Error| !may_be_shared && !error.may_pass();
    for namespace in catalog.namespaces().await? {
        let tables = match catalog.tables(&namespace).await {
            Err(error) if is_elsewhere(&error) => continue,
            other => {
                other.within(format!("cannot tell if a table of {namespace} has files there"))?
            }
        };
        for ident in tables.iter().filter(|it| *it != table.ident()) {
            let loaded = catalog.load_table(ident).await;
            let (homes, other) = match loaded.and_then(|other| Ok((homes(&other)?, other))) {
                Err(error) if is_elsewhere(&error) => continue,
                other => {
                    other.within(ident).within("cannot tell if another table has files there")?
                }
            };
            if homes.iter().any(overlaps) {
                needed.add_table(&other).await.within(ident)?;
            }
        }
    }
    Ok(())
}
