//! The engine of a server: cached plans with parameters, and access rules.

use futures::TryStreamExt;
use shardmill_formats::output::{OutputFormat, WriteError, write_batches};
use shardmill_sql::served::{Engine, Request, Rule, ScalarValue, Version, Visible};
use shardmill_sql::{MemoryBudget, Result};
use shardmill_write::{Alteration, Runner, alter};

use crate::support::Fixture;

const PEOPLE: &str =
    "id,region,name,code,born\n1,eu,Ada,7,2001-01-01\n2,us,Bob,secret,2002-02-02\n3,eu,Cy,9,\n4,,Di,1,2004-04-04\n";

fn rule(filters: &[&str], hidden: &[&str]) -> Rule {
    let owned = |texts: &[&str]| texts.iter().map(|text| (*text).to_owned()).collect();
    Rule { filters: owned(filters), hidden: owned(hidden) }
}

fn head(fixture: &Fixture) -> Version {
    Version::new(fixture.session.catalog().dataset("t").unwrap().head().unwrap().unwrap())
}

fn answer(engine: &Engine, visible: &Visible, sql: &str, values: &[ScalarValue], stated: bool) -> Result<String> {
    let request = Request::new(sql, if stated { values } else { &[] });
    let prepared = engine.prepare(&request, &|_: &str| Ok(visible.clone()), &Default::default())?;
    let batches: Vec<_> = futures::executor::block_on(
        engine.execute(prepared.clone(), values.to_vec(), Default::default()).try_collect(),
    )?;
    let (format, mut csv) = (OutputFormat::Delimited { separator: b',', for_spreadsheet: false }, Vec::new());
    write_batches(format, &prepared.schema(), batches.into_iter().map(Ok::<_, WriteError>), &mut csv).unwrap();
    Ok(String::from_utf8(csv).unwrap().lines().skip(1).collect::<Vec<_>>().join("|"))
}

fn engine() -> Engine {
    Engine::new(MemoryBudget::within(1 << 30)).unwrap()
}

#[test]
fn a_cached_plan_with_parameters_answers_as_literals_do() {
    let (fixture, engine) = (Fixture::new(&[("t", PEOPLE)]), engine());
    let visible = head(&fixture).seen_by(&Rule::default(), &head(&fixture)).unwrap();
    let text = |text: &str| (ScalarValue::from(text), format!("'{}'", text.replace('\'', "''")));
    let number = |number: i64| (ScalarValue::from(number), number.to_string());
    for (sql, all) in [
        ("select id from t where region = $1", vec![text("eu"), text("us"), text("' or true --")]),
        ("select id from t where name like $1 or id = 4", vec![text("A%"), text("%o%")]),
        ("select id from t where born >= $1", vec![text("2002-02-02"), text("1999-01-01")]),
        ("select count(*) from t where id in ($1, 2) and upper(name) <> 'X'", vec![number(1), number(2)]),
        ("select id from t where id > $1 + 1 order by id desc", vec![number(0), number(2)]),
        ("select id * $1 from t order by id limit $1", vec![number(1), number(3)]),
        ("select a.id from t a join t b on a.region = b.region where b.id = $1 order by 1", vec![number(1), number(4)]),
        ("select date_trunc($1, born), count(*) from t group by 1 order by 1", vec![text("year"), text("day")]),
        ("select string_agg(name, $1 order by id) from t", vec![text(","), text("")]),
        ("select ntile($1) over (order by id) from t order by id", vec![number(2), number(4)]),
        ("select id from t where id = $1 or true order by id", vec![number(1)]),
        ("select concat($1, name) from public.t where id = 1", vec![text("a"), text("b")]),
    ] {
        for ((value, literal), stated) in all.iter().flat_map(|each| [(each, true), (each, false)]) {
            let expected = answer(&engine, &visible, &sql.replace("$1", literal), &[], false).unwrap();
            assert_eq!(
                answer(&engine, &visible, sql, std::slice::from_ref(value), stated).unwrap(),
                expected,
                "{sql}: {literal}"
            );
        }
    }
    assert_eq!(
        answer(&engine, &visible, "select id from t where region = $1", &[ScalarValue::Utf8(None)], true).unwrap(),
        ""
    );
    assert!(answer(&engine, &visible, "select id from t where id = $1", &[], false).is_err());
}

