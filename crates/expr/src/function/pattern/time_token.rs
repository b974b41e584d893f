//! The parts of a date and time pattern such as `FMDay, DD Mon YYYY`.

use datafusion::common::exec_err;

use crate::kernel::KernelResult;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    /// The last digits of the year; four is all of them.
    Year(u8),
    IsoYear(u8),
    Century,
    Quarter,
    Month,
    MonthName {
        is_short: bool,
    },
    RomanMonth,
    WeekOfYear,
    IsoWeek,
    WeekOfMonth,
    DayOfYear,
    IsoDayOfYear,
    Day,
    DayOfWeek,
    IsoDayOfWeek,
    DayName {
        is_short: bool,
    },
    JulianDay,
    Hour24,
    Hour12,
    Meridiem {
        has_periods: bool,
    },
    Minute,
    Second,
    SecondOfDay,
    /// This many fractional digits of a second.
    Fraction(u8),
    Era,
    ZoneName,
    ZoneHours,
    ZoneMinutes,
    ZoneOffset,
}

/// A keyword comes before those that are prefixes of it. The number is its usual count of digits.
#[rustfmt::skip]
const KEYWORDS: &[(&str, Field, usize)] = &[
    ("YYYY", Field::Year(4), 4), ("YYY", Field::Year(3), 3), ("YY", Field::Year(2), 2), ("Y", Field::Year(1), 1),
    ("IYYY", Field::IsoYear(4), 4), ("IYY", Field::IsoYear(3), 3), ("IY", Field::IsoYear(2), 2),
    ("IW", Field::IsoWeek, 2), ("IDDD", Field::IsoDayOfYear, 3), ("ID", Field::IsoDayOfWeek, 1),
    ("I", Field::IsoYear(1), 1), ("CC", Field::Century, 2), ("Q", Field::Quarter, 1), ("J", Field::JulianDay, 7),
    ("MONTH", Field::MonthName { is_short: false }, 0), ("MON", Field::MonthName { is_short: true }, 0),
    ("MM", Field::Month, 2), ("RM", Field::RomanMonth, 0), ("WW", Field::WeekOfYear, 2), ("W", Field::WeekOfMonth, 1),
    ("DAY", Field::DayName { is_short: false }, 0), ("DY", Field::DayName { is_short: true }, 0),
    ("DDD", Field::DayOfYear, 3), ("DD", Field::Day, 2), ("D", Field::DayOfWeek, 1),
    ("HH24", Field::Hour24, 2), ("HH12", Field::Hour12, 2), ("HH", Field::Hour12, 2), ("MI", Field::Minute, 2),
    ("AM", Field::Meridiem { has_periods: false }, 0), ("PM", Field::Meridiem { has_periods: false }, 0),
    ("A.M.", Field::Meridiem { has_periods: true }, 0), ("P.M.", Field::Meridiem { has_periods: true }, 0),
    ("SSSSS", Field::SecondOfDay, 1), ("SSSS", Field::SecondOfDay, 1), ("SS", Field::Second, 2),
    ("MS", Field::Fraction(3), 3), ("US", Field::Fraction(6), 6), ("FF1", Field::Fraction(1), 1),
    ("FF2", Field::Fraction(2), 2), ("FF3", Field::Fraction(3), 3), ("FF4", Field::Fraction(4), 4),
    ("FF5", Field::Fraction(5), 5), ("FF6", Field::Fraction(6), 6), ("AD", Field::Era, 0), ("BC", Field::Era, 0),
    ("TZH", Field::ZoneHours, 2), ("TZM", Field::ZoneMinutes, 2), ("TZ", Field::ZoneName, 0),
    ("OF", Field::ZoneOffset, 0),
];
const UNSUPPORTED_KEYWORDS: [&str; 4] = ["Y,YYY", "A.D.", "B.C.", "FX"];

#[derive(Debug)]
pub(super) struct FieldToken {
    pub field: Field,
    /// As the pattern has it, which decides the letter case of a name.
    pub keyword: String,
    pub digit_count: usize,
    /// False after `FM` or `TM`.
    pub is_padded: bool,
    /// `TH` or `th`.
    pub ordinal_suffix: Option<&'static str>,
}

#[derive(Debug)]
pub(super) enum Token {
    Field(FieldToken),
    Literal(char),
}

/// Whether `text` starts with `keyword` in upper or lower case or, if `allows_capitalized`, with one capital.
fn starts_with_keyword(text: &str, keyword: &str, allows_capitalized: bool) -> bool {
    text.get(..keyword.len())
        .filter(|start| start.eq_ignore_ascii_case(keyword))
        .is_some_and(|start| start == keyword || !start[usize::from(allows_capitalized)..].contains(char::is_uppercase))
}

/// The text up to the closing double quote, and what follows that.
pub(super) fn read_quoted_text(pattern: &str) -> (String, &str) {
    let (mut characters, mut text) = (pattern.chars(), String::new());
    while let Some(character) = characters.next().filter(|character| *character != '"') {
        text.extend(if character == '\\' { characters.next() } else { Some(character) });
    }
    (text, characters.as_str())
}

pub(super) fn split_pattern(pattern: &str) -> KernelResult<Vec<Token>> {
    if pattern.contains('%') {
        return exec_err!("a strftime pattern such as '{pattern}' is supported only as a constant");
    }
    let (mut tokens, mut rest, mut prefix) = (Vec::new(), pattern, None);
    while let Some(first) = rest.chars().next() {
        if let Some(keyword) = UNSUPPORTED_KEYWORDS.iter().find(|keyword| starts_with_keyword(rest, keyword, false)) {
            return exec_err!("{keyword} in the pattern '{pattern}' is not supported");
        }
        if let Some(modifier) = ["FM", "TM"].into_iter().find(|modifier| starts_with_keyword(rest, modifier, false)) {
            (prefix, rest) = (Some(modifier), &rest[2..]);
            continue;
        }
        let is_name = |field| matches!(field, Field::MonthName { .. } | Field::DayName { .. });
        if let Some(&(keyword, field, digit_count)) =
            KEYWORDS.iter().find(|(keyword, field, _)| starts_with_keyword(rest, keyword, is_name(*field)))
        {
            let (keyword, after) = rest.split_at(keyword.len());
            let ordinal_suffix = ["TH", "th"].into_iter().find(|suffix| after.starts_with(suffix));
            let is_padded = prefix.is_none_or(|prefix| prefix == "TM" && !is_name(field));
            tokens.push(Token::Field(FieldToken {
                field,
                keyword: keyword.to_owned(),
                digit_count,
                is_padded,
                ordinal_suffix,
            }));
            rest = &after[ordinal_suffix.map_or(0, str::len)..];
        } else if first == '"' {
            let (text, after) = read_quoted_text(&rest[1..]);
            tokens.extend(text.chars().map(Token::Literal));
            rest = after;
        } else {
            let is_escaped_quote = rest.starts_with("\\\"");
            tokens.push(Token::Literal(if is_escaped_quote { '"' } else { first }));
            rest = &rest[first.len_utf8() + usize::from(is_escaped_quote)..];
        }
        prefix = None;
    }
    Ok(tokens)
}
