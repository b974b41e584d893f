//! The `export` command.

use serde_json::json;

use crate::support::{Sandbox, numbered_csv};

const AWKWARD: &str = r#"{"n": 1, "x": 0.1, "at": "2024-02-29T12:00:00.25Z", "text": "a,\"b\"\tc\nd", "yes": true}
{"n": -9223372036854775808, "x": 1e300, "at": "1969-12-31T23:59:59Z", "text": " ünï ", "yes": false}
{"n": null, "x": 3.0, "at": null, "text": "\"quoted\" start", "yes": null}
{"n": 4, "x": null, "at": "2024-02-29T00:00:00Z", "text": "5\" disk", "yes": null}
"#;

#[test]
fn every_format_loads_back_equal() {
    let sandbox = Sandbox::with_table("a.jsonl", AWKWARD);
    sandbox.load("big", "big.csv", &numbered_csv(0, 140_000));
    for format in ["parquet", "csv", "tsv", "jsonl", "arrow"] {
        for dataset in ["t", "big"] {
            let (file, copy) = (format!("{dataset}-out.{format}"), format!("{dataset}_{format}"));
            sandbox.ok(&["export", dataset, &file]);
            sandbox.ok(&["load", &copy, &file]);
            let all = |dataset| sandbox.ok(&["query", &format!("select * from {dataset}"), "--format=json"]);
            assert!(all(copy.as_str()) == all(dataset), "{file}");
        }
    }
}

#[test]
fn lists_and_json_survive_the_formats_that_have_them() {
    let line = "{\"tags\":[\"a\",null,\"a\"],\"items\":[{\"n\":1}]}\n";
    let sandbox = Sandbox::with_table("a.jsonl", line);
    for file in ["out.jsonl", "out.parquet", "out.arrow"] {
        sandbox.ok(&["export", "t", file]);
        assert_eq!(sandbox.ok(&["query", &format!("select * from '{file}'"), "--format=jsonl"]), line, "{file}");
    }
}

#[test]
fn a_failed_export_leaves_no_file_and_an_existing_one_needs_force() {
    let sandbox = Sandbox::new();
    sandbox.write("out.csv", "precious");
    sandbox.fails(&["export", "select 1 n", "out.csv"], 1, "--force");
    let fails_late = "select 1 / (value - 50000) from range(60000)";
    sandbox.fails(&["export", fails_late, "out.csv", "--force"], 1, "division by zero");
    sandbox.fails(&["export", "select 1 n", "out.xlsx"], 2, "--format");
    assert_eq!((sandbox.names("."), sandbox.read("out.csv")), (vec!["out.csv".to_owned()], "precious".to_owned()));
    assert_eq!(sandbox.json(&["export", "select 1 n", "out.csv", "--force", "--json"])["rows"], 1);
    assert_eq!(sandbox.read("out.csv"), "n\n1\n");
}

#[test]
#[cfg(target_os = "linux")]
fn a_killed_export_leaves_nothing_behind() {
    let sandbox = Sandbox::new();
    // The limit on file size kills it with a signal, once it is well under way.
    let outcome =
        sandbox.shell(r#"ulimit -c 0; ulimit -f 1000; exec "$0" export "select * from range(9999999)" out.csv"#);
    assert_eq!((outcome.status, sandbox.names(".")), (None, vec![]), "{outcome:?}");
}

#[test]
fn by_day_makes_a_folder_for_each_day() {
    let sandbox = Sandbox::with_table("a.jsonl", AWKWARD);
    sandbox.ok(&["export", "t", "days", "--by-day"]);
    assert_eq!(sandbox.names("days"), ["day=1969-12-31", "day=2024-02-29", "day=__HIVE_DEFAULT_PARTITION__"]);
    assert_eq!(sandbox.rows("select n from 'days/day=2024-02-29'"), json!([[1], [4]]));

    let many_days = "select value n, to_timestamp_seconds(value % 100 * 86400) as day from range(20000)";
    sandbox.ok(&["export", many_days, "many", "--by-day=day"]);
    assert_eq!(sandbox.names("many").len(), 100);
    assert_eq!(sandbox.rows("select count(*), count(distinct n) from 'many'"), json!([[20_000, 20_000]]));

    sandbox.ok(&["export", "select * from t where n = 1", "days", "--by-day", "--force"]);
    assert_eq!(sandbox.names("days"), ["day=2024-02-29"]);
    sandbox.fails(&["export", "t", "shardmill-data", "--by-day", "--force"], 1, "not replaced");
    sandbox.fails(&["export", "t", "other", "--by-day=n"], 1, "timestamp columns: at");
}

#[test]
fn for_a_spreadsheet_formulas_stay_text_and_numbers_stay_numbers() {
    let arguments = ["export", "select '=1+1' a, -2 b", "-", "--format=csv", "--for-spreadsheet"];
    assert_eq!(Sandbox::new().ok(&arguments), "a,b\n'=1+1,-2\n");
}
