//! `CAST`: from the name of a type, with its modifiers, to a conversion.

use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::exec_err;
use datafusion::sql::sqlparser::ast::{self, ArrayElemTypeDef, CharacterLength, ExactNumberInfo, TimezoneInfo};

use super::implicit::refine_literal_type;
use crate::decimal::{MAX_PRECISION, make_decimal_type};
use crate::kernel::{Kernel, report_overflow};
use crate::temporal::interval::{self, Interval};
use crate::temporal::{TimeEncoding, Unit};
use crate::{Context, Result, Scalar, SqlType, TypeClass, invalid, unsupported};

/// The scale of `numeric` for a value that has none of its own. It leaves 20 digits before the point.
const DEFAULT_NUMERIC_SCALE: i32 = 18;

impl Context {
    /// `CAST` or, if `is_try`, `TRY_CAST`. Typed literals such as `date '2026-01-01'` come here too.
    pub fn cast(&self, value: Scalar, target: &ast::DataType, is_try: bool) -> Result<Scalar> {
        use ast::DataType as Sql;
        if let Sql::Interval { fields: Some(fields), .. } = target {
            return self.make_interval_literal(value, Some(&fields.to_string().to_lowercase()));
        }
        let is_real = *value.arrow_type() == DataType::Float32;
        let value = if is_real { value } else { self.normalize(value) };
        let sql_type = self.resolve_type(target, &value)?;
        let converted = self.convert_or_try(value, &sql_type, is_try)?;
        match target {
            Sql::Varchar(Some(length))
            | Sql::CharacterVarying(Some(length))
            | Sql::CharVarying(Some(length))
            | Sql::Nvarchar(Some(length)) => self.truncate_text(converted, length),
            // Trailing spaces are insignificant in this type, so it is held without them.
            Sql::Char(length) | Sql::Character(length) => {
                let length = length.unwrap_or(CharacterLength::IntegerLength { length: 1, unit: None });
                self.call_function("rtrim", vec![self.truncate_text(converted, &length)?])
            }
            Sql::Timestamp(Some(places), _)
            | Sql::Time(Some(places), _)
            | Sql::Interval { precision: Some(places), .. } => round_seconds(converted, *places),
            Sql::Uuid => Ok(normalize_uuid(converted, is_try)),
            _ => Ok(converted),
        }
    }

    fn truncate_text(&self, text: Scalar, length: &CharacterLength) -> Result<Scalar> {
        let CharacterLength::IntegerLength { length, .. } = length else { return Ok(text) };
        let truncated =
            self.call_function("left", vec![text, Scalar::literal((*length).min(i32::MAX as u64) as i64)])?;
        Ok(self.normalize(truncated))
    }

