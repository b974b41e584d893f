//! Implicit conversions and common types.

use std::mem::discriminant;

use arrow::datatypes::{DataType, Field, TimeUnit};

use crate::decimal::{get_precision_and_scale, make_decimal_type};
use crate::temporal::parse::parse_timestamp;
use crate::types::get_canonical_type;
use crate::{Context, Result, Scalar, SqlType, TypeClass, invalid};

impl Context {
    /// An implicit conversion. An unknown literal is parsed, and an unknown parameter becomes a parameter of `target`.
    /// `usage` names the place for an error, as in "the argument of WHERE".
    pub fn coerce(&self, value: Scalar, target: &SqlType, usage: &str) -> Result<Scalar> {
        if !can_coerce(value.sql_type(), target) {
            return invalid!("{usage} must be {target}, not {}", value.sql_type());
        }
        self.convert(value, target)
    }

    /// Converts `values` to their common type, as CASE, UNION, VALUES and COALESCE do. All unknown gives text.
    pub fn unify(&self, values: Vec<Scalar>, usage: &str) -> Result<Vec<Scalar>> {
        if values.iter().all(|value| value.sql_type() == values[0].sql_type() && !value.sql_type().is_unknown()) {
            return Ok(values);
        }
        let values: Vec<_> = values.into_iter().map(|value| self.normalize(value)).collect();
        let common = self.find_common_type(&values, usage)?;
        values.into_iter().map(|value| self.convert(value, &common)).collect()
    }

    /// `values` are normalized.
    pub(crate) fn find_common_type(&self, values: &[Scalar], usage: &str) -> Result<SqlType> {
        let has_decimal = values.iter().any(|value| value.arrow_type().is_decimal());
        let mut common = SqlType::new(DataType::Null);
        for value in values.iter().filter(|value| !value.sql_type().is_unknown()) {
            // A small integer literal does not widen a decimal.
            let sql_type = match value.as_integer() {
                Some(_) if has_decimal => {
                    SqlType { arrow: make_decimal_type(value.measure_digits().0, 0), class: TypeClass::LiteralNumeric }
                }
                _ => value.sql_type().clone(),
            };
            common = match join_types(&common, &sql_type) {
                Some(joined) => joined,
                None => return invalid!("{usage} cannot combine {common} and {}; cast one of them", value.sql_type()),
            };
        }
        if common.arrow.is_null() {
            return Ok(SqlType::TEXT);
        }
        for value in values.iter().filter(|value| value.sql_type().is_unknown()) {
            common = join_types(&common, &refine_literal_type(value, &common)).unwrap_or(common);
        }
        Ok(common)
    }

    /// Gives an unknown operand the type of the other one, but keeps all digits of a literal.
    pub(crate) fn resolve_unknown(&self, value: Scalar, other_type: &SqlType) -> Result<Scalar> {
        match (value.sql_type().is_unknown(), other_type.is_unknown()) {
            (false, _) => Ok(value),
            (true, true) => self.convert(value, &SqlType::TEXT),
            (true, false) => self.convert(value.clone(), &refine_literal_type(&value, other_type)),
        }
    }

    pub(crate) fn can_coerce(value: &Scalar, target: &SqlType) -> bool {
        can_coerce(value.sql_type(), target)
    }
}

/// The type of `expected`'s family that holds a string literal without rounding.
pub(super) fn refine_literal_type(literal: &Scalar, expected: &SqlType) -> SqlType {
    let refined = literal.as_text().and_then(|text| match &expected.arrow {
        DataType::Decimal128(..) => {
            let (number, _) = crate::decimal::Decimal::parse(text.trim())?;
            Some(number.to_literal(expected.class)?.arrow_type().clone())
        }
        DataType::Timestamp(_, zone) => {
            let time = parse_timestamp(text)?.to_local();
            let has_nanos = time.nanos % 1000 != 0 && i64::try_from(time.to_nanos()).is_ok();
            Some(DataType::Timestamp(
                if has_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond },
                zone.clone(),
            ))
        }
        _ => None,
    });
    SqlType { arrow: refined.unwrap_or_else(|| expected.arrow.clone()), class: expected.class }
}

