//! Detects a text file's format, compression and encoding, and passes it to the right reader.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::execution::SessionState;
use datafusion::object_store::{GetResultPayload, ObjectMeta, ObjectStore, ObjectStoreExt};
use futures::TryStreamExt;
use tokio::runtime::Handle;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::with_folders::WithFolders;
use super::{Sink, decode_text, delimited, json};
use crate::source::folders::Folders;

const COMPRESSIONS: [(&str, &[u8], FileCompressionType); 4] = [
    (".gz", b"\x1f\x8b", FileCompressionType::GZIP),
    (".zst", b"\x28\xb5\x2f\xfd", FileCompressionType::ZSTD),
    (".bz2", b"BZh", FileCompressionType::BZIP2),
    (".xz", b"\xfd7zXZ", FileCompressionType::XZ),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Format {
    /// CSV or TSV, with the delimiter that the file's extension suggests.
    Delimited(u8),
    Json,
}

impl Format {
    pub(crate) fn of(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let plain = COMPRESSIONS.iter().find_map(|(suffix, ..)| name.strip_suffix(suffix));
        match plain.unwrap_or(&name).rsplit_once('.')?.1 {
            "csv" | "txt" => Some(Self::Delimited(b',')),
            "tsv" | "tab" => Some(Self::Delimited(b'\t')),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            _ => None,
        }
    }

    pub(super) fn unit(self) -> &'static str {
        if self == Self::Json { "record" } else { "line" }
    }
}

/// Whether a file's extension is that of a format which the session reads.
pub(crate) fn has_known_format(state: &SessionState, name: &str) -> bool {
    let is_known = |(_, suffix): (_, &str)| state.get_file_format_factory(suffix).is_some();
    Format::of(name).is_some() || name.rsplit_once('.').is_some_and(is_known)
}

#[derive(Clone, Debug)]
pub(crate) struct TextFile {
    /// The name that error messages use.
    pub(crate) name: String,
    pub(crate) format: Format,
    pub(crate) store: Arc<dyn ObjectStore>,
    pub(crate) object: ObjectMeta,
    pub(crate) folders: Folders,
}

impl TextFile {
    /// Reads the whole file into `sink`. It blocks, so call it on a blocking thread.
    pub(super) fn read(&self, sink: &mut impl Sink) -> Result<()> {
        if self.folders.0.is_empty() {
            return self.read_own(sink);
        }
        let mut all = WithFolders::new(sink, &self.folders);
        self.read_own(&mut all).and_then(|()| all.add_keys())
    }

    fn read_own(&self, sink: &mut impl Sink) -> Result<()> {
        let text = self.open()?;
        match self.format {
            Format::Delimited(usual) => delimited::read(text, usual, sink),
            Format::Json => json::read(text, sink),
        }
    }

    pub(super) fn with_file_name(&self, error: DataFusionError) -> DataFusionError {
        exec_datafusion_err!("cannot read {}: {}", self.name, error.find_root().message())
    }

    fn open(&self) -> Result<impl Read> {
        let found = Handle::current().block_on(self.store.get(&self.object.location))?;
        // Compare the size and ETag only: a listing may report a finer modification time than a
        // read does, and may quote the ETag differently.
        let version = |it: &ObjectMeta| {
            (it.size, it.e_tag.as_ref().map(|tag| tag.trim_matches('"').to_owned()))
        };
        let ((size, tag), (old_size, old_tag)) = (version(&found.meta), version(&self.object));
        if size != old_size || tag.zip(old_tag).is_some_and(|(new, old)| new != old) {
            return exec_err!("it has changed since the statement or view was planned");
        }
        let bytes: Box<dyn Read + Send> = match found.payload {
            GetResultPayload::File(file, _) => Box::new(file),
            GetResultPayload::Stream(parts) => {
                Box::new(SyncIoBridge::new(StreamReader::new(parts.map_err(io::Error::from))))
            }
        };
        // Detect compression by magic bytes: downloads are often compressed or decompressed without
        // being renamed.
        let mut bytes = BufReader::with_capacity(1 << 16, bytes);
        let head = bytes.fill_buf()?;
        let packing = COMPRESSIONS.iter().find(|(_, magic, _)| head.starts_with(magic));
        let packing = packing.map_or(FileCompressionType::UNCOMPRESSED, |(.., kind)| *kind);
        Ok(decode_text(packing.convert_read(bytes)?))
    }
}
