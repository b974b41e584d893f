//! Run-length storage of one value for each position.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Pairs of length and value that cover positions from 0 upwards.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Runs<T>(Vec<(u32, T)>);

impl<T> Default for Runs<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy + PartialEq> Runs<T> {
    pub fn run_count(&self) -> usize {
        self.0.len()
    }

    /// The value at each position.
    pub fn values(&self) -> impl Iterator<Item = T> + '_ {
        self.0.iter().flat_map(|&(length, value)| std::iter::repeat_n(value, length as usize))
    }

    /// Each run's positions and value.
    pub fn iter(&self) -> impl Iterator<Item = (Range<u32>, T)> + '_ {
        self.0.iter().scan(0, |start, &(length, value)| {
            *start += length;
            Some((*start - length..*start, value))
        })
    }
}

/// Joins neighbours that have the same value.
impl<T: PartialEq> FromIterator<(u32, T)> for Runs<T> {
    fn from_iter<I: IntoIterator<Item = (u32, T)>>(pieces: I) -> Self {
        let mut runs: Vec<(u32, T)> = Vec::new();
        for (length, value) in pieces.into_iter().filter(|(length, _)| *length > 0) {
            match runs.last_mut() {
                Some((so_far, last)) if *last == value => *so_far += length,
                _ => runs.push((length, value)),
            }
        }
        Self(runs)
    }
}

/// Ids that mostly count upwards, as runs of each id's distance from its position.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Ids(Runs<i64>);

impl Ids {
    pub fn consecutive(first: u64, count: u32) -> Self {
        Self(Runs::from_iter([(count, first as i64)]))
    }

    pub fn run_count(&self) -> usize {
        self.0.run_count()
    }

    pub fn iter(&self) -> impl Iterator<Item = u64> + '_ {
        self.0.iter().flat_map(|(positions, offset)| positions.map(move |at| (i64::from(at) + offset) as u64))
    }

    pub fn position(&self, id: u64) -> Option<u32> {
        self.0.iter().find_map(|(positions, offset)| {
            u32::try_from(id as i64 - offset).ok().filter(|position| positions.contains(position))
        })
    }
}

impl FromIterator<u64> for Ids {
    fn from_iter<I: IntoIterator<Item = u64>>(ids: I) -> Self {
        Self(ids.into_iter().zip(0..).map(|(id, position)| (1, id as i64 - position)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_keep_their_order_in_few_runs() {
        let written = [7, 8, 9, 0, 1, 20];
        let ids = Ids::from_iter(written);
        assert_eq!(ids.0.iter().count(), 3);
        assert_eq!(ids.iter().collect::<Vec<_>>(), written);
        assert_eq!([9, 0, 20, 2].map(|id| ids.position(id)), [Some(2), Some(3), Some(5), None]);
    }
}
