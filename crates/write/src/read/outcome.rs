//! The results of all tasks, put together by source and by column.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::sync::Arc;

use shardmill_dataset::NewShard;
use shardmill_formats::{BadRecord, Inference, Part, Problem, Rule, Source, Tally, TextCause, excerpt};
use shardmill_schema::MAX_COLUMNS;

use super::Input;
use super::task::Output;
use crate::{Error, Note, Result};

pub(crate) struct Outcome {
    pub inference: Arc<Inference>,
    /// The columns, in the order of their first appearance.
    names: Vec<String>,
    /// One for each input.
    pub tallies: Vec<Tally>,
    pub shards: Vec<NewShard>,
    /// Each task's parts, all with a known first record, and their rows.
    pub tasks: Vec<(Vec<Part>, u64)>,
}

/// How a message names a position in a source.
pub(crate) fn place(source: &Source, position: u64) -> Result<String> {
    Ok(place_of_line(source, source.lines_at(&[position])?[0]))
}

fn place_of_line(source: &Source, line: u64) -> String {
    format!("{}, {} {line}", source.name(), source.unit())
}

impl Outcome {
    pub(super) fn gather(
        inputs: usize,
        finished: impl Iterator<Item = (Vec<Part>, Output)>,
        inference: Arc<Inference>,
    ) -> Self {
        let tallies = vec![Tally::default(); inputs];
        let mut outcome = Self { inference, names: Vec::new(), tallies, shards: Vec::new(), tasks: Vec::new() };
        let mut named = HashSet::new();
        for (parts, output) in finished {
            let new_names =
                output.findings.names().filter(|&name| !named.contains(name) && named.insert(name.to_owned()));
            outcome.names.extend(new_names.map(str::to_owned));
            let rows = output.reports.iter().map(|report| report.tally.rows).sum();
            for (part, report) in parts.iter().zip(output.reports) {
                outcome.tallies[part.source] += report.tally;
            }
            outcome.shards.extend(output.shards);
            outcome.tasks.push((parts, rows));
        }
        outcome
    }

    pub fn rows(&self) -> u64 {
        self.tallies.iter().map(|tally| tally.rows).sum()
    }

    pub fn rejected(&self) -> u64 {
        self.tallies.iter().map(|tally| tally.bad_records.len() as u64).sum()
    }

    /// Each input's index, source and bad records.
    pub fn bad_records<'a>(
        &'a self,
        inputs: &'a [Input],
    ) -> impl Iterator<Item = (usize, &'a Source, &'a [BadRecord])> {
        self.tallies.iter().enumerate().map(|(index, tally)| (index, &inputs[index].source, &tally.bad_records[..]))
    }

    /// The columns that were read. A JSON key that is an object, whenever it is not null, is none.
    pub fn columns<'a>(&'a self, inputs: &[Input], stored: impl Iterator<Item = &'a str>) -> Result<Vec<&'a str>> {
        let names = || self.names.iter().map(String::as_str);
        let objects: HashSet<&str> =
            names().chain(stored).flat_map(|name| name.match_indices('.').map(|(dot, _)| &name[..dot])).collect();
        let is_listed = |name: &str| {
            inputs.iter().filter_map(|input| input.source.column_names()).flatten().any(|listed| listed == name)
        };
        let is_column =
            |name: &&str| !objects.contains(name) || self.inference.column_type(name).is_some() || is_listed(name);
        let columns: Vec<&str> = names().filter(is_column).collect();
        if columns.len() > MAX_COLUMNS {
            return Err(Error::Input {
                place: inputs[0].source.name().to_owned(),
                problem: Problem::too_many_columns(names()),
            });
        }
        Ok(columns)
    }

    /// Any one line of text reads as a header, and would become a column. So one without rows must have a name that
    /// `is_known`, or that the other inputs have.
    pub fn check_bare_headers(&self, inputs: &[Input], is_known: impl Fn(&str) -> bool) -> Result<()> {
        let (bare, filled): (Vec<_>, Vec<_>) =
            inputs.iter().zip(&self.tallies).partition(|(_, tally)| tally.rows == 0 && tally.bad_records.is_empty());
        let listed = LazyCell::new(|| {
            filled.iter().filter_map(|(input, _)| input.source.column_names()).flatten().collect::<HashSet<_>>()
        });
        let is_column =
            |name: &String| is_known(name) || self.inference.column_type(name).is_some() || listed.contains(name);
        for (Input { source, .. }, _) in bare.into_iter().filter(|(input, _)| input.from == 0) {
            if let (Some(line), Some(names)) = (source.header(), source.column_names())
                && !names.is_empty()
                && !names.iter().any(is_column)
            {
                return Err(Error::NotData {
                    file: source.name().to_owned(),
                    line: excerpt(line.trim_end().as_bytes()),
                });
            }
        }
        Ok(())
    }

    /// Fails on an ambiguous column that is not allowed to stay text.
    pub fn notes(&self, inputs: &[Input]) -> Result<Vec<Note>> {
        let mut notes = Vec::new();
        for (Input { source, from }, tally) in inputs.iter().zip(&self.tallies) {
            if source.title_lines() > 0 && *from == 0 {
                notes.push(Note::TitleLines { name: source.name().to_owned(), lines: source.title_lines() });
            }
            if let Some(position) = tally.totals_row {
                notes.push(Note::TotalsRow { place: place(source, position)? });
            }
        }
        let of_sources: std::collections::BTreeSet<_> = inputs.iter().flat_map(|input| input.source.notes()).collect();
        notes.extend(of_sources.into_iter().cloned().map(Note::OfSource));
        let blank_lines = self.tallies.iter().map(|tally| tally.blank_lines).sum();
        notes.extend((blank_lines > 0).then_some(Note::BlankLines(blank_lines)));

        let mut causes: Vec<_> =
            self.names.iter().filter_map(|name| Some((self.inference.text_cause(name)?, name))).collect();
        causes.sort_by_key(|((example, _), _)| (example.source, example.position));
        for causes in causes.chunk_by(|((a, _), _), ((b, _), _)| a.source == b.source) {
            let examples = || causes.iter().map(|((example, _), _)| example);
            let source = &inputs[causes[0].0.0.source].source;
            let lines = source.lines_at(&examples().map(|example| example.position).collect::<Vec<_>>())?;
            for (&((example, cause), name), line) in causes.iter().zip(lines) {
                let (place, column, value) = (place_of_line(source, line), name.clone(), example.value.clone());
                let note = match cause {
                    TextCause::Misfit(wanted) => Note::Misfit { place, column, value, wanted },
                    TextCause::Quoted(wanted) => Note::Quoted { place, column, value, wanted },
                    TextCause::Unit => Note::Unit { place, column, value },
                    TextCause::DecimalMark => Note::DecimalMark { place, column, value },
                    TextCause::DateOrder => Note::DateOrder { place, column, value },
                };
                if self.inference.rule(name) != Rule::default() {
                    return Err(Error::Ambiguous(Box::new(note)));
                }
                notes.push(note);
            }
        }
        Ok(notes)
    }
}
