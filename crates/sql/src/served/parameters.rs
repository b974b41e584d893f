//! The values of `$1`, `$2`... in a plan that was made without them.

use arrow::array::Array;
use arrow::compute::cast;
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, lit};
use shardmill_expr::{Context, Scalar, SqlType, TypeClass, write_value};

use crate::Result;
use crate::pushdown::strip_float_key;

/// The type that a value gives its parameter. Text and NULL give none.
pub fn get_implied_type(value: &ScalarValue) -> Option<SqlType> {
    match value.data_type() {
        DataType::Null | DataType::Utf8 | DataType::Utf8View => None,
        DataType::List(element) if element.data_type().is_null() || element.data_type().is_string() => {
            Some(SqlType::TEXT.to_list())
        }
        other => Some(SqlType::new(other)),
    }
}

/// The decimal type that holds exactly the number that `text` spells.
pub fn find_numeric_type(text: &str) -> Option<SqlType> {
    let number = Scalar::parse_number(text.trim()).ok()?;
    match number.as_literal()? {
        ScalarValue::Int64(Some(integer)) => {
            let precision = integer.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1;
            Some(SqlType::new(DataType::Decimal128(precision, 0)))
        }
        ScalarValue::Decimal128(..) => Some(SqlType::new(number.arrow_type().clone())),
        _ => None,
    }
}

/// If `sql_type` is a decimal or a list of them and is too narrow for the numbers in `value`, a type that holds them.
pub fn find_wider_decimal(sql_type: &SqlType, value: &ScalarValue) -> Option<SqlType> {
    let count_digits = |sql_type: &SqlType| match sql_type.arrow {
        DataType::Decimal128(precision, scale) => Some((precision as i8 - scale, scale)),
        _ => None,
    };
    let element_type = sql_type.get_element_type();
    let (whole_digits, scale) = count_digits(element_type.as_ref().unwrap_or(sql_type))?;
    let text = value.to_string();
    let numbers =
        text.split(['{', '}', '[', ']', ',', '"']).filter_map(|number| count_digits(&find_numeric_type(number)?));
    let needed = numbers.reduce(|left, right| (left.0.max(right.0), left.1.max(right.1)))?;
    let precision = Some((needed.0 + needed.1) as u8).filter(|precision| *precision <= DECIMAL128_MAX_PRECISION)?;
    let wider = SqlType::new(DataType::Decimal128(precision, needed.1));
    (needed.0 > whole_digits || needed.1 > scale).then(|| if element_type.is_some() { wider.to_list() } else { wider })
}

/// A literal for the value of a parameter of `sql_type`. Text is read as a literal in the statement would be.
pub fn create_literal(
    context: &Context,
    value: ScalarValue,
    sql_type: &SqlType,
    ignores_offset: bool,
) -> Result<Scalar> {
    let text = match &value {
        _ if value.is_null() => return Ok(Scalar::null(sql_type)),
        ScalarValue::Utf8(text) | ScalarValue::Utf8View(text) => text.clone(),
        ScalarValue::List(list) if list.value_type().is_string() && *sql_type != SqlType::TEXT.to_list() => {
            let (list, mut text) = (cast(&**list as &dyn Array, &SqlType::TEXT.to_list().arrow)?, String::new());
            write_value(&mut text, &list, 0, TypeClass::Plain)?;
            Some(text)
        }
        _ => return Ok(Scalar::literal_of_class(value.cast_to(&sql_type.arrow)?, sql_type.class)),
    };
    let element_type = sql_type.get_element_type().unwrap_or_else(|| sql_type.clone());
    let class = match element_type.arrow {
        DataType::Timestamp(_, None) if ignores_offset => TypeClass::LocalTime,
        _ => sql_type.class,
    };
    let parsed_type = SqlType { arrow: sql_type.arrow.clone(), class };
    Ok(context.coerce(Scalar::unknown(text), &parsed_type, "a parameter")?.with_class(sql_type.class))
}

fn as_parameter_index(expr: &Expr) -> Option<usize> {
    let Expr::Placeholder(placeholder) = strip_float_key(expr) else { return None };
    placeholder.id[1..].parse::<usize>().ok()?.checked_sub(1)
}

/// Whether [`bind_in_scans`] gives filters that the shards answer as fast as those that are planned with the values.
pub fn can_bind_in_scans(plan: &LogicalPlan) -> bool {
    let is_parameter = |expr: &Expr| as_parameter_index(expr).is_some();
    let needs_planning = |expr: &Expr| {
        let mut has_parameter_operand = false;
        expr.apply_children(|operand| {
            has_parameter_operand |= is_parameter(operand);
            Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
        })?;
        Ok(match expr {
            _ if !has_parameter_operand || is_parameter(expr) => false,
            // With a value, the planner can move a conversion from the column to the constant.
            Expr::BinaryExpr(BinaryExpr { left, right, .. }) => {
                [left, right].iter().all(|side| strip_float_key(side).try_as_col().is_none())
            }
            _ => !expr.any_column_refs(),
        })
    };
    let has_such_filter = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::TableScan(scan)
            if scan.filters.iter().any(|filter| filter.exists(needs_planning).unwrap_or(true))))
    };
    matches!(plan.exists(has_such_filter), Ok(false))
}

/// For a plan that takes values in its scans. `literals` has a literal for each parameter.
pub fn bind_in_scans(plan: LogicalPlan, literals: &[Scalar]) -> Result<LogicalPlan> {
    let get_value = |expr: &Expr| {
        let literal = literals.get(as_parameter_index(expr)?)?;
        if matches!(expr, Expr::Placeholder(_)) {
            literal.as_literal().cloned()
        } else {
            literal.to_key().as_literal().cloned()
        }
    };
    let replace_parameter = |expr: Expr| {
        // `x = any($1)` can use an index as `x in (...)`.
        if let Expr::ScalarFunction(call) = &expr
            && let ("array_has", [list, tested]) = (call.name(), &call.args[..])
            && let Some(ScalarValue::List(list)) = get_value(list)
            && let elements = list.value(0)
            && list.is_valid(0)
            && !elements.is_empty()
            && !elements.data_type().is_nested()
        {
            let items = (0..elements.len()).map(|index| ScalarValue::try_from_array(&elements, index).map(lit));
            return Ok(Transformed::yes(tested.clone().in_list(items.collect::<Result<_, _>>()?, false)));
        }
        Ok(get_value(&expr).map_or(Transformed::no(expr), |value| Transformed::yes(lit(value))))
    };
    let bound = plan.transform_up(|node| {
        let LogicalPlan::TableScan(mut scan) = node else { return Ok(Transformed::no(node)) };
        for filter in &mut scan.filters {
            *filter = std::mem::take(filter).transform_down(replace_parameter).data()?;
        }
        Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
    });
    Ok(bound.data()?)
}
