//! Computes SQL columns and conditions on a shard's rows.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use rayon::prelude::*;
use roaring::RoaringBitmap;
use shardmill_dataset::{Body, Derivation, Evaluator, Filled, Input, SQL_VERSION, ShardRecord, Snapshot};
use shardmill_schema::{ColumnId, ColumnType};
use shardmill_shard::{BLOCK_ROWS, ColumnRef, ShardView};
use shardmill_sql::{Formula, FormulaCompiler};

use super::Result;
use super::scope::Work;
use super::sheet::{Cell, Field, Sheet, rows_of};
use super::tasks::Computed;

/// The results for this much input are held in memory together.
const PIECE_BYTES: u64 = 128 << 20;
/// Stands for an input that has never held a value. No layer has it, so it reads as NULL.
const ABSENT: ColumnRef = (ColumnId(u32::MAX - 200), ColumnType::TEXT);

/// Computes SQL columns inside commits. Its engine is set up when it is first needed, which for most commits is never.
pub struct Formulas;

/// The columns that the definition calls `aliases`.
pub(super) fn columns_named(derivation: &Derivation, aliases: &[String]) -> Vec<ColumnRef> {
    let find = |alias: &String| derivation.inputs.iter().find(|input| input.alias == *alias)?.column;
    aliases.iter().map(|alias| find(alias).unwrap_or(ABSENT)).collect()
}

impl Evaluator for Formulas {
    fn has_changed_meaning(&self, derivation: &Derivation) -> bool {
        let definition = &derivation.definition;
        let body = if let Body::Sql(sql) = &definition.body { Some(sql) } else { None };
        let is_affected = |sql: &String| {
            let names = shardmill_sql::list_column_names(sql);
            let is_named =
                |input: &&Input| names.iter().any(|name| name.to_lowercase().ends_with(&input.alias.to_lowercase()));
            let types = derivation.inputs.iter().filter(is_named).filter_map(|input| Some(input.column?.1));
            shardmill_sql::may_differ_from_version_1(sql, &Vec::from_iter(types))
        };
        definition.sql_version < SQL_VERSION
            && (body.into_iter().chain(&definition.condition).any(is_affected)
                || Prepared::new(derivation).broken.is_some())
    }

    fn fill(
        &self,
        snapshot: &Snapshot,
        derivation: &Derivation,
        work: Vec<Work>,
    ) -> std::result::Result<Vec<Filled>, Box<dyn std::error::Error + Send + Sync>> {
        let prepared = Prepared::new(derivation);
        let layers = work.par_iter().map(|(shard, rows)| Ok(prepared.fill(snapshot, shard, rows)?.layers));
        Ok(layers.collect::<Result<Vec<_>>>()?.concat())
    }
}

/// A derivation's SQL, compiled.
pub(super) struct Prepared {
    condition: Option<Bound>,
    body: Option<Bound>,
    broken: Option<String>,
}

/// What a condition makes of some rows.
pub(super) struct Selection<'a> {
    /// Those for which it is true.
    pub rows: Cow<'a, [u32]>,
    /// For each of all rows, its result if that needs no computing. Empty if all are selected.
    pub others: Vec<Option<Cell>>,
}

impl Selection<'_> {
    /// A result for each of all rows, given one for each of the selected.
    pub fn merge<T: From<Cell>>(&self, selected: Vec<T>) -> Vec<T> {
        if self.others.is_empty() {
            return selected;
        }
        let mut selected = selected.into_iter();
        self.others.iter().filter_map(|other| other.map(T::from).or_else(|| selected.next())).collect()
    }
}

impl Prepared {
    /// SQL that no longer fits its inputs' types fails every row. It must not stop the load that changed them.
    pub fn new(derivation: &Derivation) -> Self {
        let columns: Vec<_> = derivation.inputs.iter().map(|input| (input.alias.clone(), input.column)).collect();
        let condition = derivation.definition.condition.as_ref().map(|sql| Bound::compile(sql, true, &columns));
        let body = match &derivation.definition.body {
            Body::Sql(sql) => Some(Bound::compile(sql, false, &columns)),
            Body::Program { .. } => None,
        };
        match (condition.transpose(), body.transpose()) {
            (Ok(condition), Ok(body)) => Self { condition, body, broken: None },
            (Err(error), _) | (_, Err(error)) => Self { condition: None, body: None, broken: Some(error.to_string()) },
        }
    }

