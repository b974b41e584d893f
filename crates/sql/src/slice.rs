//! Reads a version a few shards at a time, so that many processes can share the reading.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::{Expr, LogicalPlan};
use rayon::prelude::*;
use shardmill_dataset::{List, ShardId, ShardRecord, Snapshot};
use shardmill_planner::Statement;

use crate::planning::{DEFAULT_TIME_ZONE, check_expression, create_context, parse_query, plan_statement};
use crate::pushdown::Compiler;
use crate::table::{Extras, SOURCE_COLUMN, Table, hidden_in};
use crate::{Error, Result, Rows, Session, ShardTable, quote_name};

impl Session {
    /// The rows of these shards for which `condition` is true, in the order of `shards`. `None` takes all columns.
    ///
    /// Only the pages of the log that hold these shards are read.
    pub fn scan(
        &mut self,
        snapshot: &Snapshot,
        shards: &[ShardId],
        columns: Option<&[String]>,
        condition: Option<&str>,
    ) -> Result<Rows> {
        let find = |&id: &ShardId| {
            let (dataset, version) = (snapshot.dataset().name().to_owned(), snapshot.version());
            snapshot.shard(List::Rows, id)?.ok_or(Error::UnknownShard { dataset, version, id: id.0 })
        };
        let shards = shards.iter().map(find).collect::<Result<Vec<_>>>()?;
        let (statement, table) = selection(snapshot, &shards, columns, condition)?;
        self.run(statement, &[table])
    }

    /// The shards that may have a row for which `condition` is true, oldest first.
    ///
    /// It goes by the bounds on integers, dates and times, and reads no rows.
    pub fn shards_for(&mut self, snapshot: &Snapshot, condition: Option<&str>) -> Result<Vec<Arc<ShardRecord>>> {
        let (statement, table) = selection(snapshot, &[], None, condition)?;
        let tables: Vec<_> = statement.table_names().iter().map(|name| (name.clone(), table.clone())).collect();
        let planned = plan_statement(&self.state, &create_context(DEFAULT_TIME_ZONE), &statement, &tables, &[])?;
        let Some(conditions) = scan_conditions(&planned.plan.logical)? else { return Ok(Vec::new()) };

        let table = ShardTable::new(table.columns().to_vec(), Vec::new(), snapshot.dataset().cache().clone());
        let filter = Compiler { table: &table, properties: self.state.execution_props() }.filter(&conditions)?;
        let kept = |shard: Arc<ShardRecord>| {
            Ok((shard.live_rows() > 0 && filter.may_pass(&snapshot.view(&shard))?).then_some(shard))
        };
        snapshot.shards()?.into_par_iter().map(kept).filter_map(Result::transpose).collect()
    }
}

fn selection(
    snapshot: &Snapshot,
    shards: &[Arc<ShardRecord>],
    columns: Option<&[String]>,
    condition: Option<&str>,
) -> Result<(Statement, Table)> {
    let quoted = |names: &[String]| names.iter().map(|name| quote_name(name)).collect::<Vec<_>>().join(", ");
    let (columns, name) = (columns.map_or("*".to_owned(), quoted), quote_name(snapshot.dataset().name()));
    let condition = condition.unwrap_or("true");
    check_expression(condition)?;
    // The line break ends a comment.
    let statement = parse_query(&format!("select {columns} from {name} where ({condition}\n)"))?;
    if statement.table_names().len() > 1 {
        let reason = "this condition is tested on each shard alone, so it cannot have a subquery on a table";
        return Err(Error::Statement(reason.to_owned()));
    }
    let sources = snapshot.column(SOURCE_COLUMN).is_none() && statement.mentions(SOURCE_COLUMN);
    let extras = Extras { sources, place: None, hidden: &hidden_in(&statement, snapshot) };
    let table = Table::among(snapshot, shards, snapshot.dataset().cache(), extras)?;
    Ok((statement, table))
}

/// The conditions that go to the shards, or `None` if the optimiser found that no row can pass.
fn scan_conditions(plan: &LogicalPlan) -> Result<Option<Vec<Expr>>> {
    let mut conditions = None;
    plan.apply(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            conditions.get_or_insert_with(|| unnormalize_cols(scan.filters.iter().cloned()));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(conditions)
}
