//! Adds the columns of a text file's `key=value` folders to each of its rows.

use datafusion::common::Result;

use super::{Form, Sink};
use crate::letter_case::is_same_name;
use crate::source::folders::Folders;

/// The folders' columns follow those of the header, or of the first record. Their values are typed
/// as a CSV file's are. Where a row has a value of its own for such a column, that one stands.
pub(super) struct WithFolders<'a, S> {
    sink: &'a mut S,
    folders: &'a Folders,
    /// For each of the file's columns, its index in `sink`.
    places: Vec<usize>,
    /// For each key, the index of its column in `sink`, once it is there.
    keys: Vec<Option<usize>>,
    /// For each column of `sink`, whether the current row has set it.
    is_set: Vec<bool>,
}

impl<'a, S: Sink> WithFolders<'a, S> {
    pub(super) fn new(sink: &'a mut S, folders: &'a Folders) -> Self {
        let keys = vec![None; folders.0.len()];
        Self { sink, folders, places: Vec::new(), keys, is_set: Vec::new() }
    }

    /// Adds the columns of the keys that `sink` does not have yet.
    pub(super) fn add_keys(&mut self) -> Result<()> {
        for (at, (key, _)) in self.folders.0.iter().enumerate() {
            if self.keys[at].is_none() {
                self.keys[at] = Some(self.add(key)?);
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &str) -> Result<usize> {
        self.is_set.push(false);
        self.sink.column(name).map(|()| self.is_set.len() - 1)
    }
}

impl<S: Sink> Sink for WithFolders<'_, S> {
    fn column(&mut self, name: &str) -> Result<()> {
        let key = self.folders.0.iter().position(|(key, _)| is_same_name(key, name));
        let place = key.and_then(|at| self.keys[at]).map_or_else(|| self.add(name), Ok)?;
        if let Some(at) = key {
            self.keys[at] = Some(place);
        }
        self.places.push(place);
        Ok(())
    }

    fn value(&mut self, column: usize, text: &str, form: Form) {
        self.is_set[self.places[column]] = true;
        self.sink.value(self.places[column], text, form);
    }

    fn end_row(&mut self, place: u64) -> Result<()> {
        self.add_keys()?;
        for (&column, (_, value)) in self.keys.iter().flatten().zip(&self.folders.0) {
            if let (false, Some(text)) = (std::mem::take(&mut self.is_set[column]), value) {
                self.sink.value(column, text, Form::Bare);
            }
        }
        self.sink.end_row(place)
    }
}
