//! A job's figures in the Prometheus text format.

use super::JobRecord;

pub(super) fn render(job: &JobRecord, is_running: bool) -> String {
    let counts = job.counts;
    let gauges = [
        ("running", "1 while the job runs", f64::from(u8::from(is_running))),
        ("start_time_seconds", "When it began", job.started.timestamp() as f64),
        ("update_time_seconds", "When these figures were taken", job.updated.timestamp() as f64),
        ("shards", "Shards of its present step", counts.shards as f64),
        ("shards_done", "Shards finished", counts.shards_done as f64),
        ("rows_done", "Rows finished", counts.rows_done as f64),
        ("rows_pending", "Rows still to do", counts.rows_pending as f64),
        ("rows_failed", "Rows that failed", counts.rows_failed as f64),
        ("rows_per_second", "Rows finished each second, lately", job.rows_per_second),
        ("bytes", "Bytes to read in its present step", job.bytes as f64),
        ("bytes_done", "Bytes read", job.bytes_done as f64),
        ("bytes_per_second", "Bytes read each second, lately", job.bytes_per_second),
        (
            "seconds_left",
            "Estimated time left in its present step",
            job.seconds_left.map_or(f64::NAN, |left| left as f64),
        ),
    ];
    // Neither a dataset's name nor a command's can hold a character that needs escaping.
    let labels = format!("dataset=\"{}\",command=\"{}\"", job.dataset, job.command);
    let gauge = |(name, help, value): (&str, &str, f64)| {
        let name = format!("shardmill_job_{name}");
        format!("# HELP {name} {help}.\n# TYPE {name} gauge\n{name}{{{labels}}} {value}\n")
    };
    gauges.map(gauge).concat()
}
