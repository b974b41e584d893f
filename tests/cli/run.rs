//! `run`, `init` and `publish`.

use std::fs;

use serde_json::{Value, json};

use crate::support::Sandbox;

const KEYED: &str = "[datasets.t]\nload = ['t.csv']\nkey = ['k']\nupdate = ['u*.csv']\n";

fn pipeline(file: &str, data: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("shardmill.toml", file);
    data.iter().for_each(|(name, content)| sandbox.write(name, content));
    sandbox
}

/// Runs the pipeline, and gives each step that was due as `DATASET STEP`.
#[track_caller]
fn steps(sandbox: &Sandbox, flags: &[&str]) -> Vec<String> {
    let reports = sandbox.json(&[&["run", "--json"], flags].concat());
    let of_dataset = |report: &Value| {
        let name = |step: &Value| format!("{} {}", report["dataset"].as_str().unwrap(), step["step"].as_str().unwrap());
        report["steps"].as_array().unwrap().iter().map(name).collect::<Vec<_>>()
    };
    reports.as_array().unwrap().iter().flat_map(of_dataset).collect()
}

#[track_caller]
fn run_fails(sandbox: &Sandbox, message: &str) -> String {
    let outcome = sandbox.run(&["run"]);
    assert!(outcome.status == Some(1) && outcome.stderr.contains(message), "{outcome:?}");
    outcome.stdout + &outcome.stderr
}

