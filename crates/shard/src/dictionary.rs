//! The steps of building any inverted index: number the terms, order them, and sort the rows by term.

pub use crate::hash::{NumberTable, StringTable};

/// Replaces each id with its term's place in `sorted`, counted from 1, and returns how often each term occurs.
pub fn recode(ids: &mut [u32], sorted: &[u32]) -> Vec<u32> {
    let mut terms = vec![(0, 0); sorted.len()];
    sorted.iter().zip(1..).for_each(|(&id, code)| terms[id as usize].0 = code);
    for id in ids {
        let (code, count) = &mut terms[*id as usize];
        *count += 1;
        *id = *code;
    }
    sorted.iter().map(|&id| terms[id as usize].1).collect()
}

/// The rows of each term with at most `longest` of them, one term after another, by one counting sort.
///
/// `codes` and `counts` come from [`recode`], and `row` gives the row of each position in `codes`.
pub fn rows_by_term(codes: &[u32], counts: &[u32], longest: u32, row: impl Fn(usize) -> u32) -> Vec<u32> {
    let total: u32 = counts.iter().filter(|&&count| count <= longest).sum();
    let (mut next, mut end) = (Vec::with_capacity(counts.len() + 1), 0);
    next.push(total);
    for &count in counts {
        // Unlisted terms all write to one spare entry, so that the sort below has no branch.
        next.push(if count <= longest { end } else { total });
        end += if count <= longest { count } else { 0 };
    }
    let mut entries = vec![0; total as usize + 1];
    if total > 0 {
        for (index, &code) in codes.iter().enumerate() {
            let at = &mut next[code as usize];
            entries[*at as usize] = row(index);
            *at += u32::from(*at < total);
        }
    }
    entries.pop();
    entries
}
