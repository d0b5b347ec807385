//! A finished page, new or old.

use parquet::basic::{Encoding, PageType};
use parquet::column::page::{CompressedPage, Page as Content, PageWriter};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};

use super::bounds::Bounds;
use super::codec::Codec;
use super::pieces::Piece;
use crate::error::Result;

pub(super) struct Page {
    /// With its header.
    pub(super) bytes: Piece,
    /// By how many bytes it grows when it is decompressed.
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
        let compressed = codec.compress(content)?;
        let (length, num_values) = (compressed.len(), rows as u32);
        let page = match (of, compressed.into()) {
            (PageType::DICTIONARY_PAGE, buf) => {
                Content::DictionaryPage { buf, num_values, encoding, is_sorted: false }
            }
            (_, buf) => Content::DataPage {
                buf,
                num_values,
                encoding,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            },
        };
        let mut bytes = TrackedWrite::new(Vec::with_capacity(length + 32));
        SerializedPageWriter::new(&mut bytes)
            .write_page(CompressedPage::new(page, content.len()))?;
        Ok(Self {
            bytes: Piece::New(bytes.into_inner()?.into()),
            growth: content.len() as i64 - length as i64,
            encoding,
            rows,
            nulls: 0,
            bounds: None,
        })
    }
}
