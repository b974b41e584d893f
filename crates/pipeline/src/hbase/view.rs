//! All the cells that one row's result depends on.

use std::hash::{Hash, Hasher};

use shardmill_connectors::hbase::{Cell, Gateway, Row, Table};
use xxhash_rust::xxh3::Xxh3;

use super::Result;
use super::spec::{Mode, Spec};

pub(super) struct Tables {
    transactions: Table,
    people: Table,
}

pub(super) struct View {
    pub row: Row,
    /// Those of a person, the oldest first.
    pub transactions: Vec<Row>,
    /// The key of one that the person names and that has no cells.
    pub missing: Option<Vec<u8>>,
}

impl Tables {
    pub fn new(spec: &Spec) -> Result<Self> {
        let gateway = Gateway::new(&spec.connection)?;
        Ok(Self { transactions: gateway.table(&spec.transactions.table)?, people: gateway.table(&spec.people.table)? })
    }

    pub fn of(&self, mode: Mode) -> &Table {
        if mode == Mode::Extract { &self.transactions } else { &self.people }
    }

    pub fn view(&self, spec: &Spec, mode: Mode, key: &[u8]) -> Result<View> {
        let mut row = self.of(mode).get(key, &spec.place(mode).families)?;
        spec.keep_relevant(mode, &mut row);
        let list =
            spec.person.transactions.as_ref().filter(|_| mode == Mode::Simplify).and_then(|column| row.cell(column));
        let (mut transactions, mut missing) = (Vec::new(), None);
        for key in list.into_iter().flat_map(|list| keys_in(&list.value)) {
            let mut transaction = self.transactions.get(key, &spec.transactions.families)?;
            missing = missing.or_else(|| transaction.cells.is_empty().then(|| key.to_vec()));
            spec.keep_relevant(Mode::Extract, &mut transaction);
            transactions.push(transaction);
        }
        Ok(View { row, transactions, missing })
    }
}

/// GUIDs with commas, semicolons or spaces between them, or as a JSON array.
fn keys_in(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|byte| byte.is_ascii_whitespace() || b",;[]\"".contains(byte)).filter(|key| !key.is_empty())
}

impl View {
    /// Of every cell's value and timestamp, apart from those of the row itself that are `left_out`.
    pub fn digest(&self, left_out: impl Fn(&Cell) -> bool) -> u64 {
        let mut hasher = Xxh3::new();
        self.row.cells.iter().filter(|cell| !left_out(cell)).for_each(|cell| cell.hash(&mut hasher));
        self.transactions.hash(&mut hasher);
        hasher.finish()
    }
}
