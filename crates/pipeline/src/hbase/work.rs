//! What a worker does with a row: reads it, and has its templates made.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use parking_lot::Mutex;
use shardmill_connectors::hbase::{Cell, Row, printable};

use super::extractor::{Answer, Extractor, Request, Template};
use super::metrics::{Counter, Tally};
use super::spec::{ALWAYS, Modality, Mode, Spec};
use super::view::{Tables, View};
use super::{Result, xml};

const FLAG_VALUE: &str = "true";

/// By column.
type Values = BTreeMap<String, Vec<u8>>;

/// What the threads of one process share.
pub(super) struct Workshop {
    pub spec: Spec,
    pub tables: Tables,
    /// By command. Each starts when it is first needed.
    extractors: Mutex<HashMap<String, Arc<Extractor>>>,
}

/// One row on its way through the pipeline.
pub(super) struct Piece {
    pub mode: Mode,
    pub key: Vec<u8>,
    pub tally: Tally,
    /// Why some of its modalities are not done.
    pub failures: Vec<String>,
    pub warnings: Vec<String>,
    /// Some modality had its flag already.
    pub was_done: bool,
    /// An earlier attempt has stored its templates, and only its XML is left.
    pub is_counted: bool,
    /// Someone else has changed it, so nothing of this attempt is stored.
    pub is_stale: bool,
}

/// What a writer is to store. It holds no image.
pub(super) struct Product {
    /// Templates and flags, with the time at which the row was read.
    pub cells: Vec<Cell>,
    pub templates: u64,
    /// The column for checkAndPut.
    pub guard: Vec<u8>,
    /// Of the view that it was made from.
    pub digest: u64,
}

