//! Counts, sums, averages, extremes and variances.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};

use super::checked_sum::CheckedSum;
use super::collector::Output;
use super::float_aggregate::FloatAggregate;
use super::float_summary::{Extreme, Moments, Statistic, Summary, Total};
use super::{Binder, Definition, SortKey};
use crate::decimal::{MAX_PRECISION, make_decimal_type};
use crate::kernel::Kernel;
use crate::temporal::interval::{self, Interval};
use crate::temporal::report_out_of_range;
use crate::{Result, Scalar, SqlType, unsupported};

pub(super) const FUNCTIONS: &[Definition] = &[
    ("count", bind_count),
    ("sum", |binder| binder.read_summand().and_then(|value| binder.add_sum(value))),
    ("avg mean", bind_average),
    ("min max", bind_extreme),
    ("bool_and bool_or every", bind_boolean),
    ("variance var var_samp var_sample", |binder| bind_variance(binder, Statistic::SampleVariance)),
    ("var_pop var_population", |binder| bind_variance(binder, Statistic::PopulationVariance)),
    ("stddev stddev_samp", |binder| bind_variance(binder, Statistic::SampleDeviation)),
    ("stddev_pop", |binder| bind_variance(binder, Statistic::PopulationDeviation)),
];

/// The type of a statistic that is computed in doubles. For an exact argument PostgreSQL returns a numeric.
pub(super) fn get_statistic_type(argument: &Scalar) -> SqlType {
    if *argument.sql_type() == SqlType::DOUBLE { SqlType::DOUBLE } else { SqlType::ROUNDED_DOUBLE }
}

impl Binder<'_> {
    /// The only argument, which must be a number or an interval.
    fn read_summand(&self) -> Result<Scalar> {
        let [value] = self.call.get_arguments()?;
        if *value.sql_type() == SqlType::INTERVAL { Ok(value) } else { self.call.resolve_number(&value) }
    }

    pub(super) fn add_statistic<S: Summary>(
        &mut self,
        statistic: Statistic,
        value: Scalar,
        sql_type: SqlType,
    ) -> Result<Scalar> {
        let value = self.call.coerce_argument(&value, &SqlType::DOUBLE)?;
        let is_distinct = self.syntax.is_distinct && !matches!(statistic, Statistic::Min | Statistic::Max);
        Ok(self.add_aggregate(FloatAggregate::<S>::create(statistic), vec![value], is_distinct, sql_type))
    }

    fn add_count(&mut self, value: Scalar) -> Scalar {
        self.add_aggregate(count_udaf(), vec![value], self.syntax.is_distinct, SqlType::BIGINT)
    }

    fn add_sum(&mut self, value: Scalar) -> Result<Scalar> {
        let SqlType { arrow, class } = value.sql_type().clone();
        let arrow = match arrow {
            DataType::Float64 => return self.add_statistic::<Total>(Statistic::Sum, value, SqlType { arrow, class }),
            DataType::Interval(_) => return self.add_interval_sum(&value),
            DataType::Decimal128(precision, scale) => make_decimal_type(i32::from(precision) + 10, scale.into()),
            _ => arrow,
        };
        Ok(self.add_aggregate(
            Arc::new(CheckedSum::default().into()),
            vec![value],
            self.syntax.is_distinct,
            SqlType { arrow, class },
        ))
    }

    /// Months, days and nanoseconds are added separately.
    fn add_interval_sum(&mut self, value: &Scalar) -> Result<Scalar> {
        if self.syntax.is_distinct {
            return unsupported!("DISTINCT in {} of intervals", self.call.name);
        }
        let sum_part = |part: usize| {
            let kernel = Kernel::with_parameter("interval_part", part, |&part, arguments| {
                arguments.map_values(|value: Interval| {
                    [i128::from(value.months), value.days.into(), value.nanoseconds.into()][part]
                })
            });
            self.add_sum(kernel.call([value.clone()], SqlType::new(make_decimal_type(MAX_PRECISION / 2, 0))))
        };
        let totals = (0..3).map(sum_part).collect::<Result<Vec<_>>>()?;
        let kernel = Kernel::new("join_interval_parts", |arguments| {
            arguments.map_rows(|row| {
                let [months, days, nanos] = [0, 1, 2].map(|position| row.get::<i128>(position));
                // The nanoseconds of an interval hold 292 years; a larger total moves to the days.
                let carry_to_days = || interval::build(months, days, 0)?.checked_add(interval::from_nanos(nanos)?);
                interval::build(months, days, nanos).or_else(carry_to_days).ok_or_else(report_out_of_range)
            })
        });
        Ok(kernel.call(totals, SqlType::INTERVAL))
    }
}

fn bind_count(binder: &mut Binder) -> Result<Scalar> {
    let value = match &binder.call.arguments[..] {
        [] => Scalar::literal(1i64),
        [value] => value.to_column_value(),
        _ => return Err(binder.call.report_mismatch()),
    };
    Ok(binder.add_count(value))
}

fn bind_average(binder: &mut Binder) -> Result<Scalar> {
    let value = binder.read_summand()?;
    match value.arrow_type() {
        DataType::Float64 | DataType::Int64 => {
            binder.add_statistic::<Total>(Statistic::Average, value.clone(), get_statistic_type(&value))
        }
        // The sum is NULL where the count is zero.
        _ => binder.call.context.apply_operator("/", binder.add_sum(value.clone())?, binder.add_count(value)),
    }
}

fn bind_extreme(binder: &mut Binder) -> Result<Scalar> {
    let [value] = binder.call.get_arguments()?;
    binder.add_extreme(value.to_column_value(), binder.call.name == "max")
}

impl Binder<'_> {
    pub(super) fn add_extreme(&mut self, value: Scalar, is_max: bool) -> Result<Scalar> {
        let sql_type = value.sql_type().clone();
        match sql_type.arrow {
            DataType::Float64 => self.add_statistic::<Extreme>(
                if is_max { Statistic::Max } else { Statistic::Min },
                value.to_key(),
                sql_type,
            ),
            // Their order is that of their keys.
            _ if sql_type == SqlType::INTERVAL || sql_type.arrow.is_nested() => {
                let key = SortKey { value: value.clone(), is_descending: is_max, nulls_first: false };
                self.add_collector(value, &[key], Output::First, true, sql_type)
            }
            _ => Ok(self.add_aggregate(if is_max { max_udaf() } else { min_udaf() }, vec![value], false, sql_type)),
        }
    }
}

fn bind_boolean(binder: &mut Binder) -> Result<Scalar> {
    let mut arguments = binder.call.coerce_arguments(&[SqlType::BOOLEAN], &[])?;
    let is_or = binder.call.name == "bool_or";
    binder.syntax.is_distinct = false;
    match binder.syntax.is_window {
        // These can drop rows from a sliding frame.
        true => binder.add_extreme(arguments.remove(0), is_or),
        false => binder.delegate(if is_or { "bool_or" } else { "bool_and" }, arguments),
    }
}

fn bind_variance(binder: &mut Binder, statistic: Statistic) -> Result<Scalar> {
    let [value] = binder.call.get_arguments()?;
    let sql_type = get_statistic_type(&value);
    binder.add_statistic::<Moments>(statistic, value, sql_type)
}
