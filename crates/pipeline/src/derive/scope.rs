//! Which of the pending rows one run takes on. None of this is part of a definition.

use std::sync::Arc;

use roaring::RoaringBitmap;
use shardmill_dataset::{Derivation, ShardRecord, Snapshot};
use shardmill_schema::ColumnType;
use shardmill_sql::quote_text;

use super::formulas::Bound;
use super::sheet::{Sheet, rows_of};
use super::{Error, Result};

/// Some rows of a shard.
pub(super) type Work = (Arc<ShardRecord>, RoaringBitmap);

#[derive(clap::Args, Clone, Debug, Default)]
pub struct Scope {
    /// Try it on N rows, as a candidate, and estimate the whole; a later run keeps those rows
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub limit: Option<u64>,

    /// Only keys from FROM through the last that starts with TO; either may be left out, and one alone is a prefix
    #[arg(long, value_name = "FROM..TO", allow_hyphen_values = true)]
    pub keys: Option<String>,

    /// Only the I-th of N disjoint parts, counted from 1, for one of N machines
    #[arg(long, value_name = "I/N", value_parser = parse_part)]
    pub part: Option<(u64, u64)>,

    /// Also compute again the rows that have failed
    #[arg(long)]
    pub retry_failed: bool,
}

fn parse_part(written: &str) -> std::result::Result<(u64, u64), &'static str> {
    let numbers = written.split_once('/').and_then(|(part, parts)| Some((part.parse().ok()?, parts.parse().ok()?)));
    numbers.filter(|&(part, parts)| 1 <= part && part <= parts).ok_or("expected I/N with I from 1 to N, such as 2/8")
}

/// By the row's stable id, so that machines agree whatever version each sees. Parts take turns in runs that grow with
/// the id: a small dataset still divides evenly, and a large one's progress stays a few runs for each shard.
fn part_of(row_id: u64, parts: u64) -> u64 {
    (row_id >> (row_id + 1).ilog2().saturating_sub(9).min(16)) % parts + 1
}

impl Scope {
    pub fn is_partial(&self) -> bool {
        self.limit.is_some() || self.keys.is_some() || self.part.is_some()
    }

    /// The rows to compute, in shards that have any.
    pub(super) fn work(&self, snapshot: &Snapshot, derivation: &Derivation) -> Result<Vec<Work>> {
        let keys = self.keys.as_ref().map(|keys| key_range(keys, snapshot)).transpose()?;
        let (mut work, mut left) = (Vec::new(), self.limit.unwrap_or(u64::MAX));
        for shard in snapshot.shards()? {
            let mut rows = shard.ready_for(derivation);
            if self.retry_failed {
                rows |= shard.states(derivation.id).failed - &shard.deleted;
            }
            if rows.is_empty() || left == 0 {
                continue;
            }
            if let Some((part, parts)) = self.part {
                let ids = snapshot.identity(&shard)?.ids;
                rows = rows.into_iter().filter(|&row| part_of(ids[row as usize], parts) == part).collect();
            }
            if let Some(keys) = &keys {
                let (view, all) = (snapshot.view_once(&shard), rows_of(&rows));
                rows = keys.select(&view, &all, &mut Sheet::default())?.rows.iter().collect();
            }
            rows.remove_biggest(rows.len().saturating_sub(left));
            rows.optimize();
            left -= rows.len();
            work.extend((!rows.is_empty()).then_some((shard, rows)));
        }
        Ok(work)
    }
}

/// A condition on the first column of the key.
fn key_range(written: &str, snapshot: &Snapshot) -> Result<Bound> {
    let key = *snapshot.key_columns().first().ok_or(Error::NoKey)?;
    let (from, to) = written.split_once("..").unwrap_or((written, written));
    let is_text = key.column_type == ColumnType::TEXT;
    let value = |text: &str| match is_text {
        true => quote_text(text),
        false => format!("arrow_cast({}, {})", quote_text(text), quote_text(&key.column_type.arrow().to_string())),
    };
    let lower = (!from.is_empty()).then(|| format!("k >= {}", value(from)));
    let upper = (!to.is_empty()).then(|| match is_text {
        true => format!("(k <= {0} or starts_with(k, {0}))", value(to)),
        false => format!("k <= {}", value(to)),
    });
    let sql = lower.into_iter().chain(upper).chain(["true".to_owned()]).collect::<Vec<_>>().join(" and ");
    let bound = Bound::compile(&sql, true, &[("k".into(), Some((key.id, key.column_type)))]);
    bound.map_err(|cause| Error::Sql { what: "--keys".into(), cause: Box::new(cause) })
}
