//! Reads parts of sources as typed batches.

mod batch;
mod columnar;
mod misfit;
mod part;
mod text;
mod values;

use std::collections::{HashMap, HashSet};

use arrow::array::{ArrayRef, UInt32Array};
pub use batch::{Batch, BatchColumn};
pub use part::{BadRecord, Fate, OpenRecord, Part, PartReport, Tally};
use serde::{Deserialize, Serialize};
use shardmill_schema::{ColumnType, MAX_COLUMNS};
pub use values::{JsonValues, TypedValues, ValueReader};

use crate::block::Cells;
use crate::infer::{ColumnReader, Finding, Findings, Origin, Text, reread};
use crate::source::Layout;
use crate::{Error, Inference, Problem, ReadOptions, Reason, Source};

/// Which values a [`Decoder`] hands on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Demand {
    Everything,
    /// None: it only checks the rows and learns the types.
    TypesOnly,
    Columns(HashSet<String>),
}

/// What a [`Decoder`] is to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub demand: Demand,
    /// It stops once it has met more bad records than this.
    pub tolerated: u64,
    /// Whether to fill in [`Tally::digest`].
    pub digests: bool,
}

/// Reads the parts of one task, in order, and gathers what their values say about the columns.
pub struct Decoder<'a> {
    options: &'a ReadOptions,
    known: &'a Inference,
    demand: &'a Demand,
    tolerated: u64,
    digests: bool,
    findings: Findings,
    names: Vec<std::sync::Arc<str>>,
    indices: HashMap<String, usize>,
    spoiled: bool,
    keeps_positions: bool,
}

/// One column's cells within a batch, and where they come from.
struct Input<'a> {
    cells: &'a Cells,
    text: &'a Text,
    origin: Origin,
}

/// Where the rows of a batch are.
struct Place<'a> {
    source: usize,
    rows: u32,
    position: &'a dyn Fn(u32) -> u64,
}

/// When a column is read, among those of a batch.
#[derive(Clone, Copy, PartialEq)]
enum Turn {
    Bound,
    Role,
    Free,
}

type BadRows = Vec<(u32, Reason)>;

/// In place of a column's index, for a field that has no column.
const UNMET: usize = usize::MAX;

impl<'a> Decoder<'a> {
    pub fn new(options: &'a ReadOptions, known: &'a Inference, assignment: &'a Assignment) -> Self {
        let &Assignment { ref demand, tolerated, digests } = assignment;
        let (has_zone, types_only) = (options.timezone.is_some(), matches!(demand, Demand::TypesOnly));
        let findings = Findings { columns: Vec::new(), has_zone, types_only };
        Self {
            options,
            known,
            demand,
            tolerated,
            digests,
            findings,
            names: Vec::new(),
            indices: HashMap::new(),
            spoiled: false,
            keeps_positions: false,
        }
    }

    pub fn with_positions(self) -> Self {
        Self { keeps_positions: true, ..self }
    }

    /// Hands each batch to `sink`. Faults of the input are in the report, since a part whose start was
    /// guessed wrongly sees faults where there are none.
    pub fn read<E: From<Error>>(
        &mut self,
        source: &Source,
        part: &Part,
        sink: &mut dyn FnMut(Batch) -> Result<(), E>,
    ) -> Result<PartReport, E> {
        let report = match &source.layout {
            Layout::Text(layout) => self.read_text(source, layout, part, sink)?,
            Layout::Columnar(columnar) => self.read_columnar(source, columnar, part, sink)?,
        };
        self.tolerated = self.tolerated.saturating_sub(report.tally.bad_records.len() as u64);
        Ok(report)
    }

    /// Whether a value has shown earlier batches to be of the wrong type. From then on batches are
    /// empty, and the reading goes on only to learn the rest.
    pub fn is_spoiled(&self) -> bool {
        self.spoiled
    }

    pub fn finish(self) -> Findings {
        self.findings
    }

    fn column_index(&mut self, name: &str) -> Result<usize, Problem> {
        if self.options.time_from_name.as_deref() == Some(name) {
            return Err(Problem::NameClash(name.to_owned()));
        }
        let index = self.find_or_add(name);
        if self.names.len() > MAX_COLUMNS { Err(Problem::too_many_columns(self.findings.names())) } else { Ok(index) }
    }

    fn find_or_add(&mut self, name: &str) -> usize {
        *self.indices.entry(name.to_owned()).or_insert_with(|| {
            self.findings.columns.push(Finding {
                name: name.to_owned(),
                evidence: self.known.evidence(name),
                forms: Vec::new(),
            });
            self.names.push(name.into());
            self.names.len() - 1
        })
    }

    fn is_demanded(&self, index: usize) -> bool {
        match self.demand {
            Demand::Everything => !self.spoiled,
            Demand::TypesOnly => false,
            Demand::Columns(names) => names.contains(&*self.names[index]),
        }
    }

    /// Whether a column's cells must be looked at: for their values, their type, or to find bad rows.
    fn must_read(&self, index: usize) -> bool {
        let Some(Finding { evidence, .. }) = self.findings.columns.get(index) else { return false };
        let is_open = !matches!(self.demand, Demand::Columns(_)) && !evidence.is_final();
        self.is_demanded(index) || evidence.rule.binds() || is_open
    }

