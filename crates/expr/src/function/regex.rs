//! Functions and operators on regular expressions.

use std::ops::Range;
use std::rc::Rc;

use arrow::datatypes::DataType;
use datafusion::common::exec_err;
use regex_automata::util::captures::Captures;

use super::like::{escape_like, match_like};
use super::regex_syntax::Pattern;
use super::text::{check_replacement_count, find_character_offset};
use super::{Call, Definition};
use crate::kernel::{Arguments, Kernel, KernelResult, Row, append_text};
use crate::{Result, Scalar, SqlType};

const TEXT: SqlType = SqlType::TEXT;
const BIGINT: SqlType = SqlType::BIGINT;

pub(super) const FUNCTIONS: &[Definition] = &[
    ("regexp_like", bind_like),
    ("regexp_replace", bind_replace),
    ("regexp_match", |call| {
        Ok(Kernel::new("regexp_match", match_groups).call(coerce_with_flags(call)?, TEXT.to_list()))
    }),
    ("regexp_split_to_array", |call| {
        Ok(Kernel::new("regexp_split_to_array", split).call(coerce_with_flags(call)?, TEXT.to_list()))
    }),
    ("regexp_count", bind_count),
    ("regexp_substr", bind_substr),
    ("regexp_instr", bind_instr),
];

/// Supplies the compiled pattern of each row. The pattern is the second argument.
struct PatternReader {
    flags_position: usize,
    is_constant: bool,
    last: Option<Rc<Pattern>>,
}

impl PatternReader {
    fn new(arguments: &Arguments, flags_position: usize) -> Self {
        let is_constant = [1, flags_position].iter().all(|&position| arguments.get_array(position).len() == 1);
        Self { flags_position, is_constant, last: None }
    }

    fn read(&mut self, row: Row) -> KernelResult<&Pattern> {
        let pattern = match self.last.take().filter(|_| self.is_constant) {
            Some(pattern) => pattern,
            None => Pattern::compile_cached(row.get_text(1), row.get_text(self.flags_position))?,
        };
        Ok(self.last.insert(pattern))
    }
}

fn coerce_with_flags(call: &Call) -> Result<Vec<Scalar>> {
    call.coerce_arguments(&[TEXT; 3], &[Scalar::text("")])
}

fn test_match(operands: Vec<Scalar>) -> Scalar {
    let kernel = Kernel::new("regexp_like", |arguments| {
        let mut patterns = PatternReader::new(arguments, 2);
        arguments.test_rows(|row| Ok(patterns.read(row)?.is_match(row.get_text(0))))
    });
    kernel.call(operands, SqlType::BOOLEAN)
}

/// The operators `~` and `~*` on text.
pub(crate) fn match_regex(text: Scalar, pattern: Scalar, is_case_insensitive: bool) -> Result<Scalar> {
    let flags = if is_case_insensitive { "i" } else { "" };
    if let Some(pattern) = pattern.as_text() {
        if let Some(like_pattern) = convert_to_like(pattern) {
            return match_like(text, Scalar::text(&like_pattern), is_case_insensitive);
        }
        Pattern::compile_cached(pattern, flags)?;
    }
    Ok(test_match(vec![text, pattern, Scalar::text(flags)]))
}

/// The equivalent LIKE pattern, which the shards can search for, if there are only anchors, dots and literal text.
fn convert_to_like(pattern: &str) -> Option<String> {
    let whole = pattern.strip_prefix("^(?:").and_then(|rest| rest.strip_suffix(")$"));
    let (mut rest, mut like_pattern) = match whole.or_else(|| pattern.strip_prefix('^')) {
        Some(rest) => (rest, String::new()),
        None => (pattern, "%".to_owned()),
    };
    loop {
        let mut characters = rest.chars();
        match characters.next() {
            None if whole.is_some() || like_pattern.ends_with('%') && !like_pattern.ends_with("\\%") => {
                return Some(like_pattern);
            }
            None => return Some(like_pattern + "%"),
            Some('$') if rest.len() == 1 => return Some(like_pattern),
            Some('.') if rest.starts_with(".*") => like_pattern.extend(characters.next().map(|_| '%')),
            Some('.') => like_pattern.push('_'),
            Some('\\') => {
                like_pattern += &escape_like(&characters.next().filter(char::is_ascii_punctuation)?.to_string())
            }
            Some(character) if "^$*+?()[]{}|".contains(character) => return None,
            Some(character) => like_pattern += &escape_like(&character.to_string()),
        }
        rest = characters.as_str();
    }
}

