//! `--replace` on a keyed dataset compares by key, and undoes no update.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use shardmill_dataset::Dataset;
use shardmill_write::{Mode, Progress, Request, Runner, Update, update};

use crate::support::*;

const BASE: &str = "id,price,note\n1,10,a\n2,20,b\n3,30,c\n4,40,d\n";

fn replacing(as_of: Option<u64>) -> Request<'static> {
    Request { mode: Mode::Replace, as_of, ..Request::default() }
}

#[test]
fn unchanged_rows_keep_their_id_and_are_not_written() {
    let bench = loaded_with("a.csv", BASE, &keyed(&["id"]));
    let ids = bench.row_ids();
    let same = bench.load_with("a.csv", BASE, &replacing(None));
    assert_eq!((same.rows_added, same.rows_changed, same.rows_removed, same.rows_stored), (0, 0, 0, 4));
    assert_eq!(std::fs::read_dir(bench.path("store/t/layers")).unwrap().count(), 1);

    let summary = bench.load_with("b.csv", "id,price,note\n5,50,e\n3,30,c\n2,21,b\n1,10,a\n", &replacing(None));
    assert_eq!((summary.rows_added, summary.rows_changed, summary.rows_removed), (1, 1, 1));
    assert_eq!(bench.rows(), ["1|10|a", "2|21|b", "3|30|c", "5|50|e"]);
    assert_eq!(bench.row_ids()[..3], ids[..3]);
    assert!(bench.load("a.csv", BASE).committed);
}

#[test]
fn updates_and_deletes_since_are_kept() {
    let bench = loaded_with("a.csv", BASE, &keyed(&["id"]));
    bench.update("u.csv", "id,price\n4,41\n");
    bench.update("u.csv", "id,price\n1,11\n6,66\n7,77\n");
    bench.update("u.csv", "_action,id\ndelete,2\ndelete,3\ndelete,8\n");
    bench.update("u.csv", "id,price,extra\n3,33,x\n");
    shardmill_write::compact(&bench.dataset, &bench.runner).unwrap();
    let nightly = "id,price,note\n1,10,A\n2,20,B\n3,30,C\n4,42,D\n6,60,F\n8,80,H\n";
    let summary = bench.load_with("b.csv", nightly, &replacing(Some(2)));
    assert_eq!(bench.sorted_rows(), ["1|11|A|∅", "3|33|∅|x", "4|42|D|∅", "6|66|F|∅", "7|77|∅|∅"]);
    assert_eq!((summary.rows_stored, summary.rows_superseded), (4, 2));
}

/// Runs an update when a load reports its first progress, which is after it has chosen the version to build on.
struct Interrupter(Mutex<Option<(Dataset, Update)>>);

impl Progress for Interrupter {
    fn remaining(&self, _: u64) {
        if let Some((dataset, request)) = self.0.lock().unwrap().take() {
            update(&dataset, &request, &Runner::new(1)).unwrap();
        }
    }

    fn advance(&self, _: u64) {}
}

#[test]
fn an_update_during_a_load_is_kept_by_a_baseline_and_overruled_by_a_plain_load() {
    let base = format!("{BASE}5,50,e\n6,60,f\n7,70,g\n");
    let nightly = "id,price,note\n1,10,a\n2,25,B\n3,35,C\n6,65,F\n7,70,g\n8,80,h\n9,90,i\n";
    let changes = "_action,id,price\n,1,11\n,2,22\ndelete,3,\n,4,44\n,8,88\n,10,100\n";
    let as_baseline = ["10|100|∅", "1|11|a", "2|22|B", "4|44|d", "6|65|F", "7|70|g", "8|88|h", "9|90|i"];
    let as_load =
        ["10|100|∅", "1|10|a", "2|25|B", "3|35|C", "4|44|d", "5|50|e", "6|65|F", "7|70|g", "8|80|h", "9|90|i"];
    for (request, expected) in [(replacing(None), &as_baseline[..]), (Request::default(), &as_load)] {
        let mut bench = loaded_with("a.csv", &base, &keyed(&["id"]));
        let interruption = Update { sources: vec![bench.file("u.csv", changes)], ..Update::default() };
        let interrupter = Interrupter(Mutex::new(Some((bench.dataset.clone(), interruption))));
        bench.runner = Runner::new(2).with_progress(Arc::new(interrupter));
        let summary = bench.load_with("b.csv", nightly, &request);
        assert_eq!(summary.rows_stored + summary.rows_superseded, 7);
        assert_eq!(bench.sorted_rows(), expected);
    }
}

