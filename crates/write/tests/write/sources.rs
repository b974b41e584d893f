//! Compression, folders, globs, URLs and names.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use shardmill_formats::Location;
use shardmill_write::{Request, Runner, locate};

use crate::support::*;

/// Each extension, with `content` as one member.
fn compressed(content: &[u8]) -> [(&'static str, Vec<u8>); 4] {
    let all = |mut encoder: Box<dyn Read + '_>| {
        let mut bytes = Vec::new();
        encoder.read_to_end(&mut bytes).map(|_| bytes).unwrap()
    };
    [
        ("gz", gzip(content)),
        ("zst", zstd::encode_all(content, 1).unwrap()),
        ("bz2", all(Box::new(bzip2::read::BzEncoder::new(content, bzip2::Compression::fast())))),
        ("xz", all(Box::new(liblzma::read::XzEncoder::new(content, 0)))),
    ]
}

#[test]
fn all_members_of_an_archive_are_read_and_a_cut_one_is_refused() {
    let members = [&b"id,fruit\n1,fig\n2,pl"[..], b"", b"um\n3,lime\n"].map(compressed);
    for (index, name) in ["gzip", "zstd", "bzip2", "xz"].into_iter().enumerate() {
        let archive: Vec<u8> = members.iter().flat_map(|member| member[index].1.clone()).collect();
        let file = format!("t.csv.{}", members[0][index].0);
        assert_eq!(loaded(&file, &archive).rows(), ["1|fig", "2|plum", "3|lime"]);
        assert_eq!(loaded("unnamed", &archive).rows().len(), 3);
        for len in [0, 12, archive.len() - 3] {
            assert_mentions(&Bench::new().refusal_with(&file, &archive[..len], &tolerating(9)), &[&file, name]);
        }
    }
}

#[test]
fn one_large_archive_is_read_in_parts() {
    let numbers: Vec<String> = (0..60_000).map(|number| (number * 7919).to_string()).collect();
    let archive = gzip(format!("n\n{}\n", numbers.join("\n")));
    let bench = Bench::new();
    assert_mentions(&bench.refusal("t.csv.gz", &archive[..archive.len() - 3]), &["gzip"]);
    bench.load("t.csv.gz", archive);
    assert!(bench.rows() == numbers && bench.dataset.head().unwrap().unwrap().info().totals.shards > 2);
}

#[test]
fn an_archive_may_be_far_longer_or_shorter_than_its_start_suggests() {
    let mut random = fastrand::Rng::with_seed(1);
    let dull = format!("{}\n", "x".repeat(999)).repeat(2300);
    let noisy: String =
        (0..2300).flat_map(|_| (0..999).map(|_| random.lowercase()).chain(['\n']).collect::<Vec<_>>()).collect();
    for content in [format!("{dull}{noisy}"), format!("{noisy}{dull}")] {
        let mut bench = Bench::new();
        bench.runner = Runner::new(3).with_task_bytes(1 << 20);
        let file = format!("text\n{content}");
        bench.load("t.csv.zst", zstd::encode_all(file.as_bytes(), 1).unwrap());
        assert!(bench.rows().into_iter().eq(content.lines()));
        assert!(!bench.load("t.csv", file).committed);
    }
}

#[test]
fn many_small_files_make_one_shard_and_unite_their_columns() {
    let mut bench = Bench::new();
    bench.runner = Runner::new(4);
    bench.file("in/a.csv", "id,x\n1,5\n");
    bench.file("in/b/c.jsonl.gz", gzip(r#"{"y":"q","id":2.5}"#));
    bench.file("in/d.tsv", "x\tid\nabc\t3\n");
    for ignored in ["in/.DS_Store", "in/_SUCCESS", "in/.git/e.csv"] {
        bench.file(ignored, "\0");
    }
    let sources =
        locate(&[bench.path("in").display().to_string(), bench.path("in/*.csv").display().to_string()], None).unwrap();
    assert_eq!(bench.run(&sources, &Request::default()).unwrap().sources_read, 3);
    assert_eq!(bench.columns(), "id float, x text, y text");
    assert_eq!(bench.rows(), ["1.0|5|∅", "2.5|∅|q", "3.0|abc|∅"]);
    assert_eq!(bench.dataset.head().unwrap().unwrap().info().totals.shards, 1);
}

#[test]
fn a_folder_that_holds_the_store_is_loaded_without_it() {
    let bench = loaded("a.csv", "n\n1\n");
    let found = locate(&[bench.folder.path().display().to_string()], Some(&bench.path("store"))).unwrap();
    assert_eq!(found, [Location::File(bench.path("a.csv"))]);
    for (name, cause) in [("b.csv", "does not exist"), ("*.tsv", "no files")] {
        assert_mentions(
            &locate(&[bench.path(name).display().to_string()], None).unwrap_err().to_string(),
            &[name, cause],
        );
    }
}

#[test]
fn the_time_can_come_from_the_name() {
    let request =
        Request { time: Some("time".into()), ..reading(|options| options.time_from_name = Some("time".into())) };
    let bench = Bench::new();
    let names = ["1999-12-31/sales_20240131.csv", "day=2024-02-01/part-7.csv", "x-2024-02-02T05.csv"];
    bench.run(&names.map(|name| bench.file(name, "n\n1\n")), &request).unwrap();
    assert_eq!(bench.rows(), ["1|2024-01-31T00:00:00", "1|2024-02-01T00:00:00", "1|2024-02-02T05:00:00"]);
    assert_mentions(&bench.refusal_with("20241399.csv", "n\n2\n", &request), &["no date"]);
    assert_mentions(&bench.refusal_with("20240301.csv", "time\n2\n", &request), &["already has a column"]);
}

/// Answers one request on the loopback address, and returns its URL.
fn serve_once(response: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://user:secret@{}/t.csv.gz?token=secret", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
        stream.write_all(&response).unwrap();
    });
    url
}

#[test]
fn a_url_is_loaded_whole_or_not_at_all_and_its_secrets_are_not_kept() {
    let response = |status: &str, len: usize, body: &[u8]| {
        [format!("HTTP/1.1 {status}\r\nContent-Length: {len}\r\n\r\n").as_bytes(), body].concat()
    };
    let bench = Bench::new();
    let load = |response| bench.run(&locate(&[serve_once(response)], None).unwrap(), &Request::default());
    for failing in [response("404 Not Found", 4, b"n\n1\n"), response("200 OK", 99, b"n\n1\n")] {
        let message = load(failing).unwrap_err().to_string();
        assert!(message.contains("/t.csv.gz") && !message.contains("secret"), "{message}");
    }
    let body = gzip("n\n1\n2\n");
    load(response("200 OK", body.len(), &body)).unwrap();
    assert_eq!(bench.rows(), ["1", "2"]);
    let head = bench.dataset.head().unwrap().unwrap();
    assert!(!format!("{:?} {:?}", head.sources().unwrap(), head.info()).contains("secret"));
}
