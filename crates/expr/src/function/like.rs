//! LIKE and SIMILAR TO.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanBuilder};
use arrow::compute::{ilike, like};
use datafusion::common::exec_err;
use datafusion::logical_expr::Operator;

use super::{Call, Definition};
use crate::kernel::{Arguments, Kernel, KernelResult};
use crate::{Operation, Result, Scalar, SqlType, invalid};

pub(super) const FUNCTIONS: &[Definition] = &[
    ("like_escape", |call| bind_translation(call, "like_escape", translate_like_pattern)),
    ("similar_to_escape", |call| bind_translation(call, "similar_to_escape", translate_similar_pattern)),
    ("starts_with", bind_starts_with),
];

/// Both operands are text. The escape character is a backslash.
pub(crate) fn match_like(text: Scalar, pattern: Scalar, is_case_insensitive: bool) -> Result<Scalar> {
    if let Some(pattern) = pattern.as_text() {
        let (mut characters, mut unescaped, mut has_wildcard) = (pattern.chars(), String::new(), false);
        while let Some(character) = characters.next() {
            has_wildcard |= matches!(character, '%' | '_');
            match if character == '\\' { characters.next() } else { Some(character) } {
                Some(character) => unescaped.push(character),
                None => return invalid!("the LIKE pattern '{pattern}' ends with its escape character"),
            }
        }
        if !has_wildcard && !is_case_insensitive {
            return Ok(text.compare_keys(Operator::Eq, Scalar::text(&unescaped)));
        }
    }
    if pattern.as_literal().is_none() && !pattern.collect_column_ids().is_empty() {
        let kernel = Kernel::with_parameter("like", is_case_insensitive, match_varying_patterns);
        return Ok(kernel.call([text, pattern], SqlType::BOOLEAN));
    }
    Ok(Scalar::call(Operation::Like { is_case_insensitive }, vec![text, pattern], SqlType::BOOLEAN))
}

/// Arrow may compile a regular expression whenever the pattern changes, so one batch can take seconds.
fn match_varying_patterns(is_case_insensitive: &bool, arguments: &Arguments) -> KernelResult {
    const PATTERNS_PER_SLICE: usize = 64;
    let (texts, patterns) = (arguments.expand_array(0)?, arguments.expand_array(1)?);
    let (compare, values) = (if *is_case_insensitive { ilike } else { like }, patterns.as_string_view());
    let changes = (0..values.len()).filter(|&row| row == 0 || values.value(row) != values.value(row - 1));
    let bounds: Vec<_> = changes.step_by(PATTERNS_PER_SLICE).chain([values.len()]).collect();
    let mut results = BooleanBuilder::with_capacity(values.len());
    for &[start, end] in bounds.array_windows() {
        arguments.cancellation.check()?;
        results.append_array(&compare(&texts.slice(start, end - start), &patterns.slice(start, end - start))?);
    }
    Ok(Arc::new(results.finish()))
}

fn push_literal(pattern: &mut String, character: char) {
    pattern.extend(matches!(character, '%' | '_' | '\\').then_some('\\').into_iter().chain([character]));
}

/// The LIKE pattern that matches only `text`.
pub(super) fn escape_like(text: &str) -> String {
    let mut pattern = String::new();
    text.chars().for_each(|character| push_literal(&mut pattern, character));
    pattern
}

fn bind_starts_with(call: &Call) -> Result<Scalar> {
    let operands = call.coerce_arguments(&[SqlType::TEXT; 2], &[])?;
    match operands[1].as_text() {
        Some(prefix) => match_like(operands[0].clone(), Scalar::text(&format!("{}%", escape_like(prefix))), false),
        None => call.with_arguments(operands).delegate(),
    }
}

fn bind_translation<F>(call: &Call, name: &'static str, translate: F) -> Result<Scalar>
where
    F: Fn(&str, Option<char>, &mut String) -> KernelResult<()> + Send + Sync + 'static,
{
    let kernel = Kernel::new(name, move |arguments| {
        arguments.write_rows(|row, output| match row.get_text(1) {
            escape if escape.chars().count() > 1 => {
                exec_err!("the ESCAPE string '{escape}' has more than one character")
            }
            escape => translate(row.get_text(0), escape.chars().next(), output),
        })
    });
    Ok(kernel.call(call.coerce_arguments(&[SqlType::TEXT; 2], &[Scalar::text("\\")])?, SqlType::TEXT))
}

/// Rewrites a pattern so that its escape character is a backslash.
fn translate_like_pattern(pattern: &str, escape: Option<char>, output: &mut String) -> KernelResult<()> {
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => match characters.next() {
                Some(escaped) => push_literal(output, escaped),
                None => return exec_err!("the LIKE pattern '{pattern}' ends with its escape character"),
            },
            '%' | '_' => output.push(character),
            _ => push_literal(output, character),
        }
    }
    Ok(())
}

/// Rewrites a pattern of SIMILAR TO as a regular expression. Two escaped double quotes delimit its only group.
fn translate_similar_pattern(pattern: &str, escape: Option<char>, output: &mut String) -> KernelResult<()> {
    let (mut characters, mut is_in_brackets) = (pattern.chars(), false);
    let mut separators = ["){1,1}?(", "){1,1}(?:"].into_iter();
    output.push_str("^(?:");
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => match characters.next() {
                Some('"') if !is_in_brackets => match separators.next() {
                    Some(separator) => output.push_str(separator),
                    None => {
                        return exec_err!("the SIMILAR TO pattern '{pattern}' has more than two escaped double quotes");
                    }
                },
                escaped => output.extend(escaped.into_iter().flat_map(|escaped| ['\\', escaped])),
            },
            '\\' => output.push_str("\\\\"),
            _ if is_in_brackets => {
                is_in_brackets = character != ']' || output.ends_with(['[', ':']) || output.ends_with("[^");
                output.push(character);
            }
            '%' => output.push_str(if separators.len() == 2 && pattern.contains('"') { ".*?" } else { ".*" }),
            '_' => output.push('.'),
            '(' => output.push_str("(?:"),
            '.' | '^' | '$' => output.extend(['\\', character]),
            _ => {
                is_in_brackets = character == '[';
                output.push(character);
            }
        }
    }
    output.push_str(")$");
    Ok(())
}
