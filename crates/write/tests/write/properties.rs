//! The project's parsers against the `csv` and `serde_json` crates and the standard library, on random input.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use fastrand::Rng;
use serde_json::{Map, Value, json};
use shardmill_schema::ColumnType;
use shardmill_write::Request;

use crate::support::*;

fn pieces(random: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..random.usize(..=most)).map(|_| *random.choice(pieces).unwrap()).collect()
}

#[test]
fn delimited_files_read_as_the_csv_crate_reads_them() {
    for seed in 0..40 {
        let mut random = Rng::with_seed(seed);
        let (width, delimiter) = (random.usize(2..7), *random.choice(b",;|").unwrap());
        let style = *random.choice(&[csv::QuoteStyle::Necessary, csv::QuoteStyle::Always]).unwrap();
        let terminator = *random.choice(&[csv::Terminator::CRLF, csv::Terminator::Any(b'\n')]).unwrap();
        let mut writer = csv::WriterBuilder::new()
            .delimiter(delimiter)
            .quote_style(style)
            .terminator(terminator)
            .from_writer(Vec::new());
        let names: Vec<_> = (0..width).map(|column| format!("c{column}")).collect();
        writer.write_record(&names).unwrap();
        for _ in 0..if seed % 5 == 0 { 5000 } else { random.usize(1..60) } {
            let parts = [
                "a",
                "bc",
                "é",
                "😀",
                "x y",
                ",",
                ";",
                "|",
                "\"",
                "\"\"",
                "a\nb",
                "\",\n\"",
                "a\r\nb",
                "0123456789abcdef",
            ];
            let cells = (0..width).map(|column| if column == 0 { "k".into() } else { pieces(&mut random, &parts, 5) });
            writer.write_record(cells).unwrap();
        }
        let content = writer.into_inner().unwrap();

        let cell = |cell: &str| if cell.is_empty() { NULL.to_owned() } else { cell.to_owned() };
        let records = csv::ReaderBuilder::new().delimiter(delimiter).from_reader(&content[..]).into_records();
        let expected: Vec<Vec<_>> = records.map(|record| record.unwrap().iter().map(cell).collect()).collect();
        let request =
            Request { types: names.into_iter().map(|name| (name, ColumnType::TEXT)).collect(), ..Request::default() };
        assert!(loaded_with("t.csv", &content, &request).cells() == expected, "seed {seed}");
    }
}

#[test]
fn the_result_does_not_depend_on_how_the_input_is_divided() {
    const CELLS: [&str; 22] = [
        "",
        "1",
        "-20",
        "2.5",
        "1.234",
        "1,234",
        "1,5",
        "1.234,5",
        "1,234.5",
        "1 234",
        "007",
        "9007199254740993",
        "true",
        "x",
        "2024-01-31",
        "0001-01-01",
        "2024-01-31 10:00",
        "2024-01-31 10:00:00.123456789",
        "03/04/2024",
        "13/04/2024",
        "04/13/2024",
        "1e3",
    ];
    let mut random = Rng::with_seed(3);
    for round in 0..8 {
        // Each column has one kind of cell in each of three files, and each file is a task of its own.
        let delimiter = [";", "\t"][round % 2];
        let near = |random: &mut Rng, index: usize| CELLS[(index + random.usize(..4)) % CELLS.len()];
        let firsts: Vec<usize> = (0..150).map(|_| random.usize(..CELLS.len())).collect();
        let header = (0..firsts.len()).map(|column| format!("c{column}")).collect::<Vec<_>>().join(delimiter);
        let mut body = || {
            (firsts.iter().map(|&first| near(&mut random, first)).collect::<Vec<_>>().join(delimiter) + "\n").repeat(20)
        };
        let bodies = [body(), body(), body()];

        let whole = loaded("t.csv", format!("{header}\n{}", bodies.concat()));
        let parts = Bench::new();
        let files: Vec<_> = (0..)
            .zip(&bodies)
            .map(|(index, body)| parts.file(&format!("{index}.csv"), format!("{header}\n{body}")))
            .collect();
        assert_eq!(parts.run(&files, &Request::default()).unwrap().rows, 60);
        assert_eq!(parts.dataset.head().unwrap().unwrap().info().totals.shards, 3);
        let (expected, found) = (whole.cells(), parts.cells());
        for column in 0..firsts.len() {
            let values = |rows: &[Vec<String>]| [0, 20, 40].map(|row| rows[row][column].clone());
            assert_eq!(values(&found), values(&expected), "round {round}, column {column}");
        }
        assert_eq!(parts.columns(), whole.columns());
    }
}

fn string(random: &mut Rng) -> String {
    pieces(random, &["w", "é", "😀", "\"", "\\", "\n", "\u{1}", "/", " ", "}", "a long run of plain letters"], 4)
}

fn value(random: &mut Rng, depth: usize) -> Value {
    match random.usize(..if depth == 0 { 5 } else { 7 }) {
        0 => Value::Null,
        1 => random.bool().into(),
        2 => (random.i64(..) >> random.u32(..64)).into(),
        3 => (random.f64() * 10f64.powi(random.i32(-20..20))).into(),
        4 => string(random).into(),
        5 => (0..random.usize(..4)).map(|_| value(random, depth - 1)).collect(),
        _ => Value::Object((0..random.usize(..4)).map(|_| (string(random), value(random, depth - 1))).collect()),
    }
}

