//! Derived columns, through the binary. Programs are Python, and note each input that they are given.

mod backfill;
mod definitions;
mod formulas;
mod simulation;

use serde_json::Value;

use crate::support::Sandbox;

const PROGRAM: &str = "python3 program.py calls.log";

impl Sandbox {
    /// The keyed dataset `t`, with `id` and `n` from 0 and `other` all 0.
    fn with_numbers(rows: u32) -> Self {
        let sandbox = Self::new();
        sandbox.write("t.csv", (0..rows).fold("id,n,other\n".to_owned(), |csv, n| csv + &format!("{n},{n},0\n")));
        sandbox.ok(&["load", "t", "t.csv", "--key", "id"]);
        sandbox
    }

    /// Writes [`PROGRAM`]. `body` is the indented body of `value(row)`, and may call `sh` and `once`.
    fn program(&self, body: &str) {
        self.script("program.py", body);
    }

    fn script(&self, name: &str, body: &str) {
        let binary = crate::support::BINARY;
        let script = format!(
            r#"import json, os, subprocess, sys, time
def sh(command): subprocess.run(["sh", "-ec", command, {binary:?}], check=True, stdout=subprocess.DEVNULL)
def once(name): return not os.path.exists(name) and not open(name, "w").close()
def value(row):
    {body}
for line in sys.stdin:
    request = json.loads(line)
    with open(sys.argv[1], "a") as log: log.write(json.dumps(request["row"]) + "\n")
    try: print(json.dumps({{"id": request["id"], "value": value(request["row"])}}))
    except ArithmeticError as error: print(json.dumps({{"id": request["id"], "error": str(error)}}))
"#
        );
        self.write(name, script);
    }

    /// How many inputs programs have been given since the last call.
    fn calls(&self) -> usize {
        let calls = std::fs::read_to_string(self.path("calls.log")).unwrap_or_default().lines().count();
        self.write("calls.log", "");
        calls
    }

    /// Derives `x` from `n` with [`PROGRAM`], and returns its exit status and the summary of `x`.
    fn derive(&self, flags: &[&str]) -> (i32, Value) {
        let outcome = self.run(&[&["derive", "t", "x", "--exec", PROGRAM, "--from", "n", "--json"], flags].concat());
        let report: Value = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}"));
        let column = report["columns"].as_array().unwrap().iter().find(|column| column["name"] == "x");
        (outcome.status.unwrap(), column.unwrap().clone())
    }

    fn update(&self, csv: &str) {
        self.write("changes.csv", csv);
        self.ok(&["update", "t", "changes.csv"]);
    }

    #[track_caller]
    fn column(&self, expression: &str) -> Value {
        let rows = self.rows(&format!("select {expression} from t order by id"));
        rows.as_array().unwrap().iter().map(|row| row[0].clone()).collect()
    }

    #[track_caller]
    fn count(&self, condition: &str) -> u64 {
        self.rows(&format!("select count(*) from t where {condition}"))[0][0].as_u64().unwrap()
    }

    fn version(&self) -> u64 {
        self.json(&["describe", "t", "--json"])["version"].as_u64().unwrap()
    }
}
