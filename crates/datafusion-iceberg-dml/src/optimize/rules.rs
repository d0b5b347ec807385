//! The list of DataFusion's optimizer rules that may run under our statements.
//!
//! A rule is on the list only if the query tester, `tests/queries`, sees it change plans and finds
//! the rows right. Any other of DataFusion's rules is off, and so is one that a new release adds.
//! Rules that the host has added are its own business, and stay.

use std::sync::{Arc, LazyLock};

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;

use crate::workarounds::{
    LogicalGuard, PhysicalGuard, distinct_aggregates, equal_aggregates, file_statistics,
    filter_pushdown, functional_dependencies, null_safe_joins, output_order, projection_pushdown,
    stacked_projections,
};

/// Each rule that runs, and the guards that keep it from the plans that it would get wrong.
const LOGICAL: &[(&str, &[LogicalGuard])] = &[
    ("optimize_unions", &[]),
    ("simplify_expressions", &[]),
    ("replace_distinct_aggregate", &[functional_dependencies::hide_at_node]),
    ("eliminate_join", &[]),
    ("extract_equijoin_predicate", &[null_safe_joins::only_plain_keys]),
    ("eliminate_filter", &[]),
    ("eliminate_cross_join", &[filter_pushdown::unless_a_join_is_volatile]),
    ("eliminate_limit", &[]),
    ("propagate_empty_relation", &[]),
    ("eliminate_outer_join", &[]),
    ("push_down_limit", &[]),
    ("push_down_filter", &[filter_pushdown::only_movable]),
    ("single_distinct_aggregation_to_group_by", &[distinct_aggregates::keep_types]),
    ("common_sub_expression_eliminate", &[equal_aggregates::keep_apart]),
    ("optimize_projections", &[functional_dependencies::hide, stacked_projections::keep_apart]),
];

const PHYSICAL: &[(&str, Option<PhysicalGuard>)] = &[
    ("OutputRequirements", Some(output_order::below_subqueries)),
    ("aggregate_statistics", Some(file_statistics::only_row_counts)),
    ("join_selection", None),
    ("FilterPushdown", Some(filter_pushdown::only_into_scans)),
    ("EnforceDistribution", None),
    ("CombinePartialFinalAggregate", None),
    ("EnforceSorting", None),
    ("ProjectionPushdown", Some(projection_pushdown::only_where_sound)),
    ("LimitPushdown", None),
    ("EnsureCooperative", None),
    ("SanityCheckPlan", None),
];

/// The names of all of DataFusion's own rules.
static BUILT_IN: LazyLock<Vec<String>> = LazyLock::new(|| {
    let logical = Optimizer::new().rules.into_iter().map(|rule| rule.name().to_owned());
    let physical = PhysicalOptimizer::new().rules.into_iter().map(|rule| rule.name().to_owned());
    logical.chain(physical).collect()
});

/// Drops the rules that are not listed, and guards those that are.
pub(super) fn restrict(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let is_hosts = |name: &str| BUILT_IN.iter().all(|known| known != name);
    let rules = &mut builder.optimizer().get_or_insert_default().rules;
    rules.retain_mut(|rule| match LOGICAL.iter().find(|(name, _)| *name == rule.name()) {
        Some((_, guards)) => {
            for guard in *guards {
                *rule = Arc::new(Guarded { rule: Arc::clone(rule), guard: *guard });
            }
            true
        }
        None => is_hosts(rule.name()),
    });
    null_safe_joins::surround(rules);

    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    rules.retain_mut(|rule| match PHYSICAL.iter().find(|(name, _)| *name == rule.name()) {
        Some((_, guard)) => {
            if let Some(guard) = *guard {
                *rule = Arc::new(Guarded { rule: Arc::clone(rule), guard });
            }
            true
        }
        None => is_hosts(rule.name()),
    });

    if let Some(config) = builder.config() {
        let options = config.options_mut();
        // These are chosen by the physical planner, and not by a rule.
        options.optimizer.enable_piecewise_merge_join = false;
        options.execution.parquet.pushdown_filters = false;
        // No rule is left that could run such a subquery as a join.
        options.optimizer.enable_physical_uncorrelated_scalar_subquery = true;
        // This would drop the ORDER BY of a derived table or a view, which a LIMIT above may need.
        options.sql_parser.enable_subquery_sort_elimination = false;
        // The check fails right plans: the two planners disagree on whether a CASE can be NULL.
        options.execution.skip_physical_aggregate_schema_check = true;
    }
    builder
}

