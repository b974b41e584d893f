//! The pipeline file, `shardmill.toml`, read into checked values.
//!
//! A new section is a field of [`Target`] and a line in `target.rs` that reads it from the command's own flags.

mod order;
mod section;
mod sync;
mod target;
mod variables;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use section::{Document, Section, Value};
pub use target::{Check, Query, Target, Updates};
pub use variables::Variables;

use crate::derive::Recipe;
use crate::{Error, Result};

pub const PIPELINE_FILE: &str = "shardmill.toml";

pub struct Pipeline {
    path: PathBuf,
    store: Option<String>,
    targets: Vec<Target>,
    variables: Variables,
}

impl Pipeline {
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = read(path)?;
        let mut reader = Reader::new(Document { path, text: &text });
        let document = reader.document;
        let mut root = document.root()?;
        let (store, datasets) = (reader.store(&mut root)?, root.take("datasets"));
        root.finish()?;
        let datasets = datasets.map(|datasets| document.section(datasets, "datasets")).transpose()?;
        let entries = datasets.map(Section::into_entries).unwrap_or_default();
        if entries.is_empty() {
            return Err(document.error(0..0, "it declares no dataset; add a table such as [datasets.sales]"));
        }
        let targets = entries.into_iter().map(|(name, table)| reader.target(name, table)).collect::<Result<_>>()?;
        Ok(Self { path: path.to_owned(), store, targets: in_order(targets)?, variables: reader.variables })
    }

    /// For a command that works without a file.
    pub fn empty() -> Self {
        Self { path: PIPELINE_FILE.into(), store: None, targets: Vec::new(), variables: Variables::default() }
    }

    /// Reads only `store`, so that commands which need no more work without the file's other variables.
    pub fn store_of(path: &Path) -> Result<Option<String>> {
        let text = read(path)?;
        let document = Document { path, text: &text };
        Reader::new(document).store(&mut document.root()?)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What the file's paths are relative to, and where its programs run.
    pub fn folder(&self) -> &Path {
        folder_of(&self.path)
    }

    pub fn store(&self) -> Option<&str> {
        self.store.as_deref()
    }

    /// Each after those that it reads.
    pub fn targets(&self) -> &[Target] {
        &self.targets
    }

    pub fn target(&self, dataset: &str) -> Option<&Target> {
        self.targets.iter().find(|target| target.name == dataset)
    }

    pub fn recipes(&self, dataset: &str) -> Vec<Recipe> {
        self.target(dataset).map(|target| target.recipes.clone()).unwrap_or_default()
    }

    pub fn variables(&self) -> &Variables {
        &self.variables
    }
}

fn read(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => Error::NoFile(path.to_owned()),
        _ => Error::Unreadable { path: path.to_owned(), cause },
    })
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Also respells each input as the dataset that SQL would find for it.
fn in_order(mut targets: Vec<Target>) -> Result<Vec<Target>> {
    let names: Vec<String> = targets.iter().map(|target| target.name.clone()).collect();
    for input in targets.iter_mut().flat_map(Target::inputs_mut).filter(|input| !names.contains(input)) {
        if let Some(name) = names.iter().find(|name| name.to_lowercase() == input.to_lowercase()) {
            input.clone_from(name);
        }
    }
    for target in &mut targets {
        target.check_inputs.retain(|input| *input != target.name);
    }
    let reads = |one: usize, other: usize| targets[one].needs().any(|input| *input == names[other]);
    let order = order::order(targets.len(), reads).map_err(|cycle| Error::File {
        place: targets[cycle[0]].place.clone(),
        problem: format!("datasets read each other in a cycle: {}", chain(&cycle, |index| &names[index])),
    })?;
    Ok(order.into_iter().map(|index| targets[index].clone()).collect())
}

fn chain<'a>(cycle: &[usize], name: impl Fn(usize) -> &'a String) -> String {
    cycle.iter().map(|&index| name(index).as_str()).collect::<Vec<_>>().join(" -> ")
}

struct Reader<'a> {
    document: Document<'a>,
    variables: Variables,
}

impl<'a> Reader<'a> {
    fn new(document: Document<'a>) -> Self {
        Self { document, variables: Variables::default() }
    }

    fn store(&mut self, root: &mut Section) -> Result<Option<String>> {
        root.take("store").map(|value| self.expanded(&value, "store").map(|store| self.beside_file(store))).transpose()
    }

    /// Text that may take variables.
    fn expanded(&mut self, value: &Value, key: &str) -> Result<String> {
        let unset =
            |name| self.document.error(value.span(), format!("{key} needs the variable {name}, which is not set"));
        self.variables.expand(self.document.text(value, key)?).map_err(unset)
    }

    fn beside_file(&self, location: String) -> String {
        match self.document.path.parent() {
            Some(folder) if !location.contains("://") => folder.join(location).to_string_lossy().into_owned(),
            _ => location,
        }
    }
}
