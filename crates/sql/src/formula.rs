//! SQL expressions that are pure functions of one row, as derived columns need them.

use std::sync::OnceLock;

use arrow::array::ArrayRef;
use arrow::datatypes::Field;
use datafusion::common::DataFusionError;
use datafusion::logical_expr::execution_props::ExecutionProps;
use shardmill_planner::{RowExpression, plan_row_expression};
use shardmill_schema::{Column, ColumnId, ColumnType};
use shardmill_shard::{Cache, Computed, Filter};

use crate::planning::{DEFAULT_TIME_ZONE, create_context, create_result_field};
use crate::pushdown::{Compiler, from_shard_error};
use crate::table::Table;
use crate::{Error, Result, ShardTable};

/// Has the functions of a [`crate::Session`], but no tables and no threads.
pub struct FormulaCompiler {
    properties: ExecutionProps,
}

pub struct Formula {
    /// The names of the columns that it reads, in the order in which they were offered.
    pub inputs: Vec<String>,
    /// For each column that `computed` takes, its place in `inputs`.
    places: Vec<usize>,
    computed: Computed,
    field: Field,
}

impl FormulaCompiler {
    /// One for the whole process.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<FormulaCompiler> = OnceLock::new();
        SHARED.get_or_init(|| Self { properties: ExecutionProps::new() })
    }

    /// A condition as the shards run it, and the columns that it reads.
    pub(crate) fn compile_filter(&self, sql: &str, columns: &[Column]) -> Result<(Filter, Vec<Column>)> {
        let (expression, table, used) = plan_formula(sql, columns.to_vec(), true)?;
        Ok((Compiler { table: &table, properties: &self.properties }.filter(&[expression.expr])?, used))
    }

    /// Like [`Self::compile`], for a formula that is true or false.
    pub fn compile_condition(&self, sql: &str, columns: &[(String, ColumnType)]) -> Result<Formula> {
        let formula = self.compile(sql, columns)?;
        if *formula.field.data_type() != ColumnType::BOOLEAN.arrow() {
            return Err(Error::Statement(format!("{sql} is not a condition; compare it with something")));
        }
        Ok(formula)
    }

    pub fn compile(&self, sql: &str, columns: &[(String, ColumnType)]) -> Result<Formula> {
        let column = |((name, column_type), id): (&(String, ColumnType), u32)| Column {
            id: ColumnId(id),
            name: name.clone(),
            column_type: *column_type,
            token_index: false,
        };
        let (expression, table, used) = plan_formula(sql, columns.iter().zip(0..).map(column).collect(), false)?;
        let computed = Compiler { table: &table, properties: &self.properties }.compile(&expression.expr)?;
        let place = |(id, _): &(ColumnId, ColumnType)| used.iter().position(|column| column.id == *id);
        Ok(Formula {
            inputs: used.iter().map(|column| column.name.clone()).collect(),
            places: computed.columns.iter().filter_map(place).collect(),
            field: create_result_field("", &expression.sql_type).with_data_type(computed.data_type.clone()),
            computed,
        })
    }
}

/// The expression, a table that has `columns` and no rows, and the columns that the expression reads.
fn plan_formula(
    sql: &str,
    columns: Vec<Column>,
    is_condition: bool,
) -> Result<(RowExpression, ShardTable, Vec<Column>)> {
    let cache = Cache::new(0);
    let definition = Table::of_shards("input", columns.clone(), Vec::new(), &cache).to_definition();
    let expression = plan_row_expression(sql, &definition, &create_context(DEFAULT_TIME_ZONE), is_condition)?;
    let used = expression.column_indexes.iter().map(|&index| columns[index].clone()).collect();
    Ok((expression, ShardTable::new(columns, Vec::new(), cache), used))
}

impl Formula {
    /// `inputs` has `rows` values for each of [`Self::inputs`]. The result is in a dataset's types: one column with no
    /// name or, for a struct, one for each `.field`.
    pub fn evaluate(&self, inputs: &[ArrayRef], rows: usize) -> Result<Vec<(String, ColumnType, ArrayRef)>> {
        let arguments: Vec<_> = self.places.iter().map(|&place| inputs[place].clone()).collect();
        let values = (self.computed.function)(&arguments, rows).map_err(from_shard_error)?;
        Ok(shardmill_formats::stored_columns(&self.field, &values).map_err(DataFusionError::from)?)
    }
}
