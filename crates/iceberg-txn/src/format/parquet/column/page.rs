//! A finished page, newly encoded or copied.

use parquet::basic::{Encoding, PageType};

use super::bounds::Bounds;
use super::codec::Codec;
use super::page_header::with_header;
use super::pieces::Piece;
use crate::error::Result;

pub(super) struct Page {
    /// The page's bytes, including its header.
    pub(super) bytes: Piece,
    /// Its uncompressed size minus its compressed size.
    pub(super) growth: i64,
    pub(super) encoding: Encoding,
    pub(super) rows: usize,
    pub(super) nulls: usize,
    pub(super) bounds: Bounds,
}

impl Page {
    /// A page of `rows` rows or dictionary entries, without statistics.
    pub(super) fn new(
        of: PageType,
        encoding: Encoding,
        rows: usize,
        content: &[u8],
        codec: &Codec,
    ) -> Result<Self> {
        let is_plain_data = of == PageType::DATA_PAGE && encoding == Encoding::PLAIN;
        let compressed = codec.compress(content, is_plain_data)?;
        let bytes = with_header(of, encoding, rows, content.len(), &compressed)?;
        Ok(Self {
            bytes: Piece::New(bytes),
            growth: content.len() as i64 - compressed.len() as i64,
            encoding,
            rows,
            nulls: 0,
            bounds: None,
        })
    }
}
