//! Loading and exporting Imhotep's shards.

use serde_json::json;

use crate::support::Sandbox;

const ROWS: &str = r#"{"t":"2020-01-01T05:59:59.25Z","user":{"id":1},"tags":["b","a"],"price":1.5,"ok":true,"s":""}
{"t":"2020-01-01T06:00:00Z","user":{"id":-2},"tags":["c"],"ok":false}
"#;

pub fn with_rows(sandbox: Sandbox) -> Sandbox {
    sandbox.write("t.jsonl", ROWS);
    sandbox.ok(&["load", "t", "t.jsonl", "--time", "t"]);
    sandbox
}

/// Exports one row at the start of a day of January 2020.
fn export_day(sandbox: &Sandbox, day: u32, columns: &str) {
    let sql = format!("select {} unixtime, {columns}", 1_577_858_400 + (day - 1) * 86_400);
    sandbox.ok(&["export", &sql, "shards", "--format", "flamdex", "--force"]);
}

#[test]
fn an_export_loads_back_once() {
    for format in ["flamdex", "sqar"] {
        let sandbox = with_rows(Sandbox::new());
        let notes = sandbox.run(&["export", "t", "out", "--format", format]).stderr;
        for note in ["is the field user_id", "floatscale", "0 and 1", "set of terms", "unixtime_nanos", "Wrote 2 rows"]
        {
            assert!(notes.contains(note), "{notes}");
        }
        let ranges = Vec::from_iter(sandbox.names("out").into_iter().map(|name| name[..28].to_owned()));
        assert_eq!(ranges, ["index20191231.00-20200101.00", "index20200101.00-20200102.00"]);
        for _ in 0..2 {
            sandbox.ok(&["load", "back", "out", "--time", "unixtime"]);
            let sql = "select to_unixtime(unixtime), unixtime_nanos, user_id, tags, price, ok, s from back order by 1";
            let first = json!([1_577_858_399, 250_000_000, 1, ["a", "b"], "1.5", 1, ""]);
            assert_eq!(sandbox.rows(sql), json!([first, [1_577_858_400, null, -2, ["c"], null, 0, null]]));
        }
        sandbox.fails(&["export", "t", "out", "--format", format], 1, "--force");
        sandbox.fails(&["export", "t", "out", "--format", format, "--by-hour", "--force"], 1, "would overlap");
        sandbox.ok(&["export", "t", "hours", "--format", format, "--by-hour"]);
        assert!(sandbox.names("hours")[0].starts_with("index20191231.23-20200101.00."));
    }
}

#[test]
fn what_flamdex_cannot_hold_is_refused() {
    let sandbox = with_rows(Sandbox::new());
    let refused = |sql, message| sandbox.fails(&["export", sql, "out", "--format", "flamdex"], 1, message);
    refused("select case when ok then t end t from t", "has no time");
    refused("select ok from t", "need a date");
    refused("select t, struct(ok) s from t", "Flamdex cannot hold");
    assert!(!sandbox.path("out").exists());
}

#[test]
fn only_the_highest_version_is_loaded() {
    let sandbox = Sandbox::new();
    export_day(&sandbox, 1, "'old' v, '1' allbit");
    export_day(&sandbox, 1, "'new' v, '1' allbit");
    let notes = sandbox.run(&["load", "t", "shards/index*"]);
    let notes = notes.stdout + &notes.stderr;
    assert!(notes.contains("is a later version") && notes.contains("left out the field allbit"), "{notes}");
    assert_eq!(sandbox.rows("select * from t"), json!([[1_577_858_400, "new"]]));
    export_day(&sandbox, 1, "'newer' v");
    sandbox.fails(&["load", "t", "shards"], 1, "--replace-source");
    sandbox.ok(&["load", "t", "shards", "--replace-source"]);
    assert_eq!(sandbox.rows("select v from t"), json!([["newer"]]));
}

#[test]
fn a_field_may_differ_between_shards() {
    let sandbox = Sandbox::new();
    export_day(&sandbox, 1, "7 a, [1, 2] b");
    export_day(&sandbox, 2, "'007' a, 'x' b");
    sandbox.ok(&["load", "t", "shards"]);
    export_day(&sandbox, 3, "8 a, 3 b");
    sandbox.ok(&["load", "t", "shards"]);
    let rows = json!([["7", ["1", "2"]], ["007", ["x"]], ["8", ["3"]]]);
    assert_eq!(sandbox.rows("select a, b from t order by unixtime"), rows);
}

#[test]
fn a_shard_is_packed_and_unpacked() {
    let sandbox = Sandbox::new();
    export_day(&sandbox, 1, "'x' v");
    let name = &sandbox.names("shards")[0];
    sandbox.ok(&["imhotep", "pack", &format!("shards/{name}"), "packed", "--compressor", "snappy", "--per-file"]);
    let unpack = ["imhotep", "unpack", &format!("packed/{name}.sqar"), "plain"];
    sandbox.ok(&unpack);
    assert_eq!(sandbox.shell("diff -r shards plain").status, Some(0));
    sandbox.fails(&unpack, 1, "exists");
    sandbox.write(&format!("packed/{name}.sqar/metadata.txt"), "");
    sandbox.fails(&["load", "t", "packed"], 1, "not a finished sqar");
}

#[test]
#[ignore = "needs ../shared"]
fn the_originals_shards_load_and_come_back_the_same() {
    let (sandbox, golden) = (Sandbox::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/data/imhotep"));
    sandbox.ok(&["load", "nasa", &format!("{golden}/nasa/sqar"), "--time", "unixtime"]);
    assert_eq!(sandbox.rows("select count(*), sum(bytes) from nasa"), json!([[30_969, 482_000_467]]));
    sandbox.ok(&["export", "nasa", "out", "--format", "flamdex"]);
    let same = sandbox.shell(&format!("diff -r -x 'fld-allbit.*' -x metadata.txt out/* '{golden}'/nasa/flamdex/*"));
    assert_eq!(same.status, Some(0), "{same:?}");

    sandbox.ok(&["load", "odd", &format!("{golden}/twotimes/flamdex")]);
    let row = sandbox.rows("select mixed, mixed_string, allbit, unixtime from odd where mixed = 1");
    assert_eq!(row, json!([[1, "m1", ["1", "z"], [101, 1_578_459_600]]]));
}
