//! `to_char` for numbers.

use arrow::datatypes::DataType;
use datafusion::common::{exec_datafusion_err, exec_err};

use super::PatternCache;
use super::time_token::read_quoted_text;
use crate::TypeClass;
use crate::decimal::{Decimal, Rounding, get_precision_and_scale};
use crate::kernel::{Arguments, KernelResult};

/// PostgreSQL prints no more significant digits of a double.
const DOUBLE_DIGITS: usize = 15;

#[derive(Debug, PartialEq, Eq)]
enum Token {
    /// `0` if it is printed even as a leading or trailing zero, and otherwise `9`.
    Digit {
        is_required: bool,
    },
    Point,
    GroupSeparator,
    /// `MI`, `PL` or `SG`: the text for a positive and for a negative number.
    Sign(char, char),
    Literal(String),
}

#[derive(Debug, Default)]
struct NumberPattern {
    tokens: Vec<Token>,
    whole_count: usize,
    fraction_count: usize,
    /// `FM`.
    is_compact: bool,
    /// `S`: `Some(true)` if it precedes the digits.
    leading_sign: Option<bool>,
    /// `PR`.
    has_brackets: bool,
}

pub(super) fn format_numbers(&class: &TypeClass, arguments: &Arguments) -> KernelResult {
    let (data_type, mut patterns) = (arguments.get_type(0), PatternCache::new(arguments, NumberPattern::parse));
    arguments.write_rows(|row, output| {
        let pattern = patterns.read(row)?;
        let mut places = pattern.fraction_count;
        let text = match data_type {
            DataType::Float64 if class == TypeClass::Plain && row.get::<f64>(0).is_finite() => {
                let value: f64 = row.get(0);
                places = places.min(DOUBLE_DIGITS.saturating_sub(format!("{:.0}", value.abs()).len()));
                format!("{value:.places$}")
            }
            _ => {
                let number = match data_type {
                    DataType::Int64 => Some(Decimal { digits: row.get::<i64>(0).into(), scale: 0 }),
                    DataType::Float64 => Decimal::from_shortest_form(row.get(0)),
                    _ => Some(Decimal { digits: row.get(0), scale: get_precision_and_scale(data_type).1 }),
                };
                let number =
                    number.ok_or_else(|| exec_datafusion_err!("to_char of NaN or an infinity is not supported"))?;
                let scale = number.scale.min(places as i32);
                Decimal { digits: number.rescale(scale, Rounding::HalfAwayFromZero).unwrap_or_default(), scale }
                    .to_string()
            }
        };
        pattern.write(&text, places, output);
        Ok(())
    })
}

impl NumberPattern {
    fn parse(text: &str) -> KernelResult<Self> {
        let (mut pattern, mut rest, mut is_zero_padded) = (Self::default(), text, false);
        while let Some(first) = rest.chars().next() {
            let keywords = ["FM", "MI", "PL", "SG", "PR", "RN", "TH", "SP", "EEEE", "S", "D", "G", "L", "V", "B", "C"];
            let keyword = keywords
                .into_iter()
                .find(|keyword| rest.starts_with(keyword) || rest.starts_with(&keyword.to_lowercase()));
            rest = &rest[keyword.map_or(first.len_utf8(), str::len)..];
            let has_point = pattern.tokens.contains(&Token::Point);
            match (keyword, first) {
                (Some("FM"), _) => pattern.is_compact = true,
                (Some("PR"), _) => pattern.has_brackets = true,
                (Some("S"), _) => pattern.leading_sign = Some(pattern.whole_count == 0 && !has_point),
                (Some("MI"), _) => pattern.tokens.push(Token::Sign(' ', '-')),
                (Some("PL"), _) => pattern.tokens.push(Token::Sign('+', ' ')),
                (Some("SG"), _) => pattern.tokens.push(Token::Sign('+', '-')),
                (Some("D"), _) | (_, '.') if has_point => {
                    return exec_err!("the number pattern '{text}' has several decimal points");
                }
                (Some("D"), _) | (_, '.') => pattern.tokens.push(Token::Point),
                (Some("G"), _) | (_, ',') => pattern.tokens.push(Token::GroupSeparator),
                (Some(keyword), _) => return exec_err!("{keyword} in the number pattern '{text}' is not supported"),
                (_, '0' | '9') => {
                    is_zero_padded |= first == '0';
                    *(if has_point { &mut pattern.fraction_count } else { &mut pattern.whole_count }) += 1;
                    pattern
                        .tokens
                        .push(Token::Digit { is_required: if has_point { first == '0' } else { is_zero_padded } });
                }
                (_, '"') => {
                    let (literal, after) = read_quoted_text(rest);
                    pattern.tokens.push(Token::Literal(literal));
                    rest = after;
                }
                _ => pattern.tokens.push(Token::Literal(first.into())),
            }
        }
        Ok(pattern)
    }

