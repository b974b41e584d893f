//! A table as Arrow batches. Only its cells tell its columns and their types, so the regions are first copied to disk.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, BooleanArray, Float64Array, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::{Field, Schema, SchemaRef};
use shardmill_schema::ColumnType;

use super::{Address, Cell, Gateway, Result, Row, Scan, Table, family_of, printable};
use crate::database::Sink;
use crate::rows::{failed, on_threads};

const KEY: &str = "row_key";
const SCANNERS: usize = 8;
/// With more, the qualifiers are data rather than names.
const MOST_COLUMNS: usize = 2000;
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 8 << 20;

/// What a cell's bytes are. The numbers are those of Java's `Bytes.toBytes`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Text,
    Binary,
    Integer,
    Float,
    Boolean,
}

impl FromStr for Encoding {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Ok(match name {
            "text" => Self::Text,
            "binary" => Self::Binary,
            "long" | "int" | "short" => Self::Integer,
            "double" | "float" => Self::Float,
            "boolean" => Self::Boolean,
            _ => {
                return Err(format!(
                    "{name:?} is no type; there are text, binary, long, int, short, double, float, boolean"
                ));
            }
        })
    }
}

impl Encoding {
    fn column_type(self) -> ColumnType {
        match self {
            Self::Text => ColumnType::TEXT,
            Self::Binary => ColumnType::BINARY,
            Self::Integer => ColumnType::INTEGER,
            Self::Float => ColumnType::FLOAT,
            Self::Boolean => ColumnType::BOOLEAN,
        }
    }

