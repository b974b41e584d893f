//! Says why a value does not fit its column, and which flag would let it.

use shardmill_schema::{ColumnType, ScalarType};

use super::Decoder;
use crate::error::excerpt;
use crate::infer::Finding;
use crate::{Constraint, Reason};

impl Decoder<'_> {
    pub(super) fn misfit(&self, index: usize, value: &[u8]) -> Reason {
        let Finding { name, evidence, .. } = &self.findings.columns[index];
        let column_type = evidence.rule.column_type();
        let has = |marks: &[u8]| value.iter().any(|byte| marks.contains(byte));
        let looks_numeric = value.iter().all(|byte| b"0123456789.,+- ".contains(byte));
        if column_type.is_none() && !evidence.rule.is_time {
            let (expected, advice) = ("the ordering column".into(), "it takes numbers or times, not both".into());
            return Reason::Misfit { column: name.clone(), expected, value: excerpt(value), advice };
        }
        let advice = match (column_type.map(ColumnType::scalar), evidence.rule.constraint) {
            (None | Some(ScalarType::Date | ScalarType::Timestamp(_)), _) if has(b"/") => {
                "correct it, or give the order of day and month with --date-order".into()
            }
            (Some(ScalarType::Integer | ScalarType::Float | ScalarType::Decimal { .. }), _)
                if looks_numeric && has(b",") =>
            {
                "correct it, or name the decimal mark with --decimal-mark".into()
            }
            (Some(stored), Constraint::Stored(_)) if looks_numeric && !has(b".-") && stored != ScalarType::Float => {
                format!("correct it, or pass --type '{name}={stored}' to read such values as {stored}")
            }
            (_, Constraint::Declared(_)) => "correct it, declare another type, or make it NULL with --null".into(),
            _ => "correct it, or make it NULL with --null".into(),
        };
        let expected = column_type.map_or("the time column".into(), |column_type| column_type.to_string());
        Reason::Misfit { column: name.clone(), expected, value: excerpt(value), advice }
    }
}
