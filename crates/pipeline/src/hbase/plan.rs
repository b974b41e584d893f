//! Checks the settings against the tables, and cuts the tables into tasks.

use std::net::IpAddr;
use std::time::Duration;

use shardmill_connectors::hbase::{KeyRange, Region, Table};

use super::job::Task;
use super::spec::{Config, Mode, Spec};
use super::view::Tables;
use super::{Error, Result};

/// A region has no server for a moment while it splits or moves.
const LISTINGS: u32 = 10;

/// The spec with the families to read, and the tasks of each mode.
pub(super) fn plan(config: &Config) -> Result<(Spec, Vec<Vec<Task>>)> {
    let (mut spec, tables) = (config.spec.clone(), Tables::new(&config.spec)?);
    spec.transactions.families = families(&spec, Mode::Extract, tables.of(Mode::Extract))?;
    if spec.modes.contains(&Mode::Simplify) {
        spec.people.families = families(&spec, Mode::Simplify, tables.of(Mode::Simplify))?;
        let is_read = |family| spec.transactions.families.contains(family) || spec.people.families.contains(family);
        if let Some(modality) = spec.modalities.iter().find(|modality| !is_read(&modality.read_family)) {
            let (name, family) = (&modality.name, &modality.read_family);
            return Err(Error::Config(format!(
                "gbds.operations.cf.read.{name} is {family:?}, which neither table has"
            )));
        }
    }
    let (mut rounds, mut hosts) = (Vec::new(), Vec::new());
    for &mode in &spec.modes {
        let mut regions = regions(tables.of(mode), &config.range, config.host.is_some())?;
        if let Some(host) = &config.host {
            hosts.extend(regions.iter().map(|region| host_of(region).to_owned()));
            regions.retain(|region| is_same_host(host, host_of(region)));
        }
        rounds.push(regions.into_iter().map(|region| Task { mode, range: region.range }).collect::<Vec<_>>());
    }
    if let Some(host) = config.host.as_ref().filter(|_| rounds.iter().all(Vec::is_empty)) {
        hosts.sort();
        hosts.dedup();
        let hosts = hosts.join(", ");
        return Err(Error::Config(format!(
            "no region is on {host}; if this is one of {hosts}, say so in shardmill.host"
        )));
    }
    Ok((spec, rounds))
}

fn families(spec: &Spec, mode: Mode, table: &Table) -> Result<Vec<String>> {
    let (mut families, needed, name) = (table.families()?, spec.needed_families(mode), &table.name);
    if let Some((family, key)) = needed.iter().find(|(family, _)| !families.contains(family)) {
        let advice = format!("correct that, or add it in HBase's shell with alter '{name}', '{family}'");
        return Err(Error::Config(format!(
            "table {name} has no column family {family:?}, which {key} names; {advice}"
        )));
    }
    let templates = spec.modalities.iter().flat_map(|modality| [&modality.read_family, &modality.write_family]);
    let read: Vec<_> = needed.iter().map(|(family, _)| family).chain(templates).chain([&spec.flag_family]).collect();
    families.retain(|family| read.contains(&family));
    Ok(families)
}

fn regions(table: &Table, range: &KeyRange, needs_hosts: bool) -> Result<Vec<Region>> {
    let mut attempt = 0;
    loop {
        attempt += 1;
        let regions = table.regions(range)?;
        match regions.iter().find(|region| needs_hosts && region.location.is_none()) {
            None => return Ok(regions),
            Some(_) if attempt < LISTINGS => std::thread::sleep(Duration::from_millis(100) * attempt),
            Some(region) => return Err(Error::Unserved { table: table.name.clone(), range: region.range.clone() }),
        }
    }
}

fn host_of(region: &Region) -> &str {
    let location = region.location.as_deref().unwrap_or_default();
    location.rsplit_once(':').map_or(location, |(host, _)| host)
}

/// A name with its domain matches one without.
fn is_same_host(one: &str, other: &str) -> bool {
    let is_short_for = |short: &str, long: &str| {
        long.parse::<IpAddr>().is_err() && long.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case(short))
    };
    one.eq_ignore_ascii_case(other) || is_short_for(one, other) || is_short_for(other, one)
}
