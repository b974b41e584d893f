//! Tables as sources and targets.

use serde_json::json;

use super::cells::now;
use super::gateway::Quirk::*;
use super::gateway::{Gateway, Quirk};
use crate::support::Sandbox;

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn every_cell_arrives_once_whatever_the_gateway_does() {
    let faults = [SplitRows, FalseEnds, LostReplies, LostScanners, Busy, MessyRegions];
    let mut cases: Vec<Vec<Quirk>> = faults.iter().map(|&quirk| vec![quirk]).collect();
    cases.extend([faults.to_vec(), vec![ReadOnly, SplitRows, MessyRegions, Busy]]);
    for (seed, quirks) in cases.into_iter().enumerate() {
        let (gateway, sandbox, mut random) = (Gateway::start(), Sandbox::new(), fastrand::Rng::with_seed(seed as u64));
        gateway.create("t", &["a", "b"], &[b"@", b"\x90\xff", b"\xc0"]);
        let mut noise = |most| Vec::from_iter((0..random.usize(1..most)).map(|_| random.u8(..)));
        for key in [b"@".to_vec(), b"@\0".to_vec(), b"\x90\xff".to_vec()]
            .into_iter()
            .chain((0..60).map(|_| noise(4)))
            .collect::<Vec<_>>()
        {
            for column in ["a:x", "a:y", "b:z"] {
                gateway.put("t", &key, column, noise(9));
            }
        }
        let row = |cells: &[super::cells::Cell]| {
            json!([hex(&cells[0].key), hex(&cells[0].value), hex(&cells[1].value), hex(&cells[2].value)])
        };
        let expected: Vec<_> = gateway.cells("t").chunks(3).map(row).collect();
        gateway.state().quirks = quirks.clone();
        sandbox.ok(&["load", "t", &gateway.url("t")]);
        let columns = ["row_key", "a:x", "a:y", "b:z"].map(|name| format!("encode(\"{name}\", 'hex')")).join(", ");
        assert_eq!(sandbox.rows(&format!("select {columns} from t order by 1")), json!(expected), "{quirks:?}");
        let state = gateway.state();
        assert!(state.scanners.is_empty() && quirks.iter().all(|quirk| state.shown.contains(quirk)), "{quirks:?}");
    }
}

fn shop() -> Gateway {
    let gateway = Gateway::start();
    gateway.create("shop:items", &["d", "n"], &[b"b"]);
    for (key, name, stock) in [("a1", "007", 5), ("a2", "", -1), ("b1", "é", 70_000_i64)] {
        gateway.put("shop:items", key, "d:name", name);
        gateway.put("shop:items", key, "n:stock", stock.to_be_bytes());
    }
    gateway.put("shop:items", "c", "n:price", 1.5_f64.to_be_bytes());
    gateway
}

#[test]
fn the_address_chooses_rows_columns_and_types() {
    let (gateway, sandbox) = (shop(), Sandbox::new());
    let load = |name, query: &str| {
        sandbox.ok(&["load", name, &gateway.url(&format!("shop:items?{query}"))]);
        sandbox.rows(&format!("select * from {name} order by 1, 2"))
    };
    let typed = json!([["a1", "007", null, 5], ["a2", "", null, -1], ["b1", "é", null, 70000], ["c", null, 1.5, null]]);
    assert_eq!(load("typed", "types=n:stock=long,n:price=double"), typed);
    assert_eq!(load("some", "prefix=a&columns=d"), json!([["a1", "007"], ["a2", ""]]));
    assert_eq!(load("range", "start=a2&end=c&columns=d:name"), json!([["a2", ""], ["b1", "é"]]));
    load("cells", "layout=cells&columns=d");
    assert_eq!(
        sandbox.rows("select row_key, qualifier, value from cells where written > 0 order by 1 limit 1"),
        json!([["a1", "d:name", "007"]])
    );

    for (query, message) in [
        ("shop:items?columns=x", "no column family \"x\"; there are d, n"),
        ("shop:items?types=d:name=long", "row a1: d:name is integer"),
        ("shop:items?types=n:stok=long", "\"n:stok\", which no row has"),
        ("shop:items?colums=d", "unknown parameter"),
        ("nothing", "no table nothing"),
    ] {
        sandbox.fails(&["load", "wrong", &gateway.url(query)], 1, message);
    }
}

