//! What a Parquet file's footer says about how the file must be read.

use datafusion::catalog::Session;
use datafusion::common::{Result, exec_err};
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::object_store::{ObjectMeta, ObjectStore};
use datafusion::parquet::file::metadata::PageIndexPolicy;
use iceberg_txn::has_sound_statistics;

use super::calendar;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Caveats {
    /// Whether its statistics or page indexes are malformed or disagree, so that none may be used.
    pub(super) is_doubtful: bool,
    pub(super) has_legacy_calendar: bool,
}

impl Caveats {
    pub(super) async fn of(
        session: &dyn Session,
        store: &dyn ObjectStore,
        file: &ObjectMeta,
    ) -> Result<Self> {
        let footer = async |policy| {
            let cache = session.runtime_env().cache_manager.get_file_metadata_cache();
            let reader = DFParquetMetadata::new(store, file).with_file_metadata_cache(Some(cache));
            reader.with_page_index_policy(Some(policy)).fetch_metadata().await
        };
        let (footer, has_indexes) = match footer(PageIndexPolicy::Optional).await {
            Ok(whole) => (whole, true),
            Err(_) => (footer(PageIndexPolicy::Skip).await?, false),
        };
        // Arrow's reader would find no rows in a file that claims to have none.
        let (stated, groups) = (footer.file_metadata().num_rows(), footer.row_groups());
        let found: i128 = groups.iter().map(|it| i128::from(it.num_rows())).sum();
        if found != i128::from(stated) {
            return exec_err!("its footer counts {stated} rows, and its row groups have {found}");
        }
        Ok(Self {
            is_doubtful: !has_indexes || !has_sound_statistics(&footer),
            has_legacy_calendar: calendar::is_legacy(footer.file_metadata()),
        })
    }
}
