//! The commands that describe datasets, and what all commands share.

use serde_json::json;

use crate::support::{BINARY, Sandbox};

#[test]
fn every_command_has_help_and_wrong_usage_is_status_2() {
    let sandbox = Sandbox::new();
    for command in ["load", "query", "export", "list", "describe", "history", "rejects", "verify"] {
        assert!(sandbox.ok(&[command, "--help"]).contains("--store"));
        sandbox.fails(&[command, "--no-such-flag"], 2, "--no-such-flag");
    }
}

#[test]
fn a_span_that_no_clock_can_hold_is_wrong_usage() {
    let sandbox = Sandbox::new();
    for command in
        [&["watch", "inbox", "--quiet"][..], &["gc", "--keep"], &["run", "--every"], &["shards", "t", "--hold"]]
    {
        sandbox.fails(&[command, &["500000000000y"]].concat(), 2, "at most 10,000 years");
    }
}

#[test]
fn completions_and_man_pages_cover_inner_commands() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "zsh", "fish"] {
        assert!(sandbox.ok(&["completions", shell]).contains("max-rejects"), "{shell}");
    }
    let complete = r#"eval "$("$0" completions bash)"; COMP_WORDS=(shardmill imhotep un) COMP_CWORD=2
        _shardmill shardmill un imhotep; echo "${COMPREPLY[@]}""#;
    assert_eq!(sandbox.command("bash", &["-c", complete, BINARY]).output().unwrap().stdout, b"unpack\n");

    sandbox.ok(&["man", "man/man1"]);
    assert!(sandbox.read("man/man1/shardmill.1").contains("shardmill\\-load(1)"));
    assert!(sandbox.read("man/man1/shardmill-imhotep-pack.1").contains(".SH EXAMPLES\n.nf\n  shardmill imhotep pack"));
    sandbox.fails(&["man", "man/man1/shardmill.1"], 1, "cannot write to man/man1/shardmill.1");
}

#[test]
fn the_store_is_the_flag_or_else_the_variable() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "n\n1\n");
    for arguments in [&["load", "t", "a.csv"][..], &["load", "u", "a.csv", "--store", "by/flag"]] {
        assert!(
            sandbox.command(BINARY, arguments).env("SHARDMILL_STORE", "by-variable").output().unwrap().status.success()
        );
    }
    assert_eq!([sandbox.names("by-variable"), sandbox.names("by/flag")], [["t"], ["u"]]);
    assert_eq!(sandbox.ok(&["list", "--json"]), "[]\n");
    assert!(!sandbox.path("shardmill-data").exists());
    sandbox.fails(&["load", "../t", "a.csv"], 1, "cannot name a dataset");
}

#[test]
fn list_describe_and_history_count_exactly() {
    let sandbox = Sandbox::with_table("a.csv", "n,word\n1,a\n1,\n");
    sandbox.load("t", "b.jsonl", "{\"n\": 2, \"word\": \"a\", \"tags\": [\"x\"]}\n");

    let listed = sandbox.json(&["list", "--json"])[0].take();
    assert_eq!(
        ["dataset", "version", "rows", "columns"].map(|key| &listed[key]),
        [&json!("t"), &json!(2), &json!(3), &json!(3)]
    );
    let described = sandbox.json(&["describe", "t", "--json"]);
    let columns = described["columns"].as_array().unwrap();
    let facts: Vec<_> =
        columns.iter().map(|column| ["name", "type", "distinct", "nulls"].map(|key| &column[key])).collect();
    assert_eq!(json!(facts), json!([["n", "integer", 2, 0], ["word", "text", 1, 1], ["tags", "text[]", 1, 2]]));
    assert!(
        columns.iter().map(|column| column["bytes"].as_u64().unwrap()).sum::<u64>()
            <= listed["bytes"].as_u64().unwrap()
    );
    let history = sandbox.json(&["history", "t", "--json"]);
    assert_eq!(json!([history[0]["added"], history[1]["added"], history[0]["command"]]), json!([1, 2, "load"]));
    for command in ["describe", "history", "rejects", "verify"] {
        sandbox.fails(&[command, "tt"], 1, "did you mean t?");
    }
}

#[test]
fn rejects_can_be_listed_queried_exported_repaired_and_loaded() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "n,word\n1,one\n2,two,extra\n3,three\n4,four\n5,five\n");
    assert_eq!(sandbox.run(&["load", "t", "a.csv", "--max-rejects", "5"]).status, Some(3));

    assert!(sandbox.ok(&["rejects", "t"]).contains("2,two,extra"));
    assert_eq!(sandbox.rows("select line, record from t.rejects"), json!([[3, "2,two,extra"]]));
    sandbox.ok(&["export", "t.rejects", "rejects.jsonl"]);
    assert!(sandbox.read("rejects.jsonl").contains(r#""record":"2,two,extra""#));
    assert_eq!(sandbox.ok(&["rejects", "t", "--raw", "--source", "it's"]), "");
    let raw = sandbox.ok(&["rejects", "t", "--raw"]);
    assert_eq!(raw, "n,word\n2,two,extra\n");
    sandbox.load("t", "repaired.csv", &raw.replace(",extra", ""));
    assert_eq!(sandbox.rows("select sum(n) from t"), json!([[15]]));
}
