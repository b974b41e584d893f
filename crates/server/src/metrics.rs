//! Counters, and their Prometheus text.

use std::fmt::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const BUCKET_MICROS: [u64; 8] = [100, 500, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, u64::MAX];
const OUTCOMES: [&str; 5] = ["ok", "invalid", "denied", "shed", "failed"];

/// The requests of one protocol.
#[derive(Default)]
pub struct Traffic {
    outcomes: [AtomicU64; OUTCOMES.len()],
    buckets: [AtomicU64; BUCKET_MICROS.len()],
    micros: AtomicU64,
}

impl Traffic {
    /// `status` is HTTP's, for either protocol.
    pub fn record(&self, status: u16, took: Duration) {
        let outcome = match status {
            ..400 => 0,
            401 | 403 => 2,
            429 => 3,
            400..500 => 1,
            _ => 4,
        };
        let micros = took.as_micros() as u64;
        self.outcomes[outcome].fetch_add(1, Relaxed);
        self.buckets[BUCKET_MICROS.partition_point(|&bound| bound < micros)].fetch_add(1, Relaxed);
        self.micros.fetch_add(micros, Relaxed);
    }
}

#[derive(Default)]
pub struct Page(pub String);

impl Page {
    pub fn family(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.0, "# HELP shardmill_{name} {help}\n# TYPE shardmill_{name} {kind}");
    }

    pub fn sample(&mut self, series: impl std::fmt::Display, value: impl std::fmt::Display) {
        let _ = writeln!(self.0, "shardmill_{series} {value}");
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: usize) {
        self.family(name, "gauge", help);
        self.sample(name, value);
    }

    pub fn traffic(&mut self, protocols: &[(&str, &Traffic)]) {
        self.family("requests_total", "counter", "Requests, by how they ended.");
        for (protocol, traffic) in protocols {
            for (outcome, count) in OUTCOMES.iter().zip(&traffic.outcomes) {
                self.sample(
                    format!(r#"requests_total{{protocol="{protocol}",outcome="{outcome}"}}"#),
                    count.load(Relaxed),
                );
            }
        }
        self.family("request_seconds", "histogram", "The time taken to answer; over HTTP, to begin the answer.");
        for (protocol, traffic) in protocols {
            let (label, mut count) = (format!(r#"protocol="{protocol}""#), 0);
            for (&micros, bucket) in BUCKET_MICROS.iter().zip(&traffic.buckets) {
                count += bucket.load(Relaxed);
                let bound = if micros == u64::MAX { "+Inf".to_owned() } else { (micros as f64 / 1e6).to_string() };
                self.sample(format!(r#"request_seconds_bucket{{{label},le="{bound}"}}"#), count);
            }
            self.sample(format!("request_seconds_sum{{{label}}}"), traffic.micros.load(Relaxed) as f64 / 1e6);
            self.sample(format!("request_seconds_count{{{label}}}"), count);
        }
    }
}
