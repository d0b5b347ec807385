//! Where a table's files live.

use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::errors::Result as ParquetResult;
use parquet::file::reader::{ChunkReader, Length};

use crate::error::{Context, Error, Result};

type Watcher = dyn Fn(&str, &Path, bool) -> io::Result<()> + Send + Sync;

/// Access to the files that table metadata names.
#[derive(Clone)]
pub struct Storage {
    watcher: Option<Arc<Watcher>>,
}

impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Storage").finish_non_exhaustive()
    }
}

impl Storage {
    /// The local file system: absolute paths and `file:` locations.
    pub fn local() -> Self {
        Self { watcher: None }
    }

    /// For this project's tests, and no part of the API. `watcher` is given the name and path of
    /// each call, and whether it has taken effect yet, and can fail it.
    #[doc(hidden)]
    pub fn watched(watcher: Arc<Watcher>) -> Self {
        Self { watcher: Some(watcher) }
    }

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

    /// Locations are not URLs: `%2F` in one is three characters of a file name.
    pub(crate) fn path(&self, location: &str) -> Result<PathBuf> {
        let path = location.strip_prefix("file://").or_else(|| location.strip_prefix("file:"));
        let path = PathBuf::from(path.unwrap_or(location));
        if path.is_absolute() {
            return Ok(path);
        }
        // Only the scheme is shown, since the rest may hold credentials.
        Err(match location.split_once("://") {
            Some(("file", _)) | None => {
                Error::invalid(format!("{location} is not an absolute path"))
            }
            Some((scheme, _)) => Error::unsupported(format!("storage at {scheme}://")),
        })
    }

    pub(crate) async fn read(&self, location: &str) -> Result<Vec<u8>> {
        let (storage, path) = (self.clone(), self.path(location)?);
        let read = move || storage.call("read", &path, || std::fs::read(&path));
        tokio::task::spawn_blocking(read).await?.within(location)
    }

    pub(crate) fn check_exists(&self, location: &str) -> Result<()> {
        let path = self.path(location)?;
        self.call("stat", &path, || std::fs::metadata(&path)).within(location).map(drop)
    }

    pub(crate) fn open(&self, location: &str) -> Result<OpenFile> {
        let path = self.path(location)?;
        let file = self.call("open", &path, || File::open(&path)).within(location)?;
        let len = file.metadata().within(location)?.len();
        let file = Arc::new(Handle { file: Mutex::new(file), storage: self.clone(), path });
        Ok(OpenFile { file, len, read_ahead: 4 << 10 })
    }

    /// A file that is gone is no error. Tries twice, since nothing else will try again.
    pub(crate) fn remove(&self, path: &Path) -> io::Result<()> {
        let remove = || match self.call("remove", path, || std::fs::remove_file(path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        };
        remove().or_else(|_| remove())
    }
}

#[derive(Debug)]
struct Handle {
    file: Mutex<File>,
    storage: Storage,
    path: PathBuf,
}

/// A file that several Parquet readers can read at their own offsets.
#[derive(Clone, Debug)]
pub(crate) struct OpenFile {
    file: Arc<Handle>,
    len: u64,
    read_ahead: usize,
}

impl OpenFile {
    /// The same file, tuned for copying whole chunks rather than reading page headers.
    pub(crate) fn for_copying(&self) -> Self {
        Self { read_ahead: 256 << 10, ..self.clone() }
    }

    fn cursor(&self, offset: u64) -> Cursor {
        Cursor { file: Arc::clone(&self.file), offset }
    }
}

impl Length for OpenFile {
    fn len(&self) -> u64 {
        self.len
    }
}

impl ChunkReader for OpenFile {
    type T = BufReader<Cursor>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        Ok(BufReader::with_capacity(self.read_ahead, self.cursor(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        // A damaged footer must not choose the size of an allocation.
        if start.saturating_add(length as u64) > self.len {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let mut bytes = vec![0; length];
        self.cursor(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

pub(crate) struct Cursor {
    file: Arc<Handle>,
    offset: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Handle { file, storage, path } = self.file.as_ref();
        let mut file = file.lock();
        file.seek(SeekFrom::Start(self.offset))?;
        let read = storage.call("read", path, || file.read(buffer))?;
        self.offset += read as u64;
        Ok(read)
    }
}
