//! A table as HBase keeps it: versions by timestamp, and deletes that also hide what is written later with an earlier one.

use std::collections::{BTreeMap, BTreeSet};

pub type Bytes = Vec<u8>;

#[derive(Default)]
struct Row {
    versions: BTreeMap<Bytes, BTreeMap<i64, Bytes>>,
    deleted_versions: BTreeSet<(Bytes, i64)>,
    deleted_families: BTreeMap<Bytes, i64>,
}

#[derive(Clone)]
pub struct Cell {
    pub key: Bytes,
    pub column: Bytes,
    pub timestamp: i64,
    pub value: Bytes,
}

#[derive(Default)]
pub struct Table {
    pub families: Vec<String>,
    pub splits: Vec<Bytes>,
    rows: BTreeMap<Bytes, Row>,
}

pub fn now() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

pub fn family(column: &[u8]) -> &[u8] {
    column.split(|&byte| byte == b':').next().unwrap()
}

impl Table {
    pub fn has_family(&self, column: &[u8]) -> bool {
        self.families.iter().any(|name| name.as_bytes() == family(column))
    }

    pub fn put(&mut self, Cell { key, column, timestamp, value }: Cell) {
        self.rows.entry(key).or_default().versions.entry(column).or_default().insert(timestamp, value);
    }

    /// As another client writes: at the present time, and never at that of an earlier write.
    pub fn write(&mut self, key: impl AsRef<[u8]>, column: &str, value: impl AsRef<[u8]>) {
        let (key, value) = (key.as_ref().to_vec(), value.as_ref().to_vec());
        let newest = self.cell(&key, column.as_bytes()).map_or(0, |cell| cell.timestamp);
        self.put(Cell { key, column: column.into(), timestamp: now().max(newest + 1), value });
    }

    /// One version of a column, or a family up to that time.
    pub fn delete(&mut self, key: &[u8], column: &[u8], timestamp: i64) {
        let row = self.rows.entry(key.to_vec()).or_default();
        if column.contains(&b':') {
            row.deleted_versions.insert((column.to_vec(), timestamp));
        } else {
            let until = row.deleted_families.entry(column.to_vec()).or_default();
            *until = timestamp.max(*until);
        }
    }

    pub fn cell(&self, key: &[u8], column: &[u8]) -> Option<Cell> {
        self.scan(key, &[key, &[0]].concat(), &[column.to_vec()]).pop()
    }

    /// The newest visible version of each cell, in order.
    pub fn scan(&self, start: &[u8], end: &[u8], columns: &[Bytes]) -> Vec<Cell> {
        let mut cells = Vec::new();
        let is_wanted =
            |column: &Bytes| columns.is_empty() || columns.iter().any(|name| name == column || name == family(column));
        for (key, row) in self.rows.range(start.to_vec()..).take_while(|(key, _)| end.is_empty() || key[..] < *end) {
            for (column, versions) in row.versions.iter().filter(|(column, _)| is_wanted(column)) {
                let until = row.deleted_families.get(family(column)).copied().unwrap_or(-1);
                let is_visible = |time: i64| time > until && !row.deleted_versions.contains(&(column.clone(), time));
                if let Some((&timestamp, value)) = versions.iter().rfind(|(time, _)| is_visible(**time)) {
                    cells.push(Cell { key: key.clone(), column: column.clone(), timestamp, value: value.clone() });
                }
            }
        }
        cells
    }
}
