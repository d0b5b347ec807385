//! `CALL system.*`, with Spark's arguments and results, and the short forms OPTIMIZE and VACUUM.

mod arguments;
mod cleanup;
mod rewrites;
mod snapshots;

use std::sync::Arc;

use arguments::Arguments;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::ast::ObjectName;
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use iceberg_txn::Table;

use super::words::{duration, eat, end, expression};
use super::{ddl, tokens};
use crate::error::unsupported;
use crate::provider::IcebergCatalog;

/// The table that a procedure works on.
struct Subject<'a> {
    state: &'a SessionState,
    name: ObjectName,
    catalog: Arc<IcebergCatalog>,
    table: Table,
}

impl<'a> Subject<'a> {
    async fn load(state: &'a SessionState, statement: &str, name: ObjectName) -> Result<Self> {
        let (catalog, table) = ddl::load(state, statement, &name).await?;
        Ok(Self { state, name, catalog, table })
    }
}

pub(super) async fn run(state: &SessionState, tokens: &[TokenWithSpan]) -> Result<DataFrame> {
    let rest = &tokens[1..];
    if tokens::starts_with(tokens, &["OPTIMIZE"]) {
        let (name, condition) = tokens::read(state, rest, |parser| {
            let name = parser.parse_object_name(false)?;
            let condition = eat(parser, &["WHERE"]).then(|| expression(parser)).transpose()?;
            end(parser).map(|()| (name, condition.map(|at| rest[at].to_vec())))
        })?;
        return rewrites::optimize(Subject::load(state, "OPTIMIZE", name).await?, condition).await;
    }
    if tokens::starts_with(tokens, &["VACUUM"]) {
        let (name, retained, dry_run) = tokens::read(state, rest, |parser| {
            let name = parser.parse_object_name(false)?;
            let retained = eat(parser, &["RETAIN"]).then(|| duration(parser)).transpose()?;
            let dry_run = eat(parser, &["DRY", "RUN"]);
            end(parser).map(|()| (name, retained, dry_run))
        })?;
        return cleanup::vacuum(Subject::load(state, "VACUUM", name).await?, retained, dry_run)
            .await;
    }
    let call = Arguments::parse(state, rest).await?;
    match call.procedure.as_str() {
        "rollback_to_snapshot" => snapshots::rollback_to_snapshot(call).await,
        "rollback_to_timestamp" => snapshots::rollback_to_timestamp(call).await,
        "set_current_snapshot" => snapshots::set_current_snapshot(call).await,
        "fast_forward" => snapshots::fast_forward(call).await,
        "register_table" => snapshots::register_table(call).await,
        "rewrite_data_files" => rewrites::data_files(call).await,
        "rewrite_position_delete_files" => rewrites::position_delete_files(call).await,
        "rewrite_manifests" => rewrites::manifests(call).await,
        "expire_snapshots" => cleanup::expire_snapshots(call).await,
        "remove_orphan_files" => cleanup::remove_orphan_files(call).await,
        other => unsupported(format!("the procedure {other}")),
    }
}
