//! Types for the values that a program computes. They are stored as they come, so a field's first value
//! decides its type, which can then only widen.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, StringViewArray, new_null_array};
use arrow::compute::filter;
use arrow::datatypes::{Field, Schema};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;
use shardmill_schema::{ColumnType, MAX_COLUMNS, ScalarType};

use super::text::reject_invalid_text;
use crate::block::{Block, Cells, PADDING, Scanner, Span, Window, padded};
use crate::columnar::{leaves, render};
use crate::infer::{ColumnReader, Evidence, Origin, Text, reread, spread};
use crate::json::{Framing, JsonScanner, Kinds};
use crate::{Constraint, Problem, ReadOptions, Reason, Roles, Rule, excerpt, retype};

/// Each value is read as the one member of a record, under this key.
const KEY: &str = "v";
const RECORD_START: &[u8] = b"{\"v\":";
const LONG_INTEGER: ScalarType = ScalarType::Decimal { precision: 38, scale: 0 };

/// JSON values, as written.
#[derive(Default)]
pub struct JsonValues(Vec<u8>);

impl JsonValues {
    /// `value` must be valid JSON on one line.
    #[inline]
    pub fn push(&mut self, value: &[u8]) {
        self.0.extend_from_slice(RECORD_START);
        self.0.extend_from_slice(value);
        self.0.extend_from_slice(b"}\n");
    }

