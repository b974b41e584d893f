//! Lets a time stop at the minute, as in `2026-01-31 09:30`. Arrow's parser needs seconds.

use chrono::NaiveDateTime;

/// `written` with seconds, if it is a date and a time without them; a zone may follow.
pub fn with_seconds(written: &str) -> Option<String> {
    let (minutes, zone) = written.split_at_checked("2026-01-31 09:30".len())?;
    let is_time = NaiveDateTime::parse_from_str(&minutes.replace('T', " "), "%F %R").is_ok();
    (is_time && !zone.starts_with(|next: char| next == ':' || next.is_ascii_digit()))
        .then(|| format!("{minutes}:00{zone}"))
}
