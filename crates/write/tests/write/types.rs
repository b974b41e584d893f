//! Types follow from all values, and no value is lost by one.

use shardmill_formats::{DateOrder, DecimalMark};
use shardmill_write::Request;

use crate::support::*;

/// The type and the values that a column of these cells gets, in a file with this delimiter.
fn column_with(delimiter: char, cells: &[&str], request: &Request) -> (String, String, String) {
    let rows: String = cells.iter().map(|cell| format!("a{delimiter}\"{cell}\"\n")).collect();
    let bench = Bench::new();
    let summary = bench.load_with("t.csv", format!("k{delimiter}v\n{rows}"), request);
    let values: Vec<_> = bench.cells().into_iter().map(|mut row| row.remove(1)).collect();
    (summary.columns[1].column_type.to_string(), values.join(" "), notes(&summary))
}

#[track_caller]
fn assert_column(delimiter: char, cells: &[&str], request: &Request, column_type: &str, values: &str) {
    let (found_type, found, _) = column_with(delimiter, cells, request);
    assert_eq!((&*found_type, &*found), (column_type, values), "{cells:?}");
}

#[test]
fn columns_are_typed_where_every_value_fits() {
    for (cells, column_type, values) in [
        (&["0", "-12", "9223372036854775807", ""][..], "integer", "0 -12 9223372036854775807 ∅"),
        (&["1", "0.5", "-.25", "1e3", "2.5E-3", "−4"], "float", "1.0 0.5 -0.25 1000.0 0.0025 -4.0"),
        (&["1.5", "NaN", "-inf", "-0"], "float", "1.5 NaN -inf -0.0"),
        (&["true", "FALSE", "True"], "boolean", "true false true"),
        (
            &["2024-02-29", "1931/2/9", "31.01.2024", "5 Mar 2020", "March 5, 2020"],
            "date",
            "2024-02-29 1931-02-09 2024-01-31 2020-03-05 2020-03-05",
        ),
        (
            &["2024-01-01", "2024-10-27T02:30:00+02:00", "2024-01-01 9:05 PM"],
            "timestamp",
            "2024-01-01T00:00:00 2024-10-27T00:30:00 2024-01-01T21:05:00",
        ),
        (
            &["2023-11-16 18:15:46.6805900", "Wed, 21 Oct 2015 07:28:00 GMT"],
            "timestamp",
            "2023-11-16T18:15:46.680590 2015-10-21T07:28:00",
        ),
        (&["2024-01-01T00:00:00.123456789Z"], "timestamp(9)", "2024-01-01T00:00:00.123456789"),
        (&["03/04/2024", "13/04/2024"], "date", "2024-04-03 2024-04-13"),
        (&["03/04/2024", "4/13/2024"], "date", "2024-03-04 2024-04-13"),
        (&["1,234", "1,234,567", "5"], "integer", "1234 1234567 5"),
        (&["1,234", "1,234.5"], "float", "1234.0 1234.5"),
        (&["1\u{a0}234", "12"], "integer", "1234 12"),
        (&["1700000000"], "integer", "1700000000"),
    ] {
        assert_column(',', cells, &Request::default(), column_type, values);
    }
    assert_column(';', &["1.234", "1.234,5", "-0,25", "7"], &Request::default(), "float", "1234.0 1234.5 -0.25 7.0");
    assert_column(';', &["1.234", "2.5"], &Request::default(), "float", "1.234 2.5");
}

#[test]
fn a_value_that_a_type_would_change_keeps_its_column_text() {
    for cells in [
        &["1", "007"][..],
        &["1", "89440000000000000001"],
        &["1.5", "31E4402"],
        &["1.5", "31E4"],
        &["1.5", "1e-400"],
        &["9007199254740993", "0.5"],
        &["0.5", "9007199254740993"],
        &["1.500", "9007199254740993"],
        &["9007199254740993", "1.500"],
        &["2023-02-28", "2023-02-30"],
        &["0001-01-01", "2024-01-01T00:00:00.123456789"],
        &["2016-12-31T23:59:60Z"],
        &["1", "NA"],
        &["+4930123456"],
        &["192.168.100.200"],
        &["true", "1"],
        &["13/04/2024", "04/13/2024"],
        &["1,5", "2.5"],
    ] {
        for delimiter in [',', ';'] {
            assert_column(delimiter, cells, &Request::default(), "text", &cells.join(" "));
        }
    }
}

#[test]
fn an_ambiguous_column_stays_text_and_a_note_names_the_flag() {
    let point = reading(|options| options.decimal_mark = Some(DecimalMark::Point));
    let comma = reading(|options| options.decimal_mark = Some(DecimalMark::Comma));
    let day_first = reading(|options| options.date_order = Some(DateOrder::DayFirst));
    let month_first = reading(|options| options.date_order = Some(DateOrder::MonthFirst));
    for (delimiter, cell, flag, request, resolved) in [
        (',', "1,234", "--decimal-mark", &point, "1234"),
        (';', "1,234", "--decimal-mark", &comma, "1.234"),
        (';', "1.234", "--decimal-mark", &comma, "1234"),
        (';', "1.234", "--decimal-mark", &point, "1.234"),
        (',', "3,10", "--decimal-mark", &comma, "3.1"),
        (',', "03/04/2024", "--date-order", &day_first, "2024-04-03"),
        (',', "03/04/2024", "--date-order", &month_first, "2024-03-04"),
        (',', "3/4/99", "--date-order", &month_first, "1999-03-04"),
    ] {
        let (column_type, values, notes) = column_with(delimiter, &[cell], &Request::default());
        assert_eq!((&*column_type, &*values), ("text", cell));
        assert_mentions(&notes, &["line 2", cell, flag]);
        assert_eq!(column_with(delimiter, &[cell], request).1, resolved);
    }
    assert_mentions(
        &Bench::new().refusal_with("t.csv", "k,v\na,03/04/2024\n", &timed("v")),
        &["line 2", "--date-order"],
    );
}

