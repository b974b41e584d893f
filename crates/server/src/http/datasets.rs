//! What there is to query, and how it is doing.
//!
//! A caller whose view is restricted gets only the members that are named here: totals, definitions, source names,
//! checks and errors would all tell of rows or columns that are hidden.

use axum::extract::{Path, State};
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};
use shardmill_dataset::VersionInfo;
use shardmill_pipeline::status::DatasetStatus;
use shardmill_schema::Column;
use shardmill_sql::served::Visible;

use super::{Options, json};
use crate::run_blocking;
use crate::state::Versions;
use crate::{App, Caller, Error, Result};

const USUAL_VERSIONS: usize = 50;
const MOST_VERSIONS: usize = 1_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VersionOptions {
    limit: Option<usize>,
}

pub async fn list(State(app): State<App>, caller: Caller) -> Response {
    let datasets: Vec<_> = app.datasets(&caller).iter().map(|visible| describe(&caller, visible)).collect();
    json(&json!({"datasets": datasets}))
}

pub async fn one(State(app): State<App>, caller: Caller, Path(name): Path<String>) -> Result<Response> {
    Ok(json(&describe(&caller, &app.open(&caller, &name, &Versions::NEWEST)?)))
}

fn describe(caller: &Caller, visible: &Visible) -> Value {
    let (snapshot, is_whole) = (visible.snapshot(), !visible.is_restricted());
    let is_shown = |column: &&Column| visible.columns().iter().any(|shown| shown.id == column.id);
    let key = Some(snapshot.key_columns()).filter(|key| key.iter().all(is_shown)).unwrap_or_default();
    let column =
        |column: &Column| json!({"name": column.name, "type": column.column_type, "text_index": column.token_index});
    json!({
        "name": snapshot.dataset().name(),
        "version": snapshot.version(),
        "updated": snapshot.info().time,
        "rows": is_whole.then(|| snapshot.info().totals.rows),
        "key": key.iter().map(|column| &column.name).collect::<Vec<_>>(),
        "time": snapshot.time_column().filter(is_shown).map(|column| &column.name),
        "right": caller.grant(snapshot.dataset().name()).map(|grant| grant.right),
        "restricted": !is_whole,
        "columns": visible.columns().iter().map(column).collect::<Vec<_>>(),
    })
}

pub async fn versions(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Options(options): Options<VersionOptions>,
) -> Result<Response> {
    let visible = app.open(&caller, &name, &Versions::NEWEST)?;
    from_store(&app, move || {
        let history =
            visible.snapshot().dataset().history(options.limit.unwrap_or(USUAL_VERSIONS).min(MOST_VERSIONS))?;
        let describe = |info: &VersionInfo| match visible.is_restricted() {
            true => json!({"version": info.version, "time": info.time}),
            false => shardmill_pipeline::status::describe_version(info),
        };
        Ok(json!({"versions": history.iter().map(describe).collect::<Vec<_>>()}))
    })
    .await
}

pub async fn status(State(app): State<App>, caller: Caller, Path(name): Path<String>) -> Result<Response> {
    let visible = app.open(&caller, &name, &Versions::NEWEST)?;
    from_store(&app, move || status_of(&visible)).await
}

/// Also those on datasets whose first load has yet to commit.
pub async fn jobs(State(app): State<App>, caller: Caller) -> Result<Response> {
    let catalog = app.replica.catalog().clone();
    from_store(&app, move || {
        let mut jobs = Vec::new();
        for name in catalog.names()? {
            if caller.grant(&name).is_some_and(|grant| grant.rule == Default::default()) {
                jobs.extend(shardmill_pipeline::monitor::jobs(&catalog.dataset(&name)?)?);
            }
        }
        Ok(json!({"jobs": jobs}))
    })
    .await
}

pub async fn replicas(State(app): State<App>, caller: Caller) -> Result<Response> {
    let datasets = app.datasets(&caller);
    from_store(&app, move || {
        let describe = |visible| {
            let mut status = status_of(visible)?;
            Ok(Value::from_iter(["dataset", "groups", "rollout", "replicas"].map(|name| (name, status[name].take()))))
        };
        let whole = datasets.iter().filter(|visible| !visible.is_restricted());
        Ok(json!({"datasets": whole.map(describe).collect::<Result<Vec<_>>>()?}))
    })
    .await
}

fn status_of(visible: &Visible) -> Result<Value> {
    let (dataset, version) = (visible.snapshot().dataset(), visible.snapshot().version());
    if visible.is_restricted() {
        return Ok(json!({
            "dataset": dataset.name(), "version": version, "published_version": version, "rows": null,
            "derived": [], "jobs": [], "groups": {}, "rollout": null, "replicas": [],
        }));
    }
    let dropped = || Error::NotFound(format!("dataset {} has been dropped", dataset.name()));
    Ok(json!(DatasetStatus::read(dataset)?.ok_or_else(dropped)?))
}

async fn from_store(app: &App, read: impl FnOnce() -> Result<Value> + Send + 'static) -> Result<Response> {
    let turn = app.queries.enter().await?;
    run_blocking(move || {
        let _turn = turn;
        Ok(json(&read()?))
    })
    .await
}