#[test]
fn a_pipeline_keeps_a_dataset_equal_to_a_table_without_storing_the_password() {
    let (gateway, mut sandbox) = (shop(), Sandbox::new());
    gateway.state().login = Some("Basic bWU6c2VzYW1l".into());
    let url = format!("hbase+http://me:${{SECRET}}@{}/shop:items?columns=d", gateway.host);
    sandbox.write("shardmill.toml", format!("[datasets.items]\nload = \"{url}\"\nkey = \"row_key\"\nreplace = true\n"));
    sandbox.set("SECRET", "wrong");
    assert!(sandbox.run(&["run"]).stderr.contains("check the user and password"));
    sandbox.set("SECRET", "sesame");
    sandbox.ok(&["run"]);
    let versions = || sandbox.json(&["history", "items", "--json"]).as_array().unwrap().len();
    let before = versions();
    gateway.state().tables.get_mut("shop:items").unwrap().splits = vec![b"a2".to_vec()];
    sandbox.ok(&["run"]);
    assert_eq!(versions(), before);

    gateway.put("shop:items", "a1", "d:name", "new");
    gateway.state().tables.get_mut("shop:items").unwrap().delete(b"a2", b"d", now() + 1);
    sandbox.ok(&["run"]);
    assert_eq!(sandbox.rows("select * from items order by 1"), json!([["a1", "new"], ["b1", "é"]]));
    assert_eq!(sandbox.shell("grep -r sesame .").status, Some(1));

    gateway.put("shop:items", "a1", "d:name", b"\xff");
    sandbox.fails(&["load", "items", &url.replace("${SECRET}", "sesame")], 1, "?types=d:name=binary");
    // Without +http, a login is sent only over TLS.
    sandbox.fails(
        &["load", "t", &format!("hbase://me:sesame@{}/t?retry_for=0s&timeout=200ms", gateway.host)],
        1,
        "cannot reach https://",
    );
}

#[test]
fn sync_removes_the_cells_of_nulls_dropped_columns_and_deleted_rows() {
    let (gateway, sandbox) = (Gateway::start(), Sandbox::new());
    gateway.state().quirks = vec![PartialPuts, Busy, SplitRows, FalseEnds];
    // In a path, these keys would mean the table's schema, a prefix and a range.
    sandbox.write("a.csv", "k,n,note\nschema,1,x\na*,2,y\na,3,\n\"a,b/c\",4,z\n");
    sandbox.ok(&["load", "t", "a.csv", "--key", "k"]);
    let sync = || sandbox.ok(&["sync", "t", &gateway.url("t")]);
    sync();
    assert_eq!(gateway.column("t", "d:n"), ["a=3", "a*=2", "a,b/c=4", "schema=1"]);
    assert_eq!(gateway.column("t", "d:note"), ["a*=y", "a,b/c=z", "schema=x"]);

    sandbox.load("t", "b.csv", "k,n,note\na,,w\n");
    sandbox.ok(&["delete", "t", "--where", "n < 3"]);
    sync();
    assert_eq!([gateway.column("t", "d:n"), gateway.column("t", "d:note")], [vec!["a,b/c=4"], vec!["a=w", "a,b/c=z"]]);
    sandbox.ok(&["alter", "t", "--drop", "note"]);
    sandbox.load("t", "c.csv", "k,n\nschema,9\n");
    sync();
    assert_eq!([gateway.column("t", "d:n"), gateway.column("t", "d:note")], [vec!["a,b/c=4", "schema=9"], vec![]]);
    assert_eq!(gateway.column("t", "d:k").len(), 3);

    gateway.state().tables.clear();
    sync();
    assert_eq!(gateway.column("t", "d:n"), ["a,b/c=4", "schema=9"]);
}

#[test]
fn sync_harms_nothing_that_others_have_written() {
    let (gateway, sandbox) = (shop(), Sandbox::new());
    sandbox.write("a.csv", "k,name\na1,mine\nz,far too long for this gateway\n");
    sandbox.ok(&["load", "t", "a.csv", "--key", "k"]);
    sandbox.fails(&["sync", "t", &gateway.url("shop:items")], 1, "overwrite=true");
    sandbox.fails(&["sync", "t", &gateway.url("shop:items?family=x")], 1, "alter 'shop:items', 'x'");
    assert_eq!(gateway.column("shop:items", "d:name").len(), 3);

    let url = gateway.url("shop:items?overwrite=true");
    gateway.state().quirks = vec![ReadOnly];
    sandbox.fails(&["sync", "t", &url], 1, "read-only");
    gateway.state().quirks.clear();
    gateway.state().largest_value = Some(10);
    assert_eq!(sandbox.run(&["sync", "t", &url, "--full"]).status, Some(3));
    assert!(sandbox.ok(&["sync", "t", &url, "--rejects"]).contains("\"z\""));
    assert_eq!(gateway.column("shop:items", "d:name"), ["a1=mine"]);
    assert_eq!(gateway.column("shop:items", "n:stock").len(), 3);
}

#[test]
fn binary_keys_and_cells_come_back_as_they_were() {
    let (gateway, sandbox) = (Gateway::start(), Sandbox::new());
    gateway.create("from", &["f"], &[]);
    gateway.put("from", b"\xff\0/", "f:v", b"\0\xfe");
    gateway.put("from", b"\x80", "f:v", b"");
    sandbox.ok(&["load", "t", &gateway.url("from"), "--key", "row_key"]);
    sandbox.ok(&["sync", "t", &gateway.url("to")]);
    assert_eq!(gateway.column("to", "d:f:v"), gateway.column("from", "f:v"));
    sandbox.ok(&["delete", "t", "--where", "encode(row_key, 'hex') = 'ff002f'"]);
    sandbox.ok(&["sync", "t", &gateway.url("to")]);
    assert_eq!(gateway.column("to", "d:f:v"), ["\\x80="]);
}
