//! The read loop of formats that bring their own types.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, RecordBatch, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{filter, filter_record_batch, is_not_null};
use arrow::datatypes::Field;
use arrow::error::ArrowError;
use shardmill_schema::ColumnType;

use super::{BadRecord, BadRows, Batch, BatchColumn, Decoder, Input, Part, PartReport, Place, UNMET};
use crate::columnar::render::json_values;
use crate::columnar::{Columnar, Leaf, leaves};
use crate::infer::{Origin, reread};
use crate::source::{Bytes, Digesting, PAGE, skip};
use crate::{Digest, Error, Problem, Source};

/// The columns that a part reads.
struct Selection {
    leaves: Vec<Leaf>,
    /// Each leaf's column in the decoder, or [`UNMET`] if it is not read.
    indices: Vec<usize>,
    /// The top-level columns that hold them, ascending.
    roots: Vec<usize>,
}

/// The digest of as large a share of the file's bytes as `part` is of its rows.
fn digest_share(bytes: &Bytes, part: &Range<u64>, rows: u64) -> io::Result<Digest> {
    let [start, end] = [part.start, part.end].map(|row| match row {
        u64::MAX => bytes.len(),
        _ => (u128::from(bytes.len()) * u128::from(row) / u128::from(rows.max(1))) as u64 / PAGE * PAGE,
    });
    let mut input = Digesting::new(bytes.at(start), start..end);
    skip(&mut input, end - start)?;
    Ok(input.digest())
}

/// NULL stays NULL.
fn lists_of_one(values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let offsets = OffsetBuffer::from_lengths((0..values.len()).map(|row| usize::from(values.is_valid(row))));
    let element = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(element, offsets, filter(values, &is_not_null(values)?)?, values.nulls().cloned())?))
}

