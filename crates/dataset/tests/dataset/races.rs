//! Writers that commit at the same time.

use std::sync::Arc;

use arrow::array::StringViewArray;
use shardmill_dataset::{Conflict, Error};
use shardmill_schema::ColumnType;

use crate::support::*;

#[test]
fn every_racing_load_lands_once() {
    let store = TestStore::new();
    std::thread::scope(|scope| {
        for writer in 0..4 {
            let dataset = store.dataset();
            scope.spawn(move || {
                for value in 10 * writer..10 * (writer + 1) {
                    commit(&loading(&dataset, &value.to_string(), &[value])).unwrap();
                }
            });
        }
    });
    let mut stored = newest(&store.dataset()).unwrap();
    stored.sort();
    assert_eq!(stored, Vec::from_iter(0..40));
    let head = store.dataset().head().unwrap().unwrap();
    assert!(head.shards().unwrap().iter().flat_map(|shard| head.identity(shard).unwrap().ids).eq(0..40));
}

#[test]
fn two_creators_agree_on_columns_by_name() {
    let dataset = TestStore::new().dataset();
    let column = |name, value| (name, ColumnType::INTEGER, integers(&[value]));
    let (mut first, mut second) = (dataset.begin().unwrap(), dataset.begin().unwrap());
    first.add_shard(shard(&dataset, &[column("a", 1), column("b", 2)]));
    second.add_shard(shard(&dataset, &[column("c", 3), column("a", 4)]));
    commit(&first).unwrap();
    let both = commit(&second).unwrap();

    let read = ["a", "b", "c"].map(|name| values(&both, name).unwrap());
    assert_eq!(read, [[Some(1), Some(4)], [Some(2), None], [None, Some(3)]]);
}

#[test]
fn the_loser_conflicts_over_the_same_source_or_a_clashing_type() {
    let dataset = TestStore::new().dataset();
    let (winner, same_source) = (loading(&dataset, "a", &[1]), loading(&dataset, "a", &[1]));
    let mut other_type = dataset.begin().unwrap();
    other_type.add_shard(shard(&dataset, &[("n", ColumnType::TEXT, Arc::new(StringViewArray::from(vec!["x"])))]));
    commit(&winner).unwrap();

    assert!(matches!(commit(&same_source), Err(Error::Conflict(Conflict::Source))));
    assert!(matches!(commit(&other_type), Err(Error::Conflict(Conflict::Type { .. }))));
    assert_eq!(newest(&dataset).unwrap(), [1]);
}

#[test]
fn a_stalled_writer_does_not_commit_into_a_new_dataset_of_the_same_name() {
    let store = TestStore::new();
    let old = commit(&loading(&store.dataset(), "a", &[1])).unwrap();
    let stalled = loading(&store.dataset(), "b", &[2]);
    std::fs::remove_dir_all(store.scratch.path().join("d")).unwrap();
    commit(&loading(&store.dataset(), "c", &[3])).unwrap();

    assert!(!old.is_head().unwrap());
    assert!(matches!(commit(&stalled), Err(Error::Conflict(Conflict::Dropped))));
    assert_eq!(newest(&store.dataset()).unwrap(), [3]);
}
