//! What SET and SHOW work on. A value that would change the meaning of a statement is honoured or refused.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use shardmill_expr::resolve_session_zone;

use super::wire::Failure;

const MAX_VALUE_BYTES: usize = 256;

/// The versions that the last query read.
pub const VERSIONS: &str = "shardmill.versions";
pub const ISOLATION: &str = "transaction_isolation";
pub const DEFAULT_ISOLATION: &str = "default_transaction_isolation";
pub const ISOLATION_LEVELS: [&str; 4] = ["read uncommitted", "read committed", "repeatable read", "serializable"];
const MESSAGE_LEVELS: [&str; 9] =
    ["debug5", "debug4", "debug3", "debug2", "debug1", "log", "notice", "warning", "error"];
const BOOLEANS: [&str; 4] = ["on", "off", "true", "false"];

/// The values that SET accepts.
#[derive(Clone, Copy)]
enum Domain {
    /// The value never changes. These spellings, in lower case and without spaces, make no difference.
    Fixed(&'static [&'static str]),
    OneOf(&'static [&'static str]),
    Text,
    Timeout,
    TimeZone,
    SearchPath,
}
use Domain::{Fixed, OneOf};

/// Each setting's name, default and domain, and whether the protocol reports it.
const KNOWN: &[(&str, &str, Domain, bool)] = &[
    ("server_version", "16.0", Fixed(&[]), true),
    ("server_version_num", "160000", Fixed(&[]), false),
    ("server_encoding", "UTF8", Fixed(&[]), true),
    ("client_encoding", "UTF8", Fixed(&["utf8", "utf-8", "'utf-8'", "unicode"]), true),
    ("DateStyle", "ISO, MDY", Fixed(&["iso", "mdy", "iso,mdy", "iso,us"]), true),
    ("IntervalStyle", "postgres", Fixed(&["postgres"]), true),
    ("TimeZone", "UTC", Domain::TimeZone, true),
    ("integer_datetimes", "on", Fixed(&[]), true),
    ("standard_conforming_strings", "on", Fixed(&["on", "true"]), true),
    ("is_superuser", "off", Fixed(&[]), true),
    ("session_authorization", "", Fixed(&[]), true),
    ("application_name", "", Domain::Text, true),
    ("search_path", "public", Domain::SearchPath, false),
    ("statement_timeout", "0", Domain::Timeout, false),
    // No statement takes a lock.
    ("lock_timeout", "0", Domain::Timeout, false),
    ("idle_in_transaction_session_timeout", "0", Domain::Timeout, false),
    // Each of these selects the shortest exact form of a float.
    ("extra_float_digits", "1", OneOf(&["1", "2", "3"]), false),
    ("client_min_messages", "notice", OneOf(&MESSAGE_LEVELS), false),
    ("bytea_output", "hex", Fixed(&["hex"]), false),
    ("max_identifier_length", "63", Fixed(&[]), false),
    ("max_index_keys", "32", Fixed(&[]), false),
    ("default_table_access_method", "heap", Fixed(&[]), false),
    (ISOLATION, "read committed", OneOf(&ISOLATION_LEVELS), false),
    (DEFAULT_ISOLATION, "read committed", OneOf(&ISOLATION_LEVELS), false),
    // Drivers ask for read-write by default. Each write is refused regardless.
    ("transaction_read_only", "on", Fixed(&BOOLEANS), false),
    ("default_transaction_read_only", "on", Fixed(&BOOLEANS), false),
    (VERSIONS, "", Fixed(&[]), true),
];

/// Cheap to clone.
#[derive(Clone)]
pub struct Settings {
    values: Arc<Vec<String>>,
    /// What RESET restores: the defaults, or what the client gave at start-up.
    initial_values: Arc<Vec<String>>,
    /// `TimeZone`, as the engine names it.
    time_zone: Arc<str>,
}

