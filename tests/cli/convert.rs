//! `imhotep convert`.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Outcome, Sandbox};

/// The start of 2020-01-01 in UTC-6.
const START: i64 = 1_577_858_400;
pub const CONVERT: [&str; 10] = ["imhotep", "convert", "-i", "in", "-s", "ok", "-f", "bad", "--quiet", "0s"];

pub struct Site(pub Sandbox);

impl Site {
    pub fn new(sandbox: Sandbox) -> Self {
        ["in", "ok", "bad", "data"].iter().for_each(|folder| fs::create_dir(sandbox.path(folder)).unwrap());
        Self(sandbox)
    }

    pub fn with(file: &str, content: impl AsRef<[u8]>) -> Self {
        let site = Self::new(Sandbox::new());
        site.send(&format!("t/{file}"), content);
        site
    }

    pub fn send(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.0.path("in").join(path).parent().unwrap()).unwrap();
        self.0.write(&format!("in/{path}"), content);
    }

    #[track_caller]
    pub fn run(&self, flags: &[&str], status: i32) -> Outcome {
        let outcome = self.0.run(&[&CONVERT[..], &["-d", "data"], flags].concat());
        assert_eq!(outcome.status, Some(status), "{outcome:?}");
        outcome
    }

    /// The files of the dataset's last shard.
    pub fn shard(&self, dataset: &str) -> Files {
        let folder = format!("data/{dataset}");
        files(&self.0.path(&folder).join(self.0.names(&folder).last().unwrap()))
    }
}

pub type Files = BTreeMap<String, Vec<u8>>;

pub fn files(folder: &Path) -> Files {
    let within = |entry: std::io::Result<fs::DirEntry>| {
        let (name, path) = entry.map(|entry| (entry.file_name().into_string().unwrap(), entry.path())).unwrap();
        match path.is_dir() {
            true => files(&path).into_iter().map(|(inner, bytes)| (format!("{name}/{inner}"), bytes)).collect(),
            false => vec![(name, fs::read(path).unwrap())],
        }
    };
    fs::read_dir(folder).unwrap().flat_map(within).collect()
}

fn varint(bytes: &mut &[u8]) -> u64 {
    let (number, rest) = bytes.split_at(bytes.iter().position(|&byte| byte < 128).unwrap() + 1);
    *bytes = rest;
    number.iter().rev().fold(0, |sum, byte| sum << 7 | u64::from(byte & 127))
}

/// Each field's terms with their documents, decoded without the product. An int field is `int NAME`.
fn dump(shard: &Files) -> Value {
    let mut fields = json!({});
    for (file, terms) in shard.iter().filter(|(file, _)| file.ends_with("terms")) {
        let (name, is_int) = (&file[4..file.len() - 9], file.ends_with("intterms"));
        let (mut terms, mut postings) = (&terms[..], &shard[&format!("{}docs", &file[..file.len() - 5])][..]);
        let (mut field, mut text, mut number) = (json!({}), Vec::new(), 0i64);
        while !terms.is_empty() {
            if is_int {
                number = number.wrapping_add(varint(&mut terms) as i64);
                text = number.to_string().into_bytes();
            } else {
                text.truncate(text.len() - varint(&mut terms) as usize);
                let added = varint(&mut terms) as usize;
                text.extend(terms.split_off(..added).unwrap());
            }
            let (_, count, mut document) = (varint(&mut terms), varint(&mut terms), 0);
            let next = |_| {
                document += varint(&mut postings);
                document
            };
            field[str::from_utf8(&text).unwrap()] = (0..count).map(next).collect();
        }
        fields[format!("{}{name}", if is_int { "int " } else { "" })] = field;
    }
    fields
}

#[track_caller]
fn shard_of(file: &str, content: impl AsRef<[u8]>) -> Files {
    let site = Site::with(file, content);
    site.run(&[], 0);
    site.shard("t")
}

#[track_caller]
fn tsv(content: &str) -> Value {
    dump(&shard_of("20200101.tsv", content))
}

#[track_caller]
pub fn refused(file: &str, content: impl AsRef<[u8]>, cause: &str) {
    let site = Site::with(file, &content);
    assert!(site.run(&[], 3).stderr.contains(cause), "{cause}: {:?}", site.0.names("bad/t"));
    let stem = file.trim_end_matches(".gz").rsplit_once('.').unwrap().0;
    assert!(site.0.read(&format!("bad/t/{stem}.error.log")).contains(cause));
    assert!(fs::read(site.0.path("bad/t").join(file)).unwrap() == content.as_ref());
    assert!(site.0.names("data").is_empty() && site.0.names("in/t").is_empty());
}

