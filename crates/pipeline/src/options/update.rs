//! The options of an update.

use shardmill_formats::Location;
use shardmill_schema::ColumnType;
use shardmill_write::{Action, Update};

use super::{Reading, parse_type};

#[derive(clap::Args, Clone)]
pub struct UpdateOptions {
    /// What to do with rows that name no action: merge, replace the whole row, add if the key is new, or delete
    #[arg(long, value_name = "merge|replace|add|delete", default_value = "merge")]
    pub action: Action,

    /// The column that names each row's action [default: _action, if there is one]
    #[arg(long, value_name = "COL")]
    pub action_column: Option<String>,

    /// An empty cell leaves the value as it is, instead of clearing it
    #[arg(long)]
    pub skip_empty: bool,

    /// Declare the type of a new column
    #[arg(long = "type", value_name = "COL=TYPE", value_parser = parse_type)]
    pub types: Vec<(String, ColumnType)>,

    /// Keep up to N bad rows aside, with their line and reason, instead of failing
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub max_rejects: u64,

    #[command(flatten)]
    pub reading: Reading,
}

impl UpdateOptions {
    pub fn request(self, sources: Vec<Location>) -> Update {
        let Self { action, action_column, skip_empty, types, max_rejects, reading } = self;
        Update {
            sources,
            options: reading.options(None),
            action,
            action_column,
            skip_empty,
            types,
            max_rejects,
            ..Update::default()
        }
    }
}