impl Settings {
    pub fn new(user: &str, startup: &BTreeMap<String, String>) -> Result<Self, Failure> {
        let values = Arc::new(KNOWN.iter().map(|(_, value, ..)| (*value).to_owned()).collect());
        let mut settings = Self { initial_values: Arc::clone(&values), values, time_zone: "UTC".into() };
        settings.record("session_authorization", &user.replace('\0', " "));
        for (name, value) in parse_options(startup.get("options").map_or("", String::as_str))? {
            settings.set(&name, Some(&value))?;
        }
        // libpq derives the encoding from the locale, and goes by the one that the server reports.
        for (name, value) in startup.iter().filter(|(name, _)| find_index(name).is_ok() && *name != "client_encoding") {
            settings.set(name, Some(value))?;
        }
        settings.reset_isolation();
        settings.initial_values = settings.values.clone();
        Ok(settings)
    }

    pub fn get(&self, name: &str) -> Result<&str, Failure> {
        Ok(&self.values[find_index(name)?])
    }

    fn get_known(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    pub fn list(&self) -> impl Iterator<Item = (&'static str, &str)> {
        KNOWN.iter().zip(self.values.iter()).map(|((name, ..), value)| (*name, value.as_str()))
    }

    /// `None` restores the initial value.
    pub fn set(&mut self, name: &str, value: Option<&str>) -> Result<(), Failure> {
        let (index, initial_values) = (find_index(name)?, self.initial_values.clone());
        let ((name, _, domain, _), is_reset) = (KNOWN[index], value.is_none());
        let value = value.unwrap_or(&initial_values[index]);
        let refuse = |problem: &str| Failure::Statement("22023", format!("{name} {problem}"));
        if !is_reset && (value.len() > MAX_VALUE_BYTES || value.contains('\0')) {
            return Err(refuse(&format!("takes at most {MAX_VALUE_BYTES} bytes, and no zero byte")));
        }
        let lower = value.to_lowercase();
        let value = match domain {
            Fixed(spellings) if is_reset || spellings.contains(&lower.replace(' ', "").as_str()) => return Ok(()),
            Fixed(_) => return Err(refuse(&format!("cannot be changed from {}", self.values[index]))),
            OneOf(choices) if choices.contains(&lower.as_str()) => lower,
            OneOf(choices) => return Err(refuse(&format!("must be one of: {}", choices.join(", ")))),
            Domain::Timeout if parse_timeout(value).is_none() => {
                return Err(refuse("takes a time such as 500 or '30s'"));
            }
            Domain::SearchPath if !is_supported_path(&lower) => {
                return Err(refuse("must include public, which holds the datasets, and not information_schema"));
            }
            Domain::TimeZone => {
                let zone = parse_time_zone(value).ok_or_else(|| refuse("takes a zone such as 'Europe/Berlin'"))?;
                self.time_zone = zone.engine_name.into();
                zone.shown_name
            }
            Domain::Text | Domain::Timeout | Domain::SearchPath => value.to_owned(),
        };
        self.record(name, &value);
        Ok(())
    }

    pub fn reset_all(&mut self) {
        for (name, ..) in KNOWN.iter().filter(|(name, ..)| *name != ISOLATION) {
            let _ = self.set(name, None);
        }
    }

    /// Outside of a transaction, the isolation level is the default one.
    pub fn reset_isolation(&mut self) {
        let level = self.get_known(DEFAULT_ISOLATION).to_owned();
        self.record(ISOLATION, &level);
    }

    /// Goes back to `saved` in all that a client can set.
    pub fn restore(&mut self, saved: Self) {
        let replaced = std::mem::replace(self, saved);
        self.record(VERSIONS, replaced.get_known(VERSIONS));
    }

    /// Changes a value without checking it.
    pub fn record(&mut self, name: &str, value: &str) {
        if let Some(index) = find_index(name).ok().filter(|&index| self.values[index] != value) {
            value.clone_into(&mut Arc::make_mut(&mut self.values)[index]);
        }
    }

    pub fn time_zone(&self) -> &Arc<str> {
        &self.time_zone
    }

    /// `None` if the timeout `name` is off.
    pub fn get_timeout(&self, name: &str) -> Option<Duration> {
        parse_timeout(self.get_known(name)).filter(|timeout| !timeout.is_zero())
    }

    pub fn shows_warnings(&self) -> bool {
        self.get_known("client_min_messages") != "error"
    }

    /// Whether a transaction sees one version of each dataset. Without writes, that is also serializable.
    pub fn is_repeatable_read(&self) -> bool {
        ISOLATION_LEVELS[2..].contains(&self.get_known(ISOLATION))
    }

    /// The settings that the protocol reports, and whose values differ from those in `reported`.
    pub fn list_changes(&self, reported: Option<&Self>) -> Vec<(String, String)> {
        let has_changed =
            |&index: &usize| KNOWN[index].3 && reported.is_none_or(|old| old.values[index] != self.values[index]);
        (0..KNOWN.len())
            .filter(has_changed)
            .map(|index| (KNOWN[index].0.to_owned(), self.values[index].clone()))
            .collect()
    }
}

fn find_index(name: &str) -> Result<usize, Failure> {
    let found = KNOWN.iter().position(|(known, ..)| known.eq_ignore_ascii_case(name));
    found.ok_or_else(|| Failure::Statement("42704", format!("there is no setting {name}; SHOW ALL lists them")))
}

/// As in PostgreSQL, it is at most 2^31 - 1 milliseconds.
fn parse_timeout(written: &str) -> Option<Duration> {
    let timeout =
        written.parse().ok().map(Duration::from_millis).or_else(|| shardmill_formats::parse_duration(written).ok());
    timeout.filter(|timeout| timeout.as_millis() <= i32::MAX as u128)
}

/// Any other schema on the path does not exist, and so changes nothing.
fn is_supported_path(path: &str) -> bool {
    let has_schema = |name| path.split(',').any(|schema| schema.trim().trim_matches('"') == name);
    has_schema("public") && !has_schema("information_schema")
}

struct TimeZone {
    engine_name: String,
    shown_name: String,
}

/// A number counts hours east of UTC. Any other offset has the sign of POSIX, and may follow a label such as `<+02>`.
fn parse_time_zone(written: &str) -> Option<TimeZone> {
    if let Ok(hours) = written.parse::<f64>() {
        let minutes = Some((hours.abs() * 60.0).round()).filter(|minutes| *minutes < 24.0 * 60.0)? as u32;
        let offset = format!("{:02}:{:02}", minutes / 60, minutes % 60);
        let (offset, (east, west)) =
            (offset.strip_suffix(":00").unwrap_or(&offset), if hours < 0.0 { ('-', '+') } else { ('+', '-') });
        return parse_time_zone(&format!("<{east}{offset}>{west}{offset}"));
    }
    let unlabelled = written.strip_prefix('<').and_then(|rest| rest.split_once('>')).map_or(written, |(_, rest)| rest);
    let engine_name = resolve_session_zone(unlabelled)?;
    let shown_name = if engine_name.eq_ignore_ascii_case(written) { &engine_name } else { written };
    Some(TimeZone { shown_name: shown_name.to_owned(), engine_name })
}

/// The start-up parameter `options`, as in `-c name=value --name=value`. A backslash escapes a space.
fn parse_options(options: &str) -> Result<Vec<(String, String)>, Failure> {
    let options = options.replace("\\ ", "\0");
    let parse_assignment = |word: &str| {
        let assignment = word.strip_prefix("--").or_else(|| word.strip_prefix("-c")).unwrap_or(word);
        let Some((name, value)) = assignment.split_once('=') else {
            return Err(Failure::Statement("42601", format!("the option {word} is not of the form -c name=value")));
        };
        Ok((name.replace('-', "_"), value.replace('\0', " ")))
    };
    options.split_whitespace().filter(|word| *word != "-c").map(parse_assignment).collect()
}
