//! Plans the keyed upsert: a MERGE or, for a blind upsert, an INSERT with equality deletes.

use datafusion::common::{Column, Result, TableReference, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::functions::core::expr_fn::get_field;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, Operator, WindowFrame, binary_expr,
    ident, lit,
};
use datafusion::prelude::{DataFrame, SessionContext};
use iceberg::spec::{FormatVersion, NestedFieldRef, Type};

use super::assignments::{row_by_name, source_column};
use super::target::load_table;
use super::{BoundMerge, Target, Upsert, UpsertReport};
use crate::catalog::IcebergTable;
use crate::error::unsupported;
use crate::exec::Replaces;
use crate::expr::types::field_named;
use crate::expr::upsert_checks::{differs, is_only_row};
use crate::plan::{Action, Clause, Side, Write, WriteNode, start_statement};
use crate::session::{Fingerprint, WriteReport};
use crate::source::text::Uses;

const SOURCE: &str = "source";
const TARGET: &str = "target";
const ARRIVAL: &str = "__upsert_arrival";
const ORDER: &str = "__upsert_order";
const RANK: &str = "__upsert_rank";

pub(crate) async fn run_upsert(
    host: &SessionContext,
    table: TableReference,
    rows: LogicalPlan,
    options: &Upsert,
) -> Result<UpsertReport> {
    // Every upsert has the same fingerprint, so a second one with the same batch id counts as a
    // replay and is skipped.
    let fingerprint = options.batch.as_ref().map(|_| Fingerprint::of([(); 0]));
    let (mut state, statement) = start_statement(host, fingerprint)?;
    let mut settings = statement.settings().clone();
    if options.batch.is_some() {
        (settings.application_id, settings.batch_id) = options.batch.clone().unzip();
    }
    settings.snapshot_properties.extend(options.summary.iter().cloned());
    state.config_mut().options_mut().extensions.insert(settings);

    let table = load_table(&state, &statement, &table, "an upsert").await?;
    let plan = plan_upsert(&state, &table, rows, options)?;
    let report = WriteReport::collect(DataFrame::new(state, plan)).await?;
    Ok(UpsertReport::of(report.unwrap_or_default()))
}

fn plan_upsert(
    state: &SessionState,
    table: &IcebergTable,
    rows: LogicalPlan,
    options: &Upsert,
) -> Result<LogicalPlan> {
    let key_ids = key_ids(table, &options.keys)?;
    let schema = table.table.schema();
    let ordering = options.latest_by.as_deref().and_then(|name| {
        let field = field_named(schema, name);
        field.map(|field| field.id)
    });
    let source = one_row_per_key(table, rows, &key_ids, options.latest_by.as_deref(), ordering)?;
    if options.blind {
        if options.skip_unchanged {
            return plan_err!("a blind upsert reads no row, so it cannot skip unchanged ones");
        }
        if table.table.metadata().format_version() == FormatVersion::V1 {
            return unsupported("a blind upsert on format version 1");
        }
        if key_ids.iter().any(|id| schema.as_struct().field_by_id(*id).is_none()) {
            return unsupported("a blind upsert whose key is a member of a struct");
        }
        let write = Write::Insert { target: table.clone(), replaces: Replaces::Keys(key_ids) };
        return WriteNode::plan(state.config_options(), write, Some(source));
    }

    let pair =
        |id: i32| Result::<_>::Ok((field_in(table, TARGET, id)?, field_in(table, SOURCE, id)?));
    let mut conditions = Vec::new();
    if let Some((old, new)) = ordering.map(pair).transpose()? {
        conditions.push(old.clone().is_null().or(old.lt_eq(new)));
    }
    if options.skip_unchanged {
        let others = table.fields().iter().filter(|field| !key_ids.contains(&field.id));
        let changes = others.map(|field| pair(field.id).map(|(old, new)| differs(old, new)));
        conditions.push(disjunction(changes.collect::<Result<Vec<_>>>()?).unwrap_or(lit(false)));
    }
    let on = key_ids
        .iter()
        .map(|id| pair(*id).map(|(old, new)| binary_expr(old, Operator::IsNotDistinctFrom, new)));
    let row = row_by_name(table, source.schema())?;
    let update = Action::Update(row.iter().cloned().map(Some).collect());
    let clauses = vec![
        Clause::new(Side::Matched, conjunction(conditions), update),
        Clause::new(Side::SourceOnly, None, Action::Insert(row)),
    ];
    let target = Target::new(table.clone(), TableReference::bare(TARGET))?;
    let merge = BoundMerge::new(target, source, on.collect::<Result<_>>()?, clauses)?;
    let mut uses = Uses::default();
    let plan = merge.finish(state, &mut uses);
    uses.check().and(plan)
}

