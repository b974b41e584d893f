//! The flags that say how sources are written.

use chrono_tz::Tz;
use shardmill_formats::{DateOrder, DecimalMark, Format, ReadOptions, TotalsRow};

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "How the sources are written (found by itself where there is no doubt)")]
pub struct Reading {
    /// csv, tsv, json, jsonl, access-log, parquet or arrow
    #[arg(long)]
    format: Option<Format>,

    /// Read each line with a regular expression, whose named groups are the columns
    #[arg(long, value_name = "REGEX", conflicts_with = "format", allow_hyphen_values = true)]
    pattern: Option<String>,

    /// The text's encoding, such as windows-1252 [default: UTF-8, or what a byte-order mark says]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,

    /// The character between cells, or `tab`
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter)]
    delimiter: Option<u8>,

    /// Quote marks are ordinary characters
    #[arg(long)]
    no_quotes: bool,

    /// The first row holds the column names, even if it looks like data
    #[arg(long, conflicts_with = "no_header")]
    header: bool,

    /// The first row is data; columns are named column_1, column_2 and so on
    #[arg(long)]
    no_header: bool,

    /// The number of lines above the header
    #[arg(long, value_name = "N")]
    skip_lines: Option<usize>,

    /// Read cells missing from the end of a row as NULL
    #[arg(long)]
    pad_short_rows: bool,

    /// Whether a last row that looks like a sum is left out or loaded
    #[arg(long, value_name = "skip|keep")]
    totals_row: Option<TotalsRow>,

    /// A value that stands for NULL, such as NA; may be repeated
    #[arg(long = "null", value_name = "WORD", allow_hyphen_values = true)]
    nulls: Vec<String>,

    /// The mark before a number's fraction; the other one separates thousands
    #[arg(long, value_name = "point|comma")]
    decimal_mark: Option<DecimalMark>,

    /// How to read a date such as 03/04/2024
    #[arg(long, value_name = "dmy|mdy")]
    date_order: Option<DateOrder>,

    /// The zone of times that name none, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = parse_zone)]
    timezone: Option<Tz>,
}

fn parse_delimiter(written: &str) -> Result<u8, &'static str> {
    match written.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !matches!(byte, 0 | b'"' | b'\r' | b'\n') => Ok(byte),
        _ => Err("expected one ASCII character other than a quote or a line break, or `tab`"),
    }
}

fn parse_zone(written: &str) -> Result<Tz, &'static str> {
    written.parse().map_err(|_| "expected a name such as Europe/Berlin or America/New_York")
}

impl Reading {
    /// Takes from `other` how values are spelt, which holds for all files from one system whatever their format.
    pub fn inherit_spelling(&mut self, other: &Self) {
        self.decimal_mark = self.decimal_mark.or(other.decimal_mark);
        self.date_order = self.date_order.or(other.date_order);
        self.timezone = self.timezone.or(other.timezone);
        if self.nulls.is_empty() {
            self.nulls.clone_from(&other.nulls);
        }
    }

    pub fn options(self, time_from_name: Option<String>) -> ReadOptions {
        ReadOptions {
            format: self.format,
            pattern: self.pattern,
            encoding: self.encoding,
            delimiter: self.delimiter,
            no_quotes: self.no_quotes,
            header: (self.header || self.no_header).then_some(self.header),
            skip_lines: self.skip_lines,
            pad_short_rows: self.pad_short_rows,
            totals_row: self.totals_row,
            nulls: self.nulls,
            decimal_mark: self.decimal_mark,
            date_order: self.date_order,
            timezone: self.timezone,
            time_from_name,
        }
    }
}
