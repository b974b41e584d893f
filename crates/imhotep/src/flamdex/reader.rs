//! Opens a shard, plain or packed.

use std::sync::Arc;

use shardmill_store::Store;

use super::decode::Decoder;
use super::{Field, METADATA, Term, metadata};
use crate::ranged::{Ranged, Sizes, read_text, sizes};
use crate::{BuiltShard, Error, Result, sqar};

/// With more documents than this that no field can mention, numDocs is taken to be damaged.
const MOST_EMPTY_DOCUMENTS: u64 = 1 << 24;

pub struct ShardReader {
    store: Arc<dyn Store>,
    /// For messages, which must not name a temporary copy.
    shard: String,
    sizes: Sizes,
    documents: u32,
    fields: Vec<Field>,
    /// A sqar's members, which `store` then points to.
    _unpacked: Option<BuiltShard>,
}

impl ShardReader {
    /// `store` is a Flamdex directory or a sqar, which is checked and unpacked into the temporary folder.
    pub fn open(mut store: Arc<dyn Store>) -> Result<Self> {
        let shard = store.locate("").trim_end_matches('/').to_owned();
        let (mut files, mut unpacked) = (sizes(&*store)?, None);
        let has_fields = files.keys().any(|file| Field::of_terms_file(file).is_some());
        if !has_fields && (shard.ends_with(".sqar") || files.keys().any(|file| sqar::is_archive_name(file))) {
            let members = sqar::extract(&*store, &std::env::temp_dir())?;
            store = Arc::new(members.store());
            (files, unpacked) = (sizes(&*store)?, Some(members));
        }
        let unreadable = |problem: String| Error::NotFlamdex { shard: shard.clone(), problem };
        let size = files.get(METADATA).ok_or_else(|| unreadable(format!("it has no {METADATA}")))?;
        let described = metadata::parse(&read_text(&*store, METADATA, *size)?, &format!("{shard}/{METADATA}"))?;
        let mut fields: Vec<Field> = files.keys().filter_map(|file| Field::of_terms_file(file)).collect();
        fields.sort();
        let mut needed =
            fields.iter().chain(&described.fields).flat_map(|field| [field.terms_file(), field.postings_file()]);
        if let Some(missing) = needed.find(|file| !files.contains_key(file)) {
            return Err(unreadable(format!("{missing} is missing; get a whole copy")));
        }
        let reader = Self {
            store,
            shard: shard.clone(),
            sizes: files,
            documents: described.documents,
            fields,
            _unpacked: unpacked,
        };
        if u64::from(reader.documents) > reader.posting_bytes() + MOST_EMPTY_DOCUMENTS {
            return Err(unreadable(format!("numDocs is {}, far more than its fields mention", reader.documents)));
        }
        Ok(reader)
    }

    pub fn documents(&self) -> u32 {
        self.documents
    }

    /// By name, and int before string.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// At least one for each term of each document.
    pub(crate) fn posting_bytes(&self) -> u64 {
        self.fields.iter().map(|field| self.size(&field.postings_file())).sum()
    }

    pub(crate) fn term_bytes(&self) -> u64 {
        self.fields.iter().map(|field| self.size(&field.terms_file())).sum()
    }

    fn size(&self, file: &str) -> u64 {
        self.sizes.get(file).copied().unwrap_or(0)
    }

    /// Hands over each term in order with its ascending documents. A long list comes in several calls.
    pub fn read(&self, field: &Field, mut take: impl FnMut(Term, &[u32]) -> Result<()>) -> Result<()> {
        let open = |file: String| {
            Ranged::new(&*self.store, &file, 0..self.size(&file)).known_as(format!("{}/{file}", self.shard))
        };
        let mut decoder =
            Decoder::new(field.kind, open(field.terms_file()), open(field.postings_file()), self.documents);
        while decoder.advance()? {
            decoder.read_documents(&mut take)?;
        }
        Ok(())
    }
}
