//! Ranges of row keys, and how a table's regions divide them.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::cells::{bytes_as_base64, printable};

/// An empty bound is open.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    #[serde(rename = "startKey", default, with = "bytes_as_base64")]
    pub start: Vec<u8>,
    /// The first key that is left out.
    #[serde(rename = "endKey", default, with = "bytes_as_base64")]
    pub end: Vec<u8>,
}

impl KeyRange {
    pub fn only(key: &[u8]) -> Self {
        Self { start: key.to_vec(), end: [key, &[0]].concat() }
    }

    /// From `start` through the last key that begins with `prefix`.
    pub fn through(start: &[u8], prefix: &[u8]) -> Self {
        let kept = prefix.iter().rposition(|&byte| byte < u8::MAX);
        let end = kept.map(|last| [&prefix[..last], &[prefix[last] + 1]].concat());
        Self { start: start.to_vec(), end: end.unwrap_or_default() }
    }

    pub fn is_past(&self, key: &[u8]) -> bool {
        !self.end.is_empty() && key >= self.end.as_slice()
    }

    pub fn is_empty(&self) -> bool {
        self.is_past(&self.start)
    }

    pub fn within(&self, other: &Self) -> Option<Self> {
        let end = [&self.end, &other.end].into_iter().filter(|end| !end.is_empty()).min();
        let common = Self { start: (&self.start).max(&other.start).clone(), end: end.cloned().unwrap_or_default() };
        (!common.is_empty()).then_some(common)
    }
}

impl fmt::Display for KeyRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}, {})", printable(&self.start), printable(&self.end))
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Region {
    #[serde(flatten)]
    pub range: KeyRange,
    /// The `HOST:PORT` of its server, if it has one now.
    pub location: Option<String>,
    /// When it was made.
    #[serde(default)]
    id: i64,
}

/// Ranges in order that have every key once, though the list may be in any order, and repeat, overlap or lack
/// regions while one splits. The newest region that covers a range gives its location.
pub(super) fn tile(mut listed: Vec<Region>) -> Vec<Region> {
    listed.sort_by_key(|region| region.id);
    let bounds = listed.iter().flat_map(|region| [&region.range.start[..], &region.range.end[..]]);
    let starts: Vec<&[u8]> = bounds.chain([&[][..]]).collect::<BTreeSet<_>>().into_iter().collect();
    let untended = |(index, start): (usize, &&[u8])| {
        let end = starts.get(index + 1).map(|end| end.to_vec()).unwrap_or_default();
        Region { range: KeyRange { start: start.to_vec(), end }, location: None, id: 0 }
    };
    let mut tiles: Vec<_> = starts.iter().enumerate().map(untended).collect();
    for region in listed.iter().filter(|region| region.location.as_ref().is_some_and(|location| !location.is_empty())) {
        let first = starts.partition_point(|start| *start < region.range.start.as_slice());
        for tile in tiles[first..].iter_mut().take_while(|tile| !region.range.is_past(&tile.range.start)) {
            tile.location.clone_from(&region.location);
        }
    }
    tiles
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_taken_during_a_split_still_has_every_key_once() {
        let region = |start: &str, end: &str, id, host: &str| Region {
            range: KeyRange { start: start.into(), end: end.into() },
            location: Some(host.into()),
            id,
        };
        let listed = [("t", "", 1, "c"), ("f", "k", 2, "new"), ("f", "p", 1, "old"), ("t", "", 1, "c")];
        let tiles = tile(listed.map(|(start, end, id, host)| region(start, end, id, host)).into());
        let shown: Vec<_> =
            tiles.iter().map(|tile| format!("{}{}", tile.range, tile.location.as_deref().unwrap_or("?"))).collect();
        assert_eq!(shown, ["[, f)?", "[f, k)new", "[k, p)old", "[p, t)?", "[t, )c"]);
    }

    #[test]
    fn a_range_ends_after_the_last_key_with_a_prefix() {
        assert_eq!(KeyRange::through(b"", b"a\xff").end, b"b");
        assert_eq!(KeyRange::through(b"", b"\xff").end, b"");
    }
}