    pub fn select<'a>(&self, view: &ShardView, rows: &'a [u32], sheet: &mut Sheet) -> Result<Selection<'a>> {
        match (&self.broken, &self.condition) {
            (Some(error), _) => {
                Ok(Selection { rows: Cow::default(), others: vec![Some(sheet.error(error)); rows.len()] })
            }
            (None, Some(condition)) => condition.select(view, rows, sheet),
            (None, None) => Ok(Selection { rows: rows.into(), others: Vec::new() }),
        }
    }

    /// Computes and writes the rows of a SQL column.
    pub fn fill(&self, snapshot: &Snapshot, shard: &Arc<ShardRecord>, rows: &RoaringBitmap) -> Result<Computed> {
        let (view, mut computed) = (snapshot.view_once(shard), Computed::default());
        let row_bytes = view.row_bytes(self.body.as_ref().map_or(&[], |body| &body.columns))?;
        for rows in rows_of(rows).chunks((PIECE_BYTES / row_bytes.max(1)).max(1) as usize) {
            let mut sheet = Sheet::default();
            let selection = self.select(&view, rows, &mut sheet)?;
            let mut cells = Vec::new();
            if let Some(body) = &self.body {
                cells = body.evaluate(&view, &selection.rows, |outcome, count, cells| match outcome {
                    Ok(fields) => sheet.add_sharing(fields, count, cells),
                    Err(error) => cells.push(sheet.error(&error)),
                })?;
            }
            computed.layers.extend(sheet.write(snapshot, shard, rows, &selection.merge(cells))?);
            computed.first_error = computed.first_error.or(sheet.first_error().map(str::to_owned));
        }
        Ok(computed)
    }
}

/// A formula, and the columns that its inputs are.
pub(super) struct Bound {
    pub formula: Formula,
    pub columns: Vec<ColumnRef>,
}

/// The fields of a run of rows, or the error of a single one.
type Outcome = std::result::Result<Vec<Field>, String>;

impl Bound {
    /// A column that has never held a value has no type yet, so it stands in as the first that the SQL takes.
    pub fn compile(
        sql: &str,
        is_condition: bool,
        columns: &[(String, Option<ColumnRef>)],
    ) -> shardmill_sql::Result<Self> {
        use shardmill_schema::ScalarType::{Boolean, Float, Integer, Text};
        let compile = if is_condition { FormulaCompiler::compile_condition } else { FormulaCompiler::compile };
        let attempt = |stand_in: ColumnType| {
            let read = |column: &Option<ColumnRef>| column.unwrap_or((ABSENT.0, stand_in));
            let offered: Vec<_> = columns.iter().map(|(name, column)| (name.clone(), read(column).1)).collect();
            let formula = compile(FormulaCompiler::shared(), sql, &offered)?;
            let find = |input: &String| columns.iter().find(|(name, _)| name == input).map(|(_, column)| read(column));
            Ok(Self { columns: formula.inputs.iter().filter_map(find).collect(), formula })
        };
        let others =
            [Integer.into(), Boolean.into(), ColumnType::TIMESTAMP, ColumnType::List(Float), ColumnType::List(Text)];
        let others = others.into_iter().filter(|_| columns.iter().any(|(_, column)| column.is_none()));
        attempt(ABSENT.1).or_else(|error| others.map(attempt).find(|attempt| attempt.is_ok()).unwrap_or(Err(error)))
    }

    pub fn select<'a>(&self, view: &ShardView, rows: &'a [u32], sheet: &mut Sheet) -> Result<Selection<'a>> {
        let others = self.evaluate(view, rows, |outcome, count, others| match outcome {
            Ok(fields) => {
                let verdicts = fields.first().map(|(_, _, verdicts)| verdicts.as_boolean());
                let is_true = |at| verdicts.is_some_and(|verdicts| verdicts.is_valid(at) && verdicts.value(at));
                others.extend((0..count).map(|at| (!is_true(at)).then_some(Cell::NULL)));
            }
            Err(error) => others.push(Some(sheet.error(&error))),
        })?;
        let rows = rows.iter().zip(&others).filter(|(_, other)| other.is_none()).map(|(&row, _)| row).collect();
        Ok(Selection { rows, others })
    }

    /// A result for each of `rows`. `keep` turns the outcome of so many inputs into that many results. Over a
    /// dictionary, the inputs are only the distinct values that these rows have.
    fn evaluate<T: Copy>(
        &self,
        view: &ShardView,
        rows: &[u32],
        mut keep: impl FnMut(Outcome, usize, &mut Vec<T>),
    ) -> Result<Vec<T>> {
        let distinct = match self.columns[..] {
            [column] => view.distinct(column, rows)?,
            _ => None,
        };
        let firsts = distinct.as_ref().map_or(rows, |(firsts, _)| firsts);
        let mut results = Vec::with_capacity(firsts.len());
        for rows in firsts.chunks(view.rows_at_a_time(&self.columns)?.min(BLOCK_ROWS)) {
            let inputs = view.take(&self.columns, rows)?;
            self.isolate(&inputs, rows.len(), &mut |outcome, count| keep(outcome, count, &mut results));
        }
        Ok(match distinct {
            Some((_, picks)) => picks.iter().map(|&pick| results[pick as usize]).collect(),
            None => results,
        })
    }

    /// One bad value fails a whole batch, so such a batch is halved until the bad ones stand alone.
    fn isolate(&self, inputs: &[ArrayRef], count: usize, keep: &mut impl FnMut(Outcome, usize)) {
        match self.formula.evaluate(inputs, count) {
            Err(_) if count > 1 => {
                for (start, count) in [(0, count / 2), (count / 2, count - count / 2)] {
                    self.isolate(&Vec::from_iter(inputs.iter().map(|input| input.slice(start, count))), count, keep);
                }
            }
            outcome => keep(outcome.map_err(|error| error.to_string()), count),
        }
    }
}
