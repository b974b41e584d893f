//! Writes a dictionary's codes, and its rarer terms' lists of rows.

use super::column::Rows;
use super::numbers::write_small;
use super::sink::Sink;
use crate::dictionary::{recode, rows_by_term};
use crate::layout::{Codes, Postings};
use crate::{BLOCK_ROWS, Result};

/// A term in more than one row of this many touches every block anyway, and a vector scan finds it as fast.
const ROWS_PER_LISTED: u32 = 1024;
/// A term in at most one row of this many leaves blocks unread, which is worth a list whatever the budget.
const ROWS_PER_ALWAYS_LISTED: u32 = BLOCK_ROWS as u32;

/// Writes the code of each row and the index of a dictionary that took `term_bytes`.
///
/// `ids` has the term of each value, and `sorted` those terms in the dictionary's order.
pub(super) fn write_codes(
    rows: u32,
    value_rows: Rows<'_>,
    mut ids: Vec<u32>,
    sorted: &[u32],
    term_bytes: u64,
    sink: &mut Sink,
) -> Result<Codes> {
    let counts = recode(&mut ids, sorted);
    let before = sink.position();
    let by_row = write_small(rows, value_rows, &ids, sink)?;
    // Listing every row would double a column of few short terms. The rarest terms gain most, so they go first.
    let budget_bits = 8 * ((sink.position() - before) / 10 + term_bytes * 3);
    let longest = longest_listed(&counts, rows, budget_bits / u64::from(rows.max(1).ilog2() + 1));
    Ok(Codes { by_row, postings: write_postings(value_rows, &ids, &counts, longest, sink)? })
}

/// The greatest count for which the lists of all terms up to it fit in `budget` entries, or are always made.
fn longest_listed(counts: &[u32], rows: u32, budget: u64) -> u32 {
    let mut entries = vec![0; (rows / ROWS_PER_LISTED) as usize];
    for &count in counts {
        if let Some(total) = entries.get_mut(count as usize - 1) {
            *total += u64::from(count);
        }
    }
    let totals = entries.iter().scan(0, |total, entries| {
        *total += entries;
        Some(*total)
    });
    (totals.take_while(|&total| total <= budget).count() as u32).max(rows / ROWS_PER_ALWAYS_LISTED)
}

/// Lists, for each term with at most `longest` of them, the `rows` whose code names it.
pub(super) fn write_postings(
    rows: Rows<'_>,
    codes: &[u32],
    counts: &[u32],
    longest: u32,
    sink: &mut Sink,
) -> Result<Postings> {
    let listed = |count: u32| if count <= longest { count } else { 0 };
    let (mut starts, mut total) = (Vec::new(), 0);
    for counts in counts.chunks(BLOCK_ROWS) {
        starts.push(total);
        total += counts.iter().map(|&count| listed(count)).sum::<u32>();
    }
    let mut entries = rows_by_term(codes, counts, longest, |index| rows.get(index));
    let mut rest = &mut entries[..];
    for &count in counts {
        let (list, later) = rest.split_at_mut(listed(count) as usize);
        let mut previous = 0;
        list.iter_mut().for_each(|row| (*row, previous) = (*row - previous, *row));
        rest = later;
    }
    let counts = write_small(counts.len() as u32, Rows::From(0), counts, sink)?;
    Ok(Postings { counts, longest, starts, entries: write_small(total, Rows::From(0), &entries, sink)? })
}
