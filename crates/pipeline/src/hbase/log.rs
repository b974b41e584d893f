//! The log file.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use chrono::{SecondsFormat, Utc};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Level {
    Off,
    Error,
    Warning,
    Info,
    Debug,
}

impl Level {
    pub fn named(name: &str) -> Option<Self> {
        let levels = [Self::Off, Self::Error, Self::Warning, Self::Info, Self::Debug];
        let name = if name.eq_ignore_ascii_case("warn") { "warning" } else { name };
        levels.into_iter().find(|level| format!("{level:?}").eq_ignore_ascii_case(name))
    }
}

pub(super) struct Log {
    pub path: PathBuf,
    file: File,
    level: Level,
}

impl Log {
    pub fn open(folder: &Path, level: Level) -> io::Result<Self> {
        std::fs::create_dir_all(folder)?;
        let path = folder.join("backfill.log");
        Ok(Self { file: File::options().create(true).append(true).open(&path)?, path, level })
    }

    /// A full disk is no reason to stop the work.
    pub fn write(&self, level: Level, text: &str) {
        if level <= self.level {
            let (now, name) =
                (Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true), format!("{level:?}").to_uppercase());
            _ = (&self.file).write_all(format!("{now} {name} {}\n", text.replace(char::is_control, " ")).as_bytes());
        }
    }
}
