//! Reads, writes, lists and deletes files, on a local disk or in an object store.
//!
//! A location is parsed into a [`Place`]. For an object, `grants` chooses the credentials,
//! `service` builds the client, and `bucket` sends the requests. There are two kinds of cache:
//! `recent` for whole small files, and `blocks` for byte ranges of data files, which `remote_file`
//! fetches ahead of a reader.
//!
//! Uploads run in the background. A read of an object waits for its upload, so a transaction can
//! read its own files.

mod blocks;
mod bucket;
mod grants;
mod listing;
mod open_file;
mod place;
mod recent;
mod remote_file;
mod service;
mod upload;

use std::collections::HashMap;
use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use blocks::Blocks;
use bucket::Bucket;
use bytes::Bytes;
use futures::{StreamExt, stream};
pub use grants::Access;
use grants::Buckets;
#[cfg(feature = "rest")]
pub(crate) use grants::{Grant, Vendor};
pub(crate) use listing::{Listed, Step};
use object_store::ObjectStore;
pub(crate) use open_file::OpenFile;
use parking_lot::Mutex;
#[cfg(feature = "rest")]
pub(crate) use place::UNSTAGED;
pub(crate) use place::{Object, Place};
use recent::Recent;
pub(crate) use remote_file::Wanted;
use roaring::RoaringBitmap;
#[cfg(all(feature = "rest", feature = "s3"))]
pub(crate) use service::aws;
pub(crate) use upload::{Upload, Uploading};

use crate::error::{Context, Error, ErrorKind, Result};
use crate::io::network::Job;
use crate::io::settings::Settings;

const CONCURRENT_REMOVALS: usize = 32;
const REMOVING_THREADS: usize = 8;
const FILES_PER_THREAD: usize = 512;

type Watcher = dyn Fn(&str, &Path, bool) -> io::Result<()> + Send + Sync;

/// Access to a table's files, on a local disk or in S3, Google Cloud Storage, Azure or HDFS.
///
/// Each [`Table`](crate::Table) gets one from its catalog. Clones are cheap, and share clients.
#[derive(Clone)]
pub struct Storage {
    watcher: Option<Arc<Watcher>>,
    buckets: Arc<Buckets>,
    /// The uploads of uncommitted objects. A read of such an object waits for its upload.
    uploads: Arc<Mutex<HashMap<Object, Job<()>>>>,
    /// Metadata files and manifests in an object store.
    recent: Arc<Recent<Bytes>>,
    /// What the position delete files of single data files list. Each batch of a feed reads, twice,
    /// those that the last one wrote.
    pub(crate) positions: Arc<Recent<Arc<RoaringBitmap>>>,
    blocks: Arc<Blocks>,
    /// A directory, and a copy of it whose files are read in place of its own.
    copy: Option<Arc<(PathBuf, PathBuf)>>,
}

impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Storage").finish_non_exhaustive()
    }
}

impl Default for Storage {
    /// Local files, and object stores with the credentials of the environment.
    fn default() -> Self {
        Self::with_buckets(Buckets::default())
    }
}

impl From<Access> for Storage {
    fn from(access: Access) -> Self {
        Self::with_buckets(access.into())
    }
}

impl Storage {
    pub(crate) async fn access(&self) -> Access {
        self.buckets.access().await
    }

    /// Fails if `s3.delete-enabled` is false, which is how a catalog's server forbids deleting
    /// files that were once committed.
    pub(crate) fn check_may_delete(&self, location: &str) -> Result<()> {
        let Ok(Place::Object(object)) = Place::of(location) else { return Ok(()) };
        if self.buckets.of(&object)?.settings.or("s3.delete-enabled", true)? {
            Ok(())
        } else {
            Err(Error::invalid("s3.delete-enabled is false, so no file may be deleted"))
        }
    }

    /// Waits for the object's upload, if there is one.
    pub(crate) async fn await_stored(&self, location: &str) -> Result<()> {
        match Place::of(location)? {
            Place::Object(object) => self.bucket_with(&object).await.map(drop),
            Place::File(_) => Ok(()),
        }
    }

