//! `create_changelog_view`, which gives the session a view of a table's changes.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType::Utf8;
use datafusion::common::{Result, internal_err, plan_datafusion_err, plan_err};
use datafusion::logical_expr::TableType;
use iceberg_txn::Table;

use super::{Arguments, Call, Columns, Procedure};
use crate::catalog::{ChangelogTable, IcebergTable, SnapshotRange};
use crate::command::output::texts;
use crate::error::{External, near, unsupported};
use crate::exec::changelog::Refinement;
use crate::expr::types::field_named;
use crate::plan::CommandRun;

const OPTIONS: [&str; 4] =
    ["start-snapshot-id", "end-snapshot-id", "start-timestamp", "end-timestamp"];

pub(crate) const CREATE_CHANGELOG_VIEW: Procedure = Procedure {
    name: "create_changelog_view",
    parameters: &[
        "changelog_view",
        "options",
        "compute_updates",
        "identifier_columns",
        "net_changes",
    ],
    unsupported: &[],
    result: &[("changelog_view", Utf8)],
    run: |call, run| Box::pin(create_changelog_view(call, run)),
};

async fn create_changelog_view(call: &Call, run: &CommandRun) -> Result<Columns> {
    let Some((shown, name)) = &call.view else { return internal_err!("the view has no name") };
    let table = call.table.load().await?;
    let refinement = refinement(&call.arguments, &table)?;
    let range = range(&table, call.arguments.map("options")?).await?;
    range.snapshots(&table).await?;
    let table = IcebergTable::new(Arc::clone(&call.table.catalog), table)?;
    let view = Arc::new(ChangelogTable::new(table, range, refinement)?);

    let namespace = run.state.schema_for_ref(name.clone())?;
    if let Some(old) = namespace.table(name.table()).await? {
        if old.table_type() != TableType::View {
            return plan_err!("{shown} is a table: give the view another name in changelog_view");
        }
        namespace.deregister_table(name.table())?;
    }
    namespace.register_table(name.table().to_owned(), view)?;
    Ok(vec![texts([shown.clone()])])
}

fn refinement(arguments: &Arguments, table: &Table) -> Result<Refinement> {
    let names: Vec<String> = arguments.list("identifier_columns")?;
    let computes_updates = arguments.get("compute_updates")?.unwrap_or(!names.is_empty());
    match (arguments.get("net_changes")?.unwrap_or(false), computes_updates) {
        (true, true) => return unsupported("net_changes together with compute_updates"),
        (true, false) => return Ok(Refinement::Net),
        (false, false) => return Ok(Refinement::None),
        (false, true) => {}
    }
    let (schema, ident) = (table.schema(), table.ident());
    let id = |name: &String| {
        let field = field_named(schema, name);
        field.map(|it| it.id).ok_or_else(|| plan_datafusion_err!("{ident} has no column {name}"))
    };
    let mut ids = names.iter().map(id).collect::<Result<Vec<_>>>()?;
    if ids.is_empty() {
        ids.extend(schema.identifier_field_ids());
    }
    if ids.is_empty() {
        if table.lineage_columns().is_empty() {
            return plan_err!(
                "compute_updates needs identifier_columns, since {ident} has no identifier fields"
            );
        }
        return Ok(Refinement::UpdatesByLineage);
    }
    let columns = schema.as_struct().fields();
    match ids.iter().map(|id| columns.iter().position(|it| it.id == *id)).collect() {
        Some(key) => Ok(Refinement::UpdatesByKey(key)),
        None => unsupported("an identifier column that is a member of a struct"),
    }
}

/// The range that `options` ask for. Its end is fixed now, so that the view does not change.
async fn range(table: &Table, options: HashMap<String, String>) -> Result<SnapshotRange> {
    let mut values = [None; OPTIONS.len()];
    for (key, value) in options {
        let Some(at) = OPTIONS.iter().position(|it| it.eq_ignore_ascii_case(&key)) else {
            return plan_err!("a changelog has no option {key}{}", near(&key, OPTIONS));
        };
        let invalid = |_| plan_datafusion_err!("the option {key} must be a number, not {value}");
        values[at] = Some(value.parse::<i64>().map_err(invalid)?);
    }
    let [start, end, start_time, end_time] = values;
    if start.and(start_time).or(end.and(end_time)).is_some() {
        return plan_err!("give each end of a changelog as a snapshot's id or as a time, not both");
    } else if start_time.zip(end_time).is_some_and(|(start, end)| start >= end) {
        return plan_err!("start-timestamp must be before end-timestamp");
    }
    let end = match end_time {
        Some(time) => table.ancestor_at(table.snapshot_id(), time).await,
        None => Ok(end.or(table.snapshot_id())),
    };
    let end = end.external()?;
    let start = match start_time {
        Some(time) => table.ancestor_at(end, time).await.external()?,
        None => start,
    };
    Ok(match (start, end) {
        (Some(start), None) if table.metadata().snapshot_by_id(start).is_none() => {
            return plan_err!("table {} has no snapshot {start}", table.ident());
        }
        (_, None) => SnapshotRange::Empty,
        _ => SnapshotRange::Between { start, end },
    })
}