fn key_ids(table: &IcebergTable, names: &[String]) -> Result<Vec<i32>> {
    let (schema, ident) = (table.table.schema(), table.table.ident());
    let mut ids: Vec<i32> = Vec::new();
    for name in names {
        match field_named(schema, name) {
            Some(field) if field.field_type.is_primitive() => ids.push(field.id),
            Some(_) => return plan_err!("the key {name} is a struct, a list or a map"),
            None => return plan_err!("the key {name} is not a column of {ident}"),
        }
    }
    if names.is_empty() {
        ids.extend(schema.identifier_field_ids());
    }
    ids.sort_unstable();
    ids.dedup();
    if ids.is_empty() {
        plan_err!("an upsert needs a key, and {ident} has no identifier fields")
    } else {
        Ok(ids)
    }
}

/// Converts `rows` to the table's columns, with one row per key: the latest by `latest_by`, or else
/// a duplicate key is an error. `ordering` is the id of the table field that `latest_by` names, if
/// any.
fn one_row_per_key(
    table: &IcebergTable,
    rows: LogicalPlan,
    key_ids: &[i32],
    latest_by: Option<&str>,
    ordering: Option<i32>,
) -> Result<LogicalPlan> {
    let values = row_by_name(table, rows.schema())?.into_iter().zip(table.fields());
    let mut columns: Vec<Expr> = values.map(|(value, field)| value.alias(&field.name)).collect();
    let mut order = Vec::new();
    let mut rows = LogicalPlanBuilder::from(rows);
    if let Some(name) = latest_by {
        let latest = match (ordering, source_column(rows.schema(), name)?) {
            (Some(id), _) => field_in(table, SOURCE, id)?,
            (None, Some(column)) => {
                columns.push(column.alias(ORDER));
                ident(ORDER)
            }
            (None, None) => return plan_err!("the ordering column {name} is not in the source"),
        };
        rows = rows.window([row_number().alias(ARRIVAL)])?;
        columns.push(ident(ARRIVAL));
        order.extend([latest, ident(ARRIVAL)].map(|value| value.sort(false, false)));
    }
    let schema = table.table.schema();
    let keys = key_ids.iter().map(|id| field_in(table, SOURCE, *id)).collect::<Result<Vec<_>>>()?;
    let names = key_ids.iter().filter_map(|id| schema.name_by_field_id(*id).map(str::to_owned));
    let keep = match latest_by {
        Some(_) => ident(RANK).eq(lit(1u64)),
        None => is_only_row(ident(RANK), names.collect(), keys.clone()),
    };
    let row =
        table.fields().iter().map(|field| Expr::Column(Column::new(Some(SOURCE), &field.name)));
    let rank = row_number().partition_by(keys).order_by(order).window_frame(WindowFrame::new(None));
    rows.project(columns)?
        .alias(SOURCE)?
        .window([rank.build()?.alias(RANK)])?
        .filter(keep)?
        .project(row)?
        .build()
}

/// The expression for the column or struct field `id`, qualified by `relation`.
fn field_in(table: &IcebergTable, relation: &str, id: i32) -> Result<Expr> {
    fn find(field: &NestedFieldRef, value: Expr, id: i32) -> Option<Expr> {
        match field.field_type.as_ref() {
            _ if field.id == id => Some(value),
            Type::Struct(of) => of.fields().iter().find_map(|member| {
                find(member, get_field(value.clone(), member.name.as_str()), id)
            }),
            _ => None,
        }
    }
    let column = |field: &NestedFieldRef| Expr::Column(Column::new(Some(relation), &field.name));
    table.fields().iter().find_map(|field| find(field, column(field), id)).ok_or_else(|| {
        let name = table.table.schema().name_by_field_id(id).unwrap_or_default();
        plan_datafusion_err!("{name} is inside a list or a map, so it has no single value per row")
    })
}
