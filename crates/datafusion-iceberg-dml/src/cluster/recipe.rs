//! A serializable description of a write's operators, from which each task rebuilds them.
//!
//! The operators themselves share in-process state, and so cannot be sent.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use iceberg::spec::NestedFieldRef;
use iceberg_txn::alter::SortTerm;
use iceberg_txn::{Filter, Staging, Table};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::codec::Codec;
use super::wire;
use crate::error::External;
use crate::exec::join::{Join, Key, Keys, Packer};
use crate::exec::merge_rows::{Instruction, MergeRows};
use crate::exec::rows::{HEADER, Kind, Layout};
use crate::exec::scan::files::FileScan;
use crate::exec::scan::target::{Target, TargetScanOptions};
use crate::exec::write::settings::Settings;
use crate::exec::write::{Absorb, DeletedKeys, WriteJob};

type Expr = ByteBuf;
/// The fields of an [`Instruction`].
type Clause = (Kind, Kind, Option<Expr>, Vec<Option<Expr>>);

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct WriteSpec {
    pub(super) settings: Settings,
    /// Whether a clause or the ON condition calls a volatile function, so that a second attempt at
    /// a task may produce other values.
    pub(super) is_volatile: bool,
    pub(super) is_sorted: bool,
    columns: Vec<NestedFieldRef>,
    options: TargetScanOptions,
    updated_columns: Vec<usize>,
    absorb_inserts: Absorb,
    lineage: Vec<NestedFieldRef>,
    order: Option<Vec<SortTerm>>,
    deleted_keys: Option<DeletedKeys>,
    /// The encoded schema of the input of `MergeRowsExec`.
    joined: ByteBuf,
    clauses: Option<Clauses>,
    pub(super) on: Option<On>,
}

#[derive(Clone, Deserialize, Serialize)]
struct Clauses {
    instructions: Vec<Clause>,
    check_cardinality: bool,
    key_columns: Vec<(String, usize)>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct On {
    keys: Vec<(Expr, Expr, bool, Option<NestedFieldRef>)>,
    residual: Option<Expr>,
    null_matches_all: bool,
    first_match_settles: bool,
    emit_matched: bool,
    emit_source_only: bool,
    emit_target_only: bool,
}

impl WriteSpec {
    pub(super) fn of(
        job: &WriteJob,
        merge: Option<&MergeRows>,
        join: Option<&Join>,
        context: &TaskContext,
    ) -> Result<Self> {
        let joined = &join.map_or(&job.target.layout, |join| &join.layout).schema;
        let codec = Codec::of(context);
        let encode = |expr| codec.encode_expr(expr, joined, context);
        let instruction = |it: &'_ Instruction| {
            let optional = |expr: &Option<_>| {
                expr.as_ref().map(|it| codec.encode_expr(it, joined, context)).transpose()
            };
            let values = it.values.iter().map(optional).collect::<Result<_>>()?;
            Ok((it.input, it.output, optional(&it.condition)?, values))
        };
        let clauses = merge.map(|merge| {
            Result::<_>::Ok(Clauses {
                instructions: merge.instructions.iter().map(instruction).collect::<Result<_>>()?,
                check_cardinality: merge.check_cardinality,
                key_columns: merge.key_columns.clone(),
            })
        });
        let on = join.map(|join| {
            let keys = join.keys.0.iter().map(|key| {
                let source = codec.encode_expr(&key.source, &join.source_schema(), context)?;
                Ok((encode(&key.target)?, source, key.null_equals_null, key.column.clone()))
            });
            Result::<_>::Ok(On {
                keys: keys.collect::<Result<_>>()?,
                residual: join.residual.as_ref().map(encode).transpose()?,
                null_matches_all: join.null_matches_all,
                first_match_settles: join.first_match_settles,
                emit_matched: join.emit_matched,
                emit_source_only: join.emit_source_only,
                emit_target_only: join.emit_target_only,
            })
        });
        Ok(Self {
            clauses: clauses.transpose()?,
            on: on.transpose()?,
            is_volatile: codec.saw_volatile(),
            is_sorted: job.is_sorted(),
            settings: job.settings,
            columns: job.target.scan.columns.clone(),
            options: job.target.options,
            updated_columns: job.updated_columns.clone(),
            absorb_inserts: job.absorb_inserts,
            lineage: job.lineage.clone(),
            order: job.order.clone(),
            deleted_keys: job.deleted_keys.clone(),
            joined: wire::encode_schema(joined)?,
        })
    }

