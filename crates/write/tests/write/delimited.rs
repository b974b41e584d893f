//! Delimited files as people save them.

use shardmill_formats::{MAX_RECORD_BYTES, TotalsRow};
use shardmill_write::Request;

use crate::support::*;

const CLEAN: &str = "id,name,price\n1,Zoë,1.5\n2,Bo,\n3,Cy,7\n";

#[test]
fn every_ordinary_variant_gives_the_clean_result() {
    let clean = loaded("t.csv", CLEAN);
    assert_eq!(clean.columns(), "id integer, name text, price float");
    assert_eq!(clean.rows(), ["1|Zoë|1.5", "2|Bo|∅", "3|Cy|7.0"]);
    let utf16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    let variants = [
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "|"),
        CLEAN.replace(',', " , "),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replacen('\n', "\r\n", 2),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace('\n', "\n\n  \n,,\n"),
        CLEAN.replace("Bo", "\u{a0}Bo\u{a0}"),
        CLEAN.trim_end().into(),
        format!("\"{}\"\n", CLEAN.trim_end().replace(',', "\", \"").replace('\n', "\"\r\n\"")),
        format!("\u{feff}\"id\"{}", &CLEAN[2..]),
        format!("sep=;\r\n{}", CLEAN.replace(',', ";")),
        format!("Price list\n\n{CLEAN}"),
        format!("Price list,,\n{CLEAN}"),
        format!("Exported by,Sam\nOn,2024-01-31\n\n{CLEAN}"),
        format!("# made by a tool, version 2\n{CLEAN}"),
    ];
    for variant in variants.into_iter().map(String::into_bytes).chain([utf16(CLEAN)]) {
        for name in ["t.CSV", "t"] {
            let bench = loaded(name, &variant);
            assert_eq!((bench.columns(), bench.rows()), (clean.columns(), clean.rows()), "{}", variant.escape_ascii());
        }
    }
}

#[test]
fn quotes_enclose_a_cell_or_are_ordinary_characters() {
    let bench = loaded("t.csv", "a,b\n\"x,\ny\",\" \"\"q\"\" \"\n3\" pipe,\"Weird Al\" sings\n\"\",\"r\r\ns\"\n");
    assert_eq!(bench.rows(), ["x,\ny| \"q\" ", "3\" pipe|\"Weird Al\" sings", "∅|r\r\ns"]);
    let bench = loaded("t.tsv", "a\tb\n1\t\"open\n2\tsay \"hi\" now\n3\t\"whole\"\n");
    assert_eq!(bench.rows(), ["1|\"open", "2|say \"hi\" now", "3|\"whole\""]);
    assert_eq!(loaded("t.tsv", "a\tb\n1\t\"two\nlines\"\n").rows(), ["1|two\nlines"]);
}

#[test]
fn what_is_wrong_or_ambiguous_is_named_with_its_line_and_flag() {
    for (name, content, words) in [
        ("t.csv", &b"a,b\n1,2\n3\n"[..], &["t.csv, line 3", "--pad-short-rows", "--max-rejects"][..]),
        ("t.csv", b"a,b\n\"x\ny\",2\n3,4,5\n", &["line 4", "3 cells"]),
        ("t.csv", b"a,b\n1,2,3\n4,5,6\n", &["line 2", "3 cells"]),
        ("t.csv", b"a,b\n1,\"open\n2,x\n", &["line 2", "never closed", "--no-quotes"]),
        ("t.csv", b"a,b\n1,\"open\n2,\"x\"\n", &["line 2", "never closed"]),
        ("t.tsv", b"a\tb\n1\t\"open\n2\t12\"\n", &["line 2", "--no-quotes"]),
        ("t.csv", b"a,b\n1,2\na,b\n3,4\n", &["line 3", "repeats the header"]),
        ("t.csv", b"a,b\nx,2\ny,3\nTotal,5\n\n", &["line 4", "--totals-row"]),
        ("t.csv", b"1,Ann,2.5\n2,Bob,3.5\n", &["--no-header", "--header"]),
        ("t.csv", b"0,1\n1,2\n", &["--no-header"]),
        ("t.csv", b"Ann,1990,2020\nBob,1985,2021\n", &["--no-header"]),
        ("t.tsv", b"id\ttags\n1\ta,b,c\n2\td,e,f\n3\tg,h,i\n4\n", &["line 5", "| 4"]),
        ("t.csv", b"a,b\n1,x\n2,Zo\xeb\n", &["line 3", "--encoding"]),
        ("t.csv", b"a,\xe4\n1,x\n", &["header", "--encoding"]),
        ("t.csv", b"a\0,\0b\0\n\0", &["--encoding"]),
        ("t.csv", b"name\nSmith, J\nDoe, A\n", &["line 2", "2 cells"]),
        ("t.csv", b"PK\x03\x04....", &["workbook"]),
        ("t.csv", b"", &["t.csv is empty"]),
    ] {
        assert_mentions(&Bench::new().refusal(name, content), words);
    }
}