#[test]
fn a_late_value_decides_the_type_of_all_rows_before_it() {
    const ROWS: usize = 40_000;
    for (usual, last, column_type, first_value) in [
        ("17", "K17", "text", "17"),
        ("1.50", "n/a", "text", "1.50"),
        ("17", "2.75", "float", "17.0"),
        ("03/04/2024", "03/24/2024", "date", "2024-03-04"),
        ("1.234", "1,5", "float", "1234.0"),
        ("", "5", "integer", NULL),
    ] {
        let bench = Bench::new();
        let summary = bench.load("t.csv", format!("k;v\n{}b;{last}\n", format!("a;{usual}\n").repeat(ROWS)));
        assert_eq!(bench.columns(), format!("k text, v {column_type}"));
        assert_eq!(bench.rows()[..ROWS], vec![format!("a|{first_value}"); ROWS]);
        assert_eq!(summary.rows, ROWS as u64 + 1);
        if column_type == "text" {
            assert_mentions(&notes(&summary), &["line 40002", last, "--type"]);
        }
        // No file of a task that ran twice is left.
        let shards = bench.dataset.head().unwrap().unwrap().info().totals.shards as usize;
        assert!(shards > 1 && bench.stored_files() <= shards + 3);
    }
}

#[test]
fn a_declared_type_takes_what_can_only_mean_that() {
    for (cells, column_type, values) in [
        (&["007", "+5", "12.0", "1e3"][..], "integer", "7 5 12 1000"),
        (&["12", "0.10", "-3.5"], "decimal(6,2)", "12.00 0.10 -3.50"),
        (&["yes", "0"], "boolean", "true false"),
        (&["12", "1.50"], "text", "12 1.50"),
        (&["20240131"], "date", "2024-01-31"),
        (&["aGk="], "binary", "6869"),
        (&["[1, 2]", "[]"], "integer[]", "[1, 2] []"),
        (&["[1, {}]", "3"], "json", "[1, {}] 3"),
    ] {
        assert_column(',', cells, &declaring("v", column_type), column_type, values);
    }
    for (cell, column_type) in [
        ("1.5", "integer"),
        ("1.500", "integer"),
        ("1.005", "decimal(6,2)"),
        ("12345", "decimal(6,2)"),
        ("{", "json"),
        ("3", "text[]"),
    ] {
        let message = Bench::new().refusal_with("t.csv", format!("k,v\na,\nb,{cell}\n"), &declaring("v", column_type));
        assert_mentions(&message, &["t.csv, line 3", cell, column_type, "--max-rejects"]);
    }
}

#[test]
fn the_time_column_takes_epoch_numbers_in_any_unit() {
    let cells = ["1700000000", "1700000000123", "1700000000123456", "1700000000.5", "807256800", "20240131120000"];
    let times = "2023-11-14T22:13:20 2023-11-14T22:13:20.123 2023-11-14T22:13:20.123456 2023-11-14T22:13:20.500 \
                 1995-08-01T06:00:00 2024-01-31T12:00:00";
    assert_column(',', &cells, &timed("v"), "timestamp", times);
    assert_mentions(
        &Bench::new().refusal_with("t.csv", "k,v\na,soon\n", &timed("v")),
        &["line 2", "soon", "time column"],
    );
}

#[test]
fn a_zone_applies_only_to_times_that_name_none() {
    let berlin = reading(|options| options.timezone = Some("Europe/Berlin".parse().unwrap()));
    let cells = ["2024-01-01", "2024-07-01 12:00:00", "2024-07-01T12:00:00Z"];
    assert_column(',', &cells, &berlin, "timestamp", "2023-12-31T23:00:00 2024-07-01T10:00:00 2024-07-01T12:00:00");
}

#[test]
fn null_words_are_null_only_when_named() {
    assert_column(',', &["1", "NA"], &reading(|options| options.nulls = vec!["NA".into()]), "integer", "1 ∅");
    assert_mentions(&column_with(',', &["NA", "1", "2"], &Request::default()).2, &["line 2", "--null 'NA'"]);
}

#[test]
fn a_note_explains_what_may_surprise() {
    assert_mentions(
        &column_with(',', &["$1,200.50", "-$3"], &Request::default()).2,
        &["line 2", "$1,200.50", "--transform"],
    );
    assert_mentions(&column_with(',', &["45355", "45376"], &timed("v")).2, &["1970", "spreadsheet"]);
    assert_mentions(&notes(&Bench::new().load("t.jsonl", r#"{"n":"1.5"}"#)), &["JSON strings", "--type 'n=float'"]);
    assert_eq!(column_with(',', &["Ann", "Bo", "R2D2", "7"], &Request::default()).2, "");
}

#[test]
fn a_flag_that_names_no_column_suggests_one() {
    for (name, content) in [("t.csv", "price\n1\n"), ("t.jsonl", "{\"price\":1}\n")] {
        assert_mentions(
            &Bench::new().refusal_with(name, content, &declaring("Prise", "float")),
            &["--type", "did you mean \"price\""],
        );
    }
}

#[test]
fn a_column_with_a_word_index_is_text() {
    let bench = loaded_with(
        "t.jsonl",
        "{\"code\":12,\"tags\":[\"a b\"]}\n",
        &Request { text: vec!["code".into(), "tags".into()], ..Request::default() },
    );
    assert_eq!(bench.columns(), "code text, tags text[]");
    assert!(bench.dataset.head().unwrap().unwrap().columns().iter().all(|column| column.token_index));
}
