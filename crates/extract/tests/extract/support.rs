//! Runs programs in a scratch folder.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use shardmill_extract::{Answers, Next, PoolOptions, Program, Result, start};
use tempfile::TempDir;

pub struct Pool {
    pub program: Program,
    folder: TempDir,
}

/// Each row's fields that are not NULL as `name=value`, and each field's last type.
#[derive(Debug, Default)]
pub struct Outcome {
    pub values: BTreeMap<u64, String>,
    pub types: BTreeMap<String, String>,
    pub failures: BTreeMap<u64, String>,
}

impl Pool {
    pub fn shell(command: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let options = PoolOptions { workers: Some(2), ..PoolOptions::default() };
        let (command, path) = (format!("echo $SHARDMILL_WORKER >>starts; {command}"), folder.path().to_owned());
        Self { program: Program { command, folder: path, options, declared: vec![], stored: vec![] }, folder }
    }

    /// A loop that never flushes. `body` is lines that may change `value`, which starts as the row's `n`.
    pub fn python(body: &str) -> Self {
        let pool = Self::shell("python3 -S loop.py");
        let script = format!(
            "import json, os, sys, time\nfor line in sys.stdin:\n request = json.loads(line)\n \
             id, row = request['id'], request['row']\n value = n = row.get('n')\n {}\n \
             print(json.dumps({{'id': id, 'value': value}}))\n",
            body.replace('\n', "\n ")
        );
        std::fs::write(pool.folder.path().join("loop.py"), script).unwrap();
        pool
    }

    /// The same program behind a filter that holds its output back, even from a terminal.
    pub fn buffered(mut self) -> Self {
        self.program.command = format!("bash -o pipefail -c '{} | dd obs=4096 2>/dev/null'", self.program.command);
        self
    }

    pub fn lines(&self, file: &str) -> Vec<String> {
        std::fs::read_to_string(self.folder.path().join(file)).unwrap_or_default().lines().map(Into::into).collect()
    }

    pub fn run(&self, rows: i64) -> Result<Outcome> {
        self.run_on(numbers(rows))
    }

    pub fn run_on(&self, rows: RecordBatch) -> Result<Outcome> {
        let (mut feed, mut answers) = start(&self.program)?;
        std::thread::spawn(move || feed.send(&rows));
        collect(&mut answers, usize::MAX)
    }
}

pub fn numbers(rows: i64) -> RecordBatch {
    RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from_iter_values(0..rows)) as ArrayRef)]).unwrap()
}

/// Until the pool finishes or `rows` have come.
pub fn collect(answers: &mut Answers, rows: usize) -> Result<Outcome> {
    let mut outcome = Outcome::default();
    while outcome.values.len() + outcome.failures.len() < rows {
        let answered = match answers.next(Duration::from_millis(100))? {
            Next::Answered(answered) => answered,
            Next::Waiting => continue,
            Next::Finished => break,
        };
        let mut rows = vec![Vec::new(); answered.ids.len()];
        for (name, column_type, values) in answered.fields {
            assert_eq!((values.len(), values.data_type()), (rows.len(), &column_type.arrow()));
            let shown = ArrayFormatter::try_new(&values, &FormatOptions::new()).unwrap();
            for (at, row) in rows.iter_mut().enumerate().filter(|(at, _)| values.is_valid(*at)) {
                row.push(format!("{name}={}", shown.value(at)));
            }
            outcome.types.insert(name, column_type.to_string());
        }
        for (id, row) in answered.ids.into_iter().zip(rows) {
            assert!(outcome.values.insert(id, row.join(" ")).is_none());
        }
        outcome.failures.extend(answered.failures);
    }
    Ok(outcome)
}

impl Outcome {
    /// Checks that exactly `failed` failed, and that every other row has its own number as its value.
    #[track_caller]
    pub fn is_identity(&self, rows: u64, failed: &[u64]) {
        assert_eq!(self.failures.keys().copied().collect::<Vec<_>>(), failed, "{:?}", self.failures.first_key_value());
        assert_eq!(self.values.len() + failed.len(), rows as usize);
        assert!(self.values.iter().all(|(id, value)| *value == format!("={id}")));
    }
}
