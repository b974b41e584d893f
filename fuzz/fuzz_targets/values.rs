//! Any bytes as the cells of one column, under each declared type and under none.
#![no_main]

use shardmill_formats::{Constraint, Format, Inference, ReadOptions, Rule};
use shardmill_fuzz::{options, read};

const TYPES: [&str; 9] =
    ["integer", "float", "decimal(9,2)", "date", "timestamp", "timestamp(9)", "binary", "json", "float[]"];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, cells)) = input.split_first() else { return };
    let constraint = match TYPES.get(usize::from(choice & 15)).map(|name| name.parse().unwrap()) {
        Some(column_type) if choice & 16 == 0 => Constraint::Declared(column_type),
        Some(column_type) => Constraint::Stored(column_type),
        None => Constraint::None,
    };
    let mut known = Inference::default();
    known.set_rule("v", Rule { constraint, is_time: choice & 47 == 47 });
    let timezone = (choice & 64 != 0).then(|| "America/Sao_Paulo".parse().unwrap());
    let options = ReadOptions { delimiter: Some(b';'), skip_lines: Some(0), timezone, ..options(Format::Csv) };
    read(&[b"v\n", cells].concat(), options, known);
});
