//! Files that are written but not committed.
//!
//! Every new file is created through [`StagedFiles`], which syncs or uploads it before the commit.
//! Dropping the [`StagedFilesGuard`] makes further writes fail and deletes the files, unless they
//! are marked as kept because a commit may name them. A failed deletion is only logged.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak, mpsc};
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use parking_lot::{Mutex, RwLock};

use super::cleanup::Cleanup;
use crate::error::{Context, Error, Result};
use crate::io::metrics::Metrics;
use crate::io::storage::{Object, Place, Storage, Upload, Uploading};

/// A set of uncommitted files, shared by the writers that add to it.
#[derive(Debug)]
pub(crate) struct StagedFiles {
    storage: Storage,
    /// When the set was created. None of its files is older.
    pub(crate) started: SystemTime,
    closed: AtomicBool,
    pub(crate) metrics: Arc<Metrics>,
    state: Mutex<State>,
    /// Shared by the writers that are creating a file, so that a cleanup waits until it is recorded.
    creating: RwLock<()>,
}

/// Owns a [`StagedFiles`]. Dropping it stops the writers, even if they still hold the set, and
/// deletes the files that are not kept.
#[derive(Debug)]
pub(crate) struct StagedFilesGuard {
    files: Arc<StagedFiles>,
    pub(crate) cleanup: Cleanup,
}

impl StagedFilesGuard {
    pub(crate) fn new(storage: Storage, cleanup: Cleanup) -> Self {
        let (closed, metrics, state, creating) = Default::default();
        let files = Arc::new(StagedFiles {
            storage,
            started: SystemTime::now(),
            closed,
            metrics,
            state,
            creating,
        });
        let mut open = OPEN.lock();
        open.retain(|files| files.strong_count() > 0);
        open.push(Arc::downgrade(&files));
        Self { files, cleanup }
    }

    /// Like dropping it, but returns once the files are gone.
    pub(crate) async fn close(self) {
        let cleanup = self.cleanup.clone();
        drop(self);
        cleanup.wait().await;
    }
}

/// The staged files of every transaction in the process. A `NewFile` can be rebuilt from its parts,
/// so only its path can tell which transaction owns it.
static OPEN: Mutex<Vec<Weak<StagedFiles>>> = Mutex::new(Vec::new());

/// Whether the file is not in `own` but in another transaction, which would delete it on ending.
pub(crate) fn is_staged_elsewhere(place: &Place, own: &[&StagedFilesGuard]) -> bool {
    if own.iter().any(|files| files.has(place)) {
        return false;
    }
    let open = Vec::from_iter(OPEN.lock().iter().filter_map(Weak::upgrade));
    open.iter().any(|files| files.has(place))
}

impl Deref for StagedFilesGuard {
    type Target = Arc<StagedFiles>;

    fn deref(&self) -> &Self::Target {
        &self.files
    }
}

impl Drop for StagedFilesGuard {
    fn drop(&mut self) {
        if let Some(unwanted) = self.files.stop_writers() {
            let storage = self.files.storage.clone();
            self.cleanup.start(move || unwanted.remove(&storage));
        }
    }
}

#[derive(Debug, Default)]
struct State {
    files: BTreeSet<PathBuf>,
    objects: BTreeMap<Object, Uploading>,
    /// Files that another process wrote for this transaction.
    adopted: BTreeSet<Place>,
    /// The directories that we created, and so may remove.
    directories: BTreeSet<PathBuf>,
    /// The background thread that syncs local files, and its queue.
    syncer: Option<(mpsc::Sender<PathBuf>, JoinHandle<Result<()>>)>,
    /// Set while a commit that names the files may have happened.
    keep: bool,
}

