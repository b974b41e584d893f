//! What one writer's commits do.

use std::sync::Arc;

use arrow::array::Float64Array;
use chrono::TimeDelta;
use roaring::RoaringBitmap;
use shardmill_dataset::{Conflict, Error, NewLayer, NewShard, NewSource, Reject};
use shardmill_schema::ColumnType;
use shardmill_shard::LayerWriter;

use crate::support::*;

#[test]
fn old_versions_stay_readable_by_number_and_by_time() {
    let dataset = TestStore::new().dataset();
    assert!(dataset.head().unwrap().is_none());
    let first = commit(&loading(&dataset, "a", &[1, 2])).unwrap();
    assert!(first.is_head().unwrap());
    std::thread::sleep(std::time::Duration::from_millis(2));
    let second = commit(&loading(&dataset, "b", &[3])).unwrap();

    assert!(!first.is_head().unwrap());
    assert_eq!(first.uuid(), second.uuid());
    assert_eq!(values(&dataset.at_version(1).unwrap().unwrap(), "n").unwrap(), [Some(1), Some(2)]);
    assert!(matches!(dataset.at_version(3), Err(Error::NoVersion { newest: 2, .. })));
    let at = |time| dataset.at_time(time).map(|snapshot| snapshot.unwrap().version());
    let moment = TimeDelta::milliseconds(1);
    assert_eq!([at(second.info().time - moment).unwrap(), at(second.info().time).unwrap()], [1, 2]);
    assert!(matches!(at(first.info().time - moment), Err(Error::NoVersionAt { .. })));
    assert_eq!(dataset.history(9).unwrap(), [second.info().clone(), first.info().clone()]);
}

#[test]
fn a_patch_and_a_delete_change_only_their_rows() {
    let dataset = TestStore::new().dataset();
    let id = commit(&loading(&dataset, "a", &[1, 2, 3])).unwrap().shards().unwrap()[0].id;
    let mut writer = LayerWriter::new(dataset.create_layer().unwrap());
    let slot = writer.add_column(false);
    writer.append_at(slot, ColumnType::INTEGER, &[1], &integers(&[20])).unwrap();
    writer.cover(slot, RoaringBitmap::from([1]));
    let (upload, summary) = writer.finish(3).unwrap();
    let mut transaction = dataset.begin().unwrap();
    transaction.add_patch(id, NewLayer { file: upload.finish().unwrap(), summary, columns: vec!["n".into()] });
    transaction.delete_rows(id, RoaringBitmap::from([0]));

    let info = commit(&transaction).unwrap().info().clone();
    assert_eq!((info.rows_added, info.rows_removed, info.totals.rows), (0, 1, 2));
    assert_eq!(newest(&dataset).unwrap(), [20, 3]);
    assert!(matches!(commit(&transaction), Err(Error::Conflict(Conflict::Rows))));
}

#[test]
fn a_source_can_grow_lose_its_last_row_and_be_removed() {
    let dataset = TestStore::new().dataset();
    commit(&loading(&dataset, "a", &[1, 2])).unwrap();
    let earlier = commit(&loading(&dataset, "b", &[5])).unwrap().find_sources("a").unwrap().remove(0);

    let mut growing = dataset.begin().unwrap();
    let grown = growing.put_source(NewSource { continues: Some(earlier.id), ..source("a.1") });
    let more = shard(&dataset, &[("n", ColumnType::INTEGER, integers(&[23, 24]))]);
    growing.add_shard(NewShard { sources: vec![(2, grown)], ..more });
    let reject = Reject { source: "a".into(), line: 4, reason: "short".into(), record: vec![0xff], header: None };
    growing.add_rejects(NewShard {
        rows: 1,
        layer: dataset.write_rejects(&[reject]).unwrap(),
        sources: vec![(1, grown)],
    });
    growing.delete_by_id(earlier.last_row.unwrap());
    let snapshot = commit(&growing).unwrap();
    assert_eq!(newest(&dataset).unwrap(), [1, 5, 23, 24]);
    assert_eq!(snapshot.info().totals.rejects, 1);
    assert!(snapshot.find_sources("a").unwrap().is_empty());

    let mut removing = dataset.begin().unwrap();
    removing.remove_source(snapshot.find_sources("a.1").unwrap()[0].id);
    let totals = commit(&removing).unwrap().info().totals;
    assert_eq!(newest(&dataset).unwrap(), [5]);
    assert_eq!((totals.shards, totals.rejects), (1, 0));
}

#[test]
fn a_replace_forgets_everything_but_reuses_no_id() {
    let dataset = TestStore::new().dataset();
    let before = commit(&loading(&dataset, "a", &[1, 2])).unwrap();
    let mut replacing = loading(&dataset, "b", &[3]);
    replacing.replace_all();
    let after = commit(&replacing).unwrap();

    assert_eq!(newest(&dataset).unwrap(), [3]);
    assert!(after.find_sources("a").unwrap().is_empty());
    assert_ne!(after.columns()[0].id, before.columns()[0].id);
    assert_eq!(after.identity(&after.shards().unwrap()[0]).unwrap().ids, [2]);
}

#[test]
fn a_column_widens_only_if_every_value_survives() {
    let fraction = || ("n", ColumnType::FLOAT, Arc::new(Float64Array::from(vec![0.5])) as _);
    let integer = |value| ("n", ColumnType::INTEGER, integers(&[value]));
    let too_large = (1 << 53) + 1;
    for (first, second, widens) in [
        (integer(7), fraction(), true),
        (fraction(), integer(7), true),
        (integer(too_large), fraction(), false),
        (fraction(), integer(-too_large), false),
    ] {
        let dataset = TestStore::new().dataset();
        let [_, outcome] = [first, second].map(|column| {
            let mut transaction = dataset.begin().unwrap();
            transaction.add_shard(shard(&dataset, &[column]));
            commit(&transaction)
        });
        match outcome {
            Ok(snapshot) => assert!(widens && snapshot.settled_type("n") == Some(ColumnType::FLOAT)),
            Err(error) => assert!(!widens && matches!(error, Error::Conflict(Conflict::Type { .. })), "{error}"),
        }
    }
}

#[test]
fn a_column_without_values_takes_any_type() {
    let dataset = TestStore::new().dataset();
    let mut declaring = dataset.begin().unwrap();
    declaring.declare_column("n", None, false);
    assert_eq!(commit(&declaring).unwrap().settled_type("n"), None);
    assert_eq!(commit(&loading(&dataset, "a", &[1])).unwrap().settled_type("n"), Some(ColumnType::INTEGER));
}