#[derive(Clone, Copy)]
enum Input<'a> {
    Image(&'a Cell),
    Old(&'a Cell),
    /// A full template that `extract` has stored.
    New(&'a Cell),
}

impl Workshop {
    pub fn new(spec: Spec) -> Result<Self> {
        Ok(Self { tables: Tables::new(&spec)?, spec, extractors: Mutex::default() })
    }

    /// `None` if there is nothing to store.
    pub fn make(&self, piece: &mut Piece) -> Result<Option<Product>> {
        let (spec, mode, started) = (&self.spec, piece.mode, Instant::now());
        let read_at = chrono::Utc::now().timestamp_millis();
        let view = self.tables.view(spec, mode, &piece.key)?;
        piece.tally.time(Counter::ReadingTime, started);
        piece.was_done = spec.modalities.iter().any(|modality| spec.is_done(&view.row, modality));
        if let Some(key) = &view.missing {
            piece.failures.push(format!(
                "its transaction {} is not in table {}",
                printable(key),
                spec.transactions.table
            ));
            return Ok(None);
        }

        let (mut values, mut none_flags, mut templates) = (Values::new(), Vec::new(), 0);
        for modality in spec.modalities.iter().filter(|modality| spec.is_due(mode, &view.row, modality)) {
            let inputs = self.inputs(mode, &view, modality);
            if inputs.is_empty() {
                none_flags.push((spec.none_flag(modality), FLAG_VALUE.into()));
            } else if let Some(made) = self.templates(piece, modality, &inputs)? {
                if let Some(xml) =
                    spec.person.xml.as_ref().filter(|_| mode == Mode::Simplify).and_then(|xml| view.row.cell(xml))
                {
                    values.insert(spec.xml_flag(modality), xml::permit(&xml.value, made.len()));
                }
                templates += made.len() as u64;
                values.extend(made);
                values.extend([spec.flag(modality), spec.own_flag(modality)].map(|flag| (flag, FLAG_VALUE.into())));
            }
        }
        // What had failed beside stored templates may have lost its input since, which completes the row too.
        if templates > 0 || (piece.was_done && !none_flags.is_empty() && piece.failures.is_empty()) {
            values.extend(none_flags);
            let active = spec.person.active.clone().filter(|_| mode == Mode::Simplify && piece.failures.is_empty());
            values.extend(active.map(|(column, value)| (column, value.into_bytes())));
        } else if !spec.modalities.iter().any(|modality| spec.is_xml_due(&view.row, modality)) {
            return Ok(None);
        }
        // With this time, whatever anyone writes or deletes after the read outranks the result.
        let stamped = |(column, value): (String, Vec<u8>)| {
            let timestamp = view.row.cell(&column).map_or(read_at, |old| read_at.max(old.timestamp.saturating_add(1)));
            Cell::new(column, timestamp, value)
        };
        let (cells, guard) =
            (values.into_iter().map(stamped).collect(), self.guard(mode, &view.row).unwrap_or_default());
        Ok(Some(Product { cells, templates, guard, digest: view.digest(|_| false) }))
    }

    /// The configured column, or else the first that the result is made from.
    fn guard(&self, mode: Mode, row: &Row) -> Option<Vec<u8>> {
        let spec = &self.spec;
        let named =
            spec.place(mode).guard.iter().chain(spec.person.transactions.iter().filter(|_| mode == Mode::Simplify));
        let due = spec.modalities.iter().filter(|modality| spec.is_due(mode, row, modality));
        let prefixes =
            due.map(|modality| if mode == Mode::Extract { modality.images.clone() } else { modality.old_templates() });
        let inputs = prefixes.filter_map(|prefix| spec.positions(row, &prefix).next().map(|(_, cell)| cell));
        named.filter_map(|column| row.cell(column)).chain(inputs).next().map(|cell| cell.column.clone())
    }

    /// What each position's template is made from. Each source replaces those before it.
    fn inputs<'a>(&self, mode: Mode, view: &'a View, modality: &Modality) -> BTreeMap<&'a str, Input<'a>> {
        let spec = &self.spec;
        let found = |row: &'a Row, prefix: &str, kind: fn(&'a Cell) -> Input<'a>| {
            spec.positions(row, prefix).map(|(position, cell)| (position, kind(cell))).collect::<BTreeMap<_, _>>()
        };
        if mode == Mode::Extract {
            return found(&view.row, &modality.images, Input::Image);
        }
        let own = found(&view.row, &modality.old_templates(), Input::Old);
        let mut inputs = own.clone();
        for transaction in &view.transactions {
            let images = found(transaction, &modality.images, Input::Image);
            let old = found(transaction, &modality.old_templates(), Input::Old);
            if spec.modes.contains(&Mode::Extract) {
                // An old template is about to be outdated, if `extract` has not yet come to this transaction.
                inputs.extend(old.into_iter().chain(images));
            } else {
                let unless_own = |(position, image)| (position, own.get(position).copied().unwrap_or(image));
                inputs.extend(images.into_iter().map(unless_own).chain(old));
            }
            if spec.is_done(transaction, modality) {
                inputs.extend(found(transaction, &modality.new_templates(), Input::New));
            }
        }
        inputs
    }

    /// `None` unless there is one for every input.
    fn templates(
        &self,
        piece: &mut Piece,
        modality: &Modality,
        inputs: &BTreeMap<&str, Input>,
    ) -> Result<Option<Values>> {
        let (key, mut made) = (printable(&piece.key), Values::new());
        for (&position, &input) in inputs {
            let request = |kind, content| Request { key: &key, modality: &modality.name, position, kind, content };
            let as_it_is = |bytes| Template { bytes, quality: None };
            let full = match input {
                Input::Image(image) => self.extract(modality, &request("image", &image.value), &mut piece.tally)?,
                Input::Old(old) if self.spec.is_base64 => {
                    let letters: Vec<_> =
                        old.value.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
                    let not_base64 = |_| "its template is not base64, as gbds.operations.read.base64 says".to_owned();
                    STANDARD_PAD_INDIFFERENT.decode(letters).map(as_it_is).map_err(not_base64)
                }
                Input::Old(stored) | Input::New(stored) => Ok(as_it_is(stored.value.clone())),
            };
            let answer = match (full, modality.simplify.as_ref().filter(|_| piece.mode == Mode::Simplify)) {
                (Ok(full), Some(command)) => {
                    let (started, request) =
                        (Instant::now(), Request { content: &full.bytes, ..request("template", &[]) });
                    let answer = self.call(command, &request)?;
                    piece.tally.time(Counter::SimplifyingTime, started);
                    answer.inspect(|_| piece.tally.add(Counter::Simplified, 1))
                }
                (full, _) => full,
            };
            match answer {
                Ok(template) => _ = made.insert(format!("{}{position}", modality.new_templates()), template.bytes),
                Err(why) => {
                    piece.failures.push(format!("{}: {why}", format!("{} {position}", modality.name).trim_end()));
                    return Ok(None);
                }
            }
        }
        Ok(Some(made))
    }

    fn extract(&self, modality: &Modality, request: &Request, tally: &mut Tally) -> Result<Answer> {
        let started = Instant::now();
        let answer = match (&modality.extract, &modality.fnet) {
            (_, Some((fnet, ALWAYS))) => self.call(fnet, request)?,
            (None, _) => {
                Err(format!("it has no template, and shardmill.modality.{}.extract is not set", modality.name))
            }
            (Some(command), None) => self.call(command, request)?,
            (Some(command), Some((fnet, least))) => match self.call(command, request)? {
                Ok(Template { quality: Some(quality), .. }) if quality < *least as f64 => self.call(fnet, request)?,
                Ok(Template { quality: None, .. }) => {
                    Err("the answer has no quality, which fnet-qual needs".to_owned())
                }
                answer => answer,
            },
        };
        tally.time(Counter::ExtractingTime, started);
        Ok(answer.inspect(|_| tally.add(Counter::Extracted, 1)))
    }

    fn call(&self, command: &str, request: &Request) -> Result<Answer> {
        if self.spec.is_dry_run {
            return Ok(Ok(Template { bytes: Vec::new(), quality: Some(f64::INFINITY) }));
        }
        let mut extractors = self.extractors.lock();
        if !extractors.contains_key(command) {
            extractors.insert(command.to_owned(), Arc::new(Extractor::start(command, &self.spec)?));
        }
        let extractor = extractors[command].clone();
        drop(extractors);
        extractor.call(request)
    }
}
