use serde_json::{Value, json};

use crate::support::{BINARY, Sandbox};

fn load_with_rejects(sandbox: &Sandbox, file: &str, flags: &[&str]) {
    let outcome = sandbox.run(&[&["load", "t", file, "--max-rejects", "9"], flags].concat());
    assert_eq!(outcome.status, Some(3), "{outcome:?}");
}

/// The rows accepted, and the rejects left.
fn retry(sandbox: &Sandbox, flags: &[&str]) -> Value {
    let outcome = sandbox.run(&[&["rejects", "t", "--retry", "--json"], flags].concat());
    let summary: Value = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}"));
    assert_eq!(outcome.status, Some(if summary["rejects"] == 0 { 0 } else { 3 }));
    json!([summary["accepted"], summary["rejects"]])
}

#[test]
fn misfits_become_rows_of_their_source_and_other_rejects_stay() {
    let sandbox = Sandbox::with_table("a.csv", "id,zip,n\n1,100,1\n");
    sandbox.write("b.csv", "Report\nid;zip;n\n2;200;2\n3;\"A\n3\";-\n4;B4;four\n5\n6;C6;6\n");
    load_with_rejects(&sandbox, "b.csv", &["--null", "-", "--skip-lines", "1"]);
    sandbox.write(
        "c.json",
        "[\n  {\n    \"id\": 7,\n    \"zip\": \"D7\"\n  },\n  {\n    \"id\": 8,\n    \"zip\": \"E8\"\n  }\n]\n",
    );
    load_with_rejects(&sandbox, "c.json", &[]);
    sandbox.ok(&["export", "select 9 id, 'F9' zip", "d.parquet"]);
    load_with_rejects(&sandbox, "d.parquet", &[]);
    assert_eq!(retry(&sandbox, &[]), json!([0, 7]));

    sandbox.ok(&["alter", "t", "--type", "zip=text"]);
    assert_eq!(retry(&sandbox, &["--source", "b.csv"]), json!([2, 5]));
    assert_eq!(retry(&sandbox, &[]), json!([3, 2]));
    let rows = json!([
        [3, "A\n3", null, "b.csv"],
        [6, "C6", 6, "b.csv"],
        [7, "D7", null, "c.json"],
        [8, "E8", null, "c.json"],
        [9, "F9", null, "d.parquet"]
    ]);
    assert_eq!(sandbox.rows("select id, zip, n, _source from t where id > 2 order by id"), rows);
    assert_eq!(sandbox.rows("select source, line from t.rejects order by line"), json!([["b.csv", 6], ["b.csv", 7]]));

    sandbox.ok(&["load", "t", "c.json"]);
    sandbox.write("b.csv", "id,zip,n\n10,G,1\n");
    sandbox.ok(&["load", "t", "b.csv", "--replace-source"]);
    assert_eq!(sandbox.rows("select id from t order by id"), json!([[1], [7], [8], [9], [10]]));
}

#[test]
fn a_half_written_last_row_is_still_superseded() {
    for (start, rest, last) in [("2,x\n3,4", "5\n", "45"), ("2,x\n3,y", "z\n", "yz")] {
        let sandbox = Sandbox::with_table("a.csv", "id,v\n1,1\n");
        sandbox.write("b.csv", format!("id,v\n{start}"));
        load_with_rejects(&sandbox, "b.csv", &[]);
        sandbox.ok(&["alter", "t", "--type", "v=text"]);
        assert_eq!(retry(&sandbox, &[])[1], 0);
        sandbox.write("b.csv", format!("id,v\n{start}{rest}"));
        sandbox.ok(&["load", "t", "b.csv"]);
        assert_eq!(sandbox.rows("select v from t order by id"), json!([["1"], ["x"], [last]]));
    }
}

#[test]
fn racing_retries_add_each_row_once() {
    let sandbox = Sandbox::with_table("a.csv", "v\n1\n");
    sandbox.write("b.csv", "v\nx\ny\n");
    load_with_rejects(&sandbox, "b.csv", &[]);
    sandbox.ok(&["alter", "t", "--type", "v=text"]);
    let racing = [(); 4].map(|()| sandbox.command(BINARY, &["rejects", "t", "--retry"]).spawn().unwrap());
    for output in racing.map(|child| child.wait_with_output().unwrap()) {
        assert!(matches!(output.status.code(), Some(0 | 3)), "{output:?}");
    }
    assert_eq!(sandbox.rows("select v from t order by v"), json!([["1"], ["x"], ["y"]]));
}

#[test]
fn a_retry_undoes_no_update_unless_forced() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "id,v\n1,1\n");
    sandbox.ok(&["load", "t", "a.csv", "--key", "id"]);
    sandbox.write("b.csv", "id,v\n1,old\n");
    load_with_rejects(&sandbox, "b.csv", &[]);
    sandbox.ok(&["alter", "t", "--type", "v=text"]);
    sandbox.write("c.csv", "id,v\n1,new\n");
    sandbox.ok(&["update", "t", "c.csv"]);
    assert_eq!(retry(&sandbox, &[]), json!([0, 1]));
    assert_eq!(sandbox.rows("select * from t"), json!([[1, "new"]]));
    assert_eq!(retry(&sandbox, &["--force"]), json!([1, 0]));
    assert_eq!(sandbox.rows("select * from t"), json!([[1, "old"]]));
}
