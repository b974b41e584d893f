//! `IN`, `ANY` and `ALL` over lists.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, make_comparator};
use arrow::compute::SortOptions;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;

use crate::kernel::{Arguments, Kernel, KernelResult};
use crate::{Context, Operation, Result, Scalar, SqlType, invalid};

impl Context {
    /// `value IN (list)`.
    pub fn test_in_list(&self, value: Scalar, list: Vec<Scalar>) -> Result<Scalar> {
        let value = self.normalize(value);
        let tests = self.build_equality_tests(&value, &list)?;
        if tests.len() <= 1 {
            return Ok(Scalar::or_all(tests));
        }
        value.try_bind_once(|bound| match bound == value {
            true => Ok(Scalar::or_all(tests)),
            false => self.build_equality_tests(&bound, &list).map(Scalar::or_all),
        })
    }

    /// The tests of which one must hold. All comparisons of one key with literals become one test.
    fn build_equality_tests(&self, value: &Scalar, list: &[Scalar]) -> Result<Vec<Scalar>> {
        let (mut tests, mut in_list, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for item in list {
            let test = self.compare(Operator::Eq, value.clone(), item.clone())?;
            match test.as_call(&Operation::Binary(Operator::Eq)) {
                Some([key, literal])
                    if literal.as_literal().is_some()
                        && !key.arrow_type().is_nested()
                        && in_list.first().is_none_or(|first| first == key) =>
                {
                    if in_list.is_empty() {
                        in_list.push(key.clone());
                    }
                    in_list.extend(seen.insert(literal.clone()).then(|| literal.clone()));
                }
                _ => tests.push(test),
            }
        }
        match &in_list[..] {
            [] => {}
            [key, literal] => tests.insert(0, key.compare_keys(Operator::Eq, literal.clone())),
            _ => tests.insert(0, Scalar::call(Operation::InList, in_list, SqlType::BOOLEAN)),
        }
        Ok(tests)
    }

    /// `left OPERATOR ANY (array)` or, if `is_all`, `ALL`.
    pub fn compare_with_array(&self, operator: Operator, left: Scalar, array: Scalar, is_all: bool) -> Result<Scalar> {
        if let (true, Some(negated)) = (is_all, operator.negate()) {
            return Ok(self.compare_with_array(negated, left, array, false)?.not());
        }
        let left = self.normalize(left);
        let array = self.resolve_unknown(self.normalize(array), &left.to_column_value().sql_type().to_list())?;
        let Some(element_type) = array.sql_type().get_element_type() else {
            return invalid!("ANY and ALL need an array or a subquery, not {}", array.sql_type());
        };
        if let (Operator::Eq, Some(elements)) = (operator, array.as_literal_elements()?) {
            // Each string of `array['2026-01-01']` takes the type of `left`, as it does in IN.
            let is_text = element_type == SqlType::TEXT;
            let to_item =
                |element: Scalar| if is_text { element.with_class(crate::TypeClass::Unknown) } else { element };
            return self.test_in_list(left, elements.into_iter().map(to_item).collect());
        }
        let common_type = self.find_common_type(&[left.clone(), Scalar::null(&element_type)], "ANY or ALL")?;
        let operands =
            [self.convert(array, &common_type.to_list())?.to_key(), self.convert(left, &common_type)?.to_key()];
        // The shards answer a function of this name from their index of elements.
        let name = if operator == Operator::Eq { "array_has" } else { "compare_any" };
        Ok(Kernel::with_parameter(name, operator, compare_any).set_strict_count(1).call(operands, SqlType::BOOLEAN))
    }
}

impl Scalar {
    /// The elements of a list literal that is not NULL.
    pub(crate) fn as_literal_elements(&self) -> Result<Option<Vec<Self>>> {
        let Some(ScalarValue::List(list)) = self.as_literal().filter(|list| !list.is_null()) else { return Ok(None) };
        let elements = list.value(0);
        let to_literal =
            |index| Ok(Self::literal_of_class(ScalarValue::try_from_array(&elements, index)?, self.sql_type().class));
        (0..elements.len()).map(to_literal).collect::<Result<_>>().map(Some)
    }
}

/// The arguments are a list and a value.
fn compare_any(operator: &Operator, arguments: &Arguments) -> KernelResult {
    let lists = arguments.get_array(0).as_list::<i32>();
    let compare = make_comparator(arguments.get_array(1), lists.values(), SortOptions::default())?;
    let is_satisfied = match operator {
        Operator::Eq => Ordering::is_eq,
        Operator::NotEq => Ordering::is_ne,
        Operator::Lt => Ordering::is_lt,
        Operator::LtEq => Ordering::is_le,
        Operator::Gt => Ordering::is_gt,
        _ => Ordering::is_ge,
    };
    let results = arguments.iterate_rows().map(|row| {
        let row = row.filter(|_| !arguments.cancellation.is_cancelled())?;
        let ((_, list_index), (_, value_index)) = (row.locate(0), row.locate(1));
        let mut result = Some(false);
        for element in lists.offsets()[list_index] as usize..lists.offsets()[list_index + 1] as usize {
            if row.is_null(1) || lists.values().is_null(element) {
                result = None;
            } else if is_satisfied(compare(value_index, element)) {
                return Some(true);
            }
        }
        result
    });
    Ok(Arc::new(results.collect::<BooleanArray>()))
}
