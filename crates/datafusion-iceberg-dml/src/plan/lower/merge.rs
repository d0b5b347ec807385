//! Builds the operators of a MERGE, an UPDATE or a DELETE.
//!
//! Rows flow from `TargetScanExec`, through `MergeJoinExec` if there is a source, to
//! `MergeRowsExec`, which applies the clauses. `WriteExec` writes the files and `IcebergCommitExec`
//! commits them.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, OnceLock};

use datafusion::common::{Column, DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use iceberg::spec::FormatVersion;
use iceberg_txn::{Filter, Table, Transaction};

use super::witnesses::witnesses;
use crate::error::{External, unsupported};
use crate::exec::Replaces;
use crate::exec::commit::{Commit, IcebergCommitExec};
use crate::exec::join::{Join, Key, Keys, MergeJoinExec, Packer, UniqueKeysExec};
use crate::exec::merge_rows::{Instruction, MergeRows, MergeRowsExec};
use crate::exec::rows::{HEADER, Kind, Layout};
use crate::exec::scan::files::FileScan;
use crate::exec::scan::target::{Target, TargetScanExec, TargetScanOptions};
use crate::exec::write::settings::{RowCommand, Settings};
use crate::exec::write::{Absorb, Mode, WriteExec, WriteJob};
use crate::expr::assign::assigned_value;
use crate::expr::pruning::{as_column, to_filter};
use crate::plan::{Action, Clause, Merge, Side};
use crate::session::{Reruns, StatementContext};

pub(super) fn plan_merge(
    state: &SessionState,
    statement: &StatementContext,
    transaction: Transaction,
    merge: &Merge,
    source: Option<Arc<dyn ExecutionPlan>>,
) -> Result<IcebergCommitExec> {
    let table = Arc::new(transaction.table().clone());
    let mut settings = Settings::new(&table, Some(merge.command))?;
    if merge.clauses.iter().all(|clause| clause.side == Side::SourceOnly) {
        settings = Settings { mode: Mode::Append, ..Settings::new(&table, None)? };
    }
    let mode = settings.mode;
    if mode == Mode::MergeOnRead && table.metadata().format_version() == FormatVersion::V1 {
        return unsupported("merge-on-read on format version 1");
    }
    let source_reads = statement.reads_of(&table);
    let (clauses, updated_columns) = uniform_updates(merge, mode);
    let can = |wanted: fn(&Action) -> bool| clauses.iter().any(|clause| wanted(&clause.action));
    let updates = can(|action| matches!(action, Action::Update(_)));
    let absorbs = mode == Mode::CopyOnWrite
        && updates
        && can(|action| matches!(action, Action::Insert(_)))
        && table.metadata().default_sort_order().is_unsorted();
    let absorb_inserts = match (absorbs, Reruns::allowed(statement)) {
        (false, _) => Absorb::Never,
        (true, 0) => Absorb::IntoChanged,
        (true, _) => Absorb::AndFold,
    };
    // An updated row keeps its `_row_id`, even if it moves to another file.
    let lineage = if updates {
        Vec::from_iter(table.lineage_columns().into_iter().take(1))
    } else {
        Vec::new()
    };

    let options = TargetScanOptions {
        deletes_matches: source.is_none() && merge.command == RowCommand::Delete,
        is_rewritten: settings.mode == Mode::CopyOnWrite,
    };
    let lowering = Lowering::new(state, table, merge, clauses, options)?;
    let target = Arc::clone(&lowering.target);
    let changes =
        Arc::new(MergeRowsExec::new(lowering.rows(source)?, Arc::new(lowering.merge_rows()?)));
    let job = WriteJob {
        settings,
        target: Arc::clone(&target),
        staging: transaction.staging().clone(),
        updated_columns,
        absorb_inserts,
        lineage,
        order: None,
        deleted_keys: None,
    };
    let command = Some(merge.command);
    let commit =
        Commit::new(statement, transaction, target, command, Replaces::Nothing, source_reads)?;
    Ok(IcebergCommitExec::new(Arc::new(WriteExec::new(changes, Arc::new(job))), commit))
}

/// Makes every UPDATE clause set the same columns, by assigning old values where needed. Returns
/// the clauses and the indexes of those columns.
fn uniform_updates(merge: &Merge, mode: Mode) -> (Vec<Clause>, Vec<usize>) {
    let old =
        |column: usize| Expr::Column(Column::from(merge.target_schema.qualified_field(column)));
    // Setting a join key to the source value that it equals changes nothing, so copy-on-write can
    // treat the column as unchanged. Not so for floats, where -0.0 equals 0.0.
    let is_key = |column: usize, value: &Expr| {
        let is_float = merge.target_schema.field(column).data_type().is_floating();
        !is_float
            && merge
                .keys
                .iter()
                .any(|key| key.target == old(column) && Some(&key.source) == assigned_value(value))
    };
    let mut updated = BTreeSet::new();
    for clause in &merge.clauses {
        if let Action::Update(values) = &clause.action {
            let values = values
                .iter()
                .enumerate()
                .filter_map(|(column, value)| Some((column, value.as_ref()?)));
            updated.extend(
                values
                    .filter(|(column, value)| {
                        !(mode == Mode::CopyOnWrite && is_key(*column, value))
                    })
                    .map(|(column, _)| column),
            );
        }
    }
    let mut clauses = merge.clauses.clone();
    for clause in &mut clauses {
        if let Action::Update(values) = &mut clause.action {
            for (column, value) in values.iter_mut().enumerate() {
                *value =
                    updated.contains(&column).then(|| value.take().unwrap_or_else(|| old(column)));
            }
        }
    }
    (clauses, updated.into_iter().collect())
}

struct Lowering<'a> {
    state: &'a SessionState,
    merge: &'a Merge,
    clauses: Vec<Clause>,
    target: Arc<Target>,
    /// The input schema of `MergeRowsExec`, under the column names that the expressions use.
    joined: DFSchema,
}

