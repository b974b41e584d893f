//! What a backfill's configuration may and may not say.

use super::{BACKFILL, Site};

#[test]
fn mistakes_are_refused_by_name_before_anything_is_written() {
    let site = Site::new("");
    for (settings, message) in [
        ("gbds.operations.mode.rdb = true", "`shardmill load NAME hbase://...`"),
        ("gbds.operations.cf.write.finger = \"<change>\"", "gbds.operations.cf.write.finger is still a placeholder"),
        ("gbds.operations.cf.write.finger = old", "shardmill.overwrite-templates"),
        ("gbds.operations.cf.write.finger = transaction", "over the finger images"),
        (
            "gbds.operations.cf.write.finger = nwe",
            "no column family \"nwe\", which gbds.operations.cf.write.finger names",
        ),
        ("gbds.operations.cf.read.finger = odl", "gbds.operations.cf.read.finger is \"odl\""),
        ("gbds.operations.mode.simplfy = false", "did you mean gbds.operations.mode.simplify?"),
        ("gbds.operations.mode { extract = no, simplify = off }", "nothing to do"),
        ("gbds.operations.modality.finger = false", "turns none on"),
        ("gbds.operations.modality.iris = true", "gbds.operations.cf.read.iris is missing"),
        ("gbds.operations.extraction.retries = 11", "from 0 to 10"),
        ("gbds.operations.worker-actor.heap-size = 12", "heap-size is \"12\""),
        ("gbds.node.scan.size = 1", "gbds.node.scan.size is \"1\""),
        ("gbds.node.workers.number = [1]", "not a list"),
        ("gbds.node.workers = 4", "group of settings"),
        ("batch.scan.mode.name = ALL", "BY_REGION, NODE_ONLY or BY_RANGE"),
        ("batch.scan.mode { name = BY_RANGE, start-row = b, end-row = a }", "comes before start-row"),
        ("batch.scan.mode.name = NODE_ONLY\nshardmill.host = node9", "one of node0.example, node1.example"),
        ("shardmill.people.xml = null", "set gbds.operations.xml.drop.templates = false"),
        ("shardmill.colour = red", "shardmill.colour is unknown"),
        ("shardmill {", "application.conf: "),
    ] {
        site.configure(settings);
        site.sandbox.fails(&BACKFILL, 2, message);
    }
    assert!(!site.gateway.state().requests.iter().any(|request| request.starts_with("PUT")));
}

#[test]
fn a_file_of_gbds_is_taken_as_it_is() {
    let settings = "akka { loglevel = \"ERROR\", cluster.seed-nodes = [\"<change>\"] } // its cluster
        gbds.cluster.zookeeper.quorum = \"<change>\"
        batch.scan.mode { name = \"BY_RANGE\", start-row = \"<change>\" }
        batch.scan.mode.name = \"BY_REGION\"
        gbds.operations { modality.palm = \"false\", cf.read.palm = \"<change>\", worker-actor.heap-size = 2048m }";
    let site = Site::extracting(settings, &[("a", "i")]);
    let as_on_windows = site.sandbox.read("application.conf").replace('\n', "\r\n");
    site.sandbox.write("application.conf", format!("\u{feff}{as_on_windows}"));
    let outcome = site.sandbox.run(&BACKFILL);
    assert_eq!(
        outcome.stderr,
        "note: these settings are unused here: akka.cluster.seed-nodes, gbds.cluster.zookeeper.quorum\n"
    );
    assert_eq!(site.column("transactions", "new:finger-1"), ["a=full(i)"]);
    assert_eq!(site.sandbox.read("backfill.log"), "");
}

#[test]
fn heap_size_bounds_a_worker() {
    let settings = "gbds.operations { worker-actor.heap-size = 1m, extraction.retries = 0 }";
    let site = Site::extracting(settings, &[("a", "slow")]);
    let outcome = site.sandbox.run(&BACKFILL);
    assert!(outcome.status != Some(0) && outcome.stderr.contains("used more than"), "{outcome:?}");
}
