//! Builds a shard from fields given in any order, each in one or more runs of documents.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;
use shardmill_shard::dictionary::{NumberTable, StringTable, recode, rows_by_term};
use shardmill_store::{Folder, Store};

use super::decode::Decoder;
use super::encode::{Encoded, Encoder};
use super::{Field, Kind, METADATA, MOST_DOCUMENTS, Term, index, is_field_name, metadata};
use crate::error::failed;
use crate::ranged::Ranged;
use crate::{BuiltShard, Error, Result};

/// In place of an id: the document has no term.
pub const NO_TERM: u32 = u32::MAX;

/// The document that each id belongs to.
#[derive(Clone, Copy, Debug)]
pub enum Documents<'a> {
    /// One id for each document, from this one on.
    From(u32),
    /// Ascending, with repeats where a document has several terms.
    Listed(&'a [u32]),
}

impl Documents<'_> {
    fn get(self, position: usize) -> u32 {
        match self {
            Self::From(first) => first + position as u32,
            Self::Listed(documents) => documents[position],
        }
    }
}

/// A field's terms and postings for some of the documents.
struct Run {
    first_document: u32,
    /// Of the terms and the postings, in the scratch folder.
    files: [String; 2],
    encoded: Encoded,
}

/// Fields can be added from many threads. To bound memory, add a field once for each run of documents.
pub struct ShardWriter {
    shard: BuiltShard,
    runs: Mutex<BTreeMap<Field, Vec<Run>>>,
    run_count: AtomicU64,
}

impl ShardWriter {
    /// Works in a hidden folder within `folder`.
    pub fn create(folder: &Path) -> Result<Self> {
        Ok(Self { shard: BuiltShard::create(folder)?, runs: Mutex::default(), run_count: AtomicU64::new(0) })
    }

    /// `ids` are numbers from `terms`, which must be UTF-8. Terms that no document has are left out.
    pub fn add_strings(&self, name: &str, terms: &StringTable, ids: Vec<u32>, documents: Documents) -> Result<()> {
        let term = |id: u32| Term::String(terms.get(id));
        let mut sorted = terms.sorted();
        // Byte order is right unless some character needs surrogates.
        if (0..terms.len() as u32).any(|id| terms.get(id).iter().fold(0, |most, &byte| byte.max(most)) >= 0xf0) {
            sorted.sort_by(|&a, &b| term(a).order(term(b)));
        }
        self.add(Field { name: name.to_owned(), kind: Kind::String }, &sorted, term, ids, documents)
    }

    /// `ids` are numbers from `terms`, whose keys are one word: the bits of a signed integer.
    pub fn add_ints(&self, name: &str, terms: &NumberTable, ids: Vec<u32>, documents: Documents) -> Result<()> {
        let ints = &terms.keys()[0];
        let mut entries: Vec<(i64, u32)> = ints.iter().map(|&bits| bits as i64).zip(0..).collect();
        entries.sort_unstable_by_key(|&(int, _)| int);
        let sorted: Vec<u32> = entries.into_iter().map(|(_, id)| id).collect();
        let term = |id: u32| Term::Int(ints[id as usize] as i64);
        self.add(Field { name: name.to_owned(), kind: Kind::Int }, &sorted, term, ids, documents)
    }