#[test]
fn files_become_shards_and_move_on() {
    let site = Site::with("log_20200101.05_part.tsv", "n\ts\n1\ta\n-2\t\n");
    site.send("u/20200101.05.csv", "other\nx\n");
    site.send("u/20200102.22_20200103.03x9.csv", "other\nx\n");
    site.send("u/2020-01-05.csv", "other\nx\n");
    let left = ["t/.20200102.tsv", "t/20200102.tsv.part", "t/20200102.TSV", "t/deep/20200102.tsv", "a_b/20200102.tsv"];
    left.iter().for_each(|path| site.send(path, "n\n1\n"));
    site.run(&["-parallelbuilds", "4", "-q", "-b", "build", "-p", "me", "-k", "none"], 3);

    let ranges =
        |folder| site.0.names(folder).iter().map(|name| name[..name.len() - 15].to_owned()).collect::<Vec<_>>();
    assert_eq!(ranges("data/t"), ["index20200101.05-20200101.06"]);
    assert_eq!(ranges("data/u"), ["index20200101.05-20200101.06", "index20200102.22-20200103.03"]);
    let expected = json!({"allbit": {"1": [0, 1]}, "int n": {"-2": [1], "1": [0]}, "s": {"": [1], "a": [0]},
        "int unixtime": {(START + 5 * 3600).to_string(): [0, 1]}});
    assert_eq!(dump(&site.shard("t")), expected);
    assert_eq!(site.0.names("ok/t"), ["log_20200101.05_part.tsv"]);
    assert_eq!(site.0.names("bad/u"), ["2020-01-05.csv", "2020-01-05.error.log"]);
    assert!(left.iter().all(|path| site.0.path("in").join(path).exists()) && site.0.names("build").is_empty());

    let long = |success| ["imhotep", "convert", "--index-loc", "in", "--success-loc", success, "--failure-loc", "bad"];
    site.0.ok(&[&long("ok")[..], &["--data-loc", "file:data"]].concat());
    site.0.fails(&[&long("./in/")[..], &["--data-loc", "data"]].concat(), 1, "same folder as --index-loc");
    site.0.fails(&[&long("ok")[..], &["--data-loc", "absent"]].concat(), 1, "--data-loc is absent");
}

