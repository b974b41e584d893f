//! The stages of planning, put together.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::display::{PlanType, ToStringifiedPlan};
use datafusion::common::format::ExplainFormat;
use datafusion::common::{self, ScalarValue, ToDFSchema, internal_err};
use datafusion::logical_expr::{Analyze, Explain, Expr, LogicalPlan, TableSource};
use datafusion::sql::sqlparser::ast::{self, AnalyzeFormatKind, DescribeAlias};
use shardmill_expr::{Context, Result, Scalar, ScalarKind, SortKey, SqlType, invalid, lower_scalar, unsupported};

use crate::bind::{Binder, BoundQuery};
use crate::limits::run_with_stack;
use crate::lower::Lowerer;
use crate::optimize::optimize;
use crate::relation::{Branch, Relation};
use crate::syntax::{make_distinct_name, with_expression};
use crate::{Catalog, Statement, TableDefinition};

/// What is known of `$1`, `$2` and so on. Those beyond the list take the type that their context needs.
#[derive(Clone, Debug)]
pub enum Parameter {
    Typed(SqlType),
    /// A literal.
    Value(Scalar),
}

pub struct Plan {
    pub logical: LogicalPlan,
    /// The name and type of each result column. The names are distinct.
    pub columns: Vec<(String, SqlType)>,
    /// For each parameter up to the highest, the type that its first typed use gives it.
    pub parameter_types: Vec<Option<SqlType>>,
    /// Whether the plan is complete once the parameters in the filters of its table scans are replaced by values.
    /// Otherwise the statement must be planned again with [`Parameter::Value`].
    pub takes_values_in_scans: bool,
    /// Whether it sorts, groups, joins, unites or has a window. Otherwise its rows must keep the order of their table.
    pub may_reorder_rows: bool,
    /// Whether it has AT TIME ZONE. Otherwise its clock times are those of the session's zone.
    pub converts_time_zone: bool,
    /// Each table, with the indexes of the columns that are read from it.
    pub table_reads: Vec<(Arc<dyn TableSource>, Vec<usize>)>,
}

pub fn plan_statement(
    statement: &Statement,
    catalog: &dyn Catalog,
    context: &Context,
    parameters: &[Parameter],
) -> Result<Plan> {
    run_with_stack(statement.token_count(), || plan_tree(statement.tree(), Binder::new(context, catalog, parameters)))
}

fn plan_tree<'a>(tree: &'a ast::Statement, mut binder: Binder<'a>) -> Result<Plan> {
    let query = match tree {
        ast::Statement::Query(query) => binder.bind_query(query)?,
        ast::Statement::ExplainTable { table_name, .. } => {
            let described = binder.bind_whole_table(table_name)?;
            binder.describe(&described)
        }
        ast::Statement::Explain {
            describe_alias: DescribeAlias::Describe | DescribeAlias::Desc, statement, ..
        } if let ast::Statement::Query(query) = &**statement => {
            let described = binder.bind_query(query)?;
            binder.describe(&described)
        }
        ast::Statement::Explain { statement, .. } if matches!(**statement, ast::Statement::Query(_)) => {
            return explain_plan(plan_tree(statement, binder)?, tree);
        }
        _ => return unsupported!("this kind of statement"),
    };
    plan_query(query, binder)
}

fn plan_query(query: BoundQuery, mut binder: Binder) -> Result<Plan> {
    let BoundQuery { mut relation, outputs, ordering } = query;
    if !is_sorted_by(&relation, &ordering) {
        relation = relation.slice(ordering, 0, None);
    }
    let mut root = Branch { relation, outputs: outputs.iter().map(|output| output.value.to_column_value()).collect() };
    let mut used_names = HashMap::new();
    let names = outputs.iter().map(|output| make_distinct_name(&output.name.text, &mut used_names));
    let columns = names.zip(root.outputs.iter().map(|output| output.sql_type().clone())).collect();
    let parameter_types = infer_parameter_types(&root, &binder);

    let needed = optimize(&mut binder.graph, &mut root)?;
    let mut lowerer = Lowerer::new(&binder.graph.definitions);
    let logical = lowerer.lower_statement(&root, &needed)?;
    let reorders = |operator: &Relation| match operator {
        Relation::Slice { order_by, .. } => !order_by.is_empty(),
        Relation::Scan { source, .. } => matches!(source, crate::relation::Source::Shared(_)),
        Relation::Values { .. } | Relation::Filter { .. } | Relation::Map { .. } | Relation::Unnest { .. } => false,
        _ => true,
    };
    Ok(Plan {
        logical,
        columns,
        parameter_types,
        takes_values_in_scans: binder.constant_parameters.is_empty()
            && !lowerer.has_unbindable_parameter
            && needed.is_empty(),
        may_reorder_rows: root.relation.descendants().any(reorders),
        converts_time_zone: binder.converts_time_zone,
        table_reads: lowerer.table_reads,
    })
}

fn is_sorted_by(relation: &Relation, ordering: &[SortKey]) -> bool {
    ordering.is_empty() || matches!(relation, Relation::Slice { order_by, .. } if order_by.starts_with(ordering))
}

