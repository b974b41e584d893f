//! The loops that combine each row's word into its group's total.

use multiversion::multiversion;

use super::{Attempt, Stop};
use crate::encoding::min_max;
use crate::unrolled::scatter;

/// Copies of each total, where a batch touches few groups.
const LANES: usize = 8;
/// Folding the copies back must cost little beside the rows.
const ROWS_PER_COPY: usize = 2;

/// Where the rows of one batch go.
pub(super) struct Targets<'a> {
    /// Each row's group; without it, all belong to group 0.
    pub groups: Option<&'a [u32]>,
    lanes: Option<Lanes>,
}

/// Adding to one place row after row waits on memory each time, which is several times as slow. So where few groups
/// take all rows, neighbouring rows add to different copies of their group's total.
struct Lanes {
    /// Each row's copy.
    places: Vec<u32>,
    /// Each copy's group.
    groups: Vec<u32>,
}

impl<'a> Targets<'a> {
    pub fn new(groups: Option<&'a [u32]>) -> Self {
        let often_repeat = |groups: &&[u32]| groups.windows(2).take(128).filter(|pair| pair[0] == pair[1]).count() >= 8;
        let lanes = groups.filter(often_repeat).and_then(|groups| {
            let (first, last) = min_max(groups);
            let copies = (last - first + 1) as usize * LANES;
            (copies * ROWS_PER_COPY <= groups.len()).then(|| Lanes {
                places: places(groups, first),
                groups: (0..copies).map(|copy| first + (copy / LANES) as u32).collect(),
            })
        });
        Self { groups, lanes }
    }

    /// Adds to each group's count its share of the batch's `rows`.
    pub fn count(&self, counts: &mut [i64], rows: usize) {
        let count = |counts: &mut [i64], places: &[u32]| scatter(counts, places, places, |count, _| *count += 1);
        match (&self.lanes, self.groups) {
            (Some(lanes), _) => {
                let mut copies = vec![0; lanes.groups.len()];
                count(&mut copies, &lanes.places);
                lanes.groups.iter().zip(copies).for_each(|(&group, copy)| counts[group as usize] += copy);
            }
            (None, Some(groups)) => count(counts, groups),
            (None, None) => counts[0] += rows as i64,
        }
    }
}

#[multiversion(targets = "simd")]
fn places(groups: &[u32], first: u32) -> Vec<u32> {
    let mut places = groups.to_vec();
    for (row, place) in places.iter_mut().enumerate() {
        *place = (*place - first) * LANES as u32 + row as u32 % LANES as u32;
    }
    places
}

/// How words combine. Minimum and maximum work on order keys.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fold {
    AddIntegers,
    AddFloats,
    Min,
    Max,
}

impl Fold {
    pub fn neutral(self) -> i64 {
        match self {
            Self::AddIntegers | Self::AddFloats => 0,
            Self::Min => i64::MAX,
            Self::Max => i64::MIN,
        }
    }

    /// Declines if a sum leaves 64 bits, even on the way: the general engine then decides with wider ones.
    pub fn apply(self, totals: &mut [i64], targets: &Targets<'_>, words: &[i64]) -> Attempt<()> {
        match (&targets.lanes, targets.groups) {
            (Some(lanes), _) if matches!(self, Self::AddIntegers | Self::AddFloats) => {
                let mut copies = vec![0; lanes.groups.len()];
                self.scatter(&mut copies, &lanes.places, words)?;
                self.scatter(totals, &lanes.groups, &copies)
            }
            (_, Some(groups)) => self.scatter(totals, groups, words),
            (_, None) if words.is_empty() => Ok(()),
            (_, None) => {
                let total = match self {
                    Self::AddIntegers => i64::try_from(sum_integers(words)).map_err(|_| Stop::Declined)?,
                    Self::AddFloats => sum_floats(bytemuck::cast_slice(words)).to_bits() as i64,
                    Self::Min => min_max(words).0,
                    Self::Max => min_max(words).1,
                };
                self.scatter(totals, &[0], &[total])
            }
        }
    }

    pub fn scatter(self, totals: &mut [i64], groups: &[u32], words: &[i64]) -> Attempt<()> {
        let mut overflowed = false;
        match self {
            Self::AddIntegers => scatter(totals, groups, words, |total, word| match total.checked_add(word) {
                Some(sum) => *total = sum,
                None => {
                    std::hint::cold_path();
                    overflowed = true;
                }
            }),
            Self::AddFloats => {
                scatter::<f64, f64>(
                    bytemuck::cast_slice_mut(totals),
                    groups,
                    bytemuck::cast_slice(words),
                    |total, value| *total += value,
                );
            }
            // A new extreme is rare, so most rows store nothing and wait for no earlier row.
            Self::Min => scatter(totals, groups, words, |least, key| {
                if key < *least {
                    *least = key;
                }
            }),
            Self::Max => scatter(totals, groups, words, |most, key| {
                if key > *most {
                    *most = key;
                }
            }),
        }
        if overflowed { Err(Stop::Declined) } else { Ok(()) }
    }
}

/// Summing the halves apart cannot overflow within a batch, and vectorises.
#[multiversion(targets = "simd")]
fn sum_integers(words: &[i64]) -> i128 {
    let (mut high, mut low) = (0, 0);
    for word in words {
        (high, low) = (high + (word >> 32), low + (word & 0xffff_ffff));
    }
    (i128::from(high) << 32) + i128::from(low)
}

#[multiversion(targets = "simd")]
fn sum_floats(floats: &[f64]) -> f64 {
    let (chunks, rest) = floats.as_chunks::<16>();
    let mut lanes = [0.0; 16];
    for chunk in chunks {
        for lane in 0..16 {
            lanes[lane] += chunk[lane];
        }
    }
    lanes.iter().chain(rest).sum()
}