    /// Calls `read` with the position in `indices` of each column that must be read. Those that can
    /// make a row bad come first, so that such a row never affects another column's type.
    fn each_column(
        &mut self,
        indices: &[usize],
        place: &Place,
        mut read: impl FnMut(&mut Self, usize) -> Result<Option<BatchColumn>, BadRows>,
    ) -> Result<Vec<BatchColumn>, BadRows> {
        let (mut columns, mut bad_rows) = (Vec::new(), Vec::new());
        let roles = self.known.roles();
        for turn in [Turn::Bound, Turn::Role, Turn::Free] {
            for (position, &index) in indices.iter().enumerate() {
                if self.must_read(index) && self.turn(index) == turn {
                    match read(self, position) {
                        Ok(column) => columns.extend(column),
                        Err(rows) => bad_rows.extend(rows),
                    }
                }
            }
            // A spoiled task has no values to check, and runs again.
            if turn == Turn::Role && bad_rows.is_empty() && !self.spoiled {
                bad_rows = roles.bad_rows(&columns, (place.source, place.rows), self.options.time_from_name.as_deref());
            }
            if !bad_rows.is_empty() {
                return Err(bad_rows);
            }
        }
        Ok(columns)
    }

    fn turn(&self, index: usize) -> Turn {
        match &self.findings.columns[index] {
            column if column.evidence.rule.binds() => Turn::Bound,
            column if self.known.roles().has(&column.name) => Turn::Role,
            _ => Turn::Free,
        }
    }

    fn reader<'r>(&'r mut self, index: usize, origin: Origin, place: &'r Place) -> ColumnReader<'r> {
        let evidence = &mut self.findings.columns[index].evidence;
        ColumnReader { evidence, options: self.options, origin, source: place.source, position: place.position }
    }

    fn read_cells(&mut self, index: usize, input: Input, place: &Place) -> Result<Option<BatchColumn>, BadRows> {
        let Input { cells, text, origin } = input;
        if cells.spans.is_empty() {
            let column_type = self.findings.columns[index].evidence.column_type().unwrap_or(ColumnType::TEXT);
            let only_nulls = || BatchColumn {
                rows: Some(Vec::new()),
                stated_nulls: cells.nulls.clone(),
                ..self.column(index, column_type, arrow::array::new_empty_array(&column_type.arrow()))
            };
            return Ok((!cells.nulls.is_empty() && self.is_demanded(index)).then(only_nulls));
        }
        match self.reader(index, origin, place).read(cells, text) {
            Ok(values) => Ok(self.converted(index, values).map(|column| BatchColumn {
                rows: (cells.rows.len() < place.rows as usize).then(|| cells.rows.clone()),
                stated_nulls: cells.nulls.clone(),
                ..column
            })),
            Err(misfits) => Err(misfits
                .into_iter()
                .map(|cell| (cells.rows[cell], self.misfit(index, cells.spans[cell].of(text.bytes()))))
                .collect()),
        }
    }

    /// Notes the form that a column's values have just been given.
    fn converted(&mut self, index: usize, values: ArrayRef) -> Option<BatchColumn> {
        let column = &mut self.findings.columns[index];
        let (form, column_type) = (column.evidence.form(), column.evidence.column_type()?);
        if column.forms.last() != Some(&form) {
            column.forms.push(form);
            let column = &self.findings.columns[index];
            self.spoiled |= !self.findings.column_stands(column, &column.evidence);
        }
        self.is_demanded(index).then(|| self.column(index, column_type, values))
    }

    fn column(&self, index: usize, column_type: ColumnType, values: ArrayRef) -> BatchColumn {
        BatchColumn {
            index,
            name: self.names[index].clone(),
            column_type,
            rows: None,
            values,
            stated_nulls: Vec::new(),
        }
    }

    /// Completes a batch, with the column that comes from the source's name.
    fn batch(
        &mut self,
        source: &Source,
        place: &Place,
        mut columns: Vec<BatchColumn>,
        work: u64,
    ) -> Result<Batch, Problem> {
        if let (Some(name), Some(date), 1..) = (&self.options.time_from_name, &source.date_in_name, place.rows) {
            let index = self.find_or_add(name);
            let (cells, text) = reread([(0, date.as_bytes())].into_iter());
            let one = self.read_cells(
                index,
                Input { cells: &cells, text: &text, origin: Origin::Json },
                &Place { rows: 1, ..*place },
            );
            columns.extend(one.map_err(|_| Problem::NameClash(name.clone()))?.map(|column| {
                let values =
                    arrow::compute::take(&column.values, &UInt32Array::from_value(0, place.rows as usize), None);
                BatchColumn { values: values.expect("there is a first value"), ..column }
            }));
        }
        if self.spoiled {
            columns.clear();
        }
        let positions = if self.keeps_positions { (0..place.rows).map(place.position).collect() } else { Vec::new() };
        Ok(Batch { rows: place.rows, columns, work, positions })
    }
}
