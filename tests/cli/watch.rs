//! Drop folders.

use std::fs;
use std::io::Write;
use std::time::Duration;

use serde_json::json;

use crate::serve::support::eventually;
use crate::support::{BINARY, Outcome, Sandbox};

const ONCE: [&str; 5] = ["watch", "inbox", "--once", "--quiet", "0s"];
const KEYED: &str = "[datasets.t]\nkey = [\"id\"]\ninbox = \"inbox\"\n";

impl Sandbox {
    fn drop_file(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path("inbox/incoming/t")).unwrap();
        self.write(&format!("inbox/incoming/t/{name}"), content);
    }

    fn watch(&self, flags: &[&str]) -> Outcome {
        self.run(&[&ONCE, flags].concat())
    }

    #[track_caller]
    fn takes(&self, flags: &[&str]) {
        let outcome = self.watch(flags);
        assert_eq!(outcome.status, Some(0), "{outcome:?}");
    }

    fn waiting(&self) -> Vec<String> {
        self.names("inbox/incoming/t")
    }

    /// Each as `VERSION/NAME`.
    fn archived(&self) -> Vec<String> {
        let within = |version: String| {
            self.names(&format!("inbox/done/t/{version}")).into_iter().map(move |name| format!("{version}/{name}"))
        };
        self.names("inbox/done/t").into_iter().flat_map(within).collect()
    }
}

fn keyed() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("shardmill.toml", KEYED);
    sandbox.drop_file("first.csv", "id,n\n1,10\n2,20\n3,30\n");
    sandbox.takes(&[]);
    sandbox
}

#[test]
fn a_bad_file_is_set_aside_with_its_cause_and_the_others_are_archived_with_their_version() {
    let sandbox = Sandbox::new();
    sandbox.drop_file("a.csv", "n\n1\n");
    sandbox.drop_file("b.csv.gz", [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3, 0xcb]);
    sandbox.drop_file("c.csv", "n\n2\n3,4\n");
    sandbox.drop_file("d.csv", "n\n5\n");
    sandbox.drop_file("deletes-e.csv", "n\n5\n");
    [".hidden.csv", "e.csv.part"].iter().for_each(|name| sandbox.drop_file(name, "n\n6\n"));
    assert_eq!(sandbox.watch(&[]).status, Some(3));
    assert_eq!(sandbox.rows("select n from t"), json!([[1], [5]]));
    assert_eq!(sandbox.archived(), ["v1/a.csv", "v2/d.csv"]);
    assert_eq!(sandbox.waiting(), [".hidden.csv", "e.csv.part"]);
    for (file, cause) in [("b.csv.gz", "gzip"), ("c.csv", "c.csv, line 3"), ("deletes-e.csv", "no key")] {
        let report = sandbox.read(&format!("inbox/failed/t/{file}.error.txt"));
        assert!(report.contains(cause) && sandbox.path(format!("inbox/failed/t/{file}")).exists(), "{report}");
    }
    sandbox.takes(&[]);
    let logs = sandbox.names("inbox/logs");
    assert!(logs.len() == 2 && sandbox.read(&format!("inbox/logs/{}", logs[0])).contains("c.csv"), "{logs:?}");

    sandbox.takes(&["--keep-logs", "0s", "--keep-done", "0s"]);
    assert_eq!((sandbox.names("inbox/logs").len(), sandbox.archived().len()), (1, 0));
    assert_eq!(sandbox.names("inbox/failed/t").len(), 6);
}

#[test]
fn a_line_of_junk_is_set_aside_and_makes_no_column() {
    let sandbox = Sandbox::new();
    for (name, content) in [("a.csv", "upload failed\n"), ("b.csv", "n\n1\n"), ("c.csv", "try again"), ("d.csv", "n\n")]
    {
        sandbox.drop_file(name, content);
    }
    assert_eq!(sandbox.watch(&[]).status, Some(3));
    assert_eq!(sandbox.rows("select * from t"), json!([[1]]));
    assert_eq!(sandbox.names("inbox/failed/t"), ["a.csv", "a.csv.error.txt", "c.csv", "c.csv.error.txt"]);
    sandbox.fails(&["load", "t", "inbox/failed/t/c.csv"], 1, "c.csv has no rows, and its first line, \"try again\"");
}

