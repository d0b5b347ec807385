//! One version of a table.

use std::sync::Arc;

use arrow::datatypes::{Schema as ArrowSchema, SchemaRef as ArrowSchemaRef};
use iceberg::TableIdent;
use iceberg::spec::{
    FormatVersion, NestedField, PartitionSpecRef, SchemaRef, StructType, TableMetadata,
};

use crate::avro_names::escaped_spec;
use crate::error::{Error, Result};
use crate::manifest::ManifestCache;
use crate::properties::Properties;
use crate::storage::Storage;
use crate::types::arrow_field;

/// A table at one snapshot. It never changes: load it again to see later commits.
#[derive(Clone)]
pub struct Table {
    ident: TableIdent,
    metadata: Arc<TableMetadata>,
    metadata_location: Option<String>,
    pub(crate) storage: Storage,
    pub(crate) manifests: Arc<ManifestCache>,
    pub(crate) committed: Committed,
}

/// The snapshot under any pending operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Committed {
    snapshot_id: Option<i64>,
    pub(crate) sequence: i64,
}

impl Table {
    /// Makes a table, for implementations of [`Catalog`](crate::Catalog).
    ///
    /// One without a `metadata_location` does not exist yet, and its first commit creates it.
    pub fn new(
        ident: TableIdent,
        metadata: TableMetadata,
        metadata_location: Option<String>,
        storage: Storage,
    ) -> Self {
        Self {
            ident,
            committed: Committed {
                snapshot_id: metadata.current_snapshot_id(),
                sequence: metadata.current_snapshot().map_or(0, |head| head.sequence_number()),
            },
            metadata: Arc::new(metadata),
            metadata_location,
            storage,
            manifests: Arc::default(),
        }
    }

    /// The table's name in its catalog.
    pub fn ident(&self) -> &TableIdent {
        &self.ident
    }

    /// Schemas, specs, snapshots and properties.
    pub fn metadata(&self) -> &TableMetadata {
        &self.metadata
    }

    /// The metadata file that this version was loaded from.
    pub fn metadata_location(&self) -> Option<&str> {
        self.metadata_location.as_deref()
    }

    /// The current schema as readers yield it and writers take it.
    pub fn arrow_schema(&self) -> Result<ArrowSchemaRef> {
        let fields = self.schema().as_struct().fields().iter().map(|field| arrow_field(field));
        Ok(Arc::new(ArrowSchema::new(fields.collect::<Result<Vec<_>>>()?)))
    }

    pub(crate) fn schema(&self) -> &SchemaRef {
        self.metadata.current_schema()
    }

    pub(crate) fn properties(&self) -> Properties<'_> {
        Properties(self.metadata.properties())
    }

    pub(crate) fn with_pending(&self, metadata: TableMetadata) -> Self {
        Self { metadata: Arc::new(metadata), ..self.clone() }
    }

    pub(crate) fn check_supported(&self) -> Result<()> {
        if self.metadata.format_version() > FormatVersion::V2 {
            return Err(Error::unsupported("format version 3").within(&self.ident));
        }
        if self.properties().text("encryption.key-id").is_some() {
            return Err(Error::unsupported("encryption").within(&self.ident));
        }
        Ok(())
    }

    /// The directory for `data` or `metadata` files.
    pub(crate) fn directory(&self, kind: &str) -> String {
        match self.properties().text(&format!("write.{kind}.path")) {
            Some(path) => path.trim_end_matches('/').to_owned(),
            None => format!("{}/{kind}", self.metadata.location().trim_end_matches('/')),
        }
    }

    /// Binds a spec to the current schema, plus any of its source columns that have been dropped.
    pub(crate) fn spec(&self, spec_id: i32) -> Result<BoundSpec> {
        let unknown =
            || Error::invalid(format!("{} has no usable partition spec {spec_id}", self.ident));
        let spec = self.metadata.partition_spec_by_id(spec_id).ok_or_else(unknown)?;
        let mut schema = Arc::clone(self.schema());
        for id in spec.fields().iter().map(|field| field.source_id) {
            if schema.field_by_id(id).is_none() {
                let versions = self
                    .metadata
                    .schemas_iter()
                    .filter_map(|old| Some((old.schema_id(), old.field_by_id(id)?)));
                let (_, last) = versions.max_by_key(|(version, _)| *version).ok_or_else(unknown)?;
                let dropped = NestedField::optional(
                    id,
                    format!("__dropped_{id}"),
                    last.field_type.as_ref().clone(),
                );
                schema = Arc::new(
                    schema.as_ref().clone().into_builder().with_fields([dropped.into()]).build()?,
                );
            }
        }
        Ok(BoundSpec {
            partition_type: escaped_spec(spec)?.partition_type(&schema)?,
            spec: Arc::clone(spec),
            schema,
        })
    }
}

// Properties may hold secrets.
impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Table")
            .field("ident", &self.ident)
            .field("snapshot", &self.metadata.current_snapshot_id())
            .finish_non_exhaustive()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct BoundSpec {
    pub(crate) spec: PartitionSpecRef,
    pub(crate) schema: SchemaRef,
    /// With the field names that manifests have.
    pub(crate) partition_type: StructType,
}
