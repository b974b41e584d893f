//! Loading twice adds nothing.

use std::sync::{Arc, Once};

use shardmill_write::{Mode, Progress, Request};

use crate::support::*;

fn mode(mode: Mode) -> Request<'static> {
    Request { mode, ..Request::default() }
}

#[test]
fn known_content_is_skipped_under_any_name_and_compression() {
    let bench = loaded("a.csv", "n\n1\n2\n");
    for (name, content) in [("a.csv", b"n\n1\n2\n".to_vec()), ("copy.csv.gz", gzip("n\n1\n2\n"))] {
        let summary = bench.load_with(name, content, &mode(Mode::Append));
        assert_eq!((summary.committed, summary.version, summary.sources_skipped), (false, 1, 1));
    }
    let twins = [bench.file("b.csv", "n\n3\n"), bench.file("c.csv", "n\n3\n4\n"), bench.file("d.csv", "n\n3\n4\n")];
    assert_eq!(bench.run(&twins, &Request::default()).unwrap().sources_skipped, 2);
    assert!(!bench.run(&twins[..1], &Request::default()).unwrap().committed);
    assert_eq!(bench.rows(), ["1", "2", "3", "4"]);
}

#[test]
fn a_bare_header_is_the_beginning_of_nothing() {
    let bench = loaded("none.csv", "n\n");
    bench.load_with("a.csv", "n\n1\n", &reading(|options| options.pad_short_rows = true));
    assert_eq!(bench.rows(), ["1"]);
}

#[test]
fn a_log_that_is_cut_anywhere_ends_up_with_each_row_once() {
    let csv = "id,note\r\nr1,one\r\nr22,\"two\r\nr9,lines\"\r\n\r\nr333,three\r\n";
    let json = "{\"id\":\"r1\",\"note\":\"one\"}\n{\"id\":\"r22\",\"note\":\"two\\r\\nr9,lines\"}\n\n{\"id\":\"r333\",\"note\":\"three\"}";
    for (name, log, first_cut) in [("log.csv", csv, "id,note".len()), ("log.jsonl", json, json.find('}').unwrap() + 1)]
    {
        for step in [1, 2, 5, 11] {
            let bench = Bench::new();
            for cut in (first_cut..log.len()).step_by(step).chain([log.len()]) {
                let summary = bench.load_with(name, &log[..cut], &tolerating(1));
                assert_eq!(summary.rows_read, summary.rows_stored + summary.rows_superseded + summary.rows_rejected);
            }
            assert_eq!(bench.rows(), ["r1|one", "r22|two\r\nr9,lines", "r333|three"], "{name} in steps of {step}");
            assert_eq!(bench.rejects(), [""; 0]);
        }
    }
}

#[test]
fn a_half_written_last_line_is_named_as_such() {
    assert_mentions(&Bench::new().refusal("t.jsonl", "{\"a\":1}\n{\"a\":"), &["line 2", "half written"]);
}

#[test]
fn of_a_long_log_only_the_rest_is_read() {
    let numbers: Vec<String> = (0..90_000).map(|number| number.to_string()).collect();
    let log = format!("n\n{}\n", numbers.join("\n"));
    let bench = loaded("log.csv", &log[..200_003]);
    let summary = bench.load("log.csv", &log);
    assert_eq!((summary.rows_superseded, summary.rows_read), (1, log[200_003..].lines().count() as u64));
    assert!(bench.rows() == numbers);
    assert!(!bench.load("log.csv.1.gz", gzip(&log)).committed);
    assert_mentions(&bench.refusal("log.csv", log + "x\n"), &["line 90002"]);
}

