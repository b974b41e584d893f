//! The names that `--format` takes for output.

use std::io::Write;

use anyhow::Result;
use shardmill_formats::output::{OutputFormat, write_batches};
use shardmill_sql::Rows;

/// For results on stdout.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum TextFormat {
    #[default]
    Table,
    Csv,
    Tsv,
    Json,
    Jsonl,
}

/// For files.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum FileFormat {
    Parquet,
    Csv,
    Tsv,
    #[value(alias = "ndjson")]
    Jsonl,
    #[value(alias = "feather", alias = "ipc")]
    Arrow,
    /// A folder of Imhotep shards
    Flamdex,
    /// A folder of Imhotep shards, each packed
    Sqar,
}

/// For output that is read or saved.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum AnyFormat {
    Table,
    Csv,
    Tsv,
    Json,
    Jsonl,
    Parquet,
    Arrow,
}

const CSV: OutputFormat = OutputFormat::Delimited { separator: b',', for_spreadsheet: false };
const TSV: OutputFormat = OutputFormat::Delimited { separator: b'\t', for_spreadsheet: false };

impl From<TextFormat> for OutputFormat {
    fn from(format: TextFormat) -> Self {
        match format {
            TextFormat::Table => Self::Table,
            TextFormat::Csv => CSV,
            TextFormat::Tsv => TSV,
            TextFormat::Json => Self::Json,
            TextFormat::Jsonl => Self::JsonLines,
        }
    }
}

impl FileFormat {
    /// `None` for shards, which are no stream of rows.
    pub fn stream(self) -> Option<OutputFormat> {
        Some(match self {
            Self::Parquet => OutputFormat::Parquet,
            Self::Csv => CSV,
            Self::Tsv => TSV,
            Self::Jsonl => OutputFormat::JsonLines,
            Self::Arrow => OutputFormat::Arrow,
            Self::Flamdex | Self::Sqar => return None,
        })
    }
}

impl From<AnyFormat> for OutputFormat {
    fn from(format: AnyFormat) -> Self {
        match format {
            AnyFormat::Table => Self::Table,
            AnyFormat::Csv => CSV,
            AnyFormat::Tsv => TSV,
            AnyFormat::Json => Self::Json,
            AnyFormat::Jsonl => Self::JsonLines,
            AnyFormat::Parquet => Self::Parquet,
            AnyFormat::Arrow => Self::Arrow,
        }
    }
}

/// Returns the number of rows.
pub fn write_rows(format: OutputFormat, rows: Rows, out: &mut (impl Write + Send)) -> Result<u64> {
    write_batches(format, &rows.schema(), rows.map(|batch| Ok(batch?)), out)
}
