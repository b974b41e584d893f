//! Modes, scan modes and the running of a backfill.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::cells::now;
use super::gateway::Quirk::*;
use super::{BACKFILL, Site};
use crate::support::BINARY;

const IMAGES: [(&str, &str); 5] = [("-1", "i"), ("a1", "j"), ("b1", "k"), ("b2ff", "l"), ("c1", "m")];

fn figures<const N: usize>(summary: &Value, names: [&str; N]) -> [u64; N] {
    names.map(|name| summary[name].as_u64().unwrap())
}

fn add_person(site: &Site, key: &str, transactions: &str, xml: &str) {
    site.gateway.put("people", key, "person:transactions", transactions);
    site.gateway.put("people", key, "person:xml", xml);
}

#[test]
fn the_example_works() {
    let mut site = Site::new("");
    let families = ["transaction", "person", "fingerprints", "faces", "fingerprints-v2", "faces-v2"];
    ["transactions", "people"].into_iter().for_each(|table| site.gateway.create(table, &families, &[]));
    site.gateway.put("transactions", "t1", "transaction:finger-3", "abc");
    site.gateway.put("transactions", "t1", "transaction:face-0", "abc");
    add_person(&site, "p1", "t1", "<person><face><template>x</template></face></person>");
    site.sandbox.write("application.conf", include_str!("../../../examples/hbase/application.conf"));
    site.sandbox.write("templates.py", include_str!("../../../examples/hbase/templates.py"));
    site.sandbox.set("HBASE_GATEWAY", &format!("http://{}", site.gateway.host));
    let said = site.sandbox.ok(&["hbase", "backfill", "--config", "application.conf"]);
    assert!(said.starts_with("Saved 4 templates for 1 transaction and 1 person."), "{said}");
    // The first bytes of SHA-256("abc").
    assert_eq!(site.column("people", "fingerprints-v2:finger-3"), ["p1=\\xbax\\x16\\xbf\\x8f\\x01\\xcf\\xea"]);
    assert_eq!(site.column("people", "person:xml"), ["p1=<person><face></face></person>"]);
}

#[test]
fn both_modes_run_through_a_faulty_gateway_and_a_rerun_skips_all() {
    let site = Site::new("gbds.node { scan.size = 2, put.size = 2, writer.cooldown = 5 }");
    for (key, image) in IMAGES.into_iter().chain([("schema", "n")]) {
        site.gateway.put("transactions", key, "transaction:finger-1", image);
    }
    site.gateway.put("transactions", b"\xff*", "transaction:finger-2", "o");
    site.gateway.put("transactions", "a1", "transaction:finger-10", "p");
    site.gateway.put("transactions", "empty", "transaction:note", "x");
    add_person(
        &site,
        "p",
        "[\"a1\", \"c1\"]",
        "<p><finger><template>A</template></finger><face><template/></face></p>",
    );
    add_person(&site, "r", "schema", "<p><finger><template/><template/></finger></p>");
    site.gateway.state().quirks =
        vec![SplitRows, FalseEnds, LostReplies, LostScanners, Busy, MessyRegions, PartialPuts];

    let names = ["transactions_processed", "people_processed", "templates_saved", "rows_done_before"];
    let dry = site.sandbox.json(&["hbase", "backfill", "--json", "--dry-run"]);
    assert_eq!(figures(&dry, names), [7, 2, 11, 0]);
    assert!(site.calls().is_empty() && !site.gateway.state().requests.iter().any(|request| request.starts_with("PUT")));

    let summary = site.backfill(0);
    assert_eq!(figures(&summary, ["templates_saved", "rows_without_biometrics", "people_with_xml_kept"]), [11, 1, 1]);
    let full = ["-1=full(i)", "a1=full(j)", "b1=full(k)", "b2ff=full(l)", "c1=full(m)", "schema=full(n)"];
    assert_eq!(site.column("transactions", "new:finger-1"), full);
    assert_eq!(site.column("transactions", "new:finger-2"), ["\\xff*=full(o)"]);
    assert_eq!(site.column("transactions", "transaction:new").len(), 7);
    assert_eq!(site.column("people", "new:finger-1"), ["p=small(full(m))", "r=small(full(n))"]);
    assert_eq!(site.column("people", "new:finger-10"), ["p=small(full(p))"]);
    assert_eq!(site.column("people", "person:active"), ["p=true", "r=true"]);
    // The second has more templates in its XML than were made.
    let xml =
        ["p=<p><finger></finger><face><template/></face></p>", "r=<p><finger><template/><template/></finger></p>"];
    assert_eq!(site.column("people", "person:xml"), xml);
    for file in ["metrics.txt", "global-metrics.txt"] {
        let text = site.sandbox.read(file);
        let lines = ["regions_received: 5", "regions_in_progress: 0", "biometrics_extracted: 8", "templates_saved: 11"];
        assert!(lines.iter().all(|line| text.lines().any(|found| found == *line)), "{text}");
    }

    assert_eq!(figures(&site.backfill(0), names), [0, 0, 0, 9]);
    assert_eq!(site.calls().len(), 11);
}

