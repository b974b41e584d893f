//! `/v1/dashboards`: a team's members read and change its dashboards, and nobody else sees them.

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use serde_json::json;

use super::shelf::Shelf;
use crate::http::{json, read_json};
use crate::run_blocking;
use crate::{App, Caller, Error};

type Place = Path<(String, String)>;

pub fn dashboards() -> Router<App> {
    Router::new()
        .route("/v1/dashboards", get(list))
        .route("/v1/dashboards/{team}/{name}", get(read).put(write).delete(delete))
}

fn shelf(app: &App, caller: &Caller, team: &str) -> Result<Shelf, Error> {
    if !caller.teams().iter().any(|own| own == team) {
        return Err(Error::Forbidden(format!("you are not in team {team}; yours: {}", caller.teams().join(", "))));
    }
    Ok(Shelf { store: app.replica.catalog().store().clone(), team: team.to_owned() })
}

fn revision(RawQuery(query): RawQuery) -> Result<u64, Error> {
    let Some(query) = query else { return Ok(0) };
    let number = query.strip_prefix("revision=").and_then(|number| number.parse().ok());
    number.ok_or_else(|| Error::Invalid("write ?revision=NUMBER, with the revision that you read".into()))
}

async fn list(State(app): State<App>, caller: Caller) -> Result<Response, Error> {
    let mut all = Vec::new();
    for team in caller.teams() {
        let shelf = shelf(&app, &caller, team)?;
        all.extend(run_blocking(move || shelf.list()).await?);
    }
    Ok(json(&json!({ "dashboards": all })))
}

async fn read(State(app): State<App>, caller: Caller, Path((team, name)): Place) -> Result<Response, Error> {
    let shelf = shelf(&app, &caller, &team)?;
    Ok(json(&run_blocking(move || shelf.get(&name)).await?))
}

async fn write(
    State(app): State<App>,
    caller: Caller,
    Path((team, name)): Place,
    query: RawQuery,
    body: Body,
) -> Result<Response, Error> {
    let (shelf, seen) = (shelf(&app, &caller, &team)?, revision(query)?);
    let dashboard = read_json(body).await?;
    Ok(json(&run_blocking(move || shelf.put(&name, seen, dashboard)).await?))
}

async fn delete(
    State(app): State<App>,
    caller: Caller,
    Path((team, name)): Place,
    query: RawQuery,
) -> Result<StatusCode, Error> {
    let (shelf, seen) = (shelf(&app, &caller, &team)?, revision(query)?);
    run_blocking(move || shelf.delete(&name, seen)).await?;
    Ok(StatusCode::NO_CONTENT)
}