    pub(super) fn target(&self, state: &SessionState, table: Table) -> Result<Arc<Target>> {
        let scan = FileScan::new(state, Arc::new(table), self.columns.clone())?;
        Ok(Target::with_options(state, scan, self.options))
    }

    /// Builds the write job for one of `tasks` tasks that write at the same time.
    pub(super) fn job(&self, target: Arc<Target>, staging: Staging, tasks: usize) -> WriteJob {
        WriteJob {
            settings: self.settings,
            target,
            staging,
            updated_columns: self.updated_columns.clone(),
            absorb_inserts: match self.absorb_inserts {
                // Do not fold small files, since another task may be rewriting the same ones.
                Absorb::AndFold if tasks > 1 => Absorb::IntoChanged,
                other => other,
            },
            lineage: self.lineage.clone(),
            order: self.order.clone(),
            deleted_keys: self.deleted_keys.clone(),
        }
    }

    pub(super) fn merge_rows(&self, table: &Table, context: &TaskContext) -> Result<MergeRows> {
        let clauses =
            self.clauses.as_ref().ok_or_else(|| internal_datafusion_err!("no clauses"))?;
        let joined = wire::decode_schema(&self.joined)?;
        let instructions = clauses.instructions.iter().map(|(input, output, condition, values)| {
            let values =
                values.iter().map(|it| decode(it, &joined, context)).collect::<Result<_>>()?;
            let condition = decode(condition, &joined, context)?;
            Ok(Instruction { input: *input, output: *output, condition, values })
        });
        Ok(MergeRows {
            instructions: instructions.collect::<Result<_>>()?,
            check_cardinality: clauses.check_cardinality,
            key_columns: clauses.key_columns.clone(),
            layout: Layout::new(table.arrow_schema().external()?.fields()),
            matched: OnceLock::new(),
        })
    }

    /// Rebuilds the join. The client has already pruned the files, so the join has no filters for
    /// that, and `target` must be planned before it runs.
    pub(super) fn join(
        &self,
        target: &Arc<Target>,
        shuffled: Option<Arc<dyn ExecutionPlan>>,
        context: &TaskContext,
    ) -> Result<Join> {
        let on = self.on.as_ref().ok_or_else(|| internal_datafusion_err!("a task has no join"))?;
        let (joined, codec) = (wire::decode_schema(&self.joined)?, Codec::of(context));
        let source = Schema::new(joined.fields()[target.layout.schema.fields().len()..].to_vec());
        let keys = on.keys.iter().map(|(of_target, of_source, null_equals_null, column)| {
            Ok(Key {
                target: codec.decode_expr(of_target, &joined, context)?,
                source: codec.decode_expr(of_source, &source, context)?,
                null_equals_null: *null_equals_null,
                column: column.clone(),
            })
        });
        let keys = Keys(keys.collect::<Result<_>>()?);
        Ok(Join {
            target: Arc::clone(target),
            packer: Arc::new(Packer::new(source.fields(), &keys.source_columns())),
            keys,
            residual: decode(&on.residual, &joined, context)?,
            matchable: Filter::NONE,
            needed_unmatched: Filter::NONE,
            null_matches_all: on.null_matches_all,
            first_match_settles: on.first_match_settles,
            emit_matched: on.emit_matched,
            emit_source_only: on.emit_source_only,
            emit_target_only: on.emit_target_only,
            layout: Layout::new(&joined.fields()[HEADER..]),
            condition: String::new(),
            witnesses: Default::default(),
            shuffled,
        })
    }
}

fn decode(
    expr: &Option<Expr>,
    schema: &Schema,
    context: &TaskContext,
) -> Result<Option<Arc<dyn PhysicalExpr>>> {
    expr.as_ref().map(|expr| Codec::of(context).decode_expr(expr, schema, context)).transpose()
}
