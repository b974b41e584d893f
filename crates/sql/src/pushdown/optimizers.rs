//! DataFusion's physical optimizer, without its faulty rules, and skipped for a single stream from the shards.
//!
//! Such a statement often runs in less time than the rules take to find that they have nothing to do.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;

use super::checkpoints::insert_checkpoints;
use super::exec::ShardExec;

/// Merging a longer chain of projections can make an expression so deep that DataFusion takes seconds to analyse it.
const MAX_MERGED_DEPTH: usize = 64;

pub fn install(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let options = builder.config().get_or_insert_default().options_mut();
    // DataFusion's top groups panic on a NaN key.
    options.optimizer.enable_topk_aggregation = false;
    // This rule puts a limit on a grouping whose input is sorted, which then fails.
    options.optimizer.enable_distinct_aggregation_soft_limit = false;
    // No scan here takes such filters.
    options.optimizer.enable_dynamic_filter_pushdown = false;
    options.optimizer.enable_join_dynamic_filter_pushdown = false;
    options.optimizer.enable_topk_dynamic_filter_pushdown = false;
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    // The planner declares every column nullable, and physical operators may know better.
    options.execution.skip_physical_aggregate_schema_check = true;
    // The planner has placed the filters, and this rule would repeat the definitions of columns without bound.
    let mut optimizer = PhysicalOptimizer::new();
    optimizer.rules.retain(|rule| !rule.name().starts_with("FilterPushdown"));
    builder
        .with_analyzer_rules(Vec::new())
        .with_optimizer_rules(Vec::new())
        .with_physical_optimizer_rules(vec![Arc::new(Physical(optimizer))])
}

#[derive(Debug)]
struct Physical(PhysicalOptimizer);

/// If `plan` only sorts, cuts, filters and projects one stream from shards: whether that stream is short, and
/// whether any step would gain from more threads.
fn single_stream(plan: &dyn ExecutionPlan, batch_rows: usize) -> Option<(bool, bool)> {
    if let Some(shards) = plan.downcast_ref::<ShardExec>() {
        return Some((shards.expected_rows() <= batch_rows, false));
    }
    let keeps_stream =
        ["SortExec", "SortExec(TopK)", "GlobalLimitExec", "ProjectionExec", "FilterExec"].contains(&plan.name());
    let (is_short, wants_threads) =
        single_stream(plan.children().first().filter(|_| keeps_stream)?.as_ref(), batch_rows)?;
    Some((is_short, wants_threads || plan.benefits_from_input_partitioning().contains(&true)))
}

fn measure_depth(plan: &dyn ExecutionPlan) -> usize {
    plan.children().iter().map(|child| measure_depth(child.as_ref())).max().unwrap_or(0) + 1
}

impl PhysicalOptimizerRule for Physical {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        match single_stream(plan.as_ref(), config.execution.batch_size.into()) {
            Some((true, _) | (_, false)) => Ok(plan),
            _ => {
                let merges_projections = measure_depth(plan.as_ref()) <= MAX_MERGED_DEPTH;
                let mut rules =
                    self.0.rules.iter().filter(|rule| merges_projections || rule.name() != "ProjectionPushdown");
                insert_checkpoints(rules.try_fold(plan, |plan, rule| {
                    shardmill_expr::check_cancellation()?;
                    rule.optimize(plan, config)
                })?)
            }
        }
    }

    fn name(&self) -> &str {
        "physical_optimizer"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
