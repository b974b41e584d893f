//! OpenSearch and Elasticsearch as a target.

mod bulk;
mod client;
mod documents;
mod indexes;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use bulk::Bulk;
use client::Client;
use documents::{Nesting, may_be_vector};
use indexes::{Indexes, Plan};
use reqwest::Method;
use serde_json::{Value, json};
use shardmill_formats::output::days_of;
use xxhash_rust::xxh3::xxh3_128;

use crate::rows::{failed, key_texts};
use crate::target::{Login, Pass, Refusal, Target, TargetResult};

const CONCURRENCY: usize = 4;
const LISTED_AT_A_TIME: usize = 5_000;
const COMPARED_AT_A_TIME: usize = 1_000;
/// Shorter lists of one length are more often coordinates or readings than embeddings.
const LEAST_DIMENSION: usize = 32;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "OpenSearch and Elasticsearch")]
pub struct SearchOptions {
    /// Keep an index for each UTC day of the time column
    #[arg(long)]
    pub by_day: bool,

    /// A JSON file with the index's settings and mappings, instead of those made from the columns' types
    #[arg(long, value_name = "FILE")]
    pub template: Option<PathBuf>,

    /// Shards of a new index [default: one for each 20 GB expected]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub shards: Option<u64>,

    /// Replicas of a new index [default: 1, or 0 on a single node]
    #[arg(long, value_name = "N")]
    pub replicas: Option<u64>,

    /// Map a list of numbers as a vector [default: lists of floats that all have one length, of 32 or more]
    #[arg(long, value_name = "COLUMN=DIMENSION", value_parser = parse_vector)]
    pub vector: Vec<(String, usize)>,

    /// Bulk requests at a time [default: 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    pub concurrency: Option<u8>,

    /// How long to repeat a request while the cluster is down or busy [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = shardmill_formats::parse_duration)]
    pub retry_for: Option<Duration>,

    #[arg(skip)]
    pub api_key: Option<String>,
}

fn parse_vector(text: &str) -> Result<(String, usize), &'static str> {
    let parsed = text.rsplit_once('=').and_then(|(name, dimension)| Some((name.to_owned(), dimension.parse().ok()?)));
    parsed.ok_or("write COLUMN=DIMENSION, such as embedding=384")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Write,
    /// A full pass reads each document first, and writes only those that differ.
    Verify,
    /// Passes go to a new index, which [`Search::promote`] puts in the old one's place.
    Rebuild,
}

pub struct Search {
    indexes: Indexes,
    options: SearchOptions,
    mode: Mode,
    vectors: HashMap<String, usize>,
    open: Option<Open>,
    /// What verifying has found.
    repaired: u64,
}

/// The pass that was begun last.
struct Open {
    pass: Pass,
    generation: String,
    nesting: Nesting,
    bulk: Bulk,
    /// When verifying, a hash of each document that should exist.
    expected: HashSet<u128>,
}

impl Open {
    /// A key that is deleted and added again in one pass must end up there, in whichever order the two arrive.
    fn version(&self, is_upsert: bool) -> u64 {
        self.pass.sequence * 2 + u64::from(is_upsert)
    }

    /// The index and id of each row.
    fn addresses(&self, rows: &RecordBatch, by_day: bool) -> TargetResult<Vec<(String, String)>> {
        let (table, generation) = (&self.pass.table, &self.generation);
        let days = match table.time.filter(|_| by_day) {
            Some(time) => days_of(rows.column(time)).map_err(failed)?,
            None => arrow::array::Date32Array::new_null(rows.num_rows()),
        };
        let index = |day: Option<i32>| match day.and_then(chrono::NaiveDate::from_epoch_days) {
            Some(day) => format!("{generation}-{}", day.format("%Y.%m.%d")).replace('+', ""),
            None => generation.clone(),
        };
        Ok(days.iter().map(index).zip(key_texts(&table.key_of(rows))?).collect())
    }
}

fn hash(index: &str, id: &str) -> u128 {
    xxh3_128(format!("{index}/{id}").as_bytes())
}

