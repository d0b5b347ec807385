//! The metadata files that this process has parsed or written last.
//!
//! A statement loads its table several times, and parsing costs far more than reading. The file is
//! still read each time, and is recognised by its bytes, so nothing here can be stale.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use iceberg::spec::TableMetadata;
use parking_lot::Mutex;
use serde_json::Value as Json;

const MAX_FILES: usize = 4;
/// Parsed, a file takes about ten times its size.
const MAX_FILE_BYTES: usize = 512 << 10;

type Parsed = (TableMetadata, Arc<Json>);

/// It is only ever tried, since a forked process may inherit it locked.
static RECENT: Mutex<VecDeque<(Bytes, Parsed)>> = Mutex::new(VecDeque::new());

pub(super) fn get(file: &Bytes) -> Option<Parsed> {
    RECENT.try_lock()?.iter().find(|(known, _)| known == file).map(|(_, parsed)| parsed.clone())
}

pub(super) fn add(file: Bytes, metadata: &TableMetadata, json: &Arc<Json>) {
    if file.len() <= MAX_FILE_BYTES
        && let Some(mut recent) = RECENT.try_lock()
    {
        recent.truncate(MAX_FILES - 1);
        recent.push_front((file, (metadata.clone(), Arc::clone(json))));
    }
}

/// Returns `json` for a commit to change, without a copy unless another load still has it.
pub(super) fn take(json: Arc<Json>) -> Json {
    if let Some(mut recent) = RECENT.try_lock() {
        recent.retain(|(_, (_, known))| !Arc::ptr_eq(known, &json));
    }
    Arc::unwrap_or_clone(json)
}
