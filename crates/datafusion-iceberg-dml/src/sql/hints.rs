//! Helps with a name that is not found: where it stands, and what is spelled nearly so.

use datafusion::common::{DataFusionError, Diagnostic, ResolvedTableReference, Span};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{ObjectName, Spanned};

use crate::error::near;
use crate::provider::IcebergCatalog;

pub(super) async fn near_table(state: &SessionState, name: &ResolvedTableReference) -> String {
    let catalog = state.catalog_list().catalog(&name.catalog);
    let schema = catalog.and_then(|catalog| catalog.schema(&name.schema));
    let mut known = schema.map(|schema| schema.table_names()).unwrap_or_default();
    if let Some(catalog) = IcebergCatalog::named(state, &name.catalog)
        && let Ok(namespace) = IcebergCatalog::namespace(&name.schema)
        && let Ok(tables) = catalog.inner.tables(&namespace).await
    {
        known.extend(tables.into_iter().map(|table| table.name));
    }
    near(&name.table, known)
}

pub(super) fn at(name: &ObjectName, error: DataFusionError) -> DataFusionError {
    let span = Span::try_from_sqlparser_span(name.span());
    let diagnostic = Diagnostic::new_error(error.message(), span);
    error.with_diagnostic(diagnostic)
}
