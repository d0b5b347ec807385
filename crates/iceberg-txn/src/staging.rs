//! Files that are written but not committed.
//!
//! Every new file goes through a [`Staging`], which syncs it to disk before the commit and removes
//! it if no commit happens.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use crate::error::{Context, Error, Result};
use crate::storage::Storage;
use crate::table::Table;
use crate::write::Options;

/// Where a transaction's writers put files. Once the transaction ends, they fail.
#[derive(Clone, Debug)]
pub struct Staging {
    pub(crate) table: Table,
    pub(crate) files: Arc<Uncommitted>,
    /// For data files without the lineage columns.
    pub(crate) options: Arc<Options>,
    /// For those with them.
    pub(crate) with_lineage: Arc<Options>,
}

impl Staging {
    /// The same, for data files of another size than the table's target.
    pub fn with_target_file_size(&self, bytes: usize) -> Self {
        let [options, with_lineage] =
            [&self.options, &self.with_lineage].map(|it| Arc::new(it.with_file_bytes(bytes)));
        Self { options, with_lineage, ..self.clone() }
    }
}

#[derive(Debug)]
pub(crate) struct Uncommitted {
    storage: Storage,
    closed: AtomicBool,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    files: BTreeSet<PathBuf>,
    /// Those that we made, so may remove.
    directories: BTreeSet<PathBuf>,
    syncer: Option<(mpsc::Sender<PathBuf>, JoinHandle<Result<()>>)>,
    /// Set while a commit that names the files may have happened.
    keep: bool,
}

impl Uncommitted {
    pub(crate) fn new(storage: Storage) -> Arc<Self> {
        Arc::new(Self { storage, closed: AtomicBool::new(false), state: Mutex::default() })
    }

    pub(crate) fn create(self: &Arc<Self>, location: &str) -> Result<StagedFile> {
        let path = self.storage.path(location)?;
        let mut state = self.state.lock();
        self.check_open()?;
        // A failing writer removes the empty directories that it made, which we may be about to use.
        let mut attempts = 0;
        let file = loop {
            attempts += 1;
            match state.create(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && attempts < 5 => {}
                result => break result.within(location)?,
            }
        };
        Ok(StagedFile {
            file: BufWriter::with_capacity(128 << 10, file),
            path,
            owner: Arc::clone(self),
        })
    }

    pub(crate) fn put(self: &Arc<Self>, location: &str, bytes: &[u8]) -> Result<()> {
        let mut file = self.create(location)?;
        file.write_all(bytes).within(location)?;
        file.persist()
    }

    /// Returns once the finished files, and the directory entries that lead to them, are on disk.
    pub(crate) async fn sync(self: &Arc<Self>) -> Result<()> {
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
            if cfg!(unix) { parents.iter().try_for_each(|path| sync(path)) } else { Ok(()) }
        })
        .await?
    }

    pub(crate) fn set_keep(&self, keep: bool) {
        self.state.lock().keep = keep;
    }

    /// After a commit, removes the files that it did not take.
    pub(crate) fn remove_except<'a>(&self, committed: impl Iterator<Item = &'a str>) {
        let Ok(committed) =
            committed.map(|location| self.storage.path(location)).collect::<Result<BTreeSet<_>>>()
        else {
            return;
        };
        let mut state = self.state.lock();
        state.files.retain(|path| !committed.contains(path));
        state.keep = false;
    }

    /// Stops all writers, and removes the files unless they are to be kept.
    pub(crate) fn close(&self) {
        let mut state = self.state.lock();
        self.closed.store(true, Ordering::Relaxed);
        let state = std::mem::take(&mut *state);
        if state.keep {
            return;
        }
        for path in &state.files {
            if let Err(error) = fs::remove_file(path) {
                log::warn!("cannot remove the uncommitted file {}: {error}", path.display());
            }
        }
        for path in state.directories.iter().rev() {
            // Fails, as it should, if another writer has put files there.
            let _ = fs::remove_dir(path);
        }
    }

    fn check_open(&self) -> io::Result<()> {
        if self.closed.load(Ordering::Relaxed) {
            return Err(io::Error::other("the transaction has ended"));
        }
        Ok(())
    }
}

impl Drop for Uncommitted {
    fn drop(&mut self) {
        self.close();
    }
}

impl State {
    fn create(&mut self, path: &Path) -> io::Result<File> {
        let missing: Vec<&Path> =
            path.ancestors().skip(1).take_while(|dir| !dir.exists()).collect();
        for directory in missing.into_iter().rev() {
            match fs::create_dir(directory) {
                Ok(()) => drop(self.directories.insert(directory.to_owned())),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error),
            }
        }
        let file = File::create_new(path)?;
        self.files.insert(path.to_owned());
        Ok(file)
    }
}

fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).within(path.display())
}

#[derive(Debug)]
pub(crate) struct StagedFile {
    file: BufWriter<File>,
    path: PathBuf,
    owner: Arc<Uncommitted>,
}

impl StagedFile {
    /// What is written so far reaches the disk in the background. The file must end with a call.
    pub(crate) fn persist(&mut self) -> Result<()> {
        self.file.flush().within(self.path.display())?;
        let mut state = self.owner.state.lock();
        self.owner.check_open()?;
        if state.syncer.is_none() {
            let (sender, paths) = mpsc::channel::<PathBuf>();
            let work = move || paths.iter().try_for_each(|path| sync(&path));
            let thread = thread::Builder::new().name("iceberg-sync".into()).spawn(work);
            state.syncer = Some((sender, thread.map_err(Error::from)?));
        }
        if let Some((sender, _)) = &state.syncer {
            // A syncer that has stopped gives its error to `sync`.
            let _ = sender.send(self.path.clone());
        }
        Ok(())
    }
}

impl Write for StagedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.owner.check_open()?;
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
