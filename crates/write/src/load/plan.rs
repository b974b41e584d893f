//! Decides, for each source, whether to skip it, read its rest or read it all: loading twice adds nothing.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use shardmill_dataset::{SourceId, Transaction};
use shardmill_formats::{Digest, Fate, Source};

use super::Mode;
use super::recognise::{Earlier, Match, Recognised};
use super::record::{Recipe, State};
use crate::read::Input;
use crate::{Error, Note, Result};

/// What to record of an input once it has been read.
pub(super) struct Pending {
    /// Of all its content, if that is known already.
    pub digest: Option<Digest>,
    /// The source that it has grown from.
    pub continues: Option<Arc<Earlier>>,
    /// The source whose place it takes, in a keyed dataset.
    pub succeeds: Option<SourceId>,
    /// Other sources of this load that were skipped because it begins with them.
    pub contains: Vec<State>,
}

#[derive(Default)]
pub(super) struct Plan {
    pub inputs: Vec<Input>,
    /// One for each input.
    pub pending: Vec<Pending>,
    /// Logs that now lie under a rotated name, and the path that they have left to a new log.
    pub rotated: HashMap<SourceId, (Arc<Earlier>, String)>,
    /// Half-written rows that the inputs complete.
    pub superseded: u64,
    pub skipped: usize,
    pub removes_sources: bool,
    pub notes: Vec<Note>,
}

pub(super) struct Planner<'a> {
    pub sources: &'a [Source],
    pub mode: Mode,
    pub recipe: &'a Recipe,
    /// The request declares something of a column that is not yet true of the dataset.
    pub changes_columns: bool,
    pub is_keyed: bool,
}