#[test]
fn simplify_reduces_old_templates_and_extracts_only_where_there_is_none() {
    let off = "mode.extract = false, simplify.activate-person = false, xml.drop.templates = false, read.base64 = true";
    let site = Site::new(&format!("gbds.operations {{ {off} }}"));
    for (key, column, value) in [
        ("t1", "transaction:finger-1", "i"),
        ("t1", "old:finger-1", "b2xk\r\n"),
        ("t1", "transaction:finger-2", "j"),
        ("t2", "old:finger-1", "?"),
    ] {
        site.gateway.put("transactions", key, column, value);
    }
    add_person(&site, "p", "t1", "<p><finger><template/></finger></p>");
    add_person(&site, "q", "t2", "");
    add_person(&site, "r", "t1,gone", "");
    site.gateway.put("people", "s", "old:finger-1", "b3du");
    assert_eq!(site.backfill(3)["rows_failed"], 2);
    assert_eq!(site.calls(), ["full j", "small full(j)", "small old", "small own"]);
    assert_eq!(site.column("people", "new:finger-1"), ["p=small(old)", "s=small(own)"]);
    assert!(
        site.column("people", "person:active").is_empty() && site.column("transactions", "new:finger-2").is_empty()
    );
    assert_eq!(site.column("people", "person:xml")[0], "p=<p><finger><template/></finger></p>");
    let log = site.sandbox.read("backfill.log");
    assert!(
        log.contains("ERROR simplify q: finger 1: its template is not base64") && log.contains("transaction gone"),
        "{log}"
    );
}

#[test]
fn scan_modes_choose_the_rows() {
    for (settings, done) in [
        ("batch.scan.mode { name = BY_RANGE, start-row = 0, end-row = b2 }", &["-1", "a1", "b1", "b2ff"][..]),
        ("batch.scan.mode { name = BY_RANGE, start-row = a2, end-row = b }", &["b1", "b2ff"]),
        ("batch.scan.mode { name = BY_RANGE, start-row = 00, end-row = a }", &["a1"]),
        ("batch.scan.mode.name = NODE_ONLY\nshardmill.host = node2", &["c1"]),
    ] {
        let site = Site::extracting(settings, &IMAGES);
        site.backfill(0);
        let expected: Vec<_> = done.iter().map(|key| format!("{key}=true")).collect();
        assert_eq!(site.column("transactions", "transaction:new"), expected, "{settings}");
    }
}

#[test]
fn nodes_that_share_a_folder_add_up_their_metrics() {
    let site = Site::extracting("", &IMAGES);
    for host in ["node0", "NODE1.example"] {
        site.configure(&format!(
            "gbds.operations.mode.simplify = false\nbatch.scan.mode.name = NODE_ONLY\nshardmill.host = {host}"
        ));
        site.backfill(0);
    }
    assert!(site.sandbox.read("metrics.txt").contains("templates_saved: 2\n"));
    assert!(site.sandbox.read("global-metrics.txt").contains("templates_saved: 4\n"));
}

#[test]
fn quality_chooses_the_second_extractor() {
    for (quality, made) in
        [(0, ["full", "full"]), (50, ["fnet", "full"]), (90, ["fnet", "full"]), (101, ["fnet", "fnet"])]
    {
        let site = Site::extracting(
            &format!("gbds.operations.native {{ fnet = true, fnet-qual = {quality} }}"),
            &[("a", "poor"), ("b", "good")],
        );
        site.backfill(0);
        assert_eq!(
            site.column("transactions", "new:finger-1"),
            [format!("a={}(poor)", made[0]), format!("b={}(good)", made[1])]
        );
    }
}

