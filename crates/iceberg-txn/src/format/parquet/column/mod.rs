//! Encodes and patches the chunks of top-level primitive columns, page by page.
//!
//! The `parquet` crate's writer handles one value at a time, cannot keep an old page or an old
//! dictionary, and takes only Arrow arrays, so a patch would decode and hash every value. It still
//! writes what this module declines: nested columns, bloom filters, and the rarer codecs.
//!
//! ```text
//! OldChunk --> ColumnPatcher --.
//!                              +--> ColumnWriter --> pages --> BuiltChunk
//! new Arrow arrays ------------'
//! ```
//!
//! New pages are version 1, plain or dictionary-encoded, with checksums.

mod bounds;
mod cell;
mod chunk;
mod codec;
mod dictionary;
mod hybrid;
mod old_chunk;
mod page;
mod page_header;
mod patcher;
mod pieces;
mod strided;
mod tuning;
mod writer;

/// Where the bytes that are copied in bulk start in a buffer. Allocations are mostly aligned to a
/// page, and AMD's Zen 3 copies at a tenth of its speed to a place just 1 to 31 bytes further into one.
const COPY_OFFSET: usize = 64;

pub(crate) use chunk::BuiltChunk;
pub(crate) use old_chunk::OldChunk;
pub(crate) use page_header::is_plain_page;
pub(crate) use patcher::ColumnPatcher;
pub(crate) use writer::{ColumnFormat, ColumnWriter};
