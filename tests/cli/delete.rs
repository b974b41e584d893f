use serde_json::json;

use crate::support::{BINARY, Sandbox, numbered_csv};

#[test]
fn only_rows_for_which_the_condition_is_true_go() {
    let sandbox = Sandbox::with_table("a.csv", "Id,price,_place\n1,5,a\n2,,b\n3,50,c\n");
    sandbox.load("t", "b.csv", "Id,price,_place\n4,7,d\n5,70,e\n6,80,f\n");
    let delete = |condition| sandbox.json(&["delete", "t", "--where", condition, "--json"]);
    assert_eq!(delete("not price > 10 -- cheap"), json!({"dataset": "t", "version": 3, "deleted": 2, "rows": 4}));
    assert_eq!(delete("price < 10"), json!({"dataset": "t", "version": 3, "deleted": 0, "rows": 4}));
    assert_eq!(delete("_source = 'b.csv' and id < (select max(id) from t)")["deleted"], 1);
    sandbox.write("gone.csv", "id\n3\n99\n");
    assert_eq!(delete("t.id in (select id from 'gone.csv')")["deleted"], 1);
    assert_eq!(sandbox.rows("select * from t order by 1"), json!([[2, null, "b"], [6, 80, "f"]]));
    assert!(sandbox.ok(&["history", "t"]).contains("delete where not price > 10 -- cheap"));
    assert_eq!(delete("true")["rows"], 0);
    assert_eq!(delete("true")["deleted"], 0);
}

#[test]
fn a_faulty_condition_deletes_nothing() {
    let sandbox = Sandbox::with_table("a.csv", "n\n1\n0\n");
    let faults = [
        ("", "cannot parse"),
        ("n = 1) or (true", "just one expression"),
        ("n = 1 limit 1", "just one expression"),
        ("other = 1", "the columns are n; text goes"),
        ("1 / n > 0", "division by zero"),
    ];
    for (condition, message) in faults {
        sandbox.fails(&["delete", "t", "--where", condition], 1, message);
    }
    sandbox.fails(&["delete", "t"], 2, "--where");
    sandbox.fails(&["delete", "u", "--where", "true"], 1, "no dataset u");
    assert_eq!(sandbox.rows("select count(*) from t"), json!([[2]]));
}

#[test]
fn racing_deletes_count_each_row_once() {
    let sandbox = Sandbox::with_table("a.csv", &numbered_csv(0, 3_000));
    let start =
        |divisor| sandbox.command(BINARY, &["delete", "t", "--json", "--where", &format!("n % {divisor} = 0")]).spawn();
    let outputs = [2, 3, 5, 2].map(start).map(|child| child.unwrap().wait_with_output().unwrap());
    let deleted = outputs.iter().map(|output| {
        assert!(output.status.success(), "{output:?}");
        serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()["deleted"].as_u64().unwrap()
    });
    assert_eq!(deleted.sum::<u64>(), 2_200);
    assert_eq!(sandbox.rows("select count(*), min(n) from t"), json!([[800, 1]]));
}

#[test]
fn an_older_change_that_comes_late_does_not_bring_a_row_back() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "id,seq\n1,5\n2,5\n3,5\n");
    sandbox.ok(&["load", "t", "a.csv", "--key", "id", "--order-by", "seq"]);
    sandbox.ok(&["delete", "t", "--where", "id < 3"]);
    sandbox.write("late.csv", "id,seq\n1,4\n2,6\n");
    sandbox.ok(&["update", "t", "late.csv"]);
    assert_eq!(sandbox.rows("select * from t order by id"), json!([[2, 6], [3, 5]]));
}

#[test]
fn the_history_keeps_no_secret_of_a_url() {
    let sandbox = Sandbox::with_table("a.csv", "url\nx\n");
    sandbox.ok(&["delete", "t", "--where", "url <> 'http://me:hunter2@example.org/a.csv?token=abc'"]);
    assert!(sandbox.ok(&["history", "t"]).contains("url <> 'http://example.org/a.csv'"));
}
