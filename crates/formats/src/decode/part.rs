//! The unit of reading, and the account that is given of it.

use std::ops::{AddAssign, Range};

use serde::{Deserialize, Serialize};

use crate::{Digest, Problem, Reason};

/// A stretch of a source that one task reads.
///
/// In text it holds the records that start after `range.start` and no later than `range.end`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// The index of the source in its job.
    pub source: usize,
    /// Each end is a [`crate::Source::boundary_near`], except that the last part ends at `u64::MAX`.
    pub range: Range<u64>,
    /// Where its first record starts. If this is not known, the reader guesses.
    pub first_record: Option<u64>,
}

/// What reading a [`Part`] came to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PartReport {
    /// Where its first record started. All else here is true only if the part before has this as `next_record`.
    pub first_record: u64,
    pub next_record: u64,
    #[serde(flatten)]
    pub tally: Tally,
    /// What ended the reading early, and where.
    pub problem: Option<(u64, Problem)>,
}

/// What became of the records of a part or, added up in order, of a whole source.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub rows: u64,
    pub blank_lines: u64,
    pub bad_records: Vec<BadRecord>,
    /// The position of a totals row that was left out.
    pub totals_row: Option<u64>,
    /// The last record, if no line break ends it.
    pub open_record: Option<OpenRecord>,
    /// Those of all a source's parts add up to the digest of its content.
    pub digest: Digest,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, next: Self) {
        self.rows += next.rows;
        self.blank_lines += next.blank_lines;
        self.bad_records.extend(next.bad_records);
        self.totals_row = self.totals_row.or(next.totals_row);
        self.open_record = self.open_record.or(next.open_record);
        self.digest += next.digest;
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BadRecord {
    pub position: u64,
    pub reason: Reason,
    /// As written, without its line break. A row of a format without lines is given as JSON.
    pub record: Vec<u8>,
}

/// A record that may be only half written.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenRecord {
    pub position: u64,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Stored,
    Rejected,
    Blank,
}
