//! Integers never wrap.

use crate::support::Fixture;

const MAX: i64 = i64::MAX;

fn extremes() -> Fixture {
    Fixture::new(&[("t", &format!("id,g,n\n1,a,{MAX}\n2,a,{}\n3,b,{}\n4,b,\n5,b,3\n", MAX - 1, i64::MIN))])
}

#[test]
fn overflow_is_an_error_wherever_it_happens() {
    let mut t = extremes();
    for sql in [
        "select 9223372036854775807 + 1",
        "select n + 1 from t",
        "select 1 - n from t",
        "select n * id from t",
        "select -n from t",
        "select id from t where n + id > 0",
        "select id from t order by n * 2",
        "select count(*) from t group by n - 1",
        "select max(n + n) from t",
        "select (select min(n) - 1 from t)",
        "select * from t a join t b on a.n + 1 = b.n",
        "select * from (values (9223372036854775807 * 2))",
        "select sum(n) from t where g = 'a'",
        "select g, sum(n) from t group by g",
        "select g, sum(n) from (select * from t order by id limit 4) group by g",
        "select sum(distinct n) from t where g = 'a'",
        "select sum(distinct n), count(distinct id), max(g) from t where g = 'a'",
        "select sum(n) over (partition by g) from t",
        "select sum(n) over (order by id) from t",
        "select sum(n) over (order by id rows 1 preceding) from t",
        "select sum(distinct n) over (order by id rows 1 preceding) from t",
        "select cast(12345678901 as decimal(38,14)) * cast(1.0 as decimal(38,14))",
        "select cast(repeat('9', 38) as decimal(38,0)) + cast(id as decimal(38,0)) from t",
        "select sum(cast(repeat('9', 38) as decimal(38,0))) from t",
    ] {
        t.fails(sql, "overflow");
    }
}

#[test]
fn a_table_function_gets_no_wrapped_argument() {
    assert!(Fixture::new(&[]).run("select * from range(9223372036854775807 + 2)").is_err());
}

#[test]
fn results_that_fit_are_exact() {
    let mut t = extremes();
    t.gives("select n - 1 + 1 m from t where id in (1, 4) order by id", &format!("m|{MAX}|\"\""));
    t.gives("select case when id > 3 then n * 2 else 0 end m from t where id <> 4 order by id", "m|0|0|0|6");
    t.gives("select nullif(n, 9223372036854775807) + 1 m from t where id = 1", "m|\"\"");
    t.gives("select -(id & 6) m, id + null z, id * 0.5 h from t where id = 5", "m,z,h|-4,,2.5");
    // The running total leaves the range and comes back.
    t.gives("select sum(n) s from (select * from t order by id limit 3)", &format!("s|{}", MAX - 2));
    t.gives("select sum(n) s from t where id <= 3", &format!("s|{}", MAX - 2));
    t.gives("select sum(distinct id / 2) over (order by id rows 2 preceding) s from t order by id", "s|0|1|1|3|3");
    t.gives("select sum(cast(n as decimal(38,0))) s from t where g = 'a'", "s|18446744073709551613");
    t.gives("select x + 1 y from (select 1 x union all select 0.5) order by y", "y|1.5|2.0");
}

#[test]
fn operators_agree_with_rust_on_random_values() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut none = Fixture::new(&[]);
    for _ in 0..100 {
        let [a, b] = [(); 2].map(|()| random.i64(..) >> [0, 1, 31, 32, 62][random.usize(..5)]);
        for (operator, expected) in [("+", a.checked_add(b)), ("-", a.checked_sub(b)), ("*", a.checked_mul(b))] {
            let (left, right) =
                [("a".into(), "b".into()), ("a".into(), format!("({b})")), (format!("({a})"), "b".into())]
                    [random.usize(..3)]
                .clone();
            let sql = format!("select {left} {operator} {right} x from (values ({a}, {b})) t(a, b)");
            assert_eq!(none.run(&sql).ok(), expected.map(|value| format!("x|{value}")), "{sql}");
        }
    }
}

#[test]
fn constants_fold_and_columns_keep_readable_names() {
    let mut t = extremes();
    let plan = t.run("explain select id from t where id = 2 * (3 - 1) + -(-1)").unwrap();
    assert!(plan.contains("id = Int64(5)") && !plan.contains("checked"), "{plan}");
    t.gives(
        "select id + 1, sum(id * 2), -id from t group by id order by id + 1 limit 1 + 0",
        "id + 1,sum(id * 2),-id|2,2,-1",
    );
}
