//! Lists the data files of a path, a folder or a pattern, by Spark's rules, for every format.
//!
//! Names that start with `_` or `.` are skipped, and `key=value` folders are followed. Any other
//! file that would be left out is an error, since its rows would be missed without a sign.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::{self, ObjectMeta, ObjectStore, ObjectStoreExt};
use futures::TryStreamExt;
use iceberg_txn::ErrorKind;
use url::Url;
use walkdir::{DirEntry, WalkDir};

use super::CatalogStores;
use super::folders::Folders;
use super::input::{copy_of_input, is_standard_input};
use super::patterns::{Level, split_patterns};
use super::text::without_compression;
use crate::error::IcebergError;
use crate::threads::spawn_blocking;

/// Where a source's files are. It can be listed again, to find the files that have come since.
#[derive(Clone, Debug)]
pub(super) struct Location {
    /// As the statement wrote it.
    pub(super) written: String,
    /// The extension that standard input would have as a file.
    input_extension: Option<&'static str>,
    /// The catalog whose settings give access to an object store.
    catalog: String,
    /// The part before any pattern.
    root: ListingTableUrl,
    /// One for each level below the root.
    patterns: Vec<Level>,
    pub(super) store: Arc<dyn ObjectStore>,
}

#[derive(Clone, Debug)]
pub(super) struct DataFile {
    /// The name that error messages use.
    pub(super) name: String,
    /// See [`extension_of`].
    pub(super) extension: String,
    pub(super) object: ObjectMeta,
    pub(super) folders: Folders,
}

impl DataFile {
    pub(super) fn explain(&self, error: &DataFusionError) -> DataFusionError {
        cannot_read(&self.name, error)
    }
}

/// Names the file in `error`. A failure of the store keeps its kind, since it may pass on a retry.
fn cannot_read(name: &str, error: &DataFusionError) -> DataFusionError {
    let message = format!("cannot read {name}: {}", error.find_root().message());
    match (error.find_root(), error.kind()) {
        (DataFusionError::ObjectStore(_), kind) | (_, kind @ ErrorKind::NotFound) => {
            DataFusionError::External(Box::new(iceberg_txn::Error::new(kind, message)))
        }
        _ => DataFusionError::Execution(message),
    }
}

fn no_such_file(why: &str) -> DataFusionError {
    let error = iceberg_txn::Error::new(ErrorKind::NotFound, format!("no such file{why}"));
    DataFusionError::External(Box::new(error))
}

/// A file's extension in lower case, before any such as `.gz`. Empty if it has none.
pub(super) fn extension_of(name: &str) -> String {
    without_compression(&name.to_lowercase()).rsplit_once('.').map_or("", |it| it.1).to_owned()
}

/// Splits an object store URL into the bucket's URL and the key. `None` for a local path.
pub(super) fn split(location: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = location.split_once("://").filter(|(scheme, _)| *scheme != "file")?;
    let (authority, key) = rest.split_once('/').unwrap_or((rest, ""));
    Some((&location[..scheme.len() + 3 + authority.len()], key))
}

impl Location {
    pub(super) async fn new(
        state: &SessionState,
        stores: &CatalogStores,
        written: &str,
    ) -> Result<Self> {
        let mut input_extension = None;
        let (root, patterns) = match split(written) {
            Some((bucket, key)) => {
                let mut url = stores.connect(state, bucket).await?;
                let (prefix, patterns) = split_patterns(written, key)?;
                if let Ok(mut segments) = url.path_segments_mut() {
                    segments.clear().extend(prefix.split('/'));
                }
                (url, patterns)
            }
            None => {
                let mut path = written.to_owned();
                if is_standard_input(written) {
                    let (copy, extension) = copy_of_input(state).await?;
                    (path, input_extension) = (copy, Some(extension));
                }
                spawn_blocking(move || locate_local(&path)).await?
            }
        };
        let root = ListingTableUrl::try_new(root, None)?;
        let store = state.runtime_env().object_store(&root)?;
        let catalog = state.config_options().catalog.default_catalog.clone();
        Ok(Self { written: written.to_owned(), input_extension, catalog, root, patterns, store })
    }

