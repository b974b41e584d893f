//! Finds, in an optimised plan, the groupings and top-N orderings that shards can do themselves.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, Result, internal_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, SortExpr, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use shardmill_planner::{SharedDefinition, SharedReader};
use shardmill_shard::{GroupLimit, SortKey};

use super::ShardTable;
use super::distinct::split_distinct_aggregates;
use super::exec::{ShardExec, ShardWork};
use super::expression::{Compiler, is_pure, strip_float_key};
use super::grouping::{GroupOnCodes, TasksCarryState};
use super::scan::{Scan, Selection, Top};
use super::shared::{SharedRelation, SharedScan};

/// Beyond this, finding the last place first saves little over sorting.
const LARGEST_TOP: usize = 100_000;
/// Putting in the definitions of columns stops once they repeat this many nodes, since it can grow exponentially.
const MAX_INLINED_NODES: usize = 4_096;
const MAX_INLINED_DEPTH: usize = 48;
/// What DataFusion's planner may need for each level of operators, in a debug build. Only the used part is ever touched.
const STACK_BYTES_PER_LEVEL: usize = 256 << 10;
const MAX_STACK_BYTES: usize = 512 << 20;

#[derive(Debug)]
pub struct ShardPlanner;

#[async_trait]
impl QueryPlanner for ShardPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let definitions = sort_shared_definitions(plan)?;
        let depth = definitions.iter().map(|definition| definition.plan()).chain([plan]).map(measure_plan_depth).max();
        let stack_bytes = (depth.unwrap_or(0) * STACK_BYTES_PER_LEVEL).min(MAX_STACK_BYTES);
        let mut planning = Box::pin(create_plans(plan, definitions, session));
        std::future::poll_fn(|context| {
            stacker::maybe_grow(stack_bytes, stack_bytes, || planning.as_mut().poll(context))
        })
        .await
    }
}

fn measure_plan_depth(plan: &LogicalPlan) -> usize {
    let get_next_level = |level: &Vec<_>| Some(level.iter().copied().flat_map(LogicalPlan::inputs).collect::<Vec<_>>());
    std::iter::successors(Some(vec![plan]), get_next_level).take_while(|level| !level.is_empty()).count()
}

async fn create_plans(
    plan: &LogicalPlan,
    definitions: Vec<Arc<SharedDefinition>>,
    session: &dyn Session,
) -> Result<Arc<dyn ExecutionPlan>> {
    let Some(state) = session.as_any().downcast_ref() else { return internal_err!("the session has no state") };
    let (planner, mut shared) = (DefaultPhysicalPlanner::default(), SharedRelations::new());
    for definition in definitions {
        let logical = push_down(definition.plan().clone(), None, state, &mut shared)?;
        let relation = SharedRelation::new(planner.create_physical_plan(&logical, session).await?)?;
        shared.insert(get_address(&definition), (Arc::new(relation), false));
    }
    planner.create_physical_plan(&push_down(plan.clone(), None, state, &mut shared)?, session).await
}

/// By the address of its definition: each shared relation of one execution, and whether it has a reader yet.
type SharedRelations = HashMap<usize, (Arc<SharedRelation>, bool)>;

fn get_address(definition: &Arc<SharedDefinition>) -> usize {
    Arc::as_ptr(definition).addr()
}

fn as_shared_reader(scan: &TableScan) -> Option<&SharedReader> {
    scan.source.downcast_ref()
}

/// The shared relations that `plan` needs, each after those that it reads.
fn sort_shared_definitions(plan: &LogicalPlan) -> Result<Vec<Arc<SharedDefinition>>> {
    let collect_reads = |plan: &LogicalPlan| {
        let mut definitions = Vec::new();
        plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                definitions.extend(as_shared_reader(scan).map(|reader| reader.definition.clone()));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Result::<_>::Ok(definitions)
    };
    let (mut found, mut pending) = (HashMap::new(), collect_reads(plan)?);
    while let Some(definition) = pending.pop() {
        if found.insert(get_address(&definition), definition.clone()).is_none() {
            pending.extend(collect_reads(definition.plan())?);
        }
    }
    let mut sorted: Vec<_> = found.into_values().collect();
    sorted.sort_by_key(|definition| definition.rank());
    Ok(sorted)
}

