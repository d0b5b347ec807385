//! The start of a page's header, which the `parquet` crate reads but does not show.
//!
//! It is Thrift's compact protocol: each field is a byte for its id and type, then a zigzag varint.

use crate::varint;

/// More than the fields below can take.
pub(super) const PREFIX_BYTES: usize = 48;

const NEXT_INT: u8 = 0x15;
const NEXT_STRUCT: u8 = 0x1c;
const SECOND_NEXT_STRUCT: u8 = 0x2c;
const DATA_PAGE: i64 = 0;
const PLAIN: i64 = 0;

pub(super) struct PlainPage {
    pub(super) rows: i64,
    /// By how many bytes it grows when it is decompressed.
    pub(super) growth: i64,
}

/// `None` unless it is a plain version 1 data page.
pub(super) fn plain_page(mut header: &[u8]) -> Option<PlainPage> {
    let bytes = &mut header;
    let (kind, uncompressed, compressed) = (int(bytes)?, int(bytes)?, int(bytes)?);
    let has_checksum = int(bytes).is_some();
    *bytes = bytes.strip_prefix(&[if has_checksum { NEXT_STRUCT } else { SECOND_NEXT_STRUCT }])?;
    let (rows, encoding) = (int(bytes)?, int(bytes)?);
    (kind == DATA_PAGE && encoding == PLAIN)
        .then_some(PlainPage { rows, growth: uncompressed - compressed })
}

fn int(bytes: &mut &[u8]) -> Option<i64> {
    *bytes = bytes.strip_prefix(&[NEXT_INT])?;
    varint::read_signed(bytes, varint::INT_BYTES)
}
