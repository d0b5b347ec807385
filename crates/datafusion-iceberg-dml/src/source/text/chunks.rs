//! Opens a text file, and cuts it into chunks of whole records that can be parsed in parallel.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::object_store::{GetResultPayload, ObjectMeta, ObjectStore, ObjectStoreExt};
use futures::TryStreamExt;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::cells::{Columns, Wanted};
use super::decode::decode;
use super::delimited::Delimited;
use super::{Envelopes, MAX_RECORD_MIB, TextOptions, json};
use crate::source::listing::DataFile;
use crate::threads::spawn_blocking;

/// How much of a file is looked at to find its layout.
pub(super) const HEAD_BYTES: usize = 1 << 16;

const COMPRESSIONS: [(&str, &[u8], FileCompressionType); 4] = [
    (".gz", b"\x1f\x8b", FileCompressionType::GZIP),
    (".zst", b"\x28\xb5\x2f\xfd", FileCompressionType::ZSTD),
    (".bz2", b"BZh", FileCompressionType::BZIP2),
    (".xz", b"\xfd7zXZ", FileCompressionType::XZ),
];

/// A lower-case file name without a suffix such as `.gz`.
pub(crate) fn without_compression(name: &str) -> &str {
    COMPRESSIONS.iter().find_map(|(suffix, ..)| name.strip_suffix(suffix)).unwrap_or(name)
}

#[derive(Clone)]
pub(super) enum Layout {
    Delimited(Arc<Delimited>),
    Json { is_array: bool, envelopes: Option<Arc<Envelopes>> },
}

pub(super) struct Chunk {
    pub(super) bytes: Vec<u8>,
    /// The number of the line in which `bytes` start.
    line: usize,
}

impl Chunk {
    pub(super) fn skip_line_ends(&self, offset: usize) -> usize {
        offset + self.bytes[offset..].iter().take_while(|it| b"\r\n".contains(it)).count()
    }

    /// An error about the line that has `offset`, or that starts after the line endings there.
    pub(super) fn error(&self, offset: usize, cause: impl Display) -> DataFusionError {
        let line = self.line + line_ends(&self.bytes[..self.skip_line_ends(offset)]);
        exec_datafusion_err!("line {line} {cause}")
    }

    /// The columns, and the offset at which each row starts.
    pub(super) fn parse(&self, layout: &Layout, wanted: Wanted) -> Result<(Columns, Vec<usize>)> {
        if let Err(error) = std::str::from_utf8(&self.bytes) {
            return Err(self.error(error.valid_up_to(), "is not UTF-8: set the option encoding"));
        }
        match layout {
            Layout::Delimited(layout) => layout.parse(self, wanted),
            Layout::Json { is_array, envelopes: None } => json::parse(self, *is_array, wanted),
            Layout::Json { is_array, envelopes: Some(envelopes) } => {
                let records = envelopes.flatten(&self.bytes, *is_array);
                let records = records.map_err(|(offset, cause)| self.error(offset, cause))?;
                let flat = Self { bytes: records.json, line: self.line };
                Ok((json::parse(&flat, false, wanted)?.0, records.starts))
            }
        }
    }
}

/// Counts line endings. CRLF, a lone CR and a lone LF each count once.
fn line_ends(bytes: &[u8]) -> usize {
    let lone = memchr::memchr_iter(b'\r', bytes).filter(|at| bytes.get(at + 1) != Some(&b'\n'));
    memchr::memchr_iter(b'\n', bytes).count() + lone.count()
}

/// Its methods block, except for `open`.
pub(super) struct Chunks {
    text: Box<dyn Read + Send>,
    /// What has been read and not handed out.
    rest: Chunk,
    is_at_end: bool,
    /// Whether the decoder puts U+FFFD in place of bytes that are not in the stated encoding.
    is_decoded: bool,
    pub(super) layout: Layout,
}

impl Chunks {
    pub(super) async fn open(
        store: &dyn ObjectStore,
        file: &DataFile,
        options: &TextOptions,
    ) -> Result<Self> {
        let found = store.get(&file.object.location).await?;
        // Compare the size and ETag only: a listing may report a finer modification time than a
        // read does, and may quote the ETag differently.
        let version = |it: &ObjectMeta| {
            (it.size, it.e_tag.as_ref().map(|tag| tag.trim_matches('"').to_owned()))
        };
        let ((size, tag), (old_size, old_tag)) = (version(&found.meta), version(&file.object));
        if size != old_size || tag.zip(old_tag).is_some_and(|(new, old)| new != old) {
            return exec_err!("it has changed since the statement or view was planned");
        }
        let bytes: Box<dyn Read + Send> = match found.payload {
            GetResultPayload::File(file, _) => Box::new(file),
            GetResultPayload::Stream(parts) => {
                Box::new(SyncIoBridge::new(StreamReader::new(parts.map_err(io::Error::from))))
            }
        };
        let has_tabs = matches!(file.extension.as_str(), "tsv" | "tab");
        // A declared schema may have the keys of the folders too.
        let mut options = options.clone();
        options.columns = options.columns.map(|all| {
            all.iter().filter(|it| file.folders.get(it.name()).is_none()).cloned().collect()
        });
        spawn_blocking(move || Self::start(bytes, has_tabs, &options)).await
    }

