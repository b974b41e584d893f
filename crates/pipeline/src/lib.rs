//! Derived columns and pipeline files.

mod check;
pub mod derive;
pub mod engine;
mod error;
pub mod export;
pub mod file;
pub mod hbase;
pub mod imhotep;
pub mod inbox;
mod mapper;
pub mod monitor;
pub mod options;
pub mod rollout;
pub mod run;
pub mod starter;
pub mod status;
pub mod stream;
pub mod sync;
pub mod tables;

pub use error::{Error, Result};
pub use file::{PIPELINE_FILE, Pipeline};
pub use monitor::{Counts, Monitor, MonitorOptions, Stop};
