//! Which cells are a modality's images and templates, and which say that it is done.

use shardmill_connectors::hbase::{Cell, Row, family_of};
use xxhash_rust::xxh3::xxh3_64;

use super::settings::MODALITIES;
use super::spec::{Modality, Mode, Spec};

impl Modality {
    pub fn old_templates(&self) -> String {
        format!("{}:{}", self.read_family, self.templates)
    }

    pub fn new_templates(&self) -> String {
        format!("{}:{}", self.write_family, self.templates)
    }
}

impl Spec {
    /// GBDS's own flag.
    pub(super) fn flag(&self, modality: &Modality) -> String {
        format!("{}:{}", self.flag_family, modality.write_family)
    }

    /// Modalities may share a family, and so a flag. This one tells which of them it stands for.
    pub(super) fn own_flag(&self, modality: &Modality) -> String {
        format!("{}.{}", self.flag(modality), modality.name)
    }

    /// The person had nothing in this modality's columns. Other columns, as after a corrected slip, give another flag.
    pub(super) fn none_flag(&self, modality: &Modality) -> String {
        let columns = format!("{} {}", modality.images, modality.old_templates());
        format!("{}.none-{:08x}", self.own_flag(modality), xxh3_64(columns.as_bytes()) as u32)
    }

    /// The new templates are stored, and the old ones have yet to leave the XML.
    pub(super) fn xml_flag(&self, modality: &Modality) -> String {
        format!("{}.xml", self.own_flag(modality))
    }

    pub(super) fn is_done(&self, row: &Row, modality: &Modality) -> bool {
        let (flag, has) = (self.flag(modality), |column: &str| row.cell(column).is_some());
        let is_from_gbds = || !MODALITIES.iter().any(|name| has(&format!("{flag}.{name}")));
        has(&flag) && (has(&self.own_flag(modality)) || is_from_gbds())
    }

    /// Judged by columns alone, so that a scan need not carry values.
    pub(super) fn is_due(&self, mode: Mode, row: &Row, modality: &Modality) -> bool {
        !self.is_done(row, modality)
            && match mode {
                Mode::Extract => self.positions(row, &modality.images).next().is_some(),
                Mode::Simplify => row.cell(self.none_flag(modality)).is_none(),
            }
    }

    pub(super) fn is_xml_due(&self, row: &Row, modality: &Modality) -> bool {
        modality.xml.is_some() && row.cell(self.xml_flag(modality)).is_some()
    }

    /// The cells whose column is `prefix` and then a position: digits, or nothing.
    pub(super) fn positions<'a>(&self, row: &'a Row, prefix: &str) -> impl Iterator<Item = (&'a str, &'a Cell)> {
        let is_flag = |cell: &Cell| {
            let family = cell.column.strip_prefix(self.flag_family.as_bytes()).and_then(|rest| rest.strip_prefix(b":"));
            let mut families = self.modalities.iter().flat_map(|each| [&each.read_family, &each.write_family]);
            families.any(|name| family == Some(name.as_bytes()))
        };
        row.cells.iter().filter_map(move |cell| {
            let position = std::str::from_utf8(cell.column.strip_prefix(prefix.as_bytes())?).ok()?;
            (position.bytes().all(|byte| byte.is_ascii_digit()) && !is_flag(cell)).then_some((position, cell))
        })
    }

    /// Leaves the cells that a result depends on or replaces. A change to any other does not make it stale.
    pub(super) fn keep_relevant(&self, mode: Mode, row: &mut Row) {
        let person = [
            self.person.transactions.as_ref(),
            self.person.active.as_ref().map(|active| &active.0),
            self.person.xml.as_ref(),
        ];
        let named = person.into_iter().flatten().filter(|_| mode == Mode::Simplify).chain(&self.place(mode).guard);
        let mut kept: Vec<Vec<u8>> = named.map(|column| column.as_bytes().to_vec()).collect();
        for modality in &self.modalities {
            for prefix in [modality.images.clone(), modality.old_templates(), modality.new_templates()] {
                let filled = self.positions(row, &prefix).filter(|(_, cell)| !cell.value.is_empty());
                kept.extend(filled.map(|(_, cell)| cell.column.clone()));
            }
        }
        let flags: Vec<_> = self.modalities.iter().map(|modality| self.flag(modality)).collect();
        let is_flag = |column: &[u8]| {
            flags.iter().any(|flag| matches!(column.strip_prefix(flag.as_bytes()), Some([] | [b'.', ..])))
        };
        row.cells.retain(|cell| kept.contains(&cell.column) || is_flag(&cell.column));
    }

    /// The families that the mode's table must have, each with the key that names it.
    pub(super) fn needed_families(&self, mode: Mode) -> Vec<(String, String)> {
        let (mut needed, is_changed) = (Vec::new(), self.modes.contains(&mode));
        let mut need = |column: &str, key: &str| needed.push((family_of(column).to_owned(), key.to_owned()));
        if is_changed {
            need(&self.flag_family, "shardmill.flag-family");
        }
        for each in &self.modalities {
            if is_changed {
                need(&each.write_family, &format!("gbds.operations.cf.write.{}", each.name));
            }
            if mode == Mode::Extract {
                need(&each.images, &format!("shardmill.modality.{}.images", each.name));
            }
        }
        let columns = match mode {
            Mode::Extract => vec![(self.transactions.guard.as_ref(), "transactions.guard")],
            Mode::Simplify => vec![
                (self.people.guard.as_ref(), "people.guard"),
                (self.person.transactions.as_ref(), "people.transactions"),
                (self.person.active.as_ref().map(|active| &active.0), "people.active"),
                (self.person.xml.as_ref(), "people.xml"),
            ],
        };
        for (column, key) in columns {
            column.inspect(|column| need(column, &format!("shardmill.{key}")));
        }
        needed
    }
}
