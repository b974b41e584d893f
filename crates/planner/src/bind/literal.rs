//! Binds literals and parameters.

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::Value;
use shardmill_expr::{Result, Scalar, SqlType, invalid, unsupported};

use super::Binder;
use super::expression::abbreviate;
use crate::{Parameter, limits};

impl Binder<'_> {
    pub(super) fn bind_value(&mut self, value: &Value) -> Result<Scalar> {
        match value {
            Value::Null => Ok(Scalar::unknown(None)),
            Value::Boolean(value) => Ok(Scalar::literal(*value)),
            Value::Number(digits, false) => Scalar::parse_number(&digits.replace('_', "")),
            Value::SingleQuotedString(text)
            | Value::EscapedStringLiteral(text)
            | Value::UnicodeStringLiteral(text)
            | Value::NationalStringLiteral(text) => Ok(Scalar::unknown(Some(text.clone()))),
            Value::DollarQuotedString(quoted) => Ok(Scalar::unknown(Some(quoted.value.clone()))),
            Value::HexStringLiteral(digits) => {
                let parse_byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
                match digits.as_bytes().rchunks(2).rev().map(parse_byte).collect() {
                    Some(bytes) => Ok(Scalar::literal(ScalarValue::BinaryView(Some(bytes)))),
                    None => invalid!("{value} is not hexadecimal"),
                }
            }
            Value::Placeholder(name) => self.bind_parameter(name),
            _ => unsupported!("the literal {}", abbreviate(value)),
        }
    }

    fn bind_parameter(&mut self, name: &str) -> Result<Scalar> {
        let Some(number @ 1..) = name.strip_prefix('$').and_then(|digits| digits.parse::<usize>().ok()) else {
            return invalid!("{name} is no parameter; write $1, $2 and so on");
        };
        limits::PARAMETERS.check(number)?;
        self.parameter_count = self.parameter_count.max(number);
        Ok(match self.parameters.get(number - 1) {
            Some(Parameter::Value(value)) => value.clone(),
            Some(Parameter::Typed(sql_type)) => Scalar::parameter(number - 1, sql_type.clone()),
            None => Scalar::parameter(number - 1, SqlType::UNKNOWN),
        })
    }
}
