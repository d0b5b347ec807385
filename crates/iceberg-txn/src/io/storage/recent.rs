//! A cache of what was last read from or written to small files, by location.

use std::collections::{HashMap, VecDeque};

use parking_lot::Mutex;

use crate::spec::file_names::{has_uuid, name_in};

const MAX_BYTES: usize = 16 << 20;
/// An estimate of what an entry takes besides its content and its location.
const ENTRY_BYTES: usize = 192;

#[derive(Default)]
pub(crate) struct Recent<T>(Mutex<State<T>>);

#[derive(Default)]
struct State<T> {
    contents: HashMap<String, T>,
    /// Oldest first.
    sizes: VecDeque<(String, usize)>,
    bytes: usize,
}

impl<T: Clone> Recent<T> {
    pub(crate) fn get(&self, location: &str) -> Option<T> {
        self.0.lock().contents.get(location).cloned()
    }

    /// The `content` takes `bytes` of memory.
    pub(crate) fn add(&self, location: String, content: T, bytes: usize) {
        // Cache only unique names: one such as `v1.metadata.json` may be reused for other content.
        if !has_uuid(name_in(&location)) || bytes > MAX_BYTES / 2 {
            return;
        }
        let (mut state, bytes) = (self.0.lock(), bytes + 2 * location.len() + ENTRY_BYTES);
        state.bytes += bytes;
        state.sizes.push_back((location.clone(), bytes));
        state.contents.insert(location, content);
        while state.bytes > MAX_BYTES
            && let Some((oldest, size)) = state.sizes.pop_front()
        {
            state.bytes -= size;
            state.contents.remove(&oldest);
        }
    }

    pub(super) fn remove(&self, location: &str) {
        self.0.lock().contents.remove(location);
    }
}
