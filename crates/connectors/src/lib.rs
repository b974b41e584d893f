//! Shardmill's clients for other systems. They know nothing of datasets.

pub mod avro;
pub mod database;
pub mod hbase;
mod http;
pub mod kafka;
pub mod lake;
mod rows;
pub mod search;
pub mod target;
