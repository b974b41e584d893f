//! Plans a statement on the tables that have been opened for it.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl};
use datafusion::common::ScalarValue;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::functions_table::generate_series::{GenerateSeriesFunc, RangeFunc};
use datafusion::logical_expr::{ScalarUDF, TableSource, lit};
use datafusion::sql::sqlparser::ast::Ident;
use shardmill_expr::{Context, SqlType, TypeClass, invalid};
use shardmill_formats::output::{json_field, mark_local_time};
use shardmill_planner::{Catalog, Parameter, Plan, Statement, TableDefinition, TableName};

use crate::table::Table;
use crate::{Error, Result, pushdown};

pub const DEFAULT_TIME_ZONE: &str = "UTC";

/// The table of each of a statement's table names.
pub type NamedTables = [(TableName, Table)];

/// `None` if there is nothing but space, comments and semicolons.
pub fn parse_optional_query(sql: &str) -> Result<Option<Statement>> {
    match Statement::parse(sql)? {
        Some(statement) if !statement.is_read_only() => Err(Error::NotAQuery),
        statement => Ok(statement),
    }
}

pub fn parse_query(sql: &str) -> Result<Statement> {
    parse_optional_query(sql)?.ok_or_else(|| Error::Syntax("it holds no statement".to_owned()))
}

/// Fails unless `text` is one whole expression, which in brackets cannot change the statement around it.
pub fn check_expression(text: &str) -> Result<()> {
    Ok(shardmill_planner::check_expression(text)?)
}

/// The context of one statement, which starts now.
pub fn create_context(time_zone: &str) -> Context {
    static MATCH_WORDS: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| Arc::new(pushdown::MatchWords::default().into()));
    Context::new(time_zone.into(), vec![MATCH_WORDS.clone()])
}

pub struct Planned {
    pub plan: Plan,
    /// The tables that the plan scans, which may lack columns that the statement does not name.
    pub tables: Vec<(TableName, Table)>,
}

pub fn plan_statement(
    state: &SessionState,
    context: &Context,
    statement: &Statement,
    tables: &NamedTables,
    parameters: &[Parameter],
) -> Result<Planned> {
    let plan_on = |tables: Vec<(TableName, Table)>| {
        let catalog = StatementCatalog { state, tables: &tables };
        shardmill_planner::plan_statement(statement, &catalog, context, parameters).map(|plan| Planned { plan, tables })
    };
    let narrowed: Vec<_> = tables.iter().map(|(name, table)| (name.clone(), table.narrowed_for(statement))).collect();
    let is_narrowed = narrowed.iter().any(|(_, table)| table.is_partial());
    match plan_on(narrowed) {
        // On the whole tables, a name can stand for a whole row, and an error can suggest any column.
        Err(error) if is_narrowed && !matches!(error, shardmill_expr::Error::Limit(_)) => Ok(plan_on(tables.to_vec())?),
        planned => Ok(planned?),
    }
}

pub fn create_result_field(name: &str, sql_type: &SqlType) -> Field {
    let field = Field::new(name, sql_type.arrow.clone(), true);
    if *sql_type == SqlType::JSON { json_field(field) } else { field }
}

pub fn create_result_schema(plan: &Plan) -> SchemaRef {
    let fields = plan.columns.iter().map(|(name, sql_type)| match create_result_field(name, sql_type) {
        field if plan.converts_time_zone && sql_type.class == TypeClass::LocalTime => mark_local_time(field),
        field => field,
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

struct StatementCatalog<'a> {
    state: &'a SessionState,
    tables: &'a NamedTables,
}

impl Catalog for StatementCatalog<'_> {
    fn get_table(&self, name: &[Ident]) -> shardmill_expr::Result<TableDefinition> {
        match self.tables.iter().find(|(known, _)| known.parts == name) {
            Some((_, table)) => Ok(table.to_definition()),
            None => invalid!("{} cannot be read here; a WITH table can only read those before it", name[0]),
        }
    }

    fn call_table_function(&self, name: &str, arguments: Vec<ScalarValue>) -> Option<Arc<dyn TableSource>> {
        let function: &dyn TableFunctionImpl = match name {
            "generate_series" => &GenerateSeriesFunc {},
            "range" => &RangeFunc {},
            _ => return None,
        };
        let arguments: Vec<_> = arguments.into_iter().map(lit).collect();
        function.call_with_args(TableFunctionArgs::new(&arguments, self.state)).ok().map(provider_as_source)
    }
}
