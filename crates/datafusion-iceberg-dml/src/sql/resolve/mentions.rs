//! Collects what a statement's text tells about the columns of its CSV and JSON files.

use datafusion::arrow::datatypes::Fields;
use datafusion::common::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{
    Expr, FromTable, Function, FunctionArg, FunctionArgExpr, FunctionArguments, ObjectName, Query,
    Select, SelectItem, SetExpr, Statement, TableFactor, TableObject, VisitorMut,
};

use crate::source::text::Mentions;
use crate::sql::parse::{ColumnNames, Flow, Tree, alias_of};

/// Functions whose first argument must be text, and `to_timestamp` if it has a pattern.
const TEXT_FUNCTIONS: &str = "btrim length lower lpad ltrim md5 regexp_replace replace rpad rtrim \
    split_part starts_with to_date to_timestamp_ltz to_timestamp_ntz to_unix_timestamp try_to_date \
    try_to_timestamp unix_timestamp upper";

/// The table that `tree` writes.
pub(super) fn target_of(tree: &Tree) -> Option<&ObjectName> {
    let factor = match tree.explained_write()?.0 {
        Statement::Insert(insert) if let TableObject::TableName(name) = &insert.table => {
            return Some(name);
        }
        Statement::Merge(merge) => &merge.table,
        Statement::Update(update) => &update.table.relation,
        Statement::Delete(delete) => {
            let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
            &from.first()?.relation
        }
        _ => return None,
    };
    if let TableFactor::Table { name, .. } = factor { Some(name) } else { None }
}

pub(super) fn mentions(tree: &mut Tree, target: Fields) -> Result<Mentions> {
    let (mut found, mut calls) = (Mentions { target, ..Mentions::default() }, Calls::default());
    let mut names = ColumnNames::new(|name, is_qualifier| {
        found.names.insert(name.value.to_lowercase());
        found.wholes.extend((!is_qualifier).then(|| name.value.to_lowercase()));
    });
    tree.visit(&mut [&mut names, &mut calls])?;
    let chosen = tree.changes.iter().flat_map(|it| it.columns.names());
    found.names.extend(chosen.map(|name| name.to_lowercase()));
    // MERGE, UPDATE and DELETE take columns by name, whatever else a `*` has selected.
    let goes_by_name =
        tree.explained_write().is_some_and(|it| !matches!(it.0, Statement::Insert(_)));
    found.sees_all =
        tree.evolves_schema || (calls.has_wildcard && (calls.uses_whole_rows || !goes_by_name));
    found.sees_all |= calls.has_column_aliases;
    found.has_column_aliases = calls.has_column_aliases;
    found.texts.extend(calls.texts);
    Ok(found)
}

#[derive(Default)]
struct Calls {
    texts: Vec<String>,
    has_wildcard: bool,
    has_column_aliases: bool,
    /// Whether rows are compared, or passed to a function.
    uses_whole_rows: bool,
}

impl VisitorMut for Calls {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        self.uses_whole_rows |= matches!(*query.body, SetExpr::SetOperation { .. });
        let mut ctes = query.with.iter().flat_map(|with| &with.cte_tables);
        self.has_column_aliases |= ctes.any(|it| !it.alias.columns.is_empty());
        Flow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Flow {
        // The columns of VALUES are no file's.
        let is_values = matches!(factor, TableFactor::Derived { subquery, .. } if matches!(*subquery.body, SetExpr::Values(_)));
        self.has_column_aliases |=
            !is_values && alias_of(factor).is_some_and(|it| !it.columns.is_empty());
        Flow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        let is_wildcard = |it: &SelectItem| {
            matches!(it, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..))
        };
        self.has_wildcard |=
            select.projection.is_empty() || select.projection.iter().any(is_wildcard);
        self.uses_whole_rows |= select.distinct.is_some();
        let mut joins = select.from.iter().flat_map(|it| &it.joins);
        if joins.any(|it| it.to_string().trim_start().starts_with("NATURAL")) {
            (self.has_wildcard, self.uses_whole_rows) = (true, true);
        }
        Flow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        let text = match &*expr {
            Expr::Trim { expr, .. } | Expr::Substring { expr, .. } => Some(&**expr),
            Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) => {
                let name = name.to_string().to_lowercase();
                let is_star = |it: &FunctionArg| matches!(it, FunctionArg::Unnamed(it) if !matches!(it, FunctionArgExpr::Expr(_)));
                if (name != "count" || list.duplicate_treatment.is_some())
                    && list.args.iter().any(is_star)
                {
                    (self.has_wildcard, self.uses_whole_rows) = (true, true);
                }
                let takes_text = TEXT_FUNCTIONS.split_whitespace().any(|it| it == name)
                    || (name == "to_timestamp" && list.args.len() > 1);
                match list.args.first() {
                    Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(first))) if takes_text => {
                        Some(first)
                    }
                    _ => None,
                }
            }
            _ => None,
        };
        let name = match text {
            Some(Expr::Identifier(name)) => Some(name),
            Some(Expr::CompoundIdentifier(parts)) => parts.last(),
            _ => None,
        };
        self.texts.extend(name.map(|it| it.value.to_lowercase()));
        Flow::Continue(())
    }
}
