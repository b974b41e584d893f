//! `imhotep convert` on the inputs of Imhotep's own converter, which are looked for in `../shared`.

use std::fs;
use std::path::{Path, PathBuf};

use crate::convert::{Files, Site, files, refused};

fn data(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data").join(path)
}

fn only_child(folder: &str) -> PathBuf {
    fs::read_dir(data(&format!("imhotep/{folder}"))).unwrap().next().unwrap().unwrap().path()
}

fn input(case: &str) -> (String, Vec<u8>) {
    let path = if case == "nasa" { data("real/nasa_19950801.tsv") } else { only_child(&format!("{case}/input")) };
    (path.file_name().unwrap().to_str().unwrap().into(), fs::read(path).unwrap())
}

fn converted(name: &str, content: impl AsRef<[u8]>) -> Files {
    let site = Site::with(name, content);
    site.run(&[], 0);
    site.shard("t")
}

#[test]
#[ignore = "needs ../shared"]
fn only_the_fields_in_which_the_original_loses_data_differ() {
    let cases = [
        ("nasa", ""),
        ("unicode", ""),
        ("btree", ""),
        ("yaml", ""),
        ("latecut", ""),
        ("ints", "odd"),
        ("detect", "i20_b71 i91_b0"),
        ("fewrows", "allblank oneblank oneint"),
        ("tokens", "bibigram bitok none num numtok only pipetok startok"),
        ("twotimes", "allbit allbit_2 dup dup_2 mixed mixed_2 qtok qtok_2 unixtime unixtime_2"),
        ("typed", "allbit auto"),
    ];
    let differing = |case| {
        let (name, content) = input(case);
        let (ours, theirs) = (converted(&name, content), files(&only_child(&format!("{case}/flamdex"))));
        let differing: Vec<_> =
            ours.keys().chain(theirs.keys()).filter(|&file| ours.get(file) != theirs.get(file)).collect();
        let mut fields: Vec<_> =
            differing.iter().filter_map(|file| file.strip_prefix("fld-")?.split('.').next()).collect();
        assert!(differing.is_empty() || !fields.is_empty(), "{case}: {differing:?}");
        fields.sort();
        fields.dedup();
        fields.join(" ")
    };
    assert_eq!(cases.map(|(case, _)| (case, differing(case))), cases.map(|(case, fields)| (case, fields.to_owned())));
}

#[test]
#[ignore = "needs ../shared"]
fn an_index_of_two_leaves_is_the_originals() {
    let site = Site::with("20200116.tsv", (0..170_000).fold("n\n".to_owned(), |text, n| text + &format!("{n}\n")));
    site.run(&[], 0);
    let sums = data("imhotep/bigints/md5sums.txt");
    let checked = site.0.shell(&format!("cd data/t/* && md5sum --check '{}'", sums.display()));
    assert_eq!((checked.status, checked.stdout.lines().count()), (Some(0), site.shard("t").len()), "{checked:?}");
}

#[test]
#[ignore = "needs ../shared"]
fn files_whose_data_no_shard_can_hold_fail() {
    let cases = [
        ("badutf8", "line 3: the text is not UTF-8"),
        ("csv", "line 15: a quote is not closed"),
        ("rows", "line 5: the row has 5 cells"),
        ("times", "line 7: the time 1578312000001 is outside"),
    ];
    for (case, cause) in cases {
        let (name, content) = input(case);
        refused(&name, content, cause);
    }
}
