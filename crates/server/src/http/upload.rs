//! Loads and updates from a request's body.

use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::Response;
use futures::StreamExt;
use shardmill_dataset::Dataset;
use shardmill_formats::Location;
use shardmill_pipeline::options::{LoadOptions, UpdateOptions};
use shardmill_pipeline::{Monitor, MonitorOptions};
use shardmill_sql::served::unknown_dataset;
use shardmill_write::Summary;
use tempfile::{NamedTempFile, TempPath};
use tokio::io::AsyncWriteExt;

use super::connection::cut_short;
use super::{Options, json};
use crate::access::Right;
use crate::run_blocking;
use crate::{App, Caller, Error, Result};

/// The flags that a client may give. None of them runs a program or SQL, or names a path; a new flag is refused until
/// it is listed.
const ALLOWED: &[&str] = &[
    "key",
    "order-by",
    "time",
    "time-from-name",
    "text",
    "type",
    "max-rejects",
    "append",
    "replace-source",
    "replace",
    "as-of",
    "force",
    "action",
    "action-column",
    "skip-empty",
    "format",
    "pattern",
    "encoding",
    "delimiter",
    "no-quotes",
    "header",
    "no-header",
    "skip-lines",
    "pad-short-rows",
    "totals-row",
    "null",
    "decimal-mark",
    "date-order",
    "timezone",
];
const MAX_NAME_BYTES: usize = 255;

type Pairs = Vec<(String, String)>;

pub async fn load(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Options(pairs): Options<Pairs>,
    body: Body,
) -> Result<Response> {
    let (file, options): (_, LoadOptions) = parse(pairs)?;
    let dataset = writable(&app, &caller, &name, if options.replace { Right::Admin } else { Right::Write })?;
    commit(app, dataset, file, body, move |dataset, source| {
        let request = options.request(dataset, vec![source], None)?;
        Monitor::watch(dataset, "load", &MonitorOptions::default(), |runner| {
            shardmill_write::load(dataset, &request, runner)
        })
    })
    .await
}

pub async fn update(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Options(pairs): Options<Pairs>,
    body: Body,
) -> Result<Response> {
    let (file, options): (_, UpdateOptions) = parse(pairs)?;
    let dataset = writable(&app, &caller, &name, Right::Write)?;
    commit(app, dataset, file, body, move |dataset, source| {
        let request = options.request(vec![source]);
        Monitor::watch(dataset, "update", &MonitorOptions::default(), |runner| {
            shardmill_write::update(dataset, &request, runner)
        })
    })
    .await
}

fn writable(app: &App, caller: &Caller, name: &str, needed: Right) -> Result<Dataset> {
    match caller.grant(name) {
        None => Err(unknown_dataset(name, &app.names(caller)).into()),
        Some(grant) if grant.right < needed => {
            Err(Error::Forbidden(format!("this needs the right {} on {name}", serde_json::json!(needed))))
        }
        Some(_) => Ok(app.replica.catalog().dataset(name)?),
    }
}

/// The file's name, and the other pairs read as flags.
fn parse<T: clap::Args>(pairs: Pairs) -> Result<(Option<String>, T)> {
    let command = T::augment_args(clap::Command::new("upload").no_binary_name(true).disable_help_flag(true));
    let offered = || command.get_arguments().filter(|flag| flag.get_long().is_some_and(|long| ALLOWED.contains(&long)));
    let (mut file, mut flags) = (None, Vec::new());
    for (name, value) in pairs {
        let long = name.replace('_', "-");
        match (offered().find(|flag| flag.get_long() == Some(&long)), value.as_str()) {
            (Some(flag), _) if flag.get_action().takes_values() => flags.push(format!("--{long}={value}")),
            (Some(_), "" | "true") => flags.push(format!("--{long}")),
            (Some(_), "false") => {}
            (Some(_), _) => return Err(Error::Invalid(format!("{name} is either true or false"))),
            (None, _) if name == "file" => file = Some(value),
            (None, _) => {
                let names = offered().filter_map(clap::Arg::get_long).collect::<Vec<_>>().join(", ");
                return Err(Error::Invalid(format!("an upload has no option {name:?}; its options are file, {names}")));
            }
        }
    }
    if file.as_ref().is_some_and(|name| !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(char::is_control))
    {
        return Err(Error::Invalid(format!("file must be a name of up to {MAX_NAME_BYTES} bytes, such as prices.csv")));
    }
    let options =
        command.try_get_matches_from(flags).and_then(|matches| T::from_arg_matches(&matches)).map_err(|error| {
            let text = error.to_string();
            Error::Invalid(
                text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ").trim().to_owned(),
            )
        })?;
    Ok((file, options))
}

async fn commit(
    app: App,
    dataset: Dataset,
    name: Option<String>,
    body: Body,
    job: impl FnOnce(&Dataset, Location) -> shardmill_pipeline::Result<Summary> + Send + 'static,
) -> Result<Response> {
    let turn = app.uploads.enter().await?;
    let spooled = spool(body, app.limits.max_upload).await?;
    run_blocking(move || {
        let _turn = turn;
        let summary = job(&dataset, Location::Upload { name, path: spooled.to_path_buf() })?;
        // So that this client reads what it has written. The rows are committed whether or not that works.
        app.replica.refresh(dataset.name());
        Ok(json(&summary))
    })
    .await
}

async fn spool(body: Body, limit: u64) -> Result<TempPath> {
    let (file, path) = NamedTempFile::new()?.into_parts();
    let (mut file, mut parts, mut bytes) = (tokio::fs::File::from_std(file), body.into_data_stream(), 0);
    while let Some(part) = parts.next().await {
        let part = part.map_err(|_| cut_short())?;
        bytes += part.len() as u64;
        if bytes > limit {
            return Err(Error::TooLarge(limit));
        }
        file.write_all(&part).await?;
    }
    file.flush().await?;
    Ok(path)
}
