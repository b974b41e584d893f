//! Compaction and garbage collection, also beside other work.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::array::{AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use roaring::RoaringBitmap;
use shardmill_dataset::{Collected, Dataset, Error, GcOptions, NewLayer, Operation, Snapshot};
use shardmill_schema::ColumnType;
use shardmill_shard::LayerWriter;
use shardmill_write::{Progress, compact, upkeep};

use crate::support::{Bench, loaded, loaded_with, timed};

const NOW: GcOptions = GcOptions { keep: Duration::ZERO, dry_run: false, claim_life: Duration::from_secs(600) };

fn head(dataset: &Dataset) -> Snapshot {
    dataset.head().unwrap().unwrap()
}

/// Rows `id,n` with `n` 0, in one shard for each file.
fn numbered(files: usize, rows_each: usize) -> Bench {
    let bench = Bench::new();
    for file in 0..files {
        let rows: String = (file * rows_each..(file + 1) * rows_each).map(|id| format!("{id},0\n")).collect();
        bench.load(&format!("{file}.csv"), format!("id,n\n{rows}"));
    }
    bench
}

fn patch_layer(dataset: &Dataset, rows: u32, row: u32, n: i64) -> NewLayer {
    let mut writer = LayerWriter::new(dataset.create_layer().unwrap());
    let slot = writer.add_column(false);
    writer.append_at(slot, ColumnType::INTEGER, &[row], &Int64Array::from(vec![n])).unwrap();
    writer.cover(slot, RoaringBitmap::from([row]));
    let (upload, summary) = writer.finish(rows).unwrap();
    NewLayer { file: upload.finish().unwrap(), summary, columns: vec!["n".into()] }
}

/// Sets `n` of the row with this id, or deletes the row.
fn change(dataset: &Dataset, id: i64, n: Option<i64>) -> Snapshot {
    let mut transaction = dataset.begin().unwrap();
    let base = transaction.base().clone();
    for shard in base.shards().unwrap() {
        let (view, column) = (base.view(&shard), [(base.column("id").unwrap().id, ColumnType::INTEGER)]);
        let live: Vec<u32> = view.live().iter().collect();
        let ids = view.take(&column, &live).unwrap().remove(0);
        match (ids.as_primitive::<Int64Type>().values().iter().position(|&other| other == id), n) {
            (Some(at), Some(n)) => transaction.add_patch(shard.id, patch_layer(dataset, shard.rows, live[at], n)),
            (Some(at), None) => transaction.delete_rows(shard.id, RoaringBitmap::from([live[at]])),
            (None, _) => {}
        }
    }
    transaction.commit(Operation::new("test", "")).unwrap()
}

/// Each live row's stable id, last change and source.
fn identities(snapshot: &Snapshot) -> Vec<(u64, u64, Option<u64>)> {
    let mut all = Vec::new();
    for shard in snapshot.shards().unwrap() {
        let identity = snapshot.identity(&shard).unwrap();
        let of_row = |row: usize| (identity.ids[row], identity.changed[row], identity.sources[row].map(|id| id.0));
        all.extend(snapshot.view(&shard).live().iter().map(|row| of_row(row as usize)));
    }
    all.sort_unstable();
    all
}

/// Runs something once, when a job has planned its first round.
struct Meanwhile(Mutex<Option<Box<dyn FnOnce() + Send>>>);

impl Progress for Meanwhile {
    fn remaining(&self, _: u64) {
        self.0.lock().unwrap().take().into_iter().for_each(|work| work());
    }

    fn advance(&self, _: u64) {}
}

fn compact_beside(bench: &Bench, work: impl FnOnce(&Dataset) + Send + 'static) {
    let dataset = bench.dataset.clone();
    let meanwhile = Meanwhile(Mutex::new(Some(Box::new(move || work(&dataset)))));
    compact(&bench.dataset, &bench.runner.clone().with_progress(Arc::new(meanwhile))).unwrap();
}

