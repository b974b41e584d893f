//! Any bytes as a delimited file. Where quotes are off, every line must be accounted for.
#![no_main]

use shardmill_formats::{Format, Inference, ReadOptions, TotalsRow};
use shardmill_fuzz::{options, read};

libfuzzer_sys::fuzz_target!(|content: &[u8]| {
    read(content, options(Format::Csv), Inference::default());
    let plain =
        ReadOptions { no_quotes: true, header: Some(false), totals_row: Some(TotalsRow::Keep), ..options(Format::Tsv) };
    if content.starts_with(b"a")
        && !content.contains(&b'\r')
        && let Some((_, report)) = read(content, plain, Inference::default())
    {
        let lines = content.split_inclusive(|&byte| byte == b'\n').count() as u64;
        assert_eq!(report.tally.rows + report.tally.blank_lines + report.tally.bad_records.len() as u64, lines);
    }
});
