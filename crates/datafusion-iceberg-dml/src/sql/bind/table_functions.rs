//! Binds the calls of `table_changes` and `read_debezium`.
//!
//! DataFusion's table functions cannot load a table, since they are synchronous. So each call is
//! evaluated before the tree is resolved, and replaced by the name of a table or of some files.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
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
use crate::source::files::FileSource;
use crate::sql::parse::{self, Flow, TableMention, Tree, has_expr, select_from};

const TABLE_CHANGES: &str = "table_changes";
const READ_DEBEZIUM: &str = "read_debezium";

type BoundTables = Vec<(String, Arc<dyn TableProvider>)>;

/// Which of our functions `name` means.
fn ours(name: &ObjectName) -> Option<&'static str> {
    let [only] = &name.0[..] else { return None };
    let only = &only.as_ident()?.value;
    [TABLE_CHANGES, READ_DEBEZIUM].into_iter().find(|it| only.eq_ignore_ascii_case(it))
}

/// Replaces each call by the name of a table, and keeps that name with the call.
#[derive(Default)]
struct Calls(Vec<(Ident, &'static str, Vec<FunctionArg>)>);

impl VisitorMut for Calls {
    type Break = DataFusionError;

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Flow {
        if let TableFactor::Table { name, args, alias, .. } = factor
            && let Some(function) = ours(name)
            && let Some(call) = args.take()
        {
            let table = Ident::with_quote('`', format!("{function}({})", self.0.len() + 1));
            let (columns, default) = (Vec::new(), Ident::new(function));
            alias.get_or_insert(TableAlias { explicit: true, name: default, columns, at: None });
            *name = vec![table.clone()].into();
            self.0.push((table, function, call.args));
        }
        Flow::Continue(())
    }
}

impl StatementBinder<'_> {
    /// Replaces the calls in `tree`. Returns the tables that stand for them, and leaves files to
    /// it.
    pub(super) fn table_functions<'a>(
        &'a self,
        tree: &'a mut Tree,
    ) -> BoxFuture<'a, Result<BoundTables>> {
        Box::pin(async move {
            let (mut calls, mut tables) = (Calls::default(), BoundTables::new());
            if tree.names.functions.iter().any(|it| ours(it).is_some()) {
                tree.visit(&mut [&mut calls])?;
            }
            for (name, function, arguments) in calls.0 {
                let arguments = arguments.into_iter().map(|it| match it {
                    FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Ok(value),
                    other => plan_err!("{function} cannot take {other}"),
                });
                let arguments = arguments.collect::<Result<Vec<_>>>()?;
                if function == READ_DEBEZIUM {
                    let keys = tree.changes.as_ref().map(|it| it.keys.clone()).unwrap_or_default();
                    tree.files.push((name.value, self.read_debezium(&arguments, keys).await?));
                } else {
                    tables.push((
                        name.value.clone(),
                        Arc::new(self.table_changes(&arguments).await?),
                    ));
                    tree.names.tables.push(TableMention { name: vec![name].into(), version: None });
                }
            }
            Ok(tables)
        })
    }

    /// `keys` are those of the statement, if it is an APPLY CHANGES.
    async fn read_debezium(&self, arguments: &[Expr], keys: Vec<String>) -> Result<FileSource> {
        let mut texts = Vec::new();
        for argument in arguments {
            texts.push(self.constant(argument).await?.try_as_str().flatten().map(str::to_owned));
        }
        let texts: Option<Vec<String>> = texts.into_iter().collect();
        let Some((path, own)) = texts.as_ref().and_then(|it| it.split_first()) else {
            return plan_err!(
                "{READ_DEBEZIUM} takes a path, and optionally the names of the key's columns"
            );
        };
        Ok(FileSource {
            path: path.clone(),
            format: Some("json".into()),
            debezium_keys: Some(if own.is_empty() { keys } else { own.to_vec() }),
            ..FileSource::default()
        })
    }

    async fn table_changes(&self, arguments: &[Expr]) -> Result<ChangelogTable> {
        let usage = "takes a table, the id of the snapshot after which to start or NULL, and \
                     optionally the id of the last one";
        let [table, ids @ ..] = arguments else { return plan_err!("{TABLE_CHANGES} {usage}") };
        if !(1..=2).contains(&ids.len()) {
            return plan_err!("{TABLE_CHANGES} {usage}");
        }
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
            let value = self.constant(id).await?;
            // A floating-point number would have lost some of an id's digits.
            let of = value.data_type();
            let is_whole =
                of.is_integer() || of.is_string() || matches!(of, DataType::Decimal128(_, 0));
            *end = match value.cast_to(&DataType::Int64) {
                _ if value.is_null() => None,
                Ok(ScalarValue::Int64(number)) if is_whole => number,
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
        let clauses = [(has_expr(value, &is_query), "a subquery among its arguments")];
        refuse("a table function", &clauses)?;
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
                        unsupported(format!("a changelog of {name}, which is no Iceberg table,"))
                    }
                };
            }
            internal_err!("the table of {TABLE_CHANGES} was lost")
        };
        self.with_binder(Tree::checked(query, self.state.config_options())?, find).await
    }
}
