//! The table properties that shape a Parquet file.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use iceberg::metadata_columns::{delete_file_path_field, delete_file_pos_field};
use iceberg::spec::{DataContentType, NestedFieldRef, PrimitiveType, Type};
use parquet::basic::{BrotliLevel, Compression, GzipLevel, ZstdLevel};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use parquet::schema::types::SchemaDescriptor;

use super::encoder::Column;
use crate::error::{Error, Result};
use crate::spec::properties::Properties;
use crate::spec::types::parquet_schema;
use crate::table::Table;

/// The length at which footers truncate string and binary bounds, unless a metrics mode needs more.
const FOOTER_BOUND_BYTES: usize = 64;

/// Which metrics a manifest records for a column, as in `write.metadata.metrics.*`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum MetricsMode {
    None,
    Counts,
    Truncate(usize),
}

impl FromStr for MetricsMode {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        Ok(match text {
            "none" => Self::None,
            "counts" => Self::Counts,
            "full" => Self::Truncate(usize::MAX),
            _ => {
                let length = text.strip_prefix("truncate(").and_then(|rest| rest.strip_suffix(')'));
                Self::Truncate(
                    length
                        .and_then(|length| length.parse().ok())
                        .filter(|length| *length > 0)
                        .ok_or(())?,
                )
            }
        })
    }
}

/// How to write one kind of file: its columns, Parquet settings, size limits and metrics modes.
#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(super) content: DataContentType,
    pub(super) equality_ids: Option<Vec<i32>>,
    pub(super) fields: Vec<NestedFieldRef>,
    pub(super) parquet: WriterPropertiesBuilder,
    pub(super) row_group_bytes: usize,
    pub(super) file_bytes: usize,
    pub(super) metrics: HashMap<i32, MetricsMode>,
    /// Built for the first file and shared by the rest, so that they share compression tuning.
    columns: OnceLock<Arc<[Column]>>,
}

impl Options {
    pub(crate) fn for_data(table: &Table) -> Result<Self> {
        let properties = table.properties();
        if properties.text("write.location-provider.impl").is_some() {
            return Err(Error::unsupported("write.location-provider.impl"));
        }
        let options = Self::new(properties, table.fields().to_vec(), DataContentType::Data)?;
        options.with_metrics(table)?.with_bloom_filters(table)
    }

    /// These options, with the lineage columns after the table's.
    pub(crate) fn with_lineage(&self, table: &Table) -> Self {
        let fields = [self.fields.clone(), table.lineage_columns()].concat();
        Self { fields, columns: OnceLock::new(), ..self.clone() }
    }

    pub(crate) fn file_bytes(&self) -> usize {
        self.file_bytes
    }

    pub(crate) fn with_file_bytes(&self, file_bytes: usize) -> Self {
        Self { file_bytes, ..self.clone() }
    }

    pub(super) fn columns(&self) -> Result<Arc<[Column]>> {
        if let Some(columns) = self.columns.get() {
            return Ok(Arc::clone(columns));
        }
        let columns = Column::all(&self.fields, &self.parquet)?;
        Ok(Arc::clone(self.columns.get_or_init(|| columns.into())))
    }

    pub(super) fn for_position_deletes(table: &Table) -> Result<Self> {
        let fields = [delete_file_path_field(), delete_file_pos_field()].map(Clone::clone);
        Self::new(table.properties(), fields.into(), DataContentType::PositionDeletes)
    }

    pub(super) fn for_equality_deletes(table: &Table, ids: &[i32]) -> Result<Self> {
        for id in ids {
            let schema = table.schema();
            let of = schema.as_struct().field_by_id(*id).map(|field| field.field_type.as_ref());
            // No nested keys: Spark reads a struct's member as NULL in a query that does not select
            // it.
            if of.is_none_or(|of| !of.is_primitive() || of.is_floating_type()) {
                return Err(Error::invalid(format!(
                    "{} cannot be an equality key, which must be a whole column of a primitive type, \
                     and not a float or a double",
                    schema.name_by_field_id(*id).map_or(format!("field {id}"), Into::into)
                )));
            }
            // Of a delete file's `fixed` keys, Spark applies only the last.
            if let Some(Type::Primitive(PrimitiveType::Fixed(_))) = of {
                return Err(Error::unsupported("an equality key of type fixed"));
            }
        }
        if ids.is_empty() {
            return Err(Error::invalid("an equality delete needs a key"));
        }
        let fields =
            table.fields().iter().filter(|field| ids.contains(&field.id)).cloned().collect();
        let options = Self::new(table.properties(), fields, DataContentType::EqualityDeletes)?;
        Ok(Self { equality_ids: Some(ids.to_vec()), ..options.with_metrics(table)? })
    }

    fn with_metrics(mut self, table: &Table) -> Result<Self> {
        let (properties, schema) = (table.properties(), table.schema());
        let default = properties.get("write.metadata.metrics.default")?;
        let inferred: usize =
            properties.or("write.metadata.metrics.max-inferred-column-defaults", 100)?;
        let primitives = by_priority(table.fields());
        let order = &table.metadata().default_sort_order().fields;
        for (rank, id) in primitives.into_iter().enumerate() {
            let is_sorted = order
                .iter()
                .any(|field| field.source_id == id && field.transform.preserves_order());
            let default = match default {
                Some(mode @ MetricsMode::Truncate(_)) => mode,
                _ if is_sorted || (default.is_none() && rank < inferred) => {
                    MetricsMode::Truncate(16)
                }
                other => other.unwrap_or(MetricsMode::None),
            };
            let name = schema.name_by_field_id(id).unwrap_or_default();
            let mode = properties.or(&format!("write.metadata.metrics.column.{name}"), default)?;
            self.metrics.insert(id, mode);
            if matches!(mode, MetricsMode::Truncate(length) if length > FOOTER_BOUND_BYTES / 4) {
                self.parquet = self.parquet.set_statistics_truncate_length(None);
            }
        }
        Ok(self)
    }

