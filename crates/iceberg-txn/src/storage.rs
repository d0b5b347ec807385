//! Where a table's files live.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::errors::Result as ParquetResult;
use parquet::file::reader::{ChunkReader, Length};

use crate::error::{Context, Error, Result};

/// Access to the files that table metadata names.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Storage {}

impl Storage {
    /// The local file system: absolute paths and `file:` locations.
    pub fn local() -> Self {
        Self {}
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
        tokio::fs::read(self.path(location)?).await.within(location)
    }

    pub(crate) fn check_exists(&self, location: &str) -> Result<()> {
        std::fs::metadata(self.path(location)?).within(location).map(drop)
    }

    pub(crate) fn open(&self, location: &str) -> Result<OpenFile> {
        let file = File::open(self.path(location)?).within(location)?;
        let len = file.metadata().within(location)?.len();
        Ok(OpenFile { file: Arc::new(Mutex::new(file)), len, read_ahead: 4 << 10 })
    }
}

/// A file that several Parquet readers can read at their own offsets.
#[derive(Clone, Debug)]
pub(crate) struct OpenFile {
    file: Arc<Mutex<File>>,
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
    file: Arc<Mutex<File>>,
    offset: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.offset))?;
        let read = file.read(buffer)?;
        self.offset += read as u64;
        Ok(read)
    }
}
