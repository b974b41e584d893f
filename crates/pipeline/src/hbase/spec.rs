//! What a backfill is to do, as read from GBDS's `application.conf`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use shardmill_connectors::hbase::{Connection, KeyRange};
use shardmill_extract::parse_size;

use super::Result;
use super::log::Level;
use super::settings::{MODALITIES, Settings};

const MOST: usize = 10_000;
pub(super) const ALWAYS: usize = 101;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Extract,
    Simplify,
}

/// All that a task depends on. Its JSON has no password.
#[derive(Clone, Serialize, Deserialize)]
pub struct Spec {
    pub(super) connection: Connection,
    pub(super) modes: Vec<Mode>,
    pub(super) modalities: Vec<Modality>,
    pub(super) transactions: Place,
    pub(super) people: Place,
    pub(super) person: Person,
    pub(super) flag_family: String,
    /// The old templates are base64.
    pub(super) is_base64: bool,
    pub(super) sizes: Sizes,
    pub(super) programs: Programs,
    pub(super) is_dry_run: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Place {
    pub table: String,
    /// A column that its application changes with every change to a row.
    pub guard: Option<String>,
    /// The families to read, which are known once the table's schema is.
    pub families: Vec<String>,
}

/// Columns of the people table. Each is `None` if it is not used.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Person {
    pub transactions: Option<String>,
    /// With the value to write.
    pub active: Option<(String, String)>,
    pub xml: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Modality {
    pub name: String,
    pub read_family: String,
    pub write_family: String,
    /// An image's column, before its position.
    pub images: String,
    /// A template's qualifier, before its position.
    pub templates: String,
    pub extract: Option<String>,
    pub simplify: Option<String>,
    /// The second extractor, and the quality below which it is used.
    pub fnet: Option<(String, usize)>,
    /// The path of its templates in a person's XML.
    pub xml: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Sizes {
    pub scanners: usize,
    pub workers: usize,
    pub writers: usize,
    pub scan: usize,
    pub put: usize,
    pub cooldown: Duration,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Programs {
    pub folder: PathBuf,
    /// What the programs need beside their scripts: a file, a folder or a pattern.
    pub depends: Option<String>,
    pub retries: u32,
    pub memory: u64,
    pub row_timeout: Option<Duration>,
    pub startup_timeout: Option<Duration>,
}

/// A spec, and what matters only to the process that plans its tasks.
pub struct Config {
    pub(super) spec: Spec,
    pub(super) range: KeyRange,
    /// Only regions on this host.
    pub(super) host: Option<String>,
    /// The folder of the log and the metrics.
    pub(super) output: PathBuf,
    pub(super) level: Level,
    /// Keys that mean nothing here.
    pub unused: Vec<String>,
}

impl Config {
    /// Paths in the file, and its commands, start at its folder.
    pub fn read(path: &Path, is_dry_run: bool) -> Result<Self> {
        let settings = &Settings::read(path)?;
        let unused = settings.unused()?;
        let folder = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
        let (range, host) = scope(settings)?;
        let level = settings.parsed("akka.loglevel", "off, error, warning, info or debug", Level::named)?;
        let output = folder.join(settings.text("shardmill.output")?.unwrap_or_default());
        let spec = Spec::read(settings, folder, is_dry_run)?;
        Ok(Self { spec, range, host, output, level: level.unwrap_or(Level::Info), unused })
    }
}

fn scope(settings: &Settings) -> Result<(KeyRange, Option<String>)> {
    let names = ["BY_REGION", "NODE_ONLY", "BY_RANGE"];
    let named = |text: &str| names.into_iter().find(|name| name.eq_ignore_ascii_case(text));
    match settings.parsed("batch.scan.mode.name", "BY_REGION, NODE_ONLY or BY_RANGE", named)? {
        Some("NODE_ONLY") => {
            let host = settings.text("shardmill.host")?.or_else(|| sysinfo::System::host_name().ok());
            Ok((KeyRange::default(), Some(host.unwrap_or_default())))
        }
        Some("BY_RANGE") => {
            let start = settings.required("batch.scan.mode.start-row", "BY_RANGE needs it, and 0 is the first row")?;
            let end = settings.required("batch.scan.mode.end-row", "BY_RANGE needs it")?;
            let range = KeyRange::through(if start == "0" { b"" } else { start.as_bytes() }, end.as_bytes());
            let backwards = || settings.error("batch.scan.mode.end-row", "comes before start-row");
            if range.is_empty() { Err(backwards()) } else { Ok((range, None)) }
        }
        _ => Ok((KeyRange::default(), None)),
    }
}

impl Spec {
    fn read(settings: &Settings, folder: PathBuf, is_dry_run: bool) -> Result<Self> {
        if settings.flag("gbds.operations.mode.rdb", false)? {
            let instead = "is not supported; copy the table with `shardmill load NAME hbase://...` and then \
                `shardmill sync NAME mysql://...`, and set it to false";
            return Err(settings.error("gbds.operations.mode.rdb", instead));
        }
        let (mut modes, mut modalities) = (Vec::new(), Vec::new());
        for mode in [Mode::Extract, Mode::Simplify] {
            modes.extend(settings.flag(&format!("gbds.operations.mode.{}", mode.name()), true)?.then_some(mode));
        }
        if modes.is_empty() {
            return Err(settings
                .error("gbds.operations.mode.extract", "and .simplify are both false, so there is nothing to do"));
        }
        let person = if modes.contains(&Mode::Simplify) { Person::read(settings)? } else { Person::default() };
        for name in MODALITIES {
            if settings.flag(&format!("gbds.operations.modality.{name}"), false)? {
                modalities.push(Modality::read(settings, name, &modes, person.xml.is_some())?);
            }
        }
        check_apart(settings, &modalities)?;
        let place = |name: &str| -> Result<Place> {
            let table = settings.text(&format!("shardmill.{name}.table"))?.unwrap_or_else(|| name.to_owned());
            Ok(Place { table, guard: settings.column(&format!("shardmill.{name}.guard"))?, families: Vec::new() })
        };
        let (connection, transactions) = (connection(settings, &folder)?, place("transactions")?);
        let is_size = |text: &str| parse_size(text).filter(|&bytes| bytes > 0);
        let memory =
            settings.parsed("gbds.operations.worker-actor.heap-size", "a size such as 1024m or 2g", is_size)?;
        Ok(Self {
            connection,
            people: if modes.contains(&Mode::Simplify) { place("people")? } else { transactions.clone() },
            transactions,
            modes,
            modalities,
            person,
            flag_family: settings.family("shardmill.flag-family")?.unwrap_or_else(|| "transaction".to_owned()),
            is_base64: settings.flag("gbds.operations.read.base64", false)?,
            sizes: Sizes {
                scanners: settings.number("gbds.node.scanners.number", 1..=MOST, 2)?,
                workers: settings.number("gbds.node.workers.number", 1..=MOST, 10)?,
                writers: settings.number("gbds.node.writers.number", 1..=MOST, 2)?,
                scan: settings.number("gbds.node.scan.size", 2..=MOST, 1000)?,
                put: settings.number("gbds.node.put.size", 2..=MOST, 300)?,
                cooldown: Duration::from_millis(settings.number("gbds.node.writer.cooldown", 0..=3_600_000, 0)? as u64),
            },
            programs: Programs {
                folder,
                depends: settings.text("shardmill.depends")?,
                retries: settings.number("gbds.operations.extraction.retries", 0..=10, 2)? as u32,
                memory: memory.unwrap_or(1 << 30),
                row_timeout: settings.duration("shardmill.row-timeout")?,
                startup_timeout: settings.duration("shardmill.startup-timeout")?,
            },
            is_dry_run,
        })
    }

    pub(super) fn place(&self, mode: Mode) -> &Place {
        if mode == Mode::Extract { &self.transactions } else { &self.people }
    }

    pub(super) fn commands(&self) -> impl Iterator<Item = &String> {
        let modalities = self.modalities.iter();
        modalities
            .flat_map(|each| each.extract.iter().chain(&each.simplify).chain(each.fnet.iter().map(|fnet| &fnet.0)))
    }
}

fn connection(settings: &Settings, folder: &Path) -> Result<Connection> {
    let example = "write the REST gateway's address, such as \"http://HOST:8080\"";
    let wrong = |problem| settings.error("shardmill.gateway", &format!("is wrong: {problem}; {example}"));
    let mut connection = Connection::new(&settings.required("shardmill.gateway", example)?).map_err(wrong)?;
    connection.set_password(settings.text("shardmill.password")?);
    connection.ca_file = settings.text("shardmill.ca-file")?.map(|path| folder.join(path));
    connection.timeout = settings.duration("shardmill.timeout")?;
    connection.retry_for = settings.duration("shardmill.retry-for")?;
    Ok(connection)
}

/// No new template may land on an old one, or on another modality's, unless that is asked for.
fn check_apart(settings: &Settings, modalities: &[Modality]) -> Result<()> {
    if modalities.is_empty() {
        let problem = format!("turns none on; set one of {} to true", MODALITIES.join(", "));
        return Err(settings.error("gbds.operations.modality", &problem));
    }
    for (one, other) in modalities.iter().flat_map(|one| modalities.iter().map(move |other| (one, other))) {
        let (key, stem) = (format!("gbds.operations.cf.write.{}", one.name), |text: &str| {
            text.trim_end_matches(char::is_numeric).to_owned()
        });
        let written = stem(&one.new_templates());
        if written == stem(&other.images) {
            return Err(settings.error(&key, &format!("would put templates over the {} images", other.name)));
        } else if one.name != other.name
            && [other.old_templates(), other.new_templates()].iter().any(|its| stem(its) == written)
        {
            let problem =
                format!("would put its templates over those of {}; give each its own `templates`", other.name);
            return Err(settings.error(&key, &problem));
        } else if one.read_family == one.write_family && !settings.flag("shardmill.overwrite-templates", false)? {
            let problem = "is also the family that is read, so the only templates would be overwritten; name another, \
                or set shardmill.overwrite-templates = true";
            return Err(settings.error(&key, problem));
        }
    }
    Ok(())
}

impl Mode {
    pub fn name(self) -> &'static str {
        if self == Self::Extract { "extract" } else { "simplify" }
    }
}

impl Person {
    fn read(settings: &Settings) -> Result<Self> {
        let column_if = |switch: &str, key: &str| {
            let reason = format!("name the column, or set {switch} = false");
            settings.flag(switch, true)?.then(|| settings.required_column(key, &reason)).transpose()
        };
        let transactions = column_if("gbds.operations.mode.simplify", "shardmill.people.transactions")?;
        let active = column_if("gbds.operations.simplify.activate-person", "shardmill.people.active")?;
        let value = || Ok(settings.text("shardmill.people.active-value")?.unwrap_or_else(|| "true".to_owned()));
        Ok(Self {
            transactions,
            active: active.map(|column| -> Result<_> { value().map(|value| (column, value)) }).transpose()?,
            xml: column_if("gbds.operations.xml.drop.templates", "shardmill.people.xml")?,
        })
    }
}

impl Modality {
    fn read(settings: &Settings, name: &str, modes: &[Mode], drops_xml: bool) -> Result<Self> {
        let (own, reason) = (|key: &str| format!("shardmill.modality.{name}.{key}"), format!("modality {name} is on"));
        let family = |use_: &str| {
            let key = format!("gbds.operations.cf.{use_}.{name}");
            settings.family(&key)?.map_or_else(|| settings.required(&key, &reason), Ok)
        };
        let (read_family, write_family) = (family("read")?, family("write")?);
        let has_fnet = name == "finger" && settings.flag("gbds.operations.native.fnet", false)?;
        let quality = if has_fnet { settings.number("gbds.operations.native.fnet-qual", 0..=ALWAYS, 0)? } else { 0 };
        let needed = |is_needed: bool, key: &str, reason: &str| {
            is_needed.then(|| settings.required(&own(key), reason)).transpose()
        };
        let fnet = needed(quality > 0, "fnet", "gbds.operations.native.fnet is on, so give its command")?;
        let extract = match modes.contains(&Mode::Extract) && quality < ALWAYS {
            true => needed(true, "extract", "give the command that makes a template from an image")?,
            false if quality == ALWAYS => None,
            false => settings.text(&own("extract"))?,
        };
        let reduces = "give the command that reduces a template";
        let where_in_xml = "name its templates' element, or set gbds.operations.xml.drop.templates = false";
        Ok(Self {
            name: name.to_owned(),
            read_family,
            write_family,
            images: settings.required_column(
                &own("images"),
                &format!("name the images' column, such as \"transaction:{name}-\""),
            )?,
            templates: settings.text(&own("templates"))?.unwrap_or_else(|| format!("{name}-")),
            extract,
            simplify: needed(modes.contains(&Mode::Simplify), "simplify", reduces)?,
            fnet: fnet.map(|command| (command, quality)),
            xml: needed(drops_xml, "xml", where_in_xml)?,
        })
    }
}