    pub(super) fn store_url(&self) -> ObjectStoreUrl {
        self.root.object_store()
    }

    /// What `input_file_name()` gives for `file`.
    pub(super) fn url_of(&self, file: &DataFile) -> String {
        if self.input_extension.is_some() {
            return self.written.clone();
        }
        let mut url = Url::clone(self.root.get_url());
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.clear().extend(file.object.location.as_ref().split('/'));
        }
        format!("{}{}", split(&self.written).map_or("file://", |it| it.0), url.path())
    }

    /// Says where `error` arose, and for an object store with whose credentials.
    pub(super) fn explain(&self, error: &DataFusionError) -> DataFusionError {
        let how =
            split(&self.written).map(|_| format!(" with the settings of catalog {}", self.catalog));
        cannot_read(&format!("{}{}", self.written, how.unwrap_or_default()), error)
    }

    /// At least one file, in the order of their names. All have folders with the same keys.
    pub(super) async fn list(&self) -> Result<Vec<DataFile>> {
        if !self.root.is_collection() {
            match self.store.head(self.root.prefix()).await {
                // In an object store, a folder's name need not end in a slash.
                Err(object_store::Error::NotFound { .. }) => {}
                found => {
                    let (name, folders) = (self.written.clone(), Folders::default());
                    let extension = self.input_extension.map_or_else(
                        || extension_of(self.root.prefix().filename().unwrap_or_default()),
                        str::to_owned,
                    );
                    return Ok(vec![DataFile { name, extension, object: found?, folders }]);
                }
            }
        }
        let all: Vec<_> = self.store.list(Some(self.root.prefix())).try_collect().await?;
        let parents: HashSet<_> = all.iter().flat_map(parents).collect();
        let finished: HashSet<_> =
            all.iter().filter_map(|it| it.location.as_ref().strip_suffix("_SUCCESS")).collect();
        let mut files = Vec::new();
        for object in all.iter().filter(|it| !is_marker(it, &parents)) {
            if !is_sparks_empty_part(object, &finished) {
                files.extend(self.data_file(object)?);
            }
        }
        if split(&self.written).is_none() {
            self.check_links().await?;
        }
        files.sort_by(|one, other| one.name.cmp(&other.name));
        let Some(first) = files.first() else {
            let is_hidden = self.patterns.iter().any(Level::is_hidden);
            let why = if is_hidden { ": names that start with _ or . are skipped" } else { "" };
            return Err(no_such_file(why));
        };
        if let Some(other) = files.iter().find(|it| !it.folders.has_keys_of(&first.folders)) {
            return plan_err!(
                "{} and {} are not in folders with the same keys",
                first.name,
                other.name
            );
        }
        Ok(files)
    }

    /// A local listing leaves out a symbolic link whose target is missing.
    async fn check_links(&self) -> Result<()> {
        let this = self.clone();
        spawn_blocking(move || {
            let Ok(root) = this.root.get_url().to_file_path() else { return Ok(()) };
            let mut entries = WalkDir::new(&root).into_iter().flatten();
            let is_missed = |entry: &DirEntry| {
                let below = entry.path().strip_prefix(&root).into_iter().flatten();
                let path = Vec::from_iter(below.filter_map(|it| it.to_str()));
                entry.path_is_symlink()
                    && this.matched_folders(&path).is_some()
                    && !entry.path().exists()
            };
            entries
                .find(is_missed)
                .map_or(Ok(()), |link| plan_err!("{} is a link to nothing", link.path().display()))
        })
        .await
    }

    /// `None` if the object is hidden, or does not match.
    fn data_file(&self, object: &ObjectMeta) -> Result<Option<DataFile>> {
        let path = Vec::from_iter(self.root.strip_prefix(&object.location).into_iter().flatten());
        let (Some((file, parents)), Some(matched)) =
            (path.split_last(), self.matched_folders(&path))
        else {
            return Ok(None);
        };
        let below = path.join("/");
        if !parents[matched..].iter().all(|it| it.contains('=')) {
            return plan_err!(
                "{below} is in a subfolder that is not named key=value: use a pattern that takes \
                 it in, or one that leaves it out"
            );
        } else if object.size == 0 {
            return plan_err!("{below} is empty, so its rows may be missing: replace or remove it");
        }
        let (name, folders) =
            (format!("{below} of {}", self.written), Folders::parse(&parents[matched..])?);
        Ok(Some(DataFile { name, extension: extension_of(file), object: object.clone(), folders }))
    }

    /// How many of the folders in `path` the patterns stand for. `None` if it is hidden, or
    /// does not match.
    ///
    /// The last pattern may match a file, also one below `key=value` folders, or else a folder.
    fn matched_folders(&self, path: &[&str]) -> Option<usize> {
        if path.iter().any(|it| it.starts_with('.') || (it.starts_with('_') && !it.contains('='))) {
            return None;
        }
        let Some((last, leading)) = self.patterns.split_last() else { return Some(0) };
        let (folders, rest) = path.split_at_checked(leading.len())?;
        let (file, between) = rest.split_last()?;
        if !leading.iter().zip(folders).all(|(pattern, name)| pattern.matches(name)) {
            None
        } else if last.matches(file) && between.iter().all(|it| it.contains('=')) {
            Some(leading.len())
        } else {
            last.matches(between.first()?).then_some(self.patterns.len())
        }
    }
}

