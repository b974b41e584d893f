use anyhow::Result;
use shardmill_server::{ServeOptions, Server};

use crate::context::Context;
use crate::report::{self, Status};

const EXAMPLES: &str = r#"Examples:
  shardmill serve --postgres 5432
  curl localhost:8080/v1/query -d '{"sql": "select count(*) from visits"}'
  psql -h localhost -c '\dt'
  shardmill serve --listen 0.0.0.0:8443 --access access.toml --group main \
    --tls-cert cert.pem --tls-key key.pem"#;

/// Answer queries over HTTP and the Postgres protocol, and show a web page
///
/// The server is a replica of the store and keeps no state: it picks up new versions by itself, and any
/// number may run. It prints its addresses, and on SIGTERM finishes the requests under way.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    options: ServeOptions,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let server = Server::start(context.catalog()?, context.budget(), args.options, |text| report::note(text))?;
    let postgres = server.postgres.map(|address| format!("\nListening on postgres://{address}"));
    let printed = report::print(format_args!("Listening on {}{}", server.url, postgres.unwrap_or_default()));
    if let Err(error) = printed {
        report::failure(&error);
    }
    server.run();
    Ok(Status::Done)
}
