use serde_json::json;

use super::Table;

#[test]
#[ignore = "needs scripts/databases.sh"]
fn a_table_follows_adds_changes_deletes_new_columns_and_rollbacks() {
    for (sandbox, table) in Table::on_both() {
        let url = table.url("");
        let sync = |sql| {
            sandbox.ok(&["sync", "t", &url]);
            table.sql(sql)
        };
        sandbox.write("a.csv", "id,n\na,1\nA,2\n\"a \",3\n");
        sandbox.ok(&["load", "t", "a.csv", "--key", "id"]);
        assert_eq!(sync("select * from $T order by n"), "a|1\nA|2\na |3");
        sandbox.write("b.csv", "id,n,order\na,1.5,x\nb,4,y\n");
        sandbox.ok(&["update", "t", "b.csv"]);
        sandbox.ok(&["delete", "t", "--where", "id = 'A'"]);
        assert_eq!(sync("select id, n from $T order by n"), "a|1.5\na |3\nb|4");
        assert_eq!(table.sql("select $T.order from $T where id = 'b'"), "y");
        sandbox.ok(&["rollback", "t", "1"]);
        assert_eq!(sync("select id, n from $T order by n"), "a|1\nA|2\na |3");
        table.sql("insert into $T (id) values ('stranger'); delete from $T where n = 1");
        sandbox.ok(&["sync", "t", &url, "--full"]);
        assert_eq!(table.sql("select count(*), sum(n) from $T"), "3|6");
        table.sql("drop table $T");
        sandbox.ok(&["delete", "t", "--where", "n = 1"]);
        assert_eq!(sync("select count(*), sum(n) from $T"), "2|5");
        assert_eq!(sandbox.shell("grep -r testsecret .").status, Some(1));
    }
}

#[test]
#[ignore = "needs scripts/databases.sh"]
fn values_and_odd_names_come_back_as_they_were() {
    for (sandbox, table) in Table::on_both() {
        let row = json!({
            "id": i64::MAX, "a\"`; b?": "tab\t'\\N\n😀", "empty": "", "ratio": 0.30000000000000004,
            "price": 12.5, "day": "1969-12-31", "at": "2026-01-01T01:00:00.000001Z", "bytes": "AP8=",
            "tags": ["a,\"b\\", "NULL"], "yes": true,
        });
        sandbox.write("a.jsonl", row.to_string());
        sandbox.ok(&["load", "t", "a.jsonl", "--key", "id", "--type", "price=decimal(9,2)", "--type", "bytes=binary"]);
        sandbox.ok(&["sync", "t", &table.url("")]);
        sandbox.ok(&["load", "back", &table.url("")]);
        let mut expected = sandbox.rows("select * from t");
        if !table.is_postgres() {
            (expected[0][8], expected[0][9]) = (row["tags"].to_string().into(), 1.into());
        }
        assert_eq!(sandbox.rows("select * from back"), expected);
    }
}

#[test]
#[ignore = "needs scripts/databases.sh"]
fn the_rows_of_a_table_made_by_others_are_removed_only_on_request() {
    for (sandbox, table) in Table::on_both() {
        table.sql("create table $T (id int, n int); insert into $T values (1, 0), (9, 9)");
        sandbox.write("a.csv", "id,n\n1,1\n");
        sandbox.ok(&["load", "t", "a.csv", "--key", "id"]);
        sandbox.fails(&["sync", "t", &table.url("")], 1, "overwrite=true");
        assert_eq!(table.sql("select * from $T order by id"), "1|0\n9|9");
        sandbox.ok(&["sync", "t", &table.url("&overwrite=true")]);
        assert_eq!(table.sql("select * from $T"), "1|1");
    }
}

#[test]
#[ignore = "needs scripts/databases.sh"]
fn a_row_that_cannot_be_stored_holds_back_no_other() {
    for (sandbox, table) in Table::on_both() {
        sandbox.write("a.csv", format!("id\na\n{}\n", "x".repeat(3000)));
        sandbox.ok(&["load", "t", "a.csv", "--key", "id"]);
        let outcome = sandbox.run(&["sync", "t", &table.url("")]);
        assert!(outcome.status == Some(3) && outcome.stderr.contains("too long for a key"), "{outcome:?}");
        assert_eq!(table.sql("select * from $T"), "a");
    }
}
