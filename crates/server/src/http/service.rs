//! Routes that need no login: about the server itself, and logging in.

use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::{JSON, bearer, json, read_json};
use crate::access::Code;
use crate::metrics::Page;
use crate::{App, Caller, Error, Result};
use shardmill_pipeline::stream::{PartitionStatus, lag};

pub async fn me(State(app): State<App>, headers: HeaderMap) -> Response {
    let caller = app.access.identify(bearer(&headers)).await.ok();
    let oidc = match app.access.issuer() {
        Some(issuer) => issuer.login().await,
        None => None,
    };
    json(&json!({
        "name": caller.as_ref().map(Caller::name),
        "teams": caller.as_ref().map(Caller::teams).unwrap_or_default(),
        "login": {"required": !caller.as_ref().is_some_and(Caller::is_local), "oidc": oidc},
    }))
}

pub async fn login(State(app): State<App>, body: Body) -> Result<Response> {
    let issuer = app.access.issuer().ok_or_else(|| Error::NotFound("the access file names no OIDC issuer".into()))?;
    let code: Code = read_json(body).await?;
    Ok(json(&json!({"token": issuer.redeem(&code).await?})))
}

pub async fn openapi() -> impl IntoResponse {
    ([(CONTENT_TYPE, JSON)], include_str!("openapi.json"))
}

pub async fn health() -> &'static str {
    "ok\n"
}

pub async fn readiness(State(app): State<App>) -> Result<&'static str> {
    match app.replica.is_ready() && !app.stopping.is_cancelled() {
        true => Ok("ready\n"),
        false => Err(Error::Unavailable("the replica is starting or stopping".into())),
    }
}

/// Datasets are named only to a caller who may read them.
pub async fn metrics(State(app): State<App>, headers: HeaderMap) -> Result<impl IntoResponse> {
    let datasets = match (app.access.identify(bearer(&headers)).await, bearer(&headers)) {
        (Err(_), None) => Vec::new(),
        (caller, _) => app.datasets(&caller?),
    };
    let mut page = Page::default();
    page.traffic(&[("http", &app.http.traffic), ("postgres", &app.postgres.traffic)]);
    page.family("connections", "gauge", "Open connections.");
    page.sample(r#"connections{protocol="http"}"#, app.http.connections.running());
    page.sample(r#"connections{protocol="postgres"}"#, app.postgres.connections.running());
    page.gauge("queries_running", "Queries under way.", app.queries.running());
    page.gauge("uploads_running", "Uploads under way.", app.uploads.running());
    page.gauge("ready", "1 once the replica has opened its versions.", app.replica.is_ready().into());
    page.gauge("access_file_broken", "1 while the access file has a mistake.", app.access.is_broken().into());
    page.family("served_version", "gauge", "The version that answers come from.");
    for snapshot in datasets.iter().map(|visible| visible.snapshot()) {
        page.sample(format!(r#"served_version{{dataset="{}"}}"#, snapshot.dataset().name()), snapshot.version());
    }
    page.family("stream_lag", "gauge", "Offsets of a Kafka partition that are not yet committed.");
    let streamed: Vec<_> = datasets.iter().map(|visible| visible.snapshot().dataset().clone()).collect();
    let lags =
        move || Ok(Vec::from_iter(streamed.iter().map(|each| (each.name().to_owned(), lag(each).unwrap_or_default()))));
    for (dataset, partitions) in crate::run_blocking(lags).await? {
        for PartitionStatus { topic, partition, lag, .. } in partitions {
            page.sample(format!(r#"stream_lag{{dataset="{dataset}",topic="{topic}",partition="{partition}"}}"#), lag);
        }
    }
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.0))
}
