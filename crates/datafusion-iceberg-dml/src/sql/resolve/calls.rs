//! Refuses the parts of a call that DataFusion would drop, given the kind of function that it
//! names. The parser cannot, since only the session knows its functions.

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Volatility;
use datafusion::sql::sqlparser::ast::{Expr, Function, FunctionArg, FunctionArguments, VisitorMut};

use crate::error::refuse;
use crate::expr::transforms;
use crate::sql::parse::{Flow, flow, has_expr, normalized};

pub(super) struct CheckCalls<'a>(pub(super) &'a SessionState);

impl VisitorMut for CheckCalls<'_> {
    type Break = DataFusionError;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        flow(match &*expr {
            Expr::Function(call) => self.check(call),
            // DataFusion plans these as a CASE that has each operand several times.
            Expr::AllOp { right, .. } if !matches!(**right, Expr::Subquery(_)) => {
                refuse("ANY or ALL of a list", &[(self.is_volatile(expr), "a volatile function")])
            }
            _ => Ok(()),
        })
    }
}

impl CheckCalls<'_> {
    fn check(&self, call: &Function) -> Result<()> {
        let name = name_of(call);
        let ignores_names = matches!(name.as_str(), "map" | "make_map" | "unnest")
            || self.0.higher_order_functions().contains_key(&name);
        if !ignores_names
            && !self.0.scalar_functions().contains_key(&name)
            && transforms::named(&name).is_none()
        {
            return Ok(());
        }
        let list = match &call.args {
            FunctionArguments::List(list) => Some(list),
            _ => None,
        };
        let mut args = list.iter().flat_map(|list| &list.args);
        let has_names = args.any(|arg| !matches!(arg, FunctionArg::Unnamed(_)));
        let clauses = [
            (call.over.is_some(), "OVER"),
            (call.filter.is_some(), "FILTER"),
            (!call.within_group.is_empty(), "WITHIN GROUP"),
            (call.null_treatment.is_some(), "IGNORE NULLS or RESPECT NULLS"),
            (list.is_some_and(|list| list.duplicate_treatment.is_some()), "DISTINCT or ALL"),
            (list.is_some_and(|list| !list.clauses.is_empty()), "a clause after its arguments"),
            (ignores_names && has_names, "named arguments"),
        ];
        refuse(&name, &clauses)
    }

    fn is_volatile(&self, expr: &Expr) -> bool {
        has_expr(expr, &|part| {
            let Expr::Function(call) = part else { return false };
            let function = self.0.scalar_functions().get(&name_of(call));
            function.is_some_and(|it| it.signature().volatility == Volatility::Volatile)
        })
    }
}

/// The name by which DataFusion looks the function up.
fn name_of(call: &Function) -> String {
    match call.name.0.as_slice() {
        [part] if let Some(name) = part.as_ident() => normalized(name, true),
        _ => call.name.to_string(),
    }
}
