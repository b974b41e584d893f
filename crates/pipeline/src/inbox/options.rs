//! How an inbox is laid out and when its files are taken.

use std::time::Duration;

use shardmill_formats::parse_duration;

#[derive(clap::Args, Clone, Default)]
pub struct InboxOptions {
    /// Take a file once it has not changed for this long [default: 3s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with = "ready")]
    pub quiet: Option<Duration>,

    /// Take only what a marker releases: FILE.ready one file, and _READY all before it as one version
    #[arg(long)]
    pub ready: bool,

    /// In a dataset without a key, what to do with other content under a name that has been loaded [default: set-aside]
    #[arg(long, value_name = "WAY", value_enum)]
    pub resent: Option<Resent>,

    /// How long before its file is written a baseline's export begins; updates since then are kept [default: 0s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub baseline_lag: Option<Duration>,

    /// Where files arrive, in a folder for each dataset [default: INBOX/incoming]
    #[arg(long, value_name = "FOLDER|URL")]
    pub incoming: Option<String>,

    /// Where applied files go [default: INBOX/done]
    #[arg(long, value_name = "FOLDER|URL")]
    pub done: Option<String>,

    /// Where refused files go, each beside a report [default: INBOX/failed]
    #[arg(long, value_name = "FOLDER|URL")]
    pub failed: Option<String>,

    /// Where each run leaves its log [default: INBOX/logs]
    #[arg(long, value_name = "FOLDER|URL")]
    pub logs: Option<String>,

    /// Remove logs older than this [default: 30d]
    #[arg(long, value_name = "AGE", value_parser = parse_duration)]
    pub keep_logs: Option<Duration>,

    /// Remove applied files this long after they were applied [default: never]
    #[arg(long, value_name = "AGE", value_parser = parse_duration)]
    pub keep_done: Option<Duration>,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
pub enum Resent {
    /// Move it to the failed files, with the reason
    SetAside,
    /// Load it instead of the earlier file's rows
    Replace,
    /// Load it as well
    Append,
}

impl InboxOptions {
    pub fn quiet(&self) -> Duration {
        self.quiet.unwrap_or(Duration::from_secs(3))
    }

    /// These, and those of `others` that are not set here.
    pub fn or(self, others: Self) -> Self {
        Self {
            quiet: self.quiet.or(others.quiet),
            ready: self.ready || others.ready,
            resent: self.resent.or(others.resent),
            baseline_lag: self.baseline_lag.or(others.baseline_lag),
            incoming: self.incoming.or(others.incoming),
            done: self.done.or(others.done),
            failed: self.failed.or(others.failed),
            logs: self.logs.or(others.logs),
            keep_logs: self.keep_logs.or(others.keep_logs),
            keep_done: self.keep_done.or(others.keep_done),
        }
    }
}
