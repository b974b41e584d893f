//! What a user may say about how sources are written.

use std::fmt;
use std::str::FromStr;

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

/// How to read sources. Whatever is left unset follows from the source itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReadOptions {
    pub format: Option<Format>,
    /// A regular expression whose named groups are the columns of each line.
    pub pattern: Option<String>,
    /// A label such as `windows-1252`. A byte-order mark overrides it.
    pub encoding: Option<String>,
    pub delimiter: Option<u8>,
    /// Quote marks are ordinary characters.
    pub no_quotes: bool,
    pub header: Option<bool>,
    /// Lines above the header.
    pub skip_lines: Option<usize>,
    /// Cells missing from the end of a row are NULL.
    pub pad_short_rows: bool,
    pub totals_row: Option<TotalsRow>,
    /// Cells that stand for NULL, besides the empty one.
    pub nulls: Vec<String>,
    pub decimal_mark: Option<DecimalMark>,
    pub date_order: Option<DateOrder>,
    /// The zone of times that name none. The default is UTC.
    #[serde(with = "zone_name")]
    pub timezone: Option<Tz>,
    /// Adds a column of this name, which holds the date in each source's name.
    pub time_from_name: Option<String>,
}

mod zone_name {
    use super::Tz;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    pub fn serialize<S: Serializer>(zone: &Option<Tz>, serializer: S) -> Result<S::Ok, S::Error> {
        zone.map(Tz::name).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Tz>, D::Error> {
        Option::<String>::deserialize(deserializer)?.map(|name| name.parse().map_err(de::Error::custom)).transpose()
    }
}

/// A word that is none of an option's values.
#[derive(Debug, thiserror::Error)]
#[error("use one of: {}", .0.join(" "))]
pub struct UnknownChoice(Vec<&'static str>);

/// Declares an enum whose values are written as fixed words.
macro_rules! choices {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal),+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $name {
            $(#[serde(rename = $word)] $variant),+
        }

        impl FromStr for $name {
            type Err = UnknownChoice;

            fn from_str(word: &str) -> Result<Self, UnknownChoice> {
                match word.to_ascii_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(UnknownChoice(vec![$($word),+])),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => $word),+ })
            }
        }
    };
}

choices! {
    /// A kind of source. `Json` and `JsonLines` both take lines, an array or a series of documents.
    Format {
        Csv = "csv", Tsv = "tsv", Json = "json", JsonLines = "jsonl",
        AccessLog = "access-log", Parquet = "parquet", Arrow = "arrow"
    }
}

choices! {
    /// What a change does to the row with its key.
    Action { Merge = "merge", Replace = "replace", Add = "add", Delete = "delete" }
}

choices! {
    /// What to do with a last row that looks like the sum of the others.
    TotalsRow { Skip = "skip", Keep = "keep" }
}

choices! {
    /// The mark before a number's fraction. The other one separates thousands.
    DecimalMark { Point = "point", Comma = "comma" }
}

choices! {
    /// How to read a date such as 03/04/2024.
    DateOrder { DayFirst = "dmy", MonthFirst = "mdy" }
}
