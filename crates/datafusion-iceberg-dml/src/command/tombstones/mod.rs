//! The table in which `APPLY CHANGES` keeps the events that its target cannot show.
//!
//! It has the target's columns, with the same field ids, so that it follows every change of the
//! target's schema. `docs/change-data.md` describes the format, which later releases must read.

mod rollback;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{Column, Result, ScalarValue, TableReference, exec_err, plan_err};
use datafusion::logical_expr::{Expr, lit};
use datafusion::prelude::DataFrame;
use iceberg::spec::{MAIN_BRANCH, NestedField, NestedFieldRef, PrimitiveType, Schema};
use iceberg::{TableCreation, TableIdent};
use iceberg_txn::alter::Alteration;
use iceberg_txn::{Append, Catalog, ErrorKind, Filter, Operation, Table, Value};
pub(crate) use rollback::{accompanying, before_expiry, follow_rollback, snapshots_needed};

use crate::catalog::IcebergTable;
use crate::command::ignoring;
use crate::error::{External, IcebergError, within};
use crate::exec::apply::{RULES, Rules, Tag};
use crate::exec::write::settings::RowCommand;
use crate::plan::builder::{BoundChanges, BoundMerge, Target};
use crate::plan::{Action, Clause, CommandRun, Side};
use crate::session::{OpenTransaction, StatementContext};
use crate::source::text::Uses;

/// Properties of the target.
const POINTER: &str = "apply-changes.tombstones";
const MAX_AGE: &str = "apply-changes.tombstone-max-age-ms";
/// A property of the tombstones.
const OWNER: &str = "apply-changes.target-uuid";
/// In the summary of a snapshot of the tombstones.
const CONFIRMED: &str = "apply-changes.confirmed-snapshot-id";

/// The field ids of the tombstones' own columns, which no target reaches.
const KIND_ID: i32 = 1_000_000_000;
const KEPT_AT_ID: i32 = KIND_ID + 1;
const FIRST_SEQUENCE_ID: i32 = KIND_ID + 2;
const KIND: &str = "__kind";
const KEPT_AT: &str = "__kept_at";

/// The parts of the sequence, the kind of the event, and when it was kept.
pub(crate) fn own_columns(rules: &Rules) -> Vec<NestedFieldRef> {
    let sequence = (0..).zip(&rules.sequence).map(|(nth, of)| {
        NestedField::optional(
            FIRST_SEQUENCE_ID + nth,
            format!("__sequence_{}", nth + 1),
            of.clone(),
        )
    });
    let kind = NestedField::optional(KIND_ID, KIND, PrimitiveType::String.into());
    let time = NestedField::optional(KEPT_AT_ID, KEPT_AT, PrimitiveType::Timestamptz.into());
    sequence.chain([kind, time]).map(Arc::new).collect()
}

pub(crate) fn schema(changes: &BoundChanges) -> Result<Schema> {
    let is_bound =
        |field: &NestedField| changes.bounds.iter().flatten().any(|it| it.id == field.id);
    let columns = changes.target.fields().iter().filter(|it| !is_bound(it));
    let columns =
        columns.map(|it| Arc::new(NestedField { required: false, ..it.as_ref().clone() }));
    let fields = own_columns(&changes.rules).into_iter().chain(columns);
    Schema::builder().with_fields(fields).build().external()
}

pub(crate) fn truncations() -> Filter {
    Filter::one_of(KIND_ID, Tag::Truncate.word().map(|it| Value::Bytes(it.into())))
}

pub(crate) fn keys(kept: &Table) -> Vec<i32> {
    Rules::recorded_keys(property(kept, RULES).unwrap_or_default())
}

/// Fails if `table`, a target or its tombstones, has had events by other rules.
pub(crate) fn check_rules(table: &Table, rules: &Rules) -> Result<()> {
    let now = rules.describe();
    let Some(then) = property(table, RULES).filter(|then| *then != now) else { return Ok(()) };
    plan_err!(
        "earlier changes were applied with other keys, another sequence or another SCD type ({then}; \
         now {now}). Write the statement as it was, with a CAST if only a type differs. Or, to forget \
         the earlier events, drop any tombstones and unset the properties {RULES} and {POINTER}"
    )
}

