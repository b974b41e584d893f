//! The engine: set up once, then used for any number of statements.

use std::sync::Arc;

use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};

use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionConfig;
use shardmill_dataset::{Catalog, Snapshot};
use shardmill_expr::Cancellation;
use shardmill_planner::{Plan, Statement};
use shardmill_write::Note;
use tokio::runtime::Runtime;

use crate::memory::{MemoryBudget, QueryPool};
use crate::planning::{
    DEFAULT_TIME_ZONE, NamedTables, create_context, create_result_schema, parse_optional_query, parse_query,
    plan_statement,
};
use crate::table::Table;
use crate::tables::Tables;
use crate::tasks::{create_runtime, supervise};
use crate::{At, Error, FileAccess, Result, Rows, Unfinished, pushdown};

/// Runs read-only SQL on the datasets of a store. Every call blocks.
///
/// A statement that is started inside [`Cancellation::run`] stops once that token is cancelled.
pub struct Session {
    pub(crate) state: SessionState,
    task: Arc<TaskContext>,
    runtime: Arc<Runtime>,
    tables: Tables,
    unfinished: Vec<Unfinished>,
}

impl Session {
    pub fn new(catalog: Catalog, at: At, memory: MemoryBudget) -> Result<Self> {
        let state = query_state(memory)?;
        let tables = Tables::new(catalog, at);
        Ok(Self { task: task_of(&state), state, runtime: Arc::new(create_runtime(1)?), tables, unfinished: Vec::new() })
    }

    /// Makes statements read this version of its dataset, published or not.
    pub fn pin(&mut self, snapshot: Snapshot) {
        self.tables.pin(snapshot);
    }

    /// The derived columns with pending or failed rows that the last statement reads.
    pub fn pending(&self) -> Vec<Unfinished> {
        self.unfinished.clone()
    }

    /// Fails if the last statement reads a derived column with pending rows or, unless they are allowed, failed ones.
    pub fn refuse_unfinished(&self, allows_failed: bool) -> Result<()> {
        let Some(found) = self.unfinished.iter().find(|found| found.pending > 0 || !allows_failed) else {
            return Ok(());
        };
        let advice = if found.pending > 0 { "" } else { " --retry-failed" };
        Err(Error::Unfinished(Box::new(found.clone()), advice))
    }

    /// Lets statements read files, as in `from 'access.log'`. Without it they see only datasets.
    pub fn with_files(mut self, access: FileAccess) -> Self {
        self.tables.files = Some(access);
        self
    }

    /// What reading files has turned up since the last call.
    pub fn take_notes(&mut self) -> Vec<Note> {
        std::mem::take(&mut self.tables.notes)
    }

    /// Starts one statement, which sees one version of each dataset throughout.
    /// `None` if `sql` holds nothing but space and comments.
    pub fn query(&mut self, sql: &str) -> Result<Option<Rows>> {
        parse_optional_query(sql)?.map(|statement| self.run(statement, &[])).transpose()
    }

    /// Like [`Self::query`], where there must be a statement.
    pub fn select(&mut self, sql: &str) -> Result<Rows> {
        self.query_on(sql, &[])
    }

    pub(crate) fn query_bytes(&self) -> usize {
        if let MemoryLimit::Finite(bytes) = self.task.memory_pool().memory_limit() { bytes } else { usize::MAX }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.tables.catalog
    }

    /// Like [`Self::select`], with further tables.
    pub(crate) fn query_on(&mut self, sql: &str, tables: &[Table]) -> Result<Rows> {
        self.run(parse_query(sql)?, tables)
    }

    pub(crate) fn run(&mut self, statement: Statement, given: &[Table]) -> Result<Rows> {
        let tables = self.tables.resolve(&statement, given)?;
        let cancellation = Cancellation::get_current();
        supervise(&cancellation, || self.start_statement(&statement, &tables))
    }

    fn start_statement(&mut self, statement: &Statement, tables: &NamedTables) -> Result<Rows> {
        let planned = plan_statement(&self.state, &create_context(DEFAULT_TIME_ZONE), statement, tables, &[])?;
        self.unfinished = Unfinished::read_by(&planned);
        let Plan { logical, may_reorder_rows, .. } = &planned.plan;
        // Spreading batches over threads would shuffle rows that nothing else reorders.
        if self.state.config().round_robin_repartition() != *may_reorder_rows {
            self.state.config_mut().options_mut().optimizer.enable_round_robin_repartition = *may_reorder_rows;
        }
        let physical = self.state.query_planner().create_physical_plan(logical, &self.state);
        let stream = self.runtime.block_on(async { execute_stream(physical.await?, self.task.clone()) })?;
        Ok(Rows::new(
            create_result_schema(&planned.plan),
            statement.is_explain(),
            stream,
            Cancellation::get_current(),
            self.runtime.clone(),
        ))
    }
}

pub(crate) fn query_state(memory: MemoryBudget) -> Result<SessionState> {
    let pool_bytes = usize::try_from(memory.query_bytes).unwrap_or(usize::MAX);
    let mut config = SessionConfig::new()
        .with_create_default_catalog_and_schema(false)
        .with_extension(Arc::new(pushdown::TasksCarryState));
    let environment = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(QueryPool::new(pool_bytes, config.target_partitions())))
        .with_disk_manager_builder(DiskManagerBuilder::default().with_max_temp_directory_size(u64::MAX))
        .build_arc()?;
    let options = config.options_mut();

    // Each partition of each sort holds this back for merging, so it must shrink with the pool.
    let reserve = &mut options.execution.sort_spill_reservation_bytes;
    *reserve = (*reserve).min(pool_bytes / options.execution.target_partitions / 8);

    Ok(pushdown::install(SessionStateBuilder::new().with_config(config).with_runtime_env(environment)).build())
}

/// It carries the state, from which a grouping that the shards decline is planned while it runs.
pub(crate) fn task_of(state: &SessionState) -> Arc<TaskContext> {
    let config = state.config().clone().with_extension(Arc::new(state.clone()));
    Arc::new(TaskContext::from(state).with_session_config(config))
}
