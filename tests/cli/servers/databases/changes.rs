use std::io::Write;
use std::time::{Duration, Instant};

use serde_json::json;

use super::Table;
use crate::support::BINARY;

#[test]
#[ignore = "needs scripts/databases.sh"]
fn ranges_are_one_snapshot_while_the_table_changes() {
    for (sandbox, table) in Table::on_both() {
        table.sql(match table.is_postgres() {
            true => {
                "create table $T (id int primary key, n int) with (fillfactor = 10);
                     insert into $T select generate_series(1, 60000), 0"
            }
            false => "create table $T (id int primary key, n int); insert into $T select seq, 0 from seq_1_to_60000",
        });
        let mut load = sandbox.command(BINARY, &["load", "t", &table.url("")]).spawn().unwrap();
        let writer = table.client();
        while load.try_wait().unwrap().is_none() {
            let transfer = "set n = n + case id when 1 then -1 else 1 end where id in (1, 60000)";
            writeln!(writer.stdin.as_ref().unwrap(), "update {} {transfer};", table.name).unwrap();
            std::thread::sleep(Duration::from_millis(1));
        }
        table.finish(writer, "select 1");
        assert_eq!(sandbox.rows("select count(*), count(distinct id), sum(n) from t"), json!([[60000, 60000, 0]]));
    }
}

#[test]
#[ignore = "needs scripts/databases.sh"]
fn loading_twice_adds_nothing_but_a_value_may_come_back() {
    for (sandbox, table) in Table::on_both() {
        let url = table.url("");
        table.sql("create table $T (id int, price int); insert into $T values (1, 10)");
        for (name, flags) in [("plain", &[][..]), ("t", &["--key", "id"])] {
            let load = [&["load", name, &url, "--json"], flags].concat();
            assert_eq!([(); 2].map(|()| sandbox.json(&load)["committed"].take()), [true, false]);
        }
        for (command, price) in [("load", 12), ("load", 10), ("update", 12), ("load", 10)] {
            table.sql(&format!("update $T set price = {price}"));
            sandbox.ok(&[command, "t", &url]);
            assert_eq!(sandbox.rows("select price from t"), json!([[price]]));
        }
        table.sql("insert into $T values (2, 5)");
        sandbox.fails(&["load", "plain", &url], 1, "--replace-source");
        sandbox.fails(&["load", "plain", &table.url("&watermark=id")], 1, "--key");
    }
}

#[test]
#[ignore = "needs scripts/databases.sh"]
fn a_late_commit_is_caught_by_the_overlap_or_else_by_a_comparison() {
    for (sandbox, table) in Table::on_both() {
        let url = table.url("&watermark=at");
        table.sql(
            "create table $T (id int primary key, at timestamp null);
             insert into $T values (1, '2026-01-01 09:00'), (2, '2026-01-01 12:00'), (3, '2037-01-01')",
        );
        let late =
            table.start("begin; insert into $T values (4, '2026-01-01 11:58'), (5, '2026-01-01 10:00'), (6, null)");
        sandbox.ok(&["load", "t", &url, "--key", "id"]);
        table.finish(late, "commit; delete from $T where id = 1");
        let ids = || sandbox.rows("select array_agg(id order by id) from t")[0][0].take();
        assert_eq!(sandbox.json(&["update", "t", &url, "--json"])["rows_read"], 4);
        assert_eq!(ids(), json!([1, 2, 3, 4, 6]));
        let compared = sandbox.json(&["load", "t", &url, "--replace", "--json"]);
        assert_eq!(["rows_added", "rows_changed", "rows_removed"].map(|count| &compared[count]), [1, 0, 1]);
        assert_eq!(ids(), json!([2, 3, 4, 5, 6]));
    }
}

#[test]
#[ignore = "needs scripts/databases.sh"]
fn no_row_that_shares_the_watermark_is_skipped() {
    for (sandbox, table) in Table::on_both() {
        let url = table.url("&watermark=batch&overlap=0");
        table.sql("create table $T (id int, batch int); insert into $T values (1, 6), (2, 7), (3, 7)");
        sandbox.ok(&["load", "t", &url, "--key", "id"]);
        table.sql("insert into $T values (4, 7), (null, 8)");
        // A read that fails leaves the watermark where it was.
        assert_eq!(sandbox.run(&["load", "t", &url]).status, Some(1));
        table.sql("update $T set id = 5 where id is null");
        assert_eq!(sandbox.json(&["load", "t", &url, "--json"])["rows_read"], 4);
        assert_eq!(sandbox.rows("select count(*) from t"), json!([[5]]));
        sandbox.ok(&["rollback", "t", "1"]);
        assert_eq!(sandbox.json(&["update", "t", &url, "--json"])["rows_read"], 1);
    }
}

#[test]
#[ignore = "needs scripts/databases.sh"]
fn a_pipeline_mirrors_and_follows_a_table() {
    for (mut sandbox, table) in Table::on_both() {
        table.sql("create table $T (id int, n int); insert into $T values (1, 1), (2, 2), (3, 3)");
        sandbox.set("TABLE", &table.url(""));
        sandbox.write("first.csv", "id,n\n0,0\n");
        sandbox.write(
            "shardmill.toml",
            r#"datasets.plain = { load = "${TABLE}" }
               datasets.patched = { key = "id", load = "first.csv", update = "${TABLE}&watermark=id" }
               [datasets.t]
               key = "id"
               load = "${TABLE}&watermark=id&overlap=0&every=100ms&compare=1s"
               replace = true
               derive.twice = { sql = "n * 2" }"#,
        );
        assert!(sandbox.ok(&["run", "--dry-run"]).contains("must be read"));
        sandbox.ok(&["run"]);
        assert_eq!(sandbox.ok(&["run"]).matches("up to date").count(), 3);
        table.sql("delete from $T where id = 1; insert into $T values (4, 4)");
        sandbox.ok(&["run"]);
        let sums = "select (select sum(n) from plain), (select sum(n) from patched), (select sum(twice) from t)";
        assert_eq!(sandbox.rows(sums), json!([[9, 10, 18]]));

        let mut following = sandbox.command(BINARY, &["run", "--follow", "--every", "100ms"]).spawn().unwrap();
        let reached =
            [("insert into $T values (5, 5)", 28), ("delete from $T where id = 2", 24)].map(|(change, sum)| {
                table.sql(change);
                let deadline = Instant::now() + Duration::from_secs(30);
                while sandbox.rows("select sum(twice) from t") != json!([[sum]]) && Instant::now() < deadline {
                    std::thread::sleep(Duration::from_millis(200));
                }
                Instant::now() < deadline
            });
        following.kill().unwrap();
        following.wait().unwrap();
        assert_eq!(reached, [true, true]);
        assert_eq!(sandbox.shell("grep -r testsecret .").status, Some(1));
    }
}