/// Notes the rules in the `target`, which may never get tombstones, unless it has them already.
pub(crate) async fn record_rules(
    statement: &StatementContext,
    changes: &BoundChanges,
    target: &Table,
) -> Result<()> {
    if property(target, RULES).is_some() {
        return Ok(());
    }
    let catalog = &changes.target.catalog.inner;
    let target = catalog.load_table(target.ident()).await.external()?;
    let rules = Alteration::SetProperties([(RULES.to_owned(), changes.rules.describe())].into());
    statement.begin(catalog, &target, vec![rules]).await?.commit().await.external().map(drop)
}

fn property<'a>(table: &'a Table, key: &str) -> Option<&'a str> {
    table.metadata().properties().get(key).map(String::as_str)
}

fn ident_of(target: &Table) -> Result<Option<TableIdent>> {
    property(target, POINTER).map(|it| TableIdent::from_strs(it.split('.')).external()).transpose()
}

/// Fails if the table is missing. `None` if it is another's, whose properties `target` has copied.
fn owned<T: AsRef<Table>>(target: &Table, loaded: Result<T>) -> Result<Option<T>> {
    match loaded {
        Ok(kept) => Ok(is_owner(target, kept.as_ref()).then_some(kept)),
        Err(error) if error.kind() == ErrorKind::NotFound => Err(within(
            error,
            format!(
                "the tombstones of {} are gone, so late events could bring deleted rows back. To go \
                 on all the same, unset its property {POINTER}",
                target.ident()
            ),
        )),
        Err(error) => Err(error),
    }
}

fn is_owner(target: &Table, kept: &Table) -> bool {
    property(kept, OWNER) == Some(&target.metadata().uuid().to_string())
}

/// The latest version of the tombstones of `target`, if it has any.
pub(crate) async fn load(catalog: &dyn Catalog, target: &Table) -> Result<Option<Table>> {
    let Some(ident) = ident_of(target)? else { return Ok(None) };
    Ok(owned(target, catalog.load_table(&ident).await.external().map(Box::new))?.map(|it| *it))
}

pub(crate) async fn pin(
    statement: &StatementContext,
    catalog: &Arc<dyn Catalog>,
    target: &Table,
) -> Result<Option<Arc<Table>>> {
    let Some(ident) = ident_of(target)? else { return Ok(None) };
    owned(target, statement.pin(catalog, &ident, MAIN_BRANCH).await)
}

/// Creates the table, unless a statement that failed has left it, and points the target at it.
pub(crate) async fn create(
    statement: &StatementContext,
    changes: &BoundChanges,
) -> Result<TableIdent> {
    let (catalog, schema) = (&changes.target.catalog, schema(changes)?);
    let target = catalog.inner.load_table(changes.target.table.ident()).await.external()?;
    let commit = async |table: &Table, alterations| {
        statement.begin(&catalog.inner, table, alterations).await?.commit().await.external()
    };
    let usual = format!("{}__tombstones", target.ident().name.replace('.', "_"));
    for name in [usual.clone(), format!("{usual}_{}", target.metadata().uuid().simple())] {
        let ident = TableIdent::new(target.ident().namespace.clone(), name.clone());
        let creation = TableCreation::builder()
            .name(name)
            .schema(schema.clone())
            .properties(properties(&target, &changes.rules))
            .build();
        let staged = catalog.inner.stage_table(&ident.namespace, creation).await;
        if let Some(staged) = ignoring(ErrorKind::AlreadyExists, true, staged)?
            && let Err(error) = commit(&staged, Vec::new()).await
            && error.kind() != ErrorKind::AlreadyExists
        {
            return Err(error);
        }
        let kept = catalog.inner.load_table(&ident).await.external()?;
        if is_owner(&target, &kept) {
            check_rules(&kept, &changes.rules)?;
            catalog.note_table(&ident, true);
            // A catalog numbers the fields of a new table anew.
            commit(&kept, vec![Alteration::Schema(schema.into())]).await?;
            let pointer = HashMap::from([(POINTER.to_owned(), ident.to_string())]);
            commit(&target, vec![Alteration::SetProperties(pointer)]).await?;
            return Ok(ident);
        }
    }
    exec_err!("cannot create the tombstones of {}, since {usual} exists", target.ident())
}

