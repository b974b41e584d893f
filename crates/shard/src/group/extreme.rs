//! The least or greatest string of each group.

use arrow::array::{Array, ArrayRef, BinaryViewArray};

use super::batch::Batch;
use crate::encoding::view_prefix;
use crate::{Input, Result, values};

pub(super) struct Extreme<'a> {
    input: &'a Input,
    greatest: bool,
    best: Vec<Option<Box<[u8]>>>,
    /// For each group, the rank of its best string's first bytes.
    prefixes: Vec<u32>,
    /// For each group, the rank of its best code in shard `shard`.
    codes: Vec<u32>,
    shard: usize,
    bytes: usize,
}

impl<'a> Extreme<'a> {
    pub fn new(input: &'a Input, greatest: bool) -> Self {
        Self { input, greatest, best: Vec::new(), prefixes: Vec::new(), codes: Vec::new(), shard: 0, bytes: 0 }
    }

    pub fn resize(&mut self, groups: usize) {
        self.best.resize(groups, None);
        self.prefixes.resize(groups, u32::MAX);
        self.codes.resize(groups, u32::MAX);
    }

    pub fn heap_bytes(&self) -> usize {
        self.bytes + self.best.len() * 24
    }

    pub fn add(&mut self, batch: &mut Batch<'_>, groups: Option<&[u32]>) -> Result<()> {
        let group = |row: usize| groups.map_or(0, |groups| groups[row]);
        let Some((column, last_sorted)) = batch.sorted_column(self.input)? else {
            self.offer(&batch.values(self.input)?, group);
            return Ok(());
        };
        if std::mem::replace(&mut self.shard, batch.shard) != batch.shard {
            self.codes.fill(u32::MAX);
        }
        // The base's codes sort as their terms do, so only patches and rows that beat their group's best are read.
        let mut contenders = Vec::new();
        for (row, code) in batch.codes(column)?.into_iter().enumerate() {
            let (rank, best) =
                (if self.greatest { !code } else { code.wrapping_sub(1) }, &mut self.codes[group(row) as usize]);
            if code > last_sorted {
                contenders.push(row);
            } else if rank < *best {
                *best = rank;
                contenders.push(row);
            }
        }
        self.offer(&batch.values_at(column, &contenders)?, |index| group(contenders[index]));
        Ok(())
    }

    fn offer(&mut self, strings: &dyn Array, group: impl Fn(usize) -> u32) {
        let (strings, turn) = (values::strings(strings), if self.greatest { u32::MAX } else { 0 });
        for (row, &view) in strings.views().iter().enumerate() {
            let (group, prefix) = (group(row) as usize, view_prefix(view) ^ turn);
            if prefix > self.prefixes[group] || strings.is_null(row) {
                continue;
            }
            let (string, best) = (strings.value(row), &mut self.best[group]);
            if best.as_deref().is_none_or(|best| if self.greatest { string > best } else { string < best }) {
                self.bytes += string.len();
                self.bytes -= best.replace(string.into()).map_or(0, |beaten| beaten.len());
                self.prefixes[group] = prefix;
            }
        }
    }

    /// `groups` has this one's group for each of the other's.
    pub fn merge(&mut self, other: &Self, groups: &[u32]) {
        assert_eq!(groups.len(), other.best.len(), "one target for each merged group");
        self.offer(&other.best.iter().map(Option::as_deref).collect::<BinaryViewArray>(), |index| groups[index]);
    }

    pub fn output(&self, groups: &[u32]) -> Result<ArrayRef> {
        let strings = groups.iter().map(|&group| self.best[group as usize].as_deref()).collect();
        values::from_strings(strings, false, &self.input.data_type())
    }
}
