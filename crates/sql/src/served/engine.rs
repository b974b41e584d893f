//! Plans statements once, and runs them for any number of clients.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use quick_cache::sync::Cache;
use shardmill_expr::Cancellation;
use shardmill_planner::{Statement, TableName};
use tokio::runtime::Runtime;

use super::prepared::Plan;
use super::{Namespace, Prepared, Request, Visible};
use crate::planning::parse_query;
use crate::rows::with_schema;
use crate::table::Table;
use crate::tasks::{create_runtime, spawn_stream, supervise, supervise_stream};
use crate::{Error, MemoryBudget, Result, session};

const CACHED_STATEMENTS: usize = 1024;
const CACHED_PLANS: usize = 256;
const MAX_CACHED_STATEMENT_BYTES: usize = 8 << 10;
/// An operator need not yield its thread, so with one thread for each core a few statements would stall all others.
const THREADS_PER_CORE: usize = 4;
/// Operators that only wait for the shards, or do little to each batch.
const LIGHT_OPERATORS: [&str; 6] =
    ["ShardScan", "ShardGroup", "ProjectionExec", "GlobalLimitExec", "SortExec(TopK)", "PlaceholderRowExec"];
const MAX_LIGHT_SORT_ROWS: usize = 1_000;
const MAX_LIGHT_PARAMETER_BYTES: usize = 8 << 10;

pub(super) type PlanCache = Cache<Request, Arc<Plan>>;

pub(super) fn create_plan_cache() -> PlanCache {
    Cache::new(CACHED_PLANS)
}

pub struct Engine {
    /// Without and with spreading batches over threads.
    states: [Arc<SessionState>; 2],
    task: Arc<TaskContext>,
    /// By text and [`Request::is_postgres`].
    statements: Cache<(Arc<str>, bool), Arc<Statement>>,
    /// Of statements that read no table. The plans for one dataset belong to its [`Visible`].
    plans: PlanCache,
    /// `None` only while it is dropped.
    runtime: Option<Runtime>,
}

impl Engine {
    pub fn new(memory: MemoryBudget) -> Result<Self> {
        let state = session::query_state(memory)?;
        let states = [false, true].map(|spreads| {
            let mut state = state.clone();
            state.config_mut().options_mut().optimizer.enable_round_robin_repartition = spreads;
            Arc::new(state)
        });
        Ok(Self {
            task: session::task_of(&state),
            states,
            statements: Cache::new(CACHED_STATEMENTS),
            plans: create_plan_cache(),
            runtime: Some(create_runtime(THREADS_PER_CORE)?),
        })
    }

    /// The cached plan, if there is one. It does not block, unless `find_dataset` does.
    pub fn find_prepared(&self, request: &Request, find_dataset: &dyn Fn(&str) -> Option<Visible>) -> Option<Prepared> {
        let statement = self.statements.get(&(request.sql.clone(), request.is_postgres))?;
        let mut datasets = Vec::new();
        for relation in statement.table_names() {
            add_dataset(&mut datasets, find_dataset(get_dataset_name(relation).ok()?.0)?);
        }
        Some(Prepared { plan: self.find_plan(request, &datasets)?, datasets })
    }

    /// It blocks.
    pub fn prepare(
        &self,
        request: &Request,
        namespace: &dyn Namespace,
        cancellation: &Cancellation,
    ) -> Result<Prepared> {
        supervise(cancellation, || {
            let statement = self.parse(request, namespace)?;
            let (mut datasets, mut tables, mut reads_system_table) = (Vec::new(), Vec::new(), false);
            for relation in statement.table_names() {
                cancellation.check()?;
                if tables.iter().any(|(known, _): &(TableName, _)| known.parts == relation.parts) {
                    continue;
                }
                let table = if let Some(provider) = namespace.open_system_table(&relation.parts)? {
                    reads_system_table = true;
                    Table::new(&relation.parts[relation.parts.len() - 1].value, Vec::new(), provider)
                } else {
                    let (name, is_rejects) = get_dataset_name(relation)?;
                    let dataset = add_dataset(&mut datasets, namespace.open_dataset(name)?);
                    if is_rejects { dataset.rejects()? } else { dataset.table_for(&statement)? }
                };
                tables.push((relation.clone(), table));
            }
            let is_cacheable = !reads_system_table && request.sql.len() <= MAX_CACHED_STATEMENT_BYTES;
            if is_cacheable && let Some(plan) = self.find_plan(request, &datasets) {
                return Ok(Prepared { plan, datasets });
            }
            let plan = Arc::new(Plan::new(&self.states[0], request, statement, tables, namespace)?);
            if matches!(plan.logical, LogicalPlan::Analyze(_)) && datasets.iter().any(Visible::is_restricted) {
                return Err(Error::Denied("EXPLAIN ANALYZE counts rows that you cannot see; use EXPLAIN".to_owned()));
            }
            if is_cacheable && plan.is_cacheable() && !cancellation.is_cancelled() {
                self.get_plan_cache(&datasets).inspect(|plans| plans.insert(request.clone(), plan.clone()));
            }
            Ok(Prepared { plan, datasets })
        })
    }