#[test]
fn a_failed_modality_is_left_for_the_next_run_even_if_it_shares_a_flag() {
    let face =
        "gbds.operations { modality.face = true, cf.read.face = old, cf.write.face = new, extraction.retries = 1 }
        shardmill.modality.face { images = \"transaction:face\", extract = \"python3 -S program.py face\" }";
    let site = Site::extracting(face, &[("a", "bad"), ("b", "good"), ("c", "by gbds")]);
    site.gateway.put("transactions", "a", "transaction:face", "smile");
    site.gateway.put("transactions", "c", "transaction:new", "");
    assert_eq!(figures(&site.backfill(3), ["rows_failed", "templates_saved", "rows_done_before"]), [1, 2, 1]);
    assert_eq!(site.calls(), ["face smile", "full bad", "full bad", "full good"]);
    assert!(site.sandbox.read("backfill.log").contains("extract a: finger 1: no finger"));

    site.gateway.put("transactions", "a", "transaction:finger-1", "mended");
    assert_eq!(site.backfill(0)["templates_saved"], 1);
    assert_eq!(site.column("transactions", "new:finger-1"), ["a=full(mended)", "b=full(good)"]);

    // Deleting the flag has a row done again.
    let mut state = site.gateway.state();
    let table = state.tables.get_mut("transactions").unwrap();
    table.delete(b"b", b"transaction:new", table.cell(b"b", b"transaction:new").unwrap().timestamp);
    table.delete(b"b", b"new", now() - 1);
    drop(state);
    assert_eq!(site.backfill(0)["templates_saved"], 1);
}

#[test]
fn a_program_or_gateway_that_cannot_work_ends_the_run() {
    let site = Site::extracting("shardmill.modality.finger.extract = \"echo no licence >&2\"", &IMAGES);
    site.sandbox.fails(&BACKFILL, 1, "no licence");
    let site = Site::extracting("gbds.operations.extraction.retries = 0", &[]);
    (0..1100).for_each(|row| site.gateway.put("transactions", format!("a{row}"), "transaction:finger-1", "bad"));
    site.sandbox.fails(&BACKFILL, 1, "the first 1000 rows all failed");
    let site = Site::extracting("", &IMAGES);
    site.gateway.state().quirks = vec![ReadOnly];
    site.sandbox.fails(&BACKFILL, 1, "read-only");
    assert_eq!(site.sandbox.json(&["hbase", "backfill", "--json", "--dry-run"])["templates_saved"], 5);
}

#[test]
fn sigterm_stores_the_rows_that_were_begun_and_the_next_run_does_the_rest() {
    let site = Site::extracting(
        "gbds.node { workers.number = 1, scanners.number = 1 }",
        &[("a1", "i"), ("a2", "slow"), ("a3", "j"), ("c", "k")],
    );
    let (child, started) = (site.sandbox.command(BINARY, &BACKFILL).spawn().unwrap(), Instant::now());
    let metrics = || std::fs::read_to_string(site.sandbox.path("metrics.txt")).unwrap_or_default();
    while site.calls().len() < 2 || !metrics().contains("templates_saved: 1\n") {
        assert!(started.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(20));
    }
    assert!(metrics().contains("regions_in_progress: 1\n"));
    site.sandbox.shell(&format!("kill -TERM {}; sleep 0.2; touch go", child.id()));
    let output = child.wait_with_output().unwrap();
    assert_eq!(
        (output.status.code(), &serde_json::from_slice::<Value>(&output.stdout).unwrap()["stopped"]),
        (Some(0), &json!(true))
    );
    assert_eq!(site.column("transactions", "new:finger-1"), ["a1=full(i)", "a2=full(slow)"]);
    assert_eq!(figures(&site.backfill(0), ["templates_saved", "rows_done_before"]), [2, 2]);
}

/// With a login, and a person.
fn site_for_a_cluster() -> Site {
    let mut site = Site::new("");
    IMAGES.iter().for_each(|(key, image)| site.gateway.put("transactions", key, "transaction:finger-1", image));
    add_person(&site, "p", "b1", "<p/>");
    site.configure(&format!("shardmill.gateway = \"http://me:sesame@{}\"", site.gateway.host));
    site.gateway.state().login = Some("Basic bWU6c2VzYW1l".into());
    site.sandbox.set("HBASE_PASSWORD", "sesame");
    site
}

#[test]
fn regions_are_the_tasks_of_a_plan() {
    let site = site_for_a_cluster();
    let run_tasks =
        || assert_eq!(site.sandbox.shell("find job/tasks -type f | xargs -r -P 2 -n 1 $0 task").status, Some(0));
    site.sandbox.ok(&["plan", "job", "hbase", "backfill", "--json"]);
    assert!(site.sandbox.names("job/tasks").len() == 3 && site.calls().is_empty());
    assert_eq!(site.sandbox.shell("grep -r sesame job backfill.log").status, Some(1));
    run_tasks();
    assert_eq!(site.calls().len(), 5);
    site.sandbox.ok(&["commit", "job", "--replan"]);
    run_tasks();
    assert_eq!(site.column("people", "new:finger-1"), ["p=small(full(k))"]);
    assert_eq!(figures(&site.sandbox.json(&["commit", "job"]), ["regions_done", "templates_saved"]), [5, 6]);
    assert!(site.sandbox.read("global-metrics.txt").contains("templates_saved: 6\n"));
}

mod servers {
    #[test]
    #[ignore = "needs Spark"]
    fn regions_are_tasks_on_spark() {
        let site = super::site_for_a_cluster();
        let summary =
            site.sandbox.json(&["hbase", "backfill", "--json", "--engine", &std::env::var("SPARK_MASTER").unwrap()]);
        assert_eq!(super::figures(&summary, ["regions_done", "templates_saved"]), [5, 6]);
        assert_eq!(site.column("people", "new:finger-1"), ["p=small(full(k))"]);
        assert!(site.calls().is_empty(), "the programs run in the executors' folders");
        assert!(site.sandbox.read("global-metrics.txt").contains("templates_saved: 6\n"));
    }
}
