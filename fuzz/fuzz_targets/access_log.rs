//! Any bytes as an access log, also as the rest of a line that begins well.
#![no_main]

use shardmill_formats::{Format, Inference};
use shardmill_fuzz::{options, read};

libfuzzer_sys::fuzz_target!(|content: &[u8]| {
    for start in [&b""[..], b"h - - [19/May/2015:00:05:11 +0000] \""] {
        read(&[start, content].concat(), options(Format::AccessLog), Inference::default());
    }
});
