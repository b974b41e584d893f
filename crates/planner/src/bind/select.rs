//! Assembles one SELECT: WHERE, grouping, HAVING, windows, QUALIFY, set-returning calls, DISTINCT and the ordering.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast::{self, Distinct, Expr, GroupByExpr, OrderByKind};
use shardmill_expr::{ColumnId, Result, Scalar, SortKey, invalid, unsupported};

use super::frame::{Clause, Frame};
use super::function::{apply_sort_options, create_sort_key, get_function_name};
use super::grouping::Grouping;
use super::scope::Scope;
use super::select_list::{ItemSyntax, ItemValue, SelectItem, find_item, find_item_by_cast, find_item_by_function};
use super::table_function::attach_unnests;
use super::{Binder, BoundQuery, Output};
use crate::relation::{ColumnSet, Relation, WindowSpec, collect_column_ids, uses_any};

#[derive(Default)]
pub enum GroupBy<'a> {
    #[default]
    None,
    All,
    Elements(Vec<&'a Expr>, &'a [ast::GroupByWithModifier]),
}

#[derive(Clone, Copy, Default)]
pub enum OrderBy<'a> {
    #[default]
    None,
    All(ast::OrderByOptions),
    Keys(&'a [ast::OrderByExpr]),
}

impl<'a> OrderBy<'a> {
    pub fn of(order_by: Option<&'a ast::OrderBy>) -> Self {
        match order_by.map(|order_by| &order_by.kind) {
            Some(OrderByKind::All(options)) => Self::All(*options),
            Some(OrderByKind::Expressions(keys)) => match &keys[..] {
                [ast::OrderByExpr { expr: Expr::Identifier(word), options, .. }]
                    if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("all") =>
                {
                    Self::All(*options)
                }
                _ => Self::Keys(keys),
            },
            None => Self::None,
        }
    }
}

/// All of a SELECT but its FROM.
#[derive(Default)]
pub struct SelectClauses<'a> {
    /// Empty means `*`.
    pub items: Vec<ItemSyntax<'a>>,
    pub condition: Option<&'a Expr>,
    pub group_by: GroupBy<'a>,
    pub having: Option<&'a Expr>,
    pub named_windows: &'a [ast::NamedWindowDefinition],
    pub qualify: Option<&'a Expr>,
    pub distinct: Option<&'a Distinct>,
    pub order_by: OrderBy<'a>,
}

impl<'a> Binder<'a> {
    pub(super) fn bind_select(&mut self, select: &'a ast::Select, order_by: OrderBy<'a>) -> Result<BoundQuery> {
        let unsupported_clauses = [
            ("INTO", select.into.is_some()),
            ("TOP", select.top.is_some()),
            ("LATERAL VIEW", !select.lateral_views.is_empty()),
            ("PREWHERE", select.prewhere.is_some()),
            ("CONNECT BY", !select.connect_by.is_empty()),
            ("CLUSTER BY", !select.cluster_by.is_empty()),
            ("DISTRIBUTE BY", !select.distribute_by.is_empty()),
            ("SORT BY", !select.sort_by.is_empty()),
            ("EXCLUDE after a select list", select.exclude.is_some()),
        ];
        if let Some((clause, _)) = unsupported_clauses.iter().find(|(_, is_present)| *is_present) {
            return unsupported!("{clause}");
        }
        if select.from.is_empty() && select.projection.iter().any(|item| matches!(item, ast::SelectItem::Wildcard(_))) {
            return invalid!("* has no columns; name a table with FROM");
        }
        let first_id = self.graph.peek_column_id();
        let (relation, scope) = self.bind_from(&select.from)?;
        let clauses = SelectClauses {
            items: select.projection.iter().map(ItemSyntax::Item).collect(),
            condition: select.selection.as_ref(),
            group_by: match &select.group_by {
                GroupByExpr::All(_) => GroupBy::All,
                GroupByExpr::Expressions(elements, _) if elements.is_empty() => GroupBy::None,
                GroupByExpr::Expressions(elements, modifiers) => {
                    GroupBy::Elements(elements.iter().collect(), modifiers)
                }
            },
            having: select.having.as_ref(),
            named_windows: &select.named_window,
            qualify: select.qualify.as_ref(),
            distinct: select.distinct.as_ref(),
            order_by,
        };
        self.bind_clauses(relation, scope, first_id, clauses)
    }