    /// Storage with Iceberg's settings, such as `s3.endpoint`. Errors name the `catalog`.
    ///
    /// Fails on a storage setting that this crate does not implement. Nothing is connected yet.
    pub fn new<K: Into<String>, V: Into<String>>(
        catalog: &str,
        properties: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self> {
        let settings = Settings::from_iter(properties);
        place::Service::ALL.into_iter().try_for_each(|service| service.check(&settings))?;
        Ok(Self::with_buckets(Buckets::new(catalog, settings)))
    }

    fn with_buckets(buckets: Buckets) -> Self {
        let (uploads, recent, positions, blocks) = Default::default();
        Self {
            watcher: None,
            buckets: Arc::new(buckets),
            uploads,
            recent,
            positions,
            blocks,
            copy: None,
        }
    }

    /// Local storage that reports to `watcher`, to trace operations or to inject faults.
    ///
    /// The watcher is called before each operation on a local file, and again if it succeeds. Its
    /// arguments are the operation's name, the path, and whether the operation has taken effect
    /// yet. An error that it returns fails the operation.
    pub fn watched(watcher: Arc<Watcher>) -> Self {
        Self { watcher: Some(watcher), ..Self::default() }
    }

    /// The `object_store` client for the bucket of `location`, for reading files that are not a
    /// table's. Fails for a local path.
    pub fn object_store(&self, location: &str) -> Result<Arc<dyn ObjectStore>> {
        match Place::of(location)? {
            Place::Object(object) => Ok(Arc::clone(&self.buckets.of(&object)?.store)),
            Place::File(_) => Err(Error::invalid(format!("{location} is not in an object store"))),
        }
    }

    /// This storage with the settings and credentials that a catalog's server vended.
    #[cfg(feature = "rest")]
    pub(crate) fn with_grants(&self, grants: Vec<Grant>, vendor: Option<Arc<dyn Vendor>>) -> Self {
        Self { buckets: Arc::new(self.buckets.with_grants(grants, vendor)), ..self.clone() }
    }

    /// Reads a file of the directory `original` from `copy`, if that has it.
    #[cfg(feature = "sqlite")]
    pub(crate) fn preferring_copy(&self, original: &Path, copy: &Path) -> Self {
        Self { copy: Some(Arc::new((original.into(), copy.into()))), ..self.clone() }
    }

    fn path_to_read(&self, path: PathBuf) -> PathBuf {
        let copied = self.copy.as_deref().and_then(|(original, copy)| {
            let real = Place::real_path(&path).ok()?;
            Some(copy.join(real.strip_prefix(original).ok()?)).filter(|file| file.exists())
        });
        copied.unwrap_or(path)
    }

    /// This storage with an empty block cache of its own, which is freed with the table.
    pub(crate) fn for_one_table(self) -> Self {
        Self { blocks: Arc::default(), ..self }
    }

    /// Runs an operation on a local file, and reports it to the watcher before and after.
    pub(crate) fn call<T>(
        &self,
        name: &str,
        path: &Path,
        call: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let Some(watcher) = &self.watcher else { return call() };
        watcher(name, path, false)?;
        let result = call()?;
        watcher(name, path, true).map(|()| result)
    }

    /// The bucket of `object`, once any upload of the object has ended.
    async fn bucket_with(&self, object: &Object) -> Result<Arc<Bucket>> {
        let upload = self.uploads.lock().get(object).cloned();
        if let Some(upload) = upload {
            upload.wait().await?;
        }
        self.buckets.of(object)
    }

    pub(crate) async fn read(&self, location: &str) -> Result<Bytes> {
        match Place::of(location)? {
            Place::File(path) => {
                let storage = self.clone();
                let read = move || {
                    let path = storage.path_to_read(path);
                    storage.call("read", &path, || std::fs::read(&path))
                };
                Ok(tokio::task::spawn_blocking(read).await?.within(location)?.into())
            }
            Place::Object(object) => {
                if let Some(bytes) = self.recent.get(&object.to_string()) {
                    return Ok(bytes);
                }
                let bucket = self.bucket_with(&object).await?;
                let bytes = bucket.read(object.key.clone()).await.within(location)?;
                self.recent.add(object.to_string(), bytes.clone(), bytes.len());
                Ok(bytes)
            }
        }
    }

    pub(crate) async fn exists(&self, place: &Place) -> Result<bool> {
        match place {
            Place::File(path) => {
                let (storage, path) = (self.clone(), path.clone());
                let stat = move || storage.call("stat", &path, || std::fs::exists(&path));
                Ok(tokio::task::spawn_blocking(stat).await??)
            }
            Place::Object(object) => {
                let bucket = self.bucket_with(object).await?;
                let is_ours = self.uploads.lock().contains_key(object);
                Ok(is_ours || bucket.exists(object.key.clone()).await?)
            }
        }
    }

    /// Fails unless the file exists.
    pub(crate) async fn require(&self, place: &Place) -> Result<()> {
        if self.exists(place).await? {
            Ok(())
        } else {
            Err(Error::new(ErrorKind::Storage, "No such file").of_missing_file())
        }
    }

    /// Like `require`, but asks the store even about an object that we have uploaded.
    pub(crate) async fn require_stored(&self, place: &Place) -> Result<()> {
        Self { uploads: Arc::default(), ..self.clone() }.require(place).await
    }

    /// Opens a file for random access. `size` comes from the manifest, and saves a request to an
    /// object store.
    pub(crate) fn open(&self, location: &str, size: u64) -> Result<OpenFile> {
        match Place::of(location)? {
            Place::File(path) => OpenFile::local(self, self.path_to_read(path)).within(location),
            Place::Object(object) => {
                let upload = self.uploads.lock().get(&object).cloned();
                let (bucket, blocks) = (self.buckets.of(&object)?, Arc::clone(&self.blocks));
                let source = blocks::Source { object, bucket, upload };
                Ok(OpenFile::Remote(remote_file::RemoteFile::new(source, size, blocks)))
            }
        }
    }

    pub(crate) fn upload(&self, object: Object) -> Result<(Upload, Uploading)> {
        let bucket = self.buckets.of(&object)?;
        let (upload, uploading) = upload::start(bucket, object.clone());
        self.uploads.lock().insert(object, uploading.job.clone());
        Ok((upload, uploading))
    }

    /// Caches a small object that was just written, so that it need not be read back.
    pub(crate) fn remember(&self, object: Object, bytes: &[u8]) {
        self.recent.add(object.to_string(), Bytes::copy_from_slice(bytes), bytes.len());
    }

    /// Stops tracking an upload, once its object is committed or abandoned.
    pub(crate) fn forget_upload(&self, object: &Object) {
        self.uploads.lock().remove(object);
    }

    /// Deletes files, trying them all before reporting the first failure. A missing file is not an
    /// error. This blocks.
    pub(crate) fn remove(&self, places: impl IntoIterator<Item = Place>) -> Result<()> {
        let (mut files, mut removals) = (Vec::new(), Vec::new());
        for place in places {
            let failed = format!("cannot delete {place}");
            match place {
                Place::File(path) => files.push((path, failed)),
                Place::Object(object) => {
                    self.recent.remove(&object.to_string());
                    let bucket = self.buckets.of(&object);
                    removals.push(async { bucket?.remove(object.key).await.within(failed) });
                }
            }
        }
        let mut results = self.remove_files(&files);
        if !removals.is_empty() {
            let removals = stream::iter(removals).buffer_unordered(CONCURRENT_REMOVALS).boxed();
            let all = removals.fold(Ok(()), |first, next| std::future::ready(first.and(next)));
            results.push(Job::start(all).block());
        }
        results.into_iter().collect()
    }

    /// Deletes each file, which comes with the context for an error. Deleting mostly waits for the
    /// disk, so several threads share a long list.
    fn remove_files(&self, files: &[(PathBuf, String)]) -> Vec<Result<()>> {
        let remove = |files: &[(PathBuf, String)]| {
            Vec::from_iter(files.iter().map(|(path, failed)| self.remove_file(path).within(failed)))
        };
        let mut shares = files.chunks(files.len().div_ceil(REMOVING_THREADS).max(FILES_PER_THREAD));
        std::thread::scope(|scope| {
            let own = shares.next().unwrap_or_default();
            let start =
                |share| std::thread::Builder::new().spawn_scoped(scope, move || remove(share));
            let (threads, mut results) = (Vec::from_iter(shares.map(start)), remove(own));
            for thread in threads {
                results.extend(match thread {
                    Ok(it) => it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                    Err(error) => vec![Err(error.into())],
                });
            }
            results
        })
    }

    /// Tries twice, since nothing else will try again.
    fn remove_file(&self, path: &Path) -> io::Result<()> {
        let remove = || match self.call("remove", path, || std::fs::remove_file(path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        };
        remove().or_else(|_| remove())
    }
}
