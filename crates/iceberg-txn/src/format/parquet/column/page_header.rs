//! Reads and writes page headers, which the `parquet` crate does not expose, and writes without a
//! checksum.
//!
//! They are in Thrift's compact protocol: each field is one byte for its id delta and type,
//! followed by a zigzag varint.

use std::ops::Range;

use bytes::Bytes;
use parquet::basic::{Encoding, PageType};
use parquet::file::reader::ChunkReader;

use super::COPY_OFFSET;
use crate::error::{Error, Result};
use crate::format::varint;
use crate::io::storage::OpenFile;

/// Enough bytes to hold all the header fields that this module reads or writes.
pub(super) const PREFIX_BYTES: usize = 48;

const NEXT_INT: u8 = 0x15;
const NEXT_STRUCT: u8 = 0x1c;
const SECOND_NEXT_STRUCT: u8 = 0x2c;
const THIRD_NEXT_STRUCT: u8 = 0x3c;
const END_OF_STRUCT: u8 = 0;
const DATA_PAGE: i64 = 0;
const PLAIN: i64 = 0;

pub(super) struct PlainPage {
    pub(super) rows: i64,
    /// The page's uncompressed size minus its compressed size.
    pub(super) growth: i64,
}

/// Whether the page at `bytes` is known to need no dictionary.
pub(crate) fn is_plain_page(input: &OpenFile, bytes: &Range<u64>) -> Result<bool> {
    let length = PREFIX_BYTES.min((bytes.end - bytes.start) as usize);
    Ok(plain_page(&input.get_bytes(bytes.start, length)?).is_some())
}

/// Parses a page header. `None` unless it is that of a PLAIN-encoded version 1 data page.
pub(super) fn plain_page(mut header: &[u8]) -> Option<PlainPage> {
    let bytes = &mut header;
    let (kind, uncompressed, compressed) = (int(bytes)?, int(bytes)?, int(bytes)?);
    let has_checksum = int(bytes).is_some();
    *bytes = bytes.strip_prefix(&[if has_checksum { NEXT_STRUCT } else { SECOND_NEXT_STRUCT }])?;
    let (rows, encoding) = (int(bytes)?, int(bytes)?);
    (kind == DATA_PAGE && encoding == PLAIN)
        .then_some(PlainPage { rows, growth: uncompressed - compressed })
}

/// Prefixes a version 1 data page or a dictionary page with its header. `size` is the uncompressed
/// size.
pub(super) fn with_header(
    of: PageType,
    encoding: Encoding,
    rows: usize,
    size: usize,
    compressed: &[u8],
) -> Result<Bytes> {
    let int = |count| i32::try_from(count).map_err(|_| Error::unsupported("a page of over 2 GiB"));
    let checksum = crc32fast::hash(compressed).cast_signed();
    let common = [of as i32, int(size)?, int(compressed.len())?, checksum];
    let own = [int(rows)?, encoding as i32, Encoding::RLE as i32, Encoding::RLE as i32];
    let (start, own) = match of {
        PageType::DICTIONARY_PAGE => (THIRD_NEXT_STRUCT, &own[..2]),
        _ => (NEXT_STRUCT, &own[..]),
    };
    let mut page = Vec::with_capacity(COPY_OFFSET + compressed.len());
    for (fields, end) in [(&common[..], start), (own, END_OF_STRUCT)] {
        for field in fields {
            page.push(NEXT_INT);
            varint::write_signed((*field).into(), &mut page);
        }
        page.push(end);
    }
    page.push(END_OF_STRUCT);
    let padding = COPY_OFFSET - page.len();
    page.resize(COPY_OFFSET, 0);
    page.rotate_right(padding);
    page.extend_from_slice(compressed);
    Ok(Bytes::from(page).slice(padding..))
}

fn int(bytes: &mut &[u8]) -> Option<i64> {
    *bytes = bytes.strip_prefix(&[NEXT_INT])?;
    varint::read_signed(bytes, varint::INT_BYTES)
}
