//! Sources as a table, and transforms over it.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchIterator};
use shardmill_formats::ReadOptions;
use shardmill_write::{Mode, Request, Scan, Transform, TransformError, TransformedRows};

use crate::support::*;

fn batches(scan: &Scan, projection: &[usize]) -> shardmill_write::Result<Vec<RecordBatch>> {
    let mut batches = Vec::new();
    for partition in 0..scan.partitions() {
        scan.read(partition, projection, &mut |batch, _| {
            batches.push(batch);
            ControlFlow::Continue(())
        })?;
    }
    Ok(batches)
}

#[test]
fn a_scan_gives_what_a_load_stores() {
    let bench = Bench::new();
    let sources = [
        bench.file("a.csv", format!("n,code,day\n{}2.5,K,25/12/2024\n", "1,7,01/02/2024\n,8,\n".repeat(9000))),
        bench.file("b.jsonl", r#"{"tags":["x"],"n":3}"#),
    ];
    bench.run(&sources, &Request::default()).unwrap();
    let scan = Scan::open(&sources, ReadOptions::default(), &bench.runner).unwrap();
    let columns: Vec<_> = scan.columns().iter().map(|(name, column_type)| format!("{name} {column_type}")).collect();
    assert_eq!((columns.join(", "), scan.rows()), (bench.columns(), 18_002));
    let read = |projection: &[usize]| {
        batches(&scan, projection).unwrap().iter().flat_map(|batch| as_text(batch.columns())).collect::<Vec<_>>()
    };
    assert!(scan.partitions() > 1 && read(&[0, 1, 2, 3]) == bench.cells());
    assert_eq!(read(&[2, 0])[0], ["2024-02-01", "1.0"]);
    assert_eq!(batches(&scan, &[]).unwrap().iter().map(RecordBatch::num_rows).sum::<usize>(), 18_002);
}

#[test]
fn a_scan_fails_on_a_bad_row_and_on_a_file_that_changes() {
    let bench = Bench::new();
    let open = |content: &str| Scan::open(&[bench.file("t.csv", content)], ReadOptions::default(), &bench.runner);
    assert_mentions(&open("a,b\n1\n").err().unwrap().to_string(), &["line 2"]);
    let scan = open("a,b\n1,2\n").unwrap();
    for changed in ["a,b\nx,2\n", "a,b\n1;2\n"] {
        bench.file("t.csv", changed);
        assert_mentions(&batches(&scan, &[0]).unwrap_err().to_string(), &["changed"]);
    }
}

/// Keeps one column.
struct Select(&'static str);

impl Transform for Select {
    fn definition(&self) -> &str {
        self.0
    }

    fn apply(&self, input: Arc<Scan>) -> Result<TransformedRows, TransformError> {
        let column = input.columns().iter().position(|(name, _)| name == self.0).ok_or("no such column")?;
        Ok(TransformedRows::Batches(Box::new(RecordBatchIterator::new(
            batches(&input, &[column])?.into_iter().map(Ok),
            input.schema(&[column]),
        ))))
    }
}

#[test]
fn a_transform_keeps_the_rules_of_reloading_and_rejects() {
    let request = Request {
        transform: Some(&Select("at")),
        time: Some("at".into()),
        max_rejects: 1,
        ..declaring("n", "integer")
    };
    let bench = loaded_with("t.csv", "n,at\n1,1700000000\nx,0\n", &request);
    assert_eq!((&*bench.columns(), bench.rejects()), ("at timestamp", vec!["3|x,0".to_owned()]));
    let grown = "n,at\n1,1700000000\nx,0\n2,1700000060\n";
    bench.load_with("t.csv", grown, &request);
    assert!(!bench.load_with("t.csv", grown, &request).committed);
    assert_eq!(bench.rows(), ["2023-11-14T22:13:20", "2023-11-14T22:14:20"]);
    assert_mentions(&bench.refusal("t.csv", grown), &["other options"]);
    bench.load_with("t.csv", "n,at\n3,0\n", &Request { mode: Mode::ReplaceSource, ..request });
    assert_eq!((bench.rows(), bench.rejects().len()), (vec!["1970-01-01T00:00:00".to_owned()], 0));
}

#[test]
fn rows_that_a_transform_mixed_are_not_replaced_by_source() {
    let bench = Bench::new();
    let request = Request { transform: Some(&Select("n")), mode: Mode::ReplaceSource, ..Request::default() };
    bench.run(&[bench.file("a.csv", "n\n1\n"), bench.file("b.csv", "n\n2\n")], &request).unwrap();
    assert_mentions(&bench.refusal_with("a.csv", "n\n3\n", &request), &["b.csv", "--replace"]);
    assert_mentions(&bench.refusal_with("c.csv", "m\n3\n", &request), &["the transform failed", "no such column"]);
}
