//! Finds the columns of a query that are NULL only because one of its files lacks them.

use datafusion::common::Column;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::TypedTable;

/// The name of a file that lacks the column `at` of `plan`, if the plan passes it on unchanged.
pub(crate) fn file_with_gap(plan: &LogicalPlan, at: usize) -> Option<String> {
    let mut pending = vec![(plan, at)];
    while let Some((plan, at)) = pending.pop() {
        let inputs = plan.inputs().into_iter();
        let column = match plan {
            LogicalPlan::TableScan(scan) => {
                let table = source_as_provider(&scan.source).ok();
                let files = table.as_ref().and_then(|it| it.downcast_ref::<TypedTable>());
                match files.and_then(|it| it.file_without(plan.schema().field(at).name())) {
                    Some(file) => return Some(file.to_owned()),
                    None => continue,
                }
            }
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
                pending.extend(inputs.map(|input| (input, at)));
                continue;
            }
            LogicalPlan::Projection(projection) => passed_on(&projection.expr[at]).cloned(),
            _ => Some(Column::from(plan.schema().qualified_field(at))),
        };
        pending.extend(inputs.filter_map(|input| {
            Some((input, input.schema().maybe_index_of_column(column.as_ref()?)?))
        }));
    }
    None
}

fn passed_on(expr: &Expr) -> Option<&Column> {
    match expr {
        Expr::Column(column) => Some(column),
        Expr::Alias(alias) => passed_on(&alias.expr),
        Expr::Cast(cast) => passed_on(&cast.expr),
        _ => None,
    }
}
