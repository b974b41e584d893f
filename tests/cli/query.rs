//! The `query` command: formats, versions, and statements from stdin.

use std::io::{BufRead, BufReader, Write};

use serde_json::{Value, json};

use crate::support::{BINARY, Sandbox, numbered_csv};

#[test]
fn each_format_keeps_null_empty_and_awkward_text_apart() {
    let sandbox = Sandbox::new();
    let sql = r#"select * from (values (1, 'say "a,b"', 0.5, [1, 2]), (20, '', null, []), (null, null, 1e3, null))
                 as t(n, text, x, list)"#;
    for (format, expected) in [
        ("csv", "n,text,x,list\n1,\"say \"\"a,b\"\"\",0.5,\"[1,2]\"\n20,\"\",,[]\n,,1000.0,\n"),
        ("tsv", "n\ttext\tx\tlist\n1\tsay \"a,b\"\t0.5\t[1,2]\n20\t\"\"\t\t[]\n\t\t1000.0\t\n"),
        (
            "json",
            concat!(
                r#"{"columns":["n","text","x","list"],"#,
                r#""rows":[[1,"say \"a,b\"",0.5,[1,2]],[20,"",null,[]],[null,null,1000.0,null]]}"#,
                "\n"
            ),
        ),
        (
            "table",
            concat!(
                "   n  text            x  list\n",
                "----  ---------  ------  -----\n",
                "   1  say \"a,b\"     0.5  [1,2]\n",
                "  20               NULL  []\n",
                "NULL  NULL       1000.0  NULL\n",
            ),
        ),
    ] {
        assert_eq!(sandbox.ok(&["query", sql, "--format", format]), expected, "{format}");
    }
}

#[test]
fn json_has_a_form_for_every_type() {
    let sql = "select timestamp '1969-12-31 23:59:59.5' t, date '2024-02-29' d, cast(1.5 as decimal(5,2)) m, \
               cast('NaN' as double) f, x'00ff' b, {'a': [true]} s, interval '1' day i";
    let expected = r#"{"t":"1969-12-31T23:59:59.500Z","d":"2024-02-29","m":1.50,"f":"NaN","b":"AP8=","s":{"a":[true]},"i":"1 days"}"#;
    assert_eq!(Sandbox::new().ok(&["query", sql, "--format", "jsonl"]).trim_end(), expected);
}

#[test]
fn a_table_does_not_pass_control_characters_to_the_terminal() {
    let shown = Sandbox::new().ok(&["query", "select chr(27) || '[2J' || chr(10) as a"]);
    assert_eq!(shown.lines().last(), Some(r"\u{1b}[2J\n"));
}

#[test]
fn at_reads_an_earlier_version_by_number_or_by_the_time_in_history() {
    let sandbox = Sandbox::with_table("a.csv", "n\n1\n");
    sandbox.load("t", "b.csv", "n\n2\n");
    let first_time = sandbox.json(&["history", "t", "--json"])[1]["time"].take();
    for (at, sum) in [("1", "1"), ("2", "3"), (first_time.as_str().unwrap(), "1"), ("2200-01-01", "3")] {
        assert_eq!(sandbox.ok(&["query", "select sum(n) s from t", "--format=csv", "--at", at]), format!("s\n{sum}\n"));
    }
    sandbox.fails(&["query", "select * from t", "--at", "3"], 1, "has no version 3; its newest is 2");
    sandbox.fails(&["query", "select * from t", "--at", "2001-01-01"], 1, "no version as old as");
    sandbox.fails(&["query", "select * from t", "--at", "soon"], 2, "expected a version");
}

#[test]
fn a_session_answers_at_each_semicolon_survives_errors_and_sees_new_versions() {
    let sandbox = Sandbox::with_table("a.csv", "n\n1\n");
    let mut session = sandbox.command(BINARY, &["query", "--format", "json"]).spawn().unwrap();
    let (mut input, mut output) =
        (session.stdin.take().unwrap(), BufReader::new(session.stdout.take().unwrap()).lines());
    let mut ask = |sql: &str| -> Value {
        input.write_all(sql.as_bytes()).unwrap();
        serde_json::from_str(&output.next().unwrap().unwrap()).unwrap()
    };
    assert_eq!(ask("select sum(n), ';' -- ;\nfrom t;")["rows"], json!([[1, ";"]]));
    assert!(ask("select nothing from t;")["error"].as_str().unwrap().contains("no column nothing"));
    assert!(ask("select 1 / (n - 1) from t;")["error"].as_str().unwrap().contains("division by zero"));
    sandbox.load("t", "b.csv", "n\n2\n");
    assert_eq!(ask("select sum(n) from t;")["rows"], json!([[3]]));
    drop(input);
    assert_eq!(session.wait().unwrap().code(), Some(1));
}

