//! `plan`, `task` and `commit`, with xargs as the engine.

use serde_json::json;

use crate::support::{Sandbox, numbered_csv};

const RUN_TASKS: &str = r#"find job/tasks -type f | xargs -r -P 3 -n 1 "$0" task"#;
pub const LENGTH: &str = "jq -c '{id, value: (.row.note | length)}'";

/// Keys repeat far apart, some cells hold line breaks, and the last row makes `code` text.
pub fn awkward_csv(rows: u64) -> String {
    let row = |n: u64| {
        let note = if n.is_multiple_of(7) { format!("\"a,{n}\n{n},\"\"b\"\",3,2026-01-01\"") } else { format!("n{n}") };
        let code = if n == rows - 1 { "late".to_owned() } else { (n % 50).to_string() };
        format!("{},{note},{code},2026-01-0{}\n", n % (rows * 3 / 4), 1 + n % 3)
    };
    std::iter::once("k,note,code,day\n".to_owned()).chain((0..rows).map(row)).collect()
}

impl Sandbox {
    #[track_caller]
    fn plan_and_run(&self, command: &[&str]) -> usize {
        self.ok(&[&["plan", "job"], command].concat());
        let outcome = self.shell(RUN_TASKS);
        assert_eq!(outcome.status, Some(0), "{outcome:?}");
        self.names("job/tasks").len()
    }

    /// Plans each further round too. Returns how many there were.
    #[track_caller]
    fn through_plans(&self, command: &[&str]) -> usize {
        self.plan_and_run(command);
        (1..10)
            .find(|_| {
                self.ok(&["commit", "job", "--replan"]);
                !self.path("job").exists() || self.shell(RUN_TASKS).status != Some(0)
            })
            .unwrap()
    }
}

#[test]
fn a_planned_life_equals_the_local_one() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", awkward_csv(20_000));
    let steps: [&[&str]; 4] = [
        &["load", "T", "a.csv", "--key", "k", "--time", "day", "--tasks", "5"],
        &["derive", "T", "size", "--exec", LENGTH, "--from", "note", "--tasks", "3"],
        &["derive", "T", "twice", "--sql", "size * 2"],
        &["compact", "T"],
    ];
    let mut rounds = Vec::new();
    for step in steps {
        let on = |dataset| Vec::from_iter(step.iter().map(|&word| if word == "T" { dataset } else { word }));
        sandbox.ok(&on("local"));
        rounds.push(sandbox.through_plans(&on("planned")));
    }
    assert!(rounds[0] > 1, "the late value calls for another round");
    let expected = sandbox.rows("select * from local order by k");
    assert_eq!(expected.as_array().unwrap().len(), 15_000);
    assert_eq!(sandbox.rows("select * from planned order by k"), expected);

    sandbox.through_plans(&["export", "planned", "out", "--by-day"]);
    assert_eq!(sandbox.names("out"), ["_SUCCESS", "day_=2026-01-01", "day_=2026-01-02", "day_=2026-01-03"]);
    assert_eq!(sandbox.rows("select * from 'out' order by k"), expected);
    sandbox.fails(&["plan", "job", "export", "planned", "out", "--format", "jsonl"], 1, "add --force");
    sandbox.through_plans(&["export", "planned", "out", "--format", "jsonl", "--force"]);
    assert_eq!(sandbox.rows("select * from 'out' order by k"), expected);

    assert_eq!(sandbox.names("shardmill-data/planned/claims"), [""; 0]);
    sandbox.ok(&["gc", "planned", "--keep", "0"]);
    sandbox.ok(&["verify", "planned"]);
}

