//! HBase, played by a stand-in for its REST gateway.

mod backfill;
mod cells;
mod flags;
mod gateway;
mod races;
mod settings;
mod tables;

use serde_json::Value;

use self::gateway::Gateway;
use crate::support::Sandbox;

const BACKFILL: [&str; 3] = ["hbase", "backfill", "--json"];

/// Its template is `X(image)`, where X is its first argument. An image with `bad` fails, and one with `poor` is poor.
const PROGRAM: &str = r#"
import base64, json, os, sys, time
for line in sys.stdin:
    request = json.loads(line)
    content = base64.b64decode(request["row"].get("image") or request["row"]["template"])
    with open("calls", "a") as calls:
        calls.write(f"{sys.argv[1]} {content.decode()}\n")
    while b"slow" in content and not os.path.exists("go"):
        time.sleep(0.01)
    template = base64.b64encode(sys.argv[1].encode() + b"(" + content + b")").decode()
    value = {"value": {"template": template, "quality": 10 if b"poor" in content else 90}}
    print(json.dumps({"id": request["id"], **({"error": "no finger"} if b"bad" in content else value)}))
"#;

const CONFIG: &str = r#"
gbds.node.workers.number = 2
gbds.operations { modality.finger = true, cf.read.finger = old, cf.write.finger = new }
shardmill {
  retry-for = 5s
  people { transactions = "person:transactions", active = "person:active", xml = "person:xml" }
  modality.finger {
    images = "transaction:finger-", xml = "finger/template"
    extract = "python3 -S program.py full", simplify = "python3 -S program.py small", fnet = "python3 -S program.py fnet"
  }
}
"#;

/// Empty tables for transactions and people, and a folder from which to backfill them.
struct Site {
    gateway: Gateway,
    sandbox: Sandbox,
}

impl Site {
    fn new(settings: &str) -> Self {
        let site = Self { gateway: Gateway::start(), sandbox: Sandbox::new() };
        site.gateway.create("transactions", &["transaction", "old", "new"], &[b"b", b"c"]);
        site.gateway.create("people", &["person", "transaction", "old", "new"], &[b"q"]);
        site.sandbox.write("program.py", PROGRAM);
        site.configure(settings);
        site
    }

    /// With only `extract` on, and one image in each of these transactions.
    fn extracting(settings: &str, images: &[(&str, &str)]) -> Self {
        let site = Self::new(&format!("gbds.operations.mode.simplify = false\n{settings}"));
        images.iter().for_each(|(key, image)| site.gateway.put("transactions", key, "transaction:finger-1", image));
        site
    }

    /// The settings come last, so they win.
    fn configure(&self, settings: &str) {
        let gateway = format!("shardmill.gateway = \"http://{}\"", self.gateway.host);
        self.sandbox.write("application.conf", format!("{CONFIG}\n{gateway}\n{settings}\n"));
    }

    #[track_caller]
    fn backfill(&self, status: i32) -> Value {
        let outcome = self.sandbox.run(&BACKFILL);
        assert_eq!(outcome.status, Some(status), "{outcome:?}");
        assert_eq!(self.gateway.state().scanners.len(), 0);
        serde_json::from_str(&outcome.stdout).unwrap()
    }

    fn calls(&self) -> Vec<String> {
        let calls = std::fs::read_to_string(self.sandbox.path("calls")).unwrap_or_default();
        let mut calls: Vec<_> = calls.lines().map(str::to_owned).collect();
        calls.sort();
        calls
    }

    /// `KEY=VALUE` for each row that has the column.
    fn column(&self, table: &str, column: &str) -> Vec<String> {
        self.gateway.column(table, column)
    }
}
