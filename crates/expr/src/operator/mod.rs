//! Infix and prefix operators.

mod arithmetic;
mod bounds;
mod comparison;
mod decimal;
mod membership;
mod temporal;

use arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;

pub(crate) use self::arithmetic::Arithmetic;
use crate::function::{self, JsonOutput};
use crate::kernel::Kernel;
use crate::{Context, Operation, Result, Scalar, SqlType, invalid, unsupported};

impl Context {
    /// Any infix operator other than AND, OR and comparisons, by its PostgreSQL symbol: `+ - * / % ^ || & | # << >>
    /// ~ ~* !~ !~* ~~ ~~* !~~ !~~* ^@ @> <@ && -> ->> #> #>> ?`, and `//` for integer division.
    pub fn apply_operator(&self, symbol: &str, left: Scalar, right: Scalar) -> Result<Scalar> {
        let operand_types = [left.sql_type().clone(), right.sql_type().clone()];
        match self.find_operator(symbol, left, right)? {
            Some(result) => Ok(result),
            None => invalid!(
                "there is no operator {} {symbol} {}; convert an operand with cast(... as TYPE)",
                operand_types[0],
                operand_types[1]
            ),
        }
    }

    /// `None` if the operator does not exist for these types.
    fn find_operator(&self, symbol: &str, left: Scalar, right: Scalar) -> Result<Option<Scalar>> {
        if let Some(arithmetic) = Arithmetic::from_symbol(symbol) {
            return self.apply_arithmetic(arithmetic, self.normalize(left), self.normalize(right));
        }
        let both_coerce = |target: &SqlType| Self::can_coerce(&left, target) && Self::can_coerce(&right, target);
        let has_list = [&left, &right].iter().any(|operand| operand.sql_type().get_element_type().is_some());
        let has_text_on_left = Self::can_coerce(&left, &SqlType::TEXT);
        Ok(Some(match symbol {
            "^" if both_coerce(&SqlType::DOUBLE) => self.call_function("power", vec![left, right])?,
            "//" if both_coerce(&SqlType::DOUBLE) => self.call_function("div", vec![left, right])?,
            "&" | "|" | "#" | "<<" | ">>" if both_coerce(&SqlType::BIGINT) => {
                apply_bitwise(symbol, self.convert(left, &SqlType::BIGINT)?, self.convert(right, &SqlType::BIGINT)?)
            }
            "||" if has_list => function::concatenate_lists(self, left, right)?,
            "||" => return function::concatenate_texts(self, left, right),
            "~" | "~*" | "!~" | "!~*" | "~~" | "~~*" | "!~~" | "!~~*" if both_coerce(&SqlType::TEXT) => {
                let match_pattern = if symbol.contains("~~") { function::match_like } else { function::match_regex };
                let (text, pattern) = (self.convert(left, &SqlType::TEXT)?, self.convert(right, &SqlType::TEXT)?);
                let is_match = match_pattern(text, pattern, symbol.ends_with('*'))?;
                if symbol.starts_with('!') { is_match.not() } else { is_match }
            }
            "^@" if both_coerce(&SqlType::TEXT) => self.call_function("starts_with", vec![left, right])?,
            "@>" if has_list => function::test_containment(self, "array_has_all", left, right)?,
            "<@" if has_list => function::test_containment(self, "array_has_all", right, left)?,
            "&&" if has_list => function::test_containment(self, "array_has_any", left, right)?,
            "@>" | "<@" if has_text_on_left => return unsupported!("the operator {symbol} on JSON"),
            "->" if has_text_on_left => function::get_json_member(self, left, right, JsonOutput::Json)?,
            "->>" if has_text_on_left => function::get_json_member(self, left, right, JsonOutput::Text)?,
            "#>" if has_text_on_left => function::follow_json_path(self, left, right, JsonOutput::Json)?,
            "#>>" if has_text_on_left => function::follow_json_path(self, left, right, JsonOutput::Text)?,
            "?" if has_text_on_left => self.call_function("json_contains", vec![left, right])?,
            _ => return Ok(None),
        }))
    }

    /// `+ - ~ @ |/ ||/`.
    pub fn apply_prefix_operator(&self, symbol: &str, operand: Scalar) -> Result<Scalar> {
        let operand = self.normalize(operand);
        let default_type = if operand.as_text().is_some() && symbol != "~" { SqlType::DOUBLE } else { SqlType::BIGINT };
        let operand = self.resolve_unknown(operand, &default_type)?;
        let (sql_type, is_number) = (operand.sql_type().clone(), operand.arrow_type().is_numeric());
        let is_signed = is_number || sql_type == SqlType::INTERVAL;
        match symbol {
            "+" if is_signed => Ok(operand),
            "-" if is_signed => Ok(arithmetic::negate(operand)),
            "~" if sql_type.arrow == DataType::Int64 => Ok(apply_bitwise("#", operand, Scalar::literal(-1i64))),
            "@" if is_number => self.call_function("abs", vec![operand]),
            "|/" if is_number => self.call_function("sqrt", vec![operand]),
            "||/" if is_number => self.call_function("cbrt", vec![operand]),
            _ => invalid!("there is no operator {symbol} {sql_type}; convert the operand with cast(... as TYPE)"),
        }
    }
}

/// As in PostgreSQL, a shift takes its count modulo 64.
fn apply_bitwise(symbol: &str, left: Scalar, right: Scalar) -> Scalar {
    let operator = match symbol {
        "&" => Operator::BitwiseAnd,
        "|" => Operator::BitwiseOr,
        "#" => Operator::BitwiseXor,
        _ => {
            let kernel = Kernel::with_parameter("shift", symbol == "<<", |&is_left, arguments| {
                let shift = if is_left { i64::wrapping_shl } else { i64::wrapping_shr };
                arguments.map_rows(|row| Ok(shift(row.get(0), row.get::<i64>(1) as u32)))
            });
            return kernel.call([left, right], SqlType::BIGINT);
        }
    };
    Scalar::call(Operation::Binary(operator), vec![left, right], SqlType::BIGINT)
}
