//! Parquet and Arrow IPC.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Field, Int8Type, Int32Type};
use arrow::ipc::writer::{FileWriter, StreamWriter};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use shardmill_write::{Request, Runner};

use crate::support::*;

fn table(columns: Vec<(&str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

/// The table in each format, in groups of the given size.
fn files(table: &RecordBatch, group_rows: usize) -> [Vec<u8>; 3] {
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows)).build();
    let mut parquet = ArrowWriter::try_new(Vec::new(), table.schema(), Some(properties)).unwrap();
    let mut file = FileWriter::try_new(Vec::new(), &table.schema()).unwrap();
    let mut stream = StreamWriter::try_new(Vec::new(), &table.schema()).unwrap();
    for start in (0..table.num_rows()).step_by(group_rows) {
        let group = table.slice(start, group_rows.min(table.num_rows() - start));
        parquet.write(&group).unwrap();
        file.write(&group).unwrap();
        stream.write(&group).unwrap();
    }
    [parquet.into_inner().unwrap(), file.into_inner().unwrap(), stream.into_inner().unwrap()]
}

#[test]
fn every_type_keeps_its_values() {
    let member = Arc::new(Field::new("n", DataType::Int32, true));
    let point = StructArray::new(
        vec![member].into(),
        vec![Arc::new(Int32Array::from(vec![1, 2]))],
        Some(vec![true, false].into()),
    );
    let points = Arc::new(Field::new_list_field(point.data_type().clone(), true));
    let points =
        ListArray::new(points, arrow::buffer::OffsetBuffer::from_lengths([2, 0]), Arc::new(point.clone()), None);
    let table = table(vec![
        ("small", Arc::new(UInt32Array::from(vec![Some(4_000_000_000), None]))),
        ("big", Arc::new(UInt64Array::from(vec![7, 18_000_000_000_000_000_001]))),
        ("price", Arc::new(Decimal128Array::from(vec![150, -5]).with_precision_and_scale(7, 2).unwrap())),
        ("at", Arc::new(TimestampNanosecondArray::from(vec![0, 1000]).with_timezone("Asia/Tokyo"))),
        ("code", Arc::new(DictionaryArray::<Int8Type>::from_iter(["007", "12"]))),
        ("raw", Arc::new(BinaryArray::from(vec![&b"\xff"[..], b""]))),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(1), None]), None]))),
        ("point", Arc::new(point)),
        ("points", Arc::new(points)),
        ("clock", Arc::new(Time64MicrosecondArray::from(vec![3_600_000_000, 0]))),
    ]);
    for file in files(&table, 1).into_iter().chain(files(&table, 2)) {
        let bench = loaded("data", file);
        assert_eq!(
            bench.columns(),
            "small integer, big text, price decimal(7,2), at timestamp, code text, raw binary, list integer[], \
             point.n integer, points json, clock text"
        );
        assert_eq!(
            bench.rows(),
            [
                r#"4000000000|7|1.50|1970-01-01T00:00:00|007|ff|[1, ∅]|1|[{"n":1},null]|01:00:00"#,
                "∅|18000000000000000001|-0.05|1970-01-01T00:00:00.000001|12||∅|∅|[]|00:00:00",
            ]
        );
    }
}

#[test]
fn a_file_is_read_in_parts_whatever_its_groups() {
    let numbers = table(vec![("n", Arc::new(Int64Array::from_iter_values(0..50_000)))]);
    let expected: Vec<String> = (0..50_000).map(|number| number.to_string()).collect();
    for file in files(&numbers, 50_000).into_iter().chain(files(&numbers, 3000)) {
        let bench = loaded("data", &file);
        assert!(bench.rows() == expected && !bench.load("copy", &file).committed);
        assert!(bench.dataset.head().unwrap().unwrap().info().totals.shards > 2);
    }
}

#[test]
fn flags_and_stored_types_apply_as_they_do_to_text() {
    let table = table(vec![
        ("at", Arc::new(Int64Array::from(vec![1_700_000_000, 1_700_000_001]))),
        ("n", Arc::new(StringArray::from(vec!["12", "many"]))),
    ]);
    let [parquet, ..] = files(&table, 9);
    let request = Request { time: Some("at".into()), ..declaring("n", "integer") };
    assert_mentions(&Bench::new().refusal_with("t.parquet", &parquet, &request), &["t.parquet, row 2", "many"]);
    let bench = loaded_with("t.parquet", &parquet, &Request { max_rejects: 1, ..request });
    assert_eq!(bench.rows(), ["2023-11-14T22:13:20|12"]);
    assert_eq!(bench.rejects(), [r#"2|{"at":1700000001,"n":"many"}"#]);
}

#[test]
fn parquet_types_that_arrow_lacks_are_understood() {
    use parquet::data_type::{ByteArrayType, FixedLenByteArrayType, Int96, Int96Type};
    let schema =
        "message m { required fixed_len_byte_array(16) id (UUID); required binary doc (JSON); required int96 until; }";
    let schema = Arc::new(parquet::schema::parser::parse_message_type(schema).unwrap());
    let mut file = parquet::file::writer::SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    for index in 0..3 {
        let mut column = group.next_column().unwrap().unwrap();
        match index {
            0 => column.typed::<FixedLenByteArrayType>().write_batch(&[vec![0xab; 16].into()], None, None),
            1 => column.typed::<ByteArrayType>().write_batch(&["[1]".into()], None, None),
            _ => column.typed::<Int96Type>().write_batch(&[Int96::from(vec![0, 0, 5_373_484])], None, None),
        }
        .unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    let bench = loaded("t.parquet", file.into_inner().unwrap());
    assert_eq!(bench.columns(), "id text, doc json, until timestamp");
    assert_eq!(bench.rows(), ["abababab-abab-abab-abab-abababababab|[1]|9999-12-31T00:00:00"]);
}

#[test]
fn a_damaged_file_never_panics() {
    let table = table(vec![
        ("n", Arc::new(Int64Array::from_iter_values(0..40))),
        (
            "s",
            Arc::new(StringArray::from_iter(
                (0..40).map(|n| (n % 3 > 0).then(|| format!("a long enough text {}", n % 7))),
            )),
        ),
    ]);
    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for file in files(&table, 25) {
        for _ in 0..100 {
            let (bench, mut file) = (Bench { runner: Runner::new(1), ..Bench::new() }, file.clone());
            let at = random.usize(8..file.len());
            file[at] ^= 1 << random.u8(..8);
            refused += usize::from(bench.run(&[bench.file("data", file)], &Request::default()).is_err());
        }
    }
    assert!(refused > 30);
}

#[test]
fn a_cut_file_is_refused() {
    let numbers = table(vec![("n", Arc::new(Int64Array::from_iter_values(0..100)))]);
    for file in files(&numbers, 100) {
        assert_mentions(&Bench::new().refusal("data", &file[..file.len() - 20]), &["data: it is not valid"]);
    }
}
