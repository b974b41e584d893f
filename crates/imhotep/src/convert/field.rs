//! One field while it is built.

use super::header::{Content, Planned};
use super::integers::Integers;
use super::terms::Terms;
use super::{Block, Error, Fault, FieldType, Result, Settings, shown, time};
use crate::ShardWriter;

enum Held {
    /// Until a cell proves otherwise.
    Integers(Integers),
    Terms(Terms),
}

pub struct Field {
    plan: Planned,
    held: Held,
    /// A column that no row reaches makes no field.
    has_cells: bool,
}

impl Field {
    pub fn new(plan: Planned, settings: &Settings) -> Self {
        let is_text = match plan.content {
            Content::Value(declared) => {
                declared.or(settings.usual_types.get(&plan.name).copied()) == Some(FieldType::String)
            }
            Content::Tokens(_) | Content::AllBit => true,
            Content::Time | Content::RangeStart => false,
        };
        let held = if is_text { Held::Terms(Terms::default()) } else { Held::Integers(Integers::default()) };
        Self { plan, held, has_cells: false }
    }

    /// `first` is the document of the block's first row.
    pub fn add(&mut self, block: &Block, first: u32, writer: &ShardWriter, settings: &Settings) -> Result<()> {
        let Planned { ref name, column, content } = self.plan;
        self.has_cells = self.has_cells || block.rows.iter().any(|row| column < row.width);
        let fail = |row: usize, fault| Err(Error::Input { line: block.rows[row].line, fault });
        match (&mut self.held, content) {
            (Held::Terms(terms), Content::Tokens(split)) => terms.add_tokens(block, column, split, first),
            (Held::Terms(terms), Content::AllBit) => terms.add_repeated(b"1", block.rows.len()),
            (Held::Terms(terms), _) => terms.add_cells(block, column),
            (Held::Integers(integers), Content::RangeStart) => {
                integers.add_values(&vec![settings.range.start as u64; block.rows.len()]);
            }
            (Held::Integers(integers), Content::Time) => {
                let mut times = Vec::with_capacity(block.rows.len());
                for row in block.rows {
                    match time::seconds(block.cell(row, column).unwrap_or_default(), settings.range) {
                        Ok(seconds) => times.push(seconds as u64),
                        Err(fault) => return fail(times.len(), fault),
                    }
                }
                integers.add_values(&times);
            }
            (Held::Integers(integers), _) => {
                let is_declared = content != Content::Value(None);
                let Err(row) = integers.add_cells(block, column, is_declared) else { return Ok(()) };
                if is_declared {
                    let value = shown(block.cell(&block.rows[row], column).unwrap_or_default());
                    return fail(row, Fault::NotAnInteger { field: name.clone(), value });
                }
                let mut terms = std::mem::take(integers).into_terms(name, writer)?;
                terms.add_cells(block, column);
                self.held = Held::Terms(terms);
            }
        }
        Ok(())
    }

    pub fn heap_bytes(&self) -> usize {
        match &self.held {
            Held::Integers(integers) => integers.heap_bytes(),
            Held::Terms(terms) => terms.heap_bytes(),
        }
    }

    pub fn spill(&mut self, writer: &ShardWriter, settings: &Settings) -> Result<()> {
        match &mut self.held {
            Held::Integers(integers) => integers.park(settings.scratch),
            Held::Terms(terms) if self.has_cells => terms.write(&self.plan.name, writer),
            Held::Terms(terms) => {
                terms.take_run();
                Ok(())
            }
        }
    }

    pub fn finish(self, writer: &ShardWriter, settings: &Settings) -> Result<Option<(String, FieldType)>> {
        let Planned { name, content, .. } = self.plan;
        let is_settled = content != Content::Value(None) || settings.usual_types.get(&name) == Some(&FieldType::Int);
        let mut terms = match self.held {
            _ if !self.has_cells => return Ok(None),
            Held::Integers(integers) if is_settled || integers.are_enough() => {
                integers.write(&name, writer)?;
                return Ok(Some((name, FieldType::Int)));
            }
            Held::Integers(integers) => integers.into_terms(&name, writer)?,
            Held::Terms(terms) => terms,
        };
        terms.write(&name, writer)?;
        Ok(Some((name, FieldType::String)))
    }
}
