//! Finding datasets and columns, naming results, and what is said when that fails.

use crate::support::Fixture;

fn shop() -> Fixture {
    Fixture::new(&[
        ("Orders", "OrderId,user.id,user.Name,Größe,Unit Price,user,order\n1,7,ann,2,5,x,a\n2,8,bob,1,9,y,b\n"),
        ("users", "id,orderid,name,Name\n7,70,lower,upper\n"),
    ])
}

#[test]
fn an_unquoted_name_finds_its_column_in_any_case_and_keeps_its_spelling() {
    let mut shop = shop();
    shop.gives("SELECT orderid, GRÖßE, \"Unit Price\" FROM orders WHERE ORDERID = 1", "OrderId,Größe,Unit Price|1,2,5");
    shop.gives("select O.orderid from ORDERS o order by o.ORDERID desc limit 1", "OrderId|2");
    shop.gives("with Big as (select orderid as Id from orders) select max(ID) as Top from BIG order by top", "Top|2");
    shop.gives("select -größe as GRÖßE from orders order by größe", "GRÖßE|-2|-1");
    shop.gives("select user, o.order from orders o limit 1", "user,order|x,a");
}

#[test]
fn a_name_that_fits_twice_must_be_exact() {
    let mut shop = shop();
    shop.gives("select name, Name, u.Name from users u", "name,Name,Name_2|lower,upper,upper");
    shop.fails("select NAME from users", "ambiguous; write users.name or users.Name");
    shop.fails("select \"ID\" from users", "did you mean id?");
    shop.gives("select o.orderid, u.OrderID from orders o join users u on u.id = o.user.id", "OrderId,orderid|1,70");
}

#[test]
fn a_dotted_name_needs_no_quotes() {
    let mut shop = shop();
    shop.gives(
        "select user.id, USER.name, orders.user.id + 1 n from orders where user.id = 7",
        "user.id,user.Name,n|7,ann,8",
    );
    shop.gives("select s.user.id from (select * from orders) s order by 1", "user.id|7|8");
    shop.gives("select user.id from orders, users user where \"user.id\" = 8", "id|7");
}

#[test]
fn result_columns_get_distinct_readable_names() {
    let mut shop = shop();
    shop.gives("select count(*), count(*), max(id), 'a' from users", "count(*),count(*)_2,max(id),'a'|1,1,7,a");
    shop.gives("select id, cast(id as text), id from users", "id,CAST(id AS TEXT),id_2|7,7,7");
    shop.gives("select * from (select id from users) a, (select id from users) b", "id,id_2|7,7");
    shop.gives("select *, id from (select id from users) order by id", "id,id_2|7,7");
    shop.gives("select distinct id + 1 from users order by id + 1", "id + 1|8");
}

#[test]
fn a_wide_table_answers_as_a_narrow_one_does() {
    let row = |cell: &dyn Fn(usize) -> String| (0..40).map(cell).collect::<Vec<_>>().join(",");
    let [header, low, high] = [row(&|n| format!("a.C{n}")), row(&|n| n.to_string()), row(&|n| (n + 50).to_string())];
    let mut wide = Fixture::new(&[("t", &format!("{header}\n{low}\n{high}\n"))]);
    wide.gives("select count(*) n from t", "n|2");
    wide.gives("select t.a.c7, \"a.C39\" - a.c1 d from t where A.c2 = 2", "a.C7,d|7,38");
    wide.gives("select count(*) n from t x natural join t y", "n|2");
    wide.fails("select a.x39 from t", "did you mean a.C39?");
    for rest in [
        "order by -a.c3 limit 1",
        "u where u.a.c3 > 3",
        "order by 2 desc limit 1",
        "limit 1 offset 1",
        "where a.c1 > (select min(a.c1) from t)",
        "x where a.c0 < 0 or exists (select 1 from t where t.a.c1 < x.a.c1)",
    ] {
        wide.gives(&format!("select * from t {rest}"), &format!("{header}|{high}"));
    }
    wide.gives("with w as (select a.c1 from t) select * from w order by a.c1 desc", "a.C1|51|1");
}

#[test]
fn from_alone_selects_every_column() {
    shop().gives("from users", "id,orderid,name,Name|7,70,lower,upper");
}

#[test]
fn the_clock_time_of_another_zone_is_not_written_as_utc() {
    let mut times = Fixture::new(&[("t", "at\n2026-07-01T23:00:00Z\n")]);
    let in_berlin = "t.at at time zone 'Europe/Berlin'";
    times.gives(
        &format!("select {in_berlin} b, extract(hour from {in_berlin}) h, date_trunc('day', {in_berlin}) d from t"),
        "b,h,d|2026-07-02T01:00:00,1,2026-07-02T00:00:00",
    );
}

#[test]
fn errors_suggest_a_way_forward() {
    let mut shop = shop();
    shop.fails("select * from order_s", "did you mean Orders?");
    shop.fails("select * from zzz", "the datasets are Orders, users");
    shop.fails("select unit_price from orders", "did you mean \"Unit Price\"?");
    shop.fails("select id from orders", "did you mean user.id?");
    shop.fails("select zzz, yyy from users", "the columns are id, orderid, name, Name");
    shop.fails("select name from users where id = \"seven\"", "text goes in 'single quotes'");
    shop.fails("select uper(name) from users", "upper");
    shop.fails("select sum(name) from users", "there is no function sum(text);");
    shop.fails("select id, count(*) from users", "users.id must be in GROUP BY");
    shop.fails("select 1 +", "cannot parse");
    shop.fails(&format!("select {}1{}", "(".repeat(500), ")".repeat(500)), "200 levels of nesting");
}

#[test]
fn sql_only_reads_and_sees_files_only_if_allowed() {
    let mut shop = shop();
    for sql in [
        "insert into users values (1, 2, 'a', 'b')",
        "explain analyze delete from users",
        "create table t as select 1",
        "select * into t from users",
        "copy users to 'out.csv'",
        "set datafusion.execution.batch_size = 1",
    ] {
        shop.fails(sql, "only reads");
    }
    shop.fails("select * from 'Cargo.toml'", "not files");
}
