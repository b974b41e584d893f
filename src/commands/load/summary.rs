//! What a person is told after a load or an update.

use std::borrow::Cow;
use std::time::Duration;

use anyhow::Result;
use shardmill_write::{ColumnInfo, Note, Summary};

use crate::context::Context;
use crate::report::{self, count, counted, size};

const NOTES_SHOWN: usize = 12;
const COLUMNS_SHOWN: usize = 40;
const LINE_WIDTH: usize = 100;

pub fn print(summary: &Summary, elapsed: Duration, context: &Context) -> Result<()> {
    print_notes(&summary.notes);
    let Summary { dataset, version, rows, bytes, columns, .. } = summary;
    if !summary.committed {
        return report::print(format_args!(
            "Nothing new to load: {dataset} is still at version {version}, with {}.",
            counted(*rows, "row")
        ));
    }
    let mut lines = vec![format!(
        "Loaded {} from {} ({}) in {:.2} s.",
        counted(summary.rows_stored + summary.rows_superseded, "row"),
        counted(summary.sources_read as u64, "source"),
        size(summary.source_bytes),
        elapsed.as_secs_f64(),
    )];
    lines.extend(row_lines(summary));
    let (rows, width) = (counted(*rows, "row"), counted(columns.len() as u64, "column"));
    lines.push(format!("{dataset} is at version {version}: {rows}, {width}, {}.", size(*bytes)));
    lines.extend(column_lines(columns));
    report::print(lines.join("\n"))?;

    point_to_rejects(summary, context);
    if *version == 1 {
        point_to_query(dataset, context);
    }
    Ok(())
}

fn point_to_query(dataset: &str, context: &Context) {
    let command = command(context);
    let is_bare = dataset.starts_with(|first: char| !first.is_ascii_digit()) && !dataset.contains('-');
    let table = if is_bare { dataset.to_owned() } else { format!("\"{dataset}\"") };
    report::note(format_args!("Next: {command} query {}", shell_word(&format!("select * from {table} limit 10"))));
}

pub fn print_update(summary: &Summary, elapsed: Duration, context: &Context) -> Result<()> {
    print_notes(&summary.notes);
    let Summary { dataset, version, rows, committed, .. } = summary;
    let mut lines = vec![format!(
        "Applied {} from {} in {:.2} s.",
        counted(summary.rows_stored, "change"),
        counted(summary.sources_read as u64, "source"),
        elapsed.as_secs_f64(),
    )];
    lines.extend(row_lines(summary));
    let still = if *committed { "" } else { "still " };
    lines.push(format!("{dataset} is {still}at version {version}, with {}.", counted(*rows, "row")));
    report::print(lines.join("\n"))?;
    point_to_rejects(summary, context);
    Ok(())
}

/// What became of the rows, unless they were simply all added.
fn row_lines(summary: &Summary) -> Vec<String> {
    let mut lines = Vec::new();
    if summary.rows_read != summary.rows_stored || summary.rows_superseded > 0 {
        let [read, stored, superseded, rejected] =
            [summary.rows_read, summary.rows_stored, summary.rows_superseded, summary.rows_rejected].map(count);
        lines.push(format!("Rows: {read} read, {stored} stored, {superseded} superseded, {rejected} rejected."));
    }
    if summary.rows_added != summary.rows_stored {
        let [added, changed, removed] = [summary.rows_added, summary.rows_changed, summary.rows_removed].map(count);
        lines.push(format!("By key: {added} added, {changed} changed, {removed} removed."));
    } else if summary.rows_removed > 0 {
        lines.push(format!("Removed {}.", counted(summary.rows_removed, "earlier row")));
    }
    lines
}

fn command(context: &Context) -> String {
    context.store_flag().map_or("shardmill".into(), |store| format!("shardmill --store {}", shell_word(store)))
}

fn point_to_rejects(summary: &Summary, context: &Context) {
    if summary.rows_rejected > 0 {
        report::note(format_args!("See the rejected rows: {} rejects {}", command(context), summary.dataset));
    }
}

/// Notes about skipped files can be thousands, so they come last and never crowd the others out.
fn print_notes(notes: &[Note]) {
    let is_routine =
        |note: &&Note| matches!(note, Note::Loaded { .. } | Note::Continued { .. } | Note::TitleLines { .. });
    let (routine, others): (Vec<_>, Vec<_>) = notes.iter().partition(is_routine);
    for note in others.iter().chain(&routine).take(NOTES_SHOWN) {
        report::note(format_args!("note: {note}"));
    }
    if notes.len() > NOTES_SHOWN {
        report::note(format_args!(
            "note: and {} more; --json lists them all",
            count((notes.len() - NOTES_SHOWN) as u64)
        ));
    }
}

fn column_lines(columns: &[ColumnInfo]) -> Vec<String> {
    let printable = |name: &str| name.replace(char::is_control, " ");
    let entries =
        columns.iter().take(COLUMNS_SHOWN).map(|column| format!("{} {}", printable(&column.name), column.column_type));
    let others =
        (columns.len() > COLUMNS_SHOWN).then(|| format!("and {} more", count((columns.len() - COLUMNS_SHOWN) as u64)));
    let mut lines: Vec<String> = Vec::new();
    for entry in entries.chain(others) {
        match lines.last_mut() {
            Some(line) if line.len() + entry.len() < LINE_WIDTH => *line += &format!(", {entry}"),
            last => {
                last.into_iter().for_each(|line| line.push(','));
                lines.push(format!("  {entry}"));
            }
        }
    }
    lines
}

fn shell_word(text: &str) -> Cow<'_, str> {
    match text.chars().all(|character| character.is_alphanumeric() || "/._-:".contains(character)) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")).into(),
    }
}
