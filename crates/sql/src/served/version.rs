//! One version of a dataset, as each access rule shows it.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use shardmill_dataset::{Snapshot, reject_columns};
use shardmill_schema::Column;
use shardmill_shard::ShardView;

use super::engine::{PlanCache, create_plan_cache};
use super::{Request, Rule};
use crate::table::{Extras, SOURCE_COLUMN, Table, hidden_in};
use crate::{Error, FormulaCompiler, Result, Unfinished};
use shardmill_planner::Statement;

/// Dropping the last clone of a snapshot writes to the store, which an I/O thread must not wait for.
struct HeldSnapshot(Option<Snapshot>);

impl std::ops::Deref for HeldSnapshot {
    type Target = Snapshot;

    fn deref(&self) -> &Snapshot {
        self.0.as_ref().expect("the snapshot is taken only on drop")
    }
}

impl Drop for HeldSnapshot {
    fn drop(&mut self) {
        if let (Ok(runtime), snapshot) = (tokio::runtime::Handle::try_current(), self.0.take()) {
            runtime.spawn_blocking(move || drop(snapshot));
        }
    }
}

/// All that is worked out for a version goes when it does.
pub struct Version {
    snapshot: HeldSnapshot,
    whole: OnceLock<Visible>,
    /// With the newest version by which each rule's names were resolved.
    restricted: RwLock<HashMap<Rule, (u64, Visible)>>,
}

impl Version {
    pub fn new(snapshot: Snapshot) -> Self {
        Self { snapshot: HeldSnapshot(Some(snapshot)), whole: OnceLock::new(), restricted: RwLock::default() }
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// The result of an earlier [`Self::seen_by`]. It does not block.
    pub fn find_visible(&self, rule: &Rule, newest: &Self) -> Option<Visible> {
        if rule.is_unrestricted() {
            return self.whole.get().cloned();
        }
        let restricted = self.restricted.read();
        restricted.get(rule).filter(|known| known.0 == newest.snapshot.version()).map(|known| known.1.clone())
    }

    /// Fails with [`Error::Denied`] if the rule names a column that this version does not have. It blocks.
    pub fn seen_by(&self, rule: &Rule, newest: &Self) -> Result<Visible> {
        if let Some(visible) = self.find_visible(rule, newest) {
            return Ok(visible);
        }
        let visible = Visible::new(&self.snapshot, rule, &newest.snapshot)?;
        if rule.is_unrestricted() {
            return Ok(self.whole.get_or_init(|| visible).clone());
        }
        self.restricted.write().insert(rule.clone(), (newest.snapshot.version(), visible.clone()));
        Ok(visible)
    }

    /// Each rule that it has been seen by, and the statements without parameters that were asked more than once.
    pub fn in_use(&self) -> Vec<(Rule, Vec<Request>)> {
        let repeated = |visible: &Visible| {
            let reused = visible.0.plans.iter().filter(|(_, plan)| plan.was_reused.load(Ordering::Relaxed));
            // Only the Postgres protocol can plan a request of its own, but either reads the same blocks.
            let without_parameters = reused.filter(|(_, plan)| !plan.has_parameters());
            without_parameters.map(|(request, _)| Request { is_postgres: false, ..request }).collect()
        };
        let whole = self.whole.get().map(|visible| (Rule::default(), repeated(visible)));
        let restricted = self.restricted.read();
        whole
            .into_iter()
            .chain(restricted.iter().map(|(rule, (_, visible))| (rule.clone(), repeated(visible))))
            .collect()
    }
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Visible(pub(super) Arc<Seen>);

pub(super) struct Seen {
    snapshot: HeldSnapshot,
    is_restricted: bool,
    pub views: Vec<Arc<ShardView>>,
    table: Table,
    /// Of statements that read only this table.
    pub plans: PlanCache,
}

impl Visible {
    fn new(snapshot: &Snapshot, rule: &Rule, newest: &Snapshot) -> Result<Self> {
        let columns = rule.columns(snapshot, newest)?;
        let shards = if rule.filters.is_empty() {
            snapshot.shards()?
        } else {
            rule.shards(snapshot, FormulaCompiler::shared())?
        };
        let views: Vec<_> = shards.iter().map(|shard| Arc::new(snapshot.view(shard))).collect();
        let mut unfinished = Unfinished::among(snapshot, &shards);
        unfinished
            .retain(|found| rule.is_unrestricted() || columns.iter().any(|column| found.has_output(&column.name)));
        let dataset = snapshot.dataset();
        let table = Table::of_rows(dataset.name(), columns, views.clone(), dataset.cache(), unfinished);
        let (snapshot, is_restricted) = (HeldSnapshot(Some(snapshot.clone())), !rule.is_unrestricted());
        Ok(Self(Arc::new(Seen { snapshot, is_restricted, views, table, plans: create_plan_cache() })))
    }

    /// The whole version, with all that the rule hides.
    pub fn snapshot(&self) -> &Snapshot {
        &self.0.snapshot
    }

    pub fn columns(&self) -> &[Column] {
        self.0.table.columns()
    }

    pub fn rows(&self) -> u64 {
        self.0.views.iter().map(|view| u64::from(view.live_rows())).sum()
    }

    pub fn is_restricted(&self) -> bool {
        self.0.is_restricted
    }

    pub fn unfinished(&self) -> &[Unfinished] {
        self.0.table.unfinished()
    }

    /// Sources, candidates and errors can quote any row, so only an unrestricted reader has them.
    pub(super) fn table_for(&self, statement: &Statement) -> Result<Table> {
        let snapshot = self.snapshot();
        let hidden = hidden_in(statement, snapshot);
        let sources = statement.mentions(SOURCE_COLUMN) && snapshot.column(SOURCE_COLUMN).is_none();
        if self.is_restricted() || (hidden.is_empty() && !sources) {
            return Ok(self.0.table.clone());
        }
        Table::with_extras(snapshot, snapshot.dataset().cache(), Extras { sources, place: None, hidden: &hidden })
    }

    pub(super) fn rejects(&self) -> Result<Table> {
        let dataset = self.snapshot().dataset();
        if self.is_restricted() {
            let reason = format!("rejects hold whole records, so they need access to all of {}", dataset.name());
            return Err(Error::Denied(reason));
        }
        Ok(Table::of_shards(dataset.name(), reject_columns(), self.snapshot().reject_views()?, dataset.cache()))
    }
}