#[test]
fn a_name_that_comes_again_is_skipped_set_aside_or_replaces_its_rows() {
    let sandbox = Sandbox::new();
    for (content, flags, status, sum) in [
        ("n\n1\n", &[][..], 0, 1),
        ("n\n1\n", &[], 0, 1),
        ("n\n2\n", &[], 3, 1),
        ("n\n4\n", &["--resent", "replace"], 0, 4),
        ("n\n8\n", &["--resent", "append"], 0, 12),
    ] {
        sandbox.drop_file("a.csv", content);
        assert_eq!((sandbox.watch(flags).status, sandbox.rows("select sum(n) from t")), (Some(status), json!([[sum]])));
    }
    assert!(sandbox.read("inbox/failed/t/a.csv.error.txt").contains("loaded before, with other content"));
    assert_eq!(sandbox.archived(), ["v1/2~a.csv", "v1/a.csv", "v2/a.csv", "v3/a.csv"]);
}

#[test]
fn names_carry_actions_and_decide_the_order() {
    let sandbox = keyed();
    sandbox.drop_file("baseline-99.csv", "id,n\n1,1\n2,2\n4,4\n");
    sandbox.drop_file("updates-10.csv", "id,n\n1,12\n");
    sandbox.drop_file("updates-9.csv", "id,n\n1,11\n");
    sandbox.drop_file("adds-2.csv", "id,n\n2,22\n4,0\n");
    sandbox.drop_file("deletes-1.csv", "id\n2\n");
    sandbox.shell("printf 'id\\tn\\n5\\t5\\n' | gzip > inbox/incoming/t/adds.txt.gz");
    sandbox.takes(&[]);
    assert_eq!(sandbox.rows("select id, n from t order by id"), json!([[1, 12], [2, 22], [4, 4], [5, 5]]));

    for n in [11, 12] {
        sandbox.drop_file("updates-9.csv", format!("id,n\n1,{n}\n"));
        sandbox.takes(&[]);
        assert_eq!(sandbox.rows("select n from t where id = 1"), json!([[n]]));
    }
}

#[test]
fn markers_release_one_file_or_a_set_that_is_one_version_or_none() {
    let sandbox = keyed();
    let ready = || sandbox.run(&["watch", "inbox", "--once", "--ready"]).status.unwrap();
    let state = || sandbox.rows("select string_agg(id || '=' || n, ' ' order by id) from t")[0][0].take();
    [
        ("adds.csv", "id,n\n1,0\n4,40\n"),
        ("deletes.csv", "id\n2\n"),
        ("updates.csv", "id,n\n3,33\n"),
        ("z.csv", "id,n\n1,11\n"),
        ("z.csv.ready", ""),
    ]
    .iter()
    .for_each(|(name, content)| sandbox.drop_file(name, content));
    assert_eq!((ready(), state()), (0, json!("1=11 2=20 3=30")));
    sandbox.drop_file("_READY", "");
    assert_eq!((ready(), state()), (0, json!("1=11 3=33 4=40")));
    let versions: Vec<_> = sandbox.archived().iter().map(|path| path.split('/').next().unwrap().to_owned()).collect();
    assert!(versions.len() == 5 && versions[2] == versions[4] && sandbox.waiting().is_empty(), "{versions:?}");

    for (updates, status, after) in [("id,n\n1,x\n", 3, "1=11 3=33 4=40"), ("id,n\n1,5\n", 0, "1=5 3=3")] {
        [("baseline.csv", "id,n\n1,1\n3,3\n"), ("updates.csv", updates), ("_READY", "")]
            .iter()
            .for_each(|(name, content)| sandbox.drop_file(name, content));
        assert_eq!((ready(), state()), (status, json!(after)));
    }
}