    fn start(bytes: Box<dyn Read + Send>, has_tabs: bool, options: &TextOptions) -> Result<Self> {
        // Go by the magic bytes: downloads are often compressed or unpacked without being renamed.
        let mut bytes = BufReader::with_capacity(HEAD_BYTES, bytes);
        let head = bytes.fill_buf()?;
        let packing = COMPRESSIONS.iter().find(|(_, magic, _)| head.starts_with(magic));
        let packing = packing.map_or(FileCompressionType::UNCOMPRESSED, |(.., kind)| *kind);
        let mut this = Self {
            text: Box::new(decode(packing.convert_read(bytes)?, options.encoding)),
            rest: Chunk { bytes: Vec::new(), line: 1 },
            is_at_end: false,
            is_decoded: options.encoding.is_some(),
            layout: Layout::Json { is_array: false, envelopes: None },
        };
        this.fill(HEAD_BYTES)?;
        if options.is_json {
            let is_array = this.rest.bytes.trim_ascii_start().starts_with(b"[");
            let layout = Layout::Json { is_array, envelopes: options.envelopes.clone() };
            return Ok(Self { layout, ..this });
        }
        let (mut layout, preamble) = Delimited::new(&this.rest.bytes, has_tabs, options)?;
        this.take(preamble);
        this.layout = Layout::Delimited(Arc::new(layout.clone()));
        while let Some(mut chunk) = this.next(HEAD_BYTES)? {
            if let Some(end) = layout.read_first_row(&chunk, options)? {
                chunk.bytes.append(&mut this.rest.bytes);
                (this.rest, this.layout) = (chunk, Layout::Delimited(Arc::new(layout)));
                this.take(end);
                return Ok(this);
            }
        }
        match options.columns {
            Some(_) => Ok(this),
            None => exec_err!("it is empty, and needs at least a header"),
        }
    }

    /// Reads until `rest` has `size` bytes, or the file ends.
    fn fill(&mut self, size: usize) -> Result<()> {
        let bytes = &mut self.rest.bytes;
        let mut filled = bytes.len();
        bytes.resize(size.max(filled), 0);
        while filled < size && !self.is_at_end {
            let count = self.text.read(&mut bytes[filled..])?;
            (filled, self.is_at_end) = (filled + count, count == 0);
        }
        bytes.truncate(filled);
        Ok(())
    }

    fn take(&mut self, end: usize) -> Chunk {
        let bytes = self.rest.bytes.split_off(end);
        let line = self.rest.line + line_ends(&self.rest.bytes);
        std::mem::replace(&mut self.rest, Chunk { bytes, line })
    }

    /// The next records: about `size` bytes of them, or one that is longer.
    pub(super) fn next(&mut self, mut size: usize) -> Result<Option<Chunk>> {
        let limit = MAX_RECORD_MIB << 20;
        loop {
            self.fill(size)?;
            let end = match &self.layout {
                Layout::Delimited(layout) => layout.rows_end(&self.rest, self.is_at_end)?,
                Layout::Json { .. } if self.is_at_end => self.rest.bytes.len(),
                Layout::Json { is_array, .. } => json::records_end(&self.rest.bytes, *is_array),
            };
            if end > 0 {
                let mut chunk = self.take(end);
                // An array is cut at a comma. Make each part an array of its own.
                if let (Layout::Json { is_array: true, .. }, Some(comma)) =
                    (&self.layout, self.rest.bytes.first_mut())
                {
                    chunk.bytes.push(b']');
                    *comma = b'[';
                }
                let replaced = || memchr::memmem::find(&chunk.bytes, "\u{fffd}".as_bytes());
                return match self.is_decoded.then(replaced).flatten() {
                    Some(at) => {
                        Err(chunk.error(at, "is not in the encoding that the option names"))
                    }
                    None => Ok(Some(chunk)),
                };
            } else if self.is_at_end {
                return Ok(None);
            } else if size > limit {
                let cause =
                    format!("is over {MAX_RECORD_MIB} MiB, or has a quote that is not closed");
                return Err(self.rest.error(0, cause));
            }
            size = (size * 2).min(limit + HEAD_BYTES);
        }
    }
}