impl Planner<'_> {
    /// Adds to `transaction` the removal of whatever the inputs replace.
    pub fn plan(&self, mut found: Vec<Recognised>, transaction: &mut Transaction) -> Result<Plan> {
        let mut plan = Plan { rotated: self.rotated(&found), ..Plan::default() };
        for found in &mut found {
            found.at_path.retain(|earlier| !plan.rotated.contains_key(&earlier.source.id));
        }
        if self.mode == Mode::ReplaceSource {
            let replaced = self.replaced(&found)?;
            for found in &mut found {
                found.at_path.retain(|earlier| !replaced.contains(&earlier.source.id));
                found.matches.retain(|matched| !replaced.contains(&matched.earlier.source.id));
            }
            plan.rotated.retain(|id, _| !replaced.contains(id));
            plan.removes_sources = !replaced.is_empty();
            replaced.into_iter().for_each(|id| transaction.remove_source(id));
        }

        let mut contained: HashMap<usize, Vec<State>> = HashMap::new();
        for (source, found) in self.sources.iter().zip(&found) {
            if let (Some(other), Some(digest)) = (found.within, found.digest) {
                contained.entry(other).or_default().push(State { is_unread: true, ..State::new(source, digest, None) });
            }
        }
        let mut continued = HashSet::new();
        for (index, (source, found)) in self.sources.iter().zip(&found).enumerate() {
            let name = source.name().to_owned();
            let best = found.matches.last();
            if let Some(best) = best.filter(|best| self.has_other_options(best)) {
                return Err(Error::OtherOptions { name, version: best.earlier.source.version });
            }
            let reason_to_skip = match (best, found.within) {
                _ if source.head_hashes().is_empty() => Some(Note::Empty(name.clone())),
                (Some(best), _) if best.next_byte.is_none() => {
                    Some(Note::Loaded { name: name.clone(), version: best.earlier.source.version })
                }
                _ if self.mode == Mode::Add && !self.is_keyed && is_new_at_known_path(found) => {
                    return Err(Error::KnownPath(name));
                }
                (_, Some(other)) => {
                    Some(Note::Repeated { name: name.clone(), other: self.sources[other].name().to_owned() })
                }
                (_, None) => None,
            };
            if let Some(note) = reason_to_skip {
                plan.notes.push(note);
                plan.skipped += 1;
                continue;
            }
            // Of two sources that have grown from one, only the first takes its record over.
            let grown = best.filter(|best| best.is_latest() && continued.insert(best.earlier.source.id));
            let from = match best {
                Some(best) => self.resume(source, best, grown.is_some(), &mut plan, transaction)?,
                None => 0,
            };
            plan.inputs.push(Input { source: source.clone(), from });
            let (continues, contains) =
                (grown.map(|best| best.earlier.clone()), contained.remove(&index).unwrap_or_default());
            // Once other content has overwritten its rows, the earlier content may be loaded again.
            let overwritten =
                found.at_path.last().filter(|_| self.is_keyed && best.is_none() && self.mode == Mode::Add);
            let succeeds = overwritten.map(|earlier| earlier.source.id).filter(|&id| continued.insert(id));
            plan.pending.push(Pending { digest: found.digest, continues, succeeds, contains });
        }
        Ok(plan)
    }

    fn has_other_options(&self, matched: &Match) -> bool {
        matched.earlier.record.recipe != *self.recipe || (self.changes_columns && matched.next_byte.is_none())
    }

    /// Where the unread rest begins. A last record that has grown is read again, in place of its first half.
    fn resume(
        &self,
        source: &Source,
        matched: &Match,
        owns_record: bool,
        plan: &mut Plan,
        transaction: &mut Transaction,
    ) -> Result<u64> {
        let (name, earlier) = (source.name().to_owned(), &matched.earlier.source);
        plan.notes.push(Note::Continued { name: name.clone(), version: earlier.version });
        let was_whole = |fate| fate == Fate::Stored && matches!(matched.next_byte, Some(b'\n' | b'\r'));
        let open = match matched.state().open_record {
            Some(open) if !was_whole(open.fate) => open,
            _ => return Ok(matched.state().digest.bytes),
        };
        let first_half = match open.fate {
            Fate::Stored if self.recipe.transform.is_some() => return Err(Error::TransformedHalfRow(name)),
            // The whole row takes its place by key.
            Fate::Stored if self.is_keyed => None,
            Fate::Stored => earlier.last_row,
            Fate::Rejected => earlier.last_reject,
            Fate::Blank => None,
        };
        if let Some(id) = first_half.filter(|_| owns_record) {
            transaction.delete_by_id(id);
            plan.superseded += u64::from(open.fate == Fate::Stored);
        }
        Ok(open.position)
    }

    fn rotated(&self, found: &[Recognised]) -> HashMap<SourceId, (Arc<Earlier>, String)> {
        let moved = |(source, found): (&Source, &Recognised)| {
            let earlier = &found.matches.last().filter(|best| best.is_latest())?.earlier;
            let left =
                earlier.record.paths.iter().find(|path| source.identity().is_some_and(|new| is_rotation(path, new)))?;
            Some((earlier.source.id, (earlier.clone(), left.clone())))
        };
        self.sources.iter().zip(found).filter_map(moved).collect()
    }

    /// The earlier sources that `--replace-source` removes.
    fn replaced(&self, found: &[Recognised]) -> Result<HashSet<SourceId>> {
        let mut replaced = HashSet::new();
        for (source, found) in self.sources.iter().zip(found).filter(|(source, _)| !source.head_hashes().is_empty()) {
            let best = found.matches.last();
            // Grown or not, what is still the file's beginning stays.
            let kept = best
                .filter(|best| best.is_latest() && !self.has_other_options(best))
                .map(|best| best.earlier.source.id);
            let read_anew = best.filter(|best| best.is_latest() && kept.is_none()).map(|best| &best.earlier);
            for earlier in found.at_path.iter().filter(|earlier| Some(earlier.source.id) != kept).chain(read_anew) {
                let latest_path = earlier
                    .record
                    .paths
                    .last()
                    .filter(|path| read_anew.is_none() && Some(path.as_str()) != source.identity());
                if let Some(other) = earlier.record.mixed_with.as_ref().or(latest_path) {
                    return Err(Error::SharedRows { name: source.name().to_owned(), other: other.clone() });
                }
                replaced.insert(earlier.source.id);
            }
        }
        Ok(replaced)
    }
}

/// Whether something was loaded from its path that it does not begin with.
fn is_new_at_known_path(found: &Recognised) -> bool {
    let begins_with = |earlier: &Arc<Earlier>| {
        found.matches.iter().any(|matched| matched.is_latest() && matched.earlier.source.id == earlier.source.id)
    };
    !found.at_path.is_empty() && !found.at_path.iter().any(begins_with)
}

/// Whether `new` is what log rotation makes of `path`, as `a.log.1` is of `a.log`, and `a.log.2.gz` of that.
fn is_rotation(path: &str, new: &str) -> bool {
    fn unrotated(path: &str) -> Option<&str> {
        let plain = [".gz", ".zst", ".bz2", ".xz"].iter().find_map(|suffix| path.strip_suffix(suffix)).unwrap_or(path);
        let stem = plain.trim_end_matches(|last: char| last.is_ascii_digit() || ".-_".contains(last));
        matches!(plain.as_bytes()[stem.len()..], [b'.' | b'-' | b'_', b'0'..=b'9', ..]).then_some(stem)
    }
    new != path && unrotated(new) == Some(unrotated(path).unwrap_or(path))
}