fn bind_like(call: &Call) -> Result<Scalar> {
    let operands = coerce_with_flags(call)?;
    match operands[2].as_text() {
        Some(flags @ ("" | "i")) => match_regex(operands[0].clone(), operands[1].clone(), flags == "i"),
        _ => Ok(test_match(operands)),
    }
}

/// The byte offset of the start position in the argument at `position`. It is past the end if the text is too short.
fn read_start(row: Row, position: usize) -> KernelResult<usize> {
    let text = row.get_text(0);
    match row.get::<i64>(position) {
        start @ ..1 => exec_err!("the start position of a regular expression search must be positive, not {start}"),
        1 => Ok(0),
        start => {
            Ok(find_character_offset(text, start as usize - 1) + usize::from(start as usize - 1 > text.chars().count()))
        }
    }
}

/// The forms are `(text, pattern, replacement [, flags])` and `(text, pattern, replacement, start [, n [, flags]])`.
fn bind_replace(call: &Call) -> Result<Scalar> {
    // With this occurrence, the flags decide between the first match and all.
    let (first_position, unspecified) = (Scalar::literal(1i64), Scalar::literal(-1i64));
    let mut arguments = call.arguments.clone();
    if arguments.len() == 4 && *arguments[3].arrow_type() != DataType::Int64 {
        arguments.splice(3..3, [first_position.clone(), unspecified.clone()]);
    }
    let defaults = [first_position, unspecified, Scalar::text("")];
    let operands =
        call.with_arguments(arguments).coerce_arguments(&[TEXT, TEXT, TEXT, BIGINT, BIGINT, TEXT], &defaults);
    Ok(Kernel::new("regexp_replace", replace).call(operands.map_err(|_| call.report_mismatch())?, TEXT))
}

fn replace(arguments: &Arguments) -> KernelResult {
    let mut patterns = PatternReader::new(arguments, 5);
    arguments.write_rows(|row, output| {
        let (text, pattern, replacement) = (row.get_text(0), patterns.read(row)?, row.get_text(2));
        let occurrence = match row.get::<i64>(4) {
            ..0 => usize::from(!pattern.is_global),
            occurrence => occurrence as usize,
        };
        let (mut end, mut match_count) = (0, 0);
        pattern.visit_matches(text, read_start(row, 3)?, replacement.contains('\\'), |captures| {
            check_replacement_count(match_count)?;
            match_count += 1;
            if let Some(found) = captures.get_match().filter(|_| match_count >= occurrence) {
                output.push_str(&text[end..found.start()]);
                expand_replacement(replacement, text, captures, output)?;
                end = found.end();
            }
            Ok(match_count != occurrence)
        })?;
        append_text(output, &text[end..])
    })
}

fn expand_replacement(mut replacement: &str, text: &str, captures: &Captures, output: &mut String) -> KernelResult<()> {
    while let Some((literal, rest)) = replacement.split_once('\\') {
        let get_group = |group: u8| captures.get_group(group.into()).map_or("", |span| &text[span]);
        let (expansion, length) = match rest.bytes().next() {
            Some(digit @ b'1'..=b'9') => (get_group(digit - b'0'), 1),
            Some(b'&') => (get_group(0), 1),
            next => ("\\", usize::from(next == Some(b'\\'))),
        };
        output.push_str(literal);
        append_text(output, expansion)?;
        replacement = &rest[length..];
    }
    append_text(output, replacement)
}

fn match_groups(arguments: &Arguments) -> KernelResult {
    let mut patterns = PatternReader::new(arguments, 2);
    arguments.write_text_lists(|row, append| {
        let (text, pattern, mut is_match) = (row.get_text(0), patterns.read(row)?, false);
        if pattern.is_global {
            return exec_err!("regexp_match does not take the flag 'g'");
        }
        pattern.visit_matches(text, 0, true, |captures| {
            is_match = true;
            let mut groups = pattern.count_groups().min(1)..=pattern.count_groups();
            groups.try_for_each(|group| append(captures.get_group(group).map(|span| &text[span]))).map(|()| false)
        })?;
        Ok(is_match)
    })
}

