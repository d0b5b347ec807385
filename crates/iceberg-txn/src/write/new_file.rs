//! The description of a file that is not in any snapshot yet.

use iceberg::spec::{DataFile, read_data_files_from_avro, write_data_files_to_avro};

use crate::error::{Error, Result};
use crate::partition::Partition;
use crate::table::Table;

/// A data or delete file that an [`Operation`](crate::Operation) can add.
#[derive(Clone, Debug)]
pub struct NewFile {
    pub(crate) spec_id: i32,
    pub(crate) file: DataFile,
}

impl NewFile {
    /// Describes a file that something else wrote. Nothing syncs it, or removes it on failure.
    pub fn new(spec_id: i32, file: DataFile) -> Self {
        Self { spec_id, file }
    }

    /// What the manifest will say.
    pub fn file(&self) -> &DataFile {
        &self.file
    }

    /// The id of the file's partition spec.
    pub fn spec_id(&self) -> i32 {
        self.spec_id
    }

    /// Serialises files of one spec, to send them from a writer to the committer.
    pub fn encode(
        table: &Table,
        spec_id: i32,
        files: impl IntoIterator<Item = Self>,
    ) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let of_spec = |new: Self| {
            if new.spec_id == spec_id {
                Ok(new.file)
            } else {
                Err(Error::invalid("the files are of several specs"))
            }
        };
        let files = files.into_iter().map(of_spec).collect::<Result<Vec<_>>>()?;
        write_data_files_to_avro(
            &mut bytes,
            files,
            &table.spec(spec_id)?.partition_type,
            table.metadata().format_version(),
        )?;
        Ok(bytes)
    }

    /// Undoes [`encode`](Self::encode).
    pub fn decode(table: &Table, spec_id: i32, mut bytes: &[u8]) -> Result<Vec<Self>> {
        let (spec, version) = (table.spec(spec_id)?, table.metadata().format_version());
        let files = read_data_files_from_avro(
            &mut bytes,
            table.schema(),
            spec_id,
            &spec.partition_type,
            version,
        )?;
        Ok(files.into_iter().map(|file| Self::new(spec_id, file)).collect())
    }

    pub(crate) fn partition(&self) -> Partition {
        Partition { spec_id: self.spec_id, values: self.file.partition().clone() }
    }
}
