//! Runs the sqllogictest files under `tests/slt`. `SHARDMILL_SLT` selects those whose path contains it.
//!
//! Each file sees the CSV and JSON Lines files of `tests/slt/data` as datasets. A value is written as in CSV output,
//! with `NULL` for NULL and `(empty)` for empty text.

use std::path::{Path, PathBuf};

use arrow::array::{Array, RecordBatch};
use shardmill_formats::output::{OutputFormat, WriteError, write_batches};
use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};

use crate::support::Fixture;

struct Database(Fixture);

fn format_rows(batch: &RecordBatch) -> Vec<Vec<String>> {
    let (format, mut text) = (OutputFormat::Delimited { separator: b',', for_spreadsheet: false }, Vec::new());
    // A first column keeps a row of one empty cell from being a blank line.
    let marker = arrow::array::Int64Array::from(vec![0; batch.num_rows()]);
    let fields =
        [&[arrow::datatypes::Field::new("", marker.data_type().clone(), true).into()], &batch.schema().fields()[..]]
            .concat();
    let columns = [&[std::sync::Arc::new(marker) as _], batch.columns()].concat();
    let marked = RecordBatch::try_new(arrow::datatypes::Schema::new(fields).into(), columns).unwrap();
    write_batches(format, &marked.schema(), [Ok::<_, WriteError>(marked.clone())].into_iter(), &mut text).unwrap();
    let format_row = |(row, record): (usize, csv::Result<csv::StringRecord>)| {
        let format_cell = |(column, cell): (&arrow::array::ArrayRef, &str)| match cell {
            _ if column.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) => "NULL".to_owned(),
            "" => "(empty)".to_owned(),
            cell => cell.to_owned(),
        };
        batch.columns().iter().zip(record.unwrap().iter().skip(1)).map(format_cell).collect()
    };
    csv::Reader::from_reader(&text[..]).records().enumerate().map(format_row).collect()
}

impl DB for Database {
    type Error = shardmill_sql::Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Self::Error> {
        let result = self.0.session.select(sql)?;
        let types = vec![DefaultColumnType::Any; result.schema().fields().len()];
        let rows = result.collect::<Result<Vec<_>, _>>()?.iter().flat_map(format_rows).collect();
        Ok(DBOutput::Rows { types, rows })
    }
}

fn list_files(pattern: &str) -> Vec<PathBuf> {
    let pattern = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/slt").join(pattern);
    glob::glob(pattern.to_str().unwrap()).unwrap().map(Result::unwrap).collect()
}

#[test]
fn slt_files_give_their_expected_results() {
    let selection = std::env::var("SHARDMILL_SLT").unwrap_or_default();
    let (mut failures, mut record_count) = (Vec::new(), 0);
    for path in list_files("**/*.slt").iter().filter(|path| path.to_string_lossy().contains(&selection)) {
        let mut runner = Runner::new(|| async { Ok(Database(Fixture::from_files(&list_files("data/*")))) });
        for record in sqllogictest::parse_file(path).unwrap() {
            record_count += 1;
            failures.extend(runner.run(record).err().map(|error| error.display(false).to_string()));
        }
    }
    assert!(record_count > 0, "no file matches {selection:?}");
    assert!(failures.is_empty(), "{} records failed:\n{}", failures.len(), failures.join("\n"));
}
