//! Against the original's own output. Run these with `cargo test -- --ignored`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use md5::{Digest, Md5};
use serde_json::Value;
use shardmill_imhotep::sqar::{Packing, pack};
use shardmill_imhotep::{Field, Kind};
use shardmill_store::Folder;

use crate::support::{Dump, files, golden};

fn children(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn cases() -> impl Iterator<Item = (PathBuf, Dump)> {
    let cases: Vec<_> = children(&golden()).into_iter().filter(|case| case.join("flamdex").exists()).collect();
    assert_eq!(cases.len(), 15);
    cases.into_iter().map(|case| {
        let text = fs::read_to_string(case.join("dump.json"))
            .or_else(|_| std::io::read_to_string(flate2::read::GzDecoder::new(File::open(case.join("dump.json.gz"))?)));
        let json: Value = serde_json::from_str(&text.unwrap()).unwrap();
        let mut dump = Dump { documents: json["numDocs"].as_u64().unwrap() as u32, fields: Default::default() };
        for (key, kind) in [("intFields", Kind::Int), ("stringFields", Kind::String)] {
            for (name, terms) in json[key].as_object().unwrap() {
                let listed =
                    |(term, list): (&String, &Value)| (term.clone(), serde_json::from_value(list.clone()).unwrap());
                dump.fields.insert(
                    Field { name: name.clone(), kind },
                    terms.as_object().unwrap().iter().map(listed).collect(),
                );
            }
        }
        (case, dump)
    })
}

#[test]
#[ignore = "needs ../shared"]
fn the_writer_reproduces_every_shard() {
    let scratch = tempfile::tempdir().unwrap();
    for (case, dump) in cases() {
        let expected = files(&children(&case.join("flamdex"))[0]);
        for runs in [1, 3] {
            assert!(files(dump.write(scratch.path(), runs).unwrap().path()) == expected, "{case:?} in {runs} runs");
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn the_reader_reproduces_every_dump() {
    for (case, dump) in cases() {
        let forms = children(&case).into_iter().filter(|form| form.is_dir() && !form.ends_with("input"));
        for form in forms {
            assert!(Dump::read(&children(&form)[0]).unwrap() == dump, "{form:?}");
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn an_int_index_of_two_leaves_is_reproduced() {
    let (scratch, all) = (tempfile::tempdir().unwrap(), Vec::from_iter(0..170_000));
    let fields = [
        ("n", Kind::Int, all.iter().map(|&n: &u32| (n.to_string(), vec![n])).collect()),
        ("unixtime", Kind::Int, vec![("1579154400".into(), all.clone())]),
        ("allbit", Kind::String, vec![("1".into(), all.clone())]),
    ];
    let fields = fields.map(|(name, kind, terms)| (Field { name: name.into(), kind }, terms)).into();
    let shard = Dump { documents: 170_000, fields }.write(scratch.path(), 1).unwrap();
    let hex = |bytes| Md5::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let sums: String =
        files(shard.path()).into_iter().map(|(path, bytes)| format!("{}  {path}\n", hex(bytes))).collect();
    assert_eq!(sums, fs::read_to_string(golden().join("bigints/md5sums.txt")).unwrap());
}

#[test]
#[ignore = "needs ../shared"]
fn tables_of_contents_match_but_for_times_and_compressed_offsets() {
    let scratch = tempfile::tempdir().unwrap();
    let shard = Folder::new(&children(&golden().join("tokens/flamdex"))[0]);
    let forms = [("sqar", "gzip"), ("sqar-none", "none"), ("sqar-snappy", "snappy"), ("sqar-perfile", "gzip")];
    for (form, compressor) in forms {
        let packing = Packing { compressor: compressor.parse().unwrap(), per_file: form == "sqar-perfile" };
        pack(&shard, &Folder::new(scratch.path().join(form)), packing).unwrap();
        let columns = |sqar: &Path| -> Vec<String> {
            let text = fs::read_to_string(sqar.join("metadata.txt")).unwrap();
            let cells = text.lines().flat_map(|line| line.split('\t').zip(1..));
            cells.filter(|&(_, at)| at != 3 && (at != 5 || compressor == "none")).map(|(cell, _)| cell.into()).collect()
        };
        assert_eq!(columns(&scratch.path().join(form)), columns(&children(&golden().join("tokens").join(form))[0]));
    }
}
