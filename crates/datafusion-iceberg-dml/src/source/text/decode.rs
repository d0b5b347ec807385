//! Decodes the bytes of source files, scripts and configuration, so all accept the same encodings.

use std::io::Read;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Reads UTF-8, or UTF-16 with a byte order mark, as UTF-8 without the mark.
///
/// Invalid UTF-8 passes unchanged, so that the caller refuses it and stores no replacement
/// character.
pub fn decode_text<R: Read>(bytes: R) -> impl Read + use<R> {
    decode(bytes, None)
}

/// Like [`decode_text`], but text without a byte order mark is in `encoding`, if that is given.
pub(super) fn decode<R: Read>(bytes: R, encoding: Option<&'static Encoding>) -> impl Read + use<R> {
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true).build(bytes)
}