impl<'a> Lowering<'a> {
    fn new(
        state: &'a SessionState,
        table: Arc<Table>,
        merge: &'a Merge,
        mut clauses: Vec<Clause>,
        options: TargetScanOptions,
    ) -> Result<Self> {
        let mut used: HashSet<Column> = HashSet::new();
        let on = merge.keys.iter().map(|key| &key.target).chain(&merge.residual);
        on.for_each(|expr| used.extend(expr.column_refs().into_iter().cloned()));
        clauses
            .iter_mut()
            .flat_map(Clause::exprs_mut)
            .for_each(|expr| used.extend(expr.column_refs().into_iter().cloned()));
        let read: BTreeSet<usize> = used
            .iter()
            .filter_map(|column| merge.target_schema.maybe_index_of_column(column))
            .collect();

        let columns = read.iter().map(|index| Arc::clone(&merge.target_columns[*index]));
        let target =
            Target::with_options(state, FileScan::new(state, table, columns.collect())?, options);
        let header = target
            .layout
            .schema
            .fields()
            .iter()
            .take(HEADER)
            .map(|field| (Some("__row".into()), Arc::clone(field)));
        let columns = read
            .iter()
            .map(|index| merge.target_schema.qualified_field(*index))
            .chain(merge.source_schema.iter());
        let columns = columns.map(|(qualifier, field)| {
            (qualifier.cloned(), Arc::new(field.as_ref().clone().with_nullable(true)))
        });
        let joined =
            DFSchema::new_with_metadata(header.chain(columns).collect(), Default::default())?;
        Ok(Self { state, merge, clauses, target, joined })
    }

    fn physical(&self, expr: &Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
        create_physical_expr(expr, schema, self.state.execution_props())
    }

    fn filter(&self, condition: Option<&Expr>) -> Filter {
        condition.map_or(Filter::ALL, |condition| {
            to_filter(condition, &|column| self.merge.target_field(column))
        })
    }