#[test]
fn json_reads_as_serde_json_reads_it() {
    for seed in 0..24 {
        let mut random = Rng::with_seed(seed);
        let record = |random: &mut Rng| {
            let mut members = vec![
                ("a key of more than sixteen bytes", string(random).into()),
                ("a key of more than sixteen \"bytes\"", random.i64(..).into()),
                ("o", json!({"any": value(random, 3), "list": [string(random), null]})),
            ];
            random.shuffle(&mut members);
            members.truncate(random.usize(1..=3));
            Value::Object(members.into_iter().map(|(key, value)| (key.to_owned(), value)).collect::<Map<_, _>>())
        };
        let mut records = vec![json!({"o": {"any": 1}})];
        records.extend((0..if seed % 4 == 0 { 2500 } else { 40 }).map(|_| record(&mut random)));
        let content = match seed % 3 {
            0 => records.iter().map(|record| format!("{record}\n")).collect(),
            1 => serde_json::to_string_pretty(&records).unwrap(),
            _ => records.iter().map(|record| format!("{record:#}\n").replace('😀', r"\ud83d\uDE00")).collect(),
        };

        let bench = loaded_with("t.json", content, &declaring("o.any", "json"));
        let names: Vec<_> =
            bench.dataset.head().unwrap().unwrap().columns().iter().map(|column| column.name.clone()).collect();
        let rows = bench.cells();
        assert_eq!(rows.len(), records.len(), "seed {seed}");
        for (row, record) in rows.iter().zip(&records) {
            let row: BTreeMap<_, _> =
                names.iter().map(String::as_str).zip(row).filter(|(_, cell)| *cell != NULL).collect();
            assert_eq!(
                row.get("o.any").map_or(Value::Null, |json| serde_json::from_str(json).unwrap()),
                record["o"]["any"]
            );
            assert_eq!(
                row.get("o.list").map(|list| list.to_string()),
                record["o"]["list"][0].as_str().map(|first| format!("[{first}, ∅]"))
            );
            for key in names.iter().filter(|name| name.starts_with("a key")) {
                let expected = record.get(key).map(|value| value.as_str().map_or(value.to_string(), str::to_owned));
                assert_eq!(row.get(&**key).map(|cell| cell.to_string()), expected, "seed {seed}");
            }
        }
    }
}

#[test]
fn a_damaged_line_is_rejected_exactly_when_serde_json_rejects_it() {
    let mut random = Rng::with_seed(1);
    let damaged = |_| {
        let mut line = value(&mut random, 3).to_string().into_bytes();
        let (at, byte) = (random.usize(..line.len()), *random.choice(b"\"\\{}[],:.-+01 utx\t\xff").unwrap());
        match random.usize(..3) {
            0 => drop(line.remove(at)),
            1 => line.insert(at, byte),
            _ => line[at] = byte,
        }
        [br#"{"v":["#, &line[..], b"]}"].concat()
    };
    // A number too large for a float is valid JSON, which only serde_json refuses.
    let verdict = |line: &[u8]| serde_json::from_slice::<Value>(line).map_err(|error| error.to_string());
    let lines: Vec<_> = (0..4000)
        .map(damaged)
        .filter(|line| !verdict(line).is_err_and(|error| error.contains("out of range")))
        .collect();
    let bench = loaded_with(
        "t.jsonl",
        [&b"{\"v\":1}\n"[..], &lines.join(&b'\n')].concat(),
        &Request { max_rejects: 4000, ..declaring("v", "json") },
    );
    let rejected: Vec<usize> =
        bench.rejects().iter().map(|reject| reject.split('|').next().unwrap().parse().unwrap()).collect();
    let expected: Vec<usize> =
        (2..).zip(&lines).filter(|(_, line)| verdict(line).is_err()).map(|(number, _)| number).collect();
    assert!(expected.len() > 1000 && expected.len() < 3500);
    assert_eq!(rejected, expected);
}

#[test]
fn numbers_and_times_read_as_the_standard_library_and_arrow_read_them() {
    let mut random = Rng::with_seed(2);
    let row = |_| {
        let integer = random.i64(..) >> random.u32(..64);
        let digits = |random: &mut Rng| (0..random.usize(1..20)).map(|_| random.digit(10)).collect::<String>();
        let float = format!(
            "{}.{}{}",
            random.i64(..) >> random.u32(20..64),
            digits(&mut random),
            pieces(&mut random, &["e-7", "E+12"], 1)
        );
        let micros = random.i64(-62_135_596_800_000_000..253_402_300_800_000_000) / 1000 * 1000;
        let time = arrow::temporal_conversions::timestamp_us_to_datetime(micros).unwrap();
        (integer, float, micros, format!("{time:?}"))
    };
    let rows: Vec<_> = (0..20_000).map(row).collect();
    let lines: String = rows.iter().map(|(integer, float, _, time)| format!("{integer},{float},{time}\n")).collect();
    let head = loaded("t.csv", format!("i,f,t\n{lines}"));
    let snapshot = head.dataset.head().unwrap().unwrap();
    let columns: Vec<_> = snapshot.columns().iter().map(|column| (column.id, column.column_type)).collect();
    let mut expected = rows.iter();
    for view in snapshot.views().unwrap() {
        for arrays in view.read(&columns, &view.live()).map(Result::unwrap) {
            use arrow::datatypes::{Float64Type, Int64Type, TimestampMicrosecondType};
            for (row, (integer, float, micros, _)) in (0..arrays[0].len()).zip(&mut expected) {
                assert_eq!(arrays[0].as_primitive::<Int64Type>().value(row), *integer);
                assert_eq!(
                    arrays[1].as_primitive::<Float64Type>().value(row).to_bits(),
                    float.parse::<f64>().unwrap().to_bits(),
                    "{float}"
                );
                assert_eq!(arrays[2].as_primitive::<TimestampMicrosecondType>().value(row), *micros);
            }
        }
    }
    assert!(expected.next().is_none());
}