fn opened(open: &mut Option<Open>) -> TargetResult<&mut Open> {
    open.as_mut().ok_or_else(|| failed("no pass has begun"))
}

impl Search {
    /// Contacts nothing yet.
    pub fn new(address: &str, login: &Login, options: &SearchOptions, mode: Mode) -> TargetResult<Self> {
        let (client, alias) = Client::new(address, login, options)?;
        let (indexes, vectors) =
            (Indexes { client: Arc::new(client), alias }, options.vector.iter().cloned().collect());
        Ok(Self { indexes, options: options.clone(), mode, vectors, open: None, repaired: 0 })
    }

    /// Documents that were missing, different or superfluous.
    pub fn repaired(&self) -> u64 {
        self.repaired
    }

    /// Fails unless the index that was written last has so many documents.
    pub fn check_count(&mut self, expected: u64) -> TargetResult<()> {
        match self.indexes.count(&opened(&mut self.open)?.generation)? {
            found if found == expected => Ok(()),
            found => Err(failed(format!("the new index has {found} documents, not {expected}, so the old one stays"))),
        }
    }

    /// Gives the rebuilt index the alias, and removes the old one.
    pub fn promote(&mut self) -> TargetResult<()> {
        let Open { pass: Pass { table, .. }, generation, nesting, .. } = opened(&mut self.open)?;
        self.indexes.swap(self.indexes.live(&table.name)?.as_deref(), generation)?;
        self.indexes.prepare(
            generation,
            &Plan { table, nesting, options: &self.options, vectors: &self.vectors },
            true,
        )?;
        self.indexes.remove_all_but(Some(generation), &table.name)
    }

    /// Deletes the documents that the full pass has not written.
    fn purge(&mut self) -> TargetResult<()> {
        let (open, client) = (opened(&mut self.open)?, &self.indexes.client);
        self.indexes.refresh(&open.generation)?;
        let query = json!({ "size": LISTED_AT_A_TIME, "sort": ["_doc"], "_source": false, "version": true, "track_total_hits": true });
        let mut page = client.call(Method::POST, &format!("/{}*/_search?scroll=5m", open.generation), &query)?;
        let mut left = page["hits"]["total"]["value"].as_u64().unwrap_or(0);
        while let Some(hits) = page["hits"]["hits"].as_array().filter(|hits| !hits.is_empty()) {
            left = left.saturating_sub(hits.len() as u64);
            for hit in hits {
                let [index, id] = ["_index", "_id"].map(|name| hit[name].as_str().unwrap_or_default());
                let is_superfluous = match self.mode {
                    Mode::Verify => !open.expected.contains(&hash(index, id)),
                    _ => hit["_version"].as_u64() < Some(open.version(true)),
                };
                if is_superfluous {
                    self.repaired += 1;
                    open.bulk.add(index, id.to_owned(), open.version(false), None)?;
                }
            }
            let next = json!({ "scroll": "5m", "scroll_id": page["_scroll_id"] });
            page = client.call(Method::POST, "/_search/scroll", &next)?;
        }
        // It expires by itself if this fails.
        let _ = client.call(Method::DELETE, "/_search/scroll", &json!({ "scroll_id": page["_scroll_id"] }));
        // A page whose request was repeated has been skipped.
        if left > 0 || page["_shards"]["failed"].as_u64() > Some(0) {
            return Err(crate::target::TargetError::Unavailable("the cluster did not list all documents".into()));
        }
        Ok(())
    }
}

impl Target for Search {
    fn is_missing(&mut self, dataset: &str) -> TargetResult<bool> {
        Ok(self.mode != Mode::Rebuild && self.indexes.live(dataset)?.is_none())
    }

    fn preview(&mut self, columns: &[shardmill_schema::Column], rows: &RecordBatch) {
        for (column, values) in columns.iter().zip(rows.columns()).filter(|(column, _)| may_be_vector(column)) {
            let lengths: HashSet<_> = values.as_list::<i32>().iter().flatten().map(|list| list.len()).collect();
            if let [dimension] = Vec::from_iter(lengths)[..]
                && dimension >= LEAST_DIMENSION
            {
                self.vectors.entry(column.name.clone()).or_insert(dimension);
            }
        }
    }