fn properties(target: &Table, rules: &Rules) -> HashMap<String, String> {
    let mut properties = target.metadata().properties().clone();
    properties.retain(|key, _| key.starts_with("history.expire.") || key.starts_with("commit."));
    let own = [
        (OWNER, target.metadata().uuid().to_string()),
        (RULES, rules.describe()),
        ("comment", format!("What APPLY CHANGES remembers for {}", target.ident())),
        ("format-version", (target.metadata().format_version() as u8).to_string()),
        ("write.merge.mode", "merge-on-read".into()),
        ("write.metadata.delete-after-commit.enabled", "true".into()),
    ];
    properties.extend(own.map(|(key, value)| (key.to_owned(), value)));
    properties
}

/// Adds to `kept` an empty snapshot, which comes after the `target`'s current one. Returns its id.
pub(crate) async fn confirm(
    statement: &StatementContext,
    catalog: &Arc<dyn Catalog>,
    kept: &Table,
    target: &Table,
) -> Result<Option<i64>> {
    let mut transaction = statement.begin(catalog, kept, Vec::new()).await?;
    let empty = Operation::from(Append::new(Vec::new()));
    transaction.push(empty.with_summary(CONFIRMED, confirmed_id(target))).await.external()?;
    let id = transaction.table().snapshot_id();
    transaction.commit().await.external().map(|_| id)
}

/// Whether the last commit to `kept` was to [`confirm`] the `target` as it is.
pub(crate) fn is_confirmed(kept: &Table, target: &Table) -> bool {
    let noted = kept.snapshot().and_then(|it| it.summary().additional_properties.get(CONFIRMED));
    noted == Some(&confirmed_id(target))
}

fn confirmed_id(target: &Table) -> String {
    target.snapshot_id().unwrap_or_default().to_string()
}

/// Deletes the tombstones that are older than `target` allows. A truncation's stays.
pub(crate) async fn expire(run: &CommandRun, kept: IcebergTable, target: &Table) -> Result<()> {
    let Some(text) = property(target, MAX_AGE) else { return Ok(()) };
    let Ok(age) = text.trim().parse::<u64>() else {
        return plan_err!("{MAX_AGE} must be a number of milliseconds, not {text}");
    };
    let age = i64::try_from(age).unwrap_or(i64::MAX).saturating_mul(1000);
    let cutoff = chrono::Utc::now().timestamp_micros().saturating_sub(age).max(0);
    let cutoff = ScalarValue::TimestampMicrosecond(Some(cutoff), Some("+00:00".into()));
    let column = |name: &str| Expr::Column(Column::new(Some("kept"), name));
    let is_old = column(KEPT_AT).lt_eq(lit(cutoff));
    let condition = is_old.and(column(KIND).not_eq(lit(Tag::Truncate.word().unwrap_or_default())));

    let open = Arc::new(OpenTransaction::of_one_statement());
    let (state, statement) = run.statement.part(&run.state, &open, |settings| {
        settings.batch_id = None;
        settings.snapshot_properties.extend(accompanying(target, None));
    });
    let ident = kept.table.ident().clone();
    let delete = BoundMerge {
        command: RowCommand::Delete,
        target: Target::new(kept, TableReference::bare("kept"))?,
        source: None,
        on: Vec::new(),
        clauses: vec![Clause::new(Side::TargetOnly, Some(condition), Action::Delete)],
        check_cardinality: false,
        null_matches_all: false,
        unique_keys: Vec::new(),
    };
    let plan = delete.finish(&state, &mut Uses::default())?;
    DataFrame::new(state, plan).collect().await?;
    open.commit_writes(&statement.session.activity, &ident, false).await
}