    /// The error is the position of a value that does not fit.
    fn decode(self, values: &[Option<&[u8]>]) -> Result<ArrayRef, usize> {
        fn each<'a, T, A: FromIterator<Option<T>>>(
            values: &[Option<&'a [u8]>],
            read: impl Fn(&'a [u8]) -> Option<T>,
        ) -> Result<A, usize> {
            values.iter().enumerate().map(|(at, value)| value.map(|bytes| read(bytes).ok_or(at)).transpose()).collect()
        }
        let integer = |bytes: &[u8]| match bytes.len() {
            2 => bytes.try_into().ok().map(i16::from_be_bytes).map(i64::from),
            4 => bytes.try_into().ok().map(i32::from_be_bytes).map(i64::from),
            _ => bytes.try_into().ok().map(i64::from_be_bytes),
        };
        let float = |bytes: &[u8]| match bytes.len() {
            4 => bytes.try_into().ok().map(f32::from_be_bytes).map(f64::from),
            _ => bytes.try_into().ok().map(f64::from_be_bytes),
        };
        Ok(match self {
            Self::Text => Arc::new(each::<_, StringViewArray>(values, |bytes| std::str::from_utf8(bytes).ok())?),
            Self::Binary => Arc::new(each::<_, BinaryViewArray>(values, Some)?),
            Self::Integer => Arc::new(each::<_, Int64Array>(values, integer)?),
            Self::Float => Arc::new(each::<_, Float64Array>(values, float)?),
            Self::Boolean => {
                Arc::new(each::<_, BooleanArray>(values, |bytes| (bytes.len() == 1).then(|| bytes[0] != 0))?)
            }
        })
    }
}

/// Whether all that has been seen of the keys, and of each column, is text.
#[derive(Default)]
struct Survey {
    has_binary_keys: bool,
    is_binary: BTreeMap<Vec<u8>, bool>,
}

/// A zero byte is valid UTF-8, but in HBase it nearly always belongs to a number.
fn is_binary(bytes: &[u8]) -> bool {
    bytes.contains(&0) || std::str::from_utf8(bytes).is_err()
}

impl Survey {
    fn see(&mut self, column: &[u8], has_binary: bool) -> Result<()> {
        match self.is_binary.get_mut(column) {
            Some(known) => *known |= has_binary,
            None => _ = self.is_binary.insert(column.to_vec(), has_binary),
        }
        let advice = "choose some with ?columns=, or read a row for each cell with ?layout=cells";
        let too_many = || failed(format!("it has more than {MOST_COLUMNS} columns; {advice}"));
        (self.is_binary.len() <= MOST_COLUMNS).then_some(()).ok_or_else(too_many)
    }
}

/// Gives all rows, in the order of their keys, to the sink that `open` makes. `known` has the type that a column has
/// been given before. The batches do not depend on the regions, so an unchanged table gives the same bytes.
pub fn read<S: Sink>(
    address: &Address,
    known: impl Fn(&str) -> Option<ColumnType>,
    open: impl FnOnce(SchemaRef) -> io::Result<S>,
) -> Result<S> {
    let table = Gateway::new(&address.connection)?.table(&address.table)?;
    let mut columns = address.columns.clone();
    columns.extend(address.family.clone().filter(|_| columns.is_empty()));
    // HBase narrows a family that is named both alone and with a qualifier.
    columns.retain(|column| !column.contains(':') || address.columns.iter().all(|other| other != family_of(column)));
    let families = table.families()?;
    if let Some(absent) = columns.iter().map(|column| family_of(column)).find(|name| families.iter().all(|f| f != name))
    {
        return Err(failed(format!("it has no column family {absent:?}; there are {}", families.join(", "))));
    }
    let (regions, folder) = (table.regions(&address.range)?, tempfile::tempdir().map_err(disk)?);
    let copies: Vec<_> =
        regions.iter().zip(0..).map(|(region, at)| (region, folder.path().join(at.to_string()))).collect();
    let surveys = on_threads(&copies, SCANNERS, |(region, path)| {
        let scan = Scan { range: region.range.clone(), columns: columns.clone(), ..Scan::default() };
        copy(&table, &scan, address.is_by_cell, path)
    })?;

    let layout = Layout::new(address, surveys, known)?;
    let sink = open(layout.schema.clone()).map_err(disk)?;
    let (mut rows, mut bytes) = (Vec::new(), 0);
    for (_, path) in &copies {
        let mut file = BufReader::with_capacity(1 << 16, File::open(path).map_err(disk)?);
        while !file.fill_buf().map_err(disk)?.is_empty() {
            let row = read_row(&mut file).map_err(disk)?;
            bytes += row.bytes();
            rows.push(row);
            if rows.len() == BATCH_ROWS || bytes >= BATCH_BYTES {
                sink.write(0, &layout.batch(&std::mem::take(&mut rows))?).map_err(disk)?;
                bytes = 0;
            }
        }
        std::fs::remove_file(path).map_err(disk)?;
    }
    if !rows.is_empty() {
        sink.write(0, &layout.batch(&rows)?).map_err(disk)?;
    }
    Ok(sink)
}

fn disk(cause: io::Error) -> super::Error {
    failed(format!("cannot keep a copy in {}: {cause}", std::env::temp_dir().display()))
}

fn copy(table: &Table, scan: &Scan, is_by_cell: bool, path: &Path) -> Result<Survey> {
    let (mut file, mut survey) =
        (BufWriter::with_capacity(1 << 16, File::create(path).map_err(disk)?), Survey::default());
    table.scan(scan, |row| {
        survey.has_binary_keys |= is_binary(&row.key);
        for cell in &row.cells {
            survey.see(if is_by_cell { b"value" } else { &cell.column }, is_binary(&cell.value))?;
        }
        let mut pieces = row.cells.chunks(if is_by_cell { 1 } else { usize::MAX });
        pieces.try_for_each(|cells| write_row(&mut file, &row.key, cells)).map(|()| true).map_err(disk)
    })?;
    file.flush().map(|()| survey).map_err(disk)
}

fn write_row(file: &mut impl Write, key: &[u8], cells: &[Cell]) -> io::Result<()> {
    fn write_bytes(file: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
        file.write_all(&(bytes.len() as i64).to_le_bytes()).and_then(|()| file.write_all(bytes))
    }
    write_bytes(file, key)?;
    file.write_all(&(cells.len() as i64).to_le_bytes())?;
    cells.iter().try_for_each(|cell| {
        write_bytes(file, &cell.column)?;
        file.write_all(&cell.timestamp.to_le_bytes())?;
        write_bytes(file, &cell.value)
    })
}

fn read_row(file: &mut impl Read) -> io::Result<Row> {
    fn number(file: &mut impl Read) -> io::Result<i64> {
        let mut bytes = [0; 8];
        file.read_exact(&mut bytes).map(|()| i64::from_le_bytes(bytes))
    }
    fn bytes(file: &mut impl Read) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; number(file)? as usize];
        file.read_exact(&mut bytes).map(|()| bytes)
    }
    let key = bytes(file)?;
    let cells = (0..number(file)?).map(|_| Ok(Cell::new(bytes(file)?, number(file)?, bytes(file)?)));
    Ok(Row { key, cells: cells.collect::<io::Result<_>>()? })
}