fn split(arguments: &Arguments) -> KernelResult {
    let mut patterns = PatternReader::new(arguments, 2);
    arguments.write_text_lists(|row, append| {
        let (text, mut end) = (row.get_text(0), 0);
        patterns.read(row)?.visit_matches(text, 0, false, |captures| {
            // An empty match at either end of the text, or right after another match, separates nothing.
            if let Some(found) = captures.get_match().filter(|found| found.start() < text.len() && found.end() > end) {
                append(Some(&text[end..found.start()]))?;
                end = found.end();
            }
            Ok(true)
        })?;
        append(Some(&text[end..])).map(|()| true)
    })
}

fn bind_count(call: &Call) -> Result<Scalar> {
    let kernel = Kernel::new("regexp_count", |arguments| {
        let mut patterns = PatternReader::new(arguments, 3);
        arguments.map_rows(|row| {
            let mut match_count = 0i64;
            patterns.read(row)?.visit_matches(row.get_text(0), read_start(row, 2)?, false, |_| {
                match_count += 1;
                Ok(true)
            })?;
            Ok(match_count)
        })
    });
    Ok(kernel
        .call(call.coerce_arguments(&[TEXT, TEXT, BIGINT, TEXT], &[Scalar::literal(1i64), Scalar::text("")])?, BIGINT))
}

/// The bytes of one group of one match. The third and fourth arguments are the start position and the occurrence.
fn find_occurrence(row: Row, pattern: &Pattern, group: i64) -> KernelResult<Option<Range<usize>>> {
    let (mut remaining_count, mut range) = (row.get::<i64>(3), None);
    if remaining_count < 1 || group < 0 {
        return exec_err!(
            "the occurrence of a regular expression must be positive, and its group must not be negative"
        );
    }
    // The first group of a pattern that has none is the whole match.
    let group = if group == 1 && pattern.count_groups() == 0 { 0 } else { group as usize };
    pattern.visit_matches(row.get_text(0), read_start(row, 2)?, group > 0, |captures| {
        remaining_count -= 1;
        range = captures.get_group(group).map(|span| span.range()).filter(|_| remaining_count == 0);
        Ok(remaining_count > 0)
    })?;
    Ok(range)
}

fn bind_substr(call: &Call) -> Result<Scalar> {
    let kernel = Kernel::new("regexp_substr", |arguments| {
        let mut patterns = PatternReader::new(arguments, 4);
        arguments.write_optional_rows(&mut |row, output| {
            Ok(find_occurrence(row, patterns.read(row)?, row.get(5))?
                .map(|range| output.push_str(&row.get_text(0)[range]))
                .is_some())
        })
    });
    let defaults = [Scalar::literal(1i64), Scalar::literal(1i64), Scalar::text(""), Scalar::literal(0i64)];
    Ok(kernel.call(call.coerce_arguments(&[TEXT, TEXT, BIGINT, BIGINT, TEXT, BIGINT], &defaults)?, TEXT))
}

fn bind_instr(call: &Call) -> Result<Scalar> {
    let kernel = Kernel::new("regexp_instr", |arguments| {
        let mut patterns = PatternReader::new(arguments, 5);
        arguments.map_rows(|row| {
            let range = find_occurrence(row, patterns.read(row)?, row.get(6))?;
            let offset = range.map(|range| if row.get::<i64>(4) == 0 { range.start } else { range.end });
            Ok(offset.map_or(0, |offset| row.get_text(0)[..offset].chars().count() as i64 + 1))
        })
    });
    let [zero, one] = [0i64, 1].map(Scalar::literal);
    let defaults = [one.clone(), one, zero.clone(), Scalar::text(""), zero];
    Ok(kernel.call(call.coerce_arguments(&[TEXT, TEXT, BIGINT, BIGINT, BIGINT, TEXT, BIGINT], &defaults)?, BIGINT))
}

/// `substring(text from regex)`, and `substring(text from similar_pattern for escape)`.
pub(super) fn bind_pattern_substring(call: &Call) -> Result<Scalar> {
    let pattern = match &call.arguments[1..] {
        [pattern] => pattern.clone(),
        pattern_and_escape => call.context.call_function("similar_to_escape", pattern_and_escape.to_vec())?,
    };
    let one = Scalar::literal(1i64);
    bind_substr(&call.with_arguments([
        call.arguments[0].clone(),
        pattern,
        one.clone(),
        one.clone(),
        Scalar::text(""),
        one,
    ]))
}