impl StagedFiles {
    /// Creates a file, and records it for syncing and cleanup. This blocks.
    pub(crate) fn create(self: &Arc<Self>, location: &str) -> Result<StagedFile> {
        let place = Place::of(location)?;
        let _creating = self.creating.read();
        self.check_open()?;
        self.metrics.files.add(1);
        let path = match place {
            Place::File(path) => path,
            Place::Object(object) => {
                let mut state = self.state.lock();
                // Fail early if a finished upload has failed, instead of writing more files in
                // vain.
                let finished = state.objects.values().filter(|it| it.is_finished());
                finished.take(1).filter_map(|it| it.job.peek()).collect::<Result<()>>()?;
                let (upload, uploading) = self.storage.upload(object.clone())?;
                state.objects.insert(object, uploading);
                return Ok(StagedFile::Remote(upload, Arc::clone(self)));
            }
        };
        // Retry: another writer's cleanup may remove an empty directory that we are about to use.
        let mut attempts = 0;
        let file = loop {
            attempts += 1;
            match self.create_local(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && attempts < 5 => {}
                result => break result.within(location)?,
            }
        };
        let output = Output { file, path, owner: Arc::clone(self) };
        Ok(StagedFile::Local(BufWriter::with_capacity(128 << 10, output)))
    }

    fn create_local(&self, path: &Path) -> io::Result<File> {
        let missing: Vec<&Path> =
            path.ancestors().skip(1).take_while(|dir| !dir.exists()).collect();
        for directory in missing.into_iter().rev() {
            match fs::create_dir(directory) {
                Ok(()) => drop(self.state.lock().directories.insert(directory.to_owned())),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error),
            }
        }
        let file = self.storage.call("create", path, || File::create_new(path));
        // A call that failed may still have created the file, so record it unless it was there
        // before.
        if !file.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists) {
            self.state.lock().files.insert(path.to_owned());
        }
        file
    }

    /// Writes a whole file.
    pub(crate) async fn put(self: &Arc<Self>, location: &str, bytes: Vec<u8>) -> Result<()> {
        let (files, location) = (Arc::clone(self), location.to_owned());
        tokio::task::spawn_blocking(move || files.put_blocking(&location, &bytes)).await?
    }

    pub(crate) fn put_blocking(self: &Arc<Self>, location: &str, bytes: &[u8]) -> Result<()> {
        let mut file = self.create(location)?;
        file.write_all(bytes).within(location)?;
        if let Place::Object(object) = Place::of(location)? {
            self.storage.remember(object, bytes);
        }
        file.finish()
    }

    /// Waits until the finished files, and the directory entries that lead to them, are durable.
    /// After a failure, they must not be committed.
    pub(crate) async fn sync(self: &Arc<Self>) -> Result<()> {
        let uploads = Vec::from_iter(self.state.lock().objects.values().cloned());
        for upload in uploads.iter().filter(|it| it.is_finished()) {
            upload.job.wait().await?;
        }
        let this = Arc::clone(self);
        tokio::task::spawn_blocking(move || {
            let mut state = this.state.lock();
            let syncer = state.syncer.take();
            let entries = state.files.iter().chain(&state.directories);
            let parents: BTreeSet<PathBuf> =
                entries.filter_map(|path| path.parent().map(Into::into)).collect();
            drop(state);
            if let Some((sender, thread)) = syncer {
                drop(sender);
                thread
                    .join()
                    .map_err(|_| io::Error::other("the thread that syncs files died"))??;
            }
            parents.iter().filter(|_| cfg!(unix)).try_for_each(|path| sync(&this.storage, path))
        })
        .await?
    }

    /// Takes ownership of files that another process wrote.
    pub(crate) fn adopt(&self, places: impl IntoIterator<Item = Place>) -> Result<()> {
        let mut state = self.state.lock();
        self.check_open()?;
        state.adopted.extend(places);
        Ok(())
    }

    fn has(&self, place: &Place) -> bool {
        let state = self.state.lock();
        state.adopted.contains(place)
            || match place {
                Place::File(path) => state.files.contains(path),
                Place::Object(object) => state.objects.contains_key(object),
            }
    }

    pub(crate) fn set_keep(&self, keep: bool) {
        self.state.lock().keep = keep;
    }

    /// After a commit, releases the `committed` files, so that dropping the guard deletes only the
    /// rest.
    pub(crate) fn remove_except<'a>(&self, committed: impl Iterator<Item = &'a str>) {
        let Ok(committed) = committed.map(Place::of).collect::<Result<Vec<_>>>() else { return };
        let mut state = self.state.lock();
        for place in committed {
            state.adopted.remove(&place);
            match place {
                Place::File(path) => drop(state.files.remove(&path)),
                Place::Object(object) if state.objects.remove(&object).is_some() => {
                    self.storage.forget_upload(&object)
                }
                Place::Object(_) => {}
            }
        }
        state.keep = false;
    }

    /// Makes every later write fail. Returns what must be removed, if anything.
    fn stop_writers(&self) -> Option<State> {
        let (_creating, mut state) = (self.creating.write(), self.state.lock());
        self.closed.store(true, Ordering::Relaxed);
        let state = std::mem::take(&mut *state);
        state.objects.values().for_each(Uploading::cancel);
        state.objects.keys().for_each(|object| self.storage.forget_upload(object));
        if state.keep || state.is_empty() { None } else { Some(state) }
    }

    fn check_open(&self) -> io::Result<()> {
        if self.closed.load(Ordering::Relaxed) {
            return Err(io::Error::other("the transaction has ended"));
        }
        Ok(())
    }
}