fn can_coerce(source: &SqlType, target: &SqlType) -> bool {
    let to_canonical =
        |sql_type: &SqlType| SqlType { arrow: get_canonical_type(&sql_type.arrow), class: sql_type.class };
    let (source, target) = (to_canonical(source), to_canonical(target));
    match (source.get_element_type(), target.get_element_type()) {
        _ if source.is_unknown() => true,
        (Some(source), Some(target)) => can_coerce(&source, &target),
        _ if matches!((&source.arrow, &target.arrow), (DataType::Decimal128(_, 0), DataType::Int64)) => true,
        _ => join_types(&source, &target)
            .is_some_and(|joined| discriminant(&joined.arrow) == discriminant(&target.arrow)),
    }
}

/// The class of a number that is computed exactly from numbers of these types.
pub(crate) fn combine_numeric_classes(left: &SqlType, right: &SqlType) -> TypeClass {
    let either = |has_property: fn(&SqlType) -> bool| has_property(left) || has_property(right);
    if either(|operand| *operand == SqlType::DOUBLE) {
        TypeClass::Plain
    } else if either(|operand| operand.class == TypeClass::RoundedNumeric) {
        TypeClass::RoundedNumeric
    } else if either(|operand| operand.arrow.is_decimal() && operand.class == TypeClass::Plain) {
        TypeClass::Plain
    } else if either(|operand| operand.class == TypeClass::LiteralNumeric) {
        TypeClass::LiteralNumeric
    } else {
        TypeClass::Plain
    }
}

/// The narrowest type to which both canonical types convert implicitly.
fn join_types(left: &SqlType, right: &SqlType) -> Option<SqlType> {
    use DataType::{Date32, Decimal128, Float64, Int64, List, Null, Struct, Timestamp};
    let make_number = |arrow| SqlType { arrow, class: combine_numeric_classes(left, right) };
    Some(match (&left.arrow, &right.arrow) {
        _ if left == right => left.clone(),
        (Null, _) | (Date32, Timestamp(..)) => right.clone(),
        (_, Null) | (Timestamp(..), Date32) => left.clone(),
        (Int64, Int64) => make_number(Int64),
        (Int64 | Decimal128(..), Int64 | Decimal128(..)) => {
            let [(left_precision, left_scale), (right_precision, right_scale)] =
                [&left.arrow, &right.arrow].map(get_precision_and_scale);
            let scale = left_scale.max(right_scale);
            make_number(make_decimal_type(
                (left_precision - left_scale).max(right_precision - right_scale) + scale,
                scale,
            ))
        }
        (Int64 | Decimal128(..) | Float64, Int64 | Decimal128(..) | Float64) => make_number(Float64),
        (Timestamp(left_unit, left_zone), Timestamp(right_unit, right_zone)) => SqlType {
            arrow: Timestamp(*left_unit.max(right_unit), left_zone.clone().or_else(|| right_zone.clone())),
            class: if left.class == right.class { left.class } else { TypeClass::Plain },
        },
        (List(_), List(_)) => join_types(&left.get_element_type()?, &right.get_element_type()?)?.to_list(),
        (Struct(left), Struct(right)) if left.len() == right.len() => {
            let fields = left.iter().zip(right).map(|(left, right)| {
                let [left_type, right_type] =
                    [left, right].map(|field| SqlType::new(get_canonical_type(field.data_type())));
                Some(Field::new(left.name(), join_types(&left_type, &right_type)?.arrow, true))
            });
            SqlType::new(Struct(fields.collect::<Option<Vec<_>>>()?.into()))
        }
        (left, right) if left == right => SqlType::new(left.clone()),
        _ => return None,
    })
}
