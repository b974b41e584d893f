//! The rows that may differ between two versions, a few at a time and always in the same order.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use shardmill_dataset::Snapshot;
use shardmill_schema::Column;

use super::sides::{Matched, Place, Side, match_rows};
use crate::Result;

/// Few enough that rows of 10 KB fit in memory several times over.
const CHUNK_ROWS: usize = 4096;

/// Some rows of one version. Nothing is read until it is asked for.
pub struct Chunk {
    side: Arc<Side>,
    places: Vec<Place>,
}

impl Chunk {
    /// All rows of a version, with one shard in memory at a time.
    pub fn all_of(snapshot: &Snapshot) -> Result<impl Iterator<Item = Self>> {
        Ok(snapshot.shards()?.into_iter().flat_map(|shard| {
            let live: Vec<_> =
                (0..shard.rows).filter(|&row| !shard.deleted.contains(row)).map(|row| (0, row)).collect();
            Self::cut(&Arc::new(Side::of_shard(snapshot, shard)), &live).collect::<Vec<_>>()
        }))
    }

    fn cut(side: &Arc<Side>, places: &[Place]) -> impl Iterator<Item = Self> {
        places.chunks(CHUNK_ROWS).map(|places| Self { side: side.clone(), places: places.to_vec() })
    }

    pub fn rows(&self) -> usize {
        self.places.len()
    }

    /// The columns may be those of another version. One that this version lacks is NULL.
    pub fn read(&self, columns: &[Column]) -> Result<Vec<ArrayRef>> {
        let rows = self.side.select(&self.places);
        columns.iter().map(|column| rows.read(self.side.own(column), column.column_type)).collect()
    }

    /// The stable ids.
    pub fn ids(&self) -> Result<Int64Array> {
        self.places.iter().map(|&place| Ok(Some(self.side.id_at(place)? as i64))).collect()
    }
}

pub struct Changes {
    before: Arc<Side>,
    after: Arc<Side>,
    matched: Matched,
}

impl Changes {
    /// Either version may be the newer. With `all`, every row of both counts as rewritten.
    pub fn new(before: &Snapshot, after: &Snapshot, all: bool) -> Result<Self> {
        let (before, after) = (Arc::new(Side::new(before)?), Arc::new(Side::new(after)?));
        Ok(Self { matched: match_rows(&before, &after, all)?, before, after })
    }

    /// How many are removed, rewritten and added.
    pub fn counts(&self) -> [usize; 3] {
        [self.matched.removed.len(), self.matched.rewritten.len(), self.matched.added.len()]
    }

    pub fn removed(&self) -> impl Iterator<Item = Chunk> {
        Chunk::cut(&self.before, &self.matched.removed)
    }

    /// The same rows before and after. Their values may still be equal.
    pub fn rewritten(&self) -> impl Iterator<Item = (Chunk, Chunk)> {
        self.matched.rewritten.chunks(CHUNK_ROWS).map(|pairs| {
            let (old, new) = pairs.iter().map(|pair| pair.places).unzip();
            (Chunk { side: self.before.clone(), places: old }, Chunk { side: self.after.clone(), places: new })
        })
    }

    pub fn added(&self) -> impl Iterator<Item = Chunk> {
        Chunk::cut(&self.after, &self.matched.added)
    }
}
