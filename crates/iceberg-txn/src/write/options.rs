//! The table properties that shape a Parquet file.

use std::collections::HashMap;
use std::str::FromStr;

use iceberg::spec::NestedFieldRef;
use parquet::basic::{BrotliLevel, Compression, GzipLevel, ZstdLevel};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use parquet::schema::types::ColumnPath;

use crate::error::{Error, Result};
use crate::properties::Properties;
use crate::table::Table;

/// What Parquet footers keep of a text bound, unless a metrics mode needs more.
const FOOTER_BOUND_BYTES: usize = 64;

/// How much a manifest says about a column.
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

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(super) fields: Vec<NestedFieldRef>,
    pub(super) parquet: WriterPropertiesBuilder,
    pub(super) row_group_bytes: usize,
    pub(super) file_bytes: usize,
    pub(super) metrics: HashMap<i32, MetricsMode>,
}

impl Options {
    pub(crate) fn for_data(table: &Table) -> Result<Self> {
        let (properties, schema) = (table.properties(), table.schema());
        let mut options = Self::new(properties, schema.as_struct().fields().to_vec(), "write")?;
        let default = properties.get("write.metadata.metrics.default")?;
        let inferred: usize =
            properties.or("write.metadata.metrics.max-inferred-column-defaults", 100)?;
        let mut primitives: Vec<i32> = schema
            .field_id_to_fields()
            .values()
            .filter(|field| field.field_type.is_primitive())
            .map(|field| field.id)
            .collect();
        primitives.sort_unstable();
        for (rank, id) in primitives.into_iter().enumerate() {
            let name = schema.name_by_field_id(id).unwrap_or_default();
            let default = default.unwrap_or(if rank < inferred {
                MetricsMode::Truncate(16)
            } else {
                MetricsMode::None
            });
            let mode = properties.or(&format!("write.metadata.metrics.column.{name}"), default)?;
            options.metrics.insert(id, mode);
            if matches!(mode, MetricsMode::Truncate(length) if length > FOOTER_BOUND_BYTES / 4) {
                options.parquet = options.parquet.set_statistics_truncate_length(None);
            }
            if properties.or(&format!("write.parquet.bloom-filter-enabled.column.{name}"), false)? {
                let key = format!("write.parquet.bloom-filter-fpp.column.{name}");
                let fpp = Some(properties.or(&key, 0.01)?).filter(|fpp| *fpp > 0.0 && *fpp < 1.0);
                let path = match schema.as_struct().field_by_id(id) {
                    Some(_) => ColumnPath::from(name),
                    None => ColumnPath::new(name.split('.').map(Into::into).collect()),
                };
                options.parquet = options
                    .parquet
                    .set_column_bloom_filter_fpp(path, fpp.ok_or_else(|| properties.bad(&key))?);
            }
        }
        Ok(options)
    }

    /// Keys under `prefix` override those under `write`.
    pub(super) fn new(
        properties: Properties,
        fields: Vec<NestedFieldRef>,
        prefix: &str,
    ) -> Result<Self> {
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
            fields,
            parquet,
            row_group_bytes: properties
                .positive(&key("parquet.row-group-size-bytes"), 128 << 20)?,
            file_bytes: properties.positive("write.target-file-size-bytes", 512 << 20)?,
            metrics: HashMap::new(),
        })
    }
}

fn compression(properties: Properties, codec: &str, level: &str) -> Result<Compression> {
    let bad_level = |_| properties.bad(level);
    Ok(match properties.or(codec, String::from("gzip"))?.as_str() {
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
