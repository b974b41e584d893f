//! Each stored format opens, and means what it did. `tests/fixtures/make.sh` wrote the files, and `docs/stored-formats.md`
//! lists them.

use serde_json::{Value, json};

use crate::serve::support::Server;
use crate::support::Sandbox;

fn open_fixture(name: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    let files = format!("{}/tests/fixtures/{name}/.", env!("CARGO_MANIFEST_DIR"));
    assert!(sandbox.command("cp", &["-R", &files, "."]).status().unwrap().success());
    sandbox.set("SHARDMILL_STORE", "store");
    sandbox
}

fn open_fixtures() -> impl Iterator<Item = Sandbox> {
    ["format-1", "release-0.1.0"].into_iter().map(open_fixture)
}

fn status(sandbox: &Sandbox, dataset: &str) -> Value {
    sandbox.json(&["status", dataset, "--json"])[0].take()
}

#[test]
fn layers_and_the_log_read_as_they_were_written_and_take_changes() {
    for sandbox in open_fixtures() {
        sandbox.ok(&["verify"]);
        for (digest, version) in sandbox.read("versions.sha256").lines().zip(1..) {
            let read =
                format!(r#""$0" query "select * from t order by n, id" --at {version} --format csv | sha256sum"#);
            assert!(sandbox.shell(&read).stdout.starts_with(digest), "version {version}");
        }
        assert_eq!(sandbox.rows("select count(*), sum(n) from t"), json!([[1133, 679_669]]));
        assert_eq!(sandbox.rows("select count(*) from t where match(note, 'FOX')"), json!([[266]]));
        assert_eq!(sandbox.rows("select line from t.rejects"), json!([[1201]]));
        assert_eq!(sandbox.names("store/wide/pages").len(), 1);
        assert_eq!(sandbox.rows("select column_1, column_160 from wide"), json!([[1, 160]]));

        // The key index finds the first of these keys, and the second one's tombstone outranks it.
        sandbox.write("late.csv", "id,n,price\nc4ca4238,1,7\ncfcd2084,0,7\n");
        sandbox.ok(&["update", "t", "late.csv"]);
        assert_eq!(sandbox.rows("select id, status from t where price = 7 and n < 2"), json!([["c4ca4238", 404]]));

        // A source's record still knows its content.
        sandbox.write("again.csv", "id,n\n1,0\n2,2\n3,3\n");
        assert!(sandbox.ok(&["load", "dropped", "again.csv"]).starts_with("Nothing new"));
    }
}

#[test]
fn derived_columns_keep_their_definitions_and_states() {
    for sandbox in open_fixtures() {
        let values = "select sixth, sixth__error is not null, twice, twice__candidate from derived order by id";
        assert_eq!(sandbox.rows(values), json!([[null, true, 0, 1], [3, false, 4, 5], [1, false, null, 13]]));
        let said = sandbox.ok(&["derive", "derived", "twice", "--exec", "python3 double.py", "--from", "n"]);
        assert!(said.contains("computed 1 row from 1 sent"), "{said}");
        assert_eq!(sandbox.rows("select twice from derived where id = 3"), json!([[12]]));
    }
}

#[test]
fn columns_whose_sql_has_changed_its_meaning_are_recomputed_by_any_commit() {
    let select = "select rounded, squared, next, tripled, twice, twice_if_odd from meanings where id < 3 order by id";
    let commands: [&[&str]; 2] =
        [&["update", "meanings", "new.csv"], &["derive", "meanings", "squared", "--sql", "n ^ 2"]];
    for command in commands {
        let sandbox = open_fixture("release-0.1.0");
        assert_eq!(sandbox.rows(select), json!([[2, 1, 3, 9, 6, 6], [0, 7, 1, 15, 10, null]]));
        sandbox.write("new.csv", "id,n,price\n3,4,1.5\n");
        sandbox.ok(command);
        // A program's results stay unless its own condition is affected. Then they are pending.
        assert_eq!(sandbox.rows(select), json!([[3, 9.0, 4, 9, 6, null], [0, 25.0, 1, 15, 10, null]]));
        sandbox.ok(&["verify", "meanings"]);
    }
}

#[test]
fn a_pipeline_knows_what_it_has_done_and_held_back() {
    for sandbox in open_fixtures() {
        sandbox.write("numbers.csv", "id,n\n9,9\n");
        // This is the file that was applied, with its time.
        sandbox.shell("printf 'id,n\\n2,-1\\n' >change.csv && touch -d @1000 change.csv");
        let said = sandbox.ok(&["run", "--dry-run"]);
        // The query of `total` was answered in an earlier version of SQL, so it is run again.
        let found =
            ["numbers.csv has changed", "change.csv", "its definition has changed"].map(|words| said.contains(words));
        assert_eq!(found, [true, false, true], "{said}");
        assert_eq!(sandbox.rows("select n from piped where id = 2"), json!([[20]]));
        assert_eq!(status(&sandbox, "piped")["version"], 4);
    }
}

#[test]
fn a_lease_a_pin_and_a_claim_keep_their_versions() {
    for sandbox in open_fixtures() {
        sandbox.ok(&["gc", "held", "--keep", "0"]);
        let read =
            |version: &str| sandbox.run(&["query", "select n from held", "--at", version, "--format", "csv"]).stdout;
        assert_eq!(["1", "2", "3", "4"].map(read), ["n\n1\n", "n\n2\n", "", "n\n4\n"]);
    }
}

#[test]
fn rollouts_replicas_jobs_streams_and_syncs_are_seen() {
    for sandbox in open_fixtures() {
        let held = status(&sandbox, "held");
        assert_eq!(json!([held["groups"], held["rollout"]["state"]]), json!([{"canary": 2}, "done"]));
        assert_eq!(json!([held["replicas"][0]["group"], held["replicas"][0]["version"]]), json!(["canary", 2]));
        let job = status(&sandbox, "waiting")["jobs"][0].take();
        assert_eq!(json!([job["command"], job["host"]]), json!(["load", "fixture"]));

        let events = status(&sandbox, "events");
        let (partition, target) = (&events["partitions"][0], &events["targets"][0]);
        assert_eq!(json!([partition["topic"], partition["offset"], partition["lag"]]), json!(["events", 2, 0]));
        assert_eq!(json!([target["version"], target["rejected"]]), json!([events["version"], 1]));
        // This reads only the store.
        let refused = sandbox.json(&["sync", "events", target["target"].as_str().unwrap(), "--rejects"]);
        assert_eq!(refused["key"], r#"{"id":2}"#);
    }
}

#[test]
fn a_token_has_its_rights_and_its_dashboard() {
    for sandbox in open_fixtures() {
        let (server, token) = (Server::start(&sandbox, &["--access", "access.toml"]), sandbox.read("token.txt"));
        assert_eq!(server.query(token.trim(), "select id from derived order by id").rows(), json!([[2], [3]]));
        server.query(token.trim(), "select n from derived").is_error(400, "n");
        let panel = json!({"title": "All", "sql": "select 1", "chart": "number", "width": 4});
        let saved = server.get(token.trim(), "/v1/dashboards/north/counts").json();
        assert_eq!(saved["dashboard"], json!({"title": "Counts", "range": "7d", "panels": [panel]}));
    }
}

#[test]
fn an_inbox_settles_the_receipt_of_its_last_commit() {
    for sandbox in open_fixtures() {
        std::fs::create_dir_all(sandbox.path("inbox/incoming/dropped")).unwrap();
        std::fs::remove_file(sandbox.path("shardmill.toml")).unwrap();
        let receipt = format!("inbox/.shardmill/dropped/{}", sandbox.names("inbox/.shardmill/dropped")[0]);
        let content = sandbox.read(&receipt);
        sandbox.write(&receipt, content.replace("numbers.csv", "another.csv"));
        let outcome = sandbox.run(&["watch", "inbox", "--once"]);
        assert!(outcome.status == Some(1) && outcome.stderr.contains(".receipt is damaged"), "{outcome:?}");

        sandbox.write(&receipt, content);
        sandbox.ok(&["watch", "inbox", "--once"]);
        assert!(!sandbox.path(&receipt).exists());
        assert_eq!(status(&sandbox, "dropped")["version"], 1);
    }
}

#[test]
fn the_converter_knows_which_file_made_a_shard() {
    for sandbox in open_fixtures() {
        sandbox.shell("mkdir -p in/logs done failed && printf 'n\\n2\\n' > in/logs/other_20260101.tsv");
        let convert = ["imhotep", "convert", "-i", "in", "-s", "done", "-f", "failed", "-d", "shards", "--quiet", "0s"];
        sandbox.fails(&convert, 3, "was made from first_20260101.tsv");
    }
}

#[test]
fn a_plan_of_another_release_is_refused() {
    let sandbox = Sandbox::with_table("a.csv", "n\n1\n");
    sandbox.write("b.csv", "n\n2\n");
    sandbox.ok(&["plan", "job", "load", "t", "b.csv"]);
    let release = format!(r#""shardmill":"{}""#, env!("CARGO_PKG_VERSION"));
    sandbox.write("job/job.json", sandbox.read("job/job.json").replace(&release, r#""shardmill":"0.0.1""#));
    sandbox.fails(&["task", "job/tasks/0.json"], 1, "planned by Shardmill 0.0.1");
}

mod servers {
    use super::*;
    use crate::servers::kafka::{BROKER, Topic};

    #[test]
    #[ignore = "needs scripts/kafka.sh"]
    fn a_stream_remembers_the_columns_of_its_input() {
        let _broker = BROKER.read().unwrap_or_else(std::sync::PoisonError::into_inner);
        let (sandbox, topic) = (open_fixture("release-0.1.0"), Topic::new(1));
        topic.send(0, [r#"{"id": 3}"#]);
        let flags = ["--key", "id", "--transform", "select id, unit from input", "--until-caught-up"];
        sandbox.ok(&[&["stream", "events", &topic.url, "--group", &topic.name], &flags[..]].concat());
        assert_eq!(
            sandbox.rows("select id, unit from events where id <> 2 order by id"),
            json!([[1, "kg"], [3, null]])
        );
    }
}
