//! Plans the keyed upsert: a MERGE or, for a blind upsert, an INSERT with equality deletes.

use std::sync::Arc;

use datafusion::common::{Column, DFSchema, Result, TableReference, plan_datafusion_err, plan_err};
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
use iceberg_txn::Version;

use super::assignments::{in_dialect, source_column, stored, value_by_name};
use super::target::load_table;
use super::{BoundMerge, Target, Upsert};
use crate::catalog::IcebergTable;
use crate::error::{External, unsupported};
use crate::exec::Replaces;
use crate::expr::assign::Members;
use crate::expr::types::field_named;
use crate::expr::upsert_checks::{differs, is_only_row};
use crate::plan::{Action, Clause, Side, Write, WriteNode, start_statement};
use crate::session::{Fingerprint, StatementContext};
use crate::source::text::Uses;

const SOURCE: &str = "source";
const TARGET: &str = "target";
const ARRIVAL: &str = "__upsert_arrival";
const ORDER: &str = "__upsert_order";
const RANK: &str = "__upsert_rank";

pub(crate) async fn plan_upsert(
    host: &SessionContext,
    table: TableReference,
    rows: LogicalPlan,
    options: &Upsert,
) -> Result<DataFrame> {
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

    let mut table = load_table(&state, &statement, &table, "an upsert").await?;
    if let Some(branch) = &options.branch {
        let head = table.table.at(&Version::Branch(branch.clone())).external()?;
        table = IcebergTable::new(table.catalog, head)?;
    }
    let plan = plan_write(&state, &statement, &table, rows, options)?;
    Ok(DataFrame::new(state, plan))
}

fn plan_write(
    state: &SessionState,
    statement: &StatementContext,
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
    let given = given_columns(table, rows.schema(), &key_ids, options)?;
    // Only this machine's join can check the keys by itself, which saves sorting the rows.
    let is_sorted =
        options.blind || options.latest_by.is_some() || statement.session.distributor.is_some();
    let converted = given.iter().map(|field| {
        let value = value_by_name(table, field, rows.schema())?;
        Ok(in_dialect(value, state.config_options(), Members::ByName)?.alias(&field.name))
    });
    let columns = converted.collect::<Result<Vec<_>>>()?;
    let source = if is_sorted {
        one_row_per_key(table, rows, columns, &key_ids, options.latest_by.as_deref(), ordering)?
    } else {
        LogicalPlanBuilder::from(rows).project(columns)?.alias(SOURCE)?.build()?
    };
    if options.blind {
        if options.skip_matched || options.skip_unmatched || options.partial {
            return plan_err!("a blind upsert reads no row, so it writes each source row whole");
        }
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
        let others = given.iter().filter(|field| !key_ids.contains(&field.id));
        let changes = others.map(|field| pair(field.id).map(|(old, new)| differs(old, new)));
        conditions.push(disjunction(changes.collect::<Result<Vec<_>>>()?).unwrap_or(lit(false)));
    }
    let on = key_ids
        .iter()
        .map(|id| pair(*id).map(|(old, new)| binary_expr(old, Operator::IsNotDistinctFrom, new)));
    let value = |field: &NestedFieldRef| {
        let column = given.contains(field).then(|| Column::new(Some(SOURCE), &field.name));
        column.map(|it| stored(field, &field.name, Some(Expr::Column(it)))).transpose()
    };
    let row = table.fields().iter().map(value).collect::<Result<Vec<_>>>()?;
    let mut clauses = Vec::new();
    if !options.skip_matched {
        let update = Action::Update(row.clone());
        clauses.push(Clause::new(Side::Matched, conjunction(conditions), update));
    }
    if !options.skip_unmatched {
        let fields = table.fields().iter().zip(row);
        let row =
            fields.map(|(field, new)| new.map_or_else(|| stored(field, &field.name, None), Ok));
        clauses.push(Clause::new(
            Side::SourceOnly,
            None,
            Action::Insert(row.collect::<Result<_>>()?),
        ));
    }
    if clauses.is_empty() {
        return plan_err!("an upsert that neither updates nor inserts would do nothing");
    }
    let target = Target::new(table.clone(), TableReference::bare(TARGET))?;
    let mut merge = BoundMerge::new(target, source, on.collect::<Result<_>>()?, clauses)?;
    if !is_sorted {
        merge.unique_keys = key_names(table, &key_ids);
    }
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

fn key_names(table: &IcebergTable, ids: &[i32]) -> Vec<String> {
    ids.iter().filter_map(|id| table.table.schema().name_by_field_id(*id).map(Into::into)).collect()
}

/// The table's columns that the source must have: all, or for partial rows the keys' and any others
/// that it has.
fn given_columns(
    table: &IcebergTable,
    source: &DFSchema,
    key_ids: &[i32],
    options: &Upsert,
) -> Result<Vec<NestedFieldRef>> {
    let mut given = Vec::new();
    for field in table.fields() {
        let is_key = key_ids.iter().any(|id| find(field, lit(0), *id).is_some());
        if !options.partial || is_key || source_column(table, source, &field.name)?.is_some() {
            given.push(Arc::clone(field));
        }
    }
    Ok(given)
}

/// Projects `rows` to `columns`, with one row per key: the latest by `latest_by`, or else
/// a duplicate key is an error. `ordering` is the id of the table field that `latest_by` names, if
/// any.
fn one_row_per_key(
    table: &IcebergTable,
    rows: LogicalPlan,
    mut columns: Vec<Expr>,
    key_ids: &[i32],
    latest_by: Option<&str>,
    ordering: Option<i32>,
) -> Result<LogicalPlan> {
    let row =
        Vec::from_iter(columns.iter().map(|it| Column::new(Some(SOURCE), it.qualified_name().1)));
    let mut order = Vec::new();
    let mut rows = LogicalPlanBuilder::from(rows);
    if let Some(name) = latest_by {
        let latest = match (ordering, source_column(table, rows.schema(), name)?) {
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
    let keys = key_ids.iter().map(|id| field_in(table, SOURCE, *id)).collect::<Result<Vec<_>>>()?;
    let keep = match latest_by {
        Some(_) => ident(RANK).eq(lit(1u64)),
        None => is_only_row(ident(RANK), key_names(table, key_ids), keys.clone()),
    };
    let rank = row_number().partition_by(keys).order_by(order).window_frame(WindowFrame::new(None));
    rows.project(columns)?
        .alias(SOURCE)?
        .window([rank.build()?.alias(RANK)])?
        .filter(keep)?
        .project(row.into_iter().map(Expr::Column))?
        .build()
}

/// The expression for the column or struct field `id`, qualified by `relation`.
fn field_in(table: &IcebergTable, relation: &str, id: i32) -> Result<Expr> {
    let column = |field: &NestedFieldRef| Expr::Column(Column::new(Some(relation), &field.name));
    table.fields().iter().find_map(|field| find(field, column(field), id)).ok_or_else(|| {
        let name = table.table.schema().name_by_field_id(id).unwrap_or_default();
        plan_datafusion_err!("{name} is inside a list or a map, so it has no single value per row")
    })
}

/// The part of `value`, which has the type of `field`, that is the field `id`.
fn find(field: &NestedFieldRef, value: Expr, id: i32) -> Option<Expr> {
    match field.field_type.as_ref() {
        _ if field.id == id => Some(value),
        Type::Struct(of) => of
            .fields()
            .iter()
            .find_map(|member| find(member, get_field(value.clone(), member.name.as_str()), id)),
        _ => None,
    }
}
