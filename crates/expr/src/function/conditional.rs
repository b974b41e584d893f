//! Functions that choose among their arguments, or name a type.

use arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;

use super::{Call, Definition};
use crate::kernel::Kernel;
use crate::{Result, Scalar, SqlType, invalid, unsupported};

pub(super) const FUNCTIONS: &[Definition] = &[
    ("coalesce nvl", bind_coalesce),
    ("nvl2", bind_nvl2),
    ("nullif", bind_nullif),
    ("greatest least", bind_extreme),
    ("num_nulls num_nonnulls", bind_null_count),
    ("arrow_cast arrow_try_cast cast_to_type try_cast_to_type", bind_arrow_cast),
    ("arrow_metadata", bind_arrow_metadata),
    ("file_row_index input_file_name", |call| unsupported!("the function {}", call.name)),
];

fn bind_coalesce(call: &Call) -> Result<Scalar> {
    let values = call.context.unify(call.arguments.clone(), call.name)?;
    let (first, rest) = values.split_first().ok_or_else(|| call.report_mismatch())?;
    Ok(first.coalesce(rest))
}

fn bind_nvl2(call: &Call) -> Result<Scalar> {
    let [tested, if_present, if_null] = call.get_arguments()?;
    let results = call.context.unify(vec![if_present, if_null], call.name)?;
    Ok(Scalar::case([(tested.is_not_null(), results[0].clone())], results[1].clone()))
}

fn bind_nullif(call: &Call) -> Result<Scalar> {
    let [value, other] = call.get_arguments()?;
    // As in PostgreSQL, the result has the type in which the value is compared.
    let is_promoted = value.arrow_type().is_numeric() && *other.arrow_type() == DataType::Float64;
    let value =
        if is_promoted { call.context.unify(vec![value, other.clone()], call.name)?.swap_remove(0) } else { value };
    call.context.resolve_unknown(value, other.sql_type())?.try_bind_once(|value| {
        let is_equal = call.context.compare(Operator::Eq, value.clone(), other)?;
        Ok(Scalar::case([(is_equal, Scalar::null(value.sql_type()))], value))
    })
}

fn bind_extreme(call: &Call) -> Result<Scalar> {
    let values = call.context.unify(call.arguments.clone(), call.name)?;
    let (first, rest) = values.split_first().ok_or_else(|| call.report_mismatch())?;
    if *first.sql_type() != SqlType::INTERVAL {
        let extreme = call.with_arguments(values.iter().map(Scalar::to_key).collect::<Vec<_>>()).delegate()?;
        return Ok(extreme.with_class(first.sql_type().class));
    }
    // The key of an interval has days in place of months, so the result must be one of the original values.
    let operator = if call.name == "greatest" { Operator::Gt } else { Operator::Lt };
    let choose = |best: Scalar, other: Scalar| {
        let is_better = best.is_null().or(other.to_key().compare_keys(operator, best.to_key()));
        Scalar::case([(is_better, other)], best)
    };
    Ok(rest
        .iter()
        .fold(first.clone(), |best, other| best.bind_once(|best| other.bind_once(|other| choose(best, other)))))
}

fn bind_null_count(call: &Call) -> Result<Scalar> {
    if call.arguments.is_empty() {
        return Err(call.report_mismatch());
    }
    let kernel = Kernel::with_parameter("count_nulls", call.name == "num_nulls", |&counts_nulls, arguments| {
        arguments.map_rows(|row| {
            Ok((0..arguments.count()).filter(|&position| row.is_null(position) == counts_nulls).count() as i64)
        })
    });
    Ok(kernel
        .set_strict_count(0)
        .call(call.arguments.iter().map(Scalar::to_column_value).collect::<Vec<_>>(), SqlType::BIGINT))
}

/// DataFusion reads the key only from a literal of the type `Utf8`.
fn bind_arrow_metadata(call: &Call) -> Result<Scalar> {
    let [value, key] = &call.arguments[..] else { return call.delegate() };
    call.with_arguments([value.clone(), Scalar::literal(call.get_constant_text(key, "key")?)]).delegate()
}

/// These have Arrow's meaning, as their names say.
fn bind_arrow_cast(call: &Call) -> Result<Scalar> {
    let [value, target] = call.get_arguments()?;
    let data_type = match call.name.starts_with("arrow") {
        true => match call.get_constant_text(&target, "type")?.parse() {
            Ok(data_type) => data_type,
            Err(_) => return invalid!("the second argument of {} must name an Arrow type, such as 'Int32'", call.name),
        },
        false => target.arrow_type().clone(),
    };
    let (value, sql_type) = (value.to_column_value(), SqlType::new(data_type));
    if !arrow::compute::can_cast_types(value.arrow_type(), &sql_type.arrow) {
        return invalid!("cannot cast {} to {sql_type}", value.sql_type());
    }
    if !call.name.contains("try") {
        return Ok(value.cast_with_arrow(sql_type));
    }
    let kernel = Kernel::new("arrow_try_cast", |arguments| {
        Ok(arrow::compute::cast(arguments.get_array(0), &arguments.return_type)?)
    });
    Ok(kernel.call([value], sql_type))
}