#[test]
fn an_update_that_was_rolled_back_is_not_kept() {
    let bench = loaded_with("a.csv", BASE, &keyed(&["id"]));
    bench.update("u.csv", "_action,id,price\n,1,11\ndelete,2,\n");
    bench.dataset.at_version(1).unwrap().unwrap().roll_back_to().unwrap();
    bench.load_with("b.csv", "id,price,note\n1,15,a\n2,25,b\n", &replacing(Some(1)));
    assert_eq!(bench.rows(), ["1|15|a", "2|25|b"]);
}

#[test]
fn a_null_that_an_update_stated_for_a_new_row_is_kept() {
    let bench = loaded_with("a.csv", BASE, &keyed(&["id"]));
    bench.update("u.csv", "id,note\n5,\n");
    let changes = [
        r#"{"id":6,"note":null}"#,
        r#"{"id":7,"note":"x"}"#,
        r#"{"id":8,"price":null}"#,
        r#"{"id":9,"_action":"add"}"#,
    ];
    bench.update("u.jsonl", changes.join("\n"));
    bench.update("u.csv", "_action,id,price\nreplace,50,1\ndelete,51,\nmerge,51,2\nmerge,52,3\n");
    let added = ["50|1|∅", "51|2|∅", "52|3|∅", "5|∅|∅", "6|∅|∅", "7|∅|x", "8|∅|∅", "9|∅|∅"];
    assert_eq!(bench.sorted_rows()[4..], added);
    shardmill_write::compact(&bench.dataset, &bench.runner).unwrap();
    assert_eq!(bench.sorted_rows()[4..], added);

    let nightly: String = [5, 6, 7, 8, 9, 50, 51, 52].iter().map(|id| format!("{id},99,N\n")).collect();
    bench.load_with("b.csv", format!("{BASE}{nightly}"), &replacing(Some(1)));
    let merged = ["50|1|∅", "51|2|∅", "52|3|N", "5|99|∅", "6|99|∅", "7|99|x", "8|∅|N", "9|99|N"];
    assert_eq!(bench.sorted_rows()[4..], merged);
}

fn roll_back(bench: &Bench, version: u64) {
    bench.dataset.at_version(version).unwrap().unwrap().roll_back_to().unwrap();
}

fn newest(bench: &Bench) -> u64 {
    bench.dataset.history(1).unwrap()[0].version
}

#[test]
fn a_rolled_back_cell_is_not_kept_with_a_later_update_of_its_row() {
    let bench = loaded_with("a.csv", BASE, &keyed(&["id"]));
    bench.update("u.csv", "_action,id,price\n,1,11\ndelete,2,\n");
    roll_back(&bench, 1);
    bench.update("u.csv", "id,note\n1,x\n2,y\n");
    bench.load_with("b.csv", "id,price,note\n1,15,a\n2,25,b\n", &replacing(Some(1)));
    assert_eq!(bench.sorted_rows(), ["1|15|x", "2|25|y"]);
}

#[test]
fn a_rolled_back_delete_blocks_no_key() {
    let bench = loaded_with("a.csv", BASE, &keyed(&["id"]));
    bench.update("u.csv", "_action,id\ndelete,7\n");
    let kept = newest(&bench);
    bench.update("u.csv", "id,price\n5,55\n");
    bench.update("u.csv", "_action,id\ndelete,5\ndelete,6\n");
    roll_back(&bench, kept);
    bench.load_with("b.csv", format!("{BASE}5,50,e\n6,60,f\n7,70,g\n"), &replacing(Some(1)));
    assert_eq!(bench.sorted_rows()[4..], ["5|50|e", "6|60|f"]);
}

