//! CSV, TSV, JSON and JSON Lines, which differ only in what stands around the cells.

use std::fmt::Display;
use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use serde_json::Value;

use super::WriteError;
use super::cell::{Cell, Style, cells};
use super::ordered::encode_in_order;

pub struct Layout {
    schema: SchemaRef,
    style: Style,
    pub header: Vec<u8>,
    /// What precedes each column's cell.
    before: Vec<Vec<u8>>,
    row_end: &'static [u8],
    /// The rows are a JSON array: each starts with a comma, which the first must lose, and the end is marked.
    pub is_one_document: bool,
}

impl Layout {
    pub fn delimited(schema: &SchemaRef, separator: u8, for_spreadsheet: bool) -> Self {
        let style = Style::Delimited { separator, for_spreadsheet };
        Self {
            schema: schema.clone(),
            style,
            header: [names(schema, style).join(&separator), b"\n".into()].concat(),
            before: separators(schema, b"", separator),
            row_end: b"\n",
            is_one_document: false,
        }
    }

    pub fn json(schema: &SchemaRef) -> Self {
        Self {
            schema: schema.clone(),
            style: Style::Json,
            header: [br#"{"columns":["#, &*names(schema, Style::Json).join(&b','), br#"],"rows":["#].concat(),
            before: separators(schema, b",[", b','),
            row_end: b"]",
            is_one_document: true,
        }
    }

    pub fn json_lines(schema: &SchemaRef) -> Self {
        let keys = separators(schema, b"{", b',').into_iter().zip(names(schema, Style::Json));
        Self {
            schema: schema.clone(),
            style: Style::Json,
            header: Vec::new(),
            before: keys.map(|(separator, name)| [separator, name, b":".into()].concat()).collect(),
            row_end: b"}\n",
            is_one_document: false,
        }
    }

    pub fn encode(&self, batch: &RecordBatch) -> Result<Vec<u8>, WriteError> {
        let columns = self.schema.fields().iter().zip(batch.columns());
        let columns: Vec<Cell> =
            columns.map(|(field, array)| cells(field, array, self.style)).collect::<Result<_, _>>()?;
        let mut out = Vec::with_capacity(16 * batch.num_rows() * columns.len());
        for row in 0..batch.num_rows() {
            let start = out.len();
            for (before, cell) in self.before.iter().zip(&columns) {
                match before[..] {
                    [byte] => out.push(byte),
                    _ => out.extend_from_slice(before),
                }
                cell(row, &mut out);
            }
            // Readers skip a blank line, which would lose a row whose only cell is NULL.
            if out.len() == start {
                out.extend_from_slice(b"\"\"");
            }
            out.extend_from_slice(self.row_end);
        }
        Ok(out)
    }
}

fn names(schema: &SchemaRef, style: Style) -> Vec<Vec<u8>> {
    let name = |name: &str| {
        let mut text = Vec::new();
        style.write_text(name, &mut text);
        text
    };
    schema.fields().iter().map(|field| name(field.name())).collect()
}

fn separators(schema: &SchemaRef, first: &[u8], later: u8) -> Vec<Vec<u8>> {
    (0..schema.fields().len()).map(|column| if column == 0 { first.to_vec() } else { vec![later] }).collect()
}

pub fn write<E: From<WriteError> + Display>(
    layout: Layout,
    batches: impl Iterator<Item = Result<RecordBatch, E>>,
    out: &mut impl Write,
) -> Result<(), E> {
    let mut write = |bytes: &[u8]| out.write_all(bytes).map_err(|error| E::from(error.into()));
    write(&layout.header)?;
    let mut skip = usize::from(layout.is_one_document);
    let rows = batches.filter(|batch| !batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0));
    let written =
        encode_in_order(rows, |batch| layout.encode(&batch), |text| write(&text?[std::mem::take(&mut skip)..]));
    if layout.is_one_document {
        let error = written.as_ref().err().map(|error| format!(r#","error":{}"#, Value::from(error.to_string())));
        write(format!("]{}}}\n", error.unwrap_or_default()).as_bytes())?;
    }
    written
}
