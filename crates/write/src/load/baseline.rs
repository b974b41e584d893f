//! What keeps `--replace` from losing data: it undoes no update, and drops most rows only when forced.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, Utc};
use shardmill_dataset::{Snapshot, Transaction};
use shardmill_formats::Location;

use super::plan::Plan;
use super::record::path_key;
use super::{Request, Rules};
use crate::keyed::{Journal, first_update_after};
use crate::{Error, Result};

pub(crate) fn check_drop(dropped: u64, rows: u64, force: bool) -> Result<()> {
    if dropped * 2 > rows && !force { Err(Error::DropsMost { dropped, rows }) } else { Ok(()) }
}

/// Fails if updates came after a source file was written, and nothing says whether the file has them.
pub(super) fn check_age(request: &Request, head: &Snapshot) -> Result<()> {
    if request.as_of.is_some() || head.key_columns().is_empty() {
        return Ok(());
    }
    let written = |location: &Location| match location {
        Location::File(path) => {
            Some((path.metadata().ok().filter(|file| file.is_file())?.modified().ok()?, location.name()))
        }
        _ => None,
    };
    let Some((written, file)) = request.sources.iter().filter_map(written).min() else { return Ok(()) };
    let (written, dataset, newest) = (DateTime::<Utc>::from(written), head.dataset(), head.version());
    match first_update_after(head, written)? {
        Some(version) => Err(Error::NeedsAsOf { file, version, newest }),
        // Neither the version of that time nor the first is there, so gc has removed some that came after the file.
        None if dataset.at_version(1).is_err() && dataset.at_time(written).is_err() => {
            Err(Error::OlderThanHistory { file, newest })
        }
        None => Ok(()),
    }
}

/// The changes that a replace must keep. Fails if there are some and it cannot compare by key.
pub(super) fn journal(as_of: u64, head: &Snapshot, rules: &Rules) -> Result<Journal> {
    let journal = if head.key_columns().is_empty() { Journal::default() } else { Journal::since(as_of, head)? };
    if rules.base().is_none() && !journal.is_empty() {
        return Err(Error::CannotReapply { as_of, newest: head.version() });
    }
    Ok(journal)
}

/// Forgets what was loaded before. A source at a known path takes that record over, and so the rows that it keeps.
pub(super) fn forget_sources(plan: &mut Plan, transaction: &mut Transaction) -> Result<()> {
    let earlier = transaction.base().sources()?;
    let (mut by_key, mut taken) = (HashMap::<&String, Vec<_>>::new(), HashSet::new());
    for source in &earlier {
        source.keys.iter().for_each(|key| by_key.entry(key).or_default().push(source.id));
    }
    for (input, pending) in plan.inputs.iter().zip(&mut plan.pending) {
        let same_path = input.source.identity().and_then(|path| by_key.get(&path_key(path)));
        pending.succeeds = same_path.and_then(|ids| ids.iter().copied().rfind(|&id| taken.insert(id)));
    }
    transaction.forget_sources(earlier.iter().map(|source| source.id).filter(|id| !taken.contains(id)));
    Ok(())
}

/// Drops the columns that neither the sources nor a later update have.
pub(super) fn drop_columns(
    found: &[&str],
    journal: &Journal,
    rules: &Rules,
    transaction: &mut Transaction,
) -> Vec<String> {
    let base = transaction.base().clone();
    let has_role = |name: &String| rules.roles.key.iter().chain(&rules.roles.order).any(|other| other == name);
    let absent = base.source_columns().filter(|column| !found.contains(&&*column.name) && !has_role(&column.name));
    let dropped: Vec<_> =
        absent.filter(|column| !journal.has_written(column.id)).map(|column| column.name.clone()).collect();
    dropped.iter().for_each(|name| transaction.drop_column(name));
    dropped
}
