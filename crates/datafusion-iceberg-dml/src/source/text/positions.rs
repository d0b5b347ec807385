//! Guards the clauses that take a text file's columns by position, since their order may vary, and
//! since a file may lack its header.

use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::flow::Value;
use super::uses::Origin;
use crate::letter_case::is_same_name;

/// Whether the first line of the origin's file may be data, for all that the statement says.
fn may_lack_header(origin: &Origin) -> bool {
    let options = &origin.source.options;
    options.header.is_none()
        && options.columns.is_none()
        && !origin.source.mentions.has(&origin.path[0])
}

/// `INSERT ... SELECT *` stores the `values` of `query` in `targets`, which are among the table's
/// `columns`. Fails if a header puts one of those in the wrong place, or names none of them.
pub(super) fn check_insert(
    query: &LogicalPlan,
    values: &[Value],
    targets: &[&str],
    columns: &[&str],
) -> Result<()> {
    let (mut doubted, mut has_header) = (None, false);
    for ((field, value), target) in query.schema().fields().iter().zip(values).zip(targets) {
        let Some(origin) = value.named(field.name()) else { continue };
        let is_known = columns.iter().any(|column| is_same_name(column, field.name()));
        if is_known && !is_same_name(target, field.name()) {
            return plan_err!(
                "INSERT goes by position, and would put the column {} of {} into {target}: select \
                 the columns by name",
                field.name(),
                origin.file()
            );
        }
        (doubted, has_header) = (Some(origin), has_header || is_known || !may_lack_header(origin));
    }
    match doubted.filter(|_| !has_header) {
        Some(origin) => plan_err!(
            "the first line of {} names no column of the table: select the columns by name, or set \
             the option header",
            origin.file()
        ),
        None => Ok(()),
    }
}

/// `sides` are the values of the inputs of the set operation `plan`.
pub(super) fn check_union(plan: &LogicalPlan, sides: &[Vec<Value>]) -> Result<()> {
    let names = plan.schema().fields();
    for (input, side) in plan.inputs().iter().zip(sides).skip(1) {
        for (at, (field, value)) in input.schema().fields().iter().zip(side).enumerate() {
            let name = field.name();
            if let Some(own) = value.named(name)
                && let Some(first) = names.iter().position(|it| is_same_name(it.name(), name))
                && first != at
                && sides[0][first].named(name) != Some(own)
            {
                return plan_err!(
                    "UNION, EXCEPT and INTERSECT go by position, and {} has its column {name} \
                     elsewhere: select the columns by name",
                    own.file()
                );
            }
        }
    }
    Ok(())
}

/// In `key IN (SELECT * FROM 'keys.csv')`, a first key that is taken for a header would be skipped.
pub(super) fn check_key(key: &Expr, name: &str, found: &Value) -> Result<()> {
    let is_other = key.column_refs().iter().any(|it| !is_same_name(&it.name, name));
    match found
        .named(name)
        .filter(|it| is_other && may_lack_header(it) && !it.source.options.is_json)
    {
        Some(origin) => plan_err!(
            "the first line of {} is {name}, which is not the name of the column that it is \
             compared with: select the column by name, or set the option header",
            origin.file()
        ),
        None => Ok(()),
    }
}