    /// `first_id` is the lowest id of the columns of `relation`.
    pub(super) fn bind_clauses(
        &mut self,
        mut relation: Relation,
        scope: Scope,
        first_id: ColumnId,
        clauses: SelectClauses<'a>,
    ) -> Result<BoundQuery> {
        self.frames.push(Frame { named_windows: clauses.named_windows, ..Frame::new(scope, first_id, Clause::Where) });
        if let Some(condition) = clauses.condition {
            let condition = self.bind_condition(condition, "the condition of WHERE")?;
            relation = self.frame_mut().attach_filter(relation, condition)?;
        }
        let items = self.bind_select_list(&clauses)?;
        let mut bind_filter = |expr: Option<&'a Expr>, clause: Clause| {
            self.frame_mut().clause = clause;
            expr.map(|expr| self.bind_condition(expr, &format!("the condition of {}", clause.describe()))).transpose()
        };
        let (having, qualify) =
            (bind_filter(clauses.having, Clause::Having)?, bind_filter(clauses.qualify, Clause::Qualify)?);
        self.frame_mut().clause = Clause::OrderBy;
        let mut ordering = self.bind_order_by(clauses.order_by, &items)?;
        let distinct_on = match clauses.distinct {
            Some(Distinct::On(keys)) => keys.iter().map(|key| self.bind_output_key(key, "DISTINCT ON")).collect(),
            _ => Ok(Vec::new()),
        }?;

        let mut frame = self.pop_frame();
        let is_distinct = clauses.distinct == Some(&Distinct::Distinct);
        if frame.grouping.is_active() || having.is_some() {
            let inputs = frame.grouping.collect_inputs();
            // GROUP BY may take the elements of a list.
            let key_ids = collect_column_ids(&inputs);
            let lists: Vec<_> =
                frame.unnested_lists.extract_if(.., |(element, _)| key_ids.contains(&element.id)).collect();
            relation = frame.attach_steps(relation, inputs.iter().chain(lists.iter().map(|(_, list)| list)))?;
            relation = attach_unnests(relation, lists)?;
            relation = frame.grouping.apply(&mut self.graph, relation)?;
        } else if ordering.is_empty() && !is_distinct {
            ordering = std::mem::take(&mut frame.scope.ordering);
        }
        if let Some(having) = having {
            relation = frame.attach_filter(relation, having)?;
        }
        // Windows see the rows that QUALIFY drops.
        let lists = std::mem::take(&mut frame.unnested_lists);
        let sort_values = ordering.iter().map(|key| &key.value).chain(&distinct_on);
        let values = items.iter().map(|item| &item.value).chain(sort_values).chain(&qualify);
        relation = frame.attach_steps(relation, values.chain(lists.iter().map(|(_, list)| list)))?.filter(qualify);
        relation = attach_unnests(relation, lists)?;

