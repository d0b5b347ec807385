//! The `iceberg.*` settings.

use datafusion::common::config::ConfigExtension;
use datafusion::common::extensions_options;

extensions_options! {
    pub(crate) struct IcebergOptions {
        /// The most bytes that one write holds in memory before it spills, if the memory pool
        /// would allow more.
        pub buffer_size: usize, default = 4 << 30
    }
}

impl ConfigExtension for IcebergOptions {
    const PREFIX: &'static str = "iceberg";
}