/// A sort further up wants only the first `count` rows by these expressions.
#[derive(Clone)]
struct Order {
    keys: Vec<SortExpr>,
    count: usize,
}

fn options(key: &SortExpr) -> SortOptions {
    SortOptions { descending: !key.asc, nulls_first: key.nulls_first }
}

fn push_down(
    plan: LogicalPlan,
    order: Option<Order>,
    state: &SessionState,
    shared: &mut SharedRelations,
) -> Result<LogicalPlan> {
    let (plan, order) = match plan {
        LogicalPlan::Aggregate(aggregate) => {
            if let Some(work) = group_on_codes(&aggregate, order, state)? {
                return planned(work, aggregate.schema);
            }
            (split_distinct_aggregates(&aggregate)?, None)
        }
        LogicalPlan::TableScan(ref scan) if let Some(reader) = as_shared_reader(scan) => {
            let Some((relation, is_read)) = shared.get_mut(&get_address(&reader.definition)) else {
                return internal_err!("a shared relation is read before it is planned");
            };
            let (projection, schema) = (reader.get_projection(), scan.source.schema());
            let is_first_reader = !std::mem::replace(is_read, true);
            let work = SharedScan { relation: relation.clone(), projection, schema, is_first_reader };
            let source = provider_as_source(Arc::new(Planned(ShardExec::plan(work))));
            return Ok(LogicalPlan::TableScan(TableScan { source, projection: None, fetch: None, ..scan.clone() }));
        }
        LogicalPlan::TableScan(scan) => {
            return match order.map(|order| top_scan(&scan, &order, state)).transpose()?.flatten() {
                Some(work) => planned(work, scan.projected_schema),
                None => Ok(LogicalPlan::TableScan(scan)),
            };
        }
        LogicalPlan::Sort(sort) => {
            let order =
                sort.fetch.filter(|&count| count <= LARGEST_TOP).map(|count| Order { keys: sort.expr.clone(), count });
            (LogicalPlan::Sort(sort), order)
        }
        other => {
            let below = |key: &SortExpr| Some(key.with_expr(in_terms_of_input(key.expr.clone(), &other)?));
            let order = order
                .and_then(|order| Some(Order { keys: order.keys.iter().map(below).collect::<Option<_>>()?, ..order }));
            (other, order)
        }
    };
    let plan = plan.map_subqueries(|subquery| push_down(subquery, None, state, shared).map(Transformed::yes)).data()?;
    plan.map_children(|child| push_down(child, order.clone(), state, shared).map(Transformed::yes)).data()
}

/// If `plan` passes each row on, only renaming or computing columns: `expr` over its input instead of its output.
fn in_terms_of_input(expr: Expr, plan: &LogicalPlan) -> Option<Expr> {
    let LogicalPlan::Projection(projection) = plan else { return None };
    let mut node_count = 0;
    let inlined = expr.transform_up(|expr| {
        let Expr::Column(column) = &expr else { return Ok(Transformed::no(expr)) };
        let definition = projection.expr[plan.schema().index_of_column(column)?].clone().unalias();
        definition.apply(|_| {
            node_count += 1;
            Ok(TreeNodeRecursion::Continue)
        })?;
        let recursion =
            if node_count > MAX_INLINED_NODES { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue };
        Ok(Transformed::new(definition, true, recursion))
    });
    let is_small = |expr: &Expr| node_count <= MAX_INLINED_NODES && measure_depth(expr) <= MAX_INLINED_DEPTH;
    inlined.data().ok().filter(is_small).map(Expr::unalias)
}

fn measure_depth(expr: &Expr) -> usize {
    let mut depth = 0;
    let _ = expr.apply_children(|child| {
        depth = depth.max(measure_depth(child));
        Ok(TreeNodeRecursion::Continue)
    });
    depth + 1
}

