//! A later load may add columns and widen types, but changes no stored value.

use shardmill_write::{Mode, Request};

use crate::support::*;

#[test]
fn columns_are_added_and_types_widen() {
    let bench = loaded("a.csv", "n,day,code,later\n1,2024-01-31,x,\n");
    bench.load("b.csv", "code,day,n,later,new\n1.50,2024-02-01 10:00,2.5,7,true\n");
    assert_eq!(bench.columns(), "n float, day timestamp, code text, later integer, new boolean");
    assert_eq!(bench.rows(), ["1.0|2024-01-31T00:00:00|x|∅|∅", "2.5|2024-02-01T10:00:00|1.50|7|true"]);
}

#[test]
fn any_other_misfit_is_a_bad_row() {
    for (first, later) in
        [("1", "abc"), ("1", "007"), ("9007199254740993", "0.5"), ("0.5", "9007199254740993"), ("2024-01-31", "42")]
    {
        let bench = loaded("a.csv", format!("k,v\na,{first}\n"));
        let (columns, content) = (bench.columns(), format!("k,v\nb,{first}\nc,{later}\n"));
        assert_mentions(&bench.refusal("b.csv", &content), &["b.csv, line 3", "\"v\"", later]);
        bench.load_with("b.csv", &content, &tolerating(1));
        assert_eq!((bench.columns(), bench.rejects()), (columns, vec![format!("3|c,{later}")]));
        assert_eq!(bench.rows(), [format!("a|{first}"), format!("b|{first}")]);
    }
}

#[test]
fn the_time_column_is_remembered() {
    let bench = loaded_with("a.csv", "at,n\n1700000000,1\n", &timed("at"));
    bench.load("b.csv", "at,n\n1700000060,2\n");
    assert_eq!(bench.rows(), ["2023-11-14T22:13:20|1", "2023-11-14T22:14:20|2"]);
    assert_mentions(&bench.refusal_with("c.csv", "at,n\n1700000120,3\n", &timed("n")), &["time column is \"at\""]);
    assert_mentions(
        &bench.refusal_with("c.csv", "at,n\n1700000120,3\n", &declaring("n", "text")),
        &["\"n\"", "integer", "--replace"],
    );
}

#[test]
fn replace_starts_over() {
    let bench = loaded("a.csv", "n,old\n1,x\n");
    let replace = Request { mode: Mode::Replace, ..Request::default() };
    assert_mentions(&bench.refusal_with("failed-export.csv", "", &replace), &["empty"]);
    assert_eq!(bench.load_with("b.csv", "n\nabc\n", &replace).rows_removed, 1);
    assert_eq!((&*bench.columns(), bench.rows()), ("n text", vec!["abc".to_owned()]));
    bench.load("a.csv", "n,old\n1,x\n");
    assert_eq!(bench.rows(), ["abc|∅", "1|x"]);
}

#[test]
fn replace_skips_nothing_and_keeps_the_roles_of_columns() {
    let bench = loaded_with("a.csv", "at,note\n1700000000,1\n", &Request { text: vec!["note".into()], ..timed("at") });
    let twins = ["a.csv", "b.csv"].map(|name| bench.file(name, "at,note\n1700000000,1\n"));
    let summary = bench.run(&twins, &Request { mode: Mode::Replace, ..Request::default() }).unwrap();
    let head = bench.dataset.head().unwrap().unwrap();
    assert_eq!((&*bench.columns(), summary.rows, &*notes(&summary)), ("at timestamp, note text", 2, ""));
    assert!(head.time_column().is_some() && head.column("note").unwrap().token_index);
    bench.load_with("a.csv", "at\n5\n", &Request { mode: Mode::Replace, ..declaring("at", "integer") });
    assert_eq!(bench.columns(), "at integer");
}

#[test]
fn loads_at_once_all_land_and_the_same_content_only_once() {
    let bench = Bench::new();
    let files: Vec<_> =
        (0..8).map(|index| bench.file(&format!("{index}.csv"), format!("n,c{0}\n{0},x\n", index % 4))).collect();
    std::thread::scope(|scope| {
        for file in files.chunks(1) {
            scope.spawn(|| bench.run(file, &Request::default()).unwrap());
        }
    });
    let mut numbers: Vec<_> = bench.cells().into_iter().map(|mut row| row.remove(0)).collect();
    numbers.sort();
    assert_eq!(numbers, ["0", "1", "2", "3"]);
}
