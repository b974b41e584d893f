//! What a file's name asks for, the order in which waiting files apply, and which of them share a version.

use super::{Dropped, Waiting};

/// With more files than this waiting, they share versions, since a commit costs far more than a small file.
const MOST_ALONE: usize = 20;
const MOST_TOGETHER: usize = 5_000;

/// In the order in which files apply whose names are otherwise the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Baseline,
    Adds,
    Plain,
    Updates,
    Deletes,
}

impl Kind {
    /// With the rest of the name, in lower case.
    fn split(name: &str) -> (Self, String) {
        let name = name.to_lowercase();
        let prefixes = [
            ("baseline", Self::Baseline),
            ("adds", Self::Adds),
            ("updates", Self::Updates),
            ("deletes", Self::Deletes),
        ];
        let found = prefixes.into_iter().find_map(|(prefix, kind)| Some((kind, name.strip_prefix(prefix)?.to_owned())));
        found.unwrap_or((Self::Plain, name))
    }

    pub fn of(file: &Dropped) -> Self {
        Self::split(&file.name).0
    }
}

/// Baselines first, and then by what follows the action in the name, with numbers by their value.
fn rank(file: &Dropped) -> impl Ord + use<> {
    let kind = Kind::of(file);
    (kind != Kind::Baseline, runs(file), kind, file.name.clone())
}

/// The runs of digits and of other characters after the action: whether it is text, a number's length, and the run.
fn runs(file: &Dropped) -> Vec<(bool, usize, Vec<u8>)> {
    let rest = Kind::split(&file.name).1;
    let stem = rest.trim_start_matches(['-', '_', '.', ' ']);
    let is_extension = |part: &&str| part.starts_with(char::is_alphabetic) && part.len() <= 7;
    let extensions: usize =
        rest.rsplit('.').take(rest.matches('.').count()).take_while(is_extension).map(|part| part.len() + 1).sum();
    let stem = &stem[..stem.len().saturating_sub(extensions)];
    let run = |run: &[u8]| {
        let digits = &run[run.iter().take_while(|&&byte| byte == b'0').count()..];
        if run[0].is_ascii_digit() { (false, digits.len(), digits.to_vec()) } else { (true, 0, run.to_vec()) }
    };
    stem.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(run).collect()
}

/// Takes out the files that a waiting baseline has in it already, each with that one's name: they are both numbered
/// before it and older by more than `lag`. Applied after it, they would bring old values back.
pub fn take_outdated(waiting: &mut Waiting, lag: std::time::Duration) -> Vec<(Batch, String)> {
    let number = |file: &Dropped| Some(runs(file)).filter(|runs| runs.first().is_some_and(|(is_text, ..)| !is_text));
    let all = waiting.complete.iter().map(|(file, _)| file).chain(waiting.set.iter().flat_map(|(_, files)| files));
    let baselines = all.filter(|file| Kind::of(file) == Kind::Baseline);
    let Some((newest, baseline)) =
        baselines.filter_map(|file| Some((number(file)?, file.clone()))).max_by(|a, b| a.0.cmp(&b.0))
    else {
        return Vec::new();
    };
    let outdated = waiting.complete.extract_if(.., |(file, _)| {
        Kind::of(file) != Kind::Baseline
            && file.modified + lag < baseline.modified
            && number(file).is_some_and(|own| own < newest)
    });
    let alone = |(file, marker)| Batch {
        files: vec![file],
        markers: Vec::from_iter(marker),
        is_set: false,
        is_first_half: false,
    };
    outdated.map(|file| (alone(file), baseline.name.clone())).collect()
}

/// Files that become one version.
#[derive(Clone)]
pub struct Batch {
    pub files: Vec<Dropped>,
    /// They go when the files have.
    pub markers: Vec<Dropped>,
    /// The files stand or fall together.
    pub is_set: bool,
    /// These are the baseline of a set whose changes follow, and must not be seen without them.
    pub is_first_half: bool,
}

impl Batch {
    /// The first part of a set is then its first half.
    pub fn split_at(&self, files: usize) -> [Self; 2] {
        let (first, second) = self.files.split_at(files);
        if self.is_set {
            let first = Self { files: first.to_vec(), markers: Vec::new(), is_set: true, is_first_half: true };
            return [first, Self { files: second.to_vec(), ..self.clone() }];
        }
        [first, second].map(|files| {
            let names: std::collections::HashSet<_> = files.iter().map(|file| file.name.as_str()).collect();
            let is_own = |marker: &&Dropped| marker.name.rsplit_once('.').is_some_and(|(name, _)| names.contains(name));
            Self { files: files.to_vec(), markers: self.markers.iter().filter(is_own).cloned().collect(), ..*self }
        })
    }
}

/// With `keeps_order`, no file overtakes one that is still being written.
pub fn batches(waiting: Waiting, keeps_order: bool) -> Vec<Batch> {
    let Waiting { mut complete, incomplete, set, .. } = waiting;
    complete.sort_by_cached_key(|(file, _)| rank(file));
    let blockers = incomplete.iter().filter(|file| keeps_order || Kind::of(file) == Kind::Baseline);
    if let Some(first) = blockers.map(rank).min() {
        complete.truncate(complete.partition_point(|(file, _)| rank(file) < first));
    }
    let is_baseline = |file: &Dropped| Kind::of(file) == Kind::Baseline;
    let size = if complete.len() > MOST_ALONE { MOST_TOGETHER } else { 1 };
    let runs = complete.chunk_by(|a, b| !is_baseline(&a.0) && !is_baseline(&b.0)).flat_map(|run| run.chunks(size));
    let loose = |run: &[(Dropped, Option<Dropped>)]| Batch {
        files: run.iter().map(|(file, _)| file.clone()).collect(),
        markers: run.iter().filter_map(|(_, marker)| marker.clone()).collect(),
        is_set: false,
        is_first_half: false,
    };
    let mut groups: Vec<Vec<Batch>> = runs.map(|run| vec![loose(run)]).collect();
    if let Some((marker, mut files)) = set {
        files.sort_by_cached_key(rank);
        let changes = files.split_off(files.partition_point(is_baseline));
        let last = |files| Batch { files, markers: vec![marker], is_set: true, is_first_half: false };
        groups.push(match (files.is_empty(), changes.is_empty()) {
            (false, false) => {
                vec![Batch { files, markers: Vec::new(), is_set: true, is_first_half: true }, last(changes)]
            }
            (false, true) => vec![last(files)],
            (true, _) => vec![last(changes)],
        });
    }
    groups.sort_by_cached_key(|group| group[0].files.first().map(rank));
    groups.concat()
}
