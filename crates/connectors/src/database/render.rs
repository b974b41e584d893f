//! A dataset's types and values, as a database wants them.

use arrow::array::{Array, AsArray};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use shardmill_schema::{ColumnType, ScalarType, TimeUnit};

use super::Result;
use super::address::Product;

/// InnoDB's longest key, in characters of four bytes.
const MYSQL_KEY_CHARACTERS: usize = 768;
const POSTGRES_KEY_BYTES: usize = 2600;
const FORMAT: FormatOptions = FormatOptions::new().with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"));

pub(super) type Row = Vec<Option<Vec<u8>>>;
/// A value, or why the database cannot take it.
type Cell = Result<Option<Vec<u8>>, &'static str>;

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub product: Product,
    pub is_mariadb: bool,
    pub key_columns: usize,
}

impl Dialect {
    /// The most that one column of the key can hold: characters in MySQL, bytes in PostgreSQL.
    fn key_length(self) -> usize {
        match self.product {
            Product::Postgres => POSTGRES_KEY_BYTES / self.key_columns,
            Product::Mysql => MYSQL_KEY_CHARACTERS / self.key_columns,
        }
    }

    /// Spelt as the server's catalog spells it.
    pub fn type_name(self, column_type: ColumnType, is_key: bool) -> String {
        let [postgres, mysql] = match column_type.scalar() {
            ScalarType::Boolean => ["boolean", "tinyint(1)"].map(String::from),
            ScalarType::Integer => ["bigint", "bigint"].map(String::from),
            ScalarType::Float => ["double precision", "double"].map(String::from),
            ScalarType::Decimal { precision, scale } => {
                ["numeric", "decimal"].map(|name| format!("{name}({precision},{scale})"))
            }
            ScalarType::Date => ["date", "date"].map(String::from),
            ScalarType::Timestamp(TimeUnit::Micros) => ["timestamp with time zone", "datetime(6)"].map(String::from),
            ScalarType::Binary if is_key => ["bytea".into(), format!("varbinary({})", self.key_length())],
            ScalarType::Binary => ["bytea", "longblob"].map(String::from),
            _ if is_key => ["text".into(), format!("varchar({})", self.key_length())],
            // Neither has a type for nanoseconds.
            ScalarType::Text | ScalarType::Timestamp(TimeUnit::Nanos) => ["text", "longtext"].map(String::from),
            ScalarType::Json => ["jsonb".into(), self.mysql_json()],
        };
        match (self.product, column_type) {
            (Product::Postgres, ColumnType::Scalar(_)) => postgres,
            (Product::Postgres, ColumnType::List(_)) => postgres + "[]",
            (Product::Mysql, ColumnType::Scalar(_)) => mysql,
            (Product::Mysql, ColumnType::List(_)) => self.mysql_json(),
        }
    }

    fn mysql_json(self) -> String {
        if self.is_mariadb { "longtext" } else { "json" }.into()
    }

    pub fn cells(self, array: &dyn Array, column_type: ColumnType, is_key: bool) -> Result<Vec<Cell>> {
        let ColumnType::List(scalar) = column_type else {
            let length = |text: &[u8]| match (self.product, column_type) {
                (Product::Mysql, ColumnType::TEXT) => String::from_utf8_lossy(text).chars().count(),
                _ => text.len(),
            };
            let checked = |cell| match cell {
                Ok(Some::<Vec<u8>>(text)) if is_key && length(&text) > self.key_length() => {
                    Err("is too long for a key")
                }
                other => other,
            };
            return Ok(self.scalars(array, column_type.scalar(), false)?.into_iter().map(checked).collect());
        };
        let list = |elements: Option<arrow::array::ArrayRef>| {
            let Some(elements) = elements else { return Ok(Ok(None)) };
            let elements: Result<Row, _> = self.scalars(&elements, scalar, true)?.into_iter().collect();
            Ok(elements.map(|elements| Some(self.list(elements, scalar).into())))
        };
        array.as_list::<i32>().iter().map(list).collect()
    }

    /// An array in PostgreSQL, and JSON in MySQL.
    fn list(self, elements: Row, scalar: ScalarType) -> String {
        let element = |element: Option<Vec<u8>>| {
            let Some(element) = element else { return "null".to_owned() };
            let text = String::from_utf8_lossy(&element);
            match (self.product, scalar) {
                (Product::Postgres, _) => format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"")),
                (_, ScalarType::Text | ScalarType::Binary | ScalarType::Date | ScalarType::Timestamp(_)) => {
                    serde_json::Value::from(text).to_string()
                }
                _ => text.into_owned(),
            }
        };
        let elements = elements.into_iter().map(element).collect::<Vec<_>>().join(",");
        if self.product == Product::Postgres { format!("{{{elements}}}") } else { format!("[{elements}]") }
    }

    fn scalars(self, array: &dyn Array, scalar: ScalarType, is_in_list: bool) -> Result<Vec<Cell>> {
        let (formatter, is_postgres) = (ArrayFormatter::try_new(array, &FORMAT)?, self.product == Product::Postgres);
        let cell = |row: usize| -> Cell {
            if array.is_null(row) {
                return Ok(None);
            }
            if scalar == ScalarType::Binary && !is_postgres && !is_in_list {
                return Ok(Some(array.as_binary_view().value(row).into()));
            }
            let text = formatter.value(row).try_to_string().map_err(|_| "is out of range")?;
            Ok(Some(match scalar {
                ScalarType::Boolean if !is_in_list => vec![if text == "true" { b'1' } else { b'0' }],
                ScalarType::Binary if is_postgres => format!("\\x{text}").into(),
                ScalarType::Text if is_postgres && text.contains('\0') => return Err("has a NUL character"),
                ScalarType::Json if is_postgres && text.replace(r"\\", "").contains(r"\u0000") => {
                    return Err("has a NUL character");
                }
                ScalarType::Float if !is_postgres && text.ends_with(char::is_alphabetic) => {
                    return Err("is not finite");
                }
                ScalarType::Date | ScalarType::Timestamp(_)
                    if text.starts_with(['-', '+']) || text.starts_with("0000") =>
                {
                    return Err("is outside the years 1 to 9999");
                }
                _ => text.into(),
            }))
        };
        Ok((0..array.len()).map(cell).collect())
    }
}