#[test]
fn each_flag_settles_its_doubt() {
    let totals = "a,b\nx,2\nTotal,2\n";
    for (content, request, rows) in [
        (&b"a,b\n1\n2,3\n"[..], reading(|options| options.pad_short_rows = true), &["1|∅", "2|3"][..]),
        (b"a,b\n1,\"x\n2,y\"\n", reading(|options| options.no_quotes = true), &["1|\"x", "2|y\""]),
        (totals.as_bytes(), reading(|options| options.totals_row = Some(TotalsRow::Skip)), &["x|2"]),
        (totals.as_bytes(), reading(|options| options.totals_row = Some(TotalsRow::Keep)), &["x|2", "Total|2"]),
        (b"1,Ann\n2,Bob\n", reading(|options| options.header = Some(false)), &["1|Ann", "2|Bob"]),
        (b"1,Ann\n2,Bob\n", reading(|options| options.header = Some(true)), &["2|Bob"]),
        (b"x,y\na,b\nc,d\n", reading(|options| options.skip_lines = Some(1)), &["c|d"]),
        (b"a:b\n1:2,3\n", reading(|options| options.delimiter = Some(b':')), &["1|2.3"]),
        (b"a\nZo\xeb \x80\n", reading(|options| options.encoding = Some("windows-1252".into())), &["Zoë €"]),
    ] {
        assert_eq!(loaded_with("t.csv", content, &request).rows(), rows);
    }
}

#[test]
fn bytes_that_the_named_encoding_lacks_are_not_replaced() {
    let request = reading(|options| options.encoding = Some("shift_jis".into()));
    assert_mentions(&Bench::new().refusal_with("t.csv", b"a\n\x93\xfa\n\x93\n", &request), &["line 3", "--encoding"]);
}

#[test]
fn names_stay_as_written_and_are_made_unique() {
    let bench = loaded("t.csv", ",Unit Count ,a,a,a_2\n0,1,2,3,4\n");
    assert_eq!(bench.columns(), "column_1 integer, Unit Count integer, a integer, a_3 integer, a_2 integer");
    assert_eq!(loaded("t.csv", "land,2023,2024\nNO,1,2\n").columns(), "land text, 2023 integer, 2024 integer");
    assert_eq!(loaded("t.csv", "# a,b\nx,y\nz,w\n").rows(), ["x|y", "z|w"]);
    let bench = loaded("t.csv", "a,b\n");
    assert_eq!((&*bench.columns(), bench.rows().len()), ("a text, b text", 0));
}

#[test]
fn bad_rows_are_kept_whole_and_affect_no_type() {
    let content = "id,n\n1,5\n2\nx,y\n4,6,7\n5,8\n";
    let request = Request { max_rejects: 3, ..declaring("id", "integer") };
    let bench = Bench::new();
    assert_mentions(
        &bench.refusal_with("t.csv", content, &Request { max_rejects: 2, ..request.clone() }),
        &["line 3", "more than 2"],
    );
    let summary = bench.load_with("t.csv", content, &request);
    assert_eq!((summary.rows_read, summary.rows_stored, summary.rows_rejected), (5, 2, 3));
    assert_eq!(bench.columns(), "id integer, n integer");
    assert_eq!(bench.rows(), ["1|5", "5|8"]);
    assert_eq!(bench.rejects(), ["3|2", "4|x,y", "5|4,6,7"]);
}

#[test]
fn cells_that_look_like_rows_do_not_mislead_a_parallel_read() {
    let fake_rows = "9,fake,9\n".repeat(9000);
    let content: String = (0..8).map(|id| format!("{id},\"{fake_rows}\",x\n")).collect();
    let bench = loaded("t.csv", format!("id,note,mark\n{content}"));
    assert!(bench.rows() == (0..8).map(|id| format!("{id}|{fake_rows}|x")).collect::<Vec<_>>());
}

#[test]
fn more_rows_than_a_shard_holds_are_all_stored() {
    let mut bench = Bench::new();
    bench.runner = shardmill_write::Runner::new(1);
    let summary = bench.load("t.csv.gz", gzip(format!("a,b\n{}", "1,\n2,3\n".repeat(530_000))));
    let head = bench.dataset.head().unwrap().unwrap();
    let values = |name| {
        head.column_summaries().unwrap()[&head.column(name).unwrap().id].iter().map(|layer| layer.values).sum::<u32>()
    };
    assert_eq!((summary.rows, head.info().totals.shards, values("a"), values("b")), (1_060_000, 2, 1_060_000, 530_000));
}

#[test]
fn limits_are_refused_by_name() {
    let wide = (0..10_001).map(|column| format!("c{column}")).collect::<Vec<_>>().join(",");
    assert_mentions(&Bench::new().refusal("t.csv", format!("{wide}\n")), &["10000 columns"]);
    let mut bench = Bench::new();
    bench.runner = shardmill_write::Runner::new(1);
    let long = format!("{{\"a\":1}}\n{{\"a\":\"{}\"}}\n", "x".repeat(MAX_RECORD_BYTES));
    assert_mentions(&bench.refusal("t.jsonl", long), &["line 2", "64 MiB"]);
}
