use serde_json::json;
use tokio_postgres::types::Type;

use super::support::{Server, shop};

#[test]
fn prepared_statements_take_binary_parameters_and_portals_resume() {
    let sandbox = shop();
    let server = Server::start(&sandbox, &[]);
    let mut postgres = server.connect("").unwrap();
    postgres.runtime.block_on(async {
        let sql = "select id, region, amount from orders where id >= $1 and region = $2 order by id";
        let statement = postgres.client.prepare(sql).await.unwrap();
        assert_eq!(statement.params(), [Type::INT8, Type::TEXT]);
        let transaction = postgres.client.transaction().await.unwrap();
        let portal = transaction.bind(&statement, &[&1_i64, &"eu"]).await.unwrap();
        for expected in [Some((1_i64, "eu", 10.5)), Some((3, "eu", 30.0)), None] {
            let rows = transaction.query_portal(&portal, 1).await.unwrap();
            assert_eq!(rows.first().map(|row| (row.get(0), row.get(1), row.get(2))), expected);
        }
    });
    assert_eq!(postgres.run("show shardmill.versions").unwrap(), ["orders=1"]);
}

#[test]
fn sessions_have_settings_transactions_and_a_catalog() {
    let sandbox = shop();
    let server = Server::start(&sandbox, &[]);
    let postgres = server.connect("").unwrap();
    assert_eq!(
        postgres.run("set application_name = 'a;b'; -- é;\n show application_name; ; select 1").unwrap(),
        ["a;b", "1"]
    );
    postgres.fails("set client_encoding to latin1", "cannot be changed");
    postgres.fails("begin; insert into orders values (1)", "25006");
    postgres.fails("select 1", "25P02");
    assert_eq!(postgres.run("rollback; select current_user, current_schema()").unwrap(), ["local|public"]);
    let columns = "select column_name, data_type from information_schema.columns where table_name = 'orders' order by ordinal_position";
    assert_eq!(
        postgres.run(columns).unwrap(),
        ["id|bigint", "region|text", "card|text", "amount|double precision", "day|date"]
    );
}

#[test]
fn a_statement_reads_datasets_and_the_catalog_under_the_access_rules() {
    let sandbox = shop();
    sandbox.write("access.toml", "teams.eu.datasets.orders = { filter = \"region = 'eu'\", hide = ['card'] }\n");
    let token = sandbox.ok(&["token", "ann", "--team", "eu"]);
    let other_token = sandbox.ok(&["token", "bob", "--team", "eu"]);
    let server = Server::start(&sandbox, &["--access", "access.toml"]);
    let postgres = server.connect(token.trim()).unwrap();
    assert_eq!(postgres.run("select pg_catalog.count(*) from orders").unwrap(), ["2"]);
    let joined =
        "select id, attname from orders join pg_attribute on attnum = id and attrelid = 'orders'::regclass order by 1";
    assert_eq!(postgres.run(joined).unwrap(), ["1|id", "3|amount"]);
    let key = "select indrelid::regclass, indkey[0], pg_get_indexdef(indexrelid) from pg_index";
    assert_eq!(
        postgres.run(key).unwrap(),
        ["orders|1|CREATE UNIQUE INDEX orders_pkey ON public.orders USING btree (id)"]
    );
    for (token, expected) in [(token, "ann"), (other_token, "bob")] {
        let rows = server.connect(token.trim()).unwrap().run("select current_user from orders where id = 1");
        assert_eq!(rows.unwrap(), [expected]);
    }
}

#[test]
fn a_setting_is_honoured_or_refused() {
    let sandbox = shop();
    let server = Server::start(&sandbox, &[]);
    let postgres = server.connect("").unwrap();
    let sql = "select timestamptz '2026-07-01 00:00+00' from orders where id = 1";
    for (zone, expected) in [
        ("'europe/berlin'", "2026-07-01 02:00:00+02"),
        ("-8", "2026-06-30 16:00:00-08"),
        ("'UTC+3'", "2026-06-30 21:00:00-03"),
        ("interval '+05:30' hour to minute", "2026-07-01 05:30:00+05:30"),
        ("default", "2026-07-01 00:00:00+00"),
    ] {
        assert_eq!(postgres.run(&format!("set time zone {zone}; {sql}")).unwrap(), [expected]);
    }
    let scoped = "begin; set local timezone = 'Asia/Tokyo'; show timezone; commit; show timezone;
        begin; set timezone = 'Asia/Seoul'; savepoint a; set timezone = 'Asia/Tokyo'; rollback to a; show timezone;
        rollback; show timezone";
    assert_eq!(postgres.run(scoped).unwrap(), ["Asia/Tokyo", "UTC", "Asia/Seoul", "UTC"]);
    for refused in ["time zone 'Mars'", "datestyle = iso, dmy", "intervalstyle = iso_8601", "search_path = other"] {
        postgres.fails(&format!("set {refused}"), "22023");
    }
    postgres.fails("select set_config('timezone', 'Asia/Tokyo', false)", "0A000");
}