impl Decoder<'_> {
    pub(super) fn read_columnar<E: From<Error>>(
        &mut self,
        source: &Source,
        columnar: &Columnar,
        part: &Part,
        sink: &mut dyn FnMut(Batch) -> Result<(), E>,
    ) -> Result<PartReport, E> {
        let bytes = source.content.stored.open().map_err(|cause| source.unreadable(cause))?;
        let start = part.range.start;
        let mut report = PartReport { first_record: start, next_record: start, ..PartReport::default() };
        if self.digests {
            report.tally.digest =
                digest_share(&bytes, &part.range, columnar.rows()).map_err(|cause| source.unreadable(cause))?;
        }
        let selection = match self.select(columnar, source.holds_sets) {
            Ok(selection) => selection,
            Err(problem) => return Ok(PartReport { problem: Some((start, problem)), ..report }),
        };
        for rows in columnar.read(bytes, part.range.clone(), selection.roots.clone()) {
            let position = report.next_record;
            match rows.and_then(|rows| self.convert_rows(source, part.source, &selection, rows, &mut report)) {
                Ok(batch) => sink(batch)?,
                Err(problem) => report.problem = Some((position, problem)),
            }
            if report.problem.is_some() || report.tally.bad_records.len() as u64 > self.tolerated {
                break;
            }
        }
        Ok(report)
    }

    fn select(&mut self, columnar: &Columnar, holds_sets: bool) -> Result<Selection, Problem> {
        let leaves = leaves(&columnar.schema);
        let mut indices = leaves.iter().map(|leaf| self.column_index(&leaf.name)).collect::<Result<Vec<_>, _>>()?;
        // A reject is kept whole, so where there can be one, every column is read.
        let can_reject =
            self.tolerated > 0 && indices.iter().any(|&index| self.findings.columns[index].evidence.rule.binds());
        for (leaf, index) in leaves.iter().zip(&mut indices) {
            if self.findings.types_only && !holds_sets && self.trusts_schema(*index, leaf) || !self.must_read(*index) {
                *index = UNMET;
            }
        }
        let read = leaves.iter().zip(&indices).filter(|(_, index)| can_reject || **index != UNMET);
        let mut roots: Vec<usize> = read.map(|(leaf, _)| leaf.root).collect();
        roots.dedup();
        Ok(Selection { leaves, indices, roots })
    }

    /// Takes a column's type from the file's schema where its values could not change it.
    fn trusts_schema(&mut self, index: usize, leaf: &Leaf) -> bool {
        let Some(native) = leaf.column_type.filter(|_| leaf.has_settled_type) else { return false };
        let place = Place { source: 0, rows: 0, position: &|_| 0 };
        let empty = arrow::array::new_empty_array(&native.arrow());
        let fits = self.reader(index, Origin::Json, &place).read_typed(&empty, native).is_some();
        fits && self.findings.columns[index].evidence.column_type() == Some(native) && {
            self.converted(index, empty);
            true
        }
    }

    fn convert_rows(
        &mut self,
        source: &Source,
        source_index: usize,
        selection: &Selection,
        mut rows: RecordBatch,
        report: &mut PartReport,
    ) -> Result<Batch, Problem> {
        let damaged = |error: ArrowError| Problem::Damaged { format: "data".into(), detail: error.to_string() };
        let work = source.work_per_row().saturating_mul(rows.num_rows() as u64);
        let mut positions: Vec<u64> = (report.next_record..).take(rows.num_rows()).collect();
        report.next_record += rows.num_rows() as u64;
        loop {
            let place =
                Place { source: source_index, rows: rows.num_rows() as u32, position: &|row| positions[row as usize] };
            let mut failure = None;
            let converted = self.each_column(&selection.indices, &place, |decoder, position| {
                let leaf = &selection.leaves[position];
                let root = rows.column(selection.roots.partition_point(|&root| root < leaf.root));
                let column = leaf.extract(root).and_then(|array| {
                    decoder.read_array(selection.indices[position], leaf, &array, source.holds_sets, &place)
                });
                column.map_err(|error| failure = Some(error)).unwrap_or(Ok(None))
            });
            let mut bad_rows = match (failure, converted) {
                (Some(error), _) => return Err(damaged(error)),
                (None, Ok(columns)) => {
                    report.tally.rows += u64::from(place.rows);
                    report.tally.bad_records.sort_by_key(|bad| bad.position);
                    return self.batch(source, &place, columns, work);
                }
                (None, Err(bad_rows)) => bad_rows,
            };
            bad_rows.sort_by_key(|(row, _)| *row);
            bad_rows.dedup_by_key(|(row, _)| *row);
            let mut keep = vec![true; rows.num_rows()];
            for (row, reason) in bad_rows {
                let json = json_values(&StructArray::from(rows.slice(row as usize, 1))).map_err(damaged)?;
                let record = json.into_iter().flatten().collect::<String>().into_bytes();
                report.tally.bad_records.push(BadRecord { position: positions[row as usize], reason, record });
                keep[row as usize] = false;
            }
            positions = positions.iter().zip(&keep).filter_map(|(&position, &keep)| keep.then_some(position)).collect();
            rows = filter_record_batch(&rows, &BooleanArray::from(keep)).map_err(damaged)?;
        }
    }

    fn read_array(
        &mut self,
        index: usize,
        leaf: &Leaf,
        array: &ArrayRef,
        is_set: bool,
        place: &Place,
    ) -> Result<Result<Option<BatchColumn>, BadRows>, ArrowError> {
        if array.logical_null_count() == array.len() {
            return Ok(Ok(None));
        }
        let wanted = self.findings.columns[index].evidence.rule.column_type();
        let normal = match (leaf.normalise(array, wanted).ok(), wanted) {
            (Some((values, ColumnType::Scalar(scalar))), Some(ColumnType::List(_))) if is_set => {
                Some((lists_of_one(&values)?, ColumnType::List(scalar)))
            }
            (normal, _) => normal,
        };
        let may_hold_json = matches!(wanted, Some(ColumnType::JSON | ColumnType::List(_)));
        if let Some((values, native)) = &normal
            && let Some(values) = self.reader(index, Origin::Json, place).read_typed(values, *native)
        {
            return Ok(Ok(self.converted(index, values)));
        }
        // Values that must change type are read as if they had been written as JSON.
        let written = match &normal {
            Some((values, native)) if *native == ColumnType::JSON || (*native == ColumnType::TEXT && may_hold_json) => {
                values.as_string_view().iter().map(|json| json.map(str::to_owned)).collect()
            }
            Some((values, _)) => json_values(values)?,
            None => json_values(array)?,
        };
        let (cells, text) =
            reread((0..).zip(&written).filter_map(|(row, json)| Some((row, json.as_ref()?.as_bytes()))));
        Ok(self.read_cells(index, Input { cells: &cells, text: &text, origin: Origin::Json }, place))
    }
}