#[test]
fn the_clock_is_read_for_each_statement() {
    let (fixture, engine) = (Fixture::new(&[("t", PEOPLE)]), engine());
    let visible = head(&fixture).seen_by(&Rule::default(), &head(&fixture)).unwrap();
    let now = || answer(&engine, &visible, "select now() from t where id = 1", &[], false).unwrap();
    assert_ne!(now(), now());
}

#[test]
fn hidden_rows_reach_no_result_and_no_error() {
    let (fixture, engine) = (Fixture::new(&[("t", PEOPLE)]), engine());
    let visible = head(&fixture).seen_by(&rule(&["region = 'eu'"], &["name"]), &head(&fixture)).unwrap();
    let run = |sql| answer(&engine, &visible, sql, &[], false).map_err(|error| error.to_string());
    assert_eq!(run("select * from t where cast(code as int) > 8").unwrap(), "3,eu,9,");
    assert_eq!(run("select cast(code as int) c, count(*) from t group by 1 order by 1").unwrap(), "7,1|9,1");
    assert_eq!(run("select count(*), max(id), (select min(born) from t) from t").unwrap(), "2,3,2001-01-01");
    assert!(!run("select nam from t").unwrap_err().contains("name"));
    for refused in
        ["explain analyze select * from t", "select * from t.rejects", "select _source from t", "select * from 't.csv'"]
    {
        assert!(run(refused).is_err(), "{refused}");
    }
    assert!(run("select repeat(repeat(code, 10000), 10000) from t").unwrap_err().contains("64 MiB"));
}

#[test]
fn a_hidden_column_stays_hidden_under_any_name_and_a_rule_that_does_not_resolve_denies() {
    let fixture = Fixture::new(&[("t", PEOPLE)]);
    let (first, dataset) = (head(&fixture), fixture.session.catalog().dataset("t").unwrap());
    for (from, to) in [("name", "label"), ("code", "name"), ("region", "area"), ("born", "region")] {
        let renaming = Alteration { renames: vec![(from.into(), to.into())], ..Alteration::default() };
        alter(&dataset, &renaming, "", &Runner::default()).unwrap();
    }
    let newest = head(&fixture);
    let seen = |version: &Version, rule: Rule| {
        let visible = version.seen_by(&rule, &newest).ok()?;
        Some(visible.columns().iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(","))
    };
    assert_eq!(seen(&newest, rule(&[], &["name"])).unwrap(), "id,area,region");
    assert_eq!(seen(&first, rule(&[], &["label"])).unwrap(), "id,region,code,born");
    assert_eq!(seen(&newest, rule(&[], &["salary"])), None);
    assert_eq!(seen(&newest, rule(&["region is not null"], &[])), None);
}

#[test]
fn grants_join_without_showing_one_teams_column_in_anothers_rows() {
    let widest = |grants: &[Rule]| Rule::widest(grants.iter());
    assert_eq!(widest(&[]), None);
    assert_eq!(widest(&[rule(&["a"], &["x"]), rule(&[], &[])]), Some(rule(&[], &[])));
    assert_eq!(widest(&[rule(&["a"], &[]), rule(&["b"], &["x"])]), Some(rule(&["a", "b"], &["x"])));
    assert_eq!(widest(&[rule(&["a"], &[]), rule(&[], &["x"])]), Some(rule(&[], &["x"])));
}

#[test]
fn a_hidden_field_hides_json_that_may_hold_it_also_after_a_replace() {
    let fixture = Fixture::new(&[("t", "id,card\n1,a\n")]);
    let (dataset, scratch) = (fixture.session.catalog().dataset("t").unwrap(), tempfile::tempdir().unwrap());
    let renaming = Alteration { renames: vec![("card".into(), "pan".into())], ..Alteration::default() };
    alter(&dataset, &renaming, "", &Runner::default()).unwrap();
    let file = scratch.path().join("new.jsonl");
    std::fs::write(&file, "{\"id\":1,\"pan\":\"a\",\"card\":1,\"user\":{\"ssn\":1}}\n{\"user\":[{\"ssn\":2}]}\n")
        .unwrap();
    let sources = vec![shardmill_formats::Location::File(file)];
    let request = shardmill_write::Request { sources, mode: shardmill_write::Mode::Replace, ..Default::default() };
    shardmill_write::load(&dataset, &request, &Runner::default()).unwrap();
    let visible = head(&fixture).seen_by(&rule(&[], &["card", "user.ssn"]), &head(&fixture)).unwrap();
    assert_eq!(Vec::from_iter(visible.columns().iter().map(|column| &*column.name)), ["id"]);
}
