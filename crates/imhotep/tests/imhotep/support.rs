use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use shardmill_imhotep::{BuiltShard, Documents, Field, Kind, Result, ShardReader, ShardWriter, Term};
use shardmill_shard::dictionary::{NumberTable, StringTable};
use shardmill_store::Folder;

/// The original's output, which is kept beside the repository.
pub fn golden() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/imhotep")
}

/// Every file under a folder, by its path there.
pub fn files(folder: impl AsRef<Path>) -> BTreeMap<String, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap()) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            found.extend(files(entry.path()).into_iter().map(|(path, bytes)| (format!("{name}/{path}"), bytes)));
        } else {
            found.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    found
}

/// All that a shard says: each field's terms in order, ints in decimal, with their documents.
#[derive(Clone, Debug, PartialEq)]
pub struct Dump {
    pub documents: u32,
    pub fields: BTreeMap<Field, Vec<(String, Vec<u32>)>>,
}

impl Dump {
    pub fn read(shard: &Path) -> Result<Self> {
        let reader = ShardReader::open(Arc::new(Folder::new(shard)))?;
        let mut fields = BTreeMap::new();
        for field in reader.fields() {
            let mut terms: Vec<(String, Vec<u32>)> = Vec::new();
            reader.read(field, |term, documents| {
                let term = match term {
                    Term::Int(int) => int.to_string(),
                    Term::String(bytes) => String::from_utf8(bytes.into()).unwrap(),
                };
                match terms.last_mut().filter(|last| last.0 == term) {
                    Some(last) => last.1.extend(documents),
                    None => terms.push((term, documents.into())),
                }
                Ok(())
            })?;
            fields.insert(field.clone(), terms);
        }
        Ok(Self { documents: reader.documents(), fields })
    }

    /// Writes each field in this many runs.
    pub fn write(&self, folder: &Path, runs: u32) -> Result<BuiltShard> {
        let writer = ShardWriter::create(folder)?;
        for (field, terms) in &self.fields {
            let pairs =
                terms.iter().flat_map(|(term, documents)| documents.iter().map(move |&document| (document, term)));
            let mut pairs: Vec<_> = pairs.collect();
            pairs.sort();
            for run in 0..runs {
                let (documents, terms): (Vec<u32>, Vec<&String>) =
                    pairs.iter().copied().filter(|pair| pair.0 * runs / self.documents == run).unzip();
                if field.kind == Kind::Int {
                    let (mut table, mut ids) = (NumberTable::new(1), Vec::new());
                    table.number(
                        &[Vec::from_iter(terms.iter().map(|int| int.parse::<i64>().unwrap() as u64))],
                        &mut ids,
                    );
                    writer.add_ints(&field.name, &table, ids, Documents::Listed(&documents))?;
                } else {
                    let mut table = StringTable::new();
                    let ids = terms.iter().map(|term| table.number(term.as_bytes())).collect();
                    writer.add_strings(&field.name, &table, ids, Documents::Listed(&documents))?;
                }
            }
        }
        writer.finish(self.documents)
    }

    pub fn random(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let documents = random.u32(1..200);
        let letters = ['a', 'b', '\0', 'é', '\u{d7ff}', '\u{e000}', '\u{ff5e}', '😀', '😁'];
        let string = |random: &mut fastrand::Rng| (0..random.usize(..5)).map(|_| letters[random.usize(..9)]).collect();
        let mut strings: Vec<String> = (0..random.usize(1..200)).map(|_| string(&mut random)).collect();
        strings.sort_by_key(|string| Vec::from_iter(string.encode_utf16()));
        let mut ints: Vec<i64> =
            (0..100).map(|_| random.i64(..) >> random.u32(..64)).chain([i64::MIN, i64::MAX]).collect();
        ints.sort();
        let mut field = |name: &str, kind, mut terms: Vec<String>| {
            terms.dedup();
            let listed = |term| (term, (0..documents).filter(|_| random.u8(..20) == 0).collect::<Vec<_>>());
            (
                Field { name: name.into(), kind },
                terms.into_iter().map(listed).filter(|term| !term.1.is_empty()).collect(),
            )
        };
        let ints = ints.iter().map(i64::to_string).collect();
        let fields =
            [field("x", Kind::Int, ints), field("x", Kind::String, strings), field("No", Kind::String, Vec::new())];
        Self { documents, fields: fields.into() }
    }
}
