//! Upserts the rows of a Parquet file into a table of a local warehouse.

use std::error::Error;
use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_iceberg_dml::iceberg_txn::SqlCatalog;
use datafusion_iceberg_dml::{IcebergSession, Upsert, UpsertReport, UpsertSource};

#[derive(Parser)]
struct Arguments {
    warehouse: PathBuf,
    table: String,
    file: PathBuf,
    /// A key column [default: the table's identifier fields]
    #[arg(long = "key", value_name = "COLUMN")]
    keys: Vec<String>,
    /// Of the rows that share a key, keep the one that is greatest in this column
    #[arg(long, value_name = "COLUMN")]
    latest_by: Option<String>,
    /// Leave alone the rows that would not change
    #[arg(long)]
    skip_unchanged: bool,
    /// Write equality deletes, and read no row of the table
    #[arg(long)]
    blind: bool,
}

async fn run(arguments: Arguments) -> Result<UpsertReport, Box<dyn Error>> {
    let config = SessionConfig::new().with_default_catalog_and_schema("local", "default");
    let context = SessionContext::new_with_config(config);
    let catalog = SqlCatalog::local("local", &arguments.warehouse).await?;
    context.register_iceberg("local", Arc::new(catalog)).await?;

    let mut options = Upsert::default()
        .with_keys(arguments.keys)
        .with_skip_unchanged(arguments.skip_unchanged)
        .with_blind(arguments.blind);
    if let Some(column) = arguments.latest_by {
        options = options.with_latest_by(column);
    }
    let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(arguments.file)?)?.build()?;
    Ok(context.iceberg_upsert(arguments.table, UpsertSource::from_reader(reader), &options).await?)
}

#[tokio::main]
async fn main() -> ExitCode {
    match run(Arguments::parse()).await {
        Ok(counts) => {
            println!("inserted={} updated={}", counts.inserted, counts.updated);
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