#[test]
fn a_file_that_is_being_written_waits_and_holds_back_later_updates() {
    let sandbox = keyed();
    let mut slow = fs::File::create(sandbox.path("inbox/incoming/t/1.csv")).unwrap();
    slow.write_all(b"id,n\n1,1").unwrap();
    sandbox.drop_file("2.csv", "id,n\n1,2\n");
    let mut watcher =
        sandbox.command(BINARY, &["watch", "inbox", "--quiet", "200ms", "--every", "50ms"]).spawn().unwrap();
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(sandbox.waiting(), ["1.csv", "2.csv"]);
    slow.write_all(b"11\n2,222\n").unwrap();
    drop(slow);
    eventually(|| sandbox.waiting().is_empty());
    assert_eq!(sandbox.rows("select n from t order by id"), json!([[2], [222], [30]]));
    sandbox.shell(&format!("kill {}", watcher.id()));
    assert!(watcher.wait().unwrap().success());
}

#[test]
fn a_file_that_grows_while_it_is_read_is_taken_only_whole() {
    let sandbox = Sandbox::new();
    let mapper = "test -e grown || { touch grown; echo 2 >> inbox/incoming/t/a.csv; }; jq -c '{id, value: .row}'";
    sandbox
        .write("shardmill.toml", format!("[datasets.t]\ninbox = \"inbox\"\nworkers = 1\ntransform_exec = {mapper:?}"));
    sandbox.drop_file("a.csv", "n\n1\n");
    sandbox.takes(&[]);
    assert_eq!((sandbox.rows("select n from t"), sandbox.archived()), (json!([[1], [2]]), vec!["v1/a.csv".to_owned()]));
}

#[test]
fn the_pipelines_steps_follow_and_each_published_version_is_told() {
    let sandbox = Sandbox::new();
    let steps = "checks = [\"select max(twice) < 100 from t\"]\non_version = \"echo $SHARDMILL_DATASET $SHARDMILL_ROWS >> told\"\n\
                 derive = { twice = { sql = \"n * 2\" } }";
    sandbox.write(
        "shardmill.toml",
        format!("[datasets.t]\nkey = [\"id\"]\ninbox = {{ path = \"inbox\", quiet = \"0s\" }}\n{steps}"),
    );
    sandbox.drop_file("1.csv", "id,n\n1,1\n");
    sandbox.drop_file("2.csv", "id,n\n2,2\n");
    assert!(sandbox.ok(&["run", "--dry-run"]).contains("would run inbox (1.csv has arrived)"));
    sandbox.ok(&["run"]);
    sandbox.drop_file("3.csv", "id,n\n3,99\n");
    assert_eq!((sandbox.watch(&[]).status, sandbox.rows("select sum(twice) from t")), (Some(1), json!([[6]])));
    sandbox.drop_file("4.csv", "id,n\n3,3\n");
    sandbox.takes(&[]);
    assert_eq!(
        (sandbox.rows("select sum(twice) from t"), sandbox.read("told")),
        (json!([[12]]), "t 1\nt 2\nt 3\n".into())
    );
}

#[test]
fn many_files_share_versions_and_a_bad_one_among_them_fails_alone() {
    let sandbox = Sandbox::new();
    (0..300).for_each(|n| {
        sandbox.drop_file(&format!("{n}.csv"), if n == 150 { "n\n1,2\n".into() } else { format!("n\n{n}\n") })
    });
    assert_eq!(sandbox.watch(&[]).status, Some(3));
    assert_eq!(sandbox.rows("select count(*), count(distinct n) from t"), json!([[299, 299]]));
    assert!(sandbox.archived().len() == 299 && sandbox.names("inbox/done/t").len() < 12);
}

/// Every update's file name is in the history exactly once.
pub fn kill_two_watchers_again_and_again(
    sandbox: &Sandbox,
    inbox: &str,
    put: impl Fn(&str, String),
    is_empty: impl Fn() -> bool,
) {
    const FILES: usize = 16;
    sandbox.write("t.csv", "id,n\n1,0\n");
    sandbox.ok(&["load", "t", "t.csv", "--key", "id"]);
    (1..=FILES).for_each(|n| put(&format!("u{n}.csv"), format!("id,n\n1,{n}\n")));
    let (mut random, arguments) = (fastrand::Rng::with_seed(7), ["watch", inbox, "--once", "--quiet", "0s"]);
    for round in 0.. {
        let watchers = [(); 2].map(|()| sandbox.command(BINARY, &arguments).spawn().unwrap());
        for mut watcher in watchers {
            std::thread::sleep(Duration::from_millis(random.u64(10..50 + round * 10)));
            watcher.kill().and_then(|()| watcher.wait()).unwrap();
        }
        if is_empty() {
            break;
        }
    }
    let history = sandbox.ok(&["history", "t", "--limit", "100"]);
    (1..=FILES).for_each(|n| assert_eq!(history.matches(&format!("/u{n}.csv")).count(), 1, "{n}: {history}"));
    assert_eq!(sandbox.rows("select n from t"), json!([[FILES]]));
}