#[test]
fn an_update_is_kept_again_once_its_rollback_is_undone() {
    let bench = loaded_with("a.csv", BASE, &keyed(&["id"]));
    bench.update("u.csv", "_action,id,price\n,1,11\ndelete,2,\n");
    let updated = newest(&bench);
    roll_back(&bench, 1);
    bench.update("u.csv", "id,price\n3,33\n");
    bench.load_with("c.csv", BASE, &Request { key: vec!["note".into()], ..replacing(Some(newest(&bench))) });
    roll_back(&bench, updated);
    bench.load_with("b.csv", "id,price,note\n1,15,A\n2,25,B\n3,35,C\n4,45,D\n", &replacing(Some(1)));
    assert_eq!(bench.sorted_rows(), ["1|11|A", "3|35|C", "4|45|D"]);
}

#[test]
fn a_rollback_to_before_as_of_leaves_only_later_updates_to_keep() {
    let bench = loaded_with("a.csv", BASE, &keyed(&["id"]));
    bench.update("u.csv", "id,price\n1,11\n");
    let as_of = newest(&bench);
    bench.update("u.csv", "id,price,extra\n2,22,x\n");
    roll_back(&bench, 1);
    bench.update("u.csv", "id,note\n2,y\n");
    bench.load_with("b.csv", "id,price,note\n1,15,A\n2,25,B\n", &replacing(Some(as_of)));
    assert_eq!(bench.sorted_rows(), ["1|15|A", "2|25|y"]);
}

#[test]
fn a_file_older_than_an_update_needs_as_of() {
    let bench = loaded_with("a.csv", BASE, &keyed(&["id"]));
    let nightly = [bench.file("b.csv", BASE)];
    let file = std::fs::File::options().write(true).open(bench.path("b.csv")).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
    bench.update("u.csv", "id,price\n1,11\n");
    let message = bench.run(&nightly, &replacing(None)).unwrap_err().to_string();
    assert_mentions(&message, &["version 2", "b.csv", "--as-of 1", "--as-of 2"]);
    let rekeyed = Request { key: vec!["note".into()], ..replacing(Some(1)) };
    assert_mentions(&bench.run(&nightly, &rekeyed).unwrap_err().to_string(), &["cannot be kept"]);
    bench.run(&nightly, &replacing(Some(1))).unwrap();
    assert_eq!(bench.rows()[0], "1|11|a");
    bench.run(&nightly, &replacing(Some(3))).unwrap();
    assert_eq!(bench.rows()[0], "1|10|a");
}

#[test]
fn dropping_more_than_half_the_rows_needs_force() {
    for request in [keyed(&["id"]), Request::default()] {
        let bench = loaded_with("a.csv", BASE, &request);
        let message = bench.refusal_with("b.csv", "id,price\n1,10\n", &replacing(None));
        assert_mentions(&message, &["3 of the dataset's 4 rows", "--force"]);
        bench.load_with("b.csv", "id,price\n1,10\n", &Request { force: true, ..replacing(None) });
        assert_eq!(bench.rows(), ["1|10"]);
    }
    let bench = loaded("a.csv", "id,kind\n1,x\n2,x\n3,x\n");
    let by_kind = Request { key: vec!["kind".into()], ..replacing(None) };
    assert_mentions(&bench.refusal_with("a.csv", "id,kind\n1,x\n2,x\n3,x\n", &by_kind), &["--force"]);
}

#[test]
fn a_large_baseline_writes_only_what_differs() {
    let rows = |changed: u32| {
        (0..20_000).map(move |n| format!("{{\"id\":{n},\"tags\":[{}]}}\n", n + changed * u32::from(n % 100 == 0)))
    };
    let bench = loaded_with("a.jsonl", rows(0).collect::<String>(), &keyed(&["id"]));
    let summary = bench.load_with("a.jsonl", rows(1).rev().collect::<String>(), &replacing(None));
    assert_eq!((summary.rows_added, summary.rows_changed, summary.rows_removed), (0, 200, 0));
    assert!(bench.rows().contains(&"300|[301]".to_owned()));
}
