//! The web page's files, and the dashboards that it saves.

mod assets;
mod dashboard;
mod routes;
mod shelf;

pub use assets::pages;
pub use routes::dashboards;
