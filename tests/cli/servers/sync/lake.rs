use serde_json::json;

use super::{keyed, sync, update};
use crate::servers::{HDFS, S3, on};
use crate::support::Sandbox;

fn follows_random_changes(sandbox: &Sandbox, lake: &str, rounds: usize) {
    let mut random = fastrand::Rng::with_seed(8);
    sandbox.write("t.csv", "id,at,v\n0,2026-01-01,0\n1,2026-01-02,0\n2,,0\n");
    sandbox.ok(&["load", "t", "t.csv", "--key", "id", "--time", "at"]);
    for round in 0..rounds {
        sync(sandbox, lake, &[]);
        let rows = |from: &str| sandbox.rows(&format!(r#"select id, "at", v from {from} order by id"#));
        assert_eq!(rows(&format!("'{lake}/'")), rows("t"), "round {round}");
        let row = |_| json!({"id": random.u8(..8), "at": format!("2026-01-0{}", random.u8(1..4)), "v": random.u8(..3)});
        update(sandbox, &(0..3).map(row).map(|row| format!("{row}\n")).collect::<String>());
        match round % 4 {
            0 => sandbox.ok(&["delete", "t", "--where", &format!("id = {}", random.u8(..3))]),
            1 => sandbox.ok(&["compact", "t"]),
            2 => sandbox.ok(&["rollback", "t", "2"]),
            _ => String::new(),
        };
    }
}

#[test]
fn a_folder_stays_equal_to_the_dataset() {
    let sandbox = Sandbox::new();
    follows_random_changes(&sandbox, "lake", 9);
    assert!(sandbox.names("lake").contains(&"day=2026-01-01".to_owned()));
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn so_does_a_prefix_on_a_server() {
    for (sandbox, url) in [S3, HDFS].map(on) {
        follows_random_changes(&sandbox, &url, 3);
    }
}

#[test]
fn compaction_and_an_unchanged_baseline_send_nothing() {
    let sandbox = keyed("id,v\n1,a\n2,b\n");
    update(&sandbox, r#"{"id":1,"v":"c"}"#);
    assert_eq!(sync(&sandbox, "lake", &[]), [2, 0]);
    let files = sandbox.names("lake");
    sandbox.ok(&["compact", "t"]);
    sandbox.write("baseline.csv", "id,v\n2,b\n1,c\n");
    sandbox.ok(&["load", "t", "baseline.csv", "--replace"]);
    assert_eq!((sync(&sandbox, "lake", &[]), sandbox.names("lake")), ([0, 0], files));
}

#[test]
fn a_new_dataset_or_a_lost_cursor_leads_to_a_full_comparison() {
    let sandbox = keyed("id,v\n1,a\n2,b\n");
    sync(&sandbox, "lake", &[]);
    sandbox.write("lake/_notes.txt", "mine");
    sandbox.ok(&["drop", "t", "--yes"]);
    sandbox.load("t", "new.csv", "id,v\n3,c\n4,d\n");
    sync(&sandbox, "lake", &[]);
    sandbox.ok(&["delete", "t", "--where", "id = 4"]);
    assert_eq!(sandbox.shell("rm shardmill-data/t/pins/*").status, Some(0));
    sandbox.ok(&["gc", "t", "--keep", "0"]);
    assert_eq!(sandbox.json(&["sync", "t", "lake", "--json"])["full"], true);
    assert_eq!(
        (sandbox.rows("select id from 'lake/'"), sandbox.read("lake/_notes.txt")),
        (json!([[3]]), "mine".into())
    );
    sandbox.ok(&["sync", "t", "lake", "--forget"]);
    assert!(sandbox.names("shardmill-data/t/pins").is_empty());
}

#[test]
fn removed_files_are_sent_again_and_a_rollback_doubles_no_expired_row() {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", "id,at\n1,2020-01-01\n2,2999-01-01\n");
    sandbox.ok(&["load", "t", "t.csv", "--key", "id", "--time", "at"]);
    sync(&sandbox, "lake", &[]);
    sandbox.shell("touch lake/.keep; rm -r lake/day*");
    assert_eq!(sync(&sandbox, "lake", &[]), [2, 0]);
    sandbox.ok(&["alter", "t", "--retain", "90d"]);
    sandbox.ok(&["compact", "t"]);
    sync(&sandbox, "lake", &[]);
    sandbox.ok(&["alter", "t", "--retain", "forever"]);
    sandbox.ok(&["rollback", "t", "1"]);
    sync(&sandbox, "lake", &[]);
    assert_eq!(sandbox.rows("select id from 'lake/' order by id"), json!([[1], [2]]));
}

#[test]
fn a_mistyped_address_does_not_show_its_password() {
    let sandbox = keyed("id\n1\n");
    for arguments in [["load", "t", "postgres:/me:hunter2@host/db"], ["sync", "postgres://me:hunter2@host/db", "t"]] {
        let outcome = sandbox.run(&arguments);
        assert!(outcome.stderr.contains("me:***@host") && !outcome.stderr.contains("hunter2"), "{outcome:?}");
    }
}
