//! [`Table`]: one immutable version of a table's metadata, positioned at a branch or a snapshot.
//!
//! Scans are added to it in `scan`. A transaction's view of its own changes is a `Table` too, made
//! by applying the pending updates in memory.

pub(crate) mod directories;
pub(crate) mod locations;
mod manifests;
pub(crate) mod name_mapping;
mod partitioner;
mod versions;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef as ArrowSchemaRef;
use iceberg::metadata_columns::{delete_file_path_field, delete_file_pos_field};
use iceberg::spec::{
    FormatVersion, MAIN_BRANCH, NestedField, NestedFieldRef, PrimitiveType, SchemaRef, SnapshotRef,
    TableMetadata, Transform,
};
use iceberg::{TableIdent, TableUpdate};
pub(crate) use manifests::CONCURRENT_READS;
use manifests::ManifestCache;
use name_mapping::NAME_MAPPING;
use parking_lot::Mutex;
pub use partitioner::Partitioner;

use crate::error::{Error, Result};
use crate::io::storage::Storage;
use crate::spec::partition::BoundSpec;
use crate::spec::properties::{AUTO_UPKEEP, Properties};
use crate::spec::refs::{Head, Refs};
use crate::spec::types::arrow_schema;

/// A table at one snapshot. It never changes: load it again to see later commits.
///
/// Clones are cheap, and share the manifests that have been read.
#[derive(Clone)]
pub struct Table {
    ident: TableIdent,
    metadata: Arc<TableMetadata>,
    metadata_location: Option<String>,
    pub(crate) refs: Arc<Refs>,
    pub(crate) head: Head,
    pub(crate) storage: Storage,
    pub(crate) manifests: Arc<ManifestCache>,
    pub(crate) committed: Committed,
    /// The first row id that is not committed. Higher ones belong to pending operations, and change
    /// if the commit is retried.
    pub(crate) committed_row_ids: u64,
    /// Why the table cannot be changed, if it belongs to another catalog.
    pub(crate) read_only_reason: Option<Arc<str>>,
    derived: Arc<Derived>,
}

/// Values derived from the metadata, computed on first use.
#[derive(Default)]
struct Derived {
    specs: Mutex<HashMap<i32, Arc<BoundSpec>>>,
    types: OnceLock<HashMap<i32, PrimitiveType>>,
}

/// The committed snapshot that any pending operations are built on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
pub(crate) struct Committed {
    snapshot_id: Option<i64>,
    pub(crate) sequence: i64,
}