#[test]
fn a_task_may_run_twice_and_gc_may_run_between() {
    let sandbox = Sandbox::with_table("first.csv", "n,noise\n-1,x\n");
    sandbox.write("a.csv", numbered_csv(0, 9_000));
    assert_eq!(sandbox.plan_and_run(&["load", "t", "a.csv", "--tasks", "3"]), 3);
    std::fs::remove_dir_all(sandbox.path("job/results")).unwrap();
    sandbox.ok(&["task", "job/tasks/0.json", "job/tasks/2.json"]);
    sandbox.fails(&["commit", "job"], 1, "1 of the 3 tasks have no result");
    assert_eq!(sandbox.shell(RUN_TASKS).stderr.matches("has a result already").count(), 2);

    sandbox.ok(&["gc", "t", "--keep", "0"]);
    sandbox.load("t", "meanwhile.csv", "n,noise\n-2,y\n");
    assert_eq!(sandbox.rows("select count(*) from t"), json!([[2]]));
    let committed = sandbox.run(&["commit", "job"]);
    assert!(committed.status == Some(0) && !committed.stderr.contains("more tasks"), "{committed:?}");
    assert_eq!(sandbox.json(&["gc", "t", "--json"])["t"]["files"], 3, "the first attempts");
    assert_eq!(sandbox.rows("select count(*), count(distinct n) from t"), json!([[9_002, 9_002]]));
    sandbox.fails(&["commit", "job"], 1, "there is no plan");
}

#[test]
fn what_changes_after_planning_is_not_committed_stale() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "k,note\n1,a\n2,bb\n");
    sandbox.plan_and_run(&["load", "t", "a.csv", "--key", "k"]);
    sandbox.write("a.csv", "k,note\n1,c\n2,dd\n");
    sandbox.ok(&["commit", "job"]);
    assert_eq!(sandbox.rows("select note from t order by k"), json!([["c"], ["dd"]]));

    sandbox.plan_and_run(&["derive", "t", "size", "--exec", LENGTH, "--from", "note"]);
    sandbox.write("change.csv", "k,note\n1,longer\n");
    sandbox.ok(&["update", "t", "change.csv"]);
    sandbox.ok(&["commit", "job"]);
    assert_eq!(sandbox.rows("select size from t order by k"), json!([[6], [2]]));
}

#[test]
fn a_task_refuses_what_is_not_as_planned() {
    let sandbox = Sandbox::with_table("a.csv", "note\nabc\n");
    sandbox.write("size.sh", format!("exec {LENGTH}\n"));
    sandbox.ok(&["plan", "job", "derive", "t", "size", "--exec", "sh size.sh", "--from", "note"]);
    sandbox.write("size.sh", "exec jq -c '{id, value: 0}'\n");
    sandbox.fails(&["task", "job/tasks/0.json"], 1, "size.sh is not the file that the job was planned with");

    sandbox.write("b.csv", "note\nx\n");
    sandbox.ok(&["plan", "job", "load", "t", "b.csv"]);
    sandbox.write("b.csv", "note\ny\n");
    sandbox.fails(&["task", "job/tasks/0.json"], 1, "is not as it was planned");

    sandbox.plan_and_run(&["load", "t", "b.csv"]);
    std::fs::remove_dir_all(sandbox.path("shardmill-data/t/claims")).unwrap();
    sandbox.fails(&["commit", "job"], 1, "has ended or expired");
    std::fs::remove_dir_all(sandbox.path("job/results")).unwrap();
    sandbox.fails(&["task", "job/tasks/0.json"], 1, "does not share that store");
    assert_eq!(sandbox.rows("select * from t"), json!([["abc"]]));
}

#[test]
fn bad_rows_are_named_by_their_line_and_can_be_set_aside() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", numbered_csv(0, 5_000) + "1,2,3\n" + numbered_csv(5_000, 10).split_once('\n').unwrap().1);
    sandbox.plan_and_run(&["load", "t", "a.csv", "--tasks", "2"]);
    sandbox.fails(&["commit", "job"], 1, "a.csv, line 5002");
    sandbox.plan_and_run(&["load", "t", "a.csv", "--tasks", "2", "--max-rejects", "1"]);
    assert_eq!(sandbox.run(&["commit", "job"]).status, Some(3));
    assert_eq!(sandbox.rows("select (select count(*) from t), line from t.rejects"), json!([[5_010, 5_002]]));
}

