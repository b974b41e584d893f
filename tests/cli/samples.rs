//! Sample files that are not part of the repository: tricky cases, public data and conformance sets.
//! They are looked for in `../shared`. Run these with `cargo test -- --ignored`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::Sandbox;

fn shared(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared").join(path)
}

fn entries(folder: &str, suffix: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(shared(folder)).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths.filter(|path| path.to_str().unwrap().ends_with(suffix)).collect();
    assert!(!paths.is_empty(), "{folder} has no *{suffix}");
    paths
}

fn read_json(path: PathBuf) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn array(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// The expected answers write a whole float as `0`.
fn with_whole_floats_as_integers(value: &Value) -> Value {
    match value {
        Value::Array(values) => values.iter().map(with_whole_floats_as_integers).collect(),
        _ if value.is_f64() => {
            value.as_f64().filter(|float| float.fract() == 0.0).map_or(value.clone(), |whole| json!(whole as i64))
        }
        _ => value.clone(),
    }
}

#[track_caller]
fn assert_answer(sandbox: &Sandbox, check: &Value, file: &Path) {
    let found = with_whole_floats_as_integers(&sandbox.rows(check["sql"].as_str().unwrap()));
    assert_eq!(found, check["rows"], "{}: {}", file.display(), check["sql"]);
}

#[test]
#[ignore = "needs ../shared"]
fn every_case_loads_rightly_with_no_options() {
    for folder in entries("cases", "").into_iter().filter(|path| path.is_dir()) {
        let (case, sandbox) = (read_json(folder.join("case.json")), Sandbox::new());
        let input = folder.join(case["input"].as_str().unwrap());
        let load = ["load", "t", input.to_str().unwrap()];
        match case["error_mentions"].as_array() {
            Some(words) => words.iter().for_each(|word| sandbox.fails(&load, 1, word.as_str().unwrap())),
            None => {
                sandbox.ok(&load);
                assert_answer(&sandbox, &case, &input);
            }
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn public_data_gives_the_expected_answers() {
    for (name, expected) in read_json(shared("data/real/expected.json")).as_object().unwrap() {
        let (input, sandbox) = (shared("data/real").join(name), Sandbox::new());
        let summary = sandbox.json(&["load", "t", input.to_str().unwrap(), "--json"]);
        assert_eq!(summary["rows"], expected["rows"], "{name}");
        if !expected["columns"].is_null() {
            assert_eq!(array(&summary["columns"]).len(), expected["columns"], "{name}");
        }
        array(&expected["checks"]).iter().for_each(|check| assert_answer(&sandbox, check, &input));
    }
}

/// The names and the cells of a file that is loaded with every column as text. NULL is an empty cell.
fn as_text(file: &Path) -> (Vec<String>, Vec<Vec<String>>) {
    let (sandbox, file) = (Sandbox::new(), file.to_str().unwrap());
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let summary = sandbox.json(&["load", "typed", file, "--json"]);
    let names: Vec<_> = array(&summary["columns"]).iter().map(|column| text(&column["name"])).collect();
    let types: Vec<_> = names.iter().map(|name| format!("--type={name}=text")).collect();
    sandbox.ok(&["load", "t", file].into_iter().chain(types.iter().map(String::as_str)).collect::<Vec<_>>());
    let rows = sandbox.rows("select * from t");
    (names, array(&rows).iter().map(|row| array(row).iter().map(text).collect()).collect())
}

#[test]
#[ignore = "needs ../shared"]
fn csv_conformance_sets_parse_as_their_authors_expect() {
    for file in entries("data/formats/csv-spectrum", ".csv").into_iter().chain(entries("data/formats/w3c-csvw", ".csv"))
    {
        let expected = read_json(file.with_extension("json"));
        let objects: Vec<&Value> = match expected.as_array() {
            Some(objects) => objects.iter().collect(),
            None => array(&expected["tables"][0]["row"]).iter().map(|row| &row["describes"][0]).collect(),
        };
        let (names, rows) = as_text(&file);
        let cells = |object: &Value| {
            names.iter().map(|name| object[name].as_str().unwrap_or_default().to_owned()).collect::<Vec<_>>()
        };
        assert_eq!(rows, objects.into_iter().map(cells).collect::<Vec<_>>(), "{}", file.display());
    }
    for file in entries("data/formats/tsv-utils", ".csv") {
        // Spaces around an unquoted cell are layout here, and a row of empty cells is a blank line.
        let plain = |cell: &str| cell.replace("\r\n", " ").replace(['\r', '\n', '\t'], " ").trim().to_owned();
        let expected = fs::read_to_string(file.with_extension("tsv")).unwrap();
        let expected =
            expected.lines().filter(|line| !line.trim().is_empty()).map(|line| line.split('\t').map(plain).collect());
        let (names, rows) = as_text(&file);
        let found = [names].into_iter().chain(rows).map(|row| row.iter().map(|cell| plain(cell)).collect());
        assert_eq!(found.collect::<Vec<Vec<_>>>(), expected.collect::<Vec<Vec<_>>>(), "{}", file.display());
    }
}

#[test]
#[ignore = "needs ../shared"]
fn parquet_conformance_files_equal_their_expected_rows() {
    for file in entries("data/formats/parquet-testing", ".parquet") {
        let expected = file.to_str().unwrap().replace(".parquet", "_expect.csv");
        assert!(as_text(&file).1 == as_text(Path::new(&expected)).1, "{}", file.display());
    }
}