    fn with_bloom_filters(mut self, table: &Table) -> Result<Self> {
        let properties = table.properties();
        // A bloom filter's size is a power of two, so round the limit down.
        let max_bytes =
            1u64 << properties.positive("write.parquet.bloom-filter-max-bytes", 1 << 20)?.ilog2();
        for column in SchemaDescriptor::new(parquet_schema(&self.fields)?).columns() {
            let id = column.self_type().get_basic_info().id();
            let name = table.schema().name_by_field_id(id).unwrap_or_default();
            let key = |setting: &str| format!("write.parquet.bloom-filter-{setting}.column.{name}");
            if !properties.or(&key("enabled"), false)? {
                continue;
            }
            let fpp =
                Some(properties.or(&key("fpp"), 0.01f64)?).filter(|fpp| *fpp > 0.0 && *fpp < 1.0);
            let fpp = fpp.ok_or_else(|| properties.bad(&key("fpp")))?;
            // Parquet's formula for a filter's size, solved for the number of values.
            let room = (-(max_bytes as f64) * (1.0 - fpp.powf(0.125)).ln()) as u64;
            let values = room.min(properties.or(&key("ndv"), u64::MAX)?).max(1);
            self.parquet = self
                .parquet
                .set_column_bloom_filter_fpp(column.path().clone(), fpp)
                .set_column_bloom_filter_ndv(column.path().clone(), values);
        }
        Ok(self)
    }

    /// Reads the options for files of `content`. For a delete file, `write.delete.*` overrides
    /// `write.*`.
    fn new(
        properties: Properties,
        fields: Vec<NestedFieldRef>,
        content: DataContentType,
    ) -> Result<Self> {
        let (prefix, file_bytes) = match content {
            DataContentType::Data => ("write", 512 << 20),
            _ => ("write.delete", 64 << 20),
        };
        let key = |name: &str| {
            let own = format!("{prefix}.{name}");
            if properties.text(&own).is_some() { own } else { format!("write.{name}") }
        };
        let format: String = properties.or(&key("format.default"), "parquet".into())?;
        if format != "parquet" {
            return Err(Error::unsupported(format!(
                "writing file format {}",
                format.to_uppercase()
            )));
        }
        let page_rows = properties.positive(&key("parquet.page-row-limit"), 20_000)?;
        let parquet = WriterProperties::builder()
            .set_compression(compression(
                properties,
                &key("parquet.compression-codec"),
                &key("parquet.compression-level"),
            )?)
            .set_data_page_size_limit(
                properties.positive(&key("parquet.page-size-bytes"), 1 << 20)?,
            )
            .set_dictionary_page_size_limit(
                properties.positive(&key("parquet.dict-size-bytes"), 2 << 20)?,
            )
            .set_data_page_row_count_limit(page_rows)
            .set_write_batch_size(page_rows.min(1024))
            .set_statistics_truncate_length(Some(FOOTER_BOUND_BYTES));
        Ok(Self {
            content,
            equality_ids: None,
            fields,
            parquet,
            row_group_bytes: properties
                .positive(&key("parquet.row-group-size-bytes"), 128 << 20)?,
            file_bytes: properties
                .positive(&format!("{prefix}.target-file-size-bytes"), file_bytes)?,
            metrics: HashMap::new(),
            columns: OnceLock::new(),
        })
    }
}

/// Primitive field ids in the order in which Java gives them default metrics: a level's primitives
/// first, and then each of its nested fields.
fn by_priority(fields: &[NestedFieldRef]) -> Vec<i32> {
    let primitives = fields.iter().filter(|field| field.field_type.is_primitive());
    let nested = fields.iter().flat_map(|field| match field.field_type.as_ref() {
        Type::Struct(of) => by_priority(of.fields()),
        Type::List(of) => by_priority(std::slice::from_ref(&of.element_field)),
        Type::Map(of) => by_priority(&[&of.key_field, &of.value_field].map(Arc::clone)),
        _ => Vec::new(),
    });
    primitives.map(|field| field.id).chain(nested).collect()
}

fn compression(properties: Properties, codec: &str, level: &str) -> Result<Compression> {
    // PyIceberg names no codec and writes zstd. With Java's gzip, none of its pages could be copied.
    let bad_level = |_| properties.bad(level);
    Ok(match properties.or(codec, String::from("zstd"))?.as_str() {
        "zstd" => {
            Compression::ZSTD(ZstdLevel::try_new(properties.or(level, 1)?).map_err(bad_level)?)
        }
        "gzip" => {
            Compression::GZIP(GzipLevel::try_new(properties.or(level, 6)?).map_err(bad_level)?)
        }
        "brotli" => {
            Compression::BROTLI(BrotliLevel::try_new(properties.or(level, 1)?).map_err(bad_level)?)
        }
        "snappy" => Compression::SNAPPY,
        "lz4" => Compression::LZ4,
        "lz4_raw" => Compression::LZ4_RAW,
        "uncompressed" | "none" => Compression::UNCOMPRESSED,
        _ => return Err(properties.bad(codec)),
    })
}
