//! JSON Lines, arrays and series of documents.

use shardmill_formats::{Assignment, Decoder, Demand, Error, Inference, Opener, ReadOptions, Spool};

use crate::support::*;

#[track_caller]
fn assert_loads(records: &[&str], columns: &str, rows: &[&str]) {
    let bench = loaded("t.jsonl", records.join("\n"));
    assert_eq!(bench.columns(), columns);
    assert_eq!(bench.rows(), rows);
}

#[test]
fn objects_flatten_to_dotted_names() {
    assert_loads(
        &[r#"{"pod":{"zone":"n"}}"#, r#"{"pod.zone":"s"}"#, r#"{"pod":null}"#, r#"{"pod":{},"late":{"key":4}}"#],
        "pod.zone text, late.key integer",
        &["n|∅", "s|∅", "∅|∅", "∅|4"],
    );
    assert_loads(&[r#"{"o":"fine"}"#, r#"{"o":{"exit":3}}"#], "o text, o.exit integer", &["fine|∅", "∅|3"]);
}

#[test]
fn values_keep_their_kind_and_their_spelling() {
    assert_loads(
        &[
            r#"{"s":"12","n":1E5,"m":1.50,"id":89440000000000000001,"t":"2024-01-31","e":""}"#,
            r#"{"n":NaN,"m":"lobby","e":"\u00e9\ud83d\ude00\n"}"#,
        ],
        "s text, n float, m text, id text, t date, e text",
        &["12|100000.0|1.50|89440000000000000001|2024-01-31|", "∅|NaN|lobby|∅|∅|é😀\n"],
    );
}

#[test]
fn arrays_of_scalars_are_lists_and_others_are_json() {
    assert_loads(
        &[
            r#"{"a":["x","y","x"],"b":[1,null],"c":[1],"d":"q\"","e":[]}"#,
            r#"{"a":[],"b":[2.5],"c":[{"k": 1}],"d":[1]}"#,
        ],
        "a text[], b float[], c json, d json, e text[]",
        &[r#"[x, y, x]|[1.0, ∅]|[1]|"q\""|[]"#, r#"[]|[2.5]|[{"k": 1}]|[1]|∅"#],
    );
}

#[test]
fn a_batch_tells_null_from_an_absent_key() {
    let bench = Bench::new();
    let opener = Opener::new(ReadOptions::default(), Spool::new(std::env::temp_dir())).unwrap();
    let source = opener.open(&bench.file("t.jsonl", "{\"a\":1}\n{\"b\":null}\n{\"a\":null}\n")).unwrap();
    let (known, assignment) =
        (Inference::default(), Assignment { demand: Demand::Everything, tolerated: 0, digests: false });
    let mut found = Vec::new();
    let keep = &mut |batch: shardmill_formats::Batch| -> Result<(), Error> {
        found.extend(batch.columns.into_iter().map(|column| (column.rows, column.stated_nulls)));
        Ok(())
    };
    Decoder::new(opener.options(), &known, &assignment).read(&source, &source.part_from(0, 0), keep).unwrap();
    assert_eq!(found, [(Some(vec![0]), vec![2]), (Some(vec![]), vec![1])]);
}

#[test]
fn every_framing_gives_the_same_rows() {
    let records: Vec<String> =
        (0..6000).map(|id| format!(r#"{{"id": {id}, "in": [{{"id": 1}}, {{"id": 2}}], "s": "}},{{"}}"#)).collect();
    let expected: Vec<String> = (0..6000).map(|id| format!(r#"{id}|[{{"id": 1}}, {{"id": 2}}]|}},{{"#)).collect();
    let pretty: Vec<String> = records.iter().map(|record| record.replacen('{', "{\n  ", 1)).collect();
    for content in [
        records.join("\r\n\r\n"),
        format!("\u{feff}{}\r", records.join("\r")),
        format!("[{}]", records.join(",")),
        format!(" [\n{}\n]\n[{}]\n", pretty[..10].join(",\n"), records[10..].join(",")),
        pretty.join("\n"),
    ] {
        assert!(loaded("t", &content).rows() == expected, "{}", &content[..200]);
    }
}

#[test]
fn a_bad_line_spoils_only_itself() {
    let lines = [
        r#"{"a":1,"x"#,
        r#"{"a":2}"#,
        "[3]",
        r#"{"a":"z","a":5}"#,
        r#"{"a":6} 7"#,
        r#"{"a":"\ud800"}"#,
        r#"{"a":8,"a":8}"#,
    ];
    assert_mentions(&Bench::new().refusal("t.jsonl", lines.join("\n")), &["t.jsonl, line 1", "ends in the middle"]);
    let bench = loaded_with("t.jsonl", lines.join("\n"), &tolerating(5));
    assert_eq!((&*bench.columns(), bench.rows()), ("a integer", vec!["2".to_owned(), "8".to_owned()]));
    assert_eq!(bench.rejects(), [0, 2, 3, 4, 5].map(|index| format!("{}|{}", index + 1, lines[index])));
}

#[test]
fn a_cut_array_is_refused_whatever_is_tolerated() {
    for content in ["[{\"a\":1},\n{\"a\":2}", "[{\"a\":1},\n", "[{\"a\":1},\n{\"a\""] {
        assert_mentions(
            &Bench::new().refusal_with("t.json", content, &tolerating(9)),
            &["line 2", "ends in the middle"],
        );
    }
}

#[test]
fn keys_that_are_ids_hit_the_column_limit_and_can_be_kept_whole() {
    let content: String = (0..10_050).map(|id| format!("{{\"doc\":{{\"by\":{{\"u{id}\":{{\"n\":1}}}}}}}}\n")).collect();
    let bench = Bench::new();
    assert_mentions(&bench.refusal("t.jsonl", &content), &["10000 columns", "--type 'doc.by=json'"]);
    bench.load_with("t.jsonl", &content, &declaring("doc.by", "json"));
    bench.load("later.jsonl", r#"{"doc":{"by":{"v":2}}}"#);
    assert_eq!(bench.columns(), "doc.by json");
    assert_eq!(bench.rows()[10_049..], [r#"{"u10049":{"n":1}}"#, r#"{"v":2}"#]);
}

#[test]
fn nesting_is_limited_to_128_levels() {
    for (open, close) in [("[", "]"), ("{\"a\":", "}")] {
        let nested = |levels: usize| format!("{{\"a\":{}1{}}}\n", open.repeat(levels - 1), close.repeat(levels - 1));
        assert_eq!(loaded("t.jsonl", nested(128)).rows().len(), 1);
        for levels in [129, 100_000] {
            assert_mentions(&Bench::new().refusal("t.jsonl", nested(levels)), &["line 1", "128 levels"]);
        }
    }
}
