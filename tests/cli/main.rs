//! Tests that run the real binary.

mod alter;
mod commands;
mod convert;
mod convert_golden;
mod delete;
mod derive;
mod diff;
mod durability;
mod export;
mod files;
mod fixtures;
mod load;
mod mapper;
mod migration;
mod query;
mod retry;
mod rollout;
mod run;
mod samples;
mod serve;
mod servers;
mod status;
mod support;
mod update;
mod upkeep;
mod watch;
