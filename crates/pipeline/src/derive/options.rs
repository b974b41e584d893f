//! What a user says about one derived column, by flags or in a pipeline file.

use shardmill_extract::PoolOptions;
use shardmill_schema::ColumnType;

#[derive(clap::Args, Clone, Default)]
pub struct DeriveOptions {
    /// An expression over the row's own columns
    #[arg(long, value_name = "EXPR", conflicts_with = "exec", allow_hyphen_values = true)]
    pub sql: Option<String>,

    /// A long-lived program that answers each line {"id":7,"row":{...}} with {"id":7,"value":...}
    #[arg(long, value_name = "COMMAND", requires = "from")]
    pub exec: Option<String>,

    /// The columns that the program gets
    #[arg(long, value_name = "COLS", value_delimiter = ',', requires = "exec")]
    pub from: Vec<String>,

    /// Compute only the rows for which this is true; the others are NULL
    #[arg(long = "where", value_name = "SQL")]
    pub condition: Option<String>,

    /// A file, folder or glob, such as model weights, whose change redoes the column as a changed script does
    #[arg(long, value_name = "FILE", requires = "exec")]
    pub depends: Vec<String>,

    /// Name the program's version yourself: only a new label redoes the column, whatever its command and files
    #[arg(long, value_name = "VERSION", requires = "exec", conflicts_with = "depends")]
    pub label: Option<String>,

    /// The type of the program's value, or of one field of it, such as binary or template=binary
    #[arg(long = "type", value_name = "[FIELD=]TYPE", value_parser = parse_field_type, requires = "exec")]
    pub types: Vec<(String, ColumnType)>,

    /// Keep the result as NAME__candidate, which can be queried, until --promote
    #[arg(long)]
    pub stage: bool,

    /// The failed rows with which the column still counts as complete
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub max_failed: u64,

    #[command(flatten)]
    pub pool: PoolOptions,
}

fn parse_field_type(written: &str) -> Result<(String, ColumnType), String> {
    let (field, column_type) = written.rsplit_once('=').unwrap_or(("", written));
    Ok((field.trim().to_owned(), column_type.parse().map_err(|error| format!("{error}"))?))
}
