//! The flags that every command takes, and what they open.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use shardmill_dataset::Catalog;
use shardmill_extract::parse_size;
use shardmill_pipeline::derive::Formulas;
use shardmill_pipeline::engine::{Dispatcher, EngineOptions, PlanFolder};
use shardmill_pipeline::{PIPELINE_FILE, Pipeline};
use shardmill_sql::{At, MemoryBudget, Session};
use shardmill_store::DiskCache;

use crate::report::Usage;

const USUAL_STORE: &str = "shardmill-data";
const STORE_VARIABLE: &str = "SHARDMILL_STORE";
const LEAST_MEMORY: u64 = 64 << 20;
const LASTING_CACHE: u64 = 256 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Context {
    /// The folder, s3://BUCKET/PATH or hdfs://HOST:PORT/PATH that holds the datasets [default: the store of ./shardmill.toml, or
    /// else ./shardmill-data]
    #[arg(long, global = true, env = STORE_VARIABLE, value_name = "FOLDER|URL")]
    store: Option<String>,

    /// The memory that SQL may use, such as 4GB; sorts and groupings spill to disk beyond it [default: 80% of the machine's]
    #[arg(long, global = true, env = "SHARDMILL_MEMORY", value_parser = parse_memory, value_name = "SIZE")]
    memory: Option<u64>,

    /// Where to keep what is read from an S3 or HDFS store [default: ~/.cache/shardmill]
    #[arg(long, global = true, env = "SHARDMILL_CACHE_DIR", value_name = "FOLDER", hide_short_help = true)]
    cache_dir: Option<PathBuf>,

    /// The disk space that this may take; 0 keeps nothing
    #[arg(long, global = true, env = "SHARDMILL_CACHE_SIZE", default_value = "2GB", hide_short_help = true)]
    #[arg(value_parser = parse_cache_size, value_name = "SIZE")]
    cache_size: u64,

    /// The store that the pipeline file names, once that has been read.
    #[arg(skip)]
    file_store: OnceLock<Option<String>>,

    #[arg(skip)]
    plan: Option<Arc<PlanFolder>>,
}

impl Context {
    /// Takes the store from this file, and not from one in the present folder. The flag and the variable still win.
    pub fn use_pipeline(&self, pipeline: &Pipeline) {
        let named = self.file_store.get_or_init(|| pipeline.store().map(str::to_owned));
        if self.store.is_some() && named.is_some() && self.store != *named && self.store_flag().is_none() {
            crate::report::note(format_args!(
                "note: {STORE_VARIABLE} overrides the store of {}",
                pipeline.path().display()
            ));
        }
    }

    /// The store's location, for messages. If it cannot be told, opening the catalog says why.
    pub fn store(&self) -> &str {
        self.locate_store().unwrap_or(USUAL_STORE)
    }

    /// The `--store` that another command would need to find the same datasets.
    pub fn store_flag(&self) -> Option<&str> {
        self.store.as_deref().filter(|&store| std::env::var(STORE_VARIABLE).as_deref() != Ok(store))
    }

    /// Where the tasks of the command's jobs run.
    pub fn dispatcher(&self, options: &EngineOptions) -> Result<Dispatcher> {
        let notify = Arc::new(|note: &str| crate::report::note(format_args!("note: {note}")));
        Dispatcher::new(options, self.plan.clone(), notify).map_err(|error| Usage(error.to_string()).into())
    }

    pub fn is_planned(&self) -> bool {
        self.plan.is_some()
    }

    /// For a command that is typed after `outer`'s `plan`.
    pub fn within(self, outer: &Self) -> Self {
        let is_own = self.store_flag().is_some();
        Self { store: if is_own { self.store } else { outer.store.clone() }, ..self }
    }

    /// For the command of a plan.
    pub fn following(self, plan: Arc<PlanFolder>) -> Self {
        Self { store: Some(plan.command().store.clone()), plan: Some(plan), ..self }
    }

    pub fn locate_store(&self) -> Result<&str> {
        if let Some(store) = &self.store {
            return Ok(store);
        }
        let file = Path::new(PIPELINE_FILE);
        if self.file_store.get().is_none() && file.exists() {
            let named = Pipeline::store_of(file)?;
            self.file_store.get_or_init(|| named);
        }
        Ok(self.file_store.get().and_then(Option::as_deref).unwrap_or(USUAL_STORE))
    }

    pub fn catalog(&self) -> Result<Catalog> {
        self.catalog_within(self.budget())
    }

    /// For a command that runs for good and reads most data once. The usual cache would slowly fill with that.
    pub fn lasting_catalog(&self) -> Result<Catalog> {
        let usual = self.budget();
        let cache_bytes = if self.memory.is_some() { usual.cache_bytes } else { usual.cache_bytes.min(LASTING_CACHE) };
        self.catalog_within(MemoryBudget { cache_bytes, ..usual })
    }

    /// Reads the store itself, never a local copy.
    pub fn uncached_catalog(&self) -> Result<Catalog> {
        Ok(Catalog::new(shardmill_store::open(self.locate_store()?)?, self.budget().cache_bytes)
            .with_formulas(Arc::new(Formulas)))
    }

    pub fn session(&self, at: At) -> Result<Session> {
        let budget = self.budget();
        Ok(Session::new(self.catalog_within(budget)?, at, budget)?)
    }

    fn catalog_within(&self, budget: MemoryBudget) -> Result<Catalog> {
        let store = shardmill_store::open_with_cache(self.locate_store()?, || self.disk_cache())?;
        Ok(Catalog::new(store, budget.cache_bytes).with_formulas(Arc::new(Formulas)))
    }

    fn disk_cache(&self) -> Option<DiskCache> {
        let caches = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
        let usual = || Some(caches.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("shardmill"));
        let folder = self.cache_dir.clone().or_else(usual)?;
        (self.cache_size > 0).then(|| DiskCache::new(&folder, self.cache_size))
    }

    pub fn budget(&self) -> MemoryBudget {
        self.memory.map_or_else(MemoryBudget::of_this_machine, MemoryBudget::within)
    }
}

fn parse_memory(written: &str) -> Result<u64, &'static str> {
    parse_size(written).filter(|&bytes| bytes >= LEAST_MEMORY).ok_or("expected 64MB or more, such as 512MB or 4GB")
}

fn parse_cache_size(written: &str) -> Result<u64, &'static str> {
    if written == "0" { Ok(0) } else { parse_size(written).ok_or("expected 0, or a size such as 512MB or 4GB") }
}