    /// A type without modifiers takes its scale or time unit from `value`.
    fn resolve_type(&self, target: &ast::DataType, value: &Scalar) -> Result<SqlType> {
        use ast::DataType as Sql;
        let resolve_timestamp = |places: &Option<u64>, has_zone: bool| {
            let unit = match (places, value.arrow_type()) {
                (Some(7..), _) | (None, DataType::Timestamp(TimeUnit::Nanosecond, _)) => TimeUnit::Nanosecond,
                _ => TimeUnit::Microsecond,
            };
            let local = SqlType { arrow: DataType::Timestamp(unit, None), class: TypeClass::LocalTime };
            let sql_type = if has_zone { self.get_timestamptz_type(unit) } else { local };
            if places.is_none() { refine_literal_type(value, &sql_type) } else { sql_type }
        };
        Ok(SqlType::new(match target {
            Sql::Bool | Sql::Boolean => DataType::Boolean,
            Sql::TinyInt(_) => DataType::Int8,
            Sql::SmallInt(_) | Sql::Int2(_) => DataType::Int16,
            Sql::Int(_) | Sql::Integer(_) | Sql::Int4(_) | Sql::Int32 => DataType::Int32,
            Sql::BigInt(_) | Sql::Int8(_) | Sql::Int64 | Sql::Signed | Sql::SignedInteger => DataType::Int64,
            Sql::Real | Sql::Float4 | Sql::Float32 | Sql::Float(ExactNumberInfo::Precision(..=24)) => DataType::Float32,
            Sql::Float(_) | Sql::Float8 | Sql::Float64 | Sql::Double(_) | Sql::DoublePrecision => DataType::Float64,
            Sql::Numeric(digits) | Sql::Decimal(digits) | Sql::Dec(digits) => return resolve_decimal(digits, value),
            Sql::Text
            | Sql::String(_)
            | Sql::Uuid
            | Sql::Varchar(_)
            | Sql::CharacterVarying(_)
            | Sql::CharVarying(_)
            | Sql::Nvarchar(_)
            | Sql::Char(_)
            | Sql::Character(_) => DataType::Utf8View,
            Sql::JSON | Sql::JSONB => return Ok(SqlType::JSON),
            Sql::Bytea => DataType::BinaryView,
            Sql::Date => DataType::Date32,
            Sql::Time(_, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => SqlType::TIME.arrow,
            Sql::Timestamp(places, zone) => {
                return Ok(resolve_timestamp(places, matches!(zone, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone)));
            }
            Sql::Datetime(places) | Sql::TimestampNtz(places) => return Ok(resolve_timestamp(places, false)),
            Sql::Interval { .. } => SqlType::INTERVAL.arrow,
            Sql::Array(
                ArrayElemTypeDef::SquareBracket(element, _)
                | ArrayElemTypeDef::AngleBracket(element)
                | ArrayElemTypeDef::Parenthesis(element),
            ) => {
                let element_type = value.sql_type().get_element_type().unwrap_or(SqlType::TEXT);
                return Ok(self.resolve_type(element, &Scalar::null(&element_type))?.to_list());
            }
            Sql::Struct(fields, _) => {
                let fields = fields.iter().enumerate().map(|(index, field)| {
                    let name = field.field_name.as_ref().map_or_else(|| format!("c{index}"), |name| name.value.clone());
                    Ok(Field::new(name, self.resolve_type(&field.field_type, &Scalar::unknown(None))?.arrow, true))
                });
                DataType::Struct(fields.collect::<Result<Vec<_>>>()?.into())
            }
            Sql::Custom(name, _) => {
                match name.to_string().to_lowercase().replace('"', "").trim_start_matches("pg_catalog.") {
                    "text" | "name" | "varchar" | "bpchar" | "char" => DataType::Utf8View,
                    "bool" => DataType::Boolean,
                    "int2" => DataType::Int16,
                    "int4" => DataType::Int32,
                    "int8" | "oid" => DataType::Int64,
                    "float4" => DataType::Float32,
                    "float8" => DataType::Float64,
                    "date" => DataType::Date32,
                    "numeric" => return resolve_decimal(&ExactNumberInfo::None, value),
                    name @ ("timestamp" | "timestamptz") => return Ok(resolve_timestamp(&None, name == "timestamptz")),
                    name => return unsupported!("the type {name}"),
                }
            }
            _ => return unsupported!("the type {}", target.to_string().to_lowercase()),
        }))
    }
}

fn resolve_decimal(digits: &ExactNumberInfo, value: &Scalar) -> Result<SqlType> {
    let (precision, scale) = match (*digits, value.arrow_type()) {
        (ExactNumberInfo::Precision(precision), _) => (precision, 0),
        (ExactNumberInfo::PrecisionAndScale(precision, scale), _) => (precision, scale),
        (_, DataType::Decimal128(..)) if value.sql_type().class == TypeClass::RoundedNumeric => {
            return Ok(value.sql_type().clone());
        }
        (_, DataType::Decimal128(..) | DataType::Int64) => {
            let (precision, scale) = value.measure_digits();
            return Ok(SqlType::new(make_decimal_type(precision, scale)));
        }
        _ => {
            let arrow = make_decimal_type(MAX_PRECISION, DEFAULT_NUMERIC_SCALE);
            let class = if value.as_text().is_some() { TypeClass::Plain } else { TypeClass::RoundedNumeric };
            return Ok(refine_literal_type(value, &SqlType { arrow, class }));
        }
    };
    if !(1..=MAX_PRECISION as u64).contains(&precision) || !(0..=precision as i64).contains(&scale) {
        return invalid!(
            "decimal({precision},{scale}) needs a precision from 1 to {MAX_PRECISION} \
             and a scale from 0 to the precision"
        );
    }
    Ok(SqlType::new(make_decimal_type(precision as i32, scale as i32)))
}

/// Rounds a timestamp, a time or an interval to `places` fractional digits of a second.
fn round_seconds(value: Scalar, places: u64) -> Result<Scalar> {
    let step = 10i64.pow(9 - places.min(9) as u32) / TimeEncoding::new(value.arrow_type())?.get_tick_nanos();
    if step <= 1 {
        return Ok(value);
    }
    let kernel = Kernel::with_parameter("round_seconds", step, |&step, arguments| {
        let round = |ticks: i64| {
            let rounded = ticks.checked_add(step / 2).and_then(|ticks| ticks.checked_sub(ticks.rem_euclid(step)));
            rounded.ok_or_else(|| report_overflow("a rounded time"))
        };
        match arguments.return_type {
            DataType::Interval(_) => arguments.map_rows(|row| {
                let value: Interval = row.get(0);
                Ok(Interval {
                    nanoseconds: round(value.nanoseconds.saturating_abs())? * value.nanoseconds.signum(),
                    ..value
                })
            }),
            _ => arguments.map_rows(|row| round(row.get(0))),
        }
    });
    let sql_type = value.sql_type().clone();
    Ok(kernel.call([value], sql_type))
}

/// A UUID is held as text, in lower case and with hyphens.
fn normalize_uuid(text: Scalar, is_try: bool) -> Scalar {
    let kernel = Kernel::with_parameter("to_uuid", is_try, |&is_try, arguments| {
        arguments.write_optional_rows(&mut |row, output| {
            let text = row.get_text(0);
            output.extend(text.chars().filter(|c| !"{-}".contains(*c)).map(|c| c.to_ascii_lowercase()));
            if output.len() != 32 || !output.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                return if is_try { Ok(false) } else { exec_err!("cannot cast '{text}' to uuid") };
            }
            [20, 16, 12, 8].into_iter().for_each(|index| output.insert(index, '-'));
            Ok(true)
        })
    });
    kernel.set_partial(!is_try).call([text], SqlType::TEXT)
}

impl Context {
    /// `INTERVAL value [unit]`, where `unit` is in lower case and singular. It may be a range such as `day to second`.
    pub fn make_interval_literal(&self, value: Scalar, unit: Option<&str>) -> Result<Scalar> {
        let value = self.normalize(value);
        let name = unit.and_then(|unit| unit.rsplit(' ').next()).unwrap_or("second");
        let Some(last_unit) = Unit::parse(name) else { return invalid!("there is no interval unit {name}") };
        // PostgreSQL's own fields also truncate: `interval '1.5' day` is one day.
        let is_truncating = matches!(last_unit, Unit::Year | Unit::Month | Unit::Day | Unit::Hour | Unit::Minute);
        let precision = if is_truncating { last_unit } else { Unit::Nanosecond };
        let kernel = Kernel::with_parameter("to_interval", (last_unit, precision), |&(unit, precision), arguments| {
            arguments.map_rows(|row| match interval::parse(row.get_text(0), unit) {
                Some(parsed) => Ok(interval::truncate(parsed, precision)),
                None => exec_err!("cannot cast '{}' to interval", row.get_text(0)),
            })
        });
        Ok(kernel.set_partial(true).call([self.convert(value, &SqlType::TEXT)?], SqlType::INTERVAL))
    }
}