        let query = BoundQuery { relation, outputs: items, ordering };
        let mut query = if is_distinct { self.remove_duplicates(query)? } else { query };
        let distinct_on = self.compute_outputs(&mut query, distinct_on);
        if !distinct_on.is_empty() {
            let spec = WindowSpec { partition_by: distinct_on, order_by: query.ordering.clone() };
            let (relation, row_number) = self.graph.add_ranking(query.relation, "row_number", spec)?;
            query.relation = relation.filter([row_number.compare_keys(Operator::Eq, Scalar::literal(1i64))]);
        }
        Ok(query)
    }

    /// Binds GROUP BY and then the items, and leaves their aliases visible.
    fn bind_select_list(&mut self, clauses: &SelectClauses<'a>) -> Result<Vec<Output>> {
        let mut items =
            self.expand_select_list(if clauses.items.is_empty() { &[ItemSyntax::All] } else { &clauses.items })?;
        match &clauses.group_by {
            GroupBy::None => {}
            GroupBy::All => {
                let keys: Vec<_> =
                    items.iter().map(|item| item.value.clone()).filter(|value| self.is_key(value)).collect();
                let all_keys = (0..keys.len()).collect();
                self.bind_group_keys(keys, vec![all_keys])?;
            }
            GroupBy::Elements(elements, modifiers) => {
                self.frame_mut().aliased_items = items;
                self.bind_group_by(elements, modifiers)?;
                items = std::mem::take(&mut self.frame_mut().aliased_items);
            }
        }
        self.frame_mut().clause = Clause::SelectList;
        let mut outputs = Vec::with_capacity(items.len());
        for item in &mut items {
            let value = self.bind_item_value(&item.value)?;
            let output = Output { name: item.name.clone(), table: item.table.clone(), value: value.clone() };
            outputs.extend(self.expand_unnested_struct(&item.value, output)?);
            item.value = ItemValue::Bound(value);
        }
        self.frame_mut().aliased_items = items;
        Ok(outputs)
    }

    /// Whether GROUP BY ALL takes an item as a key.
    fn is_key(&self, value: &ItemValue) -> bool {
        let ItemValue::Unbound(expr) = value else { return true };
        let search = ast::visit_expressions(*expr, |part| match part {
            Expr::Function(call)
                if call.over.is_some() || self.context.is_aggregate(&get_function_name(&call.name)) =>
            {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        });
        search.is_continue() && !matches!(expr, Expr::Value(_))
    }

    fn bind_order_by(&mut self, order_by: OrderBy<'a>, outputs: &[Output]) -> Result<Vec<SortKey>> {
        match order_by {
            OrderBy::None => Ok(Vec::new()),
            OrderBy::All(options) => {
                Ok(outputs.iter().map(|each| apply_sort_options(each.value.clone(), options)).collect())
            }
            OrderBy::Keys(keys) => {
                keys.iter().map(|key| create_sort_key(self.bind_output_key(&key.expr, "ORDER BY")?, key)).collect()
            }
        }
    }

    /// Here a result column comes before a column of a table.
    fn bind_output_key(&mut self, key: &'a Expr, clause: &str) -> Result<Scalar> {
        let frame = self.frame();
        let item = find_item(&frame.aliased_items, key, clause)?.or_else(|| match key {
            Expr::Identifier(name) if matches!(frame.scope.find(None, std::slice::from_ref(name)), Ok(None)) => {
                find_item_by_function(&frame.aliased_items, name)
            }
            Expr::Identifier(name) => find_item_by_cast(&frame.aliased_items, name),
            _ => None,
        });
        match item {
            Some(SelectItem { value: ItemValue::Bound(value), .. }) => Ok(value.to_column_value()),
            _ => Ok(self.bind_expr(key)?.to_column_value()),
        }
    }

    pub(super) fn remove_duplicates(&mut self, query: BoundQuery) -> Result<BoundQuery> {
        let BoundQuery { relation, mut outputs, mut ordering } = query;
        let (mut grouping, mut grouped_values) = (Grouping::default(), HashMap::new());
        for output in outputs.iter_mut().filter(|output| output.value.as_literal().is_none()) {
            let (_, grouped) = grouping.add_key(&mut self.graph, &output.value)?;
            grouped_values.insert(std::mem::replace(&mut output.value, grouped.clone()).to_column_value(), grouped);
        }
        let input_ids: ColumnSet = if ordering.is_empty() { ColumnSet::new() } else { relation.collect_output_ids() };
        for key in &mut ordering {
            key.value = key.value.substitute(&mut |part| grouped_values.get(part).cloned());
            if uses_any(&key.value, &input_ids) {
                return invalid!("with SELECT DISTINCT, each expression of ORDER BY must be in the select list");
            }
        }
        let relation = match grouped_values.is_empty() {
            true => relation.slice(Vec::new(), 0, Some(1)),
            false => grouping.apply(&mut self.graph, relation)?,
        };
        Ok(BoundQuery { relation, outputs, ordering })
    }

    /// Makes each output a column of the relation or a literal, and the sort values keys. Returns `other_values` as keys.
    fn compute_outputs(&mut self, query: &mut BoundQuery, other_values: Vec<Scalar>) -> Vec<Scalar> {
        let (mut computed, mut computed_values) = (Vec::new(), HashMap::new());
        let own_ids = (!self.frames.is_empty()).then(|| query.relation.collect_output_ids());
        for Output { name, value, .. } in &mut query.outputs {
            let is_own_column =
                value.as_column().is_some_and(|column| own_ids.as_ref().is_none_or(|ids| ids.contains(&column.id)));
            if !is_own_column && value.as_literal().is_none() && !value.sql_type().is_unknown() {
                let stored = value.to_column_value();
                let column = self.graph.create_column(name.text.clone(), stored.sql_type().clone());
                *value = Scalar::column(&column);
                computed_values.entry(stored.clone()).or_insert(value.clone());
                computed.push((column, stored));
            }
        }
        query.relation = std::mem::take(&mut query.relation).map(computed);
        let to_key = |value: &Scalar| computed_values.get(value).unwrap_or(value).to_key();
        query.ordering.retain(|key| key.value.as_literal().is_none());
        query.ordering.iter_mut().for_each(|key| key.value = to_key(&key.value));
        other_values.iter().map(to_key).collect()
    }
}
