//! What must hold before `run` publishes a version.

use std::fmt;
use std::str::FromStr;

#[derive(clap::Args, Clone)]
pub struct PublishOptions {
    /// Queries that must each give `true`
    #[arg(long, value_name = "SQL")]
    pub checks: Vec<String>,

    /// How far the number of rows may fall below that of the published version
    #[arg(long, value_name = "ROWS|PERCENT%")]
    pub max_drop: Option<Bound>,
}

/// A number of rows, or a share of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bound {
    Rows(u64),
    Percent(f64),
}

impl Bound {
    pub fn allows(self, rows: u64, of: u64) -> bool {
        match self {
            Self::Rows(most) => rows <= most,
            Self::Percent(most) => rows as f64 * 100.0 <= most * of as f64,
        }
    }
}

impl FromStr for Bound {
    type Err = &'static str;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        let bound = match written.trim().strip_suffix('%') {
            Some(share) => share.trim().parse().ok().filter(|share| (0.0..=100.0).contains(share)).map(Self::Percent),
            None => written.trim().parse().ok().map(Self::Rows),
        };
        bound.ok_or("expected a number of rows, such as 1000, or a share, such as \"10%\"")
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rows(rows) => write!(f, "{rows}"),
            Self::Percent(share) => write!(f, "{share}%"),
        }
    }
}
