use std::fs;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use shardmill_imhotep::{Error, ExportOptions, Exporter, Field, Kind, Period, ShardName};

use crate::support::{Dump, files};

#[test]
fn shards_read_back_and_do_not_depend_on_runs() {
    let scratch = tempfile::tempdir().unwrap();
    for seed in 0..20 {
        let dump = Dump::random(seed);
        let [whole, merged] = [1, 5].map(|runs| dump.write(scratch.path(), runs).unwrap());
        assert_eq!(Dump::read(&whole.path()).unwrap(), dump, "seed {seed}");
        assert_eq!(files(whole.path()), files(merged.path()), "seed {seed}");
    }
}

#[test]
fn damage_is_reported_with_its_place_and_never_panics() {
    let scratch = tempfile::tempdir().unwrap();
    let (shard, mut random) = (Dump::random(3).write(scratch.path(), 1).unwrap(), fastrand::Rng::with_seed(1));
    for (name, whole) in
        files(shard.path()).into_iter().filter(|(name, _)| name.starts_with("fld-x") && !name.contains('/'))
    {
        for _ in 0..40 {
            let (mut changed, at) = (whole.clone(), random.usize(..whole.len()));
            changed[at..].iter_mut().take(random.usize(1..12)).for_each(|byte| *byte = random.u8(..) | 0x80);
            fs::write(shard.path().join(&name), changed).unwrap();
            assert!(matches!(Dump::read(&shard.path()), Ok(_) | Err(Error::Damaged { .. })));
            fs::write(shard.path().join(&name), &whole[..at]).unwrap();
            let error = Dump::read(&shard.path()).unwrap_err().to_string();
            assert!(error.contains("fld-x.") && error.contains("damaged at byte"), "{error}");
        }
        fs::write(shard.path().join(&name), whole).unwrap();
    }
}

#[test]
fn metadata_is_read_in_any_style_and_checked() {
    let (scratch, dump) = (tempfile::tempdir().unwrap(), Dump::random(1));
    let shard = dump.write(scratch.path(), 1).unwrap();
    let (path, count) = (shard.path().join("metadata.txt"), dump.documents);
    let written = format!("formatVersion: 0\nintFields:\n- x\nnumDocs: {count}\nstringFields:\n- 'No'\n- x\n");
    assert_eq!(fs::read_to_string(&path).unwrap(), written);
    let with = |text: &str| {
        fs::write(&path, text).unwrap();
        Dump::read(&shard.path()).map_err(|error| error.to_string())
    };
    assert_eq!(with(&format!("!!a.B\r\n# numDocs: 1\r\n{{numDocs: {count}, intFields: [\"x\"]}}")).unwrap(), dump);
    assert!(with("numDocs: 5\nformatVersion: 2").unwrap_err().contains("metadata.txt:2: formatVersion is 2"));
    assert!(with("numDocs: 2000000000").unwrap_err().contains("far more than its fields mention"));
    assert!(with("numDocs: 500\nintFields: [y]").unwrap_err().contains("fld-y.intterms is missing"));
}

#[test]
fn long_terms_are_kept_but_left_out_of_the_index() {
    let scratch = tempfile::tempdir().unwrap();
    let with_lengths = |first: usize, others: usize| {
        let length = |rank| {
            if rank == 0 {
                first
            } else if rank % 64 == 0 {
                others
            } else {
                0
            }
        };
        let terms = (0..200).map(|rank| (format!("{rank:03}{}", "x".repeat(length(rank))), vec![rank])).collect();
        Dump { documents: 200, fields: [(Field { name: "x".into(), kind: Kind::String }, terms)].into() }
    };
    for (first, others, keys) in [(0, 32_748, 4), (33_000, 33_000, 1), (0, 70_000, 1), (65_506, 0, 1), (60_000, 0, 4)] {
        let dump = with_lengths(first, others);
        let shard = dump.write(scratch.path(), 1).unwrap();
        let index = &files(shard.path())["fld-x.strindex/index.bin"];
        assert_eq!(index[index.len() - 17], keys, "{first} and {others}");
        assert_eq!(Dump::read(&shard.path()).unwrap(), dump);
    }
    assert!(matches!(with_lengths(65_507, 0).write(scratch.path(), 1), Err(Error::LongTerm { bytes: 65_510, .. })));
}

#[test]
fn names_are_in_utc_minus_six() {
    let name = ShardName::parse("index19950801.00-19950802.00.20171006095305.sqar").unwrap();
    assert_eq!((name.range.start, name.range.end), (807_256_800, 807_343_200));
    assert_eq!(name.to_string(), "index19950801.00-19950802.00.20171006095305");
    assert_eq!(ShardName::parse("index19950801"), Some(ShardName { version: 0, ..name }));
    assert_eq!(ShardName::parse("index19950801.23").unwrap().range.end, name.range.end);
    assert_eq!(ShardName::parse("index19950231"), None);
    let future = ShardName { version: 29_990_101_000_000, ..name };
    assert_eq!(ShardName::next(name.range, [future]).version, future.version + 1);
}

#[test]
fn an_export_is_the_same_with_little_memory() {
    let export = |memory| {
        let (scratch, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(7));
        let mut batch = || {
            let times = Int64Array::from_iter_values((0..50).map(|_| random.i64(-100_000..100_000)));
            let words: StringArray = (0..50).map(|_| random.bool().then(|| random.u8(..).to_string())).collect();
            RecordBatch::try_from_iter([("unixtime", Arc::new(times) as ArrayRef), ("word", Arc::new(words))]).unwrap()
        };
        let options = ExportOptions { time: 0, period: Period::Day, packing: None, memory };
        let mut exporter = Exporter::new(scratch.path().to_str().unwrap(), batch().schema(), options).unwrap();
        (0..6).for_each(|_| exporter.write(&batch()).unwrap());
        Vec::from_iter(exporter.finish().unwrap().shards.iter().map(|name| files(scratch.path().join(name))))
    };
    let roomy = export(usize::MAX);
    assert_eq!(roomy.len(), 3);
    assert_eq!(export(0), roomy);
}
