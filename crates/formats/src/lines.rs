//! Formats with one record per line: web server access logs, and whatever a regular expression describes.

use memchr::memchr;
use regex::{CaptureLocations, Regex};

use crate::block::{Block, Fatal, Scanner, Span, Window, lines};
use crate::vector::find_near;
use crate::{Error, Reason};

/// The common format ends at `bytes`. `extra` is whatever follows the combined format.
pub(crate) const ACCESS_LOG_COLUMNS: [&str; 12] =
    ["host", "ident", "user", "time", "method", "url", "protocol", "status", "bytes", "referer", "useragent", "extra"];
pub(crate) const COMMON_LOG_WIDTH: usize = 9;

/// Splits a line into the spans of [`ACCESS_LOG_COLUMNS`], and says how many of them it has.
/// The spans count from the start of the line.
#[inline]
pub(crate) fn split_access_log(line: Span, padded: &[u8]) -> Option<([Span; 12], usize)> {
    let (padded, line) = (&padded[line.start as usize..], line.of(padded));
    let find = |byte, from: usize| find_near(padded, from..line.len(), [byte]);
    // Servers write a quote inside a field as `\"` or `\x22`. Escapes are kept as written.
    let closing_quote = |mut from: usize| loop {
        let at = find_near(padded, from..line.len(), *b"\"\\")?;
        if line[at] == b'"' {
            return Some(at);
        }
        from = at + 2;
    };
    let follows = |at: usize, text: &[u8]| line.get(at..).is_some_and(|rest| rest.starts_with(text));
    let digits_end = |from: usize| from + line[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();

    let mut cells = [Span::default(); 12];
    let host_end = find(b' ', 0)?;
    let ident_end = find(b' ', host_end + 1)?;
    let time_start = find(b'[', ident_end + 2)?;
    let time_end = find(b']', time_start).filter(|&end| follows(end, b"] \"") && line[time_start - 1] == b' ')?;
    // A user name may hold spaces, but this is a format with another field in front.
    if follows(ident_end, b" - ") && time_start > ident_end + 3 {
        return None;
    }
    cells[0] = Span::new(0, host_end);
    cells[1] = Span::new(host_end + 1, ident_end);
    cells[2] = Span::new(ident_end + 1, time_start - 1);
    cells[3] = Span::new(time_start + 1, time_end);

    let (start, end) = (time_end + 3, closing_quote(time_end + 3).filter(|&end| follows(end, b"\" "))?);
    let request = &line[start..end];
    // What scanners and broken clients send is kept whole, as the URL.
    cells[5] = Span::new(start, end);
    let method = request.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
    if method > 0 && request.get(method) == Some(&b' ') {
        let protocol = request
            .iter()
            .rposition(|&byte| byte == b' ')
            .filter(|&at| at > method && request[at..].starts_with(b" HTTP/"));
        cells[4] = Span::new(start, start + method);
        cells[5] = Span::new(start + method + 1, protocol.map_or(end, |at| start + at));
        cells[6] = protocol.map_or(Span::default(), |at| Span::new(start + at + 1, end));
    }

    let mut at = end + 1;
    for cell in &mut cells[7..9] {
        if !follows(at, b" ") {
            return None;
        }
        let end = digits_end(at + 1);
        *cell = Span::new(at + 1, end);
        at = if cell.len > 0 { end } else { follows(end, b"-").then_some(end + 1)? };
    }
    let mut width = COMMON_LOG_WIDTH;
    while width < 11 && follows(at, b" \"") {
        // Log shippers cut long lines, usually inside the user agent. What is there is kept.
        let end = closing_quote(at + 2).unwrap_or(line.len());
        cells[width] = Span::new(at + 2, end);
        (at, width) = (line.len().min(end + 1), width + 1);
    }
    let extra = line[at..].trim_ascii_start();
    if !extra.is_empty() {
        (cells[11], width) = (Span::new(line.len() - extra.len(), line.len()), 12);
    }
    Some((cells, width))
}

/// A regular expression with named groups.
#[derive(Clone, Debug)]
pub(crate) struct Pattern(Regex);

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self, Error> {
        let pattern = Self(Regex::new(pattern).map_err(|error| Error::Pattern(error.to_string()))?);
        if pattern.names().next().is_none() {
            return Err(Error::Pattern(r"it has no named group, such as (?<level>\w+)".into()));
        }
        Ok(pattern)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.capture_names().flatten()
    }
}

enum LineFormat {
    AccessLog,
    Pattern { regex: Regex, groups: Vec<usize>, locations: CaptureLocations },
}

pub(crate) struct LineScanner {
    format: LineFormat,
    newline: u8,
}

impl LineScanner {
    pub fn access_log(newline: u8) -> Self {
        Self { format: LineFormat::AccessLog, newline }
    }

    pub fn pattern(Pattern(regex): &Pattern, newline: u8) -> Self {
        let groups = regex.capture_names().enumerate().filter_map(|(group, name)| name.map(|_| group)).collect();
        // A clone has search caches of its own, so threads do not contend for them.
        Self {
            format: LineFormat::Pattern { regex: regex.clone(), groups, locations: regex.capture_locations() },
            newline,
        }
    }

    fn add(&mut self, line: Span, bytes: &[u8], block: &mut Block) -> Result<(), Reason> {
        let row = block.records.len() as u32;
        let add_cell = |block: &mut Block, field: usize, cell: Span| {
            if cell.len > 0 && block.fields[field].wanted {
                block.fields[field].cells.push(row, Span { start: line.start + cell.start, len: cell.len });
            }
        };
        match &mut self.format {
            LineFormat::AccessLog => {
                let (cells, width) = split_access_log(line, bytes).ok_or(Reason::NotAccessLog)?;
                while block.fields.len() < width {
                    block.add_field(ACCESS_LOG_COLUMNS[block.fields.len()].to_owned());
                }
                cells[..width].iter().enumerate().for_each(|(field, &cell)| add_cell(block, field, cell));
            }
            LineFormat::Pattern { regex, groups, locations } => {
                let text = simdutf8::basic::from_utf8(line.of(bytes)).map_err(|_| Reason::Encoding)?;
                regex.captures_read(locations, text).ok_or(Reason::NoMatch)?;
                for (field, &group) in groups.iter().enumerate() {
                    let (start, end) = locations.get(group).unwrap_or_default();
                    add_cell(block, field, Span::new(start, end));
                }
            }
        }
        Ok(())
    }
}

impl Scanner for LineScanner {
    fn guess_start(&mut self, window: &Window) -> Option<usize> {
        memchr(self.newline, window.content()).map(|end| end + 1)
    }

    fn scan(&mut self, window: &Window, block: &mut Block) -> Result<usize, Fatal> {
        let mut consumed = 0;
        for (line, next) in lines(window, self.newline) {
            consumed = next;
            if line.of(window.padded).trim_ascii_start().is_empty() {
                block.blank_lines += 1;
                continue;
            }
            match self.add(line, window.padded, block) {
                Ok(()) => block.records.push(line),
                Err(reason) => block.bad_records.push((line, reason)),
            }
        }
        Ok(consumed)
    }
}
