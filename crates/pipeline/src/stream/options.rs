//! The options of a stream.

use std::time::Duration;

use shardmill_connectors::kafka::{KafkaOptions, Mark};
use shardmill_formats::{Action, Envelope, Format, ReadOptions};
use shardmill_sql::At;

use super::Error;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "The stream")]
pub struct StreamOptions {
    /// Where to begin in a topic that the dataset has never read
    #[arg(long, value_name = "earliest|latest|TIME", default_value = "earliest", value_parser = parse_start)]
    pub start: Mark,

    /// Where messages are gone or the topic is a new one, go on from the earliest that is there
    #[arg(long)]
    pub reset: bool,

    /// The consumer group, whose members share the partitions [default: shardmill-DATASET]
    #[arg(long, value_name = "NAME")]
    pub group: Option<String>,

    /// With a key, what a message that names no action does to its row
    #[arg(long, value_name = "replace|merge|add", default_value = "replace")]
    pub action: Action,

    /// The names of the cells of delimited messages
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    pub columns: Vec<String>,

    /// The registry of Avro messages' schemas
    #[arg(long, value_name = "URL")]
    pub schema_registry: Option<String>,

    /// The longest that a message waits for others to be committed with
    #[arg(long, value_name = "DURATION", default_value = "500ms", value_parser = shardmill_formats::parse_duration)]
    pub commit_every: Duration,

    /// Remove older versions, as `gc --keep` does
    #[arg(long, value_name = "AGE", default_value = "1d", value_parser = shardmill_formats::parse_duration)]
    pub keep_versions: Duration,

    /// Remove the messages that were set aside after this long
    #[arg(long, value_name = "AGE", default_value = "90d", value_parser = shardmill_formats::parse_duration)]
    pub keep_rejects: Duration,

    #[command(flatten)]
    pub kafka: KafkaOptions,
}

fn parse_start(written: &str) -> Result<Mark, &'static str> {
    match (written.to_ascii_lowercase().as_str(), written.parse()) {
        ("earliest", _) => Ok(Mark::Earliest),
        ("latest", _) => Ok(Mark::Latest),
        (_, Ok(At::Time(time))) => Ok(Mark::Time(time)),
        _ => Err("expected earliest, latest, or a time such as 2026-03-01T09:00:00Z"),
    }
}

impl StreamOptions {
    pub(super) fn envelope(&self, reading: &ReadOptions) -> Result<Envelope, Error> {
        let of_files = [
            ("--pattern", reading.pattern.is_some()),
            ("--encoding", reading.encoding.is_some()),
            ("--header", reading.header == Some(true)),
            ("--skip-lines", reading.skip_lines.is_some()),
            ("--time-from-name", reading.time_from_name.is_some()),
        ];
        if let Some((flag, _)) = of_files.iter().find(|(_, is_set)| *is_set) {
            return Err(Error::Usage(format!("{flag} is for files; messages are JSON, Avro or delimited UTF-8")));
        }
        let delimiter = match (reading.format, reading.delimiter) {
            (Some(Format::Json | Format::JsonLines), _) | (None, None) if self.columns.is_empty() => {
                return Ok(Envelope::Json);
            }
            (None | Some(Format::Csv), delimiter) => delimiter.unwrap_or(b','),
            (Some(Format::Tsv), delimiter) => delimiter.unwrap_or(b'\t'),
            _ => return Err(Error::Usage("messages are json, or csv or tsv with --columns".into())),
        };
        if self.columns.is_empty() {
            return Err(Error::Usage("delimited messages have no header; name their cells with --columns".into()));
        }
        let quotes = !reading.no_quotes;
        let cell = |name: &str| if quotes { format!("\"{}\"", name.replace('"', "\"\"")) } else { name.to_owned() };
        let cells: Vec<_> = self.columns.iter().map(|name| cell(name.trim())).collect();
        Ok(Envelope::Delimited { header: cells.join(&char::from(delimiter).to_string()), delimiter, quotes })
    }
}