    fn add<'a>(
        &self,
        field: Field,
        sorted: &[u32],
        term: impl Fn(u32) -> Term<'a>,
        mut ids: Vec<u32>,
        documents: Documents,
    ) -> Result<()> {
        if !is_field_name(&field.name) {
            return Err(Error::FieldName(field.name));
        }
        let present: Option<Vec<u32>> = ids.contains(&NO_TERM).then(|| {
            let present = (0..ids.len()).filter(|&at| ids[at] != NO_TERM).map(|at| documents.get(at)).collect();
            ids.retain(|&id| id != NO_TERM);
            present
        });
        let documents = present.as_deref().map_or(documents, Documents::Listed);
        let first_document = if ids.is_empty() { 0 } else { documents.get(0) };
        let counts = recode(&mut ids, sorted);
        let lists = rows_by_term(&ids, &counts, u32::MAX, |position| documents.get(position));
        drop(ids);

        let (files, mut encoder) = self.start_run()?;
        let mut rest = &lists[..];
        for (&id, &count) in sorted.iter().zip(&counts) {
            let list;
            (list, rest) = rest.split_at(count as usize);
            encoder.add_documents(list)?;
            encoder.end_term(term(id))?;
        }
        let run = Run { first_document, files, encoded: encoder.finish()? };
        let mut runs = self.runs.lock().unwrap_or_else(PoisonError::into_inner);
        let runs = runs.entry(field).or_default();
        runs.push(run);
        if runs.len() > 1 {
            // The merge makes its own.
            runs.iter_mut().for_each(|run| run.encoded.index = Vec::new());
        }
        Ok(())
    }

    fn start_run(&self) -> Result<([String; 2], Encoder)> {
        let number = self.run_count.fetch_add(1, Ordering::Relaxed);
        let files = [format!("{number}.terms"), format!("{number}.postings")];
        let encoder = Encoder::create(self.shard.scratch().join(&files[0]), self.shard.scratch().join(&files[1]))?;
        Ok((files, encoder))
    }

    /// Merges each field's runs, and writes the indexes and the description.
    pub fn finish(mut self, documents: u32) -> Result<BuiltShard> {
        if documents > MOST_DOCUMENTS {
            return Err(Error::TooManyDocuments);
        }
        let fields = std::mem::take(self.runs.get_mut().unwrap_or_else(PoisonError::into_inner));
        let (path, description) =
            (self.shard.path().join(METADATA), metadata::write(documents, &Vec::from_iter(fields.keys())));
        fs::write(&path, description).map_err(failed("write", &path))?;
        let scratch = Folder::new(self.shard.scratch());
        fields.into_par_iter().try_for_each(|(field, runs)| match <[Run; 1]>::try_from(runs) {
            Ok([only]) => self.place(&field, only),
            Err(runs) => self.place(&field, self.merge(field.kind, runs, &scratch, documents)?),
        })?;
        Ok(self.shard)
    }

    fn merge(&self, kind: Kind, mut runs: Vec<Run>, scratch: &Folder, documents: u32) -> Result<Run> {
        runs.sort_by_key(|run| run.first_document);
        let mut decoders = Vec::new();
        for Run { files: [terms, postings], encoded, .. } in &runs {
            let terms = Ranged::new(scratch, terms, 0..encoded.term_bytes);
            let postings = Ranged::new(scratch, postings, 0..encoded.posting_bytes);
            let mut decoder = Decoder::new(kind, terms, postings, documents);
            if decoder.advance()? {
                decoders.push(decoder);
            }
        }
        // Sorted so that the last has the least term, and of equal terms the earliest documents.
        let order =
            |decoders: &[Decoder], a: usize, b: usize| decoders[b].term().order(decoders[a].term()).then(b.cmp(&a));
        let mut waiting: Vec<usize> = (0..decoders.len()).collect();
        waiting.sort_by(|&a, &b| order(&decoders, a, b));
        let (files, mut encoder) = self.start_run()?;
        while let Some(run) = waiting.pop() {
            decoders[run].read_documents(|_, documents| encoder.add_documents(documents))?;
            if waiting.last().is_none_or(|&next| decoders[next].term() != decoders[run].term()) {
                encoder.end_term(decoders[run].term())?;
            }
            if decoders[run].advance()? {
                waiting.insert(waiting.partition_point(|&other| order(&decoders, other, run).is_lt()), run);
            }
        }
        runs.iter().flat_map(|run| &run.files).try_for_each(|file| scratch.delete(file))?;
        Ok(Run { first_document: 0, files, encoded: encoder.finish()? })
    }

    fn place(&self, field: &Field, Run { files, encoded, .. }: Run) -> Result<()> {
        let shard = self.shard.path();
        for (file, name) in files.iter().zip([field.terms_file(), field.postings_file()]) {
            let path = shard.join(name);
            fs::rename(self.shard.scratch().join(file), &path).map_err(failed("write", &path))?;
        }
        if encoded.index.is_empty() {
            return Ok(());
        }
        let too_long = |bytes| Error::LongTerm { field: field.name.clone(), bytes, document: encoded.first_document };
        let (tree, folder) = (index::build(encoded.index).map_err(too_long)?, shard.join(field.index_folder()));
        fs::create_dir(&folder)
            .and_then(|()| fs::write(folder.join("index.bin"), tree))
            .map_err(failed("write", &folder))
    }
}
