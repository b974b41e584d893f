//! The page's files, compiled into the program. They hold no data, so they need no login.

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// Only the page's own files run, they reach only this server, and no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

macro_rules! embed {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("../../web/", $path)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "index.html",
    "icon.svg",
    "css/base.css",
    "css/controls.css",
    "css/data.css",
    "css/views.css",
    "js/answer.js",
    "js/api.js",
    "js/chart/axes.js",
    "js/chart/index.js",
    "js/chart/plot.js",
    "js/chart/series.js",
    "js/dom.js",
    "js/download.js",
    "js/main.js",
    "js/range-picker.js",
    "js/route.js",
    "js/selection.js",
    "js/sql.js",
    "js/table.js",
    "js/time.js",
    "js/values.js",
    "js/views/activity.js",
    "js/views/code.js",
    "js/views/dashboards.js",
    "js/views/datasets.js",
    "js/views/editor.js",
    "js/views/explore.js",
    "js/views/facets.js",
    "js/views/login.js",
    "js/views/saving.js",
    "js/widgets.js",
];

fn media_type(path: &str) -> &'static str {
    match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    }
}

pub fn pages<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |router, &(path, content)| {
        let headers = [
            (header::CONTENT_TYPE, media_type(path)),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            // After an upgrade, old modules must not meet new ones.
            (header::CACHE_CONTROL, "no-cache"),
        ];
        let url = if path == "index.html" { "/".to_owned() } else { format!("/assets/{path}") };
        router.route(&url, get(async move || (headers, content)))
    })
}