fn shard_table(scan: &TableScan) -> Option<ShardTable> {
    let provider: Arc<dyn Any> = source_as_provider(&scan.source).ok().filter(|_| scan.fetch.is_none())?;
    provider.downcast_ref().cloned()
}

fn group_on_codes(aggregate: &Aggregate, order: Option<Order>, state: &SessionState) -> Result<Option<GroupOnCodes>> {
    let mut exprs: Vec<Expr> = aggregate.group_expr.iter().chain(&aggregate.aggr_expr).cloned().collect();
    let mut input = &*aggregate.input;
    let scan = loop {
        if let LogicalPlan::TableScan(scan) = input {
            break scan;
        }
        let Some(below) = exprs.into_iter().map(|expr| in_terms_of_input(expr, input)).collect() else {
            return Ok(None);
        };
        (exprs, input) = (below, input.inputs()[0]);
    };
    let is_plain = exprs.len() == aggregate.schema.fields().len() && exprs.iter().all(is_pure);
    let Some(table) = shard_table(scan).filter(|_| is_plain) else { return Ok(None) };
    let exprs: Vec<Expr> = exprs.into_iter().map(|expr| unnormalize_col(expr.unalias_nested().data)).collect();
    let (keys, aggregates) = exprs.split_at(aggregate.group_expr.len());
    let results: Vec<_> =
        aggregate.schema.fields()[keys.len()..].iter().map(|field| field.data_type().clone()).collect();
    let compiler = Compiler { table: &table, properties: state.execution_props() };
    let Some(mut grouping) = compiler.grouping(keys, aggregates, &results) else { return Ok(None) };
    grouping.limit = order.and_then(|order| {
        let output = |key: &SortExpr| {
            Some((aggregate.schema.maybe_index_of_column(strip_float_key(&key.expr).try_as_col()?)?, options(key)))
        };
        let order_by: Vec<_> = order.keys.iter().map_while(output).collect();
        (!order_by.is_empty()).then_some(GroupLimit { order_by, count: order.count })
    });
    let selection = Selection::new(compiler, &scan.filters)?;
    let state = state.config().get_extension::<TasksCarryState>().is_none().then(|| state.clone());
    Ok(Some(GroupOnCodes { selection, grouping, general: aggregate.clone(), state }))
}

fn top_scan(scan: &TableScan, order: &Order, state: &SessionState) -> Result<Option<Scan>> {
    let Some(table) = shard_table(scan) else { return Ok(None) };
    let compiler = Compiler { table: &table, properties: state.execution_props() };
    let key = |key: &SortExpr| {
        let input = is_pure(&key.expr).then(|| compiler.input(&unnormalize_col(key.expr.clone())))??;
        Some(SortKey { input, options: options(key) })
    };
    let keys: Vec<SortKey> = order.keys.iter().map_while(key).collect();
    if keys.is_empty() {
        return Ok(None);
    }
    let mut work = Scan::new(&table, scan.projection.as_ref(), &scan.filters, None, state)?;
    work.top = Some(Top { whole: keys.len() == order.keys.len(), keys, count: order.count });
    Ok(Some(work))
}

/// A logical leaf with these columns, whose physical plan is `work`.
///
/// DataFusion compares scans without their sources. The planner gives each column a name that is unique in the
/// statement, and each subquery a scan of its own, so leaves that compare equal do the same work.
fn planned(work: impl ShardWork + 'static, schema: DFSchemaRef) -> Result<LogicalPlan> {
    Ok(LogicalPlan::TableScan(TableScan {
        table_name: work.name().into(),
        source: provider_as_source(Arc::new(Planned(ShardExec::plan(work)))),
        projection: None,
        projected_schema: schema,
        filters: Vec::new(),
        fetch: None,
        statistics_requests: Default::default(),
    }))
}

#[derive(Debug)]
struct Planned(Arc<dyn ExecutionPlan>);

#[async_trait]
impl TableProvider for Planned {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.0.clone())
    }
}