#[test]
fn a_late_error_still_ends_its_line_of_json() {
    let sql = "select 1 / (value - 50000) from range(60000); select 2";
    let outcome = Sandbox::new().run_with_input(&["query", "--format", "json"], sql);
    let answers: Vec<Value> = outcome.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(answers.len(), 2);
    assert!(answers[0]["error"].as_str().unwrap().contains("division by zero"));
    assert_eq!(answers[1]["rows"], json!([[2]]));
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let sandbox = Sandbox::with_table("a.csv", &numbered_csv(0, 50_000));
    for command in
        ["query 'select * from t'", "query \"select * from 'a.csv'\" --format csv", "export t - --format csv"]
    {
        let outcome = sandbox.shell(&format!(r#"{{ "$0" {command}; echo "status $?" >&2; }} | head -n 1"#));
        assert_eq!((outcome.stdout.lines().count(), outcome.stderr.as_str()), (1, "status 0\n"), "{command}");
    }
}

#[test]
fn a_time_may_stop_at_the_minute() {
    let sandbox = Sandbox::with_table("a.csv", "at\n2026-01-31 09:29:59\n2026-01-31 09:30:00\n");
    for time in ["'2026-01-31 09:30'", "timestamp '2026-01-31T09:30'", "'2026-01-31T10:30+01:00'"] {
        assert_eq!(sandbox.rows(&format!("select count(*) from t where at >= {time}")), json!([[1]]), "{time}");
    }
}

#[test]
fn the_last_rows_come_from_the_last_shard_alone_if_it_has_enough() {
    let sandbox = Sandbox::with_table("a.csv", "n,kind\n1,x\n2,y\n3,x\n");
    sandbox.load("t", "b.csv", "n,kind\n4,x\n5,y\n6,x\n");
    let last = |count: usize| format!("select n from t where kind = 'x' order by n desc limit {count}");
    assert_eq!(sandbox.rows(&last(2)), json!([[6], [4]]));
    assert_eq!(sandbox.rows(&last(3)), json!([[6], [4], [3]]));
    assert!(sandbox.ok(&["query", &format!("explain analyze {}", last(2))]).contains("rows_selected=2"));
    sandbox.load("t", "c.csv", "n,kind\n0,x\n,x\n");
    assert_eq!(sandbox.rows(&last(2)), json!([[null], [6]]));
}

#[test]
fn is_distinct_from_binds_more_tightly_than_not_and_and_or() {
    let sandbox = Sandbox::new();
    let sql = "select true is distinct from true or true, false and 1 is distinct from 2 or true, \
               not 1 is not distinct from 1 and false, true is distinct from (true or true)";
    assert_eq!(sandbox.rows(sql), json!([[true, true, false, false]]));
}

#[test]
fn text_is_compared_exactly_with_decimals_and_far_times() {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", "p,t,d\n1.50,2026-01-01 10:00:00,9999-12-31\n");
    sandbox.ok(&["load", "t", "t.csv", "--type", "p=decimal(10,2)"]);
    let sql = "select p = '1.504', p > '1.496', p < '99999999999', p in ('1.5'), t < '9999-12-31', d > t, \
               t between date '0001-01-01' and timestamp '9999-12-31 00:00:00'from t";
    assert_eq!(sandbox.rows(sql), json!([[false, true, true, true, true, true, true]]));
}

#[test]
fn a_wildcard_needs_a_table_but_no_columns() {
    let sandbox = Sandbox::with_table("a.csv", "n\n1\n");
    sandbox.write("empty.csv", "");
    assert_eq!(sandbox.ok(&["query", "select * from 'empty.csv'", "--format=jsonl"]), "");
    sandbox.fails(&["query", "select *"], 1, "name a table with FROM");
}
