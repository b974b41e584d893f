//! Aggregates that depend on an order of their rows: lists, joined text, picks and percentiles.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::row::{RowConverter, SortField};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Signature, Volatility};

use super::collector::{Collector, Output};
use super::float_summary::{Fraction, Sample, Statistic};
use super::numeric::get_statistic_type;
use super::{Binder, Definition, SortKey};
use crate::function::convert_to_json;
use crate::{Result, Scalar, SqlType, invalid, unsupported};

pub(super) const FUNCTIONS: &[Definition] = &[
    ("array_agg", bind_array_agg),
    ("string_agg", bind_string_agg),
    ("json_agg jsonb_agg", bind_json_agg),
    ("json_object_agg", bind_json_object_agg),
    ("first_value last_value nth_value any_value", bind_pick),
    ("arg_max max_by arg_min min_by", bind_arg_extreme),
    ("mode", bind_mode),
    ("median", bind_median),
    ("percentile_cont quantile_cont percentile_disc quantile_disc", bind_percentile),
    ("approx_percentile_cont approx_percentile_cont_with_weight", bind_approximate_percentile),
];

pub(super) fn takes_within_group(name: &str) -> bool {
    name.contains("percentile") || name.starts_with("quantile") || matches!(name, "mode" | "string_agg" | "array_agg")
}

fn sort_ascending(value: &Scalar) -> SortKey {
    SortKey { value: value.clone(), is_descending: false, nulls_first: false }
}

impl Binder<'_> {
    /// With DISTINCT, rows that are equal in `order` count once.
    pub(super) fn add_collector(
        &mut self,
        value: Scalar,
        order: &[SortKey],
        output: Output,
        skips_nulls: bool,
        sql_type: SqlType,
    ) -> Result<Scalar> {
        let keys = order.iter().map(|key| self.call.context.normalize(key.value.clone()).to_column_value().to_key());
        let arguments: Vec<_> = [value.to_column_value()].into_iter().chain(keys).collect();
        let is_encodable =
            |argument: &&Scalar| RowConverter::supports_fields(&[SortField::new(argument.arrow_type().clone())]);
        if let Some(argument) = arguments.iter().find(|argument| !is_encodable(argument)) {
            return unsupported!("{} of the type {}", self.call.name, argument.sql_type());
        }
        let collector = Collector {
            // Not the function's own name, by which the shards would take it for their `min` or `max`.
            name: format!("ordered_{}", self.call.name),
            signature: Signature::variadic_any(Volatility::Immutable),
            sort_options: order.iter().map(|key| SortOptions::new(key.is_descending, key.nulls_first)).collect(),
            is_distinct: self.syntax.is_distinct,
            skips_nulls,
            output,
            return_type: sql_type.arrow.clone(),
        };
        Ok(self.add_aggregate(Arc::new(collector.into()), arguments, false, sql_type))
    }

    /// The call's ORDER BY. With DISTINCT it is completed by `values`, which alone it may refer to.
    fn read_order(&self, values: &[Scalar]) -> Result<Vec<SortKey>> {
        let mut order: Vec<_> = self.syntax.order_by.iter().chain(&self.syntax.within_group).cloned().collect();
        if self.syntax.is_distinct {
            if !order.iter().all(|key| values.contains(&self.call.context.normalize(key.value.clone()))) {
                return invalid!("with DISTINCT, the ORDER BY of {} must use only its arguments", self.call.name);
            }
            order.extend(values.iter().map(sort_ascending));
        }
        Ok(order)
    }

    /// The value that WITHIN GROUP sorts, or else the first argument, and the other arguments.
    fn read_ordered_set(&self) -> Result<(SortKey, Vec<Scalar>)> {
        match (&self.syntax.within_group[..], &self.call.arguments[..]) {
            ([key], rest) => Ok((
                SortKey { value: self.call.context.normalize(key.value.clone()).to_column_value(), ..*key },
                rest.to_vec(),
            )),
            ([], [value, rest @ ..]) => Ok((sort_ascending(&value.to_column_value()), rest.to_vec())),
            _ => invalid!("{} needs WITHIN GROUP (ORDER BY ...) with one expression", self.call.name),
        }
    }

    fn read_fraction(&self, fraction: &Scalar) -> Result<Option<f64>> {
        match self.call.coerce_argument(fraction, &SqlType::DOUBLE)?.as_literal() {
            Some(&ScalarValue::Float64(Some(value))) if !(0.0..=1.0).contains(&value) => {
                invalid!("the percentile {value} is not between 0 and 1")
            }
            Some(&ScalarValue::Float64(value)) => Ok(value),
            _ => unsupported!("{} with a fraction that is not a constant", self.call.name),
        }
    }

    fn add_joined(
        &mut self,
        text: Scalar,
        [prefix, suffix]: [&'static str; 2],
        delimiter: &str,
        sql_type: SqlType,
    ) -> Result<Scalar> {
        let order = self.read_order(&self.call.arguments)?;
        self.add_collector(
            text,
            &order,
            Output::Joined { prefix, delimiter: delimiter.to_owned(), suffix },
            true,
            sql_type,
        )
    }

    /// Interpolates between the two values nearest to `fraction`.
    fn add_continuous_percentile(&mut self, key: &SortKey, fraction: f64, sql_type: SqlType) -> Result<Scalar> {
        let context = self.call.context;
        let statistic = Statistic::Percentile(Fraction { value: fraction, is_descending: key.is_descending });
        if *key.value.sql_type() != SqlType::INTERVAL {
            let number = self.call.coerce_argument(&key.value, &SqlType::DOUBLE)?;
            return self.add_statistic::<Sample>(statistic, number.to_key(), sql_type);
        }
        let seconds = context.call_function("extract", vec![Scalar::text("epoch"), key.value.to_key()])?;
        let percentile = self.add_statistic::<Sample>(statistic, seconds, sql_type)?;
        let one_second = context.convert(Scalar::unknown(Some("1 second".to_owned())), &SqlType::INTERVAL)?;
        Ok(context.apply_operator("*", one_second, percentile)?.to_key())
    }
}

