use anyhow::{Result, bail};
use serde_json::{Value, json};
use shardmill_formats::output::Align::{Left, Right};
use shardmill_formats::output::{OutputFormat, write_batches};
use shardmill_sql::{At, find_dataset};
use shardmill_write::{ColumnDiff, Diff, Runner};

use crate::context::Context;
use crate::format::AnyFormat;
use crate::report::{self, Status, count, counted};

const EXAMPLES: &str = "\
Examples:
  shardmill diff catalog 41
  shardmill diff catalog 41 42 --rows
  shardmill diff catalog 2026-01-31T09:00:00Z --format csv > changes.csv";

/// Show the rows and columns that were added, changed and removed between two versions
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The dataset's name
    dataset: String,

    /// A version, or a time at which it was the newest
    from: At,

    /// The later version or time [default: the newest version]
    to: Option<At>,

    /// Print the rows instead of counts, each marked removed, before, after or added
    #[arg(long)]
    rows: bool,

    /// Print the rows in this format
    #[arg(long, value_enum)]
    format: Option<AnyFormat>,

    /// Print JSON
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let catalog = context.catalog()?;
    let before = find_dataset(&catalog, &args.dataset, args.from)?;
    let after = find_dataset(&catalog, &args.dataset, args.to.unwrap_or_default())?;
    if before.uuid() != after.uuid() {
        bail!("{} was dropped and loaded anew meanwhile", args.dataset);
    }
    let diff = Diff::new(&before, &after, &Runner::default())?;
    let (name, from, to) = (after.dataset().name(), before.version(), after.version());
    let columns: Vec<_> =
        diff.columns().iter().filter(|column| column.rows_changed > 0 || !change(column).is_empty()).collect();
    if args.rows || args.format.is_some() {
        let usual = if args.json { OutputFormat::Json } else { OutputFormat::Table };
        let (format, batches) = (args.format.map_or(usual, Into::into), diff.batches().map(|batch| anyhow::Ok(batch?)));
        report::to_stdout(|out| write_batches(format, &diff.schema(), batches, out))?;
    } else if args.json {
        report::print(json!({
            "dataset": name,
            "from": from,
            "to": to,
            "added": diff.rows_added(),
            "changed": diff.rows_changed(),
            "removed": diff.rows_removed(),
            "columns": Value::from_iter(columns.into_iter().map(as_json)),
        }))?;
    } else {
        report::print(format_args!(
            "{name}, version {from} to {to}: {} added, {} changed, {} removed",
            counted(diff.rows_added(), "row"),
            count(diff.rows_changed()),
            count(diff.rows_removed()),
        ))?;
        if !columns.is_empty() {
            let row = |column: &ColumnDiff| [column.name().to_owned(), count(column.rows_changed), change(column)];
            report::print("")?;
            report::print_table(
                [("column", Left), ("rows changed", Right), ("change", Left)],
                columns.into_iter().map(row),
            )?;
        }
    }
    Ok(Status::Done)
}

/// What became of the column itself. Empty if nothing did.
fn change(column: &ColumnDiff) -> String {
    match (&column.before, &column.after) {
        (Some(old), Some(new)) => {
            let renamed = (old.name != new.name).then(|| format!("renamed from {}", old.name));
            let retyped =
                (old.column_type != new.column_type).then(|| format!("{} to {}", old.column_type, new.column_type));
            renamed.into_iter().chain(retyped).collect::<Vec<_>>().join(", ")
        }
        (None, _) => "added".to_owned(),
        (_, None) => "removed".to_owned(),
    }
}

fn as_json(column: &ColumnDiff) -> Value {
    let [before, after] = [&column.before, &column.after]
        .map(|side| side.as_ref().map(|column| json!({"name": column.name, "type": column.column_type})));
    json!({"before": before, "after": after, "rows_changed": column.rows_changed})
}
