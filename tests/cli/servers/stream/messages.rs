//! What becomes of each kind of message.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{Decimal, Schema};
use serde_json::json;

use super::{await_each_once, begin, catching_up, drain, numbered};
use crate::servers::kafka::{Topic, config};

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn a_bad_message_is_kept_with_its_offset_and_spoils_no_other() {
    let ((sandbox, _broker), topic) = (begin(), Topic::new(1));
    let messages: [&[u8]; 8] = [
        b"{\"n\":\"cut",
        b"\xef\xbb\xbf{\r\n  \"n\": 1,\r\n  \"o\": {\"a\": \"x\"}\r\n}\r\n",
        b"{\"n\": [\n{\"n\":9}\n",
        b"{\"n\":2}\n{\"n\":3}\n",
        b"\xff\xfe",
        b"",
        b"{\"n\":2}",
        b"\0\0\0\0\x01\x02",
    ];
    topic.send(0, messages);
    topic.send_keyed(&[("k", None)]);
    let totals = drain(&sandbox, &topic, &[]);
    assert_eq!([&totals["messages"], &totals["rows_stored"], &totals["messages_without_value"]], [9, 4, 2]);
    assert_eq!(sandbox.rows("select sum(n), max(\"o.a\") from t"), json!([[8, "x"]]));
    assert_eq!(sandbox.rows("select line from t.rejects order by line"), json!([[0], [2], [4], [7]]));
    let kept = sandbox.rows("select source, record from t.rejects where line = 2");
    assert_eq!(kept, json!([[format!("{}/0", topic.name), "{\"n\": [\n{\"n\":9}\n"]]));
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn a_misfit_waits_until_its_column_is_altered() {
    let ((sandbox, _broker), topic) = (begin(), Topic::new(1));
    topic.send(0, [r#"{"n":1,"at":"2026-01-01T00:00:00Z"}"#]);
    sandbox.fails(&catching_up(&topic, &["--time=att"]), 1, "did you mean \"at\"");
    let flags = ["--time=at", "--text=note", "--type=price=decimal(5,2)"];
    drain(&sandbox, &topic, &flags);
    topic.send(0, [r#"{"n":"two"}"#, r#"{"n":3,"note":"a red fox","price":1.5}"#]);
    assert_eq!(drain(&sandbox, &topic, &flags)["rows_rejected"], 1);
    sandbox.ok(&["alter", "t", "--type", "n=text"]);
    sandbox.ok(&["rejects", "t", "--retry"]);
    assert_eq!(sandbox.rows("select n from t order by n"), json!([["1"], ["3"], ["two"]]));
    assert_eq!(sandbox.rows("select price::text from t where match(note, 'fox')"), json!([["1.50"]]));
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn delimited_messages_need_names_and_an_open_quote_stays_in_its_own() {
    let ((sandbox, _broker), topic) = (begin(), Topic::new(1));
    topic.send(0, ["1,\"open", "2,shut\"", "3,\"a,\nb\"\r\n", "4"]);
    topic.send(0, (5..15).map(|n| format!("{n},x")));
    sandbox.fails(&catching_up(&topic, &[]), 1, "none of the first 14 messages");
    sandbox.fails(&catching_up(&topic, &["--format=csv"]), 2, "--columns");
    drain(&sandbox, &topic, &["--columns=n,word"]);
    assert_eq!(sandbox.rows("select * from t where n < 5 order by n"), json!([[2, "shut\""], [3, "a,\nb"]]));
    assert_eq!(sandbox.rows("select line from t.rejects order by line"), json!([[0], [3]]));
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn tombstones_delete_in_their_turn() {
    for flags in [&["--key=id"][..], &["--key=id", "--transform=select id, v from input"]] {
        let ((sandbox, _broker), topic) = (begin(), Topic::new(1));
        let rows = [r#"{"id":"1","v":1}"#, r#"{"id":"b","v":2}"#, r#"{"id":"1","v":3}"#, r#"{"id":"b"}"#];
        topic.send_keyed(&[
            ("1", Some(rows[0])),
            ("b", Some(rows[1])),
            ("1", None),
            ("other", Some(rows[2])),
            ("z", None),
        ]);
        drain(&sandbox, &topic, flags);
        assert_eq!(sandbox.rows("select id, v from t order by id"), json!([["1", 3], ["b", 2]]));
        topic.send_keyed(&[("1", None), ("b", Some(rows[3])), ("\0\x01", None)]);
        assert_eq!(drain(&sandbox, &topic, flags)["rows_rejected"], 1);
        assert_eq!(sandbox.rows("select id, v from t"), json!([["b", null]]));
        topic.send_keyed(&[(r#"["a","b"]"#, None)]);
        drain(&sandbox, &topic, flags);
        assert_eq!(sandbox.rows("select id from t"), json!([["b"]]));
        topic.send_keyed(&[("absent", None)]);
        assert_eq!([1, 0], [(); 2].map(|()| drain(&sandbox, &topic, flags)["messages"].as_u64().unwrap()));
    }
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn debezium_events_are_applied_and_derived_columns_follow() {
    let ((sandbox, _broker), topic) = (begin(), Topic::new(1));
    topic.send_keyed(&[
        (r#"{"id":1}"#, Some(r#"{"before":null,"after":{"id":1,"v":1},"op":"r"}"#)),
        (r#"{"id":2}"#, Some(r#"{"schema":{},"payload":{"before":null,"after":{"id":2,"v":2},"op":"c"}}"#)),
    ]);
    drain(&sandbox, &topic, &["--key=id"]);
    sandbox.ok(&["derive", "t", "twice", "--sql", "v * 2"]);
    topic.send_keyed(&[
        (r#"{"id":1}"#, Some(r#"{"before":null,"after":{"id":1,"v":5},"op":"u"}"#)),
        (r#"{"id":2}"#, Some(r#"{"before":{"id":2},"after":null,"op":"d"}"#)),
        (r#"{"schema":{},"payload":{"id":2}}"#, None),
    ]);
    drain(&sandbox, &topic, &[]);
    assert_eq!(sandbox.rows("select * from t"), json!([[1, 5, 10]]));
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn a_message_that_fails_the_transform_is_found_and_set_aside() {
    let ((sandbox, _broker), topic) = (begin(), Topic::new(2));
    topic.send(0, numbered(0..40));
    topic.send(1, numbered(40..80));
    sandbox.fails(&catching_up(&topic, &["--transform=select m from input"]), 1, "transform failed");
    let totals = drain(&sandbox, &topic, &["--transform=select n, 1 / (n - 57) as odd from input"]);
    assert_eq!([&totals["messages"], &totals["rows_stored"]], [80, 79]);
    await_each_once(&sandbox, 79);
    assert_eq!(sandbox.rows("select line, record from t.rejects"), json!([[17, r#"{"n":57}"#]]));
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn every_codec_is_read() {
    let ((sandbox, _broker), mut topic) = (begin(), Topic::new(1));
    for (codec, index) in ["gzip", "snappy", "lz4", "zstd"].into_iter().zip(0..) {
        topic.producer = config(&[("compression.type", codec)]).create().unwrap();
        topic.send(0, numbered(index * 500..(index + 1) * 500));
    }
    drain(&sandbox, &topic, &[]);
    await_each_once(&sandbox, 2_000);
}

/// A stand-in for a schema registry. It fails once, and knows schema 1, which refers to another.
fn registry(own: &'static str, other: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://user:secret@{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (count, mut client) in listener.incoming().flatten().enumerate() {
            let head: Vec<_> =
                BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let (status, body) = match head[0].split(' ').nth(1).unwrap() {
                _ if count == 0 => (503, json!({})),
                _ if !head.iter().any(|line| line.ends_with("Basic dXNlcjpzZWNyZXQ=")) => (401, json!({})),
                "/schemas/ids/1" => (200, json!({"schema": own, "references": [{"subject": "kind", "version": 1}]})),
                "/subjects/kind/versions/1" => (200, json!({"schema": other})),
                _ => (404, json!({"error_code": 40403})),
            };
            let _ = write!(client, "HTTP/1.1 {status} -\r\nConnection: close\r\n\r\n{body}");
        }
    });
    url
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn avro_keeps_its_types() {
    const KIND: &str = r#"{"type":"enum","name":"Kind","symbols":["new","used"]}"#;
    const ITEM: &str = r#"{"type":"record","name":"Item","fields":[
        {"name":"kind","type":"Kind"}, {"name":"raw","type":["null","bytes"]}, {"name":"ratio","type":"double"},
        {"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":20,"scale":2}},
        {"name":"at","type":{"type":"long","logicalType":"timestamp-millis"}}]}"#;
    let ((sandbox, _broker), topic) = (begin(), Topic::new(1));
    let (item, kind) = Schema::parse_str_with_list(ITEM, [KIND]).unwrap();
    let fields = [
        ("kind", Avro::Enum(1, "used".into())),
        ("raw", Avro::Union(1, Avro::Bytes(vec![0, 255]).into())),
        ("ratio", Avro::Double(f64::NAN)),
        ("price", Avro::Decimal(Decimal::new((-1_234_567_890_123_456_789_i64).to_be_bytes()).unwrap())),
        ("at", Avro::TimestampMillis(1_500)),
    ];
    let writer = GenericDatumWriter::builder(&item).schemata(vec![&kind[0], &item]).unwrap().build().unwrap();
    let body =
        writer.write_value_to_vec(Avro::Record(fields.map(|(name, value)| (name.to_owned(), value)).into())).unwrap();
    topic.send(
        0,
        [[&[0, 0, 0, 0, 1], &body[..]].concat(), [&[0, 0, 0, 0, 2], &body[..]].concat(), vec![0, 0, 0, 0, 1, 2]],
    );
    drain(&sandbox, &topic, &["--schema-registry", &registry(ITEM, KIND)]);
    let row = sandbox.rows("select kind, length(encode(raw, 'hex')), isnan(ratio), price::text, at from t");
    assert_eq!(row, json!([["used", 4, true, "-12345678901234567.89", "1970-01-01T00:00:01.500Z"]]));
    assert_eq!(sandbox.rows("select line from t.rejects order by line"), json!([[1], [2]]));
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn a_tombstone_deletes_nothing_where_a_transform_makes_the_key() {
    let ((sandbox, _broker), topic) = (begin(), Topic::new(1));
    topic.send_keyed(&[("1", Some(r#"{"id":1}"#)), ("101", Some(r#"{"id":101}"#)), ("101", None)]);
    assert_eq!(
        drain(&sandbox, &topic, &["--key=id", "--transform=select id + 100 as id from input"])["rows_rejected"],
        1
    );
    assert_eq!(sandbox.rows("select id from t order by id"), json!([[101], [201]]));
}
