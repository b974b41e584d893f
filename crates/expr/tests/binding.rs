//! Properties that SQL results do not show: the shapes that the shards recognise, and the handling of raw arrays.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Operator, col};
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;
use shardmill_expr::{Column, ColumnId, Context, Operation, Scalar, SqlType, evaluate_constant, lower_scalar};

fn create_context(time_zone: &str) -> Context {
    Context::new(time_zone.into(), Vec::new())
}

fn create_column(sql_type: SqlType) -> Scalar {
    Scalar::column(&Column { id: ColumnId(0), name: "x".into(), sql_type })
}

fn create_string(text: &str) -> Scalar {
    Scalar::unknown(Some(text.to_owned()))
}

fn cast(context: &Context, value: Scalar, type_name: &str) -> Scalar {
    let target = Parser::new(&PostgreSqlDialect {}).try_with_sql(type_name).unwrap().parse_data_type().unwrap();
    context.cast(value, &target, false).unwrap()
}

fn evaluate_on_array(scalar: &Scalar, array: ArrayRef) -> ArrayRef {
    let batch = RecordBatch::try_from_iter_with_nullable([("x", array, true)]).unwrap();
    let expr = lower_scalar(scalar, &mut |_| Ok(col("x"))).unwrap();
    let physical = SessionContext::new().create_physical_expr(expr, &DFSchema::try_from(batch.schema()).unwrap());
    physical.unwrap().evaluate(&batch).unwrap().into_array(batch.num_rows()).unwrap()
}

#[test]
fn literals_are_converted_instead_of_columns() {
    let context = create_context("UTC");
    let (integer, date) = (create_column(SqlType::BIGINT), create_column(SqlType::DATE));
    let comparison = context.compare(Operator::Gt, Scalar::parse_number("2.5").unwrap(), integer.clone()).unwrap();
    assert_eq!(comparison, integer.compare_keys(Operator::LtEq, Scalar::literal(2i64)));

    let noon = cast(&context, create_string("1970-01-02 12:00"), "timestamp");
    let comparison = context.compare(Operator::GtEq, date.clone(), noon).unwrap();
    assert_eq!(comparison, date.compare_keys(Operator::Gt, Scalar::literal(ScalarValue::Date32(Some(1)))));
}

#[test]
fn year_comparison_becomes_a_range() {
    let (context, date) = (create_context("UTC"), create_column(SqlType::DATE));
    let year = context.call_function("extract", vec![Scalar::text("year"), date.clone()]).unwrap();
    let compare_day = |operator, day| date.compare_keys(operator, Scalar::literal(ScalarValue::Date32(Some(day))));
    let expected = compare_day(Operator::GtEq, 0).and(compare_day(Operator::Lt, 365));
    assert_eq!(context.compare(Operator::Eq, year, Scalar::literal(1970i64)).unwrap(), expected);
}

#[test]
fn simple_patterns_become_like_or_equality() {
    let (context, text) = (create_context("UTC"), create_column(SqlType::TEXT));
    let match_regex = |pattern| context.apply_operator("~", text.clone(), create_string(pattern)).unwrap();
    for (regex, like_pattern) in [("^ab", "ab%"), ("a_b", "%a\\_b%"), ("a\\.b$", "%a.b"), ("^a.*b.", "a%b_%")] {
        let expected = [text.clone(), Scalar::text(like_pattern)];
        assert_eq!(match_regex(regex).as_call(&Operation::Like { is_case_insensitive: false }), Some(&expected[..]));
    }
    assert_eq!(match_regex("^ab$"), text.compare_keys(Operator::Eq, Scalar::text("ab")));
}

#[test]
fn calls_are_equal_only_with_equal_parameters() {
    let (context, time) = (create_context("UTC"), create_column(SqlType::TIMESTAMP));
    let truncate = |unit| context.call_function("date_trunc", vec![Scalar::text(unit), time.clone()]).unwrap();
    assert_eq!(truncate("day"), truncate("day"));
    assert_ne!(truncate("day"), truncate("month"));
}

#[test]
fn values_in_null_slots_and_outside_a_slice_are_ignored() {
    let (context, integer) = (create_context("UTC"), create_column(SqlType::BIGINT));
    let array =
        Int64Array::new(vec![0, 0, i64::MAX, 3].into(), Some(vec![true, false, false, true].into())).slice(1, 3);
    for (symbol, expected) in [("+", 9), ("*", 18), ("/", 2), ("%", 0)] {
        let scalar = context.apply_operator(symbol, Scalar::literal(6i64), integer.clone()).unwrap();
        let results = evaluate_on_array(&scalar, Arc::new(array.clone()));
        assert_eq!((results.null_count(), results.as_primitive::<Int64Type>().value(2)), (2, expected), "{symbol}");
    }
}

#[test]
fn timestamptz_uses_the_session_zone() {
    let context = create_context("Europe/Berlin");
    let print = |value| evaluate_constant(&cast(&context, value, "text")).unwrap().to_string();
    let noon = cast(&context, create_string("2026-03-28 12:00"), "timestamptz");
    let add = |interval| print(context.apply_operator("+", noon.clone(), create_string(interval)).unwrap());
    assert_eq!(add("1 day"), "2026-03-29 12:00:00+02");
    assert_eq!(add("24 hours"), "2026-03-29 13:00:00+02");
    let midnight = context.call_function("date_trunc", vec![Scalar::text("day"), noon.clone()]).unwrap();
    assert_eq!(print(midnight.clone()), "2026-03-28 00:00:00+01");

    let is_equal = |left, right| context.compare(Operator::Eq, left, right).unwrap().as_boolean().flatten();
    let stored_instant = context.coerce(create_string("2026-03-28 11:00"), &SqlType::TIMESTAMP, "a column").unwrap();
    assert_eq!(is_equal(stored_instant, noon.clone()), Some(true));
    assert_eq!(is_equal(cast(&context, create_string("2026-03-28 12:00"), "timestamp"), noon), Some(true));
    assert_eq!(is_equal(cast(&context, create_string("2026-03-28"), "date"), midnight), Some(true));
}