#[test]
fn a_transform_and_a_compressed_file_reach_the_workers() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", numbered_csv(0, 100));
    assert_eq!(sandbox.shell("gzip a.csv").status, Some(0));
    sandbox.through_plans(&["load", "t", "a.csv.gz"]);
    sandbox.through_plans(&["load", "u", "a.csv.gz", "--transform", "select n + 1 as n from input"]);
    assert_eq!(sandbox.rows("select (select sum(n) from t), sum(n) from u"), json!([[4_950, 5_050]]));
    assert_eq!(sandbox.names("shardmill-data/u/tasks"), [""; 0]);
}

#[test]
fn a_plan_that_is_dropped_abandoned_or_overtaken_commits_nothing() {
    let sandbox = Sandbox::with_table("a.csv", "n\n1\n");
    sandbox.write("b.csv", "n\n2\n");
    sandbox.plan_and_run(&["load", "t", "b.csv"]);
    sandbox.ok(&["drop", "t", "--yes"]);
    sandbox.ok(&["load", "t", "a.csv"]);
    sandbox.fails(&["commit", "job"], 1, "has ended or expired");

    sandbox.plan_and_run(&["load", "t", "b.csv"]);
    sandbox.fails(&["plan", "job", "load", "t", "absent.csv"], 1, "does not exist");
    sandbox.fails(&["commit", "job"], 1, "there is no plan");

    sandbox.plan_and_run(&["load", "t", "b.csv"]);
    sandbox.ok(&["commit", "job", "--abandon"]);
    assert_eq!(sandbox.json(&["gc", "t", "--json"])["t"]["files"], 1);
    assert_eq!(sandbox.rows("select n from t"), json!([[1]]));
}

#[test]
fn an_input_that_never_stays_the_same_is_loaded_in_the_end() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "n\n1\n");
    assert_eq!(sandbox.through_plans(&["load", "t", "a.csv", "--transform", "select *, now() as at from input"]), 4);
    assert_eq!(sandbox.rows("select n from t"), json!([[1]]));
}

#[test]
fn an_export_goes_on_from_a_kill_and_replaces_only_its_own_kind() {
    let sandbox = Sandbox::with_table("a.csv", "n\n1\n");
    sandbox.plan_and_run(&["export", "t", "out", "--format", "csv"]);
    assert_eq!(sandbox.shell("mv out/_staged/part-* out").status, Some(0));
    sandbox.ok(&["commit", "job"]);
    assert_eq!(sandbox.rows("select n from 'out'"), json!([[1]]));
    sandbox.write("out/part-numbers.xlsx", "mine");
    sandbox.fails(&["plan", "job", "export", "t", "out", "--format", "csv", "--force"], 1, "is not replaced");
}

#[test]
fn mistakes_are_named() {
    let mut sandbox = Sandbox::with_table("a.csv", "n\n1\n");
    assert_eq!(sandbox.plan_and_run(&["load", "t", "a.csv"]), 0);
    sandbox.ok(&["commit", "job"]);
    sandbox.fails(&["plan", "job", "query", "select 1"], 2, "have tasks to plan");
    sandbox.fails(&["plan", "job", "load", "t", "-"], 2, "standard input");
    sandbox.fails(&["plan", "job", "load", "t", "postgres://a:secret@127.0.0.1/b?table=c"], 2, "password");
    sandbox.fails(&["plan", "job", "load", "t", "http://127.0.0.1/a.csv?key=1"], 2, "token");
    sandbox.fails(&["plan", ".", "compact", "t"], 1, "something other than a plan");
    sandbox.fails(&["plan", "job", "export", "select 1", "out.csv"], 2, "a whole dataset");
    sandbox.fails(&["task", "a.csv"], 1, "not the file of a task");
    sandbox.set("SPARK_HOME", "nowhere");
    sandbox.fails(&["export", "t", "out", "--format", "csv", "--engine", "local"], 1, "install Spark");
    assert_eq!(sandbox.names("shardmill-data/t/claims"), [""; 0]);
}
