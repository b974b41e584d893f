//! Lowers joins.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{self, NullEquality};
use datafusion::logical_expr::{Join, JoinConstraint, JoinType, LogicalPlan, Operator, lit};
use shardmill_expr::{Operation, Result, Scalar};

use super::{Lowerer, add_inputs, create_field, create_schema};
use crate::optimize::split_join_key;
use crate::relation::{ColumnSet, JoinKind, Relation};

impl Lowerer<'_> {
    pub(super) fn lower_join(
        &mut self,
        kind: &JoinKind,
        left: &Relation,
        right: &Relation,
        conditions: &[Scalar],
        needed: &ColumnSet,
    ) -> Result<LogicalPlan> {
        let join_type = match kind {
            JoinKind::Mark(mark) if !needed.contains(&mark.id) => return self.lower(left, needed, None),
            JoinKind::Mark(_) => JoinType::LeftMark,
            JoinKind::Inner => JoinType::Inner,
            JoinKind::Left => JoinType::Left,
            JoinKind::Full => JoinType::Full,
            JoinKind::Semi => JoinType::LeftSemi,
            JoinKind::Anti => JoinType::LeftAnti,
        };
        let (left_ids, right_ids) = (left.collect_output_ids(), right.collect_output_ids());
        let (mut keys, mut strict_keys, mut residual) = (Vec::new(), Vec::new(), Vec::new());
        for condition in conditions {
            // A key is computed for all rows, also those that an earlier condition guards it against.
            match split_join_key(condition, &left_ids, &right_ids)
                .filter(|_| residual.is_empty() || !condition.may_fail())
            {
                Some(key) => {
                    strict_keys.extend(condition.as_call(&Operation::Binary(Operator::Eq)).map(|_| key));
                    keys.push(key);
                }
                None => residual.push(condition.clone()),
            }
        }
        // A hash join treats NULL alike in all its keys. Where only some may match it, the others are tested too.
        let matches_null = strict_keys.len() < keys.len();
        let mut right = std::borrow::Cow::Borrowed(right);
        if matches_null && !strict_keys.is_empty() {
            let tests = strict_keys.iter().map(|(_, right_key)| right_key.is_not_null());
            match kind {
                JoinKind::Full => residual.extend(tests),
                _ => right = std::borrow::Cow::Owned(right.into_owned().filter(tests)),
            }
        }

        let used_ids = add_inputs(needed, &residual);
        let (left, left_keys) = self.lower_with_keys(left, &(&used_ids & &left_ids), keys.iter().map(|key| key.0))?;
        let (right, right_keys) =
            self.lower_with_keys(&right, &(&used_ids & &right_ids), keys.iter().map(|key| key.1))?;
        let filter = match residual.is_empty() {
            true => (keys.is_empty() && join_type != JoinType::Inner).then(|| lit(true)),
            false => Some(self.lower_scalar(&Scalar::and_all(residual))?),
        };
        let has_right_columns = matches!(join_type, JoinType::Inner | JoinType::Left | JoinType::Full);
        let input_fields = left.schema().iter().chain(right.schema().iter().filter(|_| has_right_columns));
        let mut fields: Vec<_> =
            input_fields.map(|column| create_field(&column.into(), column.1.data_type())).collect();
        if let JoinKind::Mark(mark) = kind {
            // The physical operator chooses the name, so only the qualifier can be unique.
            let name = common::Column::new(Some(self.create_qualifier("exists")), "mark");
            fields.push(create_field(&name, &DataType::Boolean));
            self.names.insert(mark.id, name);
        }
        Ok(LogicalPlan::Join(Join {
            left: Arc::new(left),
            right: Arc::new(right),
            on: left_keys.into_iter().zip(right_keys).collect(),
            filter,
            join_type,
            join_constraint: JoinConstraint::On,
            schema: create_schema(fields)?,
            null_equality: if matches_null { NullEquality::NullEqualsNull } else { NullEquality::NullEqualsNothing },
            null_aware: false,
        }))
    }
}
