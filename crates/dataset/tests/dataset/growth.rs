//! The cost of a commit and of opening, counted at the store, does not grow with the dataset's age.

use shardmill_dataset::NewShard;
use shardmill_schema::ColumnType;

use crate::support::*;

const COMMITS: usize = 100;

#[test]
fn a_commit_among_ten_thousand_shards_and_sources_moves_few_bytes() {
    let store = TestStore::new();
    let template = shard(&store.dataset(), &[("n", ColumnType::INTEGER, integers(&[1]))]);
    let mut loaded = 0;
    let mut load = |sources: usize| {
        let mut transaction = store.dataset().begin().unwrap();
        for _ in 0..sources {
            loaded += 1;
            let source = transaction.put_source(source(&format!("{:x}", fastrand::Rng::with_seed(loaded).u64(..))));
            transaction.add_shard(NewShard { sources: vec![(1, source)], ..template.clone() });
        }
        transaction.find_sources("absent").unwrap();
        commit(&transaction).unwrap()
    };
    (0..10).for_each(|_| drop(load(1_000)));
    store.take_traffic();
    (0..COMMITS).for_each(|_| drop(load(1)));

    let commits = store.take_traffic();
    assert_eq!(commits.listings, 0);
    assert!(commits.calls < 14 * COMMITS && commits.bytes < (256 << 10) * COMMITS, "{commits:?}");
    let head = store.dataset().head().unwrap().unwrap();
    let opening = store.take_traffic();
    assert!(opening.calls == 4 && opening.bytes < 64 << 10, "{opening:?}");
    assert_eq!([head.shards().unwrap().len(), head.sources().unwrap().len()], [10_100; 2]);
}
