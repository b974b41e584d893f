//! Spans of time as flags, addresses and settings give them.

use std::time::Duration;

/// Adding a span to a clock's time panics on overflow. This is far below that, and beyond any real need.
pub const LONGEST_DURATION: Duration = Duration::from_secs(10_000 * 31_557_600);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected a span such as 500ms, 30s, 90min, 12h or 30d, of at most 10,000 years")]
pub struct NotADuration;

pub fn parse_duration(written: &str) -> Result<Duration, NotADuration> {
    humantime::parse_duration(written).ok().filter(|&span| span <= LONGEST_DURATION).ok_or(NotADuration)
}
