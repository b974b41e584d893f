//! The types that values get.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, Int32Array, ListArray, RecordBatch, StringArray, StructArray};
use arrow::datatypes::Float32Type;
use arrow::ipc::writer::StreamWriter;
use shardmill_schema::ColumnType;

use crate::support::{Outcome, Pool};

/// One worker gives these Python values in turn.
fn giving(values: &[&str]) -> Outcome {
    let mut pool = Pool::python(&format!("value = [{}][n]", values.join(",")));
    pool.program.options.workers = Some(1);
    pool.run(values.len() as i64).unwrap()
}

#[test]
fn types_follow_the_values_and_lose_nothing() {
    for (values, column_type, last) in [
        (&["'2024-01-02'", "'12'"][..], "text", "=12"),
        (&["1", "1.5"], "float", "=1.5"),
        (&["1", "2**64 - 1"], "decimal(38,0)", "=18446744073709551615"),
        (&["[]", "[None]", "[1]", "[0.25, 2]"], "float[]", "=[0.25, 2.0]"),
        (&["[]", "[{'a': 1}]"], "json", r#"=[{"a": 1}]"#),
        (&["True", "None"], "boolean", ""),
    ] {
        let outcome = giving(values);
        assert_eq!(outcome.values.len(), values.len(), "{outcome:?}");
        assert_eq!((&*outcome.types[""], &*outcome.values[&(values.len() as u64 - 1)]), (column_type, last));
    }
}

#[test]
fn objects_flatten_and_absent_fields_are_null() {
    let outcome = giving(&["{'a': {'b': 1}, 'c': 'x'}", "{'c': 'y'}", "None"]);
    assert_eq!(outcome.values.into_values().collect::<Vec<_>>(), ["a.b=1 c=x", "c=y", ""]);
}

#[test]
fn a_value_that_does_not_fit_fails_only_its_row() {
    for values in [["1", "'12'", "2"], ["2**53 + 1", "0.5", "2"], ["0.5", "2**53 + 1", "2"], ["[1]", "1", "[2]"]] {
        let outcome = giving(&values);
        assert!(outcome.values.keys().eq(&[0, 2]) && outcome.failures[&1].contains("--type"), "{outcome:?}");
    }
}

#[test]
fn large_binary_values_travel_both_ways() {
    let mut pool = Pool::python("value = row['blob']");
    pool.program.declared = vec![(String::new(), ColumnType::BINARY)];
    let blobs: ArrayRef = Arc::new(BinaryViewArray::from_iter_values([vec![0xab; 3 << 20], vec![0xcd; 2]]));
    let outcome = pool.run_on(RecordBatch::try_from_iter([("blob", blobs)]).unwrap()).unwrap();
    assert!(outcome.values[&0][1..] == "ab".repeat(3 << 20) && outcome.values[&1] == "=cdcd");
}

#[test]
fn an_arrow_stream_without_values_ends_the_job() {
    let mut pool = Pool::shell("cat");
    pool.program.options.arrow = true;
    assert!(pool.run(10).unwrap_err().to_string().contains("there is no column value"));
}

#[test]
fn arrow_answers_have_fields_and_errors() {
    let mut pool = Pool::shell("head -c 1 >/dev/null; cat answers; cat >/dev/null");
    let options = &mut pool.program.options;
    (options.arrow, options.workers, options.retries) = (true, Some(1), Some(0));
    let vectors = ListArray::from_iter_primitive::<Float32Type, _, _>([Some([Some(0.5)]), None, Some([Some(2.0)])]);
    let columns: [(&str, ArrayRef); 3] = [
        ("id", Arc::new(Int32Array::from(vec![2, 1, 0]))),
        ("value", Arc::new(StructArray::try_from(vec![("vector", Arc::new(vectors) as ArrayRef)]).unwrap())),
        ("error", Arc::new(StringArray::from(vec![None, Some("blurred"), None]))),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let file = std::fs::File::create(pool.program.folder.join("answers")).unwrap();
    StreamWriter::try_new(file, &batch.schema()).unwrap().write(&batch).unwrap();

    let outcome = pool.run(3).unwrap();
    assert_eq!(outcome.values, [(0, "vector=[2.0]".into()), (2, "vector=[0.5]".into())].into());
    assert_eq!((&*outcome.types["vector"], &*outcome.failures[&1]), ("float[]", "blurred"));
}
