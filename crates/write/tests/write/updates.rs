//! Changes by key.

use std::collections::BTreeMap;

use shardmill_write::{Action, Request, Update};

use crate::support::*;

fn catalog() -> Bench {
    loaded_with("base.csv", "id,price,note\n1,10,a\n2,20,b\n3,30,c\n", &keyed(&["id"]))
}

fn acting(action: Action) -> Update {
    Update { action, ..Update::default() }
}

#[test]
fn an_omitted_field_stays_and_null_clears() {
    let bench = catalog();
    let ids = bench.row_ids();
    bench.update("u.jsonl", "{\"id\":1,\"price\":11}\n{\"id\":2,\"note\":null}\n{\"id\":4,\"note\":\"d\"}\n");
    assert_eq!(bench.rows(), ["1|11|a", "2|20|∅", "3|30|c", "4|∅|d"]);
    assert_eq!(bench.row_ids()[..3], ids);

    let bench = loaded_with("a.jsonl", r#"{"id":1,"user":{"name":"n","age":3},"x":1}"#, &keyed(&["id"]));
    bench.update("u.jsonl", r#"{"id":1,"user":null}"#);
    assert_eq!(bench.rows(), ["1|∅|∅|1"]);
}

#[test]
fn an_empty_cell_clears_unless_it_is_to_be_skipped() {
    let bench = catalog();
    bench.update("u.csv", "id,note\n1,\n");
    bench.try_update("u.csv", "id,price,note\n2,21,\n", &Update { skip_empty: true, ..Update::default() }).unwrap();
    assert_eq!(bench.rows(), ["1|10|∅", "2|21|b", "3|30|c"]);
}

#[test]
fn each_action_does_its_own() {
    let bench = catalog();
    bench.try_update("u.csv", "id,price\n1,11\n", &acting(Action::Replace)).unwrap();
    let added = bench.try_update("u.csv", "id,price\n2,0\n4,40\n", &acting(Action::Add)).unwrap();
    assert_eq!((added.rows_stored, added.rows_superseded), (1, 1));
    let deleted = bench.try_update("u.csv", "id,why\n3,sold\n9,never there\n", &acting(Action::Delete)).unwrap();
    assert_eq!((deleted.rows_stored, deleted.rows_removed), (2, 1));
    assert_eq!(bench.sorted_rows(), ["1|11|∅", "2|20|b", "4|40|∅"]);

    bench.update("u.csv", "_action,id,price\nDELETE,1,\nreplace,2,22\n,4,44\nadd,5,50\n");
    assert_eq!(bench.sorted_rows(), ["2|22|∅", "4|44|∅", "5|50|∅"]);
    let error = bench.try_update("u.csv", "_action,id\ndrop,2\n", &Update::default()).unwrap_err();
    assert_mentions(&error.to_string(), &["line 2", "\"drop\" is not an action"]);
    let by_op = Update { action_column: Some("op".into()), ..Update::default() };
    assert_mentions(&bench.try_update("u.csv", "Op,id\ndelete,2\n", &by_op).unwrap_err().to_string(), &["\"Op\""]);
    bench.try_update("u.csv", "op,id\ndelete,2\n", &by_op).unwrap();
    assert_eq!(bench.sorted_rows(), ["4|44|∅", "5|50|∅"]);
}

#[test]
fn repeats_of_a_key_apply_in_input_order_across_tasks() {
    let bench = catalog();
    let mut lines = String::from("{\"id\":1,\"note\":\"early\"}\n");
    lines.extend((0..20_000).map(|n| format!("{{\"id\":{},\"price\":{n}}}\n", 1 + n % 2)));
    let summary = bench.update("u.jsonl", lines);
    assert_eq!((summary.rows_read, summary.rows_stored, summary.rows_superseded), (20_001, 2, 19_999));
    assert_eq!(bench.rows(), ["1|19998|early", "2|19999|b", "3|30|c"]);
}

#[test]
fn a_late_update_loses_by_the_ordering_column_also_to_a_delete() {
    let bench = loaded_with("a.csv", "id,v,n\n1,5,a\n2,5,b\n3,5,c\n", &ordered("id", "v"));
    bench.update("u.csv", "_action,id,v\ndelete,2,7\ndelete,3,\ndelete,4,7\n");
    let late = bench.update("u.csv", "id,v,n\n1,4,x\n2,6,x\n3,5,x\n4,7,x\n");
    assert_eq!((late.rows_stored, late.rows_superseded, late.committed), (0, 4, false));
    bench.update("u.csv", "_action,id,v,n\ndelete,1,4,\n,2,8,x\n,3,6,x\n");
    assert_eq!(bench.rows(), ["1|5|a", "2|8|x", "3|6|x"]);
}

#[test]
fn without_an_ordering_column_commit_order_decides_and_nothing_is_skipped() {
    let bench = catalog();
    for price in [10, 12, 10, 12] {
        assert!(bench.update("u.csv", format!("id,price\n1,{price}\n")).committed);
        assert_eq!(bench.rows()[0], format!("1|{price}|a"));
    }
}

#[test]
fn writers_that_insert_the_same_key_leave_one_row_with_the_cells_of_all() {
    let bench = catalog();
    std::thread::scope(|scope| {
        for writer in 0..4 {
            let bench = &bench;
            scope.spawn(move || {
                for id in 10..16 {
                    bench.update(&format!("{writer}.csv"), format!("id,w{writer}\n{id},1\n"));
                }
            });
        }
    });
    assert_eq!(bench.sorted_rows()[..6], Vec::from_iter((10..16).map(|id| format!("{id}|∅|∅|1|1|1|1"))));
    assert_eq!(bench.rows().len(), 9);
}

#[test]
fn a_row_whose_time_changes_exists_once_and_is_within_its_shards_bounds() {
    let request = Request { time: Some("at".into()), ..keyed(&["id"]) };
    let bench = loaded_with("a.csv", "id,at\n1,2026-01-01\n2,2026-01-02\n", &request);
    bench.update("u.csv", "id,at\n1,1970-01-11\n");
    assert_eq!(bench.sorted_rows(), ["1|1970-01-11", "2|2026-01-02"]);
    let shards = bench.dataset.head().unwrap().unwrap().shards().unwrap();
    assert_eq!(shards[0].time.unwrap().range.0, 10);
}

#[test]
fn a_partial_update_after_a_delete_brings_no_field_back() {
    let bench = catalog();
    bench.update("u.csv", "_action,id\ndelete,1\n");
    bench.update("u.csv", "_action,id,price\n,1,11\ndelete,2,\n,2,21\n");
    assert_eq!(bench.sorted_rows(), ["1|11|∅", "2|21|∅", "3|30|c"]);
}

#[test]
fn a_missing_key_is_rejected_with_a_reason() {
    let (bench, lines) =
        (catalog(), "{\"id\":1,\"price\":11}\n{\"price\":0}\n{\"id\":null}\n{\"id\":2,\"price\":\"x\"}\n");
    let files = bench.stored_files();
    let error = bench.try_update("u.jsonl", lines, &Update::default()).unwrap_err();
    assert_mentions(&error.to_string(), &["line 2", "key column \"id\"", "--max-rejects"]);
    let error = bench.try_update("u.csv", "ID,price\n1,1\n", &Update::default()).unwrap_err();
    assert_mentions(&error.to_string(), &["no column \"id\"", "\"ID\""]);
    assert_eq!(bench.stored_files(), files);
    let summary = bench.try_update("u.jsonl", lines, &Update { max_rejects: 3, ..Update::default() }).unwrap();
    assert_eq!((summary.rows_read, summary.rows_stored, summary.rows_rejected), (4, 1, 3));
    assert_eq!((bench.rows()[0].as_str(), bench.rejects().len()), ("1|11|a", 3));
}

#[test]
fn columns_are_added_and_widened() {
    let bench = catalog();
    bench.update("u.csv", "id,price,since\n2,20.5,2026-01-01\n");
    assert_eq!(bench.columns(), "id integer, price float, note text, since date");
    assert_eq!(bench.rows(), ["1|10.0|a|∅", "2|20.5|b|2026-01-01", "3|30.0|c|∅"]);
    assert_mentions(&notes(&bench.update("u.csv", "id,Price\n1,1\n")), &["added column \"Price\", beside \"price\""]);
}

#[test]
fn lists_are_added_to_and_removed_from_and_applying_it_twice_changes_nothing() {
    let base = "{\"id\":1,\"tags\":[\"a\",\"b\",\"a\"]}\n{\"id\":2}\n{\"id\":3,\"tags\":[\"z\"]}\n";
    let bench = loaded_with("a.jsonl", base, &keyed(&["id"]));
    let changes = r#"{"id":1,"tags":{"$add":["c","b"],"$remove":["a"]}}
{"id":2,"tags":{"$remove":["a"]},"sizes":{"$add":[1]}}
{"id":3,"tags":["x"]}
{"id":3,"tags":{"$add":["y"]}}
{"id":4,"tags":{"$add":["n","n"]}}
"#;
    for _ in 0..2 {
        bench.update("u.jsonl", changes);
        assert_eq!(bench.rows(), ["1|[b, c]|∅", "2|∅|[1]", "3|[x, y]|∅", "4|[n]|∅"]);
    }
    bench.update("u.csv", "id,tags.$add\n1,\"[\"\"d\"\"]\"\n3,\n");
    assert_eq!(bench.rows()[..3], ["1|[b, c, d]|∅", "2|∅|[1]", "3|[x, y]|∅"]);
    let error = catalog().try_update("u.jsonl", r#"{"id":1,"note":{"$add":["x"]}}"#, &Update::default()).unwrap_err();
    assert_mentions(&error.to_string(), &["note.$add", "only lists"]);
}

#[test]
fn debezium_events_are_understood() {
    let bench = catalog();
    let events = r#"{"before":null,"after":{"id":4,"price":40,"note":"d"},"source":{"lsn":1},"op":"c","ts_ms":1}
{"schema":{"type":"struct"},"payload":{"before":null,"after":{"id":1,"price":null,"note":"__debezium_unavailable_value"},"op":"u"}}
{"before":{"id":2,"price":"","note":""},"after":null,"source":{},"op":"d","transaction":null}
null
{"schema":null,"payload":null}
{"op":"r","after":{"id":3,"price":33}}
"#;
    assert_eq!(bench.update("events.jsonl", events).rows_read, 4);
    assert_eq!(bench.columns(), "id integer, price integer, note text");
    assert_eq!(bench.rows(), ["1|∅|a", "3|33|∅", "4|40|d"]);
    let error =
        bench.try_update("t.jsonl", r#"{"before":null,"after":null,"op":"t"}"#, &Update::default()).unwrap_err();
    assert_mentions(&error.to_string(), &["line 1", "holds no row"]);
    bench.update("plain.jsonl", r#"{"source":"shop","id":1,"op":"c"}"#);
    assert_eq!(bench.rows()[0], "1|∅|a|shop|c");

    let bench = loaded_with("a.csv", "id,v\n1,5\n", &ordered("id", "v"));
    bench.update("events.jsonl", r#"{"before":{"id":1,"v":0},"after":null,"op":"d"}"#);
    assert!(bench.rows().is_empty());
}

#[test]
fn a_dataset_must_exist_and_have_a_key() {
    let refusal = |bench: Bench| bench.try_update("u.csv", "id\n1\n", &Update::default()).unwrap_err().to_string();
    assert_mentions(&refusal(Bench::new()), &["no dataset", "--key"]);
    assert_mentions(&refusal(loaded("a.csv", "id\n1\n")), &["no key", "--replace --key"]);
}

#[test]
fn random_changes_give_what_a_plain_map_gives_also_when_applied_again() {
    for seed in 0..6 {
        let (mut random, is_ordered) = (fastrand::Rng::with_seed(seed), seed % 2 == 0);
        let request = if is_ordered { ordered("id", "v") } else { keyed(&["id"]) };
        let bench = loaded_with("a.csv", "id,v,a,b\n0,0,0,0\n", &request);
        let mut rows = BTreeMap::from([(0, [Some(0); 3])]);
        let mut orders = BTreeMap::from([(0, 0)]);
        let mut unused: Vec<u32> = (1..=2_400).collect();
        random.shuffle(&mut unused);
        for batch in unused.chunks(200) {
            let mut changes = Vec::new();
            for &v in batch {
                let action = random.choice(["merge", "merge", "merge", "replace", "delete"]).unwrap();
                let mut cell = || random.choice([None, Some(None), Some(Some(v))]).unwrap();
                let cells = [Some(Some(v)), cell(), cell()];
                changes.push((random.u32(..150), v, action, cells));
            }
            let line = |(id, _, action, cells): &(u32, u32, &str, [Option<Option<u32>>; 3])| {
                let given = ["v", "a", "b"].iter().zip(cells).filter_map(|(name, cell)| Some((name, (*cell)?)));
                let members: String =
                    given.map(|(name, cell)| format!(",\"{name}\":{}", serde_json::json!(cell))).collect();
                format!("{{\"id\":{id},\"_action\":\"{action}\"{members}}}\n")
            };
            let file: String = changes.iter().map(line).collect();
            changes.sort_by_key(|change| is_ordered.then_some(change.1));
            for (id, v, action, cells) in changes {
                if is_ordered && orders.get(&id).is_some_and(|&latest| v < latest) {
                    continue;
                }
                orders.insert(id, v);
                if action != "merge" {
                    rows.remove(&id);
                }
                if action != "delete" {
                    let row = rows.entry(id).or_default();
                    row.iter_mut().zip(cells).for_each(|(old, new)| *old = new.unwrap_or(*old));
                }
            }
            let text = |cell: Option<u32>| cell.map_or(NULL.into(), |cell| cell.to_string());
            let mut expected = Vec::from_iter(rows.iter().map(|(id, row)| format!("{id}|{}", row.map(text).join("|"))));
            expected.sort();
            for _ in 0..random.u8(1..=2) {
                let summary = bench.update("u.jsonl", &file);
                assert_eq!(summary.rows_stored + summary.rows_superseded, 200);
                assert_eq!(bench.sorted_rows(), expected, "seed {seed}");
            }
        }
    }
}
