//! Any bytes as JSON. Of a single line, the grammar must accept what serde_json accepts.
#![no_main]

use shardmill_formats::{Format, Inference, JsonFault, Reason};
use shardmill_fuzz::{options, read};

libfuzzer_sys::fuzz_target!(|content: &[u8]| {
    let Some((_, report)) = read(content, options(Format::Json), Inference::default()) else { return };
    if !content.starts_with(b"{") || content.iter().any(|byte| b"\r\nNI".contains(byte)) {
        return;
    }
    match (
        serde_json::from_slice::<serde_json::Value>(content),
        report.tally.bad_records.first().map(|bad| &bad.reason),
    ) {
        (Ok(_), None | Some(Reason::RepeatedKey(_))) => {}
        (Ok(_), Some(reason)) => assert_eq!(*reason, Reason::Json(JsonFault::TooDeep)),
        // Its limits on size and depth are its own.
        (Err(error), None) => {
            assert!(["out of range", "recursion"].iter().any(|limit| error.to_string().contains(limit)))
        }
        (Err(_), Some(_)) => {}
    }
});