fn bind_array_agg(binder: &mut Binder) -> Result<Scalar> {
    let [value] = binder.call.get_arguments()?;
    let (order, sql_type) = (binder.read_order(&binder.call.arguments)?, value.to_column_value().sql_type().to_list());
    binder.add_collector(value, &order, Output::List, binder.syntax.ignores_nulls, sql_type)
}

fn bind_string_agg(binder: &mut Binder) -> Result<Scalar> {
    let [value, delimiter] = binder.call.get_arguments()?;
    let delimiter =
        if delimiter.is_null_literal() { "" } else { binder.call.get_constant_text(&delimiter, "delimiter")? };
    binder.add_joined(binder.call.context.convert(value, &SqlType::TEXT)?, ["", ""], delimiter, SqlType::TEXT)
}

fn bind_json_agg(binder: &mut Binder) -> Result<Scalar> {
    let [value] = binder.call.get_arguments()?;
    let element = convert_to_json(&value).coalesce(&[Scalar::text("null").with_class(SqlType::JSON.class)]);
    binder.add_joined(element, ["[", "]"], ", ", SqlType::JSON)
}

fn bind_json_object_agg(binder: &mut Binder) -> Result<Scalar> {
    let context = binder.call.context;
    let object = context.call_function("json_build_object", binder.call.get_arguments::<2>()?.into())?;
    // Each row becomes an object of one member, without its braces.
    let strip_brace = |text, name| context.call_function(name, vec![text, Scalar::literal(-1i64)]);
    let member = strip_brace(strip_brace(object, "left")?, "right")?;
    binder.add_joined(member, ["{ ", " }"], ", ", SqlType::JSON)
}

fn bind_pick(binder: &mut Binder) -> Result<Scalar> {
    let (value, output) = match (binder.call.name, &binder.call.arguments[..]) {
        ("nth_value", [value, position]) => match position.as_integer() {
            Some(position) => (value, Output::Nth(position)),
            None => return unsupported!("nth_value with a position that is not a constant integer"),
        },
        ("last_value", [value]) => (value, Output::Last),
        ("first_value" | "any_value", [value]) => (value, Output::First),
        _ => return Err(binder.call.report_mismatch()),
    };
    let (value, is_any) = (value.to_column_value(), binder.call.name == "any_value");
    let (order, sql_type) = (binder.read_order(&binder.call.arguments[..1])?, value.sql_type().clone());
    // The least value is one that does not depend on the order in which rows arrive.
    if is_any && order.is_empty() {
        return binder.add_extreme(value, false);
    }
    binder.add_collector(value, &order, output, is_any || binder.syntax.ignores_nulls, sql_type)
}