    fn get_plan_cache<'a>(&'a self, datasets: &'a [Visible]) -> Option<&'a PlanCache> {
        match datasets {
            [] => Some(&self.plans),
            [only] => Some(&only.0.plans),
            _ => None,
        }
    }

    fn find_plan(&self, request: &Request, datasets: &[Visible]) -> Option<Arc<Plan>> {
        self.get_plan_cache(datasets)?.get(request).inspect(|plan| plan.was_reused.store(true, Ordering::Relaxed))
    }

    fn parse(&self, request: &Request, namespace: &dyn Namespace) -> Result<Arc<Statement>> {
        let key = (request.sql.clone(), request.is_postgres);
        if let Some(statement) = self.statements.get(&key) {
            return Ok(statement);
        }
        let mut statement = parse_query(&request.sql)?;
        namespace.rewrite_statement(&mut statement);
        let statement = Arc::new(statement);
        if request.sql.len() <= MAX_CACHED_STATEMENT_BYTES {
            self.statements.insert(key, statement.clone());
        }
        Ok(statement)
    }

    /// The stream may be polled on an I/O thread. Dropping it cancels the statement.
    pub fn execute(
        &self,
        prepared: Prepared,
        values: Vec<ScalarValue>,
        cancellation: Cancellation,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        // Handing a small query to another thread and back would take about as long as the query.
        let runs_inline = prepared.plan.is_light.load(Ordering::Relaxed)
            && values.iter().map(ScalarValue::size).sum::<usize>() <= MAX_LIGHT_PARAMETER_BYTES;
        let (state, task) = (self.states[usize::from(prepared.plan.may_reorder_rows)].clone(), self.task.clone());
        let start = async move {
            let logical = prepared.plan.bind_parameters(&state, values)?;
            let physical = state.query_planner().create_physical_plan(&logical, state.as_ref()).await?;
            drop(logical);
            let is_light = prepared.plan.takes_values_in_scans && is_light(physical.as_ref());
            prepared.plan.is_light.store(is_light, Ordering::Relaxed);
            let mut batches = stream::once(async { execute_stream(physical, task) }).try_flatten().boxed();
            if runs_inline && !is_light {
                batches = spawn_stream(batches);
            }
            // With `prepared`, the stream keeps its versions from garbage collection.
            Result::<_>::Ok(batches.map(move |batch| with_schema(batch?, prepared.schema())))
        };
        let mut batches = stream::once(start).try_flatten().boxed();
        if !runs_inline {
            batches = stream::once(async { spawn_stream(batches) }).flatten().boxed();
        }
        let runtime = self.runtime.as_ref().expect("the runtime is taken only on drop");
        supervise_stream(batches, cancellation, runtime.handle().clone())
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// One statement sees one version, even if the replica switches between two of its tables.
fn add_dataset(datasets: &mut Vec<Visible>, opened: Visible) -> &Visible {
    let is_same = |known: &Visible| known.snapshot().dataset().name() == opened.snapshot().dataset().name();
    match datasets.iter().position(is_same) {
        Some(index) => &datasets[index],
        None => datasets.push_mut(opened),
    }
}

/// The dataset that a relation names, and whether it means the rejects.
fn get_dataset_name(relation: &TableName) -> Result<(&str, bool)> {
    let is = |part: &datafusion::sql::sqlparser::ast::Ident, word| part.value.eq_ignore_ascii_case(word);
    match &relation.parts[..] {
        [name] if name.quote_style != Some('\'') && !name.value.contains(['.', '/']) => Ok((&name.value, false)),
        [schema, name] | [_, schema, name] if is(schema, "public") => Ok((&name.value, false)),
        [name, part] | [_, name, part] if is(part, "rejects") => Ok((&name.value, true)),
        _ => Err(Error::Statement(
            "only datasets and DATASET.rejects can be read here, not files, URLs or other schemas".to_owned(),
        )),
    }
}

fn is_light(plan: &dyn ExecutionPlan) -> bool {
    let stop_at_computation = plan.apply_expressions(&mut |expr| {
        let is_trivial = expr.is::<Column>() || expr.is::<datafusion::physical_expr::expressions::Literal>();
        Ok(if is_trivial { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    });
    LIGHT_OPERATORS.contains(&plan.name())
        && matches!(stop_at_computation, Ok(TreeNodeRecursion::Continue))
        && (plan.name() != "SortExec(TopK)" || plan.fetch().is_some_and(|count| count <= MAX_LIGHT_SORT_ROWS))
        && plan.children().iter().all(|child| is_light(child.as_ref()))
}