fn infer_parameter_types(root: &Branch, binder: &Binder) -> Vec<Option<SqlType>> {
    let mut types = vec![None; binder.parameter_count];
    let branches = std::iter::once(root).chain(&binder.graph.definitions).filter(|_| binder.parameter_count > 0);
    let scalars =
        branches.flat_map(|branch| branch.relation.descendants().flat_map(Relation::scalars).chain(&branch.outputs));
    for scalar in scalars.chain(&binder.constant_parameters) {
        scalar.visit_leaves(&mut |leaf| {
            // Any use that needs another type than text decides, since text converts to it no more once it is declared.
            if let ScalarKind::Parameter(index) = leaf.kind()
                && let Some(known) = types.get_mut(*index)
                && !leaf.sql_type().is_unknown()
                && known.as_ref().is_none_or(|known| *known == SqlType::TEXT)
            {
                *known = Some(leaf.sql_type().clone());
            }
        });
    }
    types
}

fn explain_plan(plan: Plan, tree: &ast::Statement) -> Result<Plan> {
    let ast::Statement::Explain { analyze, verbose, format, options, .. } = tree else { return Ok(plan) };
    let (mut is_analyzed, mut verbose) = (*analyze, *verbose);
    let mut format =
        format.map(|(AnalyzeFormatKind::Keyword(format) | AnalyzeFormatKind::Assignment(format))| format.to_string());
    for option in options.iter().flatten() {
        let argument = option.arg.as_ref().map(|argument| argument.to_string().to_lowercase());
        let is_enabled = !matches!(argument.as_deref(), Some("false" | "off" | "0"));
        match option.name.value.to_lowercase().as_str() {
            "analyze" => is_analyzed = is_enabled,
            "verbose" => verbose = is_enabled,
            "format" => format = argument,
            // They choose among figures that the plan has anyway, or never has.
            "costs" | "buffers" | "timing" | "summary" | "settings" => {}
            other => return unsupported!("the EXPLAIN option {other}"),
        }
    }
    let format = match format.map(|format| format.to_lowercase()).as_deref() {
        None | Some("text" | "indent") => ExplainFormat::Indent,
        Some("json" | "pgjson") => ExplainFormat::PostgresJSON,
        Some("tree") if !is_analyzed => ExplainFormat::Tree,
        Some("graphviz") if !is_analyzed => ExplainFormat::Graphviz,
        Some(other) => {
            return invalid!(
                "the format of EXPLAIN must be text, json or, without ANALYZE, tree or graphviz, not {other}"
            );
        }
    };
    let arrow_schema: Arc<Schema> = LogicalPlan::explain_schema();
    let columns = arrow_schema
        .fields()
        .iter()
        .map(|field| (field.name().clone(), SqlType::new(field.data_type().clone())))
        .collect();
    let (input, schema) = (Arc::new(plan.logical), arrow_schema.to_dfschema_ref()?);
    let logical = match is_analyzed {
        true => LogicalPlan::Analyze(Analyze {
            verbose,
            format,
            input,
            schema,
            analyze_level: None,
            analyze_categories: None,
        }),
        false => LogicalPlan::Explain(Explain {
            verbose,
            explain_format: format,
            stringified_plans: vec![input.to_stringified(PlanType::FinalLogicalPlan)],
            plan: input,
            schema,
            logical_optimization_succeeded: true,
            show_statistics: None,
        }),
    };
    Ok(Plan { logical, columns, takes_values_in_scans: false, ..plan })
}

/// An expression on one row of a table.
pub struct RowExpression {
    /// Its columns are unqualified.
    pub expr: Expr,
    pub sql_type: SqlType,
    /// The indexes of the columns that it reads, ascending.
    pub column_indexes: Vec<usize>,
}

/// A catalog without tables.
struct NoTables;

impl Catalog for NoTables {
    fn get_table(&self, _: &[ast::Ident]) -> Result<TableDefinition> {
        report_not_row_local("a subquery")
    }

    fn call_table_function(&self, _: &str, _: Vec<ScalarValue>) -> Option<Arc<dyn TableSource>> {
        None
    }
}

fn report_not_row_local<T>(construct: &str) -> Result<T> {
    invalid!(
        "a derived column must follow from its own row alone, so it cannot use {construct}; \
         use a query, a load with --transform or a dataset defined by SQL for that"
    )
}

/// Fails unless `text` is a pure function of the row. A condition is converted to boolean, as in WHERE.
pub fn plan_row_expression(
    text: &str,
    table: &TableDefinition,
    context: &Context,
    is_condition: bool,
) -> Result<RowExpression> {
    with_expression(text, |expr| {
        let mut binder = Binder::new(context, &NoTables, &[]);
        let Some((mut value, columns)) = binder.bind_row_expression(expr, table)? else {
            return report_not_row_local("an aggregate, a window, a subquery or unnest");
        };
        if is_condition {
            value = context.coerce(value, &SqlType::BOOLEAN, "the condition")?;
        }
        match () {
            () if binder.parameter_count > 0 => return report_not_row_local("a parameter"),
            () if context.has_read_clock() => return report_not_row_local("the clock, as now() and current_date do"),
            () if value.is_volatile() => return report_not_row_local("a random value, as random() and uuid() give"),
            () => value = value.to_column_value(),
        }
        let used_ids = value.collect_column_ids();
        let expr = lower_scalar(&value, &mut |leaf| match leaf.as_column() {
            Some(column) => Ok(Expr::Column(common::Column::new_unqualified(&*column.name))),
            None => internal_err!("a row expression has a variable"),
        })?;
        let column_indexes = (0..columns.len()).filter(|&index| used_ids.contains(&columns[index].id)).collect();
        Ok(RowExpression { expr, sql_type: value.sql_type().clone(), column_indexes })
    })?
}
