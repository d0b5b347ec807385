//! Builds the session that the command line asks for.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_iceberg_dml::IcebergSession;
use datafusion_iceberg_dml::iceberg_txn::SqlCatalog;

use crate::Result;
use crate::args::Args;

const BUILT_IN: &str = "local";

#[derive(Default)]
struct CatalogSettings {
    warehouse: Option<PathBuf>,
    table_defaults: Vec<(String, String)>,
}

pub(crate) async fn open(args: &Args) -> Result<SessionContext> {
    let mut catalogs = BTreeMap::from([(
        BUILT_IN,
        CatalogSettings { warehouse: Some(args.warehouse.clone()), ..Default::default() },
    )]);
    let mut settings = Vec::new();
    // No message shows a value, which may be a secret.
    for setting in &args.conf {
        let (key, value) = setting.split_once('=').ok_or("--conf takes KEY=VALUE")?;
        let Some((name, key)) = key.strip_prefix("catalog.").and_then(|rest| rest.split_once('.'))
        else {
            settings.push((key, value));
            continue;
        };
        let catalog = catalogs.entry(name).or_default();
        match key.strip_prefix("table-default.") {
            Some(property) => catalog.table_defaults.push((property.into(), value.into())),
            None if key == "warehouse" && !value.contains("://") => catalog.warehouse = Some(value.into()),
            None => return Err(format!("this catalog.{name}.{key} is not supported: a catalog takes a local warehouse and table-default.*").into()),
        }
    }
    if !catalogs.contains_key(args.catalog.as_str()) {
        return Err(format!(
            "catalog {0} not found: set --conf catalog.{0}.warehouse=DIR",
            args.catalog
        )
        .into());
    }

    let mut config = SessionConfig::new()
        .with_create_default_catalog_and_schema(false)
        .with_default_catalog_and_schema(&args.catalog, "default")
        .with_information_schema(true);
    // A write would only have to copy views into plain strings.
    config.options_mut().execution.parquet.schema_force_view_types = false;
    let mut runtime = RuntimeEnvBuilder::new();
    if let Some(limit) = args.memory_limit {
        runtime = runtime.with_memory_limit(limit, 1.0);
    }
    let context =
        SessionContext::new_with_config_rt(config, runtime.build_arc()?).enable_url_table();
    for (name, settings) in catalogs {
        let warehouse = settings
            .warehouse
            .ok_or_else(|| format!("catalog {name} needs catalog.{name}.warehouse"))?;
        let catalog = SqlCatalog::local(name, warehouse).await?;
        let catalog = settings
            .table_defaults
            .into_iter()
            .fold(catalog, |catalog, (key, value)| catalog.with_table_default(key, value));
        context.register_iceberg(name, Arc::new(catalog)).await?;
    }
    for (key, value) in settings {
        context
            .state_ref()
            .write()
            .config_mut()
            .options_mut()
            .set(key, value)
            .map_err(|error| format!("cannot set {key}: {}", error.strip_backtrace()))?;
    }
    Ok(context)
}
