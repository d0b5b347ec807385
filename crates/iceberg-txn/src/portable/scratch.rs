//! A directory in a table that lasts for one statement, and finds the files of lost attempts.
//!
//! An attempt signs in there before it writes a data file, and keeps its files only if the directory
//! is still open when they are stored. So whoever closes it first and lists it then misses none.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::PortableTable;
use crate::error::Result;
use crate::file_names::SCRATCH_PREFIX;
use crate::staging::{Owned, Staging};
use crate::storage::{Place, Storage};
use crate::write::NewFile;

pub(super) const OPEN: &str = "open";
pub(super) const ATTEMPT: &str = "attempt-";

/// Lets another process write for the transaction.
#[derive(Clone, Deserialize, Serialize)]
pub struct Ticket {
    pub(super) table: PortableTable,
    pub(super) directory: String,
    pub(super) mark: u64,
    pub(super) file_bytes: usize,
}

/// Dropping it removes the directory, and all files of attempts that were not adopted. That blocks.
#[derive(Debug)]
pub struct Scratch {
    staging: Staging,
    directory: String,
    mark: u64,
    own: Owned,
    reported: HashSet<String>,
    adopted: HashSet<Place>,
}

impl Scratch {
    /// Its name is not a hidden one, so a sweep removes what a killed process leaves.
    pub async fn open(staging: &Staging) -> Result<Self> {
        let mark = Uuid::new_v4().as_u64_pair().0;
        let directory = format!("{}/{SCRATCH_PREFIX}{mark:016x}", staging.table.directory("data"));
        let (own, (reported, adopted)) =
            (Owned::new(staging.table.storage.clone()), Default::default());
        let scratch = Self { staging: staging.clone(), directory, mark, own, reported, adopted };
        scratch.put(OPEN, OPEN.as_bytes()).await.map(|()| scratch)
    }

    /// For the attempts of one job.
    pub async fn ticket(&self) -> Result<Ticket> {
        Ok(Ticket {
            table: PortableTable::of(&self.staging.table).await?,
            directory: self.directory.clone(),
            mark: self.mark,
            file_bytes: self.staging.options.file_bytes(),
        })
    }

    /// Stores a file for attempts to read.
    pub async fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.own.put(&format!("{}/{name}", self.directory), bytes)?;
        self.own.sync().await
    }

    /// Makes the transaction the owner of `files`, which are all that `attempts` have kept.
    pub fn adopt(&mut self, attempts: &[String], files: &[NewFile]) -> Result<()> {
        let places = files.iter().map(|new| Place::of(new.file.file_path()));
        let places = places.collect::<Result<Vec<_>>>()?;
        self.staging.files.adopt(places.iter().cloned())?;
        self.adopted.extend(places);
        self.reported.extend(attempts.iter().cloned());
        Ok(())
    }

    fn close(&self) -> Result<()> {
        let storage = &self.staging.table.storage;
        let name = |place: &Place| place.name().to_owned();
        storage.remove([Place::of(&format!("{}/{OPEN}", self.directory))?])?;
        let mut doomed = list(storage, &self.directory)?;
        if doomed.iter().map(name).any(|it| it.starts_with(ATTEMPT) && !self.reported.contains(&it))
        {
            let mark = Uuid::from_u64_pair(self.mark, 0).to_string();
            let mark = mark.rsplitn(3, '-').last().unwrap_or(&mark);
            let files = list(storage, &self.staging.table.directory("data"))?.into_iter();
            doomed.extend(files.filter(|it| name(it).contains(mark) && !self.adopted.contains(it)));
        }
        storage.remove(doomed)?;
        match Place::of(&self.directory)? {
            directory @ Place::Object(_) if self.directory.starts_with("hdfs:") => {
                storage.remove([directory])
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            log::warn!("files of a statement are left: {error}");
        }
    }
}

/// All files below it.
fn list(storage: &Storage, directory: &str) -> Result<Vec<Place>> {
    let files = storage.list_blocking(Place::of(directory)?)?;
    Ok(files.into_iter().map(|file| file.place).collect())
}
