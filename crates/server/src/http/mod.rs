//! The HTTP interface, which `openapi.json` describes.

mod answer;
mod connection;
mod datasets;
mod query;
mod service;
mod upload;

use axum::Router;
use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::connection::{Door, is_loopback};
use crate::limits::MAX_REQUEST_BYTES;
use crate::{App, Caller, Error, Result};

const JSON: HeaderValue = HeaderValue::from_static("application/json");

fn router(app: App) -> Router {
    Router::new()
        .route("/v1/query", post(query::query))
        .route("/v1/datasets", get(datasets::list))
        .route("/v1/datasets/{name}", get(datasets::one))
        .route("/v1/datasets/{name}/rows/{*key}", get(query::row))
        .route("/v1/datasets/{name}/lookup", post(query::look_up))
        .route("/v1/datasets/{name}/rejects", get(query::rejects))
        .route("/v1/datasets/{name}/versions", get(datasets::versions))
        .route("/v1/datasets/{name}/status", get(datasets::status))
        .route("/v1/datasets/{name}/load", post(upload::load))
        .route("/v1/datasets/{name}/update", post(upload::update))
        .route("/v1/jobs", get(datasets::jobs))
        .route("/v1/replicas", get(datasets::replicas))
        .route("/v1/me", get(service::me))
        .route("/v1/login", post(service::login))
        .route("/v1/openapi.json", get(service::openapi))
        .route("/healthz", get(service::health))
        .route("/readyz", get(service::readiness))
        .route("/metrics", get(service::metrics))
        .merge(crate::web::dashboards())
        .merge(crate::web::pages())
        .fallback(async || Error::NotFound("there is no such path; /v1/openapi.json lists them".into()))
        .with_state(app)
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

impl FromRequestParts<App> for Caller {
    type Rejection = Error;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self> {
        app.admit(bearer(&request.headers)).await
    }
}

/// The query string, whose mistakes are reported as any others.
struct Options<T>(T);

impl<T: DeserializeOwned> FromRequestParts<App> for Options<T> {
    type Rejection = Error;

    async fn from_request_parts(request: &mut Parts, _: &App) -> Result<Self> {
        let parsed = axum::extract::Query::try_from_uri(&request.uri);
        parsed.map(|query| Self(query.0)).map_err(|rejection| Error::Invalid(rejection.body_text()))
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let mut response = json(&serde_json::json!({"error": self.to_string()}));
        *response.status_mut() = StatusCode::from_u16(self.codes().0).expect("the codes are valid");
        let advice = match self {
            Self::Busy(_) | Self::Unavailable(_) => Some((RETRY_AFTER, HeaderValue::from_static("1"))),
            Self::Unauthorized(_) => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            _ => None,
        };
        response.headers_mut().extend(advice);
        response
    }
}

pub fn json(value: &impl Serialize) -> Response {
    match serde_json::to_string(value) {
        // Without the line break, a shell's prompt would follow curl's output on the same line.
        Ok(text) => ([(CONTENT_TYPE, JSON)], Body::from(text + "\n")).into_response(),
        Err(error) => Error::Internal(error.to_string()).into_response(),
    }
}

/// Reads a small body, whatever content type it claims.
pub async fn read_json<T: DeserializeOwned>(body: Body) -> Result<T> {
    let bytes = axum::body::to_bytes(body, MAX_REQUEST_BYTES).await.map_err(|error| {
        let is_too_long = error.into_inner().is::<http_body_util::LengthLimitError>();
        if is_too_long { Error::TooLarge(MAX_REQUEST_BYTES as u64) } else { connection::cut_short() }
    })?;
    serde_json::from_slice(&bytes).map_err(|error| Error::Invalid(format!("the request's JSON does not fit: {error}")))
}
