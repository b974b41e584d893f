//! One client's connection, and the checks that come before any route.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, HOST, ORIGIN, X_CONTENT_TYPE_OPTIONS};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Request};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use hyper::body::{Body as _, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tower_service::Service;

use crate::limits::Turn;
use crate::patient::Patient;
use crate::{App, Error, Result};

/// Longer than load balancers keep an idle connection, so that they are the ones to close it.
const IDLE: Duration = Duration::from_secs(75);
const BUFFER_BYTES: usize = 128 << 10;

pub struct Door {
    app: App,
    router: Router,
    tls: Option<TlsAcceptor>,
}

impl Door {
    pub fn new(app: App, tls: Option<TlsAcceptor>) -> Self {
        Self { router: super::router(app.clone()), app, tls }
    }

    pub async fn serve(self: Arc<Self>, stream: TcpStream, turn: Result<Turn>) {
        let patience = self.app.limits.stall_timeout;
        let stream = Patient::new(stream, patience);
        match &self.tls {
            None => self.converse(stream, turn.is_ok()).await,
            Some(tls) => {
                if let Ok(Ok(stream)) = timeout(patience, tls.accept(stream)).await {
                    self.converse(stream, turn.is_ok()).await;
                }
            }
        }
    }

    async fn converse(&self, stream: impl AsyncRead + AsyncWrite + Unpin, is_admitted: bool) {
        let service = service_fn(|request| async move { Ok::<_, Infallible>(self.answer(request, is_admitted).await) });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(if is_admitted { IDLE } else { self.app.limits.stall_timeout })
            .max_buf_size(BUFFER_BYTES)
            .keep_alive(is_admitted)
            .serve_connection(TokioIo::new(stream), service);
        // A token of its own, so that connections do not contend for one lock whenever they wake.
        let (mut connection, stopping) = (pin!(connection), self.app.stopping.child_token());
        if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }

    async fn answer(&self, request: Request<Incoming>, is_admitted: bool) -> Response {
        let started = Instant::now();
        let allowed = if is_admitted { self.check_site(request.headers()) } else { Err(Error::Busy("connections")) };
        let request = request.map(|body| unless_stalled(body, self.app.limits.stall_timeout));
        let mut response = match allowed {
            Ok(()) => self.router.clone().call(request).await.into_response(),
            Err(error) => error.into_response(),
        };
        let headers = response.headers_mut();
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
        self.app.http.traffic.record(response.status().as_u16(), started.elapsed());
        response
    }

    /// Keeps out the pages of other sites, also those whose name has been pointed at this machine.
    fn check_site(&self, headers: &HeaderMap) -> Result<()> {
        let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        if self.app.access.is_open() && !host.parse::<Authority>().is_ok_and(|named| is_loopback(named.host())) {
            let reason = "without an access file, the Host header must be localhost or a loopback address";
            return Err(Error::Forbidden(reason.into()));
        }
        let Some(origin) = headers.get(ORIGIN) else { return Ok(()) };
        let site = origin.to_str().ok().and_then(|origin| origin.split_once("://")).map(|(_, site)| site);
        if site.is_some_and(|site| site.eq_ignore_ascii_case(host))
            || self.app.origins.iter().any(|known| known == origin)
        {
            return Ok(());
        }
        Err(Error::Forbidden(
            "the Origin header names another site; behind a proxy, start the server with --origin".into(),
        ))
    }
}

pub fn is_loopback(host: &str) -> bool {
    host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        || host.eq_ignore_ascii_case("localhost")
}

pub fn cut_short() -> Error {
    Error::Invalid("the request's body stopped before its end".into())
}

fn unless_stalled(body: Incoming, patience: Duration) -> Body {
    if body.is_end_stream() {
        return Body::empty();
    }
    Body::from_stream(futures::stream::try_unfold(Body::new(body).into_data_stream(), move |mut parts| async move {
        let part = timeout(patience, parts.next()).await.map_err(axum::Error::new)?.transpose()?;
        Ok::<_, axum::Error>(part.map(|part| (part, parts)))
    }))
}
