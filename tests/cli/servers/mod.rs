//! S3 and HDFS. The ignored tests need the servers that `scripts/test-servers.sh` starts.

mod cache;
mod convert;
mod databases;
pub mod kafka;
mod migration;
mod rollout;
mod spark;
mod stream;
mod sync;
mod watch;

use std::io::ErrorKind;
use std::net::TcpListener;

use serde_json::json;

use crate::support::{BINARY, Sandbox};

const S3: &str = "SHARDMILL_TEST_S3";
const HDFS: &str = "SHARDMILL_TEST_HDFS";

/// A sandbox with a cache of its own, and an unused URL on a server.
fn on(server: &str) -> (Sandbox, String) {
    let mut sandbox = Sandbox::new();
    sandbox.set("SHARDMILL_CACHE_DIR", "cache");
    let unique = sandbox.path("").file_name().unwrap().to_string_lossy().replace('.', "");
    (sandbox, format!("{}/{unique}", std::env::var(server).expect("scripts/test-servers.sh sets it")))
}

#[test]
fn without_credentials_nothing_is_contacted() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let sandbox = Sandbox::with_table("a.csv", "n\n1\n");
    let commands: [&[&str]; 3] =
        [&["list", "--store", "s3://b/store"], &["load", "t", "s3://b/a.csv"], &["export", "t", "s3://b/t.csv"]];
    for arguments in commands {
        let mut command = sandbox.command(BINARY, arguments);
        command.env_clear().env("AWS_ENDPOINT_URL", &address).env("AWS_METADATA_ENDPOINT", &address);
        let output = command.output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && message.contains("no S3 credentials; set AWS_"), "{message}");
    }
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_secret_in_a_url_is_refused_and_not_shown() {
    let outcome = Sandbox::new().run(&["list", "--store", "s3://key:hunter2@bucket/store"]);
    assert!(outcome.status == Some(1) && !outcome.stderr.contains("hunter2"), "{outcome:?}");
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn a_wrong_bucket_or_key_is_named() {
    let (mut sandbox, url) = on(S3);
    sandbox.write("a.csv", "n\n1\n");
    sandbox.fails(&["load", "t", "a.csv", "--store", "s3://no-such-bucket"], 1, "the bucket does not exist");
    sandbox.set("AWS_SECRET_ACCESS_KEY", "wrong");
    sandbox.fails(&["list", "--store", &url], 1, "check AWS_ACCESS_KEY_ID");
    sandbox.fails(&["load", "t", &format!("{url}/a.csv")], 1, "check AWS_ACCESS_KEY_ID");
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn a_dataset_lives_its_whole_life_on_a_server() {
    for (mut sandbox, url) in [S3, HDFS].map(on) {
        sandbox.set("SHARDMILL_STORE", &url);
        let files: Vec<_> = (0..4).map(|n| format!("{n}.csv")).collect();
        files.iter().zip(0..).for_each(|(file, n)| sandbox.write(file, format!("n,name\n{n},row {n}\n")));
        let racing: Vec<_> = files.iter().map(|file| sandbox.command(BINARY, &["load", "t", file]).spawn()).collect();
        for output in racing.into_iter().map(|load| load.unwrap().wait_with_output().unwrap()) {
            assert!(output.status.success(), "{url}: {output:?}");
        }
        sandbox.ok(&["load", "t", "0.csv"]);
        assert_eq!(sandbox.rows("select count(*), sum(n) from t"), json!([[4, 6]]));

        let loaded = sandbox.json(&["list", "--json"])[0]["version"].to_string();
        sandbox.ok(&["delete", "t", "--where", "name = 'row 1'"]);
        sandbox.ok(&["alter", "t", "--type", "n=text"]);
        sandbox.ok(&["compact", "t"]);
        assert_eq!(sandbox.rows("select n from t order by n"), json!([["0"], ["2"], ["3"]]));
        assert_eq!(sandbox.json(&["diff", "t", &loaded, "--json"])["removed"], 1);
        sandbox.ok(&["rollback", "t", &loaded]);
        sandbox.ok(&["gc", "t", "--keep", "0"]);
        sandbox.ok(&["verify", "t"]);
        assert_eq!(sandbox.rows("select count(*), sum(n) from t"), json!([[4, 6]]));
        sandbox.ok(&["drop", "t", "--yes"]);
        assert_eq!(sandbox.json(&["list", "--json"]), json!([]));
        assert!(!sandbox.path("shardmill-data").exists());
    }
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn files_prefixes_and_globs_are_sources() {
    for (mut sandbox, url) in [S3, HDFS].map(on) {
        sandbox.set("SHARDMILL_STORE", &format!("{url}/store/"));
        let files = ["a.csv", "b [1].csv", "2026/c.parquet", "2026/01/d.csv", ".hidden.csv", "2026/_SUCCESS"];
        for (file, n) in files.into_iter().zip(0..) {
            let format = if file.ends_with("parquet") { "parquet" } else { "csv" };
            sandbox.ok(&["export", &format!("select {} n", 1 << n), &format!("{url}/{file}"), "--format", format]);
        }
        sandbox.ok(&["load", "t", &url]);
        let sums = [
            ("", 15),
            ("/a.csv", 1),
            ("/b [1].csv", 2),
            ("/*.csv", 3),
            ("/2026/", 12),
            ("/20??/*/*.csv", 8),
            ("/**/*.csv", 11),
        ];
        for (path, sum) in sums {
            assert_eq!(sandbox.rows(&format!("select sum(n) from '{url}{path}'")), json!([[sum]]), "{url}{path}");
        }
        sandbox.ok(&["load", "t", &url]);
        sandbox.fails(&["load", "t", &format!("{url}/absent.csv")], 1, "no files");

        let known = format!("{url}/a.csv");
        sandbox.fails(&["export", "select 100 n", &known], 1, "add --force");
        sandbox.fails(&["export", "select 1 / (value - 1) n from range(2)", &known, "--force"], 1, "division by zero");
        assert_eq!(sandbox.rows(&format!("select n from '{known}'")), json!([[1]]));
        sandbox.ok(&["export", "select 100 n", &known, "--force"]);
        sandbox.fails(&["load", "t", &known], 1, "--replace-source");
        sandbox.ok(&["load", "t", &known, "--replace-source"]);
        assert_eq!(sandbox.rows("select sum(n) from t"), json!([[114]]));
    }
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn an_export_by_day_replaces_only_an_earlier_one() {
    for (sandbox, url) in [S3, HDFS].map(on) {
        sandbox.load("t", "a.csv", "at,n\n2026-01-01,1\n2026-01-02,2\n");
        let days = format!("{url}/days");
        sandbox.ok(&["export", "t", &days, "--by-day"]);
        assert_eq!(sandbox.rows(&format!("select n from '{days}/day=2026-01-02'")), json!([[2]]));
        sandbox.ok(&["export", "select * from t where n = 1", &days, "--by-day", "--force"]);
        assert_eq!(sandbox.rows(&format!("select n from '{days}'")), json!([[1]]));
        sandbox.fails(&["export", "t", &url, "--by-day", "--force"], 1, "something other than an export");
        sandbox.fails(&["export", "t", &days, "--format", "csv", "--force"], 1, "is a folder");
    }
}