    /// The input of `MergeRowsExec`: the target scan, joined to the source if there is one.
    fn rows(&self, source: Option<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let (merge, workers) = (self.merge, self.state.config().target_partitions());
        let unmatched = self.clauses.iter().filter(|clause| clause.side == Side::TargetOnly);
        let needed_unmatched =
            Filter::any(unmatched.map(|clause| self.filter(clause.condition.as_ref())));
        let scan = TargetScanExec::new(Arc::clone(&self.target), needed_unmatched.clone(), workers);
        let Some(mut source) = source else { return Ok(Arc::new(scan)) };

        let keys = merge.keys.iter().map(|key| {
            Ok(Key {
                target: self.physical(&key.target, &self.joined)?,
                source: self.physical(&key.source, &merge.source_schema)?,
                null_equals_null: key.null_equals_null,
                column: as_column(&key.target, &|column| merge.target_field(column)).cloned(),
            })
        });
        let equalities = merge.keys.iter().map(|key| {
            format!(
                "{} {} {}",
                key.target,
                if key.null_equals_null { "<=>" } else { "=" },
                key.source
            )
        });
        let condition: Vec<String> =
            equalities.chain(merge.residual.iter().map(Expr::to_string)).collect();
        let keys = Keys(keys.collect::<Result<_>>()?);
        if !merge.unique_keys.is_empty() {
            if merge.unique_keys.len() != keys.0.len() {
                return datafusion::common::internal_err!("a key of the upsert is no join key");
            }
            let values = keys.0.iter().map(|key| Arc::clone(&key.source));
            let named = merge.unique_keys.iter().cloned().zip(values).collect();
            source = Arc::new(UniqueKeysExec::new(source, named, &self.state.task_ctx()));
        }
        let scanned = self.target.scan.columns.len();
        let join = Join {
            target: Arc::clone(&self.target),
            packer: Arc::new(Packer::new(
                &self.joined.fields()[self.target.layout.schema.fields().len()..],
                &keys.source_columns(),
            )),
            keys,
            residual: merge
                .residual
                .as_ref()
                .map(|residual| self.physical(residual, &self.joined))
                .transpose()?,
            matchable: self.filter(merge.residual.as_ref()),
            needed_unmatched,
            null_matches_all: merge.null_matches_all,
            first_match_settles: !(merge.check_cardinality && merge.has(Side::Matched)),
            emit_matched: merge.has(Side::Matched),
            emit_source_only: merge.has(Side::SourceOnly),
            emit_target_only: merge.has(Side::TargetOnly),
            layout: Layout::new(&self.joined.fields()[HEADER..]),
            condition: format!("[{}]", condition.join(", ")),
            witnesses: witnesses(self.state, merge, &self.clauses, &self.joined, scanned)?,
            shuffled: None,
        };
        let ids =
            Vec::from_iter(join.keys.0.iter().filter_map(|key| Some(key.column.as_ref()?.id)));
        let matched = ids.iter().map(|id| Filter::one_of(*id, [])).chain([join.matchable.clone()]);
        let reach = Filter::any([Filter::all(matched), join.needed_unmatched.clone()]);
        let scan = Arc::new(scan.with_reach(&reach, &ids));
        Ok(Arc::new(MergeJoinExec::new(join, source, scan, workers)))
    }

    fn merge_rows(&self) -> Result<MergeRows> {
        let on: Vec<&Expr> = if self.merge.keys.is_empty() {
            self.merge.residual.iter().collect()
        } else {
            self.merge.keys.iter().map(|key| &key.target).collect()
        };
        let columns = on.into_iter().flat_map(Expr::column_refs);
        let named = columns.filter_map(|column| {
            Some((
                self.joined.maybe_index_of_column(column)?,
                self.merge.target_field(column)?.name.clone(),
            ))
        });
        Ok(MergeRows {
            instructions: self
                .clauses
                .iter()
                .map(|clause| self.instruction(clause))
                .collect::<Result<_>>()?,
            check_cardinality: self.merge.check_cardinality,
            key_columns: named
                .collect::<BTreeSet<_>>()
                .into_iter()
                .map(|(index, name)| (name, index))
                .collect(),
            layout: Layout::new(self.target.table().arrow_schema().external()?.fields()),
            matched: OnceLock::new(),
        })
    }

    fn instruction(&self, clause: &Clause) -> Result<Instruction> {
        let physical =
            |expr: Option<&Expr>| expr.map(|expr| self.physical(expr, &self.joined)).transpose();
        let input = match clause.side {
            Side::Matched => Kind::Matched,
            Side::TargetOnly => Kind::TargetOnly,
            Side::SourceOnly => Kind::SourceOnly,
        };
        let (update, delete) = match clause.written_side {
            Side::TargetOnly => (Kind::TargetOnlyUpdate, Kind::TargetOnlyDelete),
            _ => (Kind::MatchedUpdate, Kind::MatchedDelete),
        };
        let (output, values): (Kind, Vec<Option<&Expr>>) = match &clause.action {
            Action::Insert(values) => (Kind::Insert, values.iter().map(Some).collect()),
            Action::Update(values) => (update, values.iter().map(Option::as_ref).collect()),
            Action::Delete => (delete, Vec::new()),
        };
        let values = values.into_iter().map(physical).collect::<Result<_>>()?;
        Ok(Instruction { input, output, condition: physical(clause.condition.as_ref())?, values })
    }
}
