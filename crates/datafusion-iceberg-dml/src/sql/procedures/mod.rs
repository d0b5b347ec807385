//! `CALL system.*`, with Spark's arguments and results, and the short forms OPTIMIZE and VACUUM.

mod arguments;
mod cleanup;
mod rewrites;
mod snapshots;

use std::sync::Arc;

use arguments::Arguments;
use datafusion::common::{Result, not_impl_err};
use datafusion::execution::SessionState;
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::ast::ObjectName;
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use futures::future::BoxFuture;
use iceberg_txn::Table;

use super::words::{duration, eat, end, expression};
use super::{ddl, tokens};
use crate::error::near;
use crate::provider::IcebergCatalog;

type Procedure = for<'a> fn(Arguments<'a>) -> BoxFuture<'a, Result<DataFrame>>;

const PROCEDURES: [(&str, Procedure); 10] = [
    ("rollback_to_snapshot", |call| Box::pin(snapshots::rollback_to_snapshot(call))),
    ("rollback_to_timestamp", |call| Box::pin(snapshots::rollback_to_timestamp(call))),
    ("set_current_snapshot", |call| Box::pin(snapshots::set_current_snapshot(call))),
    ("fast_forward", |call| Box::pin(snapshots::fast_forward(call))),
    ("register_table", |call| Box::pin(snapshots::register_table(call))),
    ("rewrite_data_files", |call| Box::pin(rewrites::data_files(call))),
    ("rewrite_position_delete_files", |call| Box::pin(rewrites::position_delete_files(call))),
    ("rewrite_manifests", |call| Box::pin(rewrites::manifests(call))),
    ("expire_snapshots", |call| Box::pin(cleanup::expire_snapshots(call))),
    ("remove_orphan_files", |call| Box::pin(cleanup::remove_orphan_files(call))),
];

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
    match PROCEDURES.iter().find(|(name, _)| *name == call.procedure) {
        Some((_, procedure)) => procedure(call).await,
        None => {
            let hint = near(&call.procedure, PROCEDURES.map(|(name, _)| name));
            not_impl_err!("the procedure {} is not supported{hint}", call.procedure)
        }
    }
}
