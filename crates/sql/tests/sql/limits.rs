//! Statements that are large or deeply nested are answered, or refused by a stated limit. None needs exponential work.

use crate::support::Fixture;

fn create_fixture() -> Fixture {
    Fixture::new(&[("t", "n,s\n1,a\n2,b\n,c\n")])
}

/// Puts `inner` for `$` in `template`, `depth` times.
fn nest(template: &str, inner: &str, depth: usize) -> String {
    (0..depth).fold(inner.to_owned(), |inner, _| template.replace('$', &inner))
}

fn join_terms(count: usize, separator: &str, format_term: impl Fn(usize) -> String) -> String {
    (0..count).map(format_term).collect::<Vec<_>>().join(separator)
}

#[test]
fn deeply_nested_expressions_are_answered() {
    let mut fixture = create_fixture();
    for (template, inner, expected) in [
        ("coalesce($, 7)", "n", "x|1|2|7"),
        ("coalesce(nullif(n, 1), $)", "7", "x|7|2|7"),
        ("nullif($, 9)", "n", "x|1|2|-"),
        ("(($) between true and true)", "n = 1", "x|true|false|-"),
        ("(($) in (true, n = 9))", "n = 1", "x|true|true|-"),
        ("cast($ as bigint)", "n", "x|1|2|-"),
        ("case $ when 1 then 1 when 2 then 2 end", "n", "x|1|2|-"),
        ("case when n > 0 then $ end", "n", "x|1|2|-"),
        ("greatest($, 0)", "n", "x|1|2|0"),
        ("(select $)", "n", "x|1|2|-"),
    ] {
        fixture.gives(
            &format!("select coalesce(({})::text, '-') x from t order by n", nest(template, inner, 60)),
            expected,
        );
    }
}

#[test]
fn long_chains_are_answered() {
    let mut fixture = create_fixture();
    fixture.gives(&format!("select {} x from t where n = 2", join_terms(9_000, " + ", |_| "n".into())), "x|18000");
    let condition = join_terms(30_000, " or ", |term| format!("n = {}", term + 2));
    fixture.gives(&format!("select n from t where {condition}"), "n|2");
    let rows = join_terms(3_000, " union all ", |row| format!("select {row} x"));
    fixture.gives(&format!("select count(*) c from ({rows})"), "c|3000");
}

#[test]
fn definitions_that_double_are_evaluated_once() {
    let mut fixture = create_fixture();
    let format_tables = |body: &str| {
        join_terms(40, ", ", |level| format!("c{} as ({})", level + 1, body.replace('$', &format!("c{level}"))))
    };
    for (body, expected) in [
        ("select max(a.n) n from $ a, $ b", "n|1"),
        ("select n from $ union select n from $", "n|1"),
        ("select n + n n from $ where n > 0", "n|1099511627776"),
        ("select (select max(n) from $) + (select min(n) from $) n", "n|1099511627776"),
    ] {
        let sql = format!("with c0 as (select n from t where n = 1), {} select max(n) n from c40", format_tables(body));
        fixture.gives(&sql, expected);
    }
}

#[test]
fn a_statement_beyond_a_limit_is_refused_by_name() {
    let mut fixture = create_fixture();
    let correlated =
        join_terms(30, ", ", |level| format!("c{} as (select a.n from c{level} a, c{level} b)", level + 1));
    let doubled = join_terms(30, ", ", |level| format!("c{} as (from c{level} union all from c{level})", level + 1));
    for (sql, message) in [
        (format!("select {}", nest("abs($)", "1", 300)), "200 levels of nesting"),
        (format!("select {}1", "not ".repeat(5_000)), "200 levels of nesting"),
        (format!("select {}1 +{}", "substring(".repeat(40), ")".repeat(40)), "cannot parse"),
        (format!("select {}", "cast(".repeat(40)), "cannot parse"),
        (format!("select {} from t", join_terms(11_000, " + ", |_| "n".into())), "10000 chained operators"),
        (
            format!("select 1 from t group by cube ({})", join_terms(28, ", ", |key| format!("n + {key}"))),
            "512 grouping sets",
        ),
        (format!("select 1 from {}", join_terms(300, ", ", |table| format!("t t{table}"))), "200 joins"),
        (format!("select (with c0 as (select t.n), {correlated} select max(n) from c30) from t"), "5000 operators"),
        (format!("with c0 as (select 1), {doubled} select count(*) from c30"), "5000 branches of UNION ALL"),
        (format!("select {}", nest("replace($, 'a', 'aaaa')", "'a'", 40)), "exceeds the limit"),
    ] {
        fixture.fails(&sql, message);
    }
}