#[test]
fn a_file_that_is_being_written_waits() {
    let site = Site::with("20200101.tsv", "n\n1\n");
    let append = || fs::File::options().append(true).open(site.0.path("in/t/20200101.tsv")).unwrap();
    if cfg!(target_os = "linux") {
        let _stalled = append();
        assert!(site.run(&[], 0).stderr.contains("still being written"));
    }
    let arguments = [&CONVERT[..9], &["2s", "-d", "data"]].concat();
    let mut run = site.0.command(crate::support::BINARY, &arguments).spawn().unwrap();
    while run.try_wait().unwrap().is_none() {
        append().write_all(b"2\n").unwrap();
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    assert!(site.0.names("data").is_empty() && site.0.names("in/t").len() == 1);
}

#[test]
fn only_a_file_of_the_same_name_supersedes_a_shard() {
    let site = Site::with("a_20200101.tsv", "s\nold\n");
    site.run(&[], 0);
    fs::remove_dir_all(site.0.path("ok/t")).unwrap();
    site.send("t/a_20200101.tsv", "s\nnew\n");
    site.send("t/b_20200101.tsv", "s\nother\n");
    site.send("t/20200101.23-20200102.01.tsv", "s\nother\n");
    site.run(&[], 3);
    assert_eq!((site.0.names("data/t").len(), &dump(&site.shard("t"))["s"]), (2, &json!({"new": [0]})));
    assert!(site.0.read("bad/t/b_20200101.error.log").contains("made from a_20200101.tsv"));
    assert!(site.0.read("bad/t/20200101.23-20200102.01.error.log").contains("overlaps"));

    // As Imhotep's converter would leave it, on a machine whose clock is ahead.
    fs::create_dir(site.0.path("data/t/index20200101.00-20200102.00.29990101000000")).unwrap();
    site.send("t/a_20200101.tsv", "s\nnewest\n");
    site.run(&[], 0);
    assert_eq!(dump(&site.shard("t"))["s"], json!({"newest": [0]}));
    fs::create_dir(site.0.path("data/t/index20200105.00-20200106.00.20200106000000")).unwrap();
    site.send("t/20200105.tsv", "s\nx\n");
    assert!(site.run(&[], 3).stderr.contains("nothing tells"));
}

#[test]
fn a_file_as_users_save_it_converts_like_a_clean_one() {
    let clean = "s\tn\nx\t1\ny\t2\n";
    let expected = shard_of("20200101.tsv", clean);
    let saved = [
        format!("\u{feff}{}\r\n", clean.replace('\n', "\r\n")),
        clean.replace('\n', "\r"),
        clean.replace('\n', "\r\r\n"),
        "s\tn\nx\t1\t\t\n\ny\t2".into(),
    ];
    for text in saved {
        assert!(shard_of("20200101.tsv", &text) == expected, "{text:?}");
        assert!(shard_of("20200101.csv", text.replace('\t', ",")) == expected, "{text:?}");
    }
    let sandbox = Sandbox::new();
    sandbox.shell(r"{ printf 's\tn\nx\t1\n' | gzip; printf 'y\t2\n' | gzip; } > two.gz");
    let members = fs::read(sandbox.path("two.gz")).unwrap();
    assert!(shard_of("20200101.tsv.gz", &members) == expected);
    refused("20200101.tsv.gz", &members[..members.len() - 3], "gzip data is cut short");
}

#[test]
fn what_a_shard_cannot_hold_fails_with_its_line() {
    let with_time = |time: &str| format!("s\ttime\na\t{START}\nb{time}\n");
    refused("20200101.tsv", b"s\nok\n\ncaf\xe9\n", "line 4: the text is not UTF-8");
    refused("20200101.tsv", "a\tb\n1\t2\n1\t2\t3\n", "line 3: the row has 3 cells");
    refused("20200101.tsv", "a b\n1\n", "line 1: the header of column 1");
    refused("20200101.tsv", "a\n\n", "at least one row");
    refused("20200101.tsv", "int n\n1\nx\n", "line 3: column n is declared int");
    refused("20200101.tsv", format!("s\nz\n{}\n", "a".repeat(70_000)), "line 3: ");
    refused("20200101.csv", "a,b\n\"1\n\",2\n\"open,2\n3,\"x\"\n", "line 4: a quote is not closed");
    refused("20200101.tsv", with_time(&format!("\t{}", START - 1)), "line 3: the time 1577858399 is outside");
    refused("20200101.tsv", with_time("\t2020-01-01T05:00:30"), "line 3: the time is");
    refused("20200101.tsv", with_time("\t"), "line 3: the row has no time");
    refused("20200101.tsv", with_time(""), "line 3: the row has no time");
}

#[test]
fn text_is_kept_as_it_was_written() {
    let rows = [
        (r"C:\dir\file", r"C:\dir\file"),
        (r#""\\host\dir\""#, r"\\host\dir\"),
        ("\"two\r\nlines\"", "two\r\nlines"),
        (r#""say ""hi"", \""you\""""#, r#"say "hi", \"you\""#),
        (r#""say \"hi\", you""#, r#"say "hi", you"#),
        (r#""a "bare" pair""#, r#"a "bare" pair"#),
        (r#"3" pipe"#, r#"3" pipe"#),
        (r#"in"si,d"e"#, r#"in"si,d"e"#),
        ("lone\rcr", "lone\rcr"),
    ];
    let csv: String = rows.iter().map(|(written, _)| format!("0,{written},x\n")).collect();
    let terms: Value = rows.iter().enumerate().map(|(document, (_, value))| (*value, [document])).collect();
    assert_eq!(dump(&shard_of("20200101.csv", format!("n,v,w\n{csv}")))["v"], terms);
    let fields = tsv("a\tb\tc\nlone\rcr\t\"q\nshort\n");
    assert_eq!((&fields["a"], &fields["b"]), (&json!({"lone\rcr": [0], "short": [1]}), &json!({"\"q": [0]})));
}

#[test]
fn a_column_is_int_only_if_no_cell_is_lost() {
    for odd in ["x", "007", "-0", "+5", "1.5", "9223372036854775808"] {
        let field = &tsv(&format!("n\n{}{odd}\n", "1\n".repeat(99)))["n"];
        assert!(field[odd] == json!([99]) && field["1"].as_array().unwrap().len() == 99, "{odd}");
    }
    let few = tsv("one\tblank\tnone\tstring zip\tint n\n1\t\t\t501\t07\nb\tx\t\t2\t\n");
    assert_eq!([&few["one"], &few["blank"]], [&json!({"1": [0], "b": [1]}), &json!({"": [0], "x": [1]})]);
    assert_eq!([&few["none"], &few["zip"]], [&json!({"": [0, 1]}), &json!({"2": [1], "501": [0]})]);
    assert_eq!(few["int n"], json!({"7": [0]}));
    let sparse = tsv(&format!("four\tfive\n{}\t1\n{}", "1\t1\n".repeat(4), "\t\n".repeat(95)));
    assert!(sparse["four"].is_object() && sparse["int five"].is_object());
}

#[test]
fn a_field_keeps_its_datasets_type_where_it_can() {
    let site = Site::with("20200101.tsv", "code\tn\tm\nA1\t1\t1\n");
    site.send("t/20200102.tsv", "code\tn\tm\n12\t\tx\n");
    assert!(site.run(&[], 0).stderr.contains("m is a string field here but an int field in other shards"));
    let fields = dump(&site.shard("t"));
    assert_eq!(
        [&fields["code"], &fields["int n"], &fields["m"]],
        [&json!({"12": [0]}), &json!({}), &json!({"x": [0]})]
    );
}

#[test]
fn suffixes_make_tokens_and_no_two_columns_merge() {
    let long = format!("{}😀😀", "x".repeat(254));
    let fields = tsv(&format!("q**\tp*|\tonly+\tn*\na b\u{3000}a b\ta b||c\t{long} a\u{a0}b\t7\n"));
    assert_eq!([&fields["qtok"], &fields["qbigram"]], [&json!({"a": [0], "b": [0]}), &json!({"a b": [0], "b a": [0]})]);
    assert_eq!([&fields["ptok"], &fields["ntok"]], [&json!({"a b": [0], "c": [0]}), &json!({"7": [0]})]);
    assert_eq!(fields["only"], json!({long: [0], "a\u{a0}b": [0]}));

    let fields = tsv(&format!("unixtime\td\td\tallbit\tq*\tqtok\ttime*\n5\ta\tb\tz\tk\tl\t{START}\n"));
    let start = START.to_string();
    let single = [("int unixtime_2", "5"), ("d", "a"), ("d_2", "b"), ("allbit", "1"), ("allbit_2", "z"), ("q", "k")];
    let more = [("qtok", "l"), ("qtok_2", "k"), ("int unixtime", &start), ("timetok", &start)];
    assert_eq!(
        fields,
        single.into_iter().chain(more).map(|(field, term)| (field, json!({term: [0]}))).collect::<Value>()
    );
}

#[test]
fn a_time_in_any_unit_becomes_seconds() {
    let (at, end) = (START + 30, START + 86_400);
    let fields = tsv(&format!("time\n{at}\n+{at}\n{at}999\n{at}000001\n{at}.5\n2020-01-01T06:00:30Z\n{end}\n"));
    assert_eq!(fields["int unixtime"], json!({at.to_string(): [0, 1, 2, 3, 4, 5], end.to_string(): [6]}));
    let late = dump(&shard_of("20400101.tsv", "time\n2209010400\n"));
    assert_eq!(late["int unixtime"], json!({"2209010400": [0]}));
}

#[test]
fn little_memory_gives_the_same_shard() {
    // Many narrow columns fill the memory with few bytes of input.
    let header: String = (0..60).map(|column| format!("\tc{column}")).collect();
    let row = |n: u32| format!("{n}\t{}\tw{} w{}\ts{n}{}\n", n % 999, n % 7, n % 5000, "\t".repeat(60));
    let rows: String = (0..70_000).map(row).collect();
    let content = format!("n\tlate\tq**\ts{header}\n{rows}1\t007\n");
    let site = Site::with("20200101.csv", content.replace('\t', ","));
    site.run(&["--memory", "64MB"], 0);
    assert!(site.shard("t") == shard_of("20200101.tsv", content));
}

#[test]
fn secrets_are_never_shown() {
    let mut site = Site::with("20200101.tsv", "n\n1\n");
    site.0.set("HADOOP_CONF_DIR", ".");
    let mut messages = site.0.run(&[&CONVERT[..], &["-d", "s3n://key:hunter2@bucket/x"]].concat()).stderr;
    site.0.write("core-site.xml", "<configuration><property><value>a</hunter2></property></configuration>");
    messages += &site.0.run(&[&CONVERT[..], &["-d", "s3n://key:hunter2@bucket/x"]].concat()).stderr;
    assert!(messages.contains("s3://BUCKET") && messages.contains("well-formed") && !messages.contains("hunter2"));
}
