//! From a WHERE clause to a shard filter.

use arrow::array::{Array, AsArray, new_null_array};
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::{InList, Like};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr, lit};
use shardmill_schema::ColumnType;
use shardmill_shard::{ColumnFilter, ColumnRef, Filter, ValueSet};

use super::expression::Compiler;
use super::match_words;
use super::ranges::Ranges;

/// An expression, and whether it is to be false instead of true.
type Condition<'a> = (&'a Expr, bool);

impl Compiler<'_> {
    /// The filter for rows on which all `conditions` are true.
    pub fn filter(self, conditions: &[Expr]) -> Result<Filter> {
        self.junction(conditions.iter().map(|expr| (expr, false)).collect(), true)
    }

    /// AND of `conditions` if `all`, else OR.
    fn junction(self, mut conditions: Vec<Condition<'_>>, all: bool) -> Result<Filter> {
        let mut by_column: Vec<(ColumnRef, Vec<(Ranges, Expr)>)> = Vec::new();
        let mut parts = Vec::new();
        conditions.reverse();
        while let Some((expr, negated)) = conditions.pop() {
            match expr {
                Expr::Alias(alias) => conditions.push((&alias.expr, negated)),
                Expr::Not(inner) => conditions.push((inner, !negated)),
                Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
                    if ((*op == Operator::And) != negated) == all {
                        conditions.extend([(&**right, negated), (&**left, negated)]);
                    } else {
                        parts.push(self.junction(vec![(left, negated), (right, negated)], !all)?);
                    }
                }
                _ => match self.ranges(expr) {
                    None => parts.push(self.leaf(expr, negated)?),
                    Some((column, ranges)) => {
                        let test = (ranges.inverted_if(negated), negate_if(expr, negated));
                        match by_column.iter_mut().find(|(other, _)| *other == column) {
                            Some((_, tests)) => tests.push(test),
                            None => by_column.push((column, vec![test])),
                        }
                    }
                },
            }
        }
        for (_, tests) in by_column {
            let (ranges, test) = combine_tests(tests, all);
            parts.push(self.column_filter(ranges.into_set(), false, false, &test)?);
        }
        // Stable, so that conditions which may fail stay behind those that were written to guard them.
        parts.sort_by_key(cost);
        Ok(if all { Filter::All(parts) } else { Filter::Any(parts) })
    }

    fn column_filter(self, set: ValueSet, negated: bool, null_passes: bool, test: &Expr) -> Result<Filter> {
        Ok(Filter::Column(ColumnFilter { set, negated, null_passes, test: self.compile(test)? }))
    }

    /// The values of a column for which `expr` is true, if it is false for all others and NULL for NULL.
    fn ranges(self, expr: &Expr) -> Option<(ColumnRef, Ranges)> {
        let compared = |side: &Expr, operator: Operator, constant: &ScalarValue| {
            if let (Expr::Cast(cast), ScalarValue::Date32(Some(day))) = (side, constant) {
                let column = self.column(&cast.expr).filter(|_| *cast.field.data_type() == DataType::Date32)?;
                return Some((column, Ranges::on_day(column.1, operator, *day)?));
            }
            let column = self.column(side)?;
            Some((column, Ranges::compared(&column.1.arrow(), operator, constant)?))
        };
        match expr {
            Expr::Column(_) => compared(expr, Operator::Eq, &true.into()),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match right.as_literal() {
                Some(constant) => compared(left, *op, constant),
                None => compared(right, op.swap()?, left.as_literal()?),
            },
            Expr::InList(InList { expr, list, negated }) => {
                let column = self.column(expr)?;
                Some((
                    column,
                    Ranges::one_of(&column.1.arrow(), list.iter().map(Expr::as_literal))?.inverted_if(*negated),
                ))
            }
            Expr::Like(like) => {
                let prefix = self.like_pattern(like)?.strip_suffix('%').filter(|prefix| !prefix.contains(WILDCARDS))?;
                Some((self.column(&like.expr)?, Ranges::with_prefix(prefix).inverted_if(like.negated)))
            }
            _ => None,
        }
    }

    /// The pattern of a plain LIKE on a text column.
    fn like_pattern(self, like: &Like) -> Option<&str> {
        let is_plain = !like.case_insensitive && like.escape_char.is_none() && self.is_text(&like.expr);
        text_constant(&like.pattern).filter(|pattern| is_plain && !pattern.contains('\\'))
    }

    fn is_text(self, expr: &Expr) -> bool {
        self.column(expr).is_some_and(|(_, ty)| ty.arrow() == DataType::Utf8View)
    }

    fn leaf(self, expr: &Expr, negated: bool) -> Result<Filter> {
        let test = negate_if(expr, negated);
        let in_set = |set: ValueSet, negated: bool| self.column_filter(set, negated, false, &test);
        match expr {
            Expr::IsNull(inner) | Expr::IsNotNull(inner) if self.column(inner).is_some() => {
                let wants_null = matches!(expr, Expr::IsNull(_)) != negated;
                return self.column_filter(ValueSet::Empty, !wants_null, wants_null, &test);
            }
            Expr::Like(like) if let Some(pattern) = self.like_pattern(like) => {
                let inner = pattern.strip_prefix('%').and_then(|rest| rest.strip_suffix('%'));
                if let Some(needle) = inner.filter(|inner| !inner.is_empty() && !inner.contains(WILDCARDS)) {
                    return in_set(ValueSet::Containing(needle.into()), negated != like.negated);
                }
                if let Some(wider) = widest_literal(pattern) {
                    let (wider, matches) =
                        ((*like.expr).clone().like(lit(ScalarValue::Utf8View(Some(wider)))), negated == like.negated);
                    let parts = vec![self.junction(vec![(&wider, !matches)], true)?, self.tested(&test)?];
                    return Ok(if matches { Filter::All(parts) } else { Filter::Any(parts) });
                }
            }
            Expr::Like(like)
                if negated == like.negated
                    && let Some(wider) = self.folded_search(like)? =>
            {
                return Ok(Filter::All(vec![wider, self.tested(&test)?]));
            }
            Expr::ScalarFunction(call) if let [subject, Expr::Literal(constant, _)] = &call.args[..] => {
                match (
                    call.name(),
                    constant.try_as_str().flatten().filter(|text| !text.is_empty() && self.is_text(subject)),
                ) {
                    ("contains", Some(needle)) => return in_set(ValueSet::Containing(needle.into()), negated),
                    (match_words::NAME, Some(query)) => {
                        let words = match_words::words(query);
                        return in_set(
                            if words.is_empty() { ValueSet::Empty } else { ValueSet::Tokens(words) },
                            negated,
                        );
                    }
                    // A list with a NULL element is neither in the set nor outside it, so the negation is only tested.
                    (name, _) if !negated && let Some(elements) = self.wanted_elements(name, subject, constant) => {
                        return in_set(ValueSet::WithElement(Box::new(elements.into_set())), false);
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        self.tested(&test)
    }

    /// For `column ILIKE pattern` and `lower(column) LIKE pattern`: a quick search that keeps every match.
    fn folded_search(self, like: &Like) -> Result<Option<Filter>> {
        let column = match &*like.expr {
            Expr::ScalarFunction(call) if matches!(call.name(), "lower" | "upper") => &call.args[0],
            other => other,
        };
        let pattern =
            text_constant(&like.pattern).filter(|pattern| like.escape_char.is_none() && !pattern.contains('\\'));
        let literals =
            pattern.into_iter().flat_map(|pattern| pattern.split(|c: char| !c.is_ascii() || WILDCARDS.contains(&c)));
        let longest =
            literals.max_by_key(|literal| literal.len()).filter(|literal| literal.len() >= 2 && self.is_text(column));
        let set = longest.map(|literal| ValueSet::MaybeContainingFolded(literal.to_ascii_lowercase().into()));
        set.map(|set| self.column_filter(set, false, false, &column.clone().is_not_null())).transpose()
    }

    fn wanted_elements(self, function: &str, list: &Expr, constant: &ScalarValue) -> Option<Ranges> {
        let (_, ColumnType::List(element)) = self.column(list)? else { return None };
        let wanted = match (function, constant) {
            ("array_has", _) => vec![constant.clone()],
            ("array_has_any", ScalarValue::List(list)) if list.is_valid(0) => {
                let items = list.value(0);
                (0..items.len()).map(|index| ScalarValue::try_from_array(&items, index).ok()).collect::<Option<_>>()?
            }
            _ => return None,
        };
        Ranges::one_of(&element.arrow(), wanted.iter().map(Some))
    }

    /// Runs `test` once per distinct value if it has one column, else on each row.
    fn tested(self, test: &Expr) -> Result<Filter> {
        let test = match self.compile(test)? {
            boolean if boolean.data_type == DataType::Boolean => boolean,
            // A bare NULL has a type of its own.
            _ => self.compile(&test.clone().is_true())?,
        };
        let on_null = match test.columns[..] {
            [(_, ty)] => (test.function)(&[new_null_array(&ty.arrow(), 1)], 1).ok(),
            _ => None,
        };
        Ok(match on_null.map(|result| result.as_boolean().true_count() == 1) {
            Some(null_passes) => {
                Filter::Column(ColumnFilter { set: ValueSet::Tested, negated: false, null_passes, test })
            }
            None => Filter::Rows(test),
        })
    }
}

/// AND of the tests if `all`, else OR. By halves, so that a long chain needs neither quadratic time nor a deep stack.
fn combine_tests(mut tests: Vec<(Ranges, Expr)>, all: bool) -> (Ranges, Expr) {
    if tests.len() == 1 {
        return tests.remove(0);
    }
    let second_half = tests.split_off(tests.len() / 2);
    let ((left_ranges, left), (right_ranges, right)) = (combine_tests(tests, all), combine_tests(second_half, all));
    (left_ranges.combine(right_ranges, all), binary_expr(left, if all { Operator::And } else { Operator::Or }, right))
}

const WILDCARDS: [char; 2] = ['%', '_'];

/// A prefix or substring pattern that every match of `pattern` also matches.
fn widest_literal(pattern: &str) -> Option<String> {
    let prefix = pattern.split(WILDCARDS).next()?;
    let longest = pattern.split(WILDCARDS).max_by_key(|literal| literal.len()).filter(|literal| literal.len() >= 2)?;
    Some(if prefix.len() == longest.len() { format!("{prefix}%") } else { format!("%{longest}%") })
}

fn text_constant(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

fn negate_if(expr: &Expr, negated: bool) -> Expr {
    if negated { Expr::Not(Box::new(expr.clone())) } else { expr.clone() }
}

/// A rough order of expense. All that runs an arbitrary expression is equal and last.
fn cost(filter: &Filter) -> u8 {
    match filter {
        Filter::All(parts) | Filter::Any(parts) => parts.iter().map(cost).max().unwrap_or(0),
        Filter::Column(ColumnFilter { set, .. }) => match set {
            ValueSet::Keys(_) | ValueSet::Empty => 0,
            ValueSet::Texts(_) | ValueSet::Tokens(_) => 1,
            ValueSet::Containing(_) | ValueSet::MaybeContainingFolded(_) | ValueSet::WithElement(_) => 2,
            ValueSet::Tested => 3,
        },
        Filter::Rows(_) => 3,
    }
}