impl State {
    fn is_empty(&self) -> bool {
        self.files.is_empty()
            && self.objects.is_empty()
            && self.adopted.is_empty()
            && self.directories.is_empty()
    }

    /// Deletes the files and directories, after waiting for their uploads to end. This blocks.
    fn remove(self, storage: &Storage) {
        let sent = self.objects.into_iter().filter(|(_, upload)| {
            // An upload that failed may have arrived all the same.
            let _ = upload.job.block();
            upload.is_finished()
        });
        let objects = sent.map(|(object, _)| Place::Object(object)).chain(self.adopted);
        if let Err(error) = storage.remove(self.files.into_iter().map(Place::File).chain(objects)) {
            log::warn!("cannot delete an uncommitted file: {error}");
        }
        for path in self.directories.iter().rev() {
            // Fails, as it should, if another writer has put files there.
            let _ = fs::remove_dir(path);
        }
    }
}

fn sync(storage: &Storage, path: &Path) -> Result<()> {
    storage.call("sync", path, || File::open(path)?.sync_all()).within(path.display())
}

/// An uncommitted file that is open for writing. Writes block.
#[derive(Debug)]
pub(crate) enum StagedFile {
    Local(BufWriter<Output>),
    Remote(Upload, Arc<StagedFiles>),
}

#[derive(Debug)]
pub(crate) struct Output {
    file: File,
    path: PathBuf,
    owner: Arc<StagedFiles>,
}

impl StagedFile {
    /// Ends the file, and starts to sync or upload it in the background. Every file must be
    /// finished before it is committed.
    pub(crate) fn finish(&mut self) -> Result<()> {
        match self {
            Self::Local(_) => self.persist(),
            Self::Remote(upload, owner) => {
                owner.check_open()?;
                upload.finish()
            }
        }
    }

    /// The bytes buffered for the next part of an upload.
    pub(crate) fn memory_size(&self) -> usize {
        match self {
            Self::Local(_) => 0,
            Self::Remote(upload, _) => upload.memory_size(),
        }
    }

    /// Starts to sync what has been written so far, in the background. Does nothing for an object.
    pub(crate) fn persist(&mut self) -> Result<()> {
        let Self::Local(output) = self else { return Ok(()) };
        output.flush().within(output.get_ref().path.display())?;
        let Output { path, owner, .. } = output.get_ref();
        let mut state = owner.state.lock();
        owner.check_open()?;
        if state.syncer.is_none() {
            let ((sender, paths), storage) = (mpsc::channel::<PathBuf>(), owner.storage.clone());
            let work = move || paths.iter().try_for_each(|path| sync(&storage, &path));
            let thread = thread::Builder::new().name("iceberg-sync".into()).spawn(work);
            state.syncer = Some((sender, thread.map_err(Error::from)?));
        }
        if let Some((sender, _)) = &state.syncer {
            // If the syncer has stopped, `sync` will report its error.
            let _ = sender.send(path.clone());
        }
        Ok(())
    }
}

impl Write for StagedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (count, owner) = match self {
            Self::Local(output) => {
                output.get_ref().owner.check_open()?;
                (output.write(bytes)?, &output.get_ref().owner)
            }
            Self::Remote(upload, owner) => {
                owner.check_open()?;
                (upload.write(bytes)?, &*owner)
            }
        };
        owner.metrics.bytes.add(count as u64);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Local(output) => output.flush(),
            Self::Remote(..) => Ok(()),
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.owner.storage.call("write", &self.path, || self.file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