#[test]
fn each_file_takes_effect_once_with_two_watchers_that_are_killed() {
    let sandbox = Sandbox::new();
    kill_two_watchers_again_and_again(
        &sandbox,
        "inbox",
        |name, content| sandbox.drop_file(name, content),
        || sandbox.waiting().is_empty(),
    );
    assert_eq!((sandbox.archived().len(), sandbox.names("inbox/failed")), (16, Vec::new()));
}

#[test]
fn a_crash_between_commit_and_move_is_finished_without_applying_again_even_after_a_rollback() {
    let sandbox = keyed();
    sandbox.drop_file("u.csv", "id,n\n1,11\n");
    sandbox.write("blocked", "");
    assert_eq!(sandbox.watch(&["--done", "blocked"]).status, Some(1));
    assert_eq!((sandbox.rows("select min(n) from t"), sandbox.waiting().len()), (json!([[11]]), 1));
    sandbox.ok(&["rollback", "t", "1"]);
    sandbox.takes(&[]);
    assert_eq!(
        (sandbox.rows("select min(n) from t"), sandbox.archived().pop().unwrap()),
        (json!([[10]]), "v2/u.csv".into())
    );
    sandbox.fails(&["watch", "inbox", "--done", "inbox/incoming/old"], 1, "inside");
}

#[test]
fn changes_that_a_waiting_baseline_has_do_not_undo_it() {
    let sandbox = keyed();
    sandbox.drop_file("updates-2.csv", "id,n\n1,0\n");
    sandbox.shell("touch -d '1 hour ago' inbox/incoming/t/updates-2.csv");
    sandbox.drop_file("baseline-3.csv", "id,n\n1,1\n2,2\n");
    assert_eq!(sandbox.watch(&[]).status, Some(3));
    assert_eq!(sandbox.rows("select n from t order by id"), json!([[1], [2]]));
    assert!(sandbox.read("inbox/failed/t/updates-2.csv.error.txt").contains("baseline-3.csv"));
}

#[test]
fn the_first_set_of_a_dataset_lands_whole_or_not_at_all() {
    let sandbox = Sandbox::new();
    sandbox.write("shardmill.toml", KEYED);
    for (updates, status) in [("id,n\n1,x\n", 3), ("id,n\n1,5\n", 0)] {
        assert_eq!(sandbox.json(&["list", "--json"]), json!([]));
        let files = [("adds-1.csv", "id,n\n1,1\n2,2\n"), ("adds-2.csv", "id,n\n2,9\n"), ("updates-3.csv", updates)];
        files
            .iter()
            .chain(&[("adds-1.csv.md5", "ff"), ("_READY", "")])
            .for_each(|(name, text)| sandbox.drop_file(name, text));
        sandbox.shell("sleep 0.02; chmod 600 inbox/incoming/t/updates-3.csv");
        assert_eq!(sandbox.run(&["watch", "inbox", "--once", "--ready"]).status, Some(status));
    }
    assert_eq!(sandbox.rows("select * from t order by id"), json!([[1, 5], [2, 2]]));
}

#[test]
fn misplaced_files_are_named_and_a_long_name_blocks_nothing() {
    let sandbox = Sandbox::new();
    sandbox.drop_file(&format!("{}.csv", "a".repeat(246)), "n\n1,2\n");
    sandbox.drop_file("b.csv", "n\n1\n");
    sandbox.drop_file("../stray.csv", "n\n2\n");
    let outcome = sandbox.watch(&[]);
    assert!(
        outcome.status == Some(1) && outcome.stderr.contains("incoming/stray.csv: it is left alone"),
        "{outcome:?}"
    );
    assert_eq!(sandbox.rows("select n from t"), json!([[1]]));
}
