use std::time::Duration;

use anyhow::Result;
use clap::ArgGroup;
use serde_json::json;
use shardmill_pipeline::options::parse_type;
use shardmill_schema::ColumnType;
use shardmill_sql::{At, find_dataset};
use shardmill_write::{Alteration, Runner, alter};

use crate::commands::edit::conclude;
use crate::context::Context;
use crate::report::{self, Status};

const EXAMPLES: &str = "\
Examples:
  shardmill alter orders --rename qty=quantity --drop notes
  shardmill alter orders --type zip=text
  shardmill alter visits --retain 90d";

/// Rename or drop columns, change their type, or set how long rows are kept
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("change").required(true).multiple(true))]
pub struct Args {
    /// The dataset's name
    dataset: String,

    /// Give a column another name. The other flags know it by the old one
    #[arg(long, group = "change", value_name = "COL=NAME", value_parser = parse_rename)]
    rename: Vec<(String, String)>,

    /// Remove a column
    #[arg(long, group = "change", value_name = "COL")]
    drop: Vec<String>,

    /// Convert a column, unless that would lose a value
    #[arg(long = "type", group = "change", value_name = "COL=TYPE", value_parser = parse_type)]
    types: Vec<(String, ColumnType)>,

    /// From now on remove rows whose time column is older than this, such as 90d
    #[arg(long, group = "change", value_name = "AGE|forever", value_parser = parse_retention)]
    retain: Option<Retention>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy)]
struct Retention(Option<Duration>);

fn parse_rename(written: &str) -> Result<(String, String), &'static str> {
    let names = written.rsplit_once('=').map(|(from, to)| (from.trim().to_owned(), to.trim().to_owned()));
    names.filter(|(_, to)| !to.is_empty()).ok_or("expected COL=NAME, such as qty=quantity")
}

fn parse_retention(written: &str) -> Result<Retention, String> {
    if written.eq_ignore_ascii_case("forever") {
        return Ok(Retention(None));
    }
    // Either would remove nearly every row if it were meant otherwise.
    if written.split(|letter: char| !letter.is_alphabetic()).any(|unit| unit == "m") {
        return Err("m may mean minutes or months; write min or months".to_owned());
    }
    match shardmill_formats::parse_duration(written).map_err(|error| error.to_string())? {
        age if age.as_secs() == 0 => Err("that would keep no row; to keep all, write forever".to_owned()),
        age => Ok(Retention(Some(age))),
    }
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let dataset = find_dataset(&context.catalog()?, &args.dataset, At::Head)?.dataset().clone();
    let retention = args.retain.map(|Retention(age)| age);
    let alteration = Alteration { renames: args.rename, drops: args.drop, types: args.types, retention };
    let changes = in_words(&alteration);
    let edited = alter(&dataset, &alteration, &changes, &Runner::default())?;
    let (name, version) = (dataset.name(), edited.snapshot.version());
    let summary = match edited.is_new {
        _ if args.json => json!({"dataset": name, "version": version, "altered": edited.is_new}).to_string(),
        true => format!("Version {version} of {name}: {changes}."),
        false => format!("That is so already; {name} stays at version {version}."),
    };
    Ok(conclude(&edited, &summary))
}

fn in_words(Alteration { renames, drops, types, retention }: &Alteration) -> String {
    let drops = drops.iter().map(|name| format!("drop {name}"));
    let types = types.iter().map(|(name, column_type)| format!("make {name} {column_type}"));
    let renames = renames.iter().map(|(from, to)| format!("rename {from} to {to}"));
    let retention =
        retention.map(|age| format!("retain {}", age.map_or("forever".into(), |age| report::age(age.as_secs()))));
    drops.chain(types).chain(renames).chain(retention).collect::<Vec<_>>().join(", ")
}
