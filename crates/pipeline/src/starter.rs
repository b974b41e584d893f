//! A first pipeline file for some data.

use shardmill_schema::{ColumnType, ScalarType};
use shardmill_sql::quote_name;

const COLUMNS_LISTED: usize = 30;

/// A dataset's name for a source such as `exports/Sales 2026.csv.gz`. SQL takes it without quotes.
pub fn dataset_name(source: &str) -> String {
    let word = |step: &str| {
        let stem = step.split('.').next().unwrap_or_default().to_lowercase();
        let words = stem.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let name = words.collect::<Vec<_>>().join("_");
        let name: String =
            name.trim_start_matches(|first: char| !first.is_ascii_alphabetic()).chars().take(64).collect();
        (!name.is_empty()).then_some(name)
    };
    source.rsplit('/').find_map(word).unwrap_or_else(|| "data".into())
}

/// It runs as it is, and its comments show what to add with this data's own columns. No key or time column is chosen,
/// since a wrong guess would drop or refuse rows.
pub fn starter(dataset: &str, source: &str, columns: &[(String, ColumnType)]) -> String {
    let text = |value: &str| toml::Value::from(value.replace("${", "$${")).to_string();
    // A line break in a name must not end its comment.
    let usable = || columns.iter().filter(|(name, _)| !name.contains(char::is_control));
    let first = |wanted: fn(ScalarType) -> bool| {
        usable().find(|(_, found)| wanted(found.scalar())).map(|(name, _)| name.as_str())
    };
    let any = first(|_| true).unwrap_or("id");
    let words = first(|scalar| scalar == ScalarType::Text).unwrap_or(any);
    let time = first(|scalar| matches!(scalar, ScalarType::Date | ScalarType::Timestamp(_)));
    let (table, grouped) = (quote_name(dataset), quote_name(words));

    let mut lines = vec![
        "# `shardmill run` brings these datasets up to date. Each flag of load, update and derive is a key here."
            .to_owned(),
        "store = \"shardmill-data\"\n".to_owned(),
    ];
    lines.extend(usable().take(COLUMNS_LISTED).map(|(name, found)| format!("#   {name}: {found}")));
    lines.extend([
        format!("[datasets.{dataset}]"),
        format!("load = [{}]", text(source)),
        format!("checks = [{}]", text(&format!("select count(*) > 0 from {table}"))),
        format!("# key = [{}]    # one row for each key", text(any)),
        "# update = [\"updates/*.csv\"]    # changes by key, each file applied once".to_owned(),
    ]);
    lines.extend(time.map(|time| format!("# time = {}", text(time))));
    lines.extend([
        "# max_drop = \"10%\"    # hold back a version that has lost more rows\n".to_owned(),
        format!("# [datasets.{dataset}.derive]"),
        format!("# is_given = {{ sql = {} }}\n", text(&format!("{grouped} is not null"))),
        format!("# [datasets.{dataset}_counts]"),
        format!("# sql = {}\n", text(&format!("select {grouped}, count(*) as n from {table} group by 1"))),
    ]);
    lines.join("\n")
}
