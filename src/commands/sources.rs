//! What `load` and `update` read.

use std::io::IsTerminal;
use std::path::Path;

use anyhow::Result;
use shardmill_dataset::Dataset;
use shardmill_pipeline::tables::{Purpose, Sources};

use crate::context::Context;
use crate::report::Usage;

/// The sources as typed, or else standard input. A terminal gets `advice` instead of waiting for typed rows.
pub fn or_stdin(typed: Vec<String>, advice: &str) -> Result<Vec<String>, Usage> {
    match typed.is_empty() {
        false => Ok(typed),
        true if std::io::stdin().is_terminal() => Err(Usage(advice.to_owned())),
        true => Ok(vec!["-".to_owned()]),
    }
}

pub fn gather(dataset: &Dataset, names: &[String], purpose: Purpose, context: &Context) -> Result<Sources> {
    Ok(Sources::gather(dataset, names, purpose, Some(Path::new(context.store())), Path::new(""))?)
}
