//! Parsers for single values. Each refuses whatever it could not give back unchanged.

pub(crate) mod number;
pub(crate) mod time;

/// `lenient` is for a column declared boolean, where `1` and `no` can mean nothing else.
pub(crate) fn boolean(cell: &[u8], lenient: bool) -> Option<bool> {
    let is_any = |words: &[&str]| words.iter().any(|word| cell.eq_ignore_ascii_case(word.as_bytes()));
    match cell {
        b"true" => Some(true),
        b"false" => Some(false),
        _ if is_any(&["true"]) || (lenient && is_any(&["t", "yes", "y", "1"])) => Some(true),
        _ if is_any(&["false"]) || (lenient && is_any(&["f", "no", "n", "0"])) => Some(false),
        _ => None,
    }
}