#[test]
fn compaction_keeps_every_row_and_its_identity() {
    let bench = numbered(3, 100);
    // So scattered that the identities no longer fit the log.
    (0..300).step_by(3).for_each(|id| _ = change(&bench.dataset, id, (id % 4 > 0).then_some(id)));
    (1..300).step_by(6).for_each(|id| _ = change(&bench.dataset, id, None));
    let before = (bench.rows(), identities(&head(&bench.dataset)));

    assert_eq!(compact(&bench.dataset, &bench.runner).unwrap().shards_written, 1);
    let after = head(&bench.dataset);
    assert_eq!((bench.rows(), identities(&after)), before);
    assert_eq!([after.info().rows_added, after.info().rows_changed, after.info().rows_removed], [0; 3]);
    assert_eq!(compact(&bench.dataset, &bench.runner).unwrap().version, None);
}

#[test]
fn changes_made_during_a_compaction_are_carried_over() {
    let bench = numbered(3, 2);
    compact_beside(&bench, |dataset| {
        for (id, n) in [(0, Some(7)), (3, None), (4, None), (5, None), (2, Some(8)), (0, Some(9))] {
            change(dataset, id, n);
        }
    });
    let after = head(&bench.dataset);
    assert_eq!(bench.rows(), ["0|9", "1|0", "2|8"]);
    assert_eq!(after.shards().unwrap().len(), 1);
    assert_eq!(identities(&after), identities(&bench.dataset.at_version(after.version() - 1).unwrap().unwrap()));
}

#[test]
fn a_compaction_beside_another_or_a_rollback_doubles_and_loses_nothing() {
    let bench = numbered(2, 2);
    compact_beside(&bench, |dataset| _ = compact(dataset, &Default::default()).unwrap());
    assert_eq!(bench.rows(), ["0|0", "1|0", "2|0", "3|0"]);

    let whole = head(&bench.dataset);
    change(&bench.dataset, 1, None);
    compact_beside(&bench, move |_| _ = whole.roll_back_to().unwrap());
    assert_eq!(bench.rows(), ["0|0", "1|0", "2|0", "3|0"]);
}

#[test]
fn upkeep_bounds_layers_and_shards() {
    let bench = numbered(30, 20);
    for step in 0..60 {
        let before = change(&bench.dataset, step * 7 % 40, Some(step));
        let rows = bench.rows();
        upkeep(&before, &bench.runner).unwrap();
        assert_eq!(identities(&head(&bench.dataset)), identities(&before));
        assert_eq!(bench.rows().len(), rows.len());
        assert!(bench.rows().iter().all(|row| rows.contains(row)));
    }
    let shards = head(&bench.dataset).shards().unwrap();
    assert!(shards.len() <= 9 && shards.iter().all(|shard| shard.layers.len() <= 8));
}

#[test]
fn compaction_orders_rows_by_time() {
    let rows: String = (0..30_000).map(|row| format!("{}\n", 1_700_000_000 + row * 7919 % 30_000)).collect();
    let mut bench = Bench::new();
    bench.runner = shardmill_write::Runner::new(1);
    bench.load_with("a.csv", format!("time\n{rows}"), &timed("time"));
    compact(&bench.dataset, &bench.runner).unwrap();
    assert!(bench.rows().is_sorted() && bench.rows().len() == 30_000);
    assert_eq!(compact(&bench.dataset, &bench.runner).unwrap().version, None);
}

#[test]
fn retention_drops_old_rows_but_not_those_without_a_time() {
    let recent = chrono::Utc::now().format("%FT%T");
    let bench = loaded_with("a.csv", format!("id,time\n1,2001-01-01T00:00:00\n2,{recent}\n3,\n"), &timed("time"));
    let mut transaction = bench.dataset.begin().unwrap();
    transaction.set_retention(Some(86_400));
    let committed = transaction.commit(Operation::new("test", "")).unwrap();
    assert_eq!(upkeep(&committed, &bench.runner).unwrap().rows_expired, 1);
    assert_eq!(bench.cells().iter().map(|row| &row[0]).collect::<Vec<_>>(), ["2", "3"]);
}

fn files_with(bench: &Bench, text: &str) -> usize {
    let files =
        walkdir::WalkDir::new(bench.path("store")).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    files.filter(|file| String::from_utf8_lossy(&std::fs::read(file.path()).unwrap()).contains(text)).count()
}

