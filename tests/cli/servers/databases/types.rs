use serde_json::json;

use super::{MYSQL, POSTGRES, Table};
use crate::support::Sandbox;

/// Loads one row with these declared types and values, and a row of NULLs. Checks the type and text that each gets.
fn check(sandbox: &Sandbox, table: &Table, cases: &[[&str; 4]]) {
    let columns: Vec<_> = cases.iter().zip(0..).map(|(case, n)| format!("c{n} {} null", case[0])).collect();
    let (columns, values) = (columns.join(","), cases.iter().map(|case| case[1]).collect::<Vec<_>>().join(","));
    table.sql(&format!(
        "create table $T ({columns}); insert into $T values ({values}); insert into $T (c0) values (null)"
    ));
    let summary = sandbox.json(&["load", "t", &table.url(""), "--json"]);
    let shown = sandbox.ok(&["query", "select * from t", "--format", "jsonl"]);
    let (first, nulls) = shown.split_once('\n').unwrap();
    for ([declared, _, column_type, value], n) in cases.iter().zip(0..) {
        assert_eq!(summary["columns"][n]["type"], *column_type, "{declared}");
        let is_there = [',', '}'].iter().any(|end| first.contains(&format!("\"c{n}\":{value}{end}")));
        assert!(is_there, "{declared}: {value} is not in {first}");
    }
    let nulls: serde_json::Map<_, _> = serde_json::from_str(nulls).unwrap();
    assert!(nulls.values().all(serde_json::Value::is_null), "{nulls:?}");
}

#[test]
#[ignore = "needs scripts/databases.sh"]
fn postgres_types_are_exact() {
    let (sandbox, table) = Table::on(POSTGRES);
    let uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    let cases = [
        ["boolean", "true", "boolean", "true"],
        ["smallint", "-7", "integer", "-7"],
        ["bigint", "9223372036854775807", "integer", "9223372036854775807"],
        ["real", "0.1", "float", "0.1"],
        ["float8", "0.30000000000000004", "float", "0.30000000000000004"],
        ["numeric(30,5)", "-1234567890123456789012345.00001", "decimal(30,5)", "-1234567890123456789012345.00001"],
        ["numeric", "120000.050", "decimal(9,3)", "120000.050"],
        ["numeric", "1e40", "text", "\"10000000000000000000000000000000000000000\""],
        ["numeric(5,2)", "'NaN'", "text", "\"NaN\""],
        ["money", "12.34", "decimal(4,2)", "12.34"],
        ["text", "'007'", "text", "\"007\""],
        ["text", "''", "text", "\"\""],
        ["char(5)", "'é'", "text", "\"é\""],
        ["date", "'1969-12-31'", "date", "\"1969-12-31\""],
        ["date", "'infinity'", "text", "\"infinity\""],
        ["timestamptz", "'2026-01-01 01:00:00.000001+02'", "timestamp", "\"2025-12-31T23:00:00.000001Z\""],
        ["timestamp", "'9999-12-31 23:59:59'", "timestamp", "\"9999-12-31T23:59:59Z\""],
        ["interval", "'1 day 2 hours'", "text", "\"1 day 02:00:00\""],
        ["uuid", &format!("'{uuid}'"), "text", &format!("\"{uuid}\"")],
        ["jsonb", "'[1]'", "json", "[1]"],
        ["bytea", r"'\x00ff'", "binary", "\"AP8=\""],
        ["int[]", "'{1,null}'", "integer[]", "[1,null]"],
        ["text[]", "'{}'", "text[]", "[]"],
        ["int[]", "'{{1},{2}}'", "json", "[[1],[2]]"],
        ["inet", "'10.0.0.0/8'", "text", "\"10.0.0.0/8\""],
    ];
    check(&sandbox, &table, &cases);
}

#[test]
#[ignore = "needs scripts/databases.sh"]
fn mysql_types_are_exact() {
    let (sandbox, table) = Table::on(MYSQL);
    let wide = "1234567890123456789012345678901234567890.5";
    let cases = [
        ["tinyint(1)", "2", "integer", "2"],
        ["bit(1)", "1", "boolean", "true"],
        ["bit(12)", "258", "integer", "258"],
        ["bigint unsigned", "7", "integer", "7"],
        ["bigint unsigned", "18446744073709551615", "text", "\"18446744073709551615\""],
        ["float", "0.1", "float", "0.1"],
        ["decimal(30,5)", "-1234567890123456789012345.00001", "decimal(30,5)", "-1234567890123456789012345.00001"],
        ["decimal(65,1)", wide, "text", &format!("\"{wide}\"")],
        ["varchar(9) character set latin1", "'é'", "text", "\"é\""],
        ["varchar(9) collate utf8mb4_bin", "'😀'", "text", "\"😀\""],
        ["enum('a','b')", "'b'", "text", "\"b\""],
        ["blob", "x'00ff'", "binary", "\"AP8=\""],
        ["year", "2026", "integer", "2026"],
        ["date", "'1969-12-31'", "date", "\"1969-12-31\""],
        ["datetime(6)", "'2026-01-01 01:00:00.000001'", "timestamp", "\"2026-01-01T01:00:00.000001Z\""],
        ["timestamp", "from_unixtime(86400)", "timestamp", "\"1970-01-02T00:00:00Z\""],
        ["time(1)", "'-100:00:01.5'", "text", "\"-100:00:01.500000\""],
    ];
    check(&sandbox, &table, &cases);
}

#[test]
#[ignore = "needs scripts/databases.sh"]
fn zero_dates_are_null_and_counted() {
    let (sandbox, table) = Table::on(MYSQL);
    table.sql(
        "set sql_mode = ''; create table $T (day date, at datetime);
         insert into $T values (0, 0), ('2026-00-10', '2026-01-01'), ('2026-01-10', null)",
    );
    let notes = sandbox.json(&["load", "t", &table.url(""), "--json"])["notes"].to_string();
    assert!(notes.contains(r#"day\" are read as NULL: 2"#) && notes.contains(r#"at\" are read as NULL: 1"#), "{notes}");
    assert_eq!(
        sandbox.rows("select count(*), count(day), count(at), min(day) from t"),
        json!([[3, 1, 1, "2026-01-10"]])
    );
}

#[test]
#[ignore = "needs scripts/databases.sh"]
fn a_query_and_an_empty_table_are_sources() {
    for (sandbox, table) in Table::on_both() {
        table.sql("create table $T (id int, name text)");
        assert_eq!(sandbox.json(&["load", "empty", &table.url(""), "--json"])["columns"][0]["type"], "integer");
        table.sql("insert into $T values (1, '20%'), (2, 'b')");
        let query = format!("{}?query=select id + 1 as next from {} where name like '%20%';", table.server, table.name);
        sandbox.ok(&["load", "t", &query, "--transform", "select next * 2 n from input"]);
        assert_eq!(sandbox.rows("select * from t"), json!([[4]]));
        sandbox.fails(&["load", "t", &table.url("_absent")], 1, "exist");
    }
}
