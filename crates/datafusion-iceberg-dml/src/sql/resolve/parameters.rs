//! Binds the values of `$1`, `:name` and `?`.
//!
//! A value becomes a literal while DataFusion plans the expression around it. It is therefore
//! coerced, used for pruning and converted on assignment exactly as a written literal would be. It
//! is never spliced into the SQL text.
//!
//! DataFusion has no hook for planning a placeholder, but has one for an array literal. So each
//! placeholder is put in brackets, and the hook replaces an array of one bare placeholder. An array
//! that the user wrote around a parameter holds a literal by the time that the hook sees it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use datafusion::common::metadata::ScalarAndMetadata;
use datafusion::common::{
    DFSchema, DataFusionError, ParamValues, Result, ScalarValue, plan_datafusion_err, plan_err,
};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult};
use datafusion::sql::sqlparser::ast::{self, Ident, Select, SelectItem, Value, VisitorMut};

use crate::error::unsupported;
use crate::session::Fingerprint;
use crate::sql::parse::{Flow, flow, has_expr};

/// The values of a statement's placeholders, by name. Empty if none were given.
#[derive(Clone, Debug, Default)]
pub(in crate::sql) struct Parameters {
    used: BTreeMap<String, ScalarAndMetadata>,
    /// All that were given by name. SQL in the text of a procedure's argument may use more of them.
    named: HashMap<String, ScalarAndMetadata>,
}

impl Parameters {
    /// Fails unless each of `names` has a value, and each value of a list is used.
    pub(in crate::sql) fn new(names: &BTreeSet<String>, values: &ParamValues) -> Result<Self> {
        let value = |name: &String| {
            let value = values.get_placeholders_with_values(name).map_err(|_| no_value(name))?;
            Ok((name.clone(), value))
        };
        let bound = names.iter().map(value).collect::<Result<BTreeMap<_, _>>>()?;
        if let ParamValues::List(list) = values
            && list.len() > bound.len()
        {
            return plan_err!("{} values were given for {} parameters", list.len(), bound.len());
        }
        let named = if let ParamValues::Map(all) = values { all.clone() } else { HashMap::new() };
        Ok(Self { used: bound, named })
    }

    /// The values for `names`, which are within the text of an argument.
    pub(in crate::sql) fn for_nested(&self, names: &BTreeSet<String>) -> Result<Self> {
        if names.iter().any(|name| name.chars().skip(1).all(|it| it.is_ascii_digit())) {
            return unsupported("an unnamed parameter within the text of a procedure's argument");
        }
        Self::new(names, &ParamValues::Map(self.named.clone()))
    }

    /// Collects the literals that `DataFrame::with_param_values` has put in place of `names`.
    pub(in crate::sql) fn of_literals(names: &BTreeSet<String>, values: &[Expr]) -> Result<Self> {
        let value = |(name, value): (&String, &Expr)| match value.clone().unalias() {
            Expr::Literal(value, metadata) => {
                Ok((name.clone(), ScalarAndMetadata::new(value, metadata)))
            }
            _ => Err(no_value(name)),
        };
        let used = names.iter().zip(values).map(value).collect::<Result<_>>()?;
        Ok(Self { used, ..Self::default() })
    }

    pub(in crate::sql) fn value(&self, name: &str) -> Result<&ScalarValue> {
        self.used.get(name).map(ScalarAndMetadata::value).ok_or_else(|| no_value(name))
    }

    /// Mixes the values into the fingerprint of the statement's text: for a batch id, the same text
    /// with other values is a different statement.
    pub(in crate::sql) fn added_to(&self, text: Fingerprint) -> Fingerprint {
        if self.used.is_empty() {
            return text;
        }
        Fingerprint::of(self.used.values().map(|value| (text, value.value())))
    }
}

fn no_value(name: &str) -> DataFusionError {
    plan_datafusion_err!("no value was given for the parameter {name}")
}

impl ExprPlanner for Parameters {
    fn plan_array_literal(
        &self,
        items: Vec<Expr>,
        _: &DFSchema,
    ) -> Result<PlannerResult<Vec<Expr>>> {
        if let [Expr::Placeholder(only)] = &items[..]
            && let Some(value) = self.used.get(&only.id)
        {
            let (value, metadata) = value.clone().into_inner();
            return Ok(PlannerResult::Planned(Expr::Literal(value, metadata)));
        }
        Ok(PlannerResult::Original(items))
    }
}

/// Wraps each placeholder in an array literal, as the module docs explain. Does nothing if no
/// values were given.
pub(super) struct MarkParameters {
    has_values: bool,
}

impl MarkParameters {
    pub(super) fn new(parameters: &Parameters) -> Self {
        Self { has_values: !parameters.used.is_empty() }
    }
}

fn is_placeholder(expr: &ast::Expr) -> bool {
    match expr {
        ast::Expr::Value(value) => matches!(value.value, Value::Placeholder(_)),
        _ => false,
    }
}

impl VisitorMut for MarkParameters {
    type Break = DataFusionError;

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        if !self.has_values {
            return Flow::Continue(());
        }
        // Name each such output column after its SQL text, and not after the value.
        for item in &mut select.projection {
            let SelectItem::UnnamedExpr(expr) = item else { continue };
            if has_expr(expr, &is_placeholder) {
                let alias = Ident::with_quote('"', expr.to_string());
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
            }
        }
        Flow::Continue(())
    }

    /// DataFusion reads these from the syntax tree, before any value is bound.
    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> Flow {
        match expr {
            ast::Expr::Interval(ast::Interval { value, .. })
            | ast::Expr::AtTimeZone { time_zone: value, .. }
                if is_placeholder(value) =>
            {
                flow(unsupported("a parameter directly after INTERVAL or AT TIME ZONE"))
            }
            _ => Flow::Continue(()),
        }
    }

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> Flow {
        if self.has_values && is_placeholder(expr) {
            *expr = ast::Expr::Array(ast::Array { elem: vec![expr.clone()], named: false });
        }
        Flow::Continue(())
    }
}
