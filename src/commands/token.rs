use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use chrono::{TimeDelta, Utc};
use shardmill_server::add_token;

use crate::report::{self, Status, Usage};

const EXAMPLES: &str = r#"Examples:
  printf '[teams.analysts.datasets]\n"*" = { right = "read" }\n' > access.toml
  shardmill token dashboard --team analysts --access access.toml --expires-in 90d
  shardmill serve --access access.toml"#;

/// Make a token for a server, and add its hash to the access file
///
/// The token is printed once and stored nowhere. To revoke it, delete its entry from the file.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Who or what will use it
    name: String,

    /// The teams whose rights it has
    #[arg(long, value_name = "TEAMS", value_delimiter = ',', required = true)]
    team: Vec<String>,

    /// The access file, which defines those teams
    #[arg(long, value_name = "FILE", env = "SHARDMILL_ACCESS", default_value = "access.toml")]
    access: PathBuf,

    /// How long it is valid, such as 90d [default: for ever]
    #[arg(long, value_name = "TIME", value_parser = shardmill_formats::parse_duration)]
    expires_in: Option<Duration>,
}

pub fn run(args: Args) -> Result<Status> {
    let end = |time| TimeDelta::from_std(time).ok().and_then(|time| Utc::now().checked_add_signed(time));
    let expires = args.expires_in.map(|time| end(time).ok_or_else(|| Usage("--expires-in is too long".into())));
    report::print(add_token(&args.access, &args.name, &args.team, expires.transpose()?)?)?;
    Ok(Status::Done)
}