/// Files are told from those of running writers by the millisecond.
fn gc(bench: &Bench, options: GcOptions) -> Collected {
    std::thread::sleep(Duration::from_millis(2));
    bench.dataset.gc(options).unwrap()
}

#[test]
fn a_deleted_value_is_in_no_file_after_compact_and_gc() {
    let bench = loaded("a.csv", "id,n,name\n1,0,Secret\n2,0,b\n3,0,c\n4,0,d\n");
    change(&bench.dataset, 1, None);
    compact(&bench.dataset, &bench.runner).unwrap();
    assert_eq!(gc(&bench, GcOptions::default()), Collected::default(), "a week of versions stays");
    let planned = gc(&bench, GcOptions { dry_run: true, ..NOW });
    assert_eq!((planned.versions, planned.files, files_with(&bench, "Secret")), (2, 1, 1));

    assert_eq!(gc(&bench, NOW), planned);
    assert_eq!(files_with(&bench, "Secret"), 0);
    assert_eq!(bench.rows(), ["2|0|b", "3|0|c", "4|0|d"]);
}

#[test]
fn gc_keeps_patches_and_a_held_version_but_not_the_garbage_after_it() {
    let bench = numbered(1, 3);
    let held = bench.dataset.hold(Dataset::head).unwrap().unwrap();
    for n in 1..4 {
        change(&bench.dataset, 0, Some(n));
        compact(&bench.dataset, &bench.runner).unwrap();
    }
    change(&bench.dataset, 1, Some(5));
    assert_eq!(gc(&bench, NOW).files, 5);
    assert_eq!(bench.rows(), ["0|3", "1|5", "2|0"]);
    let is_there = |file: &String| bench.path("store/t").join(file).exists();
    let files = held.files_in_use().unwrap();
    assert!(files.iter().all(is_there));

    drop(held);
    gc(&bench, NOW);
    assert!(!files.iter().any(is_there));
}

#[test]
fn gc_spares_a_commit_in_progress_until_its_claim_expires() {
    let bench = numbered(1, 3);
    let mut transaction = bench.dataset.begin().unwrap();
    let shard = transaction.base().shards().unwrap().remove(0);
    transaction.add_patch(shard.id, patch_layer(&bench.dataset, 3, 0, 9));
    let other =
        shardmill_dataset::Catalog::new(shardmill_store::open(bench.path("store").to_str().unwrap()).unwrap(), 0);
    let other = other.dataset("t").unwrap();
    assert_eq!(other.gc(NOW).unwrap().files, 0);

    assert_eq!(other.gc(GcOptions { claim_life: Duration::ZERO, ..NOW }).unwrap().files, 1);
    assert!(matches!(transaction.commit(Operation::new("test", "")), Err(Error::ClaimExpired)));
    assert_eq!(bench.rows(), ["0|0", "1|0", "2|0"]);
}

#[test]
fn gc_removes_nothing_if_a_version_cannot_be_read() {
    let bench = numbered(3, 2);
    compact(&bench.dataset, &bench.runner).unwrap();
    std::fs::write(bench.path("store/t/log/00000000000000000004.entry"), "damaged").unwrap();
    let before = bench.stored_files();
    assert!(bench.dataset.gc(NOW).unwrap_err().to_string().contains("4.entry is damaged"));
    assert_eq!(bench.stored_files(), before);
}

#[test]
fn a_dropped_dataset_leaves_no_file_and_its_name_is_free() {
    let bench = numbered(2, 2);
    let old = head(&bench.dataset).uuid();
    assert!(bench.dataset.drop_all().unwrap());
    assert_eq!((bench.stored_files(), bench.dataset.drop_all().unwrap()), (0, false));
    assert_eq!(bench.load("0.csv", "id,n\n0,0\n1,0\n").version, 1);
    assert_ne!(head(&bench.dataset).uuid(), old);
}

#[test]
fn a_rollback_to_a_collected_version_is_refused() {
    let bench = numbered(2, 2);
    let old = head(&bench.dataset);
    compact(&bench.dataset, &bench.runner).unwrap();
    gc(&bench, NOW);
    assert!(matches!(old.roll_back_to(), Err(Error::NoVersion { .. })));
}
