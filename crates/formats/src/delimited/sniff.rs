//! Works out a delimited file's delimiter, title lines and header from its first bytes.

use std::collections::HashSet;

use shardmill_schema::MAX_COLUMNS;

use super::separators::{Punctuation, Separators};
use super::{Dialect, values};
use crate::block::{Span, Window, lines, without_return};
use crate::error::excerpt;
use crate::values::{number, time};
use crate::{DateOrder, Problem, ReadOptions};

const DELIMITERS: [u8; 4] = *b",\t;|";
const ROWS_SAMPLED: usize = 100;
const MOST_TITLE_ROWS: usize = 40;

pub(crate) struct Sniffed {
    pub dialect: Dialect,
    pub data_start: usize,
    /// Lines above the header that were found to be titles.
    pub title_lines: usize,
    /// It is empty, or every row has the same several cells and no name begins with a digit.
    pub is_surely_a_table: bool,
}

/// A row that is not blank.
struct SampleRow {
    line: Span,
    next: usize,
    values: Vec<Vec<u8>>,
    has_open_quote: bool,
}

impl SampleRow {
    /// Its width without trailing empty cells.
    fn reach(&self) -> usize {
        self.values.iter().rposition(|value| !value.is_empty()).map_or(0, |last| last + 1)
    }
}

/// The first rows as one delimiter splits them.
struct Sample {
    punctuation: Punctuation,
    rows: Vec<SampleRow>,
    /// The index of the first row below any titles.
    top: usize,
    has_stray_quotes: bool,
}

#[derive(PartialEq)]
enum Look {
    Number,
    Time,
}

fn look(value: &[u8]) -> Option<Look> {
    let is_number = |marks| number::Syntax { marks, declared: true, certain: true }.float(value).is_some();
    let is_time = |order| time::Syntax { order: Some(order), ..Default::default() }.parse(value).is_some();
    if !value.iter().any(u8::is_ascii_digit) {
        None
    } else if is_number(number::Marks::Point) || is_number(number::Marks::Comma) {
        Some(Look::Number)
    } else {
        (is_time(DateOrder::DayFirst) || is_time(DateOrder::MonthFirst)).then_some(Look::Time)
    }
}

impl Sample {
    fn new(window: &Window, punctuation: Punctuation, find_titles: bool) -> Self {
        let mut separators = Separators::default();
        separators.find(window, punctuation);
        let rows = separators.rows().map(|mut row| {
            let line = separators.line(row);
            row.width = row.width.min(MAX_COLUMNS as u32 + 1);
            SampleRow {
                line: without_return(line, window.padded),
                next: window.content().len().min(line.range().end + 1),
                values: values(&separators, row, window.padded, punctuation.quotes),
                has_open_quote: separators.unclosed.iter().any(|&quote| line.range().contains(&(quote as usize))),
            }
        });
        let rows = rows.filter(|row| row.reach() > 0).take(ROWS_SAMPLED).collect();
        let mut sample = Self { punctuation, rows, top: 0, has_stray_quotes: !separators.stray.is_empty() };
        if find_titles {
            sample.top = sample.title_rows(window.padded);
        }
        sample
    }

    /// Errs towards finding none: taking a data row for the header would lose it.
    fn title_rows(&self, bytes: &[u8]) -> usize {
        let mut reaches: Vec<usize> = self.rows.iter().skip(self.rows.len() / 2).map(SampleRow::reach).collect();
        reaches.sort_unstable();
        let usual = reaches.get(reaches.len() / 2).copied().unwrap_or(0);
        // Some programs put a comment mark before the header, so a comment of just the right width is one.
        let is_full =
            |row: &SampleRow| row.reach() == usual || (row.reach() > usual && !row.values[0].starts_with(b"# "));
        let Some(top) = self.rows.iter().take(MOST_TITLE_ROWS).position(is_full).filter(|&top| top > 0) else {
            return 0;
        };
        let (titles, header, below) = (&self.rows[..top], &self.rows[top], &self.rows[top + 1..]);
        let has_values = |row: &SampleRow| row.values.iter().any(|value| look(value).is_some());
        let is_comment = |row: &SampleRow| row.values[0].starts_with(b"#");
        let all_single = titles.iter().all(|row| row.reach() == 1 || is_comment(row));
        let gap = &bytes[titles[top - 1].next..header.line.start as usize];
        let names_all_columns =
            !has_values(header) && header.values[1..header.reach()].iter().all(|name| !name.is_empty());
        let typed_below = !below.is_empty() && below.iter().all(has_values);
        let found = usual > 1
            && match all_single {
                true => {
                    !gap.is_empty()
                        || titles.iter().all(is_comment)
                        || (names_all_columns && (typed_below || usual > 2))
                }
                false => names_all_columns && (typed_below || !gap.is_empty()),
            };
        if found { top } else { 0 }
    }

    /// Higher for the delimiter that explains the rows better: whether all fit the first, whether
    /// most do, and how many cells fit the header.
    fn score(&self) -> (bool, bool, usize) {
        let Some((header, below)) = self.rows[self.top..].split_first() else { return (false, false, 0) };
        let width = header.values.len();
        let fitting = below.iter().filter(|row| row.values.len() >= header.reach() && row.reach() <= width).count();
        if width < 2 {
            return (false, false, 0);
        }
        (self.top == 0 && fitting == below.len(), self.top == 0 && fitting * 2 >= below.len(), (fitting + 1) * width)
    }

