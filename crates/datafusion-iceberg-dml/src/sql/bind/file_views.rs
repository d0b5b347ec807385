//! Binds a view that is made USING a file format.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{CreateView, DdlStatement, LogicalPlan, LogicalPlanBuilder};

use super::StatementBinder;
use crate::source::files::Opener;
use crate::source::text::{Mentions, TextTable, Uses};
use crate::sql::parse::FileView;
use crate::sql::resolve::names;

impl StatementBinder<'_> {
    /// The view is a bare scan, by which a statement knows to open the files again for itself. The
    /// columns that are found now serve only those who read it through DataFusion.
    pub(super) async fn file_view(&self, view: FileView) -> Result<LogicalPlan> {
        let name = match self.exact().new_view(&view.name) {
            Some(name) => name,
            None => self.exact().unhidden(&view.name).await?,
        };
        let name = names::table_reference(self.state, &name)?;
        let opener = Opener {
            state: self.state,
            stores: self.context.stores(),
            mentions: Arc::new(Mentions { sees_all: true, ..Mentions::default() }),
            sample_size: self.context.settings().sample_size,
        };
        let mut files = opener.open(&view.source).await?;
        if let Some(text) = files.downcast_ref::<TextTable>()
            && let Some(settled) = text.retyped(&Uses::default())?
        {
            files = Arc::new(settled);
        }
        let scan = LogicalPlanBuilder::scan(name.clone(), provider_as_source(files), None)?;
        self.for_host(LogicalPlan::Ddl(DdlStatement::CreateView(CreateView {
            name,
            input: Arc::new(scan.build()?),
            or_replace: view.replaces,
            definition: None,
            temporary: false,
        })))
    }
}
