//! Binds `APPLY CHANGES`: its target, its source, and the expressions over the source.

use datafusion::catalog::TableProvider;
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{self, Merge, TableWithJoins};

use super::scope::Scope;
use crate::command::apply::ApplyChanges;
use crate::plan::CommandNode;
use crate::plan::builder::ChangeClauses;
use crate::session::{IcebergOptions, SqlDialect};

pub(super) fn bind(
    scope: &Scope,
    tables: &Merge,
    clauses: &ChangeClauses<ast::Expr>,
    evolves_schema: bool,
) -> Result<LogicalPlan> {
    let (binder, options) = (scope.binder, scope.binder.state.config_options());
    let mut target = scope.target("APPLY CHANGES", &tables.table)?.table;
    let source = TableWithJoins { relation: tables.source.clone(), joins: Vec::new() };
    let source = scope.queries.tables(&[source])?;
    if binder.reads_text() {
        // Text first takes the types of the columns that it goes to, which decide what a sequence
        // is.
        let columns = target.schema();
        let casts = SqlDialect::of(options).casts();
        binder.uses.lock().trace_by_name(&source, columns.fields(), casts)?;
        if binder.will_retype() {
            return internal_err!("the statement must be bound again");
        }
    }
    let bind = |expr: &ast::Expr| scope.expr(expr, source.schema());
    let ChangeClauses { keys, ignores_nulls, columns, history, .. } = clauses.clone();
    let clauses = ChangeClauses {
        deletes: clauses.deletes.as_ref().map(bind).transpose()?,
        truncates: clauses.truncates.as_ref().map(bind).transpose()?,
        sequence: clauses.sequence.iter().map(bind).collect::<Result<_>>()?,
        casts: clauses.casts.iter().map(bind).collect::<Result<_>>()?,
        keys,
        ignores_nulls,
        columns,
        history,
    };
    if evolves_schema {
        target =
            clauses.evolve(binder.state, target, &source, |it| binder.spellings.restore(it))?;
    }
    let changes =
        clauses.bind(binder.state, target, source, evolves_schema, &mut binder.uses.lock())?;
    let has_batch_id = IcebergOptions::of(options).batch_id.is_some();
    CommandNode::plan(ApplyChanges { changes, has_batch_id })
}