    pub fn append(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

pub struct TypedValues {
    /// Every field that has a type, with a value for each row that fits. `""` names the plain value.
    pub fields: Vec<(String, ColumnType, ArrayRef)>,
    /// The indices of the other rows, ascending.
    pub misfits: Vec<(usize, Reason)>,
}

pub struct ValueReader {
    fields: Vec<(String, Evidence)>,
    by_name: HashMap<String, usize>,
    options: ReadOptions,
}

impl ValueReader {
    pub fn new(declared: &[(String, ColumnType)], stored: &[(String, ColumnType)]) -> Self {
        let mut reader = Self { fields: Vec::new(), by_name: HashMap::new(), options: ReadOptions::default() };
        for (name, column_type) in declared {
            reader.add(name, Constraint::Declared(*column_type));
        }
        for (name, column_type) in stored {
            reader.add(name, Constraint::Stored(*column_type));
        }
        reader
    }

    /// The index of a field, which gets `constraint` if it is new.
    fn add(&mut self, name: &str, constraint: Constraint) -> usize {
        *self.by_name.entry(name.to_owned()).or_insert_with(|| {
            self.fields.push((name.to_owned(), Evidence::new(Rule { constraint, is_time: false })));
            self.fields.len() - 1
        })
    }

    fn is_declared_json(&self, name: &str) -> bool {
        let constraint = self.by_name.get(name).map(|&index| self.fields[index].1.rule.constraint);
        constraint == Some(Constraint::Declared(ColumnType::JSON))
    }

    fn column_type(&self, index: usize) -> ColumnType {
        self.fields[index].1.column_type().unwrap_or(ColumnType::TEXT)
    }

    fn scan(&self, values: &JsonValues) -> Result<(Block, Text), Problem> {
        let (mut bytes, mut block, roles) = (padded(&values.0), Block::default(), Roles::default());
        let window = Window { padded: &bytes, is_last: true, stop: usize::MAX };
        let keep_whole = |path: &str| self.is_declared_json(field_name(path));
        block.start(&window);
        let mut scanner = JsonScanner::new(&Framing::Lines, b'\n', &keep_whole, &roles);
        scanner.scan(&window, &mut block).map_err(|(_, problem)| problem)?;
        reject_invalid_text(window.content(), &mut block);
        bytes.extend_from_slice(&block.unescaped.bytes);
        bytes.extend([0; PADDING]);
        // SAFETY: the rows that are not UTF-8 have just been removed, and the cells of the others begin and end
        // beside whole characters, or are those characters with their escapes decoded.
        Ok((block, unsafe { Text::new(bytes) }))
    }

    /// Whether a new field has only empty lists here, which [`Self::read_json`] would take for lists of text.
    pub fn is_undecided(&self, values: &JsonValues) -> bool {
        let is_undecided = |(block, text): (Block, Text)| {
            let mut new = block.fields.iter().filter(|field| !self.by_name.contains_key(field_name(&field.name)));
            new.any(|field| !field.cells.spans.is_empty() && first_type(&field.cells, &text).is_none())
        };
        let has_empty_list =
            || [&b"[]"[..], b"[null"].iter().any(|list| memchr::memmem::find(&values.0, list).is_some());
        has_empty_list() && self.scan(values).is_ok_and(is_undecided)
    }

    pub fn read_json(&mut self, values: &JsonValues) -> Result<TypedValues, Problem> {
        let (mut block, text) = self.scan(values)?;
        let arrays = loop {
            let (mut arrays, mut bad_rows) = (HashMap::new(), Vec::new());
            for field in block.fields.iter().filter(|field| !field.cells.spans.is_empty()) {
                let (name, cells, rows) = (field_name(&field.name), &field.cells, block.records.len());
                let index = self.by_name.get(name).copied().unwrap_or_else(|| {
                    let first = first_type(cells, &text).unwrap_or(ColumnType::List(ScalarType::Text));
                    self.add(name, Constraint::Stored(first))
                });
                match self.convert(index, cells, &text) {
                    Ok(array) if array.len() == rows => drop(arrays.insert(index, array)),
                    Ok(array) => {
                        drop(arrays.insert(index, spread(&array, cells.rows.iter().map(|&row| row as usize), rows)))
                    }
                    Err(misfits) => bad_rows.extend(
                        misfits
                            .into_iter()
                            .map(|cell| (cells.rows[cell], self.misfit(index, cells.spans[cell].of(text.bytes())))),
                    ),
                }
            }
            if bad_rows.is_empty() {
                break arrays;
            }
            block.reject(bad_rows);
        };
        if self.fields.len() > MAX_COLUMNS {
            return Err(Problem::too_many_columns(self.by_name.keys().map(String::as_str)));
        }
        block.bad_records.sort_by_key(|(record, _)| record.start);
        let good_before = |bad: Span| block.records.partition_point(|good| good.start < bad.start);
        let misfits =
            block.bad_records.iter().enumerate().map(|(n, (bad, reason))| (n + good_before(*bad), reason.clone()));
        Ok(TypedValues { fields: self.all_fields(arrays, block.records.len()), misfits: misfits.collect() })
    }

    /// Fails with the indices of the cells that do not fit.
    fn convert(&mut self, index: usize, cells: &Cells, text: &Text) -> Result<ArrayRef, Vec<usize>> {
        let column_type = self.column_type(index);
        let (evidence, options) = (&mut self.fields[index].1, &self.options);
        let read = |evidence: &mut Evidence| {
            ColumnReader { evidence, options, origin: Origin::Json, source: 0, position: &|_| 0 }.read(cells, text)
        };
        if evidence.rule.is_declared() {
            return read(evidence);
        }
        let strangers = of_another_kind(column_type, cells, text);
        if !strangers.is_empty() {
            return Err(strangers);
        }
        let mut tried = evidence.clone();
        let outcome = read(&mut tried).or_else(|misfits| {
            // An unsigned 64-bit hash is too long for an integer, and a float would lose its digits.
            let longer = [ColumnType::Scalar(LONG_INTEGER), ColumnType::List(LONG_INTEGER)];
            let Some(longer) = longer.into_iter().find_map(|longer| column_type.widen(longer)) else {
                return Err(misfits);
            };
            tried = Evidence::new(Rule { constraint: Constraint::Stored(longer), is_time: false });
            read(&mut tried).map_err(|_| misfits)
        });
        outcome.inspect(|_| *evidence = tried)
    }

    pub fn read_arrow(&mut self, field: &Field, values: &ArrayRef) -> Result<TypedValues, ArrowError> {
        let mut found = Vec::new();
        if self.is_declared_json("") && values.data_type().is_nested() {
            let json: ArrayRef = Arc::new(StringViewArray::from(render::json_values(values)?));
            found.push((String::new(), json, ColumnType::JSON));
        } else {
            let schema = Schema::new(vec![field.clone().with_name(KEY)]);
            for leaf in leaves(&schema).into_iter().filter(|leaf| leaf.column_type.is_some()) {
                let (array, native) = leaf.normalise(&leaf.extract(values)?, None)?;
                found.push((field_name(&leaf.name).to_owned(), array, native));
            }
        }
        let (mut arrays, mut misfits) = (HashMap::new(), Vec::new());
        for (name, array, native) in found {
            let index = self.add(&name, Constraint::Stored(native));
            let (evidence, options) = (&mut self.fields[index].1, &self.options);
            let is_declared = evidence.rule.is_declared();
            let mut reader = ColumnReader { evidence, options, origin: Origin::Json, source: 0, position: &|_| 0 };
            let typed = match (reader.read_typed(&array, native), self.column_type(index)) {
                (Some(typed), _) => typed,
                (None, wanted) if is_declared || native.widen(wanted).is_some() => retype(&array, native, wanted)?,
                (None, wanted) => new_null_array(&wanted.arrow(), array.len()),
            };
            for row in (0..array.len()).filter(|&row| typed.is_null(row) && array.is_valid(row)) {
                misfits.push((row, self.misfit(index, array_value_to_string(&array, row)?.as_bytes())));
            }
            arrays.insert(index, typed);
        }
        misfits.sort_by_key(|(row, _)| *row);
        misfits.dedup_by_key(|(row, _)| *row);
        if !misfits.is_empty() {
            let fits = |row| Some(misfits.binary_search_by_key(&row, |(row, _)| *row).is_err());
            let kept: BooleanArray = (0..values.len()).map(fits).collect();
            for array in arrays.values_mut() {
                *array = filter(array, &kept)?;
            }
        }
        Ok(TypedValues { fields: self.all_fields(arrays, values.len() - misfits.len()), misfits })
    }

    fn all_fields(&self, mut arrays: HashMap<usize, ArrayRef>, rows: usize) -> Vec<(String, ColumnType, ArrayRef)> {
        let field = |index: usize| {
            let column_type = self.column_type(index);
            let array = arrays.remove(&index).unwrap_or_else(|| new_null_array(&column_type.arrow(), rows));
            (self.fields[index].0.clone(), column_type, array)
        };
        (0..self.fields.len()).map(field).collect()
    }

    fn misfit(&self, index: usize, value: &[u8]) -> Reason {
        let (column, flag) = match self.fields[index].0.as_str() {
            "" => ("value".to_owned(), String::new()),
            name => (format!("value.{name}"), format!("{name}=")),
        };
        let advice = format!("change the program, or name a type that holds all its values, such as --type {flag}json");
        Reason::Misfit { column, expected: self.column_type(index).to_string(), value: excerpt(value), advice }
    }
}

fn field_name(path: &str) -> &str {
    match &path[KEY.len()..] {
        "." => "_",
        rest => rest.strip_prefix('.').unwrap_or(rest),
    }
}

fn first_type(cells: &Cells, text: &Text) -> Option<ColumnType> {
    cells.spans.iter().find_map(|&span| own_type(span, text))
}

/// The narrowest type of a cell's kind. `None` for a list without values.
fn own_type(span: Span, text: &Text) -> Option<ColumnType> {
    let scalar = |kinds| match kinds {
        Kinds::STRING => Some(ScalarType::Text),
        Kinds::NUMBER => Some(ScalarType::Integer),
        Kinds::BOOLEAN => Some(ScalarType::Boolean),
        _ => None,
    };
    if let Some(scalar) = scalar(Kinds::of(&[span], text.bytes())) {
        return Some(scalar.into());
    }
    let (cells, text) = reread(std::iter::once((0, span.of(text.bytes()))));
    let kinds = Kinds::of(&cells.elements, text.bytes()).without(Kinds::NULL);
    let is_empty = !cells.lists.is_empty() && kinds == Kinds::NONE;
    (!is_empty).then(|| scalar(kinds).map_or(ColumnType::JSON, ColumnType::List))
}

/// The cells that only a declaration would let into a column, as the string `"12"` into one of numbers.
fn of_another_kind(column_type: ColumnType, cells: &Cells, text: &Text) -> Vec<usize> {
    let kind = |column_type: ColumnType| match column_type.scalar() {
        ScalarType::Boolean => Kinds::BOOLEAN,
        ScalarType::Integer | ScalarType::Float | ScalarType::Decimal { .. } => Kinds::NUMBER,
        ScalarType::Json => Kinds::OBJECT,
        _ => Kinds::STRING,
    };
    let is_list = |column_type| matches!(column_type, ColumnType::List(_));
    let are_all = |spans| Kinds::of(spans, text.bytes()).without(Kinds::NULL).without(kind(column_type)) == Kinds::NONE;
    let all_fit = match column_type {
        ColumnType::JSON => true,
        ColumnType::Scalar(_) => are_all(&cells.spans),
        ColumnType::List(_) => cells.lists.len() == cells.spans.len() && are_all(&cells.elements),
    };
    let fits = |cell: &usize| match own_type(cells.spans[*cell], text) {
        Some(own) => (kind(own), is_list(own)) == (kind(column_type), is_list(column_type)),
        None => is_list(column_type),
    };
    if all_fit { Vec::new() } else { (0..cells.spans.len()).filter(|cell| !fits(cell)).collect() }
}
