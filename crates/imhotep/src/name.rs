//! Shard names, whose times are all in UTC-6.

use std::fmt;

use chrono::{DateTime, NaiveDate, Utc};
use shardmill_store::{Child, Store};

use crate::Result;

pub(crate) const HOUR: i64 = 3_600;
pub(crate) const DAY: i64 = 24 * HOUR;
/// How far Imhotep's clock is behind UTC, all year.
pub(crate) const BEHIND_UTC: i64 = 6 * HOUR;

/// In seconds since 1970. The end is not part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TimeRange {
    pub start: i64,
    pub end: i64,
}

impl TimeRange {
    /// Takes `yyyyMMdd`, `yyyyMMdd.HH` and `yyyyMMdd.HH-yyyyMMdd.HH`. The last may be empty or run backwards.
    pub fn parse(text: &str) -> Option<Self> {
        let lasting = |start: i64, seconds: i64| Self { start, end: start + seconds };
        match text.split_once('-') {
            Some((start, end)) => Some(Self { start: parse_hour(start)?, end: parse_hour(end)? }),
            None if text.contains('.') => Some(lasting(parse_hour(text)?, HOUR)),
            None => Some(lasting(parse_day(text)?, DAY)),
        }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }
}

impl fmt::Display for TimeRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", clock(self.start, "%Y%m%d.%H"), clock(self.end, "%Y%m%d.%H"))
    }
}

fn clock(seconds: i64, format: &str) -> String {
    DateTime::from_timestamp(seconds.saturating_sub(BEHIND_UTC), 0).unwrap_or_default().format(format).to_string()
}

fn number(text: &str, digits: usize) -> Option<u64> {
    text.parse().ok().filter(|_| text.len() == digits && !text.starts_with('+'))
}

fn parse_day(text: &str) -> Option<i64> {
    let digits = number(text, 8)? as u32;
    let date = NaiveDate::from_ymd_opt((digits / 10_000) as i32, digits / 100 % 100, digits % 100)?;
    Some(date.and_hms_opt(0, 0, 0)?.and_utc().timestamp() + BEHIND_UTC)
}

fn parse_hour(text: &str) -> Option<i64> {
    let (day, hour) = text.split_once('.')?;
    Some(parse_day(day)? + number(hour, 2).filter(|&hour| hour < 24)? as i64 * HOUR)
}

/// Of the shards with one range, a daemon serves only that with the highest version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardName {
    pub range: TimeRange,
    /// The time of the build, as `yyyyMMddHHmmss`.
    pub version: u64,
}

impl ShardName {
    /// The name may end in `.sqar`, and may lack a version.
    pub fn parse(name: &str) -> Option<Self> {
        let name = name.strip_suffix(".sqar").unwrap_or(name).strip_prefix("index")?;
        let versioned = name.rsplit_once('.').and_then(|(range, version)| Some((range, number(version, 14)?)));
        let (range, version) = versioned.unwrap_or((name, 0));
        Some(Self { range: TimeRange::parse(range)?, version })
    }

    /// The name of a shard built now, which outranks the existing ones of its range even within the same second.
    pub fn next(range: TimeRange, existing: impl IntoIterator<Item = Self>) -> Self {
        let now = clock(Utc::now().timestamp(), "%Y%m%d%H%M%S").parse().unwrap_or(0);
        let rivals = existing.into_iter().filter(|other| other.range == range);
        Self { range, version: rivals.map(|other| other.version + 1).fold(now, u64::max) }
    }
}

impl fmt::Display for ShardName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "index{}.{:014}", self.range, self.version)
    }
}

/// The shards in a dataset's folder, each with its own folder's name.
pub fn list_shards(dataset: &dyn Store) -> Result<Vec<(String, ShardName)>> {
    let shard = |child| match child {
        Child::Folder { name } => ShardName::parse(&name).map(|parsed| (name, parsed)),
        Child::File { .. } => None,
    };
    Ok(dataset.list("")?.into_iter().filter_map(shard).collect())
}
