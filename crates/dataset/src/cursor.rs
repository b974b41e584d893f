//! How far outside sources have been read. A cursor moves in the same commit as the rows, and no rollback moves it back.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Conflict, Result, Snapshot, Transaction};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cursor {
    pub position: Value,
    /// The version that moved it there.
    pub version: u64,
}

#[derive(Clone, Default)]
pub struct Advance {
    /// Each cursor's name, where it must be, and where it goes.
    pub moves: Vec<(String, Option<Value>, Value)>,
    /// Asked just before the commit, which takes place only if it is true.
    pub guard: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
}

impl Advance {
    pub(crate) fn check(&self, head: &Snapshot) -> Result<()> {
        let is_in_place = self.moves.iter().all(|(name, from, _)| head.cursor(name) == from.as_ref());
        if is_in_place && self.guard.iter().all(|holds| holds()) { Ok(()) } else { Err(Conflict::Cursor.into()) }
    }
}

impl Transaction {
    /// Of two writers that have read the same part of a source, the second gets [`Conflict::Cursor`].
    pub fn advance(&mut self, advance: Option<&Advance>) {
        self.advance = advance.cloned().unwrap_or_default();
    }
}

impl Snapshot {
    pub fn cursor(&self, name: &str) -> Option<&Value> {
        self.entry().cursors.get(name).map(|cursor| &cursor.position)
    }

    pub fn cursor_version(&self, name: &str) -> Option<u64> {
        self.entry().cursors.get(name).map(|cursor| cursor.version)
    }

    /// The cursors whose names start with `prefix`, by the rest of their names.
    pub fn cursors(&self, prefix: &str) -> impl Iterator<Item = (&str, &Value)> {
        self.entry()
            .cursors
            .iter()
            .filter_map(move |(name, cursor)| Some((name.strip_prefix(prefix)?, &cursor.position)))
    }
}