#[test]
fn the_example_of_the_readme_works_and_then_has_nothing_to_do() {
    let (sandbox, example) = (Sandbox::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/examples/shop"));
    let planned = steps(&sandbox, &[example, "--dry-run"]);
    assert_eq!(sandbox.names(""), [""; 0]);
    assert_eq!(steps(&sandbox, &[example]), planned);
    let top = sandbox.ok(&["query", "select * from top_brands order by units desc"]);
    assert!(include_str!("../../README.md").contains(&top), "{top}");
    assert_eq!(steps(&sandbox, &[example]), [""; 0]);
    assert_eq!(steps(&sandbox, &[example, "--dry-run"]), [""; 0]);
}

#[test]
fn rows_follow_files_that_are_added_changed_and_removed() {
    let file = "[datasets.total]\nsql = 'select sum(n) s from T'\n[datasets.t]\nload = '*.csv'\n";
    let sandbox = pipeline(file, &[("a.csv", "n\n1\n2\n")]);
    let total = || {
        sandbox.ok(&["run"]);
        sandbox.rows("select s from total")[0][0].as_i64().unwrap()
    };
    assert_eq!(total(), 3);
    sandbox.write("b.csv", "n\n10\n");
    assert!(sandbox.ok(&["run", "--dry-run"]).contains("would run load (b.csv is new)"));
    assert_eq!(total(), 13);
    sandbox.write("a.csv", "n\n1\n5\n");
    assert_eq!(total(), 16);
    sandbox.write("a.csv", "n\n1\n5\n");
    assert_eq!(steps(&sandbox, &[]), ["t load"], "the same content changes nothing downstream");
    sandbox.ok(&["compact", "t"]);
    fs::remove_file(sandbox.path("b.csv")).unwrap();
    assert_eq!(steps(&sandbox, &[]), [""; 0]);

    sandbox.write("shardmill.toml", format!("{file}transform = 'select n * 2 n from input'\n"));
    run_fails(&sandbox, "would lose those from b.csv");
    sandbox.write("shardmill.toml", format!("{file}transform = 'select n * 2 n from input'\nreplace = true\n"));
    assert_eq!(total(), 12);
    sandbox.ok(&["drop", "t"]);
    assert_eq!(sandbox.names("shardmill-data/t/run"), [""; 0]);
    assert_eq!(total(), 12);
}

#[test]
fn a_renamed_file_never_gives_its_rows_twice() {
    let sandbox = pipeline("[datasets.t]\nload = '*.csv'", &[("a.csv", "n\n1\n2\n")]);
    sandbox.ok(&["run"]);
    fs::rename(sandbox.path("a.csv"), sandbox.path("b.csv")).unwrap();
    sandbox.ok(&["run"]);
    sandbox.write("b.csv", "n\n5\n2\n");
    run_fails(&sandbox, "replace = true");
    assert_eq!(sandbox.rows("select sum(n) from t"), json!([[3]]));
}

#[test]
fn a_log_that_starts_anew_does_not_replace_its_earlier_rows() {
    let file = "[datasets.t]\nload = 'app.log'\nformat = 'jsonl'\n";
    let sandbox = pipeline(file, &[("app.log", "{\"n\":1}\n")]);
    sandbox.ok(&["run"]);
    sandbox.write("app.log", "{\"n\":2}\n");
    run_fails(&sandbox, "append");
    sandbox.write("shardmill.toml", format!("{file}append = true"));
    sandbox.ok(&["run"]);
    assert_eq!(sandbox.rows("select sum(n) from t"), json!([[3]]));
}

#[test]
fn a_transform_follows_the_dataset_that_it_joins() {
    let file = "[datasets.sales]\nload = 's.csv'\ntransform = 'select n * rate as n from input, rates'\n\
                [datasets.rates]\nload = 'r.csv'\n";
    let sandbox = pipeline(file, &[("s.csv", "n\n10\n"), ("r.csv", "rate\n2\n")]);
    sandbox.ok(&["run"]);
    sandbox.write("r.csv", "rate\n3\n");
    sandbox.ok(&["run"]);
    assert_eq!(sandbox.rows("select n from sales"), json!([[30]]));
}

#[test]
fn an_update_file_is_applied_once_each_time_that_it_is_written() {
    let sandbox = pipeline(KEYED, &[("t.csv", "k,v\na,1\n"), ("u1.csv", "k,v\na,10\n")]);
    let value = || {
        sandbox.ok(&["run"]);
        sandbox.rows("select v from t")[0][0].as_i64().unwrap()
    };
    assert_eq!(value(), 10);
    sandbox.write("u2.csv", "k,v\na,12\n");
    assert_eq!(value(), 12);
    sandbox.shell("chmod 600 u1.csv");
    assert_eq!(value(), 12);
    sandbox.write("u1.csv", "k,v\na,10\n");
    assert_eq!(value(), 10);
    sandbox.shell("cp -p u1.csv was && printf 'k,v\\na,11\\n' > u1.csv && touch -r was u1.csv");
    assert_eq!(value(), 11);

    sandbox.write("shardmill.toml", format!("{KEYED}null = 'NA'"));
    assert_eq!(value(), 11, "reading the old export anew undoes no update");
    sandbox.write("t.csv", "k,v\na,2\n");
    assert_eq!(value(), 2, "nor does a new export bring old updates back");
}

#[test]
fn a_new_type_applies_the_update_files_again_but_loses_no_other_update() {
    let sandbox = pipeline(KEYED, &[("t.csv", "k,v\na,1\n"), ("u.csv", "k,v\na,10\n")]);
    sandbox.ok(&["run"]);
    sandbox.write("shardmill.toml", format!("{KEYED}type = {{ v = 'text' }}"));
    sandbox.ok(&["run"]);
    assert_eq!(sandbox.rows("select v from t"), json!([["10"]]));
    sandbox.run_with_input(&["update", "t", "-"], "k,v\nb,5\n");
    sandbox.write("shardmill.toml", format!("{KEYED}type = {{ v = 'integer' }}"));
    run_fails(&sandbox, "cannot be kept");
}

#[test]
fn an_update_that_was_announced_counts_only_if_it_was_committed() {
    let sandbox = pipeline(KEYED, &[("t.csv", "k,v\na,1\n"), ("u.csv", "k,v\na,oops\n")]);
    run_fails(&sandbox, "oops");
    run_fails(&sandbox, "oops");
    // This leaves the store as a run does that is killed just after its commit.
    assert_eq!(sandbox.run(&["update", "t", "u.csv", "--max-rejects", "1"]).status, Some(3));
    assert_eq!(steps(&sandbox, &[]), ["t publish"]);
}

#[test]
fn a_failed_check_holds_back_its_dataset_and_those_that_read_it_but_no_other() {
    let file = format!(
        "{KEYED}checks = ['select min(v) > 0 from t']\n[datasets.copy]\nsql = 'select * from t'\n[datasets.other]\nload = 'o.csv'\n"
    );
    let sandbox = pipeline(&file, &[("t.csv", "k,v\na,1\n"), ("o.csv", "n\n1\n")]);
    sandbox.ok(&["run"]);
    sandbox.write("u.csv", "k,v\na,-1\n");
    sandbox.write("o.csv", "n\n2\n");
    for _ in 0..2 {
        assert!(run_fails(&sandbox, "shardmill.toml:5: the check is false").contains("copy: skipped"));
        assert_eq!(sandbox.rows("select t.v, copy.v, n from t, copy, other"), json!([[1, 1, 2]]));
    }
    let by_hand = sandbox.run_with_input(&["update", "t", "-"], "k,v\nb,5\n");
    assert!(by_hand.stderr.contains("is not published"), "{by_hand:?}");
    sandbox.write("u.csv", "k,v\na,3\n");
    sandbox.ok(&["run"]);
    assert_eq!(sandbox.rows("select sum(v) from copy"), json!([[8]]));

    sandbox.write("shardmill.toml", file.replace("min(v) > 0", "v"));
    run_fails(&sandbox, "must give one row");
}

#[test]
fn a_drop_in_rows_is_held_back_until_it_is_published_by_hand() {
    let sandbox = pipeline("[datasets.t]\nload = 't.csv'\nmax_drop = '10%'", &[("t.csv", "n\n1\n2\n3\n4\n")]);
    sandbox.ok(&["run"]);
    sandbox.write("t.csv", "n\n1\n2\n4\n");
    run_fails(&sandbox, "from 4 rows to 3");
    assert_eq!(sandbox.rows("select count(*) from t"), json!([[4]]));
    sandbox.ok(&["publish", "t"]);
    assert_eq!(sandbox.rows("select count(*) from t"), json!([[3]]));
    assert_eq!(steps(&sandbox, &[]), [""; 0]);
}

#[test]
fn a_query_may_give_no_rows_but_may_not_take_over_loaded_ones() {
    let file = "[datasets.t]\nload = 't.csv'\n[datasets.big]\nsql = 'select n, zip from t where n > 5'\n";
    let sandbox = pipeline(file, &[]);
    for (n, rows) in [(1, json!([])), (7, json!([[7, "007"]])), (2, json!([]))] {
        sandbox.write("t.csv", format!("n,zip\n{n},007\n"));
        sandbox.ok(&["run"]);
        assert_eq!(sandbox.rows("select * from big"), rows);
    }
    assert!(sandbox.ok(&["history", "big"]).contains(" the result of sql\n"));
    sandbox.write("shardmill.toml", "[datasets.t]\nsql = 'select 1 n'");
    run_fails(&sandbox, "would lose those from t.csv");
}

#[test]
fn a_dataset_is_published_only_with_its_failed_rows_within_bounds() {
    let script = "import json, sys\nfor line in sys.stdin:\n    m = json.loads(line)\n    n = m['row']['n']\n    \
                  print(json.dumps({'id': m['id'], **({'value': n * 2} if n else {'error': 'zero'})}), flush=True)\n";
    let file = |bound: &str| {
        format!(
            "[datasets.t]\nload = 't.csv'\n[datasets.t.derive]\nmore = {{ sql = 'twice + 1' }}\n\
             twice = {{ exec = 'python3 twice.py', from = ['n'], workers = 1{bound} }}\n"
        )
    };
    let sandbox = pipeline(&file(""), &[("t.csv", "n\n0\n1\n2\n"), ("twice.py", script)]);
    run_fails(&sandbox, "not complete");
    run_fails(&sandbox, "not complete");
    assert_eq!(sandbox.json(&["status", "--json"])[0]["published_version"], 0);
    sandbox.write("shardmill.toml", file(", max_failed = 1"));
    assert_eq!(sandbox.run(&["run"]).status, Some(3));
    assert_eq!(sandbox.rows("select sum(more) from t"), json!([[8]]));
    assert_eq!(steps(&sandbox, &[]), [""; 0]);
    assert!(sandbox.run(&["run", "--retry-failed"]).stdout.contains("twice: computed 1 row"));
}

#[test]
fn mistakes_in_the_file_are_named_with_their_line() {
    for (rest, message) in [
        ("kye = ['k']", ":3: unknown key \"kye\"; did you mean key?"),
        ("max-rejects = 'many'", ":3: invalid value 'many' for 'max_rejects'"),
        ("append = true\nreplace = true", "cannot be used with"),
        ("append = 'yes'", ":3: append must be true or false"),
        ("type = { n = 'intger' }", ":3: invalid value"),
        ("checks = [\n'select true',\n'selec 1']", ":5: checks:"),
        ("update = [{ source = 'u.csv', acton = 'add' }]", ":3: unknown key \"acton\"; did you mean action?"),
        ("sql = 'select 1'", ":3: a dataset defined by sql cannot"),
        ("key =\u{a0}'k'", "no-break space"),
        ("key = [", "shardmill.toml:3:"),
        (
            "[datasets.a]\nsql = 'from b'\n[datasets.b]\nsql = 'from a'",
            ":3: datasets read each other in a cycle: a -> b -> a",
        ),
        ("[datasets.t.derive]\na = { sql = 'b' }\nb = { sql = 'a' }", ":4: columns derive from each other in a cycle"),
        ("[datasets.t.derive]\na = { sqll = '1' }", ":4: unknown key \"sqll\"; did you mean sql?"),
        ("[dataset.u]", ":3: unknown key \"dataset\"; did you mean datasets?"),
        ("transform = \"select '${HOME}' from input\"", ":3: transform is stored or shown"),
        ("update = '${SHARDMILL_UNSET}/u.csv'", ":3: update needs the variable SHARDMILL_UNSET"),
    ] {
        let sandbox = pipeline(&format!("[datasets.t]\nload = 't.csv'\n{rest}"), &[("t.csv", "n\n1\n")]);
        sandbox.fails(&["run"], 1, message);
        assert!(!sandbox.path("shardmill-data").exists());
    }
    Sandbox::new().fails(&["run"], 1, "shardmill init");
}

#[test]
fn the_values_of_variables_are_not_shown() {
    let mut sandbox = pipeline("[datasets.t]\nload = '${PLACE}.csv'", &[("hunter2.csv", "n\n1\n2,3\n")]);
    sandbox.set("PLACE", "hunter2");
    let outcome = sandbox.run(&["run", "--log-file", "run.log"]);
    let shown = format!("{outcome:?}{}", sandbox.read("run.log"));
    assert!(shown.contains("${PLACE}.csv") && !shown.contains("hunter2"), "{shown}");
}

#[test]
fn paths_are_relative_to_the_file_and_other_commands_find_its_store() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("p[1]")).unwrap();
    sandbox.write("p[1]/shardmill.toml", "\u{feff}store = 'kept'\r\n[datasets.t]\r\nload = '*.csv'\r\n");
    sandbox.write("p[1]/a.csv", "n\n7\n");
    sandbox.ok(&["run", "p[1]/shardmill.toml"]);
    let inside = sandbox.shell("cd 'p[1]' && $0 run && $0 query 'select n from t' --format csv");
    assert!(inside.stdout.contains("up to date") && inside.stdout.ends_with("n\n7\n"), "{inside:?}");
    assert_eq!(sandbox.names("p[1]/kept"), ["t"]);
}

#[test]
fn init_writes_a_starter_that_runs_also_with_its_suggestions() {
    let sandbox = Sandbox::new();
    sandbox.write("2026 Sales's.csv", "id,the \"shop\",day\n1,a,2026-01-01\n");
    sandbox.ok(&["init", "2026 Sales's.csv"]);
    sandbox.fails(&["init", "2026 Sales's.csv"], 1, "already");
    sandbox.ok(&["run"]);
    let starter = sandbox.read("shardmill.toml");
    let is_suggestion = |line: &&str| line.starts_with('[') || line.contains(" = ");
    let lines = starter.lines().map(|line| line.strip_prefix("# ").filter(is_suggestion).unwrap_or(line));
    sandbox.write("shardmill.toml", lines.collect::<Vec<_>>().join("\n"));
    sandbox.ok(&["run"]);
    assert_eq!(sandbox.rows("select * from sales_s_counts"), json!([["a", 1]]));
}
