//! Options that are both a command's flags and the keys of a pipeline file.

mod load;
mod publish;
mod reading;
mod update;

pub use load::LoadOptions;
pub use publish::{Bound, PublishOptions};
pub use reading::Reading;
use shardmill_schema::ColumnType;
pub use update::UpdateOptions;

pub fn parse_type(written: &str) -> Result<(String, ColumnType), String> {
    let (name, column_type) = written.rsplit_once('=').ok_or("expected COL=TYPE, such as zip=text")?;
    Ok((name.trim().to_owned(), column_type.parse().map_err(|error| format!("{error}"))?))
}