#[test]
fn a_repeatable_read_transaction_sees_one_version() {
    let sandbox = shop();
    let server = Server::start(&sandbox, &[]);
    let (repeatable, committed) = (server.connect("").unwrap(), server.connect("").unwrap());
    let start_time = repeatable.run("begin isolation level repeatable read; select now()").unwrap();
    committed.run("begin; select count(*) from orders").unwrap();
    server.post("", "/v1/datasets/orders/update", json!({"id": 4, "region": "us"})).json();
    assert_eq!(committed.run("select count(*) from orders").unwrap(), ["4"]);
    committed.fails("set transaction isolation level serializable", "25001");
    assert_eq!(repeatable.run("select count(*) from orders").unwrap(), ["3"]);
    assert_eq!(repeatable.run("select now()").unwrap(), start_time);
    assert_eq!(repeatable.run("commit; select count(*) from orders").unwrap(), ["4"]);
}

#[test]
fn a_cursor_moves_forward_and_ends_with_its_transaction() {
    let sandbox = shop();
    let server = Server::start(&sandbox, &[]);
    let postgres = server.connect("").unwrap();
    postgres.fails("declare c cursor for select 1", "25P01");
    postgres.run("begin; declare c no scroll cursor for select * from generate_series(1, 20000)").unwrap();
    let fetches = "fetch 2 from c; move forward 9000 in c; fetch c; fetch absolute 19999 c; fetch all c; fetch c";
    assert_eq!(postgres.run(fetches).unwrap(), ["1", "2", "9003", "19999", "20000"]);
    postgres.fails("fetch backward 1 from c", "55000");
    postgres.fails("rollback; fetch c", "34000");
    postgres.run("begin; declare c cursor with hold for select id from orders; fetch c; commit").unwrap();
    assert_eq!(postgres.run("fetch c; close c").unwrap(), ["2"]);
    server.await_metric("queries_running 0");
}

#[test]
fn copy_writes_text_and_csv() {
    let sandbox = shop();
    let server = Server::start(&sandbox, &[]);
    let postgres = server.connect("").unwrap();
    let copy = |sql: &str| {
        let chunks = async { futures::TryStreamExt::try_collect::<Vec<_>>(postgres.client.copy_out(sql).await?).await };
        String::from_utf8(postgres.runtime.block_on(chunks).unwrap().concat()).unwrap()
    };
    assert_eq!(copy("copy public.orders (id, day) to stdout"), "1\t2026-01-01\n2\t2026-01-02\n3\t2026-01-03\n");
    let query = r#"copy (select E'a\n"b;' as x, '' as y, null as z) to stdout"#;
    assert_eq!(copy(&format!("{query} with (delimiter ';', null 'none')")), "a\\n\"b\\;;;none\n");
    assert_eq!(copy(&format!("{query} (format csv, header)")), "x,y,z\n\"a\n\"\"b;\",\"\",\n");
    postgres.fails("copy orders from stdin", "25006");
    postgres.fails("copy orders to 'orders.txt'", "0A000");
}

#[test]
fn errors_have_the_sqlstate_of_postgres() {
    let sandbox = shop();
    let server = Server::start(&sandbox, &[]);
    let postgres = server.connect("").unwrap();
    for (sql, sqlstate) in [
        ("select id / 0 from orders", "22012"),
        ("select region::int from orders", "22P02"),
        ("select id + 9223372036854775807 from orders", "22003"),
        ("select (select id from orders)", "21000"),
        ("select nothing(1)", "42883"),
        ("select id from orders a, orders b", "42702"),
        ("select id, count(*) from orders group by region", "42803"),
        ("select * from pg_catalog.nothing", "42P01"),
        (&format!("select {}1{}", "(".repeat(300), ")".repeat(300)), "54001"),
    ] {
        postgres.fails(sql, sqlstate);
    }

    let statement = postgres.runtime.block_on(postgres.client.prepare("select * from orders")).unwrap();
    server.post("", "/v1/datasets/orders/update", json!({"id": 4, "note": "new"})).json();
    let error = postgres.runtime.block_on(postgres.client.query(&statement, &[])).unwrap_err();
    assert_eq!(error.as_db_error().unwrap().routine(), Some("RevalidateCachedQuery"));
}

#[test]
fn a_cached_plan_takes_each_value_as_its_literal() {
    let sandbox = shop();
    let server = Server::start(&sandbox, &[]);
    for (sql, value, expected) in [
        ("select id from orders where amount = $1", json!(10.5), json!([[1]])),
        ("select id from orders where amount = $1", json!(30.0), json!([[3]])),
        ("select id from orders where id = any($1)", json!([3, 1]), json!([[1], [3]])),
        ("select id from orders where not id = any($1)", json!([]), json!([[1], [2], [3]])),
        ("select id from orders where day = any($1)", json!(["2026-01-02"]), json!([[2]])),
        ("select id from orders where amount::decimal(4,1) = $1", json!("10.5"), json!([[1]])),
        ("select id from orders where amount::decimal(4,1) = $1", json!("10.54"), json!([])),
        ("select id from orders where amount::decimal(4,1) = any($1)", json!(["10.54", "20"]), json!([[2]])),
        ("select id from orders where amount::decimal(4,1) > $1", json!("123456"), json!([])),
    ] {
        assert_eq!(server.post("", "/v1/query", json!({"sql": sql, "params": [value]})).rows(), expected, "{sql}");
    }
}