struct Layout {
    schema: SchemaRef,
    /// Of the key, and then of each column that has cells' values.
    encodings: Vec<(String, Encoding)>,
    /// Of each HBase column in `encodings`. `None` if there is a row for each cell.
    positions: Option<HashMap<Vec<u8>, usize>>,
}

impl Layout {
    fn new(address: &Address, surveys: Vec<Survey>, known: impl Fn(&str) -> Option<ColumnType>) -> Result<Self> {
        let mut all = Survey::default();
        match address.is_by_cell {
            true => all.see(b"value", false)?,
            false => address
                .columns
                .iter()
                .filter(|name| name.contains(':'))
                .try_for_each(|name| all.see(name.as_bytes(), false))?,
        }
        for survey in surveys {
            all.has_binary_keys |= survey.has_binary_keys;
            survey.is_binary.iter().try_for_each(|(column, &is_binary)| all.see(column, is_binary))?;
        }
        let choose = |(name, is_binary): (String, bool)| {
            let declared = address.encodings.iter().rfind(|(column, _)| *column == name).map(|(_, encoding)| *encoding);
            let is_binary = known(&name)
                .map_or(is_binary, |before| before == ColumnType::BINARY || (is_binary && before != ColumnType::TEXT));
            (name, declared.unwrap_or(if is_binary { Encoding::Binary } else { Encoding::Text }))
        };
        let columns = all.is_binary.iter().map(|(column, &is_binary)| (printable(column), is_binary));
        let encodings: Vec<_> =
            [(KEY.to_owned(), all.has_binary_keys)].into_iter().chain(columns).map(choose).collect();
        let is_absent =
            |(name, _): &&(String, _)| encodings.len() > 1 && encodings.iter().all(|(other, _)| other != name);
        if let Some((name, _)) = address.encodings.iter().find(is_absent) {
            return Err(failed(format!("types names {name:?}, which no row has; correct it, or list it in columns")));
        }
        let field = |name: &str, column_type: ColumnType| Field::new(name, column_type.arrow(), true);
        let mut fields: Vec<_> = encodings.iter().map(|(name, encoding)| field(name, encoding.column_type())).collect();
        if address.is_by_cell {
            fields.splice(1..1, [field("qualifier", ColumnType::TEXT), field("written", ColumnType::INTEGER)]);
        }
        let positions = (!address.is_by_cell).then(|| all.is_binary.into_keys().zip(1..).collect());
        Ok(Self { schema: Arc::new(Schema::new(fields)), encodings, positions })
    }

    fn batch(&self, rows: &[Row]) -> Result<RecordBatch> {
        let mut values = vec![vec![None; rows.len()]; self.encodings.len()];
        for (at, row) in rows.iter().enumerate() {
            values[0][at] = Some(&row.key[..]);
            for cell in &row.cells {
                values[self.positions.as_ref().map_or(1, |positions| positions[&cell.column])][at] =
                    Some(&cell.value[..]);
            }
        }
        let decode = |((name, encoding), values): (&(String, Encoding), &Vec<Option<&[u8]>>)| {
            encoding.decode(values).map_err(|at| {
                let (key, length) = (printable(&rows[at].key), values[at].map_or(0, <[u8]>::len));
                failed(format!(
                    "row {key}: {name} is {}, but has {length} bytes that are not; read it with ?types={name}=binary, \
                     and with --replace if the dataset has the column",
                    encoding.column_type()
                ))
            })
        };
        let mut columns = self.encodings.iter().zip(&values).map(decode).collect::<Result<Vec<_>>>()?;
        if self.positions.is_none() {
            let cells = || rows.iter().flat_map(|row| &row.cells);
            let names = StringViewArray::from_iter_values(cells().map(|cell| printable(&cell.column)));
            let times = Int64Array::from_iter_values(cells().map(|cell| cell.timestamp));
            columns.splice(1..1, [Arc::new(names) as ArrayRef, Arc::new(times)]);
        }
        RecordBatch::try_new(self.schema.clone(), columns).map_err(failed)
    }
}
