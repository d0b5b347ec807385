//! Binds the calls of `table_changes`.
//!
//! DataFusion's table functions cannot load a table, since they are synchronous. So each call is
//! evaluated before the tree is resolved, and replaced by a table that is bound to the statement.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{DataFusionError, Result, ScalarValue, internal_err, plan_err};
use datafusion::sql::sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, SetExpr, TableAlias, TableFactor,
    VisitorMut,
};
use futures::future::BoxFuture;

use super::StatementBinder;
use super::binder::Binder;
use crate::catalog::{ChangelogTable, IcebergTable, SnapshotRange};
use crate::error::{refuse, unsupported};
use crate::sql::parse::{self, Flow, TableMention, Tree, has_expr, select_from};

const TABLE_CHANGES: &str = "table_changes";

type BoundTables = Vec<(String, Arc<dyn TableProvider>)>;

fn is_ours(name: &ObjectName) -> bool {
    let [only] = &name.0[..] else { return false };
    only.as_ident().is_some_and(|it| it.value.eq_ignore_ascii_case(TABLE_CHANGES))
}

/// Replaces each call by the name of a table, and keeps that name with the call's arguments.
#[derive(Default)]
struct Calls(Vec<(Ident, Vec<FunctionArg>)>);

impl VisitorMut for Calls {
    type Break = DataFusionError;

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Flow {
        if let TableFactor::Table { name, args, alias, .. } = factor
            && is_ours(name)
            && let Some(call) = args.take()
        {
            let table = Ident::with_quote('`', format!("{TABLE_CHANGES}({})", self.0.len() + 1));
            let (columns, default) = (Vec::new(), Ident::new(TABLE_CHANGES));
            alias.get_or_insert(TableAlias { explicit: true, name: default, columns, at: None });
            *name = vec![table.clone()].into();
            self.0.push((table, call.args));
        }
        Flow::Continue(())
    }
}

impl StatementBinder<'_> {
    /// Replaces the calls in `tree`, and returns the tables that stand for them.
    pub(super) fn table_functions<'a>(
        &'a self,
        tree: &'a mut Tree,
    ) -> BoxFuture<'a, Result<BoundTables>> {
        Box::pin(async move {
            let (mut calls, mut tables) = (Calls::default(), BoundTables::new());
            if tree.names.functions.iter().any(is_ours) {
                tree.visit(&mut [&mut calls])?;
            }
            for (name, arguments) in calls.0 {
                tables.push((name.value.clone(), Arc::new(self.table_changes(arguments).await?)));
                tree.names.tables.push(TableMention { name: vec![name].into(), version: None });
            }
            Ok(tables)
        })
    }

    async fn table_changes(&self, arguments: Vec<FunctionArg>) -> Result<ChangelogTable> {
        let usage = "takes a table, the id of the snapshot after which to start or NULL, and \
                     optionally the id of the last one";
        let count = arguments.len();
        let arguments = Vec::from_iter(arguments.into_iter().filter_map(|it| match it {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
            _ => None,
        }));
        let (table, ids) = match arguments.split_first() {
            Some((table, ids)) if (2..=3).contains(&count) && arguments.len() == count => {
                (table, ids)
            }
            _ => return plan_err!("{TABLE_CHANGES} {usage}"),
        };
        let name = match table {
            Expr::Identifier(name) => vec![name.clone()].into(),
            Expr::CompoundIdentifier(parts) => parts.clone().into(),
            text => match self.constant(text).await?.try_as_str().flatten() {
                Some(text) => parse::table_name(text, self.state.config_options())?,
                None => return plan_err!("{TABLE_CHANGES} {usage}"),
            },
        };
        let mut ends = [None; 2];
        for (end, id) in ends.iter_mut().zip(ids) {
            let id = self.constant(id).await?;
            // A floating-point number would have lost some of an id's digits.
            *end = match id.to_string().parse() {
                _ if id.is_null() => None,
                Ok(number) if !id.data_type().is_floating() => Some(number),
                _ => return plan_err!("{id} is not a snapshot's id"),
            };
        }
        let [start, end] = ends;
        ChangelogTable::with_commits(self.table(name).await?, SnapshotRange::Between { start, end })
    }

    async fn constant(&self, value: &Expr) -> Result<ScalarValue> {
        // Apart from its statement, a subquery would lose that statement's CTEs and AS OF clauses.
        let is_query = |it: &Expr| {
            matches!(it, Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. })
        };
        refuse(TABLE_CHANGES, &[(has_expr(value, &is_query), "a subquery among its arguments")])?;
        let mut query = select_from(None)?;
        if let SetExpr::Select(select) = query.body.as_mut() {
            select.projection = vec![ast::SelectItem::UnnamedExpr(value.clone())];
        }
        let tree = Tree::checked(ast::Statement::Query(query), self.state.config_options())?;
        self.evaluate(tree).await
    }

    /// The Iceberg table, or the branch or version of one, that `name` means after FROM.
    async fn table(&self, name: ObjectName) -> Result<IcebergTable> {
        let query = ast::Statement::Query(select_from(Some(name.clone()))?);
        let find = |binder: &Binder, tree: &Tree| {
            if let Some(ast::Statement::Query(query)) = tree.inner()
                && let SetExpr::Select(select) = query.body.as_ref()
                && let Some(TableFactor::Table { name: resolved, .. }) =
                    select.from.first().map(|it| &it.relation)
            {
                return match binder.named(resolved)?.downcast_ref::<IcebergTable>() {
                    Some(table) => Ok(table.clone()),
                    None => {
                        unsupported(format!("the changes of {name}, which is no Iceberg table,"))
                    }
                };
            }
            internal_err!("the table of {TABLE_CHANGES} was lost")
        };
        self.with_binder(Tree::checked(query, self.state.config_options())?, find).await
    }
}