    /// The text just before the first digit, and that just after the last.
    fn get_signs(&self, is_negative: bool) -> (&'static str, &'static str) {
        let (sign, blank) = (if is_negative { "-" } else { "+" }, if self.is_compact { "" } else { " " });
        match self.leading_sign {
            Some(true) => (sign, ""),
            Some(false) => ("", sign),
            None if self.has_brackets && is_negative => ("<", ">"),
            None if self.has_brackets => (blank, blank),
            None if self.tokens.iter().any(|token| matches!(token, Token::Sign(_, '-'))) => ("", ""),
            None => (if is_negative { "-" } else { blank }, ""),
        }
    }

    /// `number` is already rounded to `places` digits, of which it may omit trailing zeros.
    fn write(&self, number: &str, places: usize, output: &mut String) {
        let magnitude = number.trim_start_matches('-');
        let (whole, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
        let whole = if whole == "0" && self.fraction_count > 0 && self.whole_count > 0 { "" } else { whole };
        let (is_negative, has_overflow) = (number.starts_with('-'), whole.len() > self.whole_count);
        let (leading_sign, trailing_sign) = self.get_signs(is_negative);
        let required_places =
            self.tokens.iter().rev().filter(|token| matches!(token, Token::Digit { .. })).take(self.fraction_count);
        let required_places = required_places.skip_while(|token| **token != Token::Digit { is_required: true }).count();
        let places = if self.is_compact && !has_overflow {
            fraction.trim_end_matches('0').len().max(required_places).min(places)
        } else {
            places
        };
        // In compact form a zero is not reduced to its point.
        let whole = if whole.is_empty() && places == 0 && self.whole_count > 0 { "0" } else { whole };
        let digits = format!("{whole:>0$}{fraction:0<1$}", self.whole_count, self.fraction_count).into_bytes();
        let last_digit = self.tokens.iter().rposition(|token| matches!(token, Token::Digit { .. } | Token::Point));
        let (mut position, mut has_started, blank) = (0, false, if self.is_compact { "" } else { " " });
        for (index, token) in self.tokens.iter().enumerate() {
            let printed = match token {
                Token::Digit { is_required } => {
                    position += 1;
                    match digits[position - 1] {
                        _ if has_overflow => Some('#'),
                        _ if position > self.whole_count + places => None,
                        b' ' if *is_required => Some('0'),
                        b' ' => {
                            output.push_str(blank);
                            None
                        }
                        digit => Some(digit.into()),
                    }
                }
                Token::Point => Some('.'),
                Token::GroupSeparator => {
                    output.push_str(if has_started { "," } else { blank });
                    None
                }
                Token::Sign(positive, negative) => {
                    output.extend(
                        Some(if is_negative { negative } else { positive })
                            .filter(|sign| **sign != ' ' || !self.is_compact),
                    );
                    None
                }
                Token::Literal(text) => {
                    output.push_str(text);
                    None
                }
            };
            if let Some(character) = printed {
                output.push_str(if std::mem::replace(&mut has_started, true) { "" } else { leading_sign });
                output.push(character);
            }
            output.push_str(if Some(index) == last_digit { trailing_sign } else { "" });
        }
    }
}