#[test]
fn a_rotated_log_leaves_its_path_to_the_next() {
    let line = |number: u32| format!("{{\"n\":{number}}}\n");
    let bench = loaded("app.jsonl", line(1));
    let run = |files: &[(&str, Vec<u8>)]| {
        let files: Vec<_> = files.iter().map(|(name, content)| bench.file(name, content)).collect();
        bench.run(&files, &Request::default()).unwrap();
    };
    run(&[("app.jsonl.1.gz", gzip(line(1) + &line(2))), ("app.jsonl", line(3).into())]);
    run(&[
        ("app.jsonl.2.gz", gzip(line(1) + &line(2))),
        ("app.jsonl.1.gz", gzip(line(3))),
        ("app.jsonl", line(4).into()),
    ]);
    run(&[
        ("app.jsonl.3.gz", gzip(line(1) + &line(2))),
        ("app.jsonl.2.gz", gzip(line(3))),
        ("app.jsonl.1.gz", gzip(line(4) + &line(5))),
    ]);
    run(&[("app.jsonl", line(6).into())]);
    assert_eq!(bench.rows(), ["1", "2", "3", "4", "5", "6"]);
}

#[test]
fn a_corrected_file_needs_a_decision() {
    let bench = Bench::new();
    let days = [bench.file("mon.csv", "n\n1\n2\n"), bench.file("tue.csv", "n\n3\n")];
    bench.run(&days, &Request::default()).unwrap();
    assert_mentions(&bench.refusal("mon.csv", "n\n1\n9\n"), &["mon.csv", "--replace-source", "--append"]);
    assert_eq!(bench.run(&days, &mode(Mode::ReplaceSource)).unwrap().rows_removed, 2);
    assert_eq!(bench.sorted_rows(), ["1", "3", "9"]);
    bench.load_with("tue.csv", "n\n4\n", &mode(Mode::Append));
    assert_eq!(bench.sorted_rows(), ["1", "3", "4", "9"]);
    // What was replaced is no longer known.
    bench.load_with("mon.csv", "n\n1\n2\n", &mode(Mode::ReplaceSource));
    assert_eq!(bench.sorted_rows(), ["1", "2", "3", "4"]);
}

#[test]
fn files_that_swap_their_content_lose_nothing() {
    let bench = Bench::new();
    for contents in [["n\n1\n", "n\n2\n"], ["n\n2\n", "n\n1\n"]] {
        bench
            .run(&[bench.file("a.csv", contents[0]), bench.file("b.csv", contents[1])], &mode(Mode::ReplaceSource))
            .unwrap();
    }
    assert_eq!(bench.rows(), ["2", "1"]);
}

#[test]
fn known_content_with_other_options_is_refused() {
    let content = "k,n\nNA,1700000000\n";
    let bench = loaded("a.csv", content);
    let nulls = reading(|options| options.nulls = vec!["NA".into()]);
    for request in [&nulls, &declaring("n", "float"), &timed("n")] {
        assert_mentions(&bench.refusal_with("a.csv", content, request), &["other options", "--replace-source"]);
    }
    bench.load_with("a.csv", content, &Request { mode: Mode::ReplaceSource, ..nulls });
    assert_eq!(bench.rows(), ["∅|1700000000"]);
}

/// Rewrites a file as soon as some of it has been read.
struct Meddler(std::path::PathBuf, String, Once);

impl Progress for Meddler {
    fn remaining(&self, _: u64) {}

    fn advance(&self, _: u64) {
        self.2.call_once(|| std::fs::write(&self.0, &self.1).unwrap());
    }
}

#[test]
fn a_file_may_grow_while_it_is_read_but_not_change() {
    let meddled = |content: &str| {
        let mut bench = Bench::new();
        bench.runner =
            bench.runner.clone().with_progress(Arc::new(Meddler(bench.path("t.csv"), content.into(), Once::new())));
        bench
    };
    assert_mentions(&meddled("n\n7\n8\n").refusal("t.csv", "n\n1\n"), &["changed while"]);
    assert_mentions(&meddled("n\n").refusal("t.csv", "n\n1\n"), &["shorter"]);
    let bench = meddled("n\n1\n2\n");
    assert_mentions(&notes(&bench.load("t.csv", "n\n1\n")), &["grew"]);
    bench.load("t.csv", "n\n1\n2\n");
    assert_eq!(bench.rows(), ["1", "2"]);
}