    fn begin(&mut self, pass: &Pass) -> TargetResult<()> {
        let (table, last) = (&pass.table, self.open.take());
        if self.options.by_day && table.time.is_none() {
            return Err(failed(format!("--by-day needs a time column, and none of {} is sent", table.name)));
        }
        if let Some((name, _)) =
            self.options.vector.iter().find(|(name, _)| table.columns.iter().all(|column| column.name != *name))
        {
            return Err(failed(format!("--vector names {name}, which is not among the columns that are sent")));
        }
        let live = self.indexes.live(&table.name)?;
        let generation = match (&last, live) {
            (Some(last), _) if self.mode == Mode::Rebuild => last.generation.clone(),
            (_, Some(live)) if self.mode != Mode::Rebuild => live,
            (_, live) => {
                self.indexes.remove_all_but(live.as_deref(), &table.name)?;
                format!("{}-{}", self.indexes.alias, pass.sequence)
            }
        };
        let nesting = Nesting::of(&table.columns);
        if !last.is_some_and(|last| last.generation == generation && last.pass.table.columns == table.columns) {
            let plan = Plan { table, nesting: &nesting, options: &self.options, vectors: &self.vectors };
            self.indexes.prepare(&generation, &plan, self.mode != Mode::Rebuild)?;
        }
        let bulk = Bulk::new(self.indexes.client.clone(), self.options.concurrency.map_or(CONCURRENCY, usize::from));
        // Versions are compared within one generation, and one that this pass has made holds nothing older.
        let is_new = generation.ends_with(&format!("-{}", pass.sequence));
        let pass = Pass { is_full: pass.is_full && !is_new, ..pass.clone() };
        self.open = Some(Open { pass, generation, nesting, bulk, expected: HashSet::new() });
        Ok(())
    }

    fn delete(&mut self, rows: &RecordBatch) -> TargetResult<()> {
        let open = opened(&mut self.open)?;
        let (addresses, version) = (open.addresses(rows, self.options.by_day)?, open.version(false));
        addresses.into_iter().try_for_each(|(index, id)| open.bulk.add(&index, id, version, None))
    }

    fn upsert(&mut self, rows: &RecordBatch) -> TargetResult<()> {
        let open = opened(&mut self.open)?;
        let (documents, version) = (open.nesting.documents(rows)?, open.version(true));
        let mut due: Vec<_> = open.addresses(rows, self.options.by_day)?.into_iter().zip(documents.iter()).collect();
        if self.mode == Mode::Verify {
            let mut is_right = Vec::new();
            for part in due.chunks(COMPARED_AT_A_TIME) {
                open.expected.extend(part.iter().map(|((index, id), _)| hash(index, id)));
                let wanted =
                    Value::from_iter(part.iter().map(|((index, id), _)| json!({ "_index": index, "_id": id })));
                let found = self.indexes.client.call(Method::POST, "/_mget", &json!({ "docs": wanted }))?;
                is_right.extend(part.iter().enumerate().map(|(position, (_, document))| {
                    serde_json::from_slice::<Value>(document).is_ok_and(|own| own == found["docs"][position]["_source"])
                }));
            }
            let mut is_right = is_right.into_iter();
            due.retain(|_| is_right.next() != Some(true));
            self.repaired += due.len() as u64;
        }
        due.into_iter().try_for_each(|((index, id), document)| open.bulk.add(&index, id, version, Some(document)))
    }

    fn finish(&mut self) -> TargetResult<Vec<Refusal>> {
        let open = opened(&mut self.open)?;
        let mut refusals = open.bulk.flush()?;
        if open.pass.is_full {
            self.purge()?;
            refusals.extend(opened(&mut self.open)?.bulk.flush()?);
        }
        Ok(refusals)
    }

    fn flush(&mut self) -> TargetResult<Option<Vec<Refusal>>> {
        opened(&mut self.open)?.bulk.flush().map(Some)
    }

    fn resumes_full_pass(&self) -> bool {
        self.mode == Mode::Write
    }

    fn is_by_day(&self) -> bool {
        self.options.by_day
    }
}
