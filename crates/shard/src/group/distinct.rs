//! Counts the distinct ids of each group exactly.

use crate::bitmap::{count_bits, set_bit};
use crate::hash::NumberTable;

pub(super) enum DistinctSet {
    /// A row of `width` words for each group, with a bit for each id.
    Bits { width: usize, words: Vec<u64> },
    /// Pairs of id and group: in one word as `group << shift | id` if they fit, else in two.
    Pairs { table: NumberTable, shift: Option<u32> },
}

impl DistinctSet {
    /// `groups` is their number, if that is fixed; a bit table may take `room` bytes.
    pub fn new(last_id: u64, groups: Option<usize>, room: usize) -> Self {
        let width = (last_id / 64) as usize + 1;
        if let Some(words) = groups.and_then(|groups| groups.checked_mul(width)).filter(|&words| words <= room / 8) {
            return Self::Bits { width, words: vec![0; words] };
        }
        let id_bits = u64::BITS - last_id.leading_zeros();
        let group_bits = groups.map_or(u32::BITS, |groups| usize::BITS - (groups - 1).leading_zeros());
        let shift = (id_bits + group_bits <= u64::BITS).then_some(id_bits);
        Self::Pairs { table: NumberTable::new(if shift.is_some() { 1 } else { 2 }), shift }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Bits { words, .. } => size_of_val(&words[..]),
            Self::Pairs { table, .. } => table.heap_bytes(),
        }
    }

    /// Without `groups`, all ids belong to group 0.
    pub fn add(&mut self, mut ids: Vec<u64>, groups: Option<&[u32]>) {
        assert_eq!(groups.map_or(ids.len(), <[u32]>::len), ids.len(), "one group for each id");
        match (self, groups) {
            (Self::Bits { words, .. }, None) => ids.iter().for_each(|&id| set_bit(words, id as usize)),
            (Self::Bits { width, words }, Some(groups)) => {
                ids.iter()
                    .zip(groups)
                    .for_each(|(&id, &group)| set_bit(words, group as usize * *width * 64 + id as usize));
            }
            (Self::Pairs { table, shift: Some(shift) }, groups) => {
                ids.iter_mut()
                    .zip(groups.unwrap_or_default())
                    .for_each(|(id, &group)| *id |= u64::from(group).unbounded_shl(*shift));
                table.number(&[ids], &mut Vec::new());
            }
            (Self::Pairs { table, shift: None }, groups) => {
                let groups =
                    groups.map_or_else(|| vec![0; ids.len()], |groups| groups.iter().copied().map(u64::from).collect());
                table.number(&[ids, groups], &mut Vec::new());
            }
        }
    }

    /// Each pair's id and group.
    fn pairs(table: &NumberTable, shift: Option<u32>) -> impl Iterator<Item = (u64, usize)> {
        table.keys()[0].iter().enumerate().map(move |(pair, &word)| match shift {
            Some(shift) => (word & !u64::MAX.unbounded_shl(shift), word.unbounded_shr(shift) as usize),
            None => (word, table.keys()[1][pair] as usize),
        })
    }

    /// `groups` has this set's group for each of the other's.
    pub fn merge(&mut self, other: Self, groups: &[u32]) {
        match (self, other) {
            (Self::Bits { words, .. }, Self::Bits { words: other, .. }) => {
                assert_eq!(words.len(), other.len(), "bit tables are only used with a fixed set of groups");
                words.iter_mut().zip(other).for_each(|(a, b)| *a |= b)
            }
            (own, Self::Pairs { table, shift }) => {
                let (ids, groups): (Vec<u64>, Vec<u32>) =
                    Self::pairs(&table, shift).map(|(id, group)| (id, groups[group])).unzip();
                own.add(ids, Some(&groups));
            }
            (Self::Pairs { .. }, Self::Bits { .. }) => unreachable!("all threads make the same kind of set"),
        }
    }

    /// For each of `groups` groups, its distinct ids other than 0.
    pub fn counts(&self, groups: usize) -> Vec<i64> {
        match self {
            Self::Bits { width, words } => {
                words.chunks(*width).map(|row| count_bits(row) as i64 - (row[0] & 1) as i64).collect()
            }
            Self::Pairs { table, shift } => {
                let mut counts = vec![0; groups];
                Self::pairs(table, *shift).for_each(|(id, group)| counts[group] += i64::from(id != 0));
                counts
            }
        }
    }
}