    /// Whether the top row has numbers or dates wherever the rows below it do.
    fn top_looks_like_data(&self) -> bool {
        let Some((top, below)) = self.rows[self.top..].split_first() else { return false };
        let is_year = |value: &Vec<u8>| matches!(value[..], [b'1', b'8' | b'9', _, _] | [b'2', b'0' | b'1', _, _]);
        let (mut typed, mut named_by_year) = (0, 0);
        for (column, name) in top.values.iter().enumerate() {
            let mut looks =
                below.iter().filter_map(|row| row.values.get(column)).filter(|v| !v.is_empty()).map(|v| look(v));
            let Some(first @ Some(_)) = looks.next() else { continue };
            if looks.all(|other| other == first) && !name.is_empty() {
                if look(name) != first {
                    return false;
                }
                typed += 1;
                named_by_year +=
                    usize::from(is_year(name) && !below.iter().filter_map(|row| row.values.get(column)).any(is_year));
            }
        }
        // Statistical tables have a column for each year.
        typed > 0 && !(typed > 1 && named_by_year == typed)
    }
}

/// Returns `None` if the window does not yet hold the header and a row.
pub(crate) fn sniff(
    window: &Window,
    newline: u8,
    usual_delimiter: u8,
    options: &ReadOptions,
) -> Result<Option<Sniffed>, Problem> {
    let mut delimiter = options.delimiter;
    let skipped = options.skip_lines.unwrap_or(0);
    let mut start = lines(window, newline).take(skipped).last().map_or(0, |(_, next)| next);
    if lines(window, newline).take(skipped).count() < skipped && !window.is_last {
        return Ok(None);
    }
    if let Some((line, next)) = lines(window, newline).next()
        && let [b's', b'e', b'p', b'=', hint] | [b'"', b's', b'e', b'p', b'=', hint, b'"'] = *line.of(window.padded)
        && hint.is_ascii_graphic() | (hint == b'\t')
    {
        (delimiter, start) = (delimiter.or(Some(hint)), start.max(next));
    }

    let window = Window { padded: &window.padded[start..], ..*window };
    let has_header = options.header != Some(false);
    let sample_with = |delimiter, quotes| {
        Sample::new(&window, Punctuation { delimiter, newline, quotes }, has_header && options.skip_lines.is_none())
    };
    let mut sample = sample_with(delimiter.unwrap_or(usual_delimiter), !options.no_quotes);
    if delimiter.is_none() {
        let occurs = |other: &u8| *other != usual_delimiter && memchr::memchr(*other, window.content()).is_some();
        for other in DELIMITERS.into_iter().filter(occurs).map(|other| sample_with(other, !options.no_quotes)) {
            if other.score() > sample.score() {
                sample = other;
            }
        }
    }
    if sample.rows.len() < 2 && !window.is_last {
        return Ok(None);
    }
    let mut punctuation = sample.punctuation;
    if punctuation.delimiter == b'\t' && sample.has_stray_quotes {
        // Whatever wrote this file does not quote.
        sample = sample_with(b'\t', false);
        punctuation.quotes = false;
    }
    let Some(top) = sample.rows.get(sample.top) else {
        let dialect = Dialect { punctuation, names: Vec::new(), header: None, header_is_distinct: false };
        return Ok(Some(Sniffed {
            dialect,
            data_start: start + window.content().len(),
            title_lines: 0,
            is_surely_a_table: true,
        }));
    };

    let line = top.line.of(window.padded);
    if options.header.is_none() && sample.top_looks_like_data() {
        return Err(Problem::NoHeader(excerpt(line)));
    }
    if has_header && top.has_open_quote {
        return Err(Problem::HeaderQuote);
    }
    // Trailing separators make no columns, unless something is written under them.
    let reach = sample.rows[sample.top..].iter().map(SampleRow::reach).max().unwrap_or(0);
    let width = if has_header { reach.min(top.values.len()) } else { top.values.len() };
    if width > MAX_COLUMNS {
        return Err(Problem::TooManyColumns { widest: None });
    }
    let written = top.values[..width].iter().map(|name| if has_header { str::from_utf8(name) } else { Ok("") });
    let names = unique_names(&written.collect::<Result<Vec<_>, _>>().map_err(|_| Problem::HeaderEncoding)?);
    let could_be_data = width < 2 || top.values.iter().all(|name| look(name).is_some());
    let header = has_header.then(|| line.to_vec());
    let above = &window.padded[..top.line.start as usize];
    Ok(Some(Sniffed {
        dialect: Dialect { punctuation, names, header, header_is_distinct: !could_be_data },
        data_start: start + if has_header { top.next } else { 0 },
        title_lines: if sample.top > 0 { memchr::memchr_iter(newline, above).count() } else { 0 },
        is_surely_a_table: sample.score().0
            && !top.values.iter().any(|name| name.first().is_some_and(u8::is_ascii_digit)),
    }))
}

/// Names an unnamed column by its position, and numbers repeats from `_2` on.
pub(crate) fn unique_names(written: &[&str]) -> Vec<String> {
    let reserved: HashSet<&str> = written.iter().map(|name| name.trim()).collect();
    let mut taken = HashSet::new();
    let name = |(index, name): (usize, &&str)| {
        let name = name.trim();
        let stem = if name.is_empty() { format!("column_{}", index + 1) } else { name.to_owned() };
        let (mut unique, mut repeat) = (stem.clone(), 1);
        while taken.contains(&unique) || (unique != name && reserved.contains(unique.as_str())) {
            repeat += 1;
            unique = format!("{stem}_{repeat}");
        }
        taken.insert(unique.clone());
        unique
    };
    written.iter().enumerate().map(name).collect()
}