impl Committed {
    fn at(snapshot: Option<&SnapshotRef>) -> Self {
        Self {
            snapshot_id: snapshot.map(|snapshot| snapshot.snapshot_id()),
            sequence: snapshot.map_or(0, |snapshot| snapshot.sequence_number()),
        }
    }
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
    ) -> Result<Self> {
        let refs = Refs::of(&serde_json::to_value(&metadata)?, &metadata)?;
        Ok(Self::with_refs(ident, metadata, refs, metadata_location, storage))
    }

    pub(crate) fn with_refs(
        ident: TableIdent,
        metadata: TableMetadata,
        refs: Refs,
        metadata_location: Option<String>,
        storage: Storage,
    ) -> Self {
        Self {
            ident,
            refs: Arc::new(refs),
            head: Head::Branch(MAIN_BRANCH.into()),
            committed: Committed::at(metadata.current_snapshot()),
            committed_row_ids: metadata.next_row_id(),
            read_only_reason: None,
            derived: Arc::default(),
            metadata: Arc::new(metadata),
            metadata_location,
            storage: storage.for_one_table(),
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

    /// The metadata file that this version was loaded from. `None` for a table that is only staged.
    pub fn metadata_location(&self) -> Option<&str> {
        self.metadata_location.as_deref()
    }

    /// The table's [schema](Self::schema) in Arrow's types, as readers return it and writers take
    /// it.
    pub fn arrow_schema(&self) -> Result<ArrowSchemaRef> {
        arrow_schema(self.fields())
    }

    pub(crate) fn fields(&self) -> &[NestedFieldRef] {
        self.schema().as_struct().fields()
    }

    /// Whether rows have ids, and deletes by position are deletion vectors.
    pub(crate) fn is_v3(&self) -> bool {
        self.metadata.format_version() >= FormatVersion::V3
    }

    /// The current schema if it has the field, or else the latest schema that does.
    pub(crate) fn schema_with(&self, field_id: i32) -> Option<&SchemaRef> {
        let having = self.metadata.schemas_iter().filter(|old| old.field_by_id(field_id).is_some());
        having.max_by_key(|schema| self.recency(schema))
    }

    /// The latest type of every primitive field that a file can have metrics of.
    pub(crate) fn primitive_types(&self) -> &HashMap<i32, PrimitiveType> {
        self.derived.types.get_or_init(|| {
            let mut schemas: Vec<&SchemaRef> = self.metadata.schemas_iter().collect();
            schemas.sort_by_key(|schema| self.recency(schema));
            let fields =
                schemas.into_iter().flat_map(|schema| schema.field_id_to_fields().values());
            fields
                .chain([delete_file_path_field(), delete_file_pos_field()])
                .filter_map(|field| Some((field.id, field.field_type.as_primitive_type()?.clone())))
                .collect()
        })
    }

    fn recency(&self, schema: &SchemaRef) -> (bool, i32) {
        (schema.schema_id() == self.schema().schema_id(), schema.schema_id())
    }

    /// The current schema, or after [time travel](Self::at) that of the snapshot.
    pub fn schema(&self) -> &SchemaRef {
        let then = self.branch().is_none().then(|| self.snapshot()?.schema_id()).flatten();
        then.and_then(|id| self.metadata.schema_by_id(id)).unwrap_or(self.metadata.current_schema())
    }

    pub(crate) fn properties(&self) -> Properties<'_> {
        Properties(self.metadata.properties())
    }

    /// Whether the two are clones of the same loaded version, on the same branch.
    pub(crate) fn is_same_version(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.metadata, &other.metadata) && self.branch() == other.branch()
    }

    pub(crate) fn saved_at(self, location: String) -> Self {
        Self { metadata_location: Some(location), ..self }
    }

    pub(crate) fn with_head(&self, head: Head) -> Self {
        let (derived, manifests) = Default::default();
        let moved = Self { head, derived, manifests, ..self.clone() };
        Self { committed: Committed::at(moved.snapshot()), ..moved }
    }

    /// The table as it will be once `updates` are committed, at `time` if one is given.
    pub(crate) fn with_pending(&self, updates: &[TableUpdate], time: Option<i64>) -> Result<Self> {
        let metadata = self.metadata().clone();
        let metadata = Arc::new(
            crate::spec::metadata_updates::change(metadata, None, updates, time)?.metadata,
        );
        // Cached manifest entries are decoded with the current schema's types, so a new schema
        // needs a new cache.
        let manifests = if metadata.current_schema_id() == self.metadata.current_schema_id() {
            Arc::clone(&self.manifests)
        } else {
            Arc::default()
        };
        let refs = Arc::new(self.refs.after(updates));
        Ok(Self { metadata, refs, manifests, derived: Arc::default(), ..self.clone() })
    }

    pub(crate) fn check_supported(&self) -> Result<()> {
        let is_encrypted = self.properties().text("encryption.key-id").is_some()
            || self.snapshot().is_some_and(|head| head.encryption_key_id().is_some());
        if is_encrypted {
            return Err(Error::unsupported("encryption").within(&self.ident));
        }
        let mut fields = self.metadata.partition_specs_iter().flat_map(|spec| spec.fields());
        if fields.any(|field| field.transform == Transform::Unknown) {
            return Err(Error::unsupported("an unknown transform").within(&self.ident));
        }
        Ok(())
    }

    /// Fails for a table that belongs to another catalog, as in a copied warehouse.
    pub(crate) fn check_is_own(&self) -> Result<()> {
        self.read_only_reason.as_deref().map_or(Ok(()), |reason| Err(Error::invalid(reason)))
    }

    /// Fails unless files that the table once named may be deleted.
    pub(crate) fn check_may_delete(&self) -> Result<()> {
        self.check_is_own()?;
        self.storage.check_may_delete(self.metadata.location())?;
        if self.properties().or("gc.enabled", true)? {
            return Ok(());
        }
        Err(Error::invalid(
            "gc.enabled is false, so no file may be deleted. Set it to true if no other table or catalog uses them",
        ))
    }

    /// Whether the table has a name mapping, and so may have imported files without field ids.
    /// Engines add the mapping when they import such files.
    pub fn has_name_mapping(&self) -> bool {
        self.properties().text(NAME_MAPPING).is_some()
    }

    /// Whether `apply-changes.auto-upkeep` asks for compaction and expiry as commits go by.
    pub fn has_auto_upkeep(&self) -> Result<bool> {
        self.properties().or(AUTO_UPKEEP, false)
    }

    /// The directory for `data` or `metadata` files.
    pub(crate) fn directory(&self, kind: &str) -> String {
        match self.properties().text(&format!("write.{kind}.path")) {
            Some(path) => path.trim_end_matches('/').to_owned(),
            None => format!("{}/{kind}", self.metadata.location().trim_end_matches('/')),
        }
    }

    /// Binds a spec to the current schema, plus any of its source columns that have been dropped.
    pub(crate) fn spec(&self, spec_id: i32) -> Result<Arc<BoundSpec>> {
        let mut specs = self.derived.specs.lock();
        if let Some(spec) = specs.get(&spec_id) {
            return Ok(Arc::clone(spec));
        }
        let spec = Arc::new(self.bind_spec(spec_id)?);
        specs.insert(spec_id, Arc::clone(&spec));
        Ok(spec)
    }

    fn bind_spec(&self, spec_id: i32) -> Result<BoundSpec> {
        let unknown =
            || Error::invalid(format!("{} has no usable partition spec {spec_id}", self.ident));
        let spec = self.metadata.partition_spec_by_id(spec_id).ok_or_else(unknown)?;
        let mut schema = Arc::clone(self.schema());
        for id in spec.fields().iter().map(|field| field.source_id) {
            if schema.field_by_id(id).is_none() {
                let last =
                    self.schema_with(id).and_then(|old| old.field_by_id(id)).ok_or_else(unknown)?;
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
            partition_type: spec.partition_type(&schema)?,
            spec: Arc::clone(spec),
            schema,
        })
    }
}

// Not derived: properties may hold secrets.
impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Table")
            .field("ident", &self.ident)
            .field("snapshot", &self.snapshot_id())
            .finish_non_exhaustive()
    }
}
