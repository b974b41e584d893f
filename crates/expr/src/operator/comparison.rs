//! Comparisons of two values.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::logical_expr::Operator;

use super::bounds::{compare_with_literal, compare_year};
use crate::decimal::{MAX_PRECISION, make_decimal_type};
use crate::kernel::Kernel;
use crate::temporal::TimeEncoding;
use crate::{Context, Result, Scalar, SqlType, invalid};

impl Context {
    /// `=`, `<>`, `<`, `<=`, `>`, `>=` and `IS [NOT] DISTINCT FROM`. Unless it is constant, the result is an
    /// [`crate::Operation::Binary`] on two keys wherever that is possible, so that joins and indexes can use it.
    pub fn compare(&self, operator: Operator, left: Scalar, right: Scalar) -> Result<Scalar> {
        let (left, right) = (self.normalize(left), self.normalize(right));
        let left = self.resolve_unknown(left, right.sql_type())?;
        let right = self.resolve_unknown(right, left.sql_type())?;
        let is_json = |operand: &Scalar| *operand.sql_type() == SqlType::JSON;
        let is_ordering = matches!(operator, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq);
        if is_json(&left) != is_json(&right) || (is_json(&left) && is_ordering) {
            let (left, right) = (left.sql_type(), right.sql_type());
            return invalid!("there is no operator {left} {operator} {right}; read a JSON value with ->>, and cast it");
        }
        let operands = [left, right];
        let Ok(common_type) = self.find_common_type(&operands, "a comparison") else {
            let [left, right] = operands.each_ref().map(Scalar::sql_type);
            return invalid!("cannot compare {left} with {right}; convert one of them with cast(... as TYPE)");
        };
        let [left, right] = operands;
        match (left.as_literal(), right.as_literal(), operator.swap()) {
            (Some(_), None, Some(swapped)) => self.compare_resolved(swapped, right, left, &common_type),
            _ => self.compare_resolved(operator, left, right, &common_type),
        }
    }

    /// If only one operand is a literal, it is `right`.
    fn compare_resolved(
        &self,
        operator: Operator,
        left: Scalar,
        right: Scalar,
        common_type: &SqlType,
    ) -> Result<Scalar> {
        if right.is_null_literal() {
            return Ok(match operator {
                Operator::IsDistinctFrom => left.is_not_null(),
                Operator::IsNotDistinctFrom => left.is_null(),
                _ => Scalar::null(&SqlType::BOOLEAN),
            });
        }
        if let Some(range) = compare_year(operator, &left, &right)? {
            return Ok(range);
        }
        let [left, right] = self.align_zones(left, right)?;
        if let Some(literal) = right.as_literal()
            && left.arrow_type() != right.arrow_type()
            && let Some(comparison) = compare_with_literal(operator, &left, literal)?
        {
            return Ok(comparison);
        }
        let whole_digits = [&left, &right].map(Scalar::measure_digits).map(|(precision, scale)| precision - scale);
        let is_mixed = left.arrow_type() != right.arrow_type();
        // The common type may not hold all values of both operands.
        let to_key = |value: Scalar| match common_type.arrow {
            DataType::Decimal128(_, scale)
                if whole_digits[0].max(whole_digits[1]) + i32::from(scale) > MAX_PRECISION =>
            {
                Ok(value.cast_with_arrow(SqlType::new(DataType::Decimal256(2 * MAX_PRECISION as u8, scale))))
            }
            DataType::Timestamp(TimeUnit::Nanosecond, _) if is_mixed => Ok(count_epoch_nanos(value)),
            _ => self.convert(value, common_type).map(|value| value.to_key()),
        };
        Ok(to_key(left)?.compare_keys(operator, to_key(right)?))
    }
}

fn count_epoch_nanos(time: Scalar) -> Scalar {
    let kernel = Kernel::new("epoch_nanos", |arguments| {
        let encoding = TimeEncoding::new(arguments.get_type(0))?;
        arguments.map_rows(|row| Ok(encoding.read_instant(row, 0).to_nanos()))
    });
    kernel.call([time], SqlType::new(make_decimal_type(MAX_PRECISION, 0)))
}