/// The paths of the folders that `object` is in.
fn parents(object: &ObjectMeta) -> impl Iterator<Item = &str> {
    let path = object.location.as_ref();
    path.match_indices('/').map(|(at, _)| &path[..at])
}

/// Whether `object` is an empty one that stands for a folder in an object store, or a flag such as
/// `DONE`. An empty part has an extension or a number.
fn is_marker(object: &ObjectMeta, folders: &HashSet<&str>) -> bool {
    let name = object.location.filename().unwrap_or_default();
    let is_numbered = name.contains(|it: char| it.is_ascii_digit()) && !name.contains('=');
    object.size == 0
        && (folders.contains(object.location.as_ref())
            || name.ends_with("_$folder$")
            || !(is_numbered || name.contains('.')))
}

/// Whether `object` is the empty text file that Spark writes for a first task without rows.
/// `finished` are the folders that have its `_SUCCESS`.
fn is_sparks_empty_part(object: &ObjectMeta, finished: &HashSet<&str>) -> bool {
    let (path, name) = (object.location.as_ref(), object.location.filename().unwrap_or_default());
    object.size == 0
        && name.starts_with("part-00000-")
        && matches!(extension_of(name).as_str(), "csv" | "json")
        && path.strip_suffix(name).is_some_and(|folder| finished.contains(folder))
}

/// Blocks on the file system.
fn locate_local(location: &str) -> Result<(Url, Vec<Level>)> {
    let decoded = Url::parse(location).ok().and_then(|url| url.to_file_path().ok());
    let decoded = decoded.as_deref().and_then(Path::to_str);
    let path = decoded.filter(|_| location.starts_with("file:")).unwrap_or(location);
    let (prefix, patterns) =
        if Path::new(path).exists() { (path, Vec::new()) } else { split_patterns(location, path)? };
    let Ok(path) = Path::new(".").join(prefix).canonicalize() else {
        return Err(cannot_read(location, &no_such_file("")));
    };
    if !path.is_dir() && !path.is_file() {
        return plan_err!(
            "cannot read {location}: it is a pipe or a device: give it as standard input"
        );
    }
    // Keep the file's own name: the target of a symbolic link may have another extension.
    let name = Path::new(prefix).file_name().filter(|_| !path.is_dir());
    let url = match name.zip(Path::new(".").join(prefix).parent()) {
        Some((name, parent)) => Url::from_file_path(parent.canonicalize()?.join(name)),
        None => Url::from_directory_path(path),
    };
    Ok((url.map_err(|()| plan_datafusion_err!("{location} is not a path"))?, patterns))
}
