//! One row of CSV, in either of the styles that Imhotep's converter takes.
//!
//! A row is read by RFC 4180, where a backslash is just a character. Only if that breaks, or gives too many cells, is
//! it read loosely: then `\"` and `\\` are escapes in a quoted cell, and quotes may stand in pairs within a cell.

use memchr::{memchr, memchr2, memchr3};

pub enum Stop {
    /// The text ends inside quotes.
    Unclosed,
    Broken,
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Strict,
    Loose,
}

pub fn after_line_break(text: &[u8]) -> Option<&[u8]> {
    text[text.iter().take_while(|&&byte| byte == b'\r').count()..].strip_prefix(b"\n")
}

/// Appends each cell's value and one more byte to `values`, and returns what follows the row. `text` ends with an LF.
pub fn read_row<'a>(
    text: &'a [u8],
    columns: Option<usize>,
    is_last: bool,
    values: &mut Vec<u8>,
    starts: &mut Vec<u32>,
) -> Result<&'a [u8], Stop> {
    let (bytes, cells) = (values.len(), starts.len());
    let mut read = |style| {
        values.truncate(bytes);
        starts.truncate(cells);
        let rest = read_cells(text, style, values, starts)?;
        let surplus = columns.and_then(|columns| starts.get(cells + columns..)).unwrap_or_default();
        Ok((rest, surplus.first().is_none_or(|&start| values.len() - start as usize == surplus.len())))
    };
    match read(Style::Strict) {
        Ok((rest, true)) => Ok(rest),
        Err(Stop::Unclosed) if !is_last => Err(Stop::Unclosed),
        _ => match read(Style::Loose) {
            Ok((rest, true)) => Ok(rest),
            Err(Stop::Unclosed) if !is_last => Err(Stop::Unclosed),
            _ => read(Style::Strict).map(|(rest, _)| rest),
        },
    }
}

fn read_cells<'a>(
    mut text: &'a [u8],
    style: Style,
    values: &mut Vec<u8>,
    starts: &mut Vec<u32>,
) -> Result<&'a [u8], Stop> {
    loop {
        starts.push(values.len() as u32);
        text = match text.strip_prefix(b"\"") {
            Some(inner) => quoted(inner, style, values)?,
            None => bare(text, style, values)?,
        };
        values.push(b',');
        match text.strip_prefix(b",") {
            Some(rest) => text = rest,
            None => return after_line_break(text).ok_or(Stop::Broken),
        }
    }
}

fn bare<'a>(text: &'a [u8], style: Style, values: &mut Vec<u8>) -> Result<&'a [u8], Stop> {
    let mut is_quoted = false;
    let ends = |&byte: &u8| {
        is_quoted ^= byte == b'"';
        byte == b'\n' || (byte == b',' && !is_quoted)
    };
    let end = if style == Style::Strict { memchr2(b',', b'\n', text) } else { text.iter().position(ends) };
    let (mut cell, rest) = text.split_at(end.filter(|_| !is_quoted).ok_or(Stop::Broken)?);
    while let ([before @ .., b'\r'], [b'\n', ..]) = (cell, rest) {
        cell = before;
    }
    values.extend_from_slice(cell);
    Ok(rest)
}

fn quoted<'a>(mut text: &'a [u8], style: Style, values: &mut Vec<u8>) -> Result<&'a [u8], Stop> {
    let mut is_in_pair = false;
    loop {
        let found = if style == Style::Strict { memchr(b'"', text) } else { memchr3(b'"', b'\\', b'\n', text) };
        let (plain, marked) = text.split_at(found.ok_or(Stop::Unclosed)?);
        values.extend_from_slice(plain);
        let kept;
        (kept, text) = match marked {
            // Bare quotes that span lines are more likely the rows after a quote that was never closed.
            [b'\n', ..] if is_in_pair => return Err(Stop::Broken),
            [b'"', rest @ ..] if is_in_pair => {
                is_in_pair = false;
                (b'"', rest)
            }
            [b'\\', escaped @ (b'"' | b'\\'), rest @ ..] | [b'"', escaped @ b'"', rest @ ..] => (*escaped, rest),
            [b'"', rest @ ..] if rest.starts_with(b",") || after_line_break(rest).is_some() => return Ok(rest),
            [b'"', rest @ ..] if style == Style::Loose && !matches!(values.last(), Some(b',' | b'\n')) => {
                is_in_pair = true;
                (b'"', rest)
            }
            [b'"', ..] | [] => return Err(Stop::Broken),
            [other, rest @ ..] => (*other, rest),
        };
        values.push(kept);
    }
}
