//! What to say when a name is not found.

use std::collections::HashSet;

use crate::quote_name;

const LISTED_NAMES: usize = 20;

/// The likeliest of `known` for a misspelt `name`, or else a list of them. `None` if there are none.
pub fn hint(name: &str, known: &[&str], plural: &str) -> Option<String> {
    likeliest(name, known).or_else(|| listing(known, plural))
}

pub fn likeliest(name: &str, known: &[&str]) -> Option<String> {
    let name = name.to_lowercase();
    let distance = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        // The last part of a dotted name counts as one slip.
        let by_parts = [(&name, &candidate), (&candidate, &name)]
            .into_iter()
            .any(|(long, short)| long.strip_suffix(short.as_str()).is_some_and(|start| start.ends_with('.')));
        if by_parts { 1 } else { strsim::damerau_levenshtein(&name, &candidate) }
    };
    let closest = known.iter().min_by_key(|candidate| distance(candidate))?;
    (distance(closest) <= name.chars().count().div_ceil(3).min(3))
        .then(|| format!("did you mean {}?", quoted_if_needed(closest)))
}

pub fn listing(known: &[&str], plural: &str) -> Option<String> {
    let mut seen = HashSet::new();
    let distinct: Vec<_> = known.iter().filter(|name| seen.insert(**name)).collect();
    let listed: Vec<_> = distinct.iter().take(LISTED_NAMES).map(|name| quoted_if_needed(name)).collect();
    let rest = match distinct.len() - listed.len() {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    (!listed.is_empty()).then(|| format!("the {plural} are {}{rest}", listed.join(", ")))
}

/// A name as SQL needs it written.
fn quoted_if_needed(name: &str) -> String {
    let is_word = |part: &str| {
        part.starts_with(|first: char| first.is_alphabetic() || first == '_')
            && part.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
    };
    if name.split('.').all(is_word) { name.to_owned() } else { quote_name(name) }
}
