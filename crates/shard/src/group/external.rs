//! Aggregates that the caller brings.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;

use super::batch::Batch;
use crate::{Input, Result};

/// Any other aggregate of a grouping that has keys. The groups are still found on codes.
#[derive(Clone)]
pub struct External {
    pub inputs: Vec<Input>,
    /// Called once for each thread.
    pub start: Arc<dyn Fn() -> Result<Box<dyn ExternalAccumulator>> + Send + Sync>,
}

/// The running values of an [`External`] aggregate. Groups are numbered as first seen, and there are `total`.
pub trait ExternalAccumulator: Send + Sync {
    fn add(&mut self, inputs: &[ArrayRef], groups: &[usize], total: usize) -> Result<()>;
    /// Takes out what `merge` needs, a row for each group.
    fn state(&mut self) -> Result<Vec<ArrayRef>>;
    fn merge(&mut self, state: &[ArrayRef], groups: &[usize], total: usize) -> Result<()>;
    /// Takes out the result of each group.
    fn finish(&mut self) -> Result<ArrayRef>;
    fn heap_bytes(&self) -> usize;
}

const UNSEEN: u32 = u32::MAX;

/// Runs an [`ExternalAccumulator`], and numbers the groups for it without gaps.
pub(super) struct Running<'a> {
    inputs: &'a [Input],
    accumulator: Box<dyn ExternalAccumulator>,
    /// The number of each group.
    numbers: Vec<u32>,
    /// The group of each number.
    groups: Vec<u32>,
}

impl<'a> Running<'a> {
    pub fn new(external: &'a External) -> Result<Self> {
        let accumulator = (external.start)()?;
        Ok(Self { inputs: &external.inputs, accumulator, numbers: Vec::new(), groups: Vec::new() })
    }

    pub fn resize(&mut self, groups: usize) {
        self.numbers.resize(groups, UNSEEN);
    }

    pub fn heap_bytes(&self) -> usize {
        self.accumulator.heap_bytes() + 4 * (self.numbers.len() + self.groups.len())
    }

    fn number(&mut self, groups: impl Iterator<Item = u32>) -> Vec<usize> {
        let number = |group: u32| {
            let number = &mut self.numbers[group as usize];
            if *number == UNSEEN {
                *number = self.groups.len() as u32;
                self.groups.push(group);
            }
            *number as usize
        };
        groups.map(number).collect()
    }

    pub fn add(&mut self, batch: &mut Batch<'_>, groups: &[u32]) -> Result<()> {
        let inputs = self.inputs.iter().map(|input| batch.values(input)).collect::<Result<Vec<_>>>()?;
        let numbers = self.number(groups.iter().copied());
        self.accumulator.add(&inputs, &numbers, self.groups.len())
    }

    /// `groups` has this one's group for each of the other's.
    pub fn merge(&mut self, mut other: Self, groups: &[u32]) -> Result<()> {
        let numbers = self.number(other.groups.iter().map(|&group| groups[group as usize]));
        self.accumulator.merge(&other.accumulator.state()?, &numbers, self.groups.len())
    }

    /// The result of each group; NULL for one without rows.
    pub fn finish(&mut self) -> Result<ArrayRef> {
        let numbers: UInt32Array = self.numbers.iter().map(|&number| (number != UNSEEN).then_some(number)).collect();
        Ok(take(&self.accumulator.finish()?, &numbers, None)?)
    }
}
