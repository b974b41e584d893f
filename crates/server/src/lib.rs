//! Serves a store over HTTP and the Postgres protocol.
//!
//! A [`Server`] keeps no state of its own. `replica` follows the store's versions, `access` says who may see what, and
//! `state` joins the two for `http` and `postgres`.

mod access;
mod error;
mod execution;
mod http;
mod limits;
mod metrics;
mod patient;
mod postgres;
pub mod replica;
mod serve;
mod state;
mod web;

use access::Caller;
pub use access::add_token;
pub use error::{Error, Result};
pub use serve::{ServeOptions, Server};
use state::App;

/// Runs work that computes for long, or waits for the store, on another thread than those that answer clients.
async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Internal(error.to_string()))?
}
