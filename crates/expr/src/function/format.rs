//! `format` and the quoting functions.

use std::borrow::Cow;

use datafusion::common::{exec_datafusion_err, exec_err};

use super::text::print_value;
use super::{Call, Definition};
use crate::kernel::{Kernel, KernelResult, Row, append_text, check_value_size};
use crate::{Result, Scalar, SqlType};

pub(super) const FUNCTIONS: &[Definition] =
    &[("format", bind_format), ("quote_ident quote_literal quote_nullable", bind_quote)];

/// The keywords that PostgreSQL does not accept as names in every position.
const RESERVED_WORDS: &str = "\
    all analyse analyze and any array as asc asymmetric authorization between bigint binary bit boolean both case \
    cast char character check coalesce collate collation column concurrently constraint create cross current_catalog \
    current_date current_role current_schema current_time current_timestamp current_user dec decimal default \
    deferrable desc distinct do else end except exists extract false fetch float for foreign freeze from full grant \
    greatest group grouping having ilike in initially inner inout int integer intersect interval into is isnull join \
    json lateral leading least left like limit localtime localtimestamp national natural nchar none normalize not \
    notnull null nullif numeric offset on only or order out outer overlaps overlay placing position precision \
    primary real references returning right row select session_user setof similar smallint some substring symmetric \
    system_user table tablesample then time timestamp to trailing treat trim true union unique user using values \
    varchar variadic verbose when where window with";

/// A name as an identifier, in quotes only if it needs them.
pub fn quote_identifier(name: &str) -> Cow<'_, str> {
    let is_plain = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && !RESERVED_WORDS.split(' ').any(|word| word == name);
    if is_plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")).into() }
}

fn quote_literal(text: Option<&str>) -> Cow<'_, str> {
    text.map_or("NULL".into(), |text| {
        let prefix = if text.contains('\\') { "E" } else { "" };
        format!("{prefix}'{}'", text.replace('\'', "''").replace('\\', "\\\\")).into()
    })
}

fn bind_quote(call: &Call) -> Result<Scalar> {
    let [value] = call.get_arguments()?;
    let kernel = match call.name {
        "quote_ident" => Kernel::new("quote_ident", |arguments| {
            arguments.write_rows(|row, output| append_text(output, &quote_identifier(row.get_text(0))))
        }),
        _ => Kernel::new("quote_literal", |arguments| {
            arguments.write_rows(|row, output| append_text(output, &quote_literal(row.get_optional_text(0))))
        }),
    };
    let text = call.context.convert(value, &SqlType::TEXT)?;
    Ok(kernel.set_strict_count((call.name != "quote_nullable").into()).call([text], SqlType::TEXT))
}

fn bind_format(call: &Call) -> Result<Scalar> {
    let (template, values) = call.arguments.split_first().ok_or_else(|| call.report_mismatch())?;
    let mut operands = vec![call.coerce_argument(template, &SqlType::TEXT)?];
    operands.extend(values.iter().map(print_value));
    let kernel = Kernel::new("format", |arguments| {
        arguments.write_rows(|row, output| {
            Formatter { row, argument_count: arguments.count(), rest: row.get_text(0), last_position: 0 }.write(output)
        })
    });
    Ok(kernel.set_strict_count(1).call(operands, SqlType::TEXT))
}

/// Expands specifiers of the form `%[position$][-][width]type`.
struct Formatter<'a> {
    row: Row<'a>,
    argument_count: usize,
    rest: &'a str,
    last_position: usize,
}

impl<'a> Formatter<'a> {
    fn write(mut self, output: &mut String) -> KernelResult<()> {
        while let Some((literal, rest)) = self.rest.split_once('%') {
            append_text(output, literal)?;
            self.rest = rest;
            if self.consume('%') { output.push('%') } else { self.write_specifier(output)? }
        }
        append_text(output, self.rest)
    }

    fn consume(&mut self, expected: char) -> bool {
        self.rest.strip_prefix(expected).map(|rest| self.rest = rest).is_some()
    }

    /// Reads digits, if `suffix` follows them.
    fn read_number(&mut self, suffix: &str) -> Option<usize> {
        let after_digits = self.rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let number = self.rest[..self.rest.len() - after_digits.len()].parse().ok()?;
        self.rest = after_digits.strip_prefix(suffix)?;
        Some(number)
    }

    fn read_argument(&mut self, position: Option<usize>) -> KernelResult<Option<&'a str>> {
        self.last_position = position.unwrap_or(self.last_position + 1);
        if !(1..self.argument_count).contains(&self.last_position) {
            return exec_err!("format has too few arguments: its template refers to argument {}", self.last_position);
        }
        Ok(self.row.get_optional_text(self.last_position))
    }

    fn write_specifier(&mut self, output: &mut String) -> KernelResult<()> {
        let position = self.read_number("$");
        let mut is_left_aligned = self.consume('-');
        let width = if self.consume('*') {
            let width_position = self.read_number("$");
            let text = self.read_argument(width_position)?.unwrap_or("0");
            let width: isize =
                text.parse().map_err(|_| exec_datafusion_err!("the width '{text}' in format is not an integer"))?;
            is_left_aligned |= width < 0;
            width.unsigned_abs()
        } else {
            self.read_number("").unwrap_or(0)
        };
        let text = match ['s', 'I', 'L'].into_iter().find(|letter| self.consume(*letter)) {
            Some('s') => self.read_argument(position)?.unwrap_or_default().into(),
            Some('L') => quote_literal(self.read_argument(position)?),
            Some(_) => quote_identifier(
                self.read_argument(position)?
                    .ok_or_else(|| exec_datafusion_err!("format cannot print NULL as an identifier"))?,
            ),
            None => {
                return exec_err!("format has only the specifiers %s, %I, %L and %%; use to_char to format a number");
            }
        };
        let padding = width.saturating_sub(text.chars().count());
        check_value_size(padding.saturating_add(output.len() + text.len()))?;
        let spaces = " ".repeat(padding);
        output.extend(if is_left_aligned { [&*text, &spaces] } else { [&spaces, &*text] });
        Ok(())
    }
}