/// As in DuckDB, a row counts only if neither argument is NULL.
fn bind_arg_extreme(binder: &mut Binder) -> Result<Scalar> {
    let [value, key] = binder.call.get_arguments()?.map(|argument| argument.to_column_value());
    binder.syntax.filter = Some(Scalar::and_all(binder.syntax.filter.take().into_iter().chain([key.is_not_null()])));
    let (key, sql_type) =
        (SortKey { is_descending: binder.call.name.contains("max"), ..sort_ascending(&key) }, value.sql_type().clone());
    binder.add_collector(value, &[key], Output::First, true, sql_type)
}

fn bind_mode(binder: &mut Binder) -> Result<Scalar> {
    let (key, rest) = binder.read_ordered_set()?;
    if !rest.is_empty() {
        return Err(binder.call.report_mismatch());
    }
    binder.add_collector(
        key.value.clone(),
        std::slice::from_ref(&key),
        Output::Mode,
        true,
        key.value.sql_type().clone(),
    )
}

fn bind_median(binder: &mut Binder) -> Result<Scalar> {
    let [value] = binder.call.get_arguments()?;
    if !value.arrow_type().is_decimal() {
        return binder.add_continuous_percentile(&sort_ascending(&value), 0.5, get_statistic_type(&value));
    }
    // The mean of the middle value from below and that from above is exact.
    let [lower, upper] = [false, true].map(|is_descending| {
        let (key, output) = (
            SortKey { is_descending, ..sort_ascending(&value) },
            Output::Percentile(Fraction { value: 0.5, is_descending }),
        );
        binder.add_collector(value.clone(), &[key], output, true, value.sql_type().clone())
    });
    let context = binder.call.context;
    context.apply_operator("*", context.apply_operator("+", lower?, upper?)?, Scalar::parse_number("0.5")?)
}

fn bind_percentile(binder: &mut Binder) -> Result<Scalar> {
    let (key, rest) = binder.read_ordered_set()?;
    let [fractions] = &rest[..] else { return Err(binder.call.report_mismatch()) };
    let is_discrete = binder.call.name.ends_with("disc");
    let sql_type = if is_discrete || *key.value.sql_type() == SqlType::INTERVAL {
        key.value.sql_type().clone()
    } else {
        SqlType::DOUBLE
    };
    let context = binder.call.context;
    let mut add_percentile = |fraction: &Scalar| {
        let fraction = binder.read_fraction(fraction)?;
        let value = fraction.unwrap_or(0.0);
        let result = match is_discrete {
            true => {
                let output = Output::Percentile(Fraction { value, is_descending: key.is_descending });
                binder.add_collector(key.value.clone(), std::slice::from_ref(&key), output, true, sql_type.clone())?
            }
            false => binder.add_continuous_percentile(&key, value, SqlType::DOUBLE)?,
        };
        Ok(if fraction.is_some() { result } else { Scalar::null(&sql_type) })
    };
    let Some(fractions) = fractions.as_literal_elements()? else { return add_percentile(fractions) };
    let results = fractions.iter().map(add_percentile).collect::<Result<Vec<_>>>()?;
    let has_rows = Scalar::or_all(results.iter().map(Scalar::is_not_null));
    let list = context.convert(context.call_function("make_array", results)?, &sql_type.to_list())?;
    Ok(Scalar::case([(has_rows, list)], Scalar::null(&sql_type.to_list())))
}

fn bind_approximate_percentile(binder: &mut Binder) -> Result<Scalar> {
    let (key, mut rest) = binder.read_ordered_set()?;
    let position = usize::from(binder.call.name.ends_with("weight"));
    let fraction = binder.read_fraction(rest.get(position).ok_or_else(|| binder.call.report_mismatch())?)?;
    rest[position] =
        Scalar::literal(fraction.map(|fraction| if key.is_descending { 1.0 - fraction } else { fraction }));
    rest.insert(0, binder.call.coerce_argument(&key.value, &SqlType::DOUBLE)?);
    binder.delegate(binder.call.name, rest)
}