#[derive(Debug)]
struct Guarded<Rule: ?Sized, Guard> {
    rule: Arc<Rule>,
    guard: Guard,
}

impl OptimizerRule for Guarded<dyn OptimizerRule + Send + Sync, LogicalGuard> {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.rule.apply_order()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        (self.guard)(plan, &|plan| self.rule.rewrite(plan, config))
    }
}

impl PhysicalOptimizerRule for Guarded<dyn PhysicalOptimizerRule + Send + Sync, PhysicalGuard> {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn schema_check(&self) -> bool {
        self.rule.schema_check()
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        options: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        (self.guard)(plan, &|plan| self.rule.optimize(plan, options))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// DataFusion's rules that do not run, and why.
    const OFF: &[&str] = &[
        // `decorrelate` leaves them no subquery.
        "decorrelate_lateral_join",
        "decorrelate_predicate_subquery",
        "rewrite_set_comparison",
        "scalar_subquery_to_join",
        // Drops a sort key that it takes to follow from another.
        "eliminate_duplicated_expr",
        // Fails on sorted input.
        "LimitedDistinctAggregation",
        // Gives a row for no input.
        "eliminate_group_by_constant",
        // Evaluate volatile expressions twice, and confuse columns of one name.
        "extract_leaf_expressions",
        "push_down_leaf_projections",
        // Drops the groups whose value is NULL.
        "LimitAggregation",
        // Cuts off rows that a window looks ahead to.
        "LimitPushPastWindows",
        // Dynamic filters lose NULL keys, and prune by the wrong column.
        "FilterPushdown(Post)",
        // Trusts files' bounds, which leave out NULL.
        "PushdownSort",
        // Not exercised by the tester.
        "HashJoinBuffering",
        "OptimizeAggregateOrder",
        "TopKRepartition",
        "WindowTopN",
        "filter_null_join_keys",
        "unions_to_filter",
    ];

    #[test]
    fn each_of_datafusions_rules_is_listed_as_on_or_off() {
        let on = LOGICAL.iter().map(|rule| rule.0).chain(PHYSICAL.iter().map(|rule| rule.0));
        let listed = BTreeSet::from_iter(on.chain(OFF.iter().copied()));
        assert_eq!(BTreeSet::from_iter(BUILT_IN.iter().map(String::as_str)), listed);
    }

    /// An optimization may also arrive as a switch, within a rule or the physical planner.
    #[test]
    fn no_switch_of_the_optimizer_is_new() {
        let entries = ConfigOptions::default().entries();
        let switches = entries.iter().filter_map(|entry| {
            let name = entry.key.strip_prefix("datafusion.optimizer.")?;
            (entry.value.as_deref() == Some("true")).then_some(name)
        });
        let known = [
            "allow_symmetric_joins_without_pruning",
            "enable_aggregate_dynamic_filter_pushdown",
            "enable_distinct_aggregation_soft_limit",
            "enable_dynamic_filter_pushdown",
            "enable_join_dynamic_filter_pushdown",
            "enable_leaf_expression_pushdown",
            "enable_physical_uncorrelated_scalar_subquery",
            "enable_round_robin_repartition",
            "enable_sort_pushdown",
            "enable_topk_aggregation",
            "enable_topk_dynamic_filter_pushdown",
            "enable_topk_repartition",
            "enable_window_limits",
            "join_reordering",
            "prefer_hash_join",
            "repartition_aggregations",
            "repartition_file_scans",
            "repartition_joins",
            "repartition_sorts",
            "repartition_windows",
            "top_down_join_key_reordering",
        ];
        assert_eq!(BTreeSet::from_iter(switches), known.into());
    }
}
