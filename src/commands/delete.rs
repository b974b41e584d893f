use anyhow::Result;
use serde_json::json;
use shardmill_sql::{At, FileAccess, find_dataset};

use crate::commands::edit::conclude;
use crate::commands::sql::print_notes;
use crate::context::Context;
use crate::report::{Status, count, counted};

const EXAMPLES: &str = "\
Examples:
  shardmill delete visits --where \"ip = '203.0.113.9'\"
  shardmill delete visits --where \"_source = 'bad.log'\"
  shardmill delete users --where \"id in (select id from 'leavers.csv')\"";

/// Delete the rows for which a condition is true
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The dataset's name
    dataset: String,

    /// What would follow WHERE in a query. A row for which it is NULL stays
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true)]
    condition: String,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let mut session = context.session(At::Newest)?.with_files(FileAccess::default());
    let dataset = find_dataset(session.catalog(), &args.dataset, At::Head)?.dataset().clone();
    let edited = session.delete(&dataset, &args.condition)?;
    print_notes(&mut session);
    let (name, info) = (dataset.name(), edited.snapshot.info());
    let (deleted, version, rows) = (if edited.is_new { info.rows_removed } else { 0 }, info.version, info.totals.rows);
    let summary = match edited.is_new {
        _ if args.json => json!({"dataset": name, "version": version, "deleted": deleted, "rows": rows}).to_string(),
        true => format!("Deleted {} from {name}; version {version} has {}.", counted(deleted, "row"), count(rows)),
        false => format!("No row matches, so {name} stays at version {version}."),
    };
    Ok(conclude(&edited, &summary))
}
